"""The sections on accuracy: by data set, over a sweep of weights, and by the number of boxes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import scipy

from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.report import cells, pictures
from boxopt.experiments.report.cells import Measure, make_table, marked
from boxopt.experiments.report.runs import (
    PROBLEM,
    SEARCH,
    SPLIT,
    against_focus,
    by_competitor,
    competitors,
    distances,
    fixed_settings,
    focus_competitor,
    listed,
    shared_by_all,
)
from boxopt.experiments.statistics import TIE_DECIMALS, auh
from boxopt.output.document import Block, Heading, Text
from boxopt.runtime import text as numbers

# Baselines have no boxes or costs, so where accuracy is compared these belong to the competitor.
_SETTINGS = (*SEARCH, "boxes", *PROBLEM)
_FOLD = ("split_seed", "fold")
_SWEEP = ["data", *_FOLD, "seed", "competitor"]
# The balanced accuracy of a run without a model, which flags nothing.
_CHANCE = 0.5
_MARGIN = 0.03
_AUTO = "K=auto"

_ACCURACY = Measure("accuracy", "balanced accuracy", cells.score, is_higher_better=True)
_AUH = Measure("auh", "AUH", cells.score, is_higher_better=True)
_CONDITIONS = Measure("n_conditions", "conditions", cells.tenths)
_BOXES = Measure("n_boxes", "boxes", cells.tenths)
_FIT_TIME = Measure("fit_time", "fit time", cells.seconds)

_LEGEND = (
    f"{cells.FEWER} Completed fewer data sets, so it is not ranked, and its means are not comparable.",
    f"{cells.PARTLY_KNOWN} Over fewer data sets: on the others, this size is unknown.",
)
_NO_MODEL = (
    "A run with no model flags nothing, scores 0.5 and has no size. A failed one takes its time limit."
)
_CAVEAT = (
    "AUH is the area under the upper convex hull of a fold's test points, one for each weight. The hull is "
    "chosen on the test rows, so AUH is optimistic; balanced accuracy, the mean over the same models, is not."
)


def accuracy_sections(
    tried: pd.DataFrame, focus: str | None, reference: pd.DataFrame | None
) -> Iterator[Block]:
    accuracy = tried["test_balanced_accuracy"].fillna(tried["training_balanced_accuracy"]).fillna(_CHANCE)
    tried = tried.assign(accuracy=accuracy, fit_time=tried["seconds"].fillna(tried["limit"]))
    has_several_splits = len(set(tried["folds"]) - {""}) > 1
    for folds, runs in tried.groupby("folds", sort=False):
        if not folds:
            # No other section shows baselines without folds.
            if runs["method"].isin(BASELINES).any():
                caution = "These runs have no folds. Accuracy on the training rows flatters a large model."
                yield from _accuracy(runs, focus, "Training accuracy", caution)
            continue
        detail = f", {folds!s} folds" * has_several_splits
        names = competitors(runs, _SETTINGS, but="negative_weight")
        n_weights = runs["negative_weight"].groupby([names, runs["data"]]).transform("nunique")
        is_swept = n_weights.groupby(names).transform("max") > 1
        if not is_swept.all():
            method = f"Means over {folds!s} stratified folds, with seeds averaged first."
            yield from _accuracy(runs[~is_swept], focus, f"Held-out accuracy{detail}", method)
        if is_swept.any():
            yield from _sweeps(runs[is_swept], focus, f"AUH{detail}", reference)


def _means(runs: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """By data set and competitor. A mean that lacks a fold or a model's value is not comparable, so NaN."""
    values = runs[measure.column]
    has_every_fold = by_competitor(runs, runs["accuracy"], "data", *_FOLD).notna().groupby(level="data").all()
    is_known = by_competitor(runs, values.isna() & runs["loss"].notna(), "data") == 0
    means = by_competitor(runs, values, "data", *_FOLD).groupby(level="data", sort=False).mean()
    return means.where(is_known).where(has_every_fold)


