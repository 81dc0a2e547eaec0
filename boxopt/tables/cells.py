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
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from boxopt.features import COUNTED_DATES, Feature, normalise_name, plain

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

# The longest float has 309 digits before its point. The patterns are slow on a long text.
_MAX_VALUE_LENGTH = 500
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
_BOUND = re.compile(r"([<>]=?|[≤≥]) ?")
_POWERS = {"k": 3, "thousand": 3, "tsd": 3, "m": 6, "mn": 6, "mln": 6, "mio": 6, "million": 6}
_POWERS |= {"b": 9, "g": 9, "bn": 9, "mrd": 9, "billion": 9, "t": 12, "tn": 12, "trillion": 12}
# A small g or t, and a small m after a space, are grams, tonnes and metres.
_MAGNITUDE = re.compile(
    rf"(?<=\d)( ?(?:[kKMB]|(?i:{'|'.join(word for word in _POWERS if len(word) > 1)}))|[mbGT])\.?"
    rf"(?= ?{_CURRENCY}?\)?$)"
)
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
    r"(?:,? +|T|(?<=[/a-z]\d{4}):|(?<=[a-z]\d\d):)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?([ap]m)?"
    r" ?(?:z|utc|gmt)?([+-]\d\d:?(?:\d\d)?)?$",
    re.I,
)
_CLOCK_FIELDS = (
    (r"[ap]m", "%p"),
    (r"(z|[+-]\d\d:?\d\d)$", "%z"),
    *((r"\d+", field) for field in ("%H", "%M", "%S", "%f")),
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

# Two digits mean 1969 to 2068, as in POSIX.
LATEST_YEAR = 2068
_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)
_MIN_MICROSECONDS = (dt.datetime.min - _EPOCH) // _MICROSECOND
_MAX_MICROSECONDS = (dt.datetime.max - _EPOCH) // _MICROSECOND


class Markers:
    """The texts that mean a missing value in any column: the user's, or else the usual ones."""

    def __init__(self, given: Iterable[str] | None = None) -> None:
        self.are_given = given is not None
        # A marker stands for its value, however that is written: -999 for -999.0, a day for its midnight.
        self.numbers = {
            number
            for text in given or ()
            if (number := _only_number(text)) is not None and math.isfinite(number)
        }
        self.moments = {moment for text in given or () if (moment := _only_moment(text)) is not None}
        iso_forms = (_EPOCH + moment * _MICROSECOND for moment in self.moments)
        spellings = (form for each in iso_forms for form in (as_text(each), str(each), each.isoformat()))
        self.texts = MISSING_TEXT if given is None else frozenset({"", *given, *spellings})

    @classmethod
    def of(cls, feature: Feature) -> Markers:
        """The markers that the feature was learnt with."""
        reading = feature.read_as or feature.reading
        return cls(reading.missing if reading else None)

    @staticmethod
    @lru_cache(maxsize=16)
    def cached(given: tuple[str, ...] | None) -> Markers:
        return Markers(given)

    def has(self, text: str) -> bool:
        return text in self.texts or (bool(self.numbers) and plain_number(text) in self.numbers)

    def has_value(self, text: str) -> bool:
        """Whether the text is missing in a column of numbers or dates."""
        return is_missing_value(text) or self.has(text)


class Number(NamedTuple):
    value: float
    unit: str = ""


