"""Exact Boxes: check what was asked for, and hand it to the engine that will prove it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from boxopt.engine import Engine, Outcome
from boxopt.errors import (
    InputError,
    checked_boxes,
    checked_count,
    checked_number,
    checked_threads,
    checked_time_limit,
    is_auto,
)
from boxopt.files import PathLike, check_writable
from boxopt.native import NATIVE, is_native, native_obstacle
from boxopt.pipeline import Pipeline, Settings
from boxopt.problem import Problem
from boxopt.requirements import Requirements
from boxopt.result import Progress, Result
from boxopt.solvers.contract import Solver
from boxopt.solvers.lookup import find_solver
from boxopt.tracking import COMPILING, Tracker

if TYPE_CHECKING:
    from boxopt.formulations import Formulation

WARM_STARTS = ("polished", "fast", "none")


def solve(
    problem: Problem,
    boxes: int | Literal["auto"] = "auto",
    formulation: str | Formulation = "ladder",
    solver: str | Solver = "auto",
    time_limit: float | None = 60,
    *,
    warm_start: str = "polished",
    gap: float = 0,
    threads: int | None = None,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    write_model: PathLike | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
) -> Result:
    """Find the model with the least loss, and prove how good it is.

    Ctrl-C ends the search and returns the best model so far; a second Ctrl-C raises `KeyboardInterrupt`.

    Parameters
    ----------
    problem : Problem
    boxes : int or "auto"
        The most boxes that the model may have. With "auto", Fast Boxes chooses by cross-validation.
    formulation : "ladder", "paper", "FILE.py:Name" or a Formulation
        Under a custom objective, `loss` is its value if it is minimised and `objective` if it is maximised.
        The two always sum to ``problem.perfect_objective``.
    solver : "auto", "native", "highs", "cbc", "glpk", "gurobi", a Pyomo name, "FILE.py:Name" or a Solver
        "auto" is "native", unless `formulation`, `options` or `write_model` call for a MILP; then "highs".
    time_limit : float or None
        Seconds for the whole solve: the heuristics, building the model and the solver. None is no limit.
    warm_start : "polished", "fast" or "none"
        The solver starts from Fast Boxes after polishing, from Fast Boxes, or from nothing. With "none",
        Fast Boxes is still run for comparison, but its boxes are not used.
    gap : float
        Stop once no model can save more than this share of the loss.
    threads : int, optional
        All cores by default.
    seed : int
    options : dict, optional
        The solver's own options, by its own names. One that it does not know is an error.
    write_model : path, optional
        An ``.lp`` or ``.mps`` file for the MILP, which is written before it is solved.
    on_progress, on_note : callable, optional
        Called in the calling thread with each new point of `Result.trajectory`, and each of `Result.notes`.

    Raises
    ------
    InputError
        An argument is not usable.
    BoxoptError
        The solver cannot run here, the model is too large to build, or a formulation failed.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"solve takes a boxopt.Problem(X, y) first, not {type(problem).__name__}")
    if not (isinstance(warm_start, str) and warm_start in WARM_STARTS):
        raise InputError(f"the warm start must be polished, fast or none, not {warm_start!r}")
    for name, callback in (("on_progress", on_progress), ("on_note", on_note)):
        if callback is not None and not callable(callback):
            raise InputError(f"{name} must be a function, not {callback!r}")
    time_limit = checked_time_limit(time_limit)
    settings = Settings(
        n_boxes=checked_boxes(boxes),
        warm_start=warm_start,
        gap=checked_number("the gap", gap, most=1),
        threads=checked_threads(threads),
        seed=checked_count("the seed", seed),
    )
    tracker = Tracker(on_progress, on_note)
    asked = {"gap": settings.gap > 0, "threads": threads is not None, "seed": settings.seed != 0}
    options, model_file = _checked_options(options), checked_model_file(write_model)
    open_engine = _choose_engine(
        problem, formulation, solver, options, model_file, asked, tracker, warm_start
    )

    start_may_fail = problem.requirements != Requirements() or formulation not in ("ladder", "paper")
    # The native solver polishes any start when a proof is out of reach.
    may_polish_fast = start_may_fail or is_native(solver) or is_auto(solver)
    if warm_start == "polished" or (warm_start == "fast" and may_polish_fast):
        from boxopt.heuristics import polish

        polish.prepare(partial(tracker.note, COMPILING))
    with tracker.start_clock(time_limit).catching_ctrl_c(), open_engine() as engine:
        return Pipeline(problem, engine, settings, tracker).run()


def _choose_engine(
    problem: Problem,
    formulation: str | Formulation,
    solver: str | Solver,
    options: dict[str, Any],
    model_file: Path | None,
    asked: Mapping[str, bool],
    tracker: Tracker,
    warm_start: str,
) -> Callable[[], AbstractContextManager[Engine]]:
    """Check the choice and load its libraries, before the clock starts."""
    obstacle = native_obstacle(formulation, options, model_file)
    if is_native(solver) and obstacle:
        raise InputError(f"the native solver cannot {obstacle}; the solver highs can")
    if is_native(solver) or (is_auto(solver) and not obstacle):
        if is_auto(solver):
            tracker.note("Solver auto chose native.")
        return _native_engine(tracker)

    from boxopt.formulations.lookup import find_formulation
    from boxopt.milp.search import milp_engine

    chosen = find_formulation(formulation)
    adapter = find_solver("highs" if is_auto(solver) else solver)
    if is_auto(solver):
        tracker.note(f"Solver auto chose {adapter.name}, as native cannot {obstacle}.")
    for setting, is_asked in asked.items():
        if is_asked and not getattr(adapter.capabilities, setting):
            tracker.note(f"The solver {adapter.name} cannot honour the {setting} setting.")
    return partial(
        milp_engine, problem, chosen, adapter, options, tracker, model_file, warm_start == "polished"
    )


def _native_engine(tracker: Tracker) -> Callable[[], AbstractContextManager[Engine]]:
    from boxopt.native import preparing, search

    preparing.prepare(partial(tracker.note, COMPILING))

    def enter_and_search(*arguments: Any, **keywords: Any) -> Outcome:
        tracker.enter("solving")
        return search.search(*arguments, **keywords)

    return lambda: nullcontext(Engine(NATIVE, enter_and_search))


def _checked_options(options: object) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise InputError(f"options must map the solver's option names to values, not {options!r}")
    return dict(options)


def checked_model_file(path: object) -> Path | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".lp", ".mps"):
        raise InputError(f"the file to write the model to must end in .lp or .mps, not {str(path)!r}")
    check_writable(path)
    return Path(path)
