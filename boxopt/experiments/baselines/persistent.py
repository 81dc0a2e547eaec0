"""A program in another language that stays alive between fits, since it takes longer to start than to fit.

It first answers with its versions. A request is a line with the number of lines that follow, then those.
An answer is the lines between BEGIN and END. The program ends when its input does, and so with its parent.
"""

from __future__ import annotations

import atexit
import io
import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from boxopt.errors import BoxoptError, UnavailableError
from boxopt.experiments.baselines.encoding import cost_weights, scaled_columns, scaled_to_mean_one
from boxopt.features import Flags, Floats
from boxopt.problem import Problem


class PersistentProcess:
    """A program that starts on first use. `find_command` gives its command line, or None if it is absent."""

    _process: subprocess.Popen[str] | None

    def __init__(self, name: str, find_command: Callable[[], list[str] | None], remedy: str) -> None:
        self._name, self._find_command, self._remedy = name, find_command, remedy
        self._versions: dict[str, str] = {}
        self._reset()
        atexit.register(self.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def load(self) -> dict[str, str]:
        """Start the program unless it is running, and give its versions."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.close()
                self._start()
            return dict(self._versions)

    def request(self, lines: Sequence[str]) -> list[str]:
        with self._lock:
            self.load()
            return self._exchange("\n".join([str(len(lines)), *lines, ""]))

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            # Leaving the block closes the pipes and reaps the process.
            with suppress(OSError), process:
                pass

    def _reset(self) -> None:
        self._process = None
        self._lock = threading.RLock()

    def _start(self) -> None:
        command = self._find_command()
        if command is None:
            raise UnavailableError(f"{self._name} is not installed: {self._remedy}")
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
            self._versions = dict(line.split(" ", 1) for line in self._exchange(""))
        except (OSError, BoxoptError) as error:
            raise UnavailableError(f"{error}; {self._remedy}") from error

    def _exchange(self, text: str) -> list[str]:
        assert self._process and self._process.stdin and self._process.stdout
        lines: list[str] = []
        try:
            with suppress(OSError):
                self._process.stdin.write(text)
                self._process.stdin.flush()
            for line in self._process.stdout:
                if line == "END\n":
                    return lines[lines.index("BEGIN") + 1 :]
                lines.append(line.rstrip("\n"))
            raise BoxoptError(f"{self._name} stopped: {_error_message(lines)}")
        except BaseException:
            # After Ctrl-C as well: the next request must not get this one's answer.
            self.close()
            raise


def _error_message(lines: list[str]) -> str:
    first = next((at for at, line in enumerate(lines) if "error" in line.lower() or "Exception" in line), 0)
    return " ".join(" ".join(lines[first : first + 2]).split())[:200] or "it gave no reason"


def level_counts(problem: Problem) -> list[int]:
    """The levels of each feature: 0 for a number, and at least 2 for a category, as C5.0 requires."""
    return [max(2, len(feature.levels)) if feature.kind == "category" else 0 for feature in problem.features]


def table_lines(problem: Problem, rows: Floats) -> tuple[list[str], Floats, list[str]]:
    """The training rows, their costs, and `rows`, as numbers with commas between and ? for a missing one.

    The last column is the class. Levels are positions, so none of the user's text reaches the program.
    """
    text = io.StringIO()
    classes = np.concatenate([problem.y, np.full(len(rows), np.nan)])
    counted = problem.weights > 0
    table = np.column_stack([scaled_columns(problem, rows), classes])
    np.savetxt(text, table[np.concatenate([counted, np.ones(len(rows), dtype=bool)])], "%.12g", ",")
    lines = text.getvalue().replace("nan", "?").splitlines()
    costs = scaled_to_mean_one(cost_weights(problem)[counted])
    return lines[: len(costs)], costs, lines[len(costs) :]


def read_flags(digits: str) -> Flags:
    return np.array([digit == "1" for digit in digits], dtype=bool)
