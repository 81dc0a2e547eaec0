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
from boxopt.solvers.options import as_number, check_option_is_safe, unknown_option

_REMEDY = "run `apt install glpk-utils`, `brew install glpk` or `conda install -c conda-forge glpk`"
_SWITCHES = (
    *("scale", "noscale", "luf", "btf", "ft", "cbg", "cgr", "primal", "dual", "std", "adv", "bib"),
    *("steep", "nosteep", "relax", "norelax", "flip", "presol", "nopresol", "intopt", "nointopt"),
    *("first", "last", "mostf", "drtom", "pcost", "dfs", "bfs", "bestp", "bestb"),
    *("binarize", "fpump", "gomory", "mir", "cover", "clique", "cuts"),
)
_INTEGER_OPTIONS = ("tmlim", "memlim", "proxy")
_UNSAFE_OPTIONS = dict.fromkeys(["max", "nomip", "interior", "minisat", "objbnd", "use"])
# GLPK drops a node that cannot beat the incumbent by this share of it.
_PRUNING_TOLERANCE = 1e-7
_MIN_IMPROVEMENT = 2e-6
_WRITE_TIMEOUT_SECONDS = 10
_MAX_SECONDS, _MAX_NUMBER = 2_000_000, 2**31 - 1
_PROGRESS = re.compile(rf"^\+ *\d+: .* >= +(?:{NUMBER}|-inf|tree is empty).*\((\d+); (\d+)\)")
_INFEASIBLE = re.compile(r"(PROBLEM|LP) HAS NO (PRIMAL |INTEGER )?FEASIBLE SOLUTION")


class Glpk:
    """The adapter for GLPK, which runs the ``glpsol`` program on an MPS file.

    GLPK takes no start. It is given a cutoff instead: a constraint that only better points satisfy.
    Its options are the MIP and simplex flags of ``glpsol``, such as ``cuts=true``.

    Examples
    --------
    >>> from boxopt.solvers import Glpk
    >>> Glpk().capabilities.sos
    False
    """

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
            share = max(_PRUNING_TOLERANCE, task.gap * (1 - 1e-9))
            cutoff = value - max(_MIN_IMPROVEMENT, share * abs(value))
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
            with RunningProgram(["glpsol", *files, *_arguments(settings)], folder, task.log_file) as glpsol:
                ending = _follow_log(glpsol, folder, task, cutoff, monitor)
        if ending == "infeasible" and task.start is not None:
            monitor.proved(cutoff)
            return "finished"
        is_own_limit = "tmlim" in task.options and not monitor.should_stop
        return "solver_limit" if ending == "stopped" and is_own_limit else ending


def _arguments(options: Mapping[str, Any]) -> list[str]:
    """The options as arguments of glpsol. A switch is given if its value is true, and left out if false."""
    arguments = []
    for name, value in options.items():
        check_option_is_safe("GLPK", name, value, _UNSAFE_OPTIONS)
        if name in _SWITCHES:
            arguments += [f"--{name}"] * int(as_number("GLPK", name, value, 0, 1, whole=True))
        elif name in _INTEGER_OPTIONS:
            arguments += [f"--{name}", str(int(as_number("GLPK", name, value, 1, _MAX_NUMBER, whole=True)))]
        elif name == "mipgap":
            arguments += [f"--{name}", repr(as_number("GLPK", name, value, 0, _MAX_NUMBER))]
        else:
            raise unknown_option("GLPK", name, [*_SWITCHES, *_INTEGER_OPTIONS, "mipgap"])
    return arguments


def _follow_log(glpsol: RunningProgram, folder: Path, task: Task, cutoff: float, monitor: Monitor) -> Ending:
    """Report progress, and read the ending from the log: the solution file has one status for all limits."""
    ending: Ending | None = None
    is_optimal = False
    value, file, relaxed = math.inf, None, None
    is_at_root = has_integers = bool(task.program.is_integer.any())

    def prove(bound: float) -> None:
        monitor.proved(min(cutoff, bound - _PRUNING_TOLERANCE * (1 + abs(bound))))

    for line in glpsol.lines():
        if found := _PROGRESS.match(line):
            is_at_root = False
            monitor.searched(int(found[2]) + int(found[3]))
            if found[1]:
                prove(rounded_down(found[1], 10))
        elif found := re.search(rf"\d: obj = +{NUMBER}", line):
            relaxed = rounded_down(found[1], 10)
        elif line.startswith("OPTIMAL LP SOLUTION FOUND") and is_at_root and relaxed is not None:
            monitor.searched(0)
            prove(relaxed)
        elif found := re.match(r"Writing .*solution to '(.+)'", line):
            file = folder / found[1]
        elif file and line.endswith("lines were written"):
            value = min(value, _report_point(file, task, monitor))
        elif _INFEASIBLE.search(line):
            ending = "infeasible"
        elif line.startswith("INTEGER OPTIMAL SOLUTION FOUND" if has_integers else "OPTIMAL"):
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
        prove(value)
    return ending


def _report_point(file: Path, task: Task, monitor: Monitor) -> float:
    """Report the file's point and remove the file. Returns the point's value, or infinity if it has none."""
    # GLPK announces a file before it closes it.
    give_up_at = time.monotonic() + _WRITE_TIMEOUT_SECONDS
    while not (text := file.read_text()).endswith("e o f\n"):
        if time.monotonic() > give_up_at:
            raise RuntimeError("it left a solution half written; the disk may be full")
        time.sleep(0.002)
    file.unlink()
    lines = [line.split() for line in text.splitlines()]
    head = next(line for line in lines if line[0] == "s")
    if head[4] not in ("o", "f"):
        return math.inf
    value_field = 2 if head[1] == "mip" else 3
    point = np.array([float(line[value_field]) for line in lines if line[0] == "j"])[:-1]
    monitor.found(point)
    return min(float(head[-1]), task.program.value(point))
