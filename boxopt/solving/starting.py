"""The first step of a solve: the number of boxes, the evaluator, and the best feasible start."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Interval, LevelSet
from boxopt.errors import BoxoptError, InputError
from boxopt.features import Feature
from boxopt.problem import Problem
from boxopt.result import Stage
from boxopt.rule_text import restated
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import Phase, WarmStart
from boxopt.search.fast_boxes import N_FOLDS, fit_fast_boxes
from boxopt.search.grid import Grid
from boxopt.solving import starts
from boxopt.solving.backend import Backend
from boxopt.solving.evaluator import Candidate, Evaluator, best_of
from boxopt.solving.keeping import objective_at_no_loss
from boxopt.solving.screening import Screen
from boxopt.solving.starts import TimedBoxes
from boxopt.solving.tracking import Tracker

if TYPE_CHECKING:
    from boxopt.search.face_table import FaceTable

_RESUMED_POLISHING_SHARE = 0.12


@dataclass(frozen=True)
class Settings:
    """The checked arguments of `solve`. With `n_boxes` None, the heuristics choose it."""

    n_boxes: int | None
    warm_start: WarmStart
    gap: float
    threads: int
    seed: int
    digits: int | None = None
    limits_work: bool = False
    tunes_to_start: bool = True
    stop_after: WarmStart | None = None
    given: Boxes | None = None
    """The user's own start."""


def checked_start(problem: Problem, boxes: Boxes, n_boxes: int | None) -> Boxes:
    """The user's start over the problem's features, less any kept rules, if the search covers it."""
    boxes = problem.make_boxes(restated(boxes, boxes.features, problem.features, "the warm start"))
    boxes = boxes.with_boxes(box for box in boxes if box not in problem.requirements.keep)
    if n_boxes is not None and (size := boxes.n_boxes + problem.keep.n_boxes) > n_boxes:
        raise InputError(f"the warm start has {size} boxes, but at most {n_boxes} are allowed")
    for condition in (condition for box in boxes for condition in box):
        feature = problem.features[condition.feature]
        if problem.condition_types == "basic" and not _is_basic(feature, condition):
            raise InputError(
                f"the warm start has the condition {condition.describe(feature)}, which needs the condition "
                'types "all"'
            )
    return boxes


def _is_basic(feature: Feature, condition: Condition) -> bool:
    if isinstance(condition, LevelSet):
        return not (condition.negated or condition.or_missing)
    return type(condition) is Interval and not condition.or_missing and feature.kind != "category"


def choose_n_boxes(problem: Problem, seed: int, deadline: Deadline, n_folds: int = N_FOLDS) -> int:
    """The number of boxes that `solve` chooses under "auto"."""
    return fit_fast_boxes(problem, seed=seed, deadline=deadline, n_folds=n_folds).n_boxes


