"""The two native searches on one incumbent, and the bound that they prove together."""

from __future__ import annotations

import math
from contextlib import suppress

from boxopt.bitsets.table import FaceTable, make_table
from boxopt.exact.backend import SearchTask
from boxopt.exact.native.by_conditions.proofs import SizeProofs
from boxopt.exact.native.by_positives.driver import BranchAndBound
from boxopt.exact.native.incumbent import Incumbent
from boxopt.runtime.deadline import OutOfTimeError


class Searches:
    """`sizes` is None if its table would not fit in memory or in time, and `tree` until it is first used."""

    def __init__(self, task: SearchTask) -> None:
        self.task = task
        table: FaceTable | None = task.faces
        with suppress(OutOfTimeError):
            table = table or make_table(task.grid, task.threads, task.deadline)
        self.incumbent = Incumbent(task, table)
        self.sizes = SizeProofs(task, table, self.incumbent) if table else None
        self.tree: BranchAndBound | None = None

    @property
    def has_tree(self) -> bool:
        """The search by positives knows only the problem's loss. It relaxes any side constraints."""
        side = self.task.grid.side_constraints
        return side is None or side.loss is None

    def made_tree(self) -> BranchAndBound:
        """May raise `OutOfTimeError`."""
        self.tree = self.tree or BranchAndBound(self.task, self.incumbent)
        return self.tree

    @property
    def n_nodes(self) -> int:
        return sum(each.n_nodes for each in (self.sizes, self.tree) if each)

    @property
    def loss_bound(self) -> float:
        """Infinite if no model is feasible."""
        if self.tree and self.tree.is_infeasible:
            return math.inf
        return max((each.loss_bound for each in (self.sizes, self.tree) if each), default=-math.inf)

    @property
    def is_proved(self) -> bool:
        """Whether the incumbent is within the gap of the optimum, or no model is feasible."""
        loss, bound = self.incumbent.loss, self.loss_bound
        margin = self.task.gap * abs(loss) + self.task.grid.tolerance
        return bound == math.inf or (loss < math.inf and bound >= loss - margin)

    @property
    def is_over(self) -> bool:
        return self.is_proved or self.task.deadline.expired
