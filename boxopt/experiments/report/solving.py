"""The sections on solving: proofs, times and gaps, and the effect of a warm start."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from boxopt.experiments.report import cells, pictures
from boxopt.experiments.report.cells import Measure, make_table, marked
from boxopt.experiments.report.runs import (
    MILP_SIZES,
    SEARCH,
    SOLVER,
    against_focus,
    by_competitor,
    competitors,
    fixed_settings,
    instances,
    shared_by_all,
)
from boxopt.experiments.statistics import primal_integral
from boxopt.output.document import Block, Heading, Items, Text
from boxopt.runtime import text as numbers

_MAX_INSTANCES, _MAX_CONTRADICTIONS = 150, 20
_TIME_SHIFT, _NODE_SHIFT = 0.1, 10
_DEFINITIONS = (
    "Seeds are averaged first, then instances. Times and counts are geometric means, shifted by "
    f"{_TIME_SHIFT} s and by {_NODE_SHIFT}. A solver's time is to a proof, and an unproved or failed run "
    "counts as its limit. Optimum (runs that reached it) and distance, (loss − optimum) / loss, cover the "
    "instances that some run proved. There, what the gap has beyond the distance lies in the bound. "
    "No model is a distance of 100%, and no bound a gap of 100%. The primal integral is the distance from "
    "the best loss, summed over time. The LP and root gaps are (best loss − bound) / best loss."
)
_LEGEND = (
    f"{cells.FEWER} Ran on fewer, so its means are not comparable with the others'.",
    f"{cells.PARTLY_KNOWN} Over the runs that gave this figure.",
)
_START_ORDER = {"none": 0, "fast": 1, "polished": 2}

# The mean of shifted log times gives their shifted geometric mean.
_TIME = Measure("log_time", "time to proof", lambda mean: cells.seconds(np.exp(mean) - _TIME_SHIFT))
_DISTANCE = Measure("distance", "distance from the best loss", cells.percent)
_INTEGRAL = Measure("integral", "primal integral", cells.seconds)


def contradictions(scored: pd.DataFrame) -> list[Block]:
    if not (n_refuted := scored["is_refuted"].sum()):
        return []
    named = scored.assign(competitor=competitors(scored, SEARCH), instance=instances(scored))
    lines = [
        f"{run.competitor}, on {run.instance}, claims "
        + ("that there is no model" if run.status == "infeasible" else f"a bound of {run.loss_bound:.10g}")
        + f", but a model has a loss of {run.covered_loss:.10g} (run {run.key})."
        for _, run in named[named["is_refuted"]].head(_MAX_CONTRADICTIONS).iterrows()
    ]
    warning = (
        f"{numbers.counted(n_refuted, 'bound is', 'bounds are')} above a loss that a run reached, so a "
        "solver or a formulation is wrong. These runs count as unproved, with a gap of 100%."
    )
    return [Text(warning, is_warning=True), Items("Contradicted bounds", tuple(lines))]


def solving_sections(scored: pd.DataFrame, focus: str | None) -> Iterator[Block]:
    # Runs with folds are about accuracy, unless they too compare ways of solving.
    ways = scored.loc[(scored["folds"] != "") & scored["is_solve"], list(SOLVER)]
    runs = scored if len(ways.drop_duplicates()) > 1 else scored[scored["folds"] == ""]
    # Beside fixed numbers of boxes, "auto" would only count one of those instances twice.
    is_fixed = runs["boxes"] != "auto"
    runs = runs[is_fixed | ~is_fixed.groupby([runs["problem"], runs["method"]]).transform("any")]
    if len(runs):
        runs = _measured(runs)
        yield from _solving(runs, focus)
        yield from _starts(runs[runs["is_solve"]])


def _measured(runs: pd.DataFrame) -> pd.DataFrame:
    """Add columns for each run's competitor and instance, and for the figures that are averaged."""
    runs = runs.assign(competitor=competitors(runs, SEARCH), instance=instances(runs, "objective_of"))
    gaps = runs["gap"].mask(runs["is_refuted"]).clip(0, 1).fillna(1)
    runs["gap"] = gaps.mask(runs["is_proved"], 0).where(runs["is_solve"])
    runs["nodes"] = runs["nodes"].mask(runs["nodes"].isna() & (runs["solver_seconds"] == 0), 0)
    seconds, limit = runs["solve_seconds"].fillna(runs["seconds"]), runs["limit"]
    is_finished = runs["is_proved"] | (~runs["is_solve"] & ~runs["is_failed"])
    runs["time"] = seconds.where(is_finished, limit)
    runs["time_to_best"] = runs["time_to_best"].fillna(seconds).where(runs["has_model"], limit)
    runs["solver_time"] = runs["solver_seconds"].where(is_finished, limit)
    for name in ("time", "time_to_best", "solver_time"):
        runs[f"log_{name}"] = np.log(runs[name] + _TIME_SHIFT)

    # Runs are compared up to the shortest time limit, so that a longer limit is no advantage.
    shortest = limit.where(runs["is_solve"]).groupby(runs["instance"]).transform("min")
    runs["horizon"] = shortest.fillna(limit.groupby(runs["instance"]).transform("min"))
    runs["has_longer"] = runs["is_solve"] & (limit > runs["horizon"])
    is_late = runs["has_longer"] & (runs["time"] > runs["horizon"])
    runs["is_proved_in_horizon"] = runs["is_proved"] & ~is_late
    integrals = list(map(primal_integral, runs["trajectory"], runs["best_loss"], runs["horizon"]))
    runs["integral"] = np.where(runs["best_loss"].notna(), integrals, np.nan)
    return runs


