"""The child process that reads a workbook. It imports little, so that it starts quickly."""

from __future__ import annotations

import datetime as dt
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise, takewhile
from typing import Any, NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, PasswordError, SheetVisibleEnum

from boxopt.errors import InputError
from boxopt.runtime.processes import Channel

ADVICE = (
    "delete any stray cell far from the table (Ctrl+End finds it) and any column of long text, "
    "or save the table as CSV"
)
_FAILURES: dict[type, str] = {
    PasswordError: "is protected by a password; save a copy without one",
    OverflowError: "has a number that is too large for its cell's time format; format it as a number",
    MemoryError: f"needs more memory than there is; {ADVICE}",
}
_MAX_UNPACKED_BYTES = 4_000_000_000
# A sheet this much smaller than the largest holds notes, not the data.
_SIDE_SHEET_SHARE = 0.2
# A few cells beyond this many empty columns are not part of the table.
_STRAY_GAP = 10
_MAX_STRAYS = 10
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = _ODS.replace("table", "office")
_FORMAT_ROWS = 100
_BUILT_IN_FORMATS: dict[Any, str] = {"9": "0%", "10": "0%"} | dict.fromkeys([*"5678", "42", "44"], "$0")


class Sheet(NamedTuple):
    name: str
    others: list[str]
    rows: list[tuple[int, list[Any]]]
    strays: list[Any]
    n_merged: int
    ones: dict[int, str]
    """For a column of numbers, 1 as most of its first cells would show it, such as "$1" or "1%"."""


def main(channel: Channel) -> None:
    """Answer a workbook and the name of a sheet, if any, with a `Sheet` or with what is wrong."""
    try:
        channel.send(_read_sheet(*channel.receive()))
    except InputError as error:
        channel.send(str(error))
    # A panic in Rust is no `Exception`.
    except BaseException as error:
        if "cell limit" in str(error).lower():
            channel.send(f"has a sheet that spans more cells than the limit of 100,000,000; {ADVICE}")
        else:
            channel.send(_FAILURES.get(type(error), f"is damaged or is not a workbook: {error}"))


def _candidates(workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    """The sheet with this name or number, or else the visible ones."""
    names = workbook.sheet_names
    if wanted is None:
        visible = [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        return visible or names
    known = {str(at): name for at, name in enumerate(names, start=1)}
    known |= {name.strip().casefold(): name for name in names}
    if name := wanted if wanted in names else known.get(wanted.strip().casefold()):
        return [name]
    raise InputError(f"has no sheet {wanted!r}; it has {', '.join(map(repr, names))}")


def _read_sheet(content: bytes, wanted: str | None) -> Sheet:
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    if archive and any(entry.file_size > _MAX_UNPACKED_BYTES for entry in archive.infolist()):
        raise InputError(f"unpacks to more than the limit of {_MAX_UNPACKED_BYTES:,} bytes; save it as CSV")
    document = archive if archive and "content.xml" in archive.namelist() else None
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = _candidates(workbook, wanted)
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=not document) for name in names]
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise InputError("is empty" if wanted is None else f"has nothing in sheet {wanted!r}")
    largest = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if sheet.height * sheet.width >= _SIDE_SHEET_SHARE * largest)
    cells, start = sheet.to_python(skip_empty_area=True), sheet.start or (0, 0)
    merged = _open_document_merges(document, sheet.name) if document else sheet.merged_cell_ranges
    n_merged = _fill_merged(cells, start, merged)
    others = [other.name for other in sheets if other is not sheet]
    shown: Counter[tuple[int, str]] = Counter()
    # calamine takes workbooks that are not laid out as the standard says. Those get no units.
    with suppress(LookupError, ValueError, ElementTree.ParseError):
        if archive:
            shown.update((_open_document_ones if document else _excel_ones)(archive, sheet.name))
    ones = {at - start[1]: one for (at, one), _ in reversed(shown.most_common())}
    return Sheet(sheet.name, others, *_without_strays(cells, start[0] + 1), n_merged, ones)


