"""Small files that unpack to far more are read in proportion, or refused by a limit that is named."""

import gzip
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from boxopt import InputError, read_table
from boxopt.tables import cells, opening, training
from boxopt.tables.table import BATCH_BYTES, FileStyle
from tests.support.formats import save_sheet
from tests.support.optional import need_module


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr("boxopt.tables.excel.MEMORY_BYTES", 200_000_000)


def shared_text_workbook(path, length, n_rows):
    """One text that every row refers to, as Excel stores it."""
    rows = "".join(f'<row r="{row}"><c r="A{row}" t="s"><v>0</v></c></row>' for row in range(1, n_rows + 1))
    with (
        zipfile.ZipFile(save_sheet(path.with_name("base.xlsx"), [[1]])) as base,
        zipfile.ZipFile(path, "w") as book,
    ):
        for name in set(base.namelist()) - {"xl/sharedStrings.xml"}:
            book.writestr(name, re.sub("(?<=<sheetData>).*(?=</sheetData>)", rows, base.read(name).decode()))
        book.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * length}</t></si></sst>")
    return path


def test_one_long_text_in_many_rows_of_a_workbook(tmp_path):
    with pytest.raises(InputError, match=r"limit of .* GB; .* long text"):
        read_table(shared_text_workbook(tmp_path / "t.xlsx", 30_000, 20_000))


def test_a_stray_cell_counts_only_in_a_sheet_that_is_read(tmp_path):
    book = need_module("openpyxl").Workbook()
    for sheet in (book.active, book.create_sheet("Clean")):
        for row in [["x", "y"], [5, "no"], [7, "yes"]]:
            sheet.append(row)
    book.active["CU1000000"] = "oops"
    book["Clean"]["CU1000000"].number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"limit of .* GB; delete any stray"):
        read_table(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", sheet="Clean").X["x"].tolist() == [5, 7]


def test_a_long_text_in_parquet_is_held_once(tmp_path):
    text = pa.DictionaryArray.from_arrays(np.zeros(200, dtype=np.int32), ["a" * 1_000_000])
    table = pa.table({"text": text, "y": np.arange(200) % 2})
    pq.write_table(table, tmp_path / "t", store_schema=False)
    with opening.open_table(tmp_path / "t", FileStyle()) as opened:
        batches = list(opened.batches())
    assert len({id(cell) for batch in batches for cell in batch.columns[0]}) == 1
    assert max(len(batch.lines) for batch in batches) * 1_000_000 <= BATCH_BYTES
    assert [line for batch in batches for line in batch.lines] == list(range(1, 201))


@pytest.mark.parametrize(
    ("piece", "message"),
    [(b"1,0\n2,1\n", "limit for training of 1,000 rows"), (b"12345678", "line beyond the limit")],
)
def test_a_compressed_file_is_refused_before_its_end(tmp_path, monkeypatch, piece, message):
    monkeypatch.setattr(training, "MAX_ROWS", 1000)
    # The end is damaged, so reading that far would give another message.
    (tmp_path / "t.gz").write_bytes(gzip.compress(piece * 2**17, 1) * 20 + b"\x1f\x8b damaged")
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t.gz")


def test_the_plain_numbers_of_a_wide_table_are_not_parsed_by_pattern(tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(100, 1000)).round(4)
    values[:, -1] = values[:, 0] > 1
    np.savetxt(
        tmp_path / "t.csv", values, "%.4f", ",", header=",".join(f"g{at}" for at in range(1000)), comments=""
    )
    parsed, pattern = [], cells._FORMATTED_NUMBER

    class Counting:
        def fullmatch(self, text):
            parsed.append(text)
            return pattern.fullmatch(text)

    monkeypatch.setattr(cells, "_FORMATTED_NUMBER", Counting())
    assert np.array_equal(read_table(tmp_path / "t.csv").X, values[:, :-1])
    assert len(parsed) < values.size / 10


@pytest.mark.parametrize(
    ("before", "repeats"),
    [
        (
            '<table:table-row table:number-rows-repeated="999000"><table:table-cell/></table:table-row>',
            1,
        ),
        ("", 900_000),
    ],
)
def test_repeats_in_an_open_document(request, tmp_path, before, repeats):
    row = (
        f'{before}<table:table-row table:number-rows-repeated="{repeats}">'
        '<table:table-cell table:number-columns-repeated="90"/><table:table-cell office:value-type="string">'
        f"<text:p>{'a' * 1000}</text:p></table:table-cell></table:table-row></table:table>"
    )
    sample = request.path.parents[1] / "samples" / "table.ods"
    with zipfile.ZipFile(sample) as base, zipfile.ZipFile(tmp_path / "t.ods", "w") as book:
        for name in base.namelist():
            book.writestr(name, base.read(name).replace(b"</table:table>", row.encode()))
    with pytest.raises(InputError, match="needs more memory"):
        read_table(tmp_path / "t.ods")


@pytest.mark.parametrize(
    "style", [{"sep": ";", "decimal": ","}, {"float_format": "%.3e"}, {"na_rep": "NA"}], ids=str
)
def test_a_wide_table_may_have_decimal_commas_exponents_or_missing_markers(tmp_path, style):
    frame = pd.DataFrame(np.random.default_rng(0).integers(1, 99, (100, 50)) / 100).add_prefix("g")
    frame.iloc[-1] = np.nan
    frame.assign(y=np.arange(100) % 2).to_csv(tmp_path / "t.csv", index=False, **style)
    assert read_table(tmp_path / "t.csv").X.equals(frame)
