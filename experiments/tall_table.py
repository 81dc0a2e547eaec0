"""Time, memory and quality on a tall table with rare positives.

The labels come from three planted boxes, with some noise. The model found is compared with those boxes on
the training rows and on as many new ones. With `--csv`, the table is only written, for timing commands on it.
"""

from __future__ import annotations

import argparse
import resource
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import boxopt

N_FEATURES = 30
N_PLANTED = 3
FEATURES_A_BOX = 3
# Of the rows in a box, the share that is positive; of the positives, the share outside every box.
HIT_RATE, STRAY_SHARE = 0.8, 0.1


def planted_bounds(positive_share: float) -> tuple[np.ndarray, np.ndarray]:
    volume = positive_share * (1 - STRAY_SHARE) / HIT_RATE / N_PLANTED
    width = volume ** (1 / FEATURES_A_BOX)
    lower = np.full((N_PLANTED, N_FEATURES), -np.inf)
    upper = -lower
    for box in range(N_PLANTED):
        features = slice(box * FEATURES_A_BOX, (box + 1) * FEATURES_A_BOX)
        lower[box, features] = np.linspace(0.1, 0.9 - width, FEATURES_A_BOX)
        upper[box, features] = lower[box, features] + width
    return lower, upper


def make_table(n_rows: int, positive_share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    X = random.random((n_rows, N_FEATURES))
    inside = np.zeros(n_rows, dtype=bool)
    for lower, upper in zip(*planted_bounds(positive_share), strict=True):
        inside |= ((lower <= X) & (upper >= X)).all(axis=1)
    return X, (random.random(n_rows) < np.where(inside, HIT_RATE, positive_share * STRAY_SHARE)).astype(int)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--positive-share", type=float, default=0.002)
    parser.add_argument("--boxes", type=int, help="by default, Fast Boxes chooses")
    parser.add_argument("--condition-cost", choices=["0", "auto"], default="0")
    parser.add_argument("--time-limit", type=float, default=60)
    parser.add_argument("--csv", type=Path)
    asked = parser.parse_args()

    X, y = make_table(asked.rows, asked.positive_share, seed=0)
    if asked.csv:
        pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(asked.csv, index=False)
        return
    problem = boxopt.Problem(X, y, condition_cost="auto" if asked.condition_cost == "auto" else 0)
    result = boxopt.solve(problem, asked.boxes or "auto", time_limit=asked.time_limit)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    stages = {point.stage: round(point.seconds, 1) for point in reversed(result.trajectory)}
    print(f"{result.status} in {result.seconds:.1f} s and {peak_bytes / 1e9:.2f} GB")
    print(f"loss bound {result.loss_bound:.1f}; stages began at {dict(reversed(stages.items()))}")

    assert result.boxes is not None
    new_rows = boxopt.Problem(*make_table(asked.rows, asked.positive_share, seed=1))
    planted = problem.boxes_from_bounds(*planted_bounds(asked.positive_share))
    for name, boxes in (("found", result.boxes), ("planted", planted)):
        print(
            f"{name}: {boxes.n_boxes} boxes, {boxes.n_conditions} conditions, "
            f"loss {problem.score(boxes).loss:.1f}, "
            f"balanced accuracy on new rows {new_rows.score(boxes).balanced_accuracy:.4f}"
        )


if __name__ == "__main__":
    main()
