"""Parsing one cell as a missing value, a number, a date or a level.

pandas does not parse these. `pd.to_numeric` knows no units, currencies or thousands separators.
`pd.to_datetime` knows only English months, takes levels such as "May", "T1" and "1.2.10" for dates, and
swaps day and month in silence, whereas the type of a column depends on which of its cells are refused.
"""

from __future__ import annotations

import datetime as dt
import math
import re
import unicodedata
from typing import NamedTuple

from boxopt.features import from_datetime, normalise_name

_SPREADSHEET_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
_SPREADSHEET_ERRORS |= {"#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#N/D", "#N/B", "#VALEUR!", "#NOMBRE!"}
# Spelled out case by case, because Na and Nan are also an element and a name.
MISSING_TEXT = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N/a", "NaN", "nan", "NAN", "NULL", "null", "Null", "\\N"}
    | {"<NA>", "<null>", "(null)", *_SPREADSHEET_ERRORS}
)
# These can be real levels of a text column, but never a number or a date.
MISSING_VALUE = frozenset(
    {marker.casefold() for marker in MISSING_TEXT}
    | {"none", "nil", "nat", "-nan", "missing", "unknown", "n.a.", "-", "--", "---", "–", "—", "."}
)

_PADDING = " \t\r\n\0\ufeff\u200b"
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY)"
_FORMATTED_NUMBER = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{_CURRENCY}?) ?(?P<inner_sign>[+-]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?:[eE](?P<exponent>[+-]?\d{1,4}))?(?P<last_sign>-?)"
    rf" ?(?P<after>{_CURRENCY}|%|(?:°|[^\W\d_])(?:[^\W\d_]|[°/·])*[23]?)?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}([{group}' ])\d{{3}}(?:\1\d{{3}})*|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
        rf"(?:{re.escape(mark)}\d*)?"
    )
    for mark, group in ((".", ","), (",", r"\."))
}
_SIGNS = str.maketrans({"−": "-", "–": "-", "‐": "-", "’": "'"})
_INFINITIES = {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {
    spelling: number
    for language in _MONTH_NAMES
    for number, name in enumerate(language.split(), start=1)
    for spelling in (name, name[:3], name[:4])
    if spelling != "jui"  # Either juin or juillet.
} | {"mrz": 3}
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d(?:$|[T ])")
_TIME = re.compile(
    r"(?:,? +|T|(?<=/\d{4}):)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?([ap]m)?"
    r" ?(?:z|utc|gmt)?([+-]\d\d:?(?:\d\d)?)?$",
    re.I,
)
_YEAR_FIRST = re.compile(r"(\d{4})(?:([-/.])(\d{1,2})\2(\d{1,2})|[-/](0[1-9]|1[0-2]))")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2(\d{4}|\d\d)")
_DAY, _MONTH, _YEAR = (
    r"(?P<day>\d{1,2})(?:st|nd|rd|th)?",
    r"(?P<month>[a-zäéû]{3,10})",
    r"(?P<year>\d{4}|\d\d)",
)
_NAMED_MONTH = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"(?:[a-z]{{3,9}},? )?{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}",
        rf"(?:[a-z]{{3,9}},? )?{_MONTH}[-/. ]+{_DAY}[-/, ]+{_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_MONTH}[-/ ]{_DAY}",
        rf"{_MONTH}[-/ ](?P<year>\d{{4}})(?P<day>)",
    )
]


class Number(NamedTuple):
    value: float
    unit: str = ""


def as_text(cell: object) -> str:
    """The cell as a text file would hold it."""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else repr(float(cell)).removesuffix(".0")
    return str(cell)


def clean(cell: object) -> str:
    """The cell without padding, or the quotes that some programs leave inside it."""
    text = as_text(cell).strip(_PADDING).strip()
    if len(text) > 1 and text[0] == text[-1] == "'":
        text = text[1:-1].strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def is_missing_value(text: str) -> bool:
    return text.casefold() in MISSING_VALUE


