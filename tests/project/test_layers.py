"""Imports run one way, wherever in a module they stand."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import boxopt

PACKAGE = Path(boxopt.__file__).parent
# From the bottom up. A part imports only from its own layer and from those below, and never in a circle.
LAYERS = [
    "errors runtime features expressions conditions labels score tiers __version__",
    "tables model_file rule_text",
    "boxes requirements problem result",
    "search solvers formulations",
    "solving",
    "estimators tradeoff validation testing",
    "output experiments cli __init__ __main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
# A model and a result show themselves, in `print` and in a notebook, by calling this folder.
SHOWING = {("boxes", "output"), ("result", "output")}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(node, package):
    """The module of boxopt that each import names, whether at the top, in a function or only for typing."""
    names = []
    if isinstance(node, ast.Import):
        # A bare `import boxopt` loads nothing, so it counts only by the names that are taken from it.
        names = [alias.name.split(".") for alias in node.names if alias.name != "boxopt" or alias.asname]
    elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "boxopt":
        names = [["boxopt", node.attr]]
    elif isinstance(node, ast.ImportFrom):
        base = package[: len(package) + 1 - node.level] if node.level else ()
        module = node.module.split(".") if node.module else []
        names = [[*base, *module, alias.name] for alias in node.names]
    for name in names:
        if name[0] == "boxopt":
            is_module = ".".join(name) in MODULES or name == ["boxopt", "__version__"]
            yield ".".join(name if is_module else name[:-1])
    for child in ast.iter_child_nodes(node):
        yield from imports(child, package)


def part(module):
    return [*module.split("."), "__init__"][1]


@pytest.fixture(scope="module")
def edges():
    return {
        (name, imported)
        for name, path in MODULES.items()
        for imported in imports(
            ast.parse(path.read_text(encoding="utf-8")), path.parent.relative_to(PACKAGE.parent).parts
        )
        if imported != name and (part(name), part(imported)) not in SHOWING
    }


@pytest.mark.parametrize(
    ("code", "module"),
    [
        ("import boxopt.cli.options", "boxopt.cli.options"),
        ("from boxopt import cli", "boxopt.cli"),
        ("from boxopt import solve", "boxopt"),
        ("import boxopt; boxopt.solve", "boxopt"),
        ("from .. import cli", "boxopt.cli"),
        ("if TYPE_CHECKING:\n from ..cli import main", "boxopt.cli"),
        ("class A:\n def f(self):\n  from boxopt.cli import main", "boxopt.cli"),
    ],
)
def test_every_way_to_import_is_seen(code, module):
    assert list(imports(ast.parse(code), ("boxopt", "data"))) == [module]


def test_every_module_has_a_layer():
    assert set(map(part, MODULES)) == LEVELS.keys() - {"__version__"}


def test_no_folder_hides_a_public_function():
    assert not set(boxopt.__all__) & LEVELS.keys()


def test_no_import_is_from_a_higher_layer(edges):
    assert {edge for edge in edges if LEVELS[part(edge[1])] > LEVELS[part(edge[0])]} == set()


def test_no_parts_import_one_another_in_a_circle(edges):
    order = TopologicalSorter()
    for importer, imported in edges:
        if part(importer) != part(imported):
            order.add(part(importer), part(imported))
    order.prepare()


def test_no_modules_import_one_another_in_a_circle(edges):
    order = TopologicalSorter()
    for importer, imported in edges:
        order.add(importer, imported)
    order.prepare()  # Raises CycleError, which names the modules.
