"""Fast Boxes on a tall table: time against CART, peak memory, and growth with the rows.

    python experiments/fast_boxes_speed.py [--rows N] [--features N] [--positives SHARE ...]

Each measurement runs in a fresh process, so that its peak memory is its own. Needs Linux or macOS.
Exits with 1 if a target is missed; the targets are meant for the default size.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table

N_BOXES = 5
TARGETS = {"Time / CART's": 0.25, "Peak memory / data": 3, "Time / a tenth's": 12}


class Measurement(NamedTuple):
    seconds: float
    peak_over_data: float
    balanced_accuracy: float


def make_table(n_rows: int, n_features: int, positives: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal noise, in which each positive belongs to one of five tight groups on three features."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features))
    y = rng.random(n_rows) < positives
    for group, rows in enumerate(np.array_split(np.flatnonzero(y), N_BOXES)):
        cells = np.ix_(rows, (3 * group + np.arange(3)) % n_features)
        X[cells] = 2.5 + 0.3 * X[cells]
    return X, y


def make_classifier(method: str) -> Any:
    if method == "cart":
        from sklearn.tree import DecisionTreeClassifier

        return DecisionTreeClassifier(max_leaf_nodes=8, class_weight="balanced", random_state=0)
    from boxopt import FastBoxesClassifier

    return FastBoxesClassifier(n_boxes=N_BOXES)


def measure(method: str, n_rows: int, n_features: int, positives: float) -> Measurement:
    X, y = make_table(n_rows, n_features, positives, seed=0)
    classifier = make_classifier(method)
    began = time.perf_counter()
    classifier.fit(X, y)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    new_X, new_y = make_table(100_000, n_features, positives, seed=1)
    flagged = classifier.predict(new_X)
    return Measurement(seconds, peak / X.nbytes, (flagged[new_y].mean() + 1 - flagged[~new_y].mean()) / 2)


def measure_alone(*arguments: Any) -> Measurement:
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=30)
    parser.add_argument("--positives", type=float, nargs="+", default=[0.002, 0.1], metavar="SHARE")
    options = parser.parse_args()

    table = Table(
        "Share",
        "Fast Boxes (s)",
        "CART (s)",
        *(f"{name} (≤ {most})" for name, most in TARGETS.items()),
        "Held-out balanced accuracy (CART's)",
        title=f"{options.rows:,} rows, {options.features} features, {N_BOXES} boxes",
    )
    missed = False
    for share in options.positives:
        fast = measure_alone("fast", options.rows, options.features, share)
        tenth = measure_alone("fast", options.rows // 10, options.features, share)
        cart = measure_alone("cart", options.rows, options.features, share)
        ratios = (fast.seconds / cart.seconds, fast.peak_over_data, fast.seconds / tenth.seconds)
        missed |= any(ratio > most for ratio, most in zip(ratios, TARGETS.values(), strict=True))
        figures = (f"{figure:.2f}" for figure in (fast.seconds, cart.seconds, *ratios))
        table.add_row(
            f"{share:.1%}", *figures, f"{fast.balanced_accuracy:.3f} ({cart.balanced_accuracy:.3f})"
        )
    Console().print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
