"""The tables that a spec names: data sets, each identified by its content, and published figures."""

from __future__ import annotations

import difflib
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boxopt.errors import InputError, UnavailableError
from boxopt.experiments.builtin_data import load_keel, make_synthetic
from boxopt.experiments.spec import COLUMN_KEYS, DataEntry
from boxopt.features import Kind
from boxopt.labels import named_labels
from boxopt.problem import Problem
from boxopt.runtime.files import resolve_path
from boxopt.tables.opening import open_table
from boxopt.tables.store import AsideReader, Wanted
from boxopt.tables.table import FileStyle
from boxopt.tables.training import TrainingData, load_training

_TEXTS, _NUMBERS = ("data", "method"), ("auh", "sd")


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
        positive = " or ".join(map(str, named_labels(data.positive)))
        on_note(f"{entry.name}: the positives are {data.y.name} = {positive}.")
    for note in data.notes:
        on_note(f"{entry.name}: {note}")
    problem = Problem(data.X, data.y, sample_weight=data.weights, positive=data.positive)
    return Dataset(entry.name, entry.source, _fingerprint(problem), problem)


def data_file(entry: DataEntry, beside: Path, data_dir: Path | None) -> Path | None:
    """The file that an entry reads, if it reads one and that is here."""
    with suppress(UnavailableError):
        return None if entry.kind in ("keel", "synthetic") else _find(entry.location, beside, data_dir)
    return None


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
    columns = {key: options.pop(key) for key in COLUMN_KEYS if key in options}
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


def read_reference(path: Path) -> pd.DataFrame:
    with open_table(path, FileStyle(), _TEXTS + _NUMBERS) as table:
        kinds: dict[str, Kind] = {
            name: "category" if name in _TEXTS else "number" for name in _TEXTS + _NUMBERS
        }
        for name in kinds:
            table.position(name, "the report's reference")
        style = FileStyle(types=dict.fromkeys(_TEXTS, "text"), missing=())
        reader = AsideReader(table, style, {name: Wanted(name, kind) for name, kind in kinds.items()})
        if next(table.batches(), None) is None:
            raise InputError(f"the reference {path} has no rows")
        for batch in table.batches():
            reader.add(batch)
        cells = pd.DataFrame(reader.finish()).astype(dict.fromkeys(_TEXTS, object))
    figures = cells.fillna(dict.fromkeys(_TEXTS, "")).dropna(subset="auh").reset_index(drop=True)
    # As in a spec, a method's name may be in any case.
    figures["method"] = figures["method"].str.lower()
    if (figures[list(_TEXTS)] == "").any(axis=None):
        raise InputError(f"the reference {path} has an auh without its data or its method")
    if not figures["sd"].dropna().between(0, 1).all():
        raise InputError(f"the reference {path} has an sd that is not from 0 to 1")
    if not figures["auh"].between(0, 1).all():
        raise InputError(f"the reference {path} has an auh that is not from 0 to 1")
    if (repeated := figures.duplicated(list(_TEXTS))).any():
        data, method = figures.loc[repeated, list(_TEXTS)].iloc[0]
        raise InputError(f"the reference {path} has two rows for {method} on {data}")
    return figures
