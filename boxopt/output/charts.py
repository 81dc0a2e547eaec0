"""Drawing rows and boxes on one feature (a strip) or two (a plane).

No matplotlib scale can put levels, missing values and ±∞ beside a continuous range, so values are mapped
here. Every row gets a position, which is within a condition's span exactly if the row meets the condition.
"""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby, islice, pairwise, product
from typing import Any, NamedTuple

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


class Span(NamedTuple):
    """The part of an axis where a condition holds. A closed end is drawn as a line."""

    start: float = 0
    end: float = 1
    is_closed: tuple[bool, bool] = (False, False)


class Tick(NamedTuple):
    position: float
    label: str
    is_in_rule: bool = False


class Band(NamedTuple):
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
        self.bands, self.scale = [*before, *(middle or ()), *after], None
        self._width = width = _EXTRA_BAND_WIDTH if middle is None else 1 / len(self.bands)
        self._starts = [1 - n_left * width for n_left in range(len(self.bands), 0, -1)]
        if middle is None:
            self._starts[: len(before)] = [0.0] * len(before)
            self.scale = _Scale(feature, finite, conditions, len(before) * width, 1 - len(after) * width)
        self.title = printable(feature.name) + (self.scale.remark if self.scale else "")

    def place(self, values: Floats, jitter: Floats) -> Floats:
        """`jitter`, from 0 to 1, says where in its band each row goes."""
        positions = self.scale.place(values) if self.scale else np.zeros(len(values))
        for band, start in zip(self.bands, self._starts, strict=True):
            held = np.isnan(values) if band is _MISSING else np.isin(values, band.values)
            positions[held] = start + self._width * (0.12 + 0.76 * jitter[held])
        return positions

    def spans(self, condition: Condition | None) -> list[Span]:
        if condition is None:
            return [Span()]
        holds = condition.holds(self.feature, np.array([band.values[0] for band in self.bands]))
        parts = [(start, start + self._width) for start in compress(self._starts, holds)]
        is_closed = True, True
        if isinstance(condition, Interval):
            is_closed = condition.has_lower, condition.has_upper
            parts += self.scale.parts(condition) if self.scale else ()
        spans: list[Span] = []
        for start, end in sorted(parts):
            if spans and math.isclose(start, spans[-1].end):
                spans[-1] = spans[-1]._replace(end=end)
            else:
                is_only_missing = condition.or_missing and start == self._starts[-1]
                spans.append(Span(start, end, (True, True) if is_only_missing else is_closed))
        return spans

    def dividers(self) -> set[float]:
        return {round(start + side * self._width, 9) for start in self._starts for side in (0, 1)} - {0, 1}

    def band_ticks(self) -> Iterator[Tick]:
        selected = self._selected(np.array([band.values[0] for band in self.bands]))
        for band, start, each in zip(self.bands, self._starts, selected, strict=True):
            yield Tick(start + self._width / 2, band.label, each.any() and not np.isinf(band.values[0]))

    def _selected(self, values: Floats) -> Flags:
        """Whether each value passes each condition, or for "is not", whether it is named."""
        selected = np.zeros((len(values), len(self._conditions)), dtype=bool)
        for at, each in enumerate(self._conditions):
            is_negated = isinstance(each, LevelSet) and each.negated
            selected[:, at] = each.holds(self.feature, values) != (is_negated & ~np.isnan(values))
        return selected

    def _value_bands(self, finite: Floats) -> list[Band] | None:
        """Rows on a few values would hide each other on a continuous scale."""
        if len(np.unique(finite[:1000])) > _MAX_BANDS:
            return None
        values = np.unique(finite).tolist()
        if not 0 < len(values) <= min(_MAX_BANDS, len(finite) / 4):
            return None
        return [Band(threshold_text(self.feature, value), (value,)) for value in values]

    def _level_bands(self, codes: Floats) -> list[Band]:
        """Levels that the rules treat alike stand together, and the rarest of them share a band."""
        names = [printable(level) or '""' for level in self.feature.levels]
        fails = list(map(tuple, ~self._selected(np.arange(len(names), dtype=float))))
        if self.feature.ordered:
            return list(_ordered_bands(names, fails))
        counts = np.bincount(codes[codes != UNSEEN].astype(np.intp), minlength=len(names))
        groups: dict[tuple[bool, ...], list[int]] = {}
        for code in np.argsort(-counts, kind="stable").tolist():
            groups.setdefault(fails[code], []).append(code)
        bands: list[Band] = []
        for position, (failures, group) in enumerate(sorted(groups.items())):
            room = max(1, _MAX_BANDS - len(bands) - (len(groups) - position - 1))
            n_named = len(group) if len(group) <= room else room - 1
            bands += [Band(names[code], (code,)) for code in sorted(group[:n_named])]
            if rest := group[n_named:]:
                label = "other levels" if all(failures) else "levels in the rule"
                bands.append(Band(f"{len(rest):,} {label}", tuple(rest)))
        return bands


