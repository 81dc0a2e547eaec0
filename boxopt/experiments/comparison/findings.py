"""What a comparison shows, in a few plain sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from boxopt.experiments.comparison.rows import EXACT, FAST, NOT_ALLOWED, POLISHED, Comparison, Group, Row
from boxopt.output.wording import solver_name
from boxopt.runtime import text as numbers
from boxopt.runtime.states import Phase, Status, StopReason, WarmStart
from boxopt.runtime.text import printable

# Smaller differences than these come and go between two runs with the same settings.
_MIN_TIME_RATIO = 1.25
_MIN_TIME_DIFFERENCE = 0.25
_MIN_GAP_DIFFERENCE = 0.05
_HEURISTIC_NAMES = {FAST: "Fast Boxes", POLISHED: "the polished start"}
_HELPED, _HURT, _UNCLEAR = "helped", "hurt", "made no clear difference"


def findings(comparison: Comparison) -> list[str]:
    sentences = [each for group in comparison.groups for each in group_findings(group, comparison.max_boxes)]
    return sentences + closing_remarks(comparison)


def group_findings(group: Group, max_boxes: int) -> list[str]:
    sentences = [_optimum(group, max_boxes), _heuristics(group), _milp_gain(group), *_starts(group)]
    prefix = "" if group.formulation is None else f"{printable(group.formulation)}: "
    return [prefix + sentence for sentence in sentences if sentence]


def closing_remarks(comparison: Comparison) -> list[str]:
    remarks = []
    if any(_pairs(group, start) for group in comparison.groups for start in (FAST, POLISHED)):
        remarks.append("This is one run of each with one seed; another seed can change the order.")
    if comparison.is_interrupted:
        remarks.append("Interrupted: these are the rows so far.")
    return remarks


def decimals_of(group: Group) -> int:
    """Enough decimals to tell the group's losses apart, and the best loss from an open bound."""
    is_open = group.optimum is None
    return numbers.decimals_for([*(row.loss for row in group.rows), group.loss_bound if is_open else None])


def _loss(group: Group, loss: float | None) -> str:
    return numbers.amount(loss, decimals_of(group))


def _optimum(group: Group, max_boxes: int) -> str:
    size = f"with at most {numbers.counted(max_boxes, 'box', 'boxes')}"
    if proofs := [row for row in group.rows if row.time_to_proof is not None]:
        first = min(proofs, key=lambda row: row.time_to_proof or 0.0)
        proof = f"the quickest proof took {numbers.seconds(first.time_to_proof)} ({printable(first.name)})"
        if group.optimum is None:
            return f"No model {size} is allowed; {proof}."
        return f"The optimum {size} is a loss of {_loss(group, group.optimum)}; {proof}."
    if group.best_loss is None:
        return f"No allowed model {size} was found, and none is ruled out."
    known = f"The best loss found is {_loss(group, group.best_loss)}"
    if group.loss_bound:
        known += f", and none can be below {numbers.amount_at_least(group.loss_bound, decimals_of(group))}"
    return f"No run proved the optimum {size}, so distances are unknown. {known}."


def _heuristics(group: Group) -> str | None:
    parts = []
    for method, name in _HEURISTIC_NAMES.items():
        row = group.heuristic(method)
        if row.status == NOT_ALLOWED:
            parts.append(f"{name} gives a model that is not allowed")
        elif (share := group.distance(row)) is not None:
            parts.append(f"{name} is {f'{numbers.percent(share)} from the optimum' if share else 'optimal'}")
    sentence = ", and ".join(parts)
    return f"{sentence[0].upper()}{sentence[1:]}." if parts else None


def _milp_gain(group: Group) -> str | None:
    """What the MILP runs gained over the heuristics. A run gets no credit for its own start."""
    runs = [row for row in group.rows if row.method == EXACT and row.formulation and row.has_run]
    if not runs or group.best_loss is None:
        return None
    loss = min((row.loss for row in runs if row.loss is not None), default=None)
    if loss is None:
        return "No MILP run found a model."
    savings = [
        _saving(group, loss, heuristic_loss, name)
        for method, name in _HEURISTIC_NAMES.items()
        if (heuristic_loss := group.heuristic(method).allowed_loss) is not None
    ]
    found = f"The best MILP run has a loss of {_loss(group, loss)}"
    sentences = [f"{found}: {' and '.join(savings)}." if savings else f"{found}."]
    best = [row for row in runs if row.loss is not None and row.loss <= loss + group.tolerance]
    if not any(row.has_beaten_start for row in best):
        start = min((row.start_loss for row in best if row.start_loss is not None), default=None)
        if start is None:
            sentences.append("That is the empty model.")
        elif start <= loss + group.tolerance:
            sentences.append("That model was its start.")
        else:
            sentences.append("That model is its start with the faces tidied; the solver found none better.")
    proofs = [
        row.status == Status.OPTIMAL
        for row in runs
        if row.has_used_solver and row.stopped_by != StopReason.INTERRUPT
    ]
    if len(proofs) == 1:
        sentences.append(f"The one MILP solve ended {'with' if proofs[0] else 'without'} a proof.")
    elif proofs:
        sentences.append(f"Of {len(proofs)} MILP solves, {sum(proofs) or 'none'} ended with a proof.")
    return " ".join(sentences)


