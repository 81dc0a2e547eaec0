"""What the adapters of stand-alone programs share: the model file, and a log read as it is written."""

from __future__ import annotations

import math
import os
import queue
import re
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from boxopt.solvers.contract import Availability, LinearProgram

NUMBER = r"([-+]?\d[\d.]*(?:e[-+]?\d+)?)"
_POLL_SECONDS = 0.02
_COMMAND_TIMEOUT_SECONDS = 20


def find_program(command: list[str], version_pattern: str, remedy: str) -> Availability:
    """Whether a program is installed, and its version, which `command` prints."""
    if shutil.which(command[0]) is None:
        return Availability(installed=False, remedy=remedy)
    with suppress(OSError, subprocess.TimeoutExpired):
        if version := re.search(version_pattern, output_of(command)):
            return Availability(installed=True, licensed=True, version=version[1])
    return Availability(installed=False, remedy=f"{shutil.which(command[0])} does not run; {remedy}")


def output_of(command: list[str]) -> str:
    """Run a quick command, and return all that it prints."""
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=_COMMAND_TIMEOUT_SECONDS,
    ).stdout


def rounded_down(printed: str, digits: int) -> float:
    """A lower bound on the number that was printed to this many significant digits."""
    value = float(printed)
    return value - abs(value) * 10.0 ** (1 - digits)


class RunningProgram:
    """A program in `folder`, which is killed when the block ends."""

    def __init__(self, command: list[str], folder: Path, log_file: str | None = None) -> None:
        # On a pipe, a program holds its log back until a buffer is full. On a terminal it does not.
        try:
            reading, writing = os.openpty()
        except (AttributeError, OSError):
            reading, writing = os.pipe()
        command = [str(Path(shutil.which(command[0]) or command[0]).absolute()), *command[1:]]
        try:
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=writing, stderr=writing
            )
        finally:
            os.close(writing)
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._last: deque[str] = deque(maxlen=2)
        threading.Thread(target=self._read, args=(reading, log_file or os.devnull), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def lines(self) -> Iterator[str]:
        """Yield each line of the log. While it is silent, empty lines let the caller check the time."""
        while True:
            try:
                line = self._lines.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                line = ""
            if line is None:
                self.process.wait()
                return
            yield line

    def failure(self) -> RuntimeError:
        code = self.process.wait()
        ended = f"was ended by signal {-code}" if code < 0 else f"gave no answer (exit code {code})"
        return RuntimeError(f"its program {ended} after {' '.join(self._last)!r}")

    def _read(self, descriptor: int, log_file: str) -> None:
        # A terminal ends with an error where a pipe ends with nothing.
        with (
            suppress(OSError),
            os.fdopen(descriptor, errors="replace") as log,
            Path(log_file).open("a", buffering=1, encoding="utf-8") as saved,
        ):
            for written in log:
                saved.write(written)
                if line := written.strip():
                    self._last.append(line)
                    self._lines.put(line)
        self._lines.put(None)


def write_mps(program: LinearProgram, path: Path, cutoff: float = math.inf) -> None:
    """Free MPS with every digit. Column j is ``xj``.

    Readers disagree on the sign of an objective's constant, so it is the cost of a last column, fixed at 1.
    A finite `cutoff` adds a row that holds the objective to at most that.
    """
    lower, upper = program.row_lower, program.row_upper
    kinds = np.select([lower == upper, np.isfinite(upper), np.isfinite(lower)], ["E", "L", "G"], "N")
    limits = np.where(np.isfinite(upper), upper, np.where(np.isfinite(lower), lower, 0))
    has_cutoff = math.isfinite(cutoff)
    with path.open("w", encoding="ascii") as file:
        file.write("NAME boxopt FREE\nROWS\n N cost\n")
        file.writelines(f" {kind} r{i}\n" for i, kind in enumerate(kinds.tolist()))
        file.write(" L cutoff\n" * has_cutoff + "COLUMNS\n")
        file.writelines(_columns(program, has_cutoff))
        file.write(f" one cost {float(program.offset)!r}\nRHS\n")
        file.writelines(f" rhs r{i} {limit!r}\n" for i, limit in enumerate(limits.tolist()) if limit)
        if has_cutoff:
            file.write(f" rhs cutoff {float(cutoff - program.offset)!r}\n")
        ranged = np.flatnonzero(np.isfinite(lower) & np.isfinite(upper) & (lower != upper))
        file.write("RANGES\n" * bool(len(ranged)))
        file.writelines(f" range r{i} {float(upper[i] - lower[i])!r}\n" for i in ranged)
        file.write("BOUNDS\n")
        file.writelines(_bounds(program))
        file.write(" FX bound one 1\n" + "SOS\n" * bool(program.ordered_sets))
        for number, (level, columns) in enumerate(program.ordered_sets):
            file.write(f" S{level} SOS s{number}\n")
            file.writelines(f" x{j} {weight}\n" for weight, j in enumerate(columns, 1))
        file.write("ENDATA\n")


def _columns(program: LinearProgram, has_cutoff: bool) -> Iterator[str]:
    starts = program.column_starts.tolist()
    values, positions = np.unique(program.coefficients, return_inverse=True)
    texts = [repr(value) for value in values.tolist()]
    in_integers = False
    for j, (cost, is_integer) in enumerate(zip(program.cost.tolist(), program.is_integer, strict=True)):
        if is_integer != in_integers:
            in_integers = is_integer
            yield f" m{j} 'MARKER' '{'INTORG' if is_integer else 'INTEND'}'\n"
        yield f" x{j} cost {cost!r}\n"
        if has_cutoff and cost:
            yield f" x{j} cutoff {cost!r}\n"
        span = slice(starts[j], starts[j + 1])
        entries = zip(program.rows[span].tolist(), positions[span].tolist(), strict=True)
        yield "".join([f" x{j} r{row} {texts[position]}\n" for row, position in entries])
    if in_integers:
        yield " last 'MARKER' 'INTEND'\n"


def _bounds(program: LinearProgram) -> Iterator[str]:
    """Write both bounds, as readers disagree on the defaults. GLPK needs an integer's bounds to be whole."""
    lowers = np.where(program.is_integer, np.ceil(program.lower), program.lower).tolist()
    uppers = np.where(program.is_integer, np.floor(program.upper), program.upper).tolist()
    for j, (lower, upper) in enumerate(zip(lowers, uppers, strict=True)):
        yield f" MI bound x{j}\n" if math.isinf(lower) else f" LO bound x{j} {lower!r}\n"
        yield f" PL bound x{j}\n" if math.isinf(upper) else f" UP bound x{j} {upper!r}\n"
