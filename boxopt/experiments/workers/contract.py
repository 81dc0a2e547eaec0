"""What the workers need of a job, and the form in which it travels."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast

Record = dict[str, Any]
# A run's record, or the reason why it has none.
Outcome = Record | str


class Job(Protocol):
    """A picklable dataclass that holds all that one run needs."""

    @property
    def data(self) -> object:
        """Large, and the very same object in many jobs."""

    @property
    def longest_seconds(self) -> float:
        """The hard limit on `perform`."""

    def prepare(self) -> None:
        """Import and compile, with no time limit."""

    def perform(self) -> Record: ...

    def lost(self, reason: str) -> Record:
        """The record of a run that died or overran."""


@dataclass(frozen=True)
class Order:
    """A job without its data, which only the process that performs it unpickles."""

    job: bytes
    data_key: int
    longest_seconds: float

    @classmethod
    def of(cls, job: Job) -> Order:
        return cls(pickled(with_data(job, None)), data_key(job), job.longest_seconds)


def data_key(job: Job) -> int:
    """Not the fingerprint: equal tables may have different names, which their records must keep."""
    return id(job.data)


def grouped_by_data(jobs: Sequence[Job]) -> list[Job]:
    """In this order a process needs each data set once, and only one at a time."""
    groups: dict[int, list[Job]] = {}
    for job in jobs:
        groups.setdefault(data_key(job), []).append(job)
    return [job for group in groups.values() for job in group]


def with_data(job: Job, data: object) -> Job:
    return cast(Job, replace(cast(Any, job), data=data))


def record_of(job: Job, outcome: Outcome) -> Record:
    return job.lost(outcome) if isinstance(outcome, str) else outcome


def pickled(thing: object) -> bytes:
    return pickle.dumps(thing, pickle.HIGHEST_PROTOCOL)


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
