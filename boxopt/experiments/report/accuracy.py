"""The sections on accuracy: by data set, over a sweep of weights, and by the number of boxes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.report import cells, pictures
from boxopt.experiments.report.cells import Measure, against_focus, pair, tests_table
from boxopt.experiments.report.runs import (
    OWN_METHODS,
    PROBLEM_SETTINGS,
    SEARCH_SETTINGS,
    SPLIT_SETTINGS,
    abbreviated_list,
    by_competitor,
    competitors,
    fixed_settings,
    focus_competitor,
)
from boxopt.experiments.statistics import TIE_DECIMALS, auh, distance
from boxopt.output.document import Block, Heading, Table, Text
from boxopt.runtime import text as numbers

MODEL_SETTINGS = (*SEARCH_SETTINGS, "boxes", *PROBLEM_SETTINGS)
"""Baselines have no boxes or costs, so where accuracy is compared these belong to the competitor."""
FOLD = ["data", "split_seed", "fold"]
_CHANCE = 0.5
_PARTLY_KNOWN = f"{cells.PARTLY_KNOWN} Over fewer data sets: on the others, this size is unknown."
_FEWER = f"{cells.FEWER} Completed fewer data sets, so it is not ranked, and its means are not comparable."

ACCURACY = Measure("balanced accuracy", cells.score, is_higher_better=True)
_CONDITIONS = Measure("conditions", cells.tenths)
_NO_MODEL = "A run with no model scores 0.5 and has no size, and a failed one takes its time limit."
_AUH = Measure("AUH", cells.score, is_higher_better=True)
_MARGIN = 0.03
_SETTINGS = [name for name in MODEL_SETTINGS if name != "negative_weight"]
_SWEEP = [*FOLD, "seed", "competitor"]
_CAVEAT = (
    "AUH is the area under the upper convex hull of a fold's test points, one for each weight. The hull is "
    "chosen on the test rows, so AUH is optimistic; balanced accuracy, the mean over the same models, is not."
)
_AUTO = "K=auto"
_REPLICATE = ["data", *SPLIT_SETTINGS, "seed"]


def _balanced_accuracy(runs: pd.DataFrame, rows: str = "test") -> pd.Series:
    """A run without a model flags nothing."""
    return runs[f"{rows}_balanced_accuracy"].fillna(_CHANCE)


@dataclass(frozen=True)
class Scores:
    """`by_fold` has a row for each fold of each data set, and NaN where a competitor did not run."""

    by_fold: pd.DataFrame

    @staticmethod
    def of(runs: pd.DataFrame, values: pd.Series) -> Scores:
        return Scores(by_competitor(runs, values, FOLD))

    @cached_property
    def means(self) -> pd.DataFrame:
        """By data set. A mean over only some of the folds is not comparable, so it is NaN."""
        folds = self.by_fold.groupby(level="data", sort=False)
        return folds.mean().where(folds.count().eq(folds.size(), axis="index"))

    @property
    def deviations(self) -> pd.DataFrame:
        return self.by_fold.groupby(level="data", sort=False).std().where(self.means.notna())

    def means_of(self, runs: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
        """Means of another measure, on data sets where this one has a mean and every model has a value."""
        lacking = by_competitor(runs, (values.isna() & runs["loss"].notna()).astype(float), ["data"])
        means = by_competitor(runs, values, FOLD).groupby(level="data", sort=False).mean()
        return means.where(lacking == 0).reindex_like(self.means).where(self.means.notna())


def _ranks(means: pd.DataFrame) -> pd.DataFrame:
    """1 is the highest, among the competitors that have every data set. Ties share their mean rank."""
    full = means.dropna(axis="columns")
    ranked = full.round(TIE_DECIMALS).rank(axis="columns", ascending=False)
    return ranked if len(full.columns) > 1 else ranked.iloc[:, :0]


def _summaries(
    runs: pd.DataFrame, figures: Mapping[str, tuple[pd.DataFrame, cells.Formatter]], footnote: str
) -> list[Block]:
    """Means over data sets. The first of the figures is the one that is ranked."""
    main = next(iter(figures.values()))[0].dropna(how="all")
    common = main.dropna()
    parts = {"Means over data sets": main}
    if 0 < len(common) < len(main):
        parts["Means over the data sets that every competitor has"] = common
    blocks: list[Block] = []
    for title, means in parts.items():
        counts = means.count()
        columns = {
            "Competitor": [
                cells.marked(str(name), cells.FEWER, n < len(means)) for name, n in counts.items()
            ],
            "Data sets": map(cells.whole, counts),
        }
        lacking = runs["competitor"][runs["data"].isin(means.index) & runs["loss"].isna()].value_counts()
        if len(lacking):
            columns["Runs with no model"] = map(cells.whole, lacking.reindex(means.columns, fill_value=0))
        footnotes = [footnote, _FEWER if (counts < len(means)).any() else ""]
        for name, (values, format_cell) in figures.items():
            known = values.loc[means.index]
            is_partial = known.count().between(1, counts - 1)
            columns[name] = [
                cells.marked(format_cell(mean), cells.PARTLY_KNOWN, partial)
                for mean, partial in zip(known.mean(), is_partial, strict=True)
            ]
            if is_partial.any() and _PARTLY_KNOWN not in footnotes:
                footnotes.append(_PARTLY_KNOWN)
        columns["Mean rank"] = map(cells.hundredths, _ranks(means).mean().reindex(means.columns))
        blocks.append(cells.make_table(title, columns, footnotes))
    return blocks


def _by_data_set(title: str, texts: pd.DataFrame, runs: pd.DataFrame, footnote: str = "") -> list[Table]:
    """`texts` has a cell for each data set and competitor."""
    shares = by_competitor(runs, runs["loss"].isna().astype(float), ["data"])
    lacking = shares.reindex_like(texts) > 0
    others = {
        str(name): [
            cells.marked(text, cells.FAILURES, lacks)
            for text, lacks in zip(texts[name], lacking[name], strict=True)
        ]
        for name in texts
    }
    mark = f"{cells.FAILURES} A run failed, or found no model." if lacking.to_numpy().any() else ""
    return cells.split_wide_table(title, {"Data set": list(texts.index)}, others, [footnote, mark])


def held_out_section(runs: pd.DataFrame, focus: str | None, detail: str) -> list[Block]:
    if runs.empty:
        return []
    heading = ", ".join(filter(None, ["Held-out accuracy", detail]))
    method = f"Means over {runs['folds'].iloc[0]} stratified folds, with seeds averaged first."
    return [
        Heading(heading),
        Text(f"{method} {fixed_settings(runs)}"),
        *_blocks(runs, "test", focus, heading),
    ]


def training_section(runs: pd.DataFrame, focus: str | None) -> list[Block]:
    """For baselines without folds, which no other section shows."""
    if runs["method"].isin(list(OWN_METHODS)).all():
        return []
    heading = "Training accuracy"
    caution = "These runs have no folds. Accuracy on the training rows flatters a large model."
    return [
        Heading(heading),
        Text(f"{caution} {fixed_settings(runs)}"),
        *_blocks(runs, "training", focus, heading),
    ]


def _fit_times(runs: pd.DataFrame) -> pd.Series:
    return runs["seconds"].fillna(runs["limit"])


def _blocks(runs: pd.DataFrame, rows: str, focus: str | None, heading: str) -> list[Block]:
    runs = runs.assign(competitor=competitors(runs, MODEL_SETTINGS))
    accuracy = Scores.of(runs, _balanced_accuracy(runs, rows))
    conditions = accuracy.means_of(runs, runs["n_conditions"])
    figures = {
        "Balanced accuracy": (accuracy.means, cells.score),
        "Conditions": (conditions, cells.tenths),
        "Fit time": (accuracy.means_of(runs, _fit_times(runs)), cells.seconds),
    }
    boxes = {"Boxes": (accuracy.means_of(runs, runs["n_boxes"]), cells.tenths)}
    blocks = _summaries(runs, figures | boxes, _NO_MODEL if runs["loss"].isna().any() else "")
    sized = conditions.dropna(how="all").dropna(axis="columns")
    if len(sized) and len(sized.columns) > 1:
        blocks.append(
            pictures.accuracy_by_size(accuracy.means.loc[sized.index, sized.columns], sized, heading)
        )
        if absent := [str(name) for name in conditions if name not in sized]:
            blocks.append(
                Text(f"Not drawn, for want of a size on every data set: {abbreviated_list(absent)}.")
            )
    for name, (means, format_cell) in figures.items():
        if means.notna().to_numpy().any():
            blocks += _by_data_set(f"{name} by data set", means.map(format_cell), runs)
    chosen = focus_competitor(runs, focus)
    blocks += against_focus(accuracy.by_fold, chosen, ACCURACY)
    return blocks + against_focus(Scores.of(runs, runs["n_conditions"]).by_fold, chosen, _CONDITIONS)


def is_swept(runs: pd.DataFrame) -> pd.Series:
    names = competitors(runs, _SETTINGS)
    n_weights = runs["negative_weight"].groupby([names, runs["data"]]).transform("nunique")
    return n_weights.groupby(names).transform("max") > 1


def sweeps_section(
    runs: pd.DataFrame, focus: str | None, reference: pd.DataFrame | None, detail: str
) -> list[Block]:
    if runs.empty:
        return []
    runs = runs.assign(competitor=competitors(runs, _SETTINGS))
    heading = ", ".join(filter(None, ["AUH", detail]))
    blocks: list[Block] = [Heading(heading), Text(_CAVEAT), *_protocol(runs)]
    n_weights = runs.groupby("competitor")["negative_weight"].transform("nunique")
    is_complete = runs.groupby(_SWEEP)["negative_weight"].transform("nunique") == n_weights
    if n_partial := len(runs[~is_complete].drop_duplicates(_SWEEP)):
        partial = numbers.counted(n_partial, "sweep lacks", "sweeps lack")
        blocks.append(
            Text(f"Left out: {partial} a weight ({abbreviated_list(runs['competitor'][~is_complete])}).")
        )
    runs = runs[is_complete]
    if runs.empty:
        return blocks

    areas = _areas(runs)
    accuracy = areas.means_of(runs, _balanced_accuracy(runs))
    figures = {
        "AUH": (areas.means, cells.score),
        "Balanced accuracy": (accuracy, cells.score),
        "Conditions": (areas.means_of(runs, runs["n_conditions"]), cells.tenths),
        "Fit time": (areas.means_of(runs, _fit_times(runs)), cells.seconds),
    }
    no_model = "A run with no model flags nothing." if runs["loss"].isna().any() else ""
    blocks += _summaries(runs, figures, no_model)
    spreads = _with_deviations(areas.means, areas.deviations)
    blocks += _by_data_set("AUH by data set", spreads, runs, "Mean ± standard deviation over folds.")
    blocks += _by_data_set("Balanced accuracy by data set", accuracy.map(cells.score), runs)
    if reference is not None:
        blocks += _reference_tables(runs, areas, reference)
    chosen = focus_competitor(runs, focus)
    blocks += against_focus(areas.by_fold, chosen, _AUH)
    return blocks + _rank_by_imbalance(runs, areas.means.dropna(how="all"), chosen, heading) + _trivial(runs)


def _protocol(runs: pd.DataFrame) -> list[Block]:
    sweeps = runs.groupby("competitor", sort=False)["negative_weight"].unique()
    weights = ", ".join(runs["negative_weight"].unique())
    blocks = [Text(f"{runs['folds'].iloc[0]} stratified folds; weights {weights}. {fixed_settings(runs)}")]
    if len({frozenset(sweep) for sweep in sweeps}) > 1:
        sizes = "; ".join(f"{name} has {len(sweep)}" for name, sweep in sweeps.items())
        blocks.append(Text(f"The competitors' weights differ, and more can only raise AUH: {sizes}.", True))
    return list(blocks)


def _areas(runs: pd.DataFrame) -> Scores:
    alarms = runs["test_false_positives"]
    false_rates = (alarms / (alarms + runs["test_true_negatives"])).fillna(0).to_numpy()
    true_rates = runs["test_recall"].fillna(0).to_numpy()
    areas = np.empty(len(runs))
    for rows in runs.groupby(_SWEEP).indices.values():
        areas[rows] = auh(false_rates[rows], true_rates[rows])
    return Scores.of(runs, pd.Series(areas, runs.index))


def _with_deviations(means: pd.DataFrame, deviations: pd.DataFrame) -> pd.DataFrame:
    return means.map(cells.score) + deviations.map(lambda sd: "" if np.isnan(sd) else f" ± {sd:.3f}")


def _reference_tables(runs: pd.DataFrame, areas: Scores, reference: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = []
    names = dict(zip(runs["source"], runs["data"], strict=True))
    known = reference.dropna(subset="auh").assign(data=lambda rows: [names.get(n, n) for n in rows["data"]])
    for name, method in runs.drop_duplicates("competitor")[["competitor", "method"]].to_numpy():
        theirs = known[known["method"] == method].drop_duplicates("data").set_index("data")
        if theirs.empty:
            continue
        means = pd.DataFrame(
            {"Ours": areas.means[name], "Reference": theirs["auh"]}, theirs.index, dtype=float
        )
        spreads = pd.DataFrame(
            {"Ours": areas.deviations[name], "Reference": theirs.get("sd")}, theirs.index, dtype=float
        )
        ahead = means["Ours"] - means["Reference"]
        is_close = ahead.round(TIE_DECIMALS) >= -_MARGIN
        columns = {
            "Data set": list(map(str, theirs.index)),
            **{str(side): list(texts) for side, texts in _with_deviations(means, spreads).items()},
            "Difference": list(map(cells.difference, ahead)),
            f"Within {_MARGIN}, or better": list(
                is_close.map({True: "yes", False: "no"}).mask(ahead.isna(), "not run")
            ),
        }
        total = numbers.counted(len(theirs), "data set")
        verdict = f"Within {_MARGIN} of the reference, or better, on {is_close.sum()} of {total}"
        absent = f", of which {ahead.isna().sum()} did not run here" if ahead.isna().any() else ""
        blocks.append(cells.make_table(f"AUH beside the reference: {name}", columns, [f"{verdict}{absent}."]))
    return blocks


def _rank_by_imbalance(runs: pd.DataFrame, means: pd.DataFrame, focus: str, heading: str) -> list[Block]:
    from scipy.stats import spearmanr

    ranks = _ranks(means[means[focus].notna()]) if focus in means else pd.DataFrame()
    if len(ranks) < 2 or focus not in ranks:
        return []
    sizes = runs.drop_duplicates("data").set_index("data").loc[ranks.index]
    ratios = ((sizes["rows"] - sizes["positives"]) / sizes["positives"]).sort_values(kind="stable")
    own, all_means = ranks[focus][ratios.index], means.loc[ratios.index, ranks.columns]
    if len(own) >= cells.MIN_DATA_SETS and own.nunique() > 1 and ratios.nunique() > 1:
        rho, p = spearmanr(ratios, own)
        finding = (
            f"Spearman's ρ between ratio and rank is {rho:z.2f} (approximate p: {cells.p_value(p)}); "
            "below 0, it ranks better where positives are rarer."
        )
    else:
        finding = "There are too few distinct ranks or ratios for a correlation."
    among = (
        f"Rank by AUH among the {len(ranks.columns)} competitors that have all these data sets; 1 is best."
    )
    columns = {
        "Data set": list(ratios.index),
        "Negatives per positive": map(cells.tenths, ratios),
        "Rank": map(cells.tenths, own),
        "AUH": map(cells.score, all_means[focus]),
        "Best other": map(cells.score, all_means.drop(columns=focus).max(axis="columns")),
    }
    title = f"Rank against imbalance: {focus}"
    return [
        cells.make_table(title, columns, [among, finding]),
        pictures.rank_by_imbalance(ratios, own, len(ranks.columns), title, f"{among} {finding}", heading),
    ]


def _trivial(runs: pd.DataFrame) -> list[Block]:
    fitted = runs[runs["loss"].notna()]
    if fitted.empty:
        return []
    flags_none = fitted["training_true_positives"] + fitted["training_false_positives"] == 0
    flags_all = fitted["training_false_negatives"] + fitted["training_true_negatives"] == 0
    kinds = {"Flags no row": flags_none, "Flags every row": flags_all, "Trivial": flags_none | flags_all}
    first = fitted.drop_duplicates("competitor")
    columns = {
        "Competitor": list(first["competitor"]),
        "Greedy": [
            "yes" if method in BASELINES and BASELINES[method].is_greedy else "" for method in first["method"]
        ],
        "Data sets": map(cells.whole, fitted.groupby("competitor", sort=False)["data"].nunique()),
        "Models": map(cells.whole, fitted.groupby("competitor", sort=False).size()),
    }
    for name, is_kind in kinds.items():
        columns[name] = map(cells.percent, is_kind.groupby(fitted["competitor"], sort=False).mean())
    shares = by_competitor(fitted, kinds["Trivial"].astype(float), ["data"])
    footnote = (
        "A model is trivial if it flags none of its training rows, or all. Shares are over folds and weights."
    )
    blocks: list[Block] = [cells.make_table("Trivial models", columns, [footnote])]
    affected = shares[(shares > 0).any(axis="columns")]
    if len(affected):
        omitted = "No model is trivial on the other data sets." if len(affected) < len(shares) else ""
        blocks += _by_data_set("Trivial models by data set", affected.map(cells.percent), runs, omitted)
    return blocks


def box_count_section(scored: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = []
    for folds, split in scored.groupby("folds", sort=False):
        for name, runs in _families(split):
            blocks += _held_out(f"{name}, {folds!s} folds", runs) if folds else _training(name, runs)
    return [Heading("Number of boxes"), *blocks] if blocks else []


def _families(runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Groups of runs that differ only in K, on the replicates that have every K. K is the competitor."""
    settings = [name for name in (*SEARCH_SETTINGS, *PROBLEM_SETTINGS) if name != "inner_folds"]
    if not (runs["boxes"] == "auto").any():
        return
    for name, group in runs.groupby(competitors(runs, settings), sort=False):
        # Runs with a fixed K usually have no inner folds, and are the baseline for each way of choosing.
        ways = group["inner_folds"][group["boxes"] == "auto"].unique()
        for way in ways:
            family = group[group["inner_folds"].isin([way, ""])]
            n_choices = family["boxes"].nunique()
            common = family[family.groupby(_REPLICATE)["boxes"].transform("nunique") == n_choices]
            if n_choices > 1 and len(common):
                label = f"{name!s}, inner folds {way}" if len(ways) > 1 else str(name)
                yield label, common.assign(competitor="K=" + common["boxes"])


