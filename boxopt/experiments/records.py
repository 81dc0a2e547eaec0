"""The JSON record of a run, the folder that holds records, and the table that has a row for each.

msgspec checks the parts that reports read against the `Struct`s here; other keys are allowed. Their fields,
in order, are also the columns of ``runs.csv``, and one with a default may be absent.

Every released version must stay readable, with a sample in tests/samples.
"""

from __future__ import annotations

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from msgspec import Meta, Struct, structs

from boxopt.errors import BoxoptError, InputError
from boxopt.experiments.statistics import time_to_best, time_to_first
from boxopt.runtime.files import PathLike, check_outputs, write_text

Number = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Whole = Annotated[float, Meta(gt=-(2.0**63), lt=2.0**63, multiple_of=1)]

FORMAT = "boxopt-run"
VERSION = 1
Record = dict[str, Any]
_DTYPES = {Whole | None: "Int64", Number | None: "float64", bool | None: "boolean"}
_OMITTED = ("files", "model", "message", "trajectory", "notes", "environment", "finished")
_PREFIXED = ("training", "test", "fast_boxes", "polished")
_RENAMED = {
    ("data", "name"): "data",
    ("settings", "gap"): "gap_limit",
    ("solve", "solver"): "solver_used",
    ("solve", "formulation"): "formulation_used",
    ("solve", "seconds"): "solve_seconds",
    ("solver_report", "version"): "solver_version",
}


class _Header(Struct):
    format: Literal["boxopt-run"]
    version: Annotated[int, Meta(ge=1)]


class Data(Struct):
    name: str
    source: str
    fingerprint: str
    rows: Whole
    features: Whole
    positives: Whole


class Settings(Struct, kw_only=True):
    method: str
    boxes: Number | str | None = None
    negative_weight: Number | str
    box_cost: Number | None = None
    condition_cost: Number | str | None = None
    condition_types: str | None = None
    min_recall: Number | None = None
    min_precision: Number | None = None
    max_false_alarms: Number | None = None
    max_conditions: Whole | None = None
    max_flagged: Number | None = None
    solver: str | None = None
    formulation: str | None = None
    arguments: dict[str, Any] | None = None
    extend: str | None = None
    warm_start: str | None = None
    options: dict[str, Any] | None = None
    gap: Number | None = None
    time_limit: Number
    threads: Whole | None = None
    seed: Whole
    inner_folds: Whole | None = None
    folds: Whole | None = None
    fold: Whole | None = None
    split_seed: Whole | None = None


class Counts(Struct):
    true_positives: Number
    false_positives: Number
    false_negatives: Number
    true_negatives: Number
    recall: Number | None
    precision: Number | None
    balanced_accuracy: Number | None


class SolverReport(Struct):
    version: str | None
    stopped_by: str | None
    start: str | None
    nodes: Whole | None
    variables: Whole | None
    constraints: Whole | None
    nonzeros: Whole | None
    message: str | None = None
    lp_bound: Number | None = None
    root_bound: Number | None = None


class Start(Struct):
    loss: Number | None


class Point(Struct):
    seconds: Number
    stage: str
    loss: Number | None
    loss_bound: Number | None


class Solve(Struct):
    status: str
    loss_bound: Number | None
    bound: Number | None
    gap: Number | None
    tolerance: Number
    custom_objective: bool
    solver: str | None
    seconds: Number
    solver_seconds: Number | None
    solver_report: SolverReport
    fast_boxes: Start | None
    polished: Start | None
    trajectory: list[Point]
    formulation: str | None = None
    constrained: bool | None = None


class Environment(Struct):
    processor: str
    system: str
    cores: Number
    memory_gib: Number | None
    versions: dict[str, Any]


class Run(Struct):
    key: str
    data: Data
    settings: Settings
    files: Any
    outcome: Literal["done", "failed", "skipped"]
    reason: str | None
    seconds: Number | None
    loss: Number | None
    objective: Number | None
    max_boxes: Whole | None
    n_boxes: Whole | None
    n_conditions: Whole | None
    meets_requirements: bool | None
    training: Counts | None
    test: Counts | None
    model: dict[str, Any] | None
    solve: Solve | None
    notes: list[str]
    environment: Environment | None
    finished: Any

    def __post_init__(self) -> None:
        required = "seconds" if self.outcome == "done" else "reason"
        if getattr(self, required) is None:
            raise ValueError(f"its outcome is {self.outcome}, but it gives no {required}")


