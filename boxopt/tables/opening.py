"""Opening a file of any format as a `Table`. The format is detected from the content, not from the name."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np

from boxopt.errors import InputError
from boxopt.features import Name
from boxopt.runtime.files import PathLike
from boxopt.tables.arff import is_arff, read_arff
from boxopt.tables.delimited import line_ends, lines_of, read_delimited
from boxopt.tables.table import MAX_LINE_BYTES, FileStyle, OpenBytes, Table, listed

# pandas infers compression from a file's name, which standard input lacks, and only for its own readers.
_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh91AY": bz2, b"\xfd7zXZ": lzma}
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15"
# Apart from its padding, a tar archive of a CSV file would pass for text.
_TAR, _TAR_OFFSET = (b"ustar\0", b"ustar  \0"), 257
_BLOCK_BYTES = 1 << 20
# Given a second code page of single bytes, chardet misreads short Western text such as España or £5.
# Given cp949, it takes °C for Korean.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]
_ENCODINGS += ["utf-32-be", "cp1252", "cp932", "gb18030"]
# UTF-16 and UTF-32 pad each ASCII character with zeros, the last one too.
_NOT_PLAIN = re.compile(rb"[\x80-\xff]|\0[^\0]\0|^\0{1,3}\Z")


@contextmanager
def open_table(
    source: PathLike, style: FileStyle, expected: Sequence[Name] = (), max_rows: int | None = None
) -> Iterator[Table]:
    """`source` is a path, or "-" for standard input. `expected` names columns that the file should have.

    A text file's lines are counted only up to just beyond `max_rows`.
    """
    with ExitStack() as cleanup:
        table = Table("standard input" if source == "-" else str(source), close=cleanup.close)
        with _reading(table.source):
            opener = _decompressing_opener(table.source, _seekable_path(source, cleanup), cleanup)
            # A reader that only looked ahead never gets to the end, where it would close its stream.
            _read(table, lambda: cleanup.enter_context(opener()), style, expected, max_rows)
        yield table


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"cannot read {name}: no such file") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"cannot read {name}: {cause}") from error


def _seekable_path(source: PathLike, cleanup: ExitStack) -> Path:
    """A path that can be read repeatedly. A pipe is copied, as its last line can decide the format."""
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped to standard input; give a file, or pipe a table in")
        return _copy_to_disk(sys.stdin.buffer, cleanup)
    path = Path(source)
    if path.is_dir():
        raise InputError(f"{source} is a folder; give a file in it")
    if path.is_char_device():
        raise InputError(f"{source} is a device, not a file")
    if path.is_file():
        return path
    with path.open("rb") as pipe:
        return _copy_to_disk(pipe, cleanup)


def _copy_to_disk(stream: IO[bytes], cleanup: ExitStack) -> Path:
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="boxopt-", ignore_cleanup_errors=True))
    path = Path(folder, "table")
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _read(
    table: Table, open_bytes: OpenBytes, style: FileStyle, expected: Sequence[Name], max_rows: int | None
) -> None:
    name, head = table.source, open_bytes().read(1 << 16)
    if head.startswith((_ZIP, _OLD_EXCEL)):
        from boxopt.tables.excel import read_workbook

        return read_workbook(table, open_bytes().read(), style, expected)
    if head.startswith(_TAR, _TAR_OFFSET):
        raise InputError(f"{name} is a tar archive; unpack it and give one file")
    if style.sheet is not None:
        raise InputError(f"--sheet is for workbooks, and {name} is not one")
    if head.startswith(_PARQUET):
        from boxopt.tables.parquet import read_parquet

        if style.header_rows:
            raise InputError(f"--header-rows is not for Parquet, and {name} names its own columns")
        return read_parquet(table, open_bytes)

    table.estimated_rows, sample = _measure(name, open_bytes, max_rows)
    encoding = style.encoding or detect_encoding(name, sample or head)
    if not style.encoding and not encoding.startswith("utf"):
        table.note(
            f"{name} is not UTF-8 and was read as {encoding}; if its text looks wrong, pass --encoding."
        )
    read_blocks = partial(_blocks, name, open_bytes, encoding)
    if is_arff(lines_of(read_blocks())):
        return read_arff(table, lambda: lines_of(read_blocks()))
    return read_delimited(table, read_blocks, style, expected)


def detect_encoding(name: str, content: bytes) -> str:
    # Zeros at the very end, and nowhere else, pad the file rather than its characters.
    if b"\0" not in (unpadded := content.rstrip(b"\0")):
        content = unpadded
    # Numbers and repeats mislead chardet, so it gets each cell that is not plain ASCII once, after the first.
    cells = list(dict.fromkeys(re.findall(rb"[^,;\t\r\n]*.?", content, re.S)))
    telling = list(filter(_NOT_PLAIN.search, cells))
    sample = b"".join(dict.fromkeys(cells[: bool(telling)] + telling))
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    if encoding is None:
        raise InputError(
            f"{name} is not a table that boxopt reads (CSV, TSV, Excel, Parquet, KEEL or ARFF); "
            "if it is text, pass --encoding"
        )
    return "utf-8" if encoding == "ascii" else encoding


def _measure(name: str, open_bytes: OpenBytes, max_lines: int | None) -> tuple[int, bytes]:
    """The number of lines, and the text from the first block that is not all ASCII.

    Going through the bytes takes a small part of the time that parsing does, so a limit is found early.
    """
    n_lines = unbroken = 0
    sample: list[bytes] = []
    with open_bytes() as stream:
        while (max_lines is None or n_lines <= max_lines) and (block := stream.read(_BLOCK_BYTES)):
            n_breaks = int(np.count_nonzero(line_ends(block)))
            n_lines += n_breaks
            unbroken = 0 if n_breaks else unbroken + len(block)
            if unbroken >= MAX_LINE_BYTES:
                raise InputError(f"{name} has a line beyond the limit of {MAX_LINE_BYTES:,} bytes")
            # The next block completes a character that this one cuts.
            if len(sample) == 1 or not (sample or block.isascii()):
                sample.append(block)
    return n_lines, b"".join(sample)


def _decompressing_opener(name: str, path: Path, cleanup: ExitStack) -> OpenBytes:
    with path.open("rb") as stream:
        magic = stream.read(8)
    for signature, module in _COMPRESSIONS.items():
        if magic.startswith(signature):
            return lambda: module.open(path, "rb")
    if magic.startswith(_ZIP):
        archive = cleanup.enter_context(zipfile.ZipFile(path))
        if not {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            return partial(archive.open, _only_member(name, archive))
    return lambda: path.open("rb")


def _only_member(name: str, archive: zipfile.ZipFile) -> str:
    members = [entry for entry in archive.infolist() if not entry.is_dir()]
    members = [entry for entry in members if not Path(entry.filename).name.startswith(".")]
    if len(members) != 1:
        found = listed([entry.filename for entry in members]) or "no file"
        raise InputError(f"{name} holds {found}; unpack it and give one file")
    try:
        archive.open(members[0]).close()
    except RuntimeError as error:
        raise InputError(f"{name} is encrypted, or packed in an unknown way; unpack it first") from error
    return members[0].filename


def _blocks(name: str, open_bytes: OpenBytes, encoding: str, size: int = 1 << 16) -> Iterator[bytes]:
    """The text in UTF-8, as whole lines of about `size` bytes in all."""
    decoder, rest, mark = codecs.getincrementaldecoder(encoding)(), b"", codecs.BOM_UTF8
    try:
        with _reading(name), open_bytes() as stream:
            while block := stream.read(max(size, len(rest))):
                if encoding != "utf-8" or not block.isascii() or decoder.getstate()[0]:
                    block = decoder.decode(block).encode()
                # A \r at the very end may be half of a line's end.
                if end := block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1:
                    yield b"".join([rest, memoryview(block)[:end]]).removeprefix(mark)
                    rest = mark = b""
                rest += block[end:]
            if rest := (rest + decoder.decode(b"", final=True).encode()).removeprefix(mark):
                yield rest
    except UnicodeDecodeError as error:
        with io.TextIOWrapper(open_bytes(), encoding=encoding, errors="replace") as text:
            number = next((number for number, line in enumerate(text, start=1) if "\ufffd" in line), 1)
        raise InputError(
            f"{name}, line {number}: this is not {encoding.removesuffix('-sig')} text; "
            "correct it, or pass another --encoding"
        ) from error
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding} text; pass another --encoding") from error
