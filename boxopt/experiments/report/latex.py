"""A report's tables as LaTeX. They need the booktabs and amssymb packages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from boxopt.conditions import printable
from boxopt.output.document import Block, Table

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
