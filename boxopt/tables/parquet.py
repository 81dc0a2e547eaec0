"""Reading Parquet files."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from boxopt.errors import InputError
from boxopt.features import Kind, plain
from boxopt.tables.cells import is_iso_date
from boxopt.tables.columns import widened
from boxopt.tables.table import (
    BATCH_BYTES,
    Batch,
    Cells,
    ColumnType,
    OpenBytes,
    Table,
    batch_rows,
    check_width,
    override,
    unique_names,
)
from boxopt.tables.values import utc_note

_BUFFER_BYTES = 1 << 16


def read_parquet(source: str, open_bytes: OpenBytes) -> Table:
    @contextmanager
    def opened(**options: Any) -> Iterator[Any]:
        try:
            with open_bytes() as stream:
                # Spark's timestamps overflow in nanoseconds, which is pyarrow's default for them.
                yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", **options)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            if isinstance(error, MemoryError):
                raise
            raise InputError(f"{source} is a damaged Parquet file: {' '.join(str(error).split())}") from error

    with opened() as file:
        schema, metadata = file.schema_arrow, file.metadata
        from_pandas, names = schema.pandas_metadata or {}, schema.names
        # Parquet itself keeps only text as a category. Arrow notes the types that were written.
        noted = (metadata.metadata or {}).get(b"ARROW:schema")
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted))) if noted else schema
    check_width(source, len(schema))
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    # pandas stores its index after the columns, where it would be taken for the label.
    index = from_pandas.get("index_columns", [])
    order = sorted(range(len(schema)), key=lambda position: names[position] not in index)
    order = [position for position in order if not names[position].startswith("__index_level_")]
    coded = {field.name for field in written if types.is_dictionary(field.type)}
    ordered = {field.name for field in written if getattr(field.type, "ordered", False)}
    for entry in from_pandas.get("columns", []):
        if entry.get("pandas_type") == "categorical":
            coded.add(entry.get("field_name"))
    # Parquet keeps periods and intervals as the numbers that pandas codes them by.
    extensions = {
        at: _pandas_type(source, stored)
        for entry in from_pandas.get("columns", [])
        if (stored := str(entry.get("numpy_type"))).startswith(("period[", "interval["))
        for at in schema.get_all_field_indices(str(entry.get("field_name")))
    }
    coded |= {names[at] for at in extensions}

    def column(batch: Any, at: int) -> Any:
        if at not in extensions:
            return batch.column(at)
        values = extensions[at].__from_arrow__(batch.column(at))
        return pa.array(list(map(str, values)), pa.string(), mask=values.isna())

    # A long text that is stored once must not be copied for each row.
    chunks = [group.column(at) for group in groups[:1] for at in range(group.num_columns)]
    shared = [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY"
    ]
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)

    def arrow_batches() -> Iterator[Any]:
        with opened(buffer_size=_BUFFER_BYTES, pre_buffer=False, read_dictionary=shared) as file:
            yield from file.iter_batches(batch_rows(len(order), row_bytes), use_threads=False)

    def batches() -> Iterator[Batch]:
        row = 1
        for batch in arrow_batches():
            try:
                columns, longest = zip(*(_cells(column(batch, at)) for at in order), strict=True)
            except (pa.ArrowException, ValueError, OverflowError) as error:
                raise InputError(f"{source} holds a value that boxopt cannot read: {error}") from error
            step = max(1, BATCH_BYTES // max(sum(longest), 1))
            for start in range(0, len(batch), step):
                lines = range(row, row + len(batch))[start : start + step]
                yield Batch(lines, [cells[start : start + step] for cells in columns])
            row += len(batch)

    notes: list[str] = []
    table = Table(
        source,
        unique_names([names[position] for position in order], notes),
        batches,
        notes,
        line_word="row",
        estimated_rows=metadata.num_rows,
    )
    if not order:
        raise InputError(f"{source} is empty")
    first = next(arrow_batches(), None)
    for at, old in enumerate(order):
        stored = schema.field(old).type
        table.declared[at] = ColumnType(
            "category" if names[old] in coded else _kind(stored),
            is_declared=True,
            is_float32=stored == pa.float32(),
        )
        if getattr(stored, "tz", None) not in (None, "UTC", "+00:00"):
            table.note(utc_note(table.names[at]))
        if first is not None and table.declared[at].kind == "category":
            table.declared[at] = _text_type(table.names[at], column(first, old), stored)
        if names[old] in ordered and (types.is_integer(stored) or types.is_floating(stored)):
            with opened() as file:
                levels = pc.unique(file.read([names[old]]).column(0)).drop_null().sort()
            table.declared[at] = table.declared[at]._replace(
                order=tuple(_cells(levels)[0].tolist()),
                doubt="has ordered levels, but Parquet keeps no order of numbers, so they were taken to "
                f"rise; if they do not, pass {override('--type', table.names[at], 'text')}",
            )
        if types.is_time(stored):
            table.times_of_day |= {at}
            table.note(f"Times of day in {table.names[at]!r} count as durations since midnight.")
    return table


def _pandas_type(source: str, name: str) -> Any:
    try:
        return pd.api.types.pandas_dtype(name)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} has a column of type {name}, which this pandas cannot read") from error


def _kind(stored: Any) -> Kind:
    if types.is_timestamp(stored) or types.is_date(stored):
        return "date"
    tests = (
        types.is_integer,
        types.is_floating,
        types.is_decimal,
        types.is_duration,
        types.is_time,
        types.is_null,
    )
    return "number" if any(test(stored) for test in tests) else "category"


def _text_type(name: str, column: Any, stored: Any) -> ColumnType:
    text = ColumnType("category", is_declared=True)
    if getattr(stored, "ordered", False) and hasattr(column, "dictionary"):
        return text._replace(order=tuple(filter(None, _cells(column.dictionary)[0])))
    cells = list(filter(None, _cells(column[:100])[0]))
    if cells and all(isinstance(cell, str) and is_iso_date(cell) for cell in cells):
        return text._replace(
            doubt=f"is stored as text; for rules with dates, pass {override('--type', name, 'date')}"
        )
    return text


def _cells(column: Any) -> tuple[Cells, int]:
    """The cells, and the length of the longest text among them."""
    stored = column.type
    if types.is_dictionary(stored):
        used, codes = np.unique(column.indices.cast(pa.int64()).fill_null(-1).to_numpy(), return_inverse=True)
        distinct, longest = _cells(column.dictionary.take(pa.array(used, mask=used < 0)))
        return distinct[codes], longest
    if getattr(stored, "tz", None):
        # Dropping the zone leaves UTC, and needs no database of zones, which Windows lacks.
        moments = column.cast(pa.timestamp(stored.unit)).to_numpy(zero_copy_only=False)
        return np.where(np.isnat(moments), "", np.datetime_as_string(moments, timezone="UTC")).astype(
            object
        ), 0
    if types.is_time(stored):
        column = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        return column.to_numpy(zero_copy_only=False), 0
    is_complete_integer = types.is_integer(stored) and not column.null_count
    if (
        is_complete_integer
        or types.is_floating(stored)
        or types.is_duration(stored)
        or _kind(stored) == "date"
    ):
        return widened(column.to_numpy(zero_copy_only=False)), 0
    cells = [_cell(value) for value in column.to_pylist()]
    return np.array(cells, dtype=object), max(
        (len(cell) for cell in cells if isinstance(cell, str)), default=0
    )


def _cell(value: object) -> object:
    return value if value is None or type(value) is int else str(plain(value))
