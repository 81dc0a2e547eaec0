"""The default formulation: each face climbs a ladder whose rungs are the positives' values."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.formulations import frame
from boxopt.formulations.cliques import add_cliques, encode_cliques
from boxopt.formulations.frame import Model
from boxopt.formulations.hulls import Hulls
from boxopt.formulations.symmetry import MAX_ANCHORS, add_box_order, box_order
from boxopt.formulations.tight import TightLadder
from boxopt.formulations.traits import Traits
from boxopt.geometry.grid import MISSING, Grid, GridBoxes
from boxopt.problem import Problem

_MAX_NEIGHBOURS = 20
# Finding neighbours takes positives × negatives × features steps; a model beyond this is past proving anyway.
_MAX_NEIGHBOUR_STEPS = 50_000_000


class Ladder:
    """Exact Boxes with no big M and no tolerance.

    A box loses nothing by shrinking to the positives that it holds, so faces sit only on positives' values,
    the rungs. `covered` never overstates a positive and never understates a negative. So an added constraint
    or objective is sound if it never gains from missing a positive, flagging a negative, or having more
    boxes or conditions, and if it treats all boxes alike. For any other, use `Paper`.
    """

    def __boxopt_traits__(self) -> Traits:
        inherited = Traits(type(self).__name__, has_frame=True, may_split_examples=True)
        if type(self) is not Ladder:
            # A subclass may add anything, and may need the variables for conditions.
            return inherited
        return replace(inherited, name="ladder", is_standard=True, compact_form=_tight_if_it_fits)

    def build(self, problem: Problem, n_boxes: int) -> Model:
        rungs = _Rungs(Grid.of(problem))
        m = frame.build_frame("ladder", problem, n_boxes, rungs.grid.example_of_row, rungs.levels)
        m.ladders = rungs
        _add_faces(m, rungs)
        _add_coverage(m, rungs)
        if n_boxes == 1:
            _add_neighbour_cuts(m, rungs)
        else:
            hulls = Hulls(rungs.grid)
            add_box_order(m, hulls)
            add_cliques(m, hulls)
        return m

    def encode(self, model: Model, problem: Problem, boxes: Boxes) -> None:
        """Faces are drawn in to the rungs, and boxes and levels that hold no positive are left out.

        The boxes are put in the model's order, and each positive is assigned to the first that holds it.
        `covered` is still that of the boxes as given: the share of each example's weight that they flag.
        """
        frame.check_fits(model, boxes)
        grid = model.ladders.grid
        cells = grid.from_boxes(boxes, len(model.boxes))
        if len(model.boxes) > 1:
            order = box_order(model, grid.contains(cells))
            cells = GridBoxes(*(part[order] for part in cells))
        frame.encode_frame(model, problem, grid.to_boxes(cells), frame.flagged_shares(model, problem, boxes))
        if len(model.boxes) > 1:
            encode_cliques(model)
        features, rungs = np.array(list(model.rungs), dtype=int).reshape(-1, 2).T
        frame.assign(model.lower_reaches, cells.lower[:, features] >= rungs)
        frame.assign(model.upper_reaches, cells.upper[:, features] <= rungs)
        holds = grid.contains(cells)[:, : grid.n_positives]
        frame.assign(model.inside, holds & (holds.cumsum(axis=0) == 1))
        # A face on an infinite value is open in `to_boxes`, but here it has climbed the ladder.
        for k, j in model.has_lower:
            model.has_lower[k, j].value = int(cells.lower[k, j] >= 0)
            model.has_upper[k, j].value = int(cells.upper[k, j] < grid.n_cells[j])

    def decode(self, model: Model, problem: Problem) -> Boxes:
        grid = model.ladders.grid

        def faces(k: int, j: int) -> tuple[float, float]:
            rungs = model.ladders.on[j]
            lower = max((t for t in rungs if frame.is_on(model.lower_reaches[k, j, t])), default=rungs[0])
            upper = min((t for t in rungs if frame.is_on(model.upper_reaches[k, j, t])), default=rungs[-1])
            return grid.cell_min[j][lower], grid.cell_max[j][upper]

        return frame.decode_frame(model, problem, faces)

    def estimate_nonzeros(self, problem: Problem, n_boxes: int) -> int:
        """About how many nonzeros the model has at most. Equal rows merge, so it may have far fewer."""
        n_positives = int(problem.y.sum())
        n_negatives = problem.n_rows - n_positives
        d = problem.n_features
        per_box = n_positives * (8 * d + 2) + n_negatives * (2 * d + 2) + 13 * d
        if n_boxes == 1:
            return per_box + min(n_negatives, _MAX_NEIGHBOURS * n_positives) * (2 * d + 2)
        ordering = n_positives + MAX_ANCHORS * (MAX_ANCHORS + 1) // 2
        return n_boxes * (per_box + ordering) + problem.n_rows + n_positives


def _tight_if_it_fits(problem: Problem, n_boxes: int) -> TightLadder | None:
    return TightLadder() if TightLadder.fits(problem, n_boxes) else None


def is_split(m: Model, problem: Problem, boxes: Boxes) -> bool:
    """Whether the boxes flag only some of the rows of an example."""
    shares = frame.flagged_shares(m, problem, boxes)
    return bool(((shares > 0) & (shares < 1)).any())


def count_splits_as_errors(m: Model) -> None:
    """After `encode`, round `covered` down for a positive and up for a negative."""
    for i, covered in m.covered.items():
        if 0 < covered.value < 1:
            covered.value = int(i in m.negatives)
    if len(m.boxes) > 1:
        encode_cliques(m)


class _Rungs:
    """The grid's cells that hold a positive, and each example's nearest such cells."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.on: dict[int, list[int]] = {}
        self.levels: dict[int, list[int]] = {}
        for j, codes in enumerate(grid.codes[:, : grid.n_positives]):
            cells = np.unique(codes[codes != MISSING])
            if grid.is_category[j]:
                self.levels[j] = grid.cell_min[j][cells].astype(int).tolist()
            else:
                self.on[j] = cells.tolist()

    def above(self, j: int, cell: int) -> int | None:
        rungs = self.on[j]
        position = bisect_right(rungs, cell)
        return rungs[position] if position < len(rungs) else None

    def below(self, j: int, cell: int) -> int | None:
        position = bisect_left(self.on[j], cell)
        return self.on[j][position - 1] if position else None