def _excel_ones(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[int, str]]:
    """The column of each of the first numbers, and 1 in its format. calamine gives no formats."""

    def find(part: str, path: str) -> list[ElementTree.Element]:
        return ElementTree.parse(archive.open(f"xl/{part}")).findall(path)

    codes = _BUILT_IN_FORMATS | {
        each.get("numFmtId"): each.get("formatCode", "") for each in find("styles.xml", "{*}numFmts/*")
    }
    ones = [_one(codes.get(each.get("numFmtId"), "")) for each in find("styles.xml", "{*}cellXfs/*")]
    links = {each.get("Id"): each.get("Target", "") for each in find("_rels/workbook.xml.rels", "*")}
    sheet = {each.get("name"): each for each in find("workbook.xml", "{*}sheets/*")}[name]
    (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
    elements = ElementTree.iterparse(archive.open("xl/" + links[link].removeprefix("/xl/")))
    for row in islice((each for _, each in elements if each.tag.endswith("}row")), _FORMAT_ROWS):
        number = 0
        for cell in row:
            digits = [int(letter, 36) - 9 for letter in cell.get("r", "") if letter.isalpha()]
            number = sum(digit * 26**place for place, digit in enumerate(digits[::-1])) or number + 1
            if cell.get("t", "n") == "n" and cell.findtext("{*}v"):
                yield number - 1, ones[int(cell.get("s", 0))]
        row.clear()


def _one(code: str) -> str:
    """1 in a number format of Excel's. A % sign that is only text does not make the number a share."""
    if re.search(r'"\s*%"|\\%', code):
        return ""
    code = re.sub(r'\[\$([^]-]*)[^]]*\]|\[[^]]*\]|[_*].|["\\]', r"\1", code.split(";")[0])
    return re.sub(r"[#0?]([#0?,.]*[#0?])?", "1", code).strip()


def _open_document_ones(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[int, str]]:
    for _, at, cell in takewhile(lambda each: each[0] < _FORMAT_ROWS, _open_document_cells(archive, name)):
        if cell.get(f"{_OFFICE}value-type") in ("float", "percentage", "currency"):
            one = re.sub(r"-|(\d)([\d.,'\s]*\d)?", lambda part: "1" * bool(part[1]), "".join(cell.itertext()))
            one = "1%" if cell.get(f"{_OFFICE}value-type") == "percentage" else one.replace("%", "")
            yield from ((at + step, one) for step in range(_count(cell, "columns-repeated")))


def _open_document_merges(archive: zipfile.ZipFile, name: str) -> list[Any]:
    """calamine reports the merged cells of every format but this one."""
    return [
        ((row, at), (row + n_rows - 1, at))
        for row, at, cell in _open_document_cells(archive, name)
        if (n_rows := _count(cell, "rows-spanned")) > 1
    ]


def _open_document_cells(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[int, int, Any]]:
    row, is_wanted = 0, False
    for event, element in ElementTree.iterparse(archive.open("content.xml"), ("start", "end")):
        if (event, element.tag) == ("start", f"{_ODS}table"):
            row, is_wanted = 0, element.get(f"{_ODS}name") == name
        elif (event, element.tag) == ("end", f"{_ODS}table-row"):
            at = 0
            for cell in element if is_wanted else ():
                yield row, at, cell
                at += _count(cell, "columns-repeated")
            row += _count(element, "rows-repeated")
            element.clear()


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_ODS}number-{what}", 1))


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
    # The empty rows above a footer may be many, so they share their cells.
    blank = [""] * width
    rows = [blank if row[:width] == blank else list(map(_cell, row[:width])) for row in sheet]
    while rows and rows[-1] is blank:
        rows.pop()
    return list(enumerate(rows, start=first_line)), strays


def _cell(value: Any) -> str | float | dt.timedelta:
    """Numbers and durations stay so, as no decimal mark applies. The rest becomes text, as in a CSV."""
    if isinstance(value, bool):
        return str(value).upper()
    return value if isinstance(value, str | float | int | dt.timedelta) else str(value)
