"""The user's options for reading a file. The command line imports this module, so it loads no pandas."""

import codecs
from dataclasses import dataclass

from boxopt.errors import InputError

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
_DECIMAL_NAMES = {"point": ".", "dot": ".", "comma": ",", ".": ".", ",": ","}


@dataclass(frozen=True)
class FileStyle:
    """An option that is None is detected from the file. `categories` names columns to read as text."""

    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    header: bool | None = None
    date_order: str | None = None
    sheet: str | None = None
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "categories", tuple(self.categories or ()))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or separator in '"\r\n':
                raise InputError(f"--separator must be one character, tab or space, not {self.separator!r}")
            object.__setattr__(self, "separator", separator)
        if self.decimal is not None:
            if self.decimal.lower() not in _DECIMAL_NAMES:
                raise InputError(f"--decimal must be point or comma, not {self.decimal!r}")
            object.__setattr__(self, "decimal", _DECIMAL_NAMES[self.decimal.lower()])
        if self.date_order is not None:
            if self.date_order.lower() not in ("dmy", "mdy"):
                raise InputError(f"--date-order must be dmy or mdy, not {self.date_order!r}")
            object.__setattr__(self, "date_order", self.date_order.lower())
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise InputError(f"--encoding {self.encoding!r} is unknown; try utf-8, utf-16 or cp1252")


def _is_text_encoding(name: str) -> bool:
    try:
        return isinstance(codecs.decode("a".encode(name), name), str)
    except (LookupError, ValueError):
        return False