def _add_faces(m: Model, rungs: _Rungs) -> None:
    """lower_reaches[k, j, t] = 1 if the lower face is on rung t or above; upper_reaches, on t or below.

    ::

        lower_reaches[t + 1] ≤ lower_reaches[t]        lower_reaches[first] = has_lower
        upper_reaches[t − 1] ≤ upper_reaches[t]        upper_reaches[last]  = has_upper
    """
    m.rungs = pyo.Set(initialize=[(j, t) for j in rungs.on for t in rungs.on[j]], dimen=2)
    m.lower_reaches = pyo.Var(m.boxes, m.rungs, within=pyo.Binary)
    m.upper_reaches = pyo.Var(m.boxes, m.rungs, within=pyo.Binary)

    @m.Constraint(m.boxes, m.rungs)
    def lower_face_climbs(m: Model, k: int, j: int, t: int) -> Any:
        before = rungs.below(j, t)
        if before is None:
            return m.lower_reaches[k, j, t] == m.has_lower[k, j]
        return m.lower_reaches[k, j, t] <= m.lower_reaches[k, j, before]

    @m.Constraint(m.boxes, m.rungs)
    def upper_face_descends(m: Model, k: int, j: int, t: int) -> Any:
        before = rungs.above(j, t)
        if before is None:
            return m.upper_reaches[k, j, t] == m.has_upper[k, j]
        return m.upper_reaches[k, j, t] <= m.upper_reaches[k, j, before]

    @m.Constraint(m.boxes, [j for j in rungs.on if not rungs.on[j]])
    def no_face_without_rungs(m: Model, k: int, j: int) -> Any:
        return m.has_condition[k, j] == 0


