"""Grouping each face's thresholds into bins of about equal weight, whose ends have stored sets."""

from __future__ import annotations

import numpy as np

from boxopt.bitsets.arrays import Indices
from boxopt.bitsets.faces import Thresholds

_QUANTILES_PER_BIN = 3


class Bins:
    """The bins of all the faces, as the fields of `Sets` describe them."""

    def __init__(self, faces: list[Thresholds], n_bins: int) -> None:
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
        self.stored = _indices(np.union1d(firsts, lasts))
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
