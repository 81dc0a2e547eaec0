"""The classifiers, alone and inside meta-estimators, which recode labels and rescale weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from boxopt import (
    BoxoptError,
    ExactBoxesClassifier,
    FastBoxesClassifier,
    InputError,
    Problem,
    SparseBoxesClassifier,
    Status,
    solve,
)
from boxopt.testing import brute_force
from tests.support.problems import random_prices, random_table

READINGS = np.random.default_rng(0).integers(0, 10, (200, 3)).astype(float)
IS_FAULT = ((READINGS >= 3) & (READINGS <= 6))[:, :2].all(axis=1)
STATES = np.where(IS_FAULT, "fault", "ok")


@pytest.fixture(params=[FastBoxesClassifier, ExactBoxesClassifier])
def classifier(request):
    return request.param(n_boxes=1)


def machines(n_rows=120):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Torque [Nm]": rng.integers(20, 80, n_rows) * 1.0,
            "Type": rng.choice(["L", "M"], n_rows),
            "Wear": pd.array(rng.choice([1, 2, None], n_rows), dtype="Int64"),
            "Built": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3, n_rows), unit="D"),
        }
    )
    return table, ((table["Torque [Nm]"] >= 60) & (table["Type"] == "L")).to_numpy()


# Two boxes are soon proved; the defaults would spend their time limits on the tables of noise.
@parametrize_with_checks(
    [FastBoxesClassifier(), ExactBoxesClassifier(2), SparseBoxesClassifier(2, time_limit=60)]
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    # This check's table is slow to prove. It compares no two fits, so the clock cannot decide it.
    if check.func.__name__ == "check_dtype_object" and isinstance(estimator, SparseBoxesClassifier):
        estimator = SparseBoxesClassifier(2, time_limit=1)
    if sklearn.__version__ == "1.6.0" and "sample_weight_equivalence" in check.func.__name__:
        pytest.skip("this release's check gives its two fits different labels")
    if "sample_weight_equivalence" in check.func.__name__:
        # What boxopt chooses itself takes a weight for importance, and only `counts` for repeats.
        estimator = clone(estimator).set_params(condition_cost=0.5, smoothing=1)
    check(estimator)


def test_sparse_boxes_lets_the_costs_decide_how_many_boxes():
    X = np.random.default_rng(0).random((200, 2))
    y = (X[:, 0] > 0.9) | (X[:, 1] < 0.1)
    y[np.flatnonzero(~y)[0]] = True
    classifier = SparseBoxesClassifier(time_limit=None).fit(X, y)
    assert classifier.result_.max_boxes == 5
    assert (classifier.boxes_.n_boxes, classifier.boxes_.n_conditions) == (2, 2)
    assert classifier.get_params().keys() >= ExactBoxesClassifier().get_params().keys()


def test_mixed_columns_are_matched_by_name(classifier):
    table, y = machines()
    classifier.fit(table, y)
    assert list(classifier.feature_names_in_) == list(table.columns)
    shuffled = table.iloc[:, ::-1].assign(added=1)
    np.testing.assert_array_equal(classifier.predict(shuffled), y)
    np.testing.assert_array_equal(classifier.predict(table.to_numpy()), y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(classifier)).apply(table), y)
    assert not classifier.predict(table.assign(Type="unseen")).any()
    with pytest.raises(InputError, match="no column 'Type'"):
        classifier.predict(table.drop(columns="Type"))
    assert not hasattr(classifier.fit(table.to_numpy(), y), "feature_names_in_")


def test_a_list_may_mix_text_numbers_and_gaps():
    X = [["a", 1.0], ["a", np.nan], ["b", 2.0], ["b", 1.0]] * 5
    y = [1, 1, 0, 0] * 5
    assert FastBoxesClassifier().fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize(
    ("common", "rare"),
    [
        ("ok", "failed"),
        ("fine", "worn"),
        (False, True),
        (-1, 1),
        (2, 1),
        (0.5, 1.5),
        ("none", 3),
        (np.datetime64("2021-01-01"), np.datetime64("2020-01-01")),
    ],
)
@pytest.mark.parametrize("container", [list, pd.Series, pd.Categorical])
def test_any_labels_and_scores_that_point_to_the_second_class(common, rare, container):
    table, is_rare = machines()
    y = container([rare if flag else common for flag in is_rare])
    classifier = FastBoxesClassifier(1).fit(table, y)
    predicted = classifier.predict(table)
    assert list(predicted) == list(y)
    assert classifier.score(table, y) == 1
    np.testing.assert_array_equal(classifier.apply(table), is_rare)
    assert roc_auc_score(predicted == classifier.classes_[1], classifier.decision_function(table)) == 1


@pytest.mark.parametrize("seed", range(20))
def test_scores_agree_with_the_boxes_even_on_noise(seed):
    X, y, weights = random_table(seed, n_rows=30)
    classifier = FastBoxesClassifier(2, positive=seed % 2, **random_prices(seed)).fit(X, y, weights)
    predicted = classifier.boxes_.predict(X)
    np.testing.assert_array_equal(classifier.predict(X), predicted)
    np.testing.assert_array_equal(classifier.decision_function(X) > 0, predicted)
    rates = classifier.predict_proba(X)[:, 1]
    assert rates[predicted == 1].min(initial=1) > rates[predicted == 0].max(initial=0)


@pytest.mark.parametrize("negative_weight", [0.1, 0.5, 2])
def test_a_probability_is_the_smoothed_rate_whatever_the_negative_weight(negative_weight):
    X, y = [[1]] * 5 + [[0]] * 15, [1, 1, 1, 1, 0] + [1] + [0] * 14
    classifier = ExactBoxesClassifier(1, negative_weight=negative_weight, smoothing=4).fit(X, y)
    assert classifier.predict_proba([[1], [0]])[:, 1] == pytest.approx([5 / 9, (5 - 25 / 9) / 15])


@pytest.mark.parametrize("seed", range(5))
def test_a_probability_never_falls_as_a_one_sided_feature_rises(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 10, (600, 3))
    y = rng.random(600) < 0.03 + 0.3 * (X[:, 0] >= 8) + 0.6 * (X[:, 1] >= 7) * (X[:, 2] >= 5)
    classifier = SparseBoxesClassifier(only_above=[0, 1, 2], condition_cost=0.5).fit(X, y)
    rates = classifier.predict_proba(np.indices((10, 10, 10)).reshape(3, -1).T)[:, 1].reshape(10, 10, 10)
    assert len(np.unique(rates)) > 2
    assert all((np.diff(rates, axis=axis) >= 0).all() for axis in range(3))
    assert classifier.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean())


def test_a_sparse_matrix_is_its_dense_one_unless_that_cannot_fit(classifier):
    rules = clone(classifier).fit(READINGS, IS_FAULT).boxes_
    assert classifier.fit(csr_array(READINGS), IS_FAULT).boxes_ == rules
    np.testing.assert_array_equal(classifier.predict(csr_array(READINGS)), rules.predict(READINGS))
    with pytest.raises(InputError, match="GB"):
        classifier.fit(csr_array((10**5, 10**9)), np.arange(10**5) % 2)


def test_many_labels_need_a_positive_or_one_against_rest(classifier):
    X, y = load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    with pytest.raises(InputError, match="'setosa', 'versicolor', 'virginica'"):
        classifier.fit(X, names)
    assert OneVsRestClassifier(classifier).fit(X, names).score(X, names) > 0.9
    classifier.set_params(positive="setosa").fit(X, names)
    assert list(classifier.classes_) == ["not setosa", "setosa"]
    assert classifier.score(X, names) == 1


@pytest.mark.slow
def test_a_parallel_search_over_a_pipeline(classifier):
    X, y = load_iris(return_X_y=True)
    grid = {f"{type(classifier).__name__.lower()}__box_cost": [1000, 0]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), classifier), grid, scoring="roc_auc", cv=2, n_jobs=2
    )
    assert search.fit(X, y == 0).cv_results_["mean_test_score"] == pytest.approx([0.5, 1], abs=0.1)


def test_the_callers_arrays_are_unchanged(classifier):
    X = np.array([[np.inf, 1], [np.nan, 2], [3, 3], [4, -np.inf], [5, 5]])
    given = (X, np.array([1, 0, 0, 0, 1]), np.array([1.0, 2, 0, 1, 1]))
    copies = [array.copy() for array in given]
    clone(classifier).fit(*given).predict_proba(X)
    for array, copy in zip(given, copies, strict=True):
        np.testing.assert_array_equal(array, copy)
        assert array.flags.writeable


@pytest.mark.parametrize("seed", range(4))
def test_exact_boxes_is_optimal_for_its_settings(seed):
    X, y, weights = random_table(seed)
    settings = random_prices(seed) | {"max_conditions": 3, "only_above": "x0"}
    classifier = ExactBoxesClassifier(2, start="fast", **settings).fit(X, y, weights)
    problem = Problem(X, y, sample_weight=weights, **settings)
    assert classifier.result_.status is Status.OPTIMAL
    assert classifier.result_.polished is None
    assert problem.score(classifier.boxes_).loss == pytest.approx(problem.score(brute_force(problem, 2)).loss)


def test_exact_boxes_gives_the_model_of_solve():
    table, y = machines()
    settings = {"condition_cost": 0.5, "max_flagged": "10%", "ignore": "Type", "amount": "Torque [Nm]"}
    result = solve(Problem(table, y, **settings), 2, time_limit=None, threads=1, seed=3, digits=1)
    classifier = ExactBoxesClassifier(2, time_limit=None, threads=1, random_state=3, digits=1, **settings)
    assert classifier.fit(table, y).boxes_ == result.boxes


def test_requirements_that_cannot_be_met_are_an_error():
    classifier = ExactBoxesClassifier(1, min_recall=1, max_false_alarms=0)
    with pytest.raises(BoxoptError, match="requirements"):
        classifier.fit([[1], [2], [3]], [1, 0, 1])
    assert not hasattr(classifier, "boxes_")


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
    scores = cross_val_predict(model, READINGS, STATES, cv=2, method="predict_proba")[:, 0]
    assert roc_auc_score(IS_FAULT, scores) > 0.99


@pytest.mark.parametrize(("y", "positive"), [(STATES, "fault"), (np.where(IS_FAULT, 1, 2), 1)])
def test_a_positive_label_that_may_have_been_recoded_is_an_error(y, positive):
    with pytest.raises(InputError, match="positive=True"):
        BaggingClassifier(fast(positive=positive), 2).fit(READINGS, y)
    bagging = BaggingClassifier(fast(positive=True), 2).fit(READINGS, y == positive)
    assert [each.boxes_.labels.positive for each in bagging.estimators_] == [1, 1]
    assert fast(positive=1).fit(READINGS, (~IS_FAULT).astype(int)).boxes_.labels.positive == 1


@pytest.mark.slow
def test_weights_that_sum_to_one_give_the_rules_of_weights_of_one():
    sparse = SparseBoxesClassifier(2, time_limit=None, threads=1)
    plain = sparse.fit(READINGS, STATES).boxes_, sparse.predict_proba(READINGS)
    assert plain[0].n_conditions == 4
    assert sparse.fit(READINGS, STATES, np.full(len(STATES), 1 / len(STATES))).boxes_ == plain[0]
    assert sparse.predict_proba(READINGS) == pytest.approx(plain[1])
    assert (
        AdaBoostClassifier(sparse, n_estimators=1, random_state=0).fit(READINGS, STATES).estimators_[0].boxes_
        == plain[0]
    )


@pytest.mark.parametrize("kind", [FastBoxesClassifier, SparseBoxesClassifier])
@pytest.mark.parametrize("scale", [1e-3, 1000])
def test_scaling_all_weights_changes_no_rule_and_no_probability(kind, scale):
    rng = np.random.default_rng(0)
    y, weights = IS_FAULT ^ (rng.random(200) < 0.1), rng.integers(1, 4, 200)
    plain, scaled = (kind().fit(READINGS, y, weights * each) for each in (1, scale))
    assert plain.boxes_.n_boxes and scaled.boxes_ == plain.boxes_
    assert scaled.predict_proba(READINGS) == pytest.approx(plain.predict_proba(READINGS))
