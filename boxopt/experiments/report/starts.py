"""The effect of a warm start, with all other settings equal."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from boxopt.experiments.report import cells
from boxopt.experiments.report.paired import Measure, pair, tests_table
from boxopt.experiments.report.runs import SEARCH_SETTINGS, by_competitor, competitors
from boxopt.experiments.report.searches import INTEGRAL, TIME, TIME_SHIFT, log_time
from boxopt.output.document import Block, Heading, Text

_START_ORDER = {"none": 0, "fast": 1, "polished": 2}
_INSTANCE = ["data", "instance"]


def section(compared: pd.DataFrame) -> list[Block]:
    groups = dict(_groups(compared[compared["is_solve"]]))
    if not groups:
        return []
    rows = [row for name, runs in groups.items() for row in _rows(name, runs)]
    footnotes = (
        "Each configuration is on the instances that all its starts ran, and ratios are to its first row.",
        f"They are of geometric means shifted by {TIME_SHIFT} s, with an unproved run at its limit.",
        "Below 1 is faster.",
        "The whole time includes making the start and building the model.",
        "Distance is from the best loss of any run.",
        "Spreads are over seeds: slowest / fastest, and greatest − least distance.",
    )
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    if set(columns["Failed"]) == {"0"}:
        del columns["Failed"]
    blocks: list[Block] = [
        Heading("Starts"),
        cells.make_table("Each start, by configuration", columns, footnotes),
    ]
    if outcomes := _start_outcomes(groups):
        blocks.append(Text(f"What the solvers did with a start: {outcomes}."))
    return [*blocks, *_tests(groups, TIME), *_tests(groups, INTEGRAL)]


def _tests(groups: dict[str, pd.DataFrame], measure: Measure) -> list[Block]:
    each, pooled = {}, defaultdict(list)
    for name, runs in groups.items():
        means = by_competitor(
            runs, log_time(runs["time"]) if measure is TIME else runs["integral"], _INSTANCE
        )
        base, *warm = means.columns
        for start in warm:
            each[f"{name}: {start} against {base}"] = pair(means[start], means[base])
            pooled[f"{start} against {base}"].append(each[f"{name}: {start} against {base}"])
    headers = ("Comparison", "Warmer start", "Colder start")
    blocks = tests_table(f"Paired tests of starts: {measure.name}", each, measure, headers)
    if len(groups) == 1:
        return blocks
    # Pooling leaves fewer tests, so Holm's adjustment costs less power.
    means_of = {name: pd.concat(parts).groupby(level="data").mean() for name, parts in pooled.items()}
    title = f"Paired tests of starts, over the configurations that ran on each data set: {measure.name}"
    return tests_table(title, means_of, measure, headers) + blocks


def _groups(solves: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Groups of runs that differ only in their start. The start is the competitor."""
    configurations = competitors(solves, [name for name in SEARCH_SETTINGS if name != "warm_start"])
    for name, runs in solves.groupby(configurations, sort=False):
        n_starts = runs["warm_start"].nunique()
        common = runs[runs.groupby("instance")["warm_start"].transform("nunique") == n_starts]
        if n_starts > 1 and len(common):
            ordered = common.sort_values(
                "warm_start",
                key=lambda starts: starts.map(_START_ORDER).fillna(len(_START_ORDER)),
                kind="stable",
            )
            yield str(name), ordered.assign(competitor=ordered["warm_start"])


def _rows(name: str, runs: pd.DataFrame) -> Iterator[dict[str, str]]:
    def mean(values: pd.Series) -> pd.Series:
        return by_competitor(runs, values, ["instance"]).mean()

    def spread(values: pd.Series) -> pd.Series:
        seeds = values.groupby([runs["competitor"], runs["instance"]])
        return mean((seeds.transform("max") - seeds.transform("min")).where(seeds.transform("count") > 1))

    whole, alone = mean(log_time(runs["time"])), mean(log_time(runs["solver_time"]))
    figures = {
        "Time": whole.map(TIME.format),
        "Time ratio": np.exp(whole - whole.iloc[0]).map(cells.hundredths),
        "Solver alone": np.exp(alone - alone.iloc[0]).map(cells.hundredths),
        "Distance": mean(runs["distance"]).map(cells.percent),
        "Gap": mean(runs["gap"]).map(cells.percent),
        "Primal integral": mean(runs["integral"]).map(cells.seconds),
        "Time spread": np.exp(spread(log_time(runs["time"]))).map(cells.hundredths),
        "Distance spread": spread(runs["distance"]).map(cells.percent),
    }
    for start, own in runs.groupby("competitor", sort=False):
        yield {
            "Configuration": name,
            "Start": str(start),
            "Instances": cells.whole(own["instance"].nunique()),
            "Failed": cells.whole(own["is_failed"].sum()),
            "Proved": cells.out_of(own["is_proved"].sum(), len(own)),
            **{column: values[start] for column, values in figures.items()},
        }


def _start_outcomes(groups: dict[str, pd.DataFrame]) -> str:
    runs = pd.concat(groups.values())
    started = runs[(runs["warm_start"] != "none") & runs["start"].notna()]
    return "; ".join(
        f"{solver}, " + ", ".join(f"{outcome} {n:,}" for outcome, n in Counter(own["start"]).most_common())
        for solver, own in started.groupby("solver", sort=False)
    )
