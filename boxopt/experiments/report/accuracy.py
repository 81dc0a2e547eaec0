"""Balanced accuracy, size and time, by data set and competitor."""

from __future__ import annotations

import pandas as pd

from boxopt.experiments.report import cells, pictures, scores
from boxopt.experiments.report.paired import Measure, against_focus
from boxopt.experiments.report.runs import (
    OWN_METHODS,
    abbreviated_list,
    competitors,
    fixed_settings,
    focus_competitor,
)
from boxopt.output.document import Block, Heading, Text

ACCURACY = Measure("balanced accuracy", cells.score, is_higher_better=True)
_CONDITIONS = Measure("conditions", cells.tenths)
_NO_MODEL = "A run with no model scores 0.5 and has no size, and a failed one takes its time limit."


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


def fit_times(runs: pd.DataFrame) -> pd.Series:
    return runs["seconds"].fillna(runs["limit"])


def _blocks(runs: pd.DataFrame, rows: str, focus: str | None, heading: str) -> list[Block]:
    runs = runs.assign(competitor=competitors(runs, scores.MODEL_SETTINGS))
    accuracy = scores.Scores.of(runs, scores.balanced_accuracy(runs, rows))
    conditions = accuracy.means_of(runs, runs["n_conditions"])
    figures = {
        "Balanced accuracy": (accuracy.means, cells.score),
        "Conditions": (conditions, cells.tenths),
        "Fit time": (accuracy.means_of(runs, fit_times(runs)), cells.seconds),
    }
    boxes = {"Boxes": (accuracy.means_of(runs, runs["n_boxes"]), cells.tenths)}
    blocks = scores.summaries(runs, figures | boxes, _NO_MODEL if runs["loss"].isna().any() else "")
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
            blocks += scores.by_data_set(f"{name} by data set", means.map(format_cell), runs)
    chosen = focus_competitor(runs, focus)
    blocks += against_focus(accuracy.by_fold, chosen, ACCURACY)
    return blocks + against_focus(scores.Scores.of(runs, runs["n_conditions"]).by_fold, chosen, _CONDITIONS)
