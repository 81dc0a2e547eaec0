"""Writing cells as CSV that a spreadsheet opens without running any of it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from boxopt.data.cells import any_number, as_text
from boxopt.data.table import Cells

_STARTS_FORMULA = re.compile(r"[\t\r]|\s*[=@+-]")
# Searched for in a whole column at once, each cell between two NULs. Plain signed numbers pass.
_MAY_HOLD_FORMULA = re.compile(r"\0(?:[\s=@]|[+-](?![\d.,]*(?:[eE][+-]?\d+)?\0))")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def csv_header(names: Sequence[str]) -> str:
    return csv_rows([np.array([name], dtype=object) for name in names])


def csv_rows(columns: Sequence[Cells]) -> str:
    return "\n".join(map(",".join, zip(*map(_written, columns), strict=True))) + "\n"


def csv_of_frame(frame: pd.DataFrame) -> str:
    """Without the index. What is unknown is an empty cell."""
    cells = frame.astype(object).where(frame.notna(), "")
    rows = csv_rows([cells[name].to_numpy() for name in cells]) if len(frame) else ""
    return csv_header(list(frame.columns)) + rows


def _written(cells: Cells) -> list[str]:
    texts = cells.tolist()
    try:
        joined = "\0".join(texts)
    except TypeError:
        texts = list(map(as_text, texts))
        joined = "\0".join(texts)
    if _MAY_HOLD_FORMULA.search(f"\0{joined}\0"):
        texts = list(map(_inert, texts))
    if any(sign in joined for sign in ',"\r\n'):
        texts = list(map(_quoted, texts))
    return texts


def _inert(text: str) -> str:
    """A leading apostrophe makes a spreadsheet take the cell as text."""
    if not _STARTS_FORMULA.match(text) or not text.strip().strip("+-") or any_number(text.strip()):
        return text
    return f"'{text}"


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
