"""The methods that boxopt is measured against, by name. None loads its library until it is used."""

from collections.abc import Mapping

from boxopt.experiments.baselines import fast_published, hellinger, prim, programs, scikit
from boxopt.experiments.baselines.contract import Baseline, rows_with_blanks
from boxopt.experiments.baselines.peers import PEERS

# Those against which Goh and Rudin measured box drawings.
PUBLISHED: dict[str, Baseline] = {
    "logistic": Baseline("Logistic regression", scikit.load, scikit.logistic),
    "svm": Baseline("RBF SVM", scikit.load, scikit.svm),
    "forest": Baseline("Random forest", scikit.load, scikit.forest),
    "adaboost": Baseline("AdaBoost", scikit.load, scikit.adaboost),
    "cart": Baseline("CART", scikit.load, scikit.cart, is_greedy=True),
    "c45": Baseline(
        "C4.5 (Weka's J48)", programs.WEKA.load, programs.c45, programs.table_lines, is_greedy=True
    ),
    "c50": Baseline("C5.0", programs.R.load, programs.c50, programs.table_lines, is_greedy=True),
    "hellinger": Baseline("Hellinger tree (our implementation)", dict, hellinger.fit, is_greedy=True),
    "prim": Baseline("PRIM (our implementation)", dict, prim.fit, is_greedy=True),
}
BASELINES: Mapping[str, Baseline] = {
    **PUBLISHED,
    **PEERS,
    "fast_published": Baseline("Fast Boxes as published", fast_published.load, fast_published.fit),
    "boosting": Baseline("Gradient boosting", scikit.load, scikit.boosting, rows_with_blanks),
}
