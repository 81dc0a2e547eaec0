"""Reading Excel and OpenDocument workbooks.

calamine holds a sheet as one dense grid with its own copy of each text, and aborts the interpreter if that
does not fit. A small file can ask for any size, so it is read in a child process whose memory is watched.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress

from boxopt.errors import InputError
from boxopt.features import Name
from boxopt.runtime.processes import ChildProcess
from boxopt.runtime.text import counted
from boxopt.tables import sheet_process
from boxopt.tables.cells import any_number
from boxopt.tables.layout import Chunk, find_body
from boxopt.tables.table import FileStyle, Table, batch_rows, listed, quoted

# A workbook may take this much memory, and more in proportion to its size.
MEMORY_BYTES, _MEMORY_PER_BYTE = 1_000_000_000, 100
_POLL_SECONDS = 0.02


def read_workbook(table: Table, content: bytes, style: FileStyle, expected: Sequence[Name]) -> None:
    sheet = _read_in_child(table.source, content, style.sheet)
    if sheet.others:
        table.note(f"Read sheet {sheet.name!r}; --sheet chooses another ({listed(sheet.others)}).")
    table.line_word = "row"
    body = find_body(table, lambda: iter(sheet.rows), style, expected)
    rows, size = [row for row in sheet.rows if row[0] >= body.first_line], batch_rows(body.usual_width)
    table.batches = lambda: body.batches(Chunk(rows[at : at + size]) for at in range(0, len(rows), size))
    shown = {at - body.left: any_number(one) for at, one in sheet.ones.items()}
    table.units = {at: number.unit for at, number in shown.items() if number and number.unit}
    if sheet.n_merged:
        table.note("Cells that are merged down several rows gave their value to each of those rows.")
    if strays := sheet.strays:
        table.note(
            f"Skipped {counted(len(strays), 'cell')} far right of the table, from {quoted(strays[0])}."
        )


def _read_in_child(source: str, content: bytes, wanted: str | None) -> sheet_process.Sheet:
    limit = MEMORY_BYTES + _MEMORY_PER_BYTE * len(content)
    with closing(ChildProcess(sheet_process.__name__, {}, is_quiet=True)) as child, suppress(EOFError):
        child.send((content, wanted))
        while child.memory() <= limit:
            with suppress(TimeoutError):
                if isinstance(answer := child.receive(_POLL_SECONDS), str):
                    raise InputError(f"{source} {answer}")
                return answer
    raise InputError(
        f"{source} needs more memory than there is, or than its limit of {limit / 1e9:.1f} GB; "
        + sheet_process.ADVICE
    )
