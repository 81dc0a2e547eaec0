"""Reading what a user's code added to the core of a built-in model.

The signs tell which reductions stay valid. The searches have no Pyomo model, so they get the additions as
`SideConstraints`, if each is on the rows flagged, on the structure alone, or on each box alike.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array, vstack

from boxopt.features import Flags, Floats
from boxopt.formulations.core import condition, conditions_of_box, is_added, is_intact, variables_of_box
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING, LinearTerms
from boxopt.search.columns import Columns, Side
from boxopt.search.evaluator import Directions, Evaluator, SideConstraints, Structure
from boxopt.solving.built_model import BuiltModel
from boxopt.solving.compiling import variable_bounds

# Each limit takes an array as long as the table, and slows every step of a search.
MAX_LIMITS = 24
_MAX_STRUCTURE_CELLS = 10_000_000
# Boxes that are told apart are priced in every order. The search by conditions has sets for only so many.
_MAX_ORDERED_BOXES, _MAX_BOXES = 6, 32
# Sums of coefficients differ by about this share when they are added in another order.
SUM_ERROR = 1e-12
_SLACK = 1e-9
_MAX_KEPT_COSTS = 200_000
# The solver's tolerances are absolute, so a structure's costs are scaled to this.
_LARGEST_COST = 1e4


class Additions(NamedTuple):
    model: BuiltModel | None = None
    directions: Directions | None = None
    """For the reductions that stay valid, if any do."""
    side_constraints: SideConstraints | None = None
    obstacle: str | None = "run a Pyomo formulation"
    """What a search would have to do to honour them, if they cannot be stated as side constraints."""
    has_constraints: bool = False

    def evaluator(self, problem: Problem) -> Evaluator | None:
        """What evaluates boxes without the geometry. Side constraints do so far sooner than a core."""
        source = self.model
        if source is None or not source.is_core or source.constrains_faces:
            return None
        if self.obstacle:
            return source
        evaluator = Evaluator(problem, self.side_constraints)
        evaluator.has_own_objective, evaluator.maximises = source.has_own_objective, source.maximises
        if evaluator.side.loss or evaluator.side.structure:
            evaluator.tolerance, evaluator.min_loss = source.tolerance, source.min_loss
        return evaluator


def read_additions(built: BuiltModel) -> Additions:
    """This must come before any `encode`, which overwrites the value of a variable that the user fixed."""
    unread = Additions(built, has_constraints=built.has_added_constraints)
    if not built.is_core:
        return unread
    if not built.program.is_linear:
        return unread._replace(obstacle="honour an SOS constraint or a quadratic term")
    if not is_intact(built.model):
        changed = "run a model whose own constraints were changed"
        return Additions(built, obstacle=changed, has_constraints=True)
    if built.constrains_faces:
        return unread._replace(obstacle="honour a constraint or a price on faces")
    rows = _Rows(built)
    try:
        side, obstacle = rows.side_constraints(), unread.obstacle if built.has_own_decode else None
    except _ObstacleError as error:
        side, obstacle = None, str(error)
    directions = None if built.has_own_decode else rows.directions()
    return Additions(built, directions, None if obstacle else side, obstacle, len(rows.constants) > 1)


class _ObstacleError(Exception):
    """What the searches would have to do."""


class _Rows:
    """The loss, and then each added limit, as sums over four kinds of variable. A limit is at most 0.

    The kinds are `covered`, `inside`, the marks of each box's structure in turn, and the user's own.
    """

    def __init__(self, built: BuiltModel) -> None:
        m, program, self.problem = built.model, built.program, built.problem
        self.m, self.n_examples, self.n_boxes = m, len(m.examples), len(m.boxes)
        weights, examples = self.problem.weights, m.example_of_row
        totals = np.bincount(examples[weights > 0], weights[weights > 0], self.n_examples)
        # The examples that kept rules flag have no weight left.
        self._shares = weights / np.where(totals == 0, 1, totals)[examples]
        self.marks = variables_of_box(m, 0)
        kinds = [variable.parent_component() for variable in self.marks]
        self.is_condition = np.isin(list(map(id, self.marks)), list(map(id, conditions_of_box(m, 0))))
        self.is_level = np.array([kind is m.has_level or kind is m.has_exclusion for kind in kinds])
        self.is_side = np.array([kind is m.has_lower or kind is m.has_upper for kind in kinds])

        first_mark = self.n_examples * (1 + self.n_boxes)
        marks = [variable for k in m.boxes for variable in variables_of_box(m, k)]
        position = {id(variable): first_mark + n for n, variable in enumerate(marks)}
        first_own = first_mark + len(marks)
        self.fixed = np.reshape([each.value if each.fixed else np.nan for each in marks], (self.n_boxes, -1))
        position |= {id(variable): i for i, variable in m.covered.items()}
        # On a tall table, `is_added` is too slow to ask of each `covered`.
        self.own = [each for each in built.columns if id(each) not in position and is_added(m, each)]
        ours = [v for v in (*built.columns, *built.others) if id(v) in position or not is_added(m, v)]
        position |= {id(variable): first_own + n for n, variable in enumerate(self.own)}
        for variable in (each for each in ours if id(each) not in position):
            k, i = variable.index()
            position[id(variable)] = self.n_examples * (1 + k) + i

        def placed(variables: list[Any]) -> Any:
            """The matrix that moves each variable's column to its place."""
            places = (range(len(variables)), [position[id(each)] for each in variables])
            return csr_array((np.ones(len(variables)), places), (len(variables), first_own + len(self.own)))

        move, is_new = placed(built.columns), built.is_added_row
        added = csr_array(program.matrix())[np.flatnonzero(is_new)] @ move
        kept = {id(m.covered[i]) for i in m.kept_examples}
        bounded = [each for each in ours if id(each) not in kept]
        bounds, (lower, upper) = placed(bounded), variable_bounds(bounded)
        limits = csr_array(vstack([added, -added, bounds, -bounds]))
        constants = np.concatenate([-program.row_upper[is_new], program.row_lower[is_new], -upper, lower])
        # A limit that no values can break, such as one half of ``has_lower == 0``, says nothing.
        has_users = np.diff(limits[:, first_own:].indptr) > 0
        largest = limits.maximum(0).sum(axis=1) + constants
        # If all of a limit's variables are fixed, what is left of it may be rounding error.
        allowance = ROUNDING * (np.diff(limits.indptr) == 0)
        can_bind = np.flatnonzero(np.isfinite(constants) & (has_users | (largest > allowance)))
        cost = csr_array(program.cost[None, :] / built.scale) @ move
        self.matrix = matrix = csr_array(vstack([cost, limits[can_bind]]))
        self.constants = np.append(program.offset / built.scale, constants[can_bind])
        self.on_examples = matrix[:, : self.n_examples]
        self.on_inside = matrix[:, self.n_examples : first_mark]
        self.on_marks, self.on_own = matrix[:, first_mark:first_own], matrix[:, first_own:]
        ratio = built.denominator
        self.denominator = ratio and ratio._replace(coefficients=ratio.coefficients @ move)

    def directions(self) -> Directions | None:
        """The signs of a ratio's terms change with its value, so it allows no reduction."""
        if self.on_inside.nnz or self.denominator or not self._is_monotone(np.arange(len(self.constants))):
            return None
        entries, usual = self.on_examples.tocoo(), Evaluator(self.problem).directions
        helps, hurts = (
            np.isin(self.m.example_of_row, entries.col[sign * entries.data > 0]) for sign in (-1, 1)
        )
        return Directions(usual.can_help | helps, usual.can_hurt | hurts)

    def side_constraints(self) -> SideConstraints | None:
        """None if nothing was added. Raises `_ObstacleError`."""
        on_rows, on_inside, on_own = (
            np.diff(each.indptr) > 0 for each in (self.on_examples, self.on_inside, self.on_own)
        )
        if on_inside[0]:
            raise _ObstacleError("put a price on the rows in particular boxes")
        if on_rows[1:].sum() + on_inside.sum() / self.n_boxes > MAX_LIMITS:
            raise _ObstacleError(f"honour more than {MAX_LIMITS} side constraints")
        if (on_own & (on_rows | on_inside))[1:].any():
            raise _ObstacleError("solve for added variables that depend on the rows")
        limits, box_limits, on_structure = list[LinearTerms](), [], [0]
        for row in range(1, len(self.constants)):
            terms, rest = self._terms(row)
            if on_inside[row]:
                box_limits.append(row)
            elif not (on_own[row] or rest.any()) and (on_rows[row] or len(limits) < MAX_LIMITS):
                limits.append(terms)
            elif on_rows[row]:
                raise _ObstacleError("honour a constraint on both the rows and particular boxes or features")
            else:
                on_structure.append(row)
        for_each_box, needs_all_boxes = self._box_limits(box_limits)
        loss, rest = self._terms(0)
        structure = None
        if len(on_structure) > 1 or rest.any() or on_own[0] or needs_all_boxes:
            structure = self._structure(np.array(on_structure), rest, needs_all_boxes)
        problem, denominator = self.problem, self._denominator()
        errors = problem.weights * np.where(problem.y, -1, problem.negative_weight)
        usual = errors, problem.box_cost, problem.condition_cost, problem.total_positive
        is_usual = not denominator and np.allclose(np.hstack(loss), np.hstack(usual), SUM_ERROR, 0)
        own_loss = None if is_usual else loss
        side = SideConstraints(tuple(limits), own_loss, for_each_box, structure, denominator)
        return side if any(side) else None

    def _terms(self, row: int) -> tuple[LinearTerms, Floats]:
        """What a row says of the flagged rows and of the size, and its other coefficients on marks."""
        marks = self.on_marks[[row]].toarray().reshape(self.n_boxes, -1)
        # A fixed mark has gone into the constant, but it still counts for the size.
        is_gone, noise = ~np.isnan(self.fixed) & (marks == 0), SUM_ERROR * np.abs(marks).max()
        per_box, per_condition = (
            max(0.0, float(min(marks[:, kind][~is_gone[:, kind]], default=0)))
            for kind in (0, self.is_condition)
        )
        marks[:, 0] -= per_box
        marks[:, self.is_condition] -= per_condition
        per_row = self._per_row(self.on_examples[[row]].toarray()[0])
        constant = float(self.constants[row] + marks[is_gone] @ self.fixed[is_gone])
        marks[is_gone | (np.abs(marks) <= noise)] = 0
        return LinearTerms(per_row, per_box, per_condition, constant), marks

    def _per_row(self, per_example: Floats) -> Floats:
        """The rows of an example are identical, so they may share its coefficient in any way."""
        return per_example[self.m.example_of_row] * self._shares

    def _box_limits(self, rows: list[int]) -> tuple[tuple[LinearTerms, ...], bool]:
        """The limits that every box has alike, and whether a box that is not used would break one."""
        found: list[dict[bytes, LinearTerms]] = [{} for _ in range(self.n_boxes)]
        for row in rows:
            inside = self.on_inside[[row]].toarray().reshape(self.n_boxes, -1)
            marks = self.on_marks[[row]].toarray().reshape(self.n_boxes, -1)
            k, *others = np.flatnonzero(inside.any(axis=1) | marks.any(axis=1))
            sizes, constant = marks[k, self.is_condition], float(self.constants[row])
            if (
                others
                or self.on_examples[[row]].nnz
                or marks[k, 1:][~self.is_condition[1:]].any()
                or (sizes != sizes[:1]).any()
                or (sizes < 0).any()
            ):
                raise _ObstacleError("honour a constraint between boxes, or on a box's rows and features")
            per_condition = float(sizes.max(initial=0))
            terms = LinearTerms(self._per_row(inside[k]), 0.0, per_condition, constant + marks[k, 0])
            found[k][np.append(inside[k], [*terms[1:], constant]).tobytes()] = terms
        if any(each.keys() != found[0].keys() for each in found):
            raise _ObstacleError("honour a constraint on the rows of one box alone")
        if rows and len(self.m.kept_examples):
            raise _ObstacleError("honour a constraint on each box beside kept rules")
        return tuple(found[0].values()), bool((self.constants[rows] > ROUNDING).any())

    def _structure(self, rows: NDArray[np.intp], prices: Floats, needs_all_boxes: bool) -> SmallProgram:
        if len(rows) * (self.on_marks.shape[1] + len(self.own)) > _MAX_STRUCTURE_CELLS:
            raise _ObstacleError("honour so many constraints on the structure")
        on_marks, on_own = self.on_marks[rows].toarray(), self.on_own[rows].toarray()
        constants = self.constants[rows]
        on_marks[0], constants[0] = prices.ravel(), 0
        if needs_all_boxes:
            last_is_used = -np.eye(1, on_marks.shape[1], on_marks.shape[1] - len(self.marks))
            on_marks, on_own = np.vstack([on_marks, last_is_used]), np.pad(on_own, ((0, 1), (0, 0)))
            constants = np.append(constants, 1)
        program = SmallProgram(
            on_marks,
            on_own,
            constants,
            *variable_bounds(self.own),
            np.array([each.is_integer() for each in self.own], dtype=bool),
            self.n_boxes,
            self._marks_of_faces(),
            is_symmetric=self._is_symmetric(rows),
            is_monotone=self._is_monotone(rows) and not needs_all_boxes,
        )
        # Kept rules can take all of a feature's missing values from the searches.
        has_same_columns = list(Columns(self.problem)) == list(self.m.derived)
        if len(self.m.kept_examples) and not (program.is_monotone and has_same_columns):
            raise _ObstacleError("honour these constraints on the structure beside kept rules")
        if not program.is_monotone:
            if self.n_boxes > (most := _MAX_BOXES if program.is_symmetric else _MAX_ORDERED_BOXES):
                raise _ObstacleError(f"reward size, or tell the boxes apart, with more than {most} boxes")
            if self._has_odd_column:
                raise _ObstacleError(
                    "reward size, or tell boxes or faces apart, beside an infinite value, an empty column "
                    "or a level with no rows"
                )
        if program.least == -np.inf:
            raise _ObstacleError("bound the variables that were added")
        return program

    @cached_property
    def _has_odd_column(self) -> bool:
        """Whether the model has a condition that a grid lacks, or that is written as another."""
        problem = self.problem
        for j, feature in enumerate(problem.features):
            values = problem.X[problem.weights > 0, j]
            known = np.unique(values[~np.isnan(values)])
            is_odd = len(known) < max(1, len(feature.levels)) or np.isinf(known).any()
            if is_odd and j not in problem.requirements.ignore:
                return True
        return False

    def _marks_of_faces(self) -> dict[tuple[int, Side, int], list[int]]:
        m, place, found = self.m, {id(each): at for at, each in enumerate(self.marks)}, {}
        for j, name in m.column_conditions:
            feature, is_face = m.derived[j].feature, isinstance(name, str)
            marks = [condition(m, 0, j, name), m.by_column.has_condition[0, j], m.has_condition[0, feature]]
            marks += [m.component(f"has_{name}")[0, feature]] if is_face else []
            face = (j, Side[name.upper()], 0) if is_face else (j, Side.LEVEL, name)
            found[face] = [place[id(each)] for each in marks]
        return found

    def _denominator(self) -> LinearTerms | None:
        if self.denominator is None:
            return None
        on_examples, on_others = np.split(self.denominator.coefficients, [self.n_examples])
        if on_others.any() or self.on_marks[[0]].nnz or self.on_own[[0]].nnz:
            raise _ObstacleError("minimise a ratio of more than the rows flagged")
        return LinearTerms(self._per_row(on_examples), constant=self.denominator.constant)

    def _is_monotone(self, rows: NDArray[np.intp]) -> bool:
        """Whether boxes may shrink, lose conditions and change places without harm to these rows."""
        on_marks, has_derived = self.on_marks[rows], len(self.m.columns) > len(self.m.features)
        if (on_marks.data < 0).any():
            return False
        for row in np.flatnonzero(np.diff(on_marks.indptr)).tolist():
            # A reduced model lacks some levels, and may write "is missing" with either face.
            marks = on_marks[[row]].toarray().reshape(self.n_boxes, -1)
            if marks[:, self.is_level].any() and not _are_equal(marks[:, self.is_condition]):
                return False
            if marks[:, self.is_side].any() and (has_derived or self._has_odd_column):
                return False
        return self._is_symmetric(rows)

    def _is_symmetric(self, rows: NDArray[np.intp]) -> bool:
        rows = rows[np.diff(self.on_marks[rows].indptr) > 0]
        # Swapping the first two boxes, and moving each on by one, give every order between them.
        orders = [[1, 0, *range(2, self.n_boxes)], np.roll(range(self.n_boxes), 1)] * (self.n_boxes > 1)
        as_given = self._reordered(rows, range(self.n_boxes))
        return all(self._reordered(rows, order) == as_given for order in orders)

    def _reordered(self, rows: NDArray[np.intp], order: Any) -> Counter[Any]:
        """These rows, once the boxes' marks are put in this order."""
        columns, first = np.arange(self.matrix.shape[1]), self.n_examples * (1 + self.n_boxes)
        marks = slice(first, first + self.on_marks.shape[1])
        columns[marks] = columns[marks].reshape(self.n_boxes, -1)[list(order)].ravel()
        matrix, found = self.matrix, []
        for row in rows.tolist():
            span = slice(matrix.indptr[row], matrix.indptr[row + 1])
            terms = zip(columns[matrix.indices[span]].tolist(), matrix.data[span].tolist(), strict=True)
            found.append((row == 0, self.constants[row], frozenset(terms)))
        return Counter(found)


