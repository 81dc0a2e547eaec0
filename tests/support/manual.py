"""Running the examples of a page of the manual, in the current folder."""

import io
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

from boxopt.cli import main

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
# The arguments of the README's first command, with --json.
MAIN_JOB = ["solve", "--solver", "highs", "--json"]


class Block(NamedTuple):
    language: str
    code: str
    line: int
    shown: str | None
    """The `text` block that comes straight after it."""


def blocks(name):
    page = (DOCS / name).read_text(encoding="utf-8")
    return [
        Block(found[1], found[2], page.count("\n", 0, found.start(2)), found[3])
        for found in re.finditer(r"```(.*)\n((?s:.*?))```(?:\n+```text\n((?s:.*?))```)?", page)
    ]


def commands(name):
    return [line for block in blocks(name) if block.language == "sh" for line in block.code.splitlines()]


def save_files(name):
    """A block that begins with ``# FILE`` is that file."""
    for block in blocks(name):
        if file := re.match(r"# (\w+\.(py|toml))\n", block.code):
            Path(file[1]).write_text(block.code, encoding="utf-8")


def run_command(line, extra_options=None):
    """`extra_options` maps some of boxopt's commands to options that keep them short."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "boxopt":
        assert main([*arguments, *(extra_options or {}).get(arguments[0], "").split()]) == 0, line
    else:
        assert program == "python", f"no test can run {line}"
        subprocess.run([sys.executable, *arguments], check=True)


def run_page(name):
    """Run the Python blocks in order, in one namespace, and return it. Each must print what is shown."""
    save_files(name)
    namespace = {"__name__": "manual"}
    for language, code, line, shown in blocks(name):
        if language != "python":
            continue
        with redirect_stdout(io.StringIO()) as printed:
            # Blank lines make a traceback point at the page's own line.
            exec(compile("\n" * line + code, str(DOCS / name), "exec"), namespace)
        assert shown in (None, printed.getvalue()), f"{name} shows\n{shown}but prints\n{printed.getvalue()}"
    return namespace
