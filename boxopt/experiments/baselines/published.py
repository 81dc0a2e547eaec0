"""The baselines against which Goh and Rudin measured box drawings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from boxopt.experiments.baselines import c45, c50, hellinger, prim, scikit
from boxopt.experiments.baselines.contract import Baseline, Prediction
from boxopt.features import Floats
from boxopt.problem import Problem


def _without_time_limit(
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


PUBLISHED: dict[str, Baseline] = {
    "logistic": _without_time_limit("Logistic regression", scikit.load, scikit.logistic),
    "svm": _without_time_limit("RBF SVM", scikit.load, scikit.svm),
    "forest": _without_time_limit("Random forest", scikit.load, scikit.forest),
    "adaboost": _without_time_limit("AdaBoost", scikit.load, scikit.adaboost),
    "cart": _without_time_limit("CART", scikit.load, scikit.cart, is_greedy=True),
    "c45": _without_time_limit("C4.5 (Weka's J48)", c45.load, c45.fit, is_greedy=True),
    "c50": _without_time_limit("C5.0", c50.load, c50.fit, is_greedy=True),
    "hellinger": _without_time_limit(
        "Hellinger tree (our implementation)", dict, hellinger.fit, is_greedy=True
    ),
    "prim": _without_time_limit("PRIM (our implementation)", dict, prim.fit, is_greedy=True),
}
