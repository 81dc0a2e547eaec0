"""Held-out balanced accuracy and size of SparseBoxesClassifier, under five seeded stratified folds.

Each NAME.csv in the data folder has numeric columns and a last column of labels, in which 1 is rare.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold

from boxopt import SparseBoxesClassifier, Status

SETS = (
    "abalone9-18",
    "ai4i2020",
    "ecoli-0_vs_1",
    "ecoli3",
    "glass0",
    "glass1",
    "haberman",
    "iris0",
    "mammography",
    "page-blocks0",
    "vehicle2",
    "wisconsin",
    "yeast1",
    "yeast4",
    "yeast6",
)


def measure(path: Path, classifier: SparseBoxesClassifier) -> np.ndarray:
    """The means over the folds of balanced accuracy, conditions, boxes and being proved optimal."""
    table = pd.read_csv(path)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    figures = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        boxes = classifier.fit(X.iloc[train], y.iloc[train]).boxes_
        accuracy = balanced_accuracy_score(y.iloc[test], classifier.predict(X.iloc[test]))
        is_proved = classifier.result_.status is Status.OPTIMAL
        figures.append((accuracy, boxes.n_conditions, boxes.n_boxes, is_proved))
    return np.mean(figures, axis=0)


def print_row(name: str, figures: np.ndarray) -> None:
    print("| {} | {:.4f} | {:.2f} | {:.2f} | {:.0%} |".format(name, *figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=SETS, metavar="NAME")
    parser.add_argument("--time-limit", type=float, default=SparseBoxesClassifier().time_limit, metavar="S")
    parser.add_argument("--threads", type=int, metavar="N")
    asked = parser.parse_args()
    classifier = SparseBoxesClassifier(time_limit=asked.time_limit, threads=asked.threads)
    print("| Set | Balanced accuracy | Conditions | Boxes | Folds proved |\n|---|---|---|---|---|")
    rows = []
    for name in asked.sets:
        rows.append(measure(asked.data_dir / f"{name}.csv", classifier))
        print_row(name, rows[-1])
    print_row("Mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
