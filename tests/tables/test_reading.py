"""One table, saved in many ways, reads the same or gives a message that names the cause."""

import bz2
import csv
import datetime as dt
import gzip
import io
import lzma
import random
import re
import sys
import tarfile
import zipfile

import pandas as pd
import pytest

from boxopt.errors import InputError
from boxopt.tables.opening import open_table
from boxopt.tables.table import FileStyle
from boxopt.tables.training import load_training
from tests.support.optional import need_module

NAMES = ["Machine", "Temp [°C]", "Cost", "Installed", "Région", "Failed"]


def make_rows(count=40):
    rng = random.Random(3)
    return [
        [
            rng.choice(["Lathe", "Drill press"]),
            round(rng.uniform(-20, 90), 2),
            None if row % 9 == 4 else round(rng.uniform(100, 20_000), 2),
            dt.date(2023, 1, 1) + dt.timedelta(rng.randrange(600)),
            rng.choice(["Zürich", "Genève", "São Paulo"]),
            "yes" if row % 5 == 2 else "no",
        ]
        for row in range(count)
    ]


ROWS = make_rows()


def as_csv(separator=",", number=repr, date=str, names=NAMES, rows=ROWS, **dialect):
    def cell(value):
        return (
            number(value)
            if isinstance(value, float)
            else date(value)
            if isinstance(value, dt.date)
            else value
        )

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", **dialect)
    writer.writerows([names] * bool(names) + [list(map(cell, row)) for row in rows])
    return text.getvalue()


def european(value):
    return f"{value:,}".translate(str.maketrans(".,", ",."))


def zipped(data):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("table.csv", data)
        file.writestr("__MACOSX/._table.csv", "x")
    return archive.getvalue()


def assert_is_the_table(data, names=NAMES, rows=ROWS):
    assert [*data.X.columns, data.y.name] == names
    table = pd.concat([data.X, data.y], axis=1).astype(object)
    read = [
        [None if pd.isna(cell) else cell.date() if isinstance(cell, pd.Timestamp) else cell for cell in row]
        for row in table.to_numpy()
    ]
    assert read == rows


@pytest.fixture
def load(tmp_path):
    def load(content, **style):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_training(path, style=FileStyle(**style))

    return load


