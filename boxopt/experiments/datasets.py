"""The data of an experiment: files, KEEL sets and synthetic shapes, each identified by its content."""

from __future__ import annotations

import difflib
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from boxopt.errors import InputError, UnavailableError
from boxopt.experiments.settings import (
    Check,
    checked_path,
    checked_text,
    conforming,
    unknown_name_error,
    whole_number,
)
from boxopt.problem import Problem
from boxopt.runtime.files import resolve_path
from boxopt.tables.datasets import load_keel, make_synthetic
from boxopt.tables.table import FileStyle
from boxopt.tables.training import TrainingData, load_training


def _label(name: str, value: Any) -> str:
    return str(value) if isinstance(value, int | float) else checked_text(name, value)


def _names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(_label(name, each) for each in (value if isinstance(value, list) else [value]))


def _by_column(name: str, value: Any) -> tuple[tuple[str, str], ...]:
    return tuple(conforming(dict[str, str], 'a table such as { column = "text" }')(name, value).items())


_COLUMN_KEYS: Mapping[str, Check] = {"target": _label, "positive": _label, "drop": _names, "weight": _label}
_STYLE_KEYS: Mapping[str, Check] = {
    **dict.fromkeys(("encoding", "decimal", "date_order"), checked_text),
    # A space or a tab is a separator, so it is not stripped.
    "separator": lambda name, value: value if value in (" ", "\t") else checked_text(name, value),
    "sheet": _label,
    "header": conforming(bool, "true or false"),
    "category": _names,
    "missing": lambda name, value: tuple(map(str, value if isinstance(value, list) else [value])),
    **dict.fromkeys(("types", "date_formats"), _by_column),
    "header_rows": _label,
    "latest_year": conforming(int, "a year"),
}
_KEYS: Mapping[str, Mapping[str, Check]] = {
    "keel": {},
    "synthetic": {"seed": whole_number(0), "rows": whole_number(2)},
    "file": {**_COLUMN_KEYS, **_STYLE_KEYS},
}
FILE_KEYS = tuple(_KEYS["file"])


@dataclass(frozen=True)
class DataEntry:
    """What a spec says of one data set. `location` is a path, or a name within the kind of source."""

    name: str
    kind: str
    location: str
    options: tuple[tuple[str, Any], ...]

    @property
    def source(self) -> str:
        return self.location if self.kind == "file" else f"{self.kind}:{self.location}"


@dataclass(frozen=True)
class Dataset:
    name: str
    source: str
    fingerprint: str
    problem: Problem

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "source": self.source,
            "fingerprint": self.fingerprint,
            "rows": self.problem.n_rows,
            "features": self.problem.n_features,
            "positives": int(self.problem.y.sum()),
        }


def read_entry(given: object) -> DataEntry:
    table = dict(given) if isinstance(given, dict) else {"source": given}
    if "source" not in table:
        raise InputError(f'the data entry {given!r} needs a source, as source = "table.csv"')
    source = checked_path("a data source", table.pop("source"))
    kind, colon, location = source.partition(":")
    if colon and kind in ("keel", "synthetic"):
        default_name = location
    elif colon and kind.isalpha() and len(kind) > 1:
        raise unknown_name_error("kind of data", kind, ["keel", "synthetic"])
    else:
        kind, location, default_name = "file", source, Path(source).stem
    name = checked_text("name", table.pop("name", default_name or source))
    for key in table.keys() - _KEYS[kind].keys():
        raise InputError(
            f"in the data entry {source}, {unknown_name_error('key', key, ['name', *_KEYS[kind]])}"
        )
    return DataEntry(
        name, kind, location, tuple((key, _KEYS[kind][key](key, table[key])) for key in sorted(table))
    )


def load_dataset(
    entry: DataEntry, beside: Path, data_dir: Path | None, on_note: Callable[[str], None]
) -> Dataset:
    """Raises `UnavailableError` if the file, or the package that holds it, is absent."""
    options = dict(entry.options)
    if entry.kind == "keel":
        data = load_keel(entry.location)
    elif entry.kind == "synthetic":
        data = make_synthetic(entry.location, **options)
    else:
        data = _read_file(_find(entry.location, beside, data_dir), options)
        on_note(f"{entry.name}: the positives are {data.y.name} = {data.positive}.")
    for note in data.notes:
        on_note(f"{entry.name}: {note}")
    problem = Problem(data.X, data.y, sample_weight=data.weights, positive=data.positive)
    return Dataset(entry.name, entry.source, _fingerprint(problem), problem)


def _find(location: str, beside: Path, data_dir: Path | None) -> Path:
    paths = [resolve_path(folder, location) for folder in (beside, data_dir) if folder]
    for path in paths:
        if path.exists():
            return path
    where = (
        "neither beside the spec nor in --data-dir" if data_dir else "not beside the spec; pass --data-dir"
    )
    others = [other.name for path in paths for other in path.parent.glob("*")]
    nearest = difflib.get_close_matches(paths[0].name, others, n=1, cutoff=0.85)
    raise UnavailableError(f"{location} is {where}" + "".join(f" (or is it {name}?)" for name in nearest))


def _read_file(path: Path, options: dict[str, Any]) -> TrainingData:
    columns = {key: options.pop(key) for key in _COLUMN_KEYS if key in options}
    options |= {key: dict(options[key]) for key in ("types", "date_formats") if key in options}
    try:
        style = FileStyle(categories=options.pop("category", ()), **options)
        return load_training(path, style=style, **columns)
    except InputError as error:
        hint = ' (in a spec, such options are keys: { source = "table.csv", target = "fault" })'
        raise InputError(f"data {path.name}: {error}{hint * ('--' in str(error))}") from error


def _fingerprint(problem: Problem) -> str:
    """A hash of the table as read, so that neither the file's name nor the way it was saved counts."""
    columns = [[feature.name, feature.kind, list(feature.levels)] for feature in problem.features]
    labels = [problem.labels.target, problem.labels.negative, problem.labels.positive]
    digest = hashlib.sha256(json.dumps([columns, labels], default=str).encode())
    for column in (*problem.X.T, problem.y, problem.weights):
        # Equal values can differ in their bits: −0 and 0, and the many NaNs.
        digest.update(np.where(np.isnan(column), np.nan, column + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()[:32]
