"""How each database spells the pieces that exported SQL is made of. sqlglot quotes names and text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from typing import Any

import sqlglot
from sqlglot import exp

from boxopt.errors import InputError
from boxopt.features import to_datetime
from boxopt.runtime.text import nearest

TESTED = ("sqlite", "duckdb", "postgres", "mysql", "spark")
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql", "sqlserver": "tsql", "mssql": "tsql"}
_NOT_SQL = ("", "dax", "prql", "tableau")
_MAX_DECIMAL_DIGITS = 15
_SCALE = 2.0**500
_NUMERAL = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"


@dataclass(frozen=True)
class Parser:
    """Templates with which a database reads numbers and dates from text, and fails on what it cannot read."""

    fail: str
    """Of a message and the type of the result."""
    is_number: str
    """Whether a cell has a numeric or boolean type."""
    to_number: str
    from_iso: str
    from_fields: str
    """Of the year, month, day, hour, minute and second."""
    from_microseconds: str
    part: str
    """Of text, and a position from 1 among its parts between slashes."""
    to_integer: str = "CAST({} AS INTEGER)"
    is_iso: str = "{} LIKE '____-__-__%'"
    duration: tuple[str, str] | None = None
    """Whether a cell has a type for durations, and its seconds."""
    is_strict: bool = True
    """Whether a conversion fails on text that it cannot read."""


@dataclass(frozen=True)
class Dialect:
    name: str
    as_text: str = ""
    trim: str = "TRIM({})"
    single_spaced: str = "{}"
    exact: str = "{}"
    """Text that compares letter by letter, whatever the collation."""
    without_nan: str = "{}"
    instant: str = "{}"
    timestamp: str = "TIMESTAMP '{}'"
    truth: tuple[str, str] | None = None
    """True and false, if they are known to be values."""
    refuses_text: bool = False
    """Whether text where a number or a date belongs is always an error."""
    parser: Parser | None = None
    microseconds: str | None = None
    """Of a moment, since 1970."""
    as_float32: str | None = None
    """The decimal that a number's nearest float32 prints as."""
    divisor: str = "NULLIF({}, 0)"

    def column(self, name: str) -> str:
        if self.name == "sqlite":
            # It takes an unknown name in double quotes for text.
            return "`" + _without_nul(name).replace("`", "``") + "`"
        return exp.column(_without_nul(name), quoted=True).sql(self.name)

    def cast(self, value: str, kind: str) -> str:
        return f"CAST({value} AS {exp.DataType.build(kind).sql(self.name)})"

    def text(self, column: str) -> str:
        return self.as_text.format(column) or self.cast(column, "TEXT")

    def string(self, text: str) -> str:
        if self.name == "mysql" and "\\" in text:
            # What a backslash means depends on the server's sql_mode.
            return f"_utf8mb4 X'{text.encode('utf-8', 'replace').hex()}'"
        if self.name in ("spark", "spark2", "databricks", "hive") and "${" in text:
            # It would substitute a variable, even inside quotes.
            before, _, after = text.partition("${")
            return f"CONCAT({self.string(f'{before}$')}, {self.string(f'{{{after}')})"
        # Without N, T-SQL turns letters outside the database's code page into question marks.
        prefix = "N" * (self.name in ("tsql", "fabric") and not text.isascii())
        return prefix + exp.Literal.string(_without_nul(text)).sql(self.name)

    def among(self, text: str, texts: Sequence[str], negated: bool = False) -> str:
        return among(self.exact.format(text), list(map(self.string, dict.fromkeys(texts))), negated)

    def matches(self, text: str, pattern: str) -> str:
        """The pattern is for GLOB in SQLite, and elsewhere a regular expression."""
        if self.name == "sqlite":
            runs = [(is_shown, "".join(run)) for is_shown, run in groupby(pattern, str.isprintable)]
            return f"{text} GLOB " + " || ".join(
                self.string(run) if is_shown else f"CHAR({', '.join(str(ord(char)) for char in run)})"
                for is_shown, run in runs
            )
        escape = r"\u{:04x}" if self.name == "postgres" else r"\x{{{:x}}}"
        pattern = "".join(char if char.isprintable() else escape.format(ord(char)) for char in pattern)
        templates = {"duckdb": "REGEXP_MATCHES({}, {})", "mysql": "{} REGEXP {}"}
        return templates.get(self.name, "{} ~ {}").format(text, self.string(pattern))

    def is_numeral(self, text: str) -> str:
        # To compare them, SQLite converts the text only if all of it is a number.
        return f"{text} = CAST({text} AS NUMERIC)" if self.name == "sqlite" else self.matches(text, _NUMERAL)

    def number(self, value: float) -> str:
        """A literal that is read as exactly this float. Without an exponent, a long one is a DECIMAL."""
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        text = repr(value)
        if self.name == "sqlite":
            if abs(value) < 1e-200:
                # It loses bits when it reads a number this small. Scaling by a power of two loses none.
                return f"{value * _SCALE:.17e} / {_SCALE:.17e}"
            if sqlite_may_misread(value):
                return f"{value:.17e}"
        if "e" not in text and len(text.lstrip("-").replace(".", "")) > _MAX_DECIMAL_DIGITS:
            text += "e0"
        # To Oracle, an exponent alone still means a decimal.
        return text + "d" * (self.name == "oracle" and "e" in text)

    def moment(self, microseconds: float) -> str:
        separator = "T" if self.name in ("tsql", "fabric") else " "
        return self.timestamp.format(to_datetime(microseconds).isoformat(separator))


