"""What a user adds to a model, by `extend` or by a subclass, against plain enumeration."""

import os
from itertools import product

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

from boxopt import BoxoptError, InputError, Interval, LevelSet, Problem, solve
from boxopt.formulations import Ladder, Paper
from boxopt.runtime.deadline import Deadline
from boxopt.solving.additions import read_additions
from boxopt.solving.built_model import build_model
from boxopt.testing.formulation import _optimal_point
from tests.support.additions import KINDS, NATIVE_KINDS, native_case, random_case
from tests.support.enumeration import least_loss
from tests.support.problems import noisy_problem
from tests.support.solvers import need

SOLVERS = ("highs", "cbc", "glpk", "gurobi")


# CONTRIBUTING.md tells how to widen these tests.
SEEDS = range(int(os.environ.get("BOXOPT_TEST_SEEDS", "0")))
EVERY_WAY = list(product(SOLVERS, (Ladder, Paper), (False, True)))


@pytest.mark.parametrize("seed", SEEDS or range(1))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("condition_types", ["basic", "all"])
@pytest.mark.slow
def test_the_reductions_that_are_kept_keep_the_optimum(condition_types, kind, seed):
    problem, n_boxes, addition = random_case(seed + 1 + 2 * KINDS.index(kind), kind, condition_types)
    expected = addition.least_loss()
    for base in (Ladder, Paper) if SEEDS else (Ladder,):
        core = build_model(addition.subclass(base), problem, n_boxes, Deadline.after(None))
        built = core.completed(read_additions(core).directions)
        point = _optimal_point(built.program)
        assert (point is None) == (expected is None)
        if point is not None:
            assert built.program.value(point) / built.scale == pytest.approx(expected, abs=1e-5)
            assert addition.loss_of(built.decode(point)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS or range(1))
