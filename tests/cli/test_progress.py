"""The lines that show a search as it runs."""

import io
import sys

import pytest

from boxopt.cli.progress import monitoring
from boxopt.result import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def no_forced_colour(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


def test_a_log_gets_a_line_for_each_stage_and_the_last_state(capsys):
    with monitoring("starting") as monitor:
        monitor.update(Progress(0.1, "polishing", None, None))
        for step in range(1000):
            monitor.update(Progress(1.0, "solving", 10.0, step / 200))
        print("chatter from a formulation")
    out, err = capsys.readouterr()
    assert out == ""
    assert len(err.splitlines()) < 10
    assert "polishing" in err
    assert "chatter" in err
    assert err.endswith("solving  best loss 10.00  loss bound 5.00  gap 50.0%\n")


def test_a_terminal_gets_a_live_line_and_notes_as_text(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with monitoring("starting") as monitor:
        monitor.note("[red]odd\x07")
        monitor.update(Progress(1.0, "solving", 10.0, 5.0))
    shown = terminal.getvalue()
    assert "Note: [red]odd\\x07" in shown
    assert "best loss 10.00  loss bound 5.00  gap 50.0%" in shown
    assert shown.endswith("\x1b[2K")
