"""Parallel depth-first search, in which busy threads donate open nodes to idle ones."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import BLOCK_WORDS, aligned_zeros, private_zeros, run_until
from boxopt.search.by_positives.nodes import (
    IDLE,
    N_BUCKETS,
    STOP,
    InducedSets,
    Node,
    Parameters,
    SearchState,
    Stack,
    Tables,
    Workspace,
)
from boxopt.search.by_positives.tree import depth_first_search
from boxopt.search.grid import Codes

_INITIAL_STACK_HEIGHT = 64
# Below this many nodes, threads cost more than they save.
_MIN_NODES_FOR_THREADS = 2000
_MAX_NODES_PER_CALL = 2**62
# Each box needs an entry in the cache. A few more gain speed, and are kept to 4 MB.
_MAX_SPARE_ENTRIES, _MAX_SPARE_WORDS = 4, 500_000


@dataclass
class Pass:
    """A resumable search for a model with a loss below `cutoff`, which falls when one is found."""

    cutoff: float
    open_nodes: list[Node]
    n_nodes: int = 0

    @property
    def is_complete(self) -> bool:
        """Whether the tree is exhausted, which proves that no model has a loss below `cutoff`."""
        return not self.open_nodes


@dataclass
class _Worker:
    stack: Stack
    work: Workspace
    state: SearchState


@dataclass
class _Pool:
    """The open nodes and the node limit that the threads share during one call of `advance`."""

    search: Pass
    node_limit: float
    n_busy: int = 0
    changed: threading.Condition = field(default_factory=threading.Condition)


class ParallelSearch:
    """The threads' workspaces and best solutions, which last from one pass to the next.

    One pass runs at a time.
    """

    def __init__(self, tables: Tables, parameters: Parameters, n_boxes: int, n_threads: int) -> None:
        self._tables, self._rules, self._n_boxes = tables, parameters, n_boxes
        self._cutoff, self._signals = np.zeros(1), np.zeros(2, dtype=np.int64)
        self._workers = [self._new_worker() for _ in range(n_threads)]
        self.n_nodes = 0

    def new_pass(self, cutoff: float) -> Pass:
        root = _node_copy(self._new_stack(1), 0)
        root.outer[:] = self._tables.max_extent
        return Pass(cutoff, [root])

    def set_incumbent(self, loss: float) -> None:
        """Keep only solutions with a loss below this one from now on."""
        for worker in self._workers:
            if loss < worker.state.loss[0]:
                worker.state.loss[0], worker.state.n_boxes[0] = loss, -1

    @property
    def best_loss(self) -> float:
        return min(float(worker.state.loss[0]) for worker in self._workers)

    def pop_solutions(self) -> list[Codes]:
        """The extents of each thread's best model, if it has found one since the last call."""
        improved = [worker.state for worker in self._workers if worker.state.n_boxes[0] >= 0]
        solutions = [state.extents[: state.n_boxes[0]].copy() for state in improved]
        for state in improved:
            state.n_boxes[0] = -1
        return solutions

    def advance(
        self,
        search: Pass,
        deadline: Deadline,
        max_nodes: float = math.inf,
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Work on a pass until it is complete, has had about `max_nodes` more nodes, or time is up."""
        nodes_before = search.n_nodes
        # One thread begins alone, so that a small search is repeatable.
        serial_nodes = min(
            max_nodes, max(0, _MIN_NODES_FOR_THREADS // len(self._tables.all_examples) * 16 - nodes_before)
        )
        for workers, n_nodes in ((self._workers[:1], serial_nodes), (self._workers, max_nodes)):
            if search.open_nodes and search.n_nodes < nodes_before + n_nodes and not deadline.expired:
                pool = _Pool(search, nodes_before + n_nodes)
                self._cutoff[0], self._signals[IDLE] = search.cutoff, 0
                run_until(
                    deadline, self._signals, [partial(self._work, each, pool) for each in workers], on_tick
                )
                search.cutoff = min(float(self._cutoff[0]), self.cutoff_to_beat(self.best_loss))
        self.n_nodes += search.n_nodes - nodes_before

    def cutoff_to_beat(self, loss: float) -> float:
        return loss * (1 - self._rules.gap) - self._rules.tolerance if loss < math.inf else loss

    def _work(self, worker: _Worker, pool: _Pool) -> None:
        while (node := self._wait_for_node(pool)) is not None:
            try:
                self._search_subtree(node, worker, pool)
            finally:
                with pool.changed:
                    pool.n_busy -= 1
                    pool.changed.notify_all()

    def _wait_for_node(self, pool: _Pool) -> Node | None:
        with pool.changed:
            while not self._signals[STOP]:
                if pool.search.open_nodes:
                    pool.n_busy += 1
                    return pool.search.open_nodes.pop()
                if not pool.n_busy:
                    break
                self._signals[IDLE] = 1
                pool.changed.wait()
        return None

    def _search_subtree(self, node: Node, worker: _Worker, pool: _Pool) -> None:
        search, height = pool.search, 1
        for rows, values in zip(_fields(worker.stack), node, strict=True):
            rows[0] = values
        while height:
            if height == len(worker.stack.inner):
                worker.stack = Stack(*(np.concatenate([rows, rows]) for rows in _fields(worker.stack)))
            quota = math.ceil(min((pool.node_limit - search.n_nodes) / pool.n_busy, _MAX_NODES_PER_CALL))
            height, n_nodes = depth_first_search(
                self._tables, self._rules, worker.stack, height, worker.work, worker.state, quota
            )
            with pool.changed:
                search.n_nodes += n_nodes
                if n_nodes >= quota:
                    self._signals[STOP] = 1
                if self._signals[STOP]:
                    search.open_nodes += [_node_copy(worker.stack, level) for level in range(height)]
                    return
                if self._signals[IDLE] and height > 1:
                    # The oldest node is nearest the root, and so likely the most work.
                    search.open_nodes.append(_node_copy(worker.stack, 0))
                    for rows in _fields(worker.stack):
                        rows[: height - 1] = rows[1:height]
                    height -= 1
                    self._signals[IDLE] = 0
                    pool.changed.notify_all()

    def _new_stack(self, height: int) -> Stack:
        extents = np.zeros((2, height, self._n_boxes, len(self._tables.max_extent)), dtype=np.int32)
        bitsets = aligned_zeros(2, height, self._n_boxes, self._tables.positive_words)
        return Stack(np.zeros((height, 1), dtype=np.int32), extents[0], extents[1], bitsets[0], bitsets[1])

    def _new_cache(self) -> InducedSets:
        (n_positives, n_faces), n_words = self._tables.ranks.shape, len(self._tables.all_examples)
        n_entries = self._n_boxes + min(_MAX_SPARE_ENTRIES, _MAX_SPARE_WORDS // max(1, n_positives * n_words))
        return InducedSets(
            inner=private_zeros(np.int32, n_entries, n_faces),
            candidates=aligned_zeros(n_entries, n_words),
            blocks=private_zeros(np.int64, n_entries, n_words // BLOCK_WORDS),
            n_blocks=private_zeros(np.int32, n_entries),
            negatives=aligned_zeros(n_entries, n_positives, n_words - self._tables.positive_words),
            costs=private_zeros(np.float64, n_entries, n_positives),
            last_use=private_zeros(np.int64, n_entries),
            entry_of=private_zeros(np.int64, self._n_boxes),
        )

    def _new_worker(self) -> _Worker:
        tables, n_boxes = self._tables, self._n_boxes
        n_positives, n_faces = tables.ranks.shape
        n_words = len(tables.all_examples)
        n_groups = len(tables.group_start) - 1
        work = Workspace(
            covered=aligned_zeros(n_words),
            uncharged=aligned_zeros(n_words),
            scratch=aligned_zeros(4, n_words),
            candidates=aligned_zeros(n_boxes, n_words),
            members=private_zeros(np.int32, n_boxes + 1, n_positives),
            n_members=private_zeros(np.int32, n_boxes + 1),
            blocks=private_zeros(np.int64, n_boxes, n_words // BLOCK_WORDS),
            n_blocks=private_zeros(np.int32, n_boxes),
            induced=self._new_cache(),
            induced_costs=private_zeros(np.float64, n_boxes, n_positives),
            distances=private_zeros(np.float32, n_boxes, n_positives),
            duals=private_zeros(np.float64, n_positives),
            gains=private_zeros(np.float64, n_positives),
            scores=private_zeros(np.float64, n_positives),
            queue=private_zeros(np.int32, N_BUCKETS + n_positives),
            offsets=private_zeros(np.int64, n_faces),
            passing=aligned_zeros(n_groups, n_words),
            undecided=private_zeros(np.int32, n_groups),
            reduced_costs=private_zeros(np.float64, n_boxes, n_groups),
        )
        state = SearchState(
            cutoff=self._cutoff,
            signals=self._signals,
            loss=np.full(1, np.inf),
            extents=np.zeros((n_boxes, n_faces), dtype=np.int32),
            n_boxes=np.full(1, -1, dtype=np.int32),
        )
        return _Worker(self._new_stack(_INITIAL_STACK_HEIGHT), work, state)


def _node_copy(stack: Stack, level: int) -> Node:
    return Node(*(rows[level].copy() for rows in _fields(stack)))


def _fields(node: Stack) -> tuple[Any, ...]:
    return node
