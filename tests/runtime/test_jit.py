"""Kernels against NumPy, and where their machine code comes from. A new Numba that breaks one shows here."""

import ast
import ctypes
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import boxopt
from boxopt.runtime import jit, machine_code
from boxopt.runtime.deadline import Deadline

PACKAGE = Path(boxopt.__file__).parent
WORDS = np.random.default_rng(0).integers(0, 2**64, 24, dtype=np.uint64)
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.syspath_prepend(Path(__file__).parents[1] / "support" / "doubles")
        sample = importlib.import_module("sample_kernels")
        machine_code.load(sample.ALL)
    return sample


def test_only_the_compiler_imports_numba():
    importers = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if getattr(node, "module", None) else [each.name for each in node.names]
                if "numba" in {name.partition(".")[0] for name in names}:
                    importers.add(path.name)
    assert importers == {"compiler.py"}


def test_a_search_runs_without_numba():
    script = (
        "import sys, boxopt; result = boxopt.solve(boxopt.Problem([[0], [1]], [0, 1]), 1);"
        "print(result.status, 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["optimal", "False"]


def test_arguments_and_results_keep_their_values(kernels):
    table, cube = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((2, 2, 3), dtype=np.int32)
    outer = kernels.Outer(True, kernels.Inner(False, table), cube, -8)
    assert kernels.read_fields(True, outer, kernels.Numbers(False, True, 0.5)) == (2.5, True, 12)
    assert cube[1, 0, 2] == cube.sum() == -7


@pytest.mark.parametrize("words", [WORDS.view(np.int64), WORDS[::2], WORDS.reshape(3, 8)])
def test_an_array_of_another_kind_is_refused(kernels, words):
    with pytest.raises(TypeError, match=r"on_words\.words must be"):
        kernels.on_words(words, np.zeros((24, 3), dtype=np.uint64))


def test_an_exception_in_a_kernel_is_not_lost(kernels):
    assert kernels.count(3) == (4,)
    with pytest.raises(RuntimeError, match="count raised"):
        kernels.count(0)


def test_a_kernel_can_call_python(kernels):
    ask = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_bool)(lambda n, flag: n + flag / 2)
    assert kernels.call_back(ask) == (3.5, -4)


def test_instructions_on_words(kernels):
    words = [1, 2**63, 2**64 - 1, *WORDS.tolist()]
    results = np.zeros((len(words), 3), dtype=np.uint64)
    kernels.on_words(np.array(words, dtype=np.uint64), results)
    assert results.tolist() == [
        [word.bit_count(), (word & -word).bit_length() - 1, 1 << 7 * n % 64] for n, word in enumerate(words)
    ]


def test_instructions_on_blocks_at_any_offset(kernels):
    weights, results, one, other = np.arange(18) / 4, np.zeros(26, dtype=np.uint64), WORDS[3:11], WORDS[11:19]
    assert kernels.on_blocks(WORDS, weights, results) == (np.bitwise_count(WORDS[3:19]) @ weights[2:], False)
    assert results.tolist() == [0, *(one & other), *(one | other), *(one & ~other), 0]


def test_only_a_block_with_no_bit_is_zero(kernels):
    tables = np.eye(19, dtype=np.uint64) << np.uint64(63)
    found = [kernels.on_blocks(words, np.ones(18), np.zeros(26, dtype=np.uint64))[1] for words in tables]
    assert found == [not 3 <= n < 11 for n in range(19)]


def test_aligned_zeros_begin_on_a_cache_line():
    for array in [jit.aligned_zeros(n, 8) for n in range(1, 20)]:
        assert array.ctypes.data % 64 == 0
        assert not array.any()


def test_a_running_kernel_is_stopped_at_the_deadline(kernels):
    def interrupt_once_running():
        if counter[0]:
            deadline.interrupt()

    deadline, stop, counter = Deadline.after(None), np.zeros(1, np.int64), np.zeros(1, np.int64)
    jit.run_until(deadline, stop, [lambda: kernels.spin(stop, counter)], interrupt_once_running)
    assert 0 < counter[0] < 2**33


SOURCES = {
    "entry.py": "from boxopt.runtime.jit import kernel\nfrom sample.near import near\n"
    "@kernel\ndef run(x: int) -> tuple[int]:\n    return (x + near(),)\n",
    "near.py": "from boxopt.runtime.jit import subroutine\nfrom sample.folder import far\n"
    "from sample.constants import OFFSET\n@subroutine\ndef near():\n    return far.far() + OFFSET\n",
    "folder/far.py": "from boxopt.runtime.jit import subroutine\n@subroutine\ndef far():\n    return 1\n",
    "constants.py": "OFFSET = 10\n",
    "unrelated.py": "VALUE = 1\n",
    "__init__.py": "",
    "folder/__init__.py": "",
}
COMPILING = "Compiling the search for this processor; the time limit starts after that."


@pytest.fixture
def run(tmp_path):
    """Runs a statement on the sample's kernel in a new process, and gives the lines that it prints."""
    for name, text in SOURCES.items():
        (tmp_path / "sample" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sample" / name).write_text(text)

    def run(statement="load([run], print); print(*run(0))", **settings):
        script = f"from boxopt.runtime.machine_code import load; from sample.entry import run; {statement}"
        path = os.pathsep.join([str(tmp_path), str(PACKAGE.parent)])
        own = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, text=True, env=os.environ | own | settings).splitlines()

    return run


def test_the_cache_is_used_unless_it_is_damaged(run, tmp_path):
    assert [run(), run()] == [[COMPILING, "11"], ["11"]]
    (file,) = tmp_path.rglob("*.bin")
    file.write_bytes(file.read_bytes()[:-9])
    assert [run(), run()] == [[COMPILING, "11"], ["11"]]


def test_a_cache_that_cannot_be_written_is_reported_and_numbas_settings_do_nothing(run, tmp_path):
    blocked = tmp_path / "sample" / "entry.py"
    compiling, reason, value = run(NUMBA_CACHE_DIR=str(blocked), NUMBA_DISABLE_JIT="1")
    assert (compiling, value) == (COMPILING, "11")
    assert reason.startswith("Every run will compile")
    assert str(blocked) in reason


@pytest.mark.parametrize(
    ("changed", "old", "new", "is_stale"),
    [
        ("unrelated.py", "1", "2", False),
        ("near.py", "+ OFFSET", "- OFFSET", True),
        ("folder/far.py", "return 1", "return 2", True),
        ("constants.py", "10", "20", True),
    ],
)
def test_machine_code_is_stale_once_something_compiled_in_changes(run, tmp_path, changed, old, new, is_stale):
    before, path = run("print(run.file_name)"), tmp_path / "sample" / changed
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    assert (run("print(run.file_name)") != before) == is_stale
