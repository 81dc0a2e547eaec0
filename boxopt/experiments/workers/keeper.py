"""A script that runs a command, and then leaves none of its processes or temporary files.

    python keeper.py PARENT FOLDER COMMAND...

It ends the command on SIGTERM, and when PARENT dies. A thread in the command's own process could not: native
code may hold the GIL for ever. It imports nothing of boxopt, so as to stay small. Its exit code is the
command's, or 128 plus the signal that ended that.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

SIGNALLED = 128
_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main(parent: int, folder: str, command: list[str]) -> int:
    stops: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stops.append(received))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Orphans then come to us, even those in sessions of their own, as solvers are.
    _ask_linux(_PR_SET_CHILD_SUBREAPER, 1)
    child = subprocess.Popen(
        command, process_group=0, preexec_fn=lambda: _ask_linux(_PR_SET_PDEATHSIG, signal.SIGKILL)
    )
    os.close(0)
    os.close(1)
    code = None
    while code is None and not stops and os.getppid() == parent:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child.pid:
            code = os.waitstatus_to_exitcode(status)
        elif not ended:
            time.sleep(_POLL_SECONDS)
    _end_descendants(child.pid)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    if code is None:
        code = -signal.SIGTERM
    return code if code >= 0 else SIGNALLED - code


def _ask_linux(option: int, value: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _end_descendants(group: int) -> None:
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    # Each death hands us the next generation, until there is no child to wait for.
    with suppress(ChildProcessError):
        while True:
            for child in _children():
                with suppress(OSError):
                    os.kill(child, signal.SIGKILL)
            os.wait()


def _children() -> list[int]:
    children = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = (entry / "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                children.append(int(entry.name))
    return children


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
