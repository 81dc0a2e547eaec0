"""A small process above each worker, which leaves none of the worker's processes or temporary files behind.

Neither loky nor pebble can do this: their workers outlive a parent that is killed, and a crashed worker's
solver is orphaned. Nor can a thread in the worker, since native code may hold the GIL for ever.
"""

import ctypes
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress

import psutil

SIGNAL_OFFSET = 128
"""As in a shell, the supervisor exits with the worker's code, or with this plus the signal that ended it."""

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def fork_under_supervisor(parent: int) -> None:
    """Return in a new process, the worker. This one cleans up when it or `parent` dies, or on SIGTERM."""
    os.setsid()  # Ctrl-C then reaches only the parent.
    received: list[int] = []
    stop_signals = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    for number in stop_signals:
        signal.signal(number, lambda number, _: received.append(number))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Orphans are then adopted by this process, even those in sessions of their own, as solvers are.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    folder = ""
    with suppress(OSError):  # With nowhere to write, a run that needs no file still works.
        folder = tempfile.tempdir = os.environ["TMPDIR"] = tempfile.mkdtemp(prefix="boxopt-")
    if (worker := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setpgid(0, 0)
        for number in stop_signals:
            signal.signal(number, signal.SIG_DFL)
        return

    code = -signal.SIGTERM.value
    while not received and os.getppid() == parent:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == worker:
            code = os.waitstatus_to_exitcode(status)
            break
        if not ended:
            time.sleep(_POLL_SECONDS)
    _kill_descendants()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(code if code >= 0 else SIGNAL_OFFSET - code)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _kill_descendants() -> None:
    # Repeated until no child is left, since a process may start another just before it is killed.
    with suppress(ChildProcessError):
        while True:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            os.wait()
