"""The sections on solving: proofs, times and gaps, and the effect of a warm start."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from boxopt.experiments.report import cells, pictures
from boxopt.experiments.report.cells import Measure, against_focus, pair, tests_table
from boxopt.experiments.report.runs import (
    DISTANCE,
    INTEGRAL,
    NODE_SHIFT,
    PROBLEM_SETTINGS,
    SEARCH_SETTINGS,
    SPLIT_SETTINGS,
    TIME,
    TIME_SHIFT,
    by_competitor,
    competitors,
    fixed_settings,
    focus_competitor,
    format_log_time,
    instances,
    log_time,
)
from boxopt.experiments.statistics import performance_ratios
from boxopt.output.document import Block, Heading, Items, Table, Text
from boxopt.runtime import text as numbers

_MAX_INSTANCES, _MAX_CONTRADICTIONS = 150, 20
_INSTANCE = ["data", "instance"]
_DEFINITIONS = (
    "Seeds are averaged first, then instances. Time and nodes are geometric means, shifted by "
    f"{TIME_SHIFT} s and {NODE_SHIFT} nodes. A solver's time is to a proof, and an unproved or failed run "
    "counts as its limit. Optimum (runs that reached it) and distance, (loss − optimum) / loss, cover the "
    "instances that some run proved. There, what the gap has beyond the distance lies in the bound. "
    "No model is a distance of 100%, and no bound a gap of 100%. The primal integral is the distance from "
    "the best loss, summed over time."
)

_START_ORDER = {"none": 0, "fast": 1, "polished": 2}


def contradictions(scored: pd.DataFrame) -> list[Block]:
    refuted = scored[scored["is_refuted"]]
    if refuted.empty:
        return []
    names = competitors(scored, SEARCH_SETTINGS)
    places = instances(scored.assign(boxes=scored["k"]), ["boxes", *SPLIT_SETTINGS, *PROBLEM_SETTINGS])
    lines = [
        f"{names[at]}, on {places[at]}, claims "
        + (
            "that there is no model"
            if run["status"] == "infeasible"
            else f"a bound of {run['loss_bound']:.10g}"
        )
        + f", but a model has a loss of {run['covered_loss']:.10g} (run {run['key']})."
        for at, run in zip(refuted.index, refuted.head(_MAX_CONTRADICTIONS).to_dict("records"), strict=False)
    ]
    warning = (
        f"{numbers.counted(len(refuted), 'bound is', 'bounds are')} above a loss that a run reached, so a "
        "solver or a formulation is wrong. These runs count as unproved, with a gap of 100%."
    )
    return [Text(warning, is_warning=True), Items("Contradicted bounds", tuple(lines))]


def solving_section(runs: pd.DataFrame, focus: str | None) -> list[Block]:
    if runs.empty:
        return []
    blocks: list[Block] = [
        Heading("Solving"),
        Text(fixed_settings(runs)),
        Text(_DEFINITIONS),
        *_cautions(runs),
    ]
    blocks.append(_summary("All instances", runs))
    n_ran = runs.groupby("instance")["competitor"].transform("nunique")
    common = runs[n_ran == runs["competitor"].nunique()]
    if 0 < len(common) < len(runs):
        blocks.append(_summary("The instances that every competitor ran", common))
    if runs["k"].nunique() > 1:
        for k in sorted(runs["k"].unique(), key=lambda k: (len(k), k)):
            blocks.append(_summary(f"Instances with K={k}", runs[runs["k"] == k]))
    blocks += _by_instance(runs)

    solves = runs[runs["is_solve"]]
    if solves["competitor"].nunique() > 1:
        times = solves["time"].where(solves["is_proved_in_horizon"], np.inf)
        blocks += _profile(solves, times, TIME.name)
        capped = by_competitor(solves, log_time(times.clip(upper=solves["horizon"])), _INSTANCE)
        blocks += against_focus(capped, focus_competitor(solves, focus), TIME)
    if runs["competitor"].nunique() > 1:
        known = runs[runs["best_loss"].notna()]
        blocks += _profile(known, known["integral"].mask(known["is_failed"], np.inf), INTEGRAL.name)
        for measure, column in ((INTEGRAL, "integral"), (DISTANCE, "distance")):
            values = by_competitor(runs, runs[column], _INSTANCE)
            blocks += against_focus(values, focus_competitor(runs, focus), measure)
    return blocks


def _cautions(runs: pd.DataFrame) -> list[Block]:
    cautions = {
        "Time limits differ, which favours a short limit in the mean time and a long one elsewhere. The "
        "primal integral, the profiles and the tests of time stop at each instance's shortest limit.": (
            _limits_differ(runs)
        ),
        "A custom formulation's proofs and gaps are about its own model, and never settle the plain "
        "problem's optimum.": not runs["is_plain"].all(),
        "A custom objective makes instances of its own, and is never compared with the plain loss. So does "
        "an added constraint.": (runs["objective_of"] != "").any(),
    }
    return [Text(caution) for caution, applies in cautions.items() if applies]


def _limits_differ(runs: pd.DataFrame) -> bool:
    return bool((runs["is_solve"] & (runs["limit"] > runs["horizon"])).any())


def _summary(title: str, runs: pd.DataFrame) -> Table:
    def mean(values: pd.Series) -> pd.Series:
        return by_competitor(runs, values, ["instance"]).mean()

    def share(part: str, whole: str) -> list[str]:
        return list(map(cells.out_of, groups[part].sum(), groups[whole].sum()))

    groups = runs.groupby("competitor", sort=False)
    counts, n_instances = groups["instance"].nunique(), runs["instance"].nunique()
    columns = {
        "Competitor": [cells.marked(str(name), cells.FEWER, n < n_instances) for name, n in counts.items()],
        "Instances": map(cells.whole, counts),
    }
    if runs["is_failed"].any():
        columns["Failed"] = map(cells.whole, groups["is_failed"].sum())
    columns["Proved"] = share("is_proved", "is_solve")
    if _limits_differ(runs):
        columns["In shortest limit"] = share("is_proved_in_horizon", "is_solve")
    nodes = np.exp(mean(pd.Series(np.log(runs["nodes"] + NODE_SHIFT)))) - NODE_SHIFT
    lacks_nodes = groups["nodes"].count().between(1, groups["key"].count() - 1)
    columns |= {
        "Optimum": share("is_optimum", "has_optimum"),
        "Time": map(format_log_time, mean(log_time(runs["time"]))),
        "Nodes": [
            cells.marked(cells.whole(each), cells.PARTLY_KNOWN, lacks)
            for each, lacks in zip(nodes, lacks_nodes, strict=True)
        ],
        "Gap": map(cells.percent, mean(runs["gap"])),
    }
    if not runs["has_optimum"].all():
        columns["Gap, optimum known"] = map(cells.percent, mean(runs["gap"].where(runs["has_optimum"])))
    columns["Distance"] = map(cells.percent, mean(runs["distance"].where(runs["has_optimum"])))
    columns["Primal integral"] = map(cells.seconds, mean(runs["integral"]))
    n_known = runs["instance"][runs["has_optimum"]].nunique()
    footnotes = (
        f"The optimum is known for {n_known:,} of {numbers.counted(n_instances, 'instance')}.",
        f"{cells.FEWER} Ran on fewer, so its means are not comparable with the others'."
        if (counts < n_instances).any()
        else "",
        f"{cells.PARTLY_KNOWN} Over the runs that gave a count." if lacks_nodes.any() else "",
    )
    return cells.make_table(title, columns, footnotes)


def _by_instance(runs: pd.DataFrame) -> list[Table]:
    known = runs.drop_duplicates("instance")
    order = {name: at for at, name in enumerate(runs["data"].unique())}
    known = known.sort_values("data", key=lambda names: names.map(order), kind="stable").set_index("instance")
    shown = known.head(_MAX_INSTANCES)
    decimals = [numbers.decimals_for([loss]) for loss in shown["best_loss"].fillna(0)]
    leading = {
        "Instance": list(shown.index),
        "Best loss": [
            numbers.amount(None if np.isnan(loss) else loss, places)
            for loss, places in zip(shown["best_loss"], decimals, strict=True)
        ],
        "Best bound": list(map(_bound, shown["has_optimum"], shown["best_bound"], decimals)),
    }
    distances, proofs, failures = (
        by_competitor(runs, runs[column].astype(float), ["instance"]).loc[shown.index]
        for column in ("distance", "is_proved", "is_failed")
    )
    others = {
        str(name): [
            cells.marked(cells.marked(cells.percent(far), "✓", proved == 1), cells.FAILURES, failed > 0)
            for far, proved, failed in zip(distances[name], proofs[name], failures[name], strict=True)
        ]
        for name in distances
    }
    footnotes = (
        "✓ Proved with every seed.",
        f"{cells.FAILURES} A run failed." if runs["is_failed"].any() else "",
        f"These are the first {len(shown)} of {len(known):,}; runs.csv has all."
        if len(shown) < len(known)
        else "",
    )
    return cells.split_wide_table("Distance from the best loss, by instance", leading, others, footnotes)


def _bound(has_optimum: bool, bound: float, decimals: int) -> str:
    if has_optimum:
        return "proved"
    if np.isnan(bound):
        return numbers.UNKNOWN
    return "infeasible" if bound == np.inf else numbers.amount_at_least(bound, decimals)


def _profile(runs: pd.DataFrame, costs: pd.Series, name: str) -> list[Block]:
    """Each seed is a problem of its own here, since a mean of proofs and failures is neither."""
    if not np.isfinite(costs).any():
        return []
    table = by_competitor(runs, costs + TIME_SHIFT, ["instance", "seed"])
    ratios = pd.DataFrame(performance_ratios(table.to_numpy(float)), columns=table.columns)
    first = runs.drop_duplicates("competitor").set_index("competitor")
    facets = first["solver"] + " " + first["formulation"] + " " + first["options"]
    caption = (
        "The share of a competitor's runs that are within a factor of the best competitor's on the same "
        f"instance and seed, after a shift of {TIME_SHIFT} s. Higher is better."
    )
    return [pictures.profiles(ratios, dict(facets), name, caption)]


def starts_section(compared: pd.DataFrame) -> list[Block]:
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
