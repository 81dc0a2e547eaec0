"""Additions that do more than state a constraint: they probe or solve the model, or fix its variables."""

import logging

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from boxopt import BoxoptError, InputError, Interval, Problem, solve
from boxopt.formulations import Ladder, Paper, ladder
from boxopt.testing import check_formulation
from tests.support.solvers import need

X = np.arange(12.0)[:, None]
Y = [0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0]
PROBLEM = Problem(X, Y, 1)


def guarded(m):
    try:
        return m.inside
    except Exception:
        return None


@pytest.mark.parametrize("formulation", ["ladder", "paper"])
@pytest.mark.parametrize(
    "find", [lambda m: getattr(m, "inside", None), lambda m: m.component("inside"), guarded]
)
def test_code_that_probes_for_a_name_finds_it(find, formulation):
    def hold_row_9(m, problem):
        if (inside := find(m)) is not None:
            m.held = pyo.Constraint(expr=inside[0, m.example_of_row[9]] == 1)

    result = solve(PROBLEM, 1, formulation, extend=hold_row_9)
    assert (result.status, result.loss) == ("optimal", 3)


def test_a_rule_on_inside_logs_no_error(caplog):
    def apart(m, problem):
        m.apart = pyo.Constraint(m.examples, rule=lambda m, i: sum(m.inside[:, i]) <= 1)

    with caplog.at_level(logging.WARNING):
        assert solve(PROBLEM, 2, extend=apart).loss == 0
    assert not caplog.records


def solved_by_pyomo(m, problem):
    pyo.SolverFactory("highs").solve(m)
    return pyo.value(m.loss)


def solved_by_boxopt(m, problem):
    result = solve(problem, 1, solver="highs", time_limit=10)
    assert result.status == "optimal"
    return result.loss


@pytest.mark.parametrize("least_loss", [solved_by_pyomo, solved_by_boxopt])
def test_a_subclass_may_solve_a_first_stage(least_loss):
    class ShortestOfTheBest(Ladder):
        whole_model = least_loss is solved_by_pyomo

        def build(self, problem, n_boxes):
            m = super().build(problem, n_boxes)
            m.is_best = pyo.Constraint(expr=m.loss <= least_loss(m, problem) + 0.01)
            m.objective.expr = m.conditions
            return m

    result = solve(PROBLEM, 1, ShortestOfTheBest())
    assert (result.status, result.loss, result.score.loss) == ("optimal", 2, 1)


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.lower_reaches,
        lambda m: pyo.SolverFactory("highs").solve(m),
        lambda m: pyo.SolverFactory("appsi_highs").solve(m.clone()),
        lambda m: pyo.SolverFactory(need("glpk").name).solve(m),
    ],
)
def test_code_that_needs_the_whole_model_is_told_how_to_ask_for_it(use):
    def extend(m, problem):
        use(m)

    with pytest.raises(InputError, match="whole_model = True"):
        solve(PROBLEM, 1, extend=extend)
    extend.whole_model = True
    assert solve(PROBLEM, 1, extend=extend).loss == 1


@pytest.mark.parametrize("solver", ["auto", "highs"])
@pytest.mark.parametrize("name", ["covered", "inside", "width"])
def test_a_users_code_runs_once(name, solver):
    models = []

    def extend(m, problem):
        models.append(m)
        m.few = pyo.Constraint(expr=sum(m.component(name).values()) <= 2)

    assert solve(PROBLEM, 1, solver=solver, extend=extend).loss == (1 if name == "width" else 2)
    assert [type(model) for model in models] == [pyo.ConcreteModel]


@pytest.mark.parametrize("base", [Ladder, Paper])
def test_an_unused_box_has_no_width(base):
    model = base().build(PROBLEM, 2)
    base().encode(model, PROBLEM, PROBLEM.make_boxes([[Interval(0, 2, 5)]]))
    assert [pyo.value(model.width[k, 0]) for k in model.boxes] == [3, 0]


def test_an_error_in_an_extension_comes_before_the_whole_model_is_built(monkeypatch):
    solve(PROBLEM, 1, extend=lambda m, problem: None)
    monkeypatch.setattr(ladder, "Rungs", None)
    with pytest.raises(BoxoptError, match=r"the extension <lambda> failed.*'coverd'"):
        solve(PROBLEM, 1, extend=lambda m, problem: m.coverd)


def test_examples_are_the_distinct_rows():
    def short(m, problem):
        m.short = pyo.Constraint(expr=m.conditions <= len(m.positives) / 2)

    result = solve(PROBLEM, 1, solver="highs", extend=short, warm_start="none")
    assert (result.status, result.loss) == ("optimal", 1)


