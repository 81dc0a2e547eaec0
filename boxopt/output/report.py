"""The report: a result, with what a reviewer needs to judge it, as one self-contained HTML page."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from boxopt import __version__
from boxopt.boxes import Boxes, trimmed
from boxopt.conditions import Interval, LevelSet
from boxopt.errors import InputError
from boxopt.features import UNSEEN
from boxopt.output import plots, wording
from boxopt.output.charts import Scene
from boxopt.output.document import (
    Bars,
    Block,
    Code,
    Columns,
    Details,
    Facts,
    Heading,
    Items,
    Legend,
    Picture,
    Table,
    Text,
    to_html,
)
from boxopt.output.exporting import export
from boxopt.output.figure import picture_bytes
from boxopt.output.problems import problem_facts
from boxopt.output.results import describe_figures, describe_proof, last_word, training_figures
from boxopt.problem import Problem, row_weights, unit_weights
from boxopt.result import Result
from boxopt.runtime import text as numbers
from boxopt.runtime.files import PathLike
from boxopt.validation.estimates import HeldOut
from boxopt.validation.figures import FINDING, Tally
from boxopt.validation.fitting import with_cautions
from boxopt.validation.folds import Folds
from boxopt.validation.measuring import Bands, bands_of
from boxopt.validation.validating import all_warnings, check_same_features

_GLYPHS = {"o": "●", "X": "✖\ufe0e", "^": "▲"}
_MAX_BANDS = 12
_MIN_LEVEL_SHARE = 0.02
_MIN_LEVEL_ROWS = 20


def report(
    problem: Problem,
    result: Result,
    held_out: HeldOut | None = None,
    *,
    source: PathLike = "a table in memory",
) -> str:
    """Make the HTML report that ``--report`` writes: one page, with no script and no outside file.

    `result` and `held_out` are what `solve` and `validate` gave for the problem. `source` is the table's
    name; if it is a file, the page gives that file's hash. Save the page as UTF-8.

    Examples
    --------
    >>> from pathlib import Path
    >>> from boxopt import Problem, report, solve
    >>> problem = Problem([[1], [2], [3], [4]], [0, 0, 0, 1])
    >>> page = report(problem, solve(problem, boxes=1))
    >>> _ = Path("rules.html").write_text(page, encoding="utf-8")
    """
    if not (
        isinstance(problem, Problem) and isinstance(result, Result) and isinstance(held_out, HeldOut | None)
    ):
        raise InputError("report takes a Problem, the Result of solve, and perhaps what validate returned")
    if result.boxes is not None and result.score is not None:
        check_same_features(problem, result.boxes)
        if not math.isclose(problem.score(result.boxes).true_negatives, result.score.true_negatives):
            raise InputError("the result is of another problem: its rows differ from this one's")
        if held_out is not None:
            result = replace(result, boxes=with_cautions(Folds(problem), result.boxes, held_out))
    warnings = all_warnings(problem, result.boxes, held_out)
    return report_page(problem, result, held_out, warnings, source=str(source))


def report_page(
    problem: Problem,
    result: Result,
    held_out: HeldOut | None,
    warnings: Sequence[str],
    *,
    source: str,
    for_analyst: bool = False,
    command: str | None = None,
) -> str:
    """`command` is the command line that gave the result."""
    boxes = result.boxes
    # The page is shared, so it should not reveal the author's folders.
    file_name = Path(source).name
    blocks = describe_figures(result, problem, held_out, warnings, for_analyst=True)
    blocks.insert(bool(boxes and boxes.cautions), _introduction(problem))
    if boxes is not None:
        blocks += _ranking(problem, boxes, held_out) if boxes.tiers and boxes.n_boxes else []
        if boxes.used_features:
            scene = _without_rare_levels(Scene.from_problem(problem, boxes))
            blocks += [*_rates(problem, scene), *_pictures(scene)]
        blocks += _sql(trimmed(boxes))
    notes = [note.replace(source, file_name) for note in dict.fromkeys(result.notes) if note not in warnings]
    if notes:
        blocks += [Heading("Notes"), Items("", tuple(notes))]
    blocks += [
        Heading("The search"),
        *describe_proof(result, problem, for_analyst=for_analyst),
        *last_word(result),
    ]
    facts = problem_facts(problem, file_name)
    if result.custom_objective:
        facts["Loss"] = f"the objective of the formulation {result.formulation}"
    blocks += [Heading("Provenance"), Facts(facts | _provenance(problem, result, source, command))]
    return to_html(f"Rules for {wording.target_name(problem.labels)} = {problem.labels.positive}", blocks)


def _introduction(problem: Problem) -> Text:
    weights = row_weights(problem)
    positives, total = weights[problem.y].sum(), weights.sum()
    return Text(
        f"In {numbers.count(positives)} of {numbers.counted(total, 'row')} "
        f"({numbers.percent(positives / total)}), "
        f"{wording.target_name(problem.labels)} is {problem.labels.positive}. This page calls those rows "
        "positives. A row is flagged if it meets every condition of a rule, which is also called a box."
    )


def _ranking(problem: Problem, boxes: Boxes, held_out: HeldOut | None) -> list[Block]:
    tiers, rows = held_out.tiers if held_out else (), "Expected on new data"
    if not tiers:
        tiers, rows = training_figures(problem, boxes).tiers, wording.training_title()
    description = "Recall against the share flagged, with a mark at the end of each tier."
    return [
        Heading("The ranking"),
        Picture("tiers", description, picture_bytes(plots.tiers_figure(tiers, rows), "png")),
    ]


def _without_rare_levels(scene: Scene) -> Scene:
    """Among many levels, a rare one may be a person. It is shown only if the rules need it."""
    features, columns = list(scene.boxes.features), dict(scene.columns)
    for at, needed in enumerate(trimmed(scene.boxes).features):
        feature = features[at]
        if at not in columns or len(feature.levels) <= _MAX_BANDS or not needed.has_other_levels:
            continue
        is_known = ~np.isnan(columns[at])
        codes = columns[at][is_known].astype(np.intp)
        counts, named = np.bincount(codes, minlength=len(feature.levels)), set(needed.levels)
        is_common = counts >= max(_MIN_LEVEL_ROWS, _MIN_LEVEL_SHARE * len(codes))
        is_shown = is_common | [level in named for level in feature.levels]
        levels = tuple(compress(feature.levels, is_shown))
        features[at] = replace(feature, levels=levels, ordered=False, has_other_levels=True)
        columns[at] = columns[at].copy()
        columns[at][is_known] = np.where(is_shown, np.cumsum(is_shown) - 1, UNSEEN)[codes]
    return replace(scene, boxes=replace(scene.boxes, features=tuple(features)), columns=columns)


def _rates(problem: Problem, scene: Scene) -> list[Block]:
    """For each column that the rules use, the share of positives in each band of its values."""
    weights, unit = scene.weights, unit_weights(problem)
    overall, columns = float(np.average(scene.is_positive, weights=weights)), []
    for at in scene.boxes.used_features:
        names, codes = _bands(scene, at)
        bands = [(name, Tally.of(codes == code, problem.y, weights, unit)) for code, name in enumerate(names)]
        columns.append((at, [(name, tally) for name, tally in bands if tally.counts.precision is not None]))
    # The scale suits a rare event, and no lucky catch can stretch it.
    firm = [
        tally.counts.precision or 0 for _, bands in columns for _, tally in bands if _is_firm(tally, overall)
    ]
    top = min(1.0, float(f"{1.05 * max([2 * overall, *firm]):.2g}"))
    meaning = (
        "The share of positives among the training rows, for each column that the rules use, taken alone. "
        f"Bars run from 0 to {numbers.percent(top)}, and the line marks the share among all rows, "
        f"{numbers.percent(overall)}. A bar beyond the line is grey if chance could explain it."
    )
    bars = [_bars(str(problem.features[at].name), bands, overall, top) for at, bands in columns]
    return [Heading("What each column shows"), Text(meaning), Columns(bars)]


def _is_firm(band: Tally, overall: float) -> bool:
    return (band.counts.precision or 0) <= overall or band.evidence() > FINDING


def _bars(column: str, bands: list[tuple[str, Tally]], overall: float, top: float) -> Bars:
    rows, shares = [], []
    for name, tally in bands:
        positives, negatives, *_ = tally.totals
        share = positives / (positives + negatives)
        rows.append((name, *map(numbers.count, (positives + negatives, positives)), numbers.percent(share)))
        shares.append(min(1.0, share / top))
    table = Table("", (column, "Rows", "Positives", "Share"), tuple(rows))
    return Bars(table, tuple(shares), overall / top, tuple(_is_firm(tally, overall) for _, tally in bands))


def _bands(scene: Scene, at: int) -> Bands:
    boxes = scene.boxes
    feature, starts, ends = boxes.features[at], list[float](), list[float]()
    for part in (condition for box in boxes for condition in box if condition.feature == at):
        if isinstance(part, Interval):
            starts, ends = [*starts, part.lower], [*ends, part.upper]
        elif isinstance(part, LevelSet):
            starts += map(feature.levels.index, part.levels)
    return bands_of(feature, scene.columns[at], _MAX_BANDS, starts, ends)


def _pictures(scene: Scene) -> list[Block]:
    """A picture for each panel, so that they stack on a narrow screen."""
    panels, rules, pictures = plots.plan_panels(scene), scene.boxes.rules(), []
    legend = tuple(
        ("•" if marker.is_dot else _GLYPHS[marker.symbol], marker.colour, meaning)
        for meaning, marker in plots.legend_entries(scene).items()
    )
    for panel in panels:
        described = [f"Box {at + 1}, {rules[at]}: {plots.box_summary(scene, at)}." for at in panel.boxes]
        png = picture_bytes(plots.panel_figure(scene, panel), "png")
        pictures.append(
            Picture(f"boxes {panel.boxes}", " ".join(["A plot of the training rows.", *described]), png)
        )
    notes = [Text(note, tone="aside") for note in plots.scene_notes(scene, panels)]
    return [Heading("The boxes over the training rows"), Legend(legend), Columns(pictures), *notes]


def _sql(boxes: Boxes) -> list[Block]:
    try:
        sql = export(boxes, "sql", dialect="postgres").rstrip()
    except InputError as error:
        return [Heading("SQL"), Text(f"There is none: {error}.")]
    return [
        Heading("SQL"),
        Text("For another database, use boxopt export with --dialect."),
        Details("A WHERE clause for PostgreSQL only", [Code(sql)]),
    ]


def _provenance(problem: Problem, result: Result, source: str, command: str | None) -> dict[str, Any]:
    if Path(source).is_file():
        with Path(source).open("rb") as file:
            digest = f"{hashlib.file_digest(file, 'sha256').hexdigest()} (of the file)"
    else:
        table = hashlib.sha256(repr([feature.name for feature in problem.features]).encode())
        for column in (*problem.X.T, problem.y, problem.weights):
            table.update(column.tobytes())
        digest = f"{table.hexdigest()} (of the table in memory)"
    search = (
        f"at most {numbers.counted(result.max_boxes, 'rule')}, {problem.condition_types} conditions, "
        f"{wording.solver_name(result.solver)}"
    )
    return {"SHA-256": digest, "Options": command or (), "Search": search, "Version": f"boxopt {__version__}"}
