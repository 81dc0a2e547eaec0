"""The report: a result, with what a reviewer needs to judge it, as one self-contained HTML page."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path, PurePath

import numpy as np

from boxopt import __version__
from boxopt.boxes import Boxes, trimmed
from boxopt.conditions import Interval, LevelSet
from boxopt.errors import InputError
from boxopt.features import UNSEEN
from boxopt.output import plots, wording
from boxopt.output.charts import MARKERS, Scene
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
from boxopt.output.results import describe_result
from boxopt.problem import Problem
from boxopt.result import Result
from boxopt.runtime import text as numbers
from boxopt.runtime.files import PathLike
from boxopt.validation.doubts import data_warnings
from boxopt.validation.estimates import HeldOut
from boxopt.validation.measuring import bands_of
from boxopt.validation.validating import check_same_features

_GLYPHS = {"o": "●", "X": "✖\ufe0e", "^": "▲"}
_MAX_BANDS = 12
_MIN_LEVEL_SHARE = 0.02
_MIN_LEVEL_ROWS = 20
_TESTED_ON = {
    "random": "rules learnt this way were tested on rows kept back at random. There",
    "time": "rules learnt this way from earlier rows were tested on later ones. There",
    "group": "rules learnt this way were tested on groups kept back from them. There",
    "test": "the rules were tested on a separate table. There",
}


def report(
    problem: Problem,
    result: Result,
    held_out: HeldOut | None = None,
    *,
    source: PathLike = "a table in memory",
) -> str:
    """Make the HTML report that ``--report`` writes: one page, with no script and no outside file.

    Parameters
    ----------
    problem : Problem
    result : Result
        What `solve` gave for it.
    held_out : HeldOut, optional
        What `validate` gave for them.
    source : str or path, optional
        The table's name. If it is a file, the page gives that file's hash.

    Returns
    -------
    str
        The page. Save it as UTF-8.

    Raises
    ------
    InputError
        An argument is not of its type, or the result is of another problem.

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
    warnings = data_warnings(problem, [result.boxes]) if held_out is None else held_out.warnings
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
    file_name = PurePath(source).name
    blocks = [] if boxes is None else _summary(problem, boxes, held_out, len(warnings))
    blocks += [
        Heading("The result"),
        *describe_result(result, problem, held_out, warnings, for_analyst=for_analyst),
    ]
    if boxes is not None:
        if boxes.used_features:
            scene = _without_rare_levels(Scene.from_problem(problem, boxes))
            blocks += [*_rates(scene), *_pictures(scene)]
        blocks += _sql(trimmed(boxes))
    if notes := [
        note.replace(source, file_name) for note in dict.fromkeys(result.notes) if note not in warnings
    ]:
        blocks += [Heading("Notes"), Items("", tuple(notes))]
    facts = problem_facts(problem, file_name)
    if result.custom_objective:
        facts["Loss"] = f"the objective of the formulation {result.formulation}"
    blocks += [Heading("Provenance"), Facts(facts | _provenance(problem, result, source, command))]
    return to_html(f"Rules for {wording.target_name(problem.labels)} = {problem.labels.positive}", blocks)


def _summary(problem: Problem, boxes: Boxes, held_out: HeldOut | None, n_warnings: int) -> list[Block]:
    event = f"{wording.target_name(problem.labels)} is {problem.labels.positive}"
    counts = wording.training_counts(problem, boxes)
    positives = counts.true_positives + counts.false_negatives
    total = positives + counts.false_positives + counts.true_negatives
    sentences = [
        f"In {numbers.count(positives)} of {numbers.counted(total, 'row')} "
        f"({numbers.percent(positives / total)}), {event}. This page calls those rows positives."
    ]
    if not boxes.n_boxes:
        sentences.append("No rule was found that is worth its false alarms, so no row is flagged.")
    else:
        rules = "The rule below tries" if boxes.n_boxes == 1 else f"The {boxes.n_boxes} rules below try"
        sentences[0] += (
            f" {rules} to find them. A row is flagged if it meets every condition of "
            f"{'the rule' if boxes.n_boxes == 1 else 'at least one rule'}. A rule is also called a box."
        )
        if held_out is not None and held_out.counts:
            measured = (
                held_out.estimate(name).value for name in ("share_flagged", "recall", "precision", "lift")
            )
            sentences.append(
                f"To see what to expect in use, {_TESTED_ON[held_out.scheme]} they "
                f"{_achievement(*measured, is_by_time=held_out.scheme == 'time')}"
            )
            if held_out.by_amount:
                caught = numbers.percent(held_out.estimate("amount_recall").value)
                sentences[-1] += f" By amount, they caught {caught} of what the positives are worth."
        else:
            sentences.append(
                "On the rows that they were learnt from, they "
                f"{_achievement(counts.share_flagged, counts.recall, counts.precision, counts.lift)} "
                "They were not tested on other rows, where they are likely to do worse."
            )
    if n_warnings:
        sentences.append(f"Before relying on this, read the {numbers.counted(n_warnings, 'warning')} below.")
    return [Text(sentence) for sentence in sentences]


