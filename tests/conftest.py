import signal

import pytest


@pytest.fixture(autouse=True, scope="session")
def default_sigint_handler():
    """A shell's background job ignores SIGINT, and passes that on. The tests of Ctrl-C would hang."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)
