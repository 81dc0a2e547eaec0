"""Reading new rows for a saved model. The model's features give the type of each column."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes, box_membership, check_mentions
from boxopt.errors import InputError
from boxopt.expressions import raw_names, raw_positions
from boxopt.features import ColumnReading, Flags, Floats, find_name, kept_overrides
from boxopt.runtime.files import PathLike
from boxopt.runtime.text import counted
from boxopt.tables.cells import factorize
from boxopt.tables.encoding import FeatureReader, array_positions
from boxopt.tables.levels import MISSING_CODE, LevelEncoder, LevelMatcher
from boxopt.tables.opening import open_table
from boxopt.tables.table import Batch, FileStyle, Table, listed
from boxopt.tables.values import NumberReader, weight_reader
from boxopt.validation.measuring import UNLABELLED


class ModelData(NamedTuple):
    """Rows to predict. `columns` are the encoded features, by position. A row may be `UNLABELLED`."""

    boxes: Boxes
    columns: dict[int, Floats]
    outcomes: NDArray[np.int8]
    weights: Floats

    @property
    def inside(self) -> Flags:
        return box_membership(self.boxes, len(self.weights), self.columns)


@contextmanager
def open_for_model(source: PathLike, boxes: Boxes, style: FileStyle, **options: Any) -> Iterator[ModelReader]:
    style = replace(style, kept_header_rows=kept_overrides(boxes.features).header_rows)
    needed = [boxes.features[at].name for at in raw_positions(boxes.features, boxes.used_features)]
    with open_table(source, style, needed) as table:
        yield ModelReader(table, boxes, style, **options)


class ModelReader:
    """Converts batches to the model's features and labels, in constant memory.

    The features `to_draw` are read too if the table has them, and then new levels are told apart.
    """

    def __init__(
        self,
        table: Table,
        boxes: Boxes,
        style: FileStyle,
        weight: str | None = None,
        to_draw: Sequence[int] = (),
    ) -> None:
        self.table, self._boxes = table, boxes
        features, wanted = boxes.features, sorted({*boxes.used_features, *to_draw})
        positions, self.target_at = _match_columns(table, boxes, raw_positions(features, wanted))
        self._wanted = [at for at in wanted if positions.keys() >= {*raw_positions(features, [at])}]
        self._names = {index: table.names[at] for index, at in positions.items()}
        missing = kept_overrides(features).missing if style.missing is None else style.missing
        self._style = replace(style, missing=missing)
        self._weights: NumberReader | None = None
        if weight is not None:
            self.weigh_by(weight)
        if weight is not None and self.target_at is None:
            raise InputError(f"--weight is for scoring, but {table.source} lacks the model's label column")
        self._reader = FeatureReader(table, features, positions, style, learns_levels=bool(to_draw))
        markers = None if missing is None else tuple(missing)
        self._labels = LevelEncoder(boxes.labels.known, ColumnReading(missing=markers))

    @property
    def unknown_labels(self) -> list[str]:
        """Some labels read so far that the model does not have. A score without their rows would mislead."""
        return [] if self._boxes.labels.is_against_rest else self._labels.examples

    def weigh_by(self, name: str) -> None:
        """Read row weights from this column, whether or not the table has labels."""
        self._weights = weight_reader(self.table, self.table.position(name, "--weight"), self._style)

    def read(self, batch: Batch) -> ModelData:
        n_rows, columns = len(batch.lines), self._reader.read(batch, self._wanted)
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
        return ModelData(self._boxes, columns, outcomes, weights)

    def joined(self, parts: Sequence[ModelData]) -> ModelData:
        """All the rows that were read. Their model has any levels that were learnt."""
        if not parts:
            raise InputError(f"{self.table.source} has a header but no rows")
        return ModelData(
            replace(self._boxes, features=self._reader.features()),
            {at: np.concatenate([part.columns[at] for part in parts]) for at in self._wanted},
            np.concatenate([part.outcomes for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def notes(self) -> list[str]:
        """The notes for the user about the batches read so far."""
        boxes, notes = self._boxes, list(self.table.notes)
        for index, known in self._reader.levels.items():
            feature = boxes.features[index]
            # Rules that were typed or saved may not list every level that training saw.
            if known.n_unseen and not boxes._mentions and not feature.has_other_levels:
                notes.append(
                    f"Column {self._names[index]!r} has levels that the model never saw in "
                    f"{counted(known.n_unseen, 'row')}, such as {listed(known.examples)}; "
                    'they pass only "is not".'
                )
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
    by_position = "Columns were matched to the model's features by position"
    if _matches_by_position(table, boxes):
        if names != table.names:
            table.note(f"{by_position}, for want of names.")
        return {index: index for index in wanted}, len(names) if len(table.names) > len(names) else None
    check_mentions(boxes, table.names)
    found = {index: at for index in wanted if (at := find_name(names[index], table.names)) is not None}
    if table.has_header and (shifted := array_positions(names, table.names)):
        table.note(f"{by_position}, since it was fitted on an array.")
        found = {index: shifted[index] for index in wanted}
    absent = [names[at] for at in raw_positions(boxes.features, boxes.used_features) if at not in found]
    if len(absent) > 1:
        present = listed(table.names)
        raise InputError(
            f"{table.source} has no columns {listed(absent)}, which the rules use; it has {present}"
        )
    if absent:
        table.position(absent[0], "the rules")
    return found, None if target is None else find_name(target, table.names)


def _matches_by_position(table: Table, boxes: Boxes) -> bool:
    """Whether the file or the model lacks names, and the file has the features and at most a label."""
    names = list(map(str, raw_names(boxes.features)))
    n_extra = len(table.names) - len(names)
    is_from_array = names in ([f"{prefix}{index}" for index in range(len(names))] for prefix in ("x", ""))
    is_from_headerless = all(re.fullmatch(r"column\d+", name) for name in names)
    if table.has_header:
        shares_a_name = any(find_name(name, table.names) is not None for name in names)
        return (is_from_array or is_from_headerless) and not shares_a_name and n_extra == 0
    if n_extra == 1 and not is_from_headerless and (batch := next(table.batches(), None)):
        return None not in map(LevelMatcher(boxes.labels.known).find, factorize(batch.columns[-1])[1])
    return n_extra == 0
