"""A formulation built for one problem, which converts between boxes and points of its linear program."""

from __future__ import annotations

import math
import operator
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.common.gc_manager import PauseGC
from pyomo.opt import ProblemFormat

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError
from boxopt.exact.evaluator import Evaluation, Evaluator
from boxopt.exact.milp.compiler import compile_model, variable_bounds
from boxopt.exact.milp.completion import complete
from boxopt.exact.milp.interruptible import pyomo_lock
from boxopt.formulations import Formulation
from boxopt.formulations.ladder import count_splits_as_errors, splits_an_example
from boxopt.formulations.traits import traits_of
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.solvers.program import SOLVER_TOLERANCE, LinearProgram, Vector

_COUNT_REQUIREMENTS = ("min_recall", "min_precision", "max_false_alarms", "max_flagged")

_FORMATS = {"lp": ProblemFormat.cpxlp, "mps": ProblemFormat.mps}


class TriviallyInfeasibleError(Exception):
    """A constraint with no variable in it is false."""


class BuiltModel(Evaluator):
    """Evaluates boxes by the model's own objective, and checks them against all of its constraints."""

    def __init__(self, formulation: Formulation, problem: Problem, n_boxes: int, deadline: Deadline) -> None:
        super().__init__(problem)
        self._deadline = deadline
        self._formulation, self._n_boxes = formulation, n_boxes
        self._name = type(formulation).__name__
        with self._reporting_errors("build"), PauseGC():
            self._model = formulation.build(problem, n_boxes)
        if not isinstance(self._model, pyo.Block):
            raise InputError(f"{self._name}.build must return a Pyomo ConcreteModel, not {self._model!r}")
        try:
            compiled = compile_model(self._model, problem)
        except InfeasibleConstraintException as error:
            raise TriviallyInfeasibleError(str(error)) from error
        except ValueError as error:
            raise InputError(f"{self._name} cannot be solved: {' '.join(str(error).split())}") from error
        self.program, self.scale, self.tolerance = compiled.program, compiled.scale, compiled.tolerance
        bound = self.program.least_value / self.scale
        self.min_loss = None if math.isinf(bound) else 0.0 if abs(bound) < self.tolerance / 10 else bound

        # A variable that is fixed, or in no constraint, is not in the program, but its bounds still hold.
        self._columns, self._constraints = compiled.columns, compiled.constraints
        in_program = set(map(id, self._columns))
        self._others = [v for v in self._model.component_data_objects(pyo.Var) if id(v) not in in_program]
        self._other_bounds = variable_bounds(self._others)
        defaults = np.clip([variable.value or 0.0 for variable in self._others], *self._other_bounds)
        self._other_defaults = defaults.tolist()
        # Each is a new object, so that `is` tells whether `encode` has replaced it.
        self._initial_values = [None if v.value is None else float(v.value) + 0.0 for v in self._columns]

        (self._objective,) = self._model.component_data_objects(pyo.Objective, active=True)
        self._traits = traits_of(formulation)
        self.has_own_objective = (
            self._traits.has_guaranteed_names and self._objective.expr is not self._model.loss
        )

    def evaluate(self, boxes: Boxes) -> Evaluation:
        plain = super().evaluate(boxes)
        point, is_feasible = self.encode(boxes)
        loss = self.program.value(point) / self.scale
        # Where the two agree, the problem's figure has less rounding in it.
        if abs(loss - plain.loss) < self.tolerance / 10:
            loss = plain.loss
        is_feasible = plain.is_feasible and is_feasible
        # The rows of a split example all get the same share, which may overstate a group's recall.
        if (
            is_feasible
            and self._traits.may_split_examples
            and splits_an_example(self._model, self.problem, boxes)
        ):
            is_feasible = self.encode(boxes, splits_are_errors=True)[1]
        return Evaluation(loss, is_feasible)

    def encode(self, boxes: Boxes, *, splits_are_errors: bool = False) -> tuple[Vector, bool]:
        """The point for these boxes, and whether the model allows it."""
        with pyomo_lock(self._deadline):
            self._assign(self._initial_values)
            with self._reporting_errors("encode"):
                self._formulation.encode(self._model, self.problem, boxes)
            if splits_are_errors:
                count_splits_as_errors(self._model)
            values = [variable.value for variable in self._columns]
            others = np.array([variable.value for variable in self._others], dtype=np.float64)
        point = np.array(values, dtype=np.float64)
        if self._traits.has_guaranteed_names:
            # What the built-in `encode` did not touch is the user's own, whatever it was initialised to.
            point[list(map(operator.is_, values, self._initial_values))] = np.nan
        if np.isnan(point).any():
            point = self._complete(point, boxes)
        lower, upper = self._other_bounds
        violates_bounds = ((others < lower - ROUNDING) | (others > upper + ROUNDING)).any()
        program = self._without_count_requirements if splits_are_errors else self.program
        return point, not violates_bounds and program.is_feasible(point, ROUNDING)

    def decode(self, point: Vector) -> Boxes | None:
        """The boxes at a solver's point; None if the point is fractional or infeasible."""
        if not self.program.is_feasible(point, SOLVER_TOLERANCE):
            return None
        with pyomo_lock(self._deadline), self._reporting_errors("decode"):
            self._assign(np.where(self.program.is_integer, np.round(point), point).tolist())
            boxes = self._formulation.decode(self._model, self.problem)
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
            self._model.write(str(path), format=_FORMATS[kind], io_options=settings)

    @cached_property
    def _without_count_requirements(self) -> LinearProgram:
        """The program without the requirements on totals, for which split examples' shares are exact."""
        required = self.problem.requirements
        names = [name for name in _COUNT_REQUIREMENTS if getattr(required, name) is not None]
        exempt = {id(self._model.component(name)) for name in names}
        is_exempt = np.array([id(constraint) in exempt for constraint in self._constraints], dtype=bool)
        return replace(
            self.program,
            row_lower=np.where(is_exempt, -np.inf, self.program.row_lower),
            row_upper=np.where(is_exempt, np.inf, self.program.row_upper),
        )

    def _complete(self, partial: Vector, boxes: Boxes) -> Vector:
        """Fill in the unset variables. Raises `InputError` if the completed point describes other boxes."""
        point = complete(self.program, partial)
        if not self._traits.has_guaranteed_names and (decoded := self.decode(point)) is not None:
            given, found = (self.problem.contains(each).any(axis=0) for each in (boxes, decoded))
            # Shrinking a box to its positives may drop negatives.
            if (found & ~given).any() or (given & ~found & self.problem.y & (self.problem.weights > 0)).any():
                unset = self._columns[int(np.isnan(partial).argmax())].name
                raise InputError(
                    f"{self._name}.encode gives {unset} no value; it must set all that decides the boxes"
                )
        return point

    def _assign(self, column_values: Sequence[float | None]) -> None:
        for variables, values in ((self._columns, column_values), (self._others, self._other_defaults)):
            for variable, value in zip(variables, values, strict=True):
                variable.set_value(value, skip_validation=True)

    @contextmanager
    def _reporting_errors(self, method: str) -> Iterator[None]:
        """Turn an error in a formulation into one line that says where in the user's code it arose."""
        try:
            yield
        except (BoxoptError, OutOfTimeError):
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if "site-packages" not in Path(frame.filename).parts] or frames
            place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}"
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise BoxoptError(f"{self._name}.{method} failed ({place}): {cause}") from error
