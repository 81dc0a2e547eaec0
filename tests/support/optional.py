"""A test of what is not installed skips, or fails where BOXOPT_REQUIRE_SOLVERS is set, as it is in CI."""

import os
from contextlib import contextmanager
from importlib import import_module

import pytest

from boxopt.errors import UnavailableError


@contextmanager
def skip_if_absent(sign=UnavailableError):
    try:
        yield
    except sign as error:
        if os.environ.get("BOXOPT_REQUIRE_SOLVERS"):
            pytest.fail(str(error))
        pytest.skip(str(error), allow_module_level=True)


def need_module(name):
    with skip_if_absent(ModuleNotFoundError):
        return import_module(name)
