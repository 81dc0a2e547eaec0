"""A formulation built for one problem, which converts between boxes and points of its linear program."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.common.gc_manager import PauseGC
from pyomo.opt import ProblemFormat

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.exact.evaluator import Candidate, Evaluation, Evaluator
from boxopt.exact.keeping import Remainder
from boxopt.exact.milp.compiler import compile_model, variable_bounds
from boxopt.exact.milp.completion import complete
from boxopt.exact.milp.interruptible import pyomo_lock
from boxopt.formulations import Formulation
from boxopt.formulations.outline import check_variables_remain, is_added, is_outline
from boxopt.formulations.reductions import NO_REDUCTIONS, Reductions, building
from boxopt.formulations.traits import traits_of
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.plugins import reporting_errors
from boxopt.solvers.program import SOLVER_TOLERANCE, Vector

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
