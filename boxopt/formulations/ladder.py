"""The default formulation: each face is in unary encoding over the positives' values, called its rungs."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.formulations import base
from boxopt.formulations.base import Model
from boxopt.formulations.contract import Traits
from boxopt.formulations.core import CoreFormulation
from boxopt.formulations.cuts import MAX_ANCHORS, Hulls, add_box_order, add_cliques, box_order, encode_cliques
from boxopt.formulations.faces import FaceTests, add_face_values, ranks_of_faces
from boxopt.formulations.tight import TightLadder
from boxopt.problem import Problem
from boxopt.search.columns import Columns, Side
from boxopt.search.evaluator import Directions, Evaluator
from boxopt.search.grid import MISSING, Codes, Grid, GridBoxes

_MAX_NEIGHBOURS = 20
# Finding neighbours takes positives × negatives × features steps; a larger model is too hard to prove anyway.
_MAX_NEIGHBOUR_STEPS = 50_000_000


class Ladder(CoreFormulation):
    """Exact Boxes with no big M and no tolerance.

    A box loses nothing by shrinking to the positives that it holds, so under `solve` the faces sit only on
    positives' values, the rungs, and the boxes are put in an order. Of these reductions, `solve` makes those
    that your additions leave valid. ``Ladder().build`` itself makes none, so anything may be added to it.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> from boxopt import Problem
    >>> from boxopt.formulations import Ladder
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0], condition_cost=0.1)
    >>> ladder = Ladder()
    >>> model = ladder.build(problem, 1)
    >>> _ = pyo.SolverFactory("highs").solve(model)
    >>> print(ladder.decode(model, problem))
    Box 1: 2 ≤ x0 ≤ 3
    """

    def __boxopt_traits__(self) -> Traits:
        return Traits(
            "ladder",
            is_standard=True,
            has_guaranteed_names=True,
            has_all_conditions=True,
            compact_form=_tight_if_applicable,
        )

    def _build_reduced(self, problem: Problem, n_boxes: int) -> Model:
        """With nothing to be added, the core too has only the examples and the levels that matter."""
        rungs = _Rungs(problem, Evaluator(problem).directions, merges_rows=not problem.requirements.keep)
        grid = rungs.grid
        m = base.build_core("ladder", problem, n_boxes, grid.example_of_row, grid.columns, rungs.levels)
        m.inside = pyo.Var(m.boxes, rungs.can_help, within=pyo.Binary)
        _add_ladders(m, rungs)
        return m

    def _add_geometry(self, m: Model, problem: Problem, directions: Directions | None) -> None:
        _add_ladders(m, _Rungs(problem, directions))

    def _encode_geometry(self, m: Model, problem: Problem, boxes: Boxes) -> None:
        """In a reduced model, faces shrink to the nearest rungs, and boxes and levels that hold no positive
        are left out. The boxes are put in the model's order, and each positive is assigned to the first that
        holds it. `covered` is always that of the boxes as given.
        """
        lower, upper = (_encode_exactly if m.ladders.are_exact else _encode_shrunk)(m, problem, boxes)
        if len(m.boxes) > 1:
            encode_cliques(m)
        features, rungs = np.array(list(m.rungs), dtype=int).reshape(-1, 2).T
        base.assign(m.lower_reaches, lower[:, features] >= rungs)
        base.assign(m.upper_reaches, upper[:, features] <= rungs)

    def decode(self, model: Model, problem: Problem) -> Boxes:
        """Read the boxes from the variables' values. Each finite face is on a positive's value."""
        grid = model.ladders.grid

        def faces(k: int, j: int) -> tuple[float, float]:
            rungs = model.ladders.by_feature[j]
            lower = max((t for t in rungs if base.is_one(model.lower_reaches[k, j, t])), default=rungs[0])
            upper = min((t for t in rungs if base.is_one(model.upper_reaches[k, j, t])), default=rungs[-1])
            return grid.cell_min[j][lower], grid.cell_max[j][upper]

        return base.decode_core(model, problem, faces)

    def estimate_nonzeros(self, problem: Problem, n_boxes: int) -> int:
        """Estimate the model's nonzeros from above. Equal rows merge, so it may have far fewer."""
        n_positives = int(problem.y.sum())
        n_negatives = problem.n_rows - n_positives
        d = len(Columns(problem))
        per_box = n_positives * (8 * d + 2) + n_negatives * (2 * d + 2) + 13 * d
        if n_boxes == 1:
            return per_box + min(n_negatives, _MAX_NEIGHBOURS * n_positives) * (2 * d + 2)
        ordering = n_positives + MAX_ANCHORS * (MAX_ANCHORS + 1) // 2
        return n_boxes * (per_box + ordering) + problem.n_rows + n_positives


