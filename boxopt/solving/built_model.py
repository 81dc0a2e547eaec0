"""A formulation built for one problem, which converts between boxes and points of its program."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyomo.environ as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.opt import ProblemFormat

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, InputError
from boxopt.features import Flags
from boxopt.formulations import Formulation
from boxopt.formulations.contract import base_of, check_none_replaced, traits_of
from boxopt.formulations.core import GUARD, CoreFormulation, add_geometry, is_added, stopping_at_core
from boxopt.formulations.faces import FACE_NAMES
from boxopt.formulations.ladder import useful_boxes
from boxopt.problem import Problem, flagged_rows
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.plugins import reporting_errors
from boxopt.search.evaluator import Candidate, Directions, Evaluation, Evaluator, is_miscounted
from boxopt.solvers.contract import SOLVER_TOLERANCE, Solver, Vector
from boxopt.solvers.lookup import ADAPTERS, find_solver
from boxopt.solving.compiling import big_m_rows, compile_model, complete, replacing, variable_bounds
from boxopt.solving.keeping import Remainder
from boxopt.solving.pyomo_threads import pyomo_lock

_FORMATS = {"lp": ProblemFormat.cpxlp, "mps": ProblemFormat.mps}
# A solver meets a quadratic constraint only this closely.
_NONLINEAR_TOLERANCE = 1e-6


def build_model(formulation: Formulation, problem: Problem, n_boxes: int, deadline: Deadline) -> BuiltModel:
    """Run the formulation's code, once. If it adds to a built-in model, that is only the core.

    Raises Pyomo's `InfeasibleConstraintException` for a constraint that has no variable and is false.
    """
    traits, built_in, stated = traits_of(formulation), base_of(formulation), _stated(formulation, problem)
    is_built_in, name = isinstance(built_in, CoreFormulation), f"{type(built_in).__name__}.build"
    needs_whole = traits.counts_errors_its_own_way or getattr(formulation, "whole_model", False)
    is_core = is_built_in and not (traits.is_standard or needs_whole)
    staged = stopping_at_core(formulation) if is_core else formulation
    build = built_in._build_reduced if is_built_in and traits.is_standard else staged.build
    try:
        with reporting_errors(name), PauseGC():
            model = build(stated, n_boxes)
    except BoxoptError as error:
        lacks_name = isinstance(getattr(error.__cause__, "obj", None), pyo.ConcreteModel)
        if is_core and (lacks_name or GUARD in str(error)):
            cause = str(error) if lacks_name else "the model was solved or written before it was whole"
            raise InputError(
                f"{cause}. Under solve, your code gets only the guaranteed names; for the whole model, set "
                "whole_model = True on your subclass or function"
            ) from error
        raise
    if not isinstance(model, pyo.Block):
        raise InputError(f"{name} must return a Pyomo ConcreteModel, not {model!r}")
    if is_core and not hasattr(model, "as_built"):
        # The subclass made a model of its own.
        staged, is_core = stopping_at_core(staged, False), False
    built = BuiltModel(staged, model, problem, n_boxes, deadline, is_core)
    # The core of another problem says nothing that a search could read.
    is_of_another = is_core and (model.as_built.problem is not stated or len(model.boxes) != n_boxes)
    return built.completed(None) if is_of_another else built


def _stated(formulation: Formulation, problem: Problem) -> Problem:
    """A user's additions are about the whole model, and so they see the kept rules too."""
    traits = traits_of(formulation)
    is_whole = isinstance(problem, Remainder) and traits.has_guaranteed_names and not traits.is_standard
    return problem.whole if is_whole else problem  # type: ignore[attr-defined]


