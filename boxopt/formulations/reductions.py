"""Which reductions a built-in `build` may make, given what a user's code goes on to add to its model.

A subclass calls ``super().build(problem, n_boxes)`` before it adds anything, and passes no more arguments. So
`solve` runs it first on an outline, reads what it added, and runs it again under the reductions that remain.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from boxopt.problem import Problem
from boxopt.search.evaluator import Directions, Evaluator


@dataclass(frozen=True, eq=False)
class Reductions:
    """By default there is none, and the model is exact whatever is added to it."""

    directions: Directions | None = None
    """Boxes may shrink to the rows that can help, and be put in any order."""
    merges_rows: bool = False
    """Rows that are not identical may share an example."""

    @classmethod
    def of(cls, problem: Problem) -> Reductions:
        """All that hold if nothing is added."""
        return cls(Evaluator(problem).directions, merges_rows=not problem.requirements.keep)


NO_REDUCTIONS = Reductions()
OUTLINE = Reductions()
"""Asks for the base model alone, in which nothing ties `covered` to the boxes. It is quick to build."""


class NoOutlineError(BaseException):
    """Only the whole model can tell what this formulation asks.

    It is not an `Exception`, so that user code does not catch it.
    """


_CURRENT: ContextVar[tuple[Problem, Reductions] | None] = ContextVar("reductions", default=None)


@contextmanager
def building(problem: Problem, reductions: Reductions) -> Iterator[None]:
    token = _CURRENT.set((problem, reductions))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def is_outlining() -> bool:
    """Whether a user's `build` is running on an outline."""
    return (current := _CURRENT.get()) is not None and current[1] is OUTLINE


def reductions_for(problem: Problem) -> Reductions | None:
    """What `building` allows for this problem, or None outside it."""
    if (current := _CURRENT.get()) is None:
        return None
    if current[0] is problem:
        return current[1]
    # A subclass passed on another problem, whose requirements would not be read as additions.
    if current[1] is OUTLINE:
        raise NoOutlineError
    return NO_REDUCTIONS
