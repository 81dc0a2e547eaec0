"""One deadline for a whole solve, which Ctrl-C brings forward to now."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from boxopt.runtime.states import StopReason


class OutOfTimeError(Exception):
    """The deadline passed in a step that has no partial answer to return."""


@dataclass(frozen=True)
class Deadline:
    """A time to stop at, on the monotonic clock. Those made by `share` keep its start and interruption."""

    began: float
    ends: float
    _interruption: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def after(cls, seconds: float | None) -> Deadline:
        now = time.monotonic()
        return cls(now, math.inf if seconds is None else now + seconds)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    @property
    def remaining(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self.ends - time.monotonic())

    @property
    def expired(self) -> bool:
        return self.remaining <= 0

    @property
    def interrupted(self) -> bool:
        return self._interruption.is_set()

    @property
    def stop_reason(self) -> StopReason:
        """Why a step that this deadline cut short has stopped."""
        return StopReason.INTERRUPT if self.interrupted else StopReason.TIME_LIMIT

    def interrupt(self) -> None:
        self._interruption.set()

    def check(self) -> None:
        if self.expired:
            raise OutOfTimeError

    def share(self, fraction: float, *, max_seconds: float = math.inf) -> Deadline:
        """A deadline for one step: this fraction of the time left, and at most `max_seconds`."""
        return replace(self, ends=time.monotonic() + min(fraction * self.remaining, max_seconds))

    @contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        """Let the first Ctrl-C expire the deadline, keeping the best model so far. A second aborts."""
        previous = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(previous):
            yield
            return

        def on_sigint(*_: object) -> None:
            self.interrupt()
            signal.signal(signal.SIGINT, previous)

        signal.signal(signal.SIGINT, on_sigint)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
