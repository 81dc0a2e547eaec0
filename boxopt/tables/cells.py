"""Parsing cells as missing values, numbers, dates or levels: one at a time, or plain ones by the column.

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
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from boxopt.features import COUNTED_DATES, Flags, Floats, normalise_name, plain, to_datetime
from boxopt.tables.table import Cells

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
# Each group of one letter is named after its field in `strptime`.
_DAY, _MONTH, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<b>[a-zäéû]{3,10})", r"(?P<y>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?P<a>[a-z]{3,9}),? +)?"
_TIME = (
    r"(?:,? +|T|(?<=[/a-z]\d{4}):|(?<=[a-z]\d\d):)(?P<H>\d\d?):(?P<M>\d\d)"
    r"(?::(?P<S>\d\d)(?:[.,](?P<f>\d+))?)? *(?P<p>[ap]m)? *(?:utc|gmt)?(?P<z>z|[+-]\d\d:?(?:\d\d)?)?"
)
_VERSION = r"(?:\d\.\d\d?|\d\d\.\d)\.\d\d(?!\d)"
_DIGIT = re.compile(r"\d")
# Left for `re` to compile on first use, since that is slow and many tables need none.
_DATE_FORMS = {
    order: [
        f"(?i){day}(?:{_TIME})?"
        for day in (
            rf"(?!{_VERSION})(?P<{order[0]}>\d\d?)(?P<gap>[-/.])(?P<{order[1]}>\d\d?)(?P=gap){_YEAR}",
            r"(?P<y>\d{4})(?P<gap>[-/.])(?P<m>\d\d?)(?P=gap)(?P<d>\d\d?)",
            r"(?P<y>\d{4})[-/](?P<m>0[1-9]|1[0-2])",
            rf"{_WEEKDAY}{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}",
            rf"{_WEEKDAY}{_MONTH}[-/. ]+{_DAY}[-/, ]+{_YEAR}",
            rf"(?P<y>\d{{4}})(?:[-/]| +){_MONTH}(?:[-/]| +){_DAY}",
            rf"{_MONTH}(?:[-/]| +)(?P<y>\d{{4}})",
        )
    ]
    for order in ("dmy", "mdy")
}

# Two digits mean 1969 to 2068, as in POSIX.
LATEST_YEAR = 2068
_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)
_MIN_MICROSECONDS = (dt.datetime.min - _EPOCH) // _MICROSECOND
_MAX_MICROSECONDS = (dt.datetime.max - _EPOCH) // _MICROSECOND

MAX_EXACT_INTEGER = 2.0**53
_TO_FLOAT = pc.CastOptions.safe(pa.float64())
_PROBED_CELLS = 100
_CHUNK_CELLS = 1 << 16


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
        iso_forms = map(to_datetime, self.moments)
        spellings = (form for each in iso_forms for form in (as_text(each), str(each), each.isoformat()))
        self.texts = MISSING_TEXT if given is None else frozenset({"", *given, *spellings})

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
    if _ISO_START.match(text):
        with suppress(ValueError):
            return _microseconds(dt.datetime.fromisoformat(text))
    if not (found := _match_date(text, order)):
        return None
    part = found.groupdict("")
    try:
        month = int(part["m"]) if "m" in part else _MONTHS[part["b"].lower()]
        moment = dt.datetime(_full_year(part["y"], latest_year), month, int(part.get("d", 1)))
        if part["H"]:
            hour = int(part["H"]) % 12 + 12 * (part["p"].lower() == "pm") if part["p"] else int(part["H"])
            clock = f"{hour:02}:{part['M']}:{part['S'] or '00'}.{part['f'] or 0}{part['z'].upper()}"
            moment = dt.datetime.combine(moment, dt.time.fromisoformat(clock))
        return _microseconds(moment)
    except ValueError:
        return None


def _match_date(text: str, order: str) -> re.Match[str] | None:
    text = text if text.isprintable() else re.sub(r"\s", " ", text)
    for form in _DATE_FORMS[order] if len(text) <= _MAX_VALUE_LENGTH and _DIGIT.search(text) else ():
        if (found := re.fullmatch(form, text)) and (
            "m" in found.re.groupindex or found["b"].lower() in _MONTHS
        ):
            return found
    return None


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
    if is_iso_date(text) or not (found := _match_date(text, order or "dmy")):
        return None
    pattern = text
    for field in sorted(found.re.groupindex, key=found.start, reverse=True):
        if len(field) == 1 and found[field]:
            letter = field.upper() if field in "yab" and len(found[field]) > 3 else field
            pattern = f"{pattern[: found.start(field)]}%{letter}{pattern[found.end(field) :]}"
    pattern = pattern.replace("%H", "%I") if found["p"] else pattern
    moment = parse_formatted_date(text, pattern)
    is_right = moment is not None and moment == parse_date(text, order or "dmy")
    return pattern if is_right and (order or not order_of(pattern)) else None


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


def _full_year(digits: str, latest_year: int) -> int:
    return int(digits) if len(digits) == 4 else latest_year - (latest_year - int(digits)) % 100


def is_typed(cells: Cells, kinds: str = "fiubmM") -> bool:
    """Whether this is an array of numbers, dates or durations, with one of NumPy's `kinds`."""
    return isinstance(cells, np.ndarray) and cells.dtype.kind in kinds


def as_strings(cells: Cells) -> pa.Array:
    """Each cell as a text file would hold it."""
    if (text := _only_text(cells)) is not None:
        return text
    codes, distinct = factorize(cells)
    return _strings(map(as_text, distinct)).take(codes)