def _solving(runs: pd.DataFrame, focus: str | None) -> Iterator[Block]:
    cautions = {
        "Time limits differ, which favours a short limit in the mean time and a long one elsewhere. The "
        "primal integral, the profiles and the tests of time stop at each instance's shortest limit.": (
            runs["has_longer"]
        ),
        "A custom formulation's proofs and gaps are about its own model, and never settle the plain "
        "problem's optimum.": ~runs["is_plain"],
        "A custom objective makes instances of its own, and is never compared with the plain loss. So does "
        "an added constraint.": runs["objective_of"] != "",
    }
    yield from (Heading("Solving"), Text(fixed_settings(runs)), Text(_DEFINITIONS))
    yield from (Text(caution) for caution, applies in cautions.items() if applies.any())
    # No mean is taken over two objectives.
    for objective, own in runs.groupby("objective_of"):
        under = f", under {objective!s}" if objective else ""
        yield from _summaries(f"All instances{under}", own)
        if 0 < len(common := shared_by_all(own, "instance")) < len(own):
            yield from _summaries(f"The instances that every competitor ran{under}", common)
        if own["k"].nunique() > 1:
            for k in sorted(own["k"].unique(), key=lambda k: (len(k), k)):
                yield from _summaries(f"Instances with K={k}{under}", own[own["k"] == k])
    yield from _by_instance(runs)

    # A competitor that is alone under its objective would look the best in a profile.
    runs = runs[runs["objective_of"] == runs["objective_of"].min()]
    solves = runs[runs["is_solve"]]
    if solves["competitor"].nunique() > 1:
        times = solves["time"].where(solves["is_proved_in_horizon"], np.inf)
        yield from _profile(solves, times, _TIME.name)
        capped = solves.assign(log_time=np.log(times.clip(upper=solves["horizon"]) + _TIME_SHIFT))
        yield from against_focus(capped, focus, _TIME, "instance")
    if runs["competitor"].nunique() > 1:
        known = runs[runs["best_loss"].notna()]
        yield from _profile(known, known["integral"].mask(known["is_failed"], np.inf), _INTEGRAL.name)
        yield from against_focus(runs, focus, _DISTANCE, "instance")


def _mean(runs: pd.DataFrame, values: pd.Series) -> pd.Series:
    return by_competitor(runs, values, "instance").mean()


def _tallies(runs: pd.DataFrame, has_failures: bool) -> dict[str, pd.Series]:
    groups = runs.groupby("competitor", sort=False)
    return {
        "Instances": groups["instance"].nunique().map(cells.whole),
        **({"Failed": groups["is_failed"].sum().map(cells.whole)} if has_failures else {}),
        "Proved": _out_of(runs, "is_proved", "is_solve"),
    }


def _out_of(runs: pd.DataFrame, part: str, whole: str) -> pd.Series:
    sums = runs.groupby("competitor", sort=False)[[part, whole]].sum()
    texts = sums[part].map(cells.whole) + "/" + sums[whole].map(cells.whole)
    return texts.where(sums[whole] > 0, numbers.UNKNOWN)


