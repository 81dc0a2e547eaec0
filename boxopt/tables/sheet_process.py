"""The child process that reads a workbook. It imports little, so that it starts quickly."""

from __future__ import annotations

import datetime as dt
import io
import zipfile
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from boxopt.runtime.processes import Channel

# A sheet this much smaller than the largest holds notes, not the data.
_SIDE_SHEET_SHARE = 0.2
# A few cells beyond this many empty columns are not part of the table.
_STRAY_GAP = 10
_MAX_STRAYS = 10
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Sheet(NamedTuple):
    name: str
    others: list[str]
    rows: list[tuple[int, list[Any]]]
    strays: list[Any]
    n_merged: int


class Failure(NamedTuple):
    """calamine's errors cannot be pickled."""

    kind: str
    message: str


def main(channel: Channel) -> None:
    """Answer a workbook with its sheets' names, and the names to choose from with a `Sheet` or None."""
    try:
        content = channel.receive()
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        channel.send(
            {each.name: each.visible == SheetVisibleEnum.Visible for each in workbook.sheets_metadata}
        )
        channel.send(_read_sheet(workbook, content, channel.receive()))
    # A panic in Rust is no `Exception`.
    except BaseException as error:
        channel.send(Failure(type(error).__name__, str(error)))


def _read_sheet(workbook: CalamineWorkbook, content: bytes, names: list[str]) -> Sheet | None:
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    document = archive if archive and "content.xml" in archive.namelist() else None
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=not document) for name in names]
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        return None
    largest = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if sheet.height * sheet.width >= _SIDE_SHEET_SHARE * largest)
    cells, start = sheet.to_python(skip_empty_area=True), sheet.start or (0, 0)
    merged = _open_document_merges(document, sheet.name) if document else sheet.merged_cell_ranges
    n_merged = _fill_merged(cells, start, merged)
    others = [other.name for other in sheets if other is not sheet]
    return Sheet(sheet.name, others, *_without_strays(cells, start[0] + 1), n_merged)


def _open_document_merges(archive: zipfile.ZipFile, name: str) -> list[Any]:
    """calamine reports the merged cells of every format but this one."""

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    merged: list[Any] = []
    row = 0
    for _, element in ElementTree.iterparse(archive.open("content.xml")):
        if element.tag == f"{_ODS}table-row":
            column = 0
            for cell in element:
                if (n_rows := count(cell, "rows-spanned")) > 1:
                    merged.append(((row, column), (row + n_rows - 1, column)))
                column += count(cell, "columns-repeated")
            row += count(element, "rows-repeated")
            element.clear()
        elif element.tag == f"{_ODS}table":
            if element.get(f"{_ODS}name") == name:
                break
            merged, row = [], 0
    return merged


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


def _without_strays(sheet: list[list[Any]], first_line: int) -> tuple[list[tuple[int, list[Any]]], list[Any]]:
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


def _cell(value: Any) -> str | float | dt.timedelta:
    """Numbers and durations stay so, as no decimal mark applies. The rest becomes text, as in a CSV."""
    if isinstance(value, bool):
        return str(value).upper()
    return value if isinstance(value, str | float | int | dt.timedelta) else str(value)