def _ranks(means: pd.DataFrame) -> pd.DataFrame:
    """1 is the highest, among the competitors that have every data set. Ties share their mean rank."""
    full = means.dropna(axis="columns")
    ranked = full.round(TIE_DECIMALS).rank(axis="columns", ascending=False)
    return ranked if len(full.columns) > 1 else ranked.iloc[:, :0]


def _summaries(runs: pd.DataFrame, measures: Sequence[Measure]) -> Iterator[Block]:
    """Means over data sets. The first of the measures is the one that is ranked."""
    main = _means(runs, measures[0]).dropna(how="all")
    parts = {"Means over data sets": main}
    if 0 < len(main.dropna()) < len(main):
        parts["Means over the data sets that every competitor has"] = main.dropna()
    for title, means in parts.items():
        counts = means.count()
        names = marked(counts.index.to_series(), cells.FEWER, counts < len(means))
        columns = {"Competitor": names, "Data sets": counts.map(cells.whole)}
        if (lacking := runs["data"].isin(means.index) & runs["loss"].isna()).any():
            n_lacking = lacking.groupby(runs["competitor"], sort=False).sum()
            columns["Runs with no model"] = n_lacking.map(cells.whole)
        for measure in measures:
            known = _means(runs, measure).loc[means.index]
            is_partial = known.count().between(1, counts - 1)
            columns[measure.title] = marked(known.mean().map(measure.format), cells.PARTLY_KNOWN, is_partial)
        columns["Mean rank"] = _ranks(means).mean().reindex(means.columns).map(cells.hundredths)
        yield make_table(title, columns, _NO_MODEL if runs["loss"].isna().any() else "", *_LEGEND)


def _by_data_set(title: str, texts: pd.DataFrame, runs: pd.DataFrame, footnote: str = "") -> Sequence[Block]:
    """`texts` has a cell for each data set and competitor."""
    lacking = by_competitor(runs, runs["loss"].isna(), "data").reindex_like(texts) > 0
    columns = dict(marked(texts, cells.FAILURES, lacking).items())
    legend = f"{cells.FAILURES} A run failed, or found no model."
    return cells.split_wide_table(
        f"{title} by data set", {"Data set": texts.index}, columns, footnote, legend
    )


def _accuracy(runs: pd.DataFrame, focus: str | None, heading: str, introduction: str) -> Iterator[Block]:
    runs = runs.assign(competitor=competitors(runs, _SETTINGS))
    yield from (Heading(heading), Text(f"{introduction} {fixed_settings(runs)}"))
    yield from _summaries(runs, (_ACCURACY, _CONDITIONS, _FIT_TIME, _BOXES))
    means = {measure: _means(runs, measure) for measure in (_ACCURACY, _CONDITIONS, _FIT_TIME)}
    sized = means[_CONDITIONS].dropna(how="all").dropna(axis="columns")
    if len(sized) and len(sized.columns) > 1:
        yield pictures.accuracy_by_size(means[_ACCURACY].reindex_like(sized), sized, heading)
        if absent := listed(name for name in runs["competitor"] if name not in sized):
            yield Text(f"Not drawn, for want of a size on every data set: {absent}.")
    for measure, values in means.items():
        if values.notna().any(axis=None):
            yield from _by_data_set(measure.title, values.map(measure.format), runs)
    for measure in (_ACCURACY, _CONDITIONS):
        yield from against_focus(runs, focus, measure, *_FOLD)


