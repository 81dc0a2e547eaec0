"""Choosing the cutoffs of the passes that raise the bound.

A depth-first search proves nothing until it ends. But a pass with a low cutoff ends soon, and proves that no
loss lies below it. The nodes of a pass grow about exponentially with its cutoff, so two finished passes
predict the next.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

GROWTH = 3.0
_FIRST_SHARE = 0.03
_MIN_STEP_SHARE, _MAX_STEP_SHARE = 0.002, 0.2
_MIN_NODE_LIMIT = 3000
_NODE_LIMIT_FACTOR = 6


class PassSize(NamedTuple):
    """A pass's cutoff, and the nodes that it took or may take."""

    cutoff: float
    n_nodes: int


@dataclass
class CutoffSchedule:
    """The complete passes so far, and how many in a row have since hit their node limit.

    The cutoffs rise as in iterative deepening.
    """

    finished: list[PassSize] = field(default_factory=list)
    n_overruns: int = 0

    def next(self, target: float, growth: float) -> PassSize:
        """A cutoff whose pass should take `growth` times the last one's nodes, and its node limit."""
        last = self.finished[-1] if self.finished else PassSize(0.0, 0)
        step = min(_MAX_STEP_SHARE * target, max(2 * last.cutoff, _FIRST_SHARE * target))
        if self.slope > 0:
            step = min(step, max(math.log(growth) / self.slope, _MIN_STEP_SHARE * target))
        # After a pass that hit its node limit, take a smaller step and allow more nodes.
        backoff = 2**self.n_overruns
        return PassSize(
            last.cutoff + step / backoff,
            int(backoff * max(_MIN_NODE_LIMIT, _NODE_LIMIT_FACTOR * growth * last.n_nodes)),
        )

    def record(self, size: PassSize, is_complete: bool) -> None:
        self.n_overruns = 0 if is_complete else self.n_overruns + 1
        if is_complete:
            self.finished.append(size)

    def predict_nodes(self, cutoff: float) -> float:
        last = self.finished[-1]
        return last.n_nodes * math.exp(min(50.0, self.slope * (cutoff - last.cutoff)))

    @property
    def slope(self) -> float:
        if len(self.finished) < 2:
            return 0.0
        before, last = self.finished[-2:]
        return max(0.0, math.log(last.n_nodes / before.n_nodes) / (last.cutoff - before.cutoff))
