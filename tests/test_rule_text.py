"""Rules as text: exported and read back, written by hand, and damaged."""

import datetime as dt
import os
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from boxopt import Boxes, InputError, Interval, LevelSet, Missing, Problem, export, plot
from boxopt.cli import main
from boxopt.labels import Labels
from tests.support.models import NAMES, any_condition, random_column

N_FUZZ_ROUNDS = int(os.environ.get("BOXOPT_FUZZ_ROUNDS", 200))
PIECES = ["and", "or", "is", "not", "missing", "one of", "always", "Box 1:", "the label", "holds", "Column"]
PIECES += [*"≥≤<>=#(){},.'\"\\`“\n\t\xa0-é1", "<=", "!=", "\\n", "1.5", "True", "nan", "2024-01-05", "x", " "]
TABLE = pd.DataFrame(
    {
        "heat": [60, 80, 81, None],
        "night shift": ["a", "b", "c", None],
        "day": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03", None]),
    }
)


def awkward(rng):
    return rng.choice(["", " "]).join(rng.choices(PIECES, k=rng.randint(1, 3)))


def upright(condition):
    if isinstance(condition, Interval) and condition.lower > condition.upper:
        return replace(condition, lower=condition.upper, upper=condition.lower)
    return condition


def random_model(rng):
    names = list({str(name): name for name in (rng.choice(NAMES), awkward(rng), awkward(rng))}.values())
    columns = [random_column(rng, name) for name in names]
    features, _, cells, ends = map(list, zip(*columns, strict=True))
    for at, feature in enumerate(features):
        if feature.levels and rng.random() < 0.6:
            levels = tuple(dict.fromkeys(["a", *(awkward(rng) for _ in range(4)), rng.choice([1, "b"])]))
            feature, cells[at] = replace(feature, levels=levels), [*levels, "unseen"]
        features[at] = replace(feature, ordered=bool(feature.levels) and rng.random() < 0.5)
    shapes = [rng.sample(range(len(names)), rng.randint(1, len(names))) for _ in range(rng.randint(0, 3))]
    parts = [[upright(any_condition(rng, at, features[at], ends[at])) for at in shape] for shape in shapes]
    labels = Labels(*rng.choice([(0, 1), ("0", "1"), (False, True), ("no", awkward(rng))]), awkward(rng))
    rows = [[rng.choice([*column, None]) for column in cells] for _ in range(40)]
    return Boxes(tuple(features), parts, labels), pd.DataFrame(rows, columns=names, dtype=object)


@pytest.mark.slow
def test_exported_text_predicts_the_same():
    for seed in range(N_FUZZ_ROUNDS):
        boxes, table = random_model(random.Random(seed))
        text = export(boxes)
        parsed = Boxes.parse(text)
        assert parsed.apply(table).tolist() == boxes.apply(table).tolist(), text
        assert parsed.rules() == boxes.rules()
        assert repr(parsed.labels) == repr(boxes.labels), text
        assert Boxes.parse(text, like=boxes) == boxes, text


@pytest.mark.slow
def test_damaged_text_is_read_or_refused_in_one_line():
    n_refused = 0
    for seed in range(N_FUZZ_ROUNDS):
        rng = random.Random(seed)
        text = export(random_model(rng)[0])
        for _ in range(5):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(["", awkward(rng), "9e999", "\0"]) + text[at + rng.randrange(6) :]
            try:
                boxes = Boxes.parse(text)
            except InputError as error:
                assert "\n" not in str(error)
                n_refused += 1
            else:
                assert Boxes.from_dict(boxes.to_dict()).rules() == boxes.rules(), text
    assert n_refused > N_FUZZ_ROUNDS


BY_HAND = [
    ("heat >= 80", [1, 2]),
    ("HEAT>80", [2]),
    ("80 <= heat  # from the manual", [1, 2]),
    ("# a remark\n\n81 > heat >= 60\r\n", [0, 1]),
    ("heat >= 70 AND heat <= 80", [1]),
    ("Rule 7: heat = 80", [1]),
    ("heat ≤ 60 or missing", [0, 3]),
    ("heat < 70\nnight shift is 'c'", [0, 2]),
    ("night shift != a\n  and night shift is not b", [2]),
    ("(night shift is one of {a,b} or missing) and night shift is not a", [1]),
    ("day > 2024-01-02", [2]),
    ("day <= 2024-01-02T01:00+02:00", [0]),
    ("day is missing", [3]),
    ("heat is not missing", [0, 1, 2]),
    ("Predict\xa0y = 1  when this rule holds\nheat\xa0>=\t81", [2]),
    ("always", [0, 1, 2, 3]),
]


