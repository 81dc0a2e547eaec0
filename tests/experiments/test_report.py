"""Reports, read back from their Markdown and checked against figures worked out by hand."""

import itertools
import random
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from boxopt.experiments.records import runs_frame
from boxopt.experiments.report import write_report
from boxopt.experiments.report.cells import to_latex
from boxopt.experiments.spec import Spec
from boxopt.output.document import Table, Text
from tests.support.run_records import held_out, heuristic, lost, solved

SETS = [f"set{number}" for number in range(7)]


class Page(HTMLParser):
    """The tags, the text, and each table as {row's name: {column: cell}} under its heading."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.headings, self.grids = set(), "", [], {}
        self._piece = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag in ("h1", "h2", "h3", "th", "td"):
            self._piece = ""
        elif tag == "table":
            self._rows = self.grids[self.headings[-1]] = []
        elif tag == "tr":
            self._rows.append([])

    def handle_data(self, data):
        self._piece += data
        self.text += data

    def handle_endtag(self, tag):
        if tag in ("h1", "h2", "h3"):
            self.headings.append(self._piece)
        elif tag in ("th", "td"):
            self._rows[-1].append(self._piece)

    def table(self, title, n_keys=1):
        header, *rows = self.grids[title]
        return {" ".join(row[:n_keys]): dict(zip(header, row, strict=True)) for row in rows}


def report(folder, records, title="Study", description="", focus=None, skipped=None, reference=None):
    write_report(folder, records, Spec(folder, title, description, [], focus), skipped or {}, reference)
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    page = Page(markdown.render((folder / "report.md").read_text("utf-8")))
    html = Page((folder / "report.html").read_text("utf-8"))
    assert (html.headings, html.grids) == (page.headings, page.grids)
    assert not re.search(r"\b(nan|inf|None)\b", page.text)
    return page


def picked(row, *columns):
    return [row[column] for column in columns]


def test_the_frame_has_one_set_of_documented_columns():
    records = [solved("a", 4, 3, nodes=7, solver="highs", options={"presolve": "off"}), lost("a", "cart")]
    frame = runs_frame(records)
    figures = picked(frame.iloc[0], "data", "gap", "gap_limit", "nodes", "time_to_best", "options")
    assert figures == ["a", 0.25, 0, 7, 0.5, '{"presolve": "off"}']
    assert frame.iloc[1][["loss", "nodes", "solver", "test_recall"]].isna().all()
    assert frame.dtypes.equals(runs_frame([]).dtypes)


@pytest.mark.slow
def test_solving_figures(tmp_path):
    records = [
        heuristic("a", 20),
        heuristic("b", 8),
        solved("a", 10, 10, 0.3, nodes=30),
        solved("b", 8, 4, 10.2, nodes=990),
        solved("a", 12.5, 5, 10, solver="cbc"),
        lost("b", "exact", solver="cbc"),
    ]
    page = report(tmp_path, records)
    rows = page.table("All instances")
    # √(0.4 · 10.1) − 0.1, and √(40 · 1000) − 10.
    assert picked(rows["native"], "Proved", "Time", "Nodes", "Gap") == ["1/2", "1.9 s", "190", "25.0%"]
    assert picked(rows["cbc"], "Instances", "Failed", "Time", "Gap") == ["2", "1", "10.0 s", "80.0%"]
    assert picked(rows["cbc"], "Gap, optimum known", "Distance", "Optimum") == ["60.0%", "20.0%", "0/1"]
    # 5 s with no model and 5 s at 20% on one instance, and all 10 s on the other.
    assert rows["cbc"]["Primal integral"] == "8.0 s"
    assert picked(rows["Fast Boxes"], "Proved", "Distance", "Time") == ["-", "50.0%", "0.50 s"]
    assert page.grids["Distance from the best loss, by instance"][1:] == [
        ["a", "10.00", "proved", "50.0%", "0% ✓", "20.0%"],
        ["b", "8.000", "4.000", "0%", "0%", "100% ‡"],
    ]
    assert "1 run (cbc, on b): it died" in page.text


def test_seeds_are_averaged_before_instances(tmp_path):
    records = [solved("a", 10, 0, seed=seed) for seed in range(3)] + [solved("b", 10, 10)]
    assert report(tmp_path, records).table("All instances")["Exact Boxes"]["Gap"] == "50.0%"


@pytest.mark.slow
def test_a_competitor_that_was_skipped_shrinks_nobody_else(tmp_path):
    records = [solved(data, 1, 1, 0.9, solver="highs") for data in SETS]
    records += [solved(data, 1, 1, 2 + at, solver="cbc") for at, data in enumerate(SETS)]
    records += [solved(SETS[0], 1, 1, 0.1, solver="gurobi")]
    records += [
        lost(data, "exact", "skipped", f"it has {data[-1]},000 rows", solver="gurobi") for data in SETS[1:]
    ]
    page = report(tmp_path, records)
    counts = {name: row["Instances"] for name, row in page.table("All instances").items()}
    assert counts == {"highs": "7", "cbc": "7", "gurobi †": "1"}
    assert page.table("The instances that every competitor ran")["cbc"]["Time"] == "2.0 s"
    tests = page.table("Paired tests of time to proof: highs")
    assert picked(tests["cbc"], "Wins/ties/losses", "p", "Holm p") == ["7/0/0", "0.016", "0.016"]
    assert "gurobi" not in tests
    assert "6 runs (gurobi, on set1; set2; set3 and 3 more), for example: it has 1,000 rows" in page.text


def test_a_longer_limit_wins_no_test_of_time(tmp_path):
    records = [solved(data, 1, 1, 30, time_limit=60) for data in SETS]
    page = report(tmp_path, records + [solved(data, 1, 0, 10, solver="cbc") for data in SETS])
    assert picked(page.table("All instances")["native, 60 s"], "Proved", "In shortest limit") == [
        "7/7",
        "0/7",
    ]
    assert (
        page.table("Paired tests of time to proof: native, 60 s")["cbc, 10 s"]["Wins/ties/losses"] == "0/7/0"
    )


def test_a_profile_tells_a_failure_from_an_absence(tmp_path, monkeypatch):
    drawn = {}

    def draw(ratios, facets, measure, caption):
        drawn[measure] = ratios.to_numpy()
        return Text(caption)

    monkeypatch.setattr("boxopt.experiments.report.pictures.profiles", draw)
    records = [solved("a", 1, 1, 0.1), solved("a", 1, 1, 0.5, solver="cbc"), solved("b", 1, 1, solver="cbc")]
    report(tmp_path, [*records, solved("c", 1, 0), solved("c", 1, 0, solver="cbc")])
    np.testing.assert_allclose(drawn["time to proof"], [[1, 3], [np.nan, 1], [np.inf, np.inf]])


def test_the_size_and_strength_of_each_milp(tmp_path):
    records = [solved(data, 10, 10, 0.6) for data in "ab"]
    for data, variables, lp_bound, root_bound in (("a", 30, 2, 6), ("b", 990, 4, None)):
        records.append(solved(data, 20, 8, 0.6, solver="cbc"))
        records[-1]["solve"]["solver_report"] |= {
            "variables": variables,
            "lp_bound": lp_bound,
            "root_bound": root_bound,
        }
    page = report(tmp_path, records)
    # The gaps are from the optimum of 10, and not from the run's own loss.
    assert page.grids["All instances: the MILPs"] == [
        ["Competitor", "Variables", "LP gap", "Root gap"],
        ["cbc", "190", "70.0%", "40.0% §"],
    ]
    assert page.table("All instances")["cbc"]["Time to best"] == "0.30 s"
    assert not [heading for heading in page.headings if "tests" in heading]


@pytest.mark.parametrize(
    ("claim", "is_wrong"),
    [
        (solved("a", 12, 12, boxes=2), True),
        (solved("a", 12, 11, boxes=3), True),
        (solved("a", None, None, status="infeasible", boxes=2), True),
        (solved("a", 12, 12, boxes=1), False),
        (solved("a", 10 + 1e-7, 10 + 1e-7, boxes=2), False),
        (solved("a", 12, 12, boxes=2, min_recall=0.9), False),
        (solved("a", 12, 12, boxes=2, solver="cbc", formulation="mine.py:Mine"), False),
    ],
)
@pytest.mark.slow
def test_a_bound_above_a_loss_is_flagged(tmp_path, claim, is_wrong):
    page = report(tmp_path, [heuristic("a", 10, boxes=2), claim])
    assert ("Warning: 1 bound is above a loss" in page.text) == is_wrong
    assert list(page.table("All instances").values())[1]["Proved"] == ("0/1" if is_wrong else "1/1")


@pytest.mark.slow
def test_a_model_that_breaks_a_requirement_is_no_rival(tmp_path):
    records = [heuristic("a", 1, meets_requirements=False, min_recall=1), solved("a", 5, 5, min_recall=1)]
    page = report(tmp_path, records)
    assert "Warning" not in page.text
    assert page.table("All instances")["Fast Boxes"]["Distance"] == "100%"


@pytest.mark.slow
def test_custom_formulations_settle_nothing_about_the_plain_problem(tmp_path):
    records = [
        solved("a", 10, 4, solver="cbc"),
        solved("a", 9, 9, solver="cbc", formulation="side.py:Side"),
        solved("a", -2, -2, solver="cbc", formulation="price.py:Price", custom=True),
        lost("a", "exact", solver="cbc", formulation="price.py:Price", seed=1),
    ]
    page = report(tmp_path, records)
    assert "Warning" not in page.text
    assert len(page.table("All instances, under price.py:Price")) == 1
    assert page.grids["Distance from the best loss, by instance"][1:] == [
        ["a", "9.000", "4.000", "10.0%", "0% ✓", "-"],
        ["a, objective of price.py:Price", "-2.000", "proved", "-", "-", "50.0% ‡"],
    ]


@pytest.mark.slow
def test_starts_are_held_against_none_on_the_same_instances(tmp_path):
    times = {("polished", 0): 0.1, ("polished", 1): 0.7, ("none", 0): 1.5, ("none", 1): 1.5}
    records = [
        solved(data, 3, 3, seconds, solver=solver, warm_start=start, seed=seed)
        for data, solver, ((start, seed), seconds) in itertools.product(SETS, ("highs", "cbc"), times.items())
    ]
    page = report(tmp_path, [*records, solved("only warm", 3, 3, 9, solver="cbc")])
    warm = page.table("Each start, by configuration", n_keys=2)["cbc polished"]
    # √(0.2 · 0.8) / 1.6, √(0.15 · 0.45) / 0.85, and 0.8 / 0.2.
    assert picked(warm, "Proved", "Time ratio", "Solver alone", "Time spread") == [
        "14/14",
        "0.25",
        "0.31",
        "4.00",
    ]
    title = "Paired tests of starts, over the configurations that ran on each data set: time to proof"
    assert page.table(title)["polished against none"]["Holm p"] == "0.016"


@pytest.mark.slow
def test_what_the_chosen_number_of_boxes_loses(tmp_path):
    records = [solved("a", 8, 8, boxes="auto", chosen=1), solved("a", 8, 8), solved("a", 6, 5, boxes=2)]
    for fold, (boxes, recall) in itertools.product((0, 1), {1: 0.6, 2: 0.9, "auto": None}.items()):
        chosen = fold + 1 if boxes == "auto" else boxes
        records.append(
            held_out("a", "exact", fold, recall or (0.6, 0.9)[fold], 0, boxes=boxes, chosen=chosen)
        )
    page = report(tmp_path, records)
    assert page.grids["Training loss: Exact Boxes"][1] == [
        "a",
        "1",
        "8.000",
        "8.000",
        "6.000 ?",
        "2",
        "25.0%",
    ]
    row = page.grids["Held-out balanced accuracy: Exact Boxes, 2 folds"][1]
    assert row == ["a", "1 (×1), 2 (×1)", "0.875", "0.800", "0.950", "2", "0.075"]
    assert page.table("All instances")["Exact Boxes"]["Instances"] == "2"


def test_held_out_means_keep_failures_and_leave_out_missing_folds(tmp_path):
    records = [held_out(data, "cart", fold, 0.9, 0.1, conditions=9) for data in "ab" for fold in (0, 1)]
    records += [
        held_out("a", "sparse", 0, 1, 0, conditions=2),
        held_out("b", "sparse", 0, 1, 0, conditions=2),
    ]
    records += [lost("a", "sparse", folds=2, fold=1, split_seed=0)]
    page = report(tmp_path, records, focus="sparse")
    assert page.grids["Balanced accuracy by data set"][1:] == [["a", "0.900", "0.750 ‡"], ["b", "0.900", "-"]]
    means = page.table("Means over data sets")["Sparse Boxes †"]
    assert picked(means, "Data sets", "Runs with no model", "Conditions", "Fit time") == [
        "1",
        "1",
        "2.0",
        "5.1 s",
    ]


@pytest.mark.slow
def test_enough_data_sets_get_tests_of_accuracy(tmp_path):
    records = [
        held_out(data, method, fold, recall, 0, boxes=boxes, chosen=2)
        for data, fold in itertools.product(SETS, (0, 1))
        for method, boxes, recall in (("exact", "auto", 0.9), ("exact", 1, 0.6))
    ]
    page = report(tmp_path, records)
    assert (
        page.table("Paired tests of the chosen K: Exact Boxes, 2 folds")["K=1"]["Wins/ties/losses"] == "7/0/0"
    )
    assert (
        page.table("Paired tests of balanced accuracy: Exact Boxes, K=auto")["Exact Boxes, K=1"]["p"]
        == "0.016"
    )


def test_a_size_that_is_only_sometimes_known_is_marked(tmp_path):
    sizes = {("a", 0): 2, ("a", 1): 4, ("b", 0): 1, ("b", 1): None}
    records = [held_out(data, "figs", fold, 1, 0, conditions=size) for (data, fold), size in sizes.items()]
    (means,) = report(tmp_path, records).table("Means over data sets").values()
    assert picked(means, "Data sets", "Conditions") == ["2", "3.0 §"]


def test_ways_of_choosing_the_number_of_boxes_are_not_mixed(tmp_path):
    records = [solved("a", 9 - k, 9 - k, boxes="auto", chosen=k, inner_folds=k + 1) for k in (1, 2)]
    page = report(tmp_path, [*records, solved("a", 7, 7, boxes=2)])
    tables = [page.table(f"Training loss: Exact Boxes, inner folds {folds}") for folds in (2, 3)]
    assert [table["a"]["Lost"] for table in tables] == ["12.5%", "0%"]


def test_a_choice_that_beats_every_fixed_number_loses_nothing_and_offsets_no_other_loss(tmp_path):
    chosen = [solved("a", 1, 1, boxes="auto", chosen=5), solved("b", 8, 8, boxes="auto", chosen=1)]
    page = report(tmp_path, [*chosen, *(solved(data, 4, 4, boxes=2) for data in "ab")])
    assert [row["Lost"] for row in page.table("Training loss: Exact Boxes").values()] == ["0%", "50.0%"]
    assert "25.0% on average" in page.text


def sweep(data, method, points, **settings):
    return [
        held_out(data, method, fold, *point, negative_weight=weight, **settings)
        for fold in (0, 1)
        for weight, point in zip((0.1, 1), points, strict=False)
    ]


@pytest.mark.slow
def test_auh_ranks_reference_and_trivial_models(tmp_path):
    records = []
    for data, negatives, recall in (("a", 200, 0.5), ("b", 900, 0.7), ("c", 5000, 0.9)):
        records += sweep(data, "fast", [(1, 0.5), (recall, 0)], negatives=negatives)
        records += sweep(
            data, "cart", [(0.8, 0), (0, 0)] if data != "a" else [(1, 1), (0.8, 0)], negatives=negatives
        )
        records += sweep(data, "svm", [(0.9, 0), (0.9, 0)], negatives=negatives)
    records += sweep("a", "exact", [(1, 0), (1, 0)], negatives=200) + sweep(
        "b", "exact", [(1, 0)], negatives=900
    )
    reference = pd.DataFrame(
        {"data": ["a", "keel:b", "z"], "method": "fast", "auh": [0.905, 0.96, 1], "sd": None}
    )
    page = report(tmp_path, records, focus="fast", reference=reference)
    assert "Held-out accuracy" not in page.headings
    assert "Left out: 2 sweeps lack a weight (Exact Boxes)" in page.text
    areas = page.table("AUH by data set")
    assert picked(areas["b"], "Fast Boxes", "CART", "Exact Boxes") == ["0.925 ± 0.000", "0.900 ± 0.000", "-"]
    assert page.table("Balanced accuracy by data set")["b"]["Fast Boxes"] == "0.800"
    ranks = {name: row["Mean rank"] for name, row in page.table("Means over data sets").items()}
    assert ranks == {"Fast Boxes": "2.00", "CART": "2.67", "RBF SVM": "1.33", "Exact Boxes †": "-"}
    verdicts = [row[-2:] for row in page.grids["AUH beside the reference: Fast Boxes"][1:]]
    assert verdicts == [["-0.030", "yes"], ["-0.035", "no"], ["-", "not run"]]
    assert "on 1 of 3 data sets, of which 1 did not run here" in page.text
    by_ratio = [row[1:3] for row in page.grids["Rank against imbalance: Fast Boxes"][1:]]
    assert by_ratio == [["2.0", "3.0"], ["9.0", "2.0"], ["50.0", "1.0"]]
    assert "Spearman" not in page.text
    cart = page.table("Trivial models")["CART"]
    assert picked(cart, "Greedy", "Flags no row", "Flags every row", "Trivial") == [
        "yes",
        "33.3%",
        "16.7%",
        "50.0%",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> &amp; <!--",
        r"a|b \| `c` *d* _e_ ~~f~~ [g](h) ![i](j) $\frac{$ #",
        "1. one",
        "- http://example.com www.example.com me@example.com",
        "===",
    ],
    ids=["html", "inline", "number", "links", "rule"],
)
@pytest.mark.slow
def test_users_text_stays_text(tmp_path, text):
    records = [solved(text, 1, 1, solver=text), solved(text, 1, 1), lost(text, "fast", reason=text)]
    page = report(tmp_path, records, title=text, description=text, skipped={text: text})
    plain = {"h1", "h2", "h3", "p", "ul", "li", "img", "table", "thead", "tbody", "tr", "th", "td"}
    assert page.tags == plain
    assert page.text.startswith(f"{text}\n{text}\n")
    assert page.table("Distance from the best loss, by instance")[text][text] == "0% ✓"
    assert not {"script", "a"} & Page((tmp_path / "report.html").read_text("utf-8")).tags


@pytest.mark.slow
def test_no_folder_or_host_is_named(tmp_path):
    reason = r"cannot read '/home/ann/x.csv' or C:\Users\ann\y.csv on tcp://node7:8786, 1/2 and/or more"
    records = [
        lost("a", "exact", reason=reason, solver="cbc", formulation=f"/home/ann/{v}/f.py:F") for v in "uv"
    ]
    page = report(tmp_path, records, skipped={"b": "~/ann/b.csv is absent"})
    assert not re.search(r"\bann\b|node7", page.text)
    assert "cannot read 'x.csv' or y.csv on ADDRESS, 1/2 and/or more" in page.text
    assert len(page.table("All instances")) == 2


@pytest.mark.slow
def test_a_report_repeats_itself_and_clears_only_its_own_pictures(tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    (tmp_path / "report-mine.png").write_bytes(b"mine")
    records = [solved("a", 0, 0), solved("a", 0, 0, 2, solver="cbc")]
    report(tmp_path, records)
    first = contents()
    report(tmp_path, records)
    assert contents() == first
    assert first["report-profile-time-to-proof.png"].startswith(b"\x89PNG")
    assert set(re.findall(r'(?:src|href)="(.{5})', first["report.html"].decode())) == {"data:"}
    report(tmp_path, records[:1])
    assert set(contents()) == {"report.md", "report.html", "report-mine.png"}


def test_awkward_names_are_escaped_in_latex():
    text = to_latex([Table("50% of a_b", ("Data", "Loss"), (("[α=1] & Ω≥2", "3"),))])
    assert r"\caption{50\% of a\_b}" in text
    assert r"{[}$\alpha$=1{]} \& $\Omega$$\geq$2 & 3 \\" in text


def every_kind_of_run():
    for data, boxes, seed in itertools.product("ab", (1, 2, "auto"), (0, 1)):
        yield heuristic(data, 3, boxes=boxes, seed=seed)
        for solver, start in itertools.product(("native", "cbc"), ("none", "fast")):
            loss = {"a": 0, "b": None if start == "none" else 2}[data]
            settings = {"boxes": boxes, "seed": seed, "solver": solver, "warm_start": start}
            yield solved(data, loss, loss, chosen=1 if boxes == "auto" else None, **settings)
        yield held_out(data, "exact", seed, 0.5, 0.1, boxes=boxes, conditions=0)
    for data in "ab":
        yield heuristic(data, 3, "cart")
        yield from sweep(data, "fast", [(1, 0.5), (0, 0)]) + sweep(data, "svm", [(1, 1), (0.5, 0)])


def damaged_grid(seed):
    chance = random.Random(seed)
    kept, failing = [(1, 0), (1, 1), (0.9, 0.3), (0.5, 0.5), (0.15, 0.2), (0.04, 0.5)][seed % 6]
    for run in every_kind_of_run():
        if chance.random() < kept:
            outcome = "failed" if chance.random() < 0.8 else "skipped"
            is_lost = chance.random() < failing
            yield lost(run["data"]["name"], outcome=outcome, **run["settings"]) if is_lost else run


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_any_part_of_a_grid_can_be_reported(tmp_path, seed):
    records = list(damaged_grid(seed))
    reference = pd.DataFrame({"data": ["a"], "method": ["fast"], "auh": [0.9], "sd": [0.1]})
    page = report(tmp_path, records, focus="fast", reference=reference)
    assert f"{sum(run['outcome'] == 'failed' for run in records)} failed" in page.text
    if seed == 0:
        sections = {"Solving", "Starts", "Number of boxes", "Training accuracy", "Held-out accuracy", "AUH"}
        assert sections <= set(page.headings)


@pytest.mark.parametrize("records", [[], [lost("a", "exact", "skipped")]], ids=["none", "skipped"])
def test_with_nothing_run_there_is_only_an_overview(tmp_path, records):
    page = report(tmp_path, records)
    assert "Overview" in page.headings
    assert page.grids == {}
