"""Starting a Python child process, reserving its pipes, and describing how it exited."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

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
