"""A formulation built for one problem, which converts between boxes and points of its program."""

from __future__ import annotations

import ctypes
import gc
import logging
import math
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pyomo.environ as pyo
import scipy.sparse
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.common.gc_manager import PauseGC
from pyomo.opt import ProblemFormat
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler, StandardFormFormat
from scipy.optimize import Bounds, LinearConstraint, milp

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.formulations import Formulation
from boxopt.formulations.contract import traits_of
from boxopt.formulations.outline import check_variables_remain, is_added, is_outline
from boxopt.formulations.reductions import NO_REDUCTIONS, Reductions, building
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.plugins import reporting_errors
from boxopt.search.evaluator import Candidate, Evaluation, Evaluator
from boxopt.solvers.program import SOLVER_TOLERANCE, LinearProgram, Vector
from boxopt.solving.keeping import Remainder

T = TypeVar("T")

_POLL_SECONDS = 0.02
# Pyomo is not thread-safe: solves in several threads take turns to build.
_PYOMO_LOCK = threading.Lock()


class _Cancelled(BaseException):
    """Raised inside a cancelled thread. It is not an `Exception`, so that user code does not catch it."""


class _CancellableThread(threading.Thread, Generic[T]):
    result: T

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__(name="boxopt-build", daemon=True)
        self._work = work
        self.error: BaseException | None = None
        self.is_cancelled = False
        self.is_done = threading.Event()
        self._exit_lock = threading.Lock()

    def run(self) -> None:
        with suppress(_Cancelled):
            try:
                self.result = self._work()
            except BaseException as error:
                self.error = None if self.is_cancelled else error
            with self._exit_lock:
                self.is_done.set()

    def cancel(self) -> None:
        """End the thread at its next line of Python. A native call is not interrupted."""
        with self._exit_lock:
            if self.ident is not None and not self.is_done.is_set():
                self.is_cancelled = True
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self.ident), ctypes.py_object(_Cancelled)
                )


def run_pyomo(work: Callable[[], T], deadline: Deadline) -> T:
    """Call `work` under the Pyomo lock, and raise `OutOfTimeError` as soon as the deadline passes."""
    deadline.check()
    # A user's `build` may call `solve`, and the lock is then held for it already.
    is_nested = isinstance(threading.current_thread(), _CancellableThread)
    while not is_nested and not _PYOMO_LOCK.acquire(timeout=_POLL_SECONDS):
        deadline.check()
    thread, was_collecting = _CancellableThread(work), gc.isenabled()
    try:
        thread.start()
        while not thread.is_done.wait(_POLL_SECONDS):
            deadline.check()
    finally:
        thread.cancel()
        # A build pauses the garbage collector, and one that was cancelled may never resume it.
        if was_collecting:
            gc.enable()
        if not is_nested:
            _PYOMO_LOCK.release()
    if thread.error is not None:
        raise thread.error
    return thread.result


@contextmanager
def pyomo_lock(deadline: Deadline) -> Iterator[None]:
    """Hold the Pyomo lock for a short step, such as encoding or decoding.

    After the deadline the step runs without the lock, so that another solve's long build loses no answer.
    """
    is_held = False
    if not isinstance(threading.current_thread(), _CancellableThread):
        while not (is_held := _PYOMO_LOCK.acquire(timeout=_POLL_SECONDS)) and not deadline.expired:
            pass
    try:
        yield
    finally:
        if is_held:
            _PYOMO_LOCK.release()


def _is_not_from_cancelled_thread(_: logging.LogRecord) -> bool:
    """Pyomo logs an error for the component that it was building when it was cancelled."""
    return not getattr(threading.current_thread(), "is_cancelled", False)


logging.getLogger("pyomo.core").addFilter(_is_not_from_cancelled_thread)


