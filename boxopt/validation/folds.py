"""Cross-validation: estimating how the rules will do on new data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from boxopt.boxes import Boxes, first_box
from boxopt.errors import BoxoptError, checked_boxes, checked_threads
from boxopt.features import Flags, Floats
from boxopt.problem import Problem, flagged_rows, row_weights, unit_weights
from boxopt.result import Result
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import StopReason
from boxopt.runtime.text import counted, percent
from boxopt.score import Counts
from boxopt.search.samples import Copies, stratified_sample, weighted_subset
from boxopt.solving import pipeline
from boxopt.solving.api import solve
from boxopt.solving.starting import Settings
from boxopt.solving.tiering import all_boxes, find_tiers, rounded
from boxopt.solving.tracking import Tracker
from boxopt.tradeoff import best_by_size, search_weights
from boxopt.validation.estimates import Fold, HeldOut, RuleHits, stability_of
from boxopt.validation.figures import Tally
from boxopt.validation.measuring import Rows
from boxopt.validation.splits import Scheme, Split, make_splits

# Losses that differ by this share suggest that one of the searches stopped well short.
_CLEAR_DIFFERENCE = 0.1
# A lift or a share flagged that changes by this factor is worth a warning, if enough rows show it.
_LARGE_CHANGE = 1.5
_MIN_FLAGGED = 30
# Two rules are alike if this share of the rows that either flags is flagged by both.
_MIN_OVERLAP = 1 / 3
# A tier's training rate is half trusted if its rarer class has about this many rows.
_TRUSTED_ROWS = 100
# The folds' rules only stand in for a tier, so its rate strays from theirs by this many sampling variances.
_DESIGN_EFFECT = 2.5
_OVERSAMPLED = (
    "the positives repeat far more than the negatives, as after oversampling, so a held-out row would be a "
    "copy; use the table as it was before that"
)
_TOO_FEW_ROWS = {
    "random": "each class needs at least two distinct rows",
    "time": "no period has earlier rows of both classes to learn from",
    "group": "each class needs rows in at least two groups",
}


class _FoldFit(NamedTuple):
    """What was learnt from one fold's training rows: a model, or None, for each estimate that is asked."""

    models: Sequence[Boxes | None]
    timed_out: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Folds:
    """How a problem's rows are held out, and how rules are learnt from the others.

    With `solver_arguments`, as a custom formulation needs, each fold runs that solver, one after another.
    """

    problem: Problem
    n_folds: int = defaults.FOLDS
    scheme: Scheme = field(default_factory=Scheme)
    boxes: int | Literal["auto"] = defaults.MAX_BOXES
    time_limit: float | Literal["auto"] | None = "auto"
    """For all folds together. With "auto", the heuristics do a fixed amount of work."""
    threads: int | None = None
    seed: int = 0
    digits: int | None = None
    solver_arguments: Mapping[str, Any] | None = None
    n_tiers: int | None = None

    @property
    def tier_settings(self) -> Settings:
        n_boxes = (checked_boxes(self.boxes) or defaults.MAX_BOXES) * (self.n_tiers or 1)
        settings = pipeline.without_proof(n_boxes, self.seed, is_quick=True)
        return replace(settings, is_draft=True, threads=checked_threads(self.threads))

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.problem)

    @cached_property
    def splits(self) -> list[Split]:
        return make_splits(self.problem, self.scheme, self.n_folds, self.seed, self.copies)

    def start_clock(self) -> Deadline:
        """Under "auto" only a solver gets a limit, as the heuristics end by themselves."""
        unasked = None if self.solver_arguments is None else defaults.TIME_LIMIT
        return Deadline.after(unasked if self.time_limit == "auto" else self.time_limit)

    def tally(self, flagged: Flags, weights: Floats) -> Tally:
        """Of the rows that have a weight here. A row counts as a row, whatever its amount."""
        return Tally.of(flagged, self.problem.y, row_weights(self.problem, weights), self._unit)

    @cached_property
    def _unit(self) -> Floats:
        """The weight of one independent observation. The copies of an oversampled positive are one."""
        return unit_weights(self.problem) * np.where(self.problem.y, self.copies.oversampling, 1)

    def estimate(
        self, required: Problem | None = None, within: Deadline | None = None, n_busy: int = 0
    ) -> HeldOut:
        """The estimate for one result, of the problem or of the same with other requirements."""
        is_quick = self.time_limit == "auto" or within is not None
        settings = pipeline.without_proof(
            checked_boxes(self.boxes), self.seed, is_quick=is_quick, digits=self.digits
        )

        def polish(part: Problem, limit: Deadline) -> _FoldFit:
            result = pipeline.run_by(limit, part, replace(settings, is_draft=True))
            return _FoldFit([result.boxes], result.polished is None and limit.expired)

        def rank(part: Problem, limit: Deadline) -> _FoldFit:
            tiers = find_tiers(part, self.n_tiers or 1, self.tier_settings, limit)
            model = all_boxes(part, rounded(part, tiers, self.digits, Tracker(None, None)))
            return _FoldFit([None if part.broken_requirements(model) else model], limit.expired)

        def solve_fold(part: Problem, limit: Deadline) -> _FoldFit:
            if limit.expired:
                return _FoldFit([None], timed_out=True)
            shared: dict[str, Any] = {"threads": self.threads, "seed": self.seed, "digits": self.digits}
            result = solve(
                part, self.boxes, time_limit=limit.remaining, **(self.solver_arguments or {}), **shared
            )
            if result.was_interrupted:
                limit.interrupt()
            return _FoldFit([result.boxes], result.solver_report.stopped_by == StopReason.TIME_LIMIT)

        if self.solver_arguments is None:
            learn, threads = rank if self.n_tiers else polish, checked_threads(self.threads) - n_busy
            return self._estimates(learn, 1, threads, 0 if is_quick else 1, required, within)[0]
        return replace(self._estimates(solve_fold, 1, 1, 0, required, within)[0], used_solver=True)

    @contextmanager
    def estimating(self, known: HeldOut | None = None) -> Iterator[Callable[[], HeldOut]]:
        """Gives what waits for the estimate. It begins at once if the search will leave a core idle."""
        if known or self.time_limit != "auto" or self.solver_arguments or checked_threads(self.threads) == 1:
            yield lambda: known or self.estimate()
            return
        deadline = self.start_clock()
        with ThreadPoolExecutor(1) as pool:
            try:
                yield pool.submit(self.estimate, within=deadline, n_busy=1).result
            finally:
                deadline.interrupt()

    def by_weight(self, weights: Sequence[float]) -> list[HeldOut]:
        """An estimate for each negative weight of a sweep."""
        is_quick, n_boxes = self.time_limit == "auto", checked_boxes(self.boxes)

        def learn(part: Problem, limit: Deadline) -> _FoldFit:
            threads = checked_threads(self.threads)
            models, n_cut = search_weights(part, weights, n_boxes, self.seed, threads, limit, is_quick)
            # As in the sweep itself, a model found at one weight may be the best at another.
            return _FoldFit(
                [_best(part.with_negative_weight(weight), models) for weight in weights], n_cut > 0
            )

        return self._estimates(learn, len(weights), 1, 0 if is_quick else len(weights))

    def by_size(self, sizes: Sequence[int]) -> list[HeldOut]:
        """The same for the best model of each number of conditions, without the proofs."""

        def learn(part: Problem, limit: Deadline) -> _FoldFit:
            found = [point.boxes for point in best_by_size(part, checked_boxes(self.boxes), self.seed, limit)]
            return _FoldFit(
                [next((each for each in found[::-1] if each.n_conditions <= size), None) for size in sizes]
            )

        return self._estimates(learn, len(sizes), self.threads, 0)

    def beside(self, held_out: HeldOut, final: Result) -> HeldOut:
        """The estimate, with how the folds' models compare with the final one, which is in no fit."""
        if final.boxes is None or not held_out.folds:
            return held_out
        models = [fold.boxes for fold in held_out.folds]
        caveats = (*held_out.caveats, *_model_caveats(self.problem, final, models, self.scheme))
        if tiers := final.boxes.tiers:
            rows, tier = self.held_out_tiers(held_out, final.boxes, tiers.of_box)
            rows = replace(rows, counts=rows.counts / _DESIGN_EFFECT)
            return replace(held_out, caveats=caveats, **rows.ranking(tier, tiers.n_tiers))
        stability = stability_of(final.boxes, models) if len(models) > 1 else None
        return replace(
            held_out, caveats=caveats, stability=stability, rules=self._hits(held_out, final.boxes)
        )

    def held_out_tiers(
        self, held_out: HeldOut, final: Boxes, of_box: Sequence[int]
    ) -> tuple[Rows, np.ndarray]:
        """The held-out rows, or else the training rows, and the final tier that each stands for.

        A fold's rule stands for the tier whose lift on its training rows is the nearest to the rule's own.
        Those rules are seldom just the tier's size or rate, so their rows are weighted to make them so. But
        a small tier's rate is largely luck, and counts for little in that. Later rows count as they are, as
        the final rules have seen them and the folds' have not.
        """
        problem, y, weights = self.problem, self.problem.y.astype(np.intp), row_weights(self.problem)
        half_row = float(np.average(self._unit, weights=weights)) / 2

        def totals(group: np.ndarray, n_groups: int, weights: Floats) -> np.ndarray:
            return np.bincount(2 * group + y, weights, 2 * n_groups).reshape(-1, 2) + half_row

        ours = np.array([0, *of_box])[first_box(problem.contains(final))]
        own = totals(ours, max(of_box, default=0) + 1, weights)
        tiers, tests, theirs = [], [], np.zeros_like(own)
        for model, split in self.parts(held_out):
            box, training = first_box(problem.contains(model)), row_weights(problem, split.training)
            by_box = totals(box, model.n_boxes + 1, training)
            odds, wanted = (np.diff(np.log(each / each.sum(axis=0))) for each in (by_box, own))
            tiers.append(np.abs(odds - wanted.T).argmin(axis=1)[box] * (box > 0))
            tests.append(row_weights(problem, split.test))
            theirs += totals(tiers[-1], len(own), training)
        if not tiers:
            tiers, tests, theirs = [ours], [weights], own
        fold, row = np.nonzero(tests)
        tier, held = np.array(tiers)[fold, row], np.array(tests)[fold, row]
        weighted = held
        if held_out.scheme != "time":
            factors = own / own.sum(axis=0) / (theirs / theirs.sum(axis=0))
            by_size = (own.sum(axis=1) / own.sum() / (theirs.sum(axis=1) / theirs.sum()))[:, None]
            trust = 1 / (1 + (_TRUSTED_ROWS * 2 * half_row / own).sum(axis=1, keepdims=True))
            weighted = held * (by_size * (factors / by_size) ** trust)[tier, y[row]]
            # Each class keeps its total.
            weighted *= np.bincount(y[row], held)[y[row]] / np.bincount(y[row], weighted)[y[row]]
        return Rows(y[row].astype(np.int8), weighted, None, held / self._unit[row]), tier

    def parts(self, held_out: HeldOut) -> list[tuple[Boxes, Split]]:
        """The model of each fold that gave one, and its rows."""
        split_of = {split.name: split for split in self.splits}
        return [(fold.boxes, split_of[fold.name]) for fold in held_out.folds]

    def _hits(self, held_out: HeldOut, final: Boxes) -> tuple[RuleHits, ...]:
        """A fold's rule stands for the final rule that it overlaps most on the fold's training rows."""
        ours, hits = self.problem.contains(final), [RuleHits(0, Tally())] * final.n_boxes
        for model, split in self.parts(held_out) if final.n_boxes else ():
            flagged, is_training = dict[int, Flags](), split.training > 0
            for theirs in self.problem.contains(model):
                both, either = (
                    np.count_nonzero(each & is_training, axis=1) for each in (ours & theirs, ours | theirs)
                )
                overlaps = both / np.maximum(either, 1)
                if overlaps[at := int(overlaps.argmax())] >= _MIN_OVERLAP:
                    flagged[at] = theirs | flagged.get(at, False)
            for at, rows in flagged.items():
                hits[at] = RuleHits(hits[at].n_folds + 1, hits[at].tally.plus(self.tally(rows, split.test)))
        return tuple(hits)

    def _estimates(
        self,
        learn: Callable[[Problem, Deadline], _FoldFit],
        n_models: int,
        threads: int | None,
        n_timed_searches: int,
        required: Problem | None = None,
        within: Deadline | None = None,
    ) -> list[HeldOut]:
        """Learn without each fold in turn, and score on that fold. Ctrl-C abandons the estimates.

        A fold's sample suits its `n_timed_searches`, or a search that limits its own work if there are none.
        """
        problem, splits, blank = required or self.problem, self.splits, HeldOut(n_asked=self.n_folds)
        if not splits:
            is_oversampled = self.scheme.kind == "random" and self.copies.oversampling > 1
            why = _OVERSAMPLED if is_oversampled else _TOO_FEW_ROWS[self.scheme.kind]
            return [replace(blank, missing=why, scheme=self.scheme.kind)] * n_models
        pipeline.load(lambda _: None, native=False, kmeans=False, tiers=bool(self.n_tiers))
        deadline = within or self.start_clock()
        n_rows = pipeline.max_quick_rows(problem) if self.solver_arguments is None else problem.n_rows
        if n_timed_searches:
            n_rows = pipeline.max_sample_rows(problem, len(splits) * n_timed_searches, self.threads, deadline)

        def fit(number: int, limit: Deadline) -> _FoldFit:
            if deadline.interrupted:
                return _FoldFit([None] * n_models)
            weights = stratified_sample(problem.y, splits[number].training, n_rows, self.seed)
            try:
                return learn(training_problem(problem, weights), limit)
            except BoxoptError as error:
                return _FoldFit([None] * n_models, error=str(error))

        with deadline.catching_ctrl_c():
            fits = pipeline.run_in_parallel(fit, len(splits), threads, deadline)
        if deadline.interrupted:
            return [replace(blank, seconds=deadline.elapsed, missing="it was interrupted")] * n_models
        is_sampled = any(np.count_nonzero(split.training) > n_rows for split in splits)
        estimates = map(self._scored, zip(*(each.models for each in fits), strict=True))
        return [
            replace(
                estimate,
                seconds=deadline.elapsed,
                sample_rows=n_rows if is_sampled else None,
                caveats=self._caveats(fits, estimate.counts),
            )
            for estimate in estimates
        ]

    def _scored(self, models: Sequence[Boxes | None]) -> HeldOut:
        """Score each split's model on its held-out rows."""
        problem, tallies, by_amount, folds = self.problem, [], [], []
        for split, model in zip(self.splits, models, strict=True):
            if model is None:
                continue
            flagged = flagged_rows(problem, model)
            tallies.append(self.tally(flagged, split.test))
            if problem.amounts is not None:
                worth = row_weights(problem, split.test) * problem.amounts
                by_amount.append(Tally.of(flagged, problem.y, worth, self._unit * problem.amounts))
            folds.append(Fold(split.name, model, self.tally(flagged, split.training).counts))
        return HeldOut(
            tuple(each.counts for each in tallies),
            n_folds=len(self.splits),
            n_asked=self.n_folds,
            missing=None if folds else "no fold gave a model",
            scheme=self.scheme.kind,
            column=None if self.scheme.column is None else self.scheme.column.name,
            folds=tuple(folds),
            by_amount=tuple(each.counts for each in by_amount),
            tally=reduce(Tally.plus, tallies, Tally()),
            amount_tally=reduce(Tally.plus, by_amount, Tally()),
        )

    def _caveats(self, fits: list[_FoldFit], counts: tuple[Counts, ...]) -> tuple[str, ...]:
        def folds(number: int) -> str:
            return f"{number} of the {len(fits)} folds"

        caveats, scheme = [], self.scheme
        if counts and (n_failed := len(fits) - len(counts)):
            caveats.append(f"No model was found for {folds(n_failed)}, so the figures leave those rows out.")
        if error := next(filter(None, (fit.error for fit in fits)), None):
            caveats.append(f"A fold failed: {error.rstrip('.')}.")
        if n_unflagged := sum(fold.precision is None for fold in counts):
            caveats.append(f"No row was flagged in {folds(n_unflagged)}, which therefore have no precision.")
        if n_timed_out := sum(fit.timed_out for fit in fits):
            caveats.append(
                f"The time ran out early in {folds(n_timed_out)}; a longer limit may change the estimate."
            )
        if counts and self.problem.requirements.keep:
            caveats.append(
                "Every fold has the kept rules, which flatters them if they were learnt from these rows."
            )
        if (
            scheme.kind == "time"
            and scheme.keys is not None
            and (n_undated := int(np.isnan(scheme.keys).sum()))
        ):
            caveats.append(f"The folds leave out {counted(n_undated, 'row')} with no time.")
        if scheme.kind == "random" and self.copies.oversampling > 1:
            caveats.append(
                "The positives repeat, as after oversampling, so the copies of each stayed in one fold."
            )
        return tuple(caveats)


