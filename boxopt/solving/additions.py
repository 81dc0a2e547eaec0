"""Reading what a user's code added to the outline of a built-in model.

The signs tell which reductions stay valid. Additions that are linear in `covered` and in the size of the
model also become `SideConstraints`, for the searches that have no Pyomo model.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from boxopt.features import Flags, Floats
from boxopt.formulations import Formulation
from boxopt.formulations.contract import traits_of
from boxopt.formulations.outline import is_added, is_intact, is_outline, variables_of_box
from boxopt.formulations.reductions import NO_REDUCTIONS, OUTLINE, NoOutlineError, Reductions
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING, LinearTerms
from boxopt.runtime.deadline import Deadline
from boxopt.search.evaluator import Directions, Evaluator, SideConstraints
from boxopt.solving.built_model import BuiltModel, TriviallyInfeasibleError, variable_bounds
from boxopt.solving.keeping import Remainder

# Each limit takes an array as long as the table, and slows every step of a search.
MAX_LIMITS = 24
# Sums of coefficients differ by about this share when they are added in another order.
SUM_ERROR = 1e-12


class Additions(NamedTuple):
    reductions: Reductions = NO_REDUCTIONS
    side_constraints: SideConstraints | None = None
    obstacle: str | None = "run a Pyomo formulation"
    """What a search would have to do to honour them, if they cannot be stated as side constraints."""
    has_constraints: bool = False
    outline: BuiltModel | None = None
    """What evaluates boxes exactly, with no need for the whole model."""

    def evaluator(self, problem: Problem) -> Evaluator | None:
        """Side constraints evaluate boxes far sooner than the outline that they came from."""
        if self.obstacle or self.outline is None:
            return self.outline
        evaluator, source = Evaluator(problem, self.side_constraints), self.outline
        evaluator.has_own_objective, evaluator.maximises = source.has_own_objective, source.maximises
        if evaluator.side.loss:
            evaluator.tolerance, evaluator.min_loss = source.tolerance, source.min_loss
        return evaluator


def read_additions(formulation: Formulation, problem: Problem, n_boxes: int, deadline: Deadline) -> Additions:
    """Run the user's code on the outline of the model, if it needs no more than that."""
    traits = traits_of(formulation)
    if traits.is_standard or not traits.has_guaranteed_names:
        return Additions()
    try:
        outline = BuiltModel(formulation, problem, n_boxes, deadline, OUTLINE)
        if not is_outline(outline.model) or len(outline.model.boxes) != n_boxes:
            return Additions()
        # This comes before `encode`, which overwrites the value of a variable that the user fixed.
        rows = _Rows(outline) if is_intact(outline.model) else None
        # A subclass's own `encode` may need more than the outline too.
        outline.encode(problem.make_boxes([[]]))
    except TriviallyInfeasibleError:
        return Additions()
    except NoOutlineError:
        return Additions(obstacle="run a model that needs the MILP's own variables")
    if rows is None:
        return Additions(
            obstacle="run a model whose own constraints were changed", has_constraints=True, outline=outline
        )
    obstacle = rows.obstacle() or ("run a Pyomo formulation" if traits.has_own_decode else None)
    side = None if obstacle else rows.side_constraints()
    return Additions(rows.reductions(), side, obstacle, len(rows.constants) > 1, outline)


