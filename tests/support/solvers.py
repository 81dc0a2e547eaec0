"""The solvers under test."""

from functools import cache
from pathlib import Path

from boxopt import BoxoptError
from boxopt.solvers.lookup import ADAPTERS, find_solver
from tests.support.optional import skip_if_absent

FOLDER = Path(__file__).parents[2] / "solvers"
BUILT_IN = list(ADAPTERS)
EXAMPLES = {file.stem: f"{file}:{file.stem.title()}" for file in FOLDER.glob("*.py")}


@cache
def need(name):
    with skip_if_absent(BoxoptError):
        return find_solver(EXAMPLES.get(name, name))
