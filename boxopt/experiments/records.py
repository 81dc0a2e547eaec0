"""The JSON record of a run, and the folder that holds them.

Every released version must stay readable, with a sample in tests/samples.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from boxopt.errors import BoxoptError, InputError
from boxopt.files import PathLike, write_text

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
    is_sound = isinstance(record["data"], dict) and isinstance(record["settings"], dict)
    if version != VERSION or not is_sound or record["outcome"] not in ("done", "failed", "skipped"):
        raise DamagedRecordError(f"the record {path} is damaged: its version, settings or outcome is wrong")
    return record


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
