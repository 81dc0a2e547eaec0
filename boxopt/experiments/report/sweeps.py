"""AUH over a sweep of negative weights, with ranks, a reference, and how often a model is trivial."""

from __future__ import annotations

import numpy as np
import pandas as pd

from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.report import cells, pictures, scores
from boxopt.experiments.report.accuracy import fit_times
from boxopt.experiments.report.paired import Measure, against_focus
from boxopt.experiments.report.runs import (
    abbreviated_list,
    by_competitor,
    competitors,
    fixed_settings,
    focus_competitor,
)
from boxopt.experiments.statistics import TIE_DECIMALS, auh
from boxopt.output.document import Block, Heading, Text
from boxopt.runtime import text as numbers

_AUH = Measure("AUH", cells.score, is_higher_better=True)
_MARGIN = 0.03
_SETTINGS = [name for name in scores.MODEL_SETTINGS if name != "negative_weight"]
_SWEEP = [*scores.FOLD, "seed", "competitor"]
_CAVEAT = (
    "AUH is the area under the upper convex hull of a fold's test points, one for each weight. The hull is "
    "chosen on the test rows, so AUH is optimistic; balanced accuracy, the mean over the same models, is not."
)


def is_swept(runs: pd.DataFrame) -> pd.Series:
    names = competitors(runs, _SETTINGS)
    n_weights = runs["negative_weight"].groupby([names, runs["data"]]).transform("nunique")
    return n_weights.groupby(names).transform("max") > 1


def section(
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
    accuracy = areas.means_of(runs, scores.balanced_accuracy(runs))
    figures = {
        "AUH": (areas.means, cells.score),
        "Balanced accuracy": (accuracy, cells.score),
        "Conditions": (areas.means_of(runs, runs["n_conditions"]), cells.tenths),
        "Fit time": (areas.means_of(runs, fit_times(runs)), cells.seconds),
    }
    no_model = "A run with no model flags nothing." if runs["loss"].isna().any() else ""
    blocks += scores.summaries(runs, figures, no_model)
    spreads = _with_deviations(areas.means, areas.deviations)
    blocks += scores.by_data_set("AUH by data set", spreads, runs, "Mean ± standard deviation over folds.")
    blocks += scores.by_data_set("Balanced accuracy by data set", accuracy.map(cells.score), runs)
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


def _areas(runs: pd.DataFrame) -> scores.Scores:
    alarms = runs["test_false_positives"]
    false_rates = (alarms / (alarms + runs["test_true_negatives"])).fillna(0).to_numpy()
    true_rates = runs["test_recall"].fillna(0).to_numpy()
    areas = np.empty(len(runs))
    for rows in runs.groupby(_SWEEP).indices.values():
        areas[rows] = auh(false_rates[rows], true_rates[rows])
    return scores.Scores.of(runs, pd.Series(areas, runs.index))


def _with_deviations(means: pd.DataFrame, deviations: pd.DataFrame) -> pd.DataFrame:
    return means.map(cells.score) + deviations.map(lambda sd: "" if np.isnan(sd) else f" ± {sd:.3f}")


def _reference_tables(runs: pd.DataFrame, areas: scores.Scores, reference: pd.DataFrame) -> list[Block]:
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

    ranks = scores.ranks(means[means[focus].notna()]) if focus in means else pd.DataFrame()
    if len(ranks) < 2 or focus not in ranks:
        return []
    sizes = runs.drop_duplicates("data").set_index("data").loc[ranks.index]
    ratios = ((sizes["rows"] - sizes["positives"]) / sizes["positives"]).sort_values(kind="stable")
    own, all_means = ranks[focus][ratios.index], means.loc[ratios.index, ranks.columns]
    if len(own) > 2 and own.nunique() > 1 and ratios.nunique() > 1:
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
        blocks += scores.by_data_set("Trivial models by data set", affected.map(cells.percent), runs, omitted)
    return blocks