def _saving(group: Group, loss: float, heuristic_loss: float, name: str) -> str:
    if abs(heuristic_loss - loss) <= group.tolerance:
        return f"the same as {name}"
    if loss > heuristic_loss:
        return f"{_loss(group, loss - heuristic_loss)} more than {name}"
    share = f" ({numbers.percent((heuristic_loss - loss) / heuristic_loss)})" if loss >= 0 else ""
    return f"{_loss(group, heuristic_loss - loss)}{share} less than {name}"


def _starts(group: Group) -> Iterator[str]:
    for start in (FAST, POLISHED):
        pairs = _pairs(group, start)
        verdicts = [_verdict(group, warm, cold) for warm, cold in pairs]
        subject = f"the {start} start"
        if any(point.stage == Phase.SEEKING_START for warm, _ in pairs for point in warm.trajectory):
            subject += " (or the allowed model found in its place)"
        if len(pairs) == 1:
            (verdict, evidence), (warm, _) = verdicts[0], pairs[0]
            solver = solver_name(warm.solver or "")
            if len({row.formulation for row in group.rows} - {None}) > 1 and warm.formulation:
                solver += f" on {printable(warm.formulation)}"
            yield f"For {solver}, {subject} {verdict}: {evidence} with none."
        elif pairs:
            counts = Counter(verdict for verdict, _ in verdicts)
            tally = [
                f"{verdict} in {counts[verdict]}" for verdict in (_HELPED, _HURT, _UNCLEAR) if counts[verdict]
            ]
            outcomes = " and ".join(filter(None, [", ".join(tally[:-1]), tally[-1]]))
            yield f"Of {len(pairs)} pairs of runs with and without it, {subject} {outcomes}."


def _pairs(group: Group, start: str) -> list[tuple[Row, Row]]:
    """Runs that differ only in having this start or none, and of which neither was cut short."""
    ended = {
        (row.solver, row.formulation, row.warm_start): row
        for row in group.rows
        if row.method == EXACT
        and row.has_run
        and row.stopped_by not in (StopReason.INTERRUPT, StopReason.FAILURE)
    }
    return [
        (row, ended[solver, formulation, WarmStart.NONE])
        for (solver, formulation, warm_start), row in ended.items()
        if warm_start == start
        and row.start_loss is not None
        and (solver, formulation, WarmStart.NONE) in ended
    ]


def _verdict(group: Group, warm: Row, cold: Row) -> tuple[str, str]:
    """Whether the start helped, and the evidence. Proofs decide first, then losses, then gaps."""
    with_start, without = warm.time_to_proof, cold.time_to_proof
    if with_start is not None and without is not None:
        return _by_time("a proof", with_start, without)
    if with_start is not None:
        return _HELPED, f"a proof in {numbers.seconds(with_start)}, against no proof"
    if without is not None:
        return _HURT, f"no proof, against one in {numbers.seconds(without)}"
    if warm.loss is None or cold.loss is None:
        return _HELPED, f"a loss of {_loss(group, warm.loss)}, against no model"
    if warm.stopped_by == cold.stopped_by == StopReason.GAP:
        return _by_time("the gap asked for", warm.seconds or 0.0, cold.seconds or 0.0)
    if abs(warm.loss - cold.loss) > group.tolerance:
        evidence = f"a loss of {_loss(group, warm.loss)}, against {_loss(group, cold.loss)}"
        return _HELPED if warm.loss < cold.loss else _HURT, evidence
    narrowing = 0.0 if warm.gap is None or cold.gap is None else cold.gap - warm.gap
    verdict = _UNCLEAR if abs(narrowing) < _MIN_GAP_DIFFERENCE else _HELPED if narrowing > 0 else _HURT
    return (
        verdict,
        f"the same loss and a gap of {numbers.percent(warm.gap)}, against {numbers.percent(cold.gap)}",
    )


def _by_time(goal: str, with_start: float, without: float) -> tuple[str, str]:
    quicker, slower = sorted((with_start, without))
    is_clear = slower >= max(quicker * _MIN_TIME_RATIO, quicker + _MIN_TIME_DIFFERENCE)
    verdict = _UNCLEAR if not is_clear else _HELPED if with_start < without else _HURT
    return verdict, f"{goal} in {numbers.seconds(with_start)}, against {numbers.seconds(without)}"
