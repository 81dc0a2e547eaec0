"""Keeping the tables within a fixed amount of memory.

If not all examples fit, the search runs on some of them. Leaving examples out can only lower a model's
loss and ease its requirements, so every bound found that way holds for the whole problem.
"""

from __future__ import annotations

import numpy as np

from boxopt.boxes import Boxes
from boxopt.exact.native.blocks import WORD_BITS
from boxopt.exact.native.sides import Examples
from boxopt.geometry.grid import Grid

# In words of 8 bytes.
_MAX_TABLE_WORDS = 24_000_000
_MAX_DRAG_WORDS = 12_000_000
_MAX_DEPTHS = 24_000_000
_MAX_WORDS_FOR_THREADS = 48_000_000
_SHRINKING = 0.8
_NEGATIVES_PER_POSITIVE = 4


def fits_whole(grid: Grid, n_boxes: int) -> bool:
    return _fits(grid, n_boxes, grid.n_positives, grid.n_examples - grid.n_positives)


def choose_examples(grid: Grid, n_boxes: int, model: Boxes | None, seed: int) -> tuple[Examples, Examples]:
    """The positives and negatives to search on: all of them, or else those that matter most to `model`."""
    positives, negatives = np.arange(grid.n_positives), np.arange(grid.n_positives, grid.n_examples)
    n_positives, n_negatives = len(positives), len(negatives)
    while n_positives * n_negatives > 1 and not _fits(grid, n_boxes, n_positives, n_negatives):
        if n_negatives > _NEGATIVES_PER_POSITIVE * n_positives or n_positives == 1:
            n_negatives = int(_SHRINKING * n_negatives)
        else:
            n_positives = int(_SHRINKING * n_positives)
    random = np.random.default_rng(seed)
    if n_positives < len(positives):
        positives = np.sort(random.choice(positives, n_positives, replace=False))
    if n_negatives < len(negatives):
        # Half stand nearest the model, which they pin down. The rest guard against unlike models.
        priority = random.random(len(negatives))
        if model is not None and model.n_boxes:
            distances = _distances(grid, model)[negatives] + 1e-9 * priority
            priority[np.argpartition(distances, n_negatives // 2)[: n_negatives // 2]] = -1
        negatives = np.sort(negatives[np.argpartition(priority, n_negatives)[:n_negatives]])
    return positives, negatives


def affordable_threads(threads: int, words_each: float) -> int:
    """Each thread has arrays of its own, so on a tall table many cores would take gigabytes."""
    return max(1, min(threads, int(_MAX_WORDS_FOR_THREADS / max(words_each, 1))))


def _fits(grid: Grid, n_boxes: int, n_positives: int, n_negatives: int) -> bool:
    stops = np.minimum(grid.n_cells.astype(np.int64), n_positives) + 1
    n_sides = int(np.where(grid.is_category, stops, 2).sum())
    return (
        2 * int(stops.sum()) * (n_positives + n_negatives) / WORD_BITS <= _MAX_TABLE_WORDS
        and n_boxes * n_positives * n_negatives / WORD_BITS <= _MAX_DRAG_WORDS
        and n_sides * (_NEGATIVES_PER_POSITIVE * n_positives + n_negatives) <= _MAX_DEPTHS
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
                distance += ~cells.allowed[box, grid.cells_of(feature)][codes]
            else:
                beyond = np.maximum(cells.lower[box, feature] - codes, codes - cells.upper[box, feature])
                distance += np.maximum(beyond, 0) / grid.n_cells[feature]
        np.minimum(nearest, distance, out=nearest)
    return nearest
