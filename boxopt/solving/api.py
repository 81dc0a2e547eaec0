"""`solve`: check the arguments, choose a backend, and run the steps on it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from boxopt.boxes import Boxes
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
from boxopt.problem import Problem, has_requirements, with_basic_conditions
from boxopt.result import Progress, Result
from boxopt.runtime import defaults
from boxopt.runtime.files import PathLike
from boxopt.runtime.states import WarmStart
from boxopt.search.columns import Columns
from boxopt.search.fast_boxes import load_kmeans
from boxopt.solvers.contract import Solver
from boxopt.solving.backend import Backend
from boxopt.solving.keeping import searched_part
from boxopt.solving.pipeline import run_steps
from boxopt.solving.requests import MilpRequests
from boxopt.solving.selection import choose_backend, is_named
from boxopt.solving.starting import Settings, checked_start
from boxopt.solving.tracking import COMPILING, Tracker

if TYPE_CHECKING:
    from boxopt.formulations import Formulation
    from boxopt.formulations.contract import Extension


WARM_STARTS = tuple(start.value for start in WarmStart if start != WarmStart.GIVEN)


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
        The maximum number of boxes. With "auto", Fast Boxes chooses by cross-validation.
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
        Stop after Fast Boxes, or after polishing its model, and run no solver.
    on_progress, on_note : callable, optional
        Called in the calling thread with each new point of `Result.trajectory`, and each of `Result.notes`.

    Returns
    -------
    Result
        The best model found, its status, and the proved bound.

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
    if not isinstance(problem, Problem):
        raise InputError(f"solve takes a boxopt.Problem(X, y) first, not {type(problem).__name__}")
    if isinstance(warm_start, os.PathLike):
        warm_start = Boxes.load(warm_start)
    given = warm_start if isinstance(warm_start, Boxes) else None
    if given is None and not is_named(warm_start, *WARM_STARTS):
        raise InputError(f"the warm start must be polished, fast or none, or a Boxes, not {warm_start!r}")
    for name, callback in (("on_progress", on_progress), ("on_note", on_note)):
        if callback is not None and not callable(callback):
            raise InputError(f"{name} must be a function, not {callback!r}")
    seconds = defaults.TIME_LIMIT if is_auto(time_limit) else checked_time_limit(time_limit)
    settings = Settings(
        n_boxes=checked_boxes(boxes),
        warm_start=WarmStart(warm_start.strip().casefold())
        if isinstance(warm_start, str)
        else WarmStart.GIVEN,
        gap=checked_number("the gap", gap, maximum=1),
        threads=checked_threads(threads),
        seed=checked_count("the seed", seed),
        digits=checked_digits(digits),
        tunes_to_start=bool(tune_to_start),
        stop_after=stop_after and WarmStart(stop_after),
    )
    if settings.stop_after:
        settings = replace(settings, warm_start=settings.stop_after)
    tracker = Tracker(on_progress, on_note)
    requests = MilpRequests.checked(options, write_model, write_start, write_log, lp_bound)
    searched = searched_part(problem, settings.n_boxes)
    backend = choose_backend(searched, formulation, solver, requests, tracker, extend, settings.n_boxes)
    if is_auto(time_limit) and backend.abilities.limits_work:
        settings, seconds = replace(settings, limits_work=True), None
    asked = {"gap": settings.gap > 0, "threads": threads is not None, "seed": settings.seed != 0}
    for setting, is_asked in asked.items():
        if is_asked and not getattr(backend.abilities, setting):
            tracker.note(f"The solver {backend.solver} cannot honour the {setting} setting.")

    if not backend.abilities.all_conditions:
        if not Columns(problem).are_features:
            tracker.note(
                f'The formulation {backend.formulation} does not declare condition_types = "all", so the '
                "rules have only basic conditions."
            )
        problem = with_basic_conditions(problem)

    if given is not None:
        settings = replace(settings, given=checked_start(problem, given, settings.n_boxes))

    backend.load()
    if not (settings.limits_work and settings.n_boxes):
        load_kmeans()
    if _may_polish(problem, backend, settings.warm_start):
        from boxopt.search import polishing

        polishing.prepare(partial(tracker.note, COMPILING))
    with tracker.start_clock(seconds).catching_ctrl_c(), backend.running():
        return run_steps(problem, backend, settings, tracker)


def _may_polish(problem: Problem, backend: Backend, warm_start: WarmStart) -> bool:
    """Whether the local search must be compiled. It also repairs a start that is not feasible."""
    if warm_start in (WarmStart.FAST, WarmStart.GIVEN):
        return has_requirements(problem) or backend.is_custom or backend.abilities.polishes
    return warm_start == WarmStart.POLISHED
