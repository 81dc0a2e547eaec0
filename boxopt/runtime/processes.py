"""Child processes that leave nothing behind, and stopping on a signal without leaving any.

A solver and an experiment's run each get a `ChildProcess`, since only a process can be stopped at a deadline.
The pools of the standard library, loky and pebble do not serve: their workers outlive a parent that is
killed, and orphan the programs that they started. Nor does a watching thread, as native code may hold the GIL
for ever. So a small supervisor stands between the parent and the child, and cleans up when either dies.
"""

import ctypes
import importlib
import json
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, cast

# The child takes the parent's search path, and this very copy of boxopt whatever else is installed.
# It never loads the user's script again, so that needs no main guard.
_BOOTSTRAP = """
import json, sys
home, path, arguments = json.loads(sys.argv[1])
sys.path[:] = [home, *path]
from boxopt.runtime.processes import run_child
del sys.path[0]
run_child(*arguments)
"""
_POLL_SECONDS = 0.02
_CLEANUP_SECONDS = 10
# As in a shell, the supervisor exits with the child's code, or with this plus the signal that ended it.
_SIGNAL_OFFSET = 128
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Channel:
    """One end of a pair of pipes that carry pickled messages. `on_end` is called if the other end closes."""

    def __init__(
        self, incoming: IO[bytes], outgoing: IO[bytes], on_end: Callable[[], None] = lambda: None
    ) -> None:
        self._outgoing, self._on_end = outgoing, on_end
        self._inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sending = threading.RLock()
        self._reader = threading.Thread(target=self._read, args=[incoming], daemon=True)
        self._reader.start()

    def send(self, message: object) -> None:
        self._write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def receive(self, seconds: float | None = None) -> Any:
        """The next message. Raises `TimeoutError` after `seconds`, and `EOFError` if no more can come."""
        try:
            pickled = self._inbox.get(timeout=seconds)
        except queue.Empty:
            raise TimeoutError from None
        if pickled is None:
            self._inbox.put(None)
            raise EOFError
        return pickle.loads(pickled)

    def _write(self, pickled: bytes) -> None:
        # Pickled twice, so that the reading thread imports nothing, and a bad message spoils no other.
        with self._sending, suppress(OSError):
            pickle.dump(pickled, self._outgoing, pickle.HIGHEST_PROTOCOL)
            self._outgoing.flush()

    def _read(self, incoming: IO[bytes]) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError), incoming:
            while True:
                self._inbox.put(pickle.load(incoming))
        self._on_end()
        self._inbox.put(None)


