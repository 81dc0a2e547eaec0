"""A formulation built for one problem: boxes to points of its program, and back."""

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
from boxopt.exact.milp.compiling import compile_model, limits_of
from boxopt.exact.milp.completing import complete
from boxopt.exact.milp.interruptible import pyomo_turn
from boxopt.formulations import Formulation
from boxopt.formulations.ladder import count_splits_as_errors, is_split
from boxopt.formulations.traits import traits_of
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline, OutOfTimeError
from boxopt.solvers.program import SOLVER_TOLERANCE, LinearProgram, Vector

_COUNT_REQUIREMENTS = ("min_recall", "min_precision", "max_false_alarms")

_FORMATS = {"lp": ProblemFormat.cpxlp, "mps": ProblemFormat.mps}


class PlainlyInfeasibleError(Exception):
    """A constraint with no variable in it is false."""


class BuiltModel(Evaluator):
    """Evaluates boxes by the model's own objective, and holds them to all of its constraints."""

    def __init__(self, formulation: Formulation, problem: Problem, n_boxes: int, deadline: Deadline) -> None:
        super().__init__(problem)
        self._deadline = deadline
        self._formulation, self._n_boxes = formulation, n_boxes
        self._name = type(formulation).__name__
        with self._explaining("build"), PauseGC():
            self._model = formulation.build(problem, n_boxes)
        if not isinstance(self._model, pyo.Block):
            raise InputError(f"{self._name}.build must return a Pyomo ConcreteModel, not {self._model!r}")
        try:
            compiled = compile_model(self._model, problem)
        except InfeasibleConstraintException as error:
            raise PlainlyInfeasibleError(str(error)) from error
        except ValueError as error:
            raise InputError(f"{self._name} cannot be solved: {' '.join(str(error).split())}") from error
        self.program, self.scale, self.tolerance = compiled.program, compiled.scale, compiled.tolerance
        least = self.program.least_value / self.scale
        self.min_loss = None if math.isinf(least) else 0.0 if abs(least) < self.tolerance / 10 else least

        # A variable that is fixed, or in no constraint, is not in the program, but its limits still hold.
        self._columns, self._constraints = compiled.columns, compiled.constraints
        in_program = set(map(id, self._columns))
        self._others = [v for v in self._model.component_data_objects(pyo.Var) if id(v) not in in_program]
        self._other_limits = limits_of(self._others)
        defaults = np.clip([variable.value or 0.0 for variable in self._others], *self._other_limits)
        self._other_defaults = defaults.tolist()
        # Each is a new object, so that `is` tells whether `encode` has replaced it.
        self._initial_values = [None if v.value is None else float(v.value) + 0.0 for v in self._columns]

        (self._objective,) = self._model.component_data_objects(pyo.Objective, active=True)
        self._traits = traits_of(formulation)
        self.has_own_objective = self._traits.has_frame and self._objective.expr is not self._model.loss

    def evaluate(self, boxes: Boxes) -> Evaluation:
        plain = super().evaluate(boxes)
        point, is_feasible = self.encode(boxes)
        loss = self.program.value(point) / self.scale
        # Where the two agree, the problem's figure has less rounding in it.
        if abs(loss - plain.loss) < self.tolerance / 10:
            loss = plain.loss
        is_feasible = plain.is_feasible and is_feasible
        # The rows of a split example all get the same share, which may flatter a group of them.
        if is_feasible and self._traits.may_split_examples and is_split(self._model, self.problem, boxes):
            is_feasible = self.encode(boxes, splits_are_errors=True)[1]
        return Evaluation(loss, is_feasible)

    def encode(self, boxes: Boxes, *, splits_are_errors: bool = False) -> tuple[Vector, bool]:
        """The point for these boxes, and whether the model allows it."""
        with pyomo_turn(self._deadline):
            self._assign(self._initial_values)
            with self._explaining("encode"):
                self._formulation.encode(self._model, self.problem, boxes)
            if splits_are_errors:
                count_splits_as_errors(self._model)
            values = [variable.value for variable in self._columns]
            others = np.array([variable.value for variable in self._others], dtype=np.float64)
        point = np.array(values, dtype=np.float64)
        if self._traits.has_frame:
            # What the built-in `encode` did not touch is the user's own, whatever it was initialised to.
            point[list(map(operator.is_, values, self._initial_values))] = np.nan
        if np.isnan(point).any():
            point = self._completed(point, boxes)
        lower, upper = self._other_limits
        breaks_limits = ((others < lower - ROUNDING) | (others > upper + ROUNDING)).any()
        program = self._without_count_requirements if splits_are_errors else self.program
        return point, not breaks_limits and program.is_feasible(point, ROUNDING)

    def decode(self, point: Vector) -> Boxes | None:
        """The boxes at a solver's point; None if the point is fractional or infeasible."""
        if not self.program.is_feasible(point, SOLVER_TOLERANCE):
            return None
        with pyomo_turn(self._deadline), self._explaining("decode"):
            self._assign(np.where(self.program.is_integer, np.round(point), point).tolist())
            boxes = self._formulation.decode(self._model, self.problem)
        if not isinstance(boxes, Boxes):
            raise InputError(f"{self._name}.decode must return Boxes, not {type(boxes).__name__}")
        if boxes.n_boxes > self._n_boxes:
            raise InputError(f"{self._name}.decode gave {boxes.n_boxes} boxes; the most is {self._n_boxes}")
        return boxes

    def write(self, path: Path, suffix: str) -> None:
        """The model as it was built, in the format of the suffix, with the names that it has in Pyomo."""
        kind = suffix.lower().removeprefix(".")
        settings = {"symbolic_solver_labels": True}
        if kind == "mps":
            # Minimising is the default, and not every reader knows the section that would say so.
            settings["skip_objective_sense"] = self._objective.sense == pyo.minimize
        with pyomo_turn(self._deadline):
            self._model.write(str(path), format=_FORMATS[kind], io_options=settings)

    @cached_property
    def _without_count_requirements(self) -> LinearProgram:
        """They speak only of totals, which the shares of split examples give exactly."""
        wanted = self.problem.requirements
        names = [name for name in _COUNT_REQUIREMENTS if getattr(wanted, name) is not None]
        exempt = {id(self._model.component(name)) for name in names}
        is_exempt = np.array([id(constraint) in exempt for constraint in self._constraints], dtype=bool)
        return replace(
            self.program,
            row_lower=np.where(is_exempt, -np.inf, self.program.row_lower),
            row_upper=np.where(is_exempt, np.inf, self.program.row_upper),
        )

    def _completed(self, partial: Vector, boxes: Boxes) -> Vector:
        """The rest of the point, unless that is free to describe other boxes, whose loss it would have."""
        point = complete(self.program, partial)
        if not self._traits.has_frame and (decoded := self.decode(point)) is not None:
            given, got = (self.problem.contains(each).any(axis=0) for each in (boxes, decoded))
            # Drawing faces in to the positives may drop negatives.
            if (got & ~given).any() or (given & ~got & self.problem.y & (self.problem.weights > 0)).any():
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
    def _explaining(self, method: str) -> Iterator[None]:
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
