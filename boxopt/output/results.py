"""Descriptions of what a search found: a result, a sweep, or a list of alternatives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from boxopt.boxes import Boxes
from boxopt.output import wording
from boxopt.output.document import Block, Details, Items, Row, Rules, Table, Text, Tone, cautions_of
from boxopt.output.evaluation import (
    cells_of,
    columns_of,
    describe_held_out,
    describe_held_out_sweep,
    numbered,
    outlook,
    totals_sentence,
)
from boxopt.output.problems import describe_notes, loss_formula
from boxopt.problem import Problem, row_counts, row_weights
from boxopt.result import Result, Stage
from boxopt.runtime import text as numbers
from boxopt.runtime.states import Status
from boxopt.score import relative_gap
from boxopt.validation.estimates import HeldOut
from boxopt.validation.figures import Evaluation
from boxopt.validation.measuring import Rows, measure

if TYPE_CHECKING:
    from boxopt.solving.near_best import Alternatives
    from boxopt.tradeoff import TradeoffPoint

_VERDICT_TONES: dict[Status, Tone] = {Status.OPTIMAL: "good", Status.FEASIBLE: "doubtful"}


def describe_result(
    result: Result,
    problem: Problem | None = None,
    held_out: HeldOut | None = None,
    warnings: Sequence[str] = (),
    *,
    for_analyst: bool = False,
) -> list[Block]:
    """The rules and their figures, and then what is proved. An analyst is spared the bounds and gaps.

    Without its problem a result describes itself briefly, with its notes, as `print` and a notebook show it.
    """
    blocks = describe_figures(result, problem, held_out, warnings, for_analyst=for_analyst)
    if problem is None:
        return [*blocks, *describe_proof(result, None), *describe_notes(result.notes), *last_word(result)]
    if for_analyst:
        blocks += map(Text, wording.analysts_advice(result, problem))
    blocks += describe_proof(result, problem, for_analyst=for_analyst)
    return [*blocks, *map(Text, () if for_analyst else wording.advice(result, problem)), *last_word(result)]


def describe_figures(
    result: Result,
    problem: Problem | None,
    held_out: HeldOut | None,
    warnings: Sequence[str],
    *,
    for_analyst: bool,
) -> list[Block]:
    if (boxes := result.boxes) is None or result.score is None:
        return _warnings(warnings, [])
    blocks = cautions_of(boxes)
    if for_analyst and problem is not None:
        blocks.append(Text(outlook(boxes, row_counts(problem, boxes), held_out)))
    blocks += [Rules(boxes), *_warnings(warnings, [boxes])]
    blocks += describe_held_out(held_out) if held_out else []
    return [*blocks, _training_table(result, problem)]


def describe_proof(result: Result, problem: Problem | None, *, for_analyst: bool = False) -> list[Block]:
    stricter: list[Block] = [Text(wording.stricter_sentence(result))] if result.stricter else []
    if result.proved_by_tier:
        return [*stricter, _tier_proofs(result)]
    sentence = wording.analysts_verdict(result) if for_analyst else wording.proof_sentence(result)
    tone = "plain" if result.boxes and result.boxes.cautions else _VERDICT_TONES.get(result.status, "bad")
    verdict, methods = Text(sentence, tone=tone), _methods_table(result)
    if problem is not None and not for_analyst:
        return [methods, verdict]
    blocks: list[Block] = []
    if problem is not None and not result.custom_objective:
        blocks.append(Text(f"The search minimised a training loss of {loss_formula(problem)}."))
    return [*blocks, *stricter, verdict, Details("How the rules were found", [methods])]


def _tier_proofs(result: Result) -> Table:
    assert result.boxes and result.boxes.tiers
    n_conditions = [sum(part.n_conditions for part in box) for box in result.boxes]
    sizes, proved = np.bincount(result.boxes.tiers.of_box, n_conditions)[1:], result.proved_by_tier
    columns = {
        "": numbered(proved, "Tier"),
        "Conditions": [f"{size:.0f}" for size in sizes],
        "Proved up to": [str(size or "nothing") for size in proved],
    }
    meaning = (
        "With the tiers above it kept, no rules with up to so many conditions catch more positives on this "
        "table without more false alarms. The ranking as a whole is not proved the best."
    )
    advice = " A --time-limit may prove more." * (any(sizes > proved) and not result.was_interrupted)
    return Table.of("What is proved", columns, meaning + advice)


def last_word(result: Result) -> list[Block]:
    if not (result.boxes and result.boxes.cautions):
        return []
    text = "A proof is only about the training rows. Read the caution at the top before you use these rules."
    return [Text(text, tone="doubtful")]


def _warnings(warnings: Sequence[str], models: Iterable[Boxes]) -> list[Block]:
    """Those that are not shown as cautions."""
    shown = {caution for boxes in models for caution in boxes.cautions}
    others = tuple(warning for warning in warnings if warning not in shown)
    return [Items("Warning", others, is_warning=True)] if others else []


def training_figures(problem: Problem, boxes: Boxes) -> Evaluation:
    rows = Rows(problem.y.astype(np.int8), row_weights(problem), problem.amounts)
    return measure(boxes, dict(enumerate(problem.X.T)), rows)


def _training_table(result: Result, problem: Problem | None) -> Table:
    assert result.boxes and result.score
    names = {"": [*numbered(result.box_counts, "Box"), "Whole model"]}
    if problem is not None and problem.amounts is not None:
        # The result's own counts are weighted by the amounts, so cases and money are counted anew.
        found = training_figures(problem, result.boxes)
        shown = ("caught", "false_alarms", "precision", "recall", "amount_caught")
        columns = columns_of([*found.rules, found], *shown)
        return Table.of(wording.training_title(), names | columns, totals_sentence(found))
    overlap = any(
        sum(getattr(counts, name) for counts in result.box_counts) > getattr(result.score, name) * (1 + 1e-9)
        for name in ("true_positives", "false_positives")
    )
    shown = ("true_positives", "false_negatives", "false_positives", "precision", "recall")
    columns = columns_of([*result.box_counts, result.score], *shown)
    footnote = "A row in several boxes counts for each, and once for the whole model." * overlap
    return Table.of(wording.training_title(result.is_weighted), names | columns, footnote)


def _methods_table(result: Result) -> Table:
    """A row for each heuristic that ran and for the solver, all under one objective and one bound."""
    stages = {wording.FAST_BOXES: result.fast_boxes, "polishing": result.polished}
    ran = {wording.solver_name(name): stage for name, stage in stages.items() if stage is not None}
    decimals = _loss_decimals(result)
    maximised_from = next((each.loss + each.objective for each in ran.values() if result.maximised), None)

    def row(
        name: str, fit: Stage | Result, bound: float | None, gap: float | None, seconds: float | None
    ) -> Row:
        amounts = (numbers.amount(value, decimals) for value in (fit.loss, fit.objective, bound))
        size = (fit.boxes.n_boxes, fit.boxes.n_conditions) if fit.boxes else (numbers.UNKNOWN,) * 2
        return (name, *map(str, size), *amounts, numbers.percent(gap), numbers.seconds(seconds))

    rows = [
        row(name, stage, None, relative_gap(stage.loss, result.loss_bound, maximised_from), stage.seconds)
        if stage.meets_requirements
        else row(f"{name}*", stage, None, None, stage.seconds)
        for name, stage in ran.items()
    ]
    solver, footnotes = wording.solver_name(result.solver), []
    if solver not in ran:
        has_run = result.solver_seconds > 0
        name = solver if has_run else "Final model"
        rows.append(row(name, result, result.bound, result.gap, result.solver_seconds if has_run else None))
        if not has_run:
            footnotes.append(f"{solver} was not {'needed' if result.status == Status.OPTIMAL else 'run'}.")
    if not all(stage.meets_requirements for stage in ran.values()):
        footnotes.append(f"* Does not meet {wording.restrictions(result)}.")
    if result.custom_objective:
        footnotes.append("Losses and objectives are the formulation's own.")
    if (lp_bound := result.solver_report.lp_bound) is not None:
        bounds = {"the LP relaxation": lp_bound, "the solver's root": result.solver_report.root_bound}
        shown = (
            f"{numbers.amount_at_least(x, decimals)} from {name}"
            for name, x in bounds.items()
            if x is not None
        )
        footnotes.append(f"Bounds on the loss: {', '.join(shown)}.")
    if result.bound is not None:
        base = "objective" if result.maximised else "loss"
        footnotes.append(f"Bound: no objective can be higher. Gap: (bound − objective) / {base}.")
    header = ("", "Boxes", "Conditions", "Loss", "Objective", "Bound", "Gap", "Time")
    return Table(f"Methods ({numbers.seconds(result.seconds)} in all)", header, tuple(rows), tuple(footnotes))


def _loss_decimals(result: Result) -> int:
    losses = [fit.loss for fit in (result.fast_boxes, result.polished, result) if fit is not None]
    shows_bound = result.status != Status.OPTIMAL
    if result.maximised:
        return numbers.decimals_for([result.objective, result.bound if shows_bound else None])
    return numbers.decimals_for([*losses, result.loss_bound if shows_bound else None])


def describe_sweep(
    problem: Problem,
    points: Sequence[TradeoffPoint],
    estimates: Sequence[HeldOut],
    by: str,
    warnings: Sequence[str],
) -> list[Block]:
    blocks = _numbered_rules([point.boxes for point in points], warnings)
    if not points:
        return [
            *blocks,
            Text("No model that meets the requirements was found, though one may exist.", tone="bad"),
            Text("Try looser requirements, more --boxes or a longer --time-limit."),
        ]
    blocks += [_sweep_table(problem, points, by), *describe_held_out_sweep(estimates, by)]
    if by == "weight":
        step = "give a model's weight to boxopt fit --negative-weight"
        blocks.append(Text(f"For a longer search and a fuller estimate, {step}."))
    elif not all(point.proved for point in points):
        blocks.append(Text("A longer --time-limit may prove more. Each size takes 10 to 100 times the last."))
    return blocks


def _numbered_rules(models: Sequence[Boxes], warnings: Sequence[str]) -> list[Block]:
    """Each caution stands once, with the numbers of its models."""
    numbers_of: dict[str, list[str]] = {}
    for number, boxes in enumerate(models, start=1):
        for caution in boxes.cautions:
            numbers_of.setdefault(caution, []).append(str(number))
    cautions = tuple(
        f"Model{'s' * (len(own) > 1)} {', '.join(own)}: {text}" for text, own in numbers_of.items()
    )
    return [
        *[Items("Caution", cautions, is_warning=True)] * bool(cautions),
        *(Rules(boxes, f"Model {number}. ") for number, boxes in enumerate(models, start=1)),
        *_warnings(warnings, models),
    ]


def _sweep_table(problem: Problem, points: Sequence[TradeoffPoint], by: str) -> Table:
    columns = {"Model": numbered(points)}
    if by == "weight":
        columns["Weight"] = [f"{point.negative_weight:.4g}" for point in points]
        footnote = "Weight: the cost of a false alarm, where a miss costs 1. No model is proved optimal."
    else:
        columns["Proved"] = ["yes" if point.proved else "no" for point in points]
        footnote = "Proved: no model with as many conditions or fewer does better on this table."
    counts = [row_counts(problem, point.boxes) for point in points]
    columns |= columns_of(counts, "recall", "precision", "false_positives")
    columns |= columns_of(points, "n_boxes", "n_conditions") | {"Flagged": cells_of(counts, "share_flagged")}
    if problem.amounts is not None:
        columns["Amount caught"] = cells_of(points, "recall")
    return Table.of(wording.training_title(), columns, footnote)


def describe_alternatives(found: Alternatives, warnings: Sequence[str]) -> list[Block]:
    blocks = _numbered_rules([model.boxes for model in found], warnings)
    size = f"at most {numbers.counted(found.max_conditions, 'condition')}"
    if not found:
        known = "None exists." if found.complete else "One may exist."
        sentence = f"No model with {size} that meets the requirements was found. {known}"
        return [*blocks, Text(sentence, tone="bad")]
    least = found[0].loss
    columns = {
        "Model": numbered(found),
        "Loss": [f"{model.loss:,.2f}" for model in found],
        "Above the best": [numbers.percent(max(0, each.loss / least - 1) if least else 0) for each in found],
        **columns_of([model.score for model in found], "recall", "precision", "n_conditions"),
    }
    footnote = "A model is left out if another does as well with just its columns, or some of them."
    return [*blocks, Table.of(wording.training_title(), columns, footnote), Text(_completeness(found, size))]


def _completeness(found: Alternatives, size: str) -> str:
    if found.complete:
        return f"This list is complete for models with {size}, within {100 * found.within:g}% of the best."
    proved = f" None with at most {numbers.counted(found.proved_conditions, 'condition')} is."
    return (
        f"This list is not proved complete: models with {size} may be missing."
        f"{proved * (found.proved_conditions > 0)} Try a lower --max-conditions, a longer --time-limit or a "
        "higher --max-models."
    )
