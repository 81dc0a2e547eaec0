"""What an experiment needs from a method that is not boxopt's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from boxopt.features import Flags, Floats
from boxopt.problem import Problem


@dataclass(frozen=True)
class Prediction:
    """`seconds` is the time to fit. A size is None where the model has no such parts."""

    flagged: Flags
    seconds: float
    n_boxes: int | None = None
    n_conditions: int | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Baseline:
    title: str
    load: Callable[[], Mapping[str, str]]
    """Load what it needs, and give the version of each part. Raises `UnavailableError` with the remedy."""
    fit_predict: Callable[[Problem, Floats, int, float], Prediction]
    """Fit on a problem's rows and weights, with a seed and a time limit, and flag rows coded as its `X`."""
    is_greedy: bool = False


def without_time_limit(
    title: str,
    load: Callable[[], Mapping[str, str]],
    fit: Callable[[Problem, Floats, int], Prediction],
    *,
    is_greedy: bool = False,
) -> Baseline:
    """A baseline that has no model to give if stopped early, and says so when it overruns."""

    def fit_predict(problem: Problem, rows: Floats, seed: int, time_limit: float) -> Prediction:
        prediction = fit(problem, rows, seed)
        if prediction.seconds <= time_limit:
            return prediction
        note = f"{title} cannot stop early, and ran past the time limit"
        return replace(prediction, notes=(*prediction.notes, note))

    return Baseline(title, load, fit_predict, is_greedy)
