"""Kernels as machine code: finding it, having it compiled, and calling it.

Installing boxopt compiles each kernel for that machine's processor. Any other processor, or a change to the
source, compiles it on first use, into the cache. Running a kernel needs llvmlite's loader, and not Numba.
"""

import ctypes
import hashlib
import os
import shutil
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
from llvmlite import binding as llvm
from numpy.typing import NDArray

from boxopt.errors import BoxoptError, InputError, checked_threads
from boxopt.runtime.files import atomic_write
from boxopt.runtime.processes import ChildProcess, describe_exit

INSTALLED = Path(__file__).parents[1] / "compiled"
ENTRY = "boxopt_entry"
_DIGEST_BYTES = 32
_POLL_SECONDS = 0.02
_SCALARS = {bool: "?", int: "q", float: "d"}
_loading = threading.RLock()


class Compiled:
    """A function that is compiled into the kernels that call it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


class Array(NamedTuple):
    dtype: np.dtype[Any]
    n_axes: int


def array_of(annotation: Any) -> Array | None:
    """The array that an annotation asks for, if any. It has one axis unless it is `Annotated` with more."""
    annotation, n_axes = get_args(annotation) if get_origin(annotation) is Annotated else (annotation, 1)
    if get_origin(annotation) not in (np.ndarray, NDArray):
        return None
    last = get_args(annotation)[-1]
    scalar = (get_args(last) or [last])[0]
    return Array(np.dtype(scalar), n_axes) if isinstance(scalar, type) else None


@cache
def fields_of(annotated: Any) -> dict[str, Any]:
    """The annotations of a function or of a named tuple."""
    return get_type_hints(annotated, include_extras=True)


class Kernel(Compiled):
    """A compiled function that Python calls. Its annotations are its one signature."""

    _entry: Callable[[bytes, Any], int] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._entry is None:
            load([self])
        assert self._entry is not None
        words: list[Any] = []
        self._arguments[1](arguments, words)
        result = ctypes.create_string_buffer(self._result.size)
        # ctypes releases the GIL.
        if self._entry(self._arguments[0].pack(*words), result):
            raise RuntimeError(f"{self.function.__name__} raised an exception")
        return self._result.unpack(result) or None

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: each for name, each in fields_of(self.function).items() if name != "return"}

    @property
    def results(self) -> tuple[Any, ...]:
        """A kernel returns nothing, or a tuple of numbers."""
        return get_args(fields_of(self.function)["return"])

    @cached_property
    def file_name(self) -> str:
        return f"{self.function.__name__.strip('_')}-{_checksum(self.function.__module__)}.bin"

    @cached_property
    def _arguments(self) -> tuple[struct.Struct, "_Packer"]:
        layout, pack = _record(self.function.__name__, self.parameters)
        return struct.Struct(layout), pack

    @cached_property
    def _result(self) -> struct.Struct:
        return struct.Struct("".join(_SCALARS[each] for each in self.results))

    def _link(self, code: bytes) -> None:
        # The engine owns the memory that the code is in.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)
        self._entry = signature(self._engine.get_function_address(ENTRY))


_Packer = Callable[[Any, list[Any]], None]


def _record(name: str, fields: dict[str, Any]) -> tuple[str, _Packer]:
    """How Numba lays out a tuple, as a format of `struct`, and a function that lists a tuple's values so."""
    layouts, packers = zip(*(_field(f"{name}.{key}", each) for key, each in fields.items()), strict=True)

    def pack(values: Any, words: list[Any]) -> None:
        for packer, value in zip(packers, values, strict=True):
            packer(value, words)

    return f"0q{''.join(layouts)}0q", pack


def _field(name: str, annotation: Any) -> tuple[str, _Packer]:
    if annotation in _SCALARS:
        return _SCALARS[annotation], lambda value, words: words.append(value)
    if get_origin(annotation) is Callable:
        # A function of ctypes, through which the kernel calls Python.
        return "P", lambda value, words: words.append(ctypes.cast(value, ctypes.c_void_p).value)
    if (array := array_of(annotation)) is None:
        return _record(name, fields_of(annotation))

    def pack(value: Any, words: list[Any]) -> None:
        # Machine code would read any other array as if it were this one.
        if (value.dtype, value.ndim) != array or not value.flags.c_contiguous:
            raise TypeError(f"{name} must be a contiguous {array}, not {Array(value.dtype, value.ndim)}")
        words += 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides

    return f"PPqqP{2 * array.n_axes}q", pack


