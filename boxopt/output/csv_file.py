"""Writing CSV, with cells escaped so that a spreadsheet does not run them as formulas."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from boxopt.tables.cells import any_number, as_text
from boxopt.tables.table import Cells

_STARTS_FORMULA = re.compile(r"[\t\r]|\s*[=@+-]")
# Searched for in a whole column at once, each cell between two NULs. Plain signed numbers pass.
_MAY_HOLD_FORMULA = re.compile(r"\0(?:[\s=@]|[+-](?![\d.,]*(?:[eE][+-]?\d+)?\0))")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def csv_header(names: Sequence[str]) -> str:
    return csv_rows([np.array([name], dtype=object) for name in names])


def csv_rows(columns: Sequence[Cells]) -> str:
    return "\n".join(map(",".join, zip(*map(_format_column, columns), strict=True))) + "\n"


def csv_of_frame(frame: pd.DataFrame) -> str:
    """The frame as CSV, without its index. Missing values become empty cells."""
    cells = frame.astype(object).where(frame.notna(), "")
    rows = csv_rows([cells[name].to_numpy() for name in cells]) if len(frame) else ""
    return csv_header(list(frame.columns)) + rows


def _format_column(cells: Cells) -> list[str]:
    if cells.dtype.kind == "M":
        return [text.replace("T", " ") if text != "NaT" else "" for text in cells.astype(str).tolist()]
    if cells.dtype.kind in "iu":
        return list(map(str, cells.tolist()))
    texts = (cells / np.timedelta64(1, "s") if cells.dtype.kind == "m" else cells).tolist()
    try:
        joined = "\0".join(texts)
    except TypeError:
        texts = list(map(as_text, texts))
        joined = "\0".join(texts)
    if _MAY_HOLD_FORMULA.search(f"\0{joined}\0"):
        texts = list(map(_escape_formula, texts))
    if any(sign in joined for sign in ',"\r\n'):
        texts = list(map(_quote, texts))
    return texts


def _escape_formula(text: str) -> str:
    """A leading apostrophe makes a spreadsheet take the cell as text."""
    if not _STARTS_FORMULA.match(text) or not text.strip().strip("+-") or any_number(text.strip()):
        return text
    return f"'{text}"


def _quote(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