def _add_ladders(m: Model, rungs: _Rungs) -> None:
    m.ladders = rungs
    _add_faces(m, rungs)
    _add_coverage(m, rungs)
    if rungs.are_exact:
        _add_exact_boxes(m, rungs)
    if len(m.boxes) == 1:
        _add_neighbour_cuts(m, rungs)
    else:
        hulls = Hulls(rungs.grid)
        if not rungs.are_exact:
            add_box_order(m, hulls)
        add_cliques(m, hulls)


def _tight_if_applicable(problem: Problem, n_boxes: int) -> TightLadder | None:
    return TightLadder() if TightLadder.is_applicable(problem, n_boxes) else None


def _encode_shrunk(m: Model, problem: Problem, boxes: Boxes) -> tuple[Codes, Codes]:
    """Set the core and `inside`, and return the cells of the lower and the upper faces."""
    grid = m.ladders.grid
    cells = grid.from_boxes(boxes, len(m.boxes))
    if len(m.boxes) > 1:
        order = box_order(m, grid.contains(cells))
        cells = GridBoxes(*(part[order] for part in cells))
    faces = [grid.faces_of(cells, k) for k in np.flatnonzero(cells.used)]
    base.encode_core(m, faces, base.flagged_shares(m, problem, boxes))
    holds = grid.contains(cells)[:, m.ladders.can_help]
    members = [m.inside[k, i] for k in m.boxes for i in m.ladders.can_help]
    base.assign(members, holds & (holds.cumsum(axis=0) == 1))
    return cells.lower, cells.upper


def _encode_exactly(m: Model, problem: Problem, boxes: Boxes) -> tuple[Codes, Codes]:
    """Likewise, but a box is left out only if its faces on some feature have no value between them."""
    grid, values = m.ladders.grid, m.ladders.values
    faces = [grid.columns.faces_of(box) for box in boxes]
    lower, upper = ranks_of_faces(grid.columns, values, faces)
    kept = [
        k
        for k, box in enumerate(faces)
        if (lower[k] <= upper[k]).all()
        and all(face.side is Side.LEVEL or len(values[face.column]) for face in box)
    ]
    base.encode_core(m, [faces[k] for k in kept], base.flagged_shares(m, problem, boxes))
    base.encode_inside(m, problem.contains(boxes)[kept])
    cells = grid.unused_boxes(len(m.boxes))
    for position, k in enumerate(kept):
        for j, side, _ in faces[k]:
            if side is Side.LOWER:
                cells.lower[position, j] = lower[k, j]
            elif side is Side.UPPER:
                cells.upper[position, j] = upper[k, j]
    return cells.lower, cells.upper


class _Rungs:
    """The rungs of each numeric feature and the levels of each category: the cells of rows that can help.

    Those are the positives, unless something added gains from a false alarm. With no reduction, they are all.
    """

    def __init__(self, problem: Problem, directions: Directions | None, *, merges_rows: bool = False) -> None:
        every_row = np.ones(problem.n_rows, dtype=bool)
        self.are_exact = directions is None
        grid = Grid.of(problem, directions=directions or Directions(every_row, every_row))
        self.grid = grid = grid if merges_rows else _with_distinct_rows(grid)
        self.can_help, self.can_hurt = map(grid.examples_of, grid.directions)
        self.by_feature: dict[int, list[int]] = {}
        self.levels: dict[int, Sequence[int]] = {}
        for j, codes in enumerate(grid.codes[:, self.can_help]):
            cells = np.unique(codes[codes != MISSING])
            if grid.is_category[j]:
                cells = np.arange(grid.n_cells[j] - 1)
                self.levels[j] = grid.cell_min[j][cells].astype(int).tolist()
            else:
                self.by_feature[j] = np.arange(grid.n_cells[j]).tolist() if self.are_exact else cells.tolist()
        if self.are_exact:
            self.levels.update(base.all_levels(grid.columns))
        self.values = {j: grid.cell_min[j] for j in self.by_feature}

    def above(self, j: int, cell: int) -> int | None:
        """The first rung of feature j above this cell, if there is one."""
        rungs = self.by_feature[j]
        position = bisect_right(rungs, cell)
        return rungs[position] if position < len(rungs) else None

    def below(self, j: int, cell: int) -> int | None:
        """The last rung of feature j below this cell, if there is one."""
        position = bisect_left(self.by_feature[j], cell)
        return self.by_feature[j][position - 1] if position else None


