"""A model as one SQL expression that means the same in SQLite and DuckDB."""

import math
import re
import string
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from boxopt.boxes import Boxes
from boxopt.conditions import Box, Condition, Interval, LevelSet, Missing
from boxopt.errors import InputError
from boxopt.features import Feature, Level, Reading, to_datetime
from boxopt.rule_text import passing_levels
from boxopt.tables.cells import Markers, any_number, clean, spelling_key
from boxopt.tables.levels import LevelMatcher

# SQLite reads TRUE and FALSE as columns, if the table has columns of those names.
_TRUE, _FALSE = "1 = 1", "1 = 0"
_INFINITY = "9e999"
_DATE_PATTERN = "'____-__-__%'"
_MAX_EXACT_INTEGER = 2**53
_SCALE = 2.0**500
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
# DuckDB's read_csv turns a column of either pair into BOOLEAN.
BOOLEAN_WORDS = ({"yes": "true", "no": "false"}, {"t": "true", "f": "false"})
# Ways to normalise a cell before it is compared, loosest first: an SQL template and its Python equivalent.
_NORMALISERS: dict[str, Callable[[str], str]] = {
    "LOWER(RTRIM(TRIM({}), '.'))": lambda text: text.strip(" ").rstrip(".").lower(),
    "TRIM({})": lambda text: text.strip(" "),
    "{}": str,
}


def to_sql(boxes: Boxes, which_rule: bool = False) -> str:
    """Whether a box holds the row, or the number of the first that does. It is never NULL."""
    if which_rule:
        check_names(boxes)
        tests = [_box_sql(boxes, box) if box else _TRUE for box in boxes] or [_FALSE]
        cases = [f"  WHEN {test} THEN {number}" for number, test in enumerate(tests, start=1)]
        return "\n".join(["CASE", *cases, "  ELSE 0", "END"])
    if not boxes.n_boxes or not all(boxes):
        return f"({_TRUE if boxes.n_boxes else _FALSE})"
    check_names(boxes)
    disjunction = "\n  OR ".join(_box_sql(boxes, box) for box in boxes)
    return f"COALESCE(\n  {disjunction},\n  {_FALSE})"


def check_names(boxes: Boxes) -> None:
    names = [str(feature.name) for feature in boxes.features]
    for name in (names[index] for index in boxes.used_features):
        if not name:
            raise InputError("SQL cannot name a column whose name is empty; name it and fit again")
        for other in names:
            if other != name and other.translate(_ASCII_LOWER) == name.translate(_ASCII_LOWER):
                raise InputError(f"SQL cannot tell column {name!r} from {other!r}; rename one and fit again")


def _box_sql(boxes: Boxes, box: Box) -> str:
    return "(" + "\n    AND ".join(_condition_sql(boxes.features[part.feature], part) for part in box) + ")"


def _condition_sql(feature: Feature, condition: Condition) -> str:
    column = _quoted(str(feature.name), '"')
    if feature.kind == "number" and (markers := sorted(Markers.of(feature).numbers)):
        is_marker = " OR ".join(f"{column} = {_double(marker)}" for marker in markers)
        column = f"(CASE WHEN {is_marker} THEN NULL ELSE {column} END)"
    if isinstance(condition, Missing):
        return _missing_condition(column, feature)
    if isinstance(condition, LevelSet):
        test = _level_condition(column, feature, condition.levels)
        if condition.negated:
            # A marker such as 'NA' is none of the levels, so it would pass unless it were tested for.
            present = "" if condition.or_missing else f" AND NOT {_missing_condition(column, feature)}"
            test = f"NOT ({test}){present}"
    elif feature.kind == "date":
        test = _date_condition(column, condition)
    elif feature.kind == "number":
        test = _number_condition(column, condition)
    elif condition.has_lower or condition.has_upper:
        test = _level_condition(column, feature, passing_levels(feature, condition))
    else:
        test = f"NOT {_missing_condition(column, feature)}"
    return f"({test}\n      OR {_missing_condition(column, feature)})" if condition.or_missing else test


