"""Filling the arrays of `Sets`."""

from __future__ import annotations

import numpy as np

from boxopt.bitsets.arrays import ALL_ROWS, NOT_A_LEVEL, NOT_STORED, Indices, Ints, Sets
from boxopt.bitsets.bins import Bins
from boxopt.bitsets.faces import Thresholds
from boxopt.bitsets.functions import Function, lagrangian_bounds
from boxopt.bitsets.packing import NO_EXAMPLE, pack
from boxopt.geometry.columns import Side
from boxopt.geometry.grid import Codes, Grid
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import WORD_BITS, Bits, aligned_zeros, bit_mask, kernel

SCRATCH_SETS = 130
"""How many sets each thread has for its own use."""
_TARGET_BYTES, _MAX_BYTES = 32_000_000, 600_000_000
_MIN_BINS, _MAX_BINS = 12, 256


class TooLargeError(Exception):
    """The stored sets would take too much memory."""


def make_sets(
    grid: Grid, functions: list[Function], faces: list[Thresholds], n_threads: int, deadline: Deadline
) -> tuple[Sets, int]:
    """The arrays for these faces, and the first set after those that are stored."""
    n_limits, functions = len(functions) - 1, functions + lagrangian_bounds(functions[0], functions[1:])
    sections = [pack(sign * function.per_example) for function in functions for sign in (-1, 1)]
    examples, word_weights, bit_weights = map(np.concatenate, zip(*sections, strict=True))
    n_words = len(word_weights)
    n_long = sum(len(face.cells) > 2 * _MIN_BINS for face in faces)
    n_bins = min(max(_TARGET_BYTES // max(1, 16 * n_words * n_long), _MIN_BINS), _MAX_BINS)
    bins = Bins(faces, n_bins)
    first_scratch = (2 + len(bins.stored)) * n_words
    if 8 * first_scratch > _MAX_BYTES:
        raise TooLargeError
    words = aligned_zeros(first_scratch + n_threads * SCRATCH_SETS * n_words)
    words[ALL_ROWS * n_words : 2 * n_words] = np.packbits(examples != NO_EXAMPLE, bitorder="little").view(
        "<u8"
    )
    set_of = np.full(len(bins.first), NOT_STORED, dtype=np.int64)
    set_of[bins.stored] = (2 + np.arange(len(bins.stored))) * n_words

    sorted_columns = {face.column for number, face in enumerate(faces) if not bins.is_all_stored(number)}
    order = np.empty((len(sorted_columns), len(examples)), dtype=np.uint32)
    edge = np.zeros(len(set_of), dtype=np.int64)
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
        thresholds = slice(*bins.first_threshold[number : number + 2])
        if column in sorted_columns:
            edge[thresholds] = ends[face.cells + (face.side is Side.UPPER)]
        stored = bins.stored[slice(*bins.first_stored[number : number + 2])]
        target = words[set_of[stored[0]] : set_of[stored[-1]] + n_words].reshape(-1, n_words)
        _fill(slots, _first_sets(face, stored - thresholds.start, int(grid.n_cells[column])), target)

    level_column = np.array(
        [f.column if f.side is Side.LEVEL else NOT_A_LEVEL for f in faces], dtype=np.int64
    )
    sets = Sets(
        words,
        n_words,
        np.cumsum([0, *(len(section.word_weights) for section in sections)], dtype=np.int64),
        np.array([function[1:] for function in functions], dtype=np.float64),
        n_limits,
        grid.tolerance,
        word_weights,
        bit_weights,
        bins.first_threshold,
        bins.first_stored,
        level_column,
        bins.stored,
        set_of,
        bins.first,
        bins.last,
        bins.quantile,
        edge,
        bins.after,
        order.ravel(),
    )
    return sets, first_scratch


def load_kernels() -> None:
    """Load the one that a small table does not use."""
    slots = np.zeros(1, dtype=np.uint32)
    _sort_by_slot(slots, np.zeros(1, dtype=np.int64), slots.copy())


def _first_sets(face: Thresholds, stored: Indices, n_cells: int) -> Codes:
    """For the missing values and then each cell, the first stored set that admits it, or their number."""
    cells, ends = np.arange(n_cells), face.cells[stored]
    if face.side is Side.LEVEL:
        first = cells != ends[0]
    else:
        first = np.searchsorted(-ends, -cells) if face.side is Side.LOWER else np.searchsorted(ends, cells)
    return np.append(len(stored), first).astype(np.int32)


@kernel
def _fill(slots: Indices, first_set: Codes, sets: Bits) -> None:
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
