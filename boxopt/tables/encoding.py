"""Tables in memory, which are frames or arrays, as float64 columns for training or for a model's features."""

from __future__ import annotations

import base64
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.expressions import column_of, raw_names, raw_positions
from boxopt.features import (
    NUMERIC_SHARE,
    UNSEEN,
    ColumnReading,
    Feature,
    Flags,
    Floats,
    Name,
    Reading,
    find_name,
    kept_overrides,
    plain,
    settings_of,
)
from boxopt.tables.cells import (
    MISSING_VALUE,
    as_strings,
    is_missing_value,
    is_padded_code,
    is_typed,
    plain_number,
    plain_numbers,
    spread,
    widened,
    without,
)
from boxopt.tables.inference import column_types
from boxopt.tables.levels import MISSING_CODE, UNSEEN_CODE, LevelEncoder
from boxopt.tables.store import ColumnStore, all_causes
from boxopt.tables.table import Batch, Cells, ColumnType, Table, override
from boxopt.tables.values import value_readers

Frame: TypeAlias = pd.DataFrame | NDArray[Any]

_NUMBER, _DATE, _TEXT = (ColumnType(kind, is_declared=True) for kind in ("number", "date", "category"))
_SAMPLE_CELLS = 1000
_PYTHON_NUMBERS = ("empty", "integer", "floating", "mixed-integer-float", "decimal", "timedelta")
# The key in `DataFrame.attrs` under which a table that boxopt read keeps how it was read.
_ATTRS_KEY = "boxopt"
_IN_PYTHON = " (in Python, such options are arguments of boxopt.read_table, which also takes a DataFrame)"
_USUAL = ColumnReading()
_MIN_FILTER_BYTES = 256
# Filling gaps or clipping brings in a few new values, and a change of scale nearly all.
_KNOWN_SHARE = 0.8


def as_frame(X: Any) -> Frame:
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "tocsr"):
        return dense(X)
    if hasattr(X, "get_columns"):
        return pd.DataFrame({column.name: _from_polars(column) for column in X.get_columns()}, copy=False)
    if hasattr(X, "collect_schema"):
        raise InputError("X is a lazy frame; pass X.collect()")
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        return X.to_pandas()
    if has_named_rows(X):
        return pd.DataFrame(list(X))
    try:
        array = np.asarray(unmasked(X))
    except ValueError as error:
        raise InputError("X must be a table whose rows all have the same length") from error
    if array.ndim != 2:
        raise InputError(f"X must be a table with rows and columns, not an array of shape {array.shape}")
    # NumPy turns a list that mixes text and numbers into text, NaN included.
    return np.asarray(X, dtype=object) if array.dtype.kind == "U" else array


def dense(matrix: Any) -> NDArray[Any]:
    """A sparse matrix with its zeros written out."""
    import psutil

    needed, free = 8 * math.prod(matrix.shape), psutil.virtual_memory().available
    # A search needs about as much again.
    if 2 * needed > free:
        raise InputError(
            f"the sparse matrix would take {needed / 1e9:,.1f} GB with its zeros, over half of the "
            f"{free / 1e9:,.1f} GB that is free; pass fewer rows or columns"
        )
    return as_frame(matrix.toarray())


def has_named_rows(X: Any) -> bool:
    """Whether this is a list of pandas rows or of dictionaries, whose cells are known by name."""
    return (
        isinstance(X, list | tuple)
        and len(X) > 0
        and all(isinstance(row, pd.Series | dict) for row in X)
        and all(isinstance(name, str) for name in X[0].keys())  # noqa: SIM118
    )


def unmasked(X: Any) -> Any:
    """A masked array with its masked cells missing. `np.asarray` would bring their values back."""
    return pd.DataFrame(X).to_numpy() if np.ma.is_masked(X) and X.ndim == 2 else X


def column_names(frame: Frame) -> list[Name]:
    if isinstance(frame, np.ndarray):
        return [f"x{position}" for position in range(frame.shape[1])]
    names = [name if type(name) is int else str(name) for name in map(plain, frame.columns)]
    repeated = [name for name, count in Counter(map(str, names)).items() if count > 1]
    if repeated:
        raise InputError(f"more than one column is named {repeated[0]!r}; rename all but one")
    return names


