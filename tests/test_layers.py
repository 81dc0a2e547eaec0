"""Imports run one way, wherever in a module they stand."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import boxopt

PACKAGE = Path(boxopt.__file__).parent
LAYERS = [
    "boxes conditions deadline defaults engine errors features files finishing grid jit labels model_file"
    " plugins problem references requirements result score spawning thresholds tracking __version__",
    "heuristics formulations solvers native folds oracle data",
    "starts milp checking testing pipeline",
    "exact quick",
    "classifier estimators holdout tradeoff",
    "render",
    "experiments",
    "__init__",
    "cli __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
# `print` and notebooks look for these methods on the object itself. Each imports only when it is called.
DISPLAY_HOOKS = {
    ("boxes", "_repr_html_", "render"),
    ("result", "_repr_html_", "render"),
    ("result", "__str__", "render"),
}


def imports(node, package, function=None):
    """The part of boxopt that each import names, and the function that it is in."""
    names = []
    if isinstance(node, ast.Import):
        # A bare `import boxopt` loads nothing, so it is judged by the names that are taken from it.
        names = [alias.name.split(".") for alias in node.names if alias.name != "boxopt" or alias.asname]
    elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "boxopt":
        names = [["boxopt", node.attr]]
    elif isinstance(node, ast.ImportFrom):
        base = package[: len(package) + 1 - node.level] if node.level else ()
        module = node.module.split(".") if node.module else []
        names = [[*base, *module, alias.name] for alias in node.names]
    for top, *rest in names:
        if top == "boxopt":
            yield function, rest[0] if rest and rest[0] in LEVELS else "__init__"
    for child in ast.iter_child_nodes(node):
        yield from imports(child, package, node.name if isinstance(node, ast.FunctionDef) else function)


@pytest.fixture(scope="module")
def edges():
    found = set()
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        tree = ast.parse(path.read_text(encoding="utf-8"))
        found |= {(parts[1], *each) for each in imports(tree, parts[:-1]) if each[1] != parts[1]}
    return found


@pytest.mark.parametrize(
    ("code", "function", "part"),
    [
        ("import boxopt.cli.fit", None, "cli"),
        ("from boxopt import cli", None, "cli"),
        ("from boxopt import solve", None, "__init__"),
        ("import boxopt; boxopt.solve", None, "__init__"),
        ("from .. import cli", None, "cli"),
        ("if TYPE_CHECKING:\n from ..cli import main", None, "cli"),
        ("class A:\n def f(self):\n  from boxopt.cli import main", "f", "cli"),
    ],
)
def test_every_way_to_import_is_seen(code, function, part):
    assert list(imports(ast.parse(code), ("boxopt", "data"))) == [(function, part)]


def test_every_module_has_a_layer():
    parts = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert parts == LEVELS.keys() - {"__version__"}


def test_only_display_hooks_import_from_a_higher_layer(edges):
    assert {edge for edge in edges if LEVELS[edge[2]] > LEVELS[edge[0]]} == DISPLAY_HOOKS


def test_no_cycle_hides_within_a_layer(edges):
    order = TopologicalSorter()
    for importer, _, imported in edges - DISPLAY_HOOKS:
        order.add(importer, imported)
    order.prepare()  # Raises CycleError, which names the modules.
