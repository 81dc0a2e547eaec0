"""Building the search's tables: for each face and extent, the bitset of the examples that it admits."""

from __future__ import annotations

import math

import numpy as np

from boxopt.exact.native.by_positives.arrays import Fractions, Integers, Parameters, Tables
from boxopt.exact.native.by_positives.faces import Examples, Faces
from boxopt.features import Floats
from boxopt.geometry.grid import Codes, Grid
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import BLOCK_BITS, WORD_BITS, Bits, aligned_zeros

_PADDING = -1
_MAX_COPIES = 4
_WEIGHT_CLASS_RATIO = 1.2
_MAX_WEIGHT_CLASSES = 24
_REFERENCE_POSITIVES = 16
_SAMPLED_WORDS = 500_000


def make_parameters(problem: Problem, gap: float) -> Parameters:
    requirements, total = problem.requirements, problem.total_positive
    # Just inside the scorer's allowance for rounding, so that the scorer accepts what passes here.
    slack = 0.99 * ROUNDING
    precision = (requirements.min_precision or 0) - slack
    max_alarms = (
        math.inf if requirements.max_false_alarms is None else requirements.max_false_alarms * (1 + slack)
    )
    return Parameters(
        box_cost=problem.box_cost,
        condition_cost=problem.condition_cost,
        max_conditions=2**30
        if requirements.max_conditions is None
        else min(int(requirements.max_conditions), 2**30),
        counts_conditions=problem.condition_cost > 0 or requirements.max_conditions is not None,
        max_missed=float((1 - (requirements.min_recall or 0) + slack) * total),
        max_alarms=float(problem.negative_weight * max_alarms),
        max_alarms_per_positive=float(problem.negative_weight * (1 - precision) / precision)
        if precision > 0
        else math.inf,
        total_positive=total,
        limits_alarms=bool(precision > 0 or max_alarms < math.inf),
        gap=float(gap),
        tolerance=problem.tolerance / 4,
    )