def _missing_condition(column: str, feature: Feature) -> str:
    """True for NULL, NaN and a marker such as 'NA'. It is never NULL, so it can be negated."""
    text = f"CAST({column} AS VARCHAR)"
    if feature.kind == "number":
        return f"({column} IS NULL OR {column} > {_double(math.inf)})"
    if feature.kind == "date":
        return f"({column} IS NULL OR {text} NOT LIKE {_DATE_PATTERN})"
    levels = [str(level) for level in feature.levels]
    markers = sorted(Markers.of(feature).texts.difference(levels))
    test = f"TRIM({text}) IN ({', '.join(map(_quoted, markers))})"
    if padded := [level for level in levels if level.strip(" ") in markers]:
        test += f" AND {text} NOT IN ({', '.join(map(_quoted, padded))})"
    return f"({column} IS NULL OR {test})"


def without_nul(text: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}; remove it and fit again")
    return text


def _quoted(text: str, quote: str = "'") -> str:
    return quote + without_nul(text).replace(quote, quote * 2) + quote


def _number_condition(column: str, interval: Interval) -> str:
    """Always has an upper bound, since DuckDB sorts NaN above infinity, and SQLite text such as 'NA'."""
    lower, upper = _double(interval.lower), _double(interval.upper)
    if any(_MAX_EXACT_INTEGER <= abs(end) < math.inf for end in (interval.lower, interval.upper)):
        # SQLite compares a large integer exactly, where `predict` rounds it first.
        return f"{column} <= {_double(math.inf)} AND CAST({column} AS DOUBLE) BETWEEN {lower} AND {upper}"
    return f"{column} BETWEEN {lower} AND {upper}" if interval.has_lower else f"{column} <= {upper}"


def _double(value: float) -> str:
    """The cast makes SQLite compare as numbers, even where the column holds them as text."""
    return f"CAST({float_literal(value)} AS DOUBLE)"


def float_literal(value: float) -> str:
    """Text that both databases read as exactly this float. Without an exponent, DuckDB reads a DECIMAL."""
    if math.isinf(value):
        return _INFINITY if value > 0 else f"-{_INFINITY}"
    if value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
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


def _date_condition(column: str, interval: Interval) -> str:
    """Dates are compared as ISO text, the only form that both databases have.

    Of the ways to write one timestamp, the shortest sorts first and the longest last. So the lower bound
    is written in the shortest way, and the upper bound in the longest.
    """
    text = f"CAST({column} AS VARCHAR)"
    timestamp = f"SUBSTR(RTRIM(REPLACE({text}, 'T', ' '), 'Z'), 1, 26)"
    tests = [f"{text} LIKE {_DATE_PATTERN}"]
    if interval.has_lower:
        shortest = _full_timestamp(interval.lower).rstrip("0").removesuffix(".")
        tests.append(f"{timestamp} >= '{shortest.removesuffix(':00').removesuffix(' 00:00')}'")
    if interval.has_upper:
        tests.append(f"{timestamp} <= '{_full_timestamp(interval.upper)}'")
    return "\n    AND ".join(tests)


def _full_timestamp(microseconds: float) -> str:
    return to_datetime(microseconds).isoformat(" ", "microseconds")


def _level_condition(column: str, feature: Feature, levels: Sequence[Level]) -> str:
    if not levels:
        return _FALSE
    if all(type(level) in (int, float) for level in feature.levels) and any(
        isinstance(level, float) for level in feature.levels
    ):
        # The databases print a float in different ways, so these are compared as numbers.
        tests = [f"{column} = {_double(float(level))}" for level in levels]
    else:
        text = f"CAST({column} AS VARCHAR)"
        tests = [
            f"{template.format(text)} IN ({', '.join(map(_quoted, spellings))})"
            for template, spellings in _spellings(feature, levels).items()
        ]
    return tests[0] if len(tests) == 1 else f"({' OR '.join(tests)})"


