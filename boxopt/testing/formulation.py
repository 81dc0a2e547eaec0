"""`check_formulation`: its seeded problems, and its checks. A loss of infinity stands for "not allowed"."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import combinations, islice
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from pyomo.common.errors import InfeasibleConstraintException
from pyomo.util.infeasible import find_infeasible_constraints

from boxopt.boxes import Boxes
from boxopt.conditions import Box
from boxopt.errors import BoxoptError, InputError, checked_count
from boxopt.formulations.contract import Extended, Extension, Formulation, base_of, find_extensions, traits_of
from boxopt.formulations.lookup import find_formulation
from boxopt.problem import Problem, flagged_rows, with_basic_conditions
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.plugins import reporting_errors
from boxopt.solvers.contract import LinearProgram, Task, Vector
from boxopt.solvers.highs import Highs
from boxopt.solvers.process import run_here
from boxopt.solving.additions import read_additions
from boxopt.solving.built_model import BuiltModel, build_model
from boxopt.testing.oracle import brute_force, conditions_on

_ROUND_TRIPS = 12
# Evaluating through `encode` is slow, and a feasible point can beat the optimum only if the solver erred.
_MAX_ENCODED = 30
_MAX_RANKED, _MAX_ALLOWED = 300, 3
_RELATIVE_ERROR = 1e-5
_SOLVER_SECONDS = 60
_STATE_ADVICE = "store what encode and decode need on the model"
# What a problem may have beyond plain numbers, and a formulation may declare unsupported.
ASPECTS = ("weights", "costs", "categories", "missing", "requirements")
MAX_MODELS = 3000
_MAX_PAIRS = 500_000
_REQUIREMENTS: tuple[dict[str, Any], ...] = (
    {"min_recall": 1.0, "negative_weight": 3.0},
    {"min_precision": 0.9, "negative_weight": 0.1},
    {"max_false_alarms": 1, "negative_weight": 0.1},
    {"max_conditions": 1},
    {"only_above": ["x0"]},
    {"only_below": ["x0"]},
    {"max_flagged": 3},
)

Loss = Literal["problem", "encode"] | Callable[[Problem, Boxes], float | None]


class Case(NamedTuple):
    name: str
    problem: Problem
    n_boxes: int


def check_formulation(
    formulation: str | Formulation | type[Formulation],
    problems: Problem | Iterable[Problem] | None = None,
    *,
    boxes: int = 2,
    loss: Loss | Literal["auto"] = "auto",
    unsupported: Collection[str] = (),
    seed: int = 0,
    extend: Extension | str | Iterable[Extension | str] = (),
) -> None:
    """Test a formulation against enumeration on small problems.

    It checks the contract, that no state is kept, that boxes survive `encode` and `decode`, and that the
    solver's optimum decodes to boxes of that value, which no enumerated model beats.

    Parameters
    ----------
    formulation : Formulation, type or str
        An instance, a class, the name of a built-in formulation, or ``"FILE.py:Name"``.
    problems : Problem or iterable of Problem, optional
        Your own, small enough to enumerate: about 20 rows and 2 or 3 features. By default, seeded ones with
        the features x0 and x1, ties, duplicates, and whatever is not `unsupported`.
    boxes : int, default 2
        Models are built for 1 up to this many boxes.
    loss : {"auto", "problem", "encode"} or callable, default "auto"
        What the model is meant to minimise. "problem" is the problem's own loss. A function
        ``loss(problem, boxes)`` gives yours, or None for boxes that your constraints forbid. "encode" trusts
        the model for both, and so cannot tell a constraint that is too tight from one that is intended.
        "auto" is "encode" for what extends `Ladder` or `Paper`, and otherwise "problem".
    unsupported : collection of str, optional
        What `build` refuses with `InputError`: any of "weights", "costs", "categories", "missing" and
        "requirements". To ignore one silently is a failure.
    seed : int, default 0
        Seeds the problems and the models that are tried on them.
    extend : function, "FILE.py:name" or a list of them, optional
        What ``solve(extend=...)`` would add to the formulation's model.

    Raises
    ------
    AssertionError
        If the formulation is wrong. The message gives the cause, and the problem that shows it.

    Examples
    --------
    >>> from boxopt import Problem
    >>> from boxopt.formulations import Ladder
    >>> from boxopt.testing import check_formulation
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0])
    >>> check_formulation(Ladder(), problem, boxes=1)
    """
    sizes = range(1, checked_count("the number of boxes", boxes, minimum=1) + 1)
    seed = checked_count("the seed", seed)
    unsupported = [unsupported] if isinstance(unsupported, str) else list(unsupported)
    if unknown := [aspect for aspect in unsupported if aspect not in ASPECTS]:
        raise InputError(f"unsupported takes {', '.join(ASPECTS)}, not {unknown[0]!r}")
    if not (callable(loss) or loss in ("auto", "problem", "encode")):
        raise InputError(f'loss must be "auto", "problem", "encode" or a function, not {loss!r}')
    if problems is None:
        # Plain problems, each aspect alone so that a failure names its cause, and then all of them together.
        aspects = tuple(aspect for aspect in ASPECTS if aspect not in unsupported)
        mixes = [(), *((aspect,) for aspect in aspects), aspects]
        cases = [case for size in sizes for mix in mixes for case in cases_with(mix, size, seed)]
        refused = [case for aspect in unsupported for case in cases_with((aspect,), 1, seed)]
    else:
        listed = list(problems) if isinstance(problems, Iterable) else [problems]
        if not listed or not all(isinstance(problem, Problem) for problem in listed):
            raise InputError("problems must be a boxopt.Problem, or a list of at least one")
        cases = [Case(f"your problem {n}", each, size) for size in sizes for n, each in enumerate(listed, 1)]
        refused = []
    try:
        chosen = find_formulation(formulation)
    except InputError as error:
        raise AssertionError(str(error)) from error
    if functions := find_extensions(extend):
        chosen = Extended(chosen, functions)
    traits = traits_of(chosen)
    if problems is None and traits.has_all_conditions:
        cases += cases_with_all_conditions(unsupported)
    if not traits.has_all_conditions:
        cases = [case._replace(problem=with_basic_conditions(case.problem)) for case in cases]
    if loss == "auto":
        is_extended = functions or (traits.has_guaranteed_names and not traits.is_standard)
        loss = "encode" if is_extended or traits.counts_errors_its_own_way else "problem"

    is_solved = False
    # Another case is built in the middle of each check, to expose any state that the formulation keeps.
    for case, other in zip(cases, [*cases[1:], cases[0]], strict=True):
        is_solved |= CaseChecker(chosen, case, loss, seed).run(other)
    if not is_solved:
        raise AssertionError(f"{label(chosen)} is infeasible on every problem, so nothing was checked")
    for case in refused:
        CaseChecker(chosen, case, loss, seed).check_refused()


class CaseChecker:
    """Runs the checks, and raises `AssertionError` at the first that fails."""

    def __init__(self, formulation: Formulation, case: Case, loss: Loss, seed: int) -> None:
        self.formulation, self.case, self.problem, self.loss = formulation, case, case.problem, loss
        self.rng = np.random.default_rng(seed)
        self.built: BuiltModel | None = None
        self.loss_hint = ". If it is meant to solve another problem, pass loss=" if loss == "problem" else ""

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
            if not callable(self.loss):
                models = [*models[:_MAX_ENCODED], *self.best_allowed(models)]
            is_solved = self.check_optimum(min(models, key=self.true_loss))
        self.check_attributes(attributes)
        return is_solved

    def check_refused(self) -> None:
        try:
            self.formulation.build(self.problem, self.case.n_boxes)
            outcome = "it built a model, whose optimum would be reported as proved"
        except BoxoptError:
            return
        except Exception as error:
            outcome = f"it raised {type(error).__name__}: {error}"
        self.fail(f"must raise InputError from build for what is unsupported, but {outcome}")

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
        except InfeasibleConstraintException:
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

    def attributes(self) -> set[tuple[str, int, str]]:
        found = getattr(self.formulation, "__dict__", {})
        return {(name, id(value), repr(value)) for name, value in found.items()}

    def check_attributes(self, before: set[tuple[str, int, str]]) -> None:
        if changed := before ^ self.attributes():
            self.fail(f"keeps state: it changed self.{min(changed)[0]}; {_STATE_ADVICE}")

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
        before, after = flagged_rows(self.problem, boxes), flagged_rows(self.problem, decoded)
        lost = np.flatnonzero((before != after) & (after != self.problem.y) & (self.problem.weights > 0))
        # A row within a margin counts as an error already, so it may change sides.
        if len(lost) and not getattr(base_of(self.formulation), "margin", 0):
            self.fail(f"fails a round trip: {trip}, which is wrong on row {lost[0]}")
        value, loss = built.loss_at(point), self.true_loss(decoded)
        if self.exceeds(loss, value):
            self.fail(f"fails a round trip: {trip}, valued at {value:g}, but {self.describe_loss(decoded)}")

    def check_encodes(self, boxes: Boxes) -> None:
        if self.exceeds(self.encoded_loss(boxes), loss := self.true_loss(boxes)):
            self.fail(
                f"has a wrong encode, or cuts off a model: {boxes!r} has a loss of {loss:g}, but "
                f"{self.describe_encoded(boxes)}{self.loss_hint}"
            )

    def check_optimum(self, best: Boxes) -> bool:
        built, best_loss = self.built, self.true_loss(best)
        point = None if built is None else optimal_point(built)
        value = math.inf if built is None or point is None else built.loss_at(point)
        if self.exceeds(value, best_loss):
            found = "the model is infeasible" if point is None else f"the model's optimum is {value:g}"
            self.fail(
                f"cuts off the optimum: {found}, but {best!r} has a loss of {best_loss:g}{self.loss_hint}"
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
                f"{self.loss_hint}"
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
        if self.loss == "encode":
            return self.describe_encoded(boxes)
        loss = self.true_loss(boxes)
        return "your loss forbids those boxes" if math.isinf(loss) else f"their loss is {loss:g}"

    def describe_encoded(self, boxes: Boxes) -> str:
        if (value := self.encoded_loss(boxes)) < math.inf:
            return f"once encoded those boxes are valued at {value:g}"
        model = self.formulation.build(self.problem, self.case.n_boxes)
        self.formulation.encode(model, self.problem, boxes)
        for row, body, _ in find_infeasible_constraints(model, tol=1e-9):
            if body is not None:
                return f"once encoded those boxes break the constraint {row.name}"
        return "once encoded those boxes break a constraint, or a variable's bounds or domain"

    @contextmanager
    def reporting(self, fault: str) -> Iterator[None]:
        try:
            yield
        except BoxoptError as error:
            self.fail(f"{fault}: {error}")

    def fail(self, fault: str) -> NoReturn:
        raise AssertionError(f"{label(self.formulation)} {fault}.\n\n{describe(self.case)}")


def label(formulation: Formulation) -> str:
    """The formulation's class, and the functions that extend it."""
    name, extensions = type(base_of(formulation)).__name__, traits_of(formulation).extensions
    return f"{name} with {', '.join(extensions)}" if extensions else name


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
    try:
        # With 0 threads it takes whatever number an earlier run in this process has fixed.
        run = run_here(Highs(), Task(program, seconds=_SOLVER_SECONDS, threads=0))
    except RuntimeError as error:
        raise BoxoptError(f"HiGHS found no optimum, as {error}") from error
    if run.ending not in ("finished", "infeasible"):
        raise BoxoptError(f"HiGHS found no optimum of this small problem in {_SOLVER_SECONDS} s")
    return run.point if run.ending == "finished" else None


