"""The time of `SparseBoxesClassifier.fit` beside gradient boosting, on each real table, with all cores.

Boosting gets its text one-hot encoded beforehand, outside its time. Each time is the least of the repeats.
"""

from __future__ import annotations

import argparse
import statistics
import timeit
import tomllib
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import boxopt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds the tables of real.toml")
    parser.add_argument("--time-limit", type=float, help="by default, the fit stops by itself")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sets", nargs="+")
    asked = parser.parse_args()

    ours = (
        boxopt.SparseBoxesClassifier()
        .fit([[0], [1]], [0, 1])
        .set_params(time_limit=asked.time_limit or "auto")
    )
    boosting = HistGradientBoostingClassifier(max_depth=4, learning_rate=0.05, max_iter=200, random_state=0)
    ratios = []
    for data in tomllib.loads(Path(__file__).with_name("real.toml").read_text())["data"]:
        if asked.sets and data["name"] not in asked.sets:
            continue
        table = boxopt.read_table(
            asked.data_dir / data["source"], target=data["target"], drop=data.get("drop", ())
        )
        X, y = table.X, table.y
        fits = partial(ours.fit, X, y), partial(boosting.fit, pd.get_dummies(X).to_numpy(dtype=float), y)
        seconds, others = (min(timeit.repeat(fit, number=1, repeat=asked.repeats)) for fit in fits)
        ratios.append(seconds / others)
        print(
            f"{data['name']:9} {seconds:5.2f} s, boosting {others:5.2f} s; loss {ours.result_.loss:8.2f} "
            f"with {ours.boxes_.n_conditions} conditions, proved up to {ours.result_.proved_conditions}",
            flush=True,
        )
    print(f"{statistics.geometric_mean(ratios):.2f} times as long as boosting, as a geometric mean")


if __name__ == "__main__":
    main()
