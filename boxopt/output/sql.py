"""A model as one SQL expression, which is never NULL.

Numbers and dates may be text. The SQL reads the spellings that the model was learnt from, and not the others
that `predict` can work out. Each reader says which cells it can read, so that the query can fail on the rest.
"""

from __future__ import annotations

import math
import re
import string
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from boxopt.boxes import Boxes, tiers_of
from boxopt.conditions import Condition, Interval, Missing, named_levels, written_ends
from boxopt.errors import InputError
from boxopt.expressions import as_code, formula_of, raw_names, raw_positions
from boxopt.features import COUNTED_DATES, ColumnReading, Feature, Level
from boxopt.output.dialects import TESTED, Dialect, Parser, among, sqlite_may_misread
from boxopt.output.readings import marker_texts, passing_range, reading_of
from boxopt.tables.cells import LATEST_YEAR, Markers, any_number, clean, has_magnitude, spelling_key
from boxopt.tables.levels import LevelMatcher
from boxopt.tables.values import needs_shares

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_INVISIBLE = "\v-\x1f\x85\u1680\u2000-\u200b\u2028-\u202f\u205f\u3000\ufeff"
_MATHEMATICAL = "\U0001d400-\U0001d7ff"
# DuckDB's read_csv turns a column of either pair into BOOLEAN.
_BOOLEAN_WORDS = ({"yes": "true", "no": "false"}, {"t": "true", "f": "false"})
_HAS_TIERS = "The rules are in tiers. To rank the rows, export them with --select tier or --select rate."
_COMMON_MARKERS = ("", "-", "?", "n/a", "na", "nan", "none", "null")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "I": 2, "M": 2, "S": 2, "p": 2} | dict.fromkeys("aAbB", 3)
# A reading holds its unit in the form NFKC, which has no raised digits, micro sign or no-break space.
_UNIT_SIGNS = {"²": "2", "³": "3", "\xb5": "\u03bc", "\xa0": " "}
_SEPARATOR = "[-/.,: ]"


def to_sql(boxes: Boxes, dialect: Dialect, select: str | None) -> str:
    """Whether a rule holds, or else the "box", the "tier" or the "rate" of the first that does."""
    used = {at: boxes.features[at] for at in raw_positions(boxes.features, boxes.used_features)}
    _check_names(boxes, used.values())
    truth = None if select else dialect.truth
    otherwise, *answers = (
        [truth[1], *[truth[0]] * boxes.n_boxes] if truth else _answers(boxes, dialect, select)
    )
    cases = []
    for at, feature in used.items():
        if dialect.parser and (test := _is_unreadable(dialect, dialect.parser, boxes, at)):
            words = dialect.string(f"boxopt cannot read this cell of {feature.name}: ")
            cell = dialect.text(dialect.column(str(feature.name)))
            message = f"CONCAT({words}, {cell})" if dialect.name == "mysql" else f"{words} || {cell}"
            failure = dialect.parser.fail.format(message, "BOOLEAN" if truth else "INTEGER")
            cases.append(f"  WHEN {test}\n    THEN {failure}")
    for box, answer in zip(boxes, answers, strict=True):
        tests = [_condition(dialect, boxes.features, part) for part in box]
        cases.append("  WHEN " + "\n    AND ".join(tests or ["1 = 1"]) + f" THEN {answer}")
    sql = "\n".join(["CASE", *(cases or [f"  WHEN 1 = 0 THEN {otherwise}"]), f"  ELSE {otherwise}", "END"])
    remarks = [*_remarks(list(used.values()), dialect), *[_HAS_TIERS] * bool(boxes.tiers and not select)]
    return "".join(f"/* {remark} */\n" for remark in remarks) + (sql if truth or select else f"{sql} > 0")


def _answers(boxes: Boxes, dialect: Dialect, select: str | None) -> list[str]:
    """What a row in no box gets, and then one in each box."""
    if select not in ("tier", "rate"):
        return list(map(str, range(boxes.n_boxes + 1)))
    tiers = tiers_of(boxes)
    return [
        str(tier) if select == "tier" else dialect.number(tiers.rates[tier]) for tier in (0, *tiers.of_box)
    ]


