"""Stopping on a signal without leaving temporary files, child processes or a traceback."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


class _Stopped(BaseException):
    """It is not an `Exception`, so that only clean-up code sees it."""


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """Unwind the block when asked to stop, and then end by that signal. A second one ends it at once.

    Ctrl-C leaves as `KeyboardInterrupt`, even if a library that was being imported made another error of it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    usual: dict[int, Any] = dict.fromkeys(_STOPS, signal.SIG_DFL) | {
        signal.SIGINT: signal.default_int_handler
    }
    # A signal that the caller ignores or handles, as under nohup, is left alone.
    taken = {number: handler for number, handler in usual.items() if signal.getsignal(number) == handler}

    def stop(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, taken[number])
        raise KeyboardInterrupt if number == signal.SIGINT else _Stopped

    try:
        for number in taken:
            signal.signal(number, stop)
        yield
    except Exception:
        if not received:
            raise
        raise KeyboardInterrupt from None
    finally:
        for number, handler in taken.items():
            signal.signal(number, handler)
        for number in set(received) - {signal.SIGINT}:
            signal.raise_signal(number)
