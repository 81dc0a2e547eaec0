"""The faces of a model that makes no reduction: their values, and one way only to write each condition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, permutations
from typing import Any, NamedTuple

import numpy as np
import pyomo.environ as pyo
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.formulations.contract import Model
from boxopt.problem import Problem
from boxopt.search.columns import Face, Role, Side

FACE_NAMES = ("lower_face", "upper_face", "width")


class FaceTests(NamedTuple):
    """How a formulation says that a face of box k on column j keeps out the value of rank r."""

    values: Mapping[int, Floats]
    """Each numeric column's values by rank. NaN stands for the missing ones, where they have a rank."""
    lower_excludes: Callable[[int, int, int], Any]
    upper_excludes: Callable[[int, int, int], Any]


def ranks_of_faces(
    m: Model, values: Mapping[int, Floats], boxes: Sequence[Sequence[Face]]
) -> tuple[list[int], NDArray[np.intp], NDArray[np.intp]]:
    """The boxes that have a value between their faces, and the least and greatest rank that those admit.

    The ranks have a row for each of the model's boxes. An open face is one rank beyond the column's.
    """
    kept, n_ranks = list[int](), np.array([len(values.get(j, ())) for j in m.columns])
    lower, upper = np.full((len(m.boxes), len(n_ranks)), -1), np.tile(n_ranks, (len(m.boxes), 1))
    for k, box in enumerate(boxes):
        least, most = lower[len(kept)].copy(), n_ranks.copy()
        faces = [face for face in box if face.side is not Side.LEVEL]
        for j, side, value in faces:
            # NumPy sorts NaN last, so the rank of blanks that come first is added apart.
            n_below = int(m.derived[j].role is Role.BLANKS_BELOW)
            known = values[j][n_below:]
            if side is Side.LOWER:
                least[j] = n_below + np.searchsorted(known, value, side="left")
            else:
                most[j] = 0 if np.isnan(value) else n_below + np.searchsorted(known, value, "right") - 1
        if all(max(least[j], 0) <= min(most[j], n_ranks[j] - 1) for j, _, _ in faces):
            lower[len(kept)], upper[len(kept)] = least, most
            kept.append(k)
    return kept, lower, upper


def declare_faces(m: Model, problem: Problem) -> None:
    """In a core the faces are variables, and `add_face_values` ties those that a user has put in `placed`."""
    m.face_bounds = bounds = dict[tuple[str, int], tuple[float, float | None]]()
    for j in m.numeric_features:
        values = problem.X[np.isfinite(problem.X[:, j]) & (problem.weights > 0), j]
        least, greatest = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        bounds["lower_face", j] = bounds["upper_face", j] = least, greatest
        bounds["width", j] = 0.0, greatest - least if greatest - least < np.inf else None
    m.lower_face = pyo.Var(m.boxes, m.numeric_features, bounds=lambda m, k, j: bounds["lower_face", j])
    m.upper_face = pyo.Var(m.boxes, m.numeric_features, bounds=lambda m, k, j: bounds["upper_face", j])
    m.width = pyo.Var(m.boxes, m.numeric_features, bounds=lambda m, k, j: bounds["width", j])
    m.placed = pyo.Set(dimen=3)


def encode_faces(m: Model) -> None:
    """Set the variables that stand for faces. The geometry must be set already."""
    for name, k, j in getattr(m, "placed", ()):
        m.component(name)[k, j].set_value(pyo.value(m.face_value[name, k, j]), skip_validation=True)


def add_face_values(m: Model, tests: FaceTests) -> None:
    """The least and the greatest of a feature's finite values v[0] < ... < v[n] that a box admits.

    ::

        lower_face[k, j] = v[0] + Σ_r (v[r + 1] − v[r])·lower_excludes[r]
        upper_face[k, j] = v[n] − Σ_r (v[r + 1] − v[r])·upper_excludes[r + 1]
        width[k, j]      = upper_face[k, j] − lower_face[k, j] − (v[n] − v[0])·(1 − used[k])
    """
    ordered: dict[int, list[int]] = {j: [] for j in m.numeric_features}
    for j in m.numeric_columns:
        ordered[m.derived[j].feature].append(j)

    def face(k: int, feature: int, is_lower: bool) -> tuple[float, Any]:
        end, terms = 0.0, []
        for j in ordered[feature]:
            values = tests.values[j].tolist()
            ranks = np.flatnonzero(np.isfinite(values)).tolist()[:: 1 if is_lower else -1]
            excludes = tests.lower_excludes if is_lower else tests.upper_excludes
            end = values[ranks[0]] if ranks else end
            terms += [(values[after] - values[r]) * excludes(k, j, r) for r, after in pairwise(ranks)]
        return end, sum(terms)

    def value(m: Model, name: str, k: int, j: int) -> Any:
        if name != "width":
            return sum(face(k, j, name == "lower_face"))
        (least, rise), (greatest, fall) = face(k, j, True), face(k, j, False)
        return (greatest - least) * m.used[k] + fall - rise

    if hasattr(m, "placed"):
        m.face_value = pyo.Expression(m.placed, rule=value)
        m.face_is_placed = pyo.Constraint(
            m.placed, rule=lambda m, name, k, j: m.component(name)[k, j] == m.face_value[name, k, j]
        )
    else:
        for name in FACE_NAMES:
            values = {(k, j): value(m, name, k, j) for k in m.boxes for j in m.numeric_features}
            m.add_component(name, pyo.Expression(m.boxes, m.numeric_features, initialize=values))
    if len(m.columns) > len(m.features):
        _add_one_face_a_side(m, tests, ordered)
        _add_one_way_to_write(m, tests)