def _remarks(features: list[Feature], dialect: Dialect) -> Iterator[str]:
    """The SQL is often run by someone who has not read the manual."""
    if dialect.name not in TESTED:
        yield f"Untested dialect ({dialect.name}): compare the rows selected with boxopt predict."
    if not (dialect.parser or dialect.refuses_text or all(map(_is_text, features))):
        yield "Numbers and dates must have their own types. As text, they may select the wrong rows."
    if any(each.kind == "date" for each in features) and (not dialect.parser or dialect.name == "mysql"):
        yield "Times are in UTC, so set the time zone of the connection to UTC."
    for feature in features:
        unit = reading_of(feature).unit
        meaning = "a share, so 0.5 is 50%" if unit == "%" else f"in {unit}"
        # Other characters could end the comment.
        if unit and re.fullmatch(r"[\w .,%$€£¥°/-]+", remark := f"A number in {feature.name} is {meaning}."):
            yield remark


def _check_names(boxes: Boxes, used: Iterable[Feature]) -> None:
    names = list(map(str, raw_names(boxes.features)))
    for name in (str(feature.name) for feature in used):
        if not name:
            raise InputError("SQL cannot name a column whose name is empty; name it and fit again")
        for other in names:
            if other != name and other.translate(_ASCII_LOWER) == name.translate(_ASCII_LOWER):
                raise InputError(f"SQL cannot tell column {name!r} from {other!r}; rename one and fit again")


def _is_text(feature: Feature) -> bool:
    return feature.kind == "category" and not (
        feature.levels and all(type(level) in (int, float) for level in feature.levels)
    )


def _is_unreadable(dialect: Dialect, parser: Parser, boxes: Boxes, position: int) -> str | None:
    feature, parts = boxes.features[position], [part for box in boxes for part in box]
    if not _is_text(feature):
        value, own = _read_column(dialect, feature), [part for part in parts if part.feature == position]
        tests = [value.is_unreadable or "", _may_cross_a_threshold(dialect, feature, value.sql, own)]
        for part in parts:
            if part.feature != position and position in raw_positions(boxes.features, [part.feature]):
                derived = _value_of(dialect, boxes.features, part.feature)
                tests += _is_inexact_operand(dialect, feature, value.sql, derived, part)
        return " OR ".join(filter(None, dict.fromkeys(tests)))
    column, names = dialect.column(str(feature.name)), [str(level) for level in feature.levels]
    text = dialect.text(column)
    cell, is_glob = dialect.trim.format(text), dialect.name == "sqlite"
    # `predict` sees through quotes and invisible padding.
    ends = f"[{_INVISIBLE}]"
    patterns = ["'[^']*'", f"{ends}*", f"*{ends}"] if is_glob else [f"^'[^'].*'$|^{ends}", f"{ends}$"]
    tests = [dialect.matches(cell, pattern) for pattern in patterns]
    if reading_of(feature).merges_spellings and names:
        # A cell may be a level in forms that SQL does not fold, if it has some and nothing foreign.
        plain, others = _alphabets(names)
        has_other, has_foreign = (
            dialect.matches(text, ("*[^{}]*" if is_glob else "[^{}]").format(chars))
            for chars in (plain, plain + others)
        )
        tests.append(f"{has_other}\n      AND NOT {has_foreign}")
    test = "\n    OR ".join(tests)
    if known := [name for name in names if clean(name) != name or not name.isprintable()]:
        test = f"({test}) AND {dialect.among(text, known, negated=True)}"
    # A loader that turns codes into numbers makes 1.1 and 1.10 equal.
    loose = LevelMatcher(feature.levels).loose
    if shared := [dialect.number(key) for key, at in loose.items() if at is None and isinstance(key, float)]:
        test += f" OR {_is_among(dialect, parser, column, shared, must_be_typed=True)}"
    return test


