"""Tables in memory: pandas and Polars frames, and arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt.errors import InputError
from boxopt.features import NUMERIC_SHARE, Name, plain
from boxopt.tables.cells import is_iso_date, is_missing_value, is_padded_code, plain_number
from boxopt.tables.table import Batch, Cells, ColumnType, Table, override
from boxopt.tables.values import widened

Frame: TypeAlias = pd.DataFrame | NDArray[Any]

_NUMBER, _DATE, _TEXT = (ColumnType(kind, is_declared=True) for kind in ("number", "date", "category"))
_PYTHON_NUMBERS = ("empty", "integer", "floating", "mixed-integer-float", "decimal", "timedelta")


def as_frame(X: Any) -> Frame:
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "tocsr"):
        raise InputError("sparse matrices are not supported; pass X.toarray()")
    if hasattr(X, "get_columns"):
        # Polars' own to_pandas needs pyarrow.
        return pd.DataFrame({column.name: _from_polars(column) for column in X.get_columns()}, copy=False)
    if hasattr(X, "collect_schema"):
        raise InputError("X is a lazy frame; pass X.collect()")
    if hasattr(X, "columns") and hasattr(X, "to_pandas"):
        return X.to_pandas()
    try:
        array = np.asarray(unmasked(X))
    except ValueError as error:
        raise InputError("X must be a table whose rows all have the same length") from error
    if array.ndim != 2:
        raise InputError(f"X must be a table with rows and columns, not an array of shape {array.shape}")
    # NumPy turns a list that mixes text and numbers into text, NaN included.
    return np.asarray(X, dtype=object) if array.dtype.kind == "U" else array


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
        table.declared[at] = _column_type(titles[at], column, in_array=isinstance(frame, np.ndarray))
    return table


def _from_polars(column: Any) -> Any:
    kind = type(column.dtype).__name__
    if kind in ("Enum", "Categorical"):
        levels = column.dtype.categories.to_list() if kind == "Enum" else None
        return pd.Categorical(column.to_list(), levels, ordered=kind == "Enum")
    if kind == "String":
        return pd.array(column.to_list(), dtype=pd.StringDtype("python"))
    if kind in ("Date", "Datetime", "Duration") or column.dtype.is_float():
        return column.to_numpy()
    is_complete = (column.dtype.is_integer() or kind == "Boolean") and not column.null_count()
    return (
        column.to_numpy() if is_complete and kind != "Int128" else pd.Series(column.to_list(), dtype=object)
    )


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
        return widened(column.to_numpy())
    if dtype.kind == "f":
        return widened(column.to_numpy(dtype=getattr(dtype, "numpy_dtype", float), na_value=np.nan))
    if isinstance(dtype, pd.CategoricalDtype):
        return np.array([*dtype.categories, None], dtype=object)[column.cat.codes]
    if getattr(dtype, "storage", None) == "pyarrow" and dtype.kind in "OU" and dtype.type is str:
        # One object for each distinct text is far quicker to make, and then to hash.
        codes, texts = column.factorize()
        return np.array([*texts, None], dtype=object)[codes]
    cells = column.astype(object).to_numpy(copy=True)
    cells[column.isna().to_numpy()] = None
    if dtype.kind == "O" and not all(kind.__hash__ for kind in set(map(type, cells))):
        raise InputError(f"column {name!r} holds values that are neither text nor numbers")
    return cells


def _column_type(name: str, column: pd.Series, in_array: bool) -> ColumnType:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _TEXT._replace(order=tuple(map(plain, dtype.categories)) if dtype.ordered else ())
    if dtype.kind in "fiumMb":
        return {"M": _DATE, "b": _TEXT}.get(dtype.kind, _NUMBER)
    known = _cells(name, column)[column.notna().to_numpy()]
    held = pd.api.types.infer_dtype(known)
    if held in _PYTHON_NUMBERS:
        return _NUMBER
    if held in ("date", "datetime", "datetime64"):
        return _DATE
    if held == "boolean":
        return _TEXT
    # pandas holds as plain text whatever it could not parse, so that says less than a type that was chosen.
    is_chosen = getattr(dtype, "na_value", None) is pd.NA
    return _text_type(name, Counter(known.tolist()), is_chosen, held == "string" and not in_array)


def _text_type(name: str, counts: Counter[Any], is_chosen: bool, is_all_text: bool) -> ColumnType:
    filled = {cell: count for cell, count in counts.items() if not is_missing_value(str(cell).strip())}
    if filled and all(is_iso_date(str(cell).strip()) for cell in filled):
        return _DATE
    n_numbers = sum(count for cell, count in filled.items() if plain_number(cell) is not None)
    if not filled or n_numbers < NUMERIC_SHARE * sum(filled.values()):
        return _TEXT
    if any(is_padded_code(str(cell)) for cell in filled):
        return _TEXT
    # pandas would have parsed a column of nothing but numbers, so this one was made text on purpose.
    if is_chosen or (is_all_text and n_numbers == counts.total()):
        return _TEXT._replace(
            doubt="holds numbers as text, so they were read as levels; "
            f"if they are amounts, pass {override('--type', name, 'number')}"
        )
    return _NUMBER