def text_and_numbers(cells: Cells) -> tuple[pa.Array | None, Floats | None]:
    """The cells that are text, and those that are typed numbers or durations, if there are any of each."""
    if is_typed(cells, "m"):
        return None, cells / np.timedelta64(1, "s")
    if is_typed(cells, "fiub"):
        return None, np.asarray(widened(cells), dtype=np.float64)
    if (text := _only_text(cells)) is not None:
        return text, None
    codes, distinct = factorize(cells)
    numbers = np.array(list(map(_typed_number, distinct)), dtype=np.float64)
    texts = ("" if is_number else as_text(cell) for cell, is_number in zip(distinct, ~np.isnan(numbers)))  # noqa: B905
    return _strings(texts).take(codes), numbers[codes]


def factorize(cells: Cells) -> tuple[NDArray[np.integer], list[Any]]:
    """A code for each cell, and the distinct cells in order of appearance."""
    if not isinstance(cells, np.ndarray):
        coded = as_strings(cells).dictionary_encode(null_encoding="encode")
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()
    if cells.dtype != object:
        codes, values = pd.factorize(widened(cells), use_na_sentinel=False)
        return codes, list(pd.Index(values)) if cells.dtype.kind in "mM" else values.tolist()
    # pandas' own hashing of text stops at a NUL character.
    items = cells.tolist()
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(items))}
    return np.fromiter(map(code_of.__getitem__, items), dtype=np.intp, count=len(items)), list(code_of)


def text_at(cells: Cells, row: int) -> str:
    return clean(factorize(cells[row : row + 1])[1][0])


def spread(cells: Cells, count: int) -> Any:
    """About `count` cells from all over a column, because its first rows are often alike."""
    return cells if len(cells) < 2 * count else cells.take(np.arange(0, len(cells), len(cells) // count))


def without(text: pa.Array, markers: frozenset[str]) -> pa.Array:
    """The text trimmed, and null where it is one of the `markers`."""
    text = pc.ascii_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, _as_array(markers)), pa.scalar(None, text.type), text)


def marks_in(text: pa.Array) -> str:
    """Which of a point and a comma occur."""
    written = _bytes_of(text)[1]
    return "".join(mark for mark in ".," if mark.encode() in written)


def plain_numbers(text: pa.Array, mark: str = ".") -> Floats | None:
    """The numbers, if each cell is null or digits with this decimal mark. Arrow rounds as float() does."""
    if mark != "." and marks_in(text) not in ("", mark):
        return None
    text = pc.replace_substring(text, ",", ".") if mark == "," else text
    try:
        # A cast that fails still goes through every cell, and slowly.
        if len(text) > 10 * _PROBED_CELLS:
            pc.call_function("cast", [text[:_PROBED_CELLS]], _TO_FLOAT)
        return pc.call_function("cast", [text], _TO_FLOAT).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def is_filled(text: pa.Array) -> Flags:
    return text.is_valid().to_numpy(zero_copy_only=False)


def spelling_hashes(cells: Cells, values: Floats) -> NDArray[np.uint16]:
    """A number for each cell that tells the spellings of one value apart, at little cost."""
    if is_typed(cells):
        return cells.astype(np.uint16) if is_typed(cells, "iu") else np.zeros(len(cells), np.uint16)
    text = as_strings(cells)
    offsets, written = _bytes_of(text)
    last_bytes = np.frombuffer(b"\0" + written, np.uint8)[offsets[1:]]
    hashes: NDArray[Any] = (offsets[1:] - offsets[:-1]).astype(np.uint16) << 8 | last_bytes
    if (is_long := np.abs(values) >= MAX_EXACT_INTEGER).any():
        hashes[is_long] = pd.util.hash_array(text.filter(is_long).to_numpy(zero_copy_only=False))
    return hashes


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """Short floats as the decimals that they print as, so that a float32 0.7 is the 0.7 of a text file."""
    if values.dtype.kind != "f" or values.dtype.itemsize >= 8:
        return values
    wide = np.empty(values.size)
    for start in range(0, values.size, _CHUNK_CELLS):
        part = values.flat[start : start + _CHUNK_CELLS]
        text = pa.array(part if part.dtype == np.float32 else part.astype(str)).cast(pa.string())
        wide[start : start + _CHUNK_CELLS] = text.cast(pa.float64())
    return wide.reshape(values.shape)


def _only_text(cells: Cells) -> pa.Array | None:
    if isinstance(cells, pa.ChunkedArray):
        # Combining copies even a single chunk.
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if not isinstance(cells, np.ndarray):
        return cells
    with suppress(pa.ArrowException, UnicodeError, OverflowError):
        return pa.array(cells, pa.large_string(), from_pandas=True) if cells.dtype == object else None
    return None


def _strings(texts: Iterable[str]) -> pa.Array:
    return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())


def _typed_number(cell: object) -> float | None:
    if isinstance(cell, dt.timedelta):
        return cell.total_seconds()
    if isinstance(cell, str | bytes):
        return None
    return plain_number(str(cell) if isinstance(cell, np.floating) else cell)


@lru_cache(maxsize=16)
def _as_array(markers: frozenset[str]) -> pa.Array:
    return pa.array(list(markers), pa.string(), from_pandas=False)


def _bytes_of(text: pa.Array) -> tuple[NDArray[Any], bytes]:
    """Where each cell starts and the last one ends, and the bytes. Arrow's calls are slow on a wide table."""
    _, offsets, data = text.buffers()
    starts = np.frombuffer(offsets, np.int64 if pa.types.is_large_string(text.type) else np.int32)
    starts = starts[text.offset : text.offset + len(text) + 1]
    return starts - starts[0], bytes(memoryview(data or b"")[starts[0] : starts[-1]])
