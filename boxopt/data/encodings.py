"""Which encoding a text file has."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from typing import IO

from boxopt.errors import InputError

OpenBytes = Callable[[], IO[bytes]]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BLOCK = 1 << 20
_LEGACY = ["cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "big5"]
_LEGACY += ["koi8_r", "cp850"]
_LATIN = ["cp1252", "cp1250", "mac_roman"]
# In Latin text, letters beyond ASCII come in short runs, and signs do not stand inside words.
_NOT_LATIN = re.compile(r"[^\x00-\x7f]{4}|[A-Za-z][¡-¬®-±³¶¸-¿ƒ„†‡ˆ‰‹›˜][a-z]|[a-z][ŽŠŸŒ][a-z]|\ufffd")


def detect_encoding(source: str, open_bytes: OpenBytes, notes: list[str]) -> str:
    with open_bytes() as stream:
        head = stream.read(4096)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > len(head) / 50 or (head and not head.strip(b"\0")):
        raise InputError(
            f"{source} is not a table that boxopt reads (CSV, TSV, Excel, Parquet, KEEL or ARFF)"
        )
    sample = _lines_beyond_utf8(open_bytes)
    if sample is None:
        return "utf-8"
    encoding = _guess_legacy(sample)
    notes.append(
        f"{source} is not UTF-8 and was read as {encoding}; if its text looks wrong, pass --encoding."
    )
    return encoding


def undecodable(source: str, open_bytes: OpenBytes, encoding: str) -> InputError:
    """The message for a file that breaks its encoding, with the line."""
    decoder, line = codecs.getincrementaldecoder(encoding)("replace"), 1
    with open_bytes() as stream:
        while block := stream.read(_BLOCK):
            before, found, _ = decoder.decode(block).partition("\ufffd")
            line += before.count("\n")
            if found:
                break
    name = encoding.removesuffix("-sig")
    return InputError(
        f"{source}, line {line}: this is not {name} text; correct it, or pass another --encoding"
    )


def _lines_beyond_utf8(open_bytes: OpenBytes) -> bytes | None:
    """None if the file is UTF-8, damaged in places at worst; otherwise some cells that show what it is."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    sound = 0
    with open_bytes() as stream:
        while block := stream.read(_BLOCK):
            if block.isascii():
                continue
            text = decoder.decode(block)
            broken = text.count("\ufffd") - block.count("\ufffd".encode())
            sound += len(text) - len(text.encode("ascii", "ignore")) - broken
            if sound > 4 * broken:
                return None
            if broken > 0:
                cells = re.split(rb"[,;\t\r\n]", block + stream.read(1024))
                return b" ".join(cell for cell in cells if not cell.isascii())[:20_000]
    return None


def _guess_legacy(sample: bytes) -> str:
    """Statistical detectors misjudge a few accents in a table, so text in Latin letters is tried first."""
    for encoding in _LATIN:
        if not _NOT_LATIN.search(sample.decode(encoding, "replace")):
            return encoding
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_LATIN + _LEGACY).best()
    return "latin-1" if best is None else best.encoding
