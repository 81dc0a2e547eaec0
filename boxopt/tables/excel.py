"""Reading Excel and OpenDocument workbooks.

calamine holds a sheet as one dense grid with its own copy of each text, and aborts the interpreter if that
does not fit. A small file can ask for any size, so it is read in a child process whose memory is watched.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import dropwhile, islice
from typing import Any

from boxopt.errors import InputError
from boxopt.features import Name, find_name
from boxopt.runtime.processes import ChildProcess
from boxopt.runtime.text import counted
from boxopt.tables import sheet_process
from boxopt.tables.body import Chunk
from boxopt.tables.cells import any_number
from boxopt.tables.layout import find_table
from boxopt.tables.table import FileStyle, Table, batch_rows, listed, quoted

MAX_UNPACKED_BYTES = 4_000_000_000
# A workbook may take this much memory, and more in proportion to its size.
MEMORY_BYTES, _MEMORY_PER_BYTE = 1_000_000_000, 100
_POLL_SECONDS = 0.02
_ADVICE = (
    "delete any stray cell far from the table (Ctrl+End finds it) and any column of long text, "
    "or save the table as CSV"
)


def read_workbook(source: str, content: bytes, style: FileStyle, expected: Sequence[Name]) -> Table:
    if content.startswith(b"PK") and any(
        entry.file_size > MAX_UNPACKED_BYTES for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()
    ):
        raise InputError(
            f"{source} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes; save the table as CSV"
        )
    limit = MEMORY_BYTES + _MEMORY_PER_BYTE * len(content)
    with closing(ChildProcess(sheet_process.__name__, {}, is_quiet=True)) as child:
        is_visible = _ask(source, child, content, limit)
        sheet = _ask(source, child, _candidates(source, is_visible, style.sheet), limit)
    if sheet is None:
        raise InputError(
            f"{source} is empty" if style.sheet is None else f"sheet {style.sheet!r} of {source} is empty"
        )

    def read_chunks(first_line: int, width: int, _: object) -> Iterator[Chunk]:
        rows = dropwhile(lambda row: row[0] < first_line, sheet.rows)
        while chunk := list(islice(rows, batch_rows(width))):
            yield Chunk(chunk)

    table = find_table(source, lambda: iter(sheet.rows), read_chunks, style, expected)
    shown = {at - table.first_column: any_number(one) for at, one in sheet.ones.items()}
    table.units = {at: number.unit for at, number in shown.items() if number and number.unit}
    if sheet.n_merged:
        table.note("Cells that are merged down several rows gave their value to each of those rows.")
    if strays := sheet.strays:
        table.note(
            f"Skipped {counted(len(strays), 'cell')} far right of the table, from {quoted(strays[0])}."
        )
    if sheet.others:
        table.notes.insert(0, f"Read sheet {sheet.name!r}; --sheet chooses another ({listed(sheet.others)}).")
    return table


def _ask(source: str, child: ChildProcess, question: object, limit: int) -> Any:
    child.send(question)
    with suppress(EOFError):
        while child.memory() <= limit:
            with suppress(TimeoutError):
                answer = child.receive(_POLL_SECONDS)
                if isinstance(answer, sheet_process.Failure):
                    raise InputError(_explained(source, answer))
                return answer
    raise InputError(
        f"{source} needs more memory than there is, or than its limit of {limit / 1e9:.1f} GB; {_ADVICE}"
    )


def _explained(source: str, failure: sheet_process.Failure) -> str:
    if failure.kind == "PasswordError":
        return f"{source} is protected by a password; save a copy without one"
    if failure.kind == "OverflowError":
        return f"{source} has a number that is too large for its cell's time format; format it as a number"
    if failure.kind == "MemoryError":
        return f"{source} needs more memory than there is; {_ADVICE}"
    if "cell limit" in failure.message.lower():
        return f"a sheet of {source} spans more cells than the limit of 100,000,000; {_ADVICE}"
    return f"{source} is damaged or is not a workbook: {failure.message}"


def _candidates(source: str, is_visible: dict[str, bool], wanted: str | None) -> list[str]:
    names = list(is_visible)
    if wanted is None:
        return [name for name in names if is_visible[name]] or names
    position = find_name(wanted, names)
    if position is None:
        position = find_name(wanted, range(1, len(names) + 1))
    if position is None:
        raise InputError(f"{source} has no sheet {wanted!r}; it has {listed(names)}")
    return [names[position]]
