"""Keeping the tables within a fixed amount of memory.

If not all examples fit, the search runs on some of them. Leaving examples out can only lower a model's
loss and ease its requirements, so every bound found that way holds for the whole problem.
"""

from __future__ import annotations

import numpy as np

from boxopt.boxes import Boxes
from boxopt.exact.native.by_positives.faces import Examples
from boxopt.geometry.grid import Grid
from boxopt.runtime.jit import WORD_BITS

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
                distance += ~cells.allowed[box, grid.cells_of(feature)][codes]
            else:
                beyond = np.maximum(cells.lower[box, feature] - codes, codes - cells.upper[box, feature])
                distance += np.maximum(beyond, 0) / grid.n_cells[feature]
        np.minimum(nearest, distance, out=nearest)
    return nearest
