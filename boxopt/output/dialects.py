"""A model as SQL for one database, whose columns have their proper types. sqlglot spells and quotes it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import sqlglot
from sqlglot import exp

from boxopt.boxes import Boxes
from boxopt.conditions import Box, Condition, Equals, Interval, LevelSet, Missing, written_ends
from boxopt.errors import InputError
from boxopt.features import Feature, Level, to_datetime
from boxopt.output.sql import (
    BOOLEAN_WORDS,
    caveat_comments,
    check_names,
    float_literal,
    stored_forms,
    without_nul,
)
from boxopt.rule_text import passing_levels
from boxopt.runtime.text import nearest
from boxopt.tables.cells import Markers, any_number, spelling_key
from boxopt.tables.levels import LevelMatcher

TESTED = ("sqlite", "duckdb", "postgres", "mysql", "spark")
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql", "sqlserver": "tsql", "mssql": "tsql"}
_HAS_NAN = ("duckdb", "postgres", "spark", "spark2", "databricks", "redshift", "snowflake")
_EMPTY_IS_NULL = ("oracle", "exasol")
_READS_DATES_IN_SESSION_ZONE = ("mysql", "spark")
_COMMON_MARKERS = ("", "?", "na", "n/a", "nan", "null")
_MAX_DECIMAL_DIGITS = 15

Node = exp.Expr


def checked_dialect(dialect: object) -> str:
    name = str(dialect).strip().lower()
    known = sorted(each.value for each in sqlglot.Dialects if each.value)
    if _ALIASES.get(name, name) not in known:
        raise InputError(
            f"there is no SQL dialect {dialect!r}{nearest(name, known)}. Tested: {', '.join(TESTED)}. "
            f"Untested: {', '.join(each for each in known if each not in TESTED)}"
        )
    return _ALIASES.get(name, name)


def to_dialect(boxes: Boxes, dialect: str, which_rule: bool = False) -> str:
    """One expression that is never NULL: whether a rule holds, or the number of the first that does."""
    check_names(boxes)
    writer = _Writer(dialect)
    rules = [writer.rule(boxes.features, box) for box in boxes]
    lines = [f"/* {remark} */" for remark in _remarks(boxes, dialect)] + caveat_comments(boxes, dialect)
    cases = [f"  WHEN {writer.text(rule)} THEN {number}" for number, rule in enumerate(rules, start=1)]
    if not rules:
        lines.append("0" if which_rule else "(1 = 0)")
    elif which_rule or dialect not in TESTED:
        # Some databases have no boolean values, so an untested one gets the form that all can run.
        lines += ["CASE", *cases, "  ELSE 0", "END" if which_rule else "END > 0"]
    else:
        either = "\n  OR ".join(writer.text(_bracketed(rule)) for rule in rules)
        # SQLite reads FALSE as a column, if the table has one of that name.
        lines += ["COALESCE(", f"     {either},", "  0)" if dialect == "sqlite" else "  FALSE)"]
    return "\n".join(lines)


def _remarks(boxes: Boxes, dialect: str) -> list[str]:
    remarks = []
    if dialect not in TESTED:
        remarks.append(f"Untested dialect ({dialect}): compare the rows selected with boxopt predict.")
    has_dates = any(boxes.features[at].kind == "date" for at in boxes.used_features)
    if has_dates and (dialect in _READS_DATES_IN_SESSION_ZONE or dialect not in TESTED):
        remarks.append("Times are in UTC, so set the time zone of the connection to UTC.")
    return remarks


class _Writer:
    def __init__(self, dialect: str) -> None:
        self._dialect = dialect

    def text(self, node: Node) -> str:
        try:
            return node.sql(self._dialect, unsupported_level=sqlglot.ErrorLevel.RAISE)
        except sqlglot.errors.SqlglotError as error:
            raise InputError(f"these rules cannot be written for {self._dialect}: {error}") from error

    def rule(self, features: Sequence[Feature], box: Box) -> Node:
        return _all([self._condition(features[part.feature], part) for part in box])

    def _condition(self, feature: Feature, condition: Condition) -> Node:
        column: Node = exp.column(without_nul(str(feature.name)), quoted=True)
        are_numbers = feature.levels and all(type(level) in (int, float) for level in feature.levels)
        if feature.kind == "category" and not are_numbers:
            return self._text_condition(column, feature, condition)
        for marker in sorted(Markers.of(feature).numbers) if feature.kind != "date" else ():
            column = exp.Nullif(this=column, expression=self._number(marker))
        is_nan = self._is_nan(column) if feature.kind != "date" and self._dialect in _HAS_NAN else None
        missing = [column.is_(exp.null()), *filter(None, [is_nan])]
        if isinstance(condition, Missing):
            return _any(missing)
        # These databases sort NaN above every number, so it passes whatever has no upper end.
        if isinstance(condition, Interval) and not (condition.has_lower or condition.has_upper):
            test, nan_passes = _not(missing[0]), True
        elif isinstance(condition, Interval) and feature.kind != "category":
            test, nan_passes = self._interval(column, feature, condition), not condition.has_upper
        else:
            levels, nan_passes = _named_levels(feature, condition)
            test = _among(column, [self._number(float(level)) for level in levels], negated=nan_passes)
        if condition.or_missing:
            return _any([test, *missing[: 1 if nan_passes else None]])
        return _all([test, _not(is_nan)]) if is_nan is not None and nan_passes else test

    def _is_nan(self, column: Node) -> Node:
        if self._dialect in ("postgres", "redshift", "snowflake"):
            return column.eq(exp.cast(exp.Literal.string("NaN"), "DOUBLE"))
        return _call("ISNAN", column)

    def _interval(self, column: Node, feature: Feature, interval: Interval) -> Node:
        literal: Callable[[float], Node] = self._number
        lower, upper = interval.lower, interval.upper
        if feature.kind == "date":
            column, literal = self._instant(column), self._timestamp
            if self._dialect == "sqlite":
                # It rounds times to milliseconds, which must not move a threshold outwards.
                lower = lower + -lower % 1000 if interval.has_lower else lower
                upper = upper - upper % 1000 if interval.has_upper else upper
        elif any(2**53 <= abs(end) < math.inf for end in (lower, upper)):
            # `predict` rounds a large integer before it compares.
            column = exp.cast(column, "DOUBLE")
        if isinstance(interval, Equals):
            return column.eq(literal(lower))
        # The float next to 0 is too small for some databases, so ``x > 0`` must stay as it was typed.
        (lower, is_above), (upper, is_below) = written_ends(feature, Interval(0, lower, upper))
        if interval.has_lower and interval.has_upper and not (is_above or is_below):
            return column.between(literal(lower), literal(upper))
        tests: list[Node] = []
        if interval.has_lower:
            tests.append(column > literal(lower) if is_above else column >= literal(lower))
        if interval.has_upper:
            tests.append(column < literal(upper) if is_below else column <= literal(upper))
        return _all(tests)

    def _number(self, value: float) -> Node:
        """A short decimal converts to exactly its float. A long one may not, so it gets an exponent."""
        text = float_literal(value) if self._dialect == "sqlite" or value.is_integer() else repr(value)
        plain = text.removesuffix("e0")
        if len(plain.lstrip("-").replace(".", "")) <= _MAX_DECIMAL_DIGITS or plain.lstrip("-").isdecimal():
            return exp.Var(this=plain)
        return exp.Var(this=text if "e" in text else f"{text}e0")

    def _instant(self, moment: Node) -> Node:
        """The same for a date, and for a time with or without a zone, whatever the session's zone is."""
        if self._dialect == "postgres":
            return exp.Extract(this=exp.Var(this="EPOCH"), expression=moment.copy())
        function = {"sqlite": "JULIANDAY", "duckdb": "EPOCH_US"}.get(self._dialect)
        return moment if function is None else _call(function, moment)

    def _timestamp(self, microseconds: float) -> Node:
        text = to_datetime(microseconds).isoformat(" ")
        if self._dialect == "sqlite":
            return self._instant(exp.Literal.string(text))
        if self._dialect in TESTED:
            return self._instant(exp.Var(this=f"TIMESTAMP '{text}'"))
        return exp.cast(exp.Literal.string(text), "DATETIME" if self._dialect == "tsql" else "TIMESTAMP")

    def _text_condition(self, column: Node, feature: Feature, condition: Condition) -> Node:
        """Levels match as in `predict`: whatever their case and padding, unless that would confuse two."""
        levels, negated = _named_levels(feature, condition)
        normalise, functions, markers = _normaliser(feature, levels)
        spellings = _spellings(feature, levels, normalise, self._dialect)
        # A loader may have turned such levels into numbers or booleans.
        is_typed = all(_may_be_typed(level) for level in feature.levels)
        cell = exp.cast(column, "TEXT") if is_typed and self._dialect != "mysql" else column.copy()
        if self._dialect == "mysql":
            cell = exp.Var(this=f"CONVERT({self.text(cell)} USING utf8mb4)")
        for function in functions:
            cell = function(this=cell)
        if self._dialect == "mysql":
            # Most of its collations take "é" for "e", and ignore case and trailing spaces.
            cell = exp.cast(cell, "BINARY")
        if self._dialect in _EMPTY_IS_NULL:
            # NOT IN is never true if its list has a NULL.
            markers = [text for text in markers if text]
        listed = [*spellings, *markers * (negated != condition.or_missing)]
        test = _among(cell, [self._string(text) for text in listed], negated=negated)
        if negated and len(listed) > 1:
            # sqlglot writes NOT x IN (...), which is correct, but not how people say it.
            values = ", ".join(self.text(self._string(text)) for text in listed)
            test = exp.Var(this=f"{self.text(cell)} NOT IN ({values})")
        return _any([test, column.is_(exp.null())]) if condition.or_missing else test

    def _string(self, text: str) -> Node:
        if self._dialect == "mysql" and "\\" in text:
            # What a backslash means depends on the server's sql_mode.
            return exp.Var(this=f"X'{text.encode('utf-8', 'replace').hex()}'")
        if self._dialect == "spark" and "${" in text:
            # Spark would substitute a variable, even inside quotes.
            before, _, after = text.partition("${")
            return _call("CONCAT", exp.Literal.string(f"{before}$"), self._string(f"{{{after}"))
        return exp.Literal.string(without_nul(text))