def _with_distinct_rows(grid: Grid) -> Grid:
    """The same cells, and the examples of a core."""
    example_of_row, weights = base.distinct_rows(grid.problem), grid.problem.weights
    rows = base.first_rows(example_of_row)
    return replace(
        grid,
        codes=grid.codes[:, grid.example_of_row[rows]],
        weights=np.bincount(example_of_row[weights > 0], weights[weights > 0]).astype(np.float64),
        n_positives=int(grid.problem.y[rows].sum()),
        example_of_row=example_of_row,
    )


def _add_faces(m: Model, rungs: _Rungs) -> None:
    """lower_reaches[k, j, t] = 1 if the lower face is on rung t or above; upper_reaches, on t or below.

    ::

        lower_face_climbs       lower_reaches[t + 1] ≤ lower_reaches[t],  lower_reaches[first] = has_lower
        upper_face_descends     upper_reaches[t − 1] ≤ upper_reaches[t],  upper_reaches[last] = has_upper
        no_face_without_rungs   has_condition[k, j] = 0     if every positive's value of j is missing
        level_is_never_named    has_level[k, j, level] = 0  if naming it could not help
    """
    m.rungs = pyo.Set(initialize=[(j, t) for j in rungs.by_feature for t in rungs.by_feature[j]], dimen=2)
    m.lower_reaches = pyo.Var(m.boxes, m.rungs, within=pyo.Binary)
    m.upper_reaches = pyo.Var(m.boxes, m.rungs, within=pyo.Binary)

    @m.Constraint(m.boxes, m.rungs)
    def lower_face_climbs(m: Model, k: int, j: int, t: int) -> Any:
        before = rungs.below(j, t)
        if before is None:
            return m.lower_reaches[k, j, t] == m.by_column.has_lower[k, j]
        return m.lower_reaches[k, j, t] <= m.lower_reaches[k, j, before]

    @m.Constraint(m.boxes, m.rungs)
    def upper_face_descends(m: Model, k: int, j: int, t: int) -> Any:
        before = rungs.above(j, t)
        if before is None:
            return m.upper_reaches[k, j, t] == m.by_column.has_upper[k, j]
        return m.upper_reaches[k, j, t] <= m.upper_reaches[k, j, before]

    @m.Constraint(m.boxes, [j for j in rungs.by_feature if not rungs.by_feature[j]])
    def no_face_without_rungs(m: Model, k: int, j: int) -> Any:
        return m.by_column.has_condition[k, j] == 0

    worth_naming = {(j, level) for j, levels in rungs.levels.items() for level in levels}

    @m.Constraint(m.boxes, [each for each in (*m.levels, *m.exclusions) if each not in worth_naming])
    def level_is_never_named(m: Model, k: int, j: int, level: int) -> Any:
        return (m.has_exclusion if m.derived[j].is_negated else m.has_level)[k, j, level] == 0


def _add_coverage(m: Model, rungs: _Rungs) -> None:
    """Tie `covered` to the faces, for each example p that can help and each i that can hurt.

    With keeps_out[k, j, i] = lower_reaches[next rung above i] + upper_reaches[next rung below i]::

        inside_passes_feature               inside[k, p] + keeps_out[k, j, p] ≤ used[k]
        positive_needs_box                  covered[p] ≤ Σ_k inside[k, p]
        negative_covered_unless_kept_out    covered[i] + Σ_j keeps_out[k, j, i] ≥ used[k]

    With no reduction, `inside` is exact::

        inside_unless_kept_out              inside[k, i] + Σ_j keeps_out[k, j, i] ≥ used[k]
    """
    grid = rungs.grid
    cell_of = grid.codes.T.tolist()

    @cache
    def keeps_out(k: int, j: int, cell: int) -> Any:
        if cell == MISSING or grid.is_category[j]:
            return base.excludes_value(m, k, j, np.nan if cell == MISSING else grid.cell_min[j][cell])
        above, below = rungs.above(j, cell), rungs.below(j, cell)
        by_lower = 0 if above is None else m.lower_reaches[k, j, above]
        by_upper = 0 if below is None else m.upper_reaches[k, j, below]
        return by_lower + by_upper

    @m.Constraint(m.boxes, rungs.can_help, m.columns)
    def inside_passes_feature(m: Model, k: int, i: int, j: int) -> Any:
        return m.inside[k, i] + keeps_out(k, j, cell_of[i][j]) <= m.used[k]

    @m.Constraint(rungs.can_help)
    def positive_needs_box(m: Model, i: int) -> Any:
        if i in m.kept_examples:
            return pyo.Constraint.Skip
        return m.covered[i] <= sum(m.inside[k, i] for k in m.boxes)

    @m.Constraint(m.boxes, rungs.can_hurt)
    def negative_covered_unless_kept_out(m: Model, k: int, i: int) -> Any:
        if rungs.are_exact:
            return m.covered[i] >= m.inside[k, i]
        return m.covered[i] + sum(keeps_out(k, j, cell) for j, cell in enumerate(cell_of[i])) >= m.used[k]

    @m.Constraint(m.boxes, m.examples if rungs.are_exact else [])
    def inside_unless_kept_out(m: Model, k: int, i: int) -> Any:
        return m.inside[k, i] + sum(keeps_out(k, j, cell) for j, cell in enumerate(cell_of[i])) >= m.used[k]


