"""The user's options for reading a file."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from boxopt.errors import InputError
from boxopt.features import Reading

WHITESPACE = " "
_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": WHITESPACE,
    "whitespace": WHITESPACE,
}


@dataclass(frozen=True)
class FileStyle(Reading):
    """Adds the options that describe one file, which no model keeps. `categories` are read as text."""

    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    categories: tuple[str, ...] = ()
    kept_header_rows: Sequence[int] | None = None
    """Where a model's training file had its header. It counts only if this file has it there too."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.header is False and self.header_rows:
            raise InputError("pass either --no-header or --header-rows")
        object.__setattr__(self, "categories", tuple(self.categories or ()))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or separator in '"\r\n':
                raise InputError(f"--separator must be one character, tab or space, not {self.separator!r}")
            object.__setattr__(self, "separator", separator)
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise InputError(f"--encoding {self.encoding!r} is unknown; try utf-8, utf-16 or cp1252")


def _is_text_encoding(name: str) -> bool:
    try:
        return isinstance(codecs.decode("a".encode(name), name), str)
    except (LookupError, ValueError):
        return False