def _means(runs: pd.DataFrame, values: pd.Series) -> tuple[pd.Series, pd.DataFrame]:
    """Means by data set: for "auto", and for each fixed K in order."""
    means = by_competitor(runs, values, ["data"])
    fixed = sorted(set(means.columns) - {_AUTO}, key=lambda name: (len(name), name))
    return means[_AUTO], means[fixed]


def _chosen(runs: pd.DataFrame, data: pd.Index) -> list[str]:
    automatic = runs[runs["competitor"] == _AUTO]
    texts = []
    for name in data:
        counts = Counter(automatic["max_boxes"][automatic["data"] == name].dropna())
        times = [f"{k:.0f}" + (f" (×{n})" if len(counts) > 1 else "") for k, n in sorted(counts.items())]
        texts.append(", ".join(times) or numbers.UNKNOWN)
    return texts


def _training(name: str, runs: pd.DataFrame) -> list[Block]:
    # Infinity keeps a run with no model in the mean over seeds.
    auto, fixed = _means(runs, runs["loss"].fillna(np.inf))
    is_open = by_competitor(runs, (runs["is_solve"] & ~runs["is_proved"]).astype(float), ["data"]) > 0
    best = fixed.min(axis="columns")
    lost = (
        pd.Series(map(distance, auto, best), auto.index)
        .clip(0, 1)
        .mask(np.isinf(auto) & np.isfinite(best), 1)
    )
    losses = {_AUTO: auto, **dict(fixed.items())}
    decimals = numbers.decimals_for(best[np.isfinite(best)].nlargest(1))
    columns = {"Data set": list(auto.index), "Chosen K": _chosen(runs, auto.index)}
    for choice, values in losses.items():
        columns[str(choice)] = [
            cells.marked(numbers.amount(loss, decimals), "?", unproved) if loss < np.inf else "no model"
            for loss, unproved in zip(values, is_open[choice], strict=True)
        ]
    n_lossless = (lost.round(TIE_DECIMALS) == 0).sum()
    columns |= {"Best K": _best(-fixed), "Lost": list(map(cells.percent, lost))}
    footnotes = (
        f"Lost is (loss − the best fixed K's) / loss, or 0 if less: {cells.percent(lost.mean())} on average, "
        f"and nothing on {n_lossless} of {numbers.counted(len(lost), 'data set')}.",
        "Unless boxes have a cost, one more never raises the optimal training loss.",
        "? Not proved optimal." if is_open.to_numpy().any() else "",
    )
    return [cells.make_table(f"Training loss: {name}", columns, footnotes)]


