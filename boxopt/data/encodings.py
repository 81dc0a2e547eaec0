"""Detecting the encoding of a text file. chardet is imported only for files that are not UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from typing import IO

from boxopt.errors import InputError

OpenBytes = Callable[[], IO[bytes]]

_WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_LEGACY = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp850", "mac_roman"]
_LEGACY += ["koi8_r", "cp932", "cp949", "gb18030", "big5"]
# In Western text, letters beyond ASCII come in short runs, and symbols do not occur inside words.
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{4}|[A-Za-z][¡-¬®-±³¶¸-¿ƒ„†‡ˆ‰‹›˜][a-z]|[a-z][ŽŠŸŒ][a-z]|\ufffd")


def detect_encoding(source: str, open_bytes: OpenBytes, notes: list[str]) -> str:
    """The name of the file's encoding. If it is a guess, a note says so."""
    with open_bytes() as stream:
        block = stream.read(4096)
        if block.startswith(codecs.BOM_UTF8):
            return "utf-8-sig"
        has_mark = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if (has_mark or block.count(0) > len(block) / 8) and (encoding := _guess(block, _WIDE)):
            return encoding
        if len(re.findall(rb"[\x01-\x08\x0e-\x19]", block)) > len(block) / 50 or set(block) == {0}:
            raise InputError(
                f"{source} is not a table that boxopt reads (CSV, TSV, Excel, Parquet, KEEL or ARFF)"
            )
        # The first byte beyond ASCII may be anywhere in the file.
        while block and block.isascii():
            block = stream.read(1 << 20)
        block += stream.read(1 << 20)
    # A few bad bytes among many good characters mean damaged UTF-8, which is refused when it is read.
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(block)
    n_bad = text.count("\ufffd") - block.count("\ufffd".encode())
    if not block or len(text) - len(text.encode("ascii", "ignore")) > 5 * n_bad:
        return "utf-8"
    # Numbers and repeated cells mislead chardet, which was trained on prose.
    cells = dict.fromkeys(cell for cell in re.split(rb"[,;\t\r\n]", block) if not cell.isascii())
    sample = b" ".join(cells)[:20_000]
    # It also misjudges a few accents or symbols, such as Genève or £5, in the commonest legacy encoding.
    is_western = not _NOT_WESTERN.search(sample.decode("cp1252", "replace"))
    encoding = "cp1252" if is_western else _guess(sample, _LEGACY) or "latin-1"
    notes.append(
        f"{source} is not UTF-8 and was read as {encoding}; if its text looks wrong, pass --encoding."
    )
    return encoding


def _guess(sample: bytes, candidates: list[str]) -> str | None:
    import chardet

    found = chardet.detect(sample, include_encodings=candidates, compat_names=False, no_match_encoding=None)
    return found["encoding"]
