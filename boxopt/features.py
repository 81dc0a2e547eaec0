"""What each column is, how it was read, and how it is held in one float64 matrix.

In the matrix a number is itself, a date is microseconds since 1970 (UTC, if it has a zone), a level
is its position in `Feature.levels`, a level that is not among those is `UNSEEN`, and a missing value is NaN.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.runtime.migrations import Migrated
from boxopt.runtime.text import nearest

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Name = str | int
Level = str | bool | int | float
Kind = Literal["number", "date", "category"]

UNSEEN = -1.0
_EPOCH = dt.datetime(1970, 1, 1)
# If this share of a text column parses as numbers, it is a numeric column with typos, not a category.
NUMERIC_SHARE = 0.8
TYPE_KINDS: dict[str, Kind] = {"number": "number", "date": "date", "text": "category"}
# Dates written as a count: the microseconds in a step, and the count at the start of 1970.
COUNTED_DATES = {"excel": (86_400e6, 25_569), "unix": (1e6, 0), "unix-ms": (1e3, 0)}
_DECIMAL_NAMES = {"point": ".", "dot": ".", "comma": ",", ".": ".", ",": ","}
_FIRST_MOMENT, _LAST_MOMENT = (
    (moment - _EPOCH) // dt.timedelta(microseconds=1) for moment in (dt.datetime.min, dt.datetime.max)
)


@dataclass(frozen=True)
class Reading:
    """The user's overrides for reading a table, which a model keeps. What is None or absent is detected."""

    types: Mapping[str, str] = field(default_factory=dict)
    date_formats: Mapping[str, str] = field(default_factory=dict)
    missing: Sequence[str] | None = None
    header_rows: Sequence[int] | None = None
    """The first and the last line of the header, counted from 1."""
    latest_year: int | None = None
    date_order: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        for name in ("types", "date_formats"):
            given = getattr(self, name) or {}
            if not isinstance(given, Mapping) or not all(isinstance(text, str) for text in given.values()):
                raise InputError(f"{name} must map column names to text, not {given!r}")
            self._set(name, {str(column): text for column, text in given.items()})
        for column, kind in self.types.items():
            if kind not in TYPE_KINDS:
                raise InputError(f"the --type of {column!r} must be number, date or text, not {kind!r}")
        for column, pattern in self.date_formats.items():
            _check_date_format(column, pattern)
            if self.types.get(column, "date") != "date":
                raise InputError(f"{column!r} has a --date-format, so its --type can only be date")
        if self.missing is not None:
            if isinstance(self.missing, Mapping):
                raise InputError("missing markers apply to every column, so give them as a list")
            is_many = isinstance(self.missing, Iterable) and not isinstance(self.missing, str | bytes)
            markers = self.missing if is_many else [self.missing]
            self._set("missing", tuple(sorted({str(marker).strip() for marker in markers})))
        if self.header_rows is not None:
            self._set("header_rows", _checked_rows(self.header_rows))
        if self.latest_year is not None and self.latest_year not in range(100, 10_000):
            raise InputError(f"--latest-year must be a year in full, such as 2025, not {self.latest_year!r}")
        if self.decimal is not None:
            if str(self.decimal).lower() not in _DECIMAL_NAMES:
                raise InputError(f"--decimal must be point or comma, not {self.decimal!r}")
            self._set("decimal", _DECIMAL_NAMES[self.decimal.lower()])
        if self.date_order is not None:
            if str(self.date_order).lower() not in ("dmy", "mdy"):
                raise InputError(f"--date-order must be dmy or mdy, not {self.date_order!r}")
            self._set("date_order", self.date_order.lower())

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


@dataclass(frozen=True)
class ColumnReading:
    """How a column's cells become values. It is decided in training, and every route then applies it."""

    unit: str = ""
    """Such as "kg" or "$". Under "%" a value is a share, and a duration is in "s"."""
    decimal: str = "."
    has_magnitudes: bool = False
    """Whether 1.2k and <0.5 are numbers."""
    is_float32: bool = False
    date_format: str | None = None
    """A pattern of `strptime`, or a name in `COUNTED_DATES`. ISO 8601 is read too."""
    date_order: str | None = None
    latest_year: int | None = None
    missing: tuple[str, ...] | None = None
    """The markers of a missing value. None stands for the usual ones."""
    merges_spellings: bool = True
    """Whether a level matches in another case or spacing."""


