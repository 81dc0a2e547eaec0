"""Every public name is in the API reference and has an example, and every docstring's example runs."""

import ast
import doctest
import re
from importlib import import_module
from itertools import pairwise

import pytest

from tests.support.manual import DOCS, ROOT

MODULES = ["boxopt", "boxopt.formulations", "boxopt.solvers", "boxopt.experiments", "boxopt.testing"]


def docstrings(path):
    """Each name and its docstring. They come from the source, as Python drops that of a type alias."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            yield getattr(node, "name", "module"), ast.get_docstring(node) or ""
    for statement, following in pairwise(tree.body):
        if isinstance(statement, ast.Assign) and isinstance(following, ast.Expr):
            yield ast.unparse(statement.targets[0]), str(getattr(following.value, "value", ""))


PUBLIC = [(module, name) for module in MODULES for name in import_module(module).__all__]
EXAMPLES = [
    (path.relative_to(ROOT).as_posix(), name, text)
    for path in sorted((ROOT / "boxopt").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
    for name, text in docstrings(path)
    if ">>> " in text
]


@pytest.mark.parametrize(("module", "name"), PUBLIC)
def test_a_public_name_is_in_the_reference(module, name):
    page = (DOCS / "api" / f"{module.rpartition('.')[2]}.rst").read_text(encoding="utf-8")
    assert f".. module:: {module}\n" in page
    assert name in re.findall(r"(?m)^\.\. auto\w+:: (?:\w+\.)*(\w+)", page)


@pytest.mark.parametrize(("module", "name"), PUBLIC)
def test_a_public_name_has_an_examples_section(module, name):
    folder = module.replace(".", "/")
    found = [text for path, other, text in EXAMPLES if other == name and path.startswith(folder)]
    assert len(found) == 1
    assert re.search(r"(?s)\nExamples\n-+\n.*>>> ", found[0])


@pytest.mark.slow
@pytest.mark.parametrize(("path", "name", "text"), EXAMPLES, ids=[name for _, name, _ in EXAMPLES])
def test_an_example_runs_and_prints_what_it_shows(path, name, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # With no other globals, an example must import what it needs, as a reader must.
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "example"}, name, path, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert (failed, attempted) == (0, len(example.examples))