def cases_with(aspects: tuple[str, ...], n_boxes: int, seed: int) -> Iterator[Case]:
    count = len(_REQUIREMENTS) if aspects == ("requirements",) else 2
    for number in range(count):
        rng = np.random.default_rng([seed, n_boxes, number, *map(ASPECTS.index, aspects), len(aspects)])
        requirements = _REQUIREMENTS[number if count > 2 else rng.integers(len(_REQUIREMENTS))]
        settings = requirements if "requirements" in aspects else {}
        name = f"a problem with {', '.join(aspects)}" if aspects else "a plain problem"
        yield Case(name, _problem(rng, aspects, n_boxes, settings), n_boxes)


def cases_with_all_conditions(unsupported: Collection[str]) -> Iterator[Case]:
    """Problems whose best rule is one condition that only ``condition_types="all"`` has."""
    shops = [f"s{number // 2}" for number in range(140)]
    sizes = pd.Categorical(list("SSMMMMLL"), list("SML"), ordered=True)
    # The column, the positives, and the aspects that a formulation must support.
    planted: dict[str, tuple[Any, Any, set[str]]] = {
        "the rarest of 71 levels to exclude": ([*shops, "outlet"], [1] * 140 + [0], set()),
        "a middle level to exclude": (sizes, sizes != "M", set()),
        "text with blanks": ([*"abcd", *[None] * 4], [1] * 4 + [0] * 4, {"missing"}),
    }
    for name, (column, y, aspects) in planted.items():
        if {"categories", "requirements", *aspects}.isdisjoint(unsupported):
            X = pd.DataFrame({"x0": np.arange(len(y)) % 2, "x1": column})
            problem = Problem(X, y, negative_weight=1, max_conditions=1, condition_types="all")
            yield Case(f"a problem with {name}", problem, 1)


