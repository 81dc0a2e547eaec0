"""What clauses mean: the kind of each column, and the conditions on it."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Sequence

from boxopt.conditions import Condition, Equals, Interval, LevelSet, Missing
from boxopt.features import Feature, Level, Name, from_datetime, normalise_name
from boxopt.runtime.quoting import bare_value, nearest
from boxopt.syntax.clauses import Clause, RuleError, Word

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")


def value_of(word: Word) -> Level:
    return word.text if word.is_quoted else bare_value(word.text)


def is_threshold(word: Word) -> bool:
    return _number(word) is not None or _date(word) is not None


def inferred_feature(name: Name, clauses: Sequence[Clause]) -> Feature:
    """The column that these clauses imply. Its levels are only those that they name."""
    tests = [test for clause in clauses for test in clause.tests]
    thresholds = [words[0] for sign, words in tests if sign[0] in "<>"]
    if thresholds:
        return Feature(name, "number" if _date(thresholds[0]) is None else "date")
    levels = dict.fromkeys(value_of(word) for _, words in tests for word in words)
    return Feature(name, "category", tuple(levels))


def condition_of(position: int, feature: Feature, clause: Clause) -> Condition:
    sign, words = clause.tests[0]
    or_missing = clause.or_missing
    if not words:
        if sign == "!=" and or_missing:
            raise RuleError('"is not missing or missing" holds for every row; leave it out')
        return Missing(position) if sign == "=" else Interval(position)
    if sign in ("=", "!="):
        if feature.kind == "category":
            levels = tuple(feature.levels[_level_position(feature, word)] for word in words)
            return LevelSet(position, levels, negated=sign == "!=", or_missing=or_missing)
        if sign == "!=" or len(words) > 1:
            raise RuleError(
                f'{feature.name!r} is a {feature.kind}, which takes no "is not" or "one of"; use >= and <='
            )
        value = _threshold(feature, words[0])
        return Equals(position, value, value, or_missing=or_missing)
    ends = {sign[0]: _inclusive_end(feature, sign, words[0]) for sign, words in clause.tests}
    lower, upper = ends.get(">", -math.inf), ends.get("<", math.inf)
    if lower > upper:
        raise RuleError(f"the lower end for {feature.name!r} is above the upper end, so no row can meet it")
    return Interval(position, lower, upper, or_missing=or_missing)


def joined(feature: Feature, first: Condition, second: Condition) -> Condition:
    """The one condition that holds where both do, as a box has one for each column."""
    or_missing = first.or_missing and second.or_missing
    if isinstance(first, Interval) and isinstance(second, Interval):
        lower, upper = max(first.lower, second.lower), min(first.upper, second.upper)
        if lower <= upper:
            return Interval(first.feature, lower, upper, or_missing=or_missing)
    elif not isinstance(first, Missing) and not isinstance(second, Missing):
        (levels, negated), (others, also_negated) = (_as_levels(feature, each) for each in (first, second))
        if negated and also_negated:
            return LevelSet(first.feature, (*levels, *others), negated=True, or_missing=or_missing)
        both = [x for x in feature.levels if (x in levels) != negated and (x in others) != also_negated]
        if both:
            return LevelSet(first.feature, tuple(both), or_missing=or_missing)
    if or_missing:
        return Missing(first.feature)
    raise RuleError(
        f"no row can meet all the conditions on {feature.name!r}; give each alternative a line of its own"
    )


def _as_levels(feature: Feature, condition: Interval | LevelSet) -> tuple[tuple[Level, ...], bool]:
    """The levels named, and whether they are those that fail."""
    if isinstance(condition, LevelSet):
        return condition.levels, condition.negated
    if not (condition.has_lower or condition.has_upper):
        return (), True
    inside = (level for at, level in enumerate(feature.levels) if condition.lower <= at <= condition.upper)
    return tuple(inside), False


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
        raise RuleError(f"no value of {feature.name!r} is {sign} {word.text}")
    return moved


def _in_range(feature: Feature, end: float) -> bool:
    if feature.kind == "date":
        return from_datetime(dt.datetime.min) <= end < from_datetime(dt.datetime.max)
    return 0 <= end < len(feature.levels) if feature.ordered else math.isfinite(end)


def _threshold(feature: Feature, word: Word) -> float:
    if feature.ordered:
        return _level_position(feature, word)
    if feature.kind == "category":
        raise RuleError(f'the levels of {feature.name!r} have no order; write "is" or "is one of {{a, b}}"')
    value = _date(word) if feature.kind == "date" else _number(word)
    if value is None or not _in_range(feature, value):
        example = "2025-03-31 or 2025-03-31 14:30" if feature.kind == "date" else "1250.5"
        raise RuleError(f"{feature.name!r} needs a {feature.kind}, written as {example}, not {word.text!r}")
    return value


def _number(word: Word) -> float | None:
    text = word.text.replace("−", "-")
    return float(text) if _NUMBER.fullmatch(text) else None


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
    raise RuleError(f"{feature.name!r} has no level {word.text!r}{nearest(word.text, feature.levels)}")
