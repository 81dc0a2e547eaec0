"""The examples that pass each condition, as bitsets, and the compiled operations on them.

All 64 bits of a word count with one weight, the least of their examples'. An example whose weight is more
than that gets a further bit for the rest, in a later word. Equal weights need one bit each.
"""

from __future__ import annotations

import ctypes
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.runtime.jit import (
    BLOCK_WORDS,
    WORD_BITS,
    Bits,
    Matrix,
    as_int,
    bit_mask,
    load_block,
    store_block,
    subroutine,
    trailing_zeros,
)
from boxopt.search.grid import Codes

Ints = NDArray[np.int64]
# Numba tests a signed index for being negative at every use.
Indices = NDArray[np.uint32]

NOT_STORED = -1
NOT_A_LEVEL = -1
# The first two sets of `Sets.words`.
NO_ROWS, ALL_ROWS = range(2)
# A model is written as a row for each condition, with these columns. A row whose box is NONE holds nothing.
THRESHOLD, FACE, BOX = range(3)
NONE = -1
# The ends of a range of thresholds.
TIGHTEST, LOOSEST = range(2)
AskPrice = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_bool)
"""How a kernel calls Python for the price of a structure. See `FaceTable.price_asker`."""


class Sets(NamedTuple):
    """Each face's thresholds from the tightest to the loosest, and the examples that they admit.

    A face is a column and a direction, or one level. Thresholds are numbered through all the faces. Runs of
    them form bins of about equal weight, and only the sets at the two ends of a bin are stored. A set is
    named by the position of its first word in `words`. On a column with many levels none is stored: a level's
    bits are a run in `order`, which one pass over the column weighs for all its levels.

    The loss is function 0. The next `n_limits` are constraints that must be at most 0, and any others are
    lower bounds on a feasible model's loss. Each has two sections of a set: its positives, which add their
    weight unless they are flagged, and then its negatives, which add theirs if they are. The constraints from
    `first_box_limit` on are not on the model, but on each of its boxes alone.
    """

    words: Bits
    n_words: int
    sections: Ints  # the first word of each section, and then `n_words`
    fixed: Matrix[Floats]  # for each function: its value without errors, its cost of a box and of a condition
    n_limits: int
    first_box_limit: int
    has_prices: bool  # whether a structure has a price, which adds to the loss
    is_monotone: bool  # as in `Evaluator`
    tolerance: float
    word_weights: Floats
    bit_weights: Floats
    # For each face, and one more entry for the end.
    first_threshold: Indices
    first_stored: Indices  # a position in `stored`
    level_column: Ints  # the column of a level that is admitted, or NOT_A_LEVEL
    rivals: Ints  # as in `Columns`
    stored: Indices  # the thresholds whose sets are stored
    # For each threshold.
    set_of: Ints  # or NOT_STORED
    bin_first: Indices
    bin_last: Indices
    quantile: Indices  # a position in `bin_after` that rises evenly with the weight admitted
    edge: Ints  # the bits between two thresholds of a bin lie between their edges in `order`
    base: Ints  # for a level that is not stored, the set from which its bits are flipped; else NOT_STORED
    level_end: Ints  # and the end of those bits, which begin at its edge
    bin_after: Indices  # for each quantile, the first threshold of the first bin that lies beyond it
    order: Indices  # for each column with a set that is not stored, its bits sorted by value


