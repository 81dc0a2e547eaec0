"""Random constraints and objectives, each stated once for Pyomo and once for the enumeration."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyomo.environ as pyo

from boxopt import Interval
from tests.support.enumeration import least_loss, plain_loss, tiny_problem

# What the coefficients are on. The last three tell the boxes apart, or need their own variables.
KINDS = ("rows", "rows and size", "features", "each box", "inside")


def describe(box, categories):
    """What the guaranteed names say of a box: its size, and for each feature its condition and faces."""
    marks = np.zeros((2, 3), dtype=int)
    for part in box:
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


class RandomAddition:
    """A range on one linear function, and by turns another added to the loss, minimised or maximised."""

    def __init__(self, seed, kind, problem, n_boxes):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        self.problem, self.seed = problem, seed
        categories = [j for j, feature in enumerate(problem.features) if feature.kind == "category"]
        self.describe = partial(describe, categories=categories)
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

    def subclass(self, base):
        def build(formulation, problem, n_boxes):
            model = base.build(formulation, problem, n_boxes)
            self.extend(model, problem)
            return model

        return type("Mine", (base,), {"build": build})()

    def loss(self, described, inside):
        value = self.limited.value(described, inside)
        if value > self.high or (self.low is not None and value < self.low):
            return None
        n_conditions = sum(each[0] for each in described)
        plain = plain_loss(self.problem, inside.any(axis=0), len(described), n_conditions)
        return plain + self.price * self.priced.value(described, inside)

    def least_loss(self):
        return least_loss(self.problem, len(self.limited.per_box), self.loss, self.describe)

    def loss_of(self, boxes):
        return self.loss([self.describe(box) for box in boxes], self.problem.contains(boxes))


def random_case(seed, kind, condition_types="basic"):
    """A problem, its number of boxes, and an addition."""
    n_boxes = 1 + (seed % 4 > 0 and condition_types == "basic")
    problem = tiny_problem(seed, 8, 3 if n_boxes == 2 else 4, condition_types=condition_types)
    return problem, n_boxes, RandomAddition(seed, kind, problem, n_boxes)
