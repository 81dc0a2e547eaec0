"""Formatting numbers as table cells. NaN is shown as unknown."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from boxopt.output.document import Table
from boxopt.runtime import text as numbers

Formatter = Callable[[float], str]
Columns = Mapping[str, Iterable[str]]

FEWER, FAILURES, PARTLY_KNOWN = "†", "‡", "§"
_PAGE_CHARACTERS, _PADDING = 125, 3


def _or_unknown(format_cell: Formatter) -> Formatter:
    return lambda value: numbers.UNKNOWN if math.isnan(value) else format_cell(float(value))


def _percent(share: float) -> str:
    share = round(share, 12)
    return f"−{numbers.percent(-share)}" if share < 0 else numbers.percent(abs(share))


def _seconds(value: float) -> str:
    return f"{max(0, value):.3f} s" if value < 0.1 else numbers.seconds(value)


def _score(value: float) -> str:
    return f"{min(value, 0.999) if round(value, 12) < 1 else value:z.3f}"


percent = _or_unknown(_percent)
seconds = _or_unknown(_seconds)
score = _or_unknown(_score)
difference = _or_unknown(lambda value: f"{value:+z.3f}")
whole = _or_unknown(lambda value: f"{value:z,.0f}")
tenths = _or_unknown(lambda value: f"{value:z,.1f}")
hundredths = _or_unknown(lambda value: f"{value:z,.2f}")
p_value = _or_unknown(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}")


def out_of(part: float, total: float) -> str:
    return f"{whole(part)}/{whole(total)}" if total else numbers.UNKNOWN


def marked(text: str, mark: str, is_marked: object) -> str:
    if not is_marked:
        return text
    return mark if text == numbers.UNKNOWN else f"{text} {mark}"


def make_table(title: str, columns: Columns, footnotes: Iterable[str] = ()) -> Table:
    """Columns in which nothing is known are left out, and so are empty footnotes."""
    listed = {name: tuple(cells) for name, cells in columns.items()}
    known = {name: cells for name, cells in listed.items() if set(cells) != {numbers.UNKNOWN}}
    return Table(
        title, tuple(known), tuple(zip(*known.values(), strict=True)), tuple(filter(None, footnotes))
    )


def split_wide_table(title: str, leading: Columns, others: Columns, footnotes: Sequence[str]) -> list[Table]:
    """Split the other columns over as many tables as fit the page. Each repeats the leading columns."""
    first, rest = ([(name, *cells) for name, cells in part.items()] for part in (leading, others))
    room = max(_PAGE_CHARACTERS / 2, _PAGE_CHARACTERS - sum(map(_width, first)))
    n_parts = min(len(rest), math.ceil(sum(map(_width, rest)) / room))
    tables = []
    for part in range(n_parts):
        chosen = rest[part * len(rest) // n_parts : (part + 1) * len(rest) // n_parts]
        header, *rows = zip(*first, *chosen, strict=True)
        notes = tuple(filter(None, footnotes)) if part == n_parts - 1 else ()
        numbered = title if n_parts == 1 else f"{title} ({part + 1} of {n_parts})"
        tables.append(Table(numbered, header, tuple(rows), notes))
    return tables


def _width(column: Sequence[str]) -> int:
    """A header wraps between its words, and a cell does not."""
    return _PADDING + max(map(len, [*column[0].split(), *column[1:]]))