def frame_table(frame: Frame, names: Sequence[Name], positions: Sequence[int], *, typed: bool) -> Table:
    """The columns at `positions`, under `names`. A model has its own types, so it needs no `typed` table."""
    if isinstance(frame, pd.DataFrame):
        # pandas copies these for each column that is taken.
        frame = frame.copy(deep=False)
        frame.attrs = {}
        columns = [_unpacked(frame.iloc[:, position]) for position in positions]
    else:
        dtype = object if frame.dtype.kind == "O" else None
        columns = [pd.Series(frame[:, position], dtype=dtype, copy=False) for position in positions]
    titles = list(map(str, names))
    batch = Batch(range(1, len(frame) + 1), list(map(_cells, titles, columns)))
    table = Table("", titles, lambda: iter([batch]), line_word="row")
    for at, column in enumerate(columns if typed else ()):
        table.declared[at] = _column_type(
            titles[at], column, batch.columns[at], in_array=isinstance(frame, np.ndarray)
        )
    return table


def _from_polars(column: Any) -> Any:
    kind = type(column.dtype).__name__
    if kind in ("Enum", "Categorical"):
        levels = column.dtype.categories.to_list() if kind == "Enum" else None
        return pd.Categorical(column.to_list(), levels, ordered=kind == "Enum")
    if kind == "String":
        return pd.arrays.ArrowStringArray(column.to_arrow().cast(pa.large_string()))
    if kind in ("Date", "Datetime", "Duration") or column.dtype.is_float():
        return column.to_numpy()
    if (column.dtype.is_integer() or kind == "Boolean") and kind != "Int128" and not column.null_count():
        return column.to_numpy()
    return pd.Series(column.to_list(), dtype=object)


