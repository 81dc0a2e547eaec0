"""The default formulation: each face is in unary encoding over the positives' values, called its rungs."""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np
import pyomo.environ as pyo
from scipy.spatial import KDTree

from boxopt.boxes import Boxes
from boxopt.formulations import core
from boxopt.formulations.contract import Model, Traits
from boxopt.formulations.cuts import MAX_ANCHORS, Hulls, add_box_order, add_cliques, box_order, encode_cliques
from boxopt.formulations.faces import FaceTests, add_face_values, ranks_of_faces
from boxopt.formulations.rungs import Rungs, narrowed
from boxopt.problem import Problem
from boxopt.search.columns import Columns
from boxopt.search.evaluator import Directions, Evaluator
from boxopt.search.grid import MISSING, Codes, Grid, GridBoxes

# The neighbour cuts: so many for a negative, so many for a positive on average, and so many in all.
_NEIGHBOURS_OF_NEGATIVE, _NEIGHBOURS_OF_POSITIVE, _MAX_NEIGHBOURS = 3, 20, 12_000
# Finding them can take positives × negatives × columns steps; a larger model is too hard to prove anyway.
_MAX_NEIGHBOUR_STEPS = 1_000_000_000
# With more columns, several boxes have so many faces that a small share of each parts any two neighbours.
FEW_COLUMNS = 3
# Under a looser cap its cuts are weak, and the anchors order the boxes better than their sizes do.
_MAX_SHARED_CAP = 5


class Ladder(core.CoreFormulation):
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

    _face_variables = ("lower_reaches", "upper_reaches")

    def __boxopt_traits__(self) -> Traits:
        return Traits("ladder", is_standard=True, has_guaranteed_names=True, has_all_conditions=True)

    def _build_reduced(self, problem: Problem, n_boxes: int) -> Model:
        n_boxes = useful_boxes(problem, n_boxes)
        rungs = self._rungs(problem, n_boxes)
        m = self._core(problem, n_boxes, rungs.grid)
        _add_ladders(m, rungs)
        return m

    def _rungs(self, problem: Problem, n_boxes: int) -> Rungs:
        return Rungs.of(problem, Evaluator(problem).directions, merges_rows=not problem.requirements.keep)

    def _add_geometry(self, m: Model, problem: Problem, directions: Directions | None) -> None:
        _add_ladders(m, Rungs.of(problem, directions))

    def _encode_geometry(self, m: Model, problem: Problem, boxes: Boxes) -> None:
        """In a reduced model, faces shrink to the nearest rungs, and boxes and levels that hold no positive
        are left out. The boxes are put in the model's order, and each positive is assigned to the first that
        holds it. `covered` is always that of the boxes as given.
        """
        lower, upper = (_encode_exactly if m.ladders.are_exact else _encode_shrunk)(m, problem, boxes)
        if len(m.boxes) > 1:
            encode_cliques(m)
        columns, cells = np.array(list(m.lower_rungs), dtype=int).reshape(-1, 2).T
        core.assign(m.lower_reaches, lower[:, columns] >= cells)
        columns, cells = np.array(list(m.upper_rungs), dtype=int).reshape(-1, 2).T
        core.assign(m.upper_reaches, upper[:, columns] <= cells)

    def decode(self, model: Model, problem: Problem) -> Boxes:
        """Read the boxes from the variables' values. Each finite face is on a positive's value."""
        grid, lower_rungs, upper_rungs, _ = model.ladders

        def faces(k: int, j: int) -> tuple[float, float]:
            lower = (t for t in lower_rungs[j].tolist() if core.is_one(model.lower_reaches[k, j, t]))
            upper = (t for t in upper_rungs[j].tolist() if core.is_one(model.upper_reaches[k, j, t]))
            return grid.cell_min[j][max(lower, default=0)], grid.cell_max[j][min(upper, default=-1)]

        return core.decode_core(model, problem, faces)

    def estimate_nonzeros(self, problem: Problem, n_boxes: int) -> int:
        """Estimate the model's nonzeros from above. Equal rows merge, so it may have far fewer."""
        n_rows, n_positives, columns = problem.n_rows, int(problem.y.sum()), Columns(problem)
        d = len(columns)
        if self._stops_at_core:
            per_box = n_positives * (8 * d + 2) + (n_rows - n_positives) * (2 * d + 2)
            per_box += n_positives * (2 * d + 2) * (_room_under_cap(problem) <= _MAX_SHARED_CAP)
        else:
            n_values = sum(len(np.unique(problem.X[:, column.feature])) for column in columns)
            per_box = n_rows * (6 * d + 5) + 8 * n_values
        n_neighbours = _count_neighbours(problem, n_boxes, n_positives, n_rows - n_positives)
        per_box += 13 * d + n_neighbours * (2 * d + 2)
        if n_boxes == 1:
            return per_box
        ordering = n_positives + MAX_ANCHORS * (MAX_ANCHORS + 1) // 2
        return n_boxes * (per_box + ordering) + n_rows + n_positives