def _alphabets(names: list[str]) -> tuple[str, str]:
    """Character classes: what these levels are spelt with, and the forms that `predict` takes for it."""
    keys = [spelling_key(name) for name in names]
    spelt = "".join(unicodedata.normalize(form, name) for name in names + keys for form in ("NFC", "NFD"))
    letters = {
        char
        for char in spelt + spelt.upper() + spelt.lower()
        if char.isalpha() or (char.isprintable() and not char.isascii())
    }
    whole = "\n".join(f"{key}." for key in keys)
    others = "".join(char for char, key in _other_forms().items() if key in whole and char not in letters)
    return f"\t\n\r\xa0 -@[-`{{-~{''.join(sorted(letters))}", others + _INVISIBLE * (
        " " in whole
    ) + _MATHEMATICAL


@cache
def _other_forms() -> dict[str, str]:
    """Full-width letters, ligatures and the like, each with the text that it stands for."""
    chars = filter(str.isprintable, map(chr, range(0x80, 0x10000)))
    keys = {char: unicodedata.normalize("NFKC", char).casefold() for char in chars}
    return {char: key for char, key in keys.items() if key != char.lower()}


def _may_cross_a_threshold(dialect: Dialect, feature: Feature, value: str, parts: list[Condition]) -> str:
    """A test for the few values that the database could put on the other side of a threshold."""
    if feature.kind != "number" or reading_of(feature).is_float32:
        return ""
    column, intervals = dialect.column(str(feature.name)), [one for one in parts if isinstance(one, Interval)]
    ends = [(end, sign) for one in intervals for end, sign in ((one.lower, 1), (one.upper, -1))]
    ends = [(end, sign) for end, sign in ends if 1e-37 < abs(end) < 1e38]
    if dialect.name == "mysql":
        # It widens a FLOAT's bits, where `predict` takes the decimal that it prints as.
        shorts = [(np.float32(end), end, sign) for end, sign in ends]
        odd = [
            float(x)
            for x, end, sign in shorts
            if (sign * float(x) >= sign * end) != (sign * float(str(x)) >= sign * end)
        ]
        value = f"CAST({column} AS DOUBLE)"
        is_stored_so = f"{value} <> CAST(CONCAT({column}) AS DOUBLE)"
    elif dialect.name == "sqlite":
        pairs = [(end, math.nextafter(end, -sign * math.inf)) for end, sign in ends]
        odd = [each for pair in pairs if any(map(sqlite_may_misread, pair)) for each in pair]
        is_stored_so = f"TYPEOF({column}) = 'text'"
    else:
        return ""
    return f"{is_stored_so} AND {among(value, list(map(dialect.number, sorted(set(odd)))))}" if odd else ""


def _is_inexact_operand(
    dialect: Dialect, feature: Feature, value: str, derived: str, part: Condition
) -> list[str]:
    """Tests for the cells that the database would not compute with as `predict` does."""
    column, reading = dialect.column(str(feature.name)), reading_of(feature)
    if reading.is_float32 and dialect.name == "postgres":
        # Beyond this, it may print a float32 with a digit too many.
        return [f"ABS({value}) >= {2**25}"]
    if dialect.name == "mysql" and feature.kind == "number" and reading.unit != "s":
        return [f"CAST({column} AS DOUBLE) <> CAST(CONCAT({column}) AS DOUBLE)"]
    if dialect.name != "sqlite":
        return []
    if feature.kind == "date":
        milliseconds = "*" + ":??" * (reading.date_format != "unix") + ".[0-9][0-9][0-9]"
        return [dialect.matches(column, f"{milliseconds}{'0' * n_zeros}[1-9]*") for n_zeros in range(3)]
    # It can misread the last bit of text with over four decimals, which matters only at a threshold.
    ends = (part.lower, part.upper) if isinstance(part, Interval) else ()
    return [
        f"TYPEOF({column}) = 'text' AND {value} <> ROUND({value} * 1e4) / 1e4 "
        f"AND ABS({derived} - ({dialect.number(end)})) <= 1e-12 * (ABS({value}) + {abs(end)!r})"
        for end in filter(math.isfinite, ends)
    ]


