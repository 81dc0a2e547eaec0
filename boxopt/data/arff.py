"""Reading ARFF files, and KEEL's .dat files, which are a dialect of ARFF."""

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
    defaults: list[str] = []  # The value of each attribute where a sparse row omits it.
    nominal, target = set(), None
    for data_line, text in _statements(read_lines()):  # noqa: B007
        if attribute := _ATTRIBUTE.match(text):
            is_nominal = attribute[2].startswith("{")
            if is_nominal:
                nominal.add(len(names))
            names.append(_unquoted(attribute[1]))
            defaults.append(_unquoted(_CELL.findall(attribute[2].strip("{}"))[0]) if is_nominal else "0")
        elif output := re.match(r"@outputs?\s+([^,]+)$", text, re.I):
            target = _unquoted(output[1])
        elif text.lower().startswith("@data") and names:
            break
    else:
        raise InputError(f"{source} starts like an ARFF or KEEL file, but lacks @attribute lines or @data")

    def batches() -> Iterator[Batch]:
        rows = ((line, text) for line, text in _statements(read_lines()) if line > data_line)
        while chunk := list(islice(rows, batch_rows(len(names)))):
            cells = [_cells(f"{source}, line {line}", text, defaults) for line, text in chunk]
            yield Batch([line for line, _ in chunk], list(np.array(cells, dtype=object).T))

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


def _cells(location: str, text: str, defaults: list[str]) -> list[str]:
    if text.startswith("{") and text.endswith("}"):
        return _sparse_cells(location, text[1:-1], defaults)
    cells = _CELL.findall(text) if "'" in text or '"' in text else text.split(",")
    if len(cells) == 1:
        cells = re.findall(rf"{_QUOTED}|\S+", text)
    if len(cells) != len(defaults):
        raise InputError(
            f"{location} has {len(cells)} values, but the file declares {len(defaults)} attributes"
        )
    return [_unquoted(cell) for cell in cells]


def _sparse_cells(location: str, text: str, defaults: list[str]) -> list[str]:
    cells = defaults.copy()
    for entry in filter(None, _CELL.findall(text)):
        parts = re.fullmatch(r"(\d{1,9})\s+(.+)", entry)
        if parts is None or int(parts[1]) >= len(cells):
            raise InputError(f"{location}: {entry!r} is not an attribute's number followed by its value")
        cells[int(parts[1])] = _unquoted(parts[2])
    return cells


def _unquoted(text: str) -> str:
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return re.sub(r"""\\(['"\\%])""", r"\1", text[1:-1])
    return text
