"""What is lost by taking the number of boxes from Fast Boxes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from boxopt.experiments.metrics import distance
from boxopt.experiments.report import cells, scores
from boxopt.experiments.report.accuracy import ACCURACY
from boxopt.experiments.report.paired import pair, tests_table
from boxopt.experiments.report.runs import (
    PROBLEM_SETTINGS,
    SEARCH_SETTINGS,
    SPLIT_SETTINGS,
    by_competitor,
    competitors,
)
from boxopt.experiments.statistics import TIE_DECIMALS
from boxopt.output.document import Block, Heading
from boxopt.runtime import text as numbers

_AUTO = "K=auto"
_REPLICATE = ["data", *SPLIT_SETTINGS, "seed"]


def section(scored: pd.DataFrame) -> list[Block]:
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
    auto, fixed = _means(runs, scores.balanced_accuracy(runs))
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