class Start:
    """All that is known before the search. Making one runs Fast Boxes, which always gives a model.

    `improve` does the rest. If the time runs out in it, the attributes keep what was found until then.
    """

    def __init__(self, problem: Problem, backend: Backend, settings: Settings, tracker: Tracker) -> None:
        self._problem, self._backend, self._settings, self._tracker = problem, backend, settings, tracker
        self._deadline = tracker.deadline
        # Under a custom formulation nothing can be evaluated until its model is built.
        self.evaluator = None if backend.is_custom else Evaluator(problem)
        self.stages: dict[WarmStart, Stage] = {}
        self.best: Candidate | None = None
        self.evaluation_seconds = 0.0
        self.is_too_large = False
        self.faces: FaceTable | None = None
        # Fast Boxes ignores a cap, and a proof under one often takes less time than a thorough start.
        self._is_quick = settings.limits_work or (
            backend.abilities.polishes
            and settings.warm_start == WarmStart.POLISHED
            and problem.requirements.max_conditions is not None
        )

        backend.check_size(settings.n_boxes or 1)
        tracker.enter(Phase.FAST_BOXES)
        self._screen = Screen(problem, settings.seed)
        self._narrow_fast, self.n_boxes = starts.run_fast_boxes(
            self._screen.narrow, settings.n_boxes, settings.seed, self._deadline, is_quick=self._is_quick
        )
        self.fast = self._widened(self._narrow_fast)
        if settings.given is not None:
            self.n_boxes = max(self.n_boxes, settings.given.n_boxes)
        self._record_first_models()

    def improve(self) -> Grid:
        """Prepare the backend, polish, and look for feasible boxes if need be. May raise `OutOfTimeError`."""
        # This comes first, as under a custom formulation no start can be evaluated without its model.
        self._prepare_backend()
        grid = self._grid(self._screen.narrow)
        if self._settings.warm_start == WarmStart.POLISHED:
            self._polish(grid)
        if self._screen.is_needed and (self._backend.abilities.proves or self.best is None):
            grid, self.faces = self._grid(self._problem), None
        if (
            self._settings.warm_start != WarmStart.NONE
            and self.best is None
            and self._settings.stop_after != WarmStart.FAST
        ):
            self._find_feasible(grid)
        return grid

    @property
    def cannot_be_beaten(self) -> bool:
        min_loss = self.evaluator.min_loss if self.evaluator else None
        return self.best is not None and min_loss is not None and self.best.loss <= min_loss

    def _grid(self, problem: Problem) -> Grid:
        grid = Grid.of(problem, self._deadline, self._backend.side_constraints)
        if self.evaluator and grid.side_constraints:
            # The searches prove to the grid's tolerance, which follows a custom loss in another way.
            self.evaluator.tolerance = max(self.evaluator.tolerance, grid.tolerance)
        return grid

    def _widened(self, found: TimedBoxes) -> TimedBoxes:
        return found._replace(boxes=self._screen.widened(found.boxes))

    def _prepare_backend(self) -> None:
        try:
            self._backend.check_size(self.n_boxes)
        except BoxoptError as error:
            # If Fast Boxes chose too many boxes to build, the start is still returned.
            if self._backend.is_custom or self._settings.warm_start == WarmStart.NONE:
                raise
            self._tracker.note(f"No MILP was built or solved, as {error}.")
            self.is_too_large = True
            return
        if evaluator := self._backend.prepare(self.n_boxes, self._deadline):
            self.evaluator = evaluator
            self._record_first_models()

    def _record_first_models(self) -> None:
        self._record_stage(WarmStart.FAST, self.fast)
        if self._settings.given is not None:
            self._record_stage(WarmStart.GIVEN, TimedBoxes(self._settings.given, 0.0))

    def _polish(self, grid: Grid) -> None:
        self._deadline.check()
        self._tracker.enter(Phase.POLISHING)
        initial = self._reconsider_n_boxes(grid)
        settings = self._settings
        self.faces = starts.table_for_polishing(grid, settings.threads, self._deadline)
        abilities = self._backend.abilities
        # Annealing is slow to stall, and a search that polishes will go on with it if no proof is in reach.
        is_resumed = abilities.polishes and self.faces is None
        limit = self._deadline.share(_RESUMED_POLISHING_SHARE if is_resumed else abilities.polishing_share)
        polished = starts.run_polishing(
            grid, initial, self.n_boxes, settings.seed, limit, self.faces, is_quick=self._is_quick
        )
        self._record_stage(WarmStart.POLISHED, self._widened(polished))

    def _reconsider_n_boxes(self, grid: Grid) -> Boxes:
        """Return the model to polish. If Fast Boxes found no useful one, choose the number of boxes again."""
        fast = self._narrow_fast.boxes
        may_change = self._settings.n_boxes is None and self._backend.abilities.resizes
        if not may_change or not starts.is_uninformative(grid.problem, fast):
            return fast
        useful = starts.boxes_worth_their_cost(grid, self._settings.seed, self._deadline)
        # Fast Boxes' model is still a candidate, so it must fit.
        n_boxes = max(useful.n_boxes, fast.n_boxes, 1)
        if n_boxes == self.n_boxes:
            return fast
        self.n_boxes = n_boxes
        self._tracker.note(
            f"Fast Boxes found no useful model, so polishing chose the number of boxes: {n_boxes}."
        )
        return useful

    def _find_feasible(self, grid: Grid) -> None:
        assert self.evaluator is not None
        self._deadline.check()
        self._tracker.enter(Phase.SEEKING_START)
        settings = self._settings
        self._update_best(
            starts.find_feasible_start(grid, self.evaluator, self.n_boxes, settings.seed, self._deadline)
        )
        unmet = "the formulation's constraints" if self._backend.is_custom else "the requirements"
        remedy = f"a further search found {'one' if self.best else 'none'} that does"
        self._tracker.note(f"The {settings.warm_start} start does not meet {unmet}; {remedy}.")

    def _record_stage(self, heuristic: WarmStart, found: TimedBoxes) -> None:
        if self.evaluator is None:
            return
        began = time.monotonic()
        stage = self.stages[heuristic] = found.evaluated(self.evaluator)
        self.evaluation_seconds = time.monotonic() - began
        asked = self._settings.warm_start
        is_usable = stage.meets_requirements and asked in (heuristic, WarmStart.POLISHED)
        self._update_best(Candidate(stage.boxes, stage.loss) if is_usable else None)

    def _update_best(self, candidate: Candidate | None) -> None:
        assert self.evaluator is not None
        self.best = best_of(candidate, self.best)
        maximises = self.evaluator.maximises_own(self.best)
        best_possible = objective_at_no_loss(self._problem) + self._tracker.loss_offset
        self._tracker.maximised_from = best_possible if maximises else None
        self._tracker.report(self.best.loss if self.best else None, self.evaluator.min_loss)
