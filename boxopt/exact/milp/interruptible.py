"""Running Pyomo code, ours or a user's, that knows nothing of deadlines."""

from __future__ import annotations

import ctypes
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from boxopt.runtime.deadline import Deadline

Answer = TypeVar("Answer")

_POLL_SECONDS = 0.02
# Pyomo is not thread-safe: solves in several threads take turns to build.
_PYOMO = threading.Lock()


class _Abandoned(BaseException):
    """Raised inside a job whose time is up. It is no `Exception`, so that the job does not swallow it."""


class _Job(threading.Thread, Generic[Answer]):
    answer: Answer

    def __init__(self, work: Callable[[], Answer]) -> None:
        super().__init__(name="boxopt-build", daemon=True)
        self._work = work
        self.error: BaseException | None = None
        self.is_abandoned = False
        self.is_done = threading.Event()
        self._leaving = threading.Lock()

    def run(self) -> None:
        with suppress(_Abandoned):
            try:
                self.answer = self._work()
            except BaseException as error:
                self.error = None if self.is_abandoned else error
            with self._leaving:
                self.is_done.set()

    def abandon(self) -> None:
        """The job ends at its next line of Python. A native call that it is in runs on until it returns."""
        with self._leaving:
            if self.ident is not None and not self.is_done.is_set():
                self.is_abandoned = True
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self.ident), ctypes.py_object(_Abandoned)
                )


def run_pyomo(work: Callable[[], Answer], deadline: Deadline) -> Answer:
    """What `work` returns or raises, or `OutOfTimeError` as soon as the deadline passes."""
    deadline.check()
    while not _PYOMO.acquire(timeout=_POLL_SECONDS):
        deadline.check()
    job = _Job(work)
    try:
        job.start()
        while not job.is_done.wait(_POLL_SECONDS):
            deadline.check()
    finally:
        job.abandon()
        _PYOMO.release()
    if job.error is not None:
        raise job.error
    return job.answer


@contextmanager
def pyomo_turn(deadline: Deadline) -> Iterator[None]:
    """A turn for a short step on a model of one's own.

    Once the time is up the step goes ahead regardless: another solve's long build must not cost an answer.
    """
    is_held = False
    if not isinstance(threading.current_thread(), _Job):
        while not (is_held := _PYOMO.acquire(timeout=_POLL_SECONDS)) and not deadline.expired:
            pass
    try:
        yield
    finally:
        if is_held:
            _PYOMO.release()


def _is_from_live_code(_: logging.LogRecord) -> bool:
    """Pyomo logs an error for the component that it was building when it was abandoned."""
    return not getattr(threading.current_thread(), "is_abandoned", False)


logging.getLogger("pyomo.core").addFilter(_is_from_live_code)
