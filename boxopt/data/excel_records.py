"""Going through the records of Excel's binary formats, .xls and .xlsb, to measure a workbook.

Only the few records that bear on its size are understood. calamine reads the values.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import IO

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