def _spellings(feature: Feature, levels: Sequence[Level]) -> dict[str, dict[str, None]]:
    """The strings to match, by normaliser template.

    Each level uses the loosest normaliser under which it matches no other level and no missing marker.
    """
    matcher = LevelMatcher(feature.levels, Markers.of(feature))
    selected = set(levels)
    others = {*matcher.markers.texts, *(str(level) for level in feature.levels if level not in selected)}
    excluded = {template: set(map(normalise, others)) for template, normalise in _NORMALISERS.items()}
    excluded["{}"] = set()
    keys = {spelling_key(str(level)) for level in feature.levels}
    booleans = next((words for words in BOOLEAN_WORDS if keys <= set(words)), {})
    found: dict[str, dict[str, None]] = {}
    for position, level in enumerate(feature.levels):
        if level not in selected:
            continue
        if matcher.find(str(level)) != position:
            raise InputError(f"SQL cannot tell {level!r} from its text in {feature.name!r}; merge the two")
        template, normalise = next(
            (template, normalise)
            for template, normalise in _NORMALISERS.items()
            if normalise(str(level)) not in excluded[template]
            and matcher.find(normalise(str(level))) == position
        )
        stored = [text for text in stored_forms(level) if matcher.find(text) == position]
        stored += [booleans[spelling_key(str(level))]] if booleans else []
        spellings = [normalise(text) for text in stored]
        if normalise("A") == "a":
            # SQLite's LOWER changes only ASCII letters, and DuckDB's maps one letter at a time.
            trimmed = [text.strip(" ").rstrip(".") for text in stored]
            spellings += [text.translate(_ASCII_LOWER) for text in trimmed]
            spellings += ["".join(char.lower()[0] for char in text) for text in trimmed]
        found.setdefault(template, {}).update(
            (text, None) for text in spellings if text not in excluded[template]
        )
    return found


def stored_forms(level: Level) -> Iterator[str]:
    """The forms that a level may have in a database, whose loader may make it a number or a boolean."""
    text = str(level)
    yield from (text, text.lower(), text.upper(), text.title(), text.capitalize())
    key, number = spelling_key(text), any_number(clean(level))
    value = float(key == "true") if key in ("true", "false") else number.value if number else None
    if value is not None and math.isfinite(value):
        yield from (repr(value).removesuffix(".0"), repr(value))
        if value in (0, 1):
            yield "true" if value else "false"


# The others take a date in another form for a missing value, or for some other date.
_REFUSE_OTHER_DATES = ("duckdb", "postgres")
_PLAIN_NAME = r"[\w .-]+"


def overridden_columns(boxes: Boxes) -> Iterator[tuple[str, str]]:
    """Each column in the rules whose text an override parsed, and what it must hold in a database."""
    for feature in (boxes.features[at] for at in boxes.used_features):
        name, reading = str(feature.name), feature.reading or Reading()
        if name in reading.date_formats or (
            feature.kind == "date" and (reading.date_order or reading.latest_year or reading.missing)
        ):
            yield name, "dates, or NULL where one is missing"
        elif reading.types.get(name) == "number":
            yield name, "plain numbers"


def caveat_comments(boxes: Boxes, dialect: str | None) -> list[str]:
    """Lines to put before the SQL, which is often run by someone who never saw a warning."""
    remarks = [
        # Any other name could end the comment.
        f"{f'Column {name}' if re.fullmatch(_PLAIN_NAME, name) else 'A column'} must hold {needed}: "
        "this SQL does not convert it as boxopt did."
        for name, needed in overridden_columns(boxes)
    ]
    if dialect not in _REFUSE_OTHER_DATES and any(
        boxes.features[at].kind == "date" for at in boxes.used_features
    ):
        remarks.append("Dates must have a date type, or be text as 2025-03-31. Others select the wrong rows.")
    return [f"/* {remark} */" for remark in dict.fromkeys(remarks)]
