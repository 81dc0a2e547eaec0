"""A model as a Python module that needs only the standard library."""

import math
import pprint
import textwrap

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Missing, has_threshold, named_levels, threshold_text
from boxopt.expressions import as_code, formula_of, raw_positions
from boxopt.features import COUNTED_DATES, Feature, to_datetime
from boxopt.output.readings import marker_texts, passing_range, reading_of
from boxopt.rule_text import shown_definitions
from boxopt.tables.cells import LATEST_YEAR, MISSING_TEXT, MISSING_VALUE, Markers
from boxopt.tables.levels import LevelMatcher

_MODULE_TEMPLATE = '''\
"""Rules exported by boxopt: predict(row) gives the label, and box(row) the rule that fired.

A row maps column names to values or to their text. A missing value fails every condition that does not
say "missing". A level unseen in training passes "is not", and fails every other condition. A cell
that cannot be read as in training raises ValueError.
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

_TIERS = '''
def tier(row):
    """The tier of the first box that holds the row, from 1 for the surest; 0 if none does."""
    return {of_box}[box(row)]


def rate(row):
    """The share of positives to expect in the row's tier."""
    return {rates}[tier(row)]
'''

_ARITHMETIC = '''
def _operand(value, is_float32=False):
    """NaN for a missing value, microseconds for a date, and for a float32 the decimal that it prints as."""
    if not isinstance(value, float):
        return math.nan if value is None else float((value - datetime(1970, 1, 1)) // value.resolution)
    if not is_float32:
        return value
    short = array("f", [value])
    decimals = (float(f"{short[0]:.{digits}g}") for digits in range(1, 10))
    return next(decimal for decimal in decimals if array("f", [decimal]) == short)


def _divisor(value):
    return value if value and math.isfinite(value) else math.nan


def _finite(value):
    return value if math.isfinite(value) else None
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
    cell = cell.decode("utf-8", "backslashreplace") if isinstance(cell, bytes) else cell
    text = str(cell).strip(" \t\r\n\0\ufeff\u200b").strip()
    if len(text) > 1 and text[0] == text[-1] == "'":
        text = text[1:-1].strip()
    return unicodedata.normalize("NFC", text)
"""

_NUMBER = r'''
def _number(row, name, unit="", decimal=".", magnitudes=False, markers=(), marked=()):
    """A number is taken as it is. Text has this unit or none, and `marked` are the ranges of markers."""
    cell = _cell(row, name)
    text = _text(cell)
    if text.casefold() in _NO_VALUE or text in markers:
        return None
    try:
        if isinstance(cell, (str, bytes)):
            value = _amount(text, unit, decimal, magnitudes)
        elif hasattr(cell, "total_seconds") and unit in ("", "s"):
            value = cell.total_seconds()
        else:
            # A float32 counts as the decimal that it prints as.
            value = float(cell if text in ("True", "False") else text)
    except (TypeError, ValueError):
        wanted = f"a number in {unit!r}" if unit else "a plain number"
        raise ValueError(f"column {name!r}: {cell!r} is not {wanted}") from None
    if math.isnan(value) or any(low <= value <= high for low, high in marked):
        return None
    if unit == "%" and abs(value) > 1 and not (magnitudes or isinstance(cell, (str, bytes))):
        raise ValueError(f"column {name!r}: {cell!r} is neither a share of at most 1 nor text such as '14%'")
    return value


def _amount(text, unit, decimal, magnitudes):
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    if text.lstrip("+-").lower() in ("inf", "infinity"):
        return float(text)
    group, sign = "[,' ]" if decimal == "." else "[.' ]", re.escape(unit)
    found = re.fullmatch(
        rf"(?P<bound>[<>]?) ?(?P<sign>[+-]?)(?P<before>{sign})? ?(?P<minus>-?)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)([{decimal}](?P<fraction>\d*))?"
        rf"([eE](?P<exponent>[+-]?\d+)|(?P<power> ?[kKMB]|[mbGT]){'?' if magnitudes else '{0}'})"
        rf" ?(?P<after>{sign})?",
        f"-{text[1:-1]}" if text.startswith("(") and text.endswith(")") else text,
    )
    if not found or (unit == "%" and not found["after"]) or (found["bound"] and not magnitudes):
        raise ValueError(text)
    powers = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "t": 12}
    exponent = int(found["exponent"] or powers[(found["power"] or "").strip().lower()]) - 2 * (unit == "%")
    digits = f"{re.sub(group, '', found['whole'])}.{found['fraction'] or ''}"
    value = float(f"{found['sign']}{found['minus']}{digits}e{exponent}")
    return math.nextafter(value, {"<": -math.inf, ">": math.inf}.get(found["bound"], value))
'''

_DATE = '''
def _date(row, name, pattern=None, latest_year=None, markers=(), marked=()):
    """`pattern` is for strptime, or the microseconds in a step and the count at the start of 1970."""
    cell = _cell(row, name)
    text = _text(cell).removesuffix(".0") if isinstance(cell, float) else _text(cell)
    if text.casefold() in _NO_VALUE or text in markers:
        return None
    try:
        moment = _formatted(text, None if hasattr(cell, "year") else pattern, latest_year)
        if moment is None and text[4:8:3] != "--":
            raise ValueError(text)
        moment = moment or datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        wanted = f"a date as {pattern} or in ISO 8601" if isinstance(pattern, str) else "an ISO 8601 date"
        raise ValueError(f"column {name!r}: {cell!r} is not {wanted}") from None
    moment = moment.astimezone(timezone.utc).replace(tzinfo=None) if moment.tzinfo else moment
    return None if str(moment) in marked else moment


def _formatted(text, pattern, latest_year):
    try:
        if isinstance(pattern, tuple):
            step, origin = pattern
            count = round((float(text) - origin) * step, -3 if origin else 0)
            return datetime(1970, 1, 1) + timedelta(microseconds=int(count))
        moment = datetime.strptime(text, pattern)
    except (TypeError, ValueError, OverflowError):
        return None
    # strptime takes 2024111 for the first of November.
    if text.isdecimal() and len(text) != len(moment.replace(year=2000).strftime(pattern)):
        return None
    return moment.replace(year=latest_year - (latest_year - moment.year) % 100) if latest_year else moment
'''

_CATEGORY = '''
def _category(row, name, exact=False, markers=None):
    """The level as it was spelled in training; its own text if it is unseen, and None if missing."""
    cell = _cell(row, name)
    levels, other_spellings = _LEVELS[name]
    if cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "NaT", "<NA>")):
        return None
    if isinstance(cell, (int, float)) and other_spellings.get(cell, "") is None:
        raise ValueError(f"column {name!r}: the number {cell!r} could be several levels; load it as text")
    text = _text(cell)
    for spelling in (str(cell), text):
        if spelling in levels:
            return spelling
    if text in (_MARKERS if markers is None else markers):
        return None
    if exact and isinstance(cell, str):
        return text
    key = _loose(unicodedata.normalize("NFKC", text))
    key = key.removesuffix(".") or key
    if key not in other_spellings:
        try:
            key = float({"true": "1", "false": "0"}.get(key, key).replace("_", "?"))
        except ValueError:
            return text
    level = other_spellings.get(key)
    return text if level is None else level
'''


def to_python(boxes: Boxes) -> str:
    positions = sorted({*raw_positions(boxes.features, boxes.used_features), *boxes.used_features})
    used = {index: boxes.features[index] for index in positions}
    has_derived = any(feature.definition for feature in used.values())
    kinds = {feature.kind for feature in used.values()}
    imports = ["import math", "import re"] * ("number" in kinds) + ["import unicodedata"] * bool(kinds)
    imports += ["from array import array"] * has_derived
    imports += ["from datetime import datetime, timedelta, timezone"] * ("date" in kinds)
    module = _MODULE_TEMPLATE.format(
        imports="".join(f"\n{line}" for line in imports) + "\n" * bool(imports),
        positive=repr(boxes.labels.positive),
        negative=repr(boxes.labels.negative),
        body=textwrap.indent("\n".join(_box_function_body(boxes, used)), "    "),
    )
    parts = [module]
    if boxes.tiers:
        parts.append(_TIERS.format(of_box=[0, *boxes.tiers.of_box], rates=list(boxes.tiers.rates)))
    parts += [*[_NUMBER] * ("number" in kinds), *[_DATE] * ("date" in kinds), *[_ARITHMETIC] * has_derived]
    if kinds - {"category"}:
        parts.append(_constant("_NO_VALUE", sorted(MISSING_VALUE)))
    if levels := {each.name: _spellings(each) for each in used.values() if each.kind == "category"}:
        parts += [_CATEGORY, _constant("_MARKERS", sorted(MISSING_TEXT)), _constant("_LEVELS", levels)]
    return "\n\n\n".join(part.strip() for part in parts + [_CELL_HELPERS] * bool(kinds))


def _box_function_body(boxes: Boxes, used: dict[int, Feature]) -> list[str]:
    variables = {index: f"x{number}" for number, index in enumerate(used, start=1)}

    def operand(index: int) -> str:
        return f"_operand({variables[index]}{', is_float32=True' * reading_of(used[index]).is_float32})"

    lines = [f"{variables[at]} = {_reader_call(each)}" for at, each in used.items() if not each.definition]
    lines += [f"# {name} = {text}" for name, text in shown_definitions(boxes.features, boxes.boxes)]
    for index in (at for at, each in used.items() if each.definition):
        code = as_code(formula_of(boxes.features, index), operand, repr, "_divisor({})".format)
        lines.append(f"{variables[index]} = _finite({code})")
    for number, (box, rule) in enumerate(zip(boxes, boxes.rules(), strict=True), start=1):
        tests = [_condition_code(variables[part.feature], used[part.feature], part) for part in box]
        lines += [f"# Box {number}: {rule}", f"if {' and '.join(tests) or True}:", f"    return {number}"]
    return [*lines, "return 0"]


def _reader_call(feature: Feature) -> str:
    reading, pattern = reading_of(feature), reading_of(feature).date_format or ""
    markers = Markers(reading.missing)
    options: dict[str, object] = {"exact": not reading.merges_spellings}
    if feature.kind == "number":
        options = {
            "unit": reading.unit,
            "decimal": reading.decimal.strip("."),
            "magnitudes": reading.has_magnitudes,
            "marked": [passing_range(reading, number, number) for number in sorted(markers.numbers)],
        }
    elif feature.kind == "date":
        options = {
            "pattern": COUNTED_DATES.get(pattern, pattern),
            "latest_year": "%y" in pattern and (reading.latest_year or LATEST_YEAR),
            "marked": [str(to_datetime(moment)) for moment in sorted(markers.moments)],
        }
    options["markers"] = markers.are_given and marker_texts(reading)
    arguments = "".join(f", {key}={value!r}" for key, value in options.items() if value)
    return f"_{feature.kind}(row, {feature.name!r}{arguments})"


def _condition_code(variable: str, feature: Feature, condition: Condition) -> str:
    if isinstance(condition, Missing):
        return f"{variable} is None"
    if feature.kind != "category" and has_threshold(condition):
        bounds = passing_range(reading_of(feature), condition.lower, condition.upper)
        ends = [_threshold_code(feature, end) for end in bounds]
        test = " <= ".join(filter(None, [ends[0], variable, ends[1]]))
    else:
        levels, negated = named_levels(feature, condition)
        if negated and not levels:
            return f"{variable} is not None"
        test = f"{variable} {'not in' if negated else 'in'} {list(map(str, levels))!r}"
    return f"({variable} is None or {test})" if condition.or_missing else f"{variable} is not None and {test}"


def _threshold_code(feature: Feature, threshold: float) -> str | None:
    if math.isinf(threshold):
        return None
    if feature.kind == "date":
        return f"datetime.fromisoformat({threshold_text(feature, threshold)!r})"
    return repr(threshold)


def _spellings(feature: Feature) -> tuple[list[str], dict[object, str | None]]:
    names = list(map(str, feature.levels))
    loose = LevelMatcher(feature.levels).loose
    return names, {key: None if at is None else names[at] for key, at in loose.items()}


def _constant(name: str, value: object) -> str:
    text = pprint.pformat(value, width=96, compact=True, sort_dicts=False)
    return f"{name} = (\n{textwrap.indent(text, '    ')}\n)"