def _is_among(dialect: Dialect, parser: Parser, column: str, numbers: list[str], must_be_typed: bool) -> str:
    text = dialect.text(column)
    is_number = dialect.is_numeral(text) + f" AND {parser.is_number.format(column)}" * must_be_typed
    return f"CASE WHEN {is_number} THEN {among(parser.to_number.format(text), numbers)} ELSE 1 = 0 END"


def _condition(dialect: Dialect, features: Sequence[Feature], condition: Condition) -> str:
    feature = features[condition.feature]
    if _is_text(feature):
        return _text_condition(dialect, feature, condition)
    value = _value_of(dialect, features, condition.feature)
    if isinstance(condition, Missing):
        return f"{value} IS NULL"
    if feature.kind != "category" and isinstance(condition, Interval):
        test = _interval(dialect, value, feature, condition.lower, condition.upper)
    else:
        levels, negated = named_levels(feature, condition)
        test = among(value, [dialect.number(float(level)) for level in levels], negated)
    if not condition.or_missing:
        return test
    if dialect.truth and test != "1 = 0":
        return f"COALESCE({test}, {dialect.truth[0]})"
    return f"({test} OR {value} IS NULL)"


def _interval(dialect: Dialect, value: str, feature: Feature, lower: float, upper: float) -> str:
    literal = dialect.moment if feature.kind == "date" else dialect.number
    if feature.kind != "date":
        lower, upper = passing_range(reading_of(feature), lower, upper)
        if not dialect.parser and any(2**53 <= abs(end) < math.inf for end in (lower, upper)):
            # `predict` rounds a large integer before it compares.
            value = dialect.cast(value, "DOUBLE")
    elif dialect.name == "sqlite":
        # It rounds times to milliseconds, which must not move a threshold outwards.
        lower = lower + -lower % 1000 if math.isfinite(lower) else lower
        upper = upper - upper % 1000 if math.isfinite(upper) else upper
    if lower == upper:
        return f"{value} = {literal(lower)}"
    # The float next to 0 is too small for some databases, so ``x > 0`` must stay as it was typed.
    (lower, is_above), (upper, is_below) = written_ends(feature, Interval(0, lower, upper))
    ends = [(">" if is_above else ">=", lower), ("<" if is_below else "<=", upper)]
    tests = [f"{value} {sign} {literal(end)}" for sign, end in ends if math.isfinite(end)]
    if len(tests) == 2 and not (is_above or is_below):
        return f"{value} BETWEEN {literal(lower)} AND {literal(upper)}"
    return " AND ".join(tests) or f"{value} IS NOT NULL"


def _text_condition(dialect: Dialect, feature: Feature, condition: Condition) -> str:
    levels, negated = named_levels(feature, condition)
    column, names = dialect.column(str(feature.name)), [str(level) for level in feature.levels]
    # A loader may have turned other levels into numbers or booleans.
    has_words = dialect.parser is None and not all(map(_may_be_typed, names))
    text = column if has_words else dialect.text(column)
    cell = dialect.trim.format(text)
    if padded := [name for name in names if name != name.strip()]:
        cell = f"CASE WHEN {dialect.among(text, padded)} THEN {text} ELSE {cell} END"
    tests = _level_tests(dialect, feature, levels, text, cell)
    if negated != condition.or_missing:
        markers = [marker for marker in marker_texts(reading_of(feature)) if marker not in names]
        if dialect.name in ("oracle", "exasol"):
            # Empty text is NULL there, and NOT IN is never true of a list with a NULL.
            markers = list(filter(None, markers))
        tests.append(dialect.among(cell, markers))
    is_null = f"{cell if dialect.name in ('oracle', 'exasol') else column} IS NULL"
    test = " OR ".join(tests or ["1 = 0"])
    if negated:
        test = f"NOT ({test})"
    if condition.or_missing:
        return f"({test} OR {is_null})"
    return f"({test})" if len(tests) > 1 and not negated else test


