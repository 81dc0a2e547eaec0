"""Running chains of the swap search on threads."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from boxopt.bitsets.arrays import ALL_ROWS
from boxopt.bitsets.table import N_CHAINS, FaceTable
from boxopt.boxes import Boxes
from boxopt.geometry.grid import Grid
from boxopt.heuristics.swaps import model as fields
from boxopt.heuristics.swaps.model import BOX, MAX_CONDITIONS, NONE, THRESHOLD, Chain
from boxopt.heuristics.swaps.rounds import run_rounds
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import private_zeros, random_state, run_until

_UNLIMITED = 2**62
_MAX_RANGES = 64
_FIRST_PENALTY = 10.0
_MAX_TIGHT_CAP = 12


def suits_swaps(grid: Grid) -> bool:
    """Whether conditions are scarce, or there are side constraints. Otherwise annealing does better."""
    problem = grid.problem
    is_scarce = problem.condition_cost > 0 or problem.requirements.max_conditions is not None
    return is_scarce or grid.side_constraints is not None


def needs_only_swaps(grid: Grid) -> bool:
    """Whether annealing would add nothing: it is weak under a cap, and knows no side constraints."""
    cap = grid.problem.requirements.max_conditions
    return grid.side_constraints is not None or (cap is not None and cap <= _MAX_TIGHT_CAP)


class SwapSearch:
    """A search that can be resumed. Unless a deadline stops it, its result depends on the seed alone."""

    def __init__(
        self,
        table: FaceTable,
        max_boxes: int,
        seed: int,
        n_chains: int = N_CHAINS,
        max_conditions: int | None = None,
    ) -> None:
        self._table, self._stop = table, private_zeros(np.int64, 1)
        cap = table.grid.problem.requirements.max_conditions if max_conditions is None else max_conditions
        self.max_conditions = MAX_CONDITIONS if cap is None else min(int(cap), MAX_CONDITIONS)
        self._max_boxes = min(max_boxes, self.max_conditions) if table.n_faces else 0
        self._chains = [self._new_chain(number, seed) for number in range(n_chains if self._max_boxes else 0)]

    @property
    def best_loss(self) -> float:
        return min((float(chain.values[fields.BEST_LOSS]) for chain in self._chains), default=math.inf)

    @property
    def stall_rounds(self) -> float:
        stalls = (
            chain.counts[fields.ROUNDS] - chain.counts[fields.LAST_GAIN_ROUND] for chain in self._chains
        )
        return float(max(stalls, default=math.inf))

    def start_from(self, boxes: Boxes) -> None:
        """Let the chain with the worst model go on from this one, if it fits."""
        model = self._table.from_boxes(boxes)
        conditions = [
            (threshold, self._table.face_of(threshold), box)
            for box, thresholds in enumerate(model)
            for threshold in thresholds
        ]
        if conditions and len(conditions) <= self.max_conditions and len(model) <= self._max_boxes:
            chain = max(self._chains, key=lambda chain: chain.values[fields.BEST_LOSS])
            chain.accepted[:, BOX] = NONE
            chain.accepted[: len(conditions)] = conditions

    def advance(self, deadline: Deadline, max_stall_rounds: float, max_work: float = math.inf) -> None:
        """Search until each chain has gone so many rounds without a gain, or has done `max_work` more."""
        for chain in self._chains:
            chain.counts[fields.MAX_WORK] = min(int(chain.counts[fields.WORK]) + max_work, _UNLIMITED)
            if chain.counts[fields.ROUNDS] - chain.counts[fields.LAST_GAIN_ROUND] >= max_stall_rounds:
                chain.counts[fields.LAST_GAIN_ROUND] = chain.counts[fields.ROUNDS]
            # Another search may have used the scratch sets.
            chain.held[:] = NONE

        def run(chains: list[Chain]) -> None:
            for chain in chains:
                run_rounds(self._table.sets, chain, int(min(max_stall_rounds, _UNLIMITED)))

        if n_jobs := min(self._table.n_threads, len(self._chains)):
            run_until(
                deadline, self._stop, [partial(run, self._chains[job::n_jobs]) for job in range(n_jobs)]
            )

    def best(self) -> Boxes | None:
        """The best model found that meets the constraints."""
        found = [chain for chain in self._chains if chain.values[fields.BEST_LOSS] < math.inf]
        if not found:
            return None
        slots = min(found, key=lambda chain: chain.values[fields.BEST_LOSS]).best
        boxes = (sorted(slots[slots[:, BOX] == box, THRESHOLD].tolist()) for box in range(self._max_boxes))
        return self._table.to_boxes(box for box in boxes if box)

    def _new_chain(self, number: int, seed: int) -> Chain:
        table, sets = self._table, self._table.sets
        slots, accepted, best = private_zeros(np.int64, 3, self.max_conditions, 3)
        slots[:, BOX] = accepted[:, BOX] = NONE
        everyone = sets.words[ALL_ROWS * sets.n_words :][: sets.n_words]
        weights = np.unpackbits(everyone.view(np.uint8)).reshape(-1, 64).sum(axis=1) * sets.word_weights
        totals = np.array([math.fsum(each) for each in np.split(weights, sets.sections[1:-1])])
        totals = totals[: 2 + 2 * sets.n_limits]
        chain = Chain(
            table.scratch(number),
            slots,
            accepted,
            best,
            held=private_zeros(np.int64, self.max_conditions),
            lengths=private_zeros(np.int64, self._max_boxes),
            counts=private_zeros(np.int64, 8),
            values=private_zeros(np.float64, 3),
            totals=totals,
            offsets=private_zeros(np.float64, 1 + sets.n_limits),
            admitted=private_zeros(np.float64, int(np.diff(sets.first_stored).max()) + 3, len(totals)),
            ranges=private_zeros(np.int64, _MAX_RANGES, 2),
            # Local optima differ by about the noise in a count of positives.
            temperature=float(totals[0]) / math.sqrt(table.grid.n_positives),
            random=random_state([seed, number]),
            stop=self._stop,
        )
        chain.values[:] = math.inf, _FIRST_PENALTY, 1.0
        chain.counts[fields.TABU_FACE] = NONE
        return chain