# Solvers prune within about 1e-6 of the incumbent, so our tolerance is scaled to well above that.
_SCALED_TOLERANCE = 1e-5
# They treat a cost near 1e-7 as 0, so the smallest cost is scaled up too, as far as the largest allows.
_MIN_SCALED_COST = 1e-3
_MAX_SCALED_COST = 1e9
_TOLERANCE_PER_COST = 1e-6
_FLOAT_ERROR = 1e-15


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """The program's value is the loss times `scale`, and its variables are the Pyomo ones in `columns`."""

    program: LinearProgram
    columns: list[Any]
    constraints: list[Any]  # the Pyomo constraint of each row
    scale: float
    tolerance: float


def compile_model(model: pyo.ConcreteModel, problem: Problem) -> CompiledModel:
    """Raises Pyomo's `InfeasibleConstraintException` for a constraint that has no variable and is false."""
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        raise InputError(f"the model must have one active objective, not {len(objectives)}")
    _check_fixed_values(model)
    form = LinearStandardFormCompiler().write(
        model, format=StandardFormFormat.MIXED_STANDARD_FORM, set_sense=pyo.minimize
    )
    if not form.columns:
        raise InputError("the model has no free variable in its objective or constraints")
    cost, offset = form.c.toarray()[0], float(form.c_offset[0])
    if objectives[0].sense == pyo.maximize:
        offset += problem.perfect_objective
    scale, tolerance = _objective_scale(cost, offset, problem)

    matrix = scipy.sparse.csc_array(form.A)
    limit = np.asarray(form.rhs, dtype=np.float64)
    for row in (*matrix.indices[~np.isfinite(matrix.data)], *np.flatnonzero(np.isnan(limit))):
        name = form.rows[row].constraint.name
        raise InputError(f"the constraint {name} has an infinite or undefined coefficient")
    row_scale = _row_scale(matrix)
    limit = limit * row_scale
    side = np.array([row.bound_type for row in form.rows], dtype=int)
    lower, upper = variable_bounds(form.columns)
    program = LinearProgram(
        cost=cost * scale,
        offset=offset * scale,
        lower=lower,
        upper=upper,
        is_integer=np.array([_is_integer(variable) for variable in form.columns]),
        row_lower=np.where(side <= 0, limit, -np.inf),
        row_upper=np.where(side >= 0, limit, np.inf),
        column_starts=matrix.indptr.astype(np.int32),
        rows=matrix.indices.astype(np.int32),
        coefficients=matrix.data * row_scale[matrix.indices],
    )
    return CompiledModel(program, form.columns, [row.constraint for row in form.rows], scale, tolerance)


def variable_bounds(variables: list[Any]) -> tuple[Vector, Vector]:
    """Each variable's lower and upper bound. For a fixed variable, both are its value."""
    bounds = [(variable.value,) * 2 if variable.fixed else variable.bounds for variable in variables]
    lower, upper = np.array(bounds, dtype=np.float64).reshape(-1, 2).T
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)


def _check_fixed_values(model: pyo.ConcreteModel) -> None:
    """Pyomo drops the bounds of a fixed variable, and so would let one addition undo another."""
    for variable in model.component_data_objects(pyo.Var, active=True):
        if variable.fixed and variable.value is not None:
            lower, upper = variable.bounds
            excess = max(
                0 if lower is None else lower - variable.value, 0 if upper is None else variable.value - upper
            )
            if excess > ROUNDING * max(1, abs(variable.value)):
                raise InfeasibleConstraintException(f"variable {variable.name} is fixed outside its bounds")


def _is_integer(variable: Any) -> bool:
    if variable.is_integer():
        return True
    if variable.is_continuous():
        return False
    raise InputError(f"the variable {variable.name} must be continuous, integer or binary")


