"""Measuring a model on rows that are already encoded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxopt.boxes import Boxes, box_membership
from boxopt.evaluation.bands import Bands
from boxopt.evaluation.drift import DriftCheck
from boxopt.evaluation.intervals import Cells, Figure
from boxopt.evaluation.results import (
    Evaluation,
    ModelComparison,
    Performance,
    RulePerformance,
    SegmentPerformance,
)
from boxopt.features import Flags, Floats

NEGATIVE, POSITIVE, UNLABELLED = range(3)
_N_CELLS = 6
# A row's cell is its outcome, plus 3 if it is flagged.
_ALL, _FLAGGED = list(range(_N_CELLS)), [3, 4, 5]
_NEGATIVES, _POSITIVES, _FALSE_ALARMS, _CAUGHT = [0, 3], [1, 4], [3], [4]


@dataclass(frozen=True)
class Rows:
    """The outcome, the weight and perhaps the amount of each row. With no weights, each is 1."""

    outcomes: NDArray[np.int8]
    weights: Floats | None
    amounts: Floats | None = None

    @cached_property
    def has_labels(self) -> bool:
        return self._classes[UNLABELLED][1] < len(self.outcomes)

    @cached_property
    def row_weights(self) -> Floats:
        return np.ones(len(self.outcomes)) if self.weights is None else self.weights

    @cached_property
    def are_counts(self) -> bool:
        return self._is_unweighted or bool((self.row_weights == self.row_weights.round()).all())

    @cached_property
    def _is_unweighted(self) -> bool:
        return self.weights is None or bool((self.weights == 1).all())

    @cached_property
    def _classes(self) -> list[tuple[NDArray[np.uint64], int]]:
        """The rows of each outcome as bits, and their number."""
        classes = (self.outcomes == outcome for outcome in (NEGATIVE, POSITIVE, UNLABELLED))
        return [(bits, _n_set(bits)) for bits in map(_bits, classes)]

    def performance(self, flagged: Flags) -> Performance:
        return Performance(**self.figures(flagged)[0])

    def figures(self, flagged: Flags, bands: Bands | None = None) -> list[dict[str, Any]]:
        """The fields of a `Performance`, for all rows or for each band."""
        if bands is None and self.amounts is None and self._is_unweighted:
            # Counting bits is many times quicker than summing weights, and this runs twice for each rule.
            sizes = np.array([size for _, size in self._classes], dtype=np.float64)
            bits = _bits(flagged)
            hits = np.array([_n_set(rows & bits) for rows, _ in self._classes])
            totals = np.concatenate([sizes - hits, hits])
            return [self._fields(Cells(totals, totals), None)]
        cell: Any = (flagged * np.int8(3) + self.outcomes).astype(np.intp)
        size = _N_CELLS * (1 if bands is None else len(bands.names))
        cell = cell if bands is None else cell + _N_CELLS * bands.codes
        rows = Cells.tally(cell, size, self.row_weights, self.are_counts)
        money = None
        if self.amounts is not None:
            weighted = self.row_weights * self.amounts
            variances = weighted * (self.amounts if self.are_counts else weighted)
            money = Cells(
                *(np.bincount(cell, each, size).astype(np.float64) for each in (weighted, variances))
            )
        return [
            self._fields(rows.part(start, _N_CELLS), money and money.part(start, _N_CELLS))
            for start in range(0, size, _N_CELLS)
        ]

    def _fields(self, rows: Cells, money: Cells | None) -> dict[str, Any]:
        found: dict[str, Any] = {
            "rows": _total(rows, _ALL),
            "flagged": _total(rows, _FLAGGED),
            "share_flagged": rows.share(_FLAGGED, _ALL),
        }
        if money is not None:
            found["amount_flagged"] = _total(money, _FLAGGED)
        if not self.has_labels:
            return found
        labelled = Cells(*(each[_NEGATIVES + _POSITIVES] for each in rows))
        found |= {
            "positives": _total(rows, _POSITIVES),
            "negatives": _total(rows, _NEGATIVES),
            "caught": _total(rows, _CAUGHT),
            "false_alarms": _total(rows, _FALSE_ALARMS),
            "recall": rows.share(_CAUGHT, _POSITIVES),
            "precision": rows.share(_CAUGHT, _CAUGHT + _FALSE_ALARMS),
            "lift": labelled.lift(flagged=[1, 3], positive=[2, 3]),
        }
        if money is not None:
            found |= {
                "amount_positive": _total(money, _POSITIVES),
                "amount_caught": _total(money, _CAUGHT),
                "amount_recall": money.share(_CAUGHT, _POSITIVES),
            }
        return found


def measure(
    boxes: Boxes,
    columns: Mapping[int, Floats],
    rows: Rows,
    bands: Bands | None = None,
    flagged_by_other: Flags | None = None,
) -> Evaluation:
    inside = box_membership(boxes, len(rows.outcomes), columns)
    flagged, is_flagged_twice = np.zeros((2, len(rows.outcomes)), dtype=bool)
    for holds in inside:
        is_flagged_twice |= flagged & holds
        flagged |= holds
    drift = DriftCheck(boxes)
    drift.add(columns, flagged)
    segments = zip(bands.names, rows.figures(flagged, bands), strict=True) if bands else ()
    return Evaluation(
        **rows.figures(flagged)[0],
        rules=tuple(
            RulePerformance(
                **rows.figures(holds)[0], rule=rule, adds=rows.performance(holds & ~is_flagged_twice)
            )
            for rule, holds in zip(boxes.rules(), inside, strict=True)
        ),
        segments=tuple(SegmentPerformance(**figures, segment=name) for name, figures in segments),
        against=None if flagged_by_other is None else _compared(rows, flagged, flagged_by_other),
        warnings=tuple(drift.warnings()),
    )


def differences(rows: Rows, this: Flags, other: Flags) -> tuple[Figure, Figure]:
    """This model's recall less the other's, and the same for precision."""
    cell = 4 * (rows.outcomes == POSITIVE) + 2 * this + other
    cells = Cells.tally(cell, 8, rows.row_weights * (rows.outcomes != UNLABELLED), rows.are_counts)
    positive, by_this, by_other = ([at for at in range(8) if at & bit] for bit in (4, 2, 1))
    caught, caught_by_other = ([at for at in flagged if at in positive] for flagged in (by_this, by_other))
    return (
        cells.difference((caught, positive), (caught_by_other, positive)),
        cells.difference((caught, by_this), (caught_by_other, by_other)),
    )


def _compared(rows: Rows, this: Flags, other: Flags) -> ModelComparison:
    recall, precision = differences(rows, this, other) if rows.has_labels else (None, None)
    return ModelComparison(
        other=rows.performance(other),
        both=rows.performance(this & other),
        only_this=rows.performance(this & ~other),
        only_other=rows.performance(other & ~this),
        recall_difference=recall,
        precision_difference=precision,
    )


def _bits(flags: Flags) -> NDArray[np.uint64]:
    packed = np.packbits(flags)
    return np.concatenate([packed, np.zeros(-len(packed) % 8, dtype=np.uint8)]).view(np.uint64)


def _n_set(bits: NDArray[np.uint64]) -> int:
    return int(np.bitwise_count(bits).sum())


def _total(cells: Cells, members: list[int]) -> float:
    total = float(cells.totals[members].sum())
    return int(total) if total.is_integer() else total
