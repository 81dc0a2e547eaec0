"""Derived columns, whose definitions are SQL arithmetic. A definition is parsed, and never run as code.

Every route computes in float64, in the order written. A step that is not finite, as a division by zero is,
makes the result missing. Only a divisor could turn such a step finite, so only those and the result are
tested.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import TypeGuard

import numpy as np

from boxopt.errors import InputError
from boxopt.features import Feature, Floats, Name, find_name
from boxopt.runtime.text import nearest

# A column's name, a number, or a sign with its two sides.
Expression = str | float | tuple[str, "Expression", "Expression"]
# The same with the positions of raw features for the names.
Formula = int | float | tuple[str, "Formula", "Formula"]

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_QUOTED = r'"(?:[^"]|"")+"'
_BARE = r"[^\W\d]\w*"
_MAX_PARTS, _MAX_DEPTH = 200, 20
# Operations that wait for their right side. Many more would overflow SQLite's parser.
_MAX_WAITING = 8
_DAY = 86_400e6
_OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def _parse(name: str, text: str) -> Expression:
    tokens = ["", *reversed(re.findall(rf"{_NUMBER}|{_QUOTED}|{_BARE}|--|\S", text))]
    if len(tokens) > _MAX_PARTS:
        raise _mistake(name, "is too long")

    def unexpected(token: str) -> InputError:
        advice = "use + - * /, brackets, numbers and columns, with an odd name in double quotes"
        return _mistake(name, f"{f'cannot have {token!r} there' if token else 'is incomplete'}; {advice}")

    def chain(signs: tuple[str, str], side: Callable[[], Expression]) -> Expression:
        left = side()
        while tokens[-1] in signs:
            left = tokens.pop(), left, side()
        return left

    def total(depth: int, end: str) -> Expression:
        found = chain(("+", "-"), lambda: chain(("*", "/"), lambda: factor(depth)))
        if (token := tokens.pop()) != end:
            raise unexpected(token)
        return found

    def factor(depth: int) -> Expression:
        if depth > _MAX_DEPTH:
            raise _mistake(name, "is nested too deeply")
        token = tokens.pop()
        if token == "(":
            return total(depth + 1, ")")
        if token == "-":
            return "*", -1.0, factor(depth + 1)
        if re.fullmatch(_NUMBER, token) and math.isfinite(float(token)):
            return float(token)
        if re.fullmatch(f"{_BARE}|{_QUOTED}", token):
            return _unquoted(token)
        raise unexpected(token)

    return total(0, "")


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, name) else name


def _mistake(name: Name, cause: str) -> InputError:
    return InputError(f"the derived column {name!r} {cause}")


def _leaves(tree: Expression | Formula) -> Iterator[str | int | float]:
    if isinstance(tree, tuple):
        yield from _leaves(tree[1])
        yield from _leaves(tree[2])
    else:
        yield tree


def operand_names(derive: Mapping[str, str]) -> list[str]:
    """The names that these definitions use, but do not define."""
    leaves = (leaf for name, text in derive.items() for leaf in _leaves(_parse(name, text)))
    names = dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, str))
    return [name for name in names if find_name(name, list(derive)) is None]


def checked_definitions(derive: object) -> dict[str, str]:
    """Refuse whatever is wrong for any table."""
    derive = {} if derive is None else derive
    if not isinstance(derive, Mapping) or not all(
        isinstance(name, str) and name.strip() and isinstance(text, str) for name, text in derive.items()
    ):
        raise InputError('derive must map names to expressions, as {"power": "torque * speed"}')
    for name, text in derive.items():
        if not any(isinstance(leaf, str) for leaf in _leaves(_parse(name, text))):
            raise _mistake(name, "uses no column")
    return {name: text.strip() for name, text in derive.items()}


def definitions_from_flags(pairs: Iterable[str] | None) -> dict[str, str]:
    derive = {}
    for pair in pairs or ():
        if not (found := re.fullmatch(rf"(?s)({_QUOTED}\s*|[^=]+)=(.*)", pair.strip())):
            raise InputError(
                f"--derive needs a name and an expression, as 'power=torque * speed', not {pair!r}"
            )
        if (name := _unquoted(found[1].strip())) in derive:
            raise _mistake(name, "is defined twice")
        derive[name] = found[2]
    return checked_definitions(derive)


def with_derived(features: Sequence[Feature], derive: Mapping[str, str]) -> tuple[Feature, ...]:
    """The features, and after them one for each definition."""
    features = list(features)
    for name, text in derive.items():
        if find_name(name, [feature.name for feature in features]) is not None:
            raise _mistake(name, "has the name of another column; rename it, or leave that one out")
        feature = Feature(name, definition=text)
        doubts = (features[at].doubt for at in raw_positions([*features, feature], [len(features)]))
        features.append(Feature(name, definition=text, doubt=" ".join(filter(None, doubts))))
    return tuple(features)


def formula_of(features: Sequence[Feature], position: int) -> Formula:
    """A feature in terms of the raw ones, where a date is its microseconds."""
    name, n_parts = features[position].name, count(1)

    def is_date(formula: Formula) -> TypeGuard[int]:
        return isinstance(formula, int) and features[formula].kind == "date"

    def of_feature(at: int, n_waiting: int) -> Formula:
        if (text := features[at].definition) is None:
            return at
        names = [feature.name for feature in features[:at]]
        return no_date(resolved(_parse(str(features[at].name), text), names, n_waiting))

    def no_date(formula: Formula) -> Formula:
        if is_date(formula):
            raise _mistake(
                name, f"uses the date {features[formula].name!r} outside a difference of two dates"
            )
        return formula

    def resolved(part: Expression, names: list[Name], n_waiting: int) -> Formula:
        if next(n_parts) > _MAX_PARTS or n_waiting > _MAX_WAITING:
            raise _mistake(name, "is too long or nested too deeply, with the derived columns that it uses")
        if isinstance(part, tuple):
            sign = part[0]
            left, right = resolved(part[1], names, n_waiting), resolved(part[2], names, n_waiting + 1)
            if sign == "-" and is_date(left) and is_date(right):
                return "/", (sign, left, right), _DAY
            return sign, no_date(left), no_date(right)
        if not isinstance(part, str):
            return part
        if (at := find_name(part, names)) is None:
            raise _mistake(
                name, f"uses {part!r}, which is no column, and is not derived before it{nearest(part, names)}"
            )
        if features[at].kind == "category":
            raise _mistake(name, f"uses {part!r}, which holds text or yes and no, not numbers or dates")
        return of_feature(at, n_waiting)

    return of_feature(position, 0)


def raw_positions(features: Sequence[Feature], positions: Iterable[int]) -> list[int]:
    """The features that must be read from a table to know these."""
    leaves = {leaf for at in positions for leaf in _leaves(formula_of(features, at)) if type(leaf) is int}
    return sorted(leaves)


def raw_names(features: Sequence[Feature]) -> list[Name]:
    """The columns of the training table, which come before the derived ones."""
    return [feature.name for feature in features if feature.definition is None]


def definitions_of(features: Sequence[Feature], positions: Iterable[int]) -> dict[str, str]:
    """Those that these features need, in order."""
    names, needed, found = [feature.name for feature in features], set[int | None](positions), {}
    for at, feature in reversed(list(enumerate(features))):
        if at in needed and feature.definition is not None:
            found[str(feature.name)] = feature.definition
            operands = operand_names({str(feature.name): feature.definition})
            needed.update(find_name(name, names[:at]) for name in operands)
    return dict(reversed(found.items()))


def column_of(features: Sequence[Feature], position: int, raw: Mapping[int, Floats] | Floats) -> Floats:
    """A feature's values, from the encoded raw features by their positions."""

    def finite(values: Floats) -> Floats:
        return np.where(np.isfinite(values), values, np.nan)

    def value(formula: Formula) -> Floats:
        if not isinstance(formula, tuple):
            return raw[formula] if isinstance(formula, int) else np.array(formula)
        sign, left, right = formula[0], value(formula[1]), value(formula[2])
        return _OPERATIONS[sign](left, finite(right) if sign == "/" else right)

    if features[position].definition is None:
        return raw[position]
    with np.errstate(all="ignore"):
        return finite(value(formula_of(features, position)))


def as_code(
    formula: Formula,
    column: Callable[[int], str],
    number: Callable[[float], str],
    divisor: Callable[[str], str],
) -> str:
    """The formula in Python or SQL. `divisor` wraps one that may be zero or not finite."""
    if not isinstance(formula, tuple):
        return column(formula) if isinstance(formula, int) else number(formula)
    sign, left, right = formula
    first, second = (as_code(side, column, number, divisor) for side in (left, right))
    if sign in "*/" and isinstance(left, tuple) and left[0] in "+-":
        first = f"({first})"
    if sign == "/" and not (isinstance(right, float) and right):
        second = divisor(second)
    elif isinstance(right, tuple):
        second = f"({second})"
    return f"{first} {sign} {second}"
