"""Drawing rows and boxes on one feature (a strip) or two (a plane).

No matplotlib scale can put levels, missing values and ±∞ beside a continuous range, so values are mapped
here. Every row gets a position, which is within a condition's span exactly if the row meets the condition.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import groupby, pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, scale, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle
from matplotlib.transforms import Transform
from numpy.typing import NDArray

from boxopt.boxes import Boxes, box_membership
from boxopt.conditions import Condition, Interval, LevelSet, threshold_text, with_unit, written_ends
from boxopt.errors import InputError
from boxopt.features import UNSEEN, Feature, Flags, Floats, find_name, from_datetime, to_datetime
from boxopt.labels import check_row_order
from boxopt.output.figure import (
    AMBER,
    BLUE,
    BODY,
    BOLD,
    CRIMSON,
    GREY,
    INK,
    LIGHT_GREY,
    NOTE,
    PlotFigure,
    Style,
    text_width,
)
from boxopt.problem import Problem, row_weights
from boxopt.runtime.text import printable
from boxopt.tables.encoding import read_frame
from boxopt.validation.evaluating import outcomes_of
from boxopt.validation.measuring import POSITIVE, UNLABELLED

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
        self._feature, self._is_date = feature, feature.kind == "date"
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
            return [(value, with_unit(self._feature, f"{value:z.13g}")) for value in values]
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
        features, n_rows, columns = read_frame(boxes.features, X, wanted, learns_levels=True)
        boxes = replace(boxes, features=features)
        if n_rows == 0:
            raise InputError("the table has no rows")
        check_row_order(X, y=y)
        outcomes = outcomes_of(y, n_rows, boxes, None)
        return Scene(boxes, columns, outcomes == POSITIVE, outcomes != UNLABELLED, np.ones(n_rows))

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


Rows = NDArray[np.intp]

_BOX_FILL = "#dcebf7"
_MAX_LABEL_WIDTH = 1.4
_BOLD_TICK: Style = BOLD | {"size": 8}
# Rows are subsampled only beyond this multiple of the limit, since it takes a remark to explain.
_THINNING_SLACK = 1.5
_MIN_OVERPLOTTED = 20
_DENSE_POINTS = 1000
_SHUFFLED_LAYERS = 5


@dataclass(frozen=True)
class MarkerStyle:
    """The outcomes differ in shape and lightness too, so they can be told apart without colour."""

    name: str
    symbol: str
    colour: str
    area: float
    zorder: int
    max_drawn: int

    @property
    def is_dot(self) -> bool:
        return self.area < 10


MARKERS = {
    Outcome.CAUGHT: MarkerStyle("Positives caught", "o", BLUE, 20, 3, 1500),
    Outcome.MISSED: MarkerStyle("Missed", "X", CRIMSON, 36, 5, 1500),
    Outcome.FALSE_ALARM: MarkerStyle("False alarms", "^", AMBER, 24, 3, 5000),
    Outcome.TRUE_NEGATIVE: MarkerStyle("True negatives", "o", GREY, 5, 2, 10_000),
    Outcome.FLAGGED: MarkerStyle("Flagged", "D", "#5e3c99", 12, 3, 3000),
    Outcome.NOT_FLAGGED: MarkerStyle("Not flagged", "s", "#93a29a", 4, 2, 10_000),
}


@dataclass(frozen=True)
class Chart:
    """A scatter plot of some rows on one or two features, with the boxes that have these indices."""

    features: tuple[int, ...]
    boxes: tuple[int, ...]
    rows: Flags
    remark: str = ""


class ChartDrawer:
    """Draws the charts of one scene, and records which footnotes they need."""

    def __init__(self, scene: Scene, figure: PlotFigure) -> None:
        self._scene, self._figure = scene, figure
        self._random = np.random.default_rng(0)
        self._y_label_width = 0.0
        self.has_hollow_marks = self.has_jitter = False

    def draw(self, axes: Axes, chart: Chart, width: float, height: float) -> list[str]:
        """Draw the chart in about this many inches, and return the remarks to put under it."""
        scales = [self._feature_axis(feature, chart) for feature in chart.features]
        self.has_jitter |= any(scale.bands for scale in scales)
        rows, thinning = self._sample(chart)
        columns = [self._scene.columns[feature][rows] for feature in chart.features]
        is_plane = len(scales) == 2
        if is_plane:
            y = scales[1].place(columns[1], self._jitter_by_class(rows))
            self._label_axis(axes.yaxis, scales[1], height)
        else:
            y = self._strip_heights(axes, rows)
        # The classes are side by side in a band, so that the rare one does not hide the common one.
        is_by_class = is_plane and scales[1].is_continuous
        jitter = self._jitter_by_class(rows) if is_by_class else self._random.random(len(rows))
        self._scatter(axes, chart, rows, scales[0].place(columns[0], jitter), y, width * height)
        y_labels = [label.get_text() for label in axes.get_yticklabels(which="both")]
        # Charts share their margins, so the widest y label so far narrows this one too.
        self._y_label_width = max([self._y_label_width, *(text_width(each, _BOLD_TICK) for each in y_labels)])
        self._label_axis(axes.xaxis, scales[0], width - 0.3 - self._y_label_width)
        for position in chart.boxes:
            sides = [
                scale.spans(self._condition(position, feature))
                for scale, feature in zip(scales, chart.features, strict=True)
            ]
            parts = list(product(sides[0], sides[1] if is_plane else [Span()]))
            _draw_box(axes, parts, position + 1 if len(chart.boxes) > 1 else None)
        axes.set(xlim=(0, 1), ylim=(0, 1))
        return [chart.remark, thinning, self._overplotting_note(chart, scales)]

    def _strip_heights(self, axes: Axes, rows: Rows) -> Floats:
        """Random heights that keep the classes apart. Each class is named on the y axis."""
        is_labelled = self._scene.is_labelled
        y = self._jitter_by_class(rows)
        names = {0.3: "negatives", 0.83: "positives"} if is_labelled.any() else {}
        if is_labelled.any() and not is_labelled.all():
            y = np.where(is_labelled[rows], 0.3 + 0.7 * y, 0.22 * y)
            names = {0.15: "no label", 0.5: "negatives", 0.86: "positives"}
        axes.set_yticks(list(names), list(names.values()))
        axes.tick_params(axis="y", length=0)
        axes.set_ylabel(" ", **BODY)  # Headings and remarks are aligned with the y label.
        return 0.07 + 0.86 * y

    def _label_axis(self, axis: Axis, scale: FeatureAxis, length: float) -> None:
        """Bands get the minor ticks, whose labels are never hidden to make room for others."""
        wrap, is_x = self._figure.wrap, axis is axis.axes.xaxis
        axis.set_label_text(wrap(scale.title, length, max_lines=2), **BODY)
        bands, values = scale.band_ticks(), scale.value_ticks()
        labels = [wrap(tick.label, _MAX_LABEL_WIDTH, _BOLD_TICK, max_lines=1) for tick in bands]
        if is_x and not scale.is_continuous:
            band_width = length / len(bands)
            wrapped = [wrap(tick.label, band_width, _BOLD_TICK, max_lines=3) for tick in bands]
            if all(text.split() == tick.label.split() for text, tick in zip(wrapped, bands, strict=True)):
                labels = wrapped
            else:
                axis.set_tick_params(which="minor", labelrotation=90)
        axis.set_remove_overlapping_locs(False)
        _set_ticks(axis, bands, labels, minor=True)
        _set_ticks(axis, values, [tick.label for tick in values], minor=False)
        for divider in scale.dividers():
            (axis.axes.axvline if is_x else axis.axes.axhline)(divider, color=LIGHT_GREY, lw=0.5, zorder=1)

    def _scatter(self, axes: Axes, chart: Chart, rows: Rows, x: Floats, y: Floats, area: float) -> None:
        outcomes = self._scene.outcomes[rows]
        is_elsewhere = self._flagged_elsewhere(chart)[rows]
        self.has_hollow_marks |= bool(is_elsewhere.any())
        n_large = np.count_nonzero(
            np.isin(outcomes, [each for each, marker in MARKERS.items() if not marker.is_dot])
        )
        shrink = float(np.clip(np.sqrt(25 * area / max(1, int(n_large))), 0.35, 1.2))
        # Catches and false alarms are interleaved. Either one always on top would misrepresent the box.
        is_interleaved = np.isin(outcomes, (Outcome.CAUGHT, Outcome.FALSE_ALARM)) & ~is_elsewhere
        layers = np.where(is_interleaved, self._random.integers(_SHUFFLED_LAYERS, size=len(rows)), 0)
        for layer, outcome, is_hollow in product(range(_SHUFFLED_LAYERS), reversed(MARKERS), (True, False)):
            chosen = (outcomes == outcome) & (is_elsewhere == is_hollow) & (layers == layer)
            if chosen.any():
                style = _scatter_style(
                    MARKERS[outcome], shrink, is_hollow, is_dense=int(chosen.sum()) > _DENSE_POINTS
                )
                axes.scatter(x[chosen], y[chosen], **style).set_in_layout(False)

    def _flagged_elsewhere(self, chart: Chart) -> Flags:
        inside = self._scene.inside
        return np.asarray(inside.any(axis=0) & ~inside[list(chart.boxes)].any(axis=0))

    def _sample(self, chart: Chart) -> tuple[Rows, str]:
        is_elsewhere = self._flagged_elsewhere(chart)
        parts, thinned = [], []
        for (outcome, marker), is_hollow in product(MARKERS.items(), (False, True)):
            rows = np.flatnonzero(
                chart.rows & (self._scene.outcomes == outcome) & (is_elsewhere == is_hollow)
            )
            if len(rows) > marker.max_drawn * _THINNING_SLACK:
                name = marker.name.lower() + (" of other boxes" if is_hollow else "")
                thinned.append(f"{marker.max_drawn:,} of {len(rows):,} {name}")
                rows = self._random.choice(rows, marker.max_drawn, replace=False)
            parts.append(rows)
        return np.concatenate(parts), f"Thinned at random to {'; '.join(thinned)}." if thinned else ""

    def _overplotting_note(self, chart: Chart, scales: list[FeatureAxis]) -> str:
        """Many rows on one spot look like one row, so they are pointed out."""
        if not all(scale.is_continuous for scale in scales):
            return ""
        values = pd.DataFrame({at: self._scene.columns[at][chart.rows] for at in chart.features})
        counts = values[np.isfinite(values).all(axis=1)].value_counts()
        if counts.empty or counts.iloc[0] < max(_MIN_OVERPLOTTED, len(values) / 5):
            return ""
        where = " and ".join(
            f"{scale.feature.name} is {threshold_text(scale.feature, float(value))}"
            for scale, value in zip(scales, counts.index[0], strict=True)
        )
        return f"{counts.iloc[0]:,} rows are piled where {where}."

    def _jitter_by_class(self, rows: Rows) -> Floats:
        """Random numbers from 0 to 1, higher for the positives than for the negatives."""
        shares = self._random.random(len(rows))
        by_class = np.where(self._scene.is_positive[rows], 0.72 + 0.28 * shares, 0.6 * shares)
        return np.where(self._scene.is_labelled[rows], by_class, shares)

    def _condition(self, box: int, feature: int) -> Condition | None:
        return next((each for each in self._scene.boxes.boxes[box] if each.feature == feature), None)

    def _feature_axis(self, feature: int, chart: Chart) -> FeatureAxis:
        conditions = [each for box in chart.boxes if (each := self._condition(box, feature))]
        return FeatureAxis(
            self._scene.boxes.features[feature], self._scene.columns[feature][chart.rows], conditions
        )


def _scatter_style(marker: MarkerStyle, shrink: float, is_hollow: bool, *, is_dense: bool) -> Style:
    style = {"marker": marker.symbol, "rasterized": is_dense, "label": marker.name, "zorder": marker.zorder}
    if is_hollow:
        # Other boxes' false alarms lie under the true negatives, which they would otherwise hide.
        zorder = 1.5 if marker is MARKERS[Outcome.FALSE_ALARM] else 2.5
        edge = {"facecolors": "none", "edgecolors": marker.colour, "linewidths": 0.5, "alpha": 0.6}
        return style | edge | {"s": marker.area * shrink * 0.6, "zorder": zorder}
    if marker.is_dot:
        area, alpha = (marker.area * 0.7, 0.55) if is_dense else (marker.area * 1.8, 1)
        return style | {"s": area, "alpha": alpha, "facecolors": marker.colour, "linewidths": 0}
    edge = {"edgecolors": "white", "linewidths": 0.3 * shrink}
    return style | edge | {"s": marker.area * shrink, "facecolors": marker.colour}


def _set_ticks(axis: Axis, ticks: Sequence[Tick], labels: Sequence[str], *, minor: bool) -> None:
    axis.set_ticks([tick.position for tick in ticks], labels, minor=minor)
    for tick, label in zip(ticks, axis.get_ticklabels(minor=minor), strict=True):
        label.set(**_BOLD_TICK if tick.is_in_rule else NOTE | {"weight": "normal"})


def _draw_box(axes: Axes, parts: Sequence[tuple[Span, ...]], number: int | None) -> None:
    """Shade the box, with a line on each closed side. On an open side the shading runs to the edge."""
    for x, y in parts:
        size = (x.end - x.start, y.end - y.start)
        axes.add_patch(Rectangle((x.start, y.start), *size, facecolor=_BOX_FILL, linewidth=0, zorder=0.5))
        sides = [
            ((x.start, x.start), (y.start, y.end), x.is_start_closed),
            ((x.end, x.end), (y.start, y.end), x.is_end_closed),
            ((x.start, x.end), (y.start, y.start), y.is_start_closed),
            ((x.start, x.end), (y.end, y.end), y.is_end_closed),
        ]
        for xs, ys, is_closed in sides:
            if is_closed:
                axes.plot(xs, ys, color=INK, linewidth=1.1, zorder=4.5, solid_capstyle="projecting")
    if parts and number is not None:
        x, y = parts[0]
        corner = [x.start, y.end]
        while any(np.allclose(text.xy, corner, atol=0.04) for text in axes.texts):  # type: ignore[attr-defined]
            corner[1] -= 0.08
        axes.annotate(
            str(number),
            (corner[0], corner[1]),
            (3.5, -3.5),
            textcoords="offset points",
            va="top",
            bbox={"boxstyle": "square,pad=0.3", "facecolor": INK, "linewidth": 0},
            zorder=6,
            size=8,
            weight="bold",
            color="white",
        )
