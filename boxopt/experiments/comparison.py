"""`compare`: an experiment on one problem, whose runs are made in this process, one after another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from boxopt.errors import (
    BoxoptError,
    InputError,
    checked_boxes,
    checked_count,
    checked_number,
    checked_threads,
    checked_time_limit,
    is_auto,
)
from boxopt.experiments.datasets import Dataset
from boxopt.experiments.records import Outcome, Record
from boxopt.experiments.report.comparison import INTERRUPTED, Comparison, run_name
from boxopt.experiments.report.pictures import save_comparison
from boxopt.experiments.runs import CHOOSING_SHARE, Job, load_search
from boxopt.experiments.spec import HEURISTICS, Settings
from boxopt.formulations.contract import traits_of
from boxopt.formulations.lookup import find_formulation
from boxopt.problem import Problem
from boxopt.result import Progress
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.files import PathLike, check_outputs, picture_format
from boxopt.runtime.plugins import is_plugin, plugin_files
from boxopt.search.fast_boxes import N_FOLDS
from boxopt.solvers.highs import RelaxationOnly
from boxopt.solvers.lookup import NATIVE, find_solver
from boxopt.solving.api import WARM_STARTS
from boxopt.solving.starting import choose_n_boxes

if TYPE_CHECKING:
    from boxopt.formulations import Formulation
    from boxopt.solvers import Solver


def compare(
    problem: Problem,
    boxes: int | Literal["auto"] = "auto",
    formulation: str | Formulation | Sequence[str | Formulation] = "auto",
    solver: str | Solver | Sequence[str | Solver] = "highs",
    time_limit: float | None = 60,
    *,
    warm_start: str | Sequence[str] = ("none", "fast", "polished"),
    gap: float = 0,
    threads: int | None = None,
    seed: int = 0,
    plot: PathLike | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
) -> pd.DataFrame:
    """Run Fast Boxes, polishing, the native solver, and each solver on each formulation from each start.

    The runs are made one after another. One that cannot be made gives a row with the reason. Ctrl-C ends
    the comparison, and returns the rows so far.

    Parameters
    ----------
    problem : Problem
        The data, costs and requirements.
    boxes : int or "auto"
        The most boxes, for every row. With "auto", Fast Boxes chooses once.
    formulation : str, Formulation, or a list of them
        As for `solve`.
    solver : str, Solver, or a list of them
        As for `solve`. The native solver always runs, from the polished start.
    time_limit : float or None
        Seconds for each run, which cover making its start, building its model and solving.
    warm_start : str or list of str
        Any of "none", "fast" and "polished".
    gap : float
        As for `solve`. The native solver ignores it unless `solver` names it, so as to prove the optimum.
    threads : int, optional
        Threads for each run. All cores by default.
    seed : int
        The seed of every run.
    plot : path, optional
        A ``.png``, ``.svg`` or ``.pdf`` file for a picture of each run's best loss and bound over time.
    on_progress, on_note : callable, optional
        As for `solve`, but a point's `stage` names the run.

    Returns
    -------
    DataFrame
        One row a method, with its `status`, `objective`, `loss`, `bound`, `gap`, `distance` from the proved
        optimum, `nodes`, `time_to_first`, `time_to_best`, `time_to_proof`, `primal_integral`, and its `model`
        as `Boxes`. A MILP's row also has its size, `lp_bound`, `lp_gap` and `root_gap`. What is unknown is
        missing. Compare only rows of one `group`: each custom formulation has its own.
        ``attrs["findings"]`` sums it up in a few sentences.

    Raises
    ------
    InputError
        An argument is not usable. Nothing has been run.

    Examples
    --------
    >>> import boxopt
    >>> problem = boxopt.Problem([[1], [2], [3], [4], [5], [6]], [0, 0, 1, 0, 1, 0], negative_weight=0.5)
    >>> rows = boxopt.compare(problem, boxes=1, solver="native", warm_start="polished")
    >>> rows["name"].tolist()
    ['Fast Boxes', 'Polished start', 'Native polished']
    >>> print(*rows[["status", "loss"]].iloc[-1])
    optimal 0.5
    """
    if not isinstance(problem, Problem):
        raise InputError(f"compare takes a boxopt.Problem(X, y) first, not {type(problem).__name__}")
    for name, callback in (("on_progress", on_progress), ("on_note", on_note)):
        if callback is not None and not callable(callback):
            raise InputError(f"{name} must be a function, not {callback!r}")
    if plot is not None:
        picture_format(plot)
        check_outputs({"plot": plot}, plugin_files(formulation, solver))
    plan = plan_comparison(
        problem,
        boxes=boxes,
        formulation=formulation,
        solver=solver,
        warm_start=warm_start,
        time_limit=time_limit,
        gap=gap,
        threads=threads,
        seed=seed,
    )
    comparison = run_comparison(plan, on_progress, on_note)
    if plot is not None:
        save_comparison(comparison, plot)
    return comparison.to_frame()


@dataclass(frozen=True)
class ComparisonPlan:
    """`custom` formulations may pose another problem. `absent` says why each missing solver cannot run."""

    jobs: tuple[Job, ...]
    custom: tuple[str, ...]
    absent: dict[str, str]

    @property
    def runnable(self) -> list[Settings]:
        return [job.settings for job in self.jobs if job.settings.get("solver") not in self.absent]

    @property
    def longest_seconds(self) -> float:
        # Fast Boxes is off the clock when it chooses the number of boxes, and in a run that has no start.
        first, runs = self.jobs[0].settings, self.runnable
        off_the_clock = (first["boxes"] == "auto") + sum(run.get("warm_start") == "none" for run in runs)
        n_relaxations = len({_model_of(run) for run in runs if "solver" in run and "formulation" in run})
        return (first["time_limit"] or math.inf) * (
            len(runs) + n_relaxations + CHOOSING_SHARE * off_the_clock
        )


def plan_comparison(
    problem: Problem,
    *,
    boxes: Any,
    formulation: Any,
    solver: Any,
    warm_start: Any,
    time_limit: Any,
    gap: Any,
    threads: Any,
    seed: Any,
) -> ComparisonPlan:
    """Every name is checked here, before anything runs."""
    shared = {
        "boxes": checked_boxes(boxes) or "auto",
        "time_limit": checked_time_limit(time_limit),
        "threads": None if threads is None else checked_threads(threads),
        "seed": checked_count("the seed", seed),
    }
    gap = checked_number("the gap", gap, maximum=1)
    starts = _choices("warm start", warm_start)
    for start in starts:
        if not (isinstance(start, str) and start in WARM_STARTS):
            raise InputError(f"the warm start must be polished, fast or none, not {start!r}")
    formulations = _labelled(_choices("formulation", formulation), _found_formulation)
    custom = [
        name for name, each in formulations.items() if not (is_auto(each) or traits_of(each).is_standard)
    ]
    # The native solver always runs, so "auto" stands for the default MILP solver.
    wanted = _choices("solver", ["highs" if is_auto(each) else each for each in _choices("solver", solver)])
    solvers = _labelled([each for each in wanted if each != NATIVE], _found_solver)
    if not solvers and list(formulations) not in (["ladder"], ["auto"]):
        raise InputError("the native solver cannot run a Pyomo formulation; add a solver such as highs")

    runs: list[Settings] = [{"method": method} for method in HEURISTICS]
    runs += [{"method": method, "formulation": name} for name, method in product(custom, HEURISTICS)]
    native_starts, native_gap = (starts, gap) if NATIVE in wanted else ([], 0)
    runs += [
        {"method": "exact", "solver": NATIVE, "warm_start": start, "gap": native_gap}
        for start in dict.fromkeys([*native_starts, "polished"])
    ]
    runs += [
        {"method": "exact", "solver": milp, "formulation": name, "warm_start": start, "gap": gap}
        for name, milp, start in product(formulations, solvers, starts)
    ]
    data = Dataset("", "", "", problem)
    named = {"formulation": formulations, "solver": solvers}

    def objects(run: Settings) -> Settings:
        return {role: each[run[role]] for role, each in named.items() if run.get(role) in each}

    return ComparisonPlan(
        tuple(Job(data, run | shared, objects=objects(run)) for run in runs),
        tuple(custom),
        {name: str(each) for name, each in solvers.items() if isinstance(each, BoxoptError)},
    )


def _found_formulation(given: Any) -> tuple[str, Any]:
    found = find_formulation(given)
    return ("auto", given) if is_auto(given) else (traits_of(found).name, found)


def _found_solver(given: Any) -> tuple[str, Any]:
    """A solver's name, and its adapter or why it cannot run. An unknown name raises `InputError`."""
    try:
        adapter = find_solver(given)
    except InputError:
        raise
    except BoxoptError as error:
        return given.rpartition(":")[2] if isinstance(given, str) else str(given.name), error
    return adapter.name, adapter


