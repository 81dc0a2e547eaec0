"""Saving a typed table in each format, by code that shares nothing with boxopt's readers."""

import csv
import datetime as dt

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
    need_module("pyarrow.parquet").write_table(need_module("pyarrow").table(columns), path, **options)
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
