"""From a file and the user's choices to features, labels and weights."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from boxopt.data.style import FileStyle
from boxopt.errors import InputError
from boxopt.features import Floats, Level, find_name, plain
from boxopt.labels import list_labels, rarer


@dataclass(frozen=True)
class TrainingData:
    X: pd.DataFrame
    y: pd.Series
    positive: Level
    weights: Floats | None
    source: str
    notes: tuple[str, ...]


def load_training(
    source: str | None,
    *,
    target: str | None = None,
    positive: Level | None = None,
    drop: Sequence[str] = (),
    weight: str | None = None,
    style: FileStyle = FileStyle(),  # noqa: B008
) -> TrainingData:
    if source is None:
        from sklearn.datasets import load_wine

        table = load_wine(as_frame=True).frame
        table["target"] = (table["target"] == 1).astype(int)
        source = "scikit-learn's wine data, class 1 against the rest"
    else:
        try:
            table = pd.read_csv(sys.stdin if source == "-" else source, float_precision="round_trip")
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {source}: {error}") from error

    def column(name: str) -> str:
        position = find_name(name, list(table.columns))
        if position is None:
            raise InputError(f"{source} has no column {name!r}")
        return table.columns[position]

    y = table.pop(table.columns[-1] if target is None else column(target))
    weights = None if weight is None else table.pop(column(weight)).to_numpy(dtype=float)
    codes, found = pd.factorize(y, use_na_sentinel=False)
    labels = [plain(label) for label in found]
    if not labels:
        raise InputError(f"{source} has no rows")
    if positive is None and len(labels) > 2:
        raise InputError(
            f"there are {len(labels)} labels ({list_labels(labels)}); choose one with --positive"
        )
    if positive is None:
        positive = labels[rarer(labels, np.bincount(codes, weights).astype(float))]
    positive = next((label for label in labels if str(label) == str(positive)), positive)
    return TrainingData(table.drop(columns=[column(name) for name in drop]), y, positive, weights, source, ())
