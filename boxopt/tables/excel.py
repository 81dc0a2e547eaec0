"""Reading Excel and OpenDocument workbooks."""

from __future__ import annotations

import datetime as dt
import io
import zipfile
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

from boxopt.errors import InputError
from boxopt.features import Name, find_name
from boxopt.runtime.text import counted
from boxopt.tables.layout import Row, find_table
from boxopt.tables.table import FileStyle, Table, listed, quoted
from boxopt.tables.workbook_size import (
    STRAY_ADVICE,
    Merges,
    check_open_document,
    check_sheets,
    check_unpacked_size,
    check_xls,
)

# A sheet this much smaller than the largest holds notes, not the data.
_SIDE_SHEET_SHARE = 0.2
# A few cells beyond this many empty columns are not part of the table.
_STRAY_GAP = 10
_MAX_STRAYS = 10


def read_workbook(source: str, stream: IO[bytes], style: FileStyle, expected: Sequence[Name]) -> Table:
    content = stream.read()
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    merges: Merges = {}
    try:
        if archive:
            check_unpacked_size(source, archive)
            merges = check_open_document(source, archive)
        else:
            check_xls(source, content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = _candidates(source, workbook, style.sheet)
        if archive:
            merges |= check_sheets(source, archive, names)
        # Calamine refuses to look for merged cells in an OpenDocument file.
        has_merges = not (archive and "content.xml" in archive.namelist())
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    except PasswordError as error:
        raise InputError(f"{source} is protected by a password; save a copy without one") from error
    except InputError:
        raise
    # zipfile raises the last two if its directory is damaged.
    except (CalamineError, ParseError, NotImplementedError, ValueError) as error:
        if "cell limit" in str(error).lower():
            raise InputError(
                f"a sheet of {source} spans more cells than the limit of 100,000,000; {STRAY_ADVICE}"
            ) from error
        raise InputError(f"{source} is damaged or is not a workbook: {error}") from error
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(
            f"{source} is empty" if style.sheet is None else f"sheet {style.sheet!r} of {source} is empty"
        )
    largest = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if sheet.height * sheet.width >= _SIDE_SHEET_SHARE * largest)
    first_line = (sheet.start or (0, 0))[0] + 1
    try:
        cells = sheet.to_python(skip_empty_area=True)
    except OverflowError as error:
        raise InputError(
            f"sheet {sheet.name!r} of {source} has a number that is too large for its cell's time format; "
            "format it as a number"
        ) from error
    merged = (has_merges and sheet.merged_cell_ranges) or merges.get(sheet.name, [])
    n_merged = _fill_merged(cells, sheet.start or (0, 0), merged)
    rows, strays = _without_strays(cells, first_line)
    table = find_table(source, lambda: iter(rows), style, expected)
    if n_merged:
        table.note("Cells that are merged down several rows gave their value to each of those rows.")
    if strays:
        table.note(
            f"Skipped {counted(len(strays), 'cell')} far right of the table, from {quoted(strays[0])}."
        )
    if len(sheets) > 1:
        others = [other.name for other in sheets if other is not sheet]
        table.notes.insert(0, f"Read sheet {sheet.name!r}; --sheet chooses another ({listed(others)}).")
    return table


def _fill_merged(cells: list[list[Any]], start: tuple[int, int], merged: list[Any]) -> int:
    """Copy each merged cell down its rows, and count them. One merged across is a title or a heading."""
    top, left = start
    n_merged = 0
    for (first, column), (last, _) in merged:
        rows, at = cells[first - top : last - top + 1], column - left
        if first >= top and len(rows) > 1 and 0 <= at < len(rows[0]) and rows[0][at] != "":
            n_merged += 1
            for row in rows[1:]:
                row[at] = rows[0][at]
    return n_merged


def _without_strays(sheet: list[list[Any]], first_line: int) -> tuple[list[Row], list[Any]]:
    """The rows up to the table's right edge, and the few cells that lie far beyond it."""
    width = len(sheet[0])
    filled = [row for row in sheet if row.count("") < width]
    if width > _STRAY_GAP:
        fills = Counter(at for row in filled for at, cell in enumerate(row) if cell != "")
        few = min(_MAX_STRAYS, len(filled) // 2)
        gaps = (last + 1 for last, after in pairwise(sorted(fills)) if after - last > _STRAY_GAP)
        width = next((edge for edge in gaps if sum(fills[at] for at in fills if at >= edge) <= few), width)
    strays = [cell for row in filled for cell in row[width:] if cell != ""]
    blank = [""] * width
    # In a table of one column, an empty cell is a missing value rather than a blank row.
    rows = ((line, row[:width]) for line, row in enumerate(sheet, start=first_line))
    return [(line, list(map(_cell, row))) for line, row in rows if row != blank or width == 1], strays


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


def _cell(value: Any) -> str | float | dt.timedelta:
    """Numbers and durations stay so, as no decimal mark applies. The rest becomes text, as in a CSV."""
    if isinstance(value, bool):
        return str(value).upper()
    return value if isinstance(value, str | float | int | dt.timedelta) else str(value)
