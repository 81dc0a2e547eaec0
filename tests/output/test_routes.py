"""Every route flags the rows that the values behind a table's cells call for, or raises an error."""

import csv
import datetime as dt
import io
import math
import random
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from dataclasses import replace
from decimal import Decimal
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import boxopt
from boxopt import Boxes, InputError, Interval, LevelSet, Missing, Problem
from boxopt.cli import main
from boxopt.features import Feature, from_datetime
from boxopt.tiers import Tiers
from tests.support import databases

pytestmark = pytest.mark.filterwarnings("ignore::boxopt.errors.InputWarning")
NONSENSE = object()
MARKERS = {None: ["", "NA", "n/a", "?"], ("-999", "void", "00.00.0000"): ["NA", "-999", "void", "00.00.0000"]}
DATE_FORMATS = [
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M:%S"),
    *("%d-%b-%Y", "%a, %B %d, %Y", "%m/%d/%Y %I:%M %p", "%Y%m%d", "excel", "unix"),
]


class Column(NamedTuple):
    """`odd` maps cells that training never saw to what they mean."""

    values: list
    write: object
    sql_type: str
    odd: dict
    to_typed: object = float
    trains_typed: bool = False
    date_format: str | None = None


def amounts(rng, template, mark=".", group=""):
    is_share = "%" in template
    values = [
        Decimal(digits) / (400_000 if is_share else 100)
        for digits in rng.sample(range(-40_000, 400_000, 40 if is_share else 1), 8)
    ]
    values.sort()

    def write(value, template=template, marks=group + mark):
        digits = f"{abs(value) * 100 if is_share else abs(value):,.2f}"
        digits = digits.translate(str.maketrans({",": marks[:-1], ".": marks[-1]}))
        return "-" * (value < 0) + template.format(digits)

    foreign = ["{} g", "{} mm", "£{}", "{} kg kg", "{}k", "{} 5", "{}" if is_share else "{}%"]
    odd = {write(values[-1], each): NONSENSE for each in foreign}
    odd[write(values[-1], marks="," if mark == "." else ".")] = values[-1]
    odd[write(values[-1], marks=".," if mark == "." else ",.")] = values[-1]
    if not is_share:
        odd[write(values[-1], "{}")] = values[-1]
    else:
        odd[write(Decimal(14), template)] = Decimal(14)
    return Column(values, write, "DOUBLE", odd)


def float32s(rng):
    values = sorted(Decimal(digits) / 1000 for digits in rng.sample(range(-999, 9999), 8))

    def widened(value):
        return float(np.float32(str(value)))

    def write(value):
        return str(rng.choice([value, widened(value)]))

    return Column(values, write, rng.choice(["DOUBLE", "FLOAT4"]), {"1 kg": NONSENSE}, widened, True)


def durations(rng):
    values = sorted(Decimal(halves) / 2 for halves in rng.sample(range(400_000), 8))

    def to_typed(value):
        return dt.timedelta(seconds=float(value))

    odd = {"5 ms": NONSENSE, "5 min": NONSENSE, f"{values[-1]} s": values[-1]}
    return Column(values, str, "INTERVAL", odd, to_typed, True)


def dates(rng, pattern):
    has_time = "%M" in pattern or pattern == "unix"
    # One day beyond the 12th settles the order, and the others could be read either way.
    days = [dt.datetime(rng.choice([1999, 2024]), rng.randint(1, 12), day) for day in (*range(1, 8), 28)]
    hours = [0, 12, *rng.sample(range(24), 6)]
    values = [
        day + dt.timedelta(hours=hour, minutes=7) * has_time for day, hour in zip(days, hours, strict=True)
    ]
    is_padded = "/" not in pattern or "%y" in pattern or rng.random() < 0.5

    def write(value):
        if pattern == "excel":
            return str((value - dt.datetime(1899, 12, 30)).days)
        if pattern == "unix":
            return str(int(value.replace(tzinfo=dt.UTC).timestamp()))
        bare = pattern.replace("%d", str(value.day)).replace("%m", str(value.month))
        return value.strftime(pattern if is_padded else bare)

    last = values[-1]
    odd = {"13/13/2024": NONSENSE, "2024-13-01": NONSENSE, last.strftime("%d %b %Y %H:%M"): last}
    odd |= {last.strftime(each): last for each in ("%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M", "%Y-%m-%d %I:%M %p")}
    odd[(last + dt.timedelta(hours=5)).strftime("%Y-%m-%dT%H:%M:%S+05:00")] = last
    odd[(last - dt.timedelta(hours=5)).strftime("%d/%m/%Y %H:%M -0500")] = last
    given = pattern if pattern in ("%Y%m%d", "excel", "unix") else None
    return Column(sorted(values), write, "TIMESTAMP", odd, lambda value: value, date_format=given)


