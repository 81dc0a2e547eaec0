"""Reading Parquet files, with the optional pyarrow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from boxopt.data.encodings import OpenBytes
from boxopt.data.table import Batch, Cells, Table, batch_rows, unique_names
from boxopt.errors import BoxoptError, InputError

_BUFFER_BYTES = 1 << 16


def read_parquet(source: str, open_bytes: OpenBytes) -> Table:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise BoxoptError(f"{source} is a Parquet file, which needs pyarrow: pip install pyarrow") from error

    def damaged(error: Exception) -> InputError:
        return InputError(f"{source} is a damaged Parquet file: {' '.join(str(error).split())}")

    try:
        with open_bytes() as stream:
            file = pq.ParquetFile(stream)
            schema, n_rows = file.schema_arrow, file.metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from error
    # pandas stores its index after the columns, where it would be taken for the label.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    order = sorted(range(len(schema)), key=lambda position: schema.names[position] not in index)
    order = [position for position in order if not schema.names[position].startswith("__index_level_")]

    def batches() -> Iterator[Batch]:
        row = 1
        try:
            with open_bytes() as stream:
                file = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
                for batch in file.iter_batches(batch_rows(len(order)), use_threads=False):
                    yield Batch(range(row, row + len(batch)), [_cells(batch.column(at)) for at in order])
                    row += len(batch)
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from error

    notes: list[str] = []
    return Table(
        source,
        unique_names([schema.names[position] for position in order], notes),
        batches,
        notes,
        line_word="row",
        estimated_rows=n_rows,
        declared_text=frozenset(
            at for at, old in enumerate(order) if pa.types.is_dictionary(schema.types[old])
        ),
    )


def _cells(column: Any) -> Cells:
    import pyarrow as pa

    if pa.types.is_floating(column.type) or (pa.types.is_integer(column.type) and not column.null_count):
        return column.to_numpy(zero_copy_only=False)
    if pa.types.is_duration(column.type):
        return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
    if pa.types.is_timestamp(column.type) or pa.types.is_string(column.type):
        column = column.cast(pa.string())
    return np.array(["" if value is None else str(value) for value in column.to_pylist()], dtype=object)
