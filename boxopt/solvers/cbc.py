"""CBC, through its `cbc` program."""

from __future__ import annotations

import math
import os
import re
import signal
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from boxopt.errors import InputError
from boxopt.solvers.contract import (
    SOLVER_TOLERANCE,
    Availability,
    Capabilities,
    Ending,
    LinearProgram,
    Monitor,
    OrderedSet,
    Task,
)
from boxopt.solvers.external import NUMBER, RunningProgram, find_program, output_of, rounded_down, write_mps
from boxopt.solvers.options import as_number, bad_value, check_option_is_safe, unknown_option

_REMEDY = "run `apt install coinor-cbc`, `brew install cbc` or `conda install -c conda-forge coin-or-cbc`"
# CBC drops a node that cannot beat the incumbent by this much.
_INCREMENT = 1e-6
_UNSAFE_OPTIONS: dict[str, float | None] = {
    **dict.fromkeys(["cutoff", "direction", "fixOnDj", "tightenFactor", "maxIterations"]),
    **dict.fromkeys(["objectiveScale", "reallyObjectiveScale", "rhsScale", "dextra3", "dextra4"]),
    "increment": _INCREMENT,
    "dualTolerance": 1e-7,
    **dict.fromkeys(["primalTolerance", "integerTolerance"], 1e-6),
    "zeroTolerance": 1e-12,
}
_RESERVED_OPTIONS = ("logLevel", "messages", "keepNames", "printingOptions", "outputFormat", "timeMode")
_OPTION_ERROR = re.compile(r"No match|illegal|Possible options|valid range|Short match|Multiple matches")
# CBC gives its point only as it exits, so it is asked to stop this much early.
_EXIT_SHARE, _MAX_EXIT_SECONDS = 0.05, 1.0


class Cbc:
    """The adapter for CBC, which runs the ``cbc`` program on an MPS file.

    CBC reports its point only as it exits, so it is asked to stop up to a second before the deadline.
    Its options have the program's names, or their short forms.

    Examples
    --------
    >>> from boxopt.solvers import Cbc
    >>> Cbc().capabilities.sos
    True
    """

    name = "cbc"
    capabilities = Capabilities(start=True, gap=True, threads=True, seed=True, priorities=True, sos=True)
    grace_seconds = 1.2

    def availability(self) -> Availability:
        return find_program(["cbc", "-quit"], r"Version: *(\S+)", _REMEDY)

    def check_options(self, options: Mapping[str, Any]) -> None:
        # CBC only logs a wrong name or value, so each is tried alone.
        for name, value in _by_full_name(options).items():
            check_option_is_safe("CBC", name, value, _UNSAFE_OPTIONS)
            if name in _RESERVED_OPTIONS:
                raise InputError(f"boxopt needs the CBC option {name!r} to read its answers; leave it out")
            trial = ["cbc", f"-{name}", text := _format_value(value), "-quit"]
            if not re.fullmatch(r"[\w.+-]+", text) or _OPTION_ERROR.search(output_of(trial)):
                raise bad_value("CBC", name, value)

    def run(self, task: Task, monitor: Monitor) -> Ending:
        stop_at = time.monotonic() + task.seconds - min(_EXIT_SHARE * task.seconds, _MAX_EXIT_SECONDS)
        options, program = _by_full_name(task.options), task.program
        if any((program.lower[columns] < 0).any() for _, columns in program.ordered_sets):
            raise InputError("CBC takes an SOS constraint only on variables that cannot fall below 0")
        if program.ordered_sets:
            # It completes a start from the integers alone, and may then accept a point that breaks a set.
            task = replace(task, start=None)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write_inputs(task, folder)
            if task.start is not None:
                monitor.used_start("sent")
            ending = _solve(task, options, folder, stop_at, monitor)
            if ending == "infeasible" and options.get("preprocess", "off") != "off":
                ending = _solve(task, {**options, "preprocess": "off"}, folder, stop_at, monitor)
        return ending


