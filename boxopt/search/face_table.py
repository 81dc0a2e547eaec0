"""The table of every threshold that a model needs to try, with the bitset of its examples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Interval
from boxopt.features import Flags, Floats
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import WORD_BITS, Bits, Matrix, aligned_zeros, bit_mask, kernel, threads_within_memory
from boxopt.search.bitsets import (
    ALL_ROWS,
    NO_EXAMPLE,
    NO_ROWS,
    NONE,
    NOT_A_LEVEL,
    NOT_STORED,
    AskPrice,
    Indices,
    Ints,
    Sets,
    pack,
)
from boxopt.search.columns import Face, Side
from boxopt.search.grid import Codes, Function, Grid


def lagrangian_bounds(loss: Function, limits: list[Function]) -> list[Function]:
    """Further functions that a feasible model's loss is never below.

    Under a budget, each false alarm takes the place of a catch. Adding to the loss the multiple of that limit
    which cancels the catches says so.
    """
    bounds = []
    for limit in limits:
        is_contested = (loss.per_example < 0) & (limit.per_example > 0)
        if is_contested.any() and limit.per_example.min() >= 0:
            factor = float(np.median(-loss.per_example[is_contested] / limit.per_example[is_contested]))
            per_example = loss.per_example + factor * limit.per_example
            least, *by_size = np.add(loss[1:], np.multiply(factor, limit[1:])).tolist()
            least += math.fsum(np.minimum(per_example, 0) - np.minimum(loss.per_example, 0))
            bounds.append(Function(per_example, least, *by_size))
    return bounds


class Thresholds(NamedTuple):
    """One face's thresholds, from the tightest to the loosest. A level has just one."""

    column: int
    side: Side
    cells: Ints  # the last cell that each admits
    admitted: Floats  # the weight that each admits, of both classes


def useful_faces(grid: Grid, functions: list[Function], deadline: Deadline) -> list[Thresholds]:
    """A threshold lies on a positive, and only where the next looser one would admit a negative.

    An example is a positive if flagging it lowers any function, and a negative if that raises any. It may be
    both. Without constraints, a threshold that cannot save its own cost is left out too. But where a
    condition may be needed for its own sake, every threshold is kept.
    """
    positives = sum(np.maximum(-function.per_example, 0) for function in functions)
    negatives = sum(np.maximum(function.per_example, 0) for function in functions)
    # Most problems have the positives first, so slices save a pass over the rest.
    classes = [(span := _span(weights), weights[span]) for weights in map(np.asarray, (positives, negatives))]
    min_gain = functions[0].per_condition if len(functions) == 1 else 0.0
    min_gain = min_gain if grid.evaluator.is_monotone else -math.inf
    faces: list[Thresholds] = []
    for column, (codes, n_cells) in enumerate(zip(grid.codes, grid.n_cells.tolist(), strict=True)):
        deadline.check()
        # Slot 0 is for the missing values, which no face admits.
        by_slot = [
            np.bincount(codes[span] + 1, weights, n_cells + 1).astype(float) for span, weights in classes
        ]
        faces += _faces_on(grid, column, by_slot[0], by_slot[1], min_gain)
    return faces


def _span(weights: Floats) -> slice:
    used = np.flatnonzero(weights)
    return slice(used[0], used[-1] + 1) if len(used) else slice(0)


