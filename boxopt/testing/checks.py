"""Every check of one formulation on one problem. A loss of infinity stands for "not allowed"."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NoReturn

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError
from boxopt.formulations import Formulation
from boxopt.formulations.contract import Extended, traits_of
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.plugins import reporting_errors
from boxopt.solvers.contract import Task
from boxopt.solvers.highs import Highs
from boxopt.solvers.program import LinearProgram, Vector
from boxopt.solving.additions import read_additions
from boxopt.solving.built_model import BuiltModel, TriviallyInfeasibleError, build_model
from boxopt.solving.compiling import LastPoint
from boxopt.testing.cases import Case, Loss, candidate_models, describe
from boxopt.testing.oracle import brute_force

_ROUND_TRIPS = 12
# Evaluating through `encode` is slow, and a feasible point can beat the optimum only if the solver erred.
_MAX_ENCODED = 30
_MAX_RANKED, _MAX_ALLOWED = 300, 3
_RELATIVE_ERROR = 1e-5
_SOLVER_SECONDS = 60
_STATE_ADVICE = "store what encode and decode need on the model"


class CaseChecker:
    """Runs the checks, and raises `AssertionError` at the first that fails."""

    def __init__(self, formulation: Formulation, case: Case, loss: Loss, seed: int) -> None:
        self.formulation, self.case, self.problem, self.loss = formulation, case, case.problem, loss
        self.rng = np.random.default_rng(seed)
        self.built: BuiltModel | None = None

    def run(self, other: Case) -> bool:
        """Run every check, and return whether the model had a solution. `other` is built in between."""
        models = candidate_models(self.problem, self.case.n_boxes, self.rng)
        plain_best = [] if callable(self.loss) else [brute_force(self.problem, self.case.n_boxes)]
        shuffled = [models[position] for position in 1 + self.rng.permutation(len(models) - 1)]
        models = [*filter(None, plain_best), models[0], *shuffled]
        attributes = self.attributes()
        with self.reporting("breaks the contract"):
            if traits_of(self.formulation).has_guaranteed_names:
                # `solve` runs a subclass on a copy, which would hide any state that it keeps.
                with reporting_errors(f"{label(self.formulation)}.build"):
                    self.formulation.build(self.problem, self.case.n_boxes)
            self.built = self.build(self.case)
            self.check_attributes(attributes)
            if self.built is not None:
                self.check_stateless(self.built, models[0], other)
                for boxes in models[:_ROUND_TRIPS]:
                    self.check_round_trip(self.built, boxes)
            candidates = (
                models if callable(self.loss) else [*models[:_MAX_ENCODED], *self.best_allowed(models)]
            )
            is_solved = self.check_optimum(min(candidates, key=self.true_loss))
        self.check_attributes(attributes)
        return is_solved

    def best_allowed(self, models: list[Boxes]) -> list[Boxes]:
        """The models of least plain loss that the model allows. An invalid reduction hides one of these."""
        if self.loss != "encode":
            return []
        ranked = sorted(models, key=lambda boxes: self.problem.score(boxes).loss)[:_MAX_RANKED]
        return list(islice((boxes for boxes in ranked if self.true_loss(boxes) < math.inf), _MAX_ALLOWED))

    def build(self, case: Case) -> BuiltModel | None:
        try:
            built = build_model(self.formulation, case.problem, case.n_boxes, Deadline.after(None))
            built.admit(Highs())
            return built.completed(read_additions(built).directions)
        except TriviallyInfeasibleError:
            return None

    def encoded_loss(self, boxes: Boxes) -> float:
        if self.built is None:
            return math.inf
        loss, is_allowed = self.built.evaluate(boxes)
        return loss if is_allowed else math.inf

    def true_loss(self, boxes: Boxes) -> float:
        if self.problem.broken_requirements(boxes):
            return math.inf
        if callable(self.loss):
            loss = self.loss(self.problem, boxes)
            return math.inf if loss is None else float(loss)
        return self.problem.score(boxes).loss if self.loss == "problem" else self.encoded_loss(boxes)

    def attributes(self) -> dict[str, tuple[int, str]]:
        found = getattr(self.formulation, "__dict__", {})
        return {name: (id(value), repr(value)) for name, value in found.items()}

    def check_attributes(self, before: dict[str, tuple[int, str]]) -> None:
        if changed := sorted({name for name, _ in before.items() ^ self.attributes().items()}):
            self.fail(f"keeps state: it changed self.{changed[0]}; {_STATE_ADVICE}")

    def check_stateless(self, built: BuiltModel, boxes: Boxes, other: Case) -> None:
        def behaviour(model: BuiltModel) -> object:
            point, is_feasible = model.encode(boxes)
            decoded = model.decode(point) if is_feasible else None
            return model.program.n_nonzeros, model.program.cost.tobytes(), point.tobytes(), decoded

        first = behaviour(built)
        self.build(other._replace(n_boxes=self.case.n_boxes % 2 + 1))
        with self.reporting("keeps state: it fails once another model has been built"):
            if behaviour(built) != first:
                self.fail(f"keeps state: building another model changed encode or decode; {_STATE_ADVICE}")
            again = self.build(self.case)
            if again is None or behaviour(again) != first:
                self.fail("keeps state: building the same problem twice gave different models")

    def check_round_trip(self, built: BuiltModel, boxes: Boxes) -> None:
        """Shrinking a box to its positives is allowed, so the boxes may come back better, never worse."""
        if self.loss == "problem":
            self.check_encodes(boxes)
        point, is_feasible = built.encode(boxes)
        decoded = built.decode(point) if is_feasible else None
        if decoded is None:
            return
        trip = f"encode then decode turns {boxes!r} into {decoded!r}"
        problem = self.problem
        was_right, is_right = (problem.contains(each).any(axis=0) == problem.y for each in (boxes, decoded))
        lost = np.flatnonzero(was_right & ~is_right & (problem.weights > 0))
        # A row within a margin counts as an error already, so it may change sides.
        if len(lost) and not getattr(self.formulation, "margin", 0):
            self.fail(f"fails a round trip: {trip}, which is wrong on row {lost[0]}")
        value, loss = built.loss_at(point), self.true_loss(decoded)
        if self.exceeds(loss, value):
            self.fail(f"fails a round trip: {trip}, valued at {value:g}, but {self.describe_loss(decoded)}")

    def check_encodes(self, boxes: Boxes) -> None:
        loss, value = self.true_loss(boxes), self.encoded_loss(boxes)
        if self.exceeds(value, loss):
            found = (
                f"breaks {self.violated_constraint(boxes)}"
                if math.isinf(value)
                else f"is valued at {value:g}"
            )
            self.fail(
                f"has a wrong encode, or cuts off a model: {boxes!r} has a loss of {loss:g}, but once "
                f"encoded it {found}{self.loss_hint()}"
            )

    def check_optimum(self, best: Boxes) -> bool:
        built, best_loss = self.built, self.true_loss(best)
        point = None if built is None else optimal_point(built)
        value = math.inf if built is None or point is None else built.loss_at(point)
        if self.exceeds(value, best_loss):
            found = "the model is infeasible" if point is None else f"the model's optimum is {value:g}"
            self.fail(
                f"cuts off the optimum: {found}, but {best!r} has a loss of {best_loss:g}{self.loss_hint()}"
            )
        if built is None or point is None:
            return False
        decoded = built.decode(point)
        if decoded is None:
            self.fail("is numerically unsafe: the solver's optimum does not meet the model's constraints")
        loss = self.true_loss(decoded)
        if self.exceeds(loss, value) or self.exceeds(value, loss):
            self.fail(
                f"misprices its optimum: the solver's value is {value:g} and decodes to {decoded!r}, but "
                f"{self.describe_loss(decoded)}. Either encode or decode is wrong, a constraint is "
                f"missing, or one leans on `covered` in a direction in which it is not sound"
                f"{self.loss_hint()}"
            )
        for boxes in (decoded, best):
            self.check_encodes(boxes)
        return True

    def exceeds(self, one: float, other: float) -> bool:
        if math.isinf(other):
            return False
        tolerance = self.built.tolerance if self.built else self.problem.tolerance
        return one > other + 10 * tolerance + _RELATIVE_ERROR * abs(other)

    def describe_loss(self, boxes: Boxes) -> str:
        if broken := self.problem.broken_requirements(boxes):
            return f"those boxes break the requirement {broken[0]}"
        loss = self.true_loss(boxes)
        if self.loss != "encode":
            return "your loss forbids those boxes" if math.isinf(loss) else f"their loss is {loss:g}"
        found = f"break {self.violated_constraint(boxes)}" if math.isinf(loss) else f"are valued at {loss:g}"
        return f"once encoded those boxes {found}"

    def violated_constraint(self, boxes: Boxes) -> str:
        """The first constraint that these boxes break, by its name in the model."""
        model = self.formulation.build(self.problem, self.case.n_boxes)
        self.formulation.encode(model, self.problem, boxes)
        for row in model.component_data_objects(pyo.Constraint, active=True):
            body = row(exception=False)
            if body is not None and (
                (row.has_lb() and body < row.lb - 1e-9) or (row.has_ub() and body > row.ub + 1e-9)
            ):
                return f"the constraint {row.name}"
        return "a constraint, or a variable's bounds or domain"

    def loss_hint(self) -> str:
        return ". If it is meant to solve another problem, pass loss=" if self.loss == "problem" else ""

    @contextmanager
    def reporting(self, fault: str) -> Iterator[None]:
        try:
            yield
        except BoxoptError as error:
            raise self.failure(f"{fault}: {error}") from error

    def fail(self, fault: str) -> NoReturn:
        raise self.failure(fault)

    def failure(self, fault: str) -> AssertionError:
        return AssertionError(f"{label(self.formulation)} {fault}.\n\n{describe(self.case)}")


def label(formulation: Formulation) -> str:
    """The formulation's class, and the functions that extend it."""
    if isinstance(formulation, Extended):
        return f"{label(formulation.base)} with {', '.join(traits_of(formulation).extensions)}"
    return type(formulation).__name__


def optimal_point(built: BuiltModel) -> Vector | None:
    """For a ratio, by Dinkelbach's iteration."""
    point = _optimal_point(built.program)
    while point is not None and built.denominator and (loss := built.loss_at(point)) < math.inf:
        better = _optimal_point(built.linearised(loss).program)
        if better is None or built.loss_at(better) >= loss - built.tolerance:
            break
        point = better
    return point


def _optimal_point(program: LinearProgram) -> Vector | None:
    """Solve with HiGHS and no warm start. It runs in this process, which is faster for many tiny models."""
    monitor = LastPoint()
    try:
        # With 0 threads it takes whatever number an earlier run in this process has fixed.
        ending = Highs().run(Task(program, seconds=_SOLVER_SECONDS, threads=0), monitor)
    except RuntimeError as error:
        raise BoxoptError(f"HiGHS found no optimum, as {error}") from error
    if ending not in ("finished", "infeasible"):
        raise BoxoptError(f"HiGHS found no optimum of this small problem in {_SOLVER_SECONDS} s")
    return monitor.point if ending == "finished" else None