class NarrowedLadder(Ladder):
    """The reduced model, without the rungs that only a model with a loss above `cutoff` would need."""

    def __init__(self, cutoff: float) -> None:
        self.cutoff = cutoff

    __boxopt_traits__ = Ladder.__boxopt_traits__

    def _rungs(self, problem: Problem, n_boxes: int) -> Rungs:
        return narrowed(super()._rungs(problem, n_boxes), n_boxes, self.cutoff)


def _room_under_cap(problem: Problem) -> float:
    cap = problem.requirements.max_conditions
    return math.inf if cap is None else int(cap) - problem.keep.n_conditions


def useful_boxes(problem: Problem, n_boxes: int) -> int:
    """No more than the cap has conditions, since a box with none makes the others needless."""
    return int(min(n_boxes, max(1, _room_under_cap(problem))))


def _add_ladders(m: Model, rungs: Rungs) -> None:
    """The reductions make the sets smaller, and allow the cap's cuts and an order of the boxes."""
    m.ladders, grid = rungs, rungs.grid
    _add_data(m, rungs)
    _add_faces(m)
    _add_coverage(m)
    if rungs.are_exact:
        _add_face_values(m)
    else:
        _add_cap_cuts(m, grid.problem)
    _add_neighbour_cuts(m, grid)
    if len(m.boxes) > 1:
        hulls = Hulls(grid)
        if not (rungs.are_exact or m.capped_boxes):
            add_box_order(m, hulls)
        add_cliques(m, hulls)


def _add_data(m: Model, rungs: Rungs) -> None:
    """A cell is a run of a column's values, or a level, or −1 for the missing values. A rung is a cell."""
    grid = rungs.grid
    m.can_help = pyo.Set(initialize=grid.examples_of(grid.directions.can_help))
    m.can_hurt = pyo.Set(initialize=grid.examples_of(grid.directions.can_hurt))
    m.exact_examples = pyo.Set(initialize=m.examples if rungs.are_exact else [], dimen=1)
    cells = {j: np.union1d(grid.codes[j], np.arange(grid.n_cells[j])) for j in m.columns}
    m.column_cells = pyo.Set(initialize=_pairs(cells), dimen=2)
    m.cells_of = pyo.Param(m.examples, initialize=dict(enumerate(grid.codes.T.tolist())), within=pyo.Any)
    m.lower_rungs = pyo.Set(initialize=_pairs(rungs.lower), dimen=2)
    m.upper_rungs = pyo.Set(initialize=_pairs(rungs.upper), dimen=2)

    def next_rungs(side: dict[int, Any], sign: int) -> dict[tuple[int, int], int]:
        found: dict[tuple[int, int], int] = {}
        for j, own in side.items():
            positions = np.searchsorted(sign * own, sign * np.arange(grid.n_cells[j]), "right")
            has_next = np.flatnonzero(positions < len(own))
            found |= dict(zip(_pairs({j: has_next}), own[positions[has_next]].tolist(), strict=True))
        return found

    m.rung_above = pyo.Param(m.column_cells, initialize=next_rungs(rungs.lower, 1), within=pyo.Any)
    m.rung_below = pyo.Param(m.column_cells, initialize=next_rungs(rungs.upper, -1), within=pyo.Any)
    levels = core.levels_of(grid.columns, None if rungs.are_exact else grid)
    worth_naming = {(j, level) for j in levels for level in levels[j]}
    idle = [(j, level) for j, level in (*m.levels, *m.exclusions) if (j, level) not in worth_naming]
    m.idle_levels = pyo.Set(initialize=idle, dimen=2)


