"""What the workers need of a job, and the form in which it is sent to them."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast

Record = dict[str, Any]


class Job(Protocol):
    """A picklable dataclass that holds all that one run needs."""

    @property
    def data(self) -> object:
        """The data set, which is large and is the same object in many jobs."""

    @property
    def longest_seconds(self) -> float:
        """The hard limit on `run`."""

    def prepare(self) -> None:
        """Import and compile, with no time limit."""

    def run(self) -> Record: ...

    def failure_record(self, reason: str) -> Record:
        """The record of a run that crashed or overran."""


@dataclass(frozen=True)
class Task:
    """A pickled job without its data, which is sent to each process only once."""

    job: bytes
    data_key: int
    longest_seconds: float

    @classmethod
    def of(cls, job: Job) -> Task:
        # Not the fingerprint: equal tables may have different names, which their records must keep.
        return cls(pickled(with_data(job, None)), id(job.data), job.longest_seconds)


def grouped_by_data(jobs: Sequence[Job]) -> list[Job]:
    """In this order a process needs each data set once, and only one at a time."""
    groups: dict[int, list[Job]] = {}
    for job in jobs:
        groups.setdefault(id(job.data), []).append(job)
    return [job for group in groups.values() for job in group]


def with_data(job: Job, data: object) -> Job:
    return cast(Job, replace(cast(Any, job), data=data))


def to_record(job: Job, answer: Record | str) -> Record:
    """A worker answers with the run's record, or with the reason why there is none."""
    return job.failure_record(answer) if isinstance(answer, str) else answer


def pickled(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def describe_error(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