def _add_coverage(m: Model, rungs: _Rungs) -> None:
    """With keeps_out[k, j, i] = lower_reaches[next rung above i] + upper_reaches[next rung below i]::

    positive i:  inside[k, i] + keeps_out[k, j, i] ≤ used[k]      covered[i] ≤ Σ_k inside[k, i]
    negative i:  covered[i] + Σ_j keeps_out[k, j, i] ≥ used[k]
    """
    grid = rungs.grid
    cell_of = grid.codes.T.tolist()
    m.inside = pyo.Var(m.boxes, m.positives, within=pyo.Binary)

    @cache
    def keeps_out(k: int, j: int, cell: int) -> Any:
        if cell == MISSING or grid.is_category[j]:
            return frame.fails_unless_named(m, k, j, np.nan if cell == MISSING else grid.cell_min[j][cell])
        above, below = rungs.above(j, cell), rungs.below(j, cell)
        by_lower = 0 if above is None else m.lower_reaches[k, j, above]
        by_upper = 0 if below is None else m.upper_reaches[k, j, below]
        return by_lower + by_upper

    @m.Constraint(m.boxes, m.positives, m.features)
    def inside_passes_feature(m: Model, k: int, i: int, j: int) -> Any:
        return m.inside[k, i] + keeps_out(k, j, cell_of[i][j]) <= m.used[k]

    @m.Constraint(m.positives)
    def positive_needs_box(m: Model, i: int) -> Any:
        return m.covered[i] <= sum(m.inside[k, i] for k in m.boxes)

    @m.Constraint(m.boxes, m.negatives)
    def negative_covered_unless_kept_out(m: Model, k: int, i: int) -> Any:
        return m.covered[i] + sum(keeps_out(k, j, cell) for j, cell in enumerate(cell_of[i])) >= m.used[k]


def _add_neighbour_cuts(m: Model, rungs: _Rungs) -> None:
    """A box that holds positive p covers a nearby negative i, unless one of its faces lies between them.

    ::

        covered[i] + Σ_j between[k, j, p, i] ≥ inside[k, p]

    Whole solutions obey this already. It stops the relaxation from keeping out every negative with a small
    share of each face.
    """
    grid = rungs.grid
    m.neighbours = pyo.Set(initialize=_neighbours(grid), dimen=2)

    def between(k: int, j: int, held: int, other: int) -> Any:
        if held == other:
            return 0
        if grid.is_category[j] or MISSING in (held, other):
            return m.has_condition[k, j]
        reaches, beyond = (m.lower_reaches, rungs.above) if other < held else (m.upper_reaches, rungs.below)
        past_both = beyond(j, held)
        return reaches[k, j, beyond(j, other)] - (0 if past_both is None else reaches[k, j, past_both])

    @m.Constraint(m.boxes, m.neighbours)
    def neighbour_covered_unless_parted(m: Model, k: int, p: int, i: int) -> Any:
        cells = enumerate(grid.codes[:, [p, i]].tolist())
        return m.covered[i] + sum(between(k, j, held, other) for j, (held, other) in cells) >= m.inside[k, p]


def _neighbours(grid: Grid) -> list[tuple[int, int]]:
    """Each positive with its nearest negatives in the positives' hull; no more pairs than such negatives.

    The distance is the number of positives between the two, summed over the features.
    """
    first = grid.n_positives
    ordered = np.sort(grid.codes[:, :first])
    in_range = (grid.codes >= ordered[:, :1]) & (grid.codes <= ordered[:, -1:])
    negatives = first + np.flatnonzero(in_range[:, first:].all(axis=0))
    count = min(_MAX_NEIGHBOURS, len(negatives) // first)
    if not count or first * len(negatives) * grid.n_features > _MAX_NEIGHBOUR_STEPS:
        return []
    places = np.column_stack(
        [
            np.searchsorted(positives, cells, "left") + np.searchsorted(positives, cells, "right")
            for positives, cells in zip(ordered, grid.codes, strict=True)
        ]
    )
    nearest = (
        np.abs(places[negatives] - place).sum(axis=1).argsort(kind="stable") for place in places[:first]
    )
    return [(p, i) for p, order in enumerate(nearest) for i in negatives[order[:count]].tolist()]
