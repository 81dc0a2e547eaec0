"""What each column is, and how a table becomes one float64 matrix.

In the matrix a number is itself, a date is microseconds since 1970 (UTC, if it has a zone), a level
is its position in `Feature.levels`, a level that is not among those is `UNSEEN`, and a missing value is NaN.
"""

from __future__ import annotations

import datetime as dt
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Name = str | int
Level = str | bool | int | float
Kind = Literal["number", "date", "category"]

UNSEEN = -1.0
_EPOCH = dt.datetime(1970, 1, 1)
# If this share of a text column parses as numbers, it is a numeric column with typos, not a category.
NUMERIC_SHARE = 0.8


@dataclass(frozen=True)
class Feature:
    """A column of the training table. Only a category has `levels`, which may be `ordered`."""

    name: Name
    kind: Kind = "number"
    levels: tuple[Level, ...] = ()
    ordered: bool = False


def to_datetime(microseconds: float) -> dt.datetime:
    return _EPOCH + dt.timedelta(microseconds=int(microseconds))


def from_datetime(moment: dt.datetime) -> float:
    return float((moment - _EPOCH) // dt.timedelta(microseconds=1))


def plain(value: Any) -> Level:
    """Convert a value to a built-in scalar that JSON can hold."""
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        value = value.item()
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


def learn_features(table: Any, *, keep_order: bool = False) -> tuple[tuple[Feature, ...], Floats]:
    """Infer the kind of each column of a training table, and encode it. A float64 array is not copied.

    With `keep_order`, an ordered `Categorical` gives an ordered feature.
    """
    table = _as_table(table)
    if table.shape[0] == 0:
        raise InputError("the table has no rows")
    if table.shape[1] == 0:
        raise InputError("the table has no feature columns")
    if isinstance(table, np.ndarray):
        features = tuple(Feature(f"x{position}") for position in range(table.shape[1]))
        if table.dtype.kind in "fiub":
            return features, np.asarray(table, dtype=np.float64)
        table = pd.DataFrame(table, columns=[feature.name for feature in features])
    names = [_plain_name(name) for name in table.columns]
    repeated = [name for name, count in Counter(map(str, names)).items() if count > 1]
    if repeated:
        raise InputError(f"more than one column is named {repeated[0]!r}; rename all but one")
    features = tuple(
        _learn_feature(name, table.iloc[:, position], keep_order) for position, name in enumerate(names)
    )
    matrix = np.empty(table.shape, order="F")
    for position, feature in enumerate(features):
        matrix[:, position] = encode_column(feature, table.iloc[:, position])
    return features, matrix


def encode_columns(
    features: Sequence[Feature], table: Any, wanted: Iterable[int]
) -> tuple[int, dict[int, Floats]]:
    """Return a new table's row count and wanted features: by name from a DataFrame, else by position."""
    table = _as_table(table)
    wanted = list(wanted)
    if isinstance(table, pd.DataFrame) and not _lacks_names(features, table):
        positions = {index: find_name(features[index].name, list(table.columns)) for index in wanted}
    elif table.shape[1] == len(features):
        positions = {index: index for index in wanted}
    else:
        raise InputError(
            f"the table has {table.shape[1]} columns, but the model was fitted on {len(features)}"
        )
    absent = [repr(features[index].name) for index, position in positions.items() if position is None]
    if absent:
        raise InputError(f"the table has no column {', '.join(absent)}, which the rules use")
    cells: Any = table.iloc if isinstance(table, pd.DataFrame) else table
    return len(table), {
        index: encode_column(features[index], pd.Series(cells[:, position], copy=False))
        for index, position in positions.items()
    }


def encode_column(feature: Feature, column: pd.Series) -> Floats:
    if feature.kind == "category":
        return _encode_levels(feature, column)
    if column.dtype.kind == "c" or (feature.kind == "number" and column.dtype.kind in "mM"):
        raise InputError(f"column {feature.name!r} holds {column.dtype} values; convert them to real numbers")
    if feature.kind == "number" and column.dtype.kind in "fiub":
        return column.to_numpy(dtype=np.float64, na_value=np.nan)
    values = _parse_numbers(column) if feature.kind == "number" else _parse_dates(column)
    unparsed = np.flatnonzero(np.isnan(values) & column.notna().to_numpy())
    if len(unparsed):
        raise InputError(
            f"column {feature.name!r}, row {unparsed[0] + 1}: {column.iloc[unparsed[0]]!r} is not a "
            f"{feature.kind}; correct it, or make it a missing value"
        )
    return values


def _as_table(table: Any) -> pd.DataFrame | NDArray[Any]:
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "tocsr"):
        raise InputError("sparse matrices are not supported; pass X.toarray()")
    if hasattr(table, "columns") and hasattr(table, "to_pandas"):
        return table.to_pandas()
    try:
        array = np.asarray(table)
    except ValueError as error:
        raise InputError("X must be a table whose rows all have the same length") from error
    if array.ndim != 2:
        raise InputError(f"X must be a table with rows and columns, not an array of shape {array.shape}")
    # NumPy turns a list that mixes text and numbers into text, NaN included.
    return np.asarray(table, dtype=object) if array.dtype.kind == "U" else array


