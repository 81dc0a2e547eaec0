"""What is shown, as a list of blocks of plain text, and writing it as terminal text, HTML or Markdown.

A description, such as that of a result, is a function that returns blocks. It says nothing of layout, and
escapes nothing: each writer does both, so that a user's text is never read as markup or as a control code.
HTML has every kind of block. Terminal text has those of a result, and Markdown those of an experiment.
"""

from __future__ import annotations

import re
import sys
import textwrap
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any, Literal, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style

from boxopt.boxes import Boxes
from boxopt.output.wording import rules_heading
from boxopt.rule_text import shown_lines
from boxopt.runtime.text import printable

Row = tuple[str, ...]
Tone = Literal["plain", "aside", "good", "doubtful", "bad"]


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    """A paragraph. A warning is introduced as one; a tone only colours the words."""

    text: str
    is_warning: bool = False
    tone: Tone = "plain"


@dataclass(frozen=True)
class Items:
    title: str
    lines: tuple[str, ...]
    is_warning: bool = False


@dataclass(frozen=True)
class Table:
    """The first cell of each row names it. The others are figures, unless the table `is_text`."""

    title: str
    header: Row
    rows: tuple[Row, ...]
    footnotes: tuple[str, ...] = ()
    is_text: bool = False

    @staticmethod
    def of(title: str, columns: Mapping[str, Iterable[str]], *footnotes: str) -> Table:
        """From the cells under each heading. Empty footnotes are left out."""
        rows = tuple(zip(*columns.values(), strict=True))
        return Table(title, tuple(columns), rows, tuple(filter(None, footnotes)))

    def transposed(self) -> Table:
        header, *rows = zip(self.header, *self.rows, strict=True)
        return replace(self, header=header, rows=tuple(rows))


@dataclass(frozen=True)
class Bars:
    """A table with a share for each row, which HTML draws as a bar with a line at `mark`.

    A bar that is not `firm` is drawn pale.
    """

    table: Table
    shares: tuple[float, ...]
    mark: float
    firm: tuple[bool, ...]


@dataclass(frozen=True)
class Picture:
    name: str
    description: str
    png: bytes

    @property
    def file(self) -> str:
        return f"report-{re.sub('[^a-z0-9]+', '-', self.name.lower()).strip('-')}.png"

    @property
    def data_url(self) -> str:
        return f"data:image/png;base64,{b64encode(self.png).decode()}"


@dataclass(frozen=True)
class Legend:
    """The symbol, colour and meaning of each mark in the pictures that follow."""

    entries: tuple[tuple[str, str, str], ...]


@dataclass(frozen=True)
class Rules:
    """A model's heading and its rules."""

    boxes: Boxes
    prefix: str = ""

    @property
    def title(self) -> str:
        return self.prefix + rules_heading(self.boxes)

    @property
    def conditions(self) -> dict[str, list[str]]:
        return shown_lines(self.boxes.features, self.boxes.boxes, self.boxes.tiers)


@dataclass(frozen=True)
class Facts:
    """Short statements, each after its heading. Several statements may share a heading."""

    facts: Mapping[str, str | Sequence[str]]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [
            (heading, fact)
            for heading, facts in self.facts.items()
            for fact in ([facts] if isinstance(facts, str) else facts)
        ]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Details:
    """Blocks that HTML folds away under a summary. Terminal text leaves them out."""

    summary: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Columns:
    """Blocks that HTML sets side by side where there is room."""

    blocks: Sequence[Block]


Block = Heading | Text | Items | Table | Bars | Picture | Legend | Rules | Facts | Code | Details | Columns


def cautions_of(boxes: Boxes) -> list[Block]:
    """What stands before the rules, wherever they are shown."""
    return [Items("Caution", boxes.cautions, is_warning=True)] if boxes.cautions else []


# Terminal text

_INDENT = "  "
_MAX_PARAGRAPH_WIDTH = 100
_TONE_STYLES = {"plain": "", "aside": "dim", "good": "green", "doubtful": "yellow", "bad": "red"}


def to_terminal(blocks: Sequence[Block], stream: TextIO | None = None) -> str:
    """Styled and fitted if `stream`, by default standard output, is a terminal. Pictures are left out."""
    stream = stream or sys.stdout
    screen = Console(file=stream, force_jupyter=False)
    width = screen.width if stream is not None and stream.isatty() else None
    return _Terminal(width, has_colour=bool(screen.color_system) and not screen.legacy_windows).write(blocks)


def to_text(blocks: Sequence[Block]) -> str:
    """Terminal text that is plain and unwrapped, wherever it goes."""
    return _Terminal(None, has_colour=False).write(blocks)


