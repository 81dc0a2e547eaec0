"""Measuring a model on rows that are already encoded: in all, by band, and against its training rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.boxes import Boxes, box_membership, first_box
from boxopt.conditions import LevelSet, threshold_text
from boxopt.features import UNSEEN, Feature, Flags, Floats
from boxopt.labels import per_copy
from boxopt.runtime.text import percent, printable
from boxopt.validation.figures import (
    Evaluation,
    Figure,
    ModelComparison,
    Performance,
    RulePerformance,
    SegmentPerformance,
    Tally,
    TierPerformance,
    g_statistic,
)

_N_RANGES = 5
_PERIODS = ("h", "D", "M", "Q", "Y")


class Bands(NamedTuple):
    """The name of each band that has a row, and each row's band."""

    names: list[str]
    codes: NDArray[np.intp]


def bands_of(
    feature: Feature, column: Floats, max_bands: int, starts: Iterable[float] = (), ends: Iterable[float] = ()
) -> Bands:
    """Ranges start at each of `starts`, and end at each of `ends`. For levels, `starts` are kept apart."""
    is_known = ~np.isnan(column)
    values, code_of_row, counts = np.unique(column[is_known], return_inverse=True, return_counts=True)
    starts, ends = list(starts), list(ends)
    if feature.kind == "category" and not (feature.ordered and len(values) > max_bands):
        names, band_of_value = _levels(feature, values, counts, max_bands, starts)
    elif len(values) <= max_bands:
        names, band_of_value = [threshold_text(feature, x) for x in values.tolist()], np.arange(len(values))
    elif feature.kind == "date" and not starts and not ends:
        names, band_of_value = _periods(values, max_bands)
    else:
        names, band_of_value = _ranges(feature, values, counts, starts, ends)
    codes = np.full(len(column), len(names), dtype=np.intp)
    codes[is_known] = band_of_value[code_of_row]
    return Bands(names if is_known.all() else [*names, "(missing)"], codes)


def _levels(
    feature: Feature, values: Floats, counts: NDArray[np.intp], max_bands: int, wanted: list[float]
) -> tuple[list[str], NDArray[np.intp]]:
    order = np.lexsort((-counts, values == UNSEEN, ~np.isin(values, wanted)))
    n_shown = len(values) if len(values) <= max_bands else max(max_bands - 1, len(set(wanted)))
    shown = np.sort(order[:n_shown])
    shown = np.roll(shown, -int(UNSEEN in values[shown]))
    band_of_value = np.full(len(values), len(shown), dtype=np.intp)
    band_of_value[shown] = np.arange(len(shown))
    unlisted = "(other levels)" if feature.has_other_levels else "(new levels)"
    names = [printable(feature.levels[int(code)]) if code >= 0 else unlisted for code in values[shown]]
    rest = "(other levels)" if UNSEEN in values else f"({len(values) - len(shown):,} others)"
    return names + [rest] * (len(values) > len(shown)), band_of_value


def _periods(values: Floats, max_bands: int) -> tuple[list[str], NDArray[np.intp]]:
    """The shortest calendar periods of which there are few enough, or else years."""
    hours, hour_of_value = np.unique(
        values.astype("datetime64[us]").astype("datetime64[h]"), return_inverse=True
    )
    options = (
        pd.factorize(pd.DatetimeIndex(hours.astype("datetime64[us]")).to_period(unit)) for unit in _PERIODS
    )
    for codes, periods in options:  # noqa: B007
        if len(periods) <= max_bands:
            break
    return [str(period) for period in periods], codes[hour_of_value]


def _ranges(
    feature: Feature, values: Floats, counts: NDArray[np.intp], starts: list[float], ends: list[float]
) -> tuple[list[str], NDArray[np.intp]]:
    """About equal shares of the rows, cut again at the given thresholds."""
    shares = np.cumsum(counts) / counts.sum()
    required = {*np.searchsorted(values, starts).tolist(), *np.searchsorted(values, ends, "right").tolist()}
    required = {cut for cut in required if 0 < cut < len(values)}
    even = np.searchsorted(shares, np.arange(1, _N_RANGES) / _N_RANGES - 1e-9) + 1
    # A cut close to a threshold would leave a sliver.
    spare = {
        cut for cut in even.tolist() if all(abs(shares[cut - 1] - shares[at - 1]) > 0.05 for at in required)
    }
    cuts = sorted({0, *required, *spare, len(values)})
    names = []
    for start, end in pairwise(cuts):
        low, high = float(values[start]), float(values[end - 1])
        texts = [
            _short(feature, low, values[start - 1 : start]),
            _short(feature, high, values[end : end + 1]),
        ]
        names.append(texts[0] if low == high else " to ".join(texts))
    return names, np.repeat(np.arange(len(names)), np.diff(cuts))


