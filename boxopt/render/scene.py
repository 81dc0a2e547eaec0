"""The data behind a plot: each row's values, the boxes that hold it, and its outcome."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.boxes import Boxes, box_membership
from boxopt.columns.encoding import encode_columns
from boxopt.errors import InputError
from boxopt.features import Flags, Floats, find_name, plain
from boxopt.labels import Labels
from boxopt.problem import Problem, row_weights


class Outcome(IntEnum):
    """A row's cell in the confusion matrix, in legend order. The last two are for rows without a label."""

    CAUGHT = 0
    MISSED = 1
    FALSE_ALARM = 2
    TRUE_NEGATIVE = 3
    FLAGGED = 4
    NOT_FLAGGED = 5


@dataclass(frozen=True)
class Scene:
    """A model and the rows to draw it over.

    `columns` maps a feature's index to its encoded values. `is_positive` is valid only where `is_labelled`.
    """

    boxes: Boxes
    columns: Mapping[int, Floats]
    is_positive: Flags
    is_labelled: Flags
    weights: Floats

    @staticmethod
    def from_table(boxes: Boxes, X: Any, y: Any = None) -> Scene:
        wanted = list(features_to_show(boxes))
        if not boxes.used_features and isinstance(X, pd.DataFrame):
            names = list(X.columns)
            wanted = [index for index in wanted if find_name(boxes.features[index].name, names) is not None]
        n_rows, columns = encode_columns(boxes.features, X, wanted)
        if n_rows == 0:
            raise InputError("the table has no rows")
        no_rows = np.zeros(n_rows, dtype=bool)
        is_positive, is_labelled = (no_rows, no_rows) if y is None else _read_labels(boxes.labels, y, n_rows)
        return Scene(boxes, columns, is_positive, is_labelled, np.ones(n_rows))

    @staticmethod
    def from_problem(problem: Problem, boxes: Boxes) -> Scene:
        columns = {index: problem.X[:, index] for index in features_to_show(boxes)}
        return Scene(boxes, columns, problem.y, np.ones(problem.n_rows, dtype=bool), row_weights(problem))

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @property
    def is_weighted(self) -> bool:
        return bool((self.weights != 1).any())

    @cached_property
    def inside(self) -> Flags:
        """Whether each box holds each row."""
        return box_membership(self.boxes, self.n_rows, self.columns)

    @cached_property
    def outcomes(self) -> NDArray[np.intp]:
        by_label = np.where(self.is_positive, Outcome.CAUGHT, Outcome.FALSE_ALARM)
        # In Outcome, adding 1 turns the outcome of a flagged row into that of an unflagged one.
        return np.where(self.is_labelled, by_label, Outcome.FLAGGED) + ~self.inside.any(axis=0)

    def totals(self, rows: Flags | slice = slice(None)) -> Floats:
        """The weight of each outcome among these rows."""
        return np.bincount(self.outcomes[rows], self.weights[rows], len(Outcome)).astype(np.float64)


def features_to_show(boxes: Boxes) -> tuple[int, ...]:
    """The features that the rules use, or the first two if they use none."""
    return boxes.used_features or tuple(range(min(2, len(boxes.features))))


def _read_labels(labels: Labels, y: Any, n_rows: int) -> tuple[Flags, Flags]:
    y = np.asarray(y, dtype=object)
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.shape != (n_rows,):
        raise InputError(f"y must hold one label for each of the {n_rows} rows, but has shape {y.shape}")
    codes, values = pd.factorize(y)

    def codes_of(label: object) -> list[int]:
        return [code for code, value in enumerate(values) if value == label or str(value) == str(label)]

    positive = codes_of(labels.positive)
    unknown = set(range(len(values))) - {*positive, *codes_of(labels.negative)}
    if unknown and labels.negative != f"not {labels.positive}":
        raise InputError(
            f"y has the label {plain(values[min(unknown)])!r}, "
            f"but the model's labels are {labels.negative!r} and {labels.positive!r}"
        )
    return np.isin(codes, positive), codes >= 0
