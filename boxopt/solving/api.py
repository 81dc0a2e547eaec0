"""`solve`: check the arguments, choose a backend, and run the steps on it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from boxopt.boxes import Boxes, restated
from boxopt.errors import (
    InputError,
    checked_boxes,
    checked_count,
    checked_digits,
    checked_number,
    checked_threads,
    checked_time_limit,
    is_auto,
)
from boxopt.problem import Problem, check_call, has_requirements, with_basic_conditions
from boxopt.result import Progress, Result
from boxopt.runtime import defaults
from boxopt.runtime.files import PathLike
from boxopt.runtime.plugins import plugin_files
from boxopt.runtime.states import WarmStart
from boxopt.search.columns import Columns
from boxopt.solvers.contract import Solver
from boxopt.solvers.lookup import NATIVE, NO_SOLVER, is_named
from boxopt.solvers.options import MilpRequests
from boxopt.solving import pipeline
from boxopt.solving.backends import Backends
from boxopt.solving.keeping import searched_part
from boxopt.solving.starting import ChosenBoxes, Settings
from boxopt.solving.tracking import Tracker

if TYPE_CHECKING:
    from boxopt.formulations import Formulation
    from boxopt.formulations.contract import Extension


WARM_STARTS = tuple(start.value for start in WarmStart if start != WarmStart.GIVEN)
# Those with the problem's own loss, which the heuristics need no model to compute.
_STANDARD_FORMULATIONS = ("auto", "ladder", "tight", "paper")


def solve(
    problem: Problem,
    boxes: int | Literal["auto"] = "auto",
    formulation: str | Formulation = "auto",
    solver: str | Solver = "auto",
    time_limit: float | Literal["auto"] | None = 60,
    *,
    warm_start: str | Boxes | Path = "polished",
    extend: Extension | str | Iterable[Extension | str] = (),
    gap: float = 0,
    threads: int | None = None,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    write_model: PathLike | None = None,
    write_start: PathLike | None = None,
    write_log: PathLike | None = None,
    lp_bound: bool = False,
    tune_to_start: bool = True,
    digits: int | None = None,
    stop_after: Literal["fast", "polished"] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
) -> Result:
    """Find the model with the lowest loss, and prove how good it is.

    Ctrl-C ends the search and returns the best model so far; a second Ctrl-C raises `KeyboardInterrupt`.

    Parameters
    ----------
    problem : Problem
        The data, the costs and the requirements.
    boxes : int or "auto"
        The maximum number of boxes. With "auto", Fast Boxes chooses by cross-validation, or polishing
        does if Fast Boxes finds no useful model.
    formulation : "auto", "ladder", "tight", "paper", "goh_rudin", "FILE.py:Name" or a Formulation
        The model for a MILP solver. "auto" is "tight" where that is the better one, and else "ladder".
        Under a custom objective, `loss` is its value if it is minimised and `objective` if it is maximised.
        The two always sum to ``problem.perfect_objective``.
    solver : "auto", "native", "highs", "cbc", "glpk", "gurobi", a Pyomo name, "FILE.py:Name" or a Solver
        "auto" is "native", unless another argument calls for a MILP; then it is "highs", and a note says why.
    time_limit : float, "auto" or None
        Seconds for the whole solve: the heuristics, building the model and the solver. None is no limit.
        With "auto", the native solver stops once polishing has converged and the next proof would take
        long. It decides by counted work, not by the clock. A MILP solver gets 10 seconds.
    warm_start : "polished", "fast", "none", Boxes or the Path of a model
        The solver starts from Fast Boxes after polishing, from Fast Boxes, from nothing, or from your own
        model. With the last two, Fast Boxes is still run for comparison, but its boxes are not used.
    extend : function, "FILE.py:name" or a list of them
        Each ``f(model, problem)`` adds constraints or an objective to the Pyomo model, on its guaranteed
        names. Polishing and the native search honour what is linear in `covered` and in the model's size.
    gap : float
        Stop once no model can save more than this share of the loss.
    threads : int, optional
        All cores by default.
    seed : int
        Seeds every random choice.
    options : dict, optional
        The solver's own options, by its own names. One that it does not know is an error.
    write_model : path, optional
        An ``.lp`` or ``.mps`` file for the MILP, which is written before it is solved. The solver "none"
        stops there, and returns the start.
    write_start, write_log : path, optional
        Files for the start, as a name and a value on each line, and for the MILP solver's own log.
    lp_bound : bool
        Solve the LP relaxation first, within the time limit, for `SolverReport.lp_bound`.
    tune_to_start : bool
        Let a MILP solver change its settings for a polished start. Turn it off to compare starts.
    digits : int, optional
        Round the thresholds on numbers to this many significant digits. The result's figures are then those
        of the rounded model, and `Result.rounding_cost` is what that added to the loss.
    stop_after : "fast" or "polished", optional
        Stop after Fast Boxes, or after polishing its model, and run no solver. The start is the same
        whichever solver follows, unless the time limit cuts it short.
    on_progress, on_note : callable, optional
        Called in the calling thread with each new point of `Result.trajectory`, and each of `Result.notes`.

    Raises
    ------
    InputError
        An argument is not usable.
    BoxoptError
        The solver cannot run here, the model is too large to build, or a formulation failed.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Problem, solve
    >>> X = pd.DataFrame({"heat": [60, 65, 70, 75, 90, 95], "shift": ["day", "night"] * 3})
    >>> result = solve(Problem(X, [0, 0, 0, 0, 1, 1]), boxes=1)
    >>> print(result.status, result.loss)
    optimal 0.0
    >>> print(result.boxes)
    Box 1: heat ≥ 80
    """
    check_call("solve", problem, on_progress=on_progress, on_note=on_note)
    inputs: list[PathLike] = [*plugin_files(formulation, solver, extend)]
    if isinstance(warm_start, os.PathLike):
        inputs.append(warm_start)
        warm_start = Boxes.load(warm_start)
    given = warm_start if isinstance(warm_start, Boxes) else None
    if given is None and not is_named(warm_start, *WARM_STARTS):
        raise InputError(f"the warm start must be polished, fast or none, or a Boxes, not {warm_start!r}")
    if not (stop_after is None or is_named(stop_after, WarmStart.FAST, WarmStart.POLISHED)):
        raise InputError(f'stop_after must be "fast" or "polished", not {stop_after!r}')
    start = WarmStart(warm_start.strip().casefold()) if isinstance(warm_start, str) else WarmStart.GIVEN
    last_step = WarmStart(stop_after.strip().casefold()) if stop_after else None
    if last_step and start not in (last_step, WarmStart.POLISHED):
        raise InputError(f"with stop_after={stop_after!r} no solver runs, so it takes no warm start")
    settings = Settings(
        checked_boxes(boxes),
        checked_count("the seed", seed),
        warm_start=last_step or start,
        stop_after=last_step,
        gap=checked_number("the gap", gap, maximum=1),
        threads=checked_threads(threads),
        digits=checked_digits(digits),
        is_quick=is_auto(time_limit),
        tunes_to_start=bool(tune_to_start),
    )
    if isinstance(boxes, ChosenBoxes):
        settings = replace(settings, n_clusters=boxes.n_clusters, inner_folds=boxes.inner_folds)
    seconds = defaults.TIME_LIMIT if is_auto(time_limit) else checked_time_limit(time_limit)
    tracker = Tracker(on_progress, on_note)
    requests = MilpRequests.checked(options, write_model, write_start, write_log, lp_bound, inputs)
    if last_step:
        needs_model = (
            extend or requests != MilpRequests() or not is_named(formulation, *_STANDARD_FORMULATIONS)
        )
        formulation, solver = (formulation, NO_SOLVER) if needs_model else ("auto", NATIVE)
    part = searched_part(problem, settings.n_boxes)
    backends = Backends(part, tracker, formulation, solver, requests, extend, settings.n_boxes)
    if settings.is_quick and backends.milp is None:
        settings, seconds = replace(settings, limits_work=True), None
    if milp := backends.milp:
        asked = {"gap": settings.gap > 0, "threads": threads is not None, "seed": settings.seed != 0}
        for setting, is_asked in asked.items():
            if is_asked and milp.adapter and not getattr(milp.adapter.capabilities, setting):
                tracker.note(f"The solver {milp.solver} cannot honour the {setting} setting.")
        if not milp.traits.has_all_conditions:
            if not Columns(problem).are_features:
                tracker.note(
                    f'The formulation {milp.formulation} does not declare condition_types = "all", so the '
                    "rules and the bound cover only basic conditions: intervals and sets of levels."
                )
            problem = with_basic_conditions(problem)
    if given is not None:
        settings = replace(settings, given=_checked_start(problem, given, settings.n_boxes))

    searches_natively = backends.is_native and not last_step
    pipeline.load(
        tracker.note,
        native=searches_natively,
        polishing=_may_polish(problem, settings, backends.is_custom or searches_natively),
        kmeans=not (settings.is_quick and settings.n_boxes),
        limits_work=settings.limits_work,
    )
    with tracker.start_clock(seconds).catching_ctrl_c():
        return pipeline.run(problem, settings, tracker, backends)


def _may_polish(problem: Problem, settings: Settings, backend_may: bool) -> bool:
    """Whether polishing must be compiled. It also chooses the number of boxes, and repairs a start."""
    if settings.stop_after == WarmStart.FAST:
        return False
    if settings.warm_start == WarmStart.POLISHED or settings.n_boxes is None:
        return True
    return settings.warm_start != WarmStart.NONE and (has_requirements(problem) or backend_may)


def _checked_start(problem: Problem, boxes: Boxes, n_boxes: int | None) -> Boxes:
    """The user's start over the problem's features, less any kept rules, if the search covers it."""
    boxes = problem.make_boxes(restated(boxes, problem.features, "the warm start"))
    boxes = boxes.with_boxes(box for box in boxes if box not in problem.requirements.keep)
    if n_boxes is not None and (size := boxes.n_boxes + problem.keep.n_boxes) > n_boxes:
        raise InputError(f"the warm start has {size} boxes, but at most {n_boxes} are allowed")
    for condition in (condition for box in boxes for condition in box):
        if "condition_types" in problem.broken_requirements(boxes.with_boxes([[condition]])):
            text = condition.describe(problem.features[condition.feature])
            raise InputError(
                f'the warm start has the condition {text}, which needs the condition types "all"'
            )
    return boxes
