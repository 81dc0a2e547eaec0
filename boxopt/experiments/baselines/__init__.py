"""The methods that boxopt is measured against, by name. None loads its library until it is used."""

from functools import partial

from boxopt.experiments.baselines import hellinger, libraries, prim, programs
from boxopt.experiments.baselines.contract import Baseline, numeric_rows

_SCIKIT = "scikit-learn"
_with_blanks = partial(numeric_rows, keep_missing=True)

BASELINES = {
    # Those against which Goh and Rudin measured box drawings.
    "logistic": Baseline("Logistic regression", libraries.logistic, _SCIKIT),
    "svm": Baseline("RBF SVM", libraries.svm, _SCIKIT),
    "forest": Baseline("Random forest", libraries.forest, _SCIKIT),
    "adaboost": Baseline("AdaBoost", libraries.adaboost, _SCIKIT),
    "cart": Baseline("CART", libraries.cart, _SCIKIT, is_greedy=True),
    "c45": Baseline("C4.5 (Weka's J48)", programs.c45, programs.WEKA.load, programs.as_lines, is_greedy=True),
    "c50": Baseline("C5.0", programs.c50, programs.R.load, programs.as_lines, is_greedy=True),
    "hellinger": Baseline("Hellinger tree (our implementation)", hellinger.fit, is_greedy=True),
    "prim": Baseline("PRIM (our implementation)", prim.fit, is_greedy=True),
    # What people would use instead of boxes.
    "cart8": Baseline("CART, 8 leaves", libraries.cart8, _SCIKIT, _with_blanks, is_greedy=True),
    "figs": Baseline("FIGS, 8 splits", libraries.figs, "imodels", is_greedy=True),
    "fast_small_tree": Baseline("FastSmallTree", libraries.fast_small_tree, "imodels"),
    "streed": Baseline("STreeD, depth 3", libraries.streed, "pystreed"),
    "ripper": Baseline(
        "RIPPER (wittgenstein)", libraries.ripper, "wittgenstein", libraries.ripper_rows, is_greedy=True
    ),
    "fast_published": Baseline("Fast Boxes as published", libraries.fast_published),
    "boosting": Baseline("Gradient boosting", libraries.boosting, _SCIKIT, _with_blanks),
}
