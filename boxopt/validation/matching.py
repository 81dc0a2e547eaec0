"""Reading new rows for a saved model. The model's features give the type of each column."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes, check_mentions
from boxopt.errors import InputError
from boxopt.expressions import column_of, raw_names, raw_positions
from boxopt.features import UNSEEN, ColumnReading, Feature, Floats, Reading, find_name
from boxopt.runtime.files import PathLike
from boxopt.runtime.text import counted
from boxopt.tables.columns import factorize
from boxopt.tables.encoding import FeatureReader, array_positions
from boxopt.tables.levels import MISSING_CODE, LevelEncoder, LevelMatcher
from boxopt.tables.opening import open_table
from boxopt.tables.table import Batch, FileStyle, Table, listed
from boxopt.tables.values import NumberReader, weight_reader
from boxopt.validation.measuring import UNLABELLED


@dataclass(frozen=True)
class ModelData:
    """Rows to predict. Without a label column, every outcome is `UNLABELLED`."""

    features: Sequence[Feature]
    columns: dict[int, Floats]
    """The features that were read, encoded, by their positions."""
    outcomes: NDArray[np.int8]
    weights: Floats
    notes: tuple[str, ...] = ()

    def encoded(self, boxes: Boxes) -> dict[int, Floats]:
        """The columns that the rules use."""
        return {at: self.columns[at] for at in boxes.used_features}


def read_for_model(
    source: PathLike, boxes: Boxes, style: FileStyle, *, weight: str | None = None, extra: Iterable[int] = ()
) -> ModelData:
    """Read the features that the rules use, and also those at positions `extra` if the file has them."""
    with open_for_model(source, boxes, style, weight=weight, extra=extra) as reader:
        reader.learn_levels()
        parts = [reader.read(batch) for batch in reader.table.batches()]
        if not parts:
            raise InputError(f"{reader.table.source} has a header but no rows")
        return ModelData(
            reader.features(),
            {at: np.concatenate([part.columns[at] for part in parts]) for at in parts[0].columns},
            np.concatenate([part.outcomes for part in parts]),
            np.concatenate([part.weights for part in parts]),
            tuple(reader.notes()),
        )


@contextmanager
def open_for_model(
    source: PathLike, boxes: Boxes, style: FileStyle, *, weight: str | None = None, extra: Iterable[int] = ()
) -> Iterator[ModelReader]:
    kept = boxes.features[0].reading if boxes.features else None
    style = replace(style, kept_header_rows=kept.header_rows if kept else None)
    needed = [boxes.features[at].name for at in raw_positions(boxes.features, boxes.used_features)]
    with open_table(source, style, needed) as table:
        yield ModelReader(table, boxes, style, weight, extra)


class ModelReader:
    """Converts batches to the model's features and labels, in constant memory."""

    def __init__(
        self, table: Table, boxes: Boxes, style: FileStyle, weight: str | None, extra: Iterable[int]
    ) -> None:
        self.table, self._boxes = table, boxes
        wanted = sorted({*boxes.used_features, *extra})
        self._positions, self.target_at = _match_columns(table, boxes, raw_positions(boxes.features, wanted))
        self._wanted = [
            at for at in wanted if self._positions.keys() >= {*raw_positions(boxes.features, [at])}
        ]
        kept = next((feature.reading for feature in boxes.features if feature.reading), Reading())
        self._style = style if style.missing is not None else replace(style, missing=kept.missing)
        self._weights: NumberReader | None = None
        if weight is not None:
            self.weigh_by(weight)
        if weight is not None and self.target_at is None:
            raise InputError(f"--weight is for scoring, but {table.source} lacks the model's label column")
        features = {at: boxes.features[index] for index, at in self._positions.items()}
        self._reader = FeatureReader(table, features, style)
        self._levels = self._reader.levels
        self._labels = LevelEncoder(
            boxes.labels.known,
            ColumnReading(missing=cast("tuple[str, ...] | None", self._style.missing)),
        )

    @property
    def unknown_labels(self) -> list[str]:
        """Some labels read so far that the model does not have. A score without their rows would mislead."""
        return [] if self._boxes.labels.is_against_rest else self._labels.examples

    def weigh_by(self, name: str) -> None:
        """Read row weights from this column, whether or not the table has labels."""
        self._weights = weight_reader(self.table, self.table.position(name, "--weight"), self._style)

    def learn_levels(self) -> None:
        self._reader.learn_levels()

    def features(self) -> list[Feature]:
        """The model's features, with any levels that were learnt."""
        return [
            self._reader.feature(self._positions[index]) if index in self._positions else feature
            for index, feature in enumerate(self._boxes.features)
        ]

    def read(self, batch: Batch) -> ModelData:
        n_rows = len(batch.lines)
        features = self._boxes.features
        raw = {index: self._reader.read(batch, at) for index, at in self._positions.items()}
        columns = {index: column_of(features, index, raw) for index in self._wanted}
        outcomes = np.full(n_rows, UNLABELLED, dtype=np.int8)
        if self.target_at is not None:
            codes = self._labels.codes(batch.columns[self.target_at])
            is_labelled = codes != MISSING_CODE if self._boxes.labels.is_against_rest else codes >= 0
            outcomes[is_labelled] = codes[is_labelled] >= 1
        weights = np.ones(n_rows) if batch.weights is None else batch.weights
        if self._weights is not None:
            # `predict` weighs only the rows that it scores, and an empty one has no weight.
            weights = self._weights.weights(batch, self.table.keeps_empty_rows & (outcomes == UNLABELLED))
        elif batch.weights is not None:
            self.table.note("Rows count with the weights that the file gives them.")
        return ModelData(features, columns, outcomes, weights)

    def notes(self) -> list[str]:
        """The notes for the user about the batches read so far."""
        notes = list(self.table.notes)
        passing_unseen = {
            self._positions.get(part.feature)
            for box in self._boxes
            for part in box
            if part.holds(self._boxes.features[part.feature], np.array([UNSEEN]))[0]
        }
        with_others = {
            at for index, at in self._positions.items() if self._boxes.features[index].has_other_levels
        }
        notes += [
            f"Column {self.table.names[at]!r} has levels that the model never saw in "
            f"{counted(known.n_unseen, 'row')}, such as {listed(known.examples)}; "
            + (
                'they pass "is not", and fail any other condition on it.'
                if at in passing_unseen
                else "they fail any condition on it."
            )
            for at, known in self._levels.items()
            # Rules that were typed or saved may not list every level that training saw.
            if known.n_unseen and not self._boxes._mentions and at not in with_others
        ]
        if self.unknown_labels:
            notes.append(
                f"Not scored, as the model lacks the label of {counted(self._labels.n_unseen, 'row')}, "
                f"such as {listed(self.unknown_labels)}."
            )
        if self._labels.n_missing:
            notes.append(f"Not scored: {counted(self._labels.n_missing, 'row')} with no label.")
        return notes