CSV = as_csv()
HEADER, BODY = CSV.split("\n", 1)
STYLES = {
    "plain": CSV,
    "tabs": as_csv("\t"),
    "pipes": as_csv("|"),
    "whitespace": as_csv(" ", rows=[["NA" if cell is None else cell for cell in row] for row in ROWS]),
    "spaces after commas": CSV.replace(",", ", "),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "sep line": "sep=:\n" + as_csv(":"),
    "decimal comma": as_csv(";", lambda value: repr(value).replace(".", ",")),
    "quoted decimal comma": as_csv(",", european),
    "thousands points": as_csv(";", european),
    "thousands commas": as_csv(",", "{:,}".format),
    "thousands spaces": as_csv(";", lambda value: european(value).replace(".", "\u202f")),
    "thousands apostrophes": as_csv(";", lambda value: f"{value:,}".replace(",", "’")),
    "typographic minus": as_csv(number=lambda value: repr(value).replace("-", "−")),
    "accounts": as_csv(number=lambda value: f"(${-value:,})" if value < 0 else f"${value:,}"),
    "euros": as_csv(";", lambda value: f"{european(value)} €"),
    "units": as_csv(number=lambda value: f"{value} kg"),
    "percent": as_csv(number=lambda value: f"{round(value * 100)}%"),
    "exponents": as_csv(number="{:.8E}".format),
    "day first": as_csv(date=lambda day: f"{day:%d/%m/%Y}"),
    "month first": as_csv(date=lambda day: f"{day.month}/{day.day}/{day:%y} 12:00 AM"),
    "dotted dates": as_csv(date=lambda day: f"{day:%d.%m.%Y}"),
    "month names": as_csv(date=lambda day: f"{day:%b %d, %Y}"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "doubled cr": CSV.replace("\n", "\r\r\n"),
    "blank rows": "\n" + CSV.replace("yes\n", "yes\n \n,,,,,\n"),
    "trailing separators": CSV.replace("\n", ",,\n"),
    "trailing separators in the body": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "offset": "".join(f",{line}\n" for line in CSV.splitlines()),
    "titles": "Plant report, March\nExported:,2024-03-01\n\n" + CSV,
    "padded title": "Plant report,,,,,\n" + CSV,
    "group headings": "What,Readings,Readings,Where,Where,Outcome\n" + CSV,
    "units row": f"{HEADER}\n,°C,EUR,,,\n{BODY}",
    "footer": CSV + "Total,12,34,,,\n\nSource: plant records\n",
    "two files joined": as_csv(rows=ROWS[:25]) + as_csv(rows=ROWS[25:]),
    "commented header": "# " + CSV,
    **{
        name: CSV.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "xz": lzma.compress(CSV.encode("utf-16")),
    "zip": zipped(CSV),
}


@pytest.mark.parametrize("name", STYLES)
def test_every_style_reads_alike(load, name):
    assert_is_the_table(load(STYLES[name]))


@pytest.mark.parametrize("text", [as_csv(names=None), as_csv(";", european, names=None)])
def test_columns_without_a_header_are_numbered(load, text):
    assert_is_the_table(load(text), [f"column{number}" for number in range(1, 7)])


@pytest.mark.slow
def test_a_table_of_many_batches_keeps_every_row(load):
    rows = make_rows(21_000)
    data = load(as_csv(";", european, rows=rows) + "Total;1;2\n")
    assert_is_the_table(data, rows=rows)


@pytest.mark.parametrize("n_zeros", [1, 2, 3, 4])
def test_zero_bytes_after_plain_text_are_padding(load, n_zeros):
    content = b"a,y\n" + b"1.5,yes\n2.5,no\n3.5,no\n" * 10
    padded, plain = load(content + bytes(n_zeros)), load(content)
    assert padded.X.equals(plain.X)
    assert padded.notes == plain.notes


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV.encode("utf-16"))))
    assert_is_the_table(load_training("-"))


@pytest.mark.parametrize(
    ("encoding", "levels"),
    [
        ("cp1252", ["café", "tea", "milk"]),
        ("cp932", ["東京の工場", "大阪の倉庫", "なごや"]),
        ("gb18030", ["北京工厂", "上海仓库", "广州车间"]),
        ("cp1252", ["below 20 °C", "warm", "hot"]),
        ("cp1252", ["Århus", "Odense", "Vejle"]),
        ("cp1252", ["España", "France", "Italia"]),
        ("cp1252", ["Genève", "Basel", "Bern"]),
        ("cp1252", ["under £5", "more", "free"]),
    ],
)
def test_a_legacy_encoding_is_guessed_with_a_note(load, encoding, levels):
    text = "city,label\n" + "".join(f"{levels[row % 3]},{row % 2}\n" for row in range(30))
    data = load(text.encode(encoding))
    assert set(data.X["city"]) == set(levels)
    assert "--encoding" in data.notes[0]
    named = re.search(r"was read as (\S+);", data.notes[0])[1]
    assert text.encode(encoding).decode(named) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(load, encoding):
    rows = f"{'a' * 1000},0\n" * 1200
    data = load(f"city,label\n{rows}Genève,1\n".encode(encoding))
    assert data.X["city"].iloc[-1] == "Genève"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_bad_byte_is_found_whatever_the_line_ends(load, end):
    with pytest.raises(InputError, match="line 42: this is not utf-8"):
        load(CSV.replace("\n", end).encode() + b"\xff,1,1,,,no", encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("x,y\n1,0\n2,1\n", ["x", "y"], 2),
        ("0,1,2\n.5,.7,0\n.1,.2,1\n", ["0", "1", "2"], 2),
        ("0,1,label\n.5,.7,0\n.1,.2,1\n", ["0", "1", "label"], 2),
        ("2021,2022,label\n5,7,no\n1,2,yes\n9,2,no\n", ["2021", "2022", "label"], 3),
        ("400,450,label\n" + "5,7,no\n1,2,yes\n" * 5, ["400", "450", "label"], 10),
        ("4,5,no\n" + "5,7,no\n1,2,yes\n" * 5, ["column1", "column2", "column3"], 11),
        ("0,1,no\n2,3,yes\n3,4,yes\n", ["column1", "column2", "column3"], 3),
        ("kind,x,y\na,1,0\nb,2,1\nmean,4,1\n", ["kind", "x", "y"], 3),
        ("0,1,0\n1,1,1\n1,0,0\n", ["column1", "column2", "column3"], 3),
        ("a,a,,y\n1,5,3,0\n4,5,6,1\n", ["a", "a_2", "column3", "y"], 2),
        ('"a\nb","c,""d""",y\n1,5,0\n4,5,1\n', ["a b", 'c,"d"', "y"], 2),
        ("colour,label\nred,no\nblue,yes\nred,no\nred,yes\n", ["colour", "label"], 4),
        ("red,no\nblue,yes\nred,no\nred,yes\n", ["column1", "column2"], 4),
        ("Rows,4\n\nx,y\n1,0\n2,1\n3,0\n4,1\n", ["x", "y"], 4),
        ('"x" "y"\n"a" 7 0\n"b" 5 1\n"c" 6 0\n', ["column1", "x", "y"], 3),
        ("a b c\n1,5 2,5 0\n3,5 4,5 1\n", ["a", "b", "c"], 2),
        ("tags,x,y\na;b,1,0\nc;d,2,1\na;b,3,1\n", ["tags", "x", "y"], 3),
        ("a,b,c,y\n,,1,0\n1,5,3,1\n4,5,6,0\n", ["a", "b", "c", "y"], 3),
    ],
)
def test_headers(load, text, names, n_rows):
    data = load(text)
    assert ([*data.X.columns, data.y.name], len(data.y)) == (names, n_rows)