def _held_out(name: str, runs: pd.DataFrame) -> list[Block]:
    auto, fixed = _means(runs, _balanced_accuracy(runs))
    lost = fixed.max(axis="columns") - auto
    columns = {"Data set": [*auto.index, "Mean"], "Chosen K": [*_chosen(runs, auto.index), ""]}
    for choice, values in {_AUTO: auto, **dict(fixed.items())}.items():
        columns[str(choice)] = list(map(cells.score, [*values, values.mean()]))
    columns |= {"Best K": [*_best(fixed), ""], "Lost": list(map(cells.score, [*lost, lost.mean()]))}
    footnotes = (
        "Lost is against the best fixed K in hindsight. That K is picked on the test rows, so it is "
        "optimistic and the loss is overstated; the tests against each fixed K are fair.",
        "A run with no model scores 0.5." if runs["test_recall"].isna().any() else "",
    )
    pairs = {str(choice): pair(auto, fixed[choice]) for choice in fixed}
    title = f"Paired tests of the chosen K: {name}"
    return [
        cells.make_table(f"Held-out balanced accuracy: {name}", columns, footnotes),
        *tests_table(title, pairs, ACCURACY, ("Against", "Choice", "Fixed")),
    ]


def _best(values: pd.DataFrame) -> list[str]:
    """The smallest K of those that tie."""
    return [str(choice).removeprefix("K=") for choice in values.round(TIE_DECIMALS).idxmax(axis="columns")]