def _named_levels(feature: Feature, condition: Condition) -> tuple[Sequence[Level], bool]:
    """The levels to list, and whether they are those that fail."""
    if isinstance(condition, LevelSet):
        return condition.levels, condition.negated
    if isinstance(condition, Interval) and not (condition.has_lower or condition.has_upper):
        return (), True
    return passing_levels(feature, condition), False


def _normaliser(
    feature: Feature, named: Sequence[Level]
) -> tuple[Callable[[str], str], list[type[exp.Func]], list[str]]:
    """The loosest way to compare cells, in Python and in SQL, with the missing markers in that form."""
    texts = [str(level) for level in feature.levels]
    folded = {text.strip(" ").lower() for text in texts}
    # Databases disagree on the lower case of letters beyond ASCII.
    is_ascii = all(str(level).isascii() for level in named)
    known = Markers.of(feature)
    if is_ascii and not known.are_given and len(folded) == len(texts) and folded.isdisjoint(_COMMON_MARKERS):
        return lambda text: text.strip(" ").lower(), [exp.Trim, exp.Lower], list(_COMMON_MARKERS)
    markers = sorted(
        text for text in known.texts.difference(texts) if known.are_given or text.lower() in _COMMON_MARKERS
    )
    if all(text == text.strip(" ") for text in texts):
        return lambda text: text.strip(" "), [exp.Trim], markers
    return str, [], markers


