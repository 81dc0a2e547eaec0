"""The ladder for boxes whose conditions cost nothing: each box is the hull of the positives in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.formulations import frame
from boxopt.formulations.cliques import add_cliques, encode_cliques
from boxopt.formulations.frame import Model
from boxopt.formulations.hulls import Hulls, as_bits, members
from boxopt.formulations.requirements import add_requirements
from boxopt.formulations.symmetry import add_box_order, box_order
from boxopt.formulations.traits import Traits
from boxopt.geometry.grid import MISSING, Grid
from boxopt.problem import Problem

# Comparing sets of positives takes time in the square of their number.
_MAX_POSITIVES = 1000
_MAX_PARTS_TRIED = 256
# Cuts save nodes and slow each node, so they pay only while the negatives are few.
_MAX_CUTS_FOR_BOX = 1000
_MAX_CUTS_FOR_NEGATIVE = 12

# A rung is a set of positives, as bits. A hull holds a negative if it has a member of each rung it needs.
Needs = tuple[int, ...]


class TightLadder:
    """A much smaller model than `Ladder`, with the same optimum where it `fits`.

    It has no variables for conditions, so nothing can be added to it that speaks of them.
    """

    def __boxopt_traits__(self) -> Traits:
        return Traits("ladder", is_standard=True)

    @staticmethod
    def fits(problem: Problem, n_boxes: int) -> bool:
        wanted = problem.requirements
        limits_conditions = wanted.max_conditions is not None or wanted.only_above or wanted.only_below
        are_free = not (problem.condition_cost or limits_conditions)
        return are_free and n_boxes > 1 and int(problem.y.sum()) <= _MAX_POSITIVES

    def build(self, problem: Problem, n_boxes: int) -> Model:
        grid = Grid.of(problem)
        grid, needs = _merge_negatives(grid, [_least(rungs) for rungs in _passing(grid)])

        m = frame.build_counts("ladder", problem, n_boxes, grid.example_of_row)
        frame.add_loss(m, problem, conditions=0)
        add_requirements(m, problem)
        m.grid = grid
        _add_coverage(m, needs)
        hulls = Hulls(grid)
        add_box_order(m, hulls)
        add_cliques(m, hulls)
        return m

    def encode(self, model: Model, problem: Problem, boxes: Boxes) -> None:
        """The point of the hulls of the positives in these boxes, whose loss is no higher."""
        frame.check_fits(model, boxes)
        grid = model.grid
        holds = grid.contains(grid.from_boxes(boxes, len(model.boxes)))[:, : grid.n_positives]
        holds = holds[box_order(model, holds)]
        inside = holds & (holds.cumsum(axis=0) == 1)
        held = [as_bits(flags) for flags in inside]
        frame.assign(model.inside, inside)
        frame.assign(model.used, [any(held[k:]) for k in model.boxes])
        frame.assign(model.reaches, [bool(box & rung) for box in held for rung in model.members_of_rung])
        in_hull = [any(all(box & rung for rung in needs) for box in held) for needs in model.needs.values()]
        frame.assign(model.covered, [*inside.any(axis=0), *in_hull])
        encode_cliques(model)

    def decode(self, model: Model, problem: Problem) -> Boxes:
        frame.check_solved(model)
        grid = model.grid
        cells = grid.unused_boxes(len(model.boxes))
        for k in model.boxes:
            held = [p for p in model.positives if frame.is_on(model.inside[k, p])]
            cells.used[k] = bool(held)
            for j, codes in enumerate(grid.codes[:, held]):
                if held and MISSING not in codes:
                    cells.lower[k, j], cells.upper[k, j] = codes.min(), codes.max()
                    if grid.is_category[j]:
                        cells.allowed[k, grid.first_cell[j] + codes] = True
        return grid.to_boxes(cells)


def _passing(grid: Grid) -> Iterator[tuple[int, ...]]:
    """For each negative and each face, the positives that would push that face out far enough to admit it."""
    faces = []
    for codes, is_category in zip(grid.codes, grid.is_category, strict=True):
        own = codes[: grid.n_positives]
        cells, cell_of_negative = np.unique(codes[grid.n_positives :], return_inverse=True)
        for admits in (np.equal,) if is_category else (np.less_equal, np.greater_equal):
            rungs = [as_bits(admits(own, cell) & (cell != MISSING) | (own == MISSING)) for cell in cells]
            faces.append([rungs[cell] for cell in cell_of_negative.tolist()])
    return zip(*faces, strict=True)


def _least(rungs: Iterable[int]) -> Needs:
    """Reaching a rung implies reaching each that includes it. Only the empty rung is left if it is there."""
    kept: list[int] = []
    for rung in sorted(rungs, key=int.bit_count):
        if all(other & rung != other for other in kept):
            kept.append(rung)
    return tuple(sorted(kept))


def _merge_negatives(grid: Grid, needs: list[Needs]) -> tuple[Grid, dict[int, Needs]]:
    """No hull tells apart negatives with the same needs, so the first of them stands for all."""
    first = grid.n_positives
    position = {each: first + n for n, each in enumerate(dict.fromkeys(needs))}
    merged = np.array([*range(first), *(position[each] for each in needs)], dtype=np.intp)
    coarser = replace(
        grid,
        codes=grid.codes[:, np.unique(merged, return_index=True)[1]],
        weights=np.bincount(merged, weights=grid.weights).astype(np.float64),
        example_of_row=np.where(grid.example_of_row >= 0, merged[grid.example_of_row], -1),
    )
    return coarser, {i: each for each, i in position.items()}


def _add_coverage(m: Model, needs: dict[int, Needs]) -> None:
    """A cut repeats a negative's row with one positive in place of all the rungs that it is in.

    ::

        rung r:      reaches[k, r] ≥ inside[k, p]                    for each positive p in r
        positive p:  covered[p] = Σ_k inside[k, p]
        negative i:  covered[i] ≥ 1 − Σ_r (1 − reaches[k, r])        over the rungs that i needs
    """
    m.needs = needs
    shared = {rung for each in needs.values() for rung in each if rung.bit_count() > 1}
    m.members_of_rung = rungs = sorted(shared, key=lambda rung: (rung.bit_count(), rung))
    number = {rung: r for r, rung in enumerate(rungs)}
    m.rungs = pyo.RangeSet(0, len(rungs) - 1)
    m.inside = pyo.Var(m.boxes, m.positives, within=pyo.Binary)
    m.reaches = pyo.Var(m.boxes, m.rungs, within=pyo.UnitInterval)
    # Branching on whether a positive is missed shortens proofs.
    for p in m.positives:
        m.covered[p].domain = pyo.Binary

    def reaches(k: int, rung: int) -> Any:
        return m.reaches[k, number[rung]] if rung in number else m.inside[k, rung.bit_length() - 1]

    def holds(k: int, wanted: Needs) -> Any:
        return sum(reaches(k, rung) for rung in wanted) - (len(wanted) - 1)

    parts = [list(_parts(rungs, r)) for r in m.rungs]

    @m.Constraint(m.boxes, [(r, n) for r in m.rungs for n in range(len(parts[r]))])
    def rung_reached_by_part(m: Model, k: int, r: int, n: int) -> Any:
        return m.reaches[k, r] >= reaches(k, parts[r][n])

    @m.Constraint(m.boxes, m.positives)
    def inside_needs_box(m: Model, k: int, p: int) -> Any:
        return m.inside[k, p] <= m.used[k]

    @m.Constraint(m.positives)
    def positive_needs_box(m: Model, p: int) -> Any:
        return m.covered[p] == sum(m.inside[k, p] for k in m.boxes)

    @m.Constraint(m.boxes, [i for i in m.negatives if all(needs[i])])
    def covered_if_in_hull(m: Model, k: int, i: int) -> Any:
        return m.covered[i] >= holds(k, needs[i])

    count = min(_MAX_CUTS_FOR_NEGATIVE, _MAX_CUTS_FOR_BOX // max(1, len(m.negatives)))
    cuts = {(i, p): cut for i in m.negatives for p, cut in _cuts(needs[i], len(m.positives), count)}

    @m.Constraint(m.boxes, list(cuts))
    def neighbour_covered_unless_parted(m: Model, k: int, i: int, p: int) -> Any:
        return m.covered[i] >= holds(k, cuts[i, p])


def _cuts(needs: Needs, n_positives: int, count: int) -> list[tuple[int, Needs]]:
    """The positives that are in most of these rungs, and in two at least, each with the rungs left over."""
    if not count:
        return []
    cuts = [(p, (1 << p, *(rung for rung in needs if not rung >> p & 1))) for p in range(n_positives)]
    return sorted((cut for cut in cuts if len(cut[1]) < len(needs)), key=lambda cut: len(cut[1]))[:count]


def _parts(rungs: list[int], r: int) -> Iterator[int]:
    """A few smaller rungs and single positives whose union is rung r. The rungs are in order of size."""
    whole = left = rungs[r]
    largest = next((n for n in reversed(range(r)) if rungs[n] & whole == rungs[n]), -1)
    tried = rungs[max(0, largest - _MAX_PARTS_TRIED) : largest + 1]
    subsets = [rung for rung in reversed(tried) if rung & whole == rung]
    while subsets:
        best = max(subsets, key=lambda rung: (rung & left).bit_count())
        if (best & left).bit_count() < 2:
            break
        yield best
        left &= ~best
    yield from (1 << p for p in members(left).tolist())
