"""Whole columns of cells: as Arrow text, as plain numbers, and as their distinct values."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxopt.features import Flags, Floats
from boxopt.tables.cells import as_text, plain_number
from boxopt.tables.table import Cells

MAX_EXACT_INTEGER = 2.0**53
_TO_FLOAT = pc.CastOptions.safe(pa.float64())
_PROBED_CELLS = 100
_CHUNK_CELLS = 1 << 16


def is_typed(cells: Cells, kinds: str = "fiubmM") -> bool:
    """Whether this is an array of numbers, dates or durations, with one of NumPy's `kinds`."""
    return isinstance(cells, np.ndarray) and cells.dtype.kind in kinds


def as_strings(cells: Cells) -> pa.Array:
    """Each cell as a text file would hold it."""
    if (text := _only_text(cells)) is not None:
        return text
    codes, distinct = factorize(cells)
    return _strings(map(as_text, distinct)).take(codes)


def text_and_numbers(cells: Cells) -> tuple[pa.Array | None, Floats | None]:
    """The cells that are text, and those that are typed numbers or durations, if there are any of each."""
    if is_typed(cells, "m"):
        return None, cells / np.timedelta64(1, "s")
    if is_typed(cells, "fiub"):
        return None, np.asarray(widened(cells), dtype=np.float64)
    if (text := _only_text(cells)) is not None:
        return text, None
    codes, distinct = factorize(cells)
    numbers = np.array(list(map(_typed_number, distinct)))
    texts = ("" if is_number else as_text(cell) for cell, is_number in zip(distinct, ~np.isnan(numbers)))  # noqa: B905
    return _strings(texts).take(codes), numbers[codes]


def factorize(cells: Cells) -> tuple[NDArray[np.integer], list[Any]]:
    """A code for each cell, and the distinct cells in order of appearance."""
    if not isinstance(cells, np.ndarray):
        coded = as_strings(cells).dictionary_encode(null_encoding="encode")
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()
    if cells.dtype != object:
        codes, values = pd.factorize(widened(cells), use_na_sentinel=False)
        return codes, list(pd.Index(values)) if cells.dtype.kind in "mM" else values.tolist()
    # pandas' own hashing of text stops at a NUL character.
    items = cells.tolist()
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(items))}
    return np.fromiter(map(code_of.__getitem__, items), dtype=np.intp, count=len(items)), list(code_of)


def cell_at(cells: Cells, row: int) -> object:
    return factorize(cells[row : row + 1])[1][0]


def spread(cells: Cells, count: int) -> Any:
    """About `count` cells from all over a column, because its first rows are often alike."""
    return cells if len(cells) < 2 * count else cells.take(np.arange(0, len(cells), len(cells) // count))


def without(text: pa.Array, markers: frozenset[str]) -> pa.Array:
    """The text trimmed, and null where it is one of the `markers`."""
    text = pc.ascii_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, _as_array(markers)), pa.scalar(None, text.type), text)


def marks_in(text: pa.Array) -> str:
    """Which of a point and a comma occur."""
    written = _bytes_of(text)[1]
    return "".join(mark for mark in ".," if mark.encode() in written)


def plain_numbers(text: pa.Array, mark: str = ".") -> Floats | None:
    """The numbers, if each cell is null or digits with this decimal mark. Arrow rounds as float() does."""
    if mark != "." and marks_in(text) not in ("", mark):
        return None
    text = pc.replace_substring(text, ",", ".") if mark == "," else text
    try:
        # A cast that fails still goes through every cell, and slowly.
        if len(text) > 10 * _PROBED_CELLS:
            pc.call_function("cast", [text[:_PROBED_CELLS]], _TO_FLOAT)
        return pc.call_function("cast", [text], _TO_FLOAT).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def is_filled(text: pa.Array) -> Flags:
    return text.is_valid().to_numpy(zero_copy_only=False)


def spelling_hashes(cells: Cells, values: Floats) -> NDArray[np.uint16]:
    """A number for each cell that tells the spellings of one value apart, at little cost."""
    if is_typed(cells):
        return cells.astype(np.uint16) if is_typed(cells, "iu") else np.zeros(len(cells), np.uint16)
    text = as_strings(cells)
    offsets, written = _bytes_of(text)
    last_bytes = np.frombuffer(b"\0" + written, np.uint8)[offsets[1:]]
    hashes: NDArray[Any] = (offsets[1:] - offsets[:-1]).astype(np.uint16) << 8 | last_bytes
    if (is_long := np.abs(values) >= MAX_EXACT_INTEGER).any():
        hashes[is_long] = pd.util.hash_array(text.filter(is_long).to_numpy(zero_copy_only=False))
    return hashes


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Short floats as the decimals that they print as, so that a float32 0.7 is the 0.7 of a text file."""
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return values
    wide = np.empty(values.size)
    for start in range(0, values.size, _CHUNK_CELLS):
        part = values.flat[start : start + _CHUNK_CELLS]
        text = pa.array(part if part.dtype == np.float32 else part.astype(str)).cast(pa.string())
        wide[start : start + _CHUNK_CELLS] = text.cast(pa.float64())
    return wide.reshape(values.shape)


def _only_text(cells: Cells) -> pa.Array | None:
    if not isinstance(cells, np.ndarray):
        if not isinstance(cells, pa.ChunkedArray):
            return cells
        # Combining copies even a single chunk.
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    with suppress(pa.ArrowException, UnicodeError, OverflowError):
        return pa.array(cells, pa.large_string(), from_pandas=True) if cells.dtype == object else None
    return None


def _strings(texts: Iterable[str]) -> pa.Array:
    return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())


def _typed_number(cell: object) -> float:
    if isinstance(cell, dt.timedelta):
        return cell.total_seconds()
    if isinstance(cell, str | bytes):
        return math.nan
    number = plain_number(str(cell) if isinstance(cell, np.floating) else cell)
    return math.nan if number is None else number


@lru_cache(maxsize=16)
def _as_array(markers: frozenset[str]) -> pa.Array:
    return pa.array(list(markers), pa.string(), from_pandas=False)


def _bytes_of(text: pa.Array) -> tuple[NDArray[Any], bytes]:
    """Where each cell starts and the last one ends, and the bytes. Arrow's calls are slow on a wide table."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int64 if pa.types.is_large_string(text.type) else np.int32)
    starts = starts[text.offset : text.offset + len(text) + 1]
    return starts - starts[0], bytes(memoryview(data or b"")[starts[0] : starts[-1]])
