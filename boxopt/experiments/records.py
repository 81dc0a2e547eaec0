"""The JSON record of a run, and the folder that holds them.

Every released version must stay readable, with a sample in tests/samples.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from boxopt.errors import BoxoptError, InputError
from boxopt.runtime.files import PathLike, check_writable, write_text

FORMAT = "boxopt-run"
VERSION = 1
Record = dict[str, Any]

_BLANK: Record = {
    "format": FORMAT,
    "version": VERSION,
    **dict.fromkeys(("key", "data", "settings", "files")),
    "outcome": "done",
    **dict.fromkeys(("reason", "seconds", "loss", "objective", "max_boxes", "n_boxes", "n_conditions")),
    **dict.fromkeys(("meets_requirements", "training", "test", "model", "solve")),
    **dict.fromkeys(("notes", "environment", "finished")),
}


_NUMBER, _WHOLE, _NUMBER_OR_WORD = "number", "whole", "number or word"
_COUNTS = {
    **dict.fromkeys(("true_positives", "false_positives", "false_negatives", "true_negatives"), _NUMBER),
    **dict.fromkeys(("recall?", "precision?", "balanced_accuracy?"), _NUMBER),
}
# What the reports read. A name that ends in ? may be null or, if it is a setting, absent.
_SHAPE: Mapping[str, Any] = {
    "data": {
        **dict.fromkeys(("name", "source", "fingerprint"), str),
        **dict.fromkeys(("rows", "features", "positives"), _WHOLE),
    },
    "settings": {
        "method": str,
        "time_limit": _NUMBER,
        "options?": dict,
        **dict.fromkeys(("solver?", "formulation?", "warm_start?"), str),
        **dict.fromkeys(("boxes?", "negative_weight", "condition_cost?"), _NUMBER_OR_WORD),
        **dict.fromkeys(("box_cost?", "min_recall?", "min_precision?", "max_false_alarms?", "gap?"), _NUMBER),
        **dict.fromkeys(("seed", "threads?", "max_conditions?"), _WHOLE),
        **dict.fromkeys(("inner_folds?", "folds?", "fold?", "split_seed?"), _WHOLE),
    },
    **dict.fromkeys(("seconds?", "loss?", "objective?"), _NUMBER),
    **dict.fromkeys(("max_boxes?", "n_boxes?", "n_conditions?"), _WHOLE),
    **dict.fromkeys(("training?", "test?"), _COUNTS),
    "reason?": str,
    "meets_requirements?": bool,
    "model?": dict,
    "solve?": {
        "status": str,
        "custom_objective": bool,
        **dict.fromkeys(
            ("seconds", "tolerance", "solver_seconds?", "loss_bound?", "bound?", "gap?"), _NUMBER
        ),
        "solver_report": {
            **dict.fromkeys(("version?", "stopped_by?", "start?"), str),
            **dict.fromkeys(("nodes?", "variables?", "constraints?", "nonzeros?"), _WHOLE),
        },
        **{start: {"loss?": _NUMBER} for start in ("fast_boxes?", "polished?")},
        "trajectory": [{"seconds": _NUMBER, "stage": str, "loss?": _NUMBER, "loss_bound?": _NUMBER}],
    },
    "notes": [str],
    "environment?": {
        **dict.fromkeys(("processor", "system"), str),
        **dict.fromkeys(("cores", "memory_gib?"), _NUMBER),
        "versions": dict,
    },
}
_OUTCOMES: Mapping[str, Any] = {
    "done": {"seconds": _NUMBER},
    "failed": {"reason": str},
    "skipped": {"reason": str},
}


class DamagedRecordError(InputError):
    """The run can be done again, unlike one whose record is merely newer than this boxopt."""


def new_record(**fields: Any) -> Record:
    return _BLANK | {"notes": []} | fields


def to_json(record: Mapping[str, Any]) -> str:
    return json.dumps(record, allow_nan=False, default=np.generic.item)


def read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the record {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise DamagedRecordError(f"the record {path} is damaged: it is not JSON ({error})") from error
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise DamagedRecordError(f"{path} is not a boxopt run record")
    version = record.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than this boxopt reads ({VERSION}); upgrade boxopt"
        )
    if lacking := [name for name in _BLANK if name not in record]:
        raise DamagedRecordError(f"the record {path} is damaged: it lacks {lacking[0]!r}")
    if version != VERSION or record["outcome"] not in tuple(_OUTCOMES):
        raise DamagedRecordError(f"the record {path} is damaged: its version or outcome is wrong")
    if record["key"] != path.stem:
        raise DamagedRecordError(f"the record {path} is a copy or was renamed: its key is not its name")
    if flaw := next(_flaws(record, {**_SHAPE, **_OUTCOMES[record["outcome"]]}, ""), None):
        raise DamagedRecordError(f"the record {path} is damaged: its {flaw.lstrip('.')} is wrong")
    return record


def _flaws(value: Any, shape: Any, place: str) -> Iterator[str]:
    """The places at which the value lacks this shape."""
    if isinstance(shape, dict) and isinstance(value, dict):
        for name, inner in shape.items():
            key = name.removesuffix("?")
            may_be_null = key != name and (key in value or place == ".settings")
            if value.get(key) is not None or not may_be_null:
                yield from _flaws(value.get(key), inner, f"{place}.{key}")
    elif isinstance(shape, list) and isinstance(value, list):
        for each in value:
            yield from _flaws(each, shape[0], place)
    elif not _is_a(value, shape):
        yield place


def _is_a(value: Any, kind: Any) -> bool:
    if kind not in (_NUMBER, _WHOLE, _NUMBER_OR_WORD):
        return type(value) is kind
    if type(value) not in (int, float):
        return kind == _NUMBER_OR_WORD and isinstance(value, str)
    return abs(value) < 2**63 and value % 1 == 0 if kind == _WHOLE else abs(value) <= sys.float_info.max


class Store:
    """An experiment's folder, which has one file for each run in ``runs``."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._runs = self.folder / "runs"

    def read(self, key: str) -> Record | None:
        path = self._runs / f"{key}.json"
        return read_record(path) if path.exists() else None

    def read_all(self) -> list[Record]:
        if not self._runs.is_dir():
            raise InputError(f"{self.folder} holds no experiment: it has no folder named runs")
        return [read_record(path) for path in sorted(self._runs.glob("[!.]*.json"))]

    def write(self, record: Record) -> None:
        write_text(self._runs / f"{record['key']}.json", to_json(record) + "\n")

    def check_writable(self) -> None:
        """Before any run, and without making anything."""
        nearest = next((path for path in (self._runs, *self._runs.parents) if path.exists()), self._runs)
        if not nearest.is_dir():
            raise InputError(f"cannot write to {self.folder}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write to {self.folder}: permission denied")
        for name in ("runs.csv", "report.md", "report.html") if self.folder.exists() else ():
            check_writable(self.folder / name)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second experiment out, which would do the same runs. The claim ends with this process."""
        try:
            self._runs.mkdir(parents=True, exist_ok=True)
            lock = (self._runs / ".lock").open("ab")
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from error
        with lock:
            if _is_held_elsewhere(lock.fileno()):
                raise BoxoptError(f"another experiment is running in {self.folder}; wait, or choose --out")
            for half_written in self._runs.glob(".boxopt-*"):
                half_written.unlink(missing_ok=True)
            yield


def _is_held_elsewhere(descriptor: int) -> bool:
    if os.name != "posix":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some network disks have no locks at all, which is no reason to refuse them.
        return isinstance(error, BlockingIOError)
    return False