def test_options_overrule_detection(load):
    assert list(load("5:9\n1:0\n2:1\n", separator=":", header=True).X) == ["5"]
    assert len(load("0,1,2\n3,4,2\n5,5,1\n", header=False).y) == 3
    assert load("x,y\né,0\nb,1\n".encode("cp850"), encoding="cp850").X["x"][0] == "é"


def test_line_breaks_in_cells_keep_line_numbers_true(load):
    text = 'note,x,y\n"two\nlines",1,0\nb,2,1\nb,3,1\nb,4,0\n'
    assert load(text).X["note"][0] == "two\nlines"
    with pytest.raises(InputError, match="line 7, column 'x'"):
        load(text + "b,5o,1\n")


@pytest.mark.parametrize("separator", [",", ";", " ", "§"])
@pytest.mark.parametrize("seed", range(8))
def test_rows_keep_their_cells_order_and_lines_wherever_a_batch_ends(tmp_path, monkeypatch, seed, separator):
    monkeypatch.setattr("boxopt.tables.table._BATCH_CELLS", 1)
    monkeypatch.setattr("boxopt.tables.table._MIN_BATCH_ROWS", 3)
    rng, end = random.Random(seed), ["\n", "\r\n", "\r"][seed % 3]
    odd = ['5" pipe', f"a{separator}b", "é", "x\\y", "two\nlines", "1\n2\n3\n4\n5"]
    text, wanted = separator.join("nab") + end, []
    for number in range(200):
        text += rng.choices(["", end, f"#remark{end}"], [20, 1, 1])[0]
        row = [str(number), *rng.choices(["p", *odd], [20] + [1] * len(odd), k=2)]
        row = row[: rng.choices([2, 3], [1, 15 if number > 1 else 1e9])[0]]
        wanted.append((len(text.splitlines()) + 1, [*row, ""][:3]))
        cells = ['"' + cell.replace('"', '""') + '"' if cell in odd else cell for cell in row]
        text += (separator + " " * (rng.random() < 0.05)).join(cells) + end
    (tmp_path / "t").write_bytes(text.removesuffix(end * (seed % 2)).encode())
    with open_table(tmp_path / "t", FileStyle(separator=separator)) as table:
        found = [
            (line, [cell or "" for cell in cells])
            for batch in table.batches()
            for line, *cells in zip(batch.lines, *(column.tolist() for column in batch.columns), strict=True)
        ]
    assert found == wanted


