"""The native search as a backend. Importing this does not load Numba."""

from __future__ import annotations

from functools import partial

from boxopt.runtime.states import Phase
from boxopt.solving.backend import Abilities, Backend, Outcome, SearchTask
from boxopt.solving.tracking import COMPILING, Tracker

NATIVE = "native"


def is_native(solver: object) -> bool:
    return isinstance(solver, str) and solver.strip().lower() == NATIVE


class NativeBackend(Backend):
    solver = NATIVE
    abilities = Abilities(polishes=True, side_constraints=True, limits_work=True)

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def load(self) -> None:
        from boxopt.search import native as preparing

        preparing.prepare(partial(self._tracker.note, COMPILING))

    def search(self, task: SearchTask) -> Outcome:
        from boxopt.search.native import search

        self._tracker.enter(Phase.SOLVING)
        return search(task)