class ChildProcess(Channel):
    """A process that calls ``main(channel)`` of a module, and has a temporary folder of its own.

    `defaults` are environment variables that the user's own override. What the child prints goes to standard
    error, or nowhere if it `is_quiet`. Raises `OSError` if it cannot start.
    """

    def __init__(self, module: str, defaults: Mapping[str, str], *, is_quiet: bool = False) -> None:
        self._folder, self._is_closed = "", False
        with suppress(OSError):  # With nowhere to write, a child that needs no file still works.
            self._folder = tempfile.mkdtemp(prefix="boxopt-")
        settings = [str(Path(__file__).parents[2]), _search_path(), [module, self._folder]]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, json.dumps(settings)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if is_quiet else None,
                env={**defaults, **os.environ, "TMPDIR": self._folder},
                # Ctrl-C then reaches only the parent.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except OSError:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        super().__init__(cast(IO[bytes], self._process.stdout), cast(IO[bytes], self._process.stdin))
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, daemon=True)
        self._writer.start()

    def send(self, message: object) -> None:
        """This never waits, even if the child hangs and its pipe is full."""
        self._outbox.put(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def memory(self) -> int:
        """The bytes that the process and all that it started hold now."""
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
        return 0

    def close(self) -> int:
        """End the process and all that it started. Return its exit code, or minus the signal that ended it.

        The messages that it sent can still be received.
        """
        if not self._is_closed:
            self._kill()
            self._is_closed = True
            self._outbox.put(None)
            for thread in (self._reader, self._writer):
                thread.join(1)
            shutil.rmtree(self._folder, ignore_errors=True)
        code = self._process.wait()
        return _SIGNAL_OFFSET - code if 0 < code - _SIGNAL_OFFSET < signal.NSIG else code

    def _kill(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            if not self._reader.is_alive():
                self._process.wait(1)  # It is ending by itself, and a signal would hide its exit code.
        if os.name == "posix":
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_CLEANUP_SECONDS)
            # For orphans that the supervisor could not adopt, as it can only on Linux.
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        else:
            kill_descendants(self._process.pid)
        self._process.kill()
        self._process.wait()

    def _write_all(self) -> None:
        with suppress(OSError), self._outgoing:
            while (pickled := self._outbox.get()) is not None:
                self._write(pickled)


def run_child(module: str, folder: str) -> None:
    """The program of a `ChildProcess`."""
    if os.name == "posix":
        _fork_under_supervisor(folder)
    # Python's handler would let a solve end early, and its result pass for that of a whole run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The pipes are for messages alone, so whatever a library prints goes to standard error.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def leave() -> NoReturn:
        kill_descendants(os.getpid())
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    channel = Channel(incoming, outgoing, on_end=leave)
    try:
        importlib.import_module(module).main(channel)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    leave()


def _fork_under_supervisor(folder: str) -> None:
    """Return in a new process, the child. This one cleans up when that or the parent dies, or on a signal."""
    parent, received = os.getppid(), list[int]()
    stop_signals = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    for number in stop_signals:
        signal.signal(number, lambda number, _: received.append(number))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Orphans are then adopted by this process, even those in sessions of their own.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if (child := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in stop_signals:
            signal.signal(number, signal.SIG_DFL)
        return

    importlib.import_module("psutil")  # Now, so that it does not delay a stop.
    code = -signal.SIGTERM.value
    while not received and os.getppid() == parent:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            break
        if not ended:
            time.sleep(_POLL_SECONDS)
    # Repeated until no child is left, since a process may start another just before it is killed.
    with suppress(ChildProcessError):
        while True:
            kill_descendants(os.getpid())
            os.wait()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(code if code >= 0 else _SIGNAL_OFFSET - code)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def kill_descendants(pid: int) -> None:
    """Kill all that a process has started."""
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def describe_exit(code: int) -> str:
    """How a process ended, for a message. A negative code is the signal that ended it."""
    if code >= 0:
        return f"its process ended with exit code {code}"
    hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    return f"its process was ended by signal {-code}{hint}"


def describe_error(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def _search_path() -> list[str]:
    """`sys.path` with the user's own folders last, so that their files cannot shadow a library."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own = {os.path.realpath("."), os.path.realpath(Path(script).parent if script else ".")}
    folders = [os.path.realpath(entry) for entry in sys.path if isinstance(entry, str)]
    return sorted(folders, key=own.__contains__)


_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class _Stopped(BaseException):
    """It is not an `Exception`, so that only clean-up code sees it."""


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """Unwind the block when asked to stop, and then end by that signal. A second one ends it at once.

    Ctrl-C leaves as `KeyboardInterrupt`, even if a library that was being imported made another error of it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    usual: dict[int, Any] = dict.fromkeys(_STOPS, signal.SIG_DFL) | {
        signal.SIGINT: signal.default_int_handler
    }
    # A signal that the caller ignores or handles, as under nohup, is left alone.
    taken = {number: handler for number, handler in usual.items() if signal.getsignal(number) == handler}

    def stop(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, taken[number])
        raise KeyboardInterrupt if number == signal.SIGINT else _Stopped

    try:
        for number in taken:
            signal.signal(number, stop)
        yield
    except Exception:
        if not received:
            raise
        raise KeyboardInterrupt from None
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)
        for number in set(received) - {signal.SIGINT}:
            signal.raise_signal(number)
