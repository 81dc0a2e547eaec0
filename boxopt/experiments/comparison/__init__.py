"""The heuristics against solvers, formulations and starts, on one problem."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from boxopt.errors import InputError
from boxopt.experiments.comparison.findings import findings
from boxopt.experiments.comparison.plan import make_plan
from boxopt.experiments.comparison.rows import Comparison
from boxopt.experiments.comparison.runs import run_comparison
from boxopt.output.csv_file import csv_of_frame
from boxopt.problem import Problem
from boxopt.result import Progress
from boxopt.runtime.files import PathLike, check_writable, picture_format

if TYPE_CHECKING:
    from boxopt.formulations import Formulation
    from boxopt.solvers import Solver

_INTEGER_COLUMNS = ("nodes", "n_boxes", "n_conditions", "max_boxes")
_TEXT_COLUMNS = (
    "name",
    "status",
    "method",
    "solver",
    "formulation",
    "warm_start",
    "start",
    "stopped_by",
    "group",
    "reason",
)


def compare(
    problem: Problem,
    boxes: int | Literal["auto"] = "auto",
    formulation: str | Formulation | Sequence[str | Formulation] = "ladder",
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
        as `Boxes`. What is unknown is missing. Compare only rows of one `group`: each custom formulation has
        its own. ``attrs["findings"]`` sums it up in a few sentences.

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
        check_writable(plot)
    plan = make_plan(
        boxes=boxes,
        formulation=formulation,
        solver=solver,
        warm_start=warm_start,
        time_limit=time_limit,
        gap=gap,
        threads=threads,
        seed=seed,
    )
    comparison = run_comparison(problem, plan, on_progress, on_note)
    if plot is not None:
        save_plot(comparison, plot)
    return to_frame(comparison)


def to_frame(comparison: Comparison) -> pd.DataFrame:
    frame = pd.DataFrame(comparison.records())
    # A column's type does not depend on whether any row knows its figure.
    frame = frame.astype(
        {
            name: "Int64" if name in _INTEGER_COLUMNS else "float64"
            for name in frame.columns
            if name not in _TEXT_COLUMNS
        }
    )
    details = {
        "notes": [list(row.notes) for row in comparison.rows],
        "trajectory": [list(map(asdict, row.trajectory)) for row in comparison.rows],
        "model": [row.model for row in comparison.rows],
    }
    for name, cells in details.items():
        frame[name] = pd.Series(cells, dtype=object)
    frame.attrs.update(_summary(comparison).items())
    return frame


def to_dict(comparison: Comparison) -> dict[str, Any]:
    """Plain values for strict JSON."""
    rows = [
        record
        | {
            "notes": list(row.notes),
            "trajectory": list(map(asdict, row.trajectory)),
            "model": None if row.model is None else row.model.to_dict(),
        }
        for record, row in zip(comparison.records(), comparison.rows, strict=True)
    ]
    return {"rows": rows, **_summary(comparison)}


def to_csv(comparison: Comparison) -> str:
    return csv_of_frame(to_frame(comparison).drop(columns=["notes", "trajectory", "model"]))


def save_plot(comparison: Comparison, path: PathLike) -> None:
    from boxopt.experiments.comparison.plot import comparison_figure
    from boxopt.output.figure import save_picture

    save_picture(comparison_figure(comparison), path, picture_format(path))


def _summary(comparison: Comparison) -> dict[str, Any]:
    return {
        "max_boxes": comparison.max_boxes,
        "time_limit": comparison.time_limit,
        "interrupted": comparison.is_interrupted,
        "findings": findings(comparison),
        "notes": list(comparison.notes),
    }
