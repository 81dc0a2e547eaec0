"""A clock for deadlines that only the test moves, so that no outcome depends on the machine's speed."""

import time

# A time limit that no test reaches in real time. A solver's own limit runs on the real clock.
LONG = 100_000


class ControlledClock:
    """Stands in for the `time` module in boxopt.runtime.deadline."""

    def __init__(self):
        self._started = self._now = time.monotonic()

    def monotonic(self):
        return self._now

    def expire(self):
        """Move to the moment at which a limit of `LONG` seconds is over. A second call changes nothing."""
        self._now = self._started + LONG + 1
