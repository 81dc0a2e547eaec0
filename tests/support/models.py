"""Random columns and conditions, with awkward names, levels and thresholds."""

import datetime as dt
import math

from boxopt import Interval, LevelSet, Missing
from boxopt.conditions import Equals
from boxopt.features import Feature, from_datetime

NAMES = ["Torque [Nm]", 'a"b', "it's", "select", "two\nlines", "温度", 7, "'; DROP TABLE t; --", '"""', "a\\"]
NAMES += ["false", "{x}", "=1+1", "?", "$1", "'''", "row", "inf", "a\rb", "\x1b[31m", "a\u2028b"]
LEVELS = [
    ("L", "M", "H"),
    ("it's", 'a"b', "\\", "'''", "x\ny", "%", "{}", "'; DROP", "日本", "Ärger", "İz", "ΟΔΟΣ"),
    ("a", "A", "a ", "a.", "a..", "", "NA", "Na", "None", "nan", "."),
    ("1", "01", "1.0", "2", "True"),
    (False, True),
    (-1, 0, 1, 20),
    (0.1 + 0.2, 0.3, 1.0, 1e-7, 1e22),
]
LEVEL_TYPES = {str: "VARCHAR", bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE"}
DATE_STYLES = {
    "DATE": dt.datetime.date,
    "TIMESTAMP": lambda moment: moment,
    "VARCHAR(10)": lambda moment: moment.date().isoformat(),
    "VARCHAR(16)": lambda moment: moment.isoformat("T", "minutes"),
    "VARCHAR(26)": str,
    "VARCHAR(27)": lambda moment: moment.isoformat() + "Z",
    "VARCHAR(32)": lambda moment: moment.isoformat(" ", "milliseconds") + "+00:00",
}


def any_float(rng):
    scale = rng.choice([0, 0, -9, 9, 18, rng.randint(-323, 307)])
    return float(f"{rng.uniform(-9, 9):.{rng.choice([0, 2, 4, 17])}f}e{scale}")


def around(value):
    return [math.nextafter(value, -math.inf), value, math.nextafter(value, math.inf)]


def random_column(rng, name):
    """A feature, its SQL type, the cells that it may hold, and the thresholds that rules may use."""
    kind = rng.choice(["number", "date", "category"])
    if kind == "category":
        levels = rng.choice(LEVELS)
        unseen = {str: ["unseen"], bool: [], int: [99], float: [2.5]}[type(levels[0])]
        return Feature(name, kind, levels), LEVEL_TYPES[type(levels[0])], [*levels, *unseen], []
    if kind == "number":
        ends = [any_float(rng) for _ in range(2)]
        return (
            Feature(name),
            "DOUBLE",
            [*around(ends[0]), *around(ends[1]), math.inf, -math.inf, math.nan],
            ends,
        )
    offsets = [0, 0, 3600e6, 600e6, 10e6, 0.5e6, 1]
    ends = [dt.datetime(2020, 10, day) + dt.timedelta(microseconds=rng.choice(offsets)) for day in (10, 20)]
    style = rng.choice(list(DATE_STYLES))
    steps = [dt.timedelta(microseconds=sign * step) for step in (0, 1, 1e6, 86400e6) for sign in (-1, 1)]
    cells = [DATE_STYLES[style](end + step) for end in ends for step in steps]
    return Feature(name, kind), style, cells, [from_datetime(end) for end in ends]


def random_condition(rng, index, feature, ends):
    if feature.kind == "category":
        return LevelSet(index, rng.sample(feature.levels, rng.randint(1, 2)))
    return Interval(index, rng.choice([-math.inf, *ends]), rng.choice([math.inf, max(ends)]))


def any_condition(rng, index, feature, ends):
    """A condition of any kind that the feature can take."""
    or_missing = rng.random() < 0.5
    choices = [Missing(index), Interval(index)]
    if feature.kind == "category":
        levels = rng.sample(feature.levels, rng.randint(1, 2))
        choices += [LevelSet(index, levels, negated=no, or_missing=or_missing) for no in (False, True, True)]
        ends = [rng.randrange(len(feature.levels)) for _ in range(2)] * feature.ordered
    if feature.kind == "number":
        choices.append(Equals(index, ends[0], ends[0], or_missing=or_missing))
    if ends:
        spans = [(ends[0], math.inf), (-math.inf, ends[0]), ends]
        choices += [Interval(index, *span, or_missing=or_missing) for span in spans]
    return rng.choice(choices)
