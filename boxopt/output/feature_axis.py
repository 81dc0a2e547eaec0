"""An axis from 0 to 1 for one feature, and where its values and conditions fall on it.

No matplotlib scale can put levels, missing values and ±∞ beside a continuous range, so values are mapped
here. Every row gets a position, which is within a condition's span exactly if the row meets the condition.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from matplotlib import dates, scale, ticker
from matplotlib.transforms import Transform

from boxopt.conditions import Condition, Interval, LevelSet, printable, threshold_text, written_ends
from boxopt.features import UNSEEN, Feature, Flags, Floats, from_datetime, to_datetime

_MAX_BANDS = 12
_EXTRA_BAND_WIDTH = 0.13
_PADDING = 0.04
# A linear scale is not used when the middle 90% of the values would get less than this share of it.
_MIN_BULK_SHARE = 0.2
# Differences between larger values overflow.
_MAX_MAGNITUDE = 1e300


@dataclass(frozen=True)
class Span:
    """The part of an axis where a condition holds. A closed end is drawn as a line."""

    start: float = 0
    end: float = 1
    is_start_closed: bool = False
    is_end_closed: bool = False


@dataclass(frozen=True)
class Tick:
    position: float
    label: str
    is_in_rule: bool = False


@dataclass(frozen=True)
class Band:
    """A section of the axis for rows that have one value, or whose levels no condition tells apart."""

    label: str
    values: tuple[float, ...]


_MISSING = Band("missing", (math.nan,))


class FeatureAxis:
    """Bands for levels or a few repeated values, or else a continuous scale; and bands for ±∞ and missing."""

    def __init__(self, feature: Feature, column: Floats, conditions: Sequence[Condition]) -> None:
        self.feature, self._conditions = feature, conditions
        finite = column[np.isfinite(column)]
        before = [Band("−∞", (-math.inf,))] if (column == -math.inf).any() else []
        after = [Band("+∞", (math.inf,))] if (column == math.inf).any() else []
        if feature.kind == "category" and (column == UNSEEN).any():
            after.append(Band("other values", (UNSEEN,)))
        if np.isnan(column).any() or any(each.or_missing for each in conditions):
            after.append(_MISSING)
        middle = self._level_bands(finite) if feature.kind == "category" else self._value_bands(finite)
        self._scale = None if middle is not None else _ContinuousScale(feature, finite, self._thresholds())
        self.bands = [*before, *(middle or ()), *after]
        self._band_width = _EXTRA_BAND_WIDTH if self._scale else 1 / len(self.bands)
        self._starts = [index * self._band_width for index in range(len(self.bands))]
        self._scale_start = len(before) * self._band_width
        self._scale_end = 1 - len(after) * self._band_width
        if self._scale:
            self._starts[len(before) :] = [
                self._scale_end + at * self._band_width for at in range(len(after))
            ]

    @property
    def is_continuous(self) -> bool:
        return self._scale is not None

    @property
    def title(self) -> str:
        return printable(self.feature.name) + (self._scale.remark if self._scale else "")

    def place(self, values: Floats, jitter: Floats) -> Floats:
        """`jitter`, from 0 to 1, says where in its band each row goes."""
        positions = self._scaled(values) if self._scale else np.zeros(len(values))
        for band, start in zip(self.bands, self._starts, strict=True):
            held = np.isnan(values) if band is _MISSING else np.isin(values, band.values)
            positions[held] = start + self._band_width * (0.12 + 0.76 * jitter[held])
        return positions

    def spans(self, condition: Condition | None) -> list[Span]:
        if condition is None:
            return [Span()]
        if self._scale and isinstance(condition, Interval):
            start, end = self._scaled(np.array([condition.lower, condition.upper]))
            stops_short = _MISSING in self.bands and not condition.or_missing
            open_end = self._starts[-1] if stops_short else 1
            is_closed = condition.has_lower, condition.has_upper
            span = Span(start if is_closed[0] else 0, end if is_closed[1] else open_end, *is_closed)
            spans = [span] if condition.lower <= condition.upper else []
            if condition.or_missing and condition.has_upper:
                spans.append(Span(self._starts[-1], 1, is_start_closed=True))
            return spans
        spans = []
        for holds, run in groupby(range(len(self.bands)), lambda at: self._holds(condition, self.bands[at])):
            if holds:
                starts = [self._starts[at] for at in run]
                is_only_missing = condition.or_missing and starts[0] == self._starts[-1]
                is_closed = (True, True)
                if isinstance(condition, Interval) and not is_only_missing:
                    is_closed = condition.has_lower, condition.has_upper
                spans.append(Span(starts[0] + 0.005, starts[-1] + self._band_width - 0.005, *is_closed))
        return spans

    def dividers(self) -> list[float]:
        edges = {round(start + side * self._band_width, 9) for start in self._starts for side in (0, 1)}
        return sorted(edges - {0, 1})

    def band_ticks(self) -> list[Tick]:
        return [
            Tick(
                start + self._band_width / 2,
                band.label,
                any(self._is_in_rule(condition, band) for condition in self._conditions),
            )
            for band, start in zip(self.bands, self._starts, strict=True)
        ]

    def value_ticks(self) -> list[Tick]:
        """Thresholds come first, so that they are kept when labels overlap."""
        if not self._scale:
            return []
        thresholds = [(value, threshold_text(self.feature, value), True) for value in self._thresholds()]
        others = [(value, label, False) for value, label in self._scale.ticks()]
        return [
            Tick(float(self._scaled(np.array([value]))[0]), label, is_in_rule)
            for value, label, is_in_rule in thresholds + others
        ]

    def _holds(self, condition: Condition, band: Band) -> bool:
        return bool(condition.holds(self.feature, np.array(band.values[:1]))[0])

    def _is_in_rule(self, condition: Condition, band: Band) -> bool:
        if band is _MISSING:
            return condition.or_missing
        return not self._scale and bool(self._selected(condition, np.array(band.values[:1]))[0])

    def _selected(self, condition: Condition, values: Floats) -> Flags:
        """The values that a condition picks out: those that pass, or for "is not", those that it names."""
        holds = condition.holds(self.feature, values)
        return ~holds if isinstance(condition, LevelSet) and condition.negated else holds

    def _scaled(self, values: Floats) -> Floats:
        assert self._scale
        share = _PADDING + (1 - 2 * _PADDING) * self._scale.normalise(values)
        return self._scale_start + (self._scale_end - self._scale_start) * share

    def _thresholds(self) -> list[float]:
        intervals = [each for each in self._conditions if isinstance(each, Interval)]
        ends = {end for each in intervals for end, _ in written_ends(self.feature, each)}
        return sorted(filter(math.isfinite, ends))

    def _value_bands(self, finite: Floats) -> list[Band] | None:
        """Rows on a few values would hide each other on a continuous scale."""
        if len(np.unique(finite[:1000])) > _MAX_BANDS:
            return None
        values = np.unique(finite).tolist()
        if len(values) > min(_MAX_BANDS, len(finite) / 4):
            return None
        return [Band(threshold_text(self.feature, value), (value,)) for value in values]

    def _level_bands(self, codes: Floats) -> list[Band]:
        """Levels that the rules treat alike stand together, and the rarest of them share a band."""
        levels = self.feature.levels
        fails = [~self._selected(each, np.arange(len(levels), dtype=float)) for each in self._conditions]
        if self.feature.ordered:
            return self._ordered_bands(fails)
        counts = np.bincount(codes[codes != UNSEEN].astype(np.intp), minlength=len(levels))
        groups: dict[tuple[bool, ...], list[int]] = {}
        for code in np.argsort(-counts, kind="stable").tolist():
            groups.setdefault(tuple(bool(failed[code]) for failed in fails), []).append(code)
        bands: list[Band] = []
        for position, (failures, group) in enumerate(sorted(groups.items())):
            room = max(1, _MAX_BANDS - len(bands) - (len(groups) - position - 1))
            n_named = len(group) if len(group) <= room else room - 1
            bands += [Band(printable(levels[code]) or '""', (code,)) for code in sorted(group[:n_named])]
            if rest := group[n_named:]:
                label = "other levels" if all(failures) else "levels in the rule"
                bands.append(Band(f"{len(rest):,} {label}", tuple(rest)))
        return bands

    def _ordered_bands(self, fails: Sequence[Flags]) -> list[Band]:
        """Levels keep their order. If there are many, neighbours that the rules treat alike share a band."""
        names = [printable(level) or '""' for level in self.feature.levels]
        size = math.ceil(len(names) / _MAX_BANDS)
        bands = []
        for _, run in groupby(range(len(names)), lambda code: [failed[code] for failed in fails]):
            codes = list(run)
            for start in range(0, len(codes), size):
                part = codes[start : start + size]
                label = names[part[0]] + f" … {names[part[-1]]}" * (len(part) > 1)
                bands.append(Band(label, tuple(part)))
        return bands


class _ContinuousScale:
    """An increasing map from values to [0, 1]: linear, unless a few outliers would crowd out the rest."""

    def __init__(self, feature: Feature, finite: Floats, thresholds: Sequence[float]) -> None:
        self._is_date = feature.kind == "date"
        values = np.clip(np.concatenate([finite, thresholds]), -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        values = values if len(values) else np.zeros(1)
        self._low, self._high = float(values.min()), float(values.max())
        self._transform: Transform = scale.FuncTransform(np.positive, np.positive)
        self.remark = ""
        bulk = np.quantile(values, [0.05, 0.95])
        if self._low == self._high or np.ptp(self.normalise(bulk)) >= _MIN_BULK_SHARE:
            if self._low < self._high and not self._is_date:
                # Values from 0.2 to 99.8 should have ticks at 0 and 100.
                slack = (self._high - self._low) * _PADDING
                near = [self._low, self._high, *self._round_values(self._low - slack, self._high + slack, 7)]
                self._low, self._high = min(near), max(near)
            return
        if self._low > 0 and not self._is_date:
            self._transform, self.remark = scale.LogTransform(10), " (log scale)"
            if np.ptp(self.normalise(bulk)) >= 2 * _MIN_BULK_SHARE:
                return
        # One asinh about the median leaves too little room for the bulk of a heavy-tailed column.
        centre = float(np.median(values))
        deviation = float(np.median(np.abs(values[values != centre] - centre)))
        width = 2 * max(deviation, (self._high - self._low) / _MAX_MAGNITUDE)
        standardise = scale.FuncTransform(
            lambda x: np.subtract(x, centre) / width, lambda z: np.multiply(z, width) + centre
        )
        self._transform = standardise + scale.AsinhTransform(1) + scale.AsinhTransform(1)
        self.remark = " (far values compressed)"

    def normalise(self, values: Floats) -> Floats:
        low, high = self._transform.transform([self._low, self._high])
        if low == high:
            return np.full(len(values), 0.5)
        return (self._transform.transform(np.clip(values, self._low, self._high)) - low) / (high - low)

    def ticks(self) -> list[tuple[float, str]]:
        if self._low == self._high:
            return []
        if isinstance(self._transform, scale.LogTransform) and self._high > 1000 * self._low:
            powers = ticker.LogLocator(numticks=9).tick_values(self._low, min(self._high, 1e200))
            values = [float(power) for power in powers if self._low <= power <= self._high]
        elif self.remark:
            # A round value in each of eight equal parts of the axis.
            ends = self._transform.transform([self._low, self._high])
            edges = self._transform.inverted().transform(np.linspace(ends[0], ends[1], 9))
            parts = pairwise(np.clip(edges, self._low, self._high))
            values = [value for low, high in parts for value in self._round_values(low, high, 2)[:1]]
        else:
            values = self._round_values(self._low, self._high, 7)
        if not self._is_date:
            return [(value, f"{value:z.13g}") for value in values]
        labels = [to_datetime(value).isoformat(sep=" ") for value in values]
        for shared_end in (":00", " 00:00", "-01", "-01"):
            if not all(label.endswith(shared_end) for label in labels):
                break
            labels = [label.removesuffix(shared_end) for label in labels]
        return list(zip(values, labels, strict=True))

    def _round_values(self, low: float, high: float, n_bins: int) -> list[float]:
        if self._is_date:
            start, end = (to_datetime(value).replace(tzinfo=dt.UTC) for value in (low, high))
            if end - start < dt.timedelta(seconds=5) or start.year < 1000 or end.year > 9000:
                return [low, high]
            found = dates.AutoDateLocator(dt.UTC, minticks=3, maxticks=8).tick_values(start, end)
            values = [from_datetime(dates.num2date(each, dt.UTC).replace(tzinfo=None)) for each in found]
        else:
            values = list(
                ticker.MaxNLocator(n_bins, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(low, high)
            )
        return [float(value) for value in values if low <= value <= high]
