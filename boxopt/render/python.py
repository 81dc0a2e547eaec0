"""A model as a Python module that needs only the standard library."""

import math
import pprint
import textwrap
from collections.abc import Iterable

from boxopt.boxes import Boxes
from boxopt.columns.cells import MISSING_TEXT, MISSING_VALUE
from boxopt.columns.levels import LevelMatcher
from boxopt.conditions import Condition, LevelSet, Missing, threshold_text
from boxopt.features import Feature, Level
from boxopt.render.levels import passing_levels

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


def _loose(name):
    return " ".join(_text(name).split()).casefold()


def _text(cell):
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
    if text.casefold() in _NO_VALUE:
        return None
    try:
        # float() takes 1_000, which in a table is a code.
        value = float(text.replace("_", "?") if isinstance(cell, str) else cell)
    except (TypeError, ValueError):
        raise ValueError(f"column {name!r}: {cell!r} is not a plain number") from None
    return None if isnan(value) else value
""",
    "date": """
def _date(row, name):
    cell = _cell(row, name)
    text = _text(cell)
    if text.casefold() in _NO_VALUE:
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
    if text in _NO_LEVEL:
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


def to_python(boxes: Boxes) -> str:
    used = {index: boxes.features[index] for index in boxes.used_features}
    kinds = {feature.kind for feature in used.values()}
    imports = ["import unicodedata"] * bool(kinds)
    imports += ["from datetime import datetime, timezone"] * ("date" in kinds)
    imports += ["from math import isnan"] * ("number" in kinds)
    module = _MODULE_TEMPLATE.format(
        imports="".join(f"\n{line}" for line in imports) + "\n" * bool(imports),
        positive=repr(boxes.labels.positive),
        negative=repr(boxes.labels.negative),
        body=textwrap.indent("\n".join(_box_function_body(boxes, used)), "    "),
    )
    parts = [module, *(code for kind, code in _READERS.items() if kind in kinds)]
    if kinds:
        parts += [_CELL_HELPERS, _lookup_tables(list(used.values()))]
    return "\n\n\n".join(part.strip() for part in parts)


def _box_function_body(boxes: Boxes, used: dict[int, Feature]) -> list[str]:
    variables = {index: f"x{number}" for number, index in enumerate(used, start=1)}
    lines = [
        f"{variables[index]} = _{feature.kind}(row, {feature.name!r})" for index, feature in used.items()
    ]
    for number, (box, rule) in enumerate(zip(boxes, boxes.rules(), strict=True), start=1):
        tests = [_condition_code(variables[part.feature], used[part.feature], part) for part in box]
        lines += [f"# Box {number}: {rule}", f"if {' and '.join(tests) or True}:", f"    return {number}"]
    return [*lines, "return 0"]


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
    tables = []
    if len(levels) < len(features):
        tables.append(f"_NO_VALUE = {_set_literal(MISSING_VALUE)}")
    if levels:
        entries = textwrap.indent(pprint.pformat(levels, width=96, compact=True, sort_dicts=False), "    ")
        tables += [f"_NO_LEVEL = {_set_literal(MISSING_TEXT)}", f"_LEVELS = (\n{entries}\n)"]
    return "\n".join(tables)


def _spellings(levels: tuple[Level, ...]) -> tuple[list[str], dict[object, str | None]]:
    loose = LevelMatcher(levels).loose
    return list(map(str, levels)), {key: None if at is None else str(levels[at]) for key, at in loose.items()}


def _set_literal(markers: Iterable[str]) -> str:
    """The items are sorted, so that a model always gives the same file."""
    listed = textwrap.fill(", ".join(map(repr, sorted(markers))), 96, break_on_hyphens=False)
    return "{\n" + textwrap.indent(listed, "    ") + ",\n}"
