"""The first step of the pipeline: Fast Boxes, the number of boxes, polishing, and a feasible start.

Nothing here depends on which solver is to follow.
"""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.features import Floats
from boxopt.problem import Problem
from boxopt.result import Stage
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.runtime.defaults import MAX_BOXES
from boxopt.runtime.states import Phase, WarmStart
from boxopt.search.evaluator import Candidate, Evaluator, SideConstraints, best_of
from boxopt.search.fast_boxes import N_FOLDS, FastFit, fit_fast_boxes
from boxopt.search.finishing import finish
from boxopt.search.grid import Grid
from boxopt.search.samples import stratified_sample
from boxopt.search.task import heuristic_boxes
from boxopt.solving.keeping import objective_at_no_loss, searched_part, why_settled
from boxopt.solving.tracking import Tracker

if TYPE_CHECKING:
    from boxopt.search.face_table import FaceTable

# Each step's share of the time that is left when it begins.
_FAST_SHARE, _BOX_COUNT_SHARE, _REPAIR_SHARE = 0.25, 0.2, 0.25
# Lower weights on the negatives raise recall, and higher ones raise precision.
_WEIGHT_FACTORS = (2, 5, 30, 1000)
_BISECTIONS = 3
_BOX_COUNT_ANNEALING, _REPAIR_ANNEALING = 0.1, 0.25
# With balanced weights, this share of the trivial errors is a balanced accuracy of 60%.
_UNINFORMATIVE_ERROR_SHARE = 0.8
# The heuristics try only the best features of a very wide table. The exact searches use them all.
_MIN_WIDE_FEATURES = 1000
_KEPT_FEATURES = 300
_MAX_ROWS = 2000
_BLOCK_FEATURES = 500


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `solve`. With `n_boxes` None, the heuristics choose it."""

    n_boxes: int | None
    seed: int = 0
    warm_start: WarmStart = WarmStart.POLISHED
    given: Boxes | None = None
    """The user's own start, or one more model for polishing to begin with."""
    stop_after: WarmStart | None = None
    gap: float = 0.0
    threads: int = 1
    digits: int | None = None
    is_quick: bool = False
    """Spend little on the start."""
    is_draft: bool = False
    """No user sees this result, so it needs no cautions, and if it is quick no Fast Boxes to compare with."""
    limits_work: bool = False
    """End the native search when more work would buy little."""
    tunes_to_start: bool = True
    polishing_share: float = 0.2
    """The most of the remaining time that polishing may take."""
    inner_folds: int = N_FOLDS
    grid: Grid | None = None
    """One of the same table, to reuse."""
    n_clusters: int | None = None
    """For Fast Boxes, if not `n_boxes`."""


class ChosenBoxes(int):
    """What "auto" chose. Given to `solve` in its place, it gives the same start without choosing again."""

    n_clusters: int
    """Fast Boxes' own choice."""
    inner_folds: int


def choose_n_boxes(
    problem: Problem,
    seed: int,
    deadline: Deadline,
    n_folds: int = N_FOLDS,
    *,
    by_fast_boxes_alone: bool = False,
) -> int:
    """The number of boxes that `solve` chooses, for several runs that must share it."""
    if why_settled(problem, None):
        return problem.keep.n_boxes
    tracker, stop_after = Tracker(None, None), WarmStart.FAST if by_fast_boxes_alone else None
    tracker.deadline = deadline
    settings = Settings(None, seed, stop_after=stop_after, inner_folds=n_folds)
    start = Start(searched_part(problem, None), settings, tracker)
    start.run_fast_boxes(time_share=1)
    n_clusters = start.n_boxes
    with suppress(OutOfTimeError):
        start.reconsider_n_boxes()
    chosen = ChosenBoxes(start.n_boxes + problem.keep.n_boxes)
    chosen.n_clusters, chosen.inner_folds = n_clusters, n_folds
    return chosen


class TimedBoxes(NamedTuple):
    """A heuristic's boxes and its time, not yet evaluated."""

    boxes: Boxes
    seconds: float

    def evaluated(self, evaluator: Evaluator) -> Stage:
        loss, is_feasible = evaluator.evaluate(self.boxes)
        return Stage(self.boxes, evaluator.problem.perfect_objective - loss, loss, self.seconds, is_feasible)