@subroutine
def has_bit(words: Bits, start: int, bit: int) -> bool:
    return words[np.uint64(start + bit // WORD_BITS)] & bit_mask(bit) != 0


@subroutine
def copy_set(sets: Sets, source: int, target: int) -> None:
    for word in range(0, sets.n_words, BLOCK_WORDS):
        store_block(sets.words, target + word, load_block(sets.words, source + word))


@subroutine
def _flip(sets: Sets, target: int, start: int, end: int) -> None:
    words, order = sets.words, sets.order
    for position in range(start, end):
        bit = order[np.uint64(position)]
        words[np.uint64(target + bit // WORD_BITS)] ^= bit_mask(bit)


@subroutine
def are_rivals(sets: Sets, face: int, other: int) -> bool:
    return sets.rivals[face] != 0 and sets.rivals[face] == -sets.rivals[other]


@subroutine
def threshold_set(sets: Sets, threshold: int, scratch: int, held: int) -> int:
    """A threshold's set. One that is not stored is made in `scratch`, which has that of `held` if ≥ 0."""
    if sets.set_of[threshold] != NOT_STORED:
        return sets.set_of[threshold]
    first, last = sets.bin_first[threshold], sets.bin_last[threshold]
    if sets.base[threshold] != NOT_STORED:
        if held != threshold:
            copy_set(sets, sets.base[threshold], scratch)
            _flip(sets, scratch, sets.edge[threshold], sets.level_end[threshold])
        return scratch
    if not first <= held <= last:
        held = first if threshold - first <= last - threshold else last
        copy_set(sets, sets.set_of[held], scratch)
    one, other = sets.edge[held], sets.edge[threshold]
    _flip(sets, scratch, min(one, other), max(one, other))
    return scratch


@subroutine
def fixed_cost(sets: Sets, function: int, n_boxes: int, n_conditions: int) -> float:
    """A function's value for a model of this size that makes no error."""
    fixed = sets.fixed
    return fixed[function, 0] + fixed[function, 1] * n_boxes + fixed[function, 2] * n_conditions


@subroutine
def _exact_value(sets: Sets, function: int, flagged: int, n_boxes: int, n_conditions: int) -> float:
    """With each example's whole weight."""
    value = 0.0
    for word in range(sets.sections[2 * function], sets.sections[2 * function + 2]):
        bits = sets.words[flagged + word]
        if word < sets.sections[2 * function + 1]:
            bits ^= sets.words[ALL_ROWS * sets.n_words + word]
        while bits:
            value += sets.bit_weights[word * WORD_BITS + trailing_zeros(bits)]
            bits &= bits - np.uint64(1)
    return value + fixed_cost(sets, function, n_boxes, n_conditions)


@subroutine
def exact_loss(sets: Sets, flagged: int, n_boxes: int, n_conditions: int) -> float:
    """The loss of a model, but for its price. It is infinite if a constraint on the model is broken."""
    for function in range(1, sets.first_box_limit):
        if _exact_value(sets, function, flagged, n_boxes, n_conditions) > 0:
            return np.inf
    return _exact_value(sets, as_int(0), flagged, n_boxes, n_conditions)


@subroutine
def breaks_box_limit(sets: Sets, inside: int, n_conditions: int) -> bool:
    for function in range(sets.first_box_limit, sets.n_limits + 1):
        if _exact_value(sets, function, inside, as_int(1), n_conditions) > 0:
            return True
    return False


NO_EXAMPLE = -1
# Bounds may leave out this share of the weight. Models are still scored with all of it.
_NEGLIGIBLE_SHARE = 5e-4
_MAX_LAYERS = 16
_ROUNDING = 1e-12


class Packing(NamedTuple):
    example_of_bit: Codes
    word_weights: Floats
    bit_weights: Floats
    """At least the word's weight. An example's bits add up to its whole weight."""


def pack(weights: Floats) -> Packing:
    """A whole number of blocks, for the examples whose weight is above 0."""
    examples = np.flatnonzero(weights > 0)
    weights = weights[examples]
    left = weights.copy()
    layers: list[Packing] = []
    while len(layers) < _MAX_LAYERS and (is_left := left > _ROUNDING * weights).any():
        layer = _layer(left * is_left)
        if len(layer.word_weights) > BLOCK_WORDS and left.sum() <= _NEGLIGIBLE_SHARE * weights.sum():
            break
        is_used = layer.example_of_bit != NO_EXAMPLE
        left[layer.example_of_bit[is_used]] -= layer.bit_weights[is_used]
        layers.append(layer)
    for first in layers[:1]:
        first.bit_weights[:] += np.where(first.example_of_bit != NO_EXAMPLE, left[first.example_of_bit], 0)
    n_words = -sum(len(layer.word_weights) for layer in layers) % BLOCK_WORDS
    n_bits = n_words * WORD_BITS
    layers.append(Packing(np.full(n_bits, NO_EXAMPLE), np.zeros(n_words), np.zeros(n_bits)))
    positions, word_weights, bit_weights = map(np.concatenate, zip(*layers, strict=True))
    return Packing(np.append(examples, NO_EXAMPLE)[positions].astype(np.int32), word_weights, bit_weights)


def _layer(weights: Floats) -> Packing:
    """One bit for each example with any weight. No word holds weights that differ by a factor of 2."""
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    exponents = np.frexp(weights[order])[1]
    groups = np.split(order, np.flatnonzero(np.diff(exponents)) + 1)
    examples = np.concatenate(
        [np.pad(each, (0, -len(each) % WORD_BITS), constant_values=NO_EXAMPLE) for each in groups]
    )
    is_used = examples != NO_EXAMPLE
    word_weights = np.where(is_used, weights[examples], np.inf).reshape(-1, WORD_BITS).min(axis=1)
    return Packing(examples, word_weights, np.repeat(word_weights, WORD_BITS) * is_used)
