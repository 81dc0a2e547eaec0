"""Methods that are not boxopt's own, by name. None loads its library until it is used."""

from collections.abc import Mapping

from boxopt.experiments.baselines import hellinger, prim, programs, scikit
from boxopt.experiments.baselines.contract import Baseline, without_time_limit
from boxopt.experiments.baselines.peers import PEERS

# Those against which Goh and Rudin measured box drawings.
PUBLISHED: dict[str, Baseline] = {
    "logistic": without_time_limit("Logistic regression", scikit.load, scikit.logistic),
    "svm": without_time_limit("RBF SVM", scikit.load, scikit.svm),
    "forest": without_time_limit("Random forest", scikit.load, scikit.forest),
    "adaboost": without_time_limit("AdaBoost", scikit.load, scikit.adaboost),
    "cart": without_time_limit("CART", scikit.load, scikit.cart, is_greedy=True),
    "c45": without_time_limit("C4.5 (Weka's J48)", programs.WEKA.load, programs.c45, is_greedy=True),
    "c50": without_time_limit("C5.0", programs.R.load, programs.c50, is_greedy=True),
    "hellinger": without_time_limit(
        "Hellinger tree (our implementation)", dict, hellinger.fit, is_greedy=True
    ),
    "prim": without_time_limit("PRIM (our implementation)", dict, prim.fit, is_greedy=True),
}
BASELINES: Mapping[str, Baseline] = {
    **PUBLISHED,
    **PEERS,
    "boosting": without_time_limit("Gradient boosting", scikit.load, scikit.boosting),
}
