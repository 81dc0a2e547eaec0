"""Random constraints and objectives, each stated once for Pyomo and once for the enumeration."""

from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import pyomo.environ as pyo
from pyomo.repn import generate_standard_repn

from boxopt.conditions import Equals, Interval
from tests.support.enumeration import least_loss, plain_loss, tiny_problem

# What the coefficients are on. The last three tell the boxes apart, or need their own variables.
KINDS = ("rows", "rows and size", "features", "each box", "inside")


def describe(box, categories, least):
    """What the guaranteed names say of a box: its size, and for each feature its condition and faces."""
    marks = np.zeros((2, 3), dtype=int)
    for part in box:
        if isinstance(part, Equals):
            # On a number with two values, this is one face.
            is_least = part.lower == least[part.feature]
            part = Interval(part.feature, **{"upper" if is_least else "lower": part.lower})
        has_upper = isinstance(part, Interval) and part.has_upper
        # On a number, "is missing" and "is not missing" count as a lower face.
        marks[part.feature] = 1, not has_upper or part.has_lower, has_upper
        marks[part.feature, 1:] *= part.feature not in categories
    return sum(part.n_conditions for part in box), *marks.ravel().tolist()


@dataclass
class Linear:
    per_row: np.ndarray
    per_condition: float
    per_box: np.ndarray  # (n_boxes, 7): on `used`, then as `describe` lists the marks
    per_inside: np.ndarray  # (n_boxes, n_rows)

    @classmethod
    def random(cls, rng, kind, n_rows, n_boxes):
        def draw(*shape):
            return rng.integers(-3, 4, shape) * (rng.random(shape) < 0.6)

        per_box = np.zeros((n_boxes, 7))
        if kind == "rows and size":
            per_box[:, 0] = rng.integers(-1, 3)
        elif kind == "features":
            per_box[:] = abs(draw(7))
        elif kind == "each box":
            per_box[:] = draw(n_boxes, 7)
        per_condition = rng.integers(-1, 3) / 2 if kind == "rows and size" else 0
        return cls(draw(n_rows), per_condition, per_box, draw(n_boxes, n_rows) * (kind == "inside"))

    def value(self, described, inside):
        total = self.per_row @ inside.any(axis=0) + (self.per_inside[: len(inside)] * inside).sum()
        for k, (size, *marks) in enumerate(described):
            total += self.per_condition * size + self.per_box[k] @ [1, *marks]
        return total

    def expression(self, m):
        examples = m.example_of_row.tolist()
        total = self.per_condition * m.conditions
        total += sum(a * m.covered[i] for a, i in zip(self.per_row.tolist(), examples, strict=True))
        for k, row in zip(*np.nonzero(self.per_inside), strict=True):
            total += int(self.per_inside[k, row]) * m.inside[int(k), examples[row]]
        for k in m.boxes:
            variables = [m.used[k]]
            for j in m.features:
                faces = [m.has_lower[k, j], m.has_upper[k, j]] if j in m.numeric_features else [0, 0]
                variables += [m.has_condition[k, j], *faces]
            total += sum(a * each for a, each in zip(self.per_box[k].tolist(), variables, strict=True))
        return total


class Addition:
    """Each has `extend` for Pyomo, and `loss` for the enumeration."""

    def __init__(self, problem, n_boxes):
        self.problem, self.n_boxes = problem, n_boxes
        categories = [j for j, feature in enumerate(problem.features) if feature.kind == "category"]
        self.describe = partial(describe, categories=categories, least=np.nanmin(problem.X, axis=0))

    def subclass(self, base):
        def build(formulation, problem, n_boxes):
            model = base.build(formulation, problem, n_boxes)
            self.extend(model, problem)
            return model

        return type("Mine", (base,), {"build": build})()

    def least_loss(self):
        return least_loss(self.problem, self.n_boxes, self.loss, self.describe)

    def loss_of(self, boxes):
        return self.loss([self.describe(box) for box in boxes], self.problem.contains(boxes))