COLUMNS = [
    partial(amounts, template="{}"),
    partial(amounts, template="{} kg"),
    partial(amounts, template="{} m"),
    partial(amounts, template="{}%"),
    partial(amounts, template="{} %", mark=","),
    partial(amounts, template="${}", group=","),
    partial(amounts, template="{} €", mark=",", group="."),
    partial(amounts, template="{}", mark=","),
    float32s,
    durations,
    *(partial(dates, pattern=pattern) for pattern in DATE_FORMATS),
]


class Case:
    """A model learnt from two columns. A row is a pair of cells' texts and a pair of their values."""

    def __init__(self, seed, folder):
        rng = self._rng = random.Random(seed)
        # Each kind of column comes first once with the usual markers, and once with given ones.
        first = COLUMNS[seed % len(COLUMNS)](rng)
        self.columns = [first, rng.choice(COLUMNS[: 1 if first.trains_typed else 8])(rng)]
        self.missing = list(MARKERS)[seed // len(COLUMNS) % 2]
        self.folder, self.model = folder, folder / f"{seed}.json"
        self.rows = self._rows()
        self.rules = [[self._condition(0), self._condition(1)], [self._condition(0)], [Missing(1)]]
        data = self._training_table()
        Problem(data.X, data.y).make_boxes(self.rules).save(self.model)
        self.boxes = Boxes.load(self.model)

    def _rows(self):
        sides = [
            [(column.write(value), value) for value in column.values * 3]
            + [(marker, None) for marker in MARKERS[self.missing]]
            for column in self.columns
        ]
        self._rng.shuffle(sides[1])
        return [tuple(zip(*cells, strict=True)) for cells in zip(*sides, strict=True)]

    def _training_table(self):
        first, table = self.columns[0], pd.DataFrame([texts for texts, _ in self.rows], columns=["a", "b"])
        table["y"] = [row % 4 == 0 for row in range(len(table))]
        if first.trains_typed:
            table[["a", "b"]] = self.frame(self.typed(self.rows))
            if first.sql_type != "INTERVAL":
                table["a"] = table["a"].astype("float32")
            table.to_parquet(path := self.folder / "training.parquet")
        else:
            table.to_csv(path := self.folder / "training.csv", index=False)
        formats = {"a": first.date_format} if first.date_format else None
        return boxopt.read_table(path, target="y", missing=self.missing, date_formats=formats)

    def _condition(self, at):
        """Each threshold is a value that the table holds."""
        lower, upper = sorted(map(as_float, self._rng.sample(self.columns[at].values, 2)))
        ends = self._rng.choice([(lower, upper), (upper, math.inf), (-math.inf, lower), (lower, lower)])
        return Interval(at, *ends, or_missing=self._rng.random() < 0.3)

    def expected(self, rows):
        def holds(part, value):
            if value is None or isinstance(part, Missing):
                return value is None and part.or_missing
            return part.lower <= as_float(value) <= part.upper

        fired = [[all(holds(one, row[one.feature]) for one in box) for box in self.rules] for _, row in rows]
        return [flags.index(True) + 1 if any(flags) else 0 for flags in fired]

    def typed(self, rows):
        return [
            [
                None if value is None else one.to_typed(value)
                for one, value in zip(self.columns, row, strict=True)
            ]
            for _, row in rows
        ]

    def frame(self, cells):
        return pd.DataFrame(cells, columns=["a", "b"])

    def odd_rows(self):
        first, second = self.columns
        unknown = {"tbd": NONSENSE, "#DIV/0!": None}
        for text, value in (unknown if self.missing else first.odd | unknown).items():
            yield (text, second.write(second.values[0])), (value, second.values[0])


def as_float(value):
    return from_datetime(value) if isinstance(value, dt.datetime) else float(value)


@cache
def exported(case, format, **options):
    return boxopt.export(case.boxes, format, **options)


def from_file(case, cells, is_typed):
    path = case.folder / ("new.parquet" if is_typed else "new.csv")
    table = case.frame(cells).assign(row=range(len(cells)))
    table.to_parquet(path) if is_typed else table.to_csv(path, index=False)
    out = path.with_name("flagged.csv")
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as err:
        if main(["predict", str(case.model), str(path), "--out", str(out)]):
            raise InputError(err.getvalue())
    return [int(row["box"]) for row in csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines())]


