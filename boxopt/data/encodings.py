"""Detecting the encoding of a text file. Unicode is recognised without chardet, which costs 25 MB."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from typing import IO

from boxopt.errors import InputError

OpenBytes = Callable[[], IO[bytes]]

_BYTE_ORDER_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
_LEGACY = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp850", "mac_roman"]
_LEGACY += ["koi8_r", "cp932", "cp949", "gb18030", "big5"]
# In Western text, letters beyond ASCII come in short runs, and symbols do not occur inside words.
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{4}|[A-Za-z][¡-¬®-±³¶¸-¿ƒ„†‡ˆ‰‹›˜][a-z]|[a-z][ŽŠŸŒ][a-z]|\ufffd")


def detect_encoding(source: str, open_bytes: OpenBytes, notes: list[str]) -> str:
    """The encoding of a small file, or of part of a large one. If it is a guess, a note says so."""
    with open_bytes() as stream:
        block = stream.read(4096)
        for mark, encoding in _BYTE_ORDER_MARKS.items():
            if block.startswith(mark):
                return encoding
        even, odd = block[::2].count(0), block[1::2].count(0)
        if max(even, odd) > max(len(block) / 8, 8 * min(even, odd)):
            return "utf-16-be" if even > odd else "utf-16-le"
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", block)) > len(block) / 50 or set(block) == {0}:
            raise InputError(
                f"{source} is not a table that boxopt reads (CSV, TSV, Excel, Parquet, KEEL or ARFF)"
            )
        block += stream.read()
    # A few bad bytes among many good characters mean damaged UTF-8, which is refused when it is read.
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(block)
    n_bad = text.count("\ufffd") - block.count("\ufffd".encode())
    if block.isascii() or len(text) - len(text.encode("ascii", "ignore")) > 5 * n_bad:
        return "utf-8"
    encoding = _guess_legacy(block)
    notes.append(
        f"{source} is not UTF-8 and was read as {encoding}; if its text looks wrong, pass --encoding."
    )
    return encoding


def _guess_legacy(block: bytes) -> str:
    # Numbers and repeated cells mislead chardet.
    cells = dict.fromkeys(cell for cell in re.split(rb"[,;\t\r\n]", block) if not cell.isascii())
    sample = b" ".join(cells)[:20_000]
    # It also misjudges a few accents or symbols, such as Genève or £5, in the commonest legacy encoding.
    if not _NOT_WESTERN.search(sample.decode("cp1252", "replace")):
        return "cp1252"
    import chardet

    guess = chardet.detect(sample, include_encodings=_LEGACY, compat_names=False, no_match_encoding=None)
    return guess["encoding"] or "latin-1"