def _level_tests(
    dialect: Dialect, feature: Feature, levels: Sequence[Level], text: str, cell: str
) -> list[str]:
    """A level matches in any case and spacing, unless that would take another level or a marker for it."""
    reading, column = reading_of(feature), dialect.column(str(feature.name))
    matcher = LevelMatcher(feature.levels, Markers(reading.missing))
    keys = {spelling_key(str(level)) for level in feature.levels}
    booleans = next((words for words in _BOOLEAN_WORDS if keys <= set(words)), {})
    exact, loose, numbers = [], [], []
    for level in levels:
        position, value = feature.levels.index(level), _as_number(level)
        if matcher.find(str(level)) != position:
            raise InputError(f"SQL cannot tell {level!r} from its text in {feature.name!r}; merge the two")
        forms = [form for form in _forms(level, reading) if matcher.find(form) == position]
        if value is not None and matcher.loose.get(value) == position:
            if dialect.parser:
                numbers.append(dialect.number(value))
            else:
                forms += [repr(value), repr(value).removesuffix(".0")]
        folded = [each for form in forms for each in _folded(dialect, form)]
        others = [*matcher.markers.texts, *(str(each) for each in feature.levels if each != level)]
        is_distinct = set(folded).isdisjoint(each for other in others for each in _folded(dialect, other))
        loaded = [booleans[spelling_key(str(level))]] if booleans and dialect.name == "duckdb" else []
        if reading.merges_spellings and is_distinct and all(matcher.find(one) == position for one in folded):
            loose += folded + loaded
            exact += [str(level)] * (not str(level).isprintable())
        else:
            exact += forms + loaded
    tests = [dialect.among(cell, exact)] * bool(exact)
    if numbers and dialect.parser:
        tests.append(_is_among(dialect, dialect.parser, column, numbers, not reading.merges_spellings))
    spaced = dialect.single_spaced.format(text) if " " in "".join(loose) else text
    key = f"LOWER({dialect.trim.format(spaced)})"
    # LOWER changes only ASCII letters in SQLite, and in PostgreSQL under the C locale.
    capitals = {char: char.upper() for char in "".join(loose) if not char.isascii()}
    capitals = {char: capital for char, capital in capitals.items() if len(capital) == 1 and capital != char}
    if capitals and dialect.name == "postgres":
        pairs = {capital: capital.lower()[0] for capital in capitals.values()}
        key = f"TRANSLATE({key}, {dialect.string(''.join(pairs))}, {dialect.string(''.join(pairs.values()))})"
    elif capitals and dialect.name == "sqlite":
        classes = {char: f"[{char}{capitals.get(char, '')}]" for char in (*capitals, *"*?[")}
        patterns = dict.fromkeys(each.translate(str.maketrans(classes)) for each in loose)
        return tests + [f"{key} GLOB {dialect.string(pattern)}" for pattern in patterns]
    return tests + [dialect.among(key, loose)] * bool(loose)


def _folded(dialect: Dialect, text: str) -> tuple[str, str]:
    """What the SQL of a loose match makes of this text. Databases disagree on a final sigma."""
    text = " ".join(text.split()) if dialect.parser else text.strip(" ")
    return text.lower(), "".join(char.lower()[0] for char in text)


def _forms(level: Level, reading: ColumnReading) -> Iterator[str]:
    text = str(level)
    yield from (text, unicodedata.normalize("NFD", text))
    if reading.merges_spellings:
        yield from (unicodedata.normalize("NFKC", text), text.lower(), text.upper(), text.title())
        yield from [] if _may_be_typed(text) else [text.removesuffix("."), f"{text}."]
    if (value := _as_number(level)) in (0, 1) and (reading.merges_spellings or text.isalpha()):
        yield "true" if value else "false"


def _as_number(level: Level) -> float | None:
    """What the level is in a database whose loader made it a number or a boolean."""
    key, number = spelling_key(str(level)), any_number(clean(level))
    if key in ("true", "false"):
        return float(key == "true")
    return number.value if number and not number.unit and math.isfinite(number.value) else None


def _may_be_typed(name: str) -> bool:
    return spelling_key(name) in ("yes", "no", "t", "f") or _as_number(name) is not None