def make_tables(
    grid: Grid, positives: Examples, negatives: Examples, deadline: Deadline
) -> tuple[Faces, Tables]:
    """Tables for these examples alone. Raises `OutOfTimeError` if the deadline passes first."""
    faces = Faces.of(grid, positives, negatives)
    n_positives, n_faces = len(positives), len(faces.faces)
    ranks = np.array([face.ranks for face in faces.faces], dtype=np.int32)
    ranks = ranks.reshape(n_faces, n_positives + len(negatives))
    max_extent = np.array([face.max_extent for face in faces.faces], dtype=np.int32)
    negative_cdf = _negative_cdf(ranks[:, n_positives:], grid.weights[negatives], max_extent)

    negative_slots, negative_weights = _assign_bits(
        ranks[:, n_positives:], max_extent, grid.weights[negatives]
    )
    positive_slots = _padded(np.arange(n_positives), BLOCK_BITS)
    slots = np.concatenate(
        [positive_slots, np.where(negative_slots < 0, _PADDING, negative_slots + n_positives)]
    )
    bits = np.flatnonzero(slots != _PADDING)
    weights = np.zeros(len(slots))
    weights[:n_positives] = grid.weights[positives]
    weights[len(positive_slots) :] = grid.problem.negative_weight * negative_weights
    by_word = weights.reshape(-1, WORD_BITS)

    n_words = len(by_word)
    first_row = np.concatenate([[0], np.cumsum(max_extent + 1, dtype=np.int64)])
    admitted = aligned_zeros(first_row[-1], n_words)
    words, masks = bits // WORD_BITS, np.uint64(1) << (bits % WORD_BITS).astype(np.uint64)
    for face in range(n_faces):
        deadline.check()
        rows = admitted[first_row[face] : first_row[face + 1]]
        # No bit is added twice, so adding is the same as OR, which NumPy scatters far more slowly.
        np.add.at(rows.reshape(-1), ranks[face, slots[bits]].astype(np.int64) * n_words + words, masks)
        np.bitwise_or.accumulate(rows, axis=0, out=rows)
    all_examples = aligned_zeros(n_words)
    np.add.at(all_examples, words, masks)

    positive_ranks = np.ascontiguousarray(ranks[:, :n_positives].T)
    cdf_at_positives = negative_cdf[np.arange(n_faces), positive_ranks]
    max_weights = by_word.max(axis=1)
    min_weights = np.where(by_word > 0, by_word, max_weights[:, None]).min(axis=1)
    negative_words = slice(len(positive_slots) // WORD_BITS, None)
    group_starts = [position for position, face in enumerate(faces.faces) if face.kind != "level"]
    return faces, Tables(
        admitted=admitted.reshape(-1),
        first_word=first_row[:-1] * n_words,
        max_extent=max_extent,
        group_start=np.array([*group_starts, n_faces], dtype=np.int32),
        ranks=positive_ranks,
        negative_cdf=negative_cdf,
        cdf_at_positives=np.ascontiguousarray(cdf_at_positives.T),
        isolation=_isolation(admitted[:, negative_words], first_row[:-1], positive_ranks, cdf_at_positives),
        all_examples=all_examples,
        weights=weights,
        min_weights=min_weights,
        max_weights=max_weights,
        positive_words=negative_words.start,
    )


def _negative_cdf(ranks: Codes, weights: Floats, max_extent: Codes) -> Fractions:
    negative_cdf = np.ones((len(max_extent), max_extent.max(initial=0) + 1), dtype=np.float32)
    for face, row in enumerate(ranks):
        negative_cdf[face] = np.cumsum(np.bincount(row, weights, negative_cdf.shape[1])) / weights.sum()
    return negative_cdf


def _padded(slots: Examples, multiple: int) -> Examples:
    return np.concatenate([slots, np.full(-len(slots) % multiple, _PADDING)])


def _assign_bits(ranks: Codes, max_extent: Codes, weights: Floats) -> tuple[Examples, Floats]:
    """Give each negative its bits, so that a word holds near-equal weights and a block holds neighbours.

    The bounds count each bit of a word at the word's minimum weight, and skip blocks that lie outside a box.
    """
    # Merged duplicates are split again, so that the weights in a word stay equal.
    multiples = weights / weights.min()
    copies = np.where((multiples == np.round(multiples)) & (multiples <= _MAX_COPIES), multiples, 1).astype(
        int
    )
    if copies.sum() > 2 * len(copies) + BLOCK_BITS:
        copies[:] = 1
    negatives, weights = np.repeat(np.arange(len(weights)), copies), weights / copies
    spread = np.log(weights[negatives] / weights.min())
    classes = (spread / max(math.log(_WEIGHT_CLASS_RATIO), spread.max() / (_MAX_WEIGHT_CLASSES - 1))).astype(
        int
    )
    parts = [_kd_order(negatives[classes == kind], ranks, max_extent) for kind in np.unique(classes)]
    slots = _padded(np.concatenate([_padded(part, WORD_BITS) for part in parts]), BLOCK_BITS)
    return slots, np.where(slots == _PADDING, 0.0, weights[slots])


def _kd_order(negatives: Examples, ranks: Codes, max_extent: Codes) -> Examples:
    """The order of a k-d tree's leaves, each one block long."""
    if len(negatives) <= BLOCK_BITS or not len(ranks):
        return negatives
    sample = ranks[:, negatives[:: max(1, len(negatives) // 256)]]
    widest = np.argmax(sample.std(axis=1) / max_extent)
    ordered = negatives[np.argsort(ranks[widest, negatives], kind="stable")]
    half = max(1, round(len(ordered) / 2 / BLOCK_BITS)) * BLOCK_BITS
    return np.concatenate([_kd_order(part, ranks, max_extent) for part in (ordered[:half], ordered[half:])])


def _isolation(admitted: Bits, first_row: Integers, ranks: Codes, cdf_at_positives: Fractions) -> Floats:
    """How many negatives lie between each positive and some of the others. Distance breaks ties."""
    admitted = np.ascontiguousarray(
        admitted[:, :: math.ceil(ranks.size * admitted.shape[1] / _SAMPLED_WORDS) or 1]
    )
    between = np.zeros(len(ranks))
    for other in range(0, len(ranks), math.ceil(len(ranks) / _REFERENCE_POSITIVES)):
        hulls = np.full((len(ranks), admitted.shape[1]), ~np.uint64(0))
        for rows in (first_row + np.maximum(ranks, ranks[other])).T:
            hulls &= admitted[rows]
        between += np.bitwise_count(hulls).sum(axis=1) + np.maximum(
            cdf_at_positives, cdf_at_positives[other]
        ).sum(axis=1)
    return between / (between.max() + 1)
