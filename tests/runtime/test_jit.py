"""Each use of Numba's internals on its own, so that a new Numba which breaks one is told apart.

boxopt.runtime.jit is imported inside the tests, because importing it may be what breaks.
"""

import ast
import importlib
import re
import shutil
import subprocess
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

import boxopt
from boxopt.runtime.deadline import Deadline

PACKAGE = Path(boxopt.__file__).parent
JIT = PACKAGE / "runtime" / "jit.py"
WORDS = np.random.default_rng(0).integers(0, 2**64, 24, dtype=np.uint64)


class Pair(NamedTuple):
    values: np.ndarray
    factor: float


@contextmanager
def relying_on(internal):
    """Give the jit package, and turn any failure into one that says what to mend."""
    try:
        try:
            jit = importlib.import_module("boxopt.runtime.jit")
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if Path(frame.filename) == JIT][-1]
            internal = f"`{last.line}`"
            raise
        yield jit
    except Exception as error:
        message = f"Numba {numba.__version__} broke our use of {internal}. Mend boxopt/runtime/jit.py."
        raise AssertionError(message) from error


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.slow
def test_no_other_module_imports_numba():
    importers = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if getattr(node, "module", None) else [each.name for each in node.names]
                if {name.partition(".")[0] for name in names} & {"numba", "llvmlite"}:
                    importers.add(path)
    assert importers == {JIT}


def test_a_failure_names_the_internal_the_version_and_the_file():
    expected = f"Numba {numba.__version__} broke our use of a hook. Mend boxopt/runtime/jit.py."
    with pytest.raises(AssertionError, match=re.escape(expected)), relying_on("a hook"):
        raise TypeError


def test_kernels_have_no_reference_counting():
    with relying_on("the option _nrt=False") as jit:

        @jit.kernel
        def tail(values):
            rest = values[1:]
            return rest[0]

        assert tail(np.array([1.0, 2.0])) == 2
        assert not tail.overloads[tail.signatures[0]].target_context.enable_nrt


def test_no_needless_wrapper_is_compiled():
    with relying_on("the options no_cpython_wrapper and no_cfunc_wrapper") as jit:
        double = jit.subroutine(lambda x: 2 * x)
        outer = jit.kernel(lambda x: x + 1)
        for compiled, wrappers in ((double, set()), (outer, {"cpython"})):
            compiled.compile((numba.int64,))
            names = [each.name for each in compiled.overloads[numba.int64,].library.get_defined_functions()]
            assert set(re.findall("cpython|cfunc", " ".join(names))) == wrappers


def test_an_inlined_function_is_not_compiled_on_its_own():
    with relying_on('the option inline="always"') as jit:
        double = jit.inlined(lambda x: 2 * x)
        assert jit.kernel(lambda x: double(x) + 1)(3) == 7
        assert double.signatures == []


def test_as_int_gives_a_subroutine_one_signature():
    with relying_on("np.int64 to erase a literal's type") as jit:
        double = jit.subroutine(lambda x: 2 * x)
        assert jit.kernel(lambda x: double(jit.as_int(x)) + double(jit.as_int(1)))(np.int32(3)) == 8
        assert len(double.signatures) == 1


def test_compiling_is_announced_once_and_running_is_not():
    with relying_on('the listener for the event "numba:compile"') as jit:
        calls, double = [], jit.subroutine(lambda x: 2 * x)
        outer = jit.kernel(lambda x: double(x))
        for attempt in ("compiled", "run"):
            with jit.on_first_compile(lambda attempt=attempt: calls.append(attempt)):
                outer(1)
        assert calls == ["compiled"]


def test_has_cache_tells_cached_functions_from_others():
    with relying_on("Dispatcher.stats.cache_path") as jit:
        assert jit.has_cache(jit.kernel(lambda: 1))
        assert not jit.has_cache(jit.subroutine(lambda: 1))


