"""Loading a user's own formulation or solver from ``FILE.py:Name``."""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from boxopt.errors import BoxoptError, InputError
from boxopt.runtime.deadline import OutOfTimeError
from boxopt.runtime.files import resolve_path
from boxopt.runtime.processes import describe_error

_LOAD_LOCK = threading.RLock()
_CURRENT_FOLDER = Path()


def is_plugin(spec: str) -> bool:
    """Whether this text means a file, even if its name or its ``:Name`` is wrong."""
    return ":" in spec or spec.strip().lower().endswith(".py")


def plugin_files(*choices: object, folder: Path = _CURRENT_FOLDER) -> list[Path]:
    """The files named as ``FILE.py:Name`` among these arguments, each of which may be a list."""
    files = []
    for choice in choices:
        if isinstance(choice, str | os.PathLike):
            if is_plugin(spec := os.fspath(choice).strip()):
                files.append(resolve_path(folder, spec.rpartition(":")[0]))
        elif isinstance(choice, Collection):
            parts = choice.values() if isinstance(choice, Mapping) else choice
            files += plugin_files(*parts, folder=folder)
    return files


def read_plugin(spec: str, role: str, folder: Path = _CURRENT_FOLDER) -> bytes:
    """Read the file that ``FILE.py:Name`` names. `role`, such as "solver", is for error messages."""
    file, _, name = spec.rpartition(":")
    if not (file.lower().endswith(".py") and name.isidentifier()):
        raise InputError(f"a {role} from a file is written FILE.py:Name, not {spec!r}")
    try:
        return resolve_path(folder, file).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the {role} file {file}: {error.strerror}") from error


def check_syntax(spec: str, role: str, source: bytes) -> None:
    """What can be checked of a file without running it."""
    path = Path(spec.rpartition(":")[0])
    with _as_input_error(f"cannot load the {role} {spec}", path):
        compile(source, str(path), "exec", dont_inherit=True)


def load_plugin(
    spec: str,
    role: str,
    *,
    folder: Path = _CURRENT_FOLDER,
    source: bytes | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> object:
    """Load the object that ``FILE.py:Name`` names, or an instance if it is a class.

    If `source` is given, it is run in place of the file. `arguments` are for the class.
    """
    source = read_plugin(spec, role, folder) if source is None else source
    file, _, name = spec.rpartition(":")
    path = resolve_path(folder, file).absolute()
    with _as_input_error(f"cannot load the {role} {spec}", path):
        module = _load_module(path, source)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if inspect.getmodule(value) is module]
        defined = [key for key in own if not key.startswith("_")]
        choice = f"; it defines {', '.join(defined)}" if defined else ""
        raise InputError(f"{file} has no {role} named {name}{choice}")
    plugin = getattr(module, name)
    with _as_input_error(f"cannot make the {role} {name}() of {file}", path):
        return plugin(**arguments or {}) if isinstance(plugin, type) or arguments else plugin


def _load_module(path: Path, source: bytes) -> ModuleType:
    """Run each version of a file once, under a module name that cannot shadow a library."""
    import cloudpickle

    name = "_boxopt_plugin_" + hashlib.sha256(bytes(path) + b"\0" + source).hexdigest()[:16]
    with _LOAD_LOCK:
        if name not in sys.modules:
            # Dataclasses look their module up while it is still running.
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
            # A worker process cannot import this module, so it must be sent by value.
            cloudpickle.register_pickle_by_value(module)
        return sys.modules[name]


@contextmanager
def reporting_errors(what: str) -> Iterator[None]:
    """Turn an error in a user's code into one line that says where it arose."""
    try:
        yield
    except (BoxoptError, OutOfTimeError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if "site-packages" not in Path(frame.filename).parts] or frames
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}"
        raise BoxoptError(f"{what} failed ({place}): {describe_error(error)}") from error


@contextmanager
def _as_input_error(failure: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == str(path)]
        cause = str(error)
        if isinstance(error, SyntaxError) and error.filename == str(path):
            lines, cause = [error.lineno], error.msg
        place = f" ({path.name}, line {lines[-1]})" if lines else ""
        raise InputError(" ".join(f"{failure}{place}: {type(error).__name__}: {cause}".split())) from error
