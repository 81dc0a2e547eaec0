"""Laying out rules, tables and sentences. Nothing is truncated, and no text is read as markup."""

import io
import sys
import textwrap
from collections.abc import Mapping

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from boxopt.boxes import Boxes
from boxopt.cli.streams import is_terminal
from boxopt.conditions import describe_box
from boxopt.output.document import Table
from boxopt.output.wording import rules_heading

_INDENT = "  "
_UNLIMITED = 10**6
_MAX_PARAGRAPH_WIDTH = 100


class Page:
    """Text for standard output, or error: styled and fitted on a terminal, plain and unwrapped otherwise."""

    def __init__(self, *, for_stderr: bool = False) -> None:
        screen = Console(stderr=for_stderr)
        fits_terminal = is_terminal(sys.stderr if for_stderr else sys.stdout)
        self._width = screen.width if fits_terminal else _UNLIMITED
        self._text = io.StringIO()
        # Rich would crop what does not fit, so its width is unlimited.
        self._console = Console(
            file=self._text,
            width=_UNLIMITED,
            height=_UNLIMITED,
            color_system="standard" if screen.color_system and not screen.legacy_windows else None,
        )

    def __str__(self) -> str:
        return self._text.getvalue().removesuffix("\n")

    def add_gap(self) -> None:
        self._console.print(Text())

    def add_facts(self, facts: Mapping[str, str]) -> None:
        margin = max(map(len, facts)) + 2
        for heading, fact in facts.items():
            lines = f"\n{' ' * margin}".join(self._wrapped(fact, margin))
            self._console.print(Text.assemble((heading.ljust(margin), "bold"), lines))

    def add_paragraph(self, text: str, style: str = "", indent: str = "") -> None:
        for line in self._wrapped(text, len(indent)):
            self._console.print(Text(indent + line, style))

    def add_rules(self, boxes: Boxes, prefix: str = "") -> None:
        self.add_paragraph(prefix + rules_heading(boxes), "bold")
        for number, box in enumerate(boxes, start=1):
            self._console.print(self._rule(f"{_INDENT}Box {number}: ", describe_box(boxes.features, box)))

    def add_table(self, table: Table) -> None:
        self.add_paragraph(table.title, "bold")
        grids = [_grid(table), _grid(table.transposed())]
        widths = [max(self._width, self._console.measure(grid).maximum) for grid in grids]
        self._console.print(grids[widths.index(min(widths))])
        for footnote in table.footnotes:
            self.add_paragraph(footnote, "dim", _INDENT)

    def _rule(self, label: str, conditions: list[str]) -> Text:
        """Put a rule on one line if it fits, or else each condition on a line, so that none is split."""
        fits = cell_len(label + " and ".join(conditions)) <= self._width
        separator = " and " if fits else "\n" + "and ".rjust(len(label))
        return Text(label) + Text(separator).join(Text(condition, "cyan") for condition in conditions)

    def _wrapped(self, text: str, margin: int) -> list[str]:
        if self._width == _UNLIMITED:
            return [text]
        width = max(1, min(self._width, _MAX_PARAGRAPH_WIDTH) - margin)
        return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _grid(table: Table) -> rich.table.Table:
    grid = rich.table.Table(box=None, padding=(0, 0, 0, len(_INDENT)), header_style="")
    for position, heading in enumerate(table.header):
        grid.add_column(Text(heading), justify="right" if position else "left", no_wrap=True)
    for row in table.rows:
        grid.add_row(*map(Text, row))
    return grid
