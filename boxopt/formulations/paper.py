"""The big-M model of Goh and Rudin, "Box Drawings for Learning with Imbalanced Data" (KDD 2014), in ranks."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.features import Floats
from boxopt.formulations import core
from boxopt.formulations.contract import Model, Traits
from boxopt.formulations.faces import FaceTests, add_face_values, ranks_of_faces
from boxopt.formulations.goh_rudin import Margin, checked_margin, margins_of
from boxopt.problem import Problem
from boxopt.search.columns import MISSING, Columns, Side
from boxopt.search.evaluator import Directions


class Paper(core.CoreFormulation):
    """The published model, with ranks for coordinates so that its big Ms do not depend on the data's scale.

    It merges only identical rows. `covered` is exact in both directions, so any constraint on it is sound.

    Parameters
    ----------
    margin : float or dict, optional
        On features scaled to [−1, 1], a positive counts as covered only this far inside a box, and a negative
        as excluded only further than this outside every box. The model's `loss` then counts rows near a face
        as errors, and so can exceed the problem's loss. A dict gives a margin for each feature that it names.
        By default there is none.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> from boxopt import Interval, Problem
    >>> from boxopt.formulations import Paper
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0])
    >>> paper = Paper()
    >>> model = paper.build(problem, 1)
    >>> paper.encode(model, problem, problem.make_boxes([[Interval(0, 2, 4)]]))
    >>> pyo.value(model.true_positives), pyo.value(model.false_positives)
    (2.0, 1.0)
    """

    margin: Margin = 0.0
    _face_variables = ("lower", "upper", "passes_lower", "passes_upper")

    def __init__(self, margin: Margin | None = None) -> None:
        self.margin = checked_margin(self.margin if margin is None else margin)

    def __boxopt_traits__(self) -> Traits:
        return Traits(
            "paper",
            # A margin changes what the model counts as an error.
            is_standard=not self.margin,
            counts_errors_its_own_way=bool(self.margin),
            has_guaranteed_names=True,
            has_all_conditions=True,
        )

    def _add_geometry(self, m: Model, problem: Problem, directions: Directions | None) -> None:
        m.ranks = ranks = _Ranks(problem, self.margin)
        _add_faces(m, ranks)
        _add_face_tests(m, ranks)
        _add_coverage(m, ranks)
        if directions is None and not self.margin:
            add_face_values(m, _face_tests(m, ranks))

    def _encode_geometry(self, model: Model, problem: Problem, boxes: Boxes) -> None:
        ranks = model.ranks
        faces = [ranks.columns.faces_of(box) for box in boxes]
        held, lower, upper = ranks_of_faces(model, ranks.values, faces)
        faces, top_ranks = [faces[k] for k in held], [len(ranks.values.get(j, ())) - 1 for j in model.columns]
        lower, upper = lower.clip(0), np.minimum(upper, top_ranks)
        passes_lower = lower[:, None, :] <= ranks.at_lower
        passes_upper = upper[:, None, :] >= ranks.at_upper

        inside = (passes_lower & passes_upper | ~ranks.is_ranked).all(axis=2)
        inside[len(faces) :] = False
        for k, box in enumerate(faces):
            for j in {face.column for face in box}:
                named = [face.value for face in box if face.column == j and face.side is Side.LEVEL]
                passes = np.isin(ranks.X[:, j], named, invert=ranks.columns[j].is_negated)
                inside[k] &= ranks.is_ranked[:, j] | (passes & ~np.isnan(ranks.X[:, j]))

        kept = core.flagged_shares(model, problem, problem.make_boxes()) > 0
        core.encode_core(model, faces, inside.any(axis=0) | kept)
        core.assign(model.lower, lower[:, list(ranks.values)])
        core.assign(model.upper, upper[:, list(ranks.values)])
        core.assign(model.passes_lower, passes_lower[:, ranks.is_ranked])
        core.assign(model.passes_upper, passes_upper[:, ranks.is_ranked])
        core.assign(model.inside, inside)

    def decode(self, model: Model, problem: Problem) -> Boxes:
        """Read the boxes from the variables' values."""

        def faces(k: int, j: int) -> tuple[float, float]:
            values = model.ranks.values[j]
            return values[round(model.lower[k, j].value)], values[round(model.upper[k, j].value)]

        return core.decode_core(model, problem, faces)

    def estimate_nonzeros(self, problem: Problem, n_boxes: int) -> int:
        """Estimate the model's nonzeros from above. Identical rows merge, so it may have fewer."""
        d = len(Columns(problem))
        return n_boxes * (problem.n_rows * (12 * d + 8) + 15 * d)


