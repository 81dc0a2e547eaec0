"""What `compare` says and draws of its rows, which are invented here."""

import csv
import io
from dataclasses import replace

import pytest

from boxopt.experiments.comparison import to_csv, to_dict
from boxopt.experiments.comparison.findings import findings
from boxopt.experiments.comparison.plot import comparison_figure
from boxopt.experiments.comparison.rows import Comparison, Row
from boxopt.experiments.comparison.tables import group_tables
from boxopt.output.terminal import Page
from boxopt.result import Progress


def run_row(start, loss, loss_bound, seconds, solver="highs", **more):
    status = "optimal" if loss == loss_bound else "feasible"
    points = (Progress(1, "solving", 2 * loss, 0), Progress(seconds, "solving", loss, loss_bound))
    figures = {"loss": loss, "objective": 100 - loss, "loss_bound": loss_bound, "bound": 100 - loss_bound}
    figures |= {"start_loss": None if start == "none" else 2 * loss, "seconds": seconds, "trajectory": points}
    return Row(f"{solver} ladder {start}", "exact", status, None, solver, "ladder", start, **figures | more)


def invented(*runs):
    heuristics = [
        Row(name, method, "feasible", loss=loss, seconds=1, trajectory=(Progress(1, name, loss, None),))
        for name, method, loss in (("Fast Boxes", "fast", 20), ("Polished start", "polished", 16))
    ]
    return Comparison.of([*heuristics, *runs], 2, 10, False, ())


def test_the_best_known_loss_is_not_passed_off_as_the_optimum():
    comparison = invented(run_row("none", 12, 3, 10), run_row("fast", 10, 4, 5))
    records = comparison.records()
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
    assert "not proved optimal" in group_tables(comparison.groups[0], 2)[-1].footnotes[0]


def test_a_proof_that_another_row_refutes_is_dropped():
    infeasible = Row("liar", "exact", "infeasible", solver="liar", seconds=1)
    records = invented(run_row("none", 12, 12, 2), infeasible, run_row("fast", 10, 4, 5)).records()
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
    tidied = (Progress(1, "solving", 20, 0), Progress(9, "finishing", 15, 2))
    assert "the solver found none better" in told(run_row("fast", 15, 2, 9, start_loss=20, trajectory=tidied))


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
    tables = group_tables(Comparison.of([run], 2, 10, False, ()).groups[0], 2)
    page = Page()
    for table in tables:
        page.add_table(replace(table, footnotes=()))
    assert max(map(len, str(page).splitlines())) <= 80
    assert {"Status", "Loss", "Objective", "Bound", "Gap", "Distance"} < set(str(page).split())


def test_users_text_stays_text(tmp_path):
    name = '=HYPERLINK("x"), $\\oops$ \x1b[31m'
    comparison = invented(replace(run_row("none", -5, -5, 2, name), reason="@reason\nmore"))
    saved = list(csv.DictReader(io.StringIO(to_csv(comparison), newline="")))[2]
    assert (saved["solver"], saved["reason"], saved["loss"]) == (f"'{name}", "'@reason\nmore", "-5")
    for table in group_tables(comparison.groups[0], 2):
        assert all(text.isprintable() for text in (*(row[0] for row in table.rows), *table.footnotes))
    assert "\x1b" not in " ".join(findings(comparison))
    assert to_dict(comparison)["rows"][2]["solver"] == name
    comparison_figure(comparison).savefig(tmp_path / "runs.png")