def from_frame(case, cells, is_typed):
    return case.boxes.apply(case.frame(cells)).tolist()


def from_python(case, cells, is_typed):
    module = {}
    exec(exported(case, "python"), module)
    return [module["box"](row) for row in case.frame(cells).to_dict("records")]


def from_sql(database, dialect, case, cells, is_typed):
    types = [column.sql_type if is_typed else "VARCHAR" for column in case.columns]
    if dialect == "sqlite" and types[0] == "INTERVAL":
        cells = [[None if first is None else first.total_seconds(), second] for first, second in cells]
    if dialect in ("postgres", "duckdb") and not is_typed:
        cells = [[loaded(case, at, cell) for at, cell in enumerate(row)] for row in cells]
    database.fill(dict(zip("ab", types, strict=True)), cells)
    return database.select(exported(case, "sql", dialect=dialect, which_rule=True))


def loaded(case, at, cell):
    """In DuckDB and PostgreSQL, the loader must turn the usual markers among plain numbers into NULL."""
    feature = case.boxes.features[at]
    is_plain = feature.kind == "number" and (feature.read_as.unit, feature.read_as.decimal) == ("", ".")
    return None if is_plain and case.missing is None and cell in MARKERS[None] else cell


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    return [Case(seed, folder) for seed in range(2 * len(COLUMNS))]


def check(cases, route, error):
    for case in cases:
        assert route(case, [texts for texts, _ in case.rows], False) == case.expected(case.rows), case.rows
        assert route(case, case.typed(case.rows), True) == case.expected(case.rows), case.rows
        for row in case.rows[:1]:
            assert route(case, [row[0]], False) == case.expected([row]), row
        if case.boxes.features[0].read_as.unit == "%":
            with pytest.raises(error):
                route(case, [[14.0, None]], True)
        for row in case.odd_rows():
            try:
                found = route(case, [row[0]], False)
            except error:
                continue
            assert NONSENSE not in row[1], (row, case.boxes)
            assert found == case.expected([row]), (row, case.boxes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "error"), [(from_file, InputError), (from_frame, InputError), (from_python, ValueError)]
)
def test_predict_and_exported_python(cases, route, error):
    check(cases, route, error)


def agrees(database, dialect, boxes, sql_type, cell):
    """Whether the SQL ran. If it did, it must flag the cell as `predict` does."""
    database.fill({"x": sql_type}, [[cell.item() if isinstance(cell, np.generic) else cell]])
    try:
        found = database.select(boxopt.export(boxes, "sql", dialect=dialect, which_rule=True))
    except database.error:
        return False
    assert found == boxes.apply(pd.DataFrame({"x": [cell]})).tolist(), (cell, boxes)
    return True


def check_forms_of_levels(database, dialect):
    spaces = [chr(code) for code in range(1, 0x3001) if chr(code).isspace()]
    forms = {
        "New York": [
            *(f"New{each}York" for each in spaces),
            "New \uff39ork",
            "\U0001d40dew York",
            "New York\uff0e",
        ],
        "fine": [*(f"fine{each} " for each in spaces), "\ufb01ne", "fin\u1d49", " \u200bfine", " 'fine'"],
        "10\u2009000 m\xb2": ["10 000 m2", "10\u202f000 M\xb2"],
        "strasse": ["Stra\xdfe"],
        "\uff21\uff22": ["AB", "\uff41\uff42"],
        "\u30ab\u30ca": ["\uff76\uff85"],
    }
    unseen = [
        "Gie\xdfen",
        "N\xba bis",
        "\u5c71\u7530\u3000\u592a\u90ce",
        "\uff75\uff75\uff7b\uff76",
        "5\u202fkm",
        "a]^\\",
    ]
    for level, cells in forms.items():
        boxes = Boxes((Feature("x", "category", (level,)),), [[LevelSet(0, [level])]])
        assert all(agrees(database, dialect, boxes, "VARCHAR", cell) for cell in [level, *unseen]), level
        for cell in cells:
            agrees(database, dialect, boxes, "VARCHAR", cell)


