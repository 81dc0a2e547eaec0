"""Laying weighted examples out as bits, so that a population count gives a weight.

All 64 bits of a word count with one weight, the least of their examples'. An example whose weight is more
than that gets a further bit for the rest, in a later word. Equal weights need one bit each.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from boxopt.features import Floats
from boxopt.geometry.grid import Codes
from boxopt.runtime.jit import BLOCK_WORDS, WORD_BITS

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