def _are_equal(coefficients: Floats) -> bool:
    return not coefficients.size or bool(np.ptp(coefficients) <= SUM_ERROR * np.abs(coefficients).max())


@dataclass(eq=False)
class SmallProgram:
    """The cost of a structure: a small MILP, solved once for each structure that occurs.

    It minimises row 0 of ``on_marks @ marks + on_own @ own + constants``, and keeps the others at most 0.
    The marks are each box's binary variables in turn, with `used` first. The others are the user's own.
    """

    on_marks: Floats
    on_own: Floats
    constants: Floats
    lower: Floats
    upper: Floats
    is_integer: Flags
    n_boxes: int
    marks_of: dict[tuple[int, Side, int], list[int]]
    """The marks that a face sets within its box, by its `place`."""
    is_symmetric: bool
    is_monotone: bool

    def __post_init__(self) -> None:
        self._kept_cost = lru_cache(_MAX_KEPT_COSTS)(self._cost)

    @cached_property
    def least(self) -> float:
        """With every mark free. It is minus infinity if the user's variables are unbounded."""
        n_marks = self.on_marks.shape[1]
        lower, upper = np.append(np.zeros(n_marks), self.lower), np.append(np.ones(n_marks), self.upper)
        is_integer = np.append(np.ones(n_marks, dtype=bool), self.is_integer)
        return _optimum(np.hstack([self.on_marks, self.on_own]), self.constants, lower, upper, is_integer)

    def cheapest(self, structure: Structure) -> tuple[float, tuple[int, ...]]:
        boxes = [
            self._relevant.intersection(at for face in box for at in self.marks_of[face.place])
            for box in structure
        ]
        orders = [tuple(range(len(boxes)))] if self.is_symmetric else permutations(range(len(boxes)))
        return min((self._kept_cost(tuple(boxes[k] for k in order)), order) for order in orders)

    @cached_property
    def _relevant(self) -> frozenset[int]:
        """Structures that differ only in other marks share an answer."""
        is_relevant = self.on_marks.any(axis=0).reshape(self.n_boxes, -1).any(axis=0)
        return frozenset(np.flatnonzero(is_relevant).tolist())

    def _cost(self, boxes: tuple[frozenset[int], ...]) -> float:
        width = self.on_marks.shape[1] // self.n_boxes
        marks = [k * width + at for k, box in enumerate(boxes) for at in {0, *box}]
        constants = self.constants + self.on_marks[:, marks].sum(axis=1)
        cost = _optimum(self.on_own, constants, self.lower, self.upper, self.is_integer)
        # HiGHS may say only "unbounded or infeasible", and `least` rules out the first.
        return cost if cost > -math.inf else math.inf