def _add_exact_boxes(m: Model, rungs: _Rungs) -> None:
    """Keep a value between each box's faces, and name the faces' values.

    ::

        faces_in_order      lower_reaches[t] + upper_reaches[t − 1] ≤ 1
    """

    @m.Constraint(m.boxes, [(j, t) for j, t in m.rungs if t])
    def faces_in_order(m: Model, k: int, j: int, t: int) -> Any:
        return m.lower_reaches[k, j, t] + m.upper_reaches[k, j, t - 1] <= 1

    add_face_values(
        m,
        FaceTests(
            rungs.values,
            lambda k, j, r: m.lower_reaches[k, j, r + 1],
            lambda k, j, r: m.upper_reaches[k, j, r - 1],
        ),
    )


def _add_neighbour_cuts(m: Model, rungs: _Rungs) -> None:
    """A box that holds positive p covers a nearby negative i, unless one of its faces lies between them.

    ::

        neighbour_covered_unless_parted     covered[i] + Σ_j between[k, j, p, i] ≥ inside[k, p]

    Integer solutions satisfy this already. It stops the LP relaxation from keeping out every negative with
    a small share of each face.
    """
    grid = rungs.grid
    m.neighbours = pyo.Set(initialize=_neighbours(grid), dimen=2)

    def between(k: int, j: int, cell_p: int, cell_i: int) -> Any:
        if cell_p == cell_i:
            return 0
        if grid.is_category[j] or MISSING in (cell_p, cell_i):
            return m.by_column.has_condition[k, j]
        reaches, beyond = (
            (m.lower_reaches, rungs.above) if cell_i < cell_p else (m.upper_reaches, rungs.below)
        )
        past_both = beyond(j, cell_p)
        return reaches[k, j, beyond(j, cell_i)] - (0 if past_both is None else reaches[k, j, past_both])

    @m.Constraint(m.boxes, m.neighbours)
    def neighbour_covered_unless_parted(m: Model, k: int, p: int, i: int) -> Any:
        cells = enumerate(grid.codes[:, [p, i]].tolist())
        return m.covered[i] + sum(between(k, j, *pair) for j, pair in cells) >= m.inside[k, p]


def _neighbours(grid: Grid) -> list[tuple[int, int]]:
    """Pair each positive with its nearest negatives in the hull of all the positives.

    There are no more pairs than such negatives. The distance is the number of positives between the two,
    summed over the features.
    """
    first = grid.n_positives
    ordered = np.sort(grid.codes[:, :first])
    in_range = (grid.codes >= ordered[:, :1]) & (grid.codes <= ordered[:, -1:])
    negatives = first + np.flatnonzero(in_range[:, first:].all(axis=0))
    count = min(_MAX_NEIGHBOURS, len(negatives) // first)
    if not count or first * len(negatives) * grid.n_features > _MAX_NEIGHBOUR_STEPS:
        return []
    ranks = np.column_stack(
        [
            np.searchsorted(positives, cells, "left") + np.searchsorted(positives, cells, "right")
            for positives, cells in zip(ordered, grid.codes, strict=True)
        ]
    )
    nearest = (np.abs(ranks[negatives] - rank).sum(axis=1).argsort(kind="stable") for rank in ranks[:first])
    return [(p, i) for p, order in enumerate(nearest) for i in negatives[order[:count]].tolist()]