def count_face_tests(problem: Problem) -> int:
    """Count the constraints that `_add_face_tests` gives each box, without building them."""
    return 4 * int(_Ranks(problem, 0.0).is_ranked.sum())


class _Ranks:
    """The distinct rows, positives first, and the rank at which each meets a lower and an upper face."""

    def __init__(self, problem: Problem, margin: Margin) -> None:
        rows, margins = core.first_rows(core.distinct_rows(problem)), margins_of(problem, margin)
        self.columns = columns = Columns(problem)
        self.X = np.column_stack([each.values(problem, problem.X[rows, each.feature]) for each in columns])

        # Each row is shifted by the margin towards being misclassified, and only then ranked.
        self.values: dict[int, Floats] = {}
        at_faces = np.full((2, *self.X.shape), MISSING, dtype=np.int32)
        for j, column in enumerate(columns):
            if column.is_category:
                continue
            values, known, kind = self.X[:, j], ~np.isnan(self.X[:, j]), problem.features[column.feature].kind
            width = 0.0 if kind == "category" else margins[column.feature] * _half_range(values)
            if kind == "date":
                width = np.ceil(width)
            shift = np.where(problem.y[rows], width, -width)
            moved = np.stack([values - shift, values + shift])[:, known]
            distinct = np.unique(moved) if known.any() else np.zeros(1)
            at_faces[:, known, j] = np.searchsorted(distinct, moved)
            at_faces[:, :, j] = column.place_blanks(at_faces[:, :, j], len(distinct))
            self.values[j] = column.with_blank(distinct)
        self.at_lower, self.at_upper = at_faces
        self.is_ranked = self.at_lower != MISSING


def _half_range(column: Floats) -> float:
    finite = column[np.isfinite(column)]
    return float(finite.max() / 2 - finite.min() / 2) if len(finite) else 0.0


def _add_faces(m: Model, ranks: _Ranks) -> None:
    """The faces are continuous ranks from 0 to the feature's top rank R. An open face stays at its end."""
    m.top_rank = pyo.Param(m.numeric_columns, initialize=lambda _, j: len(ranks.values[j]) - 1)
    m.lower = pyo.Var(m.boxes, m.numeric_columns, bounds=lambda m, k, j: (0, m.top_rank[j]))
    m.upper = pyo.Var(m.boxes, m.numeric_columns, bounds=lambda m, k, j: (0, m.top_rank[j]))

    @m.Constraint(m.boxes, m.numeric_columns)
    def faces_in_order(m: Model, k: int, j: int) -> Any:
        return m.lower[k, j] <= m.upper[k, j]

    @m.Constraint(m.boxes, m.numeric_columns)
    def lower_open_unless_counted(m: Model, k: int, j: int) -> Any:
        return m.lower[k, j] <= m.top_rank[j] * m.by_column.has_lower[k, j]

    @m.Constraint(m.boxes, m.numeric_columns)
    def upper_open_unless_counted(m: Model, k: int, j: int) -> Any:
        return m.top_rank[j] - m.upper[k, j] <= m.top_rank[j] * m.by_column.has_upper[k, j]


