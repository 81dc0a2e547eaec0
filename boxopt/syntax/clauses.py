"""Splitting one rule into clauses, without yet knowing what its columns hold."""

from __future__ import annotations

import re
from typing import NamedTuple

from boxopt.runtime.quoting import ESCAPE, OPENING_QUOTE, OPERATOR

_QUOTED = re.compile(OPENING_QUOTE + r'(?:[^"\\]|\\.)*"')
_OTHER_QUOTES = ("''", "``", "“”", "‘’")
_CONTROL_CODES = {"n": "\n", "r": "\r", "t": "\t"}
_SPELLINGS = {"≥": ">=", "≤": "<=", "=>": ">=", "=<": "<=", "==": "=", "≠": "!=", "<>": "!="}
MIRRORED = {">=": "<=", "<=": ">=", ">": "<", "<": ">", "=": "=", "!=": "!="}


class RuleError(Exception):
    """A mistake in one line. The caller adds where it is."""


class Word(NamedTuple):
    """A name, a level or a threshold. One in quotes is never a keyword."""

    text: str
    is_quoted: bool = False


class Clause(NamedTuple):
    """A column, and its tests: a sign such as ">=", or "=" and "!=" for "is" and "is not", with values.

    "Is missing" and "is not missing" have no values.
    """

    column: Word
    tests: tuple[tuple[str, tuple[Word, ...]], ...]
    or_missing: bool


class Span:
    """A piece of a line. Patterns are matched with quoted text masked, so that they cannot see into it."""

    def __init__(self, text: str, masked: str | None = None) -> None:
        masked = _QUOTED.sub(lambda found: "\0" * len(found[0]), text) if masked is None else masked
        start, end = len(masked) - len(masked.lstrip()), len(masked.rstrip())
        self.text, self.masked = text[start:end], masked[start:end]

    def match(self, pattern: str) -> list[Span] | None:
        """The groups, if the pattern matches all of this. A space in it stands for any spacing."""
        found = re.fullmatch(pattern.replace(" ", r"\s+"), self.masked, re.IGNORECASE)
        return found and [self._part(*span) for span in found.regs[1:]]

    def split(self, pattern: str) -> list[Span]:
        """The pieces, with the separators between them."""
        cuts = [at for found in re.finditer(pattern, self.masked, re.IGNORECASE) for at in found.span()]
        return [self._part(*span) for span in zip([0, *cuts], [*cuts, len(self.text)], strict=True)]

    def word(self, role: str) -> Word:
        if not self.text:
            raise RuleError(f"{role} is missing")
        if _QUOTED.fullmatch(self.text):
            return Word(_unescaped(self.text[1:-1]), True)
        if "\0" in self.masked or re.search(OPENING_QUOTE, self.text):
            raise RuleError(f"the quotes in {self.text!r} must be round all of {role}")
        if len(self.text) > 1 and self.text[0] + self.text[-1] in _OTHER_QUOTES:
            return Word(_unescaped(self.text[1:-1]), True)
        return Word(_unescaped(self.text))

    def words(self) -> tuple[Word, ...]:
        """A list in braces."""
        inner = self.match(r"\{([^{}]*)\}")
        if inner is None:
            raise RuleError(f"a list stands in braces, as {{a, b}}, not as {self.text!r}")
        return tuple(part.word("an item of the list") for part in inner[0].split(",")[::2])

    def _part(self, start: int, end: int) -> Span:
        return Span(self.text[start:end], self.masked[start:end])


def keyword(pattern: str) -> str:
    """A pattern that matches only between spaces."""
    return rf"(?<!\S)(?:{pattern})(?!\S)"


def read_clauses(rule: Span) -> list[Clause]:
    if not rule.text:
        raise RuleError("the rule has no condition")
    if re.search(OPENING_QUOTE, rule.masked):
        raise RuleError("a double quote is not closed")
    if rule.match("always") is not None:
        return []
    return [_clause(part) for part in rule.split(keyword("and"))[::2]]


def _clause(span: Span) -> Clause:
    if not span.text:
        raise RuleError('"and" needs a condition on each side')
    if inner := span.match(r"\((.*)\)"):
        span = inner[0]
    elif span.masked.count("(") > span.masked.count(")") and span.masked.startswith("("):
        raise RuleError(f"the bracket in {span.text!r} is not closed; brackets go round one condition")
    alternatives = span.split(keyword("or"))
    or_missing = len(alternatives) == 3 and alternatives[2].match("missing") is not None
    if len(alternatives) > 1 and not or_missing:
        raise RuleError(
            '"or" can only be followed by "missing"; give each alternative a line of its own, write "is one '
            'of {a, b}", or put a name or level that has "or" in double quotes'
        )
    span = alternatives[0]
    parts = span.split(keyword("is"))
    if len(parts) == 3:
        return Clause(parts[0].word("the column's name"), (_level_test(parts[2]),), or_missing)
    # A name or a level may hold a sign, as "<=5" does, so signs between spaces come first.
    parts = span.split(keyword(OPERATOR))
    parts = parts if len(parts) > 1 else span.split(OPERATOR)
    signs = [_SPELLINGS.get(part.text, part.text) for part in parts[1::2]]
    if len(signs) == 1:
        value = parts[2].word(f"the value after {parts[1].text}")
        return Clause(parts[0].word("the column's name"), ((signs[0], (value,)),), or_missing)
    if len(signs) == 2 and signs[0][0] == signs[1][0] and signs[0][0] in "<>":
        left, right = (part.word("a threshold") for part in parts[::4])
        tests = (MIRRORED[signs[0]], (left,)), (signs[1], (right,))
        return Clause(parts[2].word("the column's name"), tests, or_missing)
    raise RuleError(
        f"{span.text!r} is not a condition; write one as x >= 3, 1 <= x <= 3, x is a or x is missing"
    )


def _level_test(span: Span) -> tuple[str, tuple[Word, ...]]:
    negated = span.match(r"not(?!\S)(.*)")
    sign, span = ("!=", negated[0]) if negated else ("=", span)
    if span.match("missing") is not None:
        return sign, ()
    if listed := span.match(r"one\s+of(?![^\s{])(.*)"):
        return sign, listed[0].words()
    if len(span.split(keyword(OPERATOR))) > 1 or any(char in span.masked for char in "{},"):
        raise RuleError(
            f'{span.text!r} is not one level; write "is one of {{a, b}}", drop "is" before a sign, or put '
            "the level in double quotes"
        )
    return sign, (span.word("the level"),)


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        code = found[0][1:]
        return _CONTROL_CODES.get(code, code) if len(code) == 1 else chr(int(code[1:], 16))

    return ESCAPE.sub(character, text)
