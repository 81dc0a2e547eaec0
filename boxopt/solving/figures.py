"""The figures that a model keeps of its training rows, so that new data can be compared with them."""

from dataclasses import replace

import numpy as np

from boxopt.boxes import Boxes
from boxopt.model_file import ColumnFigures, TrainingFigures
from boxopt.problem import Problem, row_weights

_MAX_SAMPLE_ROWS = 20_000


def with_training_figures(problem: Problem, boxes: Boxes) -> Boxes:
    flagged = np.logical_or.reduce(problem.contains(boxes))
    sample = np.random.default_rng(0).integers(problem.n_rows, size=_MAX_SAMPLE_ROWS)
    columns = []
    for at in boxes.used_features:
        column = problem.X[:, at]
        # This needs a sort, so a large table is sampled.
        some = column[sample] if len(column) > len(sample) else column
        commonest = np.unique(some[~np.isnan(some)], return_counts=True)[1].max(initial=0) / len(some)
        columns.append(
            ColumnFigures(boxes.features[at].name, float(np.isnan(column).mean()), float(commonest))
        )
    share = min(1.0, float(row_weights(problem)[flagged].sum() / row_weights(problem).sum()))
    return replace(
        boxes, _training=TrainingFigures(problem.n_rows, int(flagged.sum()), share, tuple(columns))
    )