def _faces_on(
    grid: Grid, column: int, positives: Floats, negatives: Floats, min_gain: float
) -> Iterator[Thresholds]:
    cells = np.arange(len(positives) - 1)
    if grid.is_category[column]:
        # The last cell is never named. Excluding a level keeps out the missing values too.
        gains = (negatives[1:] + negatives[0] if grid.is_negated[column] else positives[1:])[:-1]
        for cell in np.flatnonzero(gains > min_gain).tolist():
            yield Thresholds(column, Side.LEVEL, cells[cell : cell + 1], positives[cell + 1 : cell + 2])
        return
    sides = {Side.LOWER: grid.columns[column].may_have_lower, Side.UPPER: grid.columns[column].may_have_upper}
    for side in filter(sides.get, sides):
        order = cells[::-1] if side is Side.LOWER else cells
        caught, alarms = positives[order + 1].cumsum(), negatives[order + 1]
        # Summed from the far end, so that it is exactly 0 where no negative is left out.
        excluded = np.append(alarms[:0:-1].cumsum()[::-1], 0)[: len(order)] + negatives[0]
        places = np.flatnonzero(positives[order + 1] > 0)
        n_before = np.append((alarms > 0).cumsum()[places], len(order) + 1)
        places = places[(np.diff(n_before) > 0) & (caught[places] > min_gain) & (excluded[places] > min_gain)]
        if not grid.evaluator.is_monotone:
            # With the missing values at its loose end, a face holds every row and cannot be written.
            places = cells[: len(order) - np.isnan(grid.cell_min[column][order[-1:]]).sum()]
        if len(places):
            yield Thresholds(column, side, order[places], (caught + alarms.cumsum())[places])


_QUANTILES_PER_BIN = 3


class Bins:
    """The bins of all the faces, as the fields of `Sets` describe them."""

    def __init__(self, faces: list[Thresholds], n_bins: int, is_stored: Flags) -> None:
        sizes = np.array([len(face.cells) for face in faces], dtype=np.int64)
        self.first_threshold = _indices(np.append(0, sizes.cumsum()))
        face = np.repeat(np.arange(len(faces)), sizes)
        admitted = np.concatenate([np.empty(0), *(each.admitted for each in faces)])
        low, high = (
            admitted[ends][face] for ends in (self.first_threshold[:-1], self.first_threshold[1:] - 1)
        )
        share = (admitted - low) / np.where(high > low, high - low, 1) * (1 - 1e-9)
        numbers = np.arange(len(face))
        keys = np.where(sizes[face] <= 2 * n_bins, numbers, np.floor(share * n_bins))
        begins = (np.diff(keys, prepend=-1) != 0) | (np.diff(face, prepend=-1) != 0)
        firsts = np.flatnonzero(begins)
        lasts = np.append(firsts[1:], len(face))[: len(firsts)] - 1
        self.first, self.last = (_indices(ends[begins.cumsum() - 1]) for ends in (firsts, lasts))
        ends = np.union1d(firsts, lasts)
        self.stored = _indices(ends[is_stored[face[ends]]])
        self.first_stored = _indices(np.searchsorted(self.stored, self.first_threshold))
        n_quantiles = _QUANTILES_PER_BIN * np.minimum(sizes, n_bins)
        quantile = (n_quantiles.cumsum() - n_quantiles)[face] + np.floor(share * n_quantiles[face])
        self.quantile = _indices(quantile)
        beyond = np.searchsorted(quantile[firsts], np.arange(n_quantiles.sum()), side="right")
        self.after = _indices(np.append(firsts, len(face))[beyond])

    def is_all_stored(self, face: int) -> bool:
        thresholds, stored = self.first_threshold, self.first_stored
        return bool(thresholds[face + 1] - thresholds[face] == stored[face + 1] - stored[face])


def _indices(values: np.ndarray) -> Indices:
    return values.astype(np.uint32)


SCRATCH_SETS = 130
"""How many sets each thread has for its own use."""
_TARGET_BYTES, _MAX_BYTES = 32_000_000, 600_000_000
_MIN_BINS, MAX_BINS = 12, 256
# A search that is soon over gains less from many stored sets than it takes to fill them.
_BRIEF_BINS = 24
# Beyond this, sets would take more memory than the column's sorted bits, and no less time to weigh.
_MAX_STORED_LEVELS = 32


class TooLargeError(Exception):
    """The stored sets would take too much memory."""