def _choices(what: str, given: Any) -> list[Any]:
    """One choice or several as a list, in order and without repeats."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    choices = [_normalized(each) or each for each in (given if is_several else [given])]
    if not choices:
        raise InputError(f"give at least one {what} to compare")
    return [each for position, each in enumerate(choices) if each not in choices[:position]]


def _normalized(choice: object) -> str | None:
    """A name without spaces around it, and in lower case unless it is a file's. None for an object."""
    if not isinstance(choice, str):
        return None
    return choice.strip() if is_plugin(choice) else choice.strip().lower()


def _labelled(choices: Sequence[Any], find: Callable[[Any], tuple[str, Any]]) -> dict[str, Any]:
    """What `find` gives for each, by its name; or if two share that, by the text given or a number."""
    found = list(map(find, choices))
    counts, seen, labelled = Counter(name for name, _ in found), Counter[str](), {}
    for given, (name, each) in zip(choices, found, strict=True):
        seen[name] += 1
        labelled[
            name if counts[name] == 1 else given if isinstance(given, str) else f"{name}#{seen[name]}"
        ] = each
    return labelled


def _model_of(run: Settings) -> tuple[str, str | None]:
    """Runs that agree in this solve the same MILP. Only "auto" may build it around the start."""
    return run["formulation"], run["warm_start"] if run["formulation"] == "auto" else None


