"""The sections on solving: proofs, times and gaps, and the effect of a warm start."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from boxopt.experiments.report import cells, pictures
from boxopt.experiments.report.cells import Measure, against_focus, pair, tests_table
from boxopt.experiments.report.runs import (
    DISTANCE,
    INTEGRAL,
    MILP_SIZES,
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
    strip_paths_and_hosts,
)
from boxopt.experiments.statistics import performance_ratios
from boxopt.output.document import Block, Heading, Items, Table, Text
from boxopt.runtime import text as numbers

_MAX_INSTANCES, _MAX_CONTRADICTIONS = 150, 20
_INSTANCE = ["data", "instance"]
_DEFINITIONS = (
    "Seeds are averaged first, then instances. Times and counts are geometric means, shifted by "
    f"{TIME_SHIFT} s and by {NODE_SHIFT}. A solver's time is to a proof, and an unproved or failed run "
    "counts as its limit. Optimum (runs that reached it) and distance, (loss − optimum) / loss, cover the "
    "instances that some run proved. There, what the gap has beyond the distance lies in the bound. "
    "No model is a distance of 100%, and no bound a gap of 100%. The primal integral is the distance from "
    "the best loss, summed over time. The LP and root gaps are (best loss − bound) / best loss."
)
_MARKS = {
    cells.FEWER: "Ran on fewer, so its means are not comparable with the others'.",
    cells.PARTLY_KNOWN: "Over the runs that gave this figure.",
}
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
    blocks += [table for title, part in _parts(runs) for table in _summaries(title, part)]
    blocks += _by_instance(runs)

    # A competitor that is alone under its objective would look the best in a profile.
    runs = runs[runs["objective_of"] == runs["objective_of"].min()]
    solves = runs[runs["is_solve"]]
    if solves["competitor"].nunique() > 1:
        times = solves["time"].where(solves["is_proved_in_horizon"], np.inf)
        blocks += _profile(solves, times, TIME.name)
        capped = by_competitor(solves, log_time(times.clip(upper=solves["horizon"])), _INSTANCE)
        blocks += against_focus(capped, focus_competitor(solves, focus), TIME)
    if runs["competitor"].nunique() > 1:
        known = runs[runs["best_loss"].notna()]
        blocks += _profile(known, known["integral"].mask(known["is_failed"], np.inf), INTEGRAL.name)
        distances = by_competitor(runs, runs["distance"], _INSTANCE)
        blocks += against_focus(distances, focus_competitor(runs, focus), DISTANCE)
    return blocks


def _parts(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The sets of runs to summarise, with their titles. No mean is taken over two objectives."""
    for objective, own in runs.groupby("objective_of"):
        under = f", under {strip_paths_and_hosts(str(objective))}" if objective else ""
        yield f"All instances{under}", own
        n_ran = own.groupby("instance")["competitor"].transform("nunique")
        common = own[n_ran == own["competitor"].nunique()]
        if 0 < len(common) < len(own):
            yield f"The instances that every competitor ran{under}", common
        if own["k"].nunique() > 1:
            for k in sorted(own["k"].unique(), key=lambda k: (len(k), k)):
                yield f"Instances with K={k}{under}", own[own["k"] == k]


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


def _mean(runs: pd.DataFrame, values: pd.Series) -> pd.Series:
    return by_competitor(runs, values, ["instance"]).mean()


def _summaries(title: str, runs: pd.DataFrame) -> Iterator[Table]:
    """What each competitor achieved, and then how large and how tight the MILPs are."""
    n_ran, n_instances = (
        runs.groupby("competitor", sort=False)["instance"].nunique(),
        runs["instance"].nunique(),
    )

    def table(title: str, runs: pd.DataFrame, columns: dict[str, list[str]], footnote: str = "") -> Table:
        names = [
            cells.marked(name, cells.FEWER, n_ran[name] < n_instances) for name in runs["competitor"].unique()
        ]
        texts = [*names, *chain(*columns.values())]
        legend = (
            f"{mark} {text}" for mark, text in _MARKS.items() if any(each.endswith(mark) for each in texts)
        )
        return cells.make_table(title, {"Competitor": names, **columns}, [footnote, *legend])

    def share(part: str, whole: str) -> list[str]:
        return list(map(cells.out_of, groups[part].sum(), groups[whole].sum()))

    def percent(values: pd.Series) -> list[str]:
        return list(map(cells.percent, _mean(runs, values)))

    groups, is_known = runs.groupby("competitor", sort=False), runs["has_optimum"]
    columns = {"Instances": list(map(cells.whole, n_ran))}
    if runs["is_failed"].any():
        columns["Failed"] = list(map(cells.whole, groups["is_failed"].sum()))
    columns["Proved"] = share("is_proved", "is_solve")
    if _limits_differ(runs):
        columns["In shortest limit"] = share("is_proved_in_horizon", "is_solve")
    columns |= {
        "Optimum": share("is_optimum", "has_optimum"),
        "Time": list(map(format_log_time, _mean(runs, log_time(runs["time"])))),
        "Time to best": list(map(format_log_time, _mean(runs, log_time(runs["time_to_best"])))),
        "Nodes": _where_given(runs, "nodes"),
        "Gap": percent(runs["gap"]),
    }
    if not is_known.all():
        columns["Gap, optimum known"] = percent(runs["gap"].where(is_known))
    columns["Distance"] = percent(runs["distance"].where(is_known))
    columns["Primal integral"] = list(map(cells.seconds, _mean(runs, runs["integral"])))
    known = f"{runs['instance'][is_known].nunique():,} of {numbers.counted(n_instances, 'instance')}"
    yield table(title, runs, columns, f"The optimum is known for {known}.")

    milps = runs[runs["competitor"].isin(runs["competitor"][runs["variables"].notna()])]
    if len(milps):
        columns = {name.title(): _where_given(milps, name) for name in MILP_SIZES}
        columns |= {"LP gap": _where_given(milps, "lp_gap"), "Root gap": _where_given(milps, "root_gap")}
        yield table(f"{title}: the MILPs", milps, columns)


def _where_given(runs: pd.DataFrame, name: str) -> list[str]:
    """Each competitor's mean gap or count, marked if only some of its runs gave one."""
    if name.endswith("gap"):
        texts = map(cells.percent, _mean(runs, runs[name]))
    else:
        texts = map(cells.whole, np.exp(_mean(runs, pd.Series(np.log(runs[name] + NODE_SHIFT)))) - NODE_SHIFT)
    groups = runs.groupby("competitor", sort=False)[name]
    is_partial = groups.count().between(1, groups.size() - 1)
    return [
        cells.marked(text, cells.PARTLY_KNOWN, each) for text, each in zip(texts, is_partial, strict=True)
    ]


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
    """Configurations are pooled, which leaves fewer tests, so that Holm's adjustment costs less power."""
    pooled = defaultdict(list)
    for runs in groups.values():
        means = by_competitor(
            runs, log_time(runs["time"]) if measure is TIME else runs["integral"], _INSTANCE
        )
        base, *warm = means.columns
        for start in warm:
            pooled[f"{start} against {base}"].append(pair(means[start], means[base]))
    pairs = {name: pd.concat(parts).groupby(level="data").mean() for name, parts in pooled.items()}
    title = f"Paired tests of starts, over the configurations that ran on each data set: {measure.name}"
    return tests_table(title, pairs, measure, ("Comparison", "Warmer start", "Colder start"))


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
    mean = partial(_mean, runs)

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