def _lacks_names(features: Sequence[Feature], table: pd.DataFrame) -> bool:
    """Whether the model was fitted on an array, and this DataFrame has none of the names x0, x1, etc."""
    default_names = [f"x{position}" for position in range(len(features))]
    return [feature.name for feature in features] == default_names and not set(default_names) & set(
        table.columns
    )


def _plain_name(name: Any) -> Name:
    name = plain(name)
    return name if isinstance(name, int) and not isinstance(name, bool) else str(name)


def _learn_feature(name: Name, column: pd.Series, keep_order: bool) -> Feature:
    if keep_order and isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return Feature(name, "category", tuple(map(plain, column.dtype.categories)), ordered=True)
    if column.dtype.kind in "fiucm":
        return Feature(name)
    if column.dtype.kind == "M":
        return Feature(name, "date")
    known = column.dropna()
    if column.dtype.kind != "b" and not isinstance(column.dtype, pd.CategoricalDtype):
        inferred = pd.api.types.infer_dtype(known)
        if inferred in ("date", "datetime", "datetime64"):
            return Feature(name, "date")
        if inferred != "boolean" and (
            known.empty or np.mean(~np.isnan(_parse_numbers(known))) >= NUMERIC_SHARE
        ):
            return Feature(name)
    levels = {plain(level) for level in _factorize(name, known)[1]}
    return Feature(name, "category", tuple(sorted(levels, key=lambda level: (isinstance(level, str), level))))


def _factorize(name: Name, column: pd.Series) -> tuple[NDArray[np.intp], Any]:
    try:
        return pd.factorize(column)
    except TypeError as error:
        raise InputError(f"column {name!r} holds values that are neither text nor numbers") from error


def _encode_levels(feature: Feature, column: pd.Series) -> Floats:
    codes, seen = _factorize(feature.name, column)
    position_of: dict[Level, int] = {str(level): position for position, level in enumerate(feature.levels)}
    position_of |= {level: position for position, level in enumerate(feature.levels)}
    positions = [position_of.get(plain(level), position_of.get(str(level), UNSEEN)) for level in seen]
    return np.array([*positions, np.nan], dtype=np.float64)[codes]


def _parse_numbers(column: pd.Series) -> Floats:
    # float() rounds correctly, where pandas' own parser can miss by one bit and so cross a threshold.
    def parse(cell: Any) -> float:
        try:
            return np.nan if isinstance(cell, str) and "_" in cell else float(cell)
        except (TypeError, ValueError):
            return np.nan

    return np.fromiter(map(parse, column.to_numpy(dtype=object)), dtype=np.float64, count=len(column))


def _parse_dates(column: pd.Series) -> Floats:
    if column.dtype.kind in "fiub":
        return np.full(len(column), np.nan)
    if column.dtype.kind != "M":
        column = column.astype(object)
    timestamps = pd.to_datetime(column, errors="coerce", utc=True, format="ISO8601").dt.tz_localize(None)
    microseconds = timestamps.to_numpy().astype("datetime64[us]").astype(np.int64).astype(np.float64)
    return np.where(timestamps.isna().to_numpy(), np.nan, microseconds)
