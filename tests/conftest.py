import signal
import tempfile

import psutil
import pytest

from tests.support.clock import ControlledClock

pytest.register_assert_rewrite("tests.support.formulations", "tests.support.solvers")


@pytest.fixture(autouse=True, scope="session")
def default_sigint_handler():
    """A shell's background job ignores SIGINT, and passes that on. The tests of Ctrl-C would hang."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def clock(monkeypatch):
    """Stops the time for every `Deadline`, until the test calls ``clock.expire()``."""
    controlled = ControlledClock()
    monkeypatch.setattr("boxopt.runtime.deadline.time", controlled)
    return controlled


@pytest.fixture
def no_leftovers(tmp_path, monkeypatch):
    """The temporary folder. The test fails if a solver's folder or process outlives it."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert not list(folder.glob("boxopt-*"))
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    assert not [child for child in children if "boxopt.solvers.process" in " ".join(child.cmdline())]
