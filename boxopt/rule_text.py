"""Rules as text that a person can edit: writing a model, and reading it back."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from boxopt.conditions import (
    Box,
    Condition,
    Equals,
    Interval,
    LevelSet,
    Missing,
    describe_box,
    has_threshold,
    in_unit,
    named_levels,
    percentage,
    unit_of,
)
from boxopt.errors import InputError
from boxopt.expressions import (
    as_code,
    checked_definitions,
    definitions_of,
    formula_of,
    operand_names,
    raw_names,
    raw_positions,
    with_derived,
)
from boxopt.features import (
    ColumnReading,
    Feature,
    Level,
    Name,
    find_name,
    from_datetime,
    normalise_name,
    position_of,
    settings_of,
)
from boxopt.labels import Labels
from boxopt.model_file import read_reading
from boxopt.runtime.text import (
    ESCAPE,
    OPENING_QUOTE,
    OPERATOR,
    bare_value,
    in_quotes,
    name_text,
    nearest,
    printable,
    typed_text,
)
from boxopt.tiers import Tiers

CAUTION = "Caution: "
REMARKS = _SOME_MISSING_PASS, _MISSING_FAILS, _UNSEEN_PASSES = (
    'A missing value fails every condition that does not say "missing".',
    "A missing value fails every condition on its column.",
    'A level unseen in training passes "is not".',
)
_NO_BOX = "No box: every row is predicted negative"
_ENDS_NAME = ":=<>!≥≤≠"


Lines = dict[str, list[str]]
"""How each line starts, and any conditions that follow."""


def shown_lines(features: Sequence[Feature], boxes: Sequence[Box], tiers: Tiers | None) -> Lines:
    """The rules without their labels and readings, which is enough to read them back."""
    lines = _box_lines(features, boxes, tiers)
    if tiers:
        lines[f"Otherwise{_rate_text(tiers, 0)}"] = []
    lines |= {f"Derived {name}": [text] for name, text in shown_definitions(features, boxes)}
    operands = raw_positions(features, [at for at in _used(boxes) if features[at].definition])
    dates = [features[at].name for at in operands if features[at].kind == "date"]
    return lines | {f"Column {name_text(name)} holds dates.": [] for name in dates}


def bare_rules(features: Sequence[Feature], boxes: Sequence[Box], tiers: Tiers | None) -> str:
    return "\n".join([_NO_BOX] * (not boxes) + _joined(shown_lines(features, boxes, tiers)))


def _joined(lines: Lines) -> list[str]:
    return [f"{start}: {' and '.join(parts)}" if parts else start for start, parts in lines.items()]


def _used(boxes: Iterable[Box]) -> set[int]:
    return {condition.feature for box in boxes for condition in box}


def shown_definitions(features: Sequence[Feature], boxes: Sequence[Box]) -> Iterator[tuple[str, str]]:
    """The name and the expression of each derived column that the rules need, as a line of text has them."""
    for name, text in definitions_of(features, _used(boxes)).items():
        spelling = in_quotes if re.search(f"[{_ENDS_NAME}]", name) else name_text
        yield spelling(name), printable(text.replace("\\", "\\\\"))


def _box_lines(features: Sequence[Feature], boxes: Sequence[Box], tiers: Tiers | None) -> Lines:
    lines: Lines = {}
    for at, box in enumerate(boxes):
        if tiers:
            lines.setdefault(f"Tier {tiers.of_box[at]}{_rate_text(tiers, tiers.of_box[at])}", [])
        lines[f"{'  ' * bool(tiers)}Box {at + 1}"] = describe_box(features, box)
    return lines


def _rate_text(tiers: Tiers | None, tier: int) -> str:
    return f", rate {percentage(repr(tiers.rates[tier]))}" if tiers else ""


def write_rules(
    features: Sequence[Feature], boxes: Sequence[Box], labels: Labels, tiers: Tiers | None
) -> str:
    target = "the label" if labels.target is None else name_text(labels.target)
    negative, positive = typed_text(labels.negative), typed_text(labels.positive)
    otherwise = f"Otherwise predict {negative}{_rate_text(tiers, 0)}."
    if boxes:
        which = "this rule holds" if len(boxes) == 1 else "any of these rules holds"
        lines = [f"Predict {target} = {positive} when {which}"]
        lines += [*(f"  {line}" for line in _joined(_box_lines(features, boxes, tiers))), otherwise]
    else:
        lines = [f"The model is empty: predict {target} = {negative} for every row"]
        lines += [*[otherwise] * bool(tiers), f"The positive label is {positive}."]
    if labels.together:
        lines.append(f"The positive labels are {{{', '.join(map(typed_text, labels.together))}}}.")
    lines += [f"Derived {name} = {text}" for name, text in shown_definitions(features, boxes)]
    conditions = [condition for box in boxes for condition in box]
    if conditions:
        lines.append(_SOME_MISSING_PASS if any(each.or_missing for each in conditions) else _MISSING_FAILS)
    if any(isinstance(condition, LevelSet) and condition.negated for condition in conditions):
        lines.append(_UNSEEN_PASSES)
    return "\n".join([*lines, *_column_lines(features, boxes)])


def _column_lines(features: Sequence[Feature], boxes: Sequence[Box]) -> Iterator[str]:
    """Say what the rules alone do not show: a column's levels, its reading, and perhaps its kind."""
    parts = (condition for box in boxes for condition in box)
    shown = {part.feature for part in parts if type(part) is Interval and has_threshold(part)}
    for position in raw_positions(features, _used(boxes)):
        feature = features[position]
        start, end = f"Column {name_text(feature.name)} holds", f"{_reading_text(feature.read_as)}."
        if feature.kind == "category":
            levels = ", ".join(map(typed_text, feature.levels))
            others = " among others" * feature.has_other_levels
            yield f"{start} the {'ordered ' * feature.ordered}levels {{{levels}}}{others}{end}"
        elif feature.read_as or position not in shown:
            yield f"{start} {feature.kind}s{end}"
    # Such columns are matched by position, so the unused ones count too.
    names = list(map(str, raw_names(features)))
    if boxes and all(re.fullmatch(r"(?:x|column|)\d+", name) for name in names):
        yield f"The columns are {{{', '.join(names)}}}."


