"""A model as one SQL expression that means the same in SQLite and DuckDB."""

import math
import string
from collections.abc import Callable, Iterator
from fractions import Fraction

from boxopt.boxes import Boxes
from boxopt.conditions import Box, Condition, Interval, LevelSet
from boxopt.data.cells import MISSING_TEXT, any_number, clean, spelling_key
from boxopt.data.columns import LevelMatcher
from boxopt.errors import InputError
from boxopt.features import Feature, Level, to_datetime

# SQLite reads TRUE and FALSE as columns, if the table has columns of those names.
_TRUE, _FALSE = "1 = 1", "1 = 0"
_INFINITY = "9e999"
_EXACT_INTEGERS = 2**53
_SCALE = 2.0**500
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# DuckDB's read_csv turns a column of either pair into BOOLEAN.
_TRUTH_WORDS = ({"yes": "true", "no": "false"}, {"t": "true", "f": "false"})
# Ways to tidy a cell before it is compared, loosest first: the SQL, and the same in Python.
_TIDYINGS: dict[str, Callable[[str], str]] = {
    "LOWER(RTRIM(TRIM({}), '.'))": lambda text: text.strip(" ").rstrip(".").lower(),
    "TRIM({})": lambda text: text.strip(" "),
    "{}": str,
}


def to_sql(boxes: Boxes) -> str:
    """True for the rows that a box holds, false for the others, and never NULL."""
    if not boxes.n_boxes or not all(boxes):
        return f"({_TRUE if boxes.n_boxes else _FALSE})"
    _check_names(boxes)
    either = "\n  OR ".join(_box(boxes, box) for box in boxes)
    return f"COALESCE(\n  {either},\n  {_FALSE})"


def _check_names(boxes: Boxes) -> None:
    names = [str(feature.name) for feature in boxes.features]
    for name in (names[index] for index in boxes.used_features):
        if not name:
            raise InputError("SQL cannot name a column whose name is empty; name it and fit again")
        for other in names:
            if other != name and other.translate(_ASCII_LOWER) == name.translate(_ASCII_LOWER):
                raise InputError(f"SQL cannot tell column {name!r} from {other!r}; rename one and fit again")


def _box(boxes: Boxes, box: Box) -> str:
    return "(" + "\n    AND ".join(_condition(boxes.features[part.feature], part) for part in box) + ")"


def _condition(feature: Feature, condition: Condition) -> str:
    column = _quoted(str(feature.name), '"')
    if isinstance(condition, LevelSet):
        return _levels(column, feature, condition)
    return _dates(column, condition) if feature.kind == "date" else _numbers(column, condition)


def _quoted(text: str, mark: str = "'") -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}; remove it and fit again")
    return mark + text.replace(mark, mark * 2) + mark


def _numbers(column: str, interval: Interval) -> str:
    """There is always an upper end: above infinity sort DuckDB's NaN, and in SQLite text such as 'NA'."""
    lower, upper = _double(interval.lower), _double(interval.upper)
    if any(_EXACT_INTEGERS <= abs(end) < math.inf for end in (interval.lower, interval.upper)):
        # SQLite compares a large integer exactly, where `predict` rounds it first.
        return f"{column} <= {_double(math.inf)} AND CAST({column} AS DOUBLE) BETWEEN {lower} AND {upper}"
    return f"{column} BETWEEN {lower} AND {upper}" if interval.has_lower else f"{column} <= {upper}"


def _double(value: float) -> str:
    """The cast makes SQLite compare as numbers, even where the column holds them as text."""
    return f"CAST({_literal(value)} AS DOUBLE)"


def _literal(value: float) -> str:
    """Text that both databases read as exactly this float. Without an exponent, DuckDB reads a DECIMAL."""
    if math.isinf(value):
        return _INFINITY if value > 0 else f"-{_INFINITY}"
    if value.is_integer() and abs(value) < _EXACT_INTEGERS:
        return str(int(value))
    if abs(value) < 1e-200:
        # SQLite loses bits when it reads a number this small. Scaling by a power of two loses none.
        return f"{value * _SCALE:.17e} / {_SCALE:.17e}"
    shortest = repr(value)
    step = abs(value - math.nextafter(value, 0))
    # SQLite rounds twice, so it can misread a decimal that lies almost halfway between two floats.
    if 1e-20 < abs(value) < 1e20 and abs(Fraction(shortest) - Fraction(value)) < 0.495 * step:
        return shortest if "e" in shortest else f"{shortest}e0"
    return f"{value:.17e}"