def _problem(
    rng: np.random.Generator, aspects: Collection[str], n_boxes: int, requirements: dict[str, Any]
) -> Problem:
    """A problem with many ties. Its last two rows repeat others, one of them with the opposite label."""
    n_rows, n_values = (14, 5) if n_boxes == 1 else (11, 3)
    X = pd.DataFrame(
        {"x0": rng.integers(n_values, size=n_rows) - 1.5, "x1": rng.integers(n_values, size=n_rows) * 100.0}
    )
    if "categories" in aspects:
        X["x1"] = pd.Categorical(rng.choice(list("abc"), n_rows))
    if "missing" in aspects:
        X.iloc[[2, 6], 0] = X.iloc[[3, 7], 1] = np.nan
    X = X.iloc[[*range(n_rows - 2), 0, 1]].reset_index(drop=True)
    y = np.isin(np.arange(n_rows), [0, 1, 2, 3, n_rows - 2]).astype(int)
    settings: dict[str, Any] = {"negative_weight": ["balanced", 0.4, 1.0][rng.integers(3)]}
    if "weights" in aspects:
        settings["sample_weight"] = rng.uniform(0.3, 3, n_rows).round(1)
        settings["sample_weight"][rng.integers(n_rows)] = 0
    if "costs" in aspects:
        settings |= {"box_cost": rng.choice([0.3, 0.7]), "condition_cost": rng.choice([0.15, 0.35])}
    return Problem(X, y, positive=1, **settings | requirements)