def _match_columns(table: Table, boxes: Boxes, wanted: list[int]) -> tuple[dict[int, int], int | None]:
    """The column of each wanted feature, and that of the label if there is one."""
    names, target = raw_names(boxes.features), boxes.labels.target
    if _matches_by_position(table, boxes):
        if names != table.names:
            table.note("Columns were matched to the model's features by position, for want of names.")
        return {index: index for index in wanted}, len(names) if len(table.names) > len(names) else None
    check_mentions(boxes, table.names)
    found = {index: find_name(names[index], table.names) for index in wanted}
    if table.has_header and (shifted := array_positions(names, table.names)):
        table.note(
            "Columns were matched to the model's features by position, since it was fitted on an array."
        )
        found = {index: shifted[index] for index in wanted}
    absent = [
        names[index] for index in raw_positions(boxes.features, boxes.used_features) if found[index] is None
    ]
    if len(absent) > 1:
        raise InputError(
            f"{table.source} has no columns {listed(absent)}, which the rules use; "
            f"it has {listed(table.names)}"
        )
    if absent:
        table.position(absent[0], "the rules")
    positions = {index: at for index, at in found.items() if at is not None}
    return positions, None if target is None else find_name(target, table.names)


def _matches_by_position(table: Table, boxes: Boxes) -> bool:
    """Whether the file or the model lacks names, and the file has the features and at most a label."""
    names = list(map(str, raw_names(boxes.features)))
    n_extra = len(table.names) - len(names)
    is_from_array = names in ([f"{prefix}{index}" for index in range(len(names))] for prefix in ("x", ""))
    is_from_headerless = all(re.fullmatch(r"column\d+", name) for name in names)
    if table.has_header:
        shares_a_name = any(find_name(name, table.names) is not None for name in names)
        return (is_from_array or is_from_headerless) and not shares_a_name and n_extra == 0
    if is_from_headerless and n_extra:
        return False
    if n_extra == 1:
        return _ends_with_labels(table, boxes)
    return n_extra == 0


def _ends_with_labels(table: Table, boxes: Boxes) -> bool:
    matcher = LevelMatcher(boxes.labels.known)
    batch = next(table.batches(), None)
    return batch is not None and all(
        matcher.find(cell) is not None for cell in factorize(batch.columns[-1])[1]
    )