def _add_face_tests(m: Model, ranks: _Ranks) -> None:
    """passes_lower = [lower ≤ r] and passes_upper = [upper ≥ r] for an example of rank r.

    With M = R + 1::

        lower_passed    lower ≤ r + M·(1 − passes_lower)
        lower_failed    lower ≥ r + 1 − M·passes_lower
        upper_passed    upper ≥ r − M·(1 − passes_upper)
        upper_failed    upper ≤ r − 1 + M·passes_upper
    """
    m.ranked = pyo.Set(initialize=list(map(tuple, np.argwhere(ranks.is_ranked).tolist())), dimen=2)
    m.passes_lower = pyo.Var(m.boxes, m.ranked, within=pyo.Binary)
    m.passes_upper = pyo.Var(m.boxes, m.ranked, within=pyo.Binary)
    # The two ranks of an example differ only under a margin.
    m.rank_at_lower = pyo.Param(m.ranked, initialize=lambda _, i, j: int(ranks.at_lower[i, j]))
    m.rank_at_upper = pyo.Param(m.ranked, initialize=lambda _, i, j: int(ranks.at_upper[i, j]))
    m.big_m = pyo.Param(m.numeric_columns, initialize=lambda m, j: m.top_rank[j] + 1)

    @m.Constraint(m.boxes, m.ranked)
    def lower_passed(m: Model, k: int, i: int, j: int) -> Any:
        return m.lower[k, j] + m.big_m[j] * m.passes_lower[k, i, j] <= m.rank_at_lower[i, j] + m.big_m[j]

    @m.Constraint(m.boxes, m.ranked)
    def lower_failed(m: Model, k: int, i: int, j: int) -> Any:
        return m.lower[k, j] + m.big_m[j] * m.passes_lower[k, i, j] >= m.rank_at_lower[i, j] + 1

    @m.Constraint(m.boxes, m.ranked)
    def upper_passed(m: Model, k: int, i: int, j: int) -> Any:
        return m.upper[k, j] - m.big_m[j] * m.passes_upper[k, i, j] >= m.rank_at_upper[i, j] - m.big_m[j]

    @m.Constraint(m.boxes, m.ranked)
    def upper_failed(m: Model, k: int, i: int, j: int) -> Any:
        return m.upper[k, j] - m.big_m[j] * m.passes_upper[k, i, j] <= m.rank_at_upper[i, j] - 1


def _face_tests(m: Model, ranks: _Ranks) -> FaceTests:
    """With no margin, any example of a rank tells whether a face keeps that rank out."""
    example = {j: {r: i for i, r in enumerate(ranks.at_lower[:, j].tolist())} for j in ranks.values}
    return FaceTests(
        {j: values[: len(example[j])] for j, values in ranks.values.items()},
        lambda k, j, r: 1 - m.passes_lower[k, example[j][r], j],
        lambda k, j, r: 1 - m.passes_upper[k, example[j][r], j],
    )


def _add_coverage(m: Model, ranks: _Ranks) -> None:
    """An example is inside a box if it passes all its tests. Being used is one of the tests."""
    m.covered.domain = pyo.Binary

    def tests(k: int, i: int) -> list[Any]:
        found = [m.used[k]]
        for j, is_ranked in enumerate(ranks.is_ranked[i].tolist()):
            if is_ranked:
                found += [m.passes_lower[k, i, j], m.passes_upper[k, i, j]]
            else:
                found.append(1 - core.excludes_value(m, k, j, ranks.X[i, j]))
        return found

    @m.Constraint(m.boxes, m.examples)
    def inside_if_all_pass(m: Model, k: int, i: int) -> Any:
        passed = tests(k, i)
        return sum(passed) - len(passed) + 1 <= m.inside[k, i]

    @m.Constraint(m.boxes, m.examples)
    def inside_only_if_all_pass(m: Model, k: int, i: int) -> Any:
        passed = tests(k, i)
        return len(passed) * m.inside[k, i] <= sum(passed)

    @m.Constraint(m.examples)
    def covered_if_inside(m: Model, i: int) -> Any:
        return sum(m.inside[k, i] for k in m.boxes) <= len(m.boxes) * m.covered[i]

    @m.Constraint(m.examples - m.kept_examples)
    def covered_only_if_inside(m: Model, i: int) -> Any:
        return m.covered[i] <= sum(m.inside[k, i] for k in m.boxes)