def test_short_rows_are_padded_with_a_note(tmp_path):
    (tmp_path / "t.csv").write_text("y,a,b\n0,1,2\n1,3\n0,5,6\n")
    data = load_training(tmp_path / "t.csv", target="y")
    assert data.X["b"].isna().tolist() == [False, True, False]
    assert "line 3" in data.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        ("x\n1\n2\n", "only one column"),
        ("a,b\n1,0\n2,5,1\n3,1\n", "line 3 has more cells"),
        ("x,y\n7,5,0\n2,5,1\n9,1,1\n", "line 2 has more cells"),
        ('a,b,y\nx,1,0\n"x,2,1\nx,3,0\n', "line 3: a quote"),
        ('a,b,y\nx,1,0\nx,2,"1\nx,3,0\n', "line 3: a quote"),
        ('[{"a": 1}]', "JSON"),
        (random.Random(0).randbytes(4000), "not a table"),
        (gzip.compress(CSV.encode(), mtime=0)[:-30], "damaged or cut short"),
        (b"PK\x03\x04 broken", "damaged"),
        (b"\xd0\xcf\x11\xe0 broken", "damaged"),
        ("a,b\n" + "x,1\n" * 400 + "x" * 140_000 + ",0\n", "line 402: .* limit of 131,072"),
        (",".join("a" * 20_001) + "\n", "the limit is 20,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_their_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        load_training(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a folder"):
        load_training(tmp_path)


def test_workbook_with_a_notes_sheet_a_title_and_an_offset_table(tmp_path):
    book = need_module("openpyxl").Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [[], [None, "Plant report"], [], *([None, *row] for row in [NAMES, *ROWS])]:
        sheet.append(row)
    path = tmp_path / "book.xlsx"
    book.save(path)
    for sheet_name in (None, "data", "2"):
        assert_is_the_table(load_training(path, style=FileStyle(sheet=sheet_name)))
    with pytest.raises(InputError, match="no sheet 'Nope'; it has 'Sheet', 'Data'"):
        load_training(path, style=FileStyle(sheet="Nope"))
    sheet["C9"] = "hot"
    book.save(path)
    with pytest.raises(InputError, match=r"row 9, column 'Temp \[°C\]': 'hot'"):
        load_training(path)


def test_parquet(tmp_path):
    frame = pd.DataFrame(ROWS, columns=NAMES, index=[row * row for row in range(len(ROWS))])
    for changed in (frame, frame.astype({"Machine": "category", "Installed": "datetime64[ns]"})):
        changed.to_parquet(tmp_path / "t.parquet")
        assert_is_the_table(load_training(tmp_path / "t.parquet"))


def test_arff_with_quotes_comments_and_sparse_rows(load):
    data = load(
        "% about\n@RELATION r\n@attribute 'the size' numeric\n@attribute grade {1, 2}\n"
        "@attribute note string\n@attribute class {no, yes}\n@DATA\n"
        "1.5, 2, 'a, \\'b', no\n% gap\n?, 1, c, yes\n{2 'x, y'}\n"
    )
    assert data.X["the size"].fillna(-1).tolist() == [1.5, -1, 0]
    assert data.X["grade"].tolist() == ["2", "1", "1"]
    assert data.X["note"].tolist() == ["a, 'b", "c", "x, y"]
    assert data.y.tolist() == ["no", "yes", "no"]


def test_keel_names_its_own_target(load):
    head = "@relation r\n@attribute Class{a,b}\n@attribute x real [0, 9]\n@inputs x\n@outputs Class\n@data\n"
    data = load(head + "a, 1\nb, <null>\na, 3\n")
    assert (data.y.name, data.positive, data.X["x"].count()) == ("Class", "b", 2)
    with pytest.raises(InputError, match="line 8 has 3 values"):
        load(head + "a, 1\nb, 2, 3\n")


