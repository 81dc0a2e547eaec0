"""Showing how many of an experiment's runs are done, on standard error."""

import math
import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from boxopt.cli.streams import is_terminal, print_err

_SECONDS_BETWEEN_LINES = 10


def duration(seconds: float) -> str:
    """The time in words. It is rounded up, because it is shown as an upper limit."""
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


class RunProgress:
    """Shows a progress bar on a terminal, and elsewhere prints a line every few seconds."""

    def __init__(self, total: int) -> None:
        self.count = self._failed = 0
        self._total = total
        self._started_at = self._printed_at = time.monotonic()
        console = Console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        self._is_live = is_terminal(sys.stderr) and console.is_interactive
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._is_live:
            self._bar.start()
            # Were the process killed, a hidden cursor would stay hidden.
            self._bar.console.show_cursor()

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def add(self, *, has_failed: bool) -> None:
        self.count += 1
        self._failed += has_failed
        failures = f"{self._failed:,} failed" if self._failed else ""
        self._bar.update(self._task, completed=self.count, description=failures)
        now = time.monotonic()
        is_due = now - self._printed_at >= _SECONDS_BETWEEN_LINES or self.count in (1, self._total)
        if is_due and not self._is_live:
            self._printed_at = now
            print_err(
                f"{now - self._started_at:7.0f} s  {self.count:,} of {self._total:,}  {failures}".rstrip()
            )