def _summaries(title: str, runs: pd.DataFrame) -> Iterator[Block]:
    """What each competitor achieved, and then how large and how tight the MILPs are."""
    n_ran, is_known = runs.groupby("competitor", sort=False)["instance"].nunique(), runs["has_optimum"]
    n_instances = runs["instance"].nunique()
    names = marked(n_ran.index.to_series(), cells.FEWER, n_ran < n_instances)
    columns = {"Competitor": names, **_tallies(runs, runs["is_failed"].any())}
    if runs["has_longer"].any():
        columns["In shortest limit"] = _out_of(runs, "is_proved_in_horizon", "is_solve")
    columns |= {
        "Optimum": _out_of(runs, "is_optimum", "has_optimum"),
        "Time": _mean(runs, runs["log_time"]).map(_TIME.format),
        "Time to best": _mean(runs, runs["log_time_to_best"]).map(_TIME.format),
        "Nodes": _where_given(runs, "nodes"),
        "Gap": _mean(runs, runs["gap"]).map(cells.percent),
    }
    if not is_known.all():
        columns["Gap, optimum known"] = _mean(runs, runs["gap"].where(is_known)).map(cells.percent)
    columns["Distance"] = _mean(runs, runs["distance"].where(is_known)).map(cells.percent)
    columns["Primal integral"] = _mean(runs, runs["integral"]).map(cells.seconds)
    known = f"{runs['instance'][is_known].nunique():,} of {numbers.counted(n_instances, 'instance')}"
    yield make_table(title, columns, f"The optimum is known for {known}.", *_LEGEND)

    milps = runs[runs["competitor"].isin(runs["competitor"][runs["variables"].notna()])]
    if len(milps):
        columns = {"Competitor": names[milps["competitor"].unique()]}
        columns |= {name.title(): _where_given(milps, name) for name in MILP_SIZES}
        columns |= {"LP gap": _where_given(milps, "lp_gap"), "Root gap": _where_given(milps, "root_gap")}
        yield make_table(f"{title}: the MILPs", columns, *_LEGEND)


def _where_given(runs: pd.DataFrame, name: str) -> pd.Series:
    """Each competitor's mean gap or count, marked if only some of its runs gave one."""
    if name.endswith("gap"):
        texts = _mean(runs, runs[name]).map(cells.percent)
    else:
        logs = _mean(runs, pd.Series(np.log(runs[name] + _NODE_SHIFT)))
        texts = logs.map(lambda mean: cells.whole(np.exp(mean) - _NODE_SHIFT))
    groups = runs.groupby("competitor", sort=False)[name]
    return marked(texts, cells.PARTLY_KNOWN, groups.count().between(1, groups.size() - 1))


def _by_instance(runs: pd.DataFrame) -> Iterator[Block]:
    known = runs.drop_duplicates("instance").set_index("instance")
    shown = known.iloc[known["data"].factorize()[0].argsort(kind="stable")[:_MAX_INSTANCES]]
    best = list(map(_best, shown["best_loss"], shown["best_bound"], shown["has_optimum"]))
    losses, bounds = zip(*best, strict=True)
    far, proved, failed = (
        by_competitor(runs, runs[column], "instance").loc[shown.index]
        for column in ("distance", "is_proved", "is_failed")
    )
    texts = marked(marked(far.map(cells.percent), cells.PROVED, proved == 1), cells.FAILURES, failed > 0)
    yield from cells.split_wide_table(
        "Distance from the best loss, by instance",
        {"Instance": shown.index, "Best loss": losses, "Best bound": bounds},
        dict(texts.items()),
        f"{cells.PROVED} Proved with every seed.",
        f"{cells.FAILURES} A run failed.",
        f"These are the first {len(shown)} of {len(known):,}; runs.csv has all." * (len(shown) < len(known)),
    )


def _best(loss: float, bound: float, has_optimum: bool) -> tuple[str, str]:
    """The cells for an instance's best loss and best bound."""
    known = None if np.isnan(loss) else loss
    decimals = numbers.decimals_for([known])
    if np.isfinite(bound):
        text = numbers.amount_at_least(bound, decimals)
    else:
        text = "infeasible" if bound == np.inf else numbers.UNKNOWN
    return numbers.amount(known, decimals), "proved" if has_optimum else text