class RandomAddition(Addition):
    """A range on one linear function, and by turns another added to the loss, minimised or maximised."""

    def __init__(self, seed, kind, problem, n_boxes):
        super().__init__(problem, n_boxes)
        rng, self.seed = np.random.default_rng([seed, KINDS.index(kind)]), seed
        self.limited, self.priced = (Linear.random(rng, kind, problem.n_rows, n_boxes) for _ in range(2))
        self.high = int(rng.integers(-1, 5))
        self.low = self.high - 3 if seed % 2 else None
        self.price = 0.0 if seed % 3 == 0 else 0.7

    def extend(self, m, problem):
        m.random_limit = pyo.Constraint(expr=(self.low, self.limited.expression(m), self.high))
        if self.price:
            loss = m.loss + self.price * self.priced.expression(m)
            m.objective.expr = loss
            if self.seed % 3 == 2:
                m.objective.expr, m.objective.sense = problem.perfect_objective - loss, pyo.maximize

    def loss(self, described, inside):
        value = self.limited.value(described, inside)
        if value > self.high or (self.low is not None and value < self.low):
            return None
        n_conditions = sum(each[0] for each in described)
        plain = plain_loss(self.problem, inside.any(axis=0), len(described), n_conditions)
        return plain + self.price * self.priced.value(described, inside)


# The parts of an addition that the native search takes.
NATIVE_KINDS = (
    "covered",
    "prices",
    "symmetric structure",
    "any structure",
    "each rule",
    "each rule, used or not",
    "ratio",
    "covered + prices + each rule",
    "symmetric structure + each rule",
    "any structure + covered + each rule, used or not",
    "ratio + any structure + each rule",
)
_OWN_VALUES = np.array(list(product(range(2), range(2), range(3))))


