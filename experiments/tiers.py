"""`SparseBoxesClassifier(tiers=6)` on the real tables: its ranking, its intervals, and its time.

The folds are three, stratified and shuffled. A tier's interval agrees if it overlaps that of the rate which
the tier then has on the outer fold. Boosting gets its text one-hot encoded beforehand, outside its time.
"""

from __future__ import annotations

import argparse
import time
import tomllib
import warnings
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold

import boxopt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds the tables of real.toml")
    parser.add_argument("--seed", type=int, default=0, help="of the folds")
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--no-boosting", action="store_true")
    asked = parser.parse_args()

    warnings.simplefilter("ignore")
    ours = boxopt.SparseBoxesClassifier(tiers=6).fit([[0], [1], [2], [3]] * 9, [0, 0, 0, 1] * 9)
    boosting = HistGradientBoostingClassifier(max_depth=4, learning_rate=0.05, max_iter=200, random_state=0)
    rows = []
    for data in tomllib.loads(Path(__file__).with_name("real.toml").read_text())["data"]:
        if asked.sets and data["name"] not in asked.sets:
            continue
        table = boxopt.read_table(
            asked.data_dir / data["source"], target=data["target"], drop=data.get("drop", ())
        )
        X, y = table.X, table.y == table.y.value_counts().idxmin()
        dummies = pd.get_dummies(X).to_numpy(dtype=float)
        for train, test in StratifiedKFold(3, shuffle=True, random_state=asked.seed).split(X, y):
            row, began = {"table": data["name"]}, time.perf_counter()
            ours.fit(X.iloc[train], y.iloc[train])
            row["seconds"] = time.perf_counter() - began
            if not asked.no_boosting:
                boosting.fit(dummies[train], y.iloc[train])
                row["ratio"] = row["seconds"] / (time.perf_counter() - began - row["seconds"])
            outer = boxopt.evaluate(ours.boxes_, X.iloc[test], y.iloc[test]).tiers
            rates = [(a.precision, b.precision) for a, b in zip(ours.held_out_.tiers, outer, strict=True)]
            row["AP"] = average_precision_score(y.iloc[test], ours.predict_proba(X.iloc[test])[:, 1])
            row["mean rate"] = ours.predict_proba(X.iloc[test])[:, 1].mean() / y.mean()
            row["conditions"], row["tiers"] = ours.boxes_.n_conditions, len(rates)
            row["agree"] = sum(b.value is not None and a.low <= b.high and b.low <= a.high for a, b in rates)
            rows.append(row)
    runs = pd.DataFrame(rows)
    means = runs.groupby("table", sort=False).mean()
    print(pd.concat([means, means.mean().to_frame("mean").T]).round(4).to_string())
    print(f"{runs.agree.sum()} of {runs.tiers.sum()} intervals agree")


if __name__ == "__main__":
    main()