class Start:
    """All that is known before the search. If the time runs out in a step, it keeps what it has found."""

    def __init__(self, problem: Problem, settings: Settings, tracker: Tracker) -> None:
        self._problem, self._settings, self._tracker = problem, settings, tracker
        self.n_boxes = settings.n_boxes or 1
        self.evaluator: Evaluator | None = None
        """Under a custom formulation, nothing can be evaluated until its model is built."""
        self.found: dict[WarmStart, TimedBoxes] = {}
        self.stages: dict[WarmStart, Stage] = {}
        self.best: Candidate | None = None
        self.evaluation_seconds = 0.0
        self.faces: FaceTable | None = None

    @property
    def cannot_be_beaten(self) -> bool:
        min_loss = self.evaluator.min_loss if self.evaluator else None
        return self.best is not None and min_loss is not None and self.best.loss <= min_loss

    def run_fast_boxes(self, time_share: float = _FAST_SHARE) -> None:
        """Fast Boxes always gives a model, and chooses the number of boxes if none is given."""
        settings, began = self._settings, time.monotonic()
        self._tracker.enter(Phase.FAST_BOXES)
        self._screen = Screen(self._problem, settings.seed)
        self._narrow_fast = self._screen.narrow.make_boxes()
        if not (settings.is_draft and settings.is_quick and settings.n_boxes):
            fast = self._fast_boxes(time_share)
            self._narrow_fast, self.n_boxes = fast.boxes, settings.n_boxes or fast.n_boxes
            self._record(
                WarmStart.FAST, TimedBoxes(self._screen.widened(fast.boxes), time.monotonic() - began)
            )
        if settings.given is not None:
            self.n_boxes = max(self.n_boxes, settings.given.n_boxes)
            self._record(WarmStart.GIVEN, TimedBoxes(settings.given, 0.0))

    def _fast_boxes(self, time_share: float) -> FastFit:
        settings, deadline = self._settings, self._tracker.deadline
        fit = partial(fit_fast_boxes, self._screen.narrow, seed=settings.seed, n_folds=settings.inner_folds)
        if settings.is_quick and settings.n_boxes and not settings.n_clusters:
            # Clustering and tuning would take longer than polishing, which does as well without them.
            return fit(1, beta=0, expand=False, deadline=deadline)
        n_clusters = settings.n_clusters or heuristic_boxes(self._problem.n_rows, settings.n_boxes or 0)
        is_alone = settings.stop_after == WarmStart.FAST
        return fit(n_clusters or "auto", deadline=deadline.share(1 if is_alone else time_share))

    def reconsider_n_boxes(self) -> None:
        """If Fast Boxes found no useful model, count the boxes that polishing finds worth their cost."""
        problem, settings, deadline = self._screen.narrow, self._settings, self._tracker.deadline
        if (
            settings.n_boxes
            or settings.stop_after == WarmStart.FAST
            or not _is_uninformative(problem, self._narrow_fast)
        ):
            return
        costed = max(problem, problem.with_condition_cost("auto"), key=lambda each: each.condition_cost)
        grid = Grid.of(costed, deadline)
        useful = _annealed(
            grid, MAX_BOXES, settings.seed, deadline.share(_BOX_COUNT_SHARE), _BOX_COUNT_ANNEALING
        )
        # The models found so far are still candidates, so they must fit.
        n_boxes = max(1, useful.n_boxes, *(each.boxes.n_boxes for each in self.found.values()))
        if n_boxes != self.n_boxes:
            self.n_boxes = n_boxes
            self._tracker.note(
                f"Fast Boxes found no useful model, so polishing chose the number of boxes: {n_boxes}."
            )

    def evaluate_by(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        for heuristic, found in self.found.items():
            self._record(heuristic, found)

    def improve(self, side: SideConstraints | None, unmet: str) -> Grid:
        """Polish, and look for feasible boxes if need be. Returns the grid. May raise `OutOfTimeError`."""
        settings = self._settings
        if side and side.structure:
            # The features that separate best may be the dearest, or forbidden.
            self._narrow_fast, self._screen.narrow = self._screen.widened(self._narrow_fast), self._problem
        grid = self._grid(self._screen.narrow, side)
        if settings.warm_start == WarmStart.POLISHED:
            self._tracker.enter(Phase.POLISHING)
            before = self.best
            self._polish(grid)
            # A ratio is polished as a linear loss, which each better model changes.
            while (
                side
                and side.denominator
                and self.best
                and self.best.loss < (before.loss if before else math.inf)
            ):
                before, grid = self.best, self._grid(self._screen.narrow, side)
                self._polish(grid)
        if self._screen.is_needed and (not settings.stop_after or self.best is None):
            grid, self.faces = self._grid(self._problem, side), None
        if settings.warm_start != WarmStart.NONE and self.best is None:
            self._tracker.deadline.check()
            self._tracker.enter(Phase.SEEKING_START)
            self._update_best(self._feasible(grid))
            remedy = f"a further search found {'one' if self.best else 'none'} that does"
            self._tracker.note(f"The {settings.warm_start} start does not meet {unmet}; {remedy}.")
        return grid

    def _grid(self, problem: Problem, side: SideConstraints | None) -> Grid:
        if self._settings.grid and problem is self._problem:
            return self._settings.grid.reused_for(problem)
        if self.evaluator and side and side.denominator:
            return Grid.of(
                problem, self._tracker.deadline, side.linearised(self.evaluator.ratio_to_beat(self.best))
            )
        grid = Grid.of(problem, self._tracker.deadline, side)
        if self.evaluator and side:
            # The searches prove to the grid's tolerance, which follows a custom loss in another way.
            self.evaluator.tolerance = max(self.evaluator.tolerance, grid.tolerance)
        return grid

    def _polish(self, grid: Grid) -> None:
        from boxopt.search.face_table import N_CHAINS, make_table
        from boxopt.search.polishing import QUICK, THOROUGH, Polisher, suits_swaps

        settings, deadline, began = self._settings, self._tracker.deadline, time.monotonic()
        deadline.check()
        is_brief = settings.is_draft and settings.is_quick
        self.faces = make_table(grid, settings.threads, deadline, is_brief) if suits_swaps(grid) else None
        polisher = Polisher(
            grid, self.faces, self.n_boxes, settings.seed, min_chains=1 if is_brief else N_CHAINS
        )
        polisher.offer(self._narrow_fast)
        polisher.offer(None if self._screen.is_needed else settings.given)
        earlier = self.found.get(WarmStart.POLISHED)
        polisher.offer(earlier.boxes if earlier and not self._screen.is_needed else None)
        polisher.run(deadline.share(settings.polishing_share), QUICK if settings.is_quick else THOROUGH)
        polished = self._screen.widened(finished(grid, polisher.best or self._narrow_fast))
        self._record(
            WarmStart.POLISHED,
            TimedBoxes(polished, time.monotonic() - began + (earlier.seconds if earlier else 0)),
        )

    def _feasible(self, grid: Grid) -> Candidate | None:
        """Polishing knows only linear limits. For any other, it is run under other negative weights."""
        problem, evaluator = grid.problem, self.evaluator
        deadline = self._tracker.deadline.share(_REPAIR_SHARE)
        assert evaluator is not None

        def attempt(factor: float) -> Candidate | None:
            if deadline.expired:
                return None
            other = grid.reused_for(problem.with_negative_weight(problem.negative_weight * factor))
            found = _annealed(
                other, self.n_boxes, self._settings.seed, deadline.share(0.2), _REPAIR_ANNEALING
            )
            return evaluator.candidate(finished(other, found))

        # One box with no condition meets any floor on recall.
        return best_of(_nearest_feasible(attempt), evaluator.candidate(problem.make_boxes([[]])))

    def _record(self, heuristic: WarmStart, found: TimedBoxes) -> None:
        self.found[heuristic] = found
        if self.evaluator is None:
            return
        began = time.monotonic()
        found = found._replace(boxes=self.evaluator.in_order(found.boxes))
        stage = self.stages[heuristic] = found.evaluated(self.evaluator)
        self.evaluation_seconds = time.monotonic() - began
        # Fast Boxes is still run beside a user's start, or beside none, but only for comparison.
        is_ignored = self._settings.warm_start in (WarmStart.GIVEN, WarmStart.NONE)
        is_used = stage.meets_requirements and not (heuristic == WarmStart.FAST and is_ignored)
        self._update_best(Candidate(stage.boxes, stage.loss) if is_used else None)

    def _update_best(self, candidate: Candidate | None) -> None:
        assert self.evaluator is not None
        self.best = best_of(candidate, self.best)
        best_possible = objective_at_no_loss(self._problem) + self._tracker.loss_offset
        self._tracker.maximised_from = best_possible if self.evaluator.maximises_own(self.best) else None
        self._tracker.report(self.best.loss if self.best else None, self.evaluator.min_loss)


def finished(grid: Grid, boxes: Boxes) -> Boxes:
    """Finish the boxes, and keep the side constraints that they meet."""
    evaluator = grid.evaluator
    before = evaluator.candidate(boxes) if any(evaluator.side) else None
    return finish(grid.problem, boxes, accepts=before and partial(evaluator.is_no_worse, than=before))


def _is_uninformative(problem: Problem, boxes: Boxes) -> bool:
    """Whether the boxes err nearly as much as flagging no row, or every row, does."""
    score = problem.score(boxes)
    errors = score.false_negatives + problem.negative_weight * score.false_positives
    trivial = min(problem.total_positive, problem.negative_weight * problem.total_negative)
    return errors > _UNINFORMATIVE_ERROR_SHARE * trivial


def _annealed(grid: Grid, n_boxes: int, seed: int, deadline: Deadline, share: float) -> Boxes:
    from boxopt.search.polishing import THOROUGH, Polisher

    polisher = Polisher(grid, None, n_boxes, seed)
    polisher.run(deadline, THOROUGH._replace(annealing=share))
    return polisher.best or grid.problem.make_boxes()


def _nearest_feasible(attempt: Callable[[float], Candidate | None]) -> Candidate | None:
    """Move a factor away from 1 until a model is feasible, and then back while it stays so."""
    if best := attempt(1):
        return best
    for nearer, further in pairwise((1, *_WEIGHT_FACTORS)):
        for infeasible, factor in ((1 / nearer, 1 / further), (nearer, further)):
            if best := attempt(factor):
                for _ in range(_BISECTIONS):
                    middle = math.sqrt(infeasible * factor)
                    found = attempt(middle)
                    infeasible, factor = (infeasible, middle) if found else (middle, factor)
                    best = best_of(best, found)
                return best
    return None


class Screen:
    """`narrow` is the problem on its best features, or the problem itself if it is not very wide."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._whole = self.narrow = problem
        if problem.n_features <= _MIN_WIDE_FEATURES:
            return
        required, gains = problem.requirements, _best_gains(problem, seed)
        gains[list(required.only_above & required.only_below)] = -1
        self._kept = sorted(np.argsort(-gains, kind="stable")[:_KEPT_FEATURES].tolist())
        self.narrow = copy.copy(problem)
        self.narrow.X = problem.X[:, self._kept]
        self.narrow.features = tuple(problem.features[position] for position in self._kept)
        above, below, ignored = (
            frozenset(new for new, old in enumerate(self._kept) if old in positions)
            for positions in (required.only_above, required.only_below, required.ignore)
        )
        self.narrow.requirements = replace(required, only_above=above, only_below=below, ignore=ignored)

    @property
    def is_needed(self) -> bool:
        return self.narrow is not self._whole

    def widened(self, boxes: Boxes) -> Boxes:
        """A model of `narrow`, over all the features."""
        if not self.is_needed:
            return boxes
        return self._whole.make_boxes(
            [replace(condition, feature=self._kept[condition.feature]) for condition in box] for box in boxes
        )


def _best_gains(problem: Problem, seed: int) -> Floats:
    """For each feature, how far apart the best single threshold puts the classes. Levels count as ordered."""
    weights = stratified_sample(problem.y, problem.weights, _MAX_ROWS, seed)
    rows = np.flatnonzero(weights)
    is_positive, weights = problem.y[rows], weights[rows]
    shares = weights / np.where(is_positive, weights[is_positive].sum(), -weights[~is_positive].sum())
    gains = []
    for first in range(0, problem.n_features, _BLOCK_FEATURES):
        values = np.nan_to_num(problem.X[rows, first : first + _BLOCK_FEATURES], nan=np.inf)
        order = np.argsort(values, axis=0)
        ranked = np.take_along_axis(values, order, axis=0)
        gains.append((np.abs(shares[order].cumsum(axis=0)[:-1]) * (ranked[1:] > ranked[:-1])).max(axis=0))
    return np.concatenate(gains)