def test_a_kernel_compiles_with_nowhere_to_cache(monkeypatch):
    with relying_on("the RuntimeError from cache=True when no folder is writable") as jit:

        def refuse(_):
            raise PermissionError

        monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
        compiled = jit.kernel(lambda: 1)
        assert compiled() == 1
        assert not jit.has_cache(compiled)


@pytest.mark.parametrize(("pattern", "kept"), [("*.nbi", 0), ("*.nbi", 40), ("*.nbc", 40)])
def test_a_truncated_cache_file_is_compiled_again(tmp_path, pattern, kept):
    with relying_on("Cache.flush") as jit:

        def run():
            compiled = jit.kernel(lambda: 7)
            return compiled(), sum(compiled.stats.cache_hits.values())

        assert run() == (7, 0)
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:kept])
        assert [run(), run()] == [(7, 0), (7, 1)]


SOURCES = {
    "entry.py": "from boxopt.runtime.jit import kernel\nfrom sample.near import near\n"
    "@kernel\ndef run():\n    return near()\n",
    "near.py": "from boxopt.runtime.jit import subroutine\nfrom sample.folder import far\n"
    "from sample.constants import OFFSET\n@subroutine\ndef near():\n    return far.far() + OFFSET\n",
    "folder/far.py": "from boxopt.runtime.jit import subroutine\n@subroutine\ndef far():\n    return 1\n",
    "constants.py": "OFFSET = 10\n",
    "unrelated.py": "VALUE = 1\n",
    "__init__.py": "",
    "folder/__init__.py": "",
}


@pytest.mark.parametrize(
    ("changed", "old", "new", "value", "cache_hits"),
    [
        ("sample/unrelated.py", "1", "2", 11, 1),
        ("sample/near.py", "+ OFFSET", "- OFFSET", -9, 0),
        ("sample/folder/far.py", "return 1", "return 2", 12, 0),
        ("sample/constants.py", "10", "20", 21, 0),
        ("jit.py", "BLOCK_WORDS = 8", "BLOCK_WORDS = 4", 11, 0),
    ],
)
def test_the_cache_is_used_until_something_compiled_in_changes(
    changed, old, new, value, cache_hits, tmp_path, monkeypatch
):
    for name, text in SOURCES.items():
        (tmp_path / "sample" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sample" / name).write_text(text)
    shutil.copy(JIT, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_and_run():
        try:
            run = importlib.import_module("sample.entry").run
            return run(), sum(run.stats.cache_hits.values())
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
                del sys.modules[name]

    with relying_on("cache files named after __qualname__") as jit:
        monkeypatch.setattr(jit, "__file__", str(tmp_path / "jit.py"))
        assert import_and_run() == (11, 0)
        path = tmp_path / changed
        path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
        assert import_and_run() == (value, cache_hits)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [("popcount", int.bit_count), ("trailing_zeros", lambda word: (word & -word).bit_length() - 1)],
)
def test_counting_the_bits_of_a_word(name, oracle):
    with relying_on(f"@intrinsic and llvmlite's builder in {name}") as jit:
        operation = getattr(jit, name)
        compiled = jit.kernel(lambda word: operation(word))
        for word in (1, 2**63, 2**64 - 1, *WORDS.tolist()):
            assert compiled(np.uint64(word)) == oracle(word)


def test_a_bit_mask_wraps_at_64():
    with relying_on("@intrinsic and llvmlite's builder in bit_mask") as jit:
        compiled = jit.kernel(lambda position: jit.bit_mask(position))
        assert [compiled(position) for position in range(130)] == [1 << n % 64 for n in range(130)]


def test_a_block_is_loaded_and_stored_at_any_offset():
    with relying_on("a custom type, its PrimitiveModel and context.make_array") as jit:
        target = np.zeros(12, dtype=np.uint64)
        jit.kernel(lambda source, target: jit.store_block(target, 1, jit.load_block(source, 3)))(
            WORDS, target
        )
        assert target.tolist() == [0, *WORDS[3:11].tolist(), 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "oracle"),
    [("block_and", np.bitwise_and), ("block_or", np.bitwise_or), ("block_and_not", lambda a, b: a & ~b)],
)
def test_combining_two_blocks(name, oracle):
    with relying_on(f"llvmlite's vector instructions in {name}") as jit:
        operation, result = getattr(jit, name), np.zeros(8, dtype=np.uint64)

        @jit.kernel
        def combine(words, result):
            jit.store_block(result, 0, operation(jit.load_block(words, 0), jit.load_block(words, 8)))

        combine(WORDS, result)
        assert result.tolist() == oracle(WORDS[:8], WORDS[8:16]).tolist()


