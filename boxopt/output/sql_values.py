"""SQL that reads a column of numbers or dates as `predict` does, whether it has its proper type or is text.

It reads the spellings that the model was learnt from, and not the others that `predict` can work out. Each
reader says which cells it can read, so that the query can fail on the rest.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from boxopt.errors import InputError
from boxopt.expressions import as_code, formula_of
from boxopt.features import COUNTED_DATES, ColumnReading, Feature
from boxopt.output.dialects import Dialect, Parser
from boxopt.output.readings import marker_texts, passing_range, reading_of
from boxopt.tables.cells import LATEST_YEAR, Markers, has_magnitude
from boxopt.tables.values import needs_shares

_COMMON_MARKERS = ("", "-", "?", "n/a", "na", "nan", "none", "null")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "I": 2, "M": 2, "S": 2, "p": 2} | dict.fromkeys("aAbB", 3)
# A reading holds its unit in the form NFKC, which has no raised digits, micro sign or no-break space.
_UNIT_SIGNS = {"²": "2", "³": "3", "\xb5": "\u03bc", "\xa0": " "}
_SEPARATOR = "[-/.,: ]"


class Value(NamedTuple):
    """`sql` is NULL for a missing value. It means nothing for a cell that `is_unreadable`."""

    sql: str
    is_unreadable: str | None = None


def read_column(dialect: Dialect, feature: Feature) -> Value:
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


def value_of(dialect: Dialect, features: Sequence[Feature], position: int) -> str:
    """A column of numbers or dates, which may be derived."""
    if features[position].definition is None:
        return read_column(dialect, features[position]).sql
    divisors = []

    def divisor(sql: str) -> str:
        divisors.append(sql)
        return f"NULLIF({sql}, 0)"

    def number(value: float) -> str:
        return dialect.cast(dialect.number(value), "DOUBLE")

    sql = as_code(formula_of(features, position), lambda at: _operand(dialect, features[at]), number, divisor)
    # Only a finite number times 0 is 0.
    are_finite = " AND ".join(f"({each}) * 0 = 0" for each in dict.fromkeys([*divisors, sql]))
    return f"CASE WHEN {are_finite} THEN {sql} END"


def _operand(dialect: Dialect, feature: Feature) -> str:
    """The float64 that `predict` computes with."""
    sql, is_date = read_column(dialect, feature).sql, feature.kind == "date"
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
