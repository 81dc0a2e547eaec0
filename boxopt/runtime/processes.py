"""Child processes: starting them, and stopping on a signal without leaving any behind."""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

# The child takes the parent's search path, and this very copy of boxopt whatever else is installed.
_BOOTSTRAP = """
import importlib, json, sys
home, path, module, arguments = json.loads(sys.argv[1])
sys.path[:] = [home, *path]
import boxopt
del sys.path[0]
importlib.import_module(module).main(*arguments)
"""


def python_command(module: str, *arguments: str | int) -> list[str]:
    """The command that calls `main(*arguments)` of `module`, and never loads the user's script again."""
    settings = [str(Path(__file__).parents[2]), _search_path(), module, arguments]
    return [sys.executable, "-P", "-c", _BOOTSTRAP, json.dumps(settings)]


def reserve_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """In the child: take the pipes for messages, and send whatever a library prints to standard error."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def kill_descendants(pid: int) -> None:
    """Kill all that a process has started. This stands in for a process group, which Windows cannot kill."""
    import psutil

    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def describe_exit(code: int | None) -> str:
    """How a process ended, for a message. A negative code is the signal that ended it."""
    if code is None or code >= 0:
        return f"its process ended with exit code {code}"
    hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
    return f"its process was ended by signal {-code}{hint}"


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
