"""A model as a Python module that needs only the standard library."""

import math
import pprint
import textwrap
from collections.abc import Iterable

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, LevelSet, Missing, threshold_text
from boxopt.features import COUNTED_DATES, Feature, Level
from boxopt.rule_text import passing_levels
from boxopt.tables.cells import LATEST_YEAR, MISSING_VALUE, Markers
from boxopt.tables.levels import LevelMatcher

_MODULE_TEMPLATE = '''\
"""Rules exported by boxopt: predict(row) gives the label, and box(row) the rule that fired.

A row maps column names to values or to their text. A missing value fails every condition that does not
say "missing". A level unseen in training passes "is not", and fails every other condition.
"""
{imports}
POSITIVE = {positive}
NEGATIVE = {negative}


def predict(row):
    """POSITIVE if any box holds the row, else NEGATIVE."""
    return POSITIVE if box(row) else NEGATIVE


def box(row):
    """The number, from 1, of the first box that holds the row; 0 if none does."""
{body}
'''

_CELL_HELPERS = r"""
def _cell(row, name):
    keys = list(row.keys())
    for spelling in (str, _loose):
        found = [key for key in keys if spelling(key) == spelling(name)]
        if len(found) > 1:
            raise ValueError(f"more than one column is named {name!r}")
        if found:
            return row[found[0]]
    raise KeyError(f"the row has no column {name!r}, which the rules use")


def _is_marker(text):
    try:
        return text in _MARKERS or float(text) in _NUMERIC_MARKERS
    except ValueError:
        return False


def _loose(name):
    return " ".join(_text(name).split()).casefold()


def _text(cell):
    cell = cell.decode("utf-8", "backslashreplace") if isinstance(cell, bytes) else cell
    text = str(cell).strip(" \t\r\n\0\ufeff\u200b").strip()
    if len(text) > 1 and text[0] == text[-1] == "'":
        text = text[1:-1].strip()
    return unicodedata.normalize("NFC", text)
"""

_READERS = {
    "number": """
def _number(row, name):
    cell = _cell(row, name)
    text = _text(cell)
    if text.casefold() in _NO_VALUE or _is_marker(text):
        return None
    try:
        # float() takes 1_000, which in a table is a code. A float32 counts as the decimal that it prints as.
        value = float(cell if text in ("True", "False") else text.replace("_", "?"))
    except (TypeError, ValueError):
        raise ValueError(f"column {name!r}: {cell!r} is not a plain number") from None
    return None if isnan(value) else value
""",
    "date": """
def _date(row, name):
    cell = _cell(row, name)
    text = _text(cell)
    if text.casefold() in _NO_VALUE or _is_marker(text):
        return None
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"column {name!r}: {cell!r} is not an ISO 8601 date") from None
    return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment
""",
    "category": '''
def _category(row, name):
    """The level as it was spelled in training; its own text if it is unseen, and None if missing."""
    cell = _cell(row, name)
    levels, other_spellings = _LEVELS[name]
    if cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "NaT", "<NA>")):
        return None
    text = _text(cell)
    for spelling in (str(cell), text):
        if spelling in levels:
            return spelling
    if _is_marker(text):
        return None
    key = _loose(unicodedata.normalize("NFKC", text))
    key = key.removesuffix(".") or key
    if key not in other_spellings:
        try:
            key = float({"true": "1", "false": "0"}.get(key, key).replace("_", "?"))
        except ValueError:
            return text
    level = other_spellings.get(key)
    return text if level is None else level
''',
}

_FORMATTED_DATE = '''
def _formatted_date(row, name, pattern, latest_year):
    """`pattern` is for strptime, or the microseconds in a step and the count at the start of 1970."""
    cell = _cell(row, name)
    text = _text(cell).removesuffix(".0") if isinstance(cell, float) else _text(cell)
    try:
        if text.casefold() in _NO_VALUE or _is_marker(text) or hasattr(cell, "year"):
            return _date(row, name)
        if isinstance(pattern, tuple):
            step, origin = pattern
            count = round((float(text) - origin) * step, -3 if origin else 0)
            return datetime(1970, 1, 1) + timedelta(microseconds=int(count))
        moment = datetime.strptime(text, pattern)
    except ValueError:
        return _date(row, name)
    if "%y" in pattern:
        moment = moment.replace(year=latest_year - (latest_year - moment.year) % 100)
    return moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment
'''


