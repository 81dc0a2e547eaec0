"""The baselines against which Goh and Rudin measured box drawings."""

from __future__ import annotations

from boxopt.experiments.baselines import c45, c50, hellinger, prim, scikit
from boxopt.experiments.baselines.contract import Baseline, without_time_limit

PUBLISHED: dict[str, Baseline] = {
    "logistic": without_time_limit("Logistic regression", scikit.load, scikit.logistic),
    "svm": without_time_limit("RBF SVM", scikit.load, scikit.svm),
    "forest": without_time_limit("Random forest", scikit.load, scikit.forest),
    "adaboost": without_time_limit("AdaBoost", scikit.load, scikit.adaboost),
    "cart": without_time_limit("CART", scikit.load, scikit.cart, is_greedy=True),
    "c45": without_time_limit("C4.5 (Weka's J48)", c45.load, c45.fit, is_greedy=True),
    "c50": without_time_limit("C5.0", c50.load, c50.fit, is_greedy=True),
    "hellinger": without_time_limit(
        "Hellinger tree (our implementation)", dict, hellinger.fit, is_greedy=True
    ),
    "prim": without_time_limit("PRIM (our implementation)", dict, prim.fit, is_greedy=True),
}