def _unpacked(column: pd.Series) -> pd.Series:
    """A sparse column as a dense one, and Arrow's dictionary as a `Categorical`."""
    dtype = column.dtype
    if isinstance(dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        return column.array.__arrow_array__().to_pandas()
    return column


def _cells(name: str, column: pd.Series) -> Cells:
    dtype = column.dtype
    if dtype.kind == "c":
        raise InputError(f"column {name!r} holds {dtype} values; convert them to real numbers")
    if isinstance(dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None).to_numpy()
    if isinstance(dtype, np.dtype) and dtype.kind in "fiubmM":
        return column.to_numpy()
    if dtype.kind == "f":
        return column.to_numpy(dtype=getattr(dtype, "numpy_dtype", float), na_value=np.nan)
    if isinstance(dtype, pd.CategoricalDtype):
        return np.array([*dtype.categories, None], dtype=object)[column.cat.codes]
    if getattr(dtype, "storage", None) == "pyarrow" and dtype.kind in "OU" and dtype.type is str:
        return as_strings(column.array.__arrow_array__().cast(pa.large_string()))
    cells = column.astype(object).to_numpy(copy=True)
    cells[column.isna().to_numpy()] = None
    if dtype.kind == "O" and not all(kind.__hash__ for kind in set(map(type, cells))):
        raise InputError(f"column {name!r} holds values that are neither text nor numbers")
    return cells


def _column_type(name: str, column: pd.Series, cells: Cells, in_array: bool) -> ColumnType:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _TEXT._replace(order=tuple(map(plain, dtype.categories)) if dtype.ordered else ())
    if dtype.kind in "fiumMb":
        reading = ColumnReading(is_float32=is_typed(cells) and cells.dtype == np.float32)
        return {"M": _DATE, "b": _TEXT}.get(dtype.kind, _NUMBER._replace(reading=reading))
    held = pd.api.types.infer_dtype(cells) if isinstance(cells, np.ndarray) else "string"
    if held in _PYTHON_NUMBERS or column.isna().all():
        return _NUMBER
    if held in ("date", "datetime", "datetime64"):
        return _DATE
    if held not in ("string", "bytes", "mixed", "mixed-integer"):
        return _TEXT
    text = without(as_strings(cells), MISSING_VALUE).drop_null()
    filled = [cell for cell in spread(text, _SAMPLE_CELLS).to_pylist() if not is_missing_value(cell)]
    if sum(plain_number(cell) is not None for cell in filled) < NUMERIC_SHARE * len(filled):
        return _TEXT._replace(may_hold_values=True)
    if not filled or any(map(is_padded_code, filled)):
        return _TEXT
    # pandas would have parsed a column of nothing but numbers, so this one was made text on purpose.
    is_all_numbers = held == "string" and not in_array and plain_numbers(as_strings(cells)) is not None
    if is_all_numbers or getattr(dtype, "na_value", None) is pd.NA:
        return _TEXT._replace(
            doubt="holds numbers as text, so they were read as levels; "
            f"if they are amounts, pass {override('--type', name, 'number')}"
        )
    return _TEXT._replace(may_hold_values=True)


class FeatureReader:
    """Reads a model's features from a table, which has the raw ones at `positions`.

    `given` overrides the readings that the model keeps. With `learns_levels`, the levels that a saved model
    does not list are told apart, so that a picture can name them.
    """

    def __init__(
        self,
        table: Table,
        features: Sequence[Feature],
        positions: Mapping[int, int],
        given: Reading,
        learns_levels: bool,
    ) -> None:
        self._features, self._positions = list(features), positions
        types = column_types(table, {at: features[index] for index, at in positions.items()}, given)
        # A mark or an order that the user gave in training says more than the table's other columns do.
        self._values = value_readers(table, types, kept_overrides(features))
        self.levels: dict[int, LevelEncoder] = {}
        for index, at in positions.items():
            if (feature := features[index]).kind == "category":
                self.levels[index] = LevelEncoder(feature.levels, types[at].reading, table.names[at])
                if learns_levels and feature.has_other_levels and not feature.ordered:
                    self.levels[index].learnt = {}

    def features(self) -> tuple[Feature, ...]:
        """The features, with any levels that were learnt."""
        learnt = {index: encoder.learnt for index, encoder in self.levels.items() if encoder.learnt}
        return tuple(
            replace(feature, levels=(*feature.levels, *learnt[index])) if index in learnt else feature
            for index, feature in enumerate(self._features)
        )

    def read(self, batch: Batch, wanted: Iterable[int]) -> dict[int, Floats]:
        raw = {}
        for index, at in self._positions.items():
            encoder = self.levels.get(index)
            raw[index] = _encoded(
                encoder.codes(batch.columns[at]) if encoder else self._values[at].read(batch)
            )
        return {index: column_of(self._features, index, raw) for index in wanted}


def remember(X: pd.DataFrame, overrides: Reading, features: Iterable[Feature]) -> None:
    """Attach how a frame's columns were read, so that this reaches a model through whatever is given `X`."""
    columns = {}
    for feature in features:
        if (reading := feature.read_as or _USUAL) != _USUAL or feature.doubt:
            fingerprint = reading.unit and _fingerprint(X[feature.name])
            columns[feature.name] = [feature.kind, feature.doubt, vars(reading), fingerprint]
    # pandas copies the attributes in every operation, which for text costs nothing.
    X.attrs[_ATTRS_KEY] = {"reading": settings_of(overrides), "columns": json.dumps(columns)}


def _fingerprint(column: pd.Series) -> str:
    """A Bloom filter of values that have a unit. pandas keeps the attributes when a column changes."""
    hashes = _hashes(column)
    bits = np.zeros(8 * max(len(hashes), _MIN_FILTER_BYTES), dtype=bool)
    bits[hashes % len(bits)] = True
    return base64.b64encode(np.packbits(bits).tobytes()).decode()


def _hashes(column: pd.Series) -> NDArray[np.uint64]:
    # A column that is cast to float32 is still in its unit.
    with np.errstate(over="ignore"):
        return pd.util.hash_array(pd.unique(column.dropna().to_numpy(np.float32)))


def _remembered(frame: Any, position: int, columns: Mapping[str, Any]) -> Feature | None:
    """How `read_table` read this column. It keeps its unit only if most of its values are unchanged."""
    name = str(frame.columns[position])
    if name not in columns:
        return None
    kind, doubt, fields, fingerprint = columns[name]
    if fields["missing"] is not None:
        fields["missing"] = tuple(fields["missing"])
    if fingerprint and (column := frame.iloc[:, position]).dtype.kind in "fiu":
        bits = np.unpackbits(np.frombuffer(base64.b64decode(fingerprint), np.uint8))
        is_known = bits[_hashes(column) % len(bits)]
        if np.sum(is_known) < _KNOWN_SHARE * (len(is_known) - 1) or (len(is_known) and not is_known.any()):
            fields["unit"] = ""
    return Feature(name, kind, doubt=doubt, read_as=ColumnReading(**fields))


def learn_features(
    X: Any, *, keep_order: bool = False, labels: Any = None
) -> tuple[tuple[Feature, ...], Floats]:
    """Decide how each column of a training table is read, and encode it. A float64 array is not copied.

    With `keep_order`, an ordered `Categorical` gives an ordered feature. The `labels` test the guesses.
    """
    frame = as_frame(X)
    if frame.shape[0] == 0:
        raise InputError("the table has no rows")
    if frame.shape[1] == 0:
        raise InputError("the table has no feature columns")
    names = column_names(frame)
    if isinstance(frame, np.ndarray) and frame.dtype.kind in "fiub":
        reading = ColumnReading(is_float32=True) if frame.dtype == np.float32 else None
        return tuple(Feature(name, read_as=reading) for name in names), np.asarray(widened(frame), np.float64)
    if isinstance(frame, pd.DataFrame) and set(frame.dtypes) == {np.dtype(np.float64)}:
        # Taking the columns of a wide table one by one is slow.
        features, matrix = [Feature(name, read_as=_USUAL) for name in names], frame.to_numpy().copy("F")
    else:
        features, matrix = _read_columns(frame, names, keep_order, labels)
        # Arrow would hold on to the copies of the text all through the search.
        pa.default_memory_pool().release_unused()
    return _as_remembered(frame, features), matrix


def derived_matrix(features: Sequence[Feature], raw: Floats) -> Floats:
    """The matrix of `learn_features`, with a column for each derived feature after its own."""
    derived = [column_of(features, at, raw.T) for at in range(raw.shape[1], len(features))]
    return np.vstack([raw.T, *derived]).T if derived else raw


def _read_columns(
    frame: Any, names: Sequence[Name], keep_order: bool, labels: Any
) -> tuple[list[Feature], Floats]:
    table = frame_table(frame, names, range(len(names)), typed=True)
    if not keep_order:
        table.declared = {at: column_type._replace(order=()) for at, column_type in table.declared.items()}
    store = ColumnStore(table, dict.fromkeys(range(len(names))), Reading())
    store.add(*table.batches())
    features, matrix = [], np.empty(frame.shape, order="F")
    for at, column in store.finish(_label_codes(labels, len(frame))).items():
        feature = replace(store.feature(at, column), name=names[at])
        features.append(replace(feature, doubt=feature.doubt and f"{feature.doubt[:-1]}{_IN_PYTHON}."))
        matrix[:, at] = _encoded(getattr(column, "codes", column))
    with _python_advice():
        if store.causes:
            raise all_causes(list(store.causes.values()))
    return features, matrix


def _label_codes(labels: Any, n_rows: int) -> NDArray[np.intp] | None:
    """None for labels that are not usable, which the caller reports."""
    try:
        return pd.factorize(np.asarray(labels).reshape(n_rows))[0]
    except (TypeError, ValueError):
        return None


def _as_remembered(frame: Any, features: list[Feature]) -> tuple[Feature, ...]:
    """The features as `read_table` read them, if the frame is from there and they are still of that kind."""
    attrs = getattr(frame, "attrs", {}).get(_ATTRS_KEY)
    if not attrs:
        return tuple(features)
    overrides, columns = Reading(**attrs["reading"]), json.loads(attrs.get("columns", "{}"))
    kept = None if overrides == Reading() else overrides
    for at, feature in enumerate(features):
        if (known := _remembered(frame, at, columns)) and known.read_as and known.kind == feature.kind:
            is_float32 = known.read_as.is_float32 or getattr(feature.read_as, "is_float32", False)
            feature = replace(
                feature, doubt=known.doubt, read_as=replace(known.read_as, is_float32=is_float32)
            )
        features[at] = replace(feature, reading=kept) if kept else feature
    return tuple(features)


def read_frame(
    features: Sequence[Feature], X: Any, wanted: Iterable[int], *, learns_levels: bool = False
) -> tuple[tuple[Feature, ...], int, dict[int, Floats]]:
    """The features with any levels that were learnt, the number of rows, and the wanted features' values."""
    frame, asked = as_frame(X), list(wanted)
    names, wanted = raw_names(features), raw_positions(features, asked)
    columns = list(getattr(frame, "columns", ()))
    positions = array_positions(names, columns)
    if isinstance(frame, np.ndarray):
        if frame.shape[1] != len(names):
            raise InputError(
                f"the table has {frame.shape[1]} columns, but the model was fitted on {len(names)}"
            )
        positions = list(range(len(names)))
    found = [positions[at] if positions else find_name(names[at], columns) for at in wanted]
    absent = [repr(names[index]) for index, position in zip(wanted, found, strict=True) if position is None]
    if absent:
        raise InputError(f"the table has no column {', '.join(absent)}, which the rules use")
    table = frame_table(
        frame, [names[at] for at in wanted], [at for at in found if at is not None], typed=False
    )
    read_as = json.loads(getattr(frame, "attrs", {}).get(_ATTRS_KEY, {}).get("columns", "{}"))
    for at, position in enumerate(found if read_as else ()):
        if (known := _remembered(frame, position or 0, read_as)) and (reading := known.read_as):
            # A column that was given the type number is taken as it is.
            own = features[wanted[at]].read_as or _USUAL
            table.units[at] = reading.unit or own.unit * reading.has_magnitudes
    with _python_advice():
        in_table = {index: at for at, index in enumerate(wanted)}
        reader = FeatureReader(table, features, in_table, Reading(), learns_levels)
        encoded = reader.read(next(table.batches()), asked)
    return reader.features(), len(frame), encoded


def array_positions(features: Sequence[Name], columns: Sequence[object]) -> list[int] | None:
    """The column of each feature of a model fitted on an array, whose names x0, x1, ... are boxopt's own.

    None if the model has real names, or the table uses the same ones.
    """
    names = [f"x{position}" for position in range(len(features) + 1)]
    if list(features) != names[:-1]:
        return None
    position_of = {str(column).lower(): position for position, column in enumerate(columns)}
    if "x0" not in position_of and all(name in position_of for name in names[1:]):
        return [position_of[name] for name in names[1:]]
    n_shared = sum(name in position_of for name in names[:-1])
    return list(range(len(columns))) if len(columns) == len(features) >= 2 * n_shared else None


@contextmanager
def _python_advice() -> Iterator[None]:
    """Messages name the command line's options, so tell a Python caller where to find those."""
    try:
        yield
    except InputError as error:
        if " --" not in str(error):
            raise
        raise InputError(f"{error}{_IN_PYTHON}") from None


def _encoded(values: NDArray[Any]) -> Floats:
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), np.nan, values.view(np.int64))
    if values.dtype.kind == "i":
        return np.where(values == MISSING_CODE, np.nan, np.where(values == UNSEEN_CODE, UNSEEN, values))
    return values


def usable_amounts(amount: Any, is_positive: Flags) -> Floats:
    """One for each row. A positive must have one of 0 or more; any other row that lacks one counts as 0."""
    if np.shape(amount) != is_positive.shape:
        raise InputError(
            f"the amount needs a column's name, or a number for each of the {len(is_positive)} rows"
        )
    column = pd.Series(amount)
    if column.dtype.kind in "mM":
        raise InputError("amounts must be numbers, not dates or durations")
    try:
        amounts = column.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"amounts must be numbers: {error}") from error
    if len(unusable := np.flatnonzero(is_positive & ~(np.isfinite(amounts) & (amounts >= 0)))):
        found = "none" if np.isnan(amounts[unusable[0]]) else f"{amounts[unusable[0]]:g}"
        raise InputError(
            f"each positive needs an amount of 0 or more, but row {unusable[0] + 1:,} has {found} "
            f"({len(unusable):,} in all); fill those in, or leave the rows out"
        )
    return np.where(np.isfinite(amounts), amounts, 0)