def test_an_all_text_table_keeps_a_half_blank_header(load):
    data = load("colour,,,label\n" + "red,s,u,no\nblue,m,v,yes\nred,m,u,no\n" * 3)
    assert ([*data.X, data.y.name], len(data.y)) == (["colour", "column2", "column3", "label"], 9)


@pytest.mark.parametrize("cell", ["XFD1", "XFD3", "AZ2000", "A50000", "XFD1048576"])
def test_a_stray_cell_far_from_the_table(tmp_path, cell):
    workbook = need_module("openpyxl").Workbook()
    for row in [["x", "y"], [5, "no"], [7, "yes"], [2, "no"], [3, "no"]]:
        workbook.active.append(row)
    workbook.active[cell] = "oops"
    workbook.save(tmp_path / "t.xlsx")
    if cell == "XFD1048576":
        with pytest.raises(InputError, match="stray cell"):
            load_training(tmp_path / "t.xlsx")
        return
    data = load_training(tmp_path / "t.xlsx")
    assert (data.X.to_dict("list"), data.y.name) == ({"x": [5, 7, 2, 3]}, "y")
    assert "'oops'" in data.notes[0]


@pytest.mark.parametrize("name", ["table.xls", "table.ods"])
def test_older_and_open_workbooks(request, name):
    data = load_training(request.path.parents[1] / "samples" / name)
    assert data.X["Größe"].tolist() == [1.5, -2, 7]
    assert data.X["Day"].astype(str).tolist() == ["2024-01-02", "2024-03-04", "2024-05-06"]
    assert data.y.tolist() == ["no", "yes", "no"]


@pytest.mark.parametrize("n_rows", range(4, 9))
def test_a_footer_is_found_wherever_a_batch_ends(tmp_path, monkeypatch, n_rows):
    monkeypatch.setattr("boxopt.tables.table._BATCH_CELLS", 1)
    monkeypatch.setattr("boxopt.tables.table._MIN_BATCH_ROWS", 3)
    rows = [f",site {row % 3},{row / 2},{row % 2}" for row in range(n_rows)]
    (tmp_path / "t.csv").write_text("\n".join([",site,x,y", *rows, ",Total,1,", ",Source: our own files"]))
    data = load_training(tmp_path / "t.csv")
    assert data.X["x"].tolist() == [row / 2 for row in range(n_rows)]
    assert [f"'Total' on line {n_rows + 2}" in note for note in data.notes] == [True]


@pytest.mark.parametrize("kind", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_tar_archive_is_not_taken_for_text(tmp_path, kind):
    (tmp_path / "t.csv").write_text("x,y\n" + "5,0\n7,1\n" * 20)
    with tarfile.open(tmp_path / "t.tar.gz", "w:gz", format=kind) as archive:
        archive.add(tmp_path / "t.csv", "t.csv")
    with pytest.raises(InputError, match="tar archive; unpack it"):
        load_training(tmp_path / "t.tar.gz")


@pytest.mark.parametrize(
    ("usual", "late", "value"),
    [
        ("7", "0x1F", None),
        ("7.5", "1,5", None),
        ("7.5", "5o", None),
        ("7", "1,5", 1.5),
        ("7", "1.234,5", 1234.5),
        ("7", "1e3", 1000),
        ("7.5", "1,234.5", 1234.5),
        ("7.5", "NA", -1),
        ("7", " ", -1),
    ],
)
def test_an_odd_cell_after_many_batches_of_plain_numbers(load, monkeypatch, usual, late, value):
    monkeypatch.setattr("boxopt.tables.table._BATCH_CELLS", 1)
    rows = f"{usual};0\n{usual};1\n" * 3000
    text = f"x;y\n{rows}{late};0\n;\n{rows}Total;\n"
    if value is None:
        with pytest.raises(InputError, match=f"line 6002, column 'x': '{late}'"):
            load(text)
    else:
        assert load(text).X["x"].fillna(-1).tolist() == [
            *[float(usual)] * 6000,
            value,
            *[float(usual)] * 6000,
        ]