def _by_full_name(options: Mapping[str, Any]) -> dict[str, Any]:
    """CBC lists a parameter as ``ratio(Gap)``, and takes any spelling from ``ratio`` to ``ratioGap``."""
    if not options:
        return {}
    listing = output_of(["cbc", "-verbose", "8", "-?", "-quit"]).partition("Commands are:")[2]
    lines = [line for line in listing.partition("Actions")[0].splitlines() if line.startswith(" ")]
    min_prefix = {re.sub(r"[()]", "", word): word.partition("(")[0] for word in " ".join(lines).split()}
    named = {}
    for given, value in options.items():
        typed = given.lower()
        matches = [n for n in min_prefix if n.lower().startswith(typed) and len(typed) >= len(min_prefix[n])]
        if not matches:
            raise unknown_option("CBC", given, min_prefix)
        named[min(matches, key=len)] = value
    return named


def _format_value(value: object) -> str:
    text = str(value)
    return {"true": "on", "false": "off"}.get(text.lower(), text)


def _with_sets_on_copies(program: LinearProgram) -> LinearProgram:
    """CBC crashes once branching raises a member's lower bound, so each set is put on continuous copies."""
    from scipy.sparse import block_array, eye_array

    members = [j for each in program.ordered_sets for j in each.columns]
    zeros, copies = np.zeros(len(members)), count(program.n_variables)
    picked = eye_array(program.n_variables, format="csr")[members]
    matrix = block_array([[program.matrix(), None], [picked, -eye_array(len(members))]], format="csc")
    names = ("cost", "lower", "row_lower", "row_upper")
    padded: dict[str, Any] = {name: np.append(getattr(program, name), zeros) for name in names}
    return replace(
        program,
        **padded,
        upper=np.append(program.upper, program.upper[members]),
        is_integer=np.append(program.is_integer, zeros > 0),
        column_starts=matrix.indptr,
        rows=matrix.indices,
        coefficients=matrix.data,
        ordered_sets=[
            OrderedSet(level, [next(copies) for _ in columns]) for level, columns in program.ordered_sets
        ],
    )


def _write_inputs(task: Task, folder: Path) -> None:
    program, integers = task.program, np.flatnonzero(task.program.is_integer)
    write_mps(_with_sets_on_copies(program) if program.ordered_sets else program, folder / "model.mps")
    if task.start is not None:
        # Every integer variable is written, even at 0: CBC fails on a start that leaves one out.
        (folder / "start.txt").write_text("".join(f"{j} x{j} {round(task.start[j])}\n" for j in integers))
    if program.priorities is not None:
        # CBC branches first on the least number.
        ranks = program.priorities.max() + 1 - program.priorities
        lines = "".join(f"x{j},{ranks[j]}\n" for j in integers)
        (folder / "priorities.csv").write_text("name,priority\n" + lines)


def _command(task: Task, options: Mapping[str, Any], seconds: float) -> list[str]:
    absolute_gap = options.get("allowableGap", 0)
    settings = {
        # Preprocessing has called feasible models infeasible, and delays the point after a stop.
        "preprocess": "off",
        # Otherwise it ignores a stop while it searches whole subtrees, and its point is lost.
        "depthMiniBab": -999,
        # With SOS constraints, it can crash on a point that strong branching finds.
        **({"strongBranching": 0} if task.program.ordered_sets else {}),
        "timeMode": "elapsed",
        "seconds": min(max(seconds, 0.01), 1e8),
        "ratioGap": task.gap,
        "increment": _INCREMENT,
        "threads": min(task.threads, 99) if task.threads > 1 else 0,
        # A seed of 0 would mean the time of day.
        **dict.fromkeys(["randomSeed", "randomCbcSeed"], task.seed % (2**31 - 1) + 1),
        **options,
        "allowableGap": as_number("CBC", "allowableGap", absolute_gap) * task.objective_scale,
    }
    arguments = [word for name, value in settings.items() for word in (f"-{name}", _format_value(value))]
    arguments += [] if task.start is None else ["-mipstart", "start.txt"]
    arguments += [] if task.program.priorities is None else ["-priorityIn", "priorities.csv"]
    # The text has the status, but only the binary file has every digit.
    outputs = ["-saveSolution", "point.bin", "-solution", "status.txt"]
    return ["cbc", "-import", "model.mps", *arguments, "-solve", *outputs, "-quit"]


