"""The Dask worker's side: each of its threads borrows a performer for each run."""

import pickle
import threading
from collections import defaultdict

from boxopt.experiments.workers.contract import pickled
from boxopt.experiments.workers.performer import Performer, StoppedError

# An experiment that was killed says no goodbye, so an idle process ends by itself.
_IDLE_SECONDS = 5.0
_ENDING = ("closing", "closed", "failed")

# By experiment, so that none inherits the modules that another has loaded.
_idle: defaultdict[str, dict[Performer, threading.Timer]] = defaultdict(dict)
_lock = threading.Lock()


def perform(experiment: str, order: bytes, data: bytes) -> bytes | None:
    """The pickled outcome, or None if the run was called off or this worker is closing."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())

    def is_wanted() -> bool:
        # Dask cannot stop a task that has begun. It only marks it, when its client lets go or is gone.
        return task is not None and task.state != "cancelled" and worker.status.name not in _ENDING

    performer = _borrow(experiment)
    try:
        return pickled(performer.perform(pickle.loads(order), lambda: data, is_wanted))
    except StoppedError:
        return None
    finally:
        _give_back(experiment, performer)


def _borrow(experiment: str) -> Performer:
    with _lock:
        if not _idle[experiment]:
            return Performer()
        performer, timer = _idle[experiment].popitem()
    timer.cancel()
    return performer


def _give_back(experiment: str, performer: Performer) -> None:
    def retire() -> None:
        with _lock:
            if _idle[experiment].get(performer) is not timer:
                return
            del _idle[experiment][performer]
        performer.close()

    timer = threading.Timer(_IDLE_SECONDS, retire)
    timer.daemon = True
    with _lock:
        _idle[experiment][performer] = timer
    timer.start()
