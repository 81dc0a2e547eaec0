"""ARFF, and KEEL's .dat, which is a dialect of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from boxopt.data.delimited import ReadLines
from boxopt.data.table import Batch, Table, batch_rows, unique_names
from boxopt.errors import InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.I)
_CELL = re.compile(rf"(?:^|,)\s*((?:\d+\s+)?(?:{_QUOTED})(?=\s*(?:,|$))|[^,]*)\s*")


def is_arff(lines: Iterator[str]) -> bool:
    first = next(_statements(lines), (0, ""))[1]
    return re.match(r"@(relation|attribute)\s", first, re.I) is not None


def read_arff(source: str, read_lines: ReadLines) -> Table:
    names: list[str] = []
    zeros: list[str] = []
    nominal, target = set(), None
    for data_line, text in _statements(read_lines()):  # noqa: B007
        if attribute := _ATTRIBUTE.match(text):
            is_nominal = attribute[2].startswith("{")
            if is_nominal:
                nominal.add(len(names))
            names.append(_unquoted(attribute[1]))
            zeros.append(_unquoted(_CELL.findall(attribute[2].strip("{}"))[0]) if is_nominal else "0")
        elif output := re.match(r"@outputs?\s+([^,]+)$", text, re.I):
            target = _unquoted(output[1])
        elif text.lower().startswith("@data") and names:
            break
    else:
        raise InputError(f"{source} starts like an ARFF or KEEL file, but lacks @attribute lines or @data")

    def batches() -> Iterator[Batch]:
        rows = ((line, text) for line, text in _statements(read_lines()) if line > data_line)
        while some := list(islice(rows, batch_rows(len(names)))):
            cells = [_cells(f"{source}, line {line}", text, zeros) for line, text in some]
            yield Batch([line for line, _ in some], list(np.array(cells, dtype=object).T))

    notes: list[str] = []
    return Table(
        source,
        unique_names(names, notes),
        batches,
        notes,
        declared_text=frozenset(nominal),
        declared_target=target if target in names else None,
    )


def _statements(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(map(str.strip, lines), start=1):
        if text and not text.startswith("%"):
            yield line, text


def _cells(place: str, text: str, zeros: list[str]) -> list[str]:
    if text.startswith("{") and text.endswith("}"):
        return _sparse_cells(place, text[1:-1], zeros)
    cells = _CELL.findall(text) if "'" in text or '"' in text else text.split(",")
    if len(cells) == 1:
        cells = re.findall(rf"{_QUOTED}|\S+", text)
    if len(cells) != len(zeros):
        raise InputError(f"{place} has {len(cells)} values, but the file declares {len(zeros)} attributes")
    return [_unquoted(cell) for cell in cells]


def _sparse_cells(place: str, text: str, zeros: list[str]) -> list[str]:
    cells = zeros.copy()
    for entry in filter(None, _CELL.findall(text)):
        parts = re.fullmatch(r"(\d{1,9})\s+(.+)", entry)
        if parts is None or int(parts[1]) >= len(cells):
            raise InputError(f"{place}: {entry!r} is not an attribute's number followed by its value")
        cells[int(parts[1])] = _unquoted(parts[2])
    return cells


def _unquoted(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return re.sub(r"""\\(['"\\%])""", r"\1", text[1:-1])
    return text