def _sweeps(
    runs: pd.DataFrame, focus: str | None, heading: str, reference: pd.DataFrame | None
) -> Iterator[Block]:
    runs = runs.assign(competitor=competitors(runs, _SETTINGS, but="negative_weight"))
    folds, swept = runs["folds"].iloc[0], ", ".join(runs["negative_weight"].unique())
    yield from (Heading(heading), Text(_CAVEAT))
    yield Text(f"{folds} stratified folds; weights {swept}. {fixed_settings(runs)}")
    weights = runs.groupby("competitor", sort=False)["negative_weight"]
    if len(set(map(frozenset, weights.unique()))) > 1:
        sizes = "; ".join(f"{name} has {n_weights}" for name, n_weights in weights.nunique().items())
        yield Text(f"The competitors' weights differ, and more can only raise AUH: {sizes}.", is_warning=True)
    is_complete = runs.groupby(_SWEEP)["negative_weight"].transform("nunique") == weights.transform("nunique")
    if len(partial := runs[~is_complete].drop_duplicates(_SWEEP)):
        lacking = numbers.counted(len(partial), "sweep lacks", "sweeps lack")
        yield Text(f"Left out: {lacking} a weight ({listed(partial['competitor'])}).")
    if not is_complete.any():
        return

    runs = runs[is_complete].assign(auh=_areas)
    yield from _summaries(runs, (_AUH, _ACCURACY, _CONDITIONS, _FIT_TIME))
    areas = _means(runs, _AUH)
    deviations = by_competitor(runs, runs["auh"], "data", *_FOLD).groupby(level="data", sort=False).std()
    texts = areas.map(cells.score) + deviations.where(areas.notna()).map(_deviation)
    yield from _by_data_set(_AUH.title, texts, runs, "Mean ± standard deviation over folds.")
    yield from _by_data_set(_ACCURACY.title, _means(runs, _ACCURACY).map(cells.score), runs)
    if reference is not None:
        yield from _beside_reference(runs, areas, texts, reference)
    yield from against_focus(runs, focus, _AUH, *_FOLD)
    yield from _rank_by_imbalance(runs, areas, focus_competitor(runs, focus), heading)
    yield from _trivial(runs)


def _areas(runs: pd.DataFrame) -> np.ndarray:
    """The AUH of the sweep that each run is in."""
    alarms = runs["test_false_positives"]
    false_rates = (alarms / (alarms + runs["test_true_negatives"])).fillna(0).to_numpy()
    true_rates = runs["test_recall"].fillna(0).to_numpy()
    areas = np.empty(len(runs))
    for rows in runs.groupby(_SWEEP).indices.values():
        areas[rows] = auh(false_rates[rows], true_rates[rows])
    return areas


def _deviation(sd: float) -> str:
    return "" if pd.isna(sd) else f" ± {sd:.3f}"


def _beside_reference(
    runs: pd.DataFrame, areas: pd.DataFrame, texts: pd.DataFrame, reference: pd.DataFrame
) -> Iterator[Block]:
    reference = reference.replace({"data": dict(zip(runs["source"], runs["data"], strict=True))})
    for name, method in runs.groupby("competitor", sort=False)["method"].first().items():
        theirs = reference[reference["method"] == method].drop_duplicates("data").set_index("data")
        if theirs.empty:
            continue
        ahead = areas[name].reindex(theirs.index) - theirs["auh"]
        is_close = ahead.round(TIE_DECIMALS) >= -_MARGIN
        columns = {
            "Data set": theirs.index,
            "Ours": texts[name].reindex(theirs.index, fill_value=numbers.UNKNOWN),
            "Reference": theirs["auh"].map(cells.score) + theirs["sd"].map(_deviation),
            "Difference": ahead.map(cells.difference),
            f"Within {_MARGIN}, or better": np.select([ahead.isna(), is_close], ["not run", "yes"], "no"),
        }
        total = numbers.counted(len(theirs), "data set")
        verdict = f"Within {_MARGIN} of the reference, or better, on {is_close.sum()} of {total}"
        absent = f", of which {ahead.isna().sum()} did not run here" if ahead.isna().any() else ""
        yield make_table(f"AUH beside the reference: {name}", columns, f"{verdict}{absent}.")