def _profile(runs: pd.DataFrame, costs: pd.Series, name: str) -> Iterator[Block]:
    """Each seed is a problem of its own here, since a mean of proofs and failures is neither."""
    if not np.isfinite(costs).any():
        return
    table = by_competitor(runs, costs + _TIME_SHIFT, "instance", "seed")
    # Dolan and Moré's ratios. A failure's is infinite, even if all failed, and an absent run's is NaN.
    ratios = table.div(table.min(axis="columns").replace(np.inf, 1), axis="index")
    facets = runs.groupby("competitor", sort=False)[["solver", "formulation", "options"]].first()
    caption = (
        "The share of a competitor's runs that are within a factor of the best competitor's on the same "
        f"instance and seed, after a shift of {_TIME_SHIFT} s. Higher is better."
    )
    yield pictures.profiles(ratios, facets.agg(" ".join, axis="columns"), name, caption)


def _starts(solves: pd.DataFrame) -> Iterator[Block]:
    """Each group of runs differs only in its starts, which are the competitors."""
    order = solves["warm_start"].map(_START_ORDER).fillna(len(_START_ORDER))
    starts, groups = solves.assign(competitor=solves["warm_start"], order=order), {}
    for name, runs in starts.groupby(competitors(solves, SEARCH, but="warm_start"), sort=False):
        if (common := shared_by_all(runs, "instance"))["competitor"].nunique() > 1:
            groups[name] = common.sort_values("order", kind="stable")
    if not groups:
        return
    everything = pd.concat(groups.values())
    table = pd.concat(_start_rows(name, runs, everything["is_failed"].any()) for name, runs in groups.items())
    yield Heading("Starts")
    yield make_table(
        "Each start, by configuration",
        dict(table.items()),
        "Each configuration is on the instances that all its starts ran, and ratios are to its first row.",
        f"They are of geometric means shifted by {_TIME_SHIFT} s, with an unproved run at its limit.",
        "Below 1 is faster.",
        "The whole time includes making the start and building the model.",
        "Distance is from the best loss of any run.",
        "Spreads are over seeds: slowest / fastest, and greatest − least distance.",
    )
    started = everything[(everything["warm_start"] != "none") & everything["start"].notna()]
    if outcomes := "; ".join(
        f"{solver}, " + ", ".join(f"{outcome} {n:,}" for outcome, n in Counter(own["start"]).most_common())
        for solver, own in started.groupby("solver", sort=False)
    ):
        yield Text(f"What the solvers did with a start: {outcomes}.")

    # Configurations are pooled, which leaves fewer tests, so that Holm's adjustment costs less power.
    for measure in (_TIME, _INTEGRAL):
        pooled = defaultdict(list)
        for runs in groups.values():
            means = by_competitor(runs, runs[measure.column], "data", "instance")
            base, *warm = means.columns
            for start in warm:
                pooled[f"{start} against {base}"].append(cells.pair(means[start], means[base]))
        pairs = {name: pd.concat(parts).groupby(level="data").mean() for name, parts in pooled.items()}
        title = f"Paired tests of starts, over the configurations that ran on each data set: {measure.name}"
        yield from cells.tests_table(title, pairs, measure, "Comparison", "Warmer start", "Colder start")


def _start_rows(name: object, runs: pd.DataFrame, has_failures: bool) -> pd.DataFrame:
    def spread(column: str) -> pd.Series:
        seeds = runs.groupby(["competitor", "instance"])[column]
        ranges = seeds.transform("max") - seeds.transform("min")
        return _mean(runs, ranges.where(seeds.transform("count") > 1))

    whole, alone = _mean(runs, runs["log_time"]), _mean(runs, runs["log_solver_time"])
    columns = {
        "Configuration": name,
        "Start": whole.index.to_series(),
        **_tallies(runs, has_failures),
        "Time": whole.map(_TIME.format),
        "Time ratio": np.exp(whole - whole.iloc[0]).map(cells.hundredths),
        "Solver alone": np.exp(alone - alone.iloc[0]).map(cells.hundredths),
        "Distance": _mean(runs, runs["distance"]).map(cells.percent),
        "Gap": _mean(runs, runs["gap"]).map(cells.percent),
        "Primal integral": _mean(runs, runs["integral"]).map(cells.seconds),
        "Time spread": np.exp(spread("log_time")).map(cells.hundredths),
        "Distance spread": spread("distance").map(cells.percent),
    }
    return pd.DataFrame(columns)