def _pairs(cells: dict[int, Any]) -> list[tuple[int, int]]:
    return [(j, cell) for j, own in cells.items() for cell in own.tolist()]


def _by_lower(m: Model, k: int, j: int, cell: int) -> Any:
    """1 if the lower face keeps out this cell, which it does by reaching the next rung above."""
    return m.lower_reaches[k, j, m.rung_above[j, cell]] if (j, cell) in m.rung_above else 0


def _by_upper(m: Model, k: int, j: int, cell: int) -> Any:
    return m.upper_reaches[k, j, m.rung_below[j, cell]] if (j, cell) in m.rung_below else 0


def _add_faces(m: Model) -> None:
    """lower_reaches[k, j, t] = 1 if the lower face is on rung t or above; upper_reaches, on t or below."""
    grid, lower_rungs, upper_rungs, _ = m.ladders
    m.lower_reaches = pyo.Var(m.boxes, m.lower_rungs, within=pyo.Binary)
    m.upper_reaches = pyo.Var(m.boxes, m.upper_rungs, within=pyo.Binary)

    @m.Constraint(m.boxes, m.numeric_columns)
    def lower_face_starts(m: Model, k: int, j: int) -> Any:
        return m.by_column.has_lower[k, j] == sum(m.lower_reaches[k, j, t] for t in lower_rungs[j][:1])

    @m.Constraint(m.boxes, m.numeric_columns)
    def upper_face_starts(m: Model, k: int, j: int) -> Any:
        return m.by_column.has_upper[k, j] == sum(m.upper_reaches[k, j, t] for t in upper_rungs[j][:1])

    @m.Constraint(m.boxes, m.lower_rungs)
    def lower_face_climbs(m: Model, k: int, j: int, t: int) -> Any:
        if (j, t) not in m.rung_above:
            return pyo.Constraint.Skip
        return m.lower_reaches[k, j, m.rung_above[j, t]] <= m.lower_reaches[k, j, t]

    @m.Constraint(m.boxes, m.upper_rungs)
    def upper_face_descends(m: Model, k: int, j: int, t: int) -> Any:
        if (j, t) not in m.rung_below:
            return pyo.Constraint.Skip
        return m.upper_reaches[k, j, m.rung_below[j, t]] <= m.upper_reaches[k, j, t]

    @m.Constraint(m.boxes, m.idle_levels)
    def level_is_never_named(m: Model, k: int, j: int, level: int) -> Any:
        return core.condition(m, k, j, level) == 0

    @m.Expression(m.boxes, m.column_cells)
    def keeps_out(m: Model, k: int, j: int, cell: int) -> Any:
        if cell == MISSING or j not in m.numeric_columns:
            return core.excludes_value(m, k, j, math.nan if cell == MISSING else grid.cell_min[j][cell])
        return _by_lower(m, k, j, cell) + _by_upper(m, k, j, cell)


def _times_kept_out(m: Model, k: int, i: int) -> Any:
    """Σ_j keeps_out: the number of columns on which box k keeps out example i."""
    keeps_out = m.keeps_out
    return sum(keeps_out[k, j, cell].expr for j, cell in enumerate(m.cells_of[i]))