def _dates(column: str, interval: Interval) -> str:
    """Compared as ISO text, the one form that both databases have.

    A moment's shortest spelling sorts before its others, and its longest after them.
    """
    text = f"CAST({column} AS VARCHAR)"
    moment = f"SUBSTR(RTRIM(REPLACE({text}, 'T', ' '), 'Z'), 1, 26)"
    tests = [f"{text} LIKE '____-__-__%'"]
    if interval.has_lower:
        shortest = _longest_spelling(interval.lower).rstrip("0").removesuffix(".")
        tests.append(f"{moment} >= '{shortest.removesuffix(':00').removesuffix(' 00:00')}'")
    if interval.has_upper:
        tests.append(f"{moment} <= '{_longest_spelling(interval.upper)}'")
    return "\n    AND ".join(tests)


def _longest_spelling(microseconds: float) -> str:
    return to_datetime(microseconds).isoformat(" ", "microseconds")


def _levels(column: str, feature: Feature, condition: LevelSet) -> str:
    if all(type(level) in (int, float) for level in feature.levels) and any(
        isinstance(level, float) for level in feature.levels
    ):
        # The databases print a float in different ways, so these are compared as numbers.
        tests = [f"{column} = {_double(float(level))}" for level in condition.levels]
    else:
        text = f"CAST({column} AS VARCHAR)"
        tests = [
            f"{tidying.format(text)} IN ({', '.join(map(_quoted, spellings))})"
            for tidying, spellings in _spellings(feature, condition).items()
        ]
    return tests[0] if len(tests) == 1 else f"({' OR '.join(tests)})"


def _spellings(feature: Feature, condition: LevelSet) -> dict[str, dict[str, None]]:
    """What to look for under each tidying. A level gets the loosest that takes in nothing else."""
    matcher = LevelMatcher(feature.levels)
    named = set(condition.levels)
    others = {*MISSING_TEXT, *(str(level) for level in feature.levels if level not in named)}
    taken = {tidying: set(map(tidy, others)) for tidying, tidy in _TIDYINGS.items()}
    taken["{}"] = set()
    keys = {spelling_key(str(level)) for level in feature.levels}
    truth = next((words for words in _TRUTH_WORDS if keys <= set(words)), {})
    found: dict[str, dict[str, None]] = {}
    for position, level in enumerate(feature.levels):
        if level not in named:
            continue
        if matcher.find(str(level)) != position:
            raise InputError(f"SQL cannot tell {level!r} from its text in {feature.name!r}; merge the two")
        tidying, tidy = next(
            (tidying, tidy)
            for tidying, tidy in _TIDYINGS.items()
            if tidy(str(level)) not in taken[tidying] and matcher.find(tidy(str(level))) == position
        )
        stored = [text for text in _stored_forms(level) if matcher.find(text) == position]
        stored += [truth[spelling_key(str(level))]] if truth else []
        spellings = [tidy(text) for text in stored]
        if tidy("A") == "a":
            # SQLite's LOWER changes only ASCII letters, and DuckDB's maps one letter at a time.
            trimmed = [text.strip(" ").rstrip(".") for text in stored]
            spellings += [text.translate(_ASCII_LOWER) for text in trimmed]
            spellings += ["".join(char.lower()[0] for char in text) for text in trimmed]
        found.setdefault(tidying, {}).update((text, None) for text in spellings if text not in taken[tidying])
    return found


def _stored_forms(level: Level) -> Iterator[str]:
    """What a level may have become in a database, where loaders turn text into numbers and booleans."""
    text = str(level)
    yield from (text, text.lower(), text.upper(), text.title(), text.capitalize())
    key, number = spelling_key(text), any_number(clean(level))
    value = float(key == "true") if key in ("true", "false") else number.value if number else None
    if value is not None and math.isfinite(value):
        yield from (repr(value).removesuffix(".0"), repr(value))
        if value in (0, 1):
            yield "true" if value else "false"