def _spellings(
    feature: Feature, levels: Sequence[Level], normalise: Callable[[str], str], dialect: str
) -> list[str]:
    matcher = LevelMatcher(feature.levels, Markers.of(feature))
    keys = {spelling_key(str(level)) for level in feature.levels}
    booleans = next((words for words in BOOLEAN_WORDS if keys <= set(words) and dialect == "duckdb"), {})
    found = []
    for level in levels:
        position = feature.levels.index(level)
        if matcher.find(str(level)) != position:
            raise InputError(f"SQL cannot tell {level!r} from its text in {feature.name!r}; merge the two")
        found += [text for text in stored_forms(level) if matcher.find(text) == position]
        found += [booleans[spelling_key(str(level))]] if booleans else []
    return list(dict.fromkeys(map(normalise, found)))


def _may_be_typed(level: Level) -> bool:
    key = spelling_key(str(level))
    return key in ("true", "false", "yes", "no", "t", "f") or any_number(key) is not None


def _call(name: str, *arguments: Node) -> Node:
    return exp.Anonymous(this=name, expressions=[argument.copy() for argument in arguments])


def _among(cell: Node, values: list[Node], *, negated: bool) -> Node:
    if not values:
        return _not(cell.is_(exp.null())) if negated else exp.Var(this="1 = 0")
    test = cell.eq(values[0]) if len(values) == 1 else exp.In(this=cell.copy(), expressions=values)
    return _not(test) if negated else test


def _not(test: Node) -> Node:
    if isinstance(test, exp.EQ):
        return exp.NEQ(this=test.this.copy(), expression=test.expression.copy())
    if isinstance(test, exp.Is):
        return exp.Is(this=test.this.copy(), expression=exp.Var(this="NOT NULL"))
    return exp.Not(this=test.copy())


def _bracketed(node: Node) -> Node:
    return exp.Paren(this=node) if isinstance(node, exp.Connector) else node


def _all(tests: list[Node]) -> Node:
    if len(tests) > 1:
        tests = [exp.Paren(this=test) if isinstance(test, exp.Or) else test for test in tests]
    return reduce(lambda left, right: exp.And(this=left, expression=right), tests or [exp.Var(this="1 = 1")])


def _any(tests: list[Node]) -> Node:
    return reduce(lambda left, right: exp.Or(this=left, expression=right), tests)
