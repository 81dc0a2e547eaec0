"""Every method against brute force under ``condition_types="all"``, and brute force against plain sets."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import boxopt
from boxopt import Interval, LevelSet, Missing, Problem, SparseBoxesClassifier
from boxopt.formulations import Ladder, Paper
from boxopt.search.fast_boxes import fit_fast_boxes
from boxopt.search.finishing import finish
from boxopt.testing import brute_force
from boxopt.testing.oracle import conditions_on
from tests.support.problems import random_requirements, rich_problem, rich_table
from tests.support.solvers import BUILT_IN, need

slow = pytest.mark.slow


def seeds(quick, total):
    return [*range(quick), *(pytest.param(seed, marks=slow) for seed in range(quick, total))]


def assert_is_optimal(problem, n_boxes, result):
    best = brute_force(problem, n_boxes)
    if best is None:
        assert result.status == "infeasible"
        return
    assert result.status == "optimal"
    assert result.loss == pytest.approx(problem.score(best).loss, abs=1e-5)
    assert result.boxes.features == problem.features
    assert not problem.broken_requirements(result.boxes)


def sets_of_rows(column):
    """The cheapest way to pick each set of rows by one column, worked out from the raw cells."""
    blank = frozenset(np.flatnonzero(column.isna()))
    is_text = isinstance(column.dtype, pd.CategoricalDtype)
    groups = [
        frozenset(np.flatnonzero(column == value))
        for value in column.dropna().drop_duplicates().sort_values()
    ]
    known = frozenset().union(*groups)
    options = [(known | blank, 0), (known, 1), (blank, 1)]
    if not is_text or column.dtype.ordered:
        for start, end in combinations(range(len(groups) + 1), 2):
            rows, count = frozenset().union(*groups[start:end]), max(1, (start > 0) + (end < len(groups)))
            options += [(rows, count), (rows | blank, count)]
    for size in range(1, len(groups) + 1) if is_text else ():
        for rows in (frozenset().union(*named) for named in combinations(groups, size)):
            options += [(rows, size), (rows | blank, size + 1)]
            if not column.dtype.ordered:
                options += [(known - rows, size), (known - rows | blank, size)]
    return options


@pytest.mark.parametrize("seed", range(40))
def test_brute_force_agrees_with_the_stated_costs(seed):
    X, y, _ = rich_table(seed)
    positives = frozenset(np.flatnonzero(y))
    losses = (
        len((one & other) ^ positives) + 0.3 * (first + second)
        for (one, first), (other, second) in product(sets_of_rows(X.x0), sets_of_rows(X.x1))
    )
    problem = Problem(X, y, negative_weight=1, condition_cost=0.3, condition_types="all")
    assert problem.score(brute_force(problem, 1)).loss == pytest.approx(min(len(positives), *losses))


@pytest.mark.parametrize("seed", seeds(20, 300))
def test_native_equals_brute_force(seed):
    problem, n_boxes = rich_problem(seed, **random_requirements(seed)), 1 + seed % 3
    start = ["none", "polished"][seed % 2]
    assert_is_optimal(problem, n_boxes, boxopt.solve(problem, n_boxes, time_limit=None, warm_start=start))


@slow
@pytest.mark.parametrize("formulation", ["ladder", "paper"])
@pytest.mark.parametrize("solver", BUILT_IN)
@pytest.mark.parametrize("seed", range(4))
def test_every_solver_and_formulation_equals_brute_force(solver, formulation, seed):
    seed += 4 * BUILT_IN.index(solver)
    problem = rich_problem(
        seed, n_rows=10, most_positives=4, **(random_requirements(seed) if seed % 2 else {})
    )
    n_boxes, start = 1 + seed // 2 % 2, ["polished", "none", "fast"][seed % 3]
    result = boxopt.solve(problem, n_boxes, formulation, need(solver), None, warm_start=start)
    assert_is_optimal(problem, n_boxes, result)


@pytest.mark.parametrize("formulation", [Ladder(), Paper()], ids=["ladder", "paper"])
@pytest.mark.parametrize("seed", seeds(3, 50))
def test_each_model_has_the_optimum_of_brute_force(formulation, seed):
    problem, n_boxes = rich_problem(seed, n_rows=11, **random_requirements(seed)), 1 + seed % 2
    model, best = formulation.build(problem, n_boxes), brute_force(problem, n_boxes)
    ended = pyo.SolverFactory("highs").solve(model, load_solutions=best is not None)
    if best is None:
        assert ended.solver.termination_condition == "infeasible"
        return
    boxes = formulation.decode(model, problem)
    assert pyo.value(model.loss) == pytest.approx(problem.score(best).loss, abs=1e-3)
    assert problem.score(boxes).loss == pytest.approx(problem.score(best).loss, abs=1e-3)
    assert not problem.broken_requirements(boxes)


def any_boxes(problem, seed):
    rng = np.random.default_rng(seed)
    menus = [list(conditions_on(problem, j)) for j in range(problem.n_features)]
    # A level that no row has is on no model's menu.
    seen = [
        {feature.levels[int(at)] for at in column[~np.isnan(column)]} if feature.levels else set()
        for feature, column in zip(problem.features, problem.X.T, strict=True)
    ]
    menus = [[c for c in menu if set(getattr(c, "levels", ())) <= seen[c.feature]] for menu in menus]
    return problem.make_boxes(
        [menu[rng.integers(len(menu))] for menu in menus if menu and rng.random() < 0.7] for _ in range(2)
    )


@pytest.mark.parametrize("formulation", [Ladder(), Paper()], ids=["ladder", "paper"])
@pytest.mark.parametrize("seed", seeds(10, 80))
def test_any_boxes_encode_to_a_feasible_point_on_the_users_own_features(formulation, seed):
    problem = rich_problem(seed, **({"only_below": "x0"} if seed % 4 == 0 else {}))
    boxes, model = any_boxes(problem, seed), formulation.build(problem, 2)
    formulation.encode(model, problem, boxes)
    for constraint in model.component_data_objects(pyo.Constraint):
        assert constraint.lslack() > -1e-9 and constraint.uslack() > -1e-9, constraint.name
    assert pyo.value(model.loss) <= problem.score(boxes).loss + 1e-9
    decoded = formulation.decode(model, problem)
    assert problem.score(decoded).loss <= pyo.value(model.loss) + 1e-9
    assert list(model.features) == [0, 1]
    marked = {j for k, j in model.has_condition if model.has_condition[k, j].value}
    assert set(decoded.used_features) <= marked <= set(boxes.used_features)


@pytest.mark.parametrize("seed", seeds(40, 200))
def test_finishing_and_the_model_file_lose_nothing(seed):
    problem = rich_problem(seed, **random_requirements(seed))
    boxes = any_boxes(problem, seed)
    finished, same_rows = finish(problem, boxes), finish(problem, boxes, keep_shape=True)
    assert problem.score(finished).loss <= problem.score(boxes).loss + 1e-9
    assert set(problem.broken_requirements(finished)) <= set(problem.broken_requirements(boxes))
    assert (problem.contains(same_rows).any(axis=0) == problem.contains(boxes).any(axis=0)).all()
    for model in (boxes, finished):
        assert boxopt.Boxes.from_dict(model.to_dict()) == model
        assert (model.contains(rich_table(seed)[0]) == problem.contains(model)).all()


@pytest.mark.parametrize("seed", seeds(10, 60))
def test_fast_boxes_keeps_to_one_sided_features(seed):
    problem = rich_problem(seed, n_rows=40, **{["only_above", "only_below"][seed % 2]: "x0"})
    assert not problem.broken_requirements(fit_fast_boxes(problem, 2).boxes)


def planted(n_rows=3000):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(0, 15, n_rows))
    X = pd.DataFrame({"x": x, "team": rng.choice(list("ABCDEFGHIJKL"), n_rows), "noise": rng.random(n_rows)})
    return X, ~(X.x < 12) & (X.team != "C")


@slow
@pytest.mark.parametrize(
    "fit", [SparseBoxesClassifier(), boxopt.FastBoxesClassifier(1, condition_types="all")]
)
def test_a_planted_rule_comes_back_as_its_two_conditions(fit):
    boxes = fit.fit(*planted()).boxes_
    assert boxes.rules() == ["(x ≥ 12 or missing) and team is not C"]
    assert boxes.n_conditions == 2


def test_basic_conditions_cannot_say_it():
    result = boxopt.solve(Problem(*planted(300), condition_cost=0.1), 1, time_limit=None)
    assert result.score.false_negatives > 0


@pytest.mark.parametrize(
    ("values", "labels", "rule"),
    [
        ([0, 0, 1, 2, 5], [0, 0, 1, 1, 1], "x ≥ 1"),
        ([0, 0, 1, 2, 5], [1, 1, 0, 0, 0], "x ≤ 0"),
        ([0, 0, 1, 1, 1], [0, 0, 1, 1, 1], "x is 1"),
        ([2.5, 2.5, 7, 7, None], [1, 1, 0, 0, 1], "x is 2.5 or missing"),
        ([1, 2, 3, None, None], [0, 0, 0, 1, 1], "x is missing"),
        (["a", "b", "c", None, None], [1, 1, 1, 0, 0], "x is not missing"),
        (pd.Categorical(list("lmhx"), list("lmhx"), ordered=True), [0, 0, 1, 1], "x ≥ h"),
        (pd.Categorical(list("lmhx"), list("lmhx"), ordered=True), [0, 1, 0, 0], "x is m"),
    ],
)
def test_conditions_read_as_a_person_would_write_them(values, labels, rule):
    problem = Problem(pd.DataFrame({"x": values}), labels, condition_cost=0.1, condition_types="all")
    boxes = boxopt.solve(problem, 1, time_limit=None).boxes
    assert (boxes.rules(), boxes.n_conditions) == ([rule], 1)


@pytest.mark.parametrize(
    ("condition", "passes"),
    [
        (LevelSet(0, ("a",)), [1, 0, 0, 0]),
        (LevelSet(0, ("a",), or_missing=True), [1, 0, 1, 0]),
        (LevelSet(0, ("a",), negated=True), [0, 1, 0, 1]),
        (LevelSet(0, ("a",), negated=True, or_missing=True), [0, 1, 1, 1]),
        (Interval(0, upper=1), [1, 1, 0, 0]),
        (Interval(0, lower=1, or_missing=True), [0, 1, 1, 0]),
        (Interval(0), [1, 1, 0, 1]),
        (Missing(0), [0, 0, 1, 0]),
    ],
)
def test_the_rule_for_blanks_and_unseen_levels(condition, passes):
    X = pd.DataFrame({"x": pd.Categorical(["a", "b"], ordered=True)})
    boxes = Problem(X, [0, 1], condition_types="all").make_boxes([[condition]])
    assert boxes.predict(pd.DataFrame({"x": ["a", "b", None, "new"]})).tolist() == passes


def test_an_order_is_used_only_under_all():
    X = pd.DataFrame({"x": pd.Categorical(list("lmh"), list("lmh"), ordered=True)})
    assert Problem(X, [0, 1, 1]).features[0].levels == ("h", "l", "m")
    assert Problem(X, [0, 1, 1], condition_types="all").features[0].levels == ("l", "m", "h")


def test_rounding_is_rescored_and_says_what_it_cost():
    problem = Problem([[1201], [1233], [1236], [1290]], [0, 0, 1, 1], negative_weight=0.5)
    exact, rounded = (boxopt.solve(problem, 1, time_limit=None, digits=digits) for digits in (4, 2))
    assert (exact.status, exact.rounding_cost, exact.boxes.rules()) == ("optimal", 0, ["x0 ≥ 1234"])
    assert (rounded.status, rounded.rounding_cost, rounded.boxes.rules()) == ("feasible", 1, ["x0 ≥ 1200"])
    assert (rounded.loss, rounded.loss_bound, rounded.score.false_positives) == (1, 0, 2)
    assert "Rounding the thresholds to 2 digits added 1 to the loss." in rounded.notes


def test_rounding_breaks_no_requirement():
    problem = Problem([[1201], [1233], [1236], [1290]], [0, 0, 1, 1], min_recall=1, max_false_alarms=0)
    result = boxopt.solve(problem, 1, time_limit=None, digits=2)
    assert (result.status, result.boxes.rules()) == ("optimal", ["x0 ≥ 1234"])
    assert any("keeps its digits" in note for note in result.notes)


def test_ordered_levels_with_blanks_can_be_ignored():
    size = pd.Categorical(["S", None, "M", "L", "S", "L", None, "M"], list("SML"), ordered=True)
    X = pd.DataFrame({"size": size, "heat": range(8)})
    problem = Problem(X, X.heat != 3, ignore="size", condition_types="all")
    result = boxopt.solve(problem, boxes=1)
    assert result.boxes.used_features == (1,)
    assert result.loss == pytest.approx(problem.score(brute_force(problem, 1)).loss)


@pytest.mark.parametrize("solver", ["native", "highs"])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_a_category_may_be_blank_in_every_row(solver, is_ordered):
    X = pd.DataFrame({"note": pd.Categorical([None] * 8, [], ordered=is_ordered), "heat": range(8)})
    problem = Problem(X, X.heat != 3, condition_cost=0.1, condition_types="all")
    result = boxopt.solve(problem, boxes=1, solver=solver)
    assert result.status == "optimal"
    assert result.loss == pytest.approx(problem.score(brute_force(problem, 1)).loss)
