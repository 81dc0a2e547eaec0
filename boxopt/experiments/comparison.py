"""`compare`: an experiment on one problem, whose runs are made in this process, one after another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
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
from boxopt.experiments.records import Record
from boxopt.experiments.report.comparison import INTERRUPTED, Comparison, run_name
from boxopt.experiments.report.pictures import save_comparison
from boxopt.experiments.runs import CHOOSING_SHARE, Job, load_search, solver_report
from boxopt.experiments.spec import HEURISTICS, Settings
from boxopt.formulations.contract import traits_of
from boxopt.formulations.lookup import find_formulation
from boxopt.problem import Problem, check_call
from boxopt.result import Progress
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.files import PathLike, check_outputs, picture_format
from boxopt.runtime.plugins import is_plugin, plugin_files
from boxopt.search.fast_boxes import N_FOLDS
from boxopt.solvers.highs import RelaxationOnly
from boxopt.solvers.lookup import NATIVE, find_solver, is_named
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
    the comparison, and returns the rows so far. Arguments that are not described here are as for `solve`.

    Parameters
    ----------
    boxes : int or "auto"
        The most boxes, for every row. With "auto", Fast Boxes chooses once.
    formulation, solver, warm_start : one or a list of each
        The starts are "none", "fast" and "polished". The native solver always runs, from the polished start.
    time_limit : float or None
        Seconds for each run, which cover making its start, building its model and solving.
    gap : float
        The native solver ignores it unless `solver` names it, so as to prove the optimum.
    plot : path, optional
        A ``.png``, ``.svg`` or ``.pdf`` file for a picture of each run's best loss and bound over time.
    on_progress : callable, optional
        A point's `stage` names the run.

    Returns
    -------
    DataFrame
        One row a method, with its `status`, `objective`, `loss`, `bound`, `gap`, `distance` from the proved
        optimum, `nodes`, `time_to_first`, `time_to_best`, `time_to_proof`, `primal_integral`, and its `model`
        as `Boxes`. A MILP's row also has its size, `lp_bound`, `lp_gap` and `root_gap`. What is unknown is
        missing. Compare only rows of one `group`: each custom formulation has its own.
        ``attrs["findings"]`` sums it up in a few sentences.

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
    check_call("compare", problem, on_progress=on_progress, on_note=on_note)
    if plot is not None:
        picture_format(plot)
        check_outputs({"plot": plot}, plugin_files(formulation, solver))
    plan = ComparisonPlan(problem, boxes, formulation, solver, warm_start, time_limit, gap, threads, seed)
    comparison = plan.run(on_progress, on_note)
    if plot is not None:
        save_comparison(comparison, plot)
    return comparison.to_frame()


class ComparisonPlan:
    """The settings of the `runs`, in which every name is checked before anything runs.

    `custom` formulations may pose another problem. `absent` says why each missing solver cannot run.
    """

    def __init__(
        self,
        problem: Problem,
        boxes: Any,
        formulation: Any,
        solver: Any,
        warm_start: Any,
        time_limit: Any,
        gap: Any,
        threads: Any,
        seed: Any,
    ) -> None:
        self._data = Dataset("", "", "", problem)
        self._boxes, self._limit = checked_boxes(boxes), checked_time_limit(time_limit)
        threads, seed = None if threads is None else checked_threads(threads), checked_count("the seed", seed)
        self._shared: Settings = {"time_limit": self._limit, "threads": threads, "seed": seed}
        gap, starts = checked_number("the gap", gap, maximum=1), _choices("warm start", warm_start)
        for start in starts:
            if not is_named(start, *WARM_STARTS):
                raise InputError(f"the warm start must be polished, fast or none, not {start!r}")
        formulations = _labelled(_choices("formulation", formulation), _found_formulation)
        # The native solver always runs, so "auto" stands for the default MILP solver.
        wanted = _choices("solver", solver, auto="highs")
        solvers = _labelled([each for each in wanted if each != NATIVE], _found_solver)
        if not solvers and list(formulations) not in (["ladder"], ["auto"]):
            raise InputError("the native solver cannot run a Pyomo formulation; add a solver such as highs")
        self._named = {"formulation": formulations, "solver": solvers}
        self.custom = [
            name for name, each in formulations.items() if not (is_auto(each) or traits_of(each).is_standard)
        ]
        self.absent = {name: str(each) for name, each in solvers.items() if isinstance(each, BoxoptError)}

        self.runs: list[Settings] = [{"method": method} for method in HEURISTICS]
        self.runs += [run | {"formulation": name} for name, run in product(self.custom, self.runs)]
        native_starts, native_gap = (starts, gap) if NATIVE in wanted else ([], 0)
        self.runs += [
            {"method": "exact", "solver": NATIVE, "warm_start": start, "gap": native_gap}
            for start in dict.fromkeys([*native_starts, "polished"])
        ]
        self.runs += [
            {"method": "exact", "solver": milp, "formulation": name, "warm_start": start, "gap": gap}
            for name, milp, start in product(formulations, solvers, starts)
        ]

    @property
    def runnable(self) -> list[Settings]:
        return [run for run in self.runs if run.get("solver") not in self.absent]

    @property
    def longest_seconds(self) -> float:
        # Fast Boxes is off the clock when it chooses the number of boxes, and in a run that has no start.
        off_the_clock = (self._boxes is None) + sum(run.get("warm_start") == "none" for run in self.runnable)
        relaxations = {_model_of(run) for run in self.runnable if "solver" in run and "formulation" in run}
        n_limits = len(self.runnable) + len(relaxations) + CHOOSING_SHARE * off_the_clock
        return n_limits * (self._limit or math.inf)

    def run(
        self, on_progress: Callable[[Progress], None] | None, on_note: Callable[[str], None] | None
    ) -> Comparison:
        n_boxes, limit, records = self._boxes, self._limit, list[Record]()
        noted, relaxations = set[object](), dict[object, Record]()
        load_search(on_note=on_note)
        choosing = Deadline.after(limit and CHOOSING_SHARE * limit)
        if n_boxes is None:
            with choosing.catching_ctrl_c():
                if on_progress is not None:
                    on_progress(Progress(0, "choosing the number of boxes", None, None))
                n_boxes = choose_n_boxes(self._data.problem, self._shared["seed"], choosing, N_FOLDS)

        def attempt(job: Job, **changes: Any) -> Record:
            name, solver = run_name(job.settings), job.settings.get("solver")
            stage = f"{len(records) + 1}/{len(self.runs)} {name}"

            def note(text: str) -> None:
                if solver is not None and (solver, text) not in noted:
                    noted.add((solver, text))
                    _call(on_note, f"{name}: {text}")

            changes["on_progress"] = lambda point: _call(on_progress, replace(point, stage=stage))
            if limit and job.settings.get("warm_start") == "none":
                # `solve` runs Fast Boxes even when it is not the start. Such a run gets that time back.
                changes["time_limit"] = limit + min(records[0]["seconds"] or 0, CHOOSING_SHARE * limit)
            return job.attempt(**changes, on_note=note)

        is_interrupted = choosing.interrupted
        for run in self.runs:
            job = Job(self._data, run | self._shared | {"boxes": n_boxes})
            objects = {role: each[run[role]] for role, each in self._named.items() if run.get(role) in each}
            reason = self.absent.get(run.get("solver", ""))
            record = job.failure_record(reason or INTERRUPTED, "skipped")
            try:
                if not (reason or is_interrupted):
                    record = attempt(job, **objects)
                    is_interrupted = "interrupted" in record
                if not is_interrupted and solver_report(record).get("variables"):
                    # A run of its own, as on the clock it would delay only a cold run's first model.
                    if (model := _model_of(run)) not in relaxations:
                        _call(on_progress, Progress(0, f"LP bound of {run['formulation']}", None, None))
                        objects |= {"solver": RelaxationOnly(), "lp_bound": True}
                        relaxations[model] = job.attempt(**objects)
                    solver_report(record)["lp_bound"] = solver_report(relaxations[model]).get("lp_bound")
                    is_interrupted = "interrupted" in relaxations[model]
            except KeyboardInterrupt:
                is_interrupted = True
            except _CallbackError as wrapper:
                raise wrapper.args[0] from None
            records.append(record)
        return Comparison.of(records, self._data.problem, self.custom, is_interrupted)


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


def _choices(what: str, given: Any, **synonyms: str) -> list[Any]:
    """One choice or several as a list, in order and without repeats. A name may be in any case."""
    choices = []
    for each in given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]:
        choice = each.strip() if isinstance(each, str) else each
        if isinstance(choice, str) and not is_plugin(choice):
            choice = synonyms.get(choice.lower(), choice.lower())
        if choice not in choices:
            choices.append(choice)
    if not choices:
        raise InputError(f"give at least one {what} to compare")
    return choices


def _labelled(choices: Sequence[Any], find: Callable[[Any], tuple[str, Any]]) -> dict[str, Any]:
    """What `find` gives for each, by its name; or if two share that, by the text given or a number."""
    found = list(map(find, choices))
    counts, seen, labelled = Counter(name for name, _ in found), Counter[str](), {}
    for given, (name, each) in zip(choices, found, strict=True):
        seen[name] += 1
        distinct = given if isinstance(given, str) else f"{name}#{seen[name]}"
        labelled[name if counts[name] == 1 else distinct] = each
    return labelled


def _model_of(run: Settings) -> tuple[str, str | None]:
    """Runs that agree in this solve the same MILP. Only "auto" may build it around the start."""
    return run["formulation"], run["warm_start"] if run["formulation"] == "auto" else None


class _CallbackError(BaseException):
    """Wraps an error of the caller's callback. It is no `Exception`, so it is not taken for a failed run."""


def _call(callback: Callable[..., None] | None, argument: object) -> None:
    try:
        if callback is not None:
            callback(argument)
    except Exception as error:
        raise _CallbackError(error) from error
