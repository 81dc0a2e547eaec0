"""The progress of a solve: its stage, best loss and bound over time, and its notes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from boxopt.result import Progress
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.states import Phase


class Tracker:
    """Records the lowest loss and the highest bound reported, and calls back on each change."""

    def __init__(
        self, on_progress: Callable[[Progress], None] | None, on_note: Callable[[str], None] | None
    ) -> None:
        self._on_progress, self._on_note = on_progress, on_note
        self.deadline = Deadline.after(None)
        self.trajectory: list[Progress] = []
        self.notes: list[str] = []
        self.maximised_from: float | None = None
        self.loss_offset = 0.0
        """Added to each figure that is reported. It is the cost of any rules that are kept."""
        self._stage = ""
        self._loss: float | None = None
        self._loss_bound: float | None = None

    def start_clock(self, time_limit: float | None) -> Deadline:
        self.deadline = Deadline.after(time_limit)
        return self.deadline

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(str(text))
            if self._on_note:
                self._on_note(text)

    def enter(self, phase: Phase) -> None:
        self._stage = phase.value
        self._record()

    def report(self, loss: float | None, loss_bound: float | None) -> None:
        loss, loss_bound = self._shifted(loss), self._shifted(loss_bound)
        if loss is not None and (self._loss is None or loss < self._loss):
            self._loss = loss
        if loss_bound is not None and (self._loss_bound is None or loss_bound > self._loss_bound):
            self._loss_bound = loss_bound
        self._record()

    def close(self, loss: float | None, loss_bound: float | None) -> None:
        """End on the result's own figures. An earlier bound above the final one was withdrawn."""
        loss, loss_bound = self._shifted(loss), self._shifted(loss_bound)
        if loss_bound is not None:
            self.trajectory = [
                replace(point, loss_bound=min(point.loss_bound, loss_bound)) if point.loss_bound else point
                for point in self.trajectory
            ]
        elif loss is not None:
            self.trajectory = [replace(point, loss_bound=None) for point in self.trajectory]
        self._loss, self._loss_bound = loss, loss_bound
        self._record()

    def _shifted(self, loss: float | None) -> float | None:
        return None if loss is None else loss + self.loss_offset

    def _record(self) -> None:
        loss, bound = self._loss, self._loss_bound
        if loss is not None and bound is not None:
            bound = min(bound, loss)
        point = Progress(self.deadline.elapsed, self._stage, loss, bound, self.maximised_from)
        if self.trajectory and replace(self.trajectory[-1], seconds=point.seconds) == point:
            return
        self.trajectory.append(point)
        if self._on_progress:
            self._on_progress(point)
