"""Every format of workbook has the same limits, and the same merged cells."""

import re
import zipfile
from pathlib import Path

import pytest

from boxopt import InputError, Problem, read_table
from tests.support.formats import save_xlsb
from tests.support.optional import need_module

SAMPLES = Path(__file__).parents[1] / "samples"
# The table starts at B2.
CELLS = {(1, 1): "site", (1, 2): "y", (2, 1): "West", (4, 1): "East"}
CELLS |= {(row, 2): float(row == 4) for row in range(2, 7)}


def save_open_document(folder, rows):
    with zipfile.ZipFile(SAMPLES / "table.ods") as base, zipfile.ZipFile(folder / "t.ods", "w") as book:
        for name in base.namelist():
            book.writestr(
                name, re.sub(b"<table:table-row.*</table:table-row>", rows.encode(), base.read(name))
            )
    return folder / "t.ods"


def test_merged_cells_in_xlsb(tmp_path):
    data = read_table(save_xlsb(tmp_path / "t.xlsb", CELLS, [(2, 3, 1, 1), (4, 6, 1, 1)]))
    assert data.X["site"].tolist() == ["West", "West", "East", "East", "East"]


def test_merged_cells_in_an_open_document(tmp_path):
    def cell(text, n_rows=1):
        return (
            f'<table:table-cell office:value-type="string" table:number-rows-spanned="{n_rows}">'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    covered, margin = "<table:covered-table-cell/>", '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [(cell("site"), "y"), (cell("West", 2), 0), (covered, 0), (cell("East", 3), 1)]
    body = f'<table:table-row table:number-rows-repeated="3">{margin}</table:table-row>' + "".join(
        f'<table:table-row table:number-rows-repeated="{copies}">{margin}{site}{cell(y)}</table:table-row>'
        for site, y, copies in [*((*row, 1) for row in rows), (covered, 0, 2)]
    )
    assert read_table(save_open_document(tmp_path, body)).X["site"].tolist() == ["West"] * 2 + ["East"] * 3


def test_percentages_in_an_open_document(tmp_path):
    def cell(kind, value, text):
        return (
            f'<table:table-cell office:value-type="{kind}" office:value="{value}">'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    rows = ["<table:table-cell office:value-type='string'><text:p>x</text:p></table:table-cell>" * 3]
    rows += [
        cell("percentage", n / 2, f"{50 * n} %")
        + cell("currency", -n, f"-{n},00 €")
        + cell("float", n % 2, n % 2)
        for n in (1, 4, 3)
    ]
    data = read_table(
        save_open_document(tmp_path, "".join(f"<table:table-row>{row}</table:table-row>" for row in rows))
    )
    assert data.X["x"].tolist() == [0.5, 2, 1.5]
    assert [feature.read_as.unit for feature in Problem(data.X, data.y).features] == ["%", "€"]


@pytest.mark.parametrize(
    "cells", [{(999_999, 98): "oops"}, dict.fromkeys(((row, 1) for row in range(2, 20_000)), "a" * 30_000)]
)
def test_xlsb_has_the_limit_on_memory(tmp_path, monkeypatch, cells):
    monkeypatch.setattr("boxopt.tables.excel.MEMORY_BYTES", 200_000_000)
    with pytest.raises(InputError, match="needs more memory"):
        read_table(save_xlsb(tmp_path / "t.xlsb", CELLS | cells))


def test_long_texts_in_a_compressed_xls():
    lengths = read_table(SAMPLES / "long-texts.xls.gz").X["text"].map(len)
    assert lengths.tolist() == [20_000, 9000, 8000, 3] * 10


def test_a_number_too_large_for_its_time_format(tmp_path):
    book = need_module("openpyxl").Workbook()
    book.active.append([1e12, 1])
    book.active["A1"].number_format = "[h]:mm"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="format it as a number"):
        read_table(tmp_path / "t.xlsx")


def test_a_damaged_directory_of_the_archive(tmp_path):
    content = re.sub(b"(?s)(?<=PK\x01\x02.{6})..", b"\x63\0", (SAMPLES / "table.ods").read_bytes())
    (tmp_path / "t.ods").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        read_table(tmp_path / "t.ods")
