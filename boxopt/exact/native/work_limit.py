"""Proving only what is quick. The clock has no say, so a seed gives the same result on any machine.

Work is counted in words of a bitset that are read, each of which takes about a nanosecond. One thread does
it all, since threads that race can find different models of equal loss.
"""

from __future__ import annotations

from boxopt.exact.native.searches import Searches

_PROBE_WORK = 1e7
_QUICK_WORK = 1e8
# For the sizes up to `_PROMISED_SIZE`, and for one that would complete the proof.
_LONG_WORK = 4e9
_PROMISED_SIZE = 2
_TREE_WORK = 1e8
_MIN_TREE_NODES = 2000
_WORK_PER_NODE = 2000


def prove_what_is_quick(searches: Searches) -> None:
    """Complete each size that is predicted to be quick, and then try the search by positives if it is."""
    task, sizes, grid = searches.task, searches.sizes, searches.task.grid
    while sizes and not sizes.has_ended and not searches.is_over:
        is_wanted = sizes.size <= _PROMISED_SIZE or sizes.is_last_size
        if sizes.work + sizes.work_left > (_LONG_WORK if is_wanted else _QUICK_WORK):
            break
        sizes.advance(task.deadline, 1, max(_PROBE_WORK, sizes.work))
    n_nodes = _TREE_WORK / (_WORK_PER_NODE + task.n_boxes * grid.n_positives * grid.n_examples / 64)
    if searches.has_tree and not searches.is_over and n_nodes >= _MIN_TREE_NODES:
        searches.made_tree().try_proof(n_nodes)
