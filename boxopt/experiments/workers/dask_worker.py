"""The task that a Dask worker runs. Each of its threads keeps a `WorkerProcess` between runs."""

import pickle
import threading
from concurrent.futures import CancelledError

from boxopt.experiments.workers.process import WorkerProcess
from boxopt.experiments.workers.protocol import pickled

# A client that is killed cannot say that it has finished, so an idle process is stopped after this long.
_IDLE_SECONDS = 5.0


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.process = WorkerProcess()
        self.experiment = ""
        self.idle_timer: threading.Timer | None = None


_state = _ThreadState()


def run_task(experiment: str, task: bytes, data: bytes) -> bytes:
    """The pickled record, or the pickled reason why there is none."""
    from distributed import Reschedule, Status, get_worker

    worker = get_worker()
    scheduled = worker.state.tasks.get(worker.get_current_task())

    def is_cancelled() -> bool:
        # Dask cannot stop a task that has begun. It only marks it, when its client lets go or is gone.
        is_closing = worker.status in (Status.closing, Status.closed, Status.failed)
        return is_closing or scheduled is None or scheduled.state == "cancelled"

    if _state.idle_timer is not None:
        _state.idle_timer.cancel()
        _state.idle_timer.join()
    if _state.experiment != experiment:
        # No experiment may inherit the modules or the data that another has loaded.
        _state.process.stop()
        _state.experiment = experiment
    try:
        return pickled(_state.process.run(pickle.loads(task), lambda: data, is_cancelled))
    except CancelledError:
        raise Reschedule from None
    finally:
        _state.idle_timer = threading.Timer(_IDLE_SECONDS, _state.process.stop)
        _state.idle_timer.daemon = True
        _state.idle_timer.start()
