"""GLPK, through its `glpsol` program."""

from __future__ import annotations

import math
import re
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boxopt.solvers.contract import Availability, Capabilities, Ending, Monitor, Task
from boxopt.solvers.external import NUMBER, RunningProgram, find_program, rounded_down, write_mps
from boxopt.solvers.options import as_number, bad_value, check_keeps_proofs, unknown_option

_REMEDY = "run `apt install glpk-utils`, `brew install glpk` or `conda install -c conda-forge glpk`"
_SWITCHES = (
    *("scale", "noscale", "luf", "btf", "ft", "cbg", "cgr", "primal", "dual", "std", "adv", "bib"),
    *("steep", "nosteep", "relax", "norelax", "flip", "presol", "nopresol", "intopt", "nointopt"),
    *("first", "last", "mostf", "drtom", "pcost", "dfs", "bfs", "bestp", "bestb"),
    *("binarize", "fpump", "gomory", "mir", "cover", "clique", "cuts"),
)
_WHOLE_NUMBERS = ("tmlim", "memlim", "proxy")
_UNSAFE: dict[str, float | None] = dict.fromkeys(["max", "nomip", "interior", "minisat", "objbnd", "use"])
# GLPK drops a node that cannot beat the incumbent by this share of it.
_PRUNING = 1e-7
_MIN_GAIN = 2e-6
_WRITING_SECONDS = 10
_MAX_SECONDS = 2_000_000
_PROGRESS = re.compile(rf"^\+ *\d+: .* >= +(?:{NUMBER}|-inf|tree is empty).*\((\d+); (\d+)\)")
_INFEASIBLE = re.compile(r"(PROBLEM|LP) HAS NO (PRIMAL |INTEGER )?FEASIBLE SOLUTION")


class Glpk:
    """GLPK takes no start. It is given a cutoff: a row that only better points satisfy."""

    name = "glpk"
    capabilities = Capabilities(start=True, gap=True)

    def availability(self) -> Availability:
        found = find_program(["glpsol", "--version"], r"Solver,? v?(\d\S*)", _REMEDY)
        return replace(found, caveat="GLPK takes no start; where there is one, its loss serves as a cutoff.")

    def check_options(self, options: Mapping[str, Any]) -> None:
        _arguments(options)

    def run(self, task: Task, monitor: Monitor) -> Ending:
        ends = time.monotonic() + task.seconds
        cutoff = math.inf
        if task.start is not None:
            value = task.program.value(task.start)
            cutoff = value - max(_MIN_GAIN, abs(value) * max(_PRUNING, task.gap * (1 - 1e-9)))
            monitor.used_start("cutoff")
            monitor.found(task.start)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_mps(task.program, folder / "model.mps", cutoff)
            # It takes whole seconds, and prints a bound only every five of them and as it ends.
            seconds = max(1, int(min(ends - time.monotonic() + 0.1, _MAX_SECONDS)))
            settings = {"pcost": True, "tmlim": seconds, "mipgap": task.gap, **task.options}
            # With --save each incumbent is written at once, so none is lost when glpsol is killed.
            files = ["--freemps", "model.mps", "--save", "point*.txt", "--write", "last.txt"]
            with RunningProgram(["glpsol", *files, *_arguments(settings)], folder) as glpsol:
                ending = _follow(glpsol, folder, task, cutoff, monitor)
        if ending == "infeasible" and task.start is not None:
            monitor.proved(cutoff)
            return "finished"
        is_own_limit = "tmlim" in task.options and not monitor.should_stop
        return "solver_limit" if ending == "stopped" and is_own_limit else ending


def _arguments(options: Mapping[str, Any]) -> list[str]:
    """A switch is on with true, and left out with false."""
    words = []
    for name, value in options.items():
        check_keeps_proofs("GLPK", name, value, _UNSAFE)
        if name in _SWITCHES:
            is_on = {"true": True, "1": True, "false": False, "0": False}.get(str(value).lower())
            if is_on is None:
                raise bad_value("GLPK", name, value)
            words += [f"--{name}"] * is_on
        elif name in (*_WHOLE_NUMBERS, "mipgap"):
            number = as_number("GLPK", name, value)
            if not 0 <= number < 2**31 or (name in _WHOLE_NUMBERS and (number % 1 or number < 1)):
                raise bad_value("GLPK", name, value)
            words += [f"--{name}", str(int(number)) if name in _WHOLE_NUMBERS else repr(number)]
        else:
            raise unknown_option("GLPK", name, [*_SWITCHES, *_WHOLE_NUMBERS, "mipgap"])
    return words


def _follow(glpsol: RunningProgram, folder: Path, task: Task, cutoff: float, monitor: Monitor) -> Ending:
    """The log alone tells the ending: the solution file has one status for a time limit and a gap."""
    ending: Ending | None = None
    is_optimal = False
    value, file = math.inf, None
    for line in glpsol.lines():
        if found := _PROGRESS.match(line):
            monitor.searched(int(found[2]) + int(found[3]))
            if found[1]:
                monitor.proved(min(cutoff, _below_pruning(rounded_down(found[1], 10))))
        elif found := re.match(r"Writing .*solution to '(.+)'", line):
            file = folder / found[1]
        elif file and line.endswith("lines were written"):
            value = min(value, _pass_point(file, task, monitor))
        elif _INFEASIBLE.search(line):
            ending = "infeasible"
        elif line.startswith("INTEGER OPTIMAL SOLUTION FOUND") or (
            line.startswith("OPTIMAL") and not task.program.is_integer.any()
        ):
            ending, is_optimal = "finished", True
        elif line.startswith("RELATIVE MIP GAP TOLERANCE REACHED"):
            ending = "finished"
        elif line.startswith("TIME LIMIT EXCEEDED"):
            ending = "stopped"
        elif monitor.should_stop and not line and ending is None:
            return "stopped"
    if ending is None or glpsol.process.returncode:
        raise glpsol.failure()
    if is_optimal and math.isfinite(value):
        monitor.proved(min(cutoff, _below_pruning(value)))
    return ending


def _below_pruning(value: float) -> float:
    return value - _PRUNING * (1 + abs(value))


def _pass_point(file: Path, task: Task, monitor: Monitor) -> float:
    """The value of the point in the file; infinite if it has none. The file is removed."""
    # GLPK announces a file before it closes it.
    patience = time.monotonic() + _WRITING_SECONDS
    while not (text := file.read_text()).endswith("e o f\n"):
        if time.monotonic() > patience:
            raise RuntimeError("it left a solution half written; the disk may be full")
        time.sleep(0.002)
    file.unlink()
    lines = [line.split() for line in text.splitlines()]
    head = next(line for line in lines if line[0] == "s")
    if head[4] not in ("o", "f"):
        return math.inf
    place = 2 if head[1] == "mip" else 3
    point = np.array([float(line[place]) for line in lines if line[0] == "j"])[:-1]
    monitor.found(point)
    return min(float(head[-1]), task.program.value(point))