def candidate_models(problem: Problem, n_boxes: int, rng: np.random.Generator) -> list[Boxes]:
    """Every union of distinct boxes; where one size has more than `MAX_MODELS` of them, a sample."""
    boxes = _distinct_boxes(problem)
    unions: list[tuple[Box, ...]] = [(), *((box,) for box in boxes)]
    for size in range(2, n_boxes + 1):
        if math.comb(len(boxes), size) <= MAX_MODELS:
            unions += combinations(boxes, size)
        else:
            draws = (rng.choice(len(boxes), size, replace=False) for _ in range(MAX_MODELS))
            unions += (tuple(boxes[position] for position in draw) for draw in draws)
    return [problem.make_boxes(union) for union in unions]


def _distinct_boxes(problem: Problem) -> list[Box]:
    """For each set of rows and set of features, a box with the fewest conditions."""
    boxes: list[tuple[Box, Any]] = [((), np.ones(problem.n_rows, dtype=bool))]
    most = problem.requirements.max_conditions or math.inf
    for j, feature in enumerate(problem.features):
        conditions = [
            (part, part.holds(feature, problem.X[:, j])) for part in conditions_on(problem, j, most)
        ]
        if len(boxes) * len(conditions) > _MAX_PAIRS:
            raise InputError(f"{problem} is too large to enumerate; use about 20 rows and 2 or 3 features")
        longer = [((*box, part), rows & holds) for box, rows in boxes for part, holds in conditions]
        shortest: dict[Any, tuple[Box, Any]] = {}
        for box, rows in sorted(longer, key=lambda each: sum(part.n_conditions for part in each[0])):
            shortest.setdefault((rows.tobytes(), *(part.feature for part in box)), (box, rows))
        boxes += [(box, rows) for box, rows in shortest.values() if rows.any()]
    return [box for box, _ in boxes]


def describe(case: Case) -> str:
    """The case's settings and table, from which a user can reproduce it."""
    problem = case.problem
    table = pd.DataFrame(problem.X, columns=[feature.name for feature in problem.features])
    for feature in problem.features:
        if feature.kind == "category":
            table[feature.name] = table[feature.name].map(dict(enumerate(feature.levels)))
    table = pd.concat([table, pd.DataFrame({"y": problem.y * 1, "weight": problem.weights})], axis=1)
    requirements = [
        f"{name}={sorted(value) if isinstance(value, frozenset) else value}"
        for name, value in vars(problem.requirements).items()
        if value not in (None, frozenset(), ())
    ]
    settings = ", ".join([f"n_boxes={case.n_boxes}", *requirements])
    return f"Found on {case.name}: {problem}, {settings}\n{table.to_string(max_rows=30)}"
