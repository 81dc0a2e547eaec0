"""Saving a typed table in each format, by code that shares nothing with boxopt's readers."""

import csv
import datetime as dt
import struct
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.optional import need_module


def save_csv(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def save_workbook(path, columns, merged=()):
    return save_sheet(path, [list(columns), *zip(*columns.values(), strict=True)], merged)


def save_sheet(path, rows, merged=()):
    book = need_module("openpyxl").Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return path


def save_parquet(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def save_arff(path, columns):
    def declaration(cells):
        example = next(cell for cell in cells if cell is not None)
        if isinstance(example, dt.date):
            return 'date "dd/MM/yyyy HH:mm:ss"'
        if isinstance(example, bool):
            return "{false, true}"
        return "string" if isinstance(example, str) else "numeric"

    def text(cell):
        if isinstance(cell, dt.date):
            cell = f"{cell:%d/%m/%Y %H:%M:%S}"
        if isinstance(cell, str):
            return "'" + cell.replace("\\", "\\\\").replace("'", "\\'") + "'"
        return "?" if cell is None else repr(cell).lower()

    lines = [
        "@relation r",
        *(f"@attribute {text(name)} {declaration(cells)}" for name, cells in columns.items()),
    ]
    lines += ["@data", *(",".join(map(text, row)) for row in zip(*columns.values(), strict=True))]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def save_xlsb(path, cells, merged=()):
    """`cells` maps (row, column) to a number or a text. `merged` has (top, bottom, left, right)."""

    def number(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    def record(kind, *parts):
        return number(kind) + number(sum(map(len, parts))) + b"".join(parts)

    def integers(*values):
        return struct.pack(f"<{len(values)}I", *values)

    def text(value):
        return integers(len(value)) + value.encode("utf-16-le")

    texts = list(dict.fromkeys(cell for cell in cells.values() if isinstance(cell, str)))
    sheet = [record(129), record(148, integers(0, 0, 0, 0)), record(145)]
    for (row, column), cell in sorted(cells.items()):
        kind, value = (7, integers(texts.index(cell))) if cell in texts else (5, struct.pack("<d", cell))
        sheet += [record(0, integers(row), bytes(13)), record(kind, integers(column, 0), value)]
    sheet += [record(146), *(record(176, integers(*ends)) for ends in merged), record(130)]
    shared = [
        record(159, integers(len(texts), len(texts))),
        *(record(19, b"\0", text(each)) for each in texts),
    ]
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("[Content_Types].xml", "<Types/>")
        book.writestr(
            "_rels/.rels",
            '<Relationships><Relationship Id="r" Target="xl/workbook.bin" Type="http://schemas.openxmlformats'
            '.org/officeDocument/2006/relationships/officeDocument"/></Relationships>',
        )
        book.writestr(
            "xl/_rels/workbook.bin.rels",
            '<Relationships><Relationship Id="r" Target="worksheets/sheet1.bin" Type="http://schemas'
            '.openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>',
        )
        book.writestr(
            "xl/workbook.bin",
            record(156, integers(0, 1), text("r"), text("Data")) + record(144) + record(132),
        )
        book.writestr("xl/sharedStrings.bin", b"".join(shared))
        book.writestr("xl/worksheets/sheet1.bin", b"".join(sheet))
    return path
