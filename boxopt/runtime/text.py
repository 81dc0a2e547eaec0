"""Users' names, and numbers, as text for people to read."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

Scalar = str | bool | int | float

OPERATOR = "[≥≤≠]|[<>=!]=|=[<>]|<>|[<>=]"
# A quote inside a word, as in 5" disk, opens nothing.
OPENING_QUOTE = r'(?:(?<![^\s{,<>=≥≤≠:])|(?<=\s\()|(?<=^\())"'
ESCAPE = re.compile(r'\\(?:[\\"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})')
# Text that `Boxes.parse` would take for part of the rule round it.
_MISLEADING = re.compile(
    rf"""(?i)\A\Z|\A[ '`“‘#]| \Z|\\|{OPENING_QUOTE}|"""
    rf"""(?<![^ ])(?:and|or|is|#|{OPERATOR})(?![^ ])|\Athe label\Z"""
)
_MISLEADING_START = re.compile(r"(?i)\A[({]|\A(?:box|rule) *\d*:")
_MISLEADING_LEVEL = re.compile(r"(?i)[{},]|\Amissing\Z|\A(?:not|one +of)(?![^ ])")
# Text as `repr` quotes it. An apostrophe follows a letter.
_LITERAL = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


def printable(text: object) -> str:
    """Escape line breaks and control codes, so that a user's text cannot control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def without_cells(note: str, names: Iterable[object]) -> str:
    """A note for a file that is passed on: of what it quotes, only these names and labels stay."""
    public = {spelling(str(name)) for name in names for spelling in (repr, "'{}'".format)}

    def kept(found: re.Match[str]) -> str:
        # An option may be quoted whole, as 'unit price=number'.
        is_option = re.sub(r"=(?:number|date|text|FORMAT)'$", "'", found[0]) in public
        return found[0] if found[0] in public or is_option else "'…'"

    return _LITERAL.sub(kept, note)


def name_text(name: object) -> str:
    """A column's name, in quotes if it could be read as more than a name."""
    text = str(name)
    return in_quotes(text) if _MISLEADING.search(text) or _MISLEADING_START.search(text) else printable(text)


def typed_text(value: Scalar) -> str:
    """A label or a level, written so that the text "1" and the number 1 differ."""
    is_disguised = isinstance(value, str) and not isinstance(bare_value(value), str)
    return in_quotes(str(value)) if is_disguised else level_text(value)


def bare_value(text: str) -> Scalar:
    """The value that text without quotes stands for: a boolean or a number only if it prints just so."""
    if text in ("True", "False"):
        return text == "True"
    for kind in (int, float):
        with suppress(ValueError):
            if str(value := kind(text)) == text != "nan":
                return value
    return text


def nearest(wanted: object, known: Iterable[object], cutoff: float = 0) -> str:
    """The end of a message about a misspelt name, or nothing if no name is as alike as `cutoff`."""
    spelled = {str(name).casefold(): name for name in known}
    found = difflib.get_close_matches(str(wanted).casefold(), spelled, n=1, cutoff=cutoff)
    return f"; the nearest is {spelled[found[0]]!r}" if found else ""


def level_text(level: Scalar, among: Sequence[Scalar] = (), *, may_start_rule: bool = False) -> str:
    text = str(level)
    if may_start_rule and _MISLEADING_START.search(text):
        return in_quotes(text)
    has_twin = isinstance(level, str) and (twin := bare_value(level)) != level and twin in among
    return (
        in_quotes(text)
        if has_twin or _MISLEADING.search(text) or _MISLEADING_LEVEL.search(text)
        else printable(text)
    )


def in_quotes(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


UNKNOWN = "-"
_SIGNIFICANT_DIGITS = 4
_MAX_EXTRA_DIGITS = 6
# Sums of the same weights in another order differ by about this share.
_ROUNDING = 1e-11


def count(value: float) -> str:
    """A number of rows, which row weights can make fractional."""
    if value == round(value):
        return f"{value:,.0f}"
    return f"{value:,.1f}" if value >= 1000 else f"{value:.{_SIGNIFICANT_DIGITS}g}"


def counted(value: float, one: str, many: str | None = None) -> str:
    return f"{count(value)} {one if value == 1 else many or one + 's'}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    if share in (0, 1):
        return f"{share:.0%}"
    if 0 < share < 0.0095:
        return f"{100 * share:.2g}%" if share >= 1e-5 else "<0.001%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def ratio(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.1f}"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if value < 0.01:
        return "<0.01 s"
    return f"{value:,.{2 if value < 1 else 1 if value < 100 else 0}f} s"


def decimals_for(losses: Iterable[float | None]) -> int:
    """Enough decimal places to read these losses, and to tell them apart."""
    known = {float(f"{loss:.11g}") for loss in losses if loss is not None}
    largest = max(map(abs, known), default=0)
    if largest == 0:
        return 2
    min_decimals = max(2, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(largest)))
    for decimals in range(min_decimals, min_decimals + _MAX_EXTRA_DIGITS):
        if len({round(loss, decimals) for loss in known | {0}}) == len(known | {0}):
            return decimals
    return min_decimals


def amount(value: float | None, decimals: int) -> str:
    """A loss, an objective or a bound."""
    return UNKNOWN if value is None else f"{value:z,.{decimals}f}"


def amount_at_least(value: float, decimals: int) -> str:
    """Format a lower bound, rounded down so that the printed number is a true bound too."""
    return amount(math.floor((value + abs(value) * _ROUNDING) * 10**decimals) / 10**decimals, decimals)
