"""The JSON record of a run, and the folder that holds them.

Every released version must stay readable, with a sample in tests/samples.
"""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from boxopt.errors import BoxoptError, InputError
from boxopt.experiments.schema import Run
from boxopt.runtime.files import PathLike, check_writable, write_text

FORMAT = "boxopt-run"
VERSION = 1
Record = dict[str, Any]


class DamagedRecordError(InputError):
    """A record that may be replaced by doing its run again. One from a newer boxopt is not damaged."""


def new_record(**fields: Any) -> Record:
    blank = dict.fromkeys(Run.__struct_fields__)
    return {"format": FORMAT, "version": VERSION, **blank, "outcome": "done", "notes": [], **fields}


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
    if version != VERSION:
        raise DamagedRecordError(f"the record {path} is damaged: its version is wrong")
    try:
        msgspec.convert(record, Run)
    except msgspec.ValidationError as error:
        raise DamagedRecordError(f"the record {path} is damaged: {error}") from error
    if record["key"] != path.stem:
        raise DamagedRecordError(f"the record {path} is a copy or was renamed: its key is not its name")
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

    def check_writable(self) -> None:
        """Raise `InputError` if the results could not be saved. This creates nothing."""
        nearest = next((path for path in (self._runs, *self._runs.parents) if path.exists()), self._runs)
        if not nearest.is_dir():
            raise InputError(f"cannot write to {self.folder}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write to {self.folder}: permission denied")
        for name in ("runs.csv", "report.md", "report.html") if self.folder.exists() else ():
            check_writable(self.folder / name)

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