def _objective_scale(cost: Vector, offset: float, problem: Problem) -> tuple[float, float]:
    """The scale, and the tolerance to which a proof holds. A power of ten keeps integer costs integer."""
    if not (np.isfinite(cost).all() and math.isfinite(offset)):
        raise InputError("the model's objective has an infinite or undefined coefficient")
    magnitudes = np.abs(cost[cost != 0])
    if not len(magnitudes):
        return 1.0, problem.tolerance
    # A custom objective need not be in units of row weight.
    tolerance = min(problem.tolerance, _TOLERANCE_PER_COST * magnitudes.max())
    needed = max(_SCALED_TOLERANCE / tolerance, _MIN_SCALED_COST / magnitudes.min())
    power = min(
        math.ceil(math.log10(needed) - 1e-9), math.floor(math.log10(_MAX_SCALED_COST / magnitudes.max()))
    )
    scale = 10.0**power
    attainable = max(0.5 * _SCALED_TOLERANCE / scale, _FLOAT_ERROR * (magnitudes.sum() + abs(offset)))
    return scale, float(max(tolerance, attainable))


def _row_scale(matrix: Any) -> Vector:
    """Powers of two that bring a row of only tiny, or only huge, coefficients near 1."""
    smallest, largest = np.full(matrix.shape[0], np.inf), np.zeros(matrix.shape[0])
    np.minimum.at(smallest, matrix.indices, np.abs(matrix.data))
    np.maximum.at(largest, matrix.indices, np.abs(matrix.data))
    nearest_to_one = np.where(largest > 0, np.clip(1.0, smallest, largest), 1.0)
    return np.exp2(-np.floor(np.log2(nearest_to_one)))


_MAX_SECONDS = 1.0


def complete(program: LinearProgram, point: Vector) -> Vector:
    """Fill in the NaN entries with the feasible values of least cost.

    If there are no such values, the point returned is infeasible.
    """
    is_free = np.isnan(point)
    point = np.where(is_free, 0.0, point)
    matrix = program.matrix()
    free_part = matrix[:, np.flatnonzero(is_free)]
    rows = np.unique(free_part.indices)
    fixed_activity = (matrix @ point)[rows]
    lower, upper, is_integer = program.lower[is_free], program.upper[is_free], program.is_integer[is_free]
    solution = milp(
        program.cost[is_free],
        integrality=is_integer,
        bounds=Bounds(lower, upper),
        constraints=LinearConstraint(
            free_part.tocsr()[rows],
            program.row_lower[rows] - fixed_activity,
            program.row_upper[rows] - fixed_activity,
        ),
        options={"time_limit": _MAX_SECONDS, "mip_rel_gap": 0},
    )
    values = np.zeros(len(lower)) if solution.x is None else solution.x
    point[is_free] = np.clip(np.where(is_integer, np.round(values), values), lower, upper)
    return point


_FACE_VARIABLES = ("lower", "upper", "passes_lower", "passes_upper", "lower_reaches", "upper_reaches")
_FORMATS = {"lp": ProblemFormat.cpxlp, "mps": ProblemFormat.mps}


class TriviallyInfeasibleError(Exception):
    """A constraint with no variable in it is false."""


