"""What `compare` says and draws of its rows, which are invented here."""

import csv
import io
from dataclasses import replace

import pytest

from boxopt import Problem
from boxopt.experiments.report.comparison import Comparison
from boxopt.experiments.report.pictures import comparison_figure
from boxopt.output.document import Table, to_text
from tests.support.run_records import heuristic, lost, solved

PROBLEM = Problem([[0], [1]], [0, 1])


def run_row(start, loss, loss_bound, seconds, solver="highs", *, start_loss=None, found_in="solving", **more):
    """The run has twice its final loss after a second, unless its start is given."""
    record = solved("a", loss, loss_bound, seconds, solver=solver, warm_start=start, boxes=2, **more)
    first = None if loss is None else start_loss or 2 * loss
    points = [(1, "Fast Boxes", first, None)] * (start != "none")
    points += [(1, "solving", first, 0), (seconds, found_in, loss, loss_bound)]
    names = ("seconds", "stage", "loss", "loss_bound")
    record["solve"]["trajectory"] = [dict(zip(names, point, strict=True)) for point in points]
    return record | {"objective": loss and 100 - loss}


def invented(*runs):
    heuristics = [
        heuristic("a", loss, method, seconds=1, boxes=2) | {"model": PROBLEM.make_boxes().to_dict()}
        for method, loss in (("fast", 20), ("polished", 16))
    ]
    return Comparison.of([*heuristics, *runs], PROBLEM, (), False)


def findings(comparison):
    return comparison.to_dict()["findings"]


def test_the_best_known_loss_is_not_passed_off_as_the_optimum():
    comparison = invented(run_row("none", 12, 3, 10), run_row("fast", 10, 4, 5))
    records = comparison.to_dict()["rows"]
    assert {(each["distance"], each["optimal_loss"], each["best_loss"]) for each in records} == {
        (None, None, 10)
    }
    assert [each["primal_integral"] for each in records] == pytest.approx(
        [1 + 9 * 10 / 20, 1 + 9 * 6 / 16, 1 + 9 * 14 / 24, 1 + 4 * 10 / 20]
    )
    told = " ".join(findings(comparison))
    assert "No run proved the optimum" in told
    assert "The best loss found is 10.00, and none can be below 4.00." in told
    assert "10.00 (50.0%) less than Fast Boxes and 6.00 (37.5%) less than the polished start" in told
    assert "not proved optimal" in to_text(comparison.blocks())


def test_a_proof_that_another_row_refutes_is_dropped():
    infeasible = run_row("none", None, None, 1, "liar", status="infeasible")
    records = invented(run_row("none", 12, 12, 2), infeasible, run_row("fast", 10, 4, 5)).to_dict()["rows"]
    assert [each["status"] for each in records[2:]] == ["feasible", "no_solution", "feasible"]
    assert {(each["optimal_loss"], each["time_to_proof"]) for each in records} == {(None, None)}
    assert records[2]["bound"] is None
    assert "proof was rejected" in records[2]["reason"]


@pytest.mark.parametrize(
    ("warm", "cold", "verdict"),
    [
        ((10, 10, 2), (10, 10, 8), "helped: a proof in 2.0 s, against 8.0 s"),
        ((10, 10, 8), (10, 10, 2), "hurt: a proof in 8.0 s, against 2.0 s"),
        ((10, 10, 7), (10, 10, 8), "made no clear difference"),
        ((10, 10, 9), (10, 9, 10), "helped: a proof in 9.0 s, against no proof"),
        ((10, 9, 10), (10, 10, 9), "hurt: no proof, against one in 9.0 s"),
        ((10, 1, 10), (12, 9, 10), "helped: a loss of 10.00, against 12.00"),
        ((10, 1, 10), (10, 9, 10), "hurt: the same loss and a gap of 90.0%, against 10.0%"),
    ],
    ids=["quicker", "slower", "alike", "proof", "no-proof", "loss", "gap"],
)
def test_whether_the_start_helped(warm, cold, verdict):
    told = findings(invented(run_row("none", *cold), run_row("fast", *warm)))
    assert any(sentence.startswith(f"For HiGHS, the fast start {verdict}") for sentence in told), told


def test_a_milp_gets_no_credit_for_its_start_or_for_finishing():
    def told(row):
        return " ".join(findings(invented(row)))

    assert "That model was its start." in told(run_row("fast", 16, 2, 9, start_loss=16))
    assert "its start" not in told(run_row("fast", 15, 2, 9, start_loss=16))
    assert "the solver found none better" in told(
        run_row("fast", 15, 2, 9, start_loss=20, found_in="finishing")
    )


def test_a_run_far_worse_than_the_heuristics_is_named_and_does_not_flatten_the_plot():
    (axes,) = comparison_figure(invented(run_row("none", 500, 1, 9), run_row("fast", 10, 2, 9))).axes
    assert axes.get_ylim()[1] < 40
    assert [text.get_text() for text in axes.texts] == ["Start none: ended at 500 ↑"]


@pytest.mark.slow
def test_a_plot_of_24_runs_has_every_run_and_line_within_its_axes():
    starts = ("none", "fast", "polished")
    runs = [run_row(start, 10 + n, 10, 2 + n, f"s{n}") for n in range(8) for start in starts]
    figure = comparison_figure(invented(*runs))
    assert len(figure.axes) == 8
    for n, axes in enumerate(figure.axes):
        steps = [line for line in axes.lines if line.get_drawstyle() == "steps-post"]
        assert [tuple(line.get_xydata()[-1]) for line in steps] == [(2 + n, 10 + n), (2 + n, 10)] * 3
        assert [line.get_ydata()[0] for line in axes.lines[:3]] == [20, 16, 10]
        assert axes.get_xlim()[1] > 9
        assert axes.get_ylim()[1] > 20


def test_large_figures_still_fit_80_columns():
    run = run_row("polished", 1_234_567.5, 1_000_000, 9, "gurobi", nodes=12_345_678)
    tables = [block for block in invented(run).blocks() if isinstance(block, Table)]
    text = to_text([replace(table, footnotes=()) for table in tables])
    assert max(map(len, text.splitlines())) <= 80
    assert {"Status", "Loss", "Objective", "Bound", "Gap", "Distance"} < set(text.split())


def test_users_text_stays_text(tmp_path):
    name = '=HYPERLINK("x"), $\\oops$ \x1b[31m'
    comparison = invented(run_row("none", -5, -5, 2, name), lost("a", "exact", reason="@reason\nmore"))
    solved_row, failed = list(csv.DictReader(io.StringIO(comparison.to_csv(), newline="")))[2:]
    assert (solved_row["solver"], solved_row["loss"], failed["reason"]) == (
        f"'{name}",
        "-5",
        "'@reason\nmore",
    )
    assert all(line.isprintable() for line in to_text(comparison.blocks()).split("\n"))
    assert "\x1b" not in " ".join(findings(comparison))
    assert comparison.to_dict()["rows"][2]["solver"] == name
    comparison_figure(comparison).savefig(tmp_path / "runs.png")
