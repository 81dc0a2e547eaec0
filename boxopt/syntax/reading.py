"""Reading a whole text: its heading, its rules, and the lines that say what its columns hold."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from boxopt.conditions import Box, Condition
from boxopt.errors import InputError
from boxopt.features import Feature, Level, Name, find_name
from boxopt.labels import Labels
from boxopt.runtime.quoting import nearest
from boxopt.syntax.clauses import MIRRORED, Clause, RuleError, Span, keyword, read_clauses
from boxopt.syntax.meaning import condition_of, inferred_feature, is_threshold, joined, value_of
from boxopt.syntax.writing import REMARKS

_NO_BOX = "No box: every row is predicted negative"


class ParsedRules(NamedTuple):
    """`labels` is None without a heading. `mentions` says where each feature is first used."""

    features: tuple[Feature, ...]
    boxes: tuple[Box, ...]
    labels: Labels | None
    mentions: dict[int, str]


def parse_rules(text: str, known: tuple[Feature, ...] | None, source: str | None) -> ParsedRules:
    """With `known` features, the rules are over just those, whatever the text says of its columns."""
    document = _Document(source)
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), start=1):
        with document.at(number):
            document.read(number, line)
    if not document.rules and not document.is_empty:
        raise InputError(f"{source or 'the text'} has no rule; write one on each line, such as x >= 3")
    features = document.features() if known is None else known
    names = [feature.name for feature in features]
    boxes, mentions = [], dict[int, str]()
    for rule in document.rules:
        box: dict[int, Condition] = {}
        for number, clause in rule:
            with document.at(number):
                clause = _column_first(clause, names)
                at = find_name(clause.column.text, names)
                if at is None:
                    name = clause.column.text
                    raise RuleError(f"there is no column {name!r}{nearest(name, names)}")
                condition = condition_of(at, features[at], clause)
                box[at] = joined(features[at], box[at], condition) if at in box else condition
                mentions.setdefault(at, document.place(number))
        boxes.append(tuple(box.values()))
    return ParsedRules(features, tuple(boxes), document.labels(), mentions)


def _column_first(clause: Clause, names: list[Name]) -> Clause:
    """Turn ``3 <= x`` round."""
    sign, words = clause.tests[0]
    is_comparison = len(clause.tests) == 1 and sign[0] in "<>"
    if not is_comparison or clause.column.is_quoted or find_name(clause.column.text, names) is not None:
        return clause
    if find_name(words[0].text, names) is not None or (
        is_threshold(clause.column) and not is_threshold(words[0])
    ):
        return Clause(words[0], ((MIRRORED[sign], (clause.column,)),), clause.or_missing)
    return clause


class _Document:
    def __init__(self, source: str | None) -> None:
        self._source = source
        self.rules: list[list[tuple[int, Clause]]] = []
        self.is_empty = False
        self._declared: dict[Name, Feature] = {}
        self._all_names: list[Name] | None = None
        self._target: Name | None = None
        self._negative: Level | None = None
        self._positive: Level | None = None

    def place(self, number: int) -> str:
        return f"line {number}" if self._source is None else f"{self._source}, line {number}"

    @contextmanager
    def at(self, number: int) -> Iterator[None]:
        try:
            yield
        except (RuleError, InputError) as error:
            raise InputError(f"{self.place(number)}: {error}") from None

    def read(self, number: int, text: str) -> None:
        if "\0" in text:
            raise RuleError("this is not text, so it is not a boxopt model file or a list of rules")
        line = Span(text).split(r"^#|(?<!\S)#(?!\S)")[0]
        if (
            not line.text
            or " ".join(line.text.split()) in REMARKS
            or self._read_labels(line)
            or self._read_column(line)
        ):
            return
        if rest := line.match(r"and(?!\S)(.*)"):
            if not self.rules:
                raise RuleError('a line that starts with "and" needs a rule above it')
            self.rules[-1] += [(number, clause) for clause in read_clauses(rest[0])]
            return
        rest = line.match(r"(?:box|rule)\s*\d*:(.*)") or [line]
        self.rules.append([(number, clause) for clause in read_clauses(rest[0])])

    def labels(self) -> Labels | None:
        positive, negative = self._positive, self._negative
        if positive is None and negative is None:
            return None
        positive = 1 if positive is None else positive
        if negative is None:
            negative = type(positive)(0) if positive == 1 else f"not {positive}"
        if negative == positive:
            raise InputError(
                f"{self._source or 'the text'} predicts {positive!r} whether or not a rule holds"
            )
        return Labels(negative, positive, self._target)

    def features(self) -> tuple[Feature, ...]:
        names = list(self._all_names or self._declared)
        earlier: dict[Name, list[Name]] = {}
        clauses: dict[Name, list[Clause]] = {}
        for rule in self.rules:
            seen: list[Name] = []
            for number, clause in rule:
                with self.at(number):
                    clause = _column_first(clause, names)
                # Names that differ only in case may be two columns, so each spelling is a feature.
                name: Name = clause.column.text
                if self._all_names is None and name not in names:
                    names.append(name)
                clauses.setdefault(name, []).append(clause)
                if name not in seen:
                    earlier.setdefault(name, []).extend(seen[-1:])
                    seen.append(name)
        if self._all_names is None:
            # A box lists its conditions in the order of the features, which should be that of the text.
            with suppress(CycleError):
                names = list(dict.fromkeys([*TopologicalSorter(earlier).static_order(), *names]))
        return tuple(
            self._declared.get(name)
            or (inferred_feature(name, clauses[name]) if name in clauses else Feature(name))
            for name in names
        )

    def _read_labels(self, line: Span) -> bool:
        if found := line.match(r"predict (.*) when (?:this rule|any of these rules) holds:?"):
            self._positive = self._read_outcome(found[0])
        elif found := line.match(r"the model is empty: predict (.*) for every row\.?"):
            self._negative, self.is_empty = self._read_outcome(found[0]), True
        elif found := line.match(r"otherwise predict (.*?)\.?"):
            self._negative = value_of(found[0].word("the label"))
        elif found := line.match(r"the positive label is (.*?)\.?"):
            self._positive = value_of(found[0].word("the label"))
        elif line.text == _NO_BOX:
            self.is_empty = True
        elif line.match(r"predict .* when .*") is not None:
            # Left alone, it would be read as a rule.
            raise RuleError('the heading must read "Predict COLUMN = LABEL when any of these rules holds"')
        else:
            return False
        return True

    def _read_outcome(self, span: Span) -> Level:
        parts = span.split(keyword("="))
        if len(parts) != 3:
            raise RuleError(f"the heading needs a column and its label, as y = 1, not {span.text!r}")
        self._target = None if parts[0].text == "the label" else _name(parts[0])
        return value_of(parts[2].word("the label"))

    def _read_column(self, line: Span) -> bool:
        if found := line.match(r"the columns are (\{.*?)\.?"):
            self._all_names = list(dict.fromkeys(word.text for word in found[0].words()))
            return True
        if found := line.match(r"column (.*) holds (number|date)s\.?"):
            feature = Feature(_name(found[0]), "date" if found[1].text.lower() == "date" else "number")
        elif found := line.match(r"column (.*) holds the (ordered |)levels (.*?)\.?"):
            words = () if found[2].text == "{}" else found[2].words()
            levels = tuple(value_of(word) for word in words)
            if len(set(levels)) < len(levels):
                raise RuleError("a level is listed twice")
            feature = Feature(_name(found[0]), "category", levels, bool(found[1].text))
        else:
            return False
        if self._declared.setdefault(feature.name, feature) is not feature:
            raise RuleError(f"column {feature.name!r} is described twice")
        return True


def _name(span: Span) -> Name:
    return span.word("the column's name").text