class Value(NamedTuple):
    """`sql` is NULL for a missing value. It means nothing for a cell that `is_unreadable`."""

    sql: str
    is_unreadable: str | None = None


def _read_column(dialect: Dialect, feature: Feature) -> Value:
    column, reading = dialect.column(str(feature.name)), reading_of(feature)
    is_date, markers = feature.kind == "date", Markers(reading.missing)
    # A date that prints in ISO 8601 would fit a pattern with the year, then the day.
    if dialect.parser and not (reading.date_format or "").startswith("%Y-%d"):
        reader = _Reader(dialect, dialect.parser, column, reading)
        sql, is_unreadable = reader.date() if is_date else reader.number()
    elif (dialect.refuses_text and not needs_shares(reading)) or not (
        reading.unit or reading.decimal != "." or reading.date_format
    ):
        sql, is_unreadable = (dialect.instant if is_date else dialect.without_nan).format(column), None
    else:
        raise InputError(
            f"SQL for {dialect.name} cannot read {feature.name!r} as the model does "
            f"({reading.date_format or reading.unit or 'a decimal comma'}). If the database holds plain "
            "numbers or dates there, export the rules as text, delete its units and its 'read with', "
            "and export that file"
        )
    for marker in sorted(markers.moments if is_date else markers.numbers):
        lower, upper = map(dialect.number, passing_range(reading, float(marker), float(marker)))
        if lower == upper:
            sql = f"NULLIF({sql}, {dialect.moment(marker) if is_date else lower})"
        else:
            sql = f"CASE WHEN {sql} NOT BETWEEN {lower} AND {upper} THEN {sql} END"
    return Value(sql, is_unreadable)


def _value_of(dialect: Dialect, features: Sequence[Feature], position: int) -> str:
    """A column of numbers or dates, which may be derived."""
    if features[position].definition is None:
        return _read_column(dialect, features[position]).sql
    divisors = []

    def divisor(sql: str) -> str:
        divisors.append(sql)
        return dialect.divisor.format(sql)

    def number(value: float) -> str:
        return dialect.cast(dialect.number(value), "DOUBLE")

    sql = as_code(formula_of(features, position), lambda at: _operand(dialect, features[at]), number, divisor)
    # Only a finite number times 0 is 0.
    are_finite = " AND ".join(f"({each}) * 0 = 0" for each in dict.fromkeys([*divisors, sql]))
    return f"CASE WHEN {are_finite} THEN {sql} END"


def _operand(dialect: Dialect, feature: Feature) -> str:
    """The float64 that `predict` computes with."""
    sql, is_date = _read_column(dialect, feature).sql, feature.kind == "date"
    if not (is_date or reading_of(feature).is_float32):
        return sql if dialect.parser else dialect.cast(sql, "DOUBLE")
    if template := dialect.microseconds if is_date else dialect.as_float32:
        return dialect.cast(template.format(sql), "DOUBLE")
    why = "a date" if is_date else "a float32; make it a float64 and fit again"
    raise InputError(f"SQL for {dialect.name} cannot derive a column from {feature.name!r}, which is {why}")