def _short(feature: Feature, value: float, neighbour: Floats) -> str:
    """A few digits, or as many as tell a band's end from the next band's start."""
    if feature.kind == "number" and not value.is_integer():
        for digits in range(4, 17):
            if all(f"{value:.{digits}g}" != f"{other:.{digits}g}" for other in neighbour):
                return threshold_text(feature, float(f"{value:.{digits}g}"))
    return threshold_text(feature, value)


_MIN_ROWS = 20
_FIRST_ROWS = 1000
# A change is reported if it is both large and clear: chance gives it less than once in a thousand times.
_MIN_ODDS_RATIO = 1.5
_MIN_RISE_IN_MISSING = 0.1
_MAX_P_VALUE = 1e-3
_MIN_G_STATISTIC = 10.83


class DriftCheck:
    """Takes rows in batches, in constant memory."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._n_rows = self._n_flagged = 0
        self._n_missing = dict.fromkeys(boxes.used_features, 0)
        self._ranges = dict.fromkeys(boxes.used_features, (math.inf, -math.inf))
        # In rules that were typed, a level that no row has is likely to be misspelt.
        self._unmet_levels = {
            (part.feature, boxes.features[part.feature].levels.index(level))
            for box in (boxes if boxes._mentions else ())
            for part in box
            if isinstance(part, LevelSet)
            for level in part.levels
        }

    def add(self, columns: Mapping[int, Floats], flagged: Flags) -> None:
        self._n_rows += len(flagged)
        self._n_flagged += int(np.count_nonzero(flagged))
        for at, (low, high) in self._ranges.items():
            column = columns[at]
            self._n_missing[at] += int(np.count_nonzero(np.isnan(column)))
            # The range only tells whether the column varies, and its first rows mostly settle that.
            for part in (column[:_FIRST_ROWS], column):
                if not low < high:
                    low, high = np.fmin.reduce(part, initial=low), np.fmax.reduce(part, initial=high)
            self._ranges[at] = low, high
        self._unmet_levels = {(at, code) for at, code in self._unmet_levels if code not in columns[at]}

    def warnings(self) -> list[str]:
        if self._n_rows < _MIN_ROWS:
            return []
        return [*self._share_flagged(), *self._columns(), *self._levels()]

    def _share_flagged(self) -> Iterator[str]:
        training, now = self._boxes._training, self._n_flagged / self._n_rows
        if training is None:
            return
        before = training.flagged / training.rows
        # Weighted training rows may be a sample like this table, or stand for one.
        if all(
            _is_large(now, share) and _is_clear(now, self._n_rows, share, training.rows)
            for share in (before, training.weighted_share)
        ):
            yield (
                f"The share flagged has moved: {percent(now)} of these rows, against {percent(before)} in "
                "training. The data has changed, so the rules may no longer do what they did."
            )

    def _columns(self) -> Iterator[str]:
        training = self._boxes._training
        figures = {column.name: column for column in training.columns} if training else {}
        for at, (low, high) in self._ranges.items():
            feature, n_known = self._boxes.features[at], self._n_rows - self._n_missing[at]
            name, missing = repr(feature.name), self._n_missing[at] / self._n_rows
            before = figures.get(feature.name)
            if training is None or before is None:
                if not n_known:
                    yield f"Column {name} is blank in every row."
            elif (not n_known or missing - before.missing >= _MIN_RISE_IN_MISSING) and _is_clear(
                missing, self._n_rows, before.missing, training.rows
            ):
                yield (
                    f"Column {name} has gone blank: it is missing in {percent(missing)} of these rows, "
                    f"against {percent(before.missing)} in training."
                )
            elif feature.has_other_levels and low == high == UNSEEN:
                if before.named and (1 - before.named) ** n_known < _MAX_P_VALUE:
                    yield (
                        f"Column {name} has none of the levels that the rules name in these rows, where "
                        f"{percent(before.named)} of the training rows had one."
                    )
            elif low == high and min(1, before.commonest + before.missing) ** n_known < _MAX_P_VALUE:
                is_unseen = feature.kind == "category" and low == UNSEEN
                what = "has only levels that are new" if is_unseen else "has gone constant: it has one value"
                yield f"Column {name} {what} in these rows, where it varied in training."

    def _levels(self) -> Iterator[str]:
        places = dict(self._boxes._mentions)
        for at, code in sorted(self._unmet_levels):
            feature = self._boxes.features[at]
            yield (
                f"No row has the level {feature.levels[code]!r} in column {feature.name!r}, which the rules "
                f"use from {places[at]}. Check its spelling."
            )


def _is_large(now: float, before: float) -> bool:
    odds = now * (1 - before), before * (1 - now)
    return max(odds) > _MIN_ODDS_RATIO * min(odds)


def _is_clear(now: float, n_now: int, before: float, n_before: int) -> bool:
    return g_statistic(now, n_now, before, n_before) > _MIN_G_STATISTIC


NEGATIVE, POSITIVE, UNLABELLED = range(3)
_N_CELLS = 6
# A row's cell is its outcome, plus 3 if it is flagged.
_ALL, _FLAGGED = list(range(_N_CELLS)), [3, 4, 5]
_NEGATIVES, _POSITIVES, _FALSE_ALARMS, _CAUGHT = [0, 3], [1, 4], [3], [4]
_LABELLED = [*_CAUGHT, *_FALSE_ALARMS, POSITIVE, NEGATIVE]


@dataclass(frozen=True)
class Rows:
    """The outcome, the weight and perhaps the amount of each row. With no weights, each is 1.

    The weights include the `counts`.
    """

    outcomes: NDArray[np.int8]
    weights: Floats | None
    amounts: Floats | None = None
    counts: Floats | float = 1.0

    @cached_property
    def has_labels(self) -> bool:
        return self._classes[UNLABELLED][1] < len(self.outcomes)

    @cached_property
    def row_weights(self) -> Floats:
        return np.ones(len(self.outcomes)) if self.weights is None else self.weights

    @cached_property
    def _is_unweighted(self) -> bool:
        return self.weights is None or bool((self.weights == 1).all() and np.all(self.counts == 1))

    @cached_property
    def _classes(self) -> list[tuple[NDArray[np.uint64], int]]:
        """The rows of each outcome as bits, and their number."""
        classes = (self.outcomes == outcome for outcome in (NEGATIVE, POSITIVE, UNLABELLED))
        return [(bits, _n_set(bits)) for bits in map(_bits, classes)]

    @cached_property
    def unit(self) -> Floats:
        """The weight of one observation of each row."""
        return per_copy(self.row_weights, np.asarray(self.counts))

    def tally(self, cell: NDArray[np.intp], n_cells: int, weights: Floats) -> Tally:
        return Tally.of_cells(cell, n_cells, weights, per_copy(weights, np.asarray(self.counts)))

    def performance(self, flagged: Flags) -> Performance:
        return Performance(**self.figures(flagged))

    def ranking(self, tier: NDArray[np.intp], n_tiers: int) -> dict[str, Any]:
        """The figures of the `tiers`, and their `average_precision`. A row in none has the tier 0."""
        steps = [self.performance((tier > 0) & (tier <= own)) for own in range(1, n_tiers + 1)]
        tiers = tuple(
            TierPerformance(**self.figures(tier == own), tier=own, down_to=step)
            for own, step in enumerate(steps, start=1)
        )
        steps.append(self.performance(tier >= 0))
        recalls = [each.recall and each.recall.value for each in steps]
        precisions = [(each.precision and each.precision.value) or 0.0 for each in steps]
        average = None if None in recalls else float(np.diff(np.array(recalls), prepend=0) @ precisions)
        return {"tiers": tiers, "average_precision": average}

    def figures(self, flagged: Flags) -> dict[str, Any]:
        """The fields of a `Performance`."""
        if self.amounts is not None or not self._is_unweighted:
            return self.figures_by_band(flagged, 0, 1)[0]
        # Counting bits is many times quicker than summing weights, and this runs twice for each rule.
        bits = _bits(flagged)
        hits = [float(_n_set(rows & bits)) for rows, _ in self._classes]
        totals = (*(size - n_hit for (_, size), n_hit in zip(self._classes, hits, strict=True)), *hits)
        return self._fields(Tally(totals, totals))

    def figures_by_band(self, flagged: Flags, band: Any, n_bands: int) -> list[dict[str, Any]]:
        cell = (flagged * np.int8(3) + self.outcomes).astype(np.intp) + _N_CELLS * band
        worth = [self.row_weights] + ([] if self.amounts is None else [self.row_weights * self.amounts])
        tallies = [self.tally(cell, _N_CELLS * n_bands, each) for each in worth]
        bands = (range(_N_CELLS * at, _N_CELLS * (at + 1)) for at in range(n_bands))
        return [self._fields(*(tally.part(cells) for tally in tallies)) for cells in bands]

    def _fields(self, rows: Tally, money: Tally | None = None) -> dict[str, Any]:
        found: dict[str, Any] = {
            "rows": _total(rows, _ALL),
            "flagged": _total(rows, _FLAGGED),
            "share_flagged": rows.share((_FLAGGED, _ALL)),
            "amount_flagged": money and _total(money, _FLAGGED),
        }
        if not self.has_labels:
            return found
        labelled = tuple(tally.part(_LABELLED) for tally in (rows, money) if tally)
        return found | {
            "positives": _total(rows, _POSITIVES),
            "negatives": _total(rows, _NEGATIVES),
            "caught": _total(rows, _CAUGHT),
            "false_alarms": _total(rows, _FALSE_ALARMS),
            "recall": labelled[0].share("recall"),
            "precision": labelled[0].share("precision"),
            "lift": labelled[0].lift(),
            "amount_positive": money and _total(money, _POSITIVES),
            "amount_caught": money and _total(money, _CAUGHT),
            "amount_recall": money and labelled[1].share("recall"),
            "_tallies": labelled,
        }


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
    by_band = rows.figures_by_band(flagged, bands.codes, len(bands.names)) if bands else []
    segments = zip(bands.names if bands else [], by_band, strict=True)
    return Evaluation(
        **rows.figures(flagged),
        rules=tuple(
            RulePerformance(
                **rows.figures(holds), rule=rule, adds=rows.performance(holds & ~is_flagged_twice)
            )
            for rule, holds in zip(boxes.rules(), inside, strict=True)
        ),
        segments=tuple(SegmentPerformance(**figures, segment=name) for name, figures in segments),
        against=None if flagged_by_other is None else _compared(rows, flagged, flagged_by_other),
        warnings=tuple(drift.warnings()),
        **(rows.ranking(boxes.tiers.of_rows(first_box(inside)), boxes.tiers.n_tiers) if boxes.tiers else {}),
    )


def differences(rows: Rows, this: Flags, other: Flags) -> tuple[Figure, Figure]:
    """This model's recall less the other's, and the same for precision."""
    cell = 4 * (rows.outcomes == POSITIVE) + 2 * this + other
    cells = rows.tally(cell, 8, rows.row_weights * (rows.outcomes != UNLABELLED))
    positive, by_this, by_other = ([at for at in range(8) if at & bit] for bit in (4, 2, 1))
    caught, caught_by_other = ([at for at in flagged if at in positive] for flagged in (by_this, by_other))
    return (
        cells.difference((caught, positive), (caught_by_other, positive)),
        cells.difference((caught, by_this), (caught_by_other, by_other)),
    )


def _compared(rows: Rows, this: Flags, other: Flags) -> ModelComparison:
    recall, precision = differences(rows, this, other) if rows.has_labels else (None, None)
    rows_of = {"other": other, "both": this & other, "only_this": this & ~other, "only_other": other & ~this}
    parts = {name: rows.performance(flagged) for name, flagged in rows_of.items()}
    return ModelComparison(**parts, recall_difference=recall, precision_difference=precision)


def _bits(flags: Flags) -> NDArray[np.uint64]:
    packed = np.packbits(flags)
    return np.concatenate([packed, np.zeros(-len(packed) % 8, dtype=np.uint8)]).view(np.uint64)


def _n_set(bits: NDArray[np.uint64]) -> int:
    return int(np.bitwise_count(bits).sum())


def _total(tally: Tally, cells: list[int]) -> float:
    total = float(tally.total(cells))
    return int(total) if total.is_integer() else total