def _reading_text(reading: ColumnReading | None) -> str:
    if reading is None:
        return ""
    settings = [
        f"{key} = {{{', '.join(map(typed_text, value))}}}"
        if isinstance(value, list)
        else f"{key} = {typed_text(value)}"
        for key, value in settings_of(reading).items()
    ]
    return f", read with {' and '.join(settings)}" if settings else ", read as usual"


_QUOTED = re.compile(OPENING_QUOTE + r'(?:[^"\\]|\\.)*"')
_OTHER_QUOTES = ("''", "``", "“”", "‘’")
_CONTROL_CODES = {"n": "\n", "r": "\r", "t": "\t"}
_SPELLINGS = {"≥": ">=", "≤": "<=", "=>": ">=", "=<": "<=", "==": "=", "≠": "!=", "<>": "!="}
MIRRORED = {">=": "<=", "<=": ">=", ">": "<", "<": ">", "=": "=", "!=": "!="}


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

    @property
    def words(self) -> list[Word]:
        return [word for _, words in self.tests for word in words]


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
            raise InputError(f"{role} is missing")
        if _QUOTED.fullmatch(self.text):
            return Word(_unescaped(self.text[1:-1]), True)
        if "\0" in self.masked or re.search(OPENING_QUOTE, self.text):
            raise InputError(f"the quotes in {self.text!r} must be round all of {role}")
        if len(self.text) > 1 and self.text[0] + self.text[-1] in _OTHER_QUOTES:
            return Word(_unescaped(self.text[1:-1]), True)
        return Word(_unescaped(self.text))

    def words(self) -> tuple[Word, ...]:
        """A list in braces."""
        inner = self.match(r"\{([^{}]*)\}")
        if inner is None:
            raise InputError(f"a list stands in braces, as {{a, b}}, not as {self.text!r}")
        return tuple(part.word("an item of the list") for part in inner[0].split(",")[::2])

    def _part(self, start: int, end: int) -> Span:
        return Span(self.text[start:end], self.masked[start:end])


def keyword(pattern: str) -> str:
    """A pattern that matches only between spaces."""
    return rf"(?<!\S)(?:{pattern})(?!\S)"