@pytest.mark.parametrize(("text", "rows"), BY_HAND)
def test_rules_written_by_hand(text, rows):
    for like in (None, TABLE):
        assert np.flatnonzero(Boxes.parse(text, like).predict(TABLE)).tolist() == rows


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("haet >= 3", "no column 'haet'; the nearest is 'heat'"),
        ("heat >= 1,000", "needs a number"),
        ("heat >= 3 or heat <= 1", "a line of its own"),
        ("heat >= 3 and heat <= 1", "no row can meet"),
        ("5 <= heat <= 3", "above the upper end"),
        ("Predict y = 1 when one rule holds", "the heading must read"),
        ("heat >= 3 and", "each side"),
        ("heat >=", "is missing"),
        ("heat is not 3", "use >= and <="),
        ("night shift is bb", "no level 'bb'; the nearest is 'b'"),
        ("night shift >= b", "no order"),
        ('night shift is "b', "not closed"),
        ("day >= 2024-02-30", "needs a date"),
        ("__import__('os').getcwd()", "is not a condition"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(rule, cause):
    with pytest.raises(InputError, match=rf"^line 2: .*{cause}"):
        Boxes.parse(f"heat >= 1\n{rule}", like=TABLE)


@pytest.mark.parametrize(("text", "rows"), BY_HAND)
def test_rules_written_by_hand_read_a_file_as_they_read_a_dataframe(tmp_path, capsys, text, rows):
    TABLE.assign(n=1).to_csv(table := tmp_path / "t.csv", index=False)
    (rules := tmp_path / "rules.txt").write_text(text, encoding="utf-8")
    assert main(["predict", str(rules), str(table)]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [at for at, line in enumerate(lines) if not line.endswith(",0")] == rows
    module = {}
    exec(export(Boxes.parse(text), "python"), module)
    assert [at for at, row in pd.read_csv(table).iterrows() if module["box"](row)] == rows


def test_a_model_of_an_array_still_matches_by_position():
    X = np.arange(12.0).reshape(4, 3)
    boxes = Problem(X, [0, 0, 0, 1]).make_boxes([[Interval(1, lower=7)]])
    assert Boxes.parse(export(boxes)).predict(X).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_commands_take_a_text_file_and_name_the_line_of_a_misspelt_column(
    tmp_path, monkeypatch, capsys, encoding
):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(n=1).to_csv("t.csv", index=False)
    (tmp_path / "rules.txt").write_text(f"heat ≥ 81\nday <= {dt.date(2024, 1, 1)}\n", encoding=encoding)
    assert main(["predict", "rules.txt", "t.csv"]) == 0
    assert [line[-1] for line in capsys.readouterr().out.splitlines()[1:]] == list("2010")
    (tmp_path / "rules.txt").write_text("heat ≥ 81\nnite shift is a\n", encoding=encoding)
    assert main(["predict", "rules.txt", "t.csv"]) == 2
    message = "rules.txt, line 2: the table has no column 'nite shift'; the nearest is 'night shift'"
    assert message in capsys.readouterr().err


def test_conditions_can_name_their_column():
    problem = Problem(TABLE, [0, 0, 1, 1])
    by_name = problem.make_boxes([[LevelSet("night shift", ("a",)), Interval("heat", 70)], [Missing("day")]])
    assert by_name == problem.make_boxes([[Interval(0, 70), LevelSet(1, ("a",))], [Missing(2)]])
    with pytest.raises(InputError, match="no feature 'haet'; the nearest is 'heat'"):
        problem.make_boxes([[Interval("haet", 70)]])


@pytest.mark.parametrize("rule", ["job is sales", "job is not sales", "job is one of {7, SALES., pilot}"])
def test_a_kept_rule_flags_the_rows_that_it_flags_alone(rule):
    X = pd.DataFrame({"job": pd.Categorical(["Sales", "Office", "07", "Sales", None])})
    typed = Boxes.parse(rule)
    problem = Problem(X, [1, 0, 0, 1, 0], keep=typed)
    assert 0 < typed.contains(X).sum() < 4
    assert problem.contains(problem.keep).tolist() == typed.contains(X).tolist()


def test_a_picture_marks_a_strict_threshold_as_it_was_typed():
    figure = plot(Boxes.parse("x < 30.5"), pd.DataFrame({"x": range(100)}))
    assert "30.5" in [label.get_text() for axes in figure.axes for label in axes.get_xticklabels()]
