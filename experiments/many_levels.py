"""The default fit on text columns of 100 levels, with `x > 1 and t0 is one of 20 levels` planted in them."""

from __future__ import annotations

import argparse
import resource
import time

import numpy as np
import pandas as pd

import boxopt

NOISE = 0.002


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--columns", type=int, default=20)
    asked = parser.parse_args()

    rng, levels = np.random.default_rng(0), np.array([f"level {n}" for n in range(100)], dtype=object)
    text = {f"t{j}": levels[rng.integers(100, size=asked.rows)] for j in range(asked.columns)}
    X = pd.DataFrame({"x": rng.normal(size=asked.rows), **text})
    del text
    y = ((X["x"] > 1) & X["t0"].isin(levels[:20])) ^ (rng.random(asked.rows) < NOISE)

    # The first fit loads the compiled search.
    model = boxopt.SparseBoxesClassifier().fit([[0], [1]], [0, 1])
    began = time.monotonic()
    model.fit(X, y)
    seconds, peak = time.monotonic() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{model.boxes_}\n{seconds:.1f} s, peak memory {peak:.2f} GB")


if __name__ == "__main__":
    main()