def _achievement(
    flagged: float | None,
    recall: float | None,
    precision: float | None,
    lift: float | None,
    *,
    is_by_time: bool = False,
) -> str:
    if precision is None:
        return "flagged no row."
    if recall is None:
        return f"flagged {numbers.percent(flagged)} of the rows, but none of the rows tested is a positive."
    return (
        f"flagged {numbers.percent(flagged)} of the rows and caught {numbers.percent(recall)} of the "
        f"positives. Of the flagged rows, {numbers.percent(precision)} were positives: "
        f"{numbers.ratio(lift)} times as many as among rows picked at random"
        f"{' from the same periods' * is_by_time}."
    )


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


def _rates(scene: Scene) -> list[Block]:
    """For each column that the rules use, the share of positives in each band of its values."""
    overall = float(np.average(scene.is_positive, weights=scene.weights))
    meaning = (
        "The share of positives among the training rows, for each column that the rules use, taken alone. "
        f"Bars run from 0 to 100%, and the line marks the share among all rows, {numbers.percent(overall)}."
    )
    columns = [_column_rates(scene, at, overall) for at in scene.boxes.used_features]
    return [Heading("What each column shows"), Text(meaning), Columns(columns)]


def _column_rates(scene: Scene, at: int, overall: float) -> Bars:
    boxes, weights = scene.boxes, scene.weights
    feature, starts, ends = boxes.features[at], list[float](), list[float]()
    for part in (condition for box in boxes for condition in box if condition.feature == at):
        if isinstance(part, Interval):
            starts, ends = [*starts, part.lower], [*ends, part.upper]
        elif isinstance(part, LevelSet):
            starts += map(feature.levels.index, part.levels)
    names, codes = bands_of(feature, scene.columns[at], _MAX_BANDS, starts, ends)
    sizes, positives = (
        np.bincount(codes, each, len(names)).tolist() for each in (weights, weights * scene.is_positive)
    )
    bands = [
        (name, size, hits / size) for name, size, hits in zip(names, sizes, positives, strict=True) if size
    ]
    rows = tuple((name, numbers.count(size), numbers.percent(rate)) for name, size, rate in bands)
    table = Table("", (str(feature.name), "Rows", "Positive"), rows)
    return Bars(table, tuple(rate for _, _, rate in bands), overall)


def _pictures(scene: Scene) -> list[Block]:
    """A picture for each panel, so that they stack on a narrow screen."""
    panels = plots.plan_panels(scene)
    markers = {meaning: MARKERS[outcome] for outcome, meaning in plots.legend_entries(scene).items()}
    legend = tuple(
        ("•" if marker.is_dot else _GLYPHS[marker.symbol], marker.colour, meaning)
        for meaning, marker in markers.items()
    )
    return [
        Heading("The boxes over the training rows"),
        Legend(legend),
        Columns([_picture(scene, panel) for panel in panels]),
        *(Text(note, tone="aside") for note in plots.scene_notes(scene, panels)),
    ]


def _picture(scene: Scene, panel: plots.Panel) -> Picture:
    rules = scene.boxes.rules()
    described = [f"Box {at + 1}, {rules[at]}: {plots.box_summary(scene, at)}." for at in panel.boxes]
    description = " ".join(["A plot of the training rows.", *(described or ["There is no box."])])
    return Picture(
        f"boxes {panel.boxes}", description, picture_bytes(plots.panel_figure(scene, panel), "png")
    )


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


def _provenance(problem: Problem, result: Result, source: str, command: str | None) -> dict[str, str]:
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
    return {
        "SHA-256": digest,
        **({"Options": command} if command else {}),
        "Search": search,
        "Version": f"boxopt {__version__}",
    }