class NativeAddition(Addition):
    """A structure is tied to three whole numbers of the user's own. Under "prices", size never helps."""

    def __init__(self, seed, kind, problem, n_boxes):
        super().__init__(problem, n_boxes)
        rng, parts = np.random.default_rng([seed, NATIVE_KINDS.index(kind), 1]), kind.split(" + ")
        n_rows, weights = problem.n_rows, problem.weights

        def draw(*shape, share=0.6):
            return rng.integers(-3, 4, shape) * (rng.random(shape) < share)

        def linear(per_row=0, per_condition=0, per_box=0):
            on_boxes = np.broadcast_to(per_box, (n_boxes, 7))
            return Linear(np.zeros(n_rows) + per_row, per_condition, on_boxes, np.zeros((n_boxes, n_rows)))

        def on_structure():
            """One for the whole model, or the same for each box."""
            per_box, per_condition = draw(n_boxes, 7, share=0.3), int(draw(1, share=0.3)[0]) / 2
            if "any structure" in parts:
                return [linear(0, per_condition, per_box)]
            if "prices" in parts:
                per_box, per_condition = abs(per_box), abs(per_condition)
            if rng.random() < 0.5:
                return [linear(0, per_condition, per_box[0])]
            return [linear(0, 0, np.outer(is_box, per_box[0])) for is_box in np.eye(n_boxes)]

        self.limits, self.tied, self.on_each_box = [], [], []
        self.priced, self.own_prices, self.ratio = linear(), np.zeros(3), None
        if "covered" in parts:
            self.limits.append((linear(draw(n_rows)), int(rng.integers(-1, 4))))
        if has_structure := any("structure" in part or part == "prices" for part in parts):
            for _ in range(rng.integers(1, 4)):
                own, most = draw(3, share=0.5), int(rng.integers(-2 * ("prices" not in parts), 3))
                self.tied += [(each, own, most) for each in on_structure()]
        if "ratio" in parts:
            self.ratio = draw(n_rows), rng.integers(0, 4, n_rows)
        elif has_structure:
            each = on_structure()
            self.priced = linear(0, each[0].per_condition / 4, sum(part.per_box for part in each) / 4)
            self.own_prices = draw(3) * 0.3
        for _ in range(rng.integers(1, 3) if "each rule" in kind else 0):
            precision = weights * (rng.choice([0.5, 0.75, 1]) - problem.y), 0
            support, other = (-weights, int(rng.integers(2, 9))), (draw(n_rows), int(rng.integers(-3, 3)))
            self.on_each_box.append([precision, support, other][rng.integers(3)])
        self.fixed_lower_faces = {}
        if has_structure and rng.random() < 0.3:
            boxes = [rng.integers(n_boxes)] if "any structure" in parts else range(n_boxes)
            self.fixed_lower_faces = dict.fromkeys(
                map(int, boxes), int(rng.integers(1 if "prices" in parts else 2))
            )
        self.counts_unused = "each rule, used or not" in parts
        self.structure_cost = cache(self.structure_cost)

    def extend(self, m, problem):
        m.own = pyo.Var(range(3), within=pyo.Integers, bounds=lambda m, n: (0, int(_OWN_VALUES[-1, n])))
        m.added, own = pyo.ConstraintList(), np.array(list(m.own.values()), dtype=object)

        def at_most(expression, most):
            if not generate_standard_repn(expression).is_constant():
                m.added.add(expression <= most)
            elif most < 0:
                m.added.add(m.own[0] <= -1)

        for k, value in self.fixed_lower_faces.items():
            m.has_lower[k, 0].fix(value)
        for limited, most in self.limits:
            at_most(limited.expression(m), most)
        for marks, on_own, most in self.tied:
            at_most(marks.expression(m) + on_own.tolist() @ own, most)
        for (per_row, constant), k in product(self.on_each_box, m.boxes):
            held = sum(a * m.inside[k, i] for a, i in zip(per_row.tolist(), m.example_of_row, strict=True))
            at_most(held + constant * (1 if self.counts_unused else m.used[k]), 0)
        if self.ratio:
            flags = np.array([m.covered[i] for i in m.example_of_row])
            m.objective.expr = self.ratio[0].tolist() @ flags / (self.ratio[1].tolist() @ flags + 2)
        else:
            m.objective.expr = m.loss + self.priced.expression(m) + self.own_prices.tolist() @ own

    def structure_cost(self, described):
        no_rows, is_allowed = np.zeros((0, self.problem.n_rows), dtype=bool), np.ones(len(_OWN_VALUES), bool)
        for k, value in self.fixed_lower_faces.items():
            is_allowed &= (described[k][2] if k < len(described) else 0) == value
        for marks, on_own, most in self.tied:
            is_allowed &= marks.value(described, no_rows) + _OWN_VALUES @ on_own <= most
        costs = _OWN_VALUES[is_allowed] @ self.own_prices + self.priced.value(described, no_rows)
        return min(costs, default=None)

    def loss(self, described, inside):
        flagged, cost = inside.any(axis=0), self.structure_cost(tuple(described))
        if cost is None or any(limited.per_row @ flagged > most for limited, most in self.limits):
            return None
        for per_row, constant in self.on_each_box:
            has_unused = self.counts_unused and len(inside) < self.n_boxes
            if (inside @ per_row + constant > 0).any() or (has_unused and constant > 0):
                return None
        if self.ratio:
            return self.ratio[0] @ flagged / (self.ratio[1] @ flagged + 2)
        return cost + plain_loss(self.problem, flagged, len(described), sum(each[0] for each in described))


def native_case(seed, kind):
    """As `random_case`. By turns it has every kind of condition, or three boxes."""
    rng = np.random.default_rng([seed, NATIVE_KINDS.index(kind), 2])
    shapes = [(2, 3, "basic"), (1, 4, "basic"), (1, 4, "all"), (2, 2, "all"), (3, 2, "basic")]
    n_boxes, n_values, condition_types = shapes[rng.choice(5, p=[0.42, 0.15, 0.2, 0.15, 0.08])]
    table = int(rng.integers(10**6))
    # Otherwise there are too many models to enumerate.
    while n_values == 2 and (table % 2 or (n_boxes == 3 and table % 3 == 0)):
        table += 1
    problem = tiny_problem(table, 8, n_values, condition_types=condition_types)
    return problem, n_boxes, NativeAddition(seed, kind, problem, n_boxes)


def random_case(seed, kind, condition_types="basic"):
    """A problem, its number of boxes, and an addition."""
    n_boxes = 1 + (seed % 4 > 0 and condition_types == "basic")
    problem = tiny_problem(seed, 8, 3 if n_boxes == 2 else 4, condition_types=condition_types)
    return problem, n_boxes, RandomAddition(seed, kind, problem, n_boxes)