def _rank_by_imbalance(runs: pd.DataFrame, areas: pd.DataFrame, focus: str, heading: str) -> Iterator[Block]:
    ranks = _ranks(areas.dropna(subset=focus))
    if len(ranks) < 2 or focus not in ranks:
        return
    sizes = runs.drop_duplicates("data").set_index("data").loc[ranks.index]
    ratios = ((sizes["rows"] - sizes["positives"]) / sizes["positives"]).sort_values(kind="stable")
    own, areas = ranks[focus][ratios.index], areas.loc[ratios.index, ranks.columns]
    finding = "There are too few distinct ranks or ratios for a correlation."
    if len(own) >= cells.MIN_DATA_SETS and own.nunique() > 1 and ratios.nunique() > 1:
        rho, p = scipy.stats.spearmanr(ratios, own)
        finding = (
            f"Spearman's ρ between ratio and rank is {rho:z.2f} (approximate p: {cells.p_value(p)}); "
            "below 0, it ranks better where positives are rarer."
        )
    columns = {
        "Data set": ratios.index,
        "Negatives per positive": ratios.map(cells.tenths),
        "Rank": own.map(cells.tenths),
        "AUH": areas[focus].map(cells.score),
        "Best other": areas.drop(columns=focus).max(axis="columns").map(cells.score),
    }
    title, n_ranked = f"Rank against imbalance: {focus}", len(ranks.columns)
    among = f"Rank by AUH among the {n_ranked} competitors that have all these data sets; 1 is best."
    yield make_table(title, columns, among, finding)
    yield pictures.rank_by_imbalance(ratios, own, n_ranked, title, f"{among} {finding}", heading)


def _trivial(runs: pd.DataFrame) -> Iterator[Block]:
    fitted = runs[runs["loss"].notna()].assign(
        flags_none=lambda each: each["training_true_positives"] + each["training_false_positives"] == 0,
        flags_all=lambda each: each["training_false_negatives"] + each["training_true_negatives"] == 0,
        is_trivial=lambda each: each["flags_none"] | each["flags_all"],
    )
    if fitted.empty:
        return
    groups = fitted.groupby("competitor", sort=False)
    greedy = {name: "yes" for name, baseline in BASELINES.items() if baseline.is_greedy}
    columns = {
        "Competitor": groups["competitor"].first(),
        "Greedy": groups["method"].first().map(lambda method: greedy.get(method, "")),
        "Data sets": groups["data"].nunique().map(cells.whole),
        "Models": groups.size().map(cells.whole),
        "Flags no row": groups["flags_none"].mean().map(cells.percent),
        "Flags every row": groups["flags_all"].mean().map(cells.percent),
        "Trivial": groups["is_trivial"].mean().map(cells.percent),
    }
    meaning = "A model is trivial if it flags none of its training rows, or all."
    yield make_table("Trivial models", columns, f"{meaning} Shares are over folds and weights.")
    shares = by_competitor(fitted, fitted["is_trivial"], "data")
    if len(affected := shares[(shares > 0).any(axis="columns")]):
        omitted = "No model is trivial on the other data sets." if len(affected) < len(shares) else ""
        yield from _by_data_set("Trivial models", affected.map(cells.percent), runs, omitted)


def box_count_section(scored: pd.DataFrame) -> list[Block]:
    """Each family of runs differs only in K, which is the competitor."""
    blocks: list[Block] = []
    for folds, split in scored.assign(competitor="K=" + scored["boxes"]).groupby("folds", sort=False):
        names = competitors(split, (*SEARCH, *PROBLEM), but="inner_folds")
        for name, group in split.groupby(names, sort=False):
            # Runs with a fixed K usually have no inner folds, and are the baseline for each way of choosing.
            ways = group["inner_folds"][group["boxes"] == "auto"].unique()
            for way in ways:
                family = shared_by_all(group[group["inner_folds"].isin([way, ""])], "data", *SPLIT, "seed")
                label = f"{name!s}, inner folds {way}" if len(ways) > 1 else str(name)
                if family["boxes"].nunique() > 1:
                    blocks += _held_out(label, family) if folds else _training(label, family)
    return [Heading("Number of boxes"), *blocks] if blocks else []


