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
from boxopt.features import ColumnReading, Kind, plain
from boxopt.tables.cells import is_iso_date, widened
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
_SAMPLE_ROWS = 100


def read_parquet(table: Table, open_bytes: OpenBytes) -> None:
    @contextmanager
    def opened(**options: Any) -> Iterator[Any]:
        try:
            with open_bytes() as stream:
                # Spark's timestamps overflow in nanoseconds, which is pyarrow's default for them.
                yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", **options)
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, TypeError, ValueError, OverflowError) as error:
            problem = "is a damaged Parquet file, or holds a value that boxopt cannot read"
            raise InputError(f"{table.source} {problem}: {' '.join(str(error).split())}") from error

    with opened() as file:
        schema, metadata = file.schema_arrow, file.metadata
        from_pandas, names = schema.pandas_metadata or {}, schema.names
        # Parquet itself keeps only text as a category. Arrow and pandas note the types that were written.
        noted = (metadata.metadata or {}).get(b"ARROW:schema")
        written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(noted))) if noted else schema
        entries = {entry.get("field_name"): entry for entry in from_pandas.get("columns", [])}
        # Periods and intervals are kept as the numbers that pandas codes them by.
        extensions = {
            name: pd.api.types.pandas_dtype(entry["numpy_type"])
            for name, entry in entries.items()
            if str(entry.get("numpy_type")).startswith(("period[", "interval["))
        }
    check_width(table.source, len(schema))
    coded = {field.name: field.type.ordered for field in written if types.is_dictionary(field.type)}
    categorical = {name for name, entry in entries.items() if entry.get("pandas_type") == "categorical"}
    # pandas stores its index after the columns, where it would be taken for the label.
    order = sorted(range(len(schema)), key=lambda at: names[at] not in from_pandas.get("index_columns", []))
    if not (order := [at for at in order if not names[at].startswith("__index_level_")]):
        raise InputError(f"{table.source} is empty")
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    # A long text that is stored once must not be copied for each row.
    chunks = [group.column(at) for group in groups[:1] for at in range(group.num_columns)]
    texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    shared = [chunk.path_in_schema for chunk in texts if chunk.has_dictionary_page]
    size = batch_rows(len(order), row_bytes)

    def batches(n_rows: int = size) -> Iterator[Batch]:
        lines = range(1, 1)
        with opened(buffer_size=_BUFFER_BYTES, pre_buffer=False, read_dictionary=shared) as file:
            for batch in file.iter_batches(n_rows, use_threads=False):
                lines = range(lines.stop, lines.stop + len(batch))
                columns = [_cells(batch.column(at), extensions.get(names[at])) for at in order]
                step = max(1, BATCH_BYTES // max(sum(map(_longest_shared_text, batch.columns)), 1))
                for start in range(0, len(batch), step):
                    yield Batch(lines[start : start + step], [each[start : start + step] for each in columns])

    table.names = unique_names([names[at] for at in order], table.note)
    table.batches, table.line_word, table.estimated_rows = batches, "row", metadata.num_rows
    first = next(batches(min(size, _SAMPLE_ROWS)), None)
    for at, field in enumerate(map(schema.field, order)):
        name, stored = table.names[at], field.type
        is_coded = field.name in coded or field.name in categorical or field.name in extensions
        kind, levels, doubt = "category" if is_coded else _kind(stored), list[Any](), ""
        if getattr(stored, "ordered", False) and first:
            with opened() as file:
                column = next(file.iter_batches(size, columns=[field.name]))[0]
            levels = list(filter(None, _cells(column.dictionary)))
        elif coded.get(field.name) and (types.is_integer(stored) or types.is_floating(stored)):
            with opened() as file:
                levels = _cells(pc.unique(file.read([field.name])[0]).drop_null().sort()).tolist()
            doubt = (
                "has ordered levels, but Parquet keeps no order of numbers, so they were taken to "
                f"rise; if they do not, pass {override('--type', name, 'text')}"
            )
        elif kind == "category" and first and _are_dates(first.columns[at]):
            doubt = f"is stored as text; for rules with dates, pass {override('--type', name, 'date')}"
        reading = ColumnReading(is_float32=stored == pa.float32())
        table.declared[at] = ColumnType(
            kind, is_declared=True, order=tuple(levels), doubt=doubt, reading=reading
        )
        if getattr(stored, "tz", None) not in (None, "UTC", "+00:00"):
            table.note(utc_note(name))
        if types.is_time(stored):
            table.times_of_day |= {at}
            table.note(f"Times of day in {name!r} count as durations since midnight.")


def _kind(stored: Any) -> Kind:
    if types.is_timestamp(stored) or types.is_date(stored):
        return "date"
    is_number = types.is_primitive(stored) or types.is_decimal(stored) or types.is_null(stored)
    return "number" if is_number and not types.is_boolean(stored) else "category"


def _are_dates(cells: Cells) -> bool:
    filled = list(filter(None, cells))
    return bool(filled) and all(isinstance(cell, str) and is_iso_date(cell) for cell in filled)


def _longest_shared_text(column: Any) -> int:
    if not types.is_dictionary(column.type):
        return 0
    return pc.max(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0


def _cells(column: Any, pandas_type: Any = None) -> Cells:
    stored = column.type
    if pandas_type:
        values = pandas_type.__from_arrow__(column)
        return np.where(values.isna(), "", list(map(str, values))).astype(object)
    if types.is_dictionary(stored):
        used, codes = np.unique(column.indices.cast(pa.int64()).fill_null(-1).to_numpy(), return_inverse=True)
        return _cells(column.dictionary.take(pa.array(used, mask=used < 0)))[codes]
    if getattr(stored, "tz", None):
        # Dropping the zone leaves UTC, and needs no database of zones, which Windows lacks.
        moments = column.cast(pa.timestamp(stored.unit)).to_numpy(zero_copy_only=False)
        return np.where(np.isnat(moments), "", np.datetime_as_string(moments, timezone="UTC")).astype(object)
    if types.is_time(stored):
        column = column.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
    is_complete_integer = types.is_integer(stored) and not column.null_count
    if is_complete_integer or types.is_floating(stored) or types.is_temporal(stored):
        return widened(column.to_numpy(zero_copy_only=False))
    cells = [cell if cell is None or type(cell) is int else str(plain(cell)) for cell in column.to_pylist()]
    return np.array(cells, dtype=object)