@pytest.mark.parametrize(
    ("change", "loss"),
    [(lambda v: v.fix(0), None), (lambda v: v.setub(0), None), (lambda v: v.unfix(), 2)],
)
def test_a_row_that_a_kept_rule_flags_stays_covered(change, loss):
    problem = Problem(X, Y, 1, keep=PROBLEM.make_boxes([[Interval(0, lower=9)]]))
    result = solve(problem, 2, extend=lambda m, _: change(m.covered[m.example_of_row[10]]))
    assert (result.status, result.loss) == ("infeasible" if loss is None else "optimal", loss)


@pytest.mark.parametrize(("factor", "limit"), [(np.inf, 0), (np.nan, 0), (1, np.nan)])
def test_an_undefined_coefficient_is_refused(factor, limit):
    def share(m, problem):
        m.share = pyo.Constraint(expr=factor * m.covered[0] + m.covered[1] <= limit)

    with pytest.raises(InputError, match="constraint share has an infinite or undefined"):
        solve(PROBLEM, 1, extend=share)


def test_taking_the_name_of_a_variable_is_explained():
    def floor(m, problem):
        m.lower = pyo.Constraint(expr=m.conditions >= 1)

    with pytest.raises(InputError, match=r"replaces model\.lower"):
        solve(PROBLEM, 1, "paper", "highs", extend=floor)


def test_finishing_keeps_a_size_that_a_constraint_needs():
    def three_levels(m, problem):
        m.three = pyo.Constraint(expr=m.conditions == 3)

    problem = Problem(
        pd.DataFrame({"site": list("aabbcca")}), [1] * 6 + [0], 1, condition_types="all", positive=1
    )
    result = solve(problem, 1, extend=three_levels)
    assert (result.status, result.loss, result.boxes.n_conditions) == ("optimal", 1, 3)


@pytest.mark.parametrize("warm_start", ["polished", "none"])
def test_glpk_proves_a_small_maximised_objective(warm_start):
    def informedness(m, problem):
        m.objective.expr = m.true_positives / 4000 - m.false_positives / 8000
        m.objective.sense = pyo.maximize

    problem = Problem(X, Y, 1, sample_weight=np.full(12, 1000))
    result = solve(problem, 1, solver=need("glpk"), extend=informedness, warm_start=warm_start)
    assert (result.status, result.objective) == ("optimal", pytest.approx(0.75))


def test_rounding_does_not_break_a_constraint_that_kept_rules_meet():
    def all_of_group(m, problem):
        m.group = pyo.Constraint(expr=sum(m.covered[m.example_of_row[row]] / 6 for row in range(6, 12)) >= 1)

    problem = Problem(X, Y, 1, keep=PROBLEM.make_boxes([[Interval(0, lower=6)]]))
    result = solve(problem, 2, extend=all_of_group)
    assert (result.status, result.loss) == ("optimal", 5)


@pytest.mark.parametrize("solver", ["auto", "highs"])
@pytest.mark.parametrize(
    ("extend", "is_constrained"),
    [
        (lambda m, _: m.add_component("few", pyo.Constraint(expr=sum(m.inside[0, :]) <= 11)), True),
        (lambda m, _: m.inside[0, m.example_of_row[0]].fix(0), True),
        (lambda m, _: m.inside, False),
    ],
)
def test_a_constraint_is_reported_though_every_start_meets_it(extend, is_constrained, solver):
    result = solve(PROBLEM, 1, solver=solver, extend=extend)
    assert (result.loss, result.constrained) == (1, is_constrained)


def test_a_failed_check_names_the_extension():
    def misspelt(m, problem):
        return m.coverd

    with pytest.raises(AssertionError, match=r"^Ladder with misspelt breaks the contract"):
        check_formulation("ladder", PROBLEM, extend=misspelt)


def test_one_extension_cannot_drop_the_constraint_of_another():
    def short(m, problem):
        m.limit = pyo.Constraint(expr=m.conditions <= 1)

    def sure(m, problem):
        m.limit = pyo.Constraint(expr=m.true_positives >= 4)

    with pytest.raises(InputError, match=r"sure replaces model\.limit"):
        solve(PROBLEM, 1, extend=[short, sure])


def test_a_subclass_that_builds_fewer_boxes_is_not_given_more():
    class OneBox(Ladder):
        def build(self, problem, n_boxes):
            return super().build(problem, 1)

    with pytest.raises(InputError, match="2 boxes do not fit in a model built for 1"):
        solve(PROBLEM, 2, OneBox())
