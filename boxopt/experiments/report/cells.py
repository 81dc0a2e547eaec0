"""A report's tables: numbers as cells, paired tests, and LaTeX."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from boxopt.experiments.statistics import holm, min_pairs, signed_rank_test
from boxopt.output.document import Block, Table
from boxopt.runtime import text as numbers
from boxopt.runtime.text import printable

Formatter = Callable[[float], str]
Columns = Mapping[str, Iterable[str]]

FEWER, FAILURES, PARTLY_KNOWN = "†", "‡", "§"
_PAGE_CHARACTERS, _PADDING = 115, 2

_ALPHA = 0.05
MIN_DATA_SETS = min_pairs(1, _ALPHA)
# pdfLaTeX stops at a Greek letter. Those left out here look like Latin ones, and have no command.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
_GREEK += " upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_COMMANDS = {
    **{
        letter: f"$\\{name}$"
        for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)
    },
    **{special: f"\\{special}" for special in "#$%&_{}"},
    # After a line's end, LaTeX would take a bracket or a star for an argument.
    **{special: f"{{{special}}}" for special in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "✓": r"$\checkmark$",
    "−": "$-$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "∞": r"$\infty$",
    "◦": r"$\circ$",
}
_ESCAPES = str.maketrans(_COMMANDS)


def _or_unknown(format_cell: Formatter) -> Callable[[float | None], str]:
    return lambda value: numbers.UNKNOWN if value is None or math.isnan(value) else format_cell(float(value))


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


def split_wide_table(
    title: str, leading: Columns, others: Columns, footnotes: Sequence[str], page: int = _PAGE_CHARACTERS
) -> list[Table]:
    """Split the other columns over as many tables as fit the page. Each repeats the leading columns."""
    first, rest = ([(name, *cells) for name, cells in part.items()] for part in (leading, others))
    room = max(page / 2, page - sum(map(_width, first)))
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


@dataclass(frozen=True)
class Measure:
    name: str
    format: Formatter
    is_higher_better: bool = False


def pair(one: pd.Series, other: pd.Series) -> pd.DataFrame:
    """Each one's mean on each data set, over the instances that both have. The index has a level "data"."""
    both = pd.DataFrame({"one": one, "other": other}).dropna()
    return both.groupby(level="data", sort=False).mean()


def against_focus(values: pd.DataFrame, focus: str, measure: Measure) -> list[Block]:
    """`values` has a row for each instance, and a column for each competitor."""
    pairs = {str(name): pair(values[focus], values[name]) for name in values if name != focus}
    return tests_table(
        f"Paired tests of {measure.name}: {focus}", pairs, measure, ("Against", "Focus", "Other")
    )


def tests_table(
    title: str, pairs: Mapping[str, pd.DataFrame], measure: Measure, headers: tuple[str, str, str]
) -> list[Block]:
    """One family of tests, less those with too few data sets ever to be significant.

    `headers` go over the pairs' names and the two sides' means.
    """
    needed = min_pairs(max(1, sum(len(means) >= MIN_DATA_SETS for means in pairs.values())), _ALPHA)
    pairs = {name: means for name, means in pairs.items() if len(means) >= needed}
    if not pairs:
        return []
    sign = 1 if measure.is_higher_better else -1
    tests = [signed_rank_test(sign * (means["one"] - means["other"])) for means in pairs.values()]
    columns = {
        headers[0]: list(pairs),
        "Data sets": [whole(len(means)) for means in pairs.values()],
        headers[1]: [measure.format(means["one"].mean()) for means in pairs.values()],
        headers[2]: [measure.format(means["other"].mean()) for means in pairs.values()],
        "Wins/ties/losses": [f"{test.wins}/{test.ties}/{test.losses}" for test in tests],
        "p": [p_value(test.p) for test in tests],
        "Holm p": map(p_value, holm([test.p for test in tests])),
    }
    footnote = (
        "Two-sided Wilcoxon signed-rank tests over data sets, on what both ran. "
        f"Wins are the {headers[1].lower()}'s."
    )
    return [make_table(title, columns, [footnote])]


def to_latex(blocks: Sequence[Block]) -> str:
    tables = (_table(block) for block in blocks if isinstance(block, Table))
    return "\n\n".join([r"% Needs \usepackage{amssymb,booktabs}.", *tables]) + "\n"


def _table(table: Table) -> str:
    footnotes = _escaped(" ".join(filter(None, table.footnotes)))
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_escaped(table.title)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        _row(table.header),
        r"\midrule",
        *map(_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        *([rf"\par\smallskip\footnotesize {footnotes}"] if footnotes else []),
        r"\end{table}",
    ]
    return "\n".join(lines)


def _row(cells: Iterable[str]) -> str:
    return " & ".join(map(_escaped, cells)) + r" \\"


def _escaped(text: str) -> str:
    return printable(text).translate(_ESCAPES)