def _solve(task: Task, options: Mapping[str, Any], folder: Path, stop_at: float, monitor: Monitor) -> Ending:
    log, is_stopping = _LogParser(task, monitor, stop_at), False
    status_file = folder / "status.txt"
    status_file.unlink(missing_ok=True)
    with RunningProgram(_command(task, options, stop_at - time.monotonic()), folder, task.log_file) as cbc:
        for line in cbc.lines():
            log.read(line)
            if monitor.should_stop and not line and not log.has_new_point:
                return "stopped"
            if not is_stopping and (monitor.should_stop or time.monotonic() >= stop_at):
                is_stopping = True
                if os.name == "posix":
                    cbc.process.send_signal(signal.SIGINT)
        if not status_file.exists() or not (status := status_file.read_text().partition(" - ")[0]):
            if is_stopping:
                return "stopped"
            raise cbc.failure()

    # The file has the numbers of rows and columns, the objective, two numbers a row, and then the point.
    n_rows = int(np.fromfile(folder / "point.bin", np.int32, 1)[0])
    point = np.fromfile(folder / "point.bin", np.float64, task.program.n_variables, offset=16 + 16 * n_rows)
    # Without an incumbent, that point is fractional.
    if is_feasible := task.program.is_feasible(point, SOLVER_TOLERANCE):
        monitor.found(point)
    # CBC can take a linear program that a limit cut short for an infeasible one, and so "finish".
    if is_stopping:
        return "stopped"
    if status.startswith("Stopped") or log.seconds >= float(options.get("seconds", math.inf)):
        return "solver_limit" if time.monotonic() < stop_at - 0.5 else "stopped"
    if status.startswith("Optimal") and is_feasible:
        monitor.proved(min(task.program.value(point) - log.gap, log.incumbent_ceiling) - _INCREMENT)
        return "finished"
    if "infeasible" in status.lower():
        return "infeasible"
    raise RuntimeError(f"its status was {status!r}" + ("" if is_feasible else ", with no feasible point"))


class _LogParser:
    """Reads bounds, node counts and the start's status from CBC's log, and reports them to the monitor."""

    def __init__(self, task: Task, monitor: Monitor, stop_at: float) -> None:
        self._task, self._monitor, self._stop_at = task, monitor, stop_at
        self._start_value = math.inf if task.start is None else task.program.value(task.start)
        self.incumbent_ceiling = self._start_value
        """The best known value, rounded up. A bound from the log holds only below this."""
        self.has_new_point = False
        self.gap = self.seconds = 0.0

    def read(self, line: str) -> None:
        monitor = self._monitor
        if found := re.search(rf"(?:Integer solution|Solution found) of {NUMBER}", line):
            above = -rounded_down(str(-float(found[1])), 6)
            self.has_new_point |= above < self._start_value
            self.incumbent_ceiling = min(self.incumbent_ceiling, above)
        elif found := re.match(rf"Continuous objective value is {NUMBER}", line):
            # The value of a relaxation that was cut short is no bound.
            if time.monotonic() < self._stop_at and not monitor.should_stop:
                monitor.searched(0)
                monitor.proved(rounded_down(found[1], 6))
        elif found := re.search(rf"After (\d+) nodes.* {NUMBER} best solution, best possible {NUMBER}", line):
            self._progress(int(found[1]), found[2], found[3])
        elif found := re.search(rf"best objective {NUMBER} \(best possible {NUMBER}\).* (\d+) nodes", line):
            # A root that was cut short has no bound, though one is printed.
            if int(found[3]):
                self._progress(int(found[3]), found[1], found[2])
        elif found := re.search(rf"Exiting as integer gap of {NUMBER}", line):
            self.gap = max(self.gap, float(found[1]) * (1 + 1e-7))
        elif found := re.match(r"Enumerated nodes: +(\d+)", line):
            monitor.searched(int(found[1]))
        elif found := re.search(rf"Wallclock seconds\): +{NUMBER}", line):
            self.seconds = float(found[1])
        elif "MIPStart provided solution" in line and self._task.start is not None:
            monitor.used_start("accepted")
            monitor.found(self._task.start)
        elif "mipstart values could not be used" in line:
            monitor.used_start("rejected")

    def _progress(self, nodes: int, incumbent: str, bound: str) -> None:
        self._monitor.searched(nodes)
        # Where the two are equal, CBC may only be repeating the incumbent for want of a bound.
        if float(bound) < min(float(incumbent), self.incumbent_ceiling):
            self._monitor.proved(rounded_down(bound, 8))