class BuiltModel(Evaluator):
    """Evaluates boxes by the model's own objective, and checks them against all of its constraints."""

    def __init__(
        self,
        formulation: Formulation,
        model: Any,
        problem: Problem,
        n_boxes: int,
        deadline: Deadline,
        is_core: bool,
    ) -> None:
        """A core has no geometry, so it can evaluate boxes but not be solved."""
        super().__init__(problem)
        self.model, self.is_core, self._deadline = model, is_core, deadline
        self._formulation, self._n_boxes, self._traits = formulation, n_boxes, traits_of(formulation)
        self.has_own_decode = self._traits.has_own_decode
        self._name, self._stated = type(base_of(formulation)).__name__, _stated(formulation, problem)
        loss_offset = 0.0 if self._stated is problem else problem.loss_offset  # type: ignore[attr-defined]
        self._is_built_in = hasattr(model, "as_built")
        if self._is_built_in:
            own = model.as_built.components
            check_none_replaced(model, {name: each for name, each in own.items() if each.ctype is pyo.Var})
        if is_core:
            model.del_component(GUARD)
        try:
            compiled = compile_model(model, self._stated, loss_offset)
        except ValueError as error:
            raise InputError(f"{self._name} cannot be solved: {' '.join(str(error).split())}") from error
        self.program, self.scale, self.tolerance = compiled.program, compiled.scale, compiled.tolerance
        self.denominator = compiled.denominator
        """If there is one, the loss is the program's value over this."""
        bound = self.program.least_value / self.scale if self.denominator is None else -math.inf
        self.min_loss = None if math.isinf(bound) else 0.0 if abs(bound) < self.tolerance / 10 else bound

        # A variable that is fixed, or in no constraint, is not in the program, but its bounds still hold.
        self.columns, self.constraints = compiled.columns, compiled.constraints
        self._needs, self._solver = compiled.needs, cast("Solver | None", None)
        self.others = _other_variables(model, self.columns)
        self._other_bounds = variable_bounds(self.others)
        defaults = np.clip([variable.value or 0.0 for variable in self.others], *self._other_bounds)
        self._other_defaults = defaults.tolist()
        # Each is a new object, so that `is` tells whether `encode` has replaced it.
        self._initial_values = [None if v.value is None else float(v.value) + 0.0 for v in self.columns]

        if is_core:
            mentioned = [*self.columns, *self.others]
            model.mentions_inside = any(each.parent_component() is model.inside for each in mentioned)
            for each in mentioned:
                if (name := each.parent_component().local_name) in FACE_NAMES and not is_added(model, each):
                    model.placed.add((name, *each.index()))

        (self._objective,) = self.model.component_data_objects(pyo.Objective, active=True)
        self.maximises = self._objective.sense == pyo.maximize
        if self._traits.has_guaranteed_names and not self._traits.is_standard:
            self.has_own_objective = self._objective.expr is not getattr(self.model, "loss", None)
            self.constrains_faces = self._mentions_faces()
        if self._traits.counts_errors_its_own_way:
            # Its objective has the problem's large constant, so a gap is still a share of the loss.
            self.has_own_objective, self.maximises = True, self.maximises and self.has_own_objective

    def admit(self, solver: Solver | None) -> list[str]:
        """Raise `InputError` unless the solver can take this model. Returns notes on what it ignores."""
        self._solver = solver
        for capability, cause in self._needs.items():
            if solver and not getattr(solver.capabilities, capability):
                raise InputError(f"{cause}, which needs a solver such as {' or '.join(_able(capability))}")
        if self.program.priorities is None or solver is None or solver.capabilities.priorities:
            return []
        return [f"The branching priorities are not used; {' and '.join(_able('priorities'))} would use them."]

    @property
    def big_m_constraint(self) -> str | None:
        """The name of a user's constraint whose coefficients are too far apart for a solver's proof."""
        found = (self.constraints[row] for row in big_m_rows(self.program))
        return next((row.name for row in found if not self._is_built_in or is_added(self.model, row)), None)

    @cached_property
    def is_added_row(self) -> Flags:
        """For each row of a built-in model's program, whether it is the user's."""
        return np.array([is_added(self.model, each) for each in self.constraints], dtype=bool)

    def completed(self, directions: Directions | None) -> BuiltModel:
        """The whole model of a core. The core shares its variables, and can still evaluate boxes."""
        if not self.is_core:
            return self
        # `encode` overwrites the value of a variable that the user fixed.
        self._assign(self._initial_values)
        formulation = stopping_at_core(self._formulation, False)
        with PauseGC():
            add_geometry(base_of(formulation), self.model, directions)
        return BuiltModel(formulation, self.model, self.problem, self._n_boxes, self._deadline, is_core=False)

    def linearised(self, ratio: float) -> BuiltModel:
        """The same model, with a loss that is below 0 exactly where its ratio is below this one."""
        assert self.denominator is not None
        other = copy.copy(self)
        other.program = self.denominator.linearised(self.program, ratio * self.scale)
        other.denominator, other.maximises = None, False
        other.tolerance = self.tolerance * self.denominator.least
        return other

    def loss_at(self, point: Vector) -> float:
        """Infinite where a ratio is undefined."""
        divisor = 1.0 if self.denominator is None else self.denominator.value(point)
        return self.program.value(point) / self.scale / divisor if divisor > 0 else math.inf

    @property
    def has_added_constraints(self) -> bool:
        """Whether a user's code added a constraint to a built-in model, or fixed one of its variables."""
        if not self._is_built_in:
            return False
        fixed = (each for each in self.others if each.fixed and not is_added(self.model, each))
        # The rows of kept rules are fixed as covered by the model itself.
        kept = self.model.covered if self._stated.requirements.keep else None
        has_fixed = any(each.parent_component() is not kept for each in fixed)
        return has_fixed or bool(self.program.ordered_sets or self.is_added_row.any())

    def evaluate(self, boxes: Boxes) -> Evaluation:
        plain = super().evaluate(boxes)
        if self._fitted(boxes) is None:
            return Evaluation(plain.loss, False)
        point, is_feasible = self.encode(boxes)
        loss = self._least_rounded(self.loss_at(point), plain.loss)
        return Evaluation(loss, plain.is_feasible and is_feasible and loss < math.inf)

    def _fitted(self, boxes: Boxes) -> Boxes | None:
        """A model may have only as many boxes as the cap has conditions.

        More boxes break the cap, which gives None, or include one with no condition, which is as good alone.
        """
        room = len(self.model.boxes) if self._is_built_in or self._traits.is_standard else math.inf
        if useful_boxes(self._stated, boxes.n_boxes) <= room < boxes.n_boxes:
            return None if all(boxes) else boxes.with_boxes([[]])
        return boxes

    def is_no_worse(self, boxes: Boxes, than: Candidate) -> bool:
        columns = getattr(self.model, "derived", None) if self._traits.has_guaranteed_names else None
        return not (columns and is_miscounted(columns, boxes)) and super().is_no_worse(boxes, than)

    def with_faces_on_values(self, boxes: Boxes) -> Boxes:
        return self.decode(self.encode(boxes)[0]) or boxes

    def encode(self, boxes: Boxes) -> tuple[Vector, bool]:
        """The point for these boxes, and whether the model allows it."""
        if (fitted := self._fitted(boxes)) is None:
            return np.zeros(len(self.columns)), False
        with pyomo_lock(self._deadline):
            self._assign(self._initial_values)
            with reporting_errors(f"{self._name}.encode"):
                self._formulation.encode(self.model, self._stated, fitted)
            values = [variable.value for variable in self.columns]
            others = np.array([variable.value for variable in self.others], dtype=np.float64)
        point = np.array(values, dtype=np.float64)
        if self._traits.has_guaranteed_names:
            # What the built-in `encode` did not touch is the user's own, whatever it was initialised to.
            point[list(map(operator.is_, values, self._initial_values))] = np.nan
        tolerance = ROUNDING
        if np.isnan(point).any():
            point = self._complete(point, boxes)
            tolerance = ROUNDING if self.program.is_linear else _NONLINEAR_TOLERANCE
        lower, upper = self._other_bounds
        violates_bounds = ((others < lower - ROUNDING) | (others > upper + ROUNDING)).any()
        return point, not violates_bounds and self.program.is_feasible(point, tolerance)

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
        if self.denominator is not None:
            raise InputError("the objective is a ratio, solved as several models, so none can be written")
        kind = suffix.lower().removeprefix(".")
        settings = {"symbolic_solver_labels": True}
        if kind == "mps":
            # Not every reader knows the section that gives the sense, so the file always minimises.
            settings["skip_objective_sense"] = True
        negated = replacing(self.model, [self._objective], "minus_objective", [-self._objective.expr])
        is_negated = kind == "mps" and self._objective.sense == pyo.maximize
        with pyomo_lock(self._deadline), negated if is_negated else nullcontext():
            _, symbols = self.model.write(str(path), format=_FORMATS[kind], io_options=settings)
        self._written_names = self.model.solutions.symbol_map[symbols].byObject

    def start_text(self, point: Vector) -> str:
        """A point under the names in the model that was written, one variable on each line."""
        values = dict(zip(map(id, self.columns), point.tolist(), strict=True))
        lines = (f"{name} {values[key]:.17g}\n" for key, name in self._written_names.items() if key in values)
        return "".join(lines)

    def _mentions_faces(self) -> bool:
        """Whether the objective, or a constraint of the user's, has a variable that places a face."""
        if not self._is_built_in:
            return False
        if hasattr(self.model, "placed"):
            return len(self.model.placed) > 0
        program = self.program
        if not program.is_linear:
            return True
        of_nonzero = np.repeat(np.arange(program.n_variables), np.diff(program.column_starts))
        mentioned = np.union1d(of_nonzero[self.is_added_row[program.rows]], np.flatnonzero(program.cost))
        variables = [self.columns[position] for position in mentioned]
        variables += [each for each in self.others if each.fixed]
        names = (*FACE_NAMES, *base_of(self._formulation)._face_variables)
        return any(each.parent_component().local_name in names for each in variables)

    def _complete(self, partial: Vector, boxes: Boxes) -> Vector:
        """Fill in the unset variables. Raises `InputError` if the completed point describes other boxes."""
        solver = None if self.program.is_linear else self._solver or find_solver(_able(*self._needs)[0])
        point = complete(self.program, partial, solver)
        if not self._traits.has_guaranteed_names and (decoded := self.decode(point)) is not None:
            given, found = (flagged_rows(self.problem, each) for each in (boxes, decoded))
            # Shrinking a box to its positives may drop negatives.
            if (found & ~given).any() or (given & ~found & self.problem.y & (self.problem.weights > 0)).any():
                unset = self.columns[int(np.isnan(partial).argmax())].name
                raise InputError(
                    f"{self._name}.encode gives {unset} no value; it must set all that decides the boxes"
                )
        return point

    def _assign(self, column_values: Sequence[float | None]) -> None:
        for variables, values in ((self.columns, column_values), (self.others, self._other_defaults)):
            for variable, value in zip(variables, values, strict=True):
                variable.set_value(value, skip_validation=True)


def _able(*capabilities: str) -> list[str]:
    """The built-in solvers that have them all."""
    adapters = (kind() for kind in ADAPTERS.values())
    return [each.name for each in adapters if all(getattr(each.capabilities, name) for name in capabilities)]


def _other_variables(model: Any, columns: list[Any]) -> list[Any]:
    """Those outside the program. A core's `inside` and faces count only if a user limited them."""
    in_program, ends = set(map(id, columns)), getattr(model, "face_bounds", None)
    found = []
    for kind in model.component_objects(pyo.Var):
        members = [each for each in kind.values() if id(each) not in in_program]
        if ends is not None and kind is model.inside:
            members = [each for each in members if each.fixed or each.lb or each.ub != 1]
        elif ends is not None and kind.name in FACE_NAMES:
            members = [v for v in members if v.fixed or v.bounds != ends[kind.name, v.index()[1]]]
        found += members
    return found
