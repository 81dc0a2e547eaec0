"""Fast Boxes with none of our additions, on the complete numeric rows that the published method needs."""

from __future__ import annotations

from boxopt.experiments.baselines.contract import Model, Task
from boxopt.problem import Problem
from boxopt.runtime.deadline import Deadline
from boxopt.search.fast_boxes import fit_fast_boxes, load_kmeans

# As in Goh and Rudin's protocol.
_INNER_FOLDS = 3


def load() -> dict[str, str]:
    load_kmeans()
    return {}


def fit(task: Task) -> Model:
    problem = Problem(task.X, task.y, task.problem.negative_weight, sample_weight=task.weights, positive=True)
    deadline = Deadline.after(task.time_limit)
    boxes = fit_fast_boxes(
        problem, published=True, seed=task.seed, deadline=deadline, n_folds=_INNER_FOLDS
    ).boxes
    return Model(lambda rows: boxes.apply(rows) > 0, (boxes.n_boxes, boxes.n_conditions))
