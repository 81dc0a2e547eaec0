"""Labels and weights inside scikit-learn's meta-estimators, which recode the one and rescale the other."""

import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from boxopt import FastBoxesClassifier, Problem, SparseBoxesClassifier
from boxopt.errors import InputWarning

X = np.random.default_rng(0).integers(0, 10, (200, 3)).astype(float)
IS_FAULT = ((X >= 3) & (X <= 6))[:, :2].all(axis=1)
Y = np.where(IS_FAULT, "fault", "ok")


def fast(**settings):
    return FastBoxesClassifier(1, **settings)


@pytest.mark.parametrize(
    "model",
    [
        VotingClassifier([("boxes", fast())], voting="soft"),
        StackingClassifier([("boxes", fast())], LogisticRegression(), cv=2),
        BaggingClassifier(fast(), 3, random_state=0),
        fast(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_recoded_labels_keep_the_rare_class_positive(model):
    scores = cross_val_predict(model, X, Y, cv=2, method="predict_proba")[:, 0]
    assert roc_auc_score(IS_FAULT, scores) > 0.99


def test_a_positive_label_that_was_recoded_gives_a_warning():
    with pytest.warns(InputWarning, match="look for the rarer, 0"):
        voting = VotingClassifier([("boxes", fast(positive="fault"))]).fit(X, Y)
    assert voting.predict(X).tolist() == Y.tolist()
    assert fast(positive=1).fit(X, (~IS_FAULT).astype(int)).boxes_.labels.positive == 1


@pytest.mark.slow
def test_weights_that_sum_to_one_give_the_rules_of_weights_of_one():
    sparse = SparseBoxesClassifier(2, time_limit=None, threads=1)
    plain = sparse.fit(X, Y).boxes_, sparse.predict_proba(X)
    assert plain[0].n_conditions == 4
    assert sparse.fit(X, Y, np.full(len(Y), 1 / len(Y))).boxes_ == plain[0]
    assert sparse.predict_proba(X) == pytest.approx(plain[1])
    assert (
        AdaBoostClassifier(sparse, n_estimators=1, random_state=0).fit(X, Y).estimators_[0].boxes_ == plain[0]
    )


def test_a_weight_of_two_stays_the_row_twice_beside_fractions():
    weighted = Problem([[1], [2], [3]], [1, 1, 0], condition_cost="auto", sample_weight=[2, 0.1, 0.1])
    twice = Problem([[1], [1], [2], [3]], [1, 1, 1, 0], condition_cost="auto", sample_weight=[1, 1, 0.1, 0.1])
    assert weighted.condition_cost == twice.condition_cost == pytest.approx(0.25 * 2.1**0.5)
