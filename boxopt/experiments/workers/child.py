"""The functions that a `WorkerProcess` calls in its child, which keeps the job and its data between calls."""

import multiprocessing
import os
import pickle
import signal
from typing import Any

from boxopt.errors import BoxoptError
from boxopt.experiments.workers.protocol import Job, Record, describe_error, with_data
from boxopt.experiments.workers.supervisor import fork_under_supervisor

_job: Job
_data: dict[int, Any] = {}


def initialize(parent: int) -> None:
    devnull = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(devnull, stream)
    if os.name == "posix":
        fork_under_supervisor(parent)
        # Under loky's start method, a lock that Pyomo makes would be reported as leaked when this is stopped.
        multiprocessing.set_start_method("fork", force=True)
    # Python's handler would let a solve end early, and its record pass for that of a whole run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def prepare(job: bytes, keys: list[int], data: bytes | None) -> str | None:
    """Load a job on the data set of the last key, and keep only those of `keys`. Return any failure."""
    global _job, _data
    try:
        _data = {key: _data[key] for key in keys if key in _data}
        if data is not None:
            _data[keys[-1]] = pickle.loads(data)
        _job = with_data(pickle.loads(job), _data[keys[-1]])
    except Exception as error:
        raise BoxoptError(f"a run cannot be loaded in its own process: {describe_error(error)}") from error
    try:
        _job.prepare()
    except BaseException as error:
        return describe_error(error)
    return None


def run() -> Record | str:
    """The record of the prepared job, or the reason why it has none."""
    try:
        return _job.run()
    except BaseException as error:
        return describe_error(error)