@pytest.mark.parametrize("kind", KINDS)
def test_random_additions_equal_enumeration(kind, seed):
    """Each case takes the next solver, base, and way of adding, and also lets `solve` choose."""
    turn = seed * len(KINDS) + KINDS.index(kind)
    problem, n_boxes, addition = random_case(turn + seed, kind)
    expected = addition.least_loss()
    solver, base, is_subclass = EVERY_WAY[(5 * turn + turn // len(EVERY_WAY)) % len(EVERY_WAY)]
    formulation, extend = (addition.subclass(base), ()) if is_subclass else (base.__name__, addition.extend)
    results = [solve(problem, n_boxes, formulation, need(solver), extend=extend, threads=1)]
    if kind.startswith("rows"):
        results.append(solve(problem, n_boxes, extend=addition.extend, threads=1))
    for result in results:
        assert_is_best(result, addition, expected)


def assert_is_best(result, addition, expected):
    assert result.status == ("infeasible" if expected is None else "optimal"), result.notes
    if expected is not None:
        assert result.loss == pytest.approx(expected, abs=1e-6)
        assert addition.loss_of(result.boxes) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS or range(3))
@pytest.mark.parametrize("kind", NATIVE_KINDS)
def test_the_native_search_equals_enumeration(kind, seed):
    """Without a start, the proof alone must find the model."""
    problem, n_boxes, addition = native_case(seed, kind)
    expected = addition.least_loss()
    ways = [{"extend": addition.extend}, {"formulation": addition.subclass(Ladder)}]
    for warm_start, way in zip(("none", "polished"), ways[:: (-1) ** seed], strict=True):
        result = solve(problem, n_boxes, solver="native", warm_start=warm_start, threads=2, **way)
        assert_is_best(result, addition, expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS or range(1))
@pytest.mark.parametrize("kind", NATIVE_KINDS)
def test_milp_solvers_equal_enumeration_on_what_the_native_search_takes(kind, seed):
    turn = seed * len(NATIVE_KINDS) + NATIVE_KINDS.index(kind)
    problem, n_boxes, addition = native_case(seed, kind)
    solver, base, is_subclass = EVERY_WAY[5 * turn % len(EVERY_WAY)]
    formulation, extend = (addition.subclass(base), ()) if is_subclass else (base.__name__, addition.extend)
    warm_start = ("none", "polished")[turn // 3 % 2]
    result = solve(
        problem, n_boxes, formulation, need(solver), extend=extend, warm_start=warm_start, threads=1
    )
    assert_is_best(result, addition, addition.least_loss())


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS or range(1))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("base", [Ladder, Paper])
def test_a_model_built_by_hand_is_sound_for_any_addition(base, kind, seed):
    problem, n_boxes, addition = random_case(seed + 1 + 3 * KINDS.index(kind), kind)
    model, expected = base().build(problem, n_boxes), addition.least_loss()
    addition.extend(model, problem)
    outcome = pyo.SolverFactory("highs").solve(model, load_solutions=False, options={"mip_rel_gap": 0})
    assert pyo.check_optimal_termination(outcome) == (expected is not None)
    if expected is not None:
        model.solutions.load_from(outcome)
        assert addition.loss_of(base().decode(model, problem)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS or range(5))
def test_a_random_ratio_equals_enumeration(seed):
    problem, n_boxes, addition = random_case(seed, "rows")
    rng = np.random.default_rng(seed)
    top, bottom, sign = rng.integers(-3, 4, problem.n_rows), rng.integers(0, 4, problem.n_rows), (-1) ** seed

    def extend(m, problem):
        flags = [m.covered[i] for i in m.example_of_row]
        m.limit = pyo.Constraint(expr=addition.limited.expression(m) <= 3)
        m.objective.expr = 1 + sign * 2 * (
            top.tolist() @ np.array(flags) / (bottom.tolist() @ np.array(flags) + 2)
        )
        m.objective.sense = pyo.minimize if sign > 0 else pyo.maximize

    def ratio(described, inside):
        flagged = inside.any(axis=0)
        return (
            2 * (top @ flagged) / (bottom @ flagged + 2)
            if addition.limited.value(described, inside) <= 3
            else None
        )

    expected = 1 + sign * least_loss(problem, n_boxes, ratio, addition.describe)
    subclass = type("Mine", (Ladder,), {"build": lambda self, *given: with_added(Ladder.build(self, *given))})

    def with_added(model):
        extend(model, problem)
        return model

    ways = [{"extend": extend}, {"formulation": subclass()}]
    for solver, way in zip(("native", need(SOLVERS[seed % 4])), ways[:: 1 if seed < 2 else -1], strict=True):
        result = solve(
            problem, n_boxes, solver=solver, threads=1, warm_start=("none", "polished")[seed % 2], **way
        )
        assert result.status == "optimal", result.notes
        assert (result.loss if sign > 0 else result.objective) == pytest.approx(expected, abs=1e-6)


def equal_recall(group):
    def extend(m, problem):
        members = [np.flatnonzero(problem.y & (group == g)) for g in (0, 1)]
        a, b = (sum(m.covered[m.example_of_row[row]] for row in rows) / len(rows) for rows in members)
        m.equal_recall = pyo.Constraint(expr=(-0.05, a - b, 0.05))

    return extend


@pytest.mark.parametrize("solver", ["auto", "highs"])
@pytest.mark.parametrize(("seed", "min_recall", "loss"), [(5, 0.5, 3), (1, None, 5)])
def test_equal_recall_may_need_a_miss(seed, min_recall, loss, solver):
    x = np.arange(24)
    problem = Problem(x[:, None], (x >= 6) & (x < 16) | (x >= 22), 2, min_recall=min_recall)
    extend = equal_recall(np.random.default_rng(seed).permutation(x % 2))
    result = solve(problem, 1, solver=solver, extend=[extend])
    assert (result.status, result.loss, result.extensions) == ("optimal", loss, ("extend",))


@pytest.mark.parametrize("formulation", ["ladder", "paper"])
def test_a_face_stays_where_a_constraint_needs_it(formulation):
    def narrow(m, problem):
        m.high_enough = pyo.Constraint(expr=m.lower_face[0, 0] >= 30)
        m.wide_enough = pyo.Constraint(expr=m.upper_face[0, 0] - m.lower_face[0, 0] >= 25)

    problem = Problem([[10], [20], [31], [40], [50], [61], [70]], [0, 1, 1, 1, 0, 0, 0], 0.1)
    assert solve(problem, 1, formulation, extend=narrow).boxes.rules() == ["31 ≤ x0 ≤ 61"]


def test_extensions_compose_and_load_from_a_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pyomo.environ as pyo\n"
        "def short(m, problem):\n"
        "    m.short = pyo.Constraint(expr=m.conditions <= 1)\n"
    )

    def sure(m, problem):
        m.sure = pyo.Constraint(expr=m.true_positives >= 0.9 * problem.total_positive)

    result = solve(noisy_problem(40), 2, extend=[f"{tmp_path}/mine.py:short", sure])
    assert result.loss == pytest.approx(solve(noisy_problem(40, max_conditions=1, min_recall=0.9), 2).loss)
    assert "under short and sure" in str(result)


