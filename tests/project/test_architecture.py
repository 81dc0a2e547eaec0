"""The pages for contributors cite only paths and names that exist, and show the layers that are enforced."""

import ast
import re
from importlib import import_module

import pytest

from tests.releases.interface import MODULES
from tests.support.manual import DOCS, ROOT

PAGE = (DOCS / "architecture.md").read_text(encoding="utf-8")
SECTIONS = {text.splitlines()[0]: text for text in re.split(r"(?m)^#+ ", PAGE) if text}


def cited(text):
    return re.findall(r"`([^`\n]+)`", re.sub(r"(?s)```.*?```", "", text))


def is_path(word):
    return bool(re.fullmatch(r"[\w./]+/[\w.]*|\w+\.toml", word))


def syntax_tree(path):
    return ast.parse((ROOT / path).read_text(encoding="utf-8"))


def defined_names(path):
    for node in ast.walk(syntax_tree(path)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_every_cited_path_exists(page):
    words = cited((ROOT / page).read_text(encoding="utf-8"))
    paths = [word for word in words if is_path(word) and not word.startswith("build/")]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("heading", SECTIONS)
def test_every_cited_name_is_public_or_defined_in_a_file_that_its_section_cites(heading):
    words = cited(SECTIONS[heading])
    known = {name for module in MODULES for name in import_module(module).__all__}
    known |= {name for word in words if word.endswith(".py") for name in defined_names(word)}
    assert [word for word in words if not is_path(word) and word not in known] == []


def test_the_table_of_layers_is_the_one_that_is_enforced():
    (enforced,) = (
        ast.literal_eval(node.value)
        for node in syntax_tree("tests/project/test_layers.py").body
        if isinstance(node, ast.Assign) and node.targets[0].id == "LAYERS"
    )
    cells = re.findall(r"(?m)^\| (`.*?) \|", SECTIONS["Layers"])
    shown = [set(re.findall(r"`boxopt/(\w+)", cell)) for cell in cells]
    assert shown == [set(layer.split()) - {"__version__"} for layer in enforced]