def _ordered_bands(names: list[str], fails: list[tuple[bool, ...]]) -> Iterator[Band]:
    """Levels keep their order. If there are many, neighbours that the rules treat alike share a band."""
    size = math.ceil(len(names) / _MAX_BANDS)
    for _, run in groupby(range(len(names)), fails.__getitem__):
        while part := tuple(islice(run, size)):
            yield Band(names[part[0]] + f" … {names[part[-1]]}" * (len(part) > 1), part)


class _Scale:
    """Maps values to part of an axis: linearly, unless a few outliers would crowd out the rest."""

    def __init__(
        self, feature: Feature, finite: Floats, conditions: Sequence[Condition], start: float, end: float
    ) -> None:
        self._feature, self._is_date, self._start, self._end = feature, feature.kind == "date", start, end
        intervals = [each for each in conditions if isinstance(each, Interval)]
        ends = {value for each in intervals for value, _ in written_ends(feature, each)}
        self._thresholds = sorted(filter(math.isfinite, ends))
        values = np.clip(np.concatenate([finite, self._thresholds]), -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        values = values if len(values) else np.zeros(1)
        self._low, self._high = float(values.min()), float(values.max())
        self._transform: Transform = scale.FuncTransform(np.positive, np.positive)
        self.remark = ""
        bulk = np.quantile(values, [0.05, 0.95])
        if self._low == self._high or np.ptp(self._normalise(bulk)) >= _MIN_BULK_SHARE:
            if self._low < self._high and not self._is_date:
                # Values from 0.2 to 99.8 should have ticks at 0 and 100.
                slack = (self._high - self._low) * _PADDING
                near = [self._low, self._high, *self._round_values(self._low - slack, self._high + slack, 7)]
                self._low, self._high = min(near), max(near)
            return
        if self._low > 0 and not self._is_date:
            self._transform, self.remark = scale.LogTransform(10), " (log scale)"
            if np.ptp(self._normalise(bulk)) >= 2 * _MIN_BULK_SHARE:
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

    def place(self, values: Floats) -> Floats:
        share = _PADDING + (1 - 2 * _PADDING) * self._normalise(values)
        return self._start + (self._end - self._start) * share

    def parts(self, interval: Interval) -> list[tuple[float, float]]:
        start, end = self.place(np.array([interval.lower, interval.upper]))
        part = start if interval.has_lower else self._start, end if interval.has_upper else self._end
        return [part] if interval.lower <= interval.upper else []

    def ticks(self) -> Iterator[Tick]:
        """Thresholds come first, so that they are kept when labels overlap."""
        thresholds = [(value, threshold_text(self._feature, value)) for value in self._thresholds]
        for at, (value, label) in enumerate(thresholds + self._round_labels()):
            yield Tick(self.place(np.array([value]))[0], label, at < len(thresholds))

    def _normalise(self, values: Floats) -> Floats:
        low, high = self._transform.transform([self._low, self._high])
        if low == high:
            return np.full(len(values), 0.5)
        return (self._transform.transform(np.clip(values, self._low, self._high)) - low) / (high - low)

    def _round_labels(self) -> list[tuple[float, str]]:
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
            locator = ticker.MaxNLocator(n_bins, steps=[1, 2, 5, 10], min_n_ticks=1)
            values = list(locator.tick_values(low, high))
        return [float(value) for value in values if low <= value <= high]


class Marker(NamedTuple):
    """The outcomes differ in shape and lightness too, so they can be told apart without colour."""

    name: str
    symbol: str
    colour: str
    area: float
    zorder: float
    max_drawn: int

    @property
    def is_dot(self) -> bool:
        return self.area < 10


# A row's outcome. The last two are for rows without a label.
CAUGHT, MISSED, FALSE_ALARM, TRUE_NEGATIVE, FLAGGED, NOT_FLAGGED = range(6)
MARKERS = (
    Marker("Positives caught", "o", BLUE, 20, 3.05, 1500),
    Marker("Missed", "X", CRIMSON, 36, 5, 1500),
    Marker("False alarms", "^", AMBER, 24, 3, 5000),
    Marker("True negatives", "o", GREY, 5, 2, 10_000),
    Marker("Flagged", "D", "#5e3c99", 12, 3, 3000),
    Marker("Not flagged", "s", "#93a29a", 4, 2, 10_000),
)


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

    @cached_property
    def inside(self) -> Flags:
        """Whether each box holds each row."""
        return box_membership(self.boxes, self.n_rows, self.columns)

    @cached_property
    def outcomes(self) -> NDArray[np.intp]:
        by_label = np.where(self.is_positive, CAUGHT, FALSE_ALARM)
        # Adding 1 turns the outcome of a flagged row into that of an unflagged one.
        return np.where(self.is_labelled, by_label, FLAGGED) + ~self.inside.any(axis=0)

    def totals(self, rows: Flags | slice = slice(None)) -> Floats:
        """The weight of each outcome among these rows."""
        return np.bincount(self.outcomes[rows], self.weights[rows], len(MARKERS)).astype(np.float64)


def features_to_show(boxes: Boxes) -> tuple[int, ...]:
    """The features that the rules use, or the first two if they use none."""
    return boxes.used_features or tuple(range(min(2, len(boxes.features))))


Rows = NDArray[np.intp]

_BOX_FILL = "#dcebf7"
_MAX_LABEL_WIDTH = 1.4
_BOLD_TICK: Style = BOLD | {"size": 8}
_BOX_EDGE: Style = {"color": INK, "linewidth": 1.1, "zorder": 4.5, "clip_on": False, "in_layout": False}
_BOX_NUMBER: Style = _BOLD_TICK | {"color": "white", "va": "top", "zorder": 6, "textcoords": "offset points"}
# Rows are subsampled only beyond this multiple of the limit, since it takes a remark to explain.
_THINNING_SLACK = 1.5
_MIN_OVERPLOTTED = 20
_DENSE_POINTS = 1000
_SHUFFLED_LAYERS = 5


class Chart(NamedTuple):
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
        scene, scales = self._scene, list[FeatureAxis]()
        boxes = [{each.feature: each for each in scene.boxes.boxes[position]} for position in chart.boxes]
        for at in chart.features:
            conditions = [box[at] for box in boxes if at in box]
            scales.append(FeatureAxis(scene.boxes.features[at], scene.columns[at][chart.rows], conditions))
        self.has_jitter |= any(each.bands for each in scales)
        rows, is_plane = np.flatnonzero(chart.rows), len(scales) == 2
        columns = [scene.columns[at][rows] for at in chart.features]
        if is_plane:
            y = scales[1].place(columns[1], self._jitter_by_class(rows))
            self._label_axis(axes.yaxis, scales[1], height)
        else:
            y = self._strip_heights(axes, rows)
        # The classes are side by side in a band, so that the rare one does not hide the common one.
        is_by_class = is_plane and scales[1].scale
        jitter = self._jitter_by_class(rows) if is_by_class else self._random.random(len(rows))
        thinning = self._scatter(axes, chart, scales[0].place(columns[0], jitter), y, width * height)
        y_labels = [label.get_text() for label in axes.get_yticklabels(which="both")]
        # Charts share their margins, so the widest y label so far narrows this one too.
        self._y_label_width = max([self._y_label_width, *(text_width(each, _BOLD_TICK) for each in y_labels)])
        self._label_axis(axes.xaxis, scales[0], width - 0.3 - self._y_label_width)
        for position, box in zip(chart.boxes, boxes, strict=True):
            sides = [each.spans(box.get(at)) for each, at in zip(scales, chart.features, strict=True)]
            parts = list(product(sides[0], sides[1] if is_plane else [Span()]))
            _draw_box(axes, parts, position + 1 if len(boxes) > 1 else None)
        axes.set(xlim=(0, 1), ylim=(0, 1))
        return [chart.remark, thinning, _pile(scales, columns)]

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

    def _label_axis(self, axis: Axis, shown: FeatureAxis, length: float) -> None:
        """Bands get the minor ticks, whose labels are never hidden to make room for others."""
        wrap, is_x = self._figure.wrap, axis is axis.axes.xaxis
        axis.set_label_text(wrap(shown.title, length, max_lines=2), **BODY)
        bands, values = list(shown.band_ticks()), list(shown.scale.ticks() if shown.scale else ())
        labels = [wrap(tick.label, _MAX_LABEL_WIDTH, _BOLD_TICK, max_lines=1) for tick in bands]
        if is_x and not shown.scale:
            band_width = length / len(bands)
            wrapped = [wrap(tick.label, band_width, _BOLD_TICK, max_lines=3) for tick in bands]
            if all(text.split() == tick.label.split() for text, tick in zip(wrapped, bands, strict=True)):
                labels = wrapped
            else:
                axis.set_tick_params(which="minor", labelrotation=90)
        axis.set_remove_overlapping_locs(False)
        _set_ticks(axis, bands, labels, minor=True)
        _set_ticks(axis, values, [tick.label for tick in values], minor=False)
        for divider in shown.dividers():
            (axis.axes.axvline if is_x else axis.axes.axhline)(divider, color=LIGHT_GREY, lw=0.5, zorder=1)

    def _scatter(self, axes: Axes, chart: Chart, x: Floats, y: Floats, area: float) -> str:
        """Draw a mark for each row of the chart, or for a sample. Returns a remark on any sample."""
        outcomes, inside = self._scene.outcomes[chart.rows], self._scene.inside[:, chart.rows]
        is_elsewhere = inside.any(axis=0) & ~inside[list(chart.boxes)].any(axis=0)
        self.has_hollow_marks |= bool(is_elsewhere.any())
        counts = zip(MARKERS, np.bincount(outcomes, minlength=len(MARKERS)), strict=True)
        n_large = sum(min(count, marker.max_drawn) for marker, count in counts if not marker.is_dot)
        shrink, thinned = np.clip(np.sqrt(25 * area / max(1, n_large)), 0.35, 1.2), []
        for (outcome, marker), is_hollow in product(enumerate(MARKERS), (False, True)):
            rows = np.flatnonzero((outcomes == outcome) & (is_elsewhere == is_hollow))
            self._random.shuffle(rows)
            if len(rows) > marker.max_drawn * _THINNING_SLACK:
                name = marker.name.lower() + (" of other boxes" if is_hollow else "")
                thinned.append(f"{marker.max_drawn:,} of {len(rows):,} {name}")
                rows = rows[: marker.max_drawn]
            style = _scatter_style(marker, shrink, is_hollow, is_dense=len(rows) > _DENSE_POINTS)
            # Catches and false alarms are interleaved. Either one always on top would misrepresent the box.
            n_layers = _SHUFFLED_LAYERS if outcome in (CAUGHT, FALSE_ALARM) and not is_hollow else 1
            for layer in filter(len, np.array_split(rows, n_layers)):
                axes.scatter(x[layer], y[layer], **style).set_in_layout(False)
                style["zorder"] += 0.1
        return f"Thinned at random to {'; '.join(thinned)}." if thinned else ""

    def _jitter_by_class(self, rows: Rows) -> Floats:
        """Random numbers from 0 to 1, higher for the positives than for the negatives."""
        shares = self._random.random(len(rows))
        by_class = np.where(self._scene.is_positive[rows], 0.72 + 0.28 * shares, 0.6 * shares)
        return np.where(self._scene.is_labelled[rows], by_class, shares)


def _pile(axes: Sequence[FeatureAxis], columns: Sequence[Floats]) -> str:
    """Many rows on one spot look like one row, so they are pointed out."""
    if not all(each.scale for each in axes):
        return ""
    values = pd.DataFrame(np.column_stack(columns))
    counts = values[np.isfinite(values).all(axis=1)].value_counts()
    if counts.empty or counts.iloc[0] < max(_MIN_OVERPLOTTED, len(values) / 5):
        return ""
    where = " and ".join(
        f"{each.feature.name} is {threshold_text(each.feature, float(value))}"
        for each, value in zip(axes, counts.index[0], strict=True)
    )
    return f"{counts.iloc[0]:,} rows are piled where {where}."


def _scatter_style(marker: Marker, shrink: float, is_hollow: bool, *, is_dense: bool) -> Style:
    style = {"marker": marker.symbol, "rasterized": is_dense, "label": marker.name, "zorder": marker.zorder}
    if is_hollow:
        # Other boxes' false alarms lie under the true negatives, which they would otherwise hide.
        zorder = 1.5 if marker is MARKERS[FALSE_ALARM] else 2.5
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
        for side in compress((x.start, x.end), x.is_closed):
            axes.plot((side, side), (y.start, y.end), **_BOX_EDGE)
        for side in compress((y.start, y.end), y.is_closed):
            axes.plot((x.start, x.end), (side, side), **_BOX_EDGE)
    if parts and number is not None:
        left, top = parts[0][0].start, parts[0][1].end
        while any(np.allclose(text.xy, (left, top), atol=0.04) for text in axes.texts):  # type: ignore[attr-defined]
            top -= 0.08
        frame = {"boxstyle": "square,pad=0.3", "facecolor": INK, "linewidth": 0}
        axes.annotate(str(number), (left, top), (3.5, -3.5), bbox=frame, **_BOX_NUMBER)