def _optimum(matrix: Floats, constants: Floats, lower: Any, upper: Any, is_integer: Flags) -> float:
    cost, rows, room = matrix[0], matrix[1:], -constants[1:]
    n_terms = np.count_nonzero(rows, axis=1)
    if (room[n_terms == 0] < -_SLACK).any():
        return math.inf
    if n_terms.max(initial=0) > 1:
        found = milp(
            cost * (_LARGEST_COST / (np.abs(cost).max() or 1.0)),
            integrality=is_integer,
            bounds=Bounds(lower, upper),
            constraints=LinearConstraint(rows, ub=room + _SLACK),
            options={"mip_rel_gap": 0},
        )
        if found.x is None:
            return math.inf if found.status == 2 else -math.inf
        return float(cost @ np.where(is_integer, np.round(found.x), found.x) + constants[0])
    # Each row only bounds one variable, as for a price on each feature, and then no solver is needed.
    row, variable = np.nonzero(rows)
    ends, is_upper = room[row] / rows[row, variable], rows[row, variable] > 0
    lower, upper = lower.copy(), upper.copy()
    np.maximum.at(lower, variable[~is_upper], ends[~is_upper])
    np.minimum.at(upper, variable[is_upper], ends[is_upper])
    lower = np.where(is_integer, np.ceil(lower - _SLACK), lower)
    upper = np.where(is_integer, np.floor(upper + _SLACK), upper)
    if (lower > upper + _SLACK).any():
        return math.inf
    return float(cost[cost != 0] @ np.where(cost > 0, lower, upper)[cost != 0] + constants[0])
