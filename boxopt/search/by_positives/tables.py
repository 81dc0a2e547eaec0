"""The search's tables: for each face and extent a bitset, within a fixed amount of memory.

Every example has a rank on every face, and a box contains the example if no rank exceeds the extent. So the
hull of some examples is the maximum of their ranks. At its maximum extent a face admits everything and is
open. A missing value has that rank.

Faces come in groups, which are opened or closed together. The first face of a group, its lead, says which. A
lower or upper face of a number is a group of one. A category has a lead face of kind "other", for missing
values and levels with no positive, and then one face with extent 0 or 1 for each remaining level. Each
level that may be excluded is a group of one, which excludes it at extent 0.

If not all examples fit, the search runs on some of them. Leaving examples out can only lower a model's
loss and ease its requirements, so every bound found that way holds for the whole problem.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes
from boxopt.features import Flags, Floats
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import BLOCK_BITS, WORD_BITS, aligned_zeros
from boxopt.search.by_positives.nodes import Fractions, Tables
from boxopt.search.grid import MISSING, Codes, Grid

Examples = NDArray[np.intp]


class Face(NamedTuple):
    feature: int
    kind: Literal["lower", "upper", "other", "level", "exclusion"]
    cells: Codes  # a numeric face's cell at each extent below the maximum; a level's one cell
    ranks: Codes | Flags  # of the chosen examples

    @property
    def max_extent(self) -> int:
        return len(self.cells) if self.kind in ("lower", "upper") else 1


def _faces(grid: Grid, positives: Examples, negatives: Examples) -> list[Face]:
    """The faces for these examples. Ranks are listed for `positives`, and then for `negatives`."""
    examples, faces = np.concatenate([positives, negatives]), list[Face]()
    for feature in range(grid.n_features):
        make = _category_faces if grid.is_category[feature] else _numeric_faces
        if grid.is_negated[feature]:
            make = _exclusion_faces
        faces += make(grid, feature, grid.codes[feature, examples], len(positives))
    return [face for face in faces if face.max_extent]


def _to_boxes(grid: Grid, faces: list[Face], extents: Codes) -> Boxes:
    """The model with these extents, of shape (n_boxes, n_faces)."""
    cells = grid.unused_boxes(len(extents))
    cells.used[:] = True
    for (box, position), extent in np.ndenumerate(extents):
        face = faces[position]
        if face.kind == "level":
            cells.named[box, grid.first_cell[face.feature] + face.cells[0]] = extent
        elif extent < face.max_extent and face.kind == "exclusion":
            cells.lower[box, face.feature] = 0
            cells.named[box, grid.first_cell[face.feature] + face.cells[0]] = True
        elif extent < face.max_extent:
            ends = cells.upper if face.kind == "upper" else cells.lower
            ends[box, face.feature] = 0 if face.kind == "other" else face.cells[extent]
    return grid.to_boxes(cells)


def _numeric_faces(grid: Grid, feature: int, codes: Codes, n_positives: int) -> Iterator[Face]:
    n_cells, column = int(grid.n_cells[feature]), grid.columns[feature]
    if column.may_have_lower:
        distances = np.where(codes == MISSING, n_cells, n_cells - 1 - codes)
        breakpoints, ranks = _breakpoints(distances, n_cells, n_positives)
        yield Face(feature, "lower", n_cells - 1 - breakpoints, ranks)
    if column.may_have_upper:
        distances = np.where(codes == MISSING, n_cells, codes)
        yield Face(feature, "upper", *_breakpoints(distances, n_cells, n_positives))


def _breakpoints(distances: Codes, farthest: int, n_positives: int) -> tuple[Codes, Codes]:
    """The positions that a closed face may take, and the number of the first that admits each example.

    A face lies at a positive, and only if moving on to the next one, or opening, would admit a negative.
    """
    breakpoints = np.unique(np.append(distances[:n_positives], farthest))
    has_negative = np.zeros(len(breakpoints), dtype=bool)
    has_negative[np.searchsorted(breakpoints, distances[n_positives:])] = True
    breakpoints = breakpoints[:-1][has_negative[1:]]
    return breakpoints.astype(np.int32), np.searchsorted(breakpoints, distances).astype(np.int32)


def _category_faces(grid: Grid, feature: int, codes: Codes, n_positives: int) -> Iterator[Face]:
    is_missing = codes == MISSING
    cells = np.unique(codes[:n_positives][~is_missing[:n_positives]])
    if len(cells):
        yield Face(feature, "other", cells[:0], ~np.isin(codes, cells))
        yield from (Face(feature, "level", cell, (codes == cell) | is_missing) for cell in cells[:, None])


def _exclusion_faces(grid: Grid, feature: int, codes: Codes, n_positives: int) -> Iterator[Face]:
    # Where conditions are free, a set of levels says as much.
    for cell in range(grid.n_cells[feature] - 1 if grid.evaluator.counts_conditions else 0):
        is_out = (codes == cell) | (codes == MISSING)
        if is_out[n_positives:].any() and not is_out[:n_positives].all():
            yield Face(feature, "exclusion", np.array([cell]), is_out)


_PADDING = -1
_MAX_COPIES = 4
_WEIGHT_CLASS_RATIO = 1.2
_MAX_WEIGHT_CLASSES = 24
_REFERENCE_POSITIVES = 16


def make_tables(
    grid: Grid, positives: Examples, negatives: Examples, gap: float, deadline: Deadline
) -> tuple[Tables, Callable[[Codes], Boxes]]:
    """Tables for these examples alone, and what turns extents into a model. May raise `OutOfTimeError`."""
    faces = _faces(grid, positives, negatives)
    problem, evaluator, n_positives, n_faces = grid.problem, grid.evaluator, len(positives), len(faces)
    ranks = np.array([face.ranks for face in faces], dtype=np.int32)
    ranks = ranks.reshape(n_faces, n_positives + len(negatives))
    max_extent = np.array([face.max_extent for face in faces], dtype=np.int32)
    negative_ranks, negative_weights = ranks[:, n_positives:], grid.weights[negatives]
    negative_cdf = np.ones((n_faces, max_extent.max(initial=0) + 1), dtype=np.float32)
    for cdf, row in zip(negative_cdf, negative_ranks, strict=True):
        cdf[:] = np.cumsum(np.bincount(row, negative_weights, len(cdf))) / negative_weights.sum()

    negative_slots, bit_weights = _assign_bits(negative_ranks, max_extent, negative_weights)
    positive_slots = _padded(np.arange(n_positives), BLOCK_BITS)
    negative_slots[negative_slots != _PADDING] += n_positives
    slots = np.concatenate([positive_slots, negative_slots])
    bits = np.flatnonzero(slots != _PADDING)
    weights = np.zeros(len(slots))
    weights[:n_positives] = grid.weights[positives]
    weights[len(positive_slots) :] = problem.negative_weight * bit_weights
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
    group_starts = [position for position, face in enumerate(faces) if face.kind != "level"]
    rivals = grid.columns.rivals[[faces[lead].feature for lead in group_starts]]
    limits = evaluator.count_limits.rows / (1, problem.negative_weight, 1)
    return Tables(
        admitted=admitted.reshape(-1),
        first_word=first_row[:-1] * n_words,
        max_extent=max_extent,
        group_start=np.array([*group_starts, n_faces], dtype=np.int32),
        rivals=rivals if rivals.max(initial=0) > 0 else rivals[:0],
        ranks=positive_ranks,
        negative_cdf=negative_cdf,
        cdf_at_positives=np.ascontiguousarray(cdf_at_positives.T),
        isolation=_isolation(cdf_at_positives),
        all_examples=all_examples,
        weights=weights,
        min_weights=min_weights,
        max_weights=max_weights,
        positive_words=len(positive_slots) // WORD_BITS,
        box_cost=problem.box_cost,
        condition_cost=problem.condition_cost,
        max_conditions=2**30 if evaluator.max_conditions is None else evaluator.max_conditions,
        counts_conditions=evaluator.counts_conditions,
        limits=limits,
        max_missed=min((limit / per_miss for per_miss, _, limit in limits if per_miss), default=math.inf),
        gap=gap,
        tolerance=problem.tolerance / 4,
    ), partial(_to_boxes, grid, faces)


def _padded(slots: Examples, multiple: int) -> Examples:
    return np.concatenate([slots, np.full(-len(slots) % multiple, _PADDING)])


def _assign_bits(ranks: Codes, max_extent: Codes, weights: Floats) -> tuple[Examples, Floats]:
    """Give each negative its bits, so that a word holds near-equal weights and a block holds neighbours.

    The bounds count each bit of a word at the word's minimum weight, and skip blocks that lie outside a box.
    """
    # Merged duplicates are split again, so that the weights in a word stay equal.
    multiples = weights / weights.min()
    is_split = (multiples == np.round(multiples)) & (multiples <= _MAX_COPIES)
    copies = np.where(is_split, multiples, 1).astype(int)
    if copies.sum() > 2 * len(copies) + BLOCK_BITS:
        copies[:] = 1
    negatives, weights = np.repeat(np.arange(len(weights)), copies), weights / copies
    spread = np.log(weights[negatives] / weights.min())
    class_width = max(math.log(_WEIGHT_CLASS_RATIO), spread.max() / (_MAX_WEIGHT_CLASSES - 1))
    classes = (spread / class_width).astype(int)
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


def _isolation(cdf_at_positives: Fractions) -> Floats:
    """How large the hull is of each positive and each of a few others, in shares of the negatives."""
    others = cdf_at_positives[:: math.ceil(len(cdf_at_positives) / _REFERENCE_POSITIVES)]
    sizes = np.sum([np.maximum(cdf_at_positives, each).sum(axis=1, dtype=float) for each in others], axis=0)
    return sizes / (sizes.max() + 1)


# In words of 8 bytes.
_MAX_TABLE_WORDS = 24_000_000
_MAX_INDUCED_WORDS = 12_000_000
_MAX_RANKS = 24_000_000
_SHRINK_FACTOR = 0.8
_NEGATIVES_PER_POSITIVE = 4


def fits_in_memory(grid: Grid, n_boxes: int) -> bool:
    return _fits(grid, n_boxes, grid.n_positives, grid.n_examples - grid.n_positives)


def choose_examples(grid: Grid, n_boxes: int, model: Boxes | None, seed: int) -> tuple[Examples, Examples]:
    """The positives and negatives to search on: all of them, or else those that matter most to `model`."""
    positives, negatives = np.arange(grid.n_positives), np.arange(grid.n_positives, grid.n_examples)
    n_positives, n_negatives = len(positives), len(negatives)
    while n_positives * n_negatives > 1 and not _fits(grid, n_boxes, n_positives, n_negatives):
        if n_negatives > _NEGATIVES_PER_POSITIVE * n_positives or n_positives == 1:
            n_negatives = int(_SHRINK_FACTOR * n_negatives)
        else:
            n_positives = int(_SHRINK_FACTOR * n_positives)
    random = np.random.default_rng(seed)
    if n_positives < len(positives):
        positives = np.sort(random.choice(positives, n_positives, replace=False))
    if n_negatives < len(negatives):
        # Half are those nearest the model, which decide its faces. The rest are random, for other models.
        priority = random.random(len(negatives))
        if model is not None and model.n_boxes:
            distances = _distances(grid, model)[negatives] + 1e-9 * priority
            priority[np.argpartition(distances, n_negatives // 2)[: n_negatives // 2]] = -1
        negatives = np.sort(negatives[np.argpartition(priority, n_negatives)[:n_negatives]])
    return positives, negatives


def _fits(grid: Grid, n_boxes: int, n_positives: int, n_negatives: int) -> bool:
    breakpoints = np.minimum(grid.n_cells.astype(np.int64), n_positives) + 1
    breakpoints[grid.is_negated] = grid.n_cells[grid.is_negated] * grid.evaluator.counts_conditions
    n_faces = int(np.where(grid.is_category, breakpoints, 2).sum())
    return (
        2 * int(breakpoints.sum()) * (n_positives + n_negatives) / WORD_BITS <= _MAX_TABLE_WORDS
        and n_boxes * n_positives * n_negatives / WORD_BITS <= _MAX_INDUCED_WORDS
        and n_faces * (_NEGATIVES_PER_POSITIVE * n_positives + n_negatives) <= _MAX_RANKS
    )


def _distances(grid: Grid, model: Boxes) -> np.ndarray:
    """How far each example lies outside the nearest box, in shares of each feature's cells."""
    cells = grid.from_boxes(model, model.n_boxes)
    nearest = np.full(grid.n_examples, np.inf)
    for box in np.flatnonzero(cells.used).tolist():
        distance = np.zeros(grid.n_examples)
        for feature in grid.closed_features(cells, box):
            codes = grid.codes[feature]
            if grid.is_category[feature]:
                distance += ~grid.admitted_cells(cells, box, feature)[codes]
            else:
                beyond = np.maximum(cells.lower[box, feature] - codes, codes - cells.upper[box, feature])
                distance += np.maximum(beyond, 0) / grid.n_cells[feature]
        np.minimum(nearest, distance, out=nearest)
    return nearest
