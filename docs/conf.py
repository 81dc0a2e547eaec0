"""The manual and the API reference as one site: ``sphinx-build -W -c docs . build/site``.

The source folder is the whole repository, so that the links that work on a code host work here too.
"""

import re

import boxopt

project = "boxopt"
release = boxopt.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
root_doc = "docs/index"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "docs/**",
    "*/README.md",
    "experiments/results/*/*.md",
]
exclude_patterns = [".*", "build", "experiments/results/*-small"]

html_theme = "furo"
html_show_copyright = False
highlight_language = "pycon"
# Smart quotes would turn --flag into a dash, and "auto" into text that cannot be pasted.
smartquotes = False
myst_heading_anchors = 4

add_module_names = False
default_role = "py:obj"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "none"
numpydoc_show_class_members = False


def add_navigation(app, name, source):
    """Make the sidebar from the links in index.md, where a code host would show a directive as code."""
    if name == "experiments/README":
        source[0] += "\n```{toctree}\n:hidden:\n:glob:\n\nresults/*/report\n```\n"
    if name != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        pages = re.findall(r"(?m)^- \[(.*?)\]\((.*?)\)", section)
        entries = "".join(f"{title} <{path}>\n" for title, path in pages)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0]}\n\n{entries}```\n"


def setup(app):
    app.connect("source-read", add_navigation)