def sqlite_may_misread(value: float) -> bool:
    """SQLite rounds twice, so it can misread a decimal that lies almost halfway between two floats."""
    step = abs(value - math.nextafter(value, 0))
    return not (1e-20 < abs(value) < 1e20 and abs(Fraction(repr(value)) - Fraction(value)) < 0.495 * step)


def among(value: str, literals: Sequence[str], negated: bool = False) -> str:
    if not literals:
        return f"{value} IS NOT NULL" if negated else "1 = 0"
    if len(literals) == 1:
        return f"{value} {'<>' if negated else '='} {literals[0]}"
    return f"{value} {'NOT ' * negated}IN ({', '.join(literals)})"


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}; remove it and fit again")
    return text


_POSTGRES = Parser(
    fail="({})::{}",
    is_number="PG_TYPEOF({})::TEXT ~ '^(smallint|integer|bigint|numeric|real|double|boolean)'",
    to_number="{}::FLOAT8",
    # A time without a zone is in UTC, whatever the session's zone is.
    from_iso="CASE WHEN {0} SIMILAR TO '%:%[-+Z]%' THEN {0}::TIMESTAMPTZ AT TIME ZONE 'UTC' "
    "ELSE {0}::TIMESTAMP END",
    from_fields="MAKE_TIMESTAMP({}, {}, {}, {}, {}, {})",
    from_microseconds="TIMESTAMP '1970-01-01' + {} * INTERVAL '1 microsecond'",
    part="SPLIT_PART({}, '/', {})",
    is_iso=r"{} ~ '^\d\d\d\d-\d\d-\d\d[-+ 0-9:.TZ]*$'",
    duration=("PG_TYPEOF({})::TEXT = 'interval'", "EXTRACT(EPOCH FROM {}::TEXT::INTERVAL)::FLOAT8"),
)
_DUCKDB = replace(
    _POSTGRES,
    fail="ERROR({})",
    is_number="TYPEOF({}) !~ 'VARCHAR|ENUM.*|INTERVAL'",
    to_number="{}::DOUBLE",
    from_iso=_POSTGRES.from_iso.replace("%", ".*"),
    from_microseconds="MAKE_TIMESTAMP({}::BIGINT)",
    duration=("TYPEOF({}) = 'INTERVAL'", "EPOCH({}::TEXT::INTERVAL)"),
)
_SQLITE = Parser(
    # RAISE works only in a trigger. This error quotes the path that it could not follow.
    fail="JSON_EXTRACT('0', {})",
    is_number="TYPEOF({}) IN ('integer', 'real')",
    to_number="CAST({} AS REAL)",
    from_iso="JULIANDAY({})",
    from_fields="JULIANDAY(PRINTF('%04d-%02d-%02d %02d:%02d:%02d', {}, {}, {}, {}, {}, {}))",
    from_microseconds="JULIANDAY({} / 1e6, 'unixepoch')",
    part="""JSON_EXTRACT('[0,"' || REPLACE({}, '/', '","') || '"]', '$[{}]')""",
    is_strict=False,
)
_MYSQL = Parser(
    # SIGNAL works only in a procedure. This error quotes the expression that overflowed.
    fail="EXP(999 + LENGTH({})) > 0",
    is_number="(CHARSET({0}) = 'binary' AND {0} NOT REGEXP '[0-9][-:]')",
    to_number="CAST({} AS DOUBLE)",
    # Adding an interval turns a date such as 0000-00-00 into NULL.
    from_iso="CAST({} AS DATETIME(6)) + INTERVAL 0 DAY",
    from_fields="CAST(CONCAT({}, '-', {}, '-', {}, ' ', {}, ':', {}, ':', {}) AS DATETIME) + INTERVAL 0 DAY",
    from_microseconds="TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {} MICROSECOND",
    part="SUBSTRING_INDEX(SUBSTRING_INDEX({}, '/', {}), '/', -1)",
    to_integer="CAST({} AS SIGNED)",
    is_iso="{} REGEXP '^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}([ T][0-9:.]+)?$'",
    duration=("(CHARSET({0}) = 'binary' AND {0} REGEXP '^-?[0-9]+:')", "TIME_TO_SEC({})"),
    is_strict=False,
)
# DuckDB's own text for a float32 may have a digit too many.
_DECIMALS = [f"PRINTF('%.{digits}g', ({{0}})::FLOAT4::DOUBLE)" for digits in range(6, 10)]
_SHORTEST_FLOAT32 = (
    f"CASE ({{0}})::FLOAT4 {' '.join(f'WHEN {each}::FLOAT4 THEN {each}' for each in _DECIMALS)} END"
)
_TRUTH = ("TRUE", "FALSE")
_LIKE_POSTGRES: dict[str, Any] = {
    "as_text": "{}::TEXT",
    "trim": r"TRIM({}, E' \t\n\r' || CHR(160))",
    "single_spaced": r"REGEXP_REPLACE({}, '[\s\xa0]+', ' ', 'g')",
    "without_nan": "NULLIF({}, 'NaN')",
    "truth": _TRUTH,
}
_SETTINGS: dict[str, dict[str, Any]] = {
    "postgres": _LIKE_POSTGRES
    | {
        "parser": _POSTGRES,
        "microseconds": "ROUND(EXTRACT(EPOCH FROM {}) * 1000000)",
        "as_float32": "({})::FLOAT4::TEXT",
    },
    "duckdb": _LIKE_POSTGRES
    | {
        "parser": _DUCKDB,
        "microseconds": "EPOCH_US({})",
        "as_float32": _SHORTEST_FLOAT32,
        # It divides by zero without an error, and would compute what NULLIF holds twice.
        "divisor": "({})",
    },
    "sqlite": {
        "as_text": "{}",
        "trim": "TRIM({}, CHAR(9, 10, 13, 32, 160))",
        "single_spaced": "REPLACE("
        * 7
        + "{}, CHAR(9), ' '), CHAR(10), ' '), CHAR(13), ' '), CHAR(160), ' '), "
        "' ', CHAR(32, 1)), CHAR(1, 32), ''), CHAR(1), '')",
        "timestamp": "JULIANDAY('{}')",
        # It reads TRUE and FALSE as columns, if the table has columns of those names.
        "truth": ("1", "0"),
        "parser": _SQLITE,
        "microseconds": "ROUND(({} - 2440587.5) * 86400000) * 1000",
    },
    "mysql": {
        "as_text": "CONVERT({} USING utf8mb4)",
        "trim": "REGEXP_REPLACE({}, '^[[:space:]]+|[[:space:]]+$', '')",
        "single_spaced": "REGEXP_REPLACE({}, '[[:space:]]+', ' ')",
        "exact": "CAST({} AS BINARY)",
        "truth": _TRUTH,
        "parser": _MYSQL,
        "microseconds": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {})",
    },
    "spark": {"without_nan": "CASE WHEN NOT ISNAN({0}) THEN {0} END", "truth": _TRUTH},
    "spark2 databricks": {"without_nan": "CASE WHEN NOT ISNAN({0}) THEN {0} END"},
    # DATETIME rounds to 1/300 of a second, and reads the day and the month by the session's language.
    "tsql fabric": {
        "as_text": "CAST({} AS NVARCHAR(4000))",
        "exact": "{} COLLATE Latin1_General_100_BIN2",
        "timestamp": "CAST('{}' AS DATETIME2)",
    },
    # A DATE or a DATETIME cannot be compared with a TIMESTAMP.
    "bigquery": {
        "without_nan": "IF(IS_NAN({0}), NULL, {0})",
        "instant": "CAST({} AS TIMESTAMP)",
        "refuses_text": True,
    },
    "athena dune presto trino": {"without_nan": "IF(IS_NAN({0}), NULL, {0})", "refuses_text": True},
    # A CLOB cannot be compared.
    "oracle": {"as_text": "TO_NCHAR({})", "without_nan": "NANVL({}, NULL)"},
    # Its manual does not say how NaN compares.
    "redshift": {"without_nan": "CASE WHEN CAST({0} AS VARCHAR) <> 'NaN' THEN {0} END"},
    "snowflake materialize risingwave": {"without_nan": "NULLIF({}, CAST('NaN' AS DOUBLE PRECISION))"},
    "clickhouse": {"without_nan": "if(isNaN({0}), NULL, {0})", "timestamp": "toDateTime64('{}', 6, 'UTC')"},
    "doris starrocks": {"timestamp": "CAST('{}' AS DATETIME)"},
}


def find_dialect(dialect: object) -> Dialect:
    name = str(dialect).strip().lower()
    name = _ALIASES.get(name, name)
    known = sorted(each.value for each in sqlglot.Dialects if each.value not in _NOT_SQL)
    if name not in known:
        cause = f"there is no SQL dialect {dialect!r}{nearest(name, known)}"
        raise InputError(
            f"{'SQL needs a dialect; pass --dialect, or dialect= in Python' if dialect is None else cause}. "
            f"Tested: {', '.join(TESTED)}. Untested: {', '.join(one for one in known if one not in TESTED)}"
        )
    return Dialect(name, **next((each for names, each in _SETTINGS.items() if name in names.split()), {}))
