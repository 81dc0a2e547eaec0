"""A smaller ladder model for problems whose conditions cost nothing. Each box is the hull of its positives.

A rung here is a set of positives: those at or beyond a negative on one side of one feature. A box reaches the
rung if it has one of them, and its hull holds the negative if it reaches all of that negative's rungs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pyomo.environ as pyo

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.formulations import core, cuts
from boxopt.formulations.contract import Model, Traits
from boxopt.formulations.cuts import Hulls, members, to_bitset
from boxopt.formulations.ladder import FEW_COLUMNS
from boxopt.formulations.rungs import with_equal_examples_merged
from boxopt.problem import Problem
from boxopt.search.columns import Columns
from boxopt.search.evaluator import Evaluator
from boxopt.search.grid import MISSING, Grid

# Comparing sets of positives takes time in the square of their number.
_MAX_POSITIVES = 1000
# So few are quicker to branch on than the faces are, even those of few columns.
_FEW_POSITIVES = 50
_MAX_PARTS_TRIED = 256
# Cuts save nodes and slow each node. The first limit is for all boxes, and the second an average.
_MAX_CUTS, _MAX_CUTS_PER_NEGATIVE = 5000, 24
_MAX_PAIRS_TRIED = 500_000
# The share of the positives that branching has not put in a given box, at a typical node.
_SHARE_UNPLACED = 0.8

Rung = int  # A bitset, in which bit p stands for positive p.
Rungs = tuple[Rung, ...]


class TightLadder:
    """A much smaller model than `Ladder`, with the same optimum where conditions are free.

    It has no variables for conditions, so no constraint on them can be added to it.
    """

    def __boxopt_traits__(self) -> Traits:
        return Traits("tight", is_standard=True, has_all_conditions=True, is_extensible=False)

    def build(self, problem: Problem, n_boxes: int) -> Model:
        if not _has_same_optimum(problem):
            raise InputError(
                "the tight formulation needs free conditions: no condition cost, cap on conditions, budget, "
                "or one-sided or ignored feature; use ladder or auto"
            )
        grid = Grid.of(problem)
        grid, rungs_of = _merge_negatives(grid, [_minimal(rungs) for rungs in _rungs_of_negatives(grid)])

        m = core.build_coverage_model("tight", problem, n_boxes, grid.example_of_row)
        core.add_loss(m, problem, conditions=0)
        core.add_requirements(m, problem)
        m.grid = grid
        _add_data(m, rungs_of)
        _add_coverage(m)
        hulls = Hulls(grid)
        cuts.add_box_order(m, hulls)
        cuts.add_cliques(m, hulls)
        return m

    def encode(self, model: Model, problem: Problem, boxes: Boxes) -> None:
        """Encode the hulls of the positives in these boxes, whose loss is no higher."""
        core.check_box_count(model, boxes)
        grid = model.grid
        holds = grid.contains(grid.from_boxes(boxes, len(model.boxes)))[:, : grid.n_positives]
        holds = holds[cuts.box_order(model, holds)]
        inside = holds & (holds.cumsum(axis=0) == 1)
        held = [to_bitset(flags) for flags in inside]
        core.assign(model.inside, inside)
        core.assign(model.used, [any(held[k:]) for k in model.boxes])
        reached = [{r for r, rung in enumerate(model.bitsets) if box & rung} for box in held]
        core.assign(model.reaches, [r in own for own in reached for r in model.rungs])
        in_hull = [
            i in model.coverable and any(own.issuperset(model.rungs_of[i]) for own in reached)
            for i in model.negatives
        ]
        core.assign(model.covered, [*inside.any(axis=0), *in_hull])
        cuts.encode_cliques(model)

    def decode(self, model: Model, problem: Problem) -> Boxes:
        core.check_solved(model.used)
        grid = model.grid
        cells = grid.unused_boxes(len(model.boxes))
        for k in model.boxes:
            held = [p for p in model.positives if core.is_one(model.inside[k, p])]
            cells.used[k] = bool(held)
            for j, codes in enumerate(grid.codes[:, held]):
                if held and MISSING not in codes and not grid.is_negated[j]:
                    cells.lower[k, j], cells.upper[k, j] = codes.min(), codes.max()
                    if grid.is_category[j]:
                        cells.named[k, grid.first_cell[j] + codes] = True
        return grid.to_boxes(cells)


def _has_same_optimum(problem: Problem) -> bool:
    required, evaluator = problem.requirements, Evaluator(problem)
    # A hull has faces on both sides of every column, and gives up no positive.
    is_two_sided = not (required.only_above or required.only_below or required.keep)
    return is_two_sided and not evaluator.counts_conditions and evaluator.count_limits.are_all


def tight_is_quicker(problem: Problem, n_boxes: int) -> bool:
    """Whether it can stand for `Ladder`, and proves sooner."""
    most = _FEW_POSITIVES if len(Columns(problem)) <= FEW_COLUMNS else _MAX_POSITIVES
    return n_boxes > 1 and int(problem.y.sum()) <= most and _has_same_optimum(problem)


def _is_subset(part: Rung, whole: Rung) -> bool:
    return part & whole == part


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
    keys = np.array([[*range(first), *(position[rungs] for rungs in rungs_of)]], dtype=np.int32)
    return with_equal_examples_merged(grid, keys), {i: rungs for rungs, i in position.items()}


def _add_data(m: Model, rungs_of: dict[int, Rungs]) -> None:
    """Number the rungs. That of one positive has the positive's own number, and the larger ones follow."""
    distinct = {rung for rungs in rungs_of.values() for rung in rungs if rung.bit_count() > 1}
    by_size, first = sorted(distinct, key=lambda rung: (rung.bit_count(), rung)), len(m.positives)
    m.bitsets = [*(1 << p for p in m.positives), *by_size]
    number = {rung: r for r, rung in enumerate(m.bitsets)}
    m.rungs = pyo.Set(initialize=range(first, len(number)), dimen=1)
    parts = [(r, number[part]) for r in m.rungs for part in _greedy_cover(by_size, r - first)]
    m.rung_parts = pyo.Set(initialize=parts, dimen=2)

    def numbered(index: Any, rungs: dict[Any, Rungs]) -> Any:
        numbers = {i: [number[each] for each in rungs[i]] for i in index}
        return pyo.Param(index, initialize=numbers, within=pyo.Any)

    m.coverable = pyo.Set(initialize=[i for i in m.negatives if all(rungs_of[i])], dimen=1)
    m.rungs_of = numbered(m.coverable, rungs_of)
    count = min(_MAX_CUTS // len(m.boxes), _MAX_CUTS_PER_NEGATIVE * len(m.coverable))
    best = _best_cuts(m.grid, {i: rungs_of[i] for i in m.coverable}, count)
    m.neighbours = pyo.Set(initialize=list(best), dimen=2)
    m.rungs_lacking = numbered(m.neighbours, best)


def _add_coverage(m: Model) -> None:
    """reaches[k, r] = 1 if box k has a positive of rung r. For a rung of one positive, that is `inside`."""
    m.inside = pyo.Var(m.boxes, m.positives, within=pyo.Binary)
    m.reaches = pyo.Var(m.boxes, m.rungs, within=pyo.Binary)
    # Branching on whether a positive is missed shortens proofs.
    for p in m.positives:
        m.covered[p].domain = pyo.Binary
    first = len(m.positives)

    def reaches(k: int, r: int) -> Any:
        return (m.inside if r < first else m.reaches)[k, r]

    def reached_less_all(k: int, rungs: list[int]) -> Any:
        return sum(reaches(k, r) for r in rungs) - len(rungs)

    @m.Constraint(m.boxes, m.rung_parts)
    def rung_reached_by_part(m: Model, k: int, r: int, part: int) -> Any:
        return m.reaches[k, r] >= reaches(k, part)

    @m.Constraint(m.boxes, m.positives)
    def inside_needs_box(m: Model, k: int, p: int) -> Any:
        return m.inside[k, p] <= m.used[k]

    @m.Constraint(m.positives)
    def covered_needs_box(m: Model, p: int) -> Any:
        return m.covered[p] == sum(m.inside[k, p] for k in m.boxes)

    @m.Constraint(m.boxes, m.coverable)
    def covered_if_in_hull(m: Model, k: int, i: int) -> Any:
        return m.covered[i] >= reached_less_all(k, m.rungs_of[i]) + 1

    # A cut: one positive stands for all of the negative's rungs that it is in.
    @m.Constraint(m.boxes, m.neighbours)
    def neighbour_covered_unless_parted(m: Model, k: int, i: int, p: int) -> Any:
        return m.covered[i] >= reached_less_all(k, m.rungs_lacking[i, p]) + m.inside[k, p]


def _best_cuts(grid: Grid, rungs_of: dict[int, Rungs], count: int) -> dict[tuple[int, int], Rungs]:
    """The pairs of a negative and a positive whose cuts are likeliest to bind, with the rungs that lack it.

    A cut binds when the positives that branching has put in a box reach the rungs that lack p, but miss two
    of the others. Its chance is reckoned as if they were drawn at random.
    """
    if len(rungs_of) * grid.n_positives > _MAX_PAIRS_TRIED:
        return {}
    has = cache(lambda rung: np.isin(np.arange(grid.n_positives), members(rung)))
    worth = np.zeros((grid.n_examples, grid.n_positives))
    for i, rungs in rungs_of.items():
        if len(rungs) > 1:
            holds = np.array([has(rung) for rung in rungs])
            missed = _SHARE_UNPLACED ** holds.sum(axis=1, keepdims=True)
            second = np.sort(missed * holds, axis=0)[-2]
            worth[i] = grid.weights[i] * second * np.where(holds, 1, 1 - missed).prod(axis=0)
    best = np.sort((-worth).argsort(axis=None, kind="stable")[: min(count, np.count_nonzero(worth))])
    pairs = (divmod(each, grid.n_positives) for each in best.tolist())
    return {(i, p): tuple(rung for rung in rungs_of[i] if not has(rung)[p]) for i, p in pairs}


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
    yield from (1 << p for p in members(uncovered).tolist())
