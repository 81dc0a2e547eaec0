"""A report's plots."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from itertools import cycle, takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, SymmetricalLogLocator
from matplotlib.transforms import offset_copy
from PIL import Image

from boxopt.output.document import Picture
from boxopt.output.figure import (
    AMBER,
    BLUE,
    BODY,
    BOLD,
    CRIMSON,
    INK,
    NOTE,
    PlotFigure,
    Style,
    add_legend,
    picture_bytes,
    set_log_xaxis,
)

_WIDTH = 8.0
_FAINT = "#e2e6ea"
_COLOURS = (BLUE, CRIMSON, AMBER, "#1a9970", "#7a4fb5", INK, "#4fb3d9")
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1.2)))
_MARKERS = "os^DvP"
_MAX_LINES, _MAX_COLUMNS = 6, 3
_PALETTE_SIZE = 256


def profiles(ratios: pd.DataFrame, facets: Mapping[Any, str], measure: str, caption: str) -> Picture:
    """`ratios` has a column for each competitor. If they are many, those of one facet share a panel."""
    title = f"Performance profile: {measure}"
    panels = _panels(list(ratios.columns), facets)
    n_columns = min(len(panels), 2 if len(panels) == 4 else _MAX_COLUMNS)
    width, height = _WIDTH / n_columns - 0.7, {1: 3.0, 2: 2.1}.get(n_columns, 1.45)
    figure = PlotFigure(_WIDTH, [height] * math.ceil(len(panels) / n_columns), n_columns)
    end = max(2.0, float(ratios.to_numpy()[np.isfinite(ratios.to_numpy())].max())) ** 1.06
    curves = {name: _steps(ratios[name].dropna().to_numpy(), end) for name in ratios}
    styles = _line_styles(panels)
    for index, names in enumerate(panels):
        axes, prefix = figure.add_chart(*divmod(index, n_columns), grid=True), _common_prefix(names)
        axes.set_title(figure.wrap(prefix.rstrip(", "), width, BOLD, max_lines=3), loc="left", **BOLD)
        set_log_xaxis(axes, 1 / end**0.02, end, suffix="×")
        axes.set(ylim=(-0.03, 1.03), yticks=[0, 0.25, 0.5, 0.75, 1])
        axes.yaxis.set_major_formatter("{x:.0%}")
        for name, curve in curves.items():
            style = styles[name] if name in names else {"color": _FAINT, "linewidth": 0.8, "zorder": 1.9}
            axes.plot(*curve, drawstyle="steps-post", **style)
        entries, below = [], offset_copy(axes.transAxes, figure, y=-0.2)
        for name in names:
            label, n_runs = name.removeprefix(prefix), ratios[name].count()
            label += "" if n_runs == len(ratios) else f" ({n_runs}/{len(ratios)} runs)"
            entries.append((figure.wrap(label, width - 0.4, NOTE, max_lines=3), styles[name]))
        add_legend(
            axes, entries, NOTE, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below, borderpad=0
        )
    caption += " Grey lines are the other panels'." * (len(panels) > 1)
    return _picture(figure, f"profile {measure}", title, caption)


def accuracy_by_size(accuracy: pd.DataFrame, conditions: pd.DataFrame, section: str) -> Picture:
    """Both have a row for each data set, and a column for each competitor."""
    figure = PlotFigure(_WIDTH, [max(3.4, 0.3 * len(accuracy.columns))])
    axes = figure.add_chart(grid=True)
    # A model may have no conditions, so the axis is linear below 1.
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set_xlim(
        -0.15 if conditions.to_numpy().min() < 1 else 0.85, max(2, conditions.to_numpy().max()) * 1.2
    )
    axes.xaxis.set_major_locator(SymmetricalLogLocator(linthresh=1, base=10, subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_major_formatter("{x:.3g}")
    axes.minorticks_off()
    axes.set_xlabel("Conditions", **BODY)
    axes.set_ylabel("Balanced accuracy", **BODY)
    entries = []
    for name, colour, marker in zip(accuracy, cycle(_COLOURS), cycle(_MARKERS)):
        style: Style = {"color": colour, "marker": marker, "linestyle": "none"}
        axes.plot(conditions[name], accuracy[name], markersize=3.5, markeredgewidth=0, alpha=0.4, **style)
        mean = conditions[name].mean(), accuracy[name].mean()
        axes.plot(*mean, markersize=9, markeredgecolor="white", zorder=3, **style)
        entries.append((figure.wrap(str(name), 2, NOTE, max_lines=3), style))
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= min(high, 1)])
    add_legend(axes, entries, NOTE, loc="upper left", bbox_to_anchor=(1, 1))
    caption = "Large marks are means over the data sets, and small ones are data sets. Up and left is better."
    return _picture(figure, f"{section} size", "Balanced accuracy against conditions", caption)


def rank_by_imbalance(
    ratios: pd.Series, ranks: pd.Series, n_competitors: int, title: str, caption: str, section: str
) -> Picture:
    figure = PlotFigure(_WIDTH, [2.6])
    axes = figure.add_chart(grid=True)
    set_log_xaxis(axes, ratios.min() / 1.5, ratios.max() * 1.5)
    axes.set_ylim(n_competitors + 0.5, 0.5)
    axes.yaxis.set_major_locator(MaxNLocator(12, integer=True))
    axes.yaxis.set_major_formatter("{x:.0f}")
    axes.set_xlabel("Negatives per positive", **BODY)
    axes.set_ylabel("Rank", **BODY)
    axes.scatter(ratios, ranks, s=36, color=BLUE, edgecolors="white", linewidths=0.6, zorder=3)
    return _picture(figure, f"{section} ranks", title, caption)


def _panels(names: list[str], facets: Mapping[Any, str]) -> list[list[str]]:
    if len(names) <= _MAX_LINES:
        return [names]
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(facets[name], []).append(name)
    sizeable = [group for group in groups.values() if len(group) > 1]
    singles = [group[0] for group in groups.values() if len(group) == 1]
    return [
        part.tolist()
        for group in filter(None, [*sizeable, singles])
        for part in np.array_split(np.array(group, dtype=object), math.ceil(len(group) / _MAX_LINES))
    ]


def _line_styles(panels: list[list[str]]) -> dict[str, Style]:
    """A legend label has the same style in every panel, if there are enough colours."""
    labels = {name: name.removeprefix(_common_prefix(names)) for names in panels for name in names}
    distinct = list(dict.fromkeys(labels.values()))
    styles = {}
    for names in panels:
        for place, name in enumerate(names):
            at = distinct.index(labels[name]) if len(distinct) <= len(_COLOURS) else place
            styles[name] = {"color": _COLOURS[at], "linestyle": _DASHES[at % len(_DASHES)], "linewidth": 1.6}
    return styles


def _common_prefix(names: Sequence[str]) -> str:
    """The leading settings that all the names have, with the comma after them."""
    settings = zip(*(name.split(", ")[:-1] for name in names), strict=False)
    return "".join(f"{each[0]}, " for each in takewhile(lambda each: len(set(each)) == 1, settings))


def _steps(ratios: np.ndarray, end: float) -> tuple[np.ndarray, np.ndarray]:
    factors = np.unique([1, *ratios[np.isfinite(ratios)], end])
    return factors, np.searchsorted(np.sort(ratios), factors, side="right") / max(1, len(ratios))


def _picture(figure: PlotFigure, name: str, title: str, caption: str) -> Picture:
    figure.add_title(title)
    # With a palette the file is half the size, which matters where reports are committed.
    with Image.open(io.BytesIO(picture_bytes(figure.finish(caption), "png"))) as image:
        reduced = image.convert("RGB").quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
    file = io.BytesIO()
    reduced.save(file, "png")
    return Picture(name, title, file.getvalue())
