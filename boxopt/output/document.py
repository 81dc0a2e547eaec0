"""What is shown, as a list of blocks of plain text, and writing it as terminal text, HTML or Markdown."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

from boxopt.boxes import Boxes
from boxopt.conditions import printable
from boxopt.output.markup import element, table_html
from boxopt.output.page import html_document
from boxopt.output.tables import Table
from boxopt.output.terminal import Page


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Items:
    title: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Picture:
    name: str
    description: str
    png: bytes

    @property
    def file(self) -> str:
        return f"report-{re.sub('[^a-z0-9]+', '-', self.name.lower()).strip('-')}.png"


@dataclass(frozen=True)
class Rules:
    """A model's heading and its rules."""

    boxes: Boxes
    prefix: str = ""


@dataclass(frozen=True)
class Facts:
    """Short statements, each after its heading."""

    facts: Mapping[str, str]


Block = Heading | Text | Items | Table | Picture | Rules | Facts

_MARKDOWN_SPECIALS = re.compile(
    r"""[\\`*\[\]<>|&~$#@]
    | (?<![^\W_])_ | _(?![^\W_])    # inside a word, an underscore means nothing
    | :(?=//|\w+:) | (?<=www)\.     # GitHub's links and emoji
    """,
    re.VERBOSE,
)
_LIST_MARKER = re.compile(r"^(\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=])")
_STYLE = """<style>
.boxopt table{font-size:.875em}
.boxopt tbody th{white-space:nowrap}
.boxopt img{display:block;width:100%;max-width:56rem;margin:1rem 0}
</style>"""


def to_terminal(blocks: Sequence[Block]) -> str:
    """Styled and fitted if standard output is a terminal, and else plain. Pictures are left out."""
    page = Page()
    for block in blocks:
        page.add_gap()
        match block:
            case Heading(text) | Text(text):
                page.add_paragraph(text)
            case Items(title, lines):
                for line in (title, *lines):
                    page.add_paragraph(line)
            case Table():
                page.add_table(block)
            case Rules(boxes, prefix):
                page.add_rules(boxes, prefix)
            case Facts(facts):
                page.add_facts(facts)
    return str(page)


def to_markdown(title: str, blocks: Sequence[Block]) -> str:
    return "\n\n".join([f"# {_escaped(title)}", *filter(None, map(_markdown, blocks))]) + "\n"


def pictures_in(markdown: str) -> set[str]:
    return set(re.findall(r"^!\[.*\]\((report-[a-z0-9-]+\.png)\)$", markdown, re.MULTILINE))


def to_html(title: str, blocks: Sequence[Block]) -> str:
    return html_document(title, "\n".join([_STYLE, element("h1", title), *map(_html, blocks)]))


def _markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"## {_escaped(text)}"
        case Text(text, is_warning):
            return f"> **Warning:** {_escaped(text)}" if is_warning else _paragraph(text)
        case Items(title, lines):
            return f"### {_escaped(title)}\n\n" + "\n".join(f"- {_paragraph(line)}" for line in lines)
        case Picture():
            return f"![{_escaped(block.description)}]({block.file})"
        case Table(title, header, rows, footnotes):
            rule = "|:--|" + "--:|" * (len(header) - 1)
            grid = "\n".join([_markdown_row(header), rule, *map(_markdown_row, rows)])
            return f"### {_escaped(title)}\n\n{grid}\n\n{_paragraph(' '.join(footnotes))}".rstrip()


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", printable(text)).strip()


def _paragraph(text: str) -> str:
    return _LIST_MARKER.sub(r"\1\\\2", _escaped(text))


def _html(block: Block) -> str:
    match block:
        case Heading(text):
            return element("h2", text)
        case Text(text, is_warning):
            return element("p", f"Warning: {text}", "boxopt-verdict") if is_warning else element("p", text)
        case Items(title, lines):
            items = "".join(element("li", line) for line in lines)
            return f'{element("h3", title)}<ul class="notes">{items}</ul>'
        case Picture(_, description, png):
            alt = escape(printable(description))
            return f'<img alt="{alt}" src="data:image/png;base64,{b64encode(png).decode()}">'
        case Table():
            return element("h3", block.title) + table_html(block)