def read_clauses(rule: Span) -> list[Clause]:
    if not rule.text:
        raise InputError("the rule has no condition")
    if re.search(OPENING_QUOTE, rule.masked):
        raise InputError("a double quote is not closed")
    if rule.match("always") is not None:
        return []
    return [_clause(part) for part in rule.split(keyword("and"))[::2]]


def _clause(span: Span) -> Clause:
    if not span.text:
        raise InputError('"and" needs a condition on each side')
    if inner := span.match(r"\((.*)\)"):
        span = inner[0]
    elif span.masked.count("(") > span.masked.count(")") and span.masked.startswith("("):
        raise InputError(f"the bracket in {span.text!r} is not closed; brackets go round one condition")
    alternatives = span.split(keyword("or"))
    or_missing = len(alternatives) == 3 and alternatives[2].match("missing") is not None
    if len(alternatives) > 1 and not or_missing:
        raise InputError(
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
    raise InputError(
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
        raise InputError(
            f'{span.text!r} is not one level; write "is one of {{a, b}}", drop "is" before a sign, or put '
            "the level in double quotes"
        )
    return sign, (span.word("the level"),)


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        code = found[0][1:]
        return _CONTROL_CODES.get(code, code) if len(code) == 1 else chr(int(code[1:], 16))

    return ESCAPE.sub(character, text)


_QUANTITY = re.compile(
    r"(?P<sign>[+-]?)(?P<before>[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]|[A-Z]{3} )? ?"
    r"(?P<number>[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,4})?)"
    r"(?P<space> *)(?P<after>[^\s\d.,:+-]\S*)?"
)
# After a number these may multiply it, so they are units only in a column that is known to have them.
_MAGNITUDE = re.compile(r"[Kmb]| *(?:[kMB]|(?i:bn|mn|thousand|million|billion))")


class _Quantity(NamedTuple):
    value: float
    unit: str
    may_be_magnitude: bool


def value_of(word: Word) -> Level:
    return word.text if word.is_quoted else bare_value(word.text)


def _quantities(clauses: Iterable[Clause]) -> list[_Quantity]:
    return [quantity for clause in clauses for word in clause.words if (quantity := _quantity(word))]


def condition_of(position: int, feature: Feature, clause: Clause) -> Condition:
    sign, words = clause.tests[0]
    or_missing = clause.or_missing
    if not words:
        if sign == "!=" and or_missing:
            raise InputError('"is not missing or missing" holds for every row; leave it out')
        return Missing(position) if sign == "=" else Interval(position)
    if sign in ("=", "!="):
        if feature.kind == "category":
            levels = tuple(feature.levels[_level_position(feature, word)] for word in words)
            return LevelSet(position, levels, negated=sign == "!=", or_missing=or_missing)
        if sign == "!=" or len(words) > 1:
            raise InputError(
                f'{feature.name!r} is a {feature.kind}, which takes no "is not" or "one of"; use >= and <='
            )
        value = _threshold(feature, words[0])
        return Equals(position, value, value, or_missing=or_missing)
    ends = {sign[0]: _inclusive_end(feature, sign, words[0]) for sign, words in clause.tests}
    lower, upper = ends.get(">", -math.inf), ends.get("<", math.inf)
    if lower > upper:
        raise InputError(f"the lower end for {feature.name!r} is above the upper end, so no row can meet it")
    return Interval(position, lower, upper, or_missing=or_missing)


def joined(feature: Feature, first: Condition, second: Condition) -> Condition:
    """The one condition that holds where both do, as a box has one for each column."""
    or_missing = first.or_missing and second.or_missing
    if isinstance(first, Interval) and isinstance(second, Interval):
        lower, upper = max(first.lower, second.lower), min(first.upper, second.upper)
        if lower <= upper:
            return Interval(first.feature, lower, upper, or_missing=or_missing)
    elif not isinstance(first, Missing) and not isinstance(second, Missing):
        (levels, negated), (others, also_negated) = (named_levels(feature, each) for each in (first, second))
        if negated and also_negated:
            return LevelSet(first.feature, (*levels, *others), negated=True, or_missing=or_missing)
        both = [x for x in feature.levels if (x in levels) != negated and (x in others) != also_negated]
        if both:
            return LevelSet(first.feature, tuple(both), or_missing=or_missing)
    if or_missing:
        return Missing(first.feature)
    raise InputError(
        f"no row can meet all the conditions on {feature.name!r}; give each alternative a line of its own"
    )


def _inclusive_end(feature: Feature, sign: str, word: Word) -> float:
    """Boxes are closed, so a strict sign moves to the next value."""
    end = _threshold(feature, word)
    if sign.endswith("="):
        return end
    step = 1 if sign == ">" else -1
    moved = math.nextafter(end, step * math.inf)
    if feature.kind != "number":
        moved = float(math.ceil(moved) if step > 0 else math.floor(moved))
    if not _in_range(feature, moved):
        raise InputError(f"no value of {feature.name!r} is {sign} {word.text}")
    return moved


def _in_range(feature: Feature, end: float) -> bool:
    if feature.kind == "date":
        return from_datetime(dt.datetime.min) <= end < from_datetime(dt.datetime.max)
    return 0 <= end < len(feature.levels) if feature.ordered else math.isfinite(end)


def _threshold(feature: Feature, word: Word) -> float:
    if feature.ordered:
        return _level_position(feature, word)
    if feature.kind == "category":
        raise InputError(f'the levels of {feature.name!r} have no order; write "is" or "is one of {{a, b}}"')
    value = _date(word) if feature.kind == "date" else _number(feature, word)
    if value is None or not _in_range(feature, value):
        example = "2025-03-31 or 2025-03-31 14:30" if feature.kind == "date" else "1250.5"
        raise InputError(f"{feature.name!r} needs a {feature.kind}, written as {example}, not {word.text!r}")
    return value


def _quantity(word: Word) -> _Quantity | None:
    found = _QUANTITY.fullmatch(word.text.replace("−", "-"))
    if not found or (found["before"] and found["after"]) or (found["sign"] and found["number"][0] in "+-"):
        return None
    unit, number = (found["before"] or found["after"] or "").strip(), found["sign"] + found["number"]
    value = float(Decimal(number).scaleb(-2) if unit == "%" else number)
    return _Quantity(value, unit, bool(_MAGNITUDE.fullmatch(found["space"] + unit)))


def _number(feature: Feature, word: Word) -> float | None:
    quantity, unit = _quantity(word), unit_of(feature)
    if quantity and quantity.unit not in ("", unit):
        if quantity.may_be_magnitude:
            return None
        if unit is not None:
            raise InputError(f"{feature.name!r} is {in_unit(unit)}, but {word.text!r} is not")
    return quantity.value if quantity else None


def _date(word: Word) -> float | None:
    if not re.match(r"\d{4}-\d\d-\d\d", word.text):
        return None
    try:
        moment = dt.datetime.fromisoformat(word.text)
        return from_datetime(moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment)
    except (ValueError, OverflowError):
        return None


def _level_position(feature: Feature, word: Word) -> int:
    """A level of the same value wins, then one of the same text, and then one in other case or spacing."""
    value = value_of(word)
    if value in feature.levels:
        return feature.levels.index(value)
    for spelling in (str, normalise_name):
        found = [at for at, level in enumerate(feature.levels) if spelling(level) == spelling(word.text)]
        if len(found) == 1:
            return found[0]
    raise InputError(f"{feature.name!r} has no level {word.text!r}{nearest(word.text, feature.levels)}")


# Where each feature is first used.
Mentions = tuple[tuple[int, str], ...]
_READING = r"(, read as usual|, read with .*?|)\.?"


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _column_first(clause: Clause, names: list[Name]) -> Clause:
    """Turn ``3 <= x`` round."""

    def is_threshold(word: Word) -> bool:
        return _quantity(word) is not None or _date(word) is not None

    (sign, words), column = clause.tests[0], clause.column
    is_comparison = len(clause.tests) == 1 and sign[0] in "<>"
    if not is_comparison or column.is_quoted or find_name(column.text, names) is not None:
        return clause
    if find_name(words[0].text, names) is not None or (is_threshold(column) and not is_threshold(words[0])):
        return Clause(words[0], ((MIRRORED[sign], (column,)),), clause.or_missing)
    return clause


class RuleText:
    """What the lines of a text say. Its methods give the parts of a model."""

    def __init__(self, text: str, source: str | None) -> None:
        self._source = source
        self.cautions: tuple[str, ...] = ()
        # Each clause, and each derived column, has its place in the text.
        self._rules: list[list[tuple[str, Clause]]] = []
        self._derived: dict[str, tuple[str, str]] = {}
        self._is_empty = False
        self._rates: dict[int, float] = {}
        self._tier_of_rule: list[int] = []
        self._declared: dict[Name, Feature] = {}
        self._all_names: list[Name] | None = None
        self._labels: dict[str, Any] = {}
        for number, line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), start=1):
            place = f"line {number}" if source is None else f"{source}, line {number}"
            with _at(place):
                self._read(place, line)
        if not self._rules and not self._is_empty:
            raise InputError(f"{source or 'the text'} has no rule; write one on each line, such as x >= 3")

    def boxes(self, features: Sequence[Feature], *, are_known: bool) -> tuple[tuple[Box, ...], Mentions]:
        names = [feature.name for feature in features]
        boxes, mentions = [], dict[int, str]()
        for rule in self._rules:
            box: dict[int, Condition] = {}
            for place, clause in rule:
                with _at(place):
                    clause = _column_first(clause, names)
                    at = position_of(clause.column.text, names, "column")
                    # Over known features, a bare number is the stored share, as it is in an `Interval`.
                    is_percent = not are_known and unit_of(features[at]) == "%"
                    if is_percent and any(each.value and not each.unit for each in _quantities([clause])):
                        raise InputError(f"{features[at].name!r} is in '%', so its thresholds need that sign")
                    condition = condition_of(at, features[at], clause)
                    box[at] = joined(features[at], box[at], condition) if at in box else condition
                    mentions.setdefault(at, place)
            boxes.append(tuple(box.values()))
        for name, (place, text) in self._derived.items():
            # It may have been meant as a rule, on a column whose name starts with "Derived".
            if text.isidentifier() and find_name(name, list(definitions_of(features, mentions))) is None:
                raise InputError(f'{place}: no rule uses {name!r}; if this is a rule, start it with "Box:"')
        return tuple(boxes), tuple(mentions.items())

    def tiers(self) -> Tiers | None:
        if not self._rates:
            return None
        with _at(self._source or "the text"):
            if 0 not in self._rates:
                raise InputError('rules in tiers need the rate of the other rows, as "Otherwise, rate 1.5%"')
            return Tiers(tuple(self._tier_of_rule), tuple(rate for _, rate in sorted(self._rates.items())))

    def labels(self) -> Labels:
        positive = self._labels.get("positive", 1)
        implied = type(positive)(0) if positive == 1 else f"not {positive}"
        labels = replace(Labels(implied), **self._labels)
        if labels.negative in labels.known[1:]:
            source = self._source or "the text"
            raise InputError(f"{source} predicts {labels.negative!r} whether or not a rule holds")
        return labels

    def features(self, known: tuple[Feature, ...] | None) -> tuple[Feature, ...]:
        """With `known` features, the rules are over those, whatever the text says of its raw columns."""
        features = self._raw_features() if known is None else known
        for name, (place, text) in self._derived.items():
            with _at(place):
                at = find_name(name, [feature.name for feature in features])
                if at is None or features[at].definition is None:
                    features = with_derived(features, {name: text})
                else:
                    check_meaning(with_derived(features[:at], {name: text}), at, features, at, "the text")
        return features

    def _raw_features(self) -> tuple[Feature, ...]:
        names, derived = list(self._all_names or self._declared), list(self._derived)
        earlier: dict[Name, list[Name]] = {}
        clauses: dict[Name, list[Clause]] = {}
        for rule in self._rules:
            seen: list[Name] = []
            for place, clause in rule:
                with _at(place):
                    clause = _column_first(clause, [*names, *derived])
                    if find_name(clause.column.text, derived) is not None:
                        continue
                # Names that differ only in case may be two columns, so each spelling is a feature.
                name: Name = clause.column.text
                if self._all_names is None and name not in names:
                    names.append(name)
                clauses.setdefault(name, []).append(clause)
                if name not in seen:
                    earlier.setdefault(name, []).extend(seen[-1:])
                    seen.append(name)
        operands = operand_names({name: text for name, (_, text) in self._derived.items()})
        if self._all_names is None:
            names += [name for name in operands if find_name(name, names) is None]
            # A box lists its conditions in the order of the features, which should be that of the text.
            with suppress(CycleError):
                names = list(dict.fromkeys([*TopologicalSorter(earlier).static_order(), *names]))
        are_operands = {find_name(name, names) for name in operands}
        return tuple(
            self._feature(name, clauses.get(name, ()), at in are_operands) for at, name in enumerate(names)
        )

    def _feature(self, name: Name, clauses: Sequence[Clause], is_operand: bool) -> Feature:
        thresholds = [words[0] for clause in clauses for sign, words in clause.tests if sign[0] in "<>"]
        if name in self._declared:
            feature = self._declared[name]
        elif thresholds and _date(thresholds[0]) is not None:
            feature = Feature(name, "date")
        elif thresholds or is_operand or not clauses:
            feature = Feature(name)
        else:
            feature = Feature(name, "category", has_other_levels=True)
        units = [each.unit for each in _quantities(clauses) if each.unit and not each.may_be_magnitude]
        if units and feature.kind == "number" and feature.read_as is None:
            return replace(feature, read_as=ColumnReading(unit=units[0]))
        if feature.has_other_levels and not feature.ordered:
            # The list is not whole, so a rule may name any level.
            spelling = normalise_name if (feature.read_as or ColumnReading()).merges_spellings else str
            listed = set(map(spelling, feature.levels))
            words = (word for clause in clauses for word in clause.words)
            added = [value_of(word) for word in words if spelling(word.text) not in listed]
            return replace(feature, levels=tuple(dict.fromkeys([*feature.levels, *added])))
        return feature

    def _read(self, place: str, text: str) -> None:
        if "\0" in text:
            raise InputError("this is not text, so it is not a boxopt model file or a list of rules")
        if text.startswith(f"# {CAUTION}"):
            self.cautions += (text.removeprefix(f"# {CAUTION}").strip(),)
        line = Span(text).split(r"^#|(?<!\S)#(?!\S)")[0]
        if found := Span(text).match(f"derived ([^{_ENDS_NAME}]+)[:=](.*)"):
            self._read_derived(place, _name(found[0]), found[1].text)
        elif found := line.match(r"(?:otherwise|tier (\d{1,9})),? rate (\S+?)[.:]?"):
            self._read_rate(int(found[0].text or 0), found[1].text)
        elif (
            " ".join(line.text.split()) in ("", *REMARKS)
            or self._read_labels(line)
            or self._read_column(line)
        ):
            return
        elif found := line.match(r"and(?!\S)(.*)"):
            if not self._rules:
                raise InputError('a line that starts with "and" needs a rule above it')
            self._rules[-1] += [(place, clause) for clause in read_clauses(found[0])]
        else:
            found = line.match(r"(?:box|rule)\s*\d*:(.*)") or [line]
            self._rules.append([(place, clause) for clause in read_clauses(found[0])])
            self._tier_of_rule.append(max(self._rates, default=0))

    def _read_labels(self, line: Span) -> bool:
        if found := line.match(r"predict (.*) when (?:this rule|any of these rules) holds:?"):
            self._read_outcome("positive", found[0])
        elif found := line.match(r"the model is empty: predict (.*) for every row\.?"):
            self._read_outcome("negative", found[0])
            self._is_empty = True
        elif found := line.match(r"otherwise predict (.*?)(?:, rate (\S+?))?\.?"):
            self._labels["negative"] = value_of(found[0].word("the label"))
            if found[1].text:
                self._read_rate(0, found[1].text)
        elif found := line.match(r"the positive label is (.*?)\.?"):
            self._labels["positive"] = value_of(found[0].word("the label"))
        elif found := line.match(r"the positive labels are (.*?)\.?"):
            self._labels["together"] = tuple(dict.fromkeys(map(value_of, found[0].words())))
        elif line.text == _NO_BOX:
            self._is_empty = True
        elif line.match(r"predict .* when .*") is not None:
            # Left alone, it would be read as a rule.
            raise InputError('the heading must read "Predict COLUMN = LABEL when any of these rules holds"')
        else:
            return False
        return True

    def _read_outcome(self, which: str, span: Span) -> None:
        parts = span.split(keyword("="))
        if len(parts) != 3:
            raise InputError(f"the heading needs a column and its label, as y = 1, not {span.text!r}")
        self._labels["target"] = None if parts[0].text == "the label" else _name(parts[0])
        self._labels[which] = value_of(parts[2].word("the label"))

    def _read_derived(self, place: str, name: str, text: str) -> None:
        if name in self._derived:
            raise InputError(f"column {name!r} is derived twice")
        # An expression has SQL's quotes, so `Span` cannot tell where a remark starts.
        text = re.sub(r'("[^"]*")|#.*', lambda part: part[1] or "", text)
        self._derived[name] = place, checked_definitions({name: _unescaped(text)})[name]

    def _read_rate(self, tier: int, text: str) -> None:
        rate, expected = _quantity(Word(text)), max(self._rates, default=0) + 1
        if rate is None or rate.unit != "%" or not 0 <= rate.value <= 1:
            raise InputError(f"a rate is written as 12.5%, from 0 to 100, not as {text!r}")
        if tier in self._rates or tier not in (0, expected):
            raise InputError(f"each rate is given once, and the next is that of tier {expected}")
        self._rates[tier] = rate.value

    def _read_column(self, line: Span) -> bool:
        if found := line.match(r"the columns are (\{.*?)\.?"):
            self._all_names = list(dict.fromkeys(word.text for word in found[0].words()))
            return True
        if found := line.match(r"column (.*) holds (number|date)s" + _READING):
            feature = Feature(_name(found[0]), "date" if found[1].text.lower() == "date" else "number")
        elif found := line.match(
            r"column (.*) holds the (ordered |)levels (\{[^{}]*\}|.*?)( among others|)" + _READING
        ):
            words = () if found[2].text == "{}" else found[2].words()
            levels = tuple(value_of(word) for word in words)
            if len(set(levels)) < len(levels):
                raise InputError("a level is listed twice")
            feature = Feature(_name(found[0]), "category", levels, bool(found[1].text))
            feature = replace(feature, has_other_levels=bool(found[3].text))
        else:
            return False
        feature = replace(feature, read_as=_reading(feature.name, found[-1]))
        if self._declared.setdefault(feature.name, feature) is not feature:
            raise InputError(f"column {feature.name!r} is described twice")
        return True