def training_problem(problem: Problem, weights: Floats) -> Problem:
    """The problem on a fold's training rows. A cap on a count is scaled to them."""
    part = weighted_subset(problem, weights)
    if (cap := problem.requirements.max_false_alarms) is not None:
        scaled = cap * part.total_negative / problem.total_negative
        part.requirements = replace(problem.requirements, max_false_alarms=scaled)
    total = float(row_weights(problem).sum())
    if (budget := problem.requirements.flagged_limit(total)) is not None:
        part.requirements = replace(part.requirements, max_flagged=budget / total if budget < total else None)
    return part


def changes_over_time(held_out: HeldOut) -> tuple[str, ...]:
    """The period in which the lift fell most, and that in which the share flagged moved most."""
    if held_out.scheme != "time":
        return ()
    falls, moves = [], []
    for number, (fold, later) in enumerate(zip(held_out.folds, held_out.counts, strict=True), start=1):
        # A period's name quotes cells of a column that the rules do not use.
        earlier, period = fold.training, f"held-out period {number} of {len(held_out.folds)}"
        before, after = earlier.share_flagged or 0, later.share_flagged or 0
        if max(before, after) * sum(astuple(later)) < _MIN_FLAGGED:
            continue
        if earlier.lift and later.lift is not None and after * sum(astuple(later)) >= _MIN_FLAGGED:
            change = f"from {earlier.lift:.1f} on the earlier rows to {later.lift:.1f} in {period}"
            falls.append((later.lift / earlier.lift, f"Over time, the lift of a fold's rules fell {change}."))
        change = f"from {percent(before)} of the earlier rows to {percent(after)} of {period}"
        moves.append(
            (min(before, after) / max(before, after), f"Over time, the share flagged went {change}.")
        )
    return tuple(min(found)[1] for found in (falls, moves) if found and min(found)[0] < 1 / _LARGE_CHANGE)


def _model_caveats(problem: Problem, final: Result, models: list[Boxes], scheme: Scheme) -> Iterator[str]:
    used = [problem.features[at] for at in final.boxes.used_features] if final.boxes else []
    date = next((feature for feature in used if feature.kind == "date"), None)
    if models and scheme.kind != "time" and date:
        yield (
            f"The rules use the date {date.name!r}, and the folds mix earlier rows with later ones, so the "
            "estimate may not hold beyond the dates in this table."
        )
    if final.score is not None and not (final.custom_objective or (final.boxes and final.boxes.tiers)):
        clearly_lower = final.score.loss * (1 - _CLEAR_DIFFERENCE)
        if any(
            problem.score(each).loss < clearly_lower and not problem.broken_requirements(each)
            for each in models
        ):
            yield (
                "A fold's rules do clearly better on the whole table than these, so the estimate may flatter "
                "them; fit again with a longer time limit."
            )


def _best(problem: Problem, models: Sequence[Boxes]) -> Boxes | None:
    return min(models, key=lambda model: problem.score(model).loss, default=None)
