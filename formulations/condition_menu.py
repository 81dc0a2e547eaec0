"""A model from scratch: each box picks its conditions from a menu.

    boxopt solve --boxes 1 --formulation formulations/condition_menu.py:ConditionMenu

Its conditions are intervals and sets of levels. It grows with rows × positives × features, so it suits a few
hundred rows. It refuses requirements, infinite values, and a category with too many levels.
"""

from itertools import combinations

import numpy as np
import pyomo.environ as pyo

from boxopt import Boxes, InputError, Interval, LevelSet, Problem

REQUIREMENTS = (
    "min_recall",
    "min_precision",
    "max_false_alarms",
    "max_flagged",
    "max_conditions",
    "only_above",
    "only_below",
)


class ConditionMenu:
    """The menu has slots: a lower and an upper face for a number, and a set of levels for a category.

    With keeps_out[k, s, i] = Σ pick[k, s, c] over the conditions c of slot s that row i fails::

        Σ_c pick[k, s, c] ≤ used[k]
        positive i:  inside[k, i] + keeps_out[k, s, i] ≤ used[k]       flagged[i] ≤ Σ_k inside[k, i]
        negative i:  flagged[i] + Σ_s keeps_out[k, s, i] ≥ used[k]
    """

    def __init__(self, most_levels: int = 8) -> None:
        self.most_levels = most_levels

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        self.refuse_unsupported(problem)
        m = pyo.ConcreteModel("condition menu")
        m.menu = menu = dict(menu_of(problem))
        m.boxes = pyo.Set(initialize=range(n_boxes))
        m.slots = pyo.Set(initialize=list(menu), dimen=2)
        m.choices = pyo.Set(initialize=[(*s, c) for s in menu for c in range(len(menu[s]))], dimen=3)
        m.positives = pyo.Set(initialize=np.flatnonzero(problem.y).tolist())
        m.negatives = pyo.Set(initialize=np.flatnonzero(~problem.y).tolist())
        m.used = pyo.Var(m.boxes, within=pyo.Binary)
        m.pick = pyo.Var(m.boxes, m.choices, within=pyo.Binary)
        m.inside = pyo.Var(m.boxes, m.positives, within=pyo.Binary)
        m.flagged = pyo.Var(range(problem.n_rows), within=pyo.UnitInterval)
        holds = {s: problem.contains(problem.make_boxes([part] for part in menu[s])) for s in menu}

        def keeps_out(k, s, i):
            return sum(m.pick[k, *s, c] for c in np.flatnonzero(~holds[s][:, i]).tolist())

        @m.Constraint(m.boxes, m.slots)
        def one_pick_in_a_slot(m, k, *s):
            return sum(m.pick[k, *s, c] for c in range(len(menu[s]))) <= m.used[k]

        @m.Constraint(m.boxes, m.positives)
        def inside_needs_box(m, k, i):
            return m.inside[k, i] <= m.used[k]

        @m.Constraint(m.boxes, m.positives, m.slots)
        def inside_passes_slot(m, k, i, *s):
            return m.inside[k, i] + keeps_out(k, s, i) <= m.used[k]

        @m.Constraint(m.positives)
        def positive_needs_box(m, i):
            return m.flagged[i] <= sum(m.inside[k, i] for k in m.boxes)

        @m.Constraint(m.boxes, m.negatives)
        def negative_flagged_unless_kept_out(m, k, i):
            return m.flagged[i] + sum(keeps_out(k, s, i) for s in menu) >= m.used[k]

        m.objective = pyo.Objective(
            expr=sum(problem.weights[i] * (1 - m.flagged[i]) for i in m.positives)
            + problem.negative_weight * sum(problem.weights[i] * m.flagged[i] for i in m.negatives)
            + problem.box_cost * sum(m.used.values())
            + problem.condition_cost
            * sum(menu[j, side][c].n_conditions * m.pick[k, j, side, c] for k, j, side, c in m.pick)
        )
        return m

    def encode(self, model: pyo.ConcreteModel, problem: Problem, boxes: Boxes) -> None:
        """Each condition is shrunk to the box's positives, which puts it on the menu."""
        for variable in (model.used, model.pick, model.inside):
            variable.set_values(dict.fromkeys(variable, 0))
        contains = problem.contains(boxes)
        model.flagged.set_values(dict(enumerate(contains.any(axis=0).astype(int).tolist())))
        for k, box in enumerate(boxes):
            held = np.flatnonzero(contains[k] & problem.y).tolist()
            if not held:
                continue
            model.used[k].value = 1
            for i in held:
                model.inside[k, i].value = 1
            for condition in box:
                j = condition.feature
                for side, part in tightest_entries(problem, condition, problem.X[held, j]):
                    model.pick[k, j, side, model.menu[j, side].index(part)].value = 1

    def decode(self, model: pyo.ConcreteModel, problem: Problem) -> Boxes:
        boxes = {k: {} for k in model.boxes if model.used[k].value > 0.5}
        for (k, j, side, c), pick in model.pick.items():
            if pick.value > 0.5:
                part = model.menu[j, side][c]
                # A lower face comes before the upper one, which joins it.
                boxes[k][j] = Interval(j, boxes[k][j].lower, part.upper) if j in boxes[k] else part
        return problem.make_boxes(box.values() for box in boxes.values())

    def estimate_nonzeros(self, problem: Problem, n_boxes: int) -> int:
        """A row fails about half of the menu."""
        self.refuse_unsupported(problem)
        return n_boxes * problem.n_rows * sum(len(parts) for _, parts in menu_of(problem)) // 2

    def refuse_unsupported(self, problem: Problem) -> None:
        for name in REQUIREMENTS:
            if getattr(problem.requirements, name) not in (None, frozenset()):
                raise InputError(f"ConditionMenu does not support {name}; use the ladder formulation")
        if np.isinf(problem.X).any():
            raise InputError("ConditionMenu does not support infinite values; use the ladder formulation")
        for feature in problem.features:
            if len(feature.levels) > self.most_levels:
                raise InputError(
                    f"ConditionMenu takes at most {self.most_levels} levels, and {feature.name!r} has "
                    f"{len(feature.levels)}; drop it, or use the ladder formulation"
                )


def menu_of(problem):
    """Each slot with its conditions. A box loses nothing by shrinking, so the positives' values suffice."""
    for j, feature in enumerate(problem.features):
        values = np.unique(problem.X[problem.y & ~np.isnan(problem.X[:, j]), j])
        if feature.kind == "category":
            levels = [feature.levels[int(value)] for value in values]
            subsets = (named for size in range(len(levels)) for named in combinations(levels, size + 1))
            yield (j, "levels"), [LevelSet(j, named) for named in subsets]
        else:
            yield (j, "lower"), [Interval(j, lower=value) for value in values]
            yield (j, "upper"), [Interval(j, upper=value) for value in values]


def tightest_entries(problem, condition, values):
    """The tightest entries of the menu that hold these values, on the sides that the condition has."""
    j = condition.feature
    if isinstance(condition, LevelSet):
        yield "levels", LevelSet(j, [problem.features[j].levels[int(value)] for value in np.unique(values)])
        return
    if condition.upper < np.inf:
        yield "upper", Interval(j, upper=values.max())
    # "Is not missing" has no face, and becomes a lower one.
    if condition.lower > -np.inf or condition.upper == np.inf:
        yield "lower", Interval(j, lower=values.min())