def _reading(name: Name, span: Span) -> ColumnReading | None:
    """The inverse of `_reading_text`."""
    if not (listed := span.match(", read with (.*)")):
        return ColumnReading() if span.text else None
    settings: dict[str, Any] = {}
    for setting in listed[0].split(keyword("and"))[::2]:
        if not (found := setting.match(r"(\w+)\s*=(.*)")):
            raise InputError(f"a setting is written as unit = kg, not as {setting.text!r}")
        key, value = found[0].text, found[1]
        if key in settings:
            raise InputError(f"{key} is set twice")
        if value.masked.startswith("{"):
            settings[key] = [] if value.text == "{}" else [word.text for word in value.words()]
        else:
            settings[key] = value_of(value.word(f"the value of {key}"))
    try:
        return read_reading(name, settings)
    except ValueError as error:
        raise InputError(f"the reading of {name!r} is wrong: {error}") from None


def _name(span: Span) -> str:
    return span.word("the column's name").text


def check_meaning(old: Sequence[Feature], at: int, new: Sequence[Feature], position: int, role: str) -> None:
    """Refuse a feature that has another definition, or rests on a column in another unit."""

    def spelt(features: Sequence[Feature], at: int) -> str:
        return as_code(
            formula_of(features, at), lambda j: repr(normalise_name(features[j].name)), repr, "({})".format
        )

    pairs = [(old[at], new[position])]
    if old[at].definition:
        if spelt(old, at) != spelt(new, position):
            raise InputError(
                f"{role} derives {old[at].name!r} as {old[at].definition!r}, but here it is derived otherwise"
            )
        operands = {normalise_name(new[j].name): new[j] for j in raw_positions(new, [position])}
        pairs = [(old[j], operands[normalise_name(old[j].name)]) for j in raw_positions(old, [at])]
    for feature, other in pairs:
        theirs, ours = unit_of(feature), unit_of(other)
        if theirs is not None and ours is not None and theirs != ours:
            raise InputError(
                f"{role} takes {feature.name!r} {in_unit(theirs)}, but here it is {in_unit(ours)}; "
                "convert the column, or export the rules as text and edit them"
            )
