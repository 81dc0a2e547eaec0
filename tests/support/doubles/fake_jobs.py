"""Jobs that misbehave on demand, and ways to watch their processes."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

TIMEOUT = 120


@dataclass(frozen=True)
class Table:
    name: str = "table"
    fingerprint: str = "the same for all"
    cells: bytes = b""

    def __setstate__(self, state):
        self.__dict__.update(state)
        TABLES_LOADED.append(self.name)


TABLES_LOADED = []
KEPT = []


@dataclass(frozen=True)
class FakeJob:
    """`act` names the method that does the run. Those that leave marks leave them in `folder`."""

    key: str
    act: str = "succeed"
    folder: Path | None = None
    data: Table = Table()
    longest_seconds: float = TIMEOUT
    seconds_to_prepare: float = 0

    def prepare(self):
        time.sleep(self.seconds_to_prepare)

    def run(self):
        found = getattr(self, self.act)()
        return {"key": self.key, "reason": None, "data": self.data.name, "pid": os.getpid(), "found": found}

    def failure_record(self, reason):
        return {"key": self.key, "reason": reason}

    def succeed(self):
        return TABLES_LOADED

    def make_lock(self):
        """As Pyomo does."""
        KEPT.append(multiprocessing.Lock())

    def leave_mark(self):
        (self.folder / self.key).touch()

    def chatter(self):
        print("chatter", flush=True)
        os.write(2, b"chatter")
        subprocess.run(["echo", "chatter"], check=True)
        return sys.stdin.read()

    def tell_thread_limits(self):
        return [os.environ.get(name) for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")]

    def exit(self):
        os._exit(3)

    def exit_politely(self):
        sys.exit("no\nmore")

    def run_out_of_memory(self):
        self._make_leftovers()
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self):
        self._make_leftovers()
        ctypes.PyDLL(None).sleep(10 * TIMEOUT)  # PyDLL holds the GIL.

    def hang_once(self):
        if not (self.folder / self.key).exists():
            self.hang()

    def await_go(self):
        self.leave_mark()
        until((self.folder / "go").exists)

    def _make_leftovers(self):
        """Make a temporary file, and a grandchild in a session of its own, as a solver is."""
        stray = subprocess.Popen(["sleep", str(10 * TIMEOUT)], start_new_session=True)
        draft = self.folder / f"{self.key}.draft"
        draft.write_text(f"{os.getpid()}\n{os.getppid()}\n{stray.pid}\n{tempfile.mkstemp()[1]}")
        draft.replace(self.folder / self.key)


@dataclass
class Leftovers:
    child: int
    supervisor: int
    stray: int
    file: Path

    @classmethod
    def of(cls, job):
        until((job.folder / job.key).exists)
        *processes, file = (job.folder / job.key).read_text().splitlines()
        return cls(*map(int, processes), Path(file))

    def is_gone(self):
        return not (
            self.file.parent.exists() or any(map(is_running, (self.child, self.supervisor, self.stray)))
        )


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(condition):
    ends = time.monotonic() + TIMEOUT
    while not (found := condition()):
        assert time.monotonic() < ends, "timed out"
        time.sleep(0.02)
    return found