def make_sets(
    grid: Grid,
    functions: list[Function],
    faces: list[Thresholds],
    n_threads: int,
    deadline: Deadline,
    max_bins: int,
) -> tuple[Sets, int]:
    """The arrays for these faces, and the first set after those that are stored."""
    n_limits, functions = len(functions) - 1, functions + lagrangian_bounds(functions[0], grid.functions[1:])
    sections = [pack(sign * function.per_example) for function in functions for sign in (-1, 1)]
    examples, word_weights, bit_weights = map(np.concatenate, zip(*sections, strict=True))
    n_words = len(word_weights)
    n_long = sum(len(face.cells) > 2 * _MIN_BINS for face in faces)
    n_bins = min(max(_TARGET_BYTES // max(1, 16 * n_words * n_long), _MIN_BINS), max_bins)
    columns = np.array([face.column for face in faces], dtype=np.int64)
    has_many = grid.is_category & (np.bincount(columns, minlength=grid.n_features) > _MAX_STORED_LEVELS)
    bins = Bins(faces, n_bins, ~has_many[columns])
    first_base = (2 + len(bins.stored)) * n_words
    first_scratch = first_base + int((has_many & grid.is_negated).sum()) * n_words
    if 8 * first_scratch > _MAX_BYTES:
        raise TooLargeError
    words = aligned_zeros(first_scratch + n_threads * SCRATCH_SETS * n_words)
    words[ALL_ROWS * n_words : 2 * n_words] = _to_words(examples != NO_EXAMPLE)
    set_of = np.full(len(bins.first), NOT_STORED, dtype=np.int64)
    set_of[bins.stored] = (2 + np.arange(len(bins.stored))) * n_words

    sorted_columns = {face.column for number, face in enumerate(faces) if not bins.is_all_stored(number)}
    order = np.empty((len(sorted_columns), len(examples)), dtype=np.uint32)
    edge, level_end = np.zeros((2, len(set_of)), dtype=np.int64)
    base = np.full(len(set_of), NOT_STORED, dtype=np.int64)
    column, n_sorted = -1, 0
    for number, face in enumerate(faces):
        deadline.check()
        if face.column != column:
            column = face.column
            slots = np.where(examples == NO_EXAMPLE, 0, grid.codes[column][examples] + 1).astype(np.uint32)
            if column in sorted_columns:
                ends = np.zeros(grid.n_cells[column] + 1, dtype=np.int64)
                _sort_by_slot(slots, ends, order[n_sorted])
                ends, n_sorted = ends + n_sorted * len(examples), n_sorted + 1
            column_base = NO_ROWS * n_words
            if has_many[column] and grid.is_negated[column]:
                column_base, first_base = first_base, first_base + n_words
                words[column_base:first_base] = _to_words(slots > 0)
        thresholds = slice(*bins.first_threshold[number : number + 2])
        if column in sorted_columns:
            edge[thresholds] = ends[face.cells + (face.side is Side.UPPER)]
        if has_many[column]:
            base[thresholds], level_end[thresholds] = column_base, ends[face.cells + 1]
            continue
        stored = bins.stored[slice(*bins.first_stored[number : number + 2])]
        target = words[set_of[stored[0]] : set_of[stored[-1]] + n_words].reshape(len(stored), n_words)
        _fill(slots, _first_sets(grid, face, stored - thresholds.start), target)

    sets = Sets(
        words,
        n_words,
        np.cumsum([0, *(len(section.word_weights) for section in sections)], dtype=np.int64),
        np.array([function[1:] for function in functions], dtype=np.float64),
        n_limits,
        len(grid.functions),
        grid.evaluator.side.structure is not None,
        grid.evaluator.is_monotone,
        grid.tolerance,
        word_weights,
        bit_weights,
        bins.first_threshold,
        bins.first_stored,
        np.where((grid.is_category & ~grid.is_negated)[columns], columns, NOT_A_LEVEL),
        grid.columns.rivals[columns],
        bins.stored,
        set_of,
        bins.first,
        bins.last,
        bins.quantile,
        edge,
        base,
        level_end,
        bins.after,
        order.ravel(),
    )
    return sets, first_scratch


def _to_words(flags: Flags) -> Bits:
    return np.packbits(flags, bitorder="little").view("<u8")


def _first_sets(grid: Grid, face: Thresholds, stored: Indices) -> Codes:
    """For the missing values and then each cell, the first stored set that admits it, or their number."""
    cells, ends = np.arange(grid.n_cells[face.column]), face.cells[stored]
    if face.side is Side.LEVEL:
        first = (cells == ends[0]) == grid.is_negated[face.column]
    else:
        first = np.searchsorted(-ends, -cells) if face.side is Side.LOWER else np.searchsorted(ends, cells)
    return np.append(len(stored), first).astype(np.int32)


@kernel
def _fill(slots: Indices, first_set: Codes, sets: Matrix[Bits]) -> None:
    for bit in range(len(slots)):
        row = first_set[slots[bit]]
        if row < len(sets):
            sets[row, bit // WORD_BITS] |= bit_mask(bit)
    for row in range(1, len(sets)):
        for word in range(sets.shape[1]):
            sets[row, word] |= sets[row - 1, word]


@kernel
def _sort_by_slot(slots: Indices, ends: Ints, order: Indices) -> None:
    """A counting sort of the bits. `ends`, zero at first, gets the position after each slot's last bit."""
    for slot in slots:
        ends[slot] += 1
    total = 0
    for slot in range(len(ends)):
        ends[slot], total = total, total + ends[slot]
    for bit in range(len(slots)):
        order[ends[slots[bit]]] = bit
        ends[slots[bit]] += 1


KERNELS = (_fill, _sort_by_slot)

Model = list[list[int]]
"""The thresholds of each box. Levels of one column are alternatives, and all else must hold together."""
N_CHAINS = 2
"""The local search runs this many chains on any number of threads, and each needs scratch sets."""
_MAX_ANSWERS = 100_000


class FaceTable:
    """Every threshold that a model needs to try, with its examples. It has none on a `banned` feature."""

    def __init__(
        self,
        grid: Grid,
        threads: int,
        deadline: Deadline,
        banned: Collection[int] = (),
        is_brief: bool = False,
    ) -> None:
        functions = grid.functions + grid.box_functions
        self.grid = grid
        faces = useful_faces(grid, functions, deadline)
        self._faces = [face for face in faces if grid.columns[face.column].feature not in banned]
        self._features = np.array([grid.columns[face.column].feature for face in self._faces], dtype=int)
        self.n_faces = len(self._faces)
        self.n_threads = threads_within_memory(threads, len(functions) * grid.n_examples)
        n_scratches = max(self.n_threads, N_CHAINS)
        max_bins = _BRIEF_BINS if is_brief else MAX_BINS
        self.sets, self._first_scratch = make_sets(
            grid, functions, self._faces, n_scratches, deadline, max_bins
        )
        self._errors: list[Exception] = []

    @property
    def has_many_levels(self) -> bool:
        return bool((self.sets.base != NOT_STORED).any())

    @property
    def pass_work(self) -> int:
        """About the work of weighing one set against one of each face's."""
        sets, is_level = self.sets, self.sets.base != NOT_STORED
        return (self.n_faces - int(is_level.sum())) * sets.n_words + int(
            (sets.level_end - sets.edge)[is_level].sum()
        ) // 8

    @cached_property
    def admitted_weights(self) -> list[tuple[Floats, ...]]:
        """For each face, the weight of the positives that each threshold admits, and of the negatives."""
        grid, admitted = self.grid, []
        classes = [np.maximum(sign * grid.functions[0].per_example, 0) for sign in (-1, 1)]
        for column, faces in groupby(self._faces, lambda face: face.column):
            by_slot = [
                np.bincount(grid.codes[column] + 1, each, grid.n_cells[column] + 1) for each in classes
            ]
            for face in faces:
                first = _first_sets(grid, face, _indices(np.arange(len(face.cells))))
                admitted.append(tuple(np.bincount(first, each)[:-1].cumsum() for each in by_slot))
        return admitted

    def min_loss(self, size: int) -> float:
        """What a model with so many conditions costs before any error. Infinite if none is feasible."""
        sets = self.sets
        values, limits = sets.fixed @ (1, 1, size), slice(1, 1 + sets.n_limits)
        on_each_box = slice(sets.first_box_limit, limits.stop)
        values[on_each_box] = sets.fixed[on_each_box].sum(axis=1)
        return math.inf if (values[limits] > 0).any() else float(np.delete(values, limits).max())

    def price_asker(self, model: Ints) -> Callable[[int, bool], float]:
        """What a kernel calls about the model that it has written in this array.

        It gives the structure's cost above the least, with so many further boxes that have no condition. Or
        it checks the thresholds, and gives 0, or infinity if they do not make proper boxes.
        """
        costs, is_proper = self.grid.evaluator.side.structure, lru_cache(_MAX_ANSWERS)(self._is_proper)

        @lru_cache(_MAX_ANSWERS)
        def price(*boxes: tuple[int, ...]) -> float:
            assert costs is not None
            faces = [[self._face_at(int(self.sets.first_threshold[at])) for at in box] for box in boxes]
            return costs.cheapest(faces)[0] - costs.least

        def ask(n_open_boxes: int, checks_thresholds: bool) -> float:
            by_box: dict[int, list[int]] = {}
            for threshold, face, box in model.tolist():
                if box != NONE:
                    by_box.setdefault(box, []).append(threshold if checks_thresholds else face)
            boxes = sorted(tuple(sorted(box)) for box in by_box.values())
            try:
                if checks_thresholds:
                    return 0.0 if all(map(is_proper, boxes)) else math.inf
                return price(*boxes, *[()] * n_open_boxes)
            except Exception as error:
                # An error cannot pass through a kernel.
                self._errors.append(error)
                return math.inf

        return AskPrice(ask)

    def check_prices(self) -> None:
        """Raise any error that a kernel met when it asked for a price."""
        if self._errors:
            raise self._errors[0]

    def scratch(self, thread: int) -> int:
        """The first of a thread's own sets, which follow one another."""
        return self._first_scratch + thread * SCRATCH_SETS * self.sets.n_words

    def face_of(self, threshold: int) -> int:
        return int(self.sets.first_threshold.searchsorted(np.uint32(threshold), side="right")) - 1

    def features_of(self, model: Model) -> frozenset[int]:
        thresholds = [threshold for box in model for threshold in box]
        faces = (
            self.sets.first_threshold.searchsorted(np.array(thresholds, dtype=np.uint32), side="right") - 1
        )
        return frozenset(self._features[faces].tolist())

    def to_boxes(self, model: Iterable[Iterable[int]]) -> Boxes:
        boxes = (self.grid.columns.box_of(map(self._face_at, box)) for box in model)
        return self.grid.problem.make_boxes(box for box in boxes if box is not None)

    def from_boxes(self, boxes: Boxes) -> Model:
        """Each face moved out to the nearest threshold, or left out if there is none."""
        cells = self.grid.from_boxes(boxes, boxes.n_boxes)
        model: Model = [[] for _ in range(int(cells.used.sum()))]
        for k, box in enumerate(model):
            closed = set(self.grid.closed_features(cells, k))
            for face, first in zip(self._faces, self.sets.first_threshold.tolist(), strict=False):
                if face.column not in closed:
                    continue
                lower, upper = cells.lower[k, face.column], cells.upper[k, face.column]
                if face.side is Side.LEVEL:
                    is_named = cells.named[k, self.grid.first_cell[face.column] + face.cells[0]]
                    box += [first] if is_named else []
                elif (fits := face.cells <= lower if face.side is Side.LOWER else face.cells >= upper).any():
                    box.append(first + int(fits.argmax()))
        return model

    def _is_proper(self, thresholds: tuple[int, ...]) -> bool:
        """Whether a box has just these faces once it is written, and none of them cross."""
        faces = list(map(self._face_at, thresholds))
        box = self.grid.columns.box_of(faces)
        if box is None or any(isinstance(each, Interval) and each.lower > each.upper for each in box):
            return False
        written = self.grid.columns.faces_of(box)
        return Counter(face.place for face in faces) == Counter(face.place for face in written)

    def _face_at(self, threshold: int) -> Face:
        number = self.face_of(threshold)
        column, side, cells, _ = self._faces[number]
        values = self.grid.cell_max if side is Side.UPPER else self.grid.cell_min
        return Face(column, side, values[column][cells[threshold - int(self.sets.first_threshold[number])]])


def make_table(grid: Grid, threads: int, deadline: Deadline, is_brief: bool = False) -> FaceTable | None:
    """The grid's table, or None if it would take too much memory. May raise `OutOfTimeError`."""
    try:
        return FaceTable(grid, threads, deadline, is_brief=is_brief)
    except TooLargeError:
        return None
