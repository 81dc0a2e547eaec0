"""Building the search's tables: for each side and reach, the set of examples that it admits."""

from __future__ import annotations

import math

import numpy as np

from boxopt.exact.native.blocks import BLOCK_BITS, WORD_BITS, Bits, empty_sets
from boxopt.exact.native.layout import Integers, Rules, Shares, Tables
from boxopt.exact.native.sides import Examples, Sides
from boxopt.features import Floats
from boxopt.geometry.grid import Codes, Grid
from boxopt.problem import Problem
from boxopt.requirements import ROUNDING
from boxopt.runtime.deadline import Deadline

_PADDING = -1
_MAX_COPIES = 4
_WEIGHT_CLASS_RATIO = 1.2
_MAX_WEIGHT_CLASSES = 24
_REFERENCE_POSITIVES = 16
_SAMPLED_WORDS = 500_000


def make_rules(problem: Problem, gap: float) -> Rules:
    wanted, total = problem.requirements, problem.total_positive
    # Just inside the scorer's allowance for rounding, so that the scorer accepts what passes here.
    slack = 0.99 * ROUNDING
    precision = (wanted.min_precision or 0) - slack
    max_alarms = math.inf if wanted.max_false_alarms is None else wanted.max_false_alarms * (1 + slack)
    return Rules(
        box_cost=problem.box_cost,
        condition_cost=problem.condition_cost,
        max_conditions=2**30 if wanted.max_conditions is None else min(int(wanted.max_conditions), 2**30),
        counts_conditions=problem.condition_cost > 0 or wanted.max_conditions is not None,
        max_missed=float((1 - (wanted.min_recall or 0) + slack) * total),
        max_alarms=float(problem.negative_weight * max_alarms),
        alarms_per_hit=float(problem.negative_weight * (1 - precision) / precision)
        if precision > 0
        else math.inf,
        total_positive=total,
        limits_alarms=bool(precision > 0 or max_alarms < math.inf),
        gap=float(gap),
        tolerance=problem.tolerance / 4,
    )


def make_tables(
    grid: Grid, positives: Examples, negatives: Examples, deadline: Deadline
) -> tuple[Sides, Tables]:
    """Tables for these examples alone. Raises `OutOfTimeError` if the deadline passes first."""
    sides = Sides.of(grid, positives, negatives)
    n_positives, n_sides = len(positives), len(sides.sides)
    depths = np.array([side.depths for side in sides.sides], dtype=np.int32)
    depths = depths.reshape(n_sides, n_positives + len(negatives))
    top = np.array([side.top for side in sides.sides], dtype=np.int32)
    shares = _shares(depths[:, n_positives:], grid.weights[negatives], top)

    negative_slots, negative_weights = _arrange(depths[:, n_positives:], top, grid.weights[negatives])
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
    first_row = np.concatenate([[0], np.cumsum(top + 1, dtype=np.int64)])
    admitted = empty_sets(first_row[-1], n_words)
    words, masks = bits // WORD_BITS, np.uint64(1) << (bits % WORD_BITS).astype(np.uint64)
    for side in range(n_sides):
        deadline.check()
        rows = admitted[first_row[side] : first_row[side + 1]]
        # No bit is added twice, so adding is the same as OR, which NumPy scatters far more slowly.
        np.add.at(rows.reshape(-1), depths[side, slots[bits]].astype(np.int64) * n_words + words, masks)
        np.bitwise_or.accumulate(rows, axis=0, out=rows)
    everyone = empty_sets(n_words)
    np.add.at(everyone, words, masks)

    positive_depths = np.ascontiguousarray(depths[:, :n_positives].T)
    depth_shares = shares[np.arange(n_sides), positive_depths]
    greatest = by_word.max(axis=1)
    word_weights = np.where(by_word > 0, by_word, greatest[:, None]).min(axis=1)
    negative_words = slice(len(positive_slots) // WORD_BITS, None)
    gates = [position for position, side in enumerate(sides.sides) if side.kind != "level"]
    return sides, Tables(
        admitted=admitted.reshape(-1),
        first_word=first_row[:-1] * n_words,
        top=top,
        first_side=np.array([*gates, n_sides], dtype=np.int32),
        depths=positive_depths,
        shares=shares,
        depth_shares=np.ascontiguousarray(depth_shares.T),
        remoteness=_remoteness(admitted[:, negative_words], first_row[:-1], positive_depths, depth_shares),
        everyone=everyone,
        weights=weights,
        word_weights=word_weights,
        greatest_weights=greatest,
        positive_words=negative_words.start,
    )


def _shares(depths: Codes, weights: Floats, top: Codes) -> Shares:
    shares = np.ones((len(top), top.max(initial=0) + 1), dtype=np.float32)
    for side, row in enumerate(depths):
        shares[side] = np.cumsum(np.bincount(row, weights, shares.shape[1])) / weights.sum()
    return shares


def _padded(slots: Examples, multiple: int) -> Examples:
    return np.concatenate([slots, np.full(-len(slots) % multiple, _PADDING)])


def _arrange(depths: Codes, top: Codes, weights: Floats) -> tuple[Examples, Floats]:
    """Give each negative its bits, so that a word holds near-equal weights and a block holds neighbours.

    Bounds price a word at its least weight, and skip the blocks that lie outside a box.
    """
    # Merged duplicates are split again, so that their words stay even.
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
    parts = [_by_neighbourhood(negatives[classes == kind], depths, top) for kind in np.unique(classes)]
    slots = _padded(np.concatenate([_padded(part, WORD_BITS) for part in parts]), BLOCK_BITS)
    return slots, np.where(slots == _PADDING, 0.0, weights[slots])


def _by_neighbourhood(negatives: Examples, depths: Codes, top: Codes) -> Examples:
    """The order of a k-d tree's leaves, each one block long."""
    if len(negatives) <= BLOCK_BITS or not len(depths):
        return negatives
    sample = depths[:, negatives[:: max(1, len(negatives) // 256)]]
    widest = np.argmax(sample.std(axis=1) / top)
    ordered = negatives[np.argsort(depths[widest, negatives], kind="stable")]
    half = max(1, round(len(ordered) / 2 / BLOCK_BITS)) * BLOCK_BITS
    return np.concatenate([_by_neighbourhood(part, depths, top) for part in (ordered[:half], ordered[half:])])


def _remoteness(admitted: Bits, first_row: Integers, depths: Codes, depth_shares: Shares) -> Floats:
    """How many negatives lie between each positive and some of the others. Distance breaks ties."""
    admitted = np.ascontiguousarray(
        admitted[:, :: math.ceil(depths.size * admitted.shape[1] / _SAMPLED_WORDS) or 1]
    )
    between = np.zeros(len(depths))
    for other in range(0, len(depths), math.ceil(len(depths) / _REFERENCE_POSITIVES)):
        hulls = np.full((len(depths), admitted.shape[1]), ~np.uint64(0))
        for rows in (first_row + np.maximum(depths, depths[other])).T:
            hulls &= admitted[rows]
        between += np.bitwise_count(hulls).sum(axis=1) + np.maximum(depth_shares, depth_shares[other]).sum(
            axis=1
        )
    return between / (between.max() + 1)