class BuiltModel(Evaluator):
    """Evaluates boxes by the model's own objective, and checks them against all of its constraints."""

    def __init__(
        self,
        formulation: Formulation,
        problem: Problem,
        n_boxes: int,
        deadline: Deadline,
        reductions: Reductions | None = None,
    ) -> None:
        """Without `reductions`, a standard model makes them all, and any other none."""
        super().__init__(problem)
        self._deadline = deadline
        self._formulation, self._n_boxes, self._traits = formulation, n_boxes, traits_of(formulation)
        self._name = type(
            getattr(formulation, "base", formulation) if self._traits.extensions else formulation
        ).__name__
        # A user's additions are about the whole model, and so they see the kept rules too.
        self._stated, loss_offset = problem, 0.0
        if (
            isinstance(problem, Remainder)
            and self._traits.has_guaranteed_names
            and not self._traits.is_standard
        ):
            self._stated, loss_offset = problem.whole, problem.loss_offset
        reductions = reductions or (Reductions.of(problem) if self._traits.is_standard else NO_REDUCTIONS)
        with reporting_errors(f"{self._name}.build"), PauseGC(), building(self._stated, reductions):
            self.model = formulation.build(self._stated, n_boxes)
        if not isinstance(self.model, pyo.Block):
            raise InputError(f"{self._name}.build must return a Pyomo ConcreteModel, not {self.model!r}")
        if hasattr(self.model, "as_built"):
            check_variables_remain(self.model)
        try:
            compiled = compile_model(self.model, self._stated)
        except InfeasibleConstraintException as error:
            raise TriviallyInfeasibleError(str(error)) from error
        except ValueError as error:
            raise InputError(f"{self._name} cannot be solved: {' '.join(str(error).split())}") from error
        self.program, self.scale, self.tolerance = compiled.program, compiled.scale, compiled.tolerance
        self.program = replace(self.program, offset=self.program.offset - loss_offset * self.scale)
        bound = self.program.least_value / self.scale
        self.min_loss = None if math.isinf(bound) else 0.0 if abs(bound) < self.tolerance / 10 else bound

        # A variable that is fixed, or in no constraint, is not in the program, but its bounds still hold.
        self.columns, self.constraints = compiled.columns, compiled.constraints
        in_program = set(map(id, self.columns))
        self._others = [v for v in self.model.component_data_objects(pyo.Var) if id(v) not in in_program]
        self._other_bounds = variable_bounds(self._others)
        defaults = np.clip([variable.value or 0.0 for variable in self._others], *self._other_bounds)
        self._other_defaults = defaults.tolist()
        # Each is a new object, so that `is` tells whether `encode` has replaced it.
        self._initial_values = [None if v.value is None else float(v.value) + 0.0 for v in self.columns]

        (self._objective,) = self.model.component_data_objects(pyo.Objective, active=True)
        self.maximises = self._objective.sense == pyo.maximize
        if self._traits.has_guaranteed_names and not self._traits.is_standard:
            self.has_own_objective = self._objective.expr is not getattr(self.model, "loss", None)
            self.constrains_faces = self._mentions_faces()
        if self._traits.counts_errors_its_own_way:
            # Its objective has the problem's large constant, so a gap is still a share of the loss.
            self.has_own_objective, self.maximises = True, self.maximises and self.has_own_objective

    @property
    def has_added_constraints(self) -> bool:
        """Whether a user's code added a constraint to a built-in model, or fixed one of its variables."""
        m = self.model
        if not hasattr(m, "as_built"):
            return False
        fixed = (each for each in self._others if each.fixed and not is_added(m, each))
        # The rows of kept rules are fixed as covered by the model itself.
        has_fixed = any(
            each.parent_component() is not m.covered or not self._stated.requirements.keep for each in fixed
        )
        return has_fixed or any(is_added(m, each) for each in self.constraints)

    def evaluate(self, boxes: Boxes) -> Evaluation:
        plain = super().evaluate(boxes)
        point, is_feasible = self.encode(boxes)
        loss = self.program.value(point) / self.scale
        # Where the two agree, the problem's figure has less rounding in it.
        if abs(loss - plain.loss) < self.tolerance / 10:
            loss = plain.loss
        return Evaluation(loss, plain.is_feasible and is_feasible)

    def is_no_worse(self, boxes: Boxes, than: Candidate) -> bool:
        """Refuse a wording whose size the model would miscount, such as "is not missing" for all levels."""
        columns = getattr(self.model, "derived", None) if self._traits.has_guaranteed_names else None
        if columns and sum(len(columns.faces_of(box)) for box in boxes) != boxes.n_conditions:
            return False
        return super().is_no_worse(boxes, than)

    def with_faces_on_values(self, boxes: Boxes) -> Boxes:
        return self.decode(self.encode(boxes)[0]) or boxes

    def encode(self, boxes: Boxes) -> tuple[Vector, bool]:
        """The point for these boxes, and whether the model allows it."""
        with pyomo_lock(self._deadline):
            self._assign(self._initial_values)
            with reporting_errors(f"{self._name}.encode"):
                self._formulation.encode(self.model, self._stated, boxes)
            values = [variable.value for variable in self.columns]
            others = np.array([variable.value for variable in self._others], dtype=np.float64)
        point = np.array(values, dtype=np.float64)
        if self._traits.has_guaranteed_names:
            # What the built-in `encode` did not touch is the user's own, whatever it was initialised to.
            point[list(map(operator.is_, values, self._initial_values))] = np.nan
        if np.isnan(point).any():
            point = self._complete(point, boxes)
        lower, upper = self._other_bounds
        violates_bounds = ((others < lower - ROUNDING) | (others > upper + ROUNDING)).any()
        return point, not violates_bounds and self.program.is_feasible(point, ROUNDING)

    def decode(self, point: Vector) -> Boxes | None:
        """The boxes at a solver's point; None if the point is fractional or infeasible."""
        if not self.program.is_feasible(point, SOLVER_TOLERANCE):
            return None
        with pyomo_lock(self._deadline), reporting_errors(f"{self._name}.decode"):
            self._assign(np.where(self.program.is_integer, np.round(point), point).tolist())
            boxes = self._formulation.decode(self.model, self._stated)
        if not isinstance(boxes, Boxes):
            raise InputError(f"{self._name}.decode must return Boxes, not {type(boxes).__name__}")
        if boxes.n_boxes > self._n_boxes:
            raise InputError(f"{self._name}.decode gave {boxes.n_boxes} boxes; the most is {self._n_boxes}")
        return boxes

    def write(self, path: Path, suffix: str) -> None:
        """Write the model in the format that the suffix names, with Pyomo's names for its components."""
        kind = suffix.lower().removeprefix(".")
        settings = {"symbolic_solver_labels": True}
        if kind == "mps":
            # Minimising is the default, and not every reader knows the section that would say so.
            settings["skip_objective_sense"] = self._objective.sense == pyo.minimize
        with pyomo_lock(self._deadline):
            _, symbols = self.model.write(str(path), format=_FORMATS[kind], io_options=settings)
        self._written_names = self.model.solutions.symbol_map[symbols].byObject

    def start_text(self, point: Vector) -> str:
        """A point under the names in the model that was written, one variable on each line."""
        values = dict(zip(map(id, self.columns), point.tolist(), strict=True))
        lines = (f"{name} {values[key]:.17g}\n" for key, name in self._written_names.items() if key in values)
        return "".join(lines)

    def _mentions_faces(self) -> bool:
        """Whether the objective, or a constraint of the user's, has a variable that places a face."""
        if not hasattr(self.model, "as_built") or is_outline(self.model):
            return False
        program = self.program
        is_new = np.array([is_added(self.model, each) for each in self.constraints], dtype=bool)
        of_nonzero = np.repeat(np.arange(program.n_variables), np.diff(program.column_starts))
        mentioned = np.union1d(of_nonzero[is_new[program.rows]], np.flatnonzero(program.cost))
        variables = [self.columns[position] for position in mentioned]
        variables += [each for each in self._others if each.fixed]
        return any(each.parent_component().local_name in _FACE_VARIABLES for each in variables)

    def _complete(self, partial: Vector, boxes: Boxes) -> Vector:
        """Fill in the unset variables. Raises `InputError` if the completed point describes other boxes."""
        point = complete(self.program, partial)
        if not self._traits.has_guaranteed_names and (decoded := self.decode(point)) is not None:
            given, found = (self.problem.contains(each).any(axis=0) for each in (boxes, decoded))
            # Shrinking a box to its positives may drop negatives.
            if (found & ~given).any() or (given & ~found & self.problem.y & (self.problem.weights > 0)).any():
                unset = self.columns[int(np.isnan(partial).argmax())].name
                raise InputError(
                    f"{self._name}.encode gives {unset} no value; it must set all that decides the boxes"
                )
        return point

    def _assign(self, column_values: Sequence[float | None]) -> None:
        for variables, values in ((self.columns, column_values), (self._others, self._other_defaults)):
            for variable, value in zip(variables, values, strict=True):
                variable.set_value(value, skip_validation=True)
