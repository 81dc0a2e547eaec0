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
INSTALL = "python3 -m venv .venv && .venv/bin/pip install -q "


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


def run_command(line, extra_options):
    """`extra_options` maps some of boxopt's commands to options that keep them short."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "boxopt":
        assert main([*arguments, *extra_options.get(arguments[0], "").split()]) == 0, line
    else:
        assert program == "python", f"no test can run {line}"
        subprocess.run([sys.executable, *arguments], check=True)
    for name in re.findall(r"--(?:out|out-dir|report|plot|csv|write-\w+) (\S+)", line):
        assert Path(name).stat().st_size, line


def run_page(name, extra_options):
    """Follow a page from top to bottom, as a reader would. Each Python block must print what is shown."""
    namespace = {"__name__": "manual"}
    for language, code, line, shown in blocks(name):
        if file := re.match(r"# (\w+\.\w+)\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        if language == "sh":
            for command in code.splitlines():
                if not command.startswith(INSTALL):
                    run_command(command, extra_options)
        elif language == "python":
            with redirect_stdout(io.StringIO()) as output:
                # Blank lines make a traceback point at the page's own line.
                exec(compile("\n" * line + code, str(DOCS / name), "exec"), namespace)
            printed = output.getvalue()
            assert shown in (None, printed), f"{name} shows\n{shown}but prints\n{printed}"
