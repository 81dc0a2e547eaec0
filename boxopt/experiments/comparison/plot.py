"""Best loss and bound over time: a panel for each solver and formulation, and a colour for each start."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxopt.experiments.comparison.findings import decimals_of
from boxopt.experiments.comparison.rows import EXACT, FAST, POLISHED, Comparison, Group, Row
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
    set_log_xaxis,
)
from boxopt.output.wording import solver_name
from boxopt.runtime import text as numbers

_MAX_COLUMNS = 3
# The figure's width and a panel's height in inches, by the number of columns.
_SIZES = {1: (8.4, 3.2), 2: (10.0, 3.0), 3: (12.0, 2.3)}
_MIN_SECONDS = 0.001
_MAX_HEADROOM = 2
# Runs often share a loss, so each start is thinner than the one beneath it.
_STARTS: dict[str, Style] = {
    "none": {"color": AMBER, "linewidth": 3.4, "markersize": 9, "zorder": 3},
    "fast": {"color": CRIMSON, "linewidth": 2.2, "markersize": 7, "zorder": 4},
    "polished": {"color": BLUE, "linewidth": 1.2, "markersize": 5, "zorder": 5},
}
_REFERENCE_STYLES: dict[str, Style] = {
    FAST: {"color": MUTED, "linewidth": 1.0, "linestyle": (0, (7, 2, 1, 2)), "zorder": 2},
    POLISHED: {"color": INK, "linewidth": 1.1, "linestyle": (0, (1, 2)), "zorder": 2},
    "optimum": {"color": "#cfe8d5", "linewidth": 6, "zorder": 1, "solid_capstyle": "butt"},
}
_BOUND: Style = {"linestyle": (0, (2.5, 1.5))}


class _ReferenceLine(NamedTuple):
    label: str
    loss: float | None
    style: Style


def comparison_figure(comparison: Comparison) -> Figure:
    groups = [(group, _panels(group) or {"": []}) for group in comparison.groups]
    n_columns = min(_MAX_COLUMNS, max(len(panels) for _, panels in groups))
    n_rows = [math.ceil(len(panels) / n_columns) for _, panels in groups]
    width, height = _SIZES[n_columns]
    figure = PlotFigure(width, [height] * sum(n_rows), n_columns)
    limit = numbers.counted(comparison.max_boxes, "box", "boxes")
    figure.add_title(f"Best loss and bound over time, with at most {limit}", _run_legend(comparison))
    for number, (group, panels) in enumerate(groups):
        for index, (name, rows) in enumerate(panels.items()):
            axes = figure.add_chart(sum(n_rows[:number]) + index // n_columns, index % n_columns)
            _draw_panel(axes, rows, group, _time_span(comparison))
            axes.set_ylabel("" if index % n_columns else "Loss", **NOTE)
            title = figure.wrap(name, width / n_columns - 0.8, BOLD, max_lines=1)
            if index == 0:
                # The group's legend is wider than a panel, so blank lines above the title make room for it.
                title = "\n" * (1 if group.formulation is None else 3) + title
                _add_group_legend(figure, axes, group, height)
            axes.set_title(title, loc="left", **BOLD)
    return figure.finish(_caption(comparison))


def _add_group_legend(figure: PlotFigure, axes: Axes, group: Group, height: float) -> None:
    entries = [(line.label, line.style or {"linestyle": "none"}) for line in _reference_lines(group)]
    heading = "" if group.formulation is None else f"By the objective and constraints of {group.formulation}"
    title = figure.wrap(heading, figure.get_figwidth() - 1, BOLD, max_lines=1)
    place = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1 + 0.27 / height),
        "borderpad": 0,
        "borderaxespad": 0,
    }
    legend = add_legend(axes, entries, BODY, title=title, ncols=3, **place)
    legend.get_title().set(**BOLD)
    legend.set_in_layout(False)


def _panels(group: Group) -> dict[str, list[Row]]:
    panels: dict[str, list[Row]] = {}
    for row in group.rows:
        if row.method == EXACT and row.has_run:
            name = ", ".join(filter(None, [solver_name(row.solver or ""), row.formulation]))
            panels.setdefault(name, []).append(row)
    return panels


def _reference_lines(group: Group) -> list[_ReferenceLine]:
    decimals, lines = decimals_of(group), []
    for method in (FAST, POLISHED):
        row = group.heuristic(method)
        if row.allowed_loss is not None:
            lines.append(
                _ReferenceLine(
                    f"{row.name} {numbers.amount(row.loss, decimals)}", row.loss, _REFERENCE_STYLES[method]
                )
            )
        elif row.has_run:
            lines.append(_ReferenceLine(f"{row.name}: not allowed, so not drawn", None, {}))
    if group.optimum is None:
        is_infeasible = any(row.status == "infeasible" for row in group.rows)
        return [
            *lines,
            _ReferenceLine("Proved infeasible" if is_infeasible else "No optimum was proved", None, {}),
        ]
    label = f"Proved optimum {numbers.amount(group.optimum, decimals)}"
    return [*lines, _ReferenceLine(label, group.optimum, _REFERENCE_STYLES["optimum"])]


def _run_legend(comparison: Comparison) -> dict[str, Style]:
    used = {row.warm_start for row in comparison.rows if row.has_run}
    neutral = {"color": INK, "linewidth": 1.2}
    dot = {"color": INK, "linestyle": "none", "markersize": 6}
    return {
        **{f"Start: {start}": style for start, style in _STARTS.items() if start in used},
        "Best loss": neutral,
        "Loss bound": neutral | _BOUND,
        "Proof": dot | _end_marker(is_proved=True),
        "Stopped": dot | _end_marker(is_proved=False),
    }


def _end_marker(*, is_proved: bool) -> Style:
    return {"marker": "o"} if is_proved else {"marker": "s", "markerfacecolor": "white"}


def _time_span(comparison: Comparison) -> tuple[float, float]:
    """From just before the first model to just after the last run, and at least a factor of ten."""
    rows = [row for row in comparison.rows if row.method == EXACT and row.has_run]
    last = max([10 * _MIN_SECONDS, *(row.seconds or 0.0 for row in rows)])
    first = min(
        [last, *(point.seconds for row in rows for point in row.trajectory if point.loss is not None)]
    )
    return max(_MIN_SECONDS, min(first / 1.5, last / 10)), last * 1.25


def _loss_span(group: Group) -> tuple[float, float]:
    """The y limits cover the heuristics and the final losses, except one that would flatten the rest."""
    losses = [row.allowed_loss for row in group.rows if row.allowed_loss is not None]
    bounds = [row.loss_bound for row in group.rows if row.loss_bound is not None]
    low, high = min([0.0, *losses, *bounds]), max([*losses, *bounds], default=0.0)
    lines = [line.loss for line in _reference_lines(group) if line.loss is not None]
    if lines and max(lines) > low:
        ceiling = low + _MAX_HEADROOM * (max(lines) - low)
        high = max(each for each in (*losses, *bounds) if each <= ceiling)
    extent = high - low or 1.0
    return low - 0.04 * extent, high + 0.3 * extent


def _draw_panel(axes: Axes, rows: Sequence[Row], group: Group, times: tuple[float, float]) -> None:
    losses = _loss_span(group)
    set_log_xaxis(axes, *times)
    axes.set_xlabel("Seconds (log scale)", **NOTE)
    axes.set_ylim(losses)
    axes.yaxis.set_major_formatter("{x:z,.6g}")
    for line in _reference_lines(group):
        if line.loss is not None:
            axes.axhline(line.loss, **line.style)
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
    style = _STARTS[row.warm_start or "none"]
    end = max(earliest, row.time_to_proof or row.seconds or 0.0)
    for figure, dashes in (("loss", {}), ("loss_bound", _BOUND | {"linewidth": style["linewidth"] * 0.7})):
        known = [
            (min(end, max(earliest, point.seconds)), value)
            for point in row.trajectory
            if (value := getattr(point, figure)) is not None
        ]
        if known:
            seconds, values = zip(*known, (end, known[-1][1]), strict=True)
            axes.plot(seconds, values, drawstyle="steps-post", solid_capstyle="butt", **(style | dashes))
    if row.loss is not None:
        mark = (
            style
            | _end_marker(is_proved=row.status == "optimal")
            | {"zorder": style["zorder"] + len(_STARTS)}
        )
        axes.plot([end], [row.loss], linestyle="none", **mark)


def _caption(comparison: Comparison) -> str:
    caption = (
        "Lower is better. A run's clock covers making its own start, building the model and solving. "
        "Early losses may lie above the scale."
    )
    if n_absent := sum(row.method == EXACT and not row.has_run for row in comparison.rows):
        caption += f" Not drawn: {numbers.counted(n_absent, 'run')} skipped or failed."
    return caption