def _add_coverage(m: Model) -> None:
    """Tie `covered` to the faces: from above if an example can help, and from below if it can hurt."""

    @m.Constraint(m.boxes, m.can_help, m.columns)
    def inside_passes_column(m: Model, k: int, i: int, j: int) -> Any:
        return m.inside[k, i] + m.keeps_out[k, j, m.cells_of[i][j]].expr <= m.used[k]

    @m.Constraint(m.can_help - m.kept_examples)
    def covered_needs_box(m: Model, i: int) -> Any:
        return m.covered[i] <= sum(m.inside[k, i] for k in m.boxes)

    @m.Constraint(m.boxes, m.can_hurt - m.exact_examples)
    def covered_unless_kept_out(m: Model, k: int, i: int) -> Any:
        return m.covered[i] + _times_kept_out(m, k, i) >= m.used[k]

    # Where `inside` must be exact too, that row is taken in two steps.
    @m.Constraint(m.boxes, m.exact_examples)
    def inside_unless_kept_out(m: Model, k: int, i: int) -> Any:
        return m.inside[k, i] + _times_kept_out(m, k, i) >= m.used[k]

    @m.Constraint(m.boxes, m.exact_examples)
    def covered_if_inside(m: Model, k: int, i: int) -> Any:
        return m.covered[i] >= m.inside[k, i]


def _add_face_values(m: Model) -> None:
    """Keep a value between each box's faces, and name the faces' values."""

    @m.Constraint(m.boxes, m.lower_rungs)
    def faces_in_order(m: Model, k: int, j: int, t: int) -> Any:
        return m.lower_reaches[k, j, t] + _by_upper(m, k, j, t) <= 1 if t else pyo.Constraint.Skip

    values = {j: m.ladders.grid.cell_min[j] for j in m.numeric_columns}
    add_face_values(m, FaceTests(values, partial(_by_lower, m), partial(_by_upper, m)))