class _Rows:
    """The loss, and then each added limit, as ``matrix @ variables + constants``. A limit is at most 0.

    The variables are `covered`, then each box's own in one order, and then the user's.
    """

    def __init__(self, outline: BuiltModel) -> None:
        m, program, self.problem = outline.model, outline.program, outline.problem
        self.m, self.n_examples, self.n_boxes = m, len(m.examples), len(m.boxes)
        by_box = [variables_of_box(m, k) for k in m.boxes]
        own = [*m.covered.values(), *(variable for each in by_box for variable in each)]
        self.n_own, self.box_width = len(own), len(by_box[0])
        kinds = [variable.parent_component() for variable in by_box[0]]
        counted = (m.by_column.has_lower, m.by_column.has_upper, m.has_level, m.has_exclusion)
        self.is_condition = np.array([any(kind is each for each in counted) for kind in kinds])
        self.is_level = np.array([kind is m.has_level or kind is m.has_exclusion for kind in kinds])
        self.is_side = np.array([kind is m.has_lower or kind is m.has_upper for kind in kinds])

        position = {id(variable): n for n, variable in enumerate(own)}
        columns = np.array([position.setdefault(id(each), len(position)) for each in outline.columns])
        ones = np.ones(len(columns))
        move = scipy.sparse.csr_array((ones, (range(len(columns)), columns)), (len(columns), len(position)))
        is_new = np.array([is_added(m, each) for each in outline.constraints], dtype=bool)
        added = scipy.sparse.csr_array(program.matrix())[np.flatnonzero(is_new)] @ move
        bounds = scipy.sparse.csr_array(scipy.sparse.eye(self.n_own, len(position)))
        lower, upper = variable_bounds(own)
        default_lower, default_upper = m.as_built.bounds(own)
        limits = scipy.sparse.csr_array(scipy.sparse.vstack([added, -added, bounds, -bounds]))
        constants = np.concatenate(
            [
                -program.row_upper[is_new],
                program.row_lower[is_new],
                np.where(upper < default_upper, -upper, -np.inf),
                np.where(lower > default_lower, lower, -np.inf),
            ]
        )
        # A limit that no values can break, such as one half of ``has_lower == 0``, says nothing.
        has_users = np.diff(limits[:, self.n_own :].indptr) > 0
        largest = limits.maximum(0).sum(axis=1) + constants
        # If all of a limit's variables are fixed, what is left of it may be rounding error.
        allowance = ROUNDING * (np.diff(limits.indptr) == 0)
        can_bind = np.flatnonzero(np.isfinite(constants) & (has_users | (largest > allowance)))
        cost = scipy.sparse.csr_array(program.cost[None, :] / outline.scale) @ move
        self.matrix = scipy.sparse.csr_array(scipy.sparse.vstack([cost, limits[can_bind]]))
        self.constants = np.append(program.offset / outline.scale, constants[can_bind])
        self.has_own_variables = len(position) > self.n_own
        self.on_examples = self.matrix[:, : self.n_examples]
        self.on_boxes = self.matrix[:, self.n_examples : self.n_own]

    def reductions(self) -> Reductions:
        if not self.boxes_may_shrink_and_swap():
            return NO_REDUCTIONS
        entries, problem = self.on_examples.tocoo(), self.problem
        helps, hurts = (self.rows_of(entries.col[sign * entries.data > 0]) for sign in (-1, 1))
        usual = Evaluator(problem).directions
        directions = Directions(usual.can_help | helps, usual.can_hurt | hurts)
        may_merge = not entries.row.any() and self.prices_errors_as_usual()
        may_merge = may_merge and not self.m.has_read_examples and not isinstance(problem, Remainder)
        return Reductions(directions, merges_rows=may_merge)

    def boxes_may_shrink_and_swap(self) -> bool:
        if (self.on_boxes.data < 0).any():
            return False
        has_derived = len(self.m.columns) > len(self.m.features)
        for row in np.flatnonzero(np.diff(self.on_boxes.indptr)).tolist():
            # A reduced model lacks some levels, and may write "is missing" with either face.
            sizes = self.sizes(row)
            if sizes[:, self.is_level].any() and not _are_equal(sizes[:, self.is_condition]):
                return False
            if has_derived and sizes[:, self.is_side].any():
                return False
        as_given = self.rows_on_boxes(np.arange(self.n_boxes))
        # Swapping the first two boxes, and moving each on by one, give every order between them.
        orders = [[1, 0, *range(2, self.n_boxes)], np.roll(range(self.n_boxes), 1)] * (self.n_boxes > 1)
        return all(self.rows_on_boxes(np.array(order)) == as_given for order in orders)

    def rows_on_boxes(self, order: Any) -> Counter[Any]:
        """The rows that mention a box, once the boxes are put in this order."""
        columns = np.arange(self.matrix.shape[1])
        by_box = columns[self.n_examples : self.n_own].reshape(self.n_boxes, self.box_width)
        columns[self.n_examples : self.n_own] = by_box[order].ravel()
        matrix, found = self.matrix, []
        for row in np.flatnonzero(np.diff(self.on_boxes.indptr)).tolist():
            span = slice(matrix.indptr[row], matrix.indptr[row + 1])
            terms = zip(columns[matrix.indices[span]].tolist(), matrix.data[span].tolist(), strict=True)
            found.append((row == 0, self.constants[row], frozenset(terms)))
        return Counter(found)

    def obstacle(self) -> str | None:
        if self.has_own_variables:
            return "solve for variables that were added to the model"
        if len(self.constants) - 1 > MAX_LIMITS:
            return f"honour more than {MAX_LIMITS} side constraints"
        for sizes in map(self.sizes, range(len(self.constants))):
            conditions, others = sizes[:, self.is_condition], sizes[:, 1:][:, ~self.is_condition[1:]]
            if others.any() or not (_are_equal(sizes[:, 0]) and _are_equal(conditions)):
                return "honour a constraint or a price on particular boxes or features"
            if (sizes < 0).any():
                return "reward a model for being larger"
        return None

    def side_constraints(self) -> SideConstraints | None:
        loss, *limits = map(self.terms, range(len(self.constants)))
        problem = self.problem
        is_usual = self.prices_errors_as_usual() and np.allclose(
            loss[1:], (problem.box_cost, problem.condition_cost, problem.total_positive), SUM_ERROR, 0
        )
        if is_usual and not limits:
            return None
        return SideConstraints(tuple(limits), None if is_usual else loss)

    def terms(self, row: int) -> LinearTerms:
        sizes = self.sizes(row)
        per_condition = float(sizes[:, self.is_condition].max(initial=0))
        return LinearTerms(self.per_row(row), float(sizes[0, 0]), per_condition, float(self.constants[row]))

    def per_row(self, row: int) -> Floats:
        """The rows of an example are identical, so they may share its coefficient in any way."""
        example_of_row, weights = self.m.example_of_row, self.problem.weights
        totals = np.bincount(example_of_row[weights > 0], weights[weights > 0], self.n_examples)
        totals[totals == 0] = 1
        return self.on_examples[[row]].toarray()[0][example_of_row] * (weights / totals[example_of_row])

    def prices_errors_as_usual(self) -> bool:
        problem = self.problem
        usual = problem.weights * np.where(problem.y, -1, problem.negative_weight)
        return bool(np.allclose(self.per_row(0), usual, SUM_ERROR, 0))

    def sizes(self, row: int) -> Floats:
        """A row's coefficients for each box. The first is on `used`."""
        return self.on_boxes[[row]].toarray().reshape(self.n_boxes, self.box_width)

    def rows_of(self, examples: Any) -> Flags:
        return np.isin(self.m.example_of_row, examples)


def _are_equal(coefficients: Floats) -> bool:
    return not coefficients.size or bool(np.ptp(coefficients) <= SUM_ERROR * np.abs(coefficients).max())
