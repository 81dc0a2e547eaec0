"""How the default fit's floors, probabilities and cautions hold on new rows of the eight real tables.

floors: the precision and recall over all held-out rows, under a floor on precision.
rates: the mean probability and the Brier score on those rows, beside the base rate's.
chance: the fits on 5,000 rows that are empty or say "no better than chance", with shuffled and true labels.
intervals: the share of 95% intervals, from fits on a part of a table, that hold the figure on the other rows.
"""

from __future__ import annotations

import argparse
import time
import tomllib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

import boxopt

# Each table's floor, and the held-out recall of a fit that meets it only on the training rows.
FLOORS = {
    "hmeq": (0.85, 0.574),
    "stroke": (0.25, 0.418),
    "shoppers": (0.75, 0.582),
    "claims": (0.2, 0.491),
    "htru2": (0.95, 0.822),
    "taiwan": (0.7, 0.332),
    "bank": (0.6, 0.272),
    "credit": (0.55, 0.231),
}
CUT_ROWS = 5000
PARTS = (5, 10, 20)
MEASURES = ("recall", "precision", "share_flagged", "lift")


def fitted(X: pd.DataFrame, y: Any, **settings: Any) -> boxopt.SparseBoxesClassifier:
    with warnings.catch_warnings(action="ignore"):
        return boxopt.SparseBoxesClassifier(**settings).fit(X, y)


def held_out(X: pd.DataFrame, y: Any, seed: int, **settings: Any) -> Iterator[tuple[Any, Any]]:
    """Each fold's model, and its held-out rows."""
    for training, test in StratifiedKFold(3, shuffle=True, random_state=seed).split(X, y):
        yield fitted(X.iloc[training], y[training], **settings), test


def floors(X: pd.DataFrame, y: Any, name: str, asked: argparse.Namespace) -> dict[str, Any]:
    floor, reference = FLOORS[name]
    flagged, n_cautions, began = np.zeros(len(y), dtype=bool), 0, time.perf_counter()
    for model, test in held_out(X, y, asked.seed, min_precision=floor):
        flagged[test] = model.predict(X.iloc[test])
        n_cautions += any("out of reach" in caution for caution in model.boxes_.cautions)
    return {
        "floor": floor,
        "precision": y[flagged].mean(),
        "recall": flagged[y].mean(),
        "of reference": flagged[y].mean() / reference,
        "folds out of reach": n_cautions,
        "seconds a fit": (time.perf_counter() - began) / 3,
    }


def rates(X: pd.DataFrame, y: Any, _: str, asked: argparse.Namespace) -> dict[str, Any]:
    rate = np.zeros(len(y))
    for model, test in held_out(X, y, asked.seed):
        rate[test] = model.predict_proba(X.iloc[test])[:, 1]
    brier = np.mean((rate - y) ** 2)
    return {"base rate": y.mean(), "mean": rate.mean(), "Brier": brier, "base rate's": y.var()}


def chance(X: pd.DataFrame, y: Any, _: str, asked: argparse.Namespace) -> dict[str, Any]:
    found = {"fits": asked.shuffles, "shuffled": 0, "true": 0}
    for seed in range(asked.seed, asked.seed + asked.shuffles):
        rng = np.random.default_rng(seed)
        rows = np.sort(rng.permutation(len(y))[:CUT_ROWS])
        for name, labels in (("shuffled", rng.permutation(y[rows])), ("true", y[rows])):
            boxes = fitted(X.iloc[rows], labels).boxes_
            found[name] += not boxes.n_boxes or "no better than chance" in "".join(boxes.cautions)
    return found


def intervals(X: pd.DataFrame, y: Any, _: str, asked: argparse.Namespace) -> dict[str, Any]:
    covers = defaultdict(list)
    for seed in range(asked.seed, asked.seed + asked.shuffles):
        rows, n_rows = np.random.default_rng(seed).permutation(len(y)), len(y) // PARTS[seed % len(PARTS)]
        training, rest = (X.iloc[rows[:n_rows]], y[rows[:n_rows]]), (X.iloc[rows[n_rows:]], y[rows[n_rows:]])
        problem = boxopt.Problem(*training, condition_cost="auto", condition_types="all")
        result = boxopt.solve(problem, boxes=5, time_limit="auto")
        plain, later = boxopt.validate(problem, result), boxopt.evaluate(result.boxes, *rest)
        pairs = [(name, plain.interval(name), getattr(later, name)) for name in MEASURES]
        ranked = fitted(*training, tiers=6)
        tiers = zip(ranked.held_out_.tiers, boxopt.evaluate(ranked.boxes_, *rest).tiers, strict=True)
        for name, ours, theirs in pairs + [("tier's rate", a.precision, b.precision) for a, b in tiers]:
            if ours.value is not None and theirs.value is not None:
                covers[name].append(ours.low <= theirs.value <= ours.high)
    return {name: np.mean(each) for name, each in covers.items()}


def main() -> None:
    measures = {"floors": floors, "rates": rates, "chance": chance, "intervals": intervals}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shuffles", type=int, default=20)
    asked = parser.parse_args()

    rows = {}
    for entry in tomllib.loads(Path(__file__).with_name("real.toml").read_text())["data"]:
        source, name = asked.data_dir / entry["source"], entry["name"]
        table = boxopt.read_table(source, target=entry["target"], drop=entry.get("drop"))
        y = (table.y == table.positive).to_numpy()
        rows[name] = measures[asked.measure](table.X, y, name, asked)
    print(pd.DataFrame.from_dict(rows, orient="index").round(4).to_string())


if __name__ == "__main__":
    main()
