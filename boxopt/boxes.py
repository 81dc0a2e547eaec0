"""The model that a user keeps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxopt import model_file
from boxopt.conditions import Box, Condition, Interval, LevelSet
from boxopt.display.markup import boxes_html
from boxopt.errors import InputError
from boxopt.features import Feature, Flags, Floats, encode_columns
from boxopt.labels import Labels
from boxopt.runtime.files import PathLike


@dataclass(frozen=True, repr=False)
class Boxes:
    """A union of closed, axis-parallel boxes: a row is positive if it lies in any of them.

    Iterating gives the boxes. Each is a tuple of `Interval` and `LevelSet`, at most one for a feature.
    Make one with `Problem.make_boxes` or `Problem.boxes_from_bounds`, or read one with `Boxes.load`.
    """

    features: tuple[Feature, ...]
    boxes: tuple[Box, ...]
    labels: Labels = field(default_factory=Labels)

    def __post_init__(self) -> None:
        object.__setattr__(self, "boxes", tuple(self._checked(box) for box in self.boxes))

    def __iter__(self) -> Iterator[Box]:
        return iter(self.boxes)

    @property
    def n_boxes(self) -> int:
        return len(self.boxes)

    @property
    def n_conditions(self) -> int:
        """Finite faces plus levels named."""
        return sum(condition.n_conditions for box in self for condition in box)

    @property
    def used_features(self) -> tuple[int, ...]:
        """Positions in `features` of those that a rule names."""
        return tuple(sorted({condition.feature for box in self for condition in box}))

    def bounds(self) -> tuple[Floats, Floats]:
        """Lower and upper faces, each of shape (n_boxes, n_features); infinite where open or categorical."""
        lower = np.full((self.n_boxes, len(self.features)), -np.inf)
        upper = -lower
        for position, box in enumerate(self):
            for condition in box:
                if isinstance(condition, Interval):
                    lower[position, condition.feature] = condition.lower
                    upper[position, condition.feature] = condition.upper
        return lower, upper

    def predict(self, X: Any) -> NDArray[Any]:
        """The label of each row. A DataFrame's columns are matched by name, an array's by position."""
        return self.labels.of(self.apply(X) > 0)

    def apply(self, X: Any) -> NDArray[np.intp]:
        """The number, from 1, of the first box that holds each row; 0 where none does."""
        inside = self.contains(X)
        first = np.zeros(inside.shape[1], dtype=np.intp)
        for position in reversed(range(self.n_boxes)):
            first[inside[position]] = position + 1
        return first

    def contains(self, X: Any) -> Flags:
        """Whether each box holds each row, with shape (n_boxes, n_rows)."""
        n_rows, columns = encode_columns(self.features, X, self.used_features)
        return box_membership(self, n_rows, columns)

    def rules(self) -> list[str]:
        """One line of text for each box. The numbers printed are the numbers used."""
        return [
            " and ".join(condition.describe(self.features[condition.feature]) for condition in box)
            or "always"
            for box in self
        ]

    def with_boxes(self, boxes: Iterable[Iterable[Condition]]) -> Boxes:
        """Other boxes over the same features and labels."""
        return replace(self, boxes=tuple(tuple(box) for box in boxes))

    def to_dict(self) -> dict[str, Any]:
        return model_file.to_document(self.features, self.boxes, self.labels)

    @classmethod
    def from_dict(cls, document: Any) -> Boxes:
        return model_file.from_document(document, cls)

    def save(self, path: PathLike) -> None:
        """Write the versioned JSON model file. A failure leaves an existing file as it was."""
        model_file.write(path, self.to_dict())

    @classmethod
    def load(cls, path: PathLike) -> Boxes:
        return model_file.read(path, cls)

    def __str__(self) -> str:
        lines = [f"Box {number}: {rule}" for number, rule in enumerate(self.rules(), start=1)]
        return "\n".join(lines) or "No box: every row is predicted negative"

    def __repr__(self) -> str:
        return f"Boxes({self.rules()!r})"

    def _repr_html_(self) -> str:
        return boxes_html(self)

    def _checked(self, box: Iterable[Condition]) -> Box:
        conditions = tuple(sorted(box, key=lambda condition: condition.feature))
        if len({condition.feature for condition in conditions}) < len(conditions):
            raise InputError("a box has two conditions on one feature; join them into one")
        for condition in conditions:
            if not 0 <= condition.feature < len(self.features):
                raise InputError(
                    f"a box names feature {condition.feature}, but there are {len(self.features)}"
                )
            feature = self.features[condition.feature]
            if isinstance(condition, LevelSet) != (feature.kind == "category"):
                raise InputError(
                    f"{feature.name!r} is a {feature.kind}: it takes no {type(condition).__name__}"
                )
            if isinstance(condition, LevelSet) and not set(condition.levels) <= set(feature.levels):
                raise InputError(f"a box names a level that {feature.name!r} does not have")
        return tuple(self._on_whole_microseconds(condition) for condition in conditions)

    def _on_whole_microseconds(self, condition: Condition) -> Condition:
        """Dates are whole microseconds, so this holds the same rows and prints exactly."""
        if isinstance(condition, Interval) and self.features[condition.feature].kind == "date":
            return Interval(condition.feature, np.ceil(condition.lower), np.floor(condition.upper))
        return condition


def box_membership(boxes: Boxes, n_rows: int, columns: Mapping[int, Floats] | Floats) -> Flags:
    """`Boxes.contains` for encoded columns, indexed by feature."""
    inside = np.ones((boxes.n_boxes, n_rows), dtype=bool)
    for feature in boxes.used_features:
        column = np.ascontiguousarray(columns[feature])
        for position, box in enumerate(boxes):
            for condition in box:
                if condition.feature == feature:
                    inside[position] &= condition.holds(boxes.features[feature], column)
    return inside