def spelling_key(text: str) -> str:
    """A key shared by spellings that differ only in case, spacing, letter width or a final full stop."""
    key = normalise_name(text if text.isascii() else unicodedata.normalize("NFKC", text))
    return key.removesuffix(".") or key


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def parse_number(text: str, mark: str) -> Number | None:
    """Parse cleaned text with this decimal mark. One call of float() does all the rounding."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    in_brackets = text.startswith("(") and text.endswith(")")
    parts = _FORMATTED_NUMBER.fullmatch(text[1:-1].strip() if in_brackets else text)
    if parts is None:
        return Number(_INFINITIES[text.lower()]) if text.lower() in _INFINITIES else None
    sign = parts["sign"] + parts["inner_sign"] + parts["last_sign"] + "-" * in_brackets
    if len(sign) > 1 or (parts["before"] and parts["after"]) or not _DIGITS[mark].fullmatch(parts["digits"]):
        return None
    unit = parts["before"] or parts["after"] or ""
    digits = parts["digits"].replace("," if mark == "." else ".", "").replace(" ", "").replace("'", "")
    exponent = int(parts["exponent"] or 0) - 2 * (unit == "%")
    return Number(float(f"{sign}{digits.replace(',', '.')}e{exponent}"), unit)


def any_number(text: str) -> Number | None:
    """Parse cleaned text with either decimal mark."""
    return parse_number(text, ".") or parse_number(text, ",")


def parse_date(text: str, order: str) -> float | None:
    """Microseconds since 1970, in UTC if the text has a zone. `order` is "dmy" or "mdy"."""
    try:
        moment = _parse_datetime(text, order)
        if moment is not None and moment.tzinfo is not None:
            moment = moment.astimezone(dt.UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
    return None if moment is None else from_datetime(moment)


def is_date(text: str) -> bool:
    return parse_date(text, "dmy") is not None or parse_date(text, "mdy") is not None


def is_value(cell: str) -> bool:
    return any_number(cell) is not None or is_date(cell)


def _parse_datetime(text: str, order: str) -> dt.datetime | None:
    if _ISO_START.match(text):
        try:
            return dt.datetime.fromisoformat(text)
        except ValueError:
            pass
    text = " ".join(text.split())
    time_parts = _TIME.search(text)
    day = _parse_day(text[: time_parts.start()] if time_parts else text, order)
    if day is None or time_parts is None:
        return day
    hour, minute, second, fraction, am_pm, zone = time_parts.groups("")
    hours = int(hour) % 12 + 12 * (am_pm.lower() == "pm") if am_pm else int(hour)
    time = dt.time.fromisoformat(f"{hours:02}:{minute}:{second or '00'}.{fraction or 0}{zone}")
    return dt.datetime.combine(day, time)


def _parse_day(text: str, order: str) -> dt.datetime | None:
    if parts := _YEAR_FIRST.fullmatch(text):
        return dt.datetime(int(parts[1]), int(parts[3] or parts[5]), int(parts[4] or 1))
    if parts := _YEAR_LAST.fullmatch(text):
        if parts[2] == "." and len(parts[4]) == 2 and len(text) < len("dd.mm.yy"):
            return None  # A version, such as 1.2.10.
        day, month = (parts[1], parts[3]) if order == "dmy" else (parts[3], parts[1])
        return dt.datetime(_full_year(parts[4]), int(month), int(day))
    for pattern in _NAMED_MONTH:
        if (parts := pattern.fullmatch(text)) and parts["month"].lower() in _MONTHS:
            month_number = _MONTHS[parts["month"].lower()]
            return dt.datetime(_full_year(parts["year"]), month_number, int(parts["day"] or 1))
    return None


def _full_year(digits: str) -> int:
    """Two digits mean 1969 to 2068, as in POSIX."""
    return int(digits) if len(digits) == 4 else int(digits) + (1900 if int(digits) >= 69 else 2000)
