"""Running one search on several threads, which pass open nodes to whoever is idle."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from boxopt.exact.native.blocks import BLOCK_WORDS, empty_sets
from boxopt.exact.native.layout import IDLE, N_BUCKETS, STOP, Findings, Node, Rules, Tables, Work
from boxopt.exact.native.tree import explore
from boxopt.geometry.grid import Codes
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.jit import run_until

_FIRST_STACK_HEIGHT = 64
# Below this many nodes, threads cost more than they save.
_NODES_FOR_THREADS = 2000
_MAX_NODES_A_CALL = 2**62


@dataclass
class Pass:
    """A search for any model with a loss below `cutoff`, which falls when one is found. It can be resumed."""

    cutoff: float
    open_nodes: list[Node]
    n_nodes: int = 0

    @property
    def is_complete(self) -> bool:
        """If so, no model has a loss below `cutoff`."""
        return not self.open_nodes


@dataclass
class _Worker:
    stack: Node
    work: Work
    findings: Findings


@dataclass
class _Shift:
    """What the threads share during one stretch of a pass."""

    search: Pass
    last_node: float
    n_busy: int = 0
    change: threading.Condition = field(default_factory=threading.Condition)


class Crew:
    def __init__(self, tables: Tables, rules: Rules, n_boxes: int, n_threads: int) -> None:
        self._tables, self._rules, self._n_boxes = tables, rules, n_boxes
        self._cutoff, self._signals = np.zeros(1), np.zeros(2, dtype=np.int64)
        self._workers = [self._new_worker() for _ in range(n_threads)]
        self.n_nodes = 0

    def new_pass(self, cutoff: float) -> Pass:
        root = _node_copy(self._new_stack(1), 0)
        root.outer[:] = self._tables.top
        return Pass(cutoff, [root])

    def know_of(self, loss: float) -> None:
        """Keep only models that beat this loss."""
        for worker in self._workers:
            if loss < worker.findings.loss[0]:
                worker.findings.loss[0], worker.findings.n_boxes[0] = loss, -1

    @property
    def least_loss(self) -> float:
        return min(float(worker.findings.loss[0]) for worker in self._workers)

    def take_finds(self) -> list[Codes]:
        """The reaches of each thread's best model, if it has found one since the last call."""
        finders = [worker.findings for worker in self._workers if worker.findings.n_boxes[0] >= 0]
        finds = [findings.reaches[: findings.n_boxes[0]].copy() for findings in finders]
        for findings in finders:
            findings.n_boxes[0] = -1
        return finds

    def advance(
        self,
        search: Pass,
        deadline: Deadline,
        most_nodes: float = math.inf,
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Work on a pass until it is complete, has had about `most_nodes` more nodes, or time is up."""
        nodes_before = search.n_nodes
        # One thread begins alone, so that a small search is repeatable.
        alone = min(most_nodes, max(0, _NODES_FOR_THREADS // len(self._tables.everyone) * 16 - nodes_before))
        for workers, n_nodes in ((self._workers[:1], alone), (self._workers, most_nodes)):
            if search.open_nodes and search.n_nodes < nodes_before + n_nodes and not deadline.expired:
                shift = _Shift(search, nodes_before + n_nodes)
                self._cutoff[0], self._signals[IDLE] = search.cutoff, 0
                run_until(
                    deadline, self._signals, [partial(self._work, each, shift) for each in workers], on_tick
                )
                search.cutoff = min(float(self._cutoff[0]), self.cutoff_to_beat(self.least_loss))
        self.n_nodes += search.n_nodes - nodes_before

    def cutoff_to_beat(self, loss: float) -> float:
        return loss * (1 - self._rules.gap) - self._rules.tolerance if loss < math.inf else loss

    def _work(self, worker: _Worker, shift: _Shift) -> None:
        while (node := self._wait_for_node(shift)) is not None:
            try:
                self._search_below(node, worker, shift)
            finally:
                with shift.change:
                    shift.n_busy -= 1
                    shift.change.notify_all()

    def _wait_for_node(self, shift: _Shift) -> Node | None:
        with shift.change:
            while not self._signals[STOP]:
                if shift.search.open_nodes:
                    shift.n_busy += 1
                    return shift.search.open_nodes.pop()
                if not shift.n_busy:
                    break
                self._signals[IDLE] = 1
                shift.change.wait()
        return None

    def _search_below(self, node: Node, worker: _Worker, shift: _Shift) -> None:
        search, height = shift.search, 1
        for rows, values in zip(_fields(worker.stack), node, strict=True):
            rows[0] = values
        while height:
            if height == len(worker.stack.inner):
                worker.stack = Node(*(np.concatenate([rows, rows]) for rows in _fields(worker.stack)))
            quota = math.ceil(min((shift.last_node - search.n_nodes) / shift.n_busy, _MAX_NODES_A_CALL))
            height, n_nodes = explore(
                self._tables, self._rules, worker.stack, height, worker.work, worker.findings, quota
            )
            with shift.change:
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
                    shift.change.notify_all()

    def _new_stack(self, height: int) -> Node:
        reaches = np.zeros((2, height, self._n_boxes, len(self._tables.top)), dtype=np.int32)
        sets = empty_sets(2, height, self._n_boxes, self._tables.positive_words)
        return Node(np.zeros((height, 1), dtype=np.int32), reaches[0], reaches[1], sets[0], sets[1])

    def _new_worker(self) -> _Worker:
        tables, n_boxes = self._tables, self._n_boxes
        (n_positives, n_sides), n_words, n_groups = (
            tables.depths.shape,
            len(tables.everyone),
            len(tables.first_side) - 1,
        )
        work = Work(
            covered=empty_sets(n_words),
            unspent=empty_sets(n_words),
            scratch=empty_sets(4, n_words),
            candidates=empty_sets(n_boxes, n_words),
            members=_private(np.int32, n_boxes + 1, n_positives),
            n_members=_private(np.int32, n_boxes + 1),
            blocks=_private(np.int64, n_boxes, n_words // BLOCK_WORDS),
            n_blocks=_private(np.int32, n_boxes),
            drags=empty_sets(n_boxes, n_positives, n_words - tables.positive_words),
            drag_costs=_private(np.float64, n_boxes, n_positives),
            distances=_private(np.float32, n_boxes, n_positives),
            paid=_private(np.float64, n_positives),
            gains=_private(np.float64, n_positives),
            scores=_private(np.float64, n_positives),
            queue=_private(np.int32, N_BUCKETS + n_positives),
            offsets=_private(np.int64, n_sides),
            passing=empty_sets(n_groups, n_words),
            undecided=_private(np.int32, n_groups),
            credit=_private(np.float64, n_boxes, n_groups),
        )
        findings = Findings(
            cutoff=self._cutoff,
            signals=self._signals,
            loss=np.full(1, np.inf),
            reaches=np.zeros((n_boxes, n_sides), dtype=np.int32),
            n_boxes=np.full(1, -1, dtype=np.int32),
        )
        return _Worker(self._new_stack(_FIRST_STACK_HEIGHT), work, findings)


def _private(dtype: type, *shape: int) -> np.ndarray:
    """Zeros on cache lines of their own, which another thread's writes do not disturb."""
    size = math.prod(shape)
    return empty_sets(size + BLOCK_WORDS).view(dtype)[:size].reshape(shape)


def _node_copy(stack: Node, level: int) -> Node:
    return Node(*(rows[level].copy() for rows in _fields(stack)))


def _fields(node: Node) -> tuple[Any, ...]:
    return node
