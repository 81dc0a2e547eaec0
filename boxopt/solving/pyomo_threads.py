"""Running Pyomo under a deadline: one thread at a time, which can be cancelled."""

from __future__ import annotations

import ctypes
import gc
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from boxopt.runtime.deadline import Deadline

T = TypeVar("T")

_POLL_SECONDS = 0.02
# Pyomo is not thread-safe: solves in several threads take turns to build.
_PYOMO_LOCK = threading.Lock()


class _Cancelled(BaseException):
    """Raised inside a cancelled thread. It is not an `Exception`, so that user code does not catch it."""


class _CancellableThread(threading.Thread, Generic[T]):
    result: T

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__(name="boxopt-build", daemon=True)
        self._work = work
        self.error: BaseException | None = None
        self.is_cancelled = False
        self.is_done = threading.Event()
        self._exit_lock = threading.Lock()

    def run(self) -> None:
        with suppress(_Cancelled):
            try:
                self.result = self._work()
            except BaseException as error:
                self.error = None if self.is_cancelled else error
            with self._exit_lock:
                self.is_done.set()

    def cancel(self) -> None:
        """End the thread at its next line of Python. A native call is not interrupted."""
        with self._exit_lock:
            if self.ident is not None and not self.is_done.is_set():
                self.is_cancelled = True
                thread, error = ctypes.c_ulong(self.ident), ctypes.py_object(_Cancelled)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)


def run_pyomo(work: Callable[[], T], deadline: Deadline) -> T:
    """Call `work` under the Pyomo lock, and raise `OutOfTimeError` as soon as the deadline passes."""
    with pyomo_lock(deadline):
        deadline.check()
        thread, was_collecting = _CancellableThread(work), gc.isenabled()
        try:
            thread.start()
            while not thread.is_done.wait(_POLL_SECONDS):
                deadline.check()
        finally:
            thread.cancel()
            # A build pauses the garbage collector, and one that was cancelled may never resume it.
            if was_collecting:
                gc.enable()
    if thread.error is not None:
        raise thread.error
    return thread.result


@contextmanager
def pyomo_lock(deadline: Deadline) -> Iterator[None]:
    """Hold the lock, but wait only until the deadline, so that another solve's build loses no answer."""
    is_held = False
    # A user's `build` may call `solve`, and the lock is then held for it already.
    if not isinstance(threading.current_thread(), _CancellableThread):
        while not (is_held := _PYOMO_LOCK.acquire(timeout=_POLL_SECONDS)) and not deadline.expired:
            pass
    try:
        yield
    finally:
        if is_held:
            _PYOMO_LOCK.release()


def _is_not_from_cancelled_thread(_: logging.LogRecord) -> bool:
    """Pyomo logs an error for the component that it was building when it was cancelled."""
    return not getattr(threading.current_thread(), "is_cancelled", False)


logging.getLogger("pyomo.core").addFilter(_is_not_from_cancelled_thread)