class _Reader:
    def __init__(self, dialect: Dialect, parser: Parser, column: str, reading: ColumnReading) -> None:
        self._dialect, self._parser, self._column, self._reading = dialect, parser, column, reading
        self._text = dialect.text(column)
        # Where the decimal mark is a comma, programs put a no-break space before the unit.
        signs = reading.unit + " " * bool(reading.unit and reading.decimal == ",")
        for typed, usual in _UNIT_SIGNS.items():
            if usual in signs:
                self._text = f"REPLACE({self._text}, {dialect.string(typed)}, {dialect.string(usual)})"
        self._trimmed = f"TRIM({self._text})"
        self._has_glob = dialect.name == "sqlite"

    def number(self) -> Value:
        dialect, parser, reading, column = self._dialect, self._parser, self._reading, self._column
        # By way of its text, a 4-byte float is the decimal that it prints as.
        typed = dialect.without_nan.format(parser.to_number.format(self._text))
        if not reading.unit and reading.decimal == ".":
            if parser.is_strict:
                return Value(typed if reading.missing is None else _case([(self._is_no_marker(), typed)]))
            is_numeral = dialect.is_numeral(column)
            # A marker that is a numeral is found by its value.
            is_short = not self._has_glob and reading.missing is None
            is_present = dialect.matches(column, "[0-9]") if is_short else is_numeral
            return self._value([(is_present, parser.to_number.format(column))], is_numeral)
        branches = [(parser.is_number.format(column), typed)]
        if reading.unit == "s" and parser.duration:
            branches.append((parser.duration[0].format(column), parser.duration[1].format(column)))
        # Under magnitudes, 5m is millions.
        unit = "" if reading.has_magnitudes and has_magnitude(f"1{reading.unit}") else reading.unit
        digits = self._text
        group = "," if reading.decimal == "." else "."
        for old, new in [(unit, "e-2" * (unit == "%")), (" ", ""), (group, ""), (reading.decimal, ".")]:
            if old != new:
                digits = f"REPLACE({digits}, {dialect.string(old)}, '{new}')"
        is_readable = " OR ".join([*(test for test, _ in branches), self._is_amount(digits, unit, group)])
        if needs_shares(reading):
            is_readable = _case([(branches[0][0], f"ABS({typed}) <= 1"), ("1 = 1", is_readable)])
        has_digit = dialect.matches(self._text, "*[0-9]*" if self._has_glob else "[0-9]")
        is_value = has_digit if reading.missing is None else self._is_no_marker()
        branches.append((is_value, parser.to_number.format(digits)))
        return self._value(branches, is_readable)

    def date(self) -> Value:
        parser, pattern = self._parser, self._reading.date_format
        text = self._trimmed if pattern else self._text
        if pattern and self._dialect.name == "postgres":
            # Under another DateStyle, a date would print with its day or its month first.
            text = f"TRIM(TO_JSON({self._column}) #>> '{{}}')"
        branches = [(parser.is_iso.format(text), parser.from_iso.format(text))]
        if pattern in COUNTED_DATES:
            step, origin = COUNTED_DATES[pattern]
            # A spreadsheet's fraction of a day is good to about a millisecond.
            tick = 1000 if origin else 1
            count = f"(ROUND(({parser.to_number.format(text)} - {origin}) * {step / tick:.0f}) * {tick})"
            branches.append((self._dialect.is_numeral(text), parser.from_microseconds.format(count)))
        elif pattern and re.fullmatch(f"(%[{''.join(_WIDTHS)}]|{_SEPARATOR})+", pattern):
            # A pattern such as %Y-%m-%d %I:%M %p only begins as ISO 8601 does.
            branches.insert(0 if pattern[:2] == "%Y" else 1, self._formatted_date(f"LOWER({text})", pattern))
        is_readable = " OR ".join(test for test, _ in branches)
        if not parser.is_strict:
            is_readable = f"{_case(branches)} IS NOT NULL"
        if self._reading.missing is not None:
            branches.insert(0, (self._dialect.among(self._trimmed, marker_texts(self._reading)), "NULL"))
        return self._value(branches, is_readable)

    def _value(self, branches: list[tuple[str, str]], is_readable: str) -> Value:
        return Value(_case(branches), f"NOT ({is_readable}) AND {self._is_no_marker()}")

    def _is_no_marker(self) -> str:
        tests = [self._dialect.among(f"LOWER({self._trimmed})", _COMMON_MARKERS, negated=True)]
        if self._reading.missing is not None:
            tests.append(self._dialect.among(self._trimmed, marker_texts(self._reading), negated=True))
        return " AND ".join(tests)

    def _is_amount(self, digits: str, unit: str, group: str) -> str:
        """Whether the text has the unit once or not at all, and groups only thousands."""
        mark, sign = self._reading.decimal, "".join(map(self._literal, unit))
        if not self._has_glob:
            whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+)"
            number = f"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)" + "([eE][-+]?[0-9]+)?" * (unit != "%")
            forms = [f"{number} ?{sign}", f"{sign} ?-?{number}", number]
            allowed = "|".join(forms[:1] if unit == "%" else forms if unit else forms[2:])
            return self._dialect.matches(self._dialect.exact.format(self._trimmed), f"^[-+]?({allowed})$")
        faults = [f"*{mark}*{group}*", "*[0-9] [0-9]*", f"*[0-9][0-9][0-9][0-9]{group}*"]
        faults += [f"*[^0-9]{group}*", f"*[^0-9{group}]0*{group}*", f"*{group}[0-9][0-9][0-9][0-9]*"]
        faults += [f"*{group}{'?' * count}[^0-9]*" for count in range(3)]
        faults += [f"*{sign}*{sign}*", f"*[0-9]*{sign}*[0-9]*"] * bool(unit)
        padded = f"' ' || {self._text} || ' '"
        tests = [
            self._dialect.is_numeral(digits),
            *(f"NOT {self._dialect.matches(padded, fault)}" for fault in faults),
        ]
        return " AND ".join(tests + [self._dialect.matches(self._text, "*%*")] * (unit == "%"))

    def _literal(self, char: str) -> str:
        """A pattern for this character alone."""
        if self._has_glob:
            return f"[{char}]" if char in "*?[" else char
        return f"\\{char}" if char in "\\^" else f"[{char}]" if char in "$.|?*+(){}[]" else char

    def _formatted_date(self, text: str, pattern: str) -> tuple[str, str]:
        """Whether the text fits a pattern of `strptime`, and its moment. SQLite has no such function."""
        for separator in sorted(set(re.findall(_SEPARATOR, pattern)) - {"/"}):
            text = f"REPLACE({text}, '{separator}', '/')"
        fields, shapes = {}, []
        for position, part in enumerate(re.split(_SEPARATOR, pattern), start=1):
            codes, start, shape = part.replace("%", ""), 1, ""
            for code in codes:
                kind, width = "[a-z]" if code in "aAbBp" else "[0-9]", _WIDTHS[code]
                field = self._parser.part.format(text, position)
                if len(codes) == 1 and code in "dmHI":
                    shape += kind + ("*" if self._has_glob else "{1,2}")
                else:
                    shape += "[ap]m" if code == "p" else kind * width
                    field = f"SUBSTR({field}, {start}, {width})"
                if len(codes) == 1 and code in "aAbB":
                    shape += "*" if self._has_glob else "[a-z]*"
                fields[code] = field if code in "aAbBp" else self._parser.to_integer.format(field)
                start += width
            shapes.append(shape)
        fits = self._dialect.matches(text, "/".join(shapes) if self._has_glob else f"^{'/'.join(shapes)}$")
        if self._has_glob:
            letters = "a-z" * any(code in fields for code in "aAbBp")
            for fault in (f"*[^0-9/{letters}]*", "*" + "/*" * len(shapes)):
                fits += f" AND NOT {self._dialect.matches(text, fault)}"
        if "y" in fields:
            latest = self._reading.latest_year or LATEST_YEAR
            fields["Y"] = f"{latest} - ({latest} - {fields['y']}) % 100"
        if name := fields.get("b") or fields.get("B"):
            months = (f"WHEN '{month}' THEN {number}" for number, month in enumerate(_MONTHS, start=1))
            fields["m"] = f"CASE {name} {' '.join(months)} ELSE 0 END"
        if "I" in fields:
            afternoon = f" + CASE {fields['p']} WHEN 'pm' THEN 12 ELSE 0 END" if "p" in fields else ""
            fields["H"] = f"{fields['I']} % 12{afternoon}"
        unstated = {"Y": "1900", "m": "1", "d": "1", "H": "0", "M": "0", "S": "0"}
        return fits, self._parser.from_fields.format(*(fields.get(*each) for each in unstated.items()))


def _case(branches: list[tuple[str, str]]) -> str:
    return f"CASE {' '.join(f'WHEN {test} THEN {value}' for test, value in branches)} END"