def _add_cap_cuts(m: Model, problem: Problem) -> None:
    """A box of n conditions keeps out a positive on at most n columns.

    Without this, the LP relaxation gives a small share to every face, and misses a positive only once.
    With the boxes in order of size, box k has at most 1/(k + 1) of the cap.
    """
    cap = _room_under_cap(problem)
    m.capped_boxes = pyo.Set(initialize=m.boxes if cap <= _MAX_SHARED_CAP else [], dimen=1)
    m.share_of_cap = pyo.Param(m.capped_boxes, initialize=lambda m, k: cap // (k + 1))

    @m.Constraint(m.capped_boxes)
    def box_within_share(m: Model, k: int) -> Any:
        return sum(core.conditions_of_box(m, k)) <= m.share_of_cap[k] * m.used[k]

    @m.Constraint(m.capped_boxes, m.can_help)
    def kept_out_within_share(m: Model, k: int, i: int) -> Any:
        return _times_kept_out(m, k, i) <= m.share_of_cap[k] * (m.used[k] - m.inside[k, i])


def _add_neighbour_cuts(m: Model, grid: Grid) -> None:
    """If positive p is covered, so is a nearby negative i, unless some box has a face between them.

    Integer solutions satisfy this already. It stops the LP relaxation from keeping out every negative with
    a small share of each face.
    """
    pairs = _neighbours(grid, len(m.boxes))
    m.neighbours = pyo.Set(initialize=[(p, i) for p, i in pairs if p not in m.kept_examples], dimen=2)

    @cache
    def between(j: int, cell_p: int, cell_i: int) -> Any:
        if cell_p == cell_i:
            return 0
        if grid.is_category[j] or MISSING in (cell_p, cell_i):
            return sum(m.by_column.has_condition[k, j] for k in m.boxes)
        by_face = _by_lower if cell_i < cell_p else _by_upper
        return sum(by_face(m, k, j, cell_i) - by_face(m, k, j, cell_p) for k in m.boxes)

    @m.Constraint(m.neighbours)
    def neighbour_covered_unless_parted(m: Model, p: int, i: int) -> Any:
        return m.covered[i] + sum(map(between, m.columns, m.cells_of[p], m.cells_of[i])) >= m.covered[p]


def _count_neighbours(problem: Problem, n_boxes: int, n_positives: int, n_negatives: int) -> int:
    n_columns = len(Columns(problem))
    has_few_faces = n_boxes == 1 or n_columns <= FEW_COLUMNS or _room_under_cap(problem) <= _MAX_SHARED_CAP
    if not has_few_faces or n_positives * n_negatives * n_columns > _MAX_NEIGHBOUR_STEPS:
        return 0
    return min(_NEIGHBOURS_OF_NEGATIVE * n_negatives, _NEIGHBOURS_OF_POSITIVE * n_positives, _MAX_NEIGHBOURS)


def _neighbours(grid: Grid, n_boxes: int) -> list[tuple[int, int]]:
    """Pair each negative in the positives' hull with the nearest of them, and keep the closest pairs.

    The distance is the number of positives between the two, summed over the columns.
    """
    first = grid.n_positives
    ordered = np.sort(grid.codes[:, :first])
    in_range = (grid.codes >= ordered[:, :1]) & (grid.codes <= ordered[:, -1:])
    negatives = first + np.flatnonzero(in_range[:, first:].all(axis=0))
    if not (count := _count_neighbours(grid.problem, n_boxes, first, len(negatives))):
        return []
    ranks = np.empty(grid.codes.T.shape, dtype=np.intp)
    for j, cells in enumerate(grid.codes):
        ranks[:, j] = np.searchsorted(ordered[j], cells, "left") + np.searchsorted(ordered[j], cells, "right")
    places = range(1, min(first, _NEIGHBOURS_OF_NEGATIVE) + 1)
    distances, nearest = KDTree(ranks[:first]).query(ranks[negatives], places, p=1)
    closest = np.sort(distances.argsort(axis=None, kind="stable")[:count])
    positives, negatives = nearest.ravel()[closest], negatives[closest // len(places)]
    return list(zip(positives.tolist(), negatives.tolist(), strict=True))


def _encode_shrunk(m: Model, problem: Problem, boxes: Boxes) -> tuple[Codes, Codes]:
    """Set the core and `inside`, and return the cells of the lower and the upper faces."""
    grid = m.ladders.grid
    cells = grid.from_boxes(boxes, len(m.boxes))
    if len(m.boxes) > 1:
        by_size = sorted(m.boxes, key=lambda k: -len(grid.faces_of(cells, k)))
        order = by_size if m.capped_boxes else box_order(m, grid.contains(cells))
        cells = GridBoxes(*(part[order] for part in cells))
    faces = [grid.faces_of(cells, k) for k in np.flatnonzero(cells.used)]
    core.encode_core(m, faces, core.flagged_shares(m, problem, boxes))
    holds = grid.contains(cells)[:, list(m.can_help)]
    core.assign([m.inside[k, i] for k in m.boxes for i in m.can_help], holds & (holds.cumsum(axis=0) == 1))
    return cells.lower, cells.upper


def _encode_exactly(m: Model, problem: Problem, boxes: Boxes) -> tuple[Any, Any]:
    """Likewise, but a box is left out only if its faces on some feature have no value between them."""
    faces = [m.derived.faces_of(box) for box in boxes]
    kept, lower, upper = ranks_of_faces(m, dict(enumerate(m.ladders.grid.cell_min)), faces)
    core.encode_core(m, [faces[k] for k in kept], core.flagged_shares(m, problem, boxes))
    core.encode_inside(m, problem.contains(boxes)[kept])
    return lower, upper