def load(kernels: Sequence[Kernel], note: Callable[[str], None] = lambda _: None) -> None:
    """Make kernels ready to call, so that no time limit pays for that."""
    with _loading:
        for kernel, code in _machine_code([each for each in kernels if each._entry is None], note):
            kernel._link(code)


def install(kernels: Sequence[Kernel]) -> None:
    """Put the kernels' machine code into the package, in place of what is there."""
    found = _machine_code(kernels, lambda _: None)
    shutil.rmtree(INSTALLED, ignore_errors=True)
    for kernel, code in found:
        _save(INSTALLED / kernel.file_name, code)


def _machine_code(kernels: Sequence[Kernel], note: Callable[[str], None]) -> list[tuple[Kernel, bytes]]:
    """Each kernel's object file. Any that is neither installed nor cached is compiled, and cached."""
    folder = _cache_folder()
    found = {each: _read(INSTALLED / each.file_name) or _read(folder / each.file_name) for each in kernels}
    missing = [kernel for kernel, code in found.items() if not code]
    if missing:
        note("Compiling the search for this processor; the time limit starts after that.")
        found |= _compile(missing)
        try:
            for kernel in missing:
                _save(folder / kernel.file_name, found[kernel])
        except (OSError, InputError) as error:
            note(f"Every run will compile it, until NUMBA_CACHE_DIR names a writable folder: {error}")
    return list(found.items())


def _cache_folder() -> Path:
    chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(chosen or os.path.expanduser("~/.cache")) / "boxopt"  # noqa: PTH111


def _save(path: Path, code: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary:
        temporary.write_bytes(hashlib.sha256(code).digest() + code)


def _read(path: Path) -> bytes:
    """Empty if the file is absent or damaged."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    return b""


def _compile(kernels: Sequence[Kernel]) -> Iterator[tuple[Kernel, bytes]]:
    """Numba compiles one thing at a time, so each core gets a process. List the slowest kernels first."""
    waiting, busy = list(kernels), dict[ChildProcess, Kernel]()

    def give_work(child: ChildProcess) -> None:
        if waiting:
            busy[child] = kernel = waiting.pop(0)
            child.send((kernel.function.__module__, kernel.function.__name__))

    with ExitStack() as children:
        for _ in range(min(len(kernels), checked_threads(None))):
            child = ChildProcess("boxopt.runtime.compiler", {"OPENBLAS_NUM_THREADS": "1"})
            children.callback(child.close)
            give_work(child)
        while busy:
            for child in list(busy):
                try:
                    code = child.receive(_POLL_SECONDS)
                except TimeoutError:
                    continue
                except EOFError:
                    raise BoxoptError(f"cannot compile the search: {describe_exit(child.close())}") from None
                yield busy.pop(child), code
                give_work(child)


@cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system. The name then implies them.
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def target_machine() -> Any:
    """This processor, with the settings that Numba has for it."""
    triple, name, features = _processor()
    target = llvm.Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(name, features, 3, relocation, "jitdefault", jit=True)


@cache
def _checksum(module: str) -> str:
    """Of all that the machine code of a kernel in this module depends on.

    That is the processor, the compiler, the module, and each module of its package that it imports whole or
    takes a compiled function or a named tuple from, and so on. Numba freezes numbers, so they count too.
    """
    own = [Path(__file__).with_name(name) for name in ("machine_code.py", "compiler.py", "jit.py")]
    parts = [repr(_processor()).encode(), *(path.read_bytes() for path in own)]
    package, names = module.partition(".")[0], [module]
    for name in names:  # The list grows as imports are found.
        parts.append(Path(str(sys.modules[name].__file__)).read_bytes())
        for value in vars(sys.modules[name]).values():
            if isinstance(value, Number) or array_of(value):
                parts.append(repr(array_of(value) or value).encode())
            elif (source := _defining_module(value)).partition(".")[0] == package and source not in names:
                names.append(source)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:24]


def _defining_module(value: Any) -> str:
    """The name of the module that holds the code of a global, or "" if a kernel cannot use that code."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, Compiled):
        return value.function.__module__
    return value.__module__ if isinstance(value, type) and issubclass(value, tuple) else ""
