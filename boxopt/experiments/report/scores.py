"""Tables of a figure by data set and competitor, which the sections on accuracy share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from boxopt.experiments.report import cells
from boxopt.experiments.report.runs import PROBLEM_SETTINGS, SEARCH_SETTINGS, by_competitor
from boxopt.experiments.statistics import TIE_DECIMALS
from boxopt.output.document import Block, Table

MODEL_SETTINGS = (*SEARCH_SETTINGS, "boxes", *PROBLEM_SETTINGS)
"""Baselines have no boxes or costs, so where accuracy is compared these belong to the competitor."""
FOLD = ["data", "split_seed", "fold"]
_CHANCE = 0.5
_PARTLY_KNOWN = f"{cells.PARTLY_KNOWN} Over fewer data sets: on the others, this size is unknown."
_FEWER = f"{cells.FEWER} Completed fewer data sets, so it is not ranked, and its means are not comparable."


def balanced_accuracy(runs: pd.DataFrame, rows: str = "test") -> pd.Series:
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


def ranks(means: pd.DataFrame) -> pd.DataFrame:
    """1 is the highest, among the competitors that have every data set. Ties share their mean rank."""
    full = means.dropna(axis="columns")
    ranked = full.round(TIE_DECIMALS).rank(axis="columns", ascending=False)
    return ranked if len(full.columns) > 1 else ranked.iloc[:, :0]


def summaries(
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
        columns["Mean rank"] = map(cells.hundredths, ranks(means).mean().reindex(means.columns))
        blocks.append(cells.make_table(title, columns, footnotes))
    return blocks


def by_data_set(title: str, texts: pd.DataFrame, runs: pd.DataFrame, footnote: str = "") -> list[Table]:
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
