"""Imports run one way."""

import ast
from pathlib import Path

import boxopt

PACKAGE = Path(boxopt.__file__).parent
# Whatever is not named here is the core, below all of these.
LAYERS = [
    "heuristics formulations solvers native folds oracle data",
    "starts milp checking testing pipeline",
    "exact quick",
    "classifier estimators holdout tradeoff",
    "render",
    "experiments",
    "cli __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS, start=1) for name in names.split()}


def imports_at_load(path):
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("boxopt"):
            yield from ({*node.module.split(".")[1:2]} or {alias.name for alias in node.names})


def test_no_module_loads_one_from_a_higher_layer():
    upward = [
        (str(path.relative_to(PACKAGE)), imported)
        for path in PACKAGE.rglob("*.py")
        for imported in imports_at_load(path)
        if LEVELS.get(imported, 0) > LEVELS.get(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), 0)
    ]
    assert upward == []