def _add_one_face_a_side(m: Model, tests: FaceTests, ordered: Mapping[int, Sequence[int]]) -> None:
    """A feature with its blanks above in one column, and below in another, still has one interval."""
    has_lower, has_upper, _ = m.by_column
    twice = {feature: own for feature, own in ordered.items() if len(own) > 1}
    ranks = [(f, r) for f, (above, _) in twice.items() for r in range(len(tests.values[above]) - 2)]
    m.twice_ordered = pyo.Set(initialize=list(twice), dimen=1)
    m.twice_ordered_ranks = pyo.Set(initialize=ranks, dimen=2)

    @m.Constraint(m.boxes, m.twice_ordered)
    def one_lower_face(m: Model, k: int, feature: int) -> Any:
        return sum(has_lower[k, j] for j in ordered[feature]) <= 1

    @m.Constraint(m.boxes, m.twice_ordered)
    def one_upper_face(m: Model, k: int, feature: int) -> Any:
        return sum(has_upper[k, j] for j in ordered[feature]) <= 1

    @m.Constraint(m.boxes, m.twice_ordered_ranks)
    def faces_with_blanks_in_order(m: Model, k: int, feature: int, r: int) -> Any:
        above, below = ordered[feature]
        return tests.lower_excludes(k, above, r) + tests.upper_excludes(k, below, r + 2) <= 1

    @m.Constraint(m.boxes, m.twice_ordered_ranks)
    def faces_without_blanks_in_order(m: Model, k: int, feature: int, r: int) -> Any:
        above, below = ordered[feature]
        return tests.lower_excludes(k, below, r + 1) + tests.upper_excludes(k, above, r + 1) <= 1


def _add_one_way_to_write(m: Model, tests: FaceTests) -> None:
    """Rule out the faces on a feature's columns that would decode to fewer or other conditions.

    Without these rows, a model that gains from its size could count conditions that its boxes do not have.
    """
    has_lower, has_upper, has_condition = m.by_column
    role = {j: m.derived[j].role for j in m.columns}
    m.columns_of_blanks_above = pyo.Set(initialize=[j for j in role if role[j] is Role.BLANKS_ABOVE], dimen=1)
    m.columns_of_blanks_below = pyo.Set(initialize=[j for j in role if role[j] is Role.BLANKS_BELOW], dimen=1)
    m.top_rank = pyo.Param(m.numeric_columns, initialize={j: len(v) - 1 for j, v in tests.values.items()})
    columns_of: dict[int, list[int]] = {feature: [] for feature in m.features}
    for j in m.columns:
        columns_of[m.feature_of[j]].append(j)
    siblings = [pair for own in columns_of.values() for pair in permutations(own, 2)]
    m.sibling_columns = pyo.Set(initialize=siblings, dimen=2)

    def admits_only_blanks(k: int, j: int) -> Any:
        if role[j] is Role.BLANKS_ABOVE:
            return tests.lower_excludes(k, j, m.top_rank[j] - 1)
        return tests.upper_excludes(k, j, 1)

    @m.Constraint(m.boxes, m.columns_of_blanks_below)
    def lower_face_drops_blanks(m: Model, k: int, j: int) -> Any:
        return has_lower[k, j] <= (tests.lower_excludes(k, j, 0) if m.top_rank[j] > 0 else 0)

    @m.Constraint(m.boxes, m.columns_of_blanks_above)
    def upper_face_drops_blanks(m: Model, k: int, j: int) -> Any:
        return has_upper[k, j] <= (tests.upper_excludes(k, j, m.top_rank[j]) if m.top_rank[j] > 0 else 0)

    @m.Constraint(m.boxes, m.columns_of_blanks_below)
    def is_missing_is_a_lower_face(m: Model, k: int, j: int) -> Any:
        has_choice = m.derived[j].may_have_lower and m.top_rank[j] > 0
        return admits_only_blanks(k, j) <= 0 if has_choice else pyo.Constraint.Skip

    @m.Constraint(m.boxes, m.sibling_columns)
    def levels_or_blanks_stand_alone(m: Model, k: int, j: int, other: int) -> Any:
        if m.derived[j].is_category:
            return has_condition[k, j] + has_condition[k, other] <= 1
        if role[j] is Role.VALUES or m.top_rank[j] <= 0:
            return pyo.Constraint.Skip
        return admits_only_blanks(k, j) + has_condition[k, other] <= 1

    # "Is not missing" is a column's last exclusion, and says nothing beside an excluded level.
    last = {
        j: m.derived[j].levels[-1]
        for j, other in m.sibling_columns
        if (role[j], role[other]) == (Role.EXCLUSIONS, Role.EXCLUSIONS_OR_MISSING)
    }

    @m.Constraint(m.boxes, m.exclusions)
    def level_or_blanks_excluded(m: Model, k: int, j: int, level: int) -> Any:
        if last.get(j, level) == level:
            return pyo.Constraint.Skip
        return m.has_exclusion[k, j, level] + m.has_exclusion[k, j, last[j]] <= 1
