"""The places that a ladder's faces may take, and leaving out those that cannot beat a known loss."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.formulations import core
from boxopt.problem import Problem, most_conditions
from boxopt.requirements import ROUNDING
from boxopt.search.evaluator import Directions
from boxopt.search.grid import MISSING, Grid, merge_equal_rows

Integers = NDArray[np.intp]

_BIN_COUNTS = (64, 256, 1024)
# Beyond this cap, the other faces could keep out every negative, for all that pairs of columns show.
_MAX_PROBED_CAP = 4
# A few seconds for each round. A step puts one example in one table.
_MAX_PROBING_STEPS, _STEPS_PER_TABLE, _STEPS_PER_CELL = 1_000_000_000, 10_000, 4
# A face that loses this share of its rungs gets finer bins, which makes another round worth while.
_MIN_SHARE_DROPPED = 0.2


class Rungs(NamedTuple):
    """For each numeric column, the cells on which each face may sit, from the outermost inwards."""

    grid: Grid
    lower: dict[int, Integers]
    upper: dict[int, Integers]
    are_exact: bool = False
    """Each value is a rung, and no reduction is made."""

    @classmethod
    def of(cls, problem: Problem, directions: Directions | None, *, merges_rows: bool = False) -> Rungs:
        """The cells of the rows that can help: the positives, unless something gains from a false alarm."""
        every_row = np.ones(problem.n_rows, dtype=bool)
        grid = Grid.of(problem, directions=directions or Directions(every_row, every_row))
        grid = grid if merges_rows else _with_distinct_rows(grid)
        helping = grid.codes[:, grid.examples_of(grid.directions.can_help)]
        lower = {
            j: np.setdiff1d(helping[j], MISSING) if directions else np.arange(grid.n_cells[j])
            for j in np.flatnonzero(~grid.is_category).tolist()
        }
        return cls(grid, lower, {j: cells[::-1] for j, cells in lower.items()}, directions is None)

    @property
    def counts(self) -> Integers:
        """The number of rungs of each face."""
        return np.array([len(each) for each in (*self.lower.values(), *self.upper.values())], dtype=np.intp)


def _with_distinct_rows(grid: Grid) -> Grid:
    """The same cells, and the examples of a core."""
    example_of_row, weights = core.distinct_rows(grid.problem), grid.problem.weights
    rows = core.first_rows(example_of_row)
    return replace(
        grid,
        codes=grid.codes[:, grid.example_of_row[rows]],
        weights=np.bincount(example_of_row[weights > 0], weights[weights > 0]).astype(np.float64),
        n_positives=int(grid.problem.y[rows].sum()),
        example_of_row=example_of_row,
    )


def can_narrow(problem: Problem, n_boxes: int) -> bool:
    """With more boxes and conditions, the other boxes could make up for any face."""
    return n_boxes == 1 or most_conditions(problem, n_boxes) <= 2


def narrowed(rungs: Rungs, n_boxes: int, cutoff: float) -> Rungs:
    """Drop the rungs that no model with a loss of at most `cutoff` needs, and merge what then looks alike."""
    cutoff += ROUNDING * rungs.grid.functions[0].spread
    cap = most_conditions(rungs.grid.problem, n_boxes)
    # Only for two conditions do finer bins make the bound exact.
    for n_bins in _BIN_COUNTS if cap <= 2 else _BIN_COUNTS[:1]:
        has_shrunk = True
        while has_shrunk:
            bounds, before = _least_losses(rungs, n_boxes, n_bins), rungs.counts
            lower, upper = ({j: side[j][next(bounds) <= cutoff] for j in side} for side in rungs[1:3])
            rungs = _merged(rungs.grid, lower, upper)
            has_shrunk = any(rungs.counts < (1 - _MIN_SHARE_DROPPED) * before)
    return rungs


def _merged(grid: Grid, lower: dict[int, Integers], upper: dict[int, Integers]) -> Rungs:
    """Join the cells that no rung parts, and then the examples of one class that have equal cells."""
    codes, cell_min, cell_max = grid.codes.copy(), list(grid.cell_min), list(grid.cell_max)
    for j in lower:
        ends = np.unique(np.concatenate([[0, grid.n_cells[j]], lower[j], upper[j] + 1]))
        cell_min[j], cell_max[j] = cell_min[j][ends[:-1]], cell_max[j][ends[1:] - 1]
        codes[j], lower[j], upper[j] = (
            np.searchsorted(ends, cells, "right") - 1 for cells in (codes[j], lower[j], upper[j])
        )
    n_cells = np.array([len(each) for each in cell_min], dtype=np.int32)
    grid = replace(grid, codes=codes, n_cells=n_cells, cell_min=tuple(cell_min), cell_max=tuple(cell_max))
    return Rungs(with_equal_examples_merged(grid, codes), lower, upper)


def with_equal_examples_merged(grid: Grid, keys: NDArray[np.int32]) -> Grid:
    """Merge the examples of one class whose columns in `keys` are equal. The first stands for them all."""
    kept, merged = merge_equal_rows(keys, np.arange(grid.n_examples) < grid.n_positives)
    return replace(
        grid,
        codes=grid.codes[:, kept],
        weights=np.bincount(merged, grid.weights).astype(np.float64),
        n_positives=int((kept < grid.n_positives).sum()),
        example_of_row=np.where(grid.example_of_row >= 0, merged[grid.example_of_row], -1),
    )


class _Ladder(NamedTuple):
    """One face's rungs. It keeps out an example from the rung numbered `passed` on."""

    passed: Integers
    n_rungs: int

    def bin_of_rung(self, n_bins: int, costs: Floats) -> Integers:
        """Runs of equal length, parted also at the largest jumps in what is kept out."""
        begins_bin = np.arange(self.n_rungs) % (2 * self.n_rungs // n_bins + 1) == 0
        begins_bin[np.diff(self.kept_out(costs), prepend=0).argsort()[::-1][: n_bins // 2]] = True
        return begins_bin.cumsum() - 1

    def binned(self, bin_of_rung: Integers, n_positives: int) -> _Ladder:
        """A rung for each bin, which passes the positives of its first rung and the negatives of its last."""
        n_bins = int(bin_of_rung.max(initial=-1)) + 1
        positives = np.append(0, bin_of_rung + 1)[self.passed[:n_positives]]
        negatives = np.append(bin_of_rung, n_bins)[self.passed[n_positives:]]
        return _Ladder(np.append(positives, negatives), n_bins)

    def kept_out(self, costs: Floats) -> Floats:
        """For each rung, the cost of the examples that it keeps out."""
        return np.bincount(self.passed, costs, self.n_rungs + 1).cumsum()[:-1]


def _ladders(rungs: Rungs) -> Iterator[_Ladder]:
    for sign, side in ((1, rungs.lower), (-1, rungs.upper)):
        for j, cells in side.items():
            passed = np.searchsorted(sign * cells, sign * rungs.grid.codes[j], "right")
            yield _Ladder(passed * (rungs.grid.codes[j] != MISSING), len(cells))


def _least_losses(rungs: Rungs, n_boxes: int, n_bins: int) -> Iterator[Floats]:
    """For each face and rung, a loss that no model with that face on that rung is below.

    One box misses the positives that the face keeps out. Under a cap it has at most n further conditions.
    Together they keep out at most the sum of their negatives, and at least 1/n of the sum of their positives,
    so each one's gain is bounded by a table of two columns. Requirements can only raise the loss.
    """
    grid, problem = rungs.grid, rungs.grid.problem
    signed = grid.functions[0].per_example
    misses, alarms = np.maximum(-signed, 0), np.maximum(signed, 0)
    ladders, n_others = list(_ladders(rungs)), most_conditions(problem, n_boxes) - 1
    binnings = [each.bin_of_rung(n_bins, misses + alarms) for each in ladders]
    bins = [each.binned(own, grid.n_positives) for each, own in zip(ladders, binnings, strict=True)]
    others = [(each, True) for each in bins if each.n_rungs]
    others += [(_Ladder(grid.codes[j] + 1, grid.n_cells[j]), False) for j in np.flatnonzero(grid.is_category)]
    work = len(others) ** 2 * (grid.n_examples + _STEPS_PER_TABLE)
    work += _STEPS_PER_CELL * sum(int(each.n_rungs) for each, _ in others) ** 2
    is_probed = n_others <= 0 or (n_others < _MAX_PROBED_CAP and work <= _MAX_PROBING_STEPS)
    saved = alarms - misses / max(1, n_others)
    for ladder, face, bin_of_rung in zip(ladders, bins, binnings, strict=True):
        least = ladder.kept_out(misses) * (n_boxes == 1)
        if is_probed and face.n_rungs:
            gains = [np.zeros(face.n_rungs)] + [
                _best_gain(face, other, is_ordered, saved, n_boxes) - problem.condition_cost
                for other, is_ordered in others * (n_others > 0)
                if other is not face
            ]
            best = np.sort(np.maximum(gains, 0), axis=0)[::-1][:n_others].sum(axis=0)
            in_bin = face.kept_out(misses - alarms) + alarms.sum() - best
            least = np.maximum(least, in_bin[bin_of_rung])
        yield least + problem.box_cost + problem.condition_cost


def _best_gain(face: _Ladder, other: _Ladder, is_ordered: bool, saved: Floats, n_boxes: int) -> Floats:
    """For each rung of a face, the most that another column saves: in the same box, or as a second box."""
    height, width = face.n_rungs + 1, other.n_rungs + 1
    table = np.bincount(face.passed * width + other.passed, saved, height * width).reshape(height, width)
    outside = table.cumsum(axis=0)
    # In the box, a face drops the first cells. As a second box, it adds the last ones from outside the first.
    choices = [outside[-1] - outside[:-1], -outside[:-1, ::-1]][:n_boxes]
    gains = [each.cumsum(axis=1).max(axis=1) if is_ordered else each.clip(0).sum(axis=1) for each in choices]
    return np.max(gains, axis=0)