def to_python(boxes: Boxes) -> str:
    used = {index: boxes.features[index] for index in boxes.used_features}
    kinds = {feature.kind for feature in used.values()}
    imports = ["import unicodedata"] * bool(kinds)
    has_formats = any(map(_date_format, used.values()))
    imports += [f"from datetime import datetime, {'timedelta, ' * has_formats}timezone"] * ("date" in kinds)
    imports += ["from math import isnan"] * ("number" in kinds)
    module = _MODULE_TEMPLATE.format(
        imports="".join(f"\n{line}" for line in imports) + "\n" * bool(imports),
        positive=repr(boxes.labels.positive),
        negative=repr(boxes.labels.negative),
        body=textwrap.indent("\n".join(_box_function_body(boxes, used)), "    "),
    )
    parts = [module, *(code for kind, code in _READERS.items() if kind in kinds)]
    parts += [_FORMATTED_DATE] * has_formats
    if kinds:
        parts += [_CELL_HELPERS, _lookup_tables(list(used.values()))]
    return "\n\n\n".join(part.strip() for part in parts)


def _box_function_body(boxes: Boxes, used: dict[int, Feature]) -> list[str]:
    variables = {index: f"x{number}" for number, index in enumerate(used, start=1)}
    lines = [f"{variables[index]} = {_reader_call(feature)}" for index, feature in used.items()]
    for number, (box, rule) in enumerate(zip(boxes, boxes.rules(), strict=True), start=1):
        tests = [_condition_code(variables[part.feature], used[part.feature], part) for part in box]
        lines += [f"# Box {number}: {rule}", f"if {' and '.join(tests) or True}:", f"    return {number}"]
    return [*lines, "return 0"]


def _reader_call(feature: Feature) -> str:
    pattern = _date_format(feature)
    if feature.reading is None or pattern is None:
        return f"_{feature.kind}(row, {feature.name!r})"
    how = COUNTED_DATES.get(pattern, pattern)
    return f"_formatted_date(row, {feature.name!r}, {how!r}, {feature.reading.latest_year or LATEST_YEAR})"


def _date_format(feature: Feature) -> str | None:
    return feature.reading.date_formats.get(str(feature.name)) if feature.reading else None


def _condition_code(variable: str, feature: Feature, condition: Condition) -> str:
    if isinstance(condition, Missing):
        return f"{variable} is None"
    if isinstance(condition, LevelSet) and condition.negated:
        named = [str(level) for level in feature.levels if level in condition.levels]
        test = f"{variable} not in {named!r}"
    elif not (isinstance(condition, LevelSet) or condition.has_lower or condition.has_upper):
        return f"{variable} is not None"
    elif isinstance(condition, LevelSet) or feature.ordered:
        passing = [*map(str, passing_levels(feature, condition)), *[None] * condition.or_missing]
        return f"{variable} in {passing!r}"
    else:
        ends = [_threshold_code(feature, end) for end in (condition.lower, condition.upper)]
        test = " <= ".join(filter(None, [ends[0], variable, ends[1]]))
    return f"({variable} is None or {test})" if condition.or_missing else f"{variable} is not None and {test}"


def _threshold_code(feature: Feature, threshold: float) -> str | None:
    if math.isinf(threshold):
        return None
    if feature.kind == "date":
        return f"datetime.fromisoformat({threshold_text(feature, threshold)!r})"
    return repr(threshold)


def _lookup_tables(features: list[Feature]) -> str:
    levels = {feature.name: _spellings(feature.levels) for feature in features if feature.kind == "category"}
    markers = Markers.of(features[0])
    tables = [f"_MARKERS = {_set_literal(markers.texts)}", f"_NUMERIC_MARKERS = {sorted(markers.numbers)!r}"]
    if len(levels) < len(features):
        tables.append(f"_NO_VALUE = {_set_literal(MISSING_VALUE)}")
    if levels:
        entries = textwrap.indent(pprint.pformat(levels, width=96, compact=True, sort_dicts=False), "    ")
        tables.append(f"_LEVELS = (\n{entries}\n)")
    return "\n".join(tables)


def _spellings(levels: tuple[Level, ...]) -> tuple[list[str], dict[object, str | None]]:
    loose = LevelMatcher(levels).loose
    return list(map(str, levels)), {key: None if at is None else str(levels[at]) for key, at in loose.items()}


def _set_literal(markers: Iterable[str]) -> str:
    """The items are sorted, so that a model always gives the same file."""
    listed = pprint.pformat(sorted(markers), indent=1, width=96, compact=True)[1:-1].replace("\n ", "\n")
    return "{\n" + textwrap.indent(listed, "    ") + ",\n}"