def test_only_a_block_with_no_bit_is_zero():
    with relying_on("llvm.vector.reduce.or and a vector constant") as jit:
        compiled = jit.kernel(
            lambda words: jit.is_zero(jit.block_or(jit.zero_block(), jit.load_block(words, 0)))
        )
        assert compiled(np.zeros(8, dtype=np.uint64))
        assert not any(compiled(words) for words in np.eye(8, dtype=np.uint64) << np.uint64(63))


def test_a_weighted_popcount():
    with relying_on("llvm.ctpop and llvm.vector.reduce.fadd on vectors") as jit:
        compiled = jit.kernel(
            lambda words, weights: jit.weighted_popcount(jit.load_block(words, 0), weights, 2)
        )
        weights = np.arange(10) / 4
        assert compiled(WORDS, weights) == np.bitwise_count(WORDS[:8]) @ weights[2:]


def test_a_reference_reads_like_its_named_tuple():
    with relying_on("AttributeTemplate, lower_getattr_generic and cgutils") as jit:

        @jit.subroutine
        def scale(pair):
            pair.values[1] *= pair.factor

        pair = Pair(np.array([1.0, 2.0]), 3.0)
        jit.kernel(lambda pair: scale(jit.by_reference(pair)))(pair)
        assert pair.values.tolist() == [1, 6]


def test_aligned_zeros_begin_on_a_cache_line():
    from boxopt.runtime.jit import aligned_zeros

    for array in [aligned_zeros(n, 8) for n in range(1, 20)]:
        assert array.ctypes.data % 64 == 0
        assert not array.any()


def test_a_running_kernel_is_stopped_at_the_deadline():
    with relying_on("nogil=True, under which a kernel sees another thread's write") as jit:

        @jit.kernel
        def spin(stop, counts):
            # The limit only keeps a failure from hanging.
            while not stop[0] and counts[0] < 2**36:
                counts[0] += 1

        def interrupt_once_running():
            if counts[0]:
                deadline.interrupt()

        deadline, stop, counts = Deadline.after(None), np.zeros(1, np.int64), np.zeros(1, np.int64)
        jit.run_until(deadline, stop, [lambda: spin(stop, counts)], interrupt_once_running)
        assert 0 < counts[0] < 2**36


def test_running_sums_of_popcounts():
    with relying_on("llvm.fma and shuffles on vectors") as jit:

        @jit.kernel
        def total(words, weights):
            sums = jit.zero_sums()
            for word in range(0, 24, 8):
                sums = jit.add_popcounts(sums, jit.load_block(words, word), weights, word)
            return jit.total_of(sums)

        weights = np.arange(24) / 4
        assert total(WORDS, weights) == np.unpackbits(WORDS.view(np.uint8)).reshape(24, -1).sum(1) @ weights


def test_an_atomic_counter():
    with relying_on("llvmlite's atomic_rmw") as jit:
        counter = np.array([7])
        assert jit.kernel(lambda counter: jit.take_next(counter))(counter) == 7
        assert counter[0] == 8


@pytest.mark.slow
def test_cached_kernels_load_without_what_compiling_needs():
    script = (
        "import sys, boxopt; result = boxopt.solve(boxopt.Problem([[0], [1]], [0, 1]), 1, time_limit='auto');"
        "print(result.status, 'numba.np.arraymath' in sys.modules)"
    )
    with relying_on("Cache._load_overload without a refresh of the context"):
        _, cached = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
        assert cached.split() == ["optimal", "False"]
