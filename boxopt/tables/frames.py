"""Tables in memory: pandas and Polars frames, and arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import NUMERIC_SHARE, Name, plain
from boxopt.tables.cells import (
    MISSING_VALUE,
    as_strings,
    is_missing_value,
    is_padded_code,
    is_typed,
    plain_number,
    plain_numbers,
    spread,
    without,
)
from boxopt.tables.table import Batch, Cells, ColumnType, Table, override

Frame: TypeAlias = pd.DataFrame | NDArray[Any]

_NUMBER, _DATE, _TEXT = (ColumnType(kind, is_declared=True) for kind in ("number", "date", "category"))
_SAMPLE_CELLS = 1000
_PYTHON_NUMBERS = ("empty", "integer", "floating", "mixed-integer-float", "decimal", "timedelta")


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
        is_float32 = is_typed(cells) and cells.dtype == np.float32
        return {"M": _DATE, "b": _TEXT}.get(dtype.kind, _NUMBER._replace(is_float32=is_float32))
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