@dataclass(frozen=True)
class _Terminal:
    """Nothing is truncated: what cannot be made to fit the width runs past it."""

    width: int | None
    has_colour: bool

    def write(self, blocks: Sequence[Block]) -> str:
        written = [(block, text) for block in blocks if (text := "\n".join(self._lines(block)))]
        gaps = (
            "\n" if isinstance(above, Text) and isinstance(below, Text) else "\n\n"
            for (above, _), (below, _) in pairwise(written)
        )
        return "".join(text + next(gaps, "") for _, text in written)

    def _lines(self, block: Block) -> Iterator[str]:
        match block:
            case Heading(text):
                yield from self._paragraph(text, "bold underline")
            case Text(text, is_warning=True):
                yield from self._paragraph(f"Warning: {text}", "yellow")
            case Text(text, tone=tone):
                yield from self._paragraph(text, _TONE_STYLES[tone])
            case Items(title, lines, is_warning):
                yield from self._paragraph(title, "bold red" if is_warning else "bold")
                for line in lines:
                    yield from self._paragraph(line, "yellow" if is_warning else "", _INDENT)
            case Table():
                yield from self._table(block)
            case Rules():
                yield from self._rules(block)
            case Facts():
                yield from self._facts(block.pairs)

    def _table(self, table: Table) -> Iterator[str]:
        """A table of figures is turned on its side if it then fits better."""
        grids = [_grid(table)] if table.is_text else [_grid(table), _grid(table.transposed())]
        yield from self._paragraph(table.title, "bold")
        yield from min(grids, key=lambda lines: max(map(self._overflow, lines)))
        for footnote in table.footnotes:
            yield from self._paragraph(footnote, "dim", _INDENT)

    def _rules(self, rules: Rules) -> Iterator[str]:
        """A rule is on one line if it fits, or else each condition is, so that none is split."""
        yield from self._paragraph(rules.title, "bold")
        for name, conditions in rules.conditions.items():
            label = f"{_INDENT}{name}{': ' * bool(conditions)}"
            is_long = self._overflow(label + " and ".join(conditions)) > 0
            separator = "\n" + "and ".rjust(len(label)) if is_long else " and "
            yield label + separator.join(self._styled(condition, "cyan") for condition in conditions)

    def _facts(self, pairs: Sequence[tuple[str, str]]) -> Iterator[str]:
        margin = max((len(heading) for heading, _ in pairs), default=0) + len(_INDENT)
        for heading, fact in pairs:
            lines = f"\n{' ' * margin}".join(self._wrapped(fact, margin))
            yield self._styled(printable(heading).ljust(margin), "bold") + lines

    def _paragraph(self, text: str, style: str, indent: str = "") -> list[str]:
        return [indent + self._styled(line, style) for line in self._wrapped(text, len(indent)) if line]

    def _wrapped(self, text: str, margin: int) -> list[str]:
        if self.width is None:
            return [printable(text)]
        width = max(1, min(self.width, _MAX_PARAGRAPH_WIDTH) - margin)
        return textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)

    def _overflow(self, line: str) -> int:
        return 0 if self.width is None else max(0, cell_len(line) - self.width)

    def _styled(self, text: str, style: str) -> str:
        return Style.parse(style).render(text) if style and self.has_colour else text


def _grid(table: Table) -> list[str]:
    columns = []
    for at, column in enumerate(zip(table.header, *table.rows, strict=True)):
        cells = [printable(cell) for cell in column]
        width = max(map(cell_len, cells))
        pads = [" " * (width - cell_len(cell)) for cell in cells]
        parts = (cells, pads) if table.is_text or at == 0 else (pads, cells)
        columns.append(map("".join, zip(*parts, strict=True)))
    return [(_INDENT + _INDENT.join(row)).rstrip() for row in zip(*columns, strict=True)]


# HTML


def to_html(title: str, blocks: Sequence[Block]) -> str:
    """One page, with no script and no outside file."""
    return _templates().get_template("page.html").render(title=title, blocks=blocks)


def to_notebook(blocks: Sequence[Block]) -> str:
    """HTML for the output of a cell, whose styles reach nothing outside it."""
    return _templates().get_template("notebook.html").render(blocks=blocks)


@cache
def _templates() -> Any:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("boxopt.output"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "kind": lambda block: type(block).__name__}
    return templates


# Markdown

_MARKDOWN_SPECIALS = re.compile(
    r"""[\\`*\[\]<>|&~$#@]
    | (?<![^\W_])_ | _(?![^\W_])    # inside a word, an underscore means nothing
    | :(?=//|\w+:) | (?<=www)\.     # GitHub's links and emoji
    """,
    re.VERBOSE,
)
_LIST_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")


def to_markdown(title: str, blocks: Sequence[Block]) -> str:
    """Each picture is a link to its `file`, which the caller saves beside the text."""
    parts = (part for block in blocks for part in _markdown(block) if part)
    return "\n\n".join([f"# {_escaped(title)}", *parts]) + "\n"


def pictures_in(markdown: str) -> set[str]:
    return set(re.findall(r"^!\[.*\]\((report-[a-z0-9-]+\.png)\)$", markdown, re.MULTILINE))


def _markdown(block: Block) -> list[str]:
    """The parts of a block, between which go blank lines."""
    match block:
        case Heading(text):
            return [f"## {_escaped(text)}"]
        case Text(text, is_warning):
            return [f"> **Warning:** {_escaped(text)}" if is_warning else _paragraph(text)]
        case Items(title, lines):
            return [_subheading(title), "\n".join(f"- {_paragraph(line)}" for line in lines)]
        case Table(title, header, rows, footnotes, is_text):
            rule = "|:--|" + (":--|" if is_text else "--:|") * (len(header) - 1)
            grid = "\n".join([_markdown_row(header), rule, *map(_markdown_row, rows)])
            return [_subheading(title), grid, _paragraph(" ".join(footnotes))]
        case Picture():
            return [f"![{_escaped(block.description)}]({block.file})"]
    raise TypeError(f"Markdown has no {type(block).__name__}")


def _subheading(title: str) -> str:
    return title and f"### {_escaped(title)}"


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", printable(text)).strip()


def _paragraph(text: str) -> str:
    return _LIST_MARKER.sub(r"\1\\\2", _escaped(text))
