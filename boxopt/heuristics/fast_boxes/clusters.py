"""Group the positives with k-means."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from boxopt.features import Floats
from boxopt.heuristics.fast_boxes.rows import Positions, Rows

_RESTARTS = 3
# Only the levels commonest among the positives get a coordinate.
_MAX_LEVELS = 12
# Rounding hides the noise of a change of scale, which would otherwise break ties differently.
_DECIMALS = 6
# KMeans limits the whole process's BLAS and then restores it, so two at once would leave it at one thread.
_KMEANS_LOCK = threading.Lock()


def load_kmeans() -> Any:
    """It takes a second to import, so the default `fit` goes without, and others call this before a clock."""
    from sklearn.cluster import KMeans

    return KMeans


def fit_clusters(sample: Rows, n_clusters: int, seed: int) -> Callable[[Rows], Positions]:
    """A function that gives each row's cluster, numbered from 0, or −1 if the row is not a positive.

    There are fewer clusters than asked for if the sample has too few distinct positives.
    """
    embed = _embedding(sample)
    positives = sample.positives
    points = embed(sample.X[positives], sample.numbers(positives))
    centres = _centres(points, sample.weights[positives], n_clusters, seed)
    centres = centres[np.unique(_nearest(points, centres))]

    def assign(rows: Rows) -> Positions:
        cluster = np.full(len(rows.y), -1, dtype=np.intp)
        for block, numbers in rows.blocks(rows.positives):
            cluster[block] = _nearest(embed(rows.X[block], numbers), centres)
        return cluster

    return assign


def _nearest(points: Floats, centres: Floats) -> Positions:
    return np.argmin([np.square(points - centre).sum(axis=1) for centre in centres], axis=0)


def _embedding(sample: Rows) -> Callable[[Floats, Floats], Floats]:
    """A function that gives rows their coordinates for k-means.

    Numbers are standardised over all rows, a missing one lies at the mean, and a level is 0 or 1. Two levels
    are then √2 apart, as two standardised numbers are in root mean square.
    """
    scaled = sample.scale.scaled(sample.numbers())
    shares = np.where(np.isnan(scaled), 0, sample.weights)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(np.float64).tiny)
    mean = np.nansum(scaled * shares, axis=1, keepdims=True)
    spread = np.sqrt(np.nansum(np.square(scaled - mean) * shares, axis=1, keepdims=True))
    spread[spread < 1e-12] = 1
    levels = {feature: _commonest_levels(sample, feature) for feature in sample.categories}

    def embed(X: Floats, numbers: Floats) -> Floats:
        standardised = np.nan_to_num((sample.scale.scaled(numbers) - mean) / spread).T
        indicators = [X[:, [feature]] == common for feature, common in levels.items()]
        return np.hstack([standardised, *indicators]).round(_DECIMALS)

    return embed


def _commonest_levels(sample: Rows, feature: int) -> Positions:
    known = sample.y & ~np.isnan(sample.X[:, feature])
    totals = np.bincount(sample.X[known, feature].astype(np.intp), sample.weights[known])
    return np.argsort(-totals, kind="stable")[:_MAX_LEVELS]


def _centres(points: Floats, weights: Floats, n_clusters: int, seed: int) -> Floats:
    if n_clusters == 1 or points.shape[1] == 0:
        return points[:1]
    distinct = list({point.tobytes(): point for point in points + 0.0}.values())
    if len(distinct) <= n_clusters:
        return np.array(distinct)
    means = load_kmeans()(n_clusters, n_init=_RESTARTS, random_state=seed % 2**32)
    # On so few points threads cost more than they save, and their sums depend on timing.
    with _KMEANS_LOCK, _thread_pools().limit(limits=1, user_api="openmp"):
        return means.fit(points, sample_weight=weights / weights.mean()).cluster_centers_


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
