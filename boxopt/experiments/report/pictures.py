"""The plots of an experiment's report, and that of a comparison."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from itertools import cycle, takewhile

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, SymmetricalLogLocator
from matplotlib.transforms import offset_copy
from PIL import Image

from boxopt.experiments.report.comparison import Comparison, Group, Row
from boxopt.output.document import Picture
from boxopt.output.figure import (
    AMBER,
    BLUE,
    BODY,
    BOLD,
    CRIMSON,
    INK,
    MUTED,
    NOTE,
    PlotFigure,
    Style,
    add_legend,
    picture_bytes,
    save_picture,
    set_log_xaxis,
)
from boxopt.output.wording import solver_name
from boxopt.runtime import text as numbers
from boxopt.runtime.files import PathLike, picture_format

_WIDTH, _WIDE = 8.0, 10.0
_FAINT = "#e2e6ea"
_COLOURS = (BLUE, CRIMSON, AMBER, "#1a9970", "#7a4fb5", INK, "#4fb3d9")
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1.2)))
_MARKERS = "os^DvP"
_MAX_LINES, _MAX_COLUMNS = 6, 3
_PALETTE_SIZE = 256

_MIN_SECONDS = 0.001
_MAX_HEADROOM = 2
# Runs often share a loss, so each start is thinner than the one beneath it.
_STARTS: dict[str, Style] = {
    "none": {"color": AMBER, "linewidth": 3.4, "markersize": 9, "zorder": 3},
    "fast": {"color": CRIMSON, "linewidth": 2.2, "markersize": 7, "zorder": 4},
    "polished": {"color": BLUE, "linewidth": 1.2, "markersize": 5, "zorder": 5},
}
_REFERENCES: dict[str, Style] = {
    "Fast Boxes": {"color": MUTED, "linewidth": 1.0, "linestyle": (0, (7, 2, 1, 2)), "zorder": 2},
    "Polished start": {"color": INK, "linewidth": 1.1, "linestyle": (0, (1, 2)), "zorder": 2},
    "Proved optimum": {"color": "#cfe8d5", "linewidth": 6, "zorder": 1, "solid_capstyle": "butt"},
}
_BOUND: Style = {"linestyle": (0, (2.5, 1.5))}
_PROOF: Style = {"marker": "o"}
_STOPPED: Style = {"marker": "s", "markerfacecolor": "white"}


def profiles(ratios: pd.DataFrame, facets: pd.Series, measure: str, caption: str) -> Picture:
    """`ratios` has a column for each competitor. If they are many, those of one facet share a panel."""
    title = f"Performance profile: {measure}"
    panels = _panels(facets)
    figure, charts, width = _panel_grid(len(panels), _WIDTH)
    end = max(2.0, float(ratios.to_numpy()[np.isfinite(ratios.to_numpy())].max())) ** 1.06
    curves = {name: _steps(ratios[name].dropna().to_numpy(), end) for name in ratios}
    styles = _line_styles(panels)
    for axes, names in zip(charts, panels, strict=True):
        prefix = _common_prefix(names)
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
    sizes = conditions.to_numpy()
    axes.set_xlim(-0.15 if sizes.min() < 1 else 0.85, max(2, sizes.max()) * 1.2)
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


def _panel_grid(n_panels: int, width: float) -> tuple[PlotFigure, list[Axes], float]:
    """A figure of this width, its charts, and the width of each."""
    n_columns = min(n_panels, 2 if n_panels == 4 else _MAX_COLUMNS)
    height = {1: 3.0, 2: 2.1}.get(n_columns, 1.45) * width / _WIDTH
    figure = PlotFigure(width, [height] * math.ceil(n_panels / n_columns), n_columns)
    charts = [figure.add_chart(*divmod(index, n_columns), grid=True) for index in range(n_panels)]
    return figure, charts, width / n_columns - 0.7


def _panels(facets: pd.Series) -> list[list[str]]:
    if len(facets) <= _MAX_LINES:
        return [list(facets.index)]
    groups = [list(group.index) for _, group in facets.groupby(facets, sort=False)]
    sizeable = [group for group in groups if len(group) > 1]
    singles = [group[0] for group in groups if len(group) == 1]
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


def save_comparison(comparison: Comparison, path: PathLike) -> None:
    save_picture(comparison_figure(comparison), path, picture_format(path))


def comparison_figure(comparison: Comparison) -> Figure:
    """Best loss and bound over time: a panel for each solver and formulation, and a colour for each start."""
    runs = [row for row in comparison.rows if row.solver and row.has_run]
    panels = [(group, *panel) for group in comparison.groups for panel in _solver_panels(group).items()]
    figure, charts, width = _panel_grid(len(panels), _WIDE)
    figure.add_title(f"Best loss and bound over time, {comparison.size}", _run_legend(comparison, runs))
    for axes, (group, name, rows) in zip(charts, panels, strict=True):
        axes.set_title(figure.wrap(name, width, BOLD, max_lines=2), loc="left", **BOLD)
        _draw_panel(axes, rows, group, _time_span(runs))
    n_absent = sum(not row.has_run for row in comparison.rows if row.solver)
    return figure.finish(
        *map(_group_caption, comparison.groups),
        "Lower is better. A run's clock covers making its own start, building the model and solving.",
        "Early losses may lie above the scale.",
        f"Not drawn: {numbers.counted(n_absent, 'run')} skipped or failed." if n_absent else "",
    )


def _solver_panels(group: Group) -> dict[str, list[Row]]:
    panels: dict[str, list[Row]] = {}
    for row in group.rows:
        if row.solver and row.has_run:
            name = ", ".join(filter(None, [solver_name(row.solver), row.formulation]))
            panels.setdefault(name, []).append(row)
    return panels or {group.formulation or "": []}


def _reference_lines(group: Group) -> dict[str, float]:
    losses = [*(row.allowed_loss for row in group.heuristics), group.optimum]
    return {name: loss for name, loss in zip(_REFERENCES, losses, strict=True) if loss is not None}


def _group_caption(group: Group) -> str:
    parts = [f"{name} {group.amount(loss)}" for name, loss in _reference_lines(group).items()]
    parts += [f"{row.name} is not allowed" for row in group.rows if row.loss != row.allowed_loss]
    if group.optimum is None:
        is_infeasible = any(row.status == "infeasible" for row in group.rows)
        parts.append("proved infeasible" if is_infeasible else "no optimum was proved")
    whose = "" if group.formulation is None else f" by the objective and constraints of {group.formulation}"
    return f"Losses{whose}: {'; '.join(parts)}."


def _run_legend(comparison: Comparison, runs: Sequence[Row]) -> dict[str, Style]:
    used = {row.warm_start for row in runs}
    neutral = {"color": INK, "linewidth": 1.2}
    dot = {"color": INK, "linestyle": "none", "markersize": 6}
    return {
        **{f"Start: {start}": style for start, style in _STARTS.items() if start in used},
        "Best loss": neutral,
        "Loss bound": neutral | _BOUND,
        "Proof": dot | _PROOF,
        "Stopped": dot | _STOPPED,
        **{name: _REFERENCES[name] for group in comparison.groups for name in _reference_lines(group)},
    }


def _time_span(runs: Sequence[Row]) -> tuple[float, float]:
    """From just before the first model to just after the last run, and at least a factor of ten."""
    last = max([10 * _MIN_SECONDS, *(row.seconds for row in runs)])
    first = min([last, *(row.time_to_first for row in runs if row.time_to_first is not None)])
    return max(_MIN_SECONDS, min(first / 1.5, last / 10)), last * 1.25


def _loss_span(group: Group) -> tuple[float, float]:
    """The y limits cover the heuristics and the final losses, except one that would flatten the rest."""
    losses = [row.allowed_loss for row in group.rows if row.allowed_loss is not None]
    bounds = [row.loss_bound for row in group.rows if row.loss_bound is not None]
    low, high = min([0.0, *losses, *bounds]), max([*losses, *bounds], default=0.0)
    lines = _reference_lines(group).values()
    if lines and max(lines) > low:
        ceiling = low + _MAX_HEADROOM * (max(lines) - low)
        high = max(each for each in (*losses, *bounds) if each <= ceiling)
    extent = high - low or 1.0
    return low - 0.04 * extent, high + 0.3 * extent


def _draw_panel(axes: Axes, rows: Sequence[Row], group: Group, times: tuple[float, float]) -> None:
    losses = _loss_span(group)
    set_log_xaxis(axes, *times)
    axes.set_xlabel("Seconds (log scale)", **NOTE)
    axes.set_ylabel("Loss", **NOTE)
    axes.set_ylim(losses)
    axes.yaxis.set_major_formatter("{x:z,.6g}")
    for name, loss in _reference_lines(group).items():
        axes.axhline(loss, **_REFERENCES[name])
    for row in rows:
        _draw_run(axes, row, times[0])
    remarks = [
        f"Start {row.warm_start}: " + ("no model" if row.loss is None else f"ended at {row.loss:,.4g} ↑")
        for row in rows
        if row.loss is None or row.loss > losses[1]
    ]
    if remarks:
        axes.text(0.02, 0.98, "\n".join(remarks), transform=axes.transAxes, va="top", zorder=10, **NOTE)


def _draw_run(axes: Axes, row: Row, earliest: float) -> None:
    style = _STARTS[row.warm_start]
    end = max(earliest, row.time_to_proof or row.seconds)
    for figure, dashes in (("loss", {}), ("loss_bound", _BOUND | {"linewidth": style["linewidth"] * 0.7})):
        known = [
            (min(end, max(earliest, point["seconds"])), value)
            for point in row.trajectory
            if (value := point[figure]) is not None
        ]
        if known:
            seconds, values = zip(*known, (end, known[-1][1]), strict=True)
            axes.plot(seconds, values, drawstyle="steps-post", solid_capstyle="butt", **(style | dashes))
    if row.loss is not None:
        mark = style | (_PROOF if row.status == "optimal" else _STOPPED)
        axes.plot([end], [row.loss], linestyle="none", **mark | {"zorder": style["zorder"] + len(_STARTS)})
