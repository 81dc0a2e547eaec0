"""A smaller ladder model for problems whose conditions cost nothing. Each box is the hull of its positives.

A rung here is a set of positives: those at or beyond a negative on one side of one feature. A box reaches the
rung if it has one of them, and its hull holds the negative if it reaches all of that negative's rungs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.formulations import base
from boxopt.formulations.base import Model, add_requirements
from boxopt.formulations.contract import Traits
from boxopt.formulations.cuts import (
    Hulls,
    add_box_order,
    add_cliques,
    box_order,
    encode_cliques,
    members,
    to_bitset,
)
from boxopt.problem import Problem
from boxopt.search.evaluator import Evaluator
from boxopt.search.grid import MISSING, Grid

# Comparing sets of positives takes time in the square of their number.
_MAX_POSITIVES = 1000
_MAX_PARTS_TRIED = 256
# Cuts save nodes and slow each node, so they pay only while the negatives are few.
_MAX_CUTS_PER_BOX = 1000
_MAX_CUTS_PER_NEGATIVE = 12

Rung = int  # A bitset, in which bit p stands for positive p.
Rungs = tuple[Rung, ...]


class TightLadder:
    """A much smaller model than `Ladder`, with the same optimum where conditions are free.

    It has no variables for conditions, so no constraint on them can be added to it.
    """

    def __boxopt_traits__(self) -> Traits:
        return Traits("tight", is_standard=True, has_all_conditions=True, is_extensible=False)

    @staticmethod
    def has_same_optimum(problem: Problem) -> bool:
        required, evaluator = problem.requirements, Evaluator(problem)
        # A hull has faces on both sides of every column, and gives up no positive.
        is_two_sided = not (required.only_above or required.only_below or required.keep)
        return is_two_sided and not evaluator.counts_conditions and evaluator.count_limits.are_all

    @classmethod
    def is_applicable(cls, problem: Problem, n_boxes: int) -> bool:
        """Whether it is also the better model."""
        return cls.has_same_optimum(problem) and n_boxes > 1 and int(problem.y.sum()) <= _MAX_POSITIVES

    def build(self, problem: Problem, n_boxes: int) -> Model:
        if not self.has_same_optimum(problem):
            raise InputError(
                "the tight formulation needs free conditions: no condition cost, cap on conditions, budget, "
                "or one-sided or ignored feature; use ladder or auto"
            )
        grid = Grid.of(problem)
        grid, rungs_of = _merge_negatives(grid, [_minimal(rungs) for rungs in _rungs_of_negatives(grid)])

        m = base.build_coverage_model("tight", problem, n_boxes, grid.example_of_row)
        base.add_loss(m, problem, conditions=0)
        add_requirements(m, problem)
        m.grid, m.rungs_of = grid, rungs_of
        _add_rungs(m)
        _add_coverage(m)
        _add_neighbour_cuts(m)
        hulls = Hulls(grid)
        add_box_order(m, hulls)
        add_cliques(m, hulls)
        return m

    def encode(self, model: Model, problem: Problem, boxes: Boxes) -> None:
        """Encode the hulls of the positives in these boxes, whose loss is no higher."""
        base.check_box_count(model, boxes)
        grid = model.grid
        holds = grid.contains(grid.from_boxes(boxes, len(model.boxes)))[:, : grid.n_positives]
        holds = holds[box_order(model, holds)]
        inside = holds & (holds.cumsum(axis=0) == 1)
        held = [to_bitset(flags) for flags in inside]
        base.assign(model.inside, inside)
        base.assign(model.used, [any(held[k:]) for k in model.boxes])
        base.assign(model.reaches, [bool(box & rung) for box in held for rung in model.index_of_rung])
        in_hull = [any(all(box & rung for rung in own) for box in held) for own in model.rungs_of.values()]
        base.assign(model.covered, [*inside.any(axis=0), *in_hull])
        encode_cliques(model)

    def decode(self, model: Model, problem: Problem) -> Boxes:
        base.check_solved(model)
        grid = model.grid
        cells = grid.unused_boxes(len(model.boxes))
        for k in model.boxes:
            held = [p for p in model.positives if base.is_one(model.inside[k, p])]
            cells.used[k] = bool(held)
            for j, codes in enumerate(grid.codes[:, held]):
                if held and MISSING not in codes and not grid.is_negated[j]:
                    cells.lower[k, j], cells.upper[k, j] = codes.min(), codes.max()
                    if grid.is_category[j]:
                        cells.named[k, grid.first_cell[j] + codes] = True
        return grid.to_boxes(cells)


def _is_subset(part: Rung, whole: Rung) -> bool:
    return part & whole == part


def _singleton(positive: int) -> Rung:
    return 1 << positive


def _rungs_of_negatives(grid: Grid) -> Iterator[Rungs]:
    """For each negative, one rung a face: the positives that would move that face far enough to admit it."""
    faces = []
    for codes, is_category in zip(grid.codes, grid.is_category, strict=True):
        own = codes[: grid.n_positives]
        cells, cell_of_negative = np.unique(codes[grid.n_positives :], return_inverse=True)
        for admits in (np.equal,) if is_category else (np.less_equal, np.greater_equal):
            rungs = [to_bitset(admits(own, cell) & (cell != MISSING) | (own == MISSING)) for cell in cells]
            faces.append([rungs[cell] for cell in cell_of_negative.tolist()])
    return zip(*faces, strict=True)


def _minimal(rungs: Iterable[Rung]) -> Rungs:
    """Drop each rung that includes another, since a box that reaches the smaller one reaches both."""
    kept: list[Rung] = []
    for rung in sorted(rungs, key=int.bit_count):
        if not any(_is_subset(other, rung) for other in kept):
            kept.append(rung)
    return tuple(sorted(kept))


def _merge_negatives(grid: Grid, rungs_of: list[Rungs]) -> tuple[Grid, dict[int, Rungs]]:
    """Merge the negatives that have the same rungs, as no hull tells them apart."""
    first = grid.n_positives
    position = {rungs: first + n for n, rungs in enumerate(dict.fromkeys(rungs_of))}
    merged = np.array([*range(first), *(position[rungs] for rungs in rungs_of)], dtype=np.intp)
    coarser = replace(
        grid,
        codes=grid.codes[:, np.unique(merged, return_index=True)[1]],
        weights=np.bincount(merged, weights=grid.weights).astype(np.float64),
        example_of_row=np.where(grid.example_of_row >= 0, merged[grid.example_of_row], -1),
    )
    return coarser, {i: rungs for rungs, i in position.items()}


def _add_rungs(m: Model) -> None:
    """reaches[k, r] = 1 if box k has a positive of rung r. A rung of one positive uses `inside` instead.

    ::

        rung_reached_by_part    reaches[k, r] ≥ reaches[k, s]     for each s of a few subsets that cover r
    """
    distinct = {rung for rungs in m.rungs_of.values() for rung in rungs if rung.bit_count() > 1}
    by_size = sorted(distinct, key=lambda rung: (rung.bit_count(), rung))
    m.index_of_rung = {rung: r for r, rung in enumerate(by_size)}
    m.rungs = pyo.RangeSet(0, len(by_size) - 1)
    m.inside = pyo.Var(m.boxes, m.positives, within=pyo.Binary)
    m.reaches = pyo.Var(m.boxes, m.rungs, within=pyo.UnitInterval)
    parts = [list(_greedy_cover(by_size, r)) for r in m.rungs]

    @m.Constraint(m.boxes, [(r, n) for r in m.rungs for n in range(len(parts[r]))])
    def rung_reached_by_part(m: Model, k: int, r: int, n: int) -> Any:
        return m.reaches[k, r] >= _reaches(m, k, parts[r][n])


def _reaches(m: Model, k: int, rung: Rung) -> Any:
    if rung in m.index_of_rung:
        return m.reaches[k, m.index_of_rung[rung]]
    only_positive = rung.bit_length() - 1
    return m.inside[k, only_positive]


def _reaches_all(m: Model, k: int, rungs: Rungs) -> Any:
    """1 − Σ_r (1 − reaches[k, r]), which is 1 if box k reaches every rung, and otherwise at most 0."""
    return sum(_reaches(m, k, rung) for rung in rungs) - (len(rungs) - 1)


def _add_coverage(m: Model) -> None:
    """Tie `covered` to the boxes, for each positive p and each negative i with no empty rung.

    ::

        inside_needs_box        inside[k, p] ≤ used[k]
        positive_needs_box      covered[p] = Σ_k inside[k, p]
        covered_if_in_hull      covered[i] ≥ 1 − Σ_r (1 − reaches[k, r])      over the rungs r of i
    """
    # Branching on whether a positive is missed shortens proofs.
    for p in m.positives:
        m.covered[p].domain = pyo.Binary

    @m.Constraint(m.boxes, m.positives)
    def inside_needs_box(m: Model, k: int, p: int) -> Any:
        return m.inside[k, p] <= m.used[k]

    @m.Constraint(m.positives)
    def positive_needs_box(m: Model, p: int) -> Any:
        return m.covered[p] == sum(m.inside[k, p] for k in m.boxes)

    @m.Constraint(m.boxes, [i for i in m.negatives if all(m.rungs_of[i])])
    def covered_if_in_hull(m: Model, k: int, i: int) -> Any:
        return m.covered[i] >= _reaches_all(m, k, m.rungs_of[i])


def _add_neighbour_cuts(m: Model) -> None:
    """Strengthen `covered_if_in_hull`: one positive p stands for all of the negative's rungs that it is in.

    Over the rungs r of negative i that lack p::

        neighbour_covered_unless_parted     covered[i] ≥ inside[k, p] − Σ_r (1 − reaches[k, r])
    """
    count = min(_MAX_CUTS_PER_NEGATIVE, _MAX_CUTS_PER_BOX // max(1, len(m.negatives)))
    cuts = {(i, p): cut for i in m.negatives for p, cut in _best_cuts(m.rungs_of[i], len(m.positives), count)}

    @m.Constraint(m.boxes, list(cuts))
    def neighbour_covered_unless_parted(m: Model, k: int, i: int, p: int) -> Any:
        return m.covered[i] >= _reaches_all(m, k, cuts[i, p])


def _best_cuts(rungs: Rungs, n_positives: int, count: int) -> list[tuple[int, Rungs]]:
    """The positives that are in most of these rungs, and in two at least, each with the rungs of its cut."""
    if not count:
        return []
    singletons = enumerate(map(_singleton, range(n_positives)))
    cuts = [(p, (single, *(rung for rung in rungs if not rung & single))) for p, single in singletons]
    return sorted((cut for cut in cuts if len(cut[1]) < len(rungs)), key=lambda cut: len(cut[1]))[:count]


def _greedy_cover(by_size: list[Rung], r: int) -> Iterator[Rung]:
    """A few smaller rungs and single positives whose union is rung r."""
    whole = uncovered = by_size[r]
    largest = next((n for n in reversed(range(r)) if _is_subset(by_size[n], whole)), -1)
    tried = by_size[max(0, largest - _MAX_PARTS_TRIED) : largest + 1]
    subsets = [rung for rung in reversed(tried) if _is_subset(rung, whole)]
    while subsets:
        best = max(subsets, key=lambda rung: (rung & uncovered).bit_count())
        if (best & uncovered).bit_count() < 2:
            break
        yield best
        uncovered &= ~best
    yield from map(_singleton, members(uncovered).tolist())
