"""Refusing a workbook that would fill the memory.

Only the few records that bear on its size are understood. calamine reads the values.

calamine holds a sheet as one dense grid with its own copy of each text, and aborts the interpreter if that
does not fit. It cannot be asked for the size first, so this reads it from the file. On the way it
collects the merged cells of .ods and .xlsb files, which calamine does not report.
"""

from __future__ import annotations

import io
import re
import struct
import zipfile
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import PurePosixPath
from typing import IO
from xml.etree import ElementTree

from boxopt.errors import InputError

# The names of the records are those of [MS-XLS] and [MS-XLSB].
_SST, _CONTINUE, _LABEL_SST = 0xFC, 0x3C, 0xFD
BRT_ROW_HDR, BRT_CELL_ISST, BRT_SST_ITEM, BRT_BUNDLE_SH, BRT_MERGE_CELL = 0, 7, 19, 156, 176
BRT_FILLED_CELLS = range(2, 12)
_MIN_STREAM_BYTES = 4096


def xlsb_records(part: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """The type and content of each record. Type and size are written with seven bits to a byte."""
    stream = io.BufferedReader(part)  # type: ignore[type-var]

    def number() -> int:
        value = 0
        for shift in (0, 7, 14, 21):
            (byte,) = stream.read(1) or b"\0"
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    while stream.peek(1):
        yield number(), stream.read(number())


def xlsb_texts(content: bytes) -> Iterator[str]:
    """Consecutive texts, each after its length."""
    while content:
        end = 4 + 2 * int.from_bytes(content[:4], "little")
        yield content[4:end].decode("utf-16-le", "replace")
        content = content[end:]


def xls_text_length(content: bytes) -> int:
    """The characters of shared text in all cells of an .xls file."""
    lengths: list[int] = []
    total = 0
    records = _xls_records(_workbook_stream(content))
    for kind, data in records:
        if kind == _SST:
            more = takewhile(lambda record: record[0] == _CONTINUE, records)
            lengths = list(_shared_lengths(iter([data[8:], *(part for _, part in more)])))
        elif kind == _LABEL_SST and (at := int.from_bytes(data[6:10], "little")) < len(lengths):
            total += lengths[at]
    return total


def _xls_records(stream: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, at)
        at += 4 + size
        yield kind, stream[at - size : at]


def _shared_lengths(parts: Iterator[bytes]) -> Iterator[int]:
    """A text can run on into the next record, which then says anew whether its characters take two bytes."""
    for part in parts:
        at = 0
        while at + 3 <= len(part):
            length, flags = struct.unpack_from("<HB", part, at)
            yield length
            at, n_trailing = at + 3, 0
            # The sizes of the formatting and of the phonetic guide, which follow the characters.
            for flag, size, factor in ((8, 2, 4), (4, 4, 1)):
                if flags & flag:
                    n_trailing += factor * int.from_bytes(part[at : at + size], "little")
                    at += size
            while at + (length << (flags & 1)) > len(part) and (following := next(parts, b"")):
                length -= (len(part) - at) >> (flags & 1)
                part, flags, at = following, following[0], 1
            at += (max(length, 0) << (flags & 1)) + n_trailing
            while at > len(part) and (following := next(parts, b"")):
                part, at = following, at - len(part)


def _workbook_stream(content: bytes) -> bytes:
    """The records, from the sectors of a compound file. Empty if they are too few to fill sectors."""
    size = 4096 if content[30:31] == b"\x0c" else 512
    n_sectors = len(content) // size

    def sector(number: int) -> bytes:
        return content[(number + 1) * size : (number + 2) * size]

    def chain(number: int) -> Iterator[bytes]:
        while number < len(following):
            yield sector(number)
            number = following[number]

    def stream(number: int) -> bytes:
        # In a damaged file, a chain may be a loop.
        return b"".join(islice(chain(number), n_sectors))

    header = _numbers(content[:512].ljust(512, b"\xff"))
    tables, more = list(header[19:]), header[17]
    while len(tables) < n_sectors and (listed := _numbers(sector(more))):
        tables, more = tables + list(listed[:-1]), listed[-1]
    following = _numbers(b"".join(map(sector, tables[:n_sectors])))
    directory = stream(header[12])
    for at in range(0, len(directory) - 127, 128):
        start, n_bytes = struct.unpack_from("<II", directory, at + 116)
        if directory.startswith("Workbook\0".encode("utf-16-le"), at) and n_bytes >= _MIN_STREAM_BYTES:
            return stream(start)[:n_bytes]
    return b""


def _numbers(data: bytes) -> Sequence[int]:
    return struct.unpack_from(f"<{len(data) // 4}I", data)


# The row and column, from 0, of the first and the last cell of each merged range, by the sheet's name.
Merges = dict[str, list[tuple[tuple[int, int], tuple[int, int]]]]

MAX_UNPACKED_BYTES = 4_000_000_000
MAX_TEXT_BYTES = 500_000_000
MAX_EMPTY_CELLS = 20_000_000
STRAY_ADVICE = "delete any stray cell far from the table (Ctrl+End finds it), or save the table as CSV"

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_BLOCK_BYTES = 1 << 22
_MIN_CELL_BYTES = len('<c t="s"><v>0</v></c>')
# A cell that only has a style closes itself, and takes no room.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,9})"[^>]*+(?<!/)>(?!</)')
_SHARED_TEXT = re.compile(rb't="s"[^>]*+>\s*+<(?:\w+:)?v>(\d{1,9})<')
_TEXT_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si ?/>")


def check_unpacked_size(source: str, archive: zipfile.ZipFile) -> None:
    for entry in archive.infolist():
        # The shared texts are held whole.
        is_text = entry.filename.lower().startswith("xl/sharedstrings")
        if entry.file_size > (limit := MAX_TEXT_BYTES if is_text else MAX_UNPACKED_BYTES):
            raise InputError(
                f"{source} unpacks to more than the limit of {limit:,} bytes; save the table as CSV"
            )


def check_xls(source: str, content: bytes) -> None:
    """A sheet of this format cannot span more cells than the limit, so only its text counts."""
    _check_text(source, xls_text_length(content))


def check_sheets(source: str, archive: zipfile.ZipFile, names: Collection[str]) -> Merges:
    parts = {name.lower(): name for name in archive.namelist()}
    if {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= parts.keys():
        _check_xlsx(source, archive, parts, names)
    elif {"xl/workbook.bin", "xl/_rels/workbook.bin.rels"} <= parts.keys():
        return _check_xlsb(source, archive, parts, names)
    return {}


def _check_xlsb(
    source: str, archive: zipfile.ZipFile, parts: dict[str, str], names: Collection[str]
) -> Merges:
    def read(part: str) -> Iterator[tuple[int, bytes]]:
        if part in parts:
            with archive.open(parts[part]) as stream:
                yield from xlsb_records(stream)

    texts = (data for kind, data in read("xl/sharedstrings.bin") if kind == BRT_SST_ITEM)
    lengths = [int.from_bytes(data[1:5], "little") for data in texts]
    paths = _linked_parts(archive.read(parts["xl/_rels/workbook.bin.rels"]))
    sheets = [data[8:] for kind, data in read("xl/workbook.bin") if kind == BRT_BUNDLE_SH]
    merges: Merges = {}
    text_bytes = 0
    for texts_of_sheet in (list(xlsb_texts(sheet)) for sheet in sheets):
        if len(texts_of_sheet) < 2 or (name := texts_of_sheet[1]) not in names:
            continue
        row, n_filled, rows, columns = b"", 0, set(), set()
        for kind, data in read(paths.get(texts_of_sheet[0], "")):
            if kind in BRT_FILLED_CELLS:
                n_filled += 1
                rows.add(row)
                columns.add(data[:4])
                if kind == BRT_CELL_ISST and (at := int.from_bytes(data[8:12], "little")) < len(lengths):
                    text_bytes += lengths[at]
            elif kind == BRT_ROW_HDR:
                row = data[:4]
            elif kind == BRT_MERGE_CELL and len(data) == 16:
                top, bottom, left, right = struct.unpack("<4I", data)
                merges.setdefault(name, []).append(((top, left), (bottom, right)))
        _check_text(source, text_bytes)
        _check_span(source, name, _extent(rows) * _extent(columns), n_filled)
    return merges


def _extent(positions: set[bytes]) -> int:
    numbers = [int.from_bytes(position, "little") for position in positions]
    return max(numbers) - min(numbers) + 1 if numbers else 0


def _check_xlsx(source: str, archive: zipfile.ZipFile, parts: dict[str, str], names: Collection[str]) -> None:
    lengths: list[int] = []
    if "xl/sharedstrings.xml" in parts:
        lengths = list(map(len, _TEXT_END.split(archive.read(parts["xl/sharedstrings.xml"]))))
    text_bytes = 0
    for name, part in _sheet_parts(archive, parts).items():
        if name not in names or part not in parts:
            continue
        most_cells = archive.getinfo(parts[part]).file_size // _MIN_CELL_BYTES
        may_be_long = text_bytes + most_cells * max(lengths, default=0) > MAX_TEXT_BYTES
        n_filled, columns, rows = 0, set(), []
        with archive.open(parts[part]) as stream:
            for block in _blocks(stream):
                if cells := _FILLED_CELL.findall(block):
                    n_filled += len(cells)
                    columns |= {column for column, _ in cells}
                    rows += [int(cells[0][1]), int(cells[-1][1])]
                if may_be_long:
                    text_bytes += sum(
                        lengths[at] for at in map(int, _SHARED_TEXT.findall(block)) if at < len(lengths)
                    )
                _check_text(source, text_bytes)
        if rows:
            numbers = [_column_number(column) for column in columns]
            _check_span(
                source, name, (max(rows) - min(rows) + 1) * (max(numbers) - min(numbers) + 1), n_filled
            )


def check_open_document(source: str, archive: zipfile.ZipFile) -> Merges:
    """An .ods file says how often each row and cell repeats. calamine expands every sheet on opening it."""
    if "content.xml" not in archive.namelist():
        return {}
    merges: Merges = {}
    merged = []
    text_bytes = n_filled = n_rows = height = width = 0
    with archive.open("content.xml") as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag == f"{_ODS}table-row":
                copies, column = _repeats(element, "rows"), 0
                n_rows += copies
                for cell in element:
                    if (n_spanned := _count(cell, "number-rows-spanned")) > 1:
                        top = n_rows - copies
                        merged.append(((top, column), (top + n_spanned - 1, column)))
                    column += _repeats(cell, "columns")
                    if len(cell) or _ODS_VALUE in cell.attrib:
                        text_bytes += copies * _repeats(cell, "columns") * sum(map(len, cell.itertext()))
                        n_filled, height, width = n_filled + 1, n_rows, max(width, column)
                element.clear()
            elif element.tag == f"{_ODS}table":
                _check_text(source, text_bytes)
                name = element.get(f"{_ODS}name", "")
                _check_span(source, name, height * width, n_filled)
                merges[name], merged = merged, []
                n_filled = n_rows = height = width = 0
    return merges


def _repeats(element: ElementTree.Element, direction: str) -> int:
    return _count(element, f"number-{direction}-repeated")


def _count(element: ElementTree.Element, attribute: str) -> int:
    count = element.get(_ODS + attribute, "")
    return int(count[:20]) if count.isdecimal() else 1


def _check_text(source: str, text_bytes: int) -> None:
    if text_bytes > MAX_TEXT_BYTES:
        raise InputError(
            f"the cells of {source} hold more text than the limit of {MAX_TEXT_BYTES:,} bytes; "
            "delete the column of long text"
        )


def _check_span(source: str, sheet: str, n_spanned: int, n_filled: int) -> None:
    if n_spanned > 4 * n_filled + MAX_EMPTY_CELLS:
        raise InputError(
            f"sheet {sheet!r} of {source} spans more empty cells than the limit of {MAX_EMPTY_CELLS:,}; "
            f"{STRAY_ADVICE}"
        )


def _sheet_parts(archive: zipfile.ZipFile, parts: dict[str, str]) -> dict[str, str]:
    """The path in the archive of each sheet, in lower case."""
    paths = _linked_parts(archive.read(parts["xl/_rels/workbook.xml.rels"]))
    return {
        sheet.get("name", ""): paths.get(link, "")
        for sheet in ElementTree.fromstring(archive.read(parts["xl/workbook.xml"])).iterfind(".//{*}sheet")
        for key, link in sheet.items()
        if key.endswith("}id")
    }


def _linked_parts(links: bytes) -> dict[str, str]:
    return {
        link.get("Id", ""): str(PurePosixPath("/xl", link.get("Target", ""))).lstrip("/").lower()
        for link in ElementTree.fromstring(links)
    }


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The XML in pieces that end with a row."""
    rest = b""
    while block := stream.read(_BLOCK_BYTES):
        whole, _, rest = (rest[-_BLOCK_BYTES:] + block).rpartition(b"row>")
        yield whole


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