@dataclass(frozen=True)
class Feature(Migrated):
    """A column of the training table. Only a category has `levels`, which may be `ordered`.

    `reading` holds the table's overrides, `doubt` a guess about the column that may be wrong, and `read_as`
    how its cells are read, if that is known.
    """

    name: Name
    kind: Kind = "number"
    levels: tuple[Level, ...] = ()
    ordered: bool = False
    reading: Reading | None = field(default=None, compare=False, repr=False)
    doubt: str = field(default="", compare=False, repr=False)
    read_as: ColumnReading | None = field(default=None, compare=False, repr=False)
    has_other_levels: bool = field(default=False, compare=False, repr=False)
    """Whether training may have seen levels that are not listed, as for a model that was saved."""
    definition: str | None = field(default=None, repr=False)
    """For a derived column, its expression in the features before it."""


def settings_of(reading: Reading | ColumnReading) -> dict[str, Any]:
    """What differs from the default, as JSON holds it. Of a file's style, only the overrides count."""
    usual = Reading() if isinstance(reading, Reading) else ColumnReading()
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, default in vars(usual).items()
        if (value := getattr(reading, name)) != default
    }


def to_datetime(microseconds: float) -> dt.datetime:
    # As a float, the last moment of 9999 rounds up to a year that Python cannot hold.
    return _EPOCH + dt.timedelta(microseconds=int(min(max(microseconds, _FIRST_MOMENT), _LAST_MOMENT)))


def from_datetime(moment: dt.datetime) -> float:
    return float((moment - _EPOCH) // dt.timedelta(microseconds=1))


def plain(value: Any) -> Level:
    """Convert a value to a built-in scalar that JSON can hold."""
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
    if isinstance(value, bytes):
        # SciPy's ARFF reader and `pd.read_sas` give text as bytes.
        return value.decode("utf-8", "backslashreplace")
    return value if isinstance(value, str | bool | int | float) else str(value)


def normalise_name(name: object) -> str:
    """Normalise a name, so that names that differ only in case or spacing are equal."""
    return " ".join(str(name).split()).casefold()


def find_name(name: Name, names: Sequence[Any]) -> int | None:
    """Find the position of `name`, or None. An exact match wins over one in other case or spacing."""
    for spelling in (str, normalise_name):
        found = [position for position, other in enumerate(names) if spelling(other) == spelling(name)]
        if len(found) > 1:
            raise InputError(f"more than one column is named {name!r}; rename all but one")
        if found:
            return found[0]
    return None


def position_of(name: Name, names: Sequence[Any], noun: str = "feature", purpose: str = "") -> int:
    """`find_name`, for a name that must be there."""
    if (position := find_name(name, names)) is None:
        raise InputError(f"there is no {noun} {name!r}{purpose and ' for '}{purpose}{nearest(name, names)}")
    return position


def kept_overrides(features: Iterable[Feature]) -> Reading:
    """Those of the table that the features were learnt from."""
    return next((feature.reading for feature in features if feature.reading), Reading())


def _check_date_format(column: str, pattern: str) -> None:
    if pattern in COUNTED_DATES:
        return
    try:
        dt.datetime.strptime(dt.datetime(2001, 2, 3, tzinfo=dt.UTC).strftime(pattern), pattern)
        if "%" in pattern:
            return
    except (ValueError, re.error):
        pass
    raise InputError(
        f"the --date-format of {column!r} must be a pattern such as %d/%m/%Y, or one of "
        f"{', '.join(COUNTED_DATES)}, not {pattern!r}"
    )


def _checked_rows(rows: object) -> tuple[int, int]:
    """The first and last of 3, "1-2" or (1, 2)."""
    text = "-".join(map(str, rows)) if isinstance(rows, list | tuple | range) else str(rows)
    numbers = [int(part) for part in re.findall(r"[0-9]{1,9}", text)]
    if not re.fullmatch(r"[0-9]{1,9}( ?[-,] ?[0-9]{1,9})*", text) or not 1 <= numbers[0] <= numbers[-1]:
        raise InputError(f"--header-rows must be a line such as 3, or lines such as 1-2, not {rows!r}")
    return numbers[0], numbers[-1]


def doubt_warnings(features: Sequence[Feature], used: Iterable[int]) -> list[str]:
    """A warning for each column that the rules use and whose reading was a doubtful guess."""
    return [f"The rules rest on a guess. {features[at].doubt}" for at in used if features[at].doubt]
