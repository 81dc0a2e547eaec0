"""A report's tables: numbers as cells, paired tests, and LaTeX."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd

from boxopt.experiments.statistics import TIE_DECIMALS, holm, min_pairs, signed_rank_p
from boxopt.output.document import Block, Table
from boxopt.runtime import text as numbers
from boxopt.runtime.text import printable

Formatter = Callable[[float], str]
Columns = Mapping[Any, Collection[str]]
Cells = TypeVar("Cells", pd.Series, pd.DataFrame)

_MARKS = FEWER, FAILURES, PARTLY_KNOWN, PROVED, UNPROVED = "†", "‡", "§", "✓", "?"
_PAGE_CHARACTERS, _PADDING = 115, 2

_ALPHA = 0.05
MIN_DATA_SETS = min_pairs(1, _ALPHA)
# pdfLaTeX stops at a Greek letter. Those left out here look like Latin ones, and have no command.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
_GREEK += " upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_LATEX = {
    **{html.unescape(f"&{name};"): f"$\\{name}$" for name in _GREEK.split()},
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


def _or_unknown(format_cell: Formatter) -> Callable[[float | None], str]:
    return lambda value: numbers.UNKNOWN if value is None or math.isnan(value) else format_cell(float(value))


@_or_unknown
def percent(share: float) -> str:
    share = round(share, 12)
    return f"−{numbers.percent(-share)}" if share < 0 else numbers.percent(abs(share))


seconds = _or_unknown(lambda value: f"{max(0, value):.3f} s" if value < 0.1 else numbers.seconds(value))
# Only a perfect score reads 1.000.
score = _or_unknown(lambda value: f"{min(value, 0.999) if round(value, 12) < 1 else value:z.3f}")
difference = _or_unknown(lambda value: f"{value:+z.3f}")
whole = _or_unknown(lambda value: f"{value:z,.0f}")
tenths = _or_unknown(lambda value: f"{value:z,.1f}")
hundredths = _or_unknown(lambda value: f"{value:z,.2f}")
p_value = _or_unknown(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}")


def marked(texts: Cells, mark: str, is_marked: Cells) -> Cells:
    return texts.mask(is_marked, (texts + f" {mark}").replace(f"{numbers.UNKNOWN} {mark}", mark))


def make_table(title: str, columns: Columns, *footnotes: str) -> Table:
    """Columns in which nothing is known are left out."""
    known = {name: cells for name, cells in columns.items() if set(cells) != {numbers.UNKNOWN}}
    return Table.of(title, known, *_needed(footnotes, known))


def split_wide_table(
    title: str, leading: Columns, others: Columns, *footnotes: str, page: int = _PAGE_CHARACTERS
) -> list[Table]:
    """Split the other columns over as many tables as fit the page. Each repeats the leading columns."""
    room = max(page / 2, page - _width(leading))
    n_parts, rest = min(len(others), math.ceil(_width(others) / room)), list(others.items())
    return [
        Table.of(
            title if n_parts == 1 else f"{title} ({part} of {n_parts})",
            {**leading, **dict(rest[(part - 1) * len(rest) // n_parts : part * len(rest) // n_parts])},
            *(_needed(footnotes, others) if part == n_parts else ()),
        )
        for part in range(1, n_parts + 1)
    ]


def _needed(footnotes: Iterable[str], columns: Columns) -> list[str]:
    """Those that do not explain a mark that no cell has."""
    unused = set(_MARKS) - {cell[-1:] for cells in columns.values() for cell in cells}
    return [footnote for footnote in footnotes if footnote[:1] not in unused]


def _width(columns: Columns) -> int:
    """A header wraps between its words, and a cell does not."""
    return sum(_PADDING + max(map(len, [*name.split(), *cells])) for name, cells in columns.items())


@dataclass(frozen=True)
class Measure:
    """A column of the table of runs, and how a report names and shows it."""

    column: str
    name: str
    format: Formatter
    is_higher_better: bool = False

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]


def pair(one: pd.Series, other: pd.Series) -> pd.DataFrame:
    """Each one's mean on each data set, over the instances that both have. The index has a level "data"."""
    both = pd.DataFrame({"one": one, "other": other}).dropna()
    return both.groupby(level="data", sort=False).mean()


def tests_table(
    title: str, pairs: Mapping[Any, pd.DataFrame], measure: Measure, *headers: str
) -> list[Block]:
    """One family of tests, less those with too few data sets ever to be significant.

    The three `headers` go over the pairs' names and the two sides' means.
    """
    needed = min_pairs(max(1, sum(len(means) >= MIN_DATA_SETS for means in pairs.values())), _ALPHA)
    pairs = {name: means for name, means in pairs.items() if len(means) >= needed}
    if not pairs:
        return []
    sign = 1 if measure.is_higher_better else -1
    leads = [sign * (means["one"] - means["other"]).round(TIE_DECIMALS) for means in pairs.values()]
    p_values = list(map(signed_rank_p, leads))
    columns = {
        headers[0]: list(pairs),
        "Data sets": [whole(len(means)) for means in pairs.values()],
        headers[1]: [measure.format(means["one"].mean()) for means in pairs.values()],
        headers[2]: [measure.format(means["other"].mean()) for means in pairs.values()],
        "Wins/ties/losses": [f"{sum(lead > 0)}/{sum(lead == 0)}/{sum(lead < 0)}" for lead in leads],
        "p": list(map(p_value, p_values)),
        "Holm p": list(map(p_value, holm(p_values))),
    }
    method = "Two-sided Wilcoxon signed-rank tests over data sets, on what both ran."
    return [make_table(title, columns, f"{method} Wins are the {headers[1].lower()}'s.")]


def to_latex(blocks: Sequence[Block]) -> str:
    tables = (_latex_table(block) for block in blocks if isinstance(block, Table))
    return "\n\n".join([r"% Needs \usepackage{amssymb,booktabs}.", *tables]) + "\n"


def _latex_table(table: Table) -> str:
    header, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in (table.header, *table.rows))
    footnotes = _escaped(" ".join(table.footnotes))
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_escaped(table.title)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        *([rf"\par\smallskip\footnotesize {footnotes}"] if footnotes else []),
        r"\end{table}",
    ]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text))
