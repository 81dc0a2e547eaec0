"""Excel and OpenDocument workbooks."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

from boxopt.data.body import Row
from boxopt.data.layout import find_table
from boxopt.data.style import FileStyle
from boxopt.data.table import Table, listed
from boxopt.errors import InputError
from boxopt.features import Name, find_name

# A sheet this much smaller than the largest holds notes, not the data.
_SIDE_SHEET_SHARE = 0.2


def read_workbook(source: str, stream: IO[bytes], style: FileStyle, expected: Sequence[Name]) -> Table:
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        sheets = [workbook.get_sheet_by_name(name) for name in _candidates(source, workbook, style.sheet)]
    except PasswordError as error:
        raise InputError(f"{source} is protected by a password; save a copy without one") from error
    except CalamineError as error:
        raise InputError(f"{source} is damaged or is not a workbook: {error}") from error
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(
            f"{source} is empty" if style.sheet is None else f"sheet {style.sheet!r} of {source} is empty"
        )
    largest = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if sheet.height * sheet.width >= _SIDE_SHEET_SHARE * largest)
    first_line = (sheet.start or (0, 0))[0] + 1
    rows = [[_cell(value) for value in row] for row in sheet.to_python(skip_empty_area=True)]

    def read_rows() -> Iterator[Row]:
        return enumerate(rows, start=first_line)

    table = find_table(source, read_rows, style.header, expected, "row")
    if len(sheets) > 1:
        others = [other.name for other in sheets if other is not sheet]
        table.notes.insert(0, f"Read sheet {sheet.name!r}; --sheet chooses another ({listed(others)}).")
    return table


def _candidates(source: str, workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    names = workbook.sheet_names
    if wanted is None:
        visible = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
        ]
        return visible or names
    position = find_name(wanted, names)
    if position is None:
        position = find_name(wanted, range(1, len(names) + 1))
    if position is None:
        raise InputError(f"{source} has no sheet {wanted!r}; it has {listed(names)}")
    return [names[position]]


def _cell(value: Any) -> str | float:
    """Numbers stay numbers, since no decimal mark applies to them. The rest becomes text, as in a CSV."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    return value if isinstance(value, str | float | int) else str(value)
