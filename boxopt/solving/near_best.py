"""`alternatives`: the models that do nearly as well as the best, on other columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

from boxopt.boxes import Boxes
from boxopt.errors import InputError, checked_count, checked_number, checked_threads, checked_time_limit
from boxopt.features import Name
from boxopt.problem import Problem
from boxopt.result import counts_to_dict
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.score import Score
from boxopt.solving.figures import with_training_figures
from boxopt.solving.short_models import Pool, ShortSearch, fill, prepare
from boxopt.solving.tracking import COMPILING

_MAX_SEARCHES_PER_MODEL = 5


class Alternative(NamedTuple):
    """One model of `Alternatives`: its boxes, and their training figures."""

    boxes: Boxes
    score: Score

    @property
    def loss(self) -> float:
        """The training loss."""
        return self.score.loss

    @property
    def columns(self) -> list[Name]:
        """The names of the columns that it uses."""
        return [self.boxes.features[position].name for position in self.boxes.used_features]


@dataclass(frozen=True)
class Alternatives(Sequence[Alternative]):
    """What `alternatives` found. It reads as a list of its `models`.

    Attributes
    ----------
    models : tuple of Alternative
        From the lowest loss up. Each has `boxes`, `score`, `loss` and `columns`.
    within : float
        The margin, as a share of the first model's loss.
    max_conditions : int
        The most conditions that a model could have.
    proved_conditions : int
        No model with this many conditions or fewer is missing from the list.
    """

    models: tuple[Alternative, ...]
    within: float
    max_conditions: int
    proved_conditions: int

    @property
    def complete(self) -> bool:
        """Whether it is proved that no model is missing."""
        return self.proved_conditions >= self.max_conditions

    def to_dict(self) -> dict[str, Any]:
        """Convert the list to plain values, as ``boxopt alternatives --json`` prints them."""
        models = [
            {
                "number": number,
                "loss": model.loss,
                "columns": model.columns,
                "n_boxes": model.boxes.n_boxes,
                "n_conditions": model.boxes.n_conditions,
                "rules": model.boxes.rules(),
                "training": counts_to_dict(model.score),
                "model": model.boxes.to_dict(),
            }
            for number, model in enumerate(self.models, start=1)
        ]
        shared = ("within", "max_conditions", "proved_conditions", "complete")
        return {**{name: getattr(self, name) for name in shared}, "models": models}

    @overload
    def __getitem__(self, index: int) -> Alternative: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Alternative]: ...
    def __getitem__(self, index: int | slice) -> Alternative | Sequence[Alternative]:
        return self.models[index]

    def __len__(self) -> int:
        return len(self.models)


def alternatives(
    problem: Problem,
    within: float = 0.05,
    *,
    boxes: int = defaults.MAX_BOXES,
    max_models: int = defaults.MAX_ALTERNATIVES,
    time_limit: float | None = defaults.TIME_LIMIT,
    threads: int | None = None,
    seed: int = 0,
    on_note: Callable[[str], None] | None = None,
) -> Alternatives:
    """List short models that do nearly as well as the best, so that you can avoid a column.

    A model is listed if no other does as well with just its columns, or some of them. So in a complete list,
    the first model that avoids any given columns is the best that does. Ctrl-C returns the models so far.

    Parameters
    ----------
    problem : Problem
        Its `max_conditions` is the most that a model may have. Without one, a model is no longer than the
        best under the condition cost, or than 4 conditions if they cost nothing.
    within : float
        How far a model's loss may be above the best, as a share of it.
    boxes : int
        The maximum number of boxes in a model.
    max_models : int
        The list is cut to so many.
    time_limit : float or None
        Seconds for the whole search.
    threads : int, optional
        All cores by default.
    seed : int
        Seeds every random choice.
    on_note : callable, optional
        Called with a sentence when the search is compiled or interrupted, or the list is cut.

    Returns
    -------
    Alternatives
        The models, and whether the list is complete. It is empty if no model meets the requirements.

    Raises
    ------
    InputError
        An argument is not usable.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Problem, alternatives
    >>> X = pd.DataFrame({"heat": [60, 65, 70, 75, 90, 95], "wear": [3, 1, 4, 2, 8, 9]})
    >>> found = alternatives(Problem(X, [0, 0, 0, 0, 1, 1], condition_cost=0.1))
    >>> [model.boxes.rules() for model in found], found.complete
    ([['heat ≥ 80'], ['wear ≥ 6']], True)
    """
    if not isinstance(problem, Problem):
        raise InputError(f"alternatives takes a boxopt.Problem(X, y) first, not {type(problem).__name__}")
    within, n_boxes = checked_number("within", within), checked_count("the number of boxes", boxes, minimum=1)
    max_models, seed = checked_count("max_models", max_models, minimum=1), checked_count("the seed", seed)
    time_limit, n_threads = checked_time_limit(time_limit), checked_threads(threads)
    note, kept = on_note or (lambda _: None), problem.keep
    prepare(lambda: note(COMPILING))
    deadline = Deadline.after(time_limit)
    with deadline.catching_ctrl_c():
        search = ShortSearch(problem, n_boxes, n_threads, seed)
        pool = Pool(search, lambda least: least + within * (least + search.loss_offset) + problem.tolerance)
        max_size, n_proved = fill(pool, search, deadline, _MAX_SEARCHES_PER_MODEL * max_models)
    if deadline.interrupted:
        note("Interrupted; these are the models found so far.")
    found = list(pool.undominated())
    if len(found) > max_models:
        note(f"Only the best {max_models} of the {len(found)} models that were found are listed.")
        n_proved = min(n_proved, min(model.n_conditions for model in found[max_models:]) - 1)
    joined = map(search.finished, found[:max_models])
    models = tuple(Alternative(with_training_figures(problem, each), problem.score(each)) for each in joined)
    return Alternatives(models, within, max_size + kept.n_conditions, n_proved + kept.n_conditions)
