"""Pictures are checked by where their marks fall, against predictions worked out separately."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context, rcParams
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import boxopt
from boxopt import InputError, Interval, LevelSet, Missing, Problem
from boxopt.cli import main
from boxopt.output import figure as fonts
from boxopt.output.figure import picture_bytes
from boxopt.output.plots import tradeoff_figure

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["$x$", "<script> & $\\bad{$", "温度 Температура", "when", "line\nbreak " + "long " * 40]


def mixed_table(seed, n_rows=300):
    random = np.random.default_rng(seed)
    columns = [
        random.choice([*random.normal(size=50), np.nan, np.inf, -np.inf], n_rows),
        random.lognormal(0, 4, n_rows) - seed % 2,
        random.choice([*(f"${level}$" for level in range(30)), None], n_rows),
        pd.to_datetime(random.choice([*range(18_000, 18_900, 9), np.nan], n_rows), unit="D"),
        random.integers(0, 4, n_rows),
    ]
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True))), random.random(n_rows) < 0.3


def random_box(problem, random, features):
    for index in features:
        feature, column = problem.features[index], problem.X[:, index]
        if feature.kind == "category":
            yield LevelSet(index, random.choice(feature.levels, random.integers(1, 25), replace=False))
        else:
            lower, upper = sorted(random.choice(column[np.isfinite(column)], 2))
            yield Interval(index, random.choice([lower, -np.inf]), random.choice([upper, np.inf]))


def texts(figure):
    ticks = {label for axes in figure.axes for label in axes.xaxis.findobj(Text) + axes.yaxis.findobj(Text)}
    return [text for text in figure.findobj(Text) if text.get_text() and text not in ticks]


def words(figure):
    return "".join(text.get_text().replace("\n", " ") + " " for text in texts(figure))


def marks(axes, *, shaded):
    """How many marks of each kind lie in the shading, or outside it."""
    found = Counter()
    for collection in axes.collections:
        for x, y in collection.get_offsets():
            assert 0 <= x <= 1 and 0 <= y <= 1
            areas = [patch.get_bbox().padded(1e-14) for patch in axes.patches]
            found[collection.get_label()] += any(area.contains(x, y) for area in areas) == shaded
    return +found


def held(inside, y):
    return +Counter({"Positives caught": (inside & y).sum(), "False alarms": (inside & ~y).sum()})


@pytest.fixture
def saved(tmp_path):
    X, y = mixed_table(0)
    X = X.rename(columns={NAMES[4]: "grade"})
    boxes = Problem(X, pd.Series(y, name="failed")).make_boxes(
        [[Interval(0, 0), Interval(1, 1), Interval(4, 1)]]
    )
    boxes.save(tmp_path / "model.json")
    X.assign(failed=y).to_csv(tmp_path / "rows.csv", index=False)
    X.to_csv(tmp_path / "new.csv", index=False)
    return SimpleNamespace(folder=tmp_path, boxes=boxes, X=X, y=y)


def run_plot(saved, data, out, *options):
    model, data, out = (str(saved.folder / name) for name in ("model.json", data, out))
    return main(["plot", model, data, "--out", out, *options])


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, *range(3, 12)))]
)
@pytest.mark.slow
def test_a_mark_is_shaded_exactly_when_its_row_is_in_the_box(seed):
    X, y = mixed_table(seed)
    problem, random = Problem(X, y), np.random.default_rng(seed)
    features = random.choice(5, seed % 5 + 1, replace=False)
    boxes = problem.make_boxes([random_box(problem, random, features)])
    figure = boxopt.plot(boxes, X, y)
    assert len(figure.axes) == max(1, len(features) - 1)
    for axes in figure.axes:
        assert marks(axes, shaded=True) == held(boxes.predict(X), y)
        assert set(marks(axes, shaded=False)) <= {"Missed", "True negatives"}
    assert picture_bytes(figure, "png").startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "box",
    [
        [Missing(0), Interval(1, 1, or_missing=True)],
        [Interval(0, upper=0, or_missing=True), LevelSet(2, ["$1$", "$2$"], negated=True)],
        [Interval(0, lower=0, or_missing=True), LevelSet(2, ["$1$"], negated=True, or_missing=True)],
        [Interval(3, 1.57e15, 1.6e15, or_missing=True), Interval(5, upper=7)],
        [Interval(5, 3, 20, or_missing=True), Interval(4, upper=1, or_missing=True)],
        [Missing(5), LevelSet(2, ["$3$", "$4$"], or_missing=True)],
        [Interval(2), Interval(5, lower=12)],
    ],
)
def test_every_kind_of_condition_is_shaded_exactly_with_blanks_and_unseen_levels(box):
    X, y = mixed_table(0)
    bands = [f"band {number}" for number in range(30)]
    X["band"] = pd.Categorical(np.random.default_rng(0).choice([*bands, None], len(X)), bands, ordered=True)
    boxes = Problem(X, y, condition_types="all").make_boxes([box])
    X = X.astype({"band": object})
    X.loc[::7, [NAMES[2], "band"]] = "unseen"
    X.loc[::11, [NAMES[2], "band"]] = None
    (axes,) = boxopt.plot(boxes, X, y).axes
    assert marks(axes, shaded=True) == held(boxes.predict(X), y) != {}


def test_ordered_levels_are_drawn_in_order_and_an_or_is_bracketed():
    levels = ["low", "mid", "high"]
    X = pd.DataFrame({"x": range(4), "risk": pd.Categorical(["high", "low", "mid", None], levels, True)})
    problem = Problem(X, [1, 0, 0, 1], condition_types="all")
    figure = boxopt.plot(problem.make_boxes([[Interval(0, 1), Interval(1, upper=1, or_missing=True)]]), X)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels(minor=True)] == [*levels, "missing"]
    assert "x ≥ 1 and (risk ≤ mid or missing)" in words(figure)


@pytest.mark.slow
def test_each_box_has_its_own_panel_and_the_legend_counts_the_whole_model():
    X, y = mixed_table(1)
    boxes = Problem(X, y).make_boxes([[Interval(0, 0), Interval(1, 1)], [Interval(4, 3)]])
    figure = boxopt.plot(boxes, X, y)
    for axes, inside in zip(figure.axes, boxes.contains(X), strict=True):
        assert marks(axes, shaded=True) == held(inside, y)
    flagged = boxes.predict(X)
    assert f"Positives caught: {(flagged & y).sum()} Missed: {(~flagged & y).sum()} " in words(figure)
    assert f"False alarms: {(flagged & ~y).sum()} True negatives: {(~flagged & ~y).sum()} " in words(figure)
    assert "another box" in words(figure)


def test_an_open_side_has_no_line(saved):
    boxes = saved.boxes.with_boxes([[Interval(1, 1, 5), Interval(4, lower=2)]])
    (axes,) = boxopt.plot(boxes, saved.X).axes
    assert sum(line.get_linewidth() > 1 for line in axes.lines) == 3


def test_a_chart_that_no_row_reaches_is_drawn_empty():
    X = np.random.default_rng(0).random((50, 3))
    boxes = Problem(X, X[:, 0] > 0.5).make_boxes([[Interval(index, 2) for index in range(3)]])
    assert not any(marks(axes, shaded=False) for axes in boxopt.plot(boxes, X).axes)


def test_misses_that_no_chart_shows_are_counted():
    X = np.array([[1, 1, 1], [0, 0, 0], [0, 1, 1], [0, 0, 0.0]])
    y = [1, 1, 1, 0]
    boxes = Problem(X, y).make_boxes([[Interval(index, 0.5) for index in range(3)]])
    assert "in a chart: 1 miss." in words(boxopt.plot(boxes, X, y))


@pytest.mark.slow
def test_a_large_table_is_thinned_and_says_so():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    y = X[:, 0] > 2.5
    figure = boxopt.plot(Problem(X, y).make_boxes([[Interval(0, 3)]]), X, y)
    drawn = marks(figure.axes[0], shaded=False)
    assert drawn == {"True negatives": 10_000, "Missed": (y & (X[:, 0] < 3)).sum()}
    assert f"10,000 of {(~y).sum():,} true negatives" in words(figure)


def test_rows_piled_on_one_spot_are_pointed_out():
    X = np.concatenate([np.zeros(200), np.arange(1, 101)])[:, None]
    boxes = Problem(X, X[:, 0] > 90).make_boxes([[Interval(0, 90)]])
    assert "200 rows are piled where x0 is 0." in words(boxopt.plot(boxes, X))


@pytest.mark.parametrize(
    "values",
    [[5.0], [np.nan] * 3, [np.inf] * 9, [-1.7e308, 2, 1.7e308], [0, 5e-324, 1e-320],
     [1, 1 + 2e-16, 1 + 4e-16], [*range(99), 1e300], [*np.arange(99) * 1e-300, -1e300]],
)  # fmt: skip
@pytest.mark.slow
def test_odd_columns_are_drawn(values):
    boxes = Problem([[0.0], [1.0]], [0, 1]).make_boxes([[Interval(0, 1)]])
    figure = boxopt.plot(boxes, np.array(values, dtype=float)[:, None])
    assert marks(figure.axes[0], shaded=True).total() == sum(value >= 1 for value in values)
    assert picture_bytes(figure, "svg").startswith(b"<?xml")


@pytest.mark.parametrize("step", ["1us", "1s", "1min", "1h", "1D", "900D"])
def test_dates_are_labelled_as_dates(step):
    X = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=40, freq=step)})
    problem = Problem(X, np.arange(40) > 30)
    (axes,) = boxopt.plot(problem.make_boxes([[Interval(0, problem.X[31, 0])]]), X).axes
    threshold, *others = [pd.Timestamp(label.get_text()) for label in axes.get_xticklabels()]
    assert threshold == X["when"][31]
    assert others and all(X["when"].min() <= moment <= X["when"].max() for moment in others)


@pytest.mark.slow
def test_models_that_name_no_feature(saved):
    empty = boxopt.plot(saved.boxes.with_boxes([]), saved.X, saved.y)
    assert "The model is empty" in words(empty)
    assert marks(empty.axes[0], shaded=False)["Missed"] == saved.y.sum()
    always = boxopt.plot(saved.boxes.with_boxes([[]]), saved.X, saved.y)
    assert marks(always.axes[0], shaded=True).total() == len(saved.y)
    assert "Not flagged: 300" in words(boxopt.plot(saved.boxes.with_boxes([]), saved.X[["grade"]]))


@pytest.mark.slow
def test_what_is_left_out_of_a_huge_model_is_stated():
    X = np.random.default_rng(0).normal(size=(30, 14))
    rules = [[Interval(index, -2) for index in range(14)], *([Interval(index, 1)] for index in range(13))]
    text = words(boxopt.plot(Problem(X, X[:, 0] > 0).make_boxes(rules), X))
    assert "first 12 of the 14 boxes" in text and "The 4 that keep out the fewest rows" in text


@pytest.mark.slow
def test_names_stay_text_and_in_the_figure_whatever_the_settings():
    X, y = mixed_table(0)
    rules = [[Interval(0, 0), Interval(1, 1)], [LevelSet(2, ["$1$"]), Interval(4, 2)]]
    with rc_context({"text.usetex": True, "figure.constrained_layout.use": True}):
        figure = boxopt.plot(Problem(X, y).make_boxes(rules), X, y)
        FigureCanvasAgg(figure).draw()
    assert '$x$ ≥ 0 and "<script> & $\\\\bad{$" ≥ 1' in words(figure) and "Температура" in words(figure)
    assert not any(text.get_parse_math() for text in figure.findobj(Text) if "$" in text.get_text())
    labels = [label for axes in figure.axes for label in (axes.xaxis.label, axes.yaxis.label)]
    for text in texts(figure) + labels:
        assert not text.get_parse_math()
        assert all(figure.bbox.contains(*corner) for corner in text.get_window_extent().get_points())
    assert not list(ElementTree.fromstring(picture_bytes(figure, "svg")).iterfind(".//{*}script"))


def test_a_name_of_wide_and_narrow_letters_does_not_squeeze_the_chart():
    X = pd.DataFrame({"W" * 150 + "i" * 150: [0.0, 1.0]})
    figure = boxopt.plot(Problem(X, [0, 1]).make_boxes([[Interval(0, 1)]]), X)
    assert all(text.get_window_extent().x1 <= figure.bbox.x1 for text in texts(figure))
    assert figure.axes[0].get_position().width > 0.8


def test_drawing_leaves_matplotlibs_settings_alone(saved):
    before = dict.copy(rcParams)
    picture_bytes(boxopt.plot(saved.boxes, saved.X, saved.y), "svg")
    assert dict.copy(rcParams) == before


def test_crowded_tick_labels_give_way_to_thresholds_and_to_missing():
    X = np.append(np.linspace(0, 1e9, 99), np.nan)[:, None]
    boxes = Problem(X, X[:, 0] > 5e8).make_boxes([[Interval(0, 400_000_001)]])
    labels = boxopt.plot(boxes, X).axes[0].get_xticklabels(which="both")
    assert {"0", "400000001", "missing"} <= {label.get_text() for label in labels}
    areas = [label.get_window_extent() for label in labels]
    assert not any(one.overlaps(other) for one, other in combinations(areas, 2))


def test_characters_that_no_font_has_are_escaped_and_explained(monkeypatch):
    monkeypatch.setattr(fonts, "_family_for", lambda char: None if char == "é" else "DejaVu Sans")
    X = pd.DataFrame({"café": [0.0, 1.0]})
    text = words(boxopt.plot(Problem(X, [0, 1]).make_boxes([[Interval(0, 1)]]), X))
    assert "caf\\xe9 ≥ 1" in text and "written as escapes" in text


@pytest.mark.slow
def test_labels_may_be_missing_but_not_wrong(saved):
    some = [None, *saved.y[1:]]
    assert ", no label: 1" in words(boxopt.plot(saved.boxes, saved.X, some))
    with pytest.raises(InputError, match="label 'yes'"):
        boxopt.plot(saved.boxes, saved.X, ["yes"] * 300)
    with pytest.raises(InputError, match="one label for each of the 300 rows"):
        boxopt.plot(saved.boxes, saved.X, [True])
    with pytest.raises(InputError, match="plot needs Boxes"):
        boxopt.plot("model.json", saved.X)
    against_rest = replace(saved.boxes, labels=replace(saved.boxes.labels, negative="not a", positive="a"))
    assert "Positives caught: 0 Missed: 0" in words(boxopt.plot(against_rest, saved.X, ["b", "c"] * 150))


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")])
@pytest.mark.slow
def test_the_command_draws_what_the_function_draws(saved, name, start):
    assert run_plot(saved, "rows.csv", name) == 0
    written = (saved.folder / name).read_bytes()
    assert written.startswith(start)
    assert written == picture_bytes(boxopt.plot(saved.boxes, saved.X, saved.y), name[-3:].lower())


@pytest.mark.slow
def test_the_command_works_without_labels_and_with_weights(saved, capsys):
    assert run_plot(saved, "new.csv", "new.svg") == 0
    assert "not marked" in capsys.readouterr().err
    flagged = saved.boxes.predict(saved.X)
    assert f"Flagged: {flagged.sum()} " in (saved.folder / "new.svg").read_text("utf-8")
    assert run_plot(saved, "rows.csv", "weighted.svg", "--weight", "grade") == 0
    caught = saved.X["grade"][flagged & saved.y].sum()
    assert f"Positives caught: {caught} " in (saved.folder / "weighted.svg").read_text("utf-8")


@pytest.mark.parametrize(
    ("data", "out", "cause"),
    [("rows.csv", "old.jpg", ".png, .svg or .pdf"), ("absent.csv", "old.png", "absent.csv"),
     ("rows.csv", "rows.csv", "own input")],
)  # fmt: skip
def test_a_refusal_leaves_the_old_file(saved, capsys, data, out, cause):
    (saved.folder / out).write_text("old")
    assert run_plot(saved, data, out) == 2
    assert cause in capsys.readouterr().err
    assert (saved.folder / out).read_text() == "old"


@pytest.mark.slow
def test_the_command_loads_no_solver_and_no_pyplot(saved):
    program = (
        "import sys; from boxopt.cli import main;"
        "assert main(['plot', 'model.json', 'rows.csv', '--out', 'a.png']) == 0;"
        "print(sorted({'pyomo', 'numba', 'matplotlib.pyplot'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=saved.folder, capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


@pytest.mark.parametrize("n_points", [0, 12, 30])
@pytest.mark.slow
def test_tradeoff_labels_never_overlap(n_points):
    random = np.random.default_rng(n_points)
    spots = [(0, None), *(1 - 0.05 * random.random((n_points, 2)))]
    points = [
        SimpleNamespace(number=number, recall=recall, precision=precision, n_conditions=number, n_boxes=2)
        for number, (recall, precision) in enumerate(spots, start=1)
    ]
    figure = tradeoff_figure(points)
    FigureCanvasAgg(figure).draw()
    labels = figure.axes[0].texts
    assert [label.get_text().split()[0] for label in labels] == [f"#{each.number}" for each in points[1:]]
    assert [tuple(label.xy) for label in labels] == [tuple(spot) for spot in spots[1:]]
    areas = [label.get_bbox_patch().get_window_extent().padded(-1) for label in labels]
    assert not any(one.overlaps(other) for one, other in combinations(areas, 2))
    assert "Training figures" in words(figure) and "precision: #1." in words(figure)
