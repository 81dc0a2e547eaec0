"""Where a feature's values, and the conditions on it, fall along an axis that runs from 0 to 1.

Every row gets a place, and lies within a condition's stretch of the axis exactly if it meets the condition.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from matplotlib import dates, ticker

from boxopt.conditions import Condition, Interval, printable, threshold_text
from boxopt.features import Feature, Floats, from_datetime, to_datetime

_MAX_SLOTS = 12
_SLOT_BESIDE_A_LINE = 0.13
_PADDING = 0.04
# A scale is bent when the middle 90% of the values would get less than this share of it.
_CROWDED = 0.2
# Differences between larger values overflow.
_LARGEST = 1e300


@dataclass(frozen=True)
class Stretch:
    """The part of an axis where a condition holds. An end without a face is open."""

    start: float = 0
    end: float = 1
    has_start_face: bool = False
    has_end_face: bool = False


@dataclass(frozen=True)
class Tick:
    position: float
    label: str
    is_in_rule: bool = False


@dataclass(frozen=True)
class Slot:
    """Room in which to spread rows that have one value, or that no condition tells apart."""

    label: str
    values: tuple[float, ...]


class Scale:
    """Slots for levels or for a few repeated values, or else a line; and slots for −∞, +∞ and missing."""

    def __init__(self, feature: Feature, column: Floats, conditions: Sequence[Condition]) -> None:
        self.feature, self._conditions = feature, conditions
        finite = column[np.isfinite(column)]
        before = [Slot("−∞", (-math.inf,))] if (column == -math.inf).any() else []
        after = [Slot("+∞", (math.inf,))] if (column == math.inf).any() else []
        if np.isnan(column).any():
            after.append(Slot("missing or new" if feature.kind == "category" else "missing", (math.nan,)))
        middle = self._level_slots(finite) if feature.kind == "category" else self._value_slots(finite)
        self._line = None if middle is not None else _Line(feature, finite, self._thresholds())
        self.slots = [*before, *(middle or ()), *after]
        self._slot_width = _SLOT_BESIDE_A_LINE if self._line else 1 / len(self.slots)
        self._starts = [index * self._slot_width for index in range(len(self.slots))]
        self._line_start = len(before) * self._slot_width
        self._line_end = 1 - len(after) * self._slot_width
        if self._line:
            self._starts[len(before) :] = [self._line_end + at * self._slot_width for at in range(len(after))]

    @property
    def is_continuous(self) -> bool:
        return self._line is not None

    @property
    def title(self) -> str:
        return printable(self.feature.name) + (self._line.remark if self._line else "")

    def place(self, values: Floats, spread: Floats) -> Floats:
        """`spread`, from 0 to 1, says where in its slot each row goes."""
        positions = self._on_line(values) if self._line else np.zeros(len(values))
        for slot, start in zip(self.slots, self._starts, strict=True):
            held = np.isnan(values) if math.isnan(slot.values[0]) else np.isin(values, slot.values)
            positions[held] = start + self._slot_width * (0.12 + 0.76 * spread[held])
        return positions

    def stretches(self, condition: Condition | None) -> list[Stretch]:
        if condition is None:
            return [Stretch()]
        if self._line and isinstance(condition, Interval):
            start, end = self._on_line(np.array([condition.lower, condition.upper]))
            lacks_values = bool(self.slots) and math.isnan(self.slots[-1].values[0])
            open_end = self._starts[-1] if lacks_values else 1
            faces = condition.has_lower, condition.has_upper
            stretch = Stretch(start if faces[0] else 0, end if faces[1] else open_end, *faces)
            return [stretch] if condition.lower <= condition.upper else []
        is_interval = isinstance(condition, Interval)
        stretches = []
        for holds, run in groupby(range(len(self.slots)), lambda at: self._holds(condition, self.slots[at])):
            if holds:
                starts = [self._starts[at] for at in run]
                stretches.append(
                    Stretch(
                        starts[0] + 0.005,
                        starts[-1] + self._slot_width - 0.005,
                        not is_interval or getattr(condition, "has_lower", False),
                        not is_interval or getattr(condition, "has_upper", False),
                    )
                )
        return stretches

    def dividers(self) -> list[float]:
        edges = {round(start + side * self._slot_width, 9) for start in self._starts for side in (0, 1)}
        return sorted(edges - {0, 1})

    def slot_ticks(self) -> list[Tick]:
        return [
            Tick(
                start + self._slot_width / 2,
                slot.label,
                not self._line and any(self._holds(condition, slot) for condition in self._conditions),
            )
            for slot, start in zip(self.slots, self._starts, strict=True)
        ]

    def line_ticks(self) -> list[Tick]:
        """The thresholds first: they matter most when there is no room for all."""
        if not self._line:
            return []
        thresholds = [(value, threshold_text(self.feature, value), True) for value in self._thresholds()]
        others = [(value, label, False) for value, label in self._line.round_values()]
        return [
            Tick(float(self._on_line(np.array([value]))[0]), label, is_in_rule)
            for value, label, is_in_rule in thresholds + others
        ]

    def _holds(self, condition: Condition, slot: Slot) -> bool:
        return bool(condition.holds(self.feature, np.array(slot.values[:1]))[0])

    def _on_line(self, values: Floats) -> Floats:
        assert self._line
        share = _PADDING + (1 - 2 * _PADDING) * self._line.share(values)
        return self._line_start + (self._line_end - self._line_start) * share

    def _thresholds(self) -> list[float]:
        intervals = [each for each in self._conditions if isinstance(each, Interval)]
        return sorted({end for each in intervals for end in (each.lower, each.upper) if math.isfinite(end)})

    def _value_slots(self, finite: Floats) -> list[Slot] | None:
        """Rows on a few values would hide each other on a line."""
        if len(np.unique(finite[:1000])) > _MAX_SLOTS:
            return None
        values = np.unique(finite).tolist()
        if len(values) > min(_MAX_SLOTS, len(finite) / 4):
            return None
        return [Slot(threshold_text(self.feature, value), (value,)) for value in values]

    def _level_slots(self, codes: Floats) -> list[Slot]:
        """Levels that the rules treat alike stand together, and the rarest of them share a slot."""
        levels = self.feature.levels
        counts = np.bincount(codes.astype(np.intp), minlength=len(levels))
        fails = [~each.holds(self.feature, np.arange(len(levels), dtype=float)) for each in self._conditions]
        groups: dict[tuple[bool, ...], list[int]] = {}
        for code in np.argsort(-counts, kind="stable").tolist():
            groups.setdefault(tuple(bool(failed[code]) for failed in fails), []).append(code)
        slots: list[Slot] = []
        for position, (failures, group) in enumerate(sorted(groups.items())):
            room = max(1, _MAX_SLOTS - len(slots) - (len(groups) - position - 1))
            n_named = len(group) if len(group) <= room else room - 1
            slots += [Slot(printable(levels[code]) or '""', (code,)) for code in sorted(group[:n_named])]
            if rest := group[n_named:]:
                label = "other levels" if all(failures) else "levels in the rule"
                slots.append(Slot(f"{len(rest):,} {label}", tuple(rest)))
        return slots


class _Line:
    """An increasing map from values to shares, bent if a few far values would crowd out the rest."""

    def __init__(self, feature: Feature, finite: Floats, thresholds: Sequence[float]) -> None:
        self._is_date = feature.kind == "date"
        values = np.clip(np.concatenate([finite, thresholds]), -_LARGEST, _LARGEST)
        values = values if len(values) else np.zeros(1)
        self._low, self._high = float(values.min()), float(values.max())
        self._bend: Callable[[Floats], Floats] = np.positive
        self._unbend: Callable[[Floats], Floats] = np.positive
        self.remark = ""
        bulk = np.quantile(values, [0.05, 0.95])
        if self._low == self._high or np.ptp(self.share(bulk)) >= _CROWDED:
            self._reach_round_ends()
            return
        if self._low > 0 and not self._is_date:
            self._bend, self._unbend, self.remark = np.log, np.exp, " (log scale)"
            if np.ptp(self.share(bulk)) >= 2 * _CROWDED:
                return
        centre = float(np.median(values))
        unit = max(
            float(np.median(np.abs(values[values != centre] - centre))), (self._high - self._low) / 1e300
        )
        self._bend = lambda value: np.arcsinh(np.arcsinh((value - centre) / unit / 2))
        self._unbend = lambda bent: np.sinh(np.sinh(bent)) * 2 * unit + centre
        self.remark = " (far values compressed)"

    def share(self, values: Floats) -> Floats:
        low, high = self._bend(np.array([self._low, self._high]))
        if low == high:
            return np.full(len(values), 0.5)
        return (self._bend(np.clip(values, self._low, self._high)) - low) / (high - low)

    def round_values(self) -> list[tuple[float, str]]:
        if self._low == self._high:
            return []
        if self.remark:
            ends = self._bend(np.array([self._low, self._high]))
            edges = self._unbend(np.linspace(ends[0], ends[1], 8)).tolist()
            values = [self._roundest(edges[at], edges[at + 1]) for at in range(7)]
        elif self._is_date:
            values = self._round_dates()
        else:
            values = self._even_steps()
        slack = (self._high - self._low) * 1e-9
        shown = [float(value) for value in values if self._low - slack <= value <= self._high + slack]
        return list(zip(shown, self._labels(shown), strict=True))

    def _reach_round_ends(self) -> None:
        """Values from 0.2 to 99.8 deserve ticks at 0 and 100."""
        if not self._is_date and self._low < self._high:
            slack = (self._high - self._low) * _PADDING
            near = [each for each in self._even_steps() if self._low - slack <= each <= self._high + slack]
            self._low, self._high = min([self._low, *near]), max([self._high, *near])

    def _even_steps(self) -> list[float]:
        return list(ticker.MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(self._low, self._high))

    def _roundest(self, low: float, high: float) -> float:
        middle = (low + high) / 2
        if self._is_date:
            day = middle - middle % 86_400e6
            return day if day >= low else round(middle)
        if low <= 0 <= high:
            return 0
        power = math.copysign(10 ** math.floor(math.log10(max(abs(low), abs(high)))), middle)
        candidates = [power, *(float(f"{middle:.{digits}g}") for digits in range(1, 17))]
        return next((value for value in candidates if low <= value <= high), middle)

    def _round_dates(self) -> list[float]:
        start, end = (to_datetime(value).replace(tzinfo=dt.UTC) for value in (self._low, self._high))
        if end - start < dt.timedelta(seconds=5) or start.year < 1000 or end.year > 9000:
            return [self._low, self._high]
        found = dates.AutoDateLocator(dt.UTC, minticks=3, maxticks=8).tick_values(start, end)
        return [from_datetime(dates.num2date(each, dt.UTC).replace(tzinfo=None)) for each in found]

    def _labels(self, values: list[float]) -> list[str]:
        if not self._is_date:
            return [f"{value:z.13g}" for value in values]
        labels = [to_datetime(value).isoformat(sep=" ") for value in values]
        for shared_end in (":00", " 00:00", "-01", "-01"):
            if not all(label.endswith(shared_end) for label in labels):
                break
            labels = [label.removesuffix(shared_end) for label in labels]
        return labels
