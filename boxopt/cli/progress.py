"""Showing a search as it runs, on standard error."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace

from rich.console import Console
from rich.live import Live
from rich.text import Text

from boxopt.cli.streams import is_terminal, print_err, print_note
from boxopt.output.wording import progress_figures
from boxopt.result import Progress, RoutineNote
from boxopt.runtime.text import printable

_SECONDS_BETWEEN_LINES = 5
_MAX_SILENT_SECONDS = 30


class Monitor:
    """A terminal gets one line, which updates in place and is erased at the end.

    A log gets a line for each stage, and one every few seconds within a stage.
    """

    def __init__(self, stage: str, for_analyst: bool) -> None:
        self.notes: list[str] = []
        self._for_analyst = for_analyst
        self._console = Console(stderr=True, highlight=False)
        self._is_live = is_terminal(sys.stderr) and self._console.is_interactive
        self._began = self._printed_at = time.monotonic()
        self._latest = Progress(0, stage, None, None)
        self._printed: Progress | None = None
        self._lock = threading.Lock()

    def begin(self, seconds: float = 0) -> None:
        """Show the first stage, for work that reports no progress of its own, with the clock at `seconds`."""
        self.update(replace(self._latest, seconds=seconds))

    def update(self, progress: Progress) -> None:
        self._began = time.monotonic() - progress.seconds
        # An analyst sees the first stage alone, and no figures.
        if not self._for_analyst:
            self._latest = progress
        if not self._is_live and (self._printed is None or self._latest.stage != self._printed.stage):
            self._print_line()

    def note(self, text: str) -> None:
        self.notes.append(text)
        if not (self._for_analyst and isinstance(text, RoutineNote)):
            print_note(text)

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._is_live:
            with Live(console=self._console, get_renderable=self._line, transient=True, refresh_per_second=5):
                # If the process were killed, a hidden cursor would stay hidden.
                self._console.show_cursor()
                yield
            return
        done = threading.Event()
        ticker = threading.Thread(target=self._tick, args=[done], daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
        if self._latest is not self._printed and progress_figures(self._latest):
            self._print_line()

    def _tick(self, done: threading.Event) -> None:
        while not done.wait(_SECONDS_BETWEEN_LINES):
            if self._latest is not self._printed or time.monotonic() - self._printed_at > _MAX_SILENT_SECONDS:
                self._print_line()

    def _print_line(self) -> None:
        with self._lock:
            self._printed, self._printed_at = self._latest, time.monotonic()
            print_err(self._line().plain)

    def _line(self) -> Text:
        clock, latest = Text(f"{time.monotonic() - self._began:5.1f} s", "dim"), self._latest
        stage = Text(printable(latest.stage), "bold")
        return Text("  ").join([clock, stage, *map(Text, progress_figures(latest))])


@contextmanager
def monitoring(first_stage: str, *, for_analyst: bool = False) -> Iterator[Monitor]:
    """Show progress during the block. Anything else that is printed in it goes to standard error too."""
    monitor = Monitor(first_stage, for_analyst)
    with monitor.running(), redirect_stdout(sys.stderr):
        yield monitor
