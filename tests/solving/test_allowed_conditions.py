"""A proof covers every condition that the problem allows: on any number of levels, in order, or blank."""

import json
from functools import cache
from pathlib import Path

import pytest

from boxopt import Problem, solve
from boxopt.cli import main
from boxopt.testing import brute_force
from tests.support.problems import blank_text_table, middle_level_table, rare_level_table

CASES = Path(__file__).parents[1] / "samples" / "cases"
TABLES = {"rare level": rare_level_table, "middle level": middle_level_table, "blank text": blank_text_table}
SETTINGS = {
    "plain": {},
    "condition cost": {"condition_cost": 0.3},
    "budget": {"max_flagged": 0.45},
    "recall floor": {"min_recall": 0.95, "condition_cost": 0.1},
    "precision floor": {"min_precision": 0.99},
}
# The seed, the condition types, the most boxes and the most conditions. An odd seed adds or moves blanks.
SHAPES = [
    (0, "all", 1, 1),
    (0, "all", 1, 2),
    (1, "all", 2, 2),
    (0, "basic", 2, 2),
    pytest.param((3, "all", 1, 3), marks=pytest.mark.slow),
    pytest.param((1, "basic", 2, 3), marks=pytest.mark.slow),
]


def problem_of(table, setting, seed, types, most):
    X, y, weights = TABLES[table](seed)
    return Problem(
        X, y, sample_weight=weights, condition_types=types, max_conditions=most, **SETTINGS[setting]
    )


@cache
def least_loss(table, setting, seed, types, n_boxes, most):
    problem = problem_of(table, setting, seed, types, most)
    best = brute_force(problem, n_boxes)
    return None if best is None else problem.score(best).loss


def check_against_brute_force(table, setting, shape, **options):
    seed, types, n_boxes, most = shape
    problem, least = problem_of(table, setting, seed, types, most), least_loss(table, setting, *shape)
    result = solve(problem, n_boxes, time_limit=None, **options)
    if least is None:
        assert result.status == "infeasible"
        return
    assert result.status == "optimal"
    assert (result.loss, result.loss_bound) == pytest.approx((least, least), abs=1e-4)
    assert result.proved_conditions == most
    assert not problem.broken_requirements(result.boxes)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("table", TABLES)
def test_native_proves_the_optimum(table, setting, shape, threads):
    # With no start, the search alone has to find the rule.
    start = "none" if threads == 1 else "polished"
    check_against_brute_force(table, setting, shape, solver="native", threads=threads, warm_start=start)


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("table", "shape"),
    [
        ("rare level", (0, "all", 1, 2)),
        ("middle level", (0, "all", 1, 1)),
        ("middle level", (1, "all", 2, 2)),
        ("blank text", (0, "all", 1, 1)),
        ("blank text", (0, "basic", 2, 2)),
    ],
    ids=str,
)
def test_highs_proves_the_optimum(table, setting, shape):
    check_against_brute_force(table, setting, shape, solver="highs", warm_start="none")


@pytest.mark.parametrize("gap", [0, 0.5])
@pytest.mark.parametrize("setting", ["plain", "condition cost", "recall floor"])
@pytest.mark.parametrize("table", TABLES)
def test_what_is_proved_with_no_limit_on_conditions_holds_for_short_models(table, setting, gap):
    result = solve(problem_of(table, setting, 0, "all", None), 1, time_limit=None, gap=gap, warm_start="none")
    for most in (1, 2):
        if (least := least_loss(table, setting, 0, "all", 1, most)) is not None:
            assert result.loss_bound <= least + 1e-4
            if most <= (result.proved_conditions or 0):
                assert result.loss <= least + 1e-4
    assert result.status == "optimal" or gap


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("fit rare_level_excluded.csv --condition-cost 1", "shop is not outlet and load ≥ 65"),
        ("fit middle_level_excluded.csv --order size=S,M,L --positive 1 --max-conditions 1", "size is not M"),
        (
            "solve text_is_not_missing.csv --boxes 1 --max-conditions 1",
            "code is not missing",
        ),
    ],
)
def test_the_command_line_finds_and_proves_the_rule(capfd, monkeypatch, command, rule):
    monkeypatch.chdir(CASES)
    assert main([*command.split(), "--json"]) == 0
    answer = json.loads(capfd.readouterr().out)
    assert (answer["status"], answer["rules"]) == ("optimal", [rule])
