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
    """Prints plain lines for a log: one for each stage, and one every few seconds within a stage."""

    def __init__(self, stage: str, for_analyst: bool = False) -> None:
        self.notes: list[str] = []
        self._for_analyst = for_analyst
        self._began = time.monotonic()
        self._latest = Progress(0, stage, None, None)
        self._printed: Progress | None = None
        self._printed_at = self._began
        self._lock = threading.Lock()

    def begin(self, seconds: float = 0) -> None:
        """Show the first stage, for work that reports no progress of its own, with the clock at `seconds`."""
        self.update(replace(self._latest, seconds=seconds))

    def update(self, progress: Progress) -> None:
        if self._for_analyst:
            # An analyst sees the first stage alone, and no figures.
            self._began = time.monotonic() - progress.seconds
            if self._printed is None:
                self._print_line()
            return
        is_new_stage = self._printed is None or progress.stage != self._printed.stage
        self._began, self._latest = time.monotonic() - progress.seconds, progress
        if is_new_stage:
            self._print_line()

    def note(self, text: str) -> None:
        self.notes.append(text)
        if not (self._for_analyst and isinstance(text, RoutineNote)):
            self._print_note(text)

    def _print_note(self, text: str) -> None:
        print_note(text)

    @contextmanager
    def running(self) -> Iterator[None]:
        done = threading.Event()

        def tick() -> None:
            while not done.wait(_SECONDS_BETWEEN_LINES):
                if (
                    self._latest is not self._printed
                    or time.monotonic() - self._printed_at > _MAX_SILENT_SECONDS
                ):
                    self._print_line()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            done.set()
            ticker.join()
        if self._latest is not self._printed and progress_figures(self._latest):
            self._print_line()

    def _print_line(self) -> None:
        with self._lock:
            self._printed, self._printed_at = self._latest, time.monotonic()
            print_err("  ".join(self._parts()))

    def _parts(self) -> list[str]:
        latest = self._latest
        return [
            f"{time.monotonic() - self._began:5.1f} s",
            printable(latest.stage),
            *progress_figures(latest),
        ]


class LiveMonitor(Monitor):
    """Shows one line on a terminal, which updates in place and is erased at the end."""

    def __init__(self, stage: str, console: Console, for_analyst: bool = False) -> None:
        super().__init__(stage, for_analyst)
        self._console = console

    def _print_note(self, text: str) -> None:
        self._console.print(Text(f"Note: {printable(text)}"))

    @contextmanager
    def running(self) -> Iterator[None]:
        with Live(console=self._console, get_renderable=self._line, transient=True, refresh_per_second=5):
            # If the process were killed, a hidden cursor would stay hidden.
            self._console.show_cursor()
            yield

    def _print_line(self) -> None:
        """The live line already shows it."""

    def _line(self) -> Text:
        clock, stage, *figures = self._parts()
        return Text("  ").join([Text(clock, "dim"), Text(stage, "bold"), *map(Text, figures)])


@contextmanager
def monitoring(first_stage: str, *, for_analyst: bool = False) -> Iterator[Monitor]:
    """Show progress during the block. Anything else that is printed in it goes to standard error too."""
    console = Console(stderr=True, highlight=False)
    is_live = is_terminal(sys.stderr) and console.is_interactive
    monitor = LiveMonitor(first_stage, console, for_analyst) if is_live else Monitor(first_stage, for_analyst)
    with monitor.running(), redirect_stdout(sys.stderr):
        yield monitor