def test_the_gap_of_a_maximised_objective_is_a_share_of_it():
    def recall(m, problem):
        m.few = pyo.Constraint(expr=m.false_positives <= 3)
        m.objective.expr, m.objective.sense = m.true_positives / problem.total_positive, pyo.maximize

    result = solve(noisy_problem(), 1, solver="highs", extend=recall, options={"mip_max_nodes": 0})
    assert (result.status, result.objective) == ("feasible", pytest.approx(result.score.recall))
    assert result.gap == pytest.approx((result.bound - result.objective) / result.objective)
    assert result.trajectory[-1].gap == pytest.approx(result.gap)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"extend": 3}, InputError, "extend takes functions"),
        ({"extend": lambda m, problem: m.conditions <= 1}, InputError, "must add to the model"),
        ({"extend": lambda m: None}, BoxoptError, "the extension <lambda> failed"),
        ({"extend": print, "formulation": "tight"}, InputError, "cannot be extended"),
        (
            {"extend": lambda m, _: m.lower_face[0, 0].setlb(0.5), "solver": "native"},
            InputError,
            "a price on faces",
        ),
    ],
)
def test_a_bad_extension_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        solve(noisy_problem(20), 1, **arguments)


@pytest.mark.parametrize("solver", ["native", "highs"])
@pytest.mark.parametrize("warm_start", ["none", "fast"])
def test_a_tolerance_does_not_hide_a_light_row(solver, warm_start):
    problem = Problem(
        [[0], [1], [2], [3], [9]], [1, 1, 0, 0, 1], 1, sample_weight=[1e9, 1e9, 1e9, 1e9, 100], positive=1
    )
    result = solve(problem, 2, solver=solver, warm_start=warm_start)
    assert (result.status, result.loss, result.loss_bound) == ("optimal", 0, 0)


@pytest.mark.parametrize("solver", ["native", "highs", "cbc", "gurobi"])
@pytest.mark.slow
def test_a_start_of_ones_own_reaches_the_solver(solver):
    problem = noisy_problem(60)
    start = problem.make_boxes([[Interval(0, lower=0.41)]])
    options = {"presolve": "off"} if solver == "highs" else None
    result = solve(
        problem, 1, solver=solver if solver == "native" else need(solver), warm_start=start, options=options
    )
    assert (result.solver_report.start, result.polished) == ("accepted", None)
    assert next(point.loss for point in result.trajectory if point.loss) == problem.score(start).loss
    assert result.loss <= problem.score(start).loss


def test_a_start_is_matched_by_name_and_must_fit():
    X = pd.DataFrame({"x": [1, 2, 3, 4], "site": list("abab")})
    other = Problem(pd.DataFrame({"site": list("bc"), "x": [0, 1]}), [0, 1])
    start = other.make_boxes([[LevelSet(0, ["b", "c"]), Interval(1, lower=3)]])
    result = solve(Problem(X, [0, 0, 0, 1]), 1, warm_start=start, time_limit=1e-9)
    assert result.loss == 0
    with pytest.raises(InputError, match="uses the column 'site'"):
        solve(Problem(X[["x"]], [0, 0, 0, 1]), 1, warm_start=start)
    with pytest.raises(InputError, match="has 2 boxes"):
        solve(other, 1, warm_start=other.make_boxes([[], []]))
    with pytest.raises(InputError, match='needs the condition types "all"'):
        solve(other, 1, warm_start=other.make_boxes([[LevelSet(0, ["b"], negated=True)]]))
