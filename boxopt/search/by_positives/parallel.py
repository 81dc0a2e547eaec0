"""Parallel depth-first search, in which busy threads donate open nodes to idle ones."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import BLOCK_WORDS, aligned_zeros, private_zeros, run_until
from boxopt.search.by_positives.nodes import N_BUCKETS, InducedSets, Node, Tables, Workspace
from boxopt.search.by_positives.tree import IDLE, STOP, SearchState, Stack, depth_first_search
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
    stack: Sequence[Any]  # a `Stack`
    work: Workspace
    state: SearchState


class ParallelSearch:
    """The threads' workspaces and best solutions, which last from one pass to the next."""

    def __init__(self, tables: Tables, n_boxes: int, n_threads: int) -> None:
        self._tables, self._n_boxes = tables, n_boxes
        self._n_busy, self._changed = 0, threading.Condition()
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

    def advance(self, search: Pass, deadline: Deadline, max_nodes: float, tick: Callable[[], None]) -> None:
        """Work on a pass until it is complete, has had about `max_nodes` more nodes, or time is up."""
        nodes_before = search.n_nodes
        # One thread begins alone, so that a small search is repeatable.
        serial_limit = _MIN_NODES_FOR_THREADS // len(self._tables.all_examples) * 16
        limit = nodes_before + max_nodes
        for workers, node_limit in ((self._workers[:1], min(limit, serial_limit)), (self._workers, limit)):
            if search.open_nodes and search.n_nodes < node_limit and not deadline.expired:
                self._cutoff[0], self._signals[IDLE] = search.cutoff, 0
                jobs = [partial(self._work, each, search, node_limit) for each in workers]
                run_until(deadline, self._signals, jobs, tick)
                search.cutoff = min(float(self._cutoff[0]), self.cutoff_to_beat(self.best_loss))
        self.n_nodes += search.n_nodes - nodes_before

    def cutoff_to_beat(self, loss: float) -> float:
        return loss * (1 - self._tables.gap) - self._tables.tolerance if loss < math.inf else loss

    def _work(self, worker: _Worker, search: Pass, node_limit: float) -> None:
        while (node := self._wait_for_node(search)) is not None:
            try:
                self._search_subtree(node, worker, search, node_limit)
            finally:
                with self._changed:
                    self._n_busy -= 1
                    self._changed.notify_all()

    def _wait_for_node(self, search: Pass) -> Node | None:
        with self._changed:
            while not self._signals[STOP]:
                if search.open_nodes:
                    self._n_busy += 1
                    return search.open_nodes.pop()
                if not self._n_busy:
                    break
                self._signals[IDLE] = 1
                self._changed.wait()
        return None

    def _search_subtree(self, node: Node, worker: _Worker, search: Pass, node_limit: float) -> None:
        height = 1
        for rows, values in zip(worker.stack, node, strict=True):
            rows[0] = values
        while height:
            if height == len(worker.stack[0]):
                worker.stack = Stack(*(np.concatenate([rows, rows]) for rows in worker.stack))
            quota = math.ceil(min((node_limit - search.n_nodes) / self._n_busy, _MAX_NODES_PER_CALL))
            height, n_nodes = depth_first_search(
                self._tables, worker.stack, height, worker.work, worker.state, quota
            )
            with self._changed:
                search.n_nodes += n_nodes
                if n_nodes >= quota:
                    self._signals[STOP] = 1
                if self._signals[STOP]:
                    search.open_nodes += [_node_copy(worker.stack, level) for level in range(height)]
                    return
                if self._signals[IDLE] and height > 1:
                    # The oldest node is nearest the root, and so likely the most work.
                    search.open_nodes.append(_node_copy(worker.stack, 0))
                    for rows in worker.stack:
                        rows[: height - 1] = rows[1:height]
                    height -= 1
                    self._signals[IDLE] = 0
                    self._changed.notify_all()

    def _new_stack(self, height: int) -> Stack:
        extents = np.zeros((2, height, self._n_boxes, len(self._tables.max_extent)), dtype=np.int32)
        forbidden = aligned_zeros(height, self._n_boxes, self._tables.positive_words)
        return Stack(np.zeros((height, 1), dtype=np.int32), extents[0], extents[1], forbidden)

    def _new_worker(self) -> _Worker:
        tables, n_boxes = self._tables, self._n_boxes
        n_positives, n_faces = tables.ranks.shape
        n_words, n_groups = len(tables.all_examples), len(tables.group_start) - 1
        n_entries = n_boxes + min(_MAX_SPARE_ENTRIES, _MAX_SPARE_WORDS // max(1, n_positives * n_words))
        cache = InducedSets(
            inner=private_zeros(np.int32, n_entries, n_faces),
            candidates=aligned_zeros(n_entries, n_words),
            blocks=private_zeros(np.int64, n_entries, n_words // BLOCK_WORDS),
            n_blocks=private_zeros(np.int32, n_entries),
            negatives=aligned_zeros(n_entries, n_positives, n_words - tables.positive_words),
            costs=private_zeros(np.float64, n_entries, n_positives),
            last_use=private_zeros(np.int64, n_entries),
            entry_of=private_zeros(np.int64, n_boxes),
        )
        work = Workspace(
            covered=aligned_zeros(n_words),
            uncharged=aligned_zeros(n_words),
            scratch=aligned_zeros(4, n_words),
            candidates=aligned_zeros(n_boxes, n_words),
            members=private_zeros(np.int32, n_boxes + 1, n_positives),
            n_members=private_zeros(np.int32, n_boxes + 1),
            blocks=private_zeros(np.int64, n_boxes, n_words // BLOCK_WORDS),
            n_blocks=private_zeros(np.int32, n_boxes),
            induced=cache,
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


def _node_copy(stack: Sequence[Any], level: int) -> Node:
    return Node(*(rows[level].copy() for rows in stack))
