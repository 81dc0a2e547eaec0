"""Loading a user's own formulation or solver from ``FILE.py:Name``."""

from __future__ import annotations

import hashlib
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from boxopt.errors import InputError
from boxopt.runtime.files import resolve_path

_LOADING = threading.RLock()
_HERE = Path()


def is_plugin(spec: str) -> bool:
    """Whether this text means a file, even if its name or its ``:Name`` is wrong."""
    return ":" in spec or spec.strip().lower().endswith(".py")


def read_plugin(spec: str, what: str, folder: Path = _HERE) -> bytes:
    """The text of the file that ``FILE.py:Name`` names. `what` is its role."""
    file, _, name = spec.rpartition(":")
    if not (file.lower().endswith(".py") and name.isidentifier()):
        raise InputError(f"a {what} from a file is written FILE.py:Name, not {spec!r}")
    try:
        return resolve_path(folder, file).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the {what} file {file}: {error.strerror}") from error


def load_plugin(spec: str, what: str, *, folder: Path = _HERE, source: bytes | None = None) -> object:
    """The object that ``FILE.py:Name`` names, or an instance if it is a class. `source` replaces the file."""
    source = read_plugin(spec, what, folder) if source is None else source
    file, _, name = spec.rpartition(":")
    path = resolve_path(folder, file).absolute()
    with _explaining(f"cannot load the {what} {spec}", path):
        module = _module(path, source)
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == module.__name__ and not key.startswith("_")
        ]
        choice = f"; it defines {', '.join(own)}" if own else ""
        raise InputError(f"{file} has no {what} named {name}{choice}")
    plugin = getattr(module, name)
    with _explaining(f"cannot make the {what} {name}() of {file}", path):
        return plugin() if isinstance(plugin, type) else plugin


def _module(path: Path, source: bytes) -> ModuleType:
    """Each version of a file runs once, under a name that can shadow no library."""
    import cloudpickle

    name = "_boxopt_plugin_" + hashlib.sha256(bytes(path) + b"\0" + source).hexdigest()[:16]
    with _LOADING:
        if name not in sys.modules:
            # Dataclasses look their module up while it is still running.
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
            # No other process could import it.
            cloudpickle.register_pickle_by_value(module)
        return sys.modules[name]


@contextmanager
def _explaining(failure: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(path)]
        cause = str(error)
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines, cause = [error.lineno], error.msg
        place = f" ({path.name}, line {lines[-1]})" if lines else ""
        raise InputError(" ".join(f"{failure}{place}: {type(error).__name__}: {cause}".split())) from error