def check_values_at_a_threshold(database, dialect):
    # SQLite reads the last two as the float next to the nearest.
    for text in ["0.7", "0.1", "1234.5677", "0.002877", "0.005754"]:
        for ends in [(float(text), math.inf), (-math.inf, float(text))]:
            boxes = Boxes((Feature("x"),), [[Interval(0, *ends)]])
            assert agrees(database, dialect, boxes, "DOUBLE", float(text))
            agrees(database, dialect, boxes, "VARCHAR", text)
            if dialect != "sqlite":
                agrees(database, dialect, boxes, "FLOAT4", np.float32(text))


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres", "mysql"])
def test_exported_sql(cases, dialect):
    with getattr(databases, dialect)() as database:
        check(cases, partial(from_sql, database, dialect), database.error)
        check_forms_of_levels(database, dialect)
        check_values_at_a_threshold(database, dialect)


DERIVED = {
    "each": ("total / n", lambda row: row["total"] / row["n"]),
    "nested": ('1 / (1 / n - -"a ""b""")', lambda row: 1 / (1 / row["n"] - -row['a "b"'])),
    "order": (
        "0.1 * 3 * n - total - (n - 7 / 2)",
        lambda row: 0.1 * 3 * row["n"] - row["total"] - (row["n"] - 3.5),
    ),
    "days": ("closed - opened", lambda row: (row["closed"] - row["opened"]) / dt.timedelta(days=1)),
    "pace": (
        "-(each + mass) / days",
        lambda row: -(derived("each", row) + row["mass"]) / derived("days", row),
    ),
    # As deep as is allowed.
    "deep": (
        "1 / (1 / (1 / (1 / (1 / (1 / (n / (total / mass)))))))",
        lambda row: 1 / (1 / (1 / (1 / (1 / (1 / (row["n"] / (row["total"] / row["mass"]))))))),
    ),
    "deep days": (
        "1 / (n + 1 / (n + 1 / (n + 1 / days)))",
        lambda row: 1 / (row["n"] + 1 / (row["n"] + 1 / (row["n"] + 1 / derived("days", row)))),
    ),
}
OPERAND_TYPES = {"total": "INTEGER", "n": "INTEGER", 'a "b"': "DOUBLE", "mass": "VARCHAR"}
OPERAND_TYPES |= {"opened": "TIMESTAMP", "closed": "VARCHAR"}


def derived(name, row):
    try:
        return DERIVED[name][1](row)
    except (TypeError, ZeroDivisionError):
        return None


