"""The solvers under test. One that is missing skips, or fails where BOXOPT_REQUIRE_SOLVERS is set."""

import os
from functools import cache
from pathlib import Path

import pytest

from boxopt import BoxoptError
from boxopt.solvers.lookup import ADAPTERS, find_solver

FOLDER = Path(__file__).parents[1] / "solvers"
BUILT_IN = list(ADAPTERS)
EXAMPLES = {file.stem: f"{file}:{file.stem.title()}" for file in FOLDER.glob("*.py")}


@cache
def need(name):
    try:
        return find_solver(EXAMPLES.get(name, name))
    except BoxoptError as error:
        (pytest.fail if os.environ.get("BOXOPT_REQUIRE_SOLVERS") else pytest.skip)(str(error))