def _by_k(runs: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """Means by data set: for "auto", and then for each fixed K in order."""
    means = by_competitor(runs, values, "data")
    return means[sorted(means.columns, key=lambda name: (name != _AUTO, len(name), name))]


def _k_table(runs: pd.DataFrame, texts: pd.DataFrame, merits: pd.DataFrame, lost: pd.Series) -> cells.Columns:
    """The best K is the smallest fixed one of those with the highest merit."""
    chosen = []
    for data in texts.index:
        counts = runs["max_boxes"][(runs["competitor"] == _AUTO) & (runs["data"] == data)].value_counts()
        times = [f"{k:.0f}" + f" (×{n})" * (len(counts) > 1) for k, n in counts.sort_index().items()]
        chosen.append(", ".join(times) or numbers.UNKNOWN)
    best = merits.drop(columns=_AUTO).round(TIE_DECIMALS).idxmax(axis="columns").str.removeprefix("K=")
    return {"Data set": texts.index, "Chosen K": chosen, **dict(texts.items()), "Best K": best, "Lost": lost}


def _training(name: str, runs: pd.DataFrame) -> Iterator[Block]:
    # Infinity keeps a run with no model in the mean over seeds.
    losses = _by_k(runs, runs["loss"].fillna(np.inf))
    auto, best = losses[_AUTO], losses.drop(columns=_AUTO).min(axis="columns")
    lost = distances(auto, best).mask(np.isinf(auto) & np.isfinite(best), 1)
    decimals = numbers.decimals_for(best[np.isfinite(best)].nlargest(1))
    is_open = _by_k(runs, runs["is_solve"] & ~runs["is_proved"]) > 0
    texts = marked(losses.map(lambda loss: numbers.amount(loss, decimals)), cells.UNPROVED, is_open)
    n_lossless = (lost.round(TIE_DECIMALS) == 0).sum()
    yield make_table(
        f"Training loss: {name}",
        _k_table(runs, texts.mask(losses == np.inf, "no model"), -losses, lost.map(cells.percent)),
        f"Lost is (loss − the best fixed K's) / loss, or 0 if less: {cells.percent(lost.mean())} on average, "
        f"and nothing on {n_lossless} of {numbers.counted(len(lost), 'data set')}.",
        "Unless boxes have a cost, one more never raises the optimal training loss.",
        f"{cells.UNPROVED} Not proved optimal.",
    )


def _held_out(name: str, runs: pd.DataFrame) -> Iterator[Block]:
    name += f", {runs['folds'].iloc[0]} folds"
    means = _by_k(runs, runs["test_balanced_accuracy"].fillna(_CHANCE))
    auto, fixed = means[_AUTO], means.drop(columns=_AUTO)
    lost = fixed.max(axis="columns") - auto
    columns = _k_table(runs, means.map(cells.score), means, lost.map(cells.score))
    last = {"Data set": "Mean", **means.assign(Lost=lost).mean().map(cells.score)}
    yield make_table(
        f"Held-out balanced accuracy: {name}",
        {header: [*column, last.get(header, "")] for header, column in columns.items()},
        "Lost is against the best fixed K in hindsight. That K is picked on the test rows, so it is "
        "optimistic and the loss is overstated; the tests against each fixed K are fair.",
        "A run with no model scores 0.5." if runs["test_recall"].isna().any() else "",
    )
    title, pairs = f"Paired tests of the chosen K: {name}", {k: cells.pair(auto, fixed[k]) for k in fixed}
    yield from cells.tests_table(title, pairs, _ACCURACY, "Against", "Choice", "Fixed")