class DerivedCase:
    """Rows of values, the cells that hold them, and a model in tiers on each derived column."""

    def __init__(self, folder):
        rng, start = random.Random(0), dt.datetime(2024, 3, 30)
        moments = [start + dt.timedelta(milliseconds=each) for each in (0, 86_400_000, 200_000_123, -1e12)]
        choices = [
            [0, 1, 7, -9],
            [0, 2, 3],
            [0.0, -0.5, 0.1],
            [each / 10 for each in range(12)],
            moments,
            moments,
        ]
        self.rows = [
            {name: rng.choice([None, *each * 3]) for name, each in zip(OPERAND_TYPES, choices, strict=True)}
            for _ in range(150)
        ]
        self.cells = [list((row | self._texts(row)).values()) for row in self.rows]
        self.table = pd.DataFrame(self.cells, columns=list(OPERAND_TYPES))
        self.table.to_csv(folder / "table.csv", index=False)
        derive = {name: text for name, (text, _) in DERIVED.items()}
        self.folder, self.problem = folder, Problem(self.table, np.arange(150) % 2, derive=derive)

    def _texts(self, row):
        zone = dt.timezone(dt.timedelta(hours=5, minutes=30))
        closed = row["closed"] and row["closed"].replace(tzinfo=dt.UTC).astimezone(zone).isoformat()
        return {"mass": None if row["mass"] is None else f"{row['mass']} kg", "closed": closed}

    def models(self):
        """Each with the tier and the rate of every row. A box holds one value, so the last bit counts."""
        for name in DERIVED:
            column = [derived(name, row) for row in self.rows]
            values = sorted(set(column) - {None})[::2][:12]
            boxes = [[Missing(name)], *([Interval(name, value, value)] for value in values)]
            tiers = [1, *(2 + at // 2 for at in range(len(values)))]
            rates = [0.0001234, *(round(1 / tier, 4) for tier in sorted(set(tiers)))]
            model = replace(self.problem.make_boxes(boxes), tiers=Tiers(tiers, rates))
            tier_of = dict(zip([None, *values], tiers, strict=True))
            expected = [tier_of.get(value, 0) for value in column]
            yield model, {"tier": expected, "rate": [rates[tier] for tier in expected]}


@pytest.fixture(scope="module")
def derived_case(tmp_path_factory):
    return DerivedCase(tmp_path_factory.mktemp("derived"))


def test_tiers_on_derived_columns_in_python(derived_case):
    folder, table = derived_case.folder, derived_case.table
    for model, expected in derived_case.models():
        model.save(folder / "model.json")
        assert (
            main(
                [
                    "predict",
                    *(str(folder / each) for each in ("model.json", "table.csv")),
                    "--out",
                    str(folder / "out.csv"),
                ]
            )
            == 0
        )
        written, module = pd.read_csv(folder / "out.csv"), {}
        exec(boxopt.export(model, "python"), module)
        copies = Boxes.load(folder / "model.json"), Boxes.parse(boxopt.export(model)), Boxes.parse(str(model))
        for name, column in expected.items():
            assert written[name].tolist() == column
            assert list(map(module[name], table.to_dict("records"))) == column
            for each in (model, *copies):
                assert getattr(each, name)(table).tolist() == column


def check_extreme_operands(database, dialect):
    """The database may fail on these, but it may not give another answer."""
    huge, moment = [1e300, 1e-300, math.inf], dt.datetime(2024, 1, 1)
    for text, cell in product(["x * x", "1 / (x * x)", "x - x"], huge[: 2 if dialect == "mysql" else 3]):
        problem = Problem(pd.DataFrame({"x": [1.0, 2.0]}), [0, 1], derive={"d": text})
        agrees(database, dialect, problem.make_boxes([[Missing("d")]]), "DOUBLE", cell)
    for training, sql_type, cell in [
        (np.float64, "VARCHAR", "0.002877"),
        (np.float64, "FLOAT4", np.float32(0.7)),
        (np.float32, "DOUBLE", 0.7000000001),
        (np.float32, "DOUBLE", 33554448.0),
        (np.float32, "DOUBLE", 3709468.25),
    ]:
        problem = Problem(pd.DataFrame({"x": training([1, 2])}), [0, 1], derive={"d": "x * 2"})
        value = 2 * float(str(training(str(cell))))
        boxes = problem.make_boxes([[Interval("d", value, value)]])
        assert boxes.apply(pd.DataFrame({"x": [cell]})).tolist() == [1]
        module = {}
        exec(boxopt.export(boxes, "python"), module)
        assert module["box"]({"x": cell}) == 1
        if training is np.float32 and dialect in ("sqlite", "mysql"):
            with pytest.raises(InputError, match="float32"):
                boxopt.export(boxes, "sql", dialect=dialect)
        elif (dialect, sql_type) != ("sqlite", "FLOAT4"):
            agrees(database, dialect, boxes, sql_type, cell)
    table = pd.DataFrame({"a": [moment] * 2, "b": [moment + dt.timedelta(microseconds=20), moment]})
    boxes = Problem(table, [1, 0], derive={"d": "b - a"}).make_boxes([[Interval("d", 1e-10)]])
    database.fill({"a": "TIMESTAMP", "b": "TIMESTAMP"}, [[moment, moment + dt.timedelta(microseconds=20)]])
    with pytest.raises(database.error) if dialect == "sqlite" else nullcontext():
        assert database.select(boxopt.export(boxes, "sql", dialect=dialect, which_rule=True)) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["sqlite", "duckdb", "postgres", "mysql"])
def test_tiers_on_derived_columns_in_sql(derived_case, dialect):
    types, cells = OPERAND_TYPES, derived_case.cells
    if dialect == "mysql":
        # It reads no zone in text.
        cells = [[*each[:-1], row["closed"]] for each, row in zip(cells, derived_case.rows, strict=True)]
    with getattr(databases, dialect)() as database:
        database.fill(types, cells)
        for model, expected in derived_case.models():
            for name, column in expected.items():
                found = database.select(boxopt.export(model, "sql", dialect=dialect, select=name))
                assert list(map(float, found)) == column, model
        check_extreme_operands(database, dialect)
