"""Sharing a time limit between the two searches and polishing, by which is predicted to give a proof."""

from __future__ import annotations

import math
from enum import Enum

from boxopt.exact.native.by_positives.sampling import fits_in_memory
from boxopt.exact.native.searches import Searches
from boxopt.heuristics.swaps.search import suits_swaps

_MIN_SLICE_SECONDS = 0.05
_SLICE_SHARE = 0.2
# The smallest sizes come first, while they take no more than this work and this share of the time.
_FIRST_WORK, _FIRST_SHARE = 5e6, 0.25
# A size is given up once it is predicted to take this many times the time that is left.
_HOPELESS_RATIO = 2
_MIN_HORIZON_SECONDS = 60
_SETUP_SECONDS_PER_CELL = 2e-7


class _Step(Enum):
    SIZES = "the search by conditions"
    TREE = "the search by positives"
    POLISHING = "polishing"


def share_time(searches: Searches) -> None:
    """Run until there is a proof, the time is up, or nothing more can be done. May raise `OutOfTimeError`."""
    task, sizes = searches.task, searches.sizes
    deadline, first = task.deadline, task.deadline.share(_FIRST_SHARE)
    is_sampled = not fits_in_memory(task.grid, task.n_boxes)
    tree_leads = not (is_sampled or suits_swaps(task.grid))
    while sizes and not (tree_leads or sizes.has_ended or searches.is_over):
        if not sizes.advance(first, task.threads, _FIRST_WORK) or sizes.size > 2:
            break
    # Counting some time in advance keeps a step from delaying the other's quick proof.
    spent = {
        _Step.SIZES: 0.1 * _MIN_SLICE_SECONDS * tree_leads,
        _Step.TREE: _SETUP_SECONDS_PER_CELL * task.grid.codes.size,
        _Step.POLISHING: _MIN_SLICE_SECONDS * task.start_is_polished,
    }
    while not searches.is_over and (shares := _shares(searches, is_sampled)):
        step = min(shares, key=lambda each: spent[each] / shares[each])
        began = deadline.elapsed
        limit = deadline.share(1, max_seconds=max(_MIN_SLICE_SECONDS, _SLICE_SHARE * spent[step]))
        if step is _Step.POLISHING:
            searches.incumbent.polish(limit)
        elif step is _Step.TREE:
            searches.made_tree().run(limit)
        elif sizes:
            sizes.advance(limit, task.threads)
        spent[step] += deadline.elapsed - began
    if not searches.is_over and task.start is not None:
        searches.incumbent.polish(deadline)


def _shares(searches: Searches, is_sampled: bool) -> dict[_Step, float]:
    """The weight of each step that is still of use. Empty if neither search is."""
    task, sizes, tree = searches.task, searches.sizes, searches.tree
    remaining = task.deadline.remaining
    has_tree = searches.has_tree and not (tree and tree.has_ended)
    # With no heuristic, a size that cannot end may still find a better model.
    max_seconds = _HOPELESS_RATIO * remaining if has_tree or task.start is not None else math.inf
    if sizes is None or sizes.has_ended or sizes.seconds_left > max_seconds:
        # A sample seldom gives a proof, and is best drawn around a good model.
        weights = (0.0, 1.0, 1.0 if is_sampled else 0.0) if has_tree else (0.0, 0.0, 0.0)
    else:
        horizon = min(remaining, max(_MIN_HORIZON_SECONDS, 10 * task.deadline.elapsed))
        by_sizes = sizes.seconds_to_prove
        by_tree = tree.seconds_to_prove if tree and task.grid.side_constraints is None else math.inf
        if not suits_swaps(task.grid):
            weights = (0.3, 0.3, 0.4) if is_sampled else (0.02, 1.0, 0.0)
        elif by_sizes <= horizon:
            weights = (1.0, 1.0 if by_tree < by_sizes else 0.04, 0.02)
        else:
            weights = (0.05, 1.0, 0.0) if by_tree <= horizon else (1.0, 0.25, 0.1)
        has_tree = has_tree and not (is_sampled and suits_swaps(task.grid))
    is_usable = (True, has_tree, task.start is not None)
    return {step: w for step, w, usable in zip(_Step, weights, is_usable, strict=True) if w and usable}