class _CallbackError(BaseException):
    """Wraps an error of the caller's callback. It is no `Exception`, so it is not taken for a failed run."""


def run_comparison(
    plan: ComparisonPlan,
    on_progress: Callable[[Progress], None] | None = None,
    on_note: Callable[[str], None] | None = None,
) -> Comparison:
    first, records, noted = plan.jobs[0], list[Record](), set[object]()
    n_boxes, limit = first.settings["boxes"], first.settings["time_limit"]
    load_search(on_note=on_note)
    choosing = Deadline.after(limit and CHOOSING_SHARE * limit)
    if n_boxes == "auto":
        with choosing.catching_ctrl_c():
            if on_progress is not None:
                on_progress(Progress(0, "choosing the number of boxes", None, None))
            n_boxes = choose_n_boxes(first.data.problem, first.settings["seed"], choosing, N_FOLDS)

    def attempt(job: Job) -> Record:
        name, solver = run_name(job.settings), job.settings.get("solver")
        stage = f"{len(records) + 1}/{len(plan.jobs)} {name}"

        def note(text: str) -> None:
            if solver is not None and (solver, text) not in noted:
                noted.add((solver, text))
                _call(on_note, f"{name}: {text}")

        if limit and job.settings.get("warm_start") == "none":
            # `solve` runs Fast Boxes even when it is not the start. Such a run gets that time back.
            extra = min(records[0]["seconds"] or 0, CHOOSING_SHARE * limit)
            job = replace(job, objects=job.objects | {"time_limit": limit + extra})
        return job.attempt(lambda point: _call(on_progress, replace(point, stage=stage)), note)

    relaxations: dict[object, Record] = {}

    def relaxation(job: Job) -> Record:
        """A run of its own, as on the clock it would delay a cold run's first model, and no warm one's."""
        if (model := _model_of(job.settings)) not in relaxations:
            _call(on_progress, Progress(0, f"LP bound of {job.settings['formulation']}", None, None))
            asked = {"solver": RelaxationOnly(), "lp_bound": True}
            relaxations[model] = replace(job, objects=job.objects | asked).attempt()
        return relaxations[model]

    is_interrupted = choosing.interrupted
    for planned in plan.jobs:
        job = replace(planned, settings=planned.settings | {"boxes": n_boxes})
        reason = plan.absent.get(job.settings.get("solver", ""))
        record = job.failure_record(reason or INTERRUPTED, Outcome.SKIPPED)
        try:
            if not (reason or is_interrupted):
                record = attempt(job)
                is_interrupted = record.get("interrupted", False)
            if not is_interrupted and record["solve"] and record["solve"]["solver_report"]["variables"]:
                relaxed = relaxation(job)
                is_interrupted = relaxed.get("interrupted", False)
                if relaxed["solve"]:
                    record["solve"]["solver_report"]["lp_bound"] = relaxed["solve"]["solver_report"][
                        "lp_bound"
                    ]
        except KeyboardInterrupt:
            is_interrupted = True
        except _CallbackError as wrapper:
            raise wrapper.args[0] from None
        records.append(record)
    return Comparison.of(records, first.data.problem, plan.custom, is_interrupted)


def _call(callback: Callable[..., None] | None, argument: object) -> None:
    try:
        if callback is not None:
            callback(argument)
    except Exception as error:
        raise _CallbackError(error) from error