def is_null(cell: object) -> bool:
    return cell is None or cell is pd.NaT or cell is pd.NA or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: object) -> str:
    """The cell as a text file would hold it."""
    if isinstance(cell, str):
        return cell
    if is_null(cell):
        return ""
    if isinstance(cell, bytes):
        return str(plain(cell))
    if isinstance(cell, dt.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(float(cell)).removesuffix(".0")
    return str(cell).removesuffix(" 00:00:00")


def clean(cell: object) -> str:
    """The cell without padding, or the quotes that some programs leave inside it."""
    text = (cell if type(cell) is str else as_text(cell)).strip(_PADDING).strip()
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
    if len(text) > _MAX_VALUE_LENGTH:
        return None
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


def parse_amount(text: str, mark: str) -> Number | None:
    """Like `parse_number`, but 1.2k is 1200, and <0.5 is the nearest number below 0.5."""
    bound = _BOUND.match(text)
    text = _MAGNITUDE.sub(
        lambda suffix: f"e{_POWERS[suffix[1].strip().lower()]}", text[bound.end() :] if bound else text
    )
    number = parse_number(text, mark)
    if number is None or bound is None or bound[1] not in ("<", ">"):
        return number
    return Number(math.nextafter(number.value, -math.inf if bound[1] == "<" else math.inf), number.unit)


def any_amount(text: str) -> Number | None:
    return parse_amount(text, ".") or parse_amount(text, ",")


def has_magnitude(text: str) -> bool:
    return _MAGNITUDE.search(text) is not None


def plain_number(cell: object) -> float | None:
    """What float() makes of a cell, but for 1_000, which in a table is a code."""
    try:
        return None if isinstance(cell, str) and "_" in cell else float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None


def is_padded_code(text: str) -> bool:
    """Whether this is digits with a leading zero. Shorter ones are mostly hours, days and months."""
    return len(text) >= 3 and text.startswith("0") and text.isdecimal()


def any_number(text: str) -> Number | None:
    """Parse cleaned text with either decimal mark."""
    return parse_number(text, ".") or parse_number(text, ",")


def parse_date(text: str, order: str, latest_year: int = LATEST_YEAR) -> int | None:
    """Microseconds since 1970, in UTC if the text has a zone. `order` is "dmy" or "mdy"."""
    try:
        moment = _parse_datetime(text, order, latest_year) if len(text) <= _MAX_VALUE_LENGTH else None
    except (ValueError, OverflowError):
        return None
    return None if moment is None else _microseconds(moment)


def parse_formatted_date(text: str, pattern: str, latest_year: int = LATEST_YEAR) -> int | None:
    """Like `parse_date`, for a pattern of `strptime` or a name in `COUNTED_DATES`."""
    try:
        if pattern in COUNTED_DATES:
            step, origin = COUNTED_DATES[pattern]
            # A spreadsheet's fraction of a day is good to about a millisecond.
            count = round((float(text) - origin) * step, -3 if pattern == "excel" else 0)
            return _microseconds(_EPOCH + int(count) * _MICROSECOND)
        moment = dt.datetime.strptime(text, pattern)
        # strptime takes 2024111 for the first of November.
        if text.isdecimal() and len(text) != len(moment.replace(year=2000).strftime(pattern)):
            return None
        if "%y" in pattern:
            moment = moment.replace(year=_full_year(f"{moment.year % 100:02}", latest_year))
        return _microseconds(moment)
    except (ValueError, OverflowError, re.error):
        return None


def date_pattern(text: str, order: str | None) -> str | None:
    """The pattern of `strptime` in which this date is written, if there is one. ISO 8601 needs none."""
    if is_iso_date(text) or (moment := parse_date(text, order or "dmy")) is None:
        return None
    time = _TIME.search(text)
    day, clock = (text[: time.start(1)], text[time.start(1) :]) if time else (text, "")
    for old, new in _CLOCK_FIELDS:
        clock = re.sub(old, new, clock, count=1, flags=re.I)
    for word in re.findall(r"[A-Za-z]{3,}", day):
        field = "%b" if word.lower() in _MONTHS else "%a"
        day = day.replace(word, field if len(word) == 3 else field.upper())
    numbers = re.findall(r"\d+", day)
    is_named, is_year_first = "%b" in day.lower(), len(numbers[0]) == 4
    if not (order or is_named or is_year_first):
        return None
    fields = "ymd" if is_year_first else "dmy" if is_named else order or ""
    fields = fields.replace("m", "") if is_named else fields
    for field, digits in zip(fields, numbers, strict=False):
        day = day.replace(digits, "%Y" if len(digits) == 4 else f"%{field}", 1)
    pattern = day + (clock.replace("%H", "%I") if "%p" in clock else clock)
    return pattern if parse_formatted_date(text, pattern) == moment else None


def order_of(pattern: str | None) -> str | None:
    """The date order of a pattern that starts with the day and the month."""
    return {"dm": "dmy", "md": "mdy"}.get("".join(re.findall("%(.)", pattern or "")[:2]))


def is_iso_date(text: str) -> bool:
    return _ISO_START.match(text) is not None and parse_date(text, "dmy") is not None


def is_date(text: str) -> bool:
    return parse_date(text, "dmy") is not None or parse_date(text, "mdy") is not None


def is_value(cell: str) -> bool:
    return plain_number(cell) is not None or any_amount(cell) is not None or is_date(cell)


def _only_number(text: str) -> float | None:
    """The value of a number without a unit, unless it may have a comma between thousands."""
    if (value := plain_number(text)) is not None:
        return value
    readings = {parse_number(text, mark) for mark in ".,"}
    numbers = [number.value for number in readings if number and not number.unit]
    return numbers[0] if len(numbers) == 1 else None


def _only_moment(text: str) -> int | None:
    """The value of a date that has only one reading."""
    moments = {parse_date(text, order, year) for order in ("dmy", "mdy") for year in (1968, LATEST_YEAR)}
    known = [moment for moment in moments if moment is not None and moment >= _MIN_MICROSECONDS]
    return known[0] if len(known) == 1 else None


def _microseconds(moment: dt.datetime) -> int:
    offset = moment.utcoffset() or dt.timedelta()
    return min((moment.replace(tzinfo=None) - _EPOCH - offset) // _MICROSECOND, _MAX_MICROSECONDS)


def _parse_datetime(text: str, order: str, latest_year: int) -> dt.datetime | None:
    if _ISO_START.match(text):
        try:
            return dt.datetime.fromisoformat(text)
        except ValueError:
            pass
    text = " ".join(text.split())
    time_parts = _TIME.search(text)
    day = _parse_day(text[: time_parts.start()] if time_parts else text, order, latest_year)
    if day is None or time_parts is None:
        return day
    hour, minute, second, fraction, am_pm, zone = time_parts.groups("")
    hours = int(hour) % 12 + 12 * (am_pm.lower() == "pm") if am_pm else int(hour)
    time = dt.time.fromisoformat(f"{hours:02}:{minute}:{second or '00'}.{fraction or 0}{zone}")
    return dt.datetime.combine(day, time)


def _parse_day(text: str, order: str, latest_year: int) -> dt.datetime | None:
    if parts := _YEAR_FIRST.fullmatch(text):
        return dt.datetime(int(parts[1]), int(parts[3] or parts[5]), int(parts[4] or 1))
    if parts := _YEAR_LAST.fullmatch(text):
        if parts[2] == "." and len(parts[4]) == 2 and len(text) < len("dd.mm.yy"):
            return None  # A version, such as 1.2.10.
        day, month = (parts[1], parts[3]) if order == "dmy" else (parts[3], parts[1])
        return dt.datetime(_full_year(parts[4], latest_year), int(month), int(day))
    for pattern in _NAMED_MONTH:
        if (parts := pattern.fullmatch(text)) and parts["month"].lower() in _MONTHS:
            month_number = _MONTHS[parts["month"].lower()]
            return dt.datetime(_full_year(parts["year"], latest_year), month_number, int(parts["day"] or 1))
    return None


def _full_year(digits: str, latest_year: int) -> int:
    return int(digits) if len(digits) == 4 else latest_year - (latest_year - int(digits)) % 100
