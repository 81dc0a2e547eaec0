"""Any list of blocks, written as terminal text, HTML and Markdown, and read back."""

import io
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from boxopt import Boxes
from boxopt.output.document import (
    Bars,
    Code,
    Columns,
    Details,
    Facts,
    Heading,
    Items,
    Legend,
    Picture,
    Rules,
    Table,
    Text,
    pictures_in,
    to_html,
    to_markdown,
    to_terminal,
    to_text,
)

MARKUP = '<script>*a* [red]|`$x$`</script> "&amp;'


def common_blocks(text):
    table = Table(text, ("", text), ((text, text),), (text,))
    return [
        Heading(text),
        Text(text),
        Text(text, is_warning=True),
        Items(text, (text,)),
        table,
    ]


class Read(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html.split("</head>")[-1])

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


class Screen(io.StringIO):
    def isatty(self):
        return True


def test_every_writer_shows_the_same_text_and_reads_none_as_markup():
    blocks = common_blocks(MARKUP)
    page = Read(to_html("Title", blocks))
    markdown = Read(MarkdownIt("commonmark").enable("table").render(to_markdown("Title", blocks)))
    assert page.text.count(MARKUP) == markdown.text.count(MARKUP) == to_text(blocks).count(MARKUP) == 10
    assert not {"script", "em", "a"} & (page.tags | markdown.tags)


def test_the_blocks_of_a_report_read_no_text_as_markup():
    bars = Bars(Table("", ("", MARKUP), ((MARKUP, MARKUP),)), (0.5,), 0.1, (True,))
    page = Read(to_html("Title", [Facts({"Note": [MARKUP, MARKUP]}), Code(MARKUP), Columns([bars])]))
    assert page.text.count(MARKUP) == 6
    assert not {"script", "em", "a"} & page.tags


def test_no_text_controls_the_terminal():
    assert "\x1b" not in to_text([*common_blocks("\x1b[2J"), Facts({"Note": "\x1b[2J"})])


def test_pictures_and_details_are_left_out_of_terminal_text():
    picture = Picture("Loss over time", "A plot", b"png")
    blocks = [Text("shown"), Legend((("x", "red", "missed"),)), picture, Details("More", [Text("folded")])]
    assert to_text(blocks) == "shown"
    assert pictures_in(to_markdown("Title", [picture])) == {picture.file}
    assert all(word in to_html("Title", blocks) for word in ("missed", "A plot", "folded"))


def test_columns_line_up_whatever_the_script():
    lines = to_text([Table("", ("", "Rows"), (("東京", "1"), ("Oslo city", "22")))]).splitlines()
    assert len(set(map(cell_len, lines))) == 1


@pytest.mark.parametrize("width", [40, 60])
def test_a_narrow_terminal_loses_nothing(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.Console.color_system", None)
    rules = Rules(Boxes.parse("temperature >= 80 and pressure_at_the_inlet <= 3 and shift is night"))
    table = Table("Wide", ("", *(f"Figure {n}" for n in range(9))), (("Box 1", *"123456789"),))
    blocks = [rules, table, Text("word " * 50), Facts({"Data": "word " * 50})]
    fitted = to_terminal(blocks, Screen())
    assert max(map(len, fitted.splitlines())) <= width
    assert sorted(fitted.split()) == sorted(to_text(blocks).split())