class DamagedRecordError(InputError):
    """A record that may be replaced by doing its run again. One from a newer boxopt is not damaged."""


def new_record(**fields: Any) -> Record:
    blank = dict.fromkeys(Run.__struct_fields__)
    return {"format": FORMAT, "version": VERSION, **blank, "outcome": "done", "notes": [], **fields}


def to_json(record: Mapping[str, Any]) -> str:
    return json.dumps(record, allow_nan=False, default=np.generic.item)


class Store:
    """An experiment's folder, which has one file for each run in ``runs``."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._runs = self.folder / "runs"

    def keys(self) -> set[str]:
        return {path.stem for path in self._runs.glob("[!.]*.json")}

    def read(self, key: str) -> Record:
        path = self._runs / f"{key}.json"
        try:
            record = json.loads(path.read_bytes())
            header = msgspec.convert(record, _Header)
            if header.version <= VERSION and msgspec.convert(record, Run).key != key:
                raise ValueError("it is a copy or was renamed, as its key is not its name")
        except OSError as error:
            raise InputError(f"cannot read the record {path}: {error.strerror}") from error
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise DamagedRecordError(f"the record {path} is damaged: {error}") from error
        if header.version > VERSION:
            newer = f"format version {header.version}, newer than this boxopt reads ({VERSION})"
            raise InputError(f"{path} has {newer}; upgrade boxopt")
        return record

    def write(self, record: Record) -> None:
        write_text(self._runs / f"{record['key']}.json", to_json(record) + "\n")

    def check_writable(self, inputs: Sequence[Path]) -> None:
        """Raise `InputError` if the results could not be saved, or would replace an input."""
        nearest = next((path for path in (self._runs, *self._runs.parents) if path.exists()), self._runs)
        if not nearest.is_dir():
            raise InputError(f"cannot write to {self.folder}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write to {self.folder}: permission denied")
        for pattern in ("runs.csv", "report.md", "report.html", "tables.tex", "report-*.png"):
            for path in self.folder.glob(pattern):
                check_outputs({"the experiment's": path}, inputs)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out a second experiment, which would do the same runs. The lock ends with this process."""
        with ExitStack() as stack:
            try:
                self._runs.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._runs / ".lock", timeout=0))
            except Timeout as error:
                advice = "wait, or choose --out"
                raise BoxoptError(f"another experiment is running in {self.folder}; {advice}") from error
            except OSError as error:
                # Some network disks have no locks at all, which is no reason to refuse them.
                if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                    raise InputError(f"cannot write to {self.folder}: {error.strerror}") from error
            for half_written in self._runs.glob(".boxopt-*"):
                half_written.unlink(missing_ok=True)
            yield


def runs_frame(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The columns and their types are the same whatever the records hold; what a run lacks is missing."""
    records = list(records)
    solves = [record.get("solve") for record in records]
    first = [solve and time_to_first(solve["trajectory"]) for solve in solves]
    best = [solve and time_to_best(solve["trajectory"], solve["tolerance"]) for solve in solves]
    columns = [
        *_columns(Run, "", records),
        ("time_to_first", "float64", first),
        ("time_to_best", "float64", best),
        ("notes", "object", [" ".join(record.get("notes") or ()) or None for record in records]),
        ("finished", "object", [record.get("finished") for record in records]),
    ]
    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, dtype, values in columns})


def _columns(struct: type[Struct], parent: str, parts: list[Any]) -> Iterator[tuple[str, str, list[Any]]]:
    """The name, dtype and values of each field of `struct`, which describes each of `parts`."""
    for field in structs.fields(struct):
        if field.name in _OMITTED:
            continue
        values = [(part or {}).get(field.name) for part in parts]
        optional = field.type | None
        if isinstance(inner := get_args(optional)[0], type(Struct)):
            yield from _columns(inner, field.name, values)
            continue
        if field.name in ("options", "arguments"):
            values = [json.dumps(each, sort_keys=True) if each else None for each in values]
        name = f"{parent}_{field.name}" if parent in _PREFIXED else field.name
        yield _RENAMED.get((parent, field.name), name), _DTYPES.get(optional, "object"), values
