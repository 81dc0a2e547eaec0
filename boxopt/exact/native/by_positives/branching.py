"""Choosing the branching variable.

The best choice is a positive far from a box: adding it grows the box a lot, and forbidding it should raise
the bound. Distance is the share of the negatives that each face would move past, summed over the faces.
"""

from typing import NamedTuple

import numpy as np

from boxopt.exact.native.by_positives.arrays import Node, Tables, Workspace
from boxopt.exact.native.by_positives.bitsets import contains, word_weight
from boxopt.exact.native.by_positives.propagation import add_positive, find_dominated
from boxopt.runtime.jit import as_int, subroutine

NONE = -1
_MIN_DISTANCE = 0.005
_MIN_GAIN = 0.01
# The weight of a positive's distance from the nearest box, relative to a gain in the bound.
_ISOLATION_GAIN = 0.15
_GROUP_SCORE_FACTOR = 0.05
# The full score adds the dominated positives. It is computed only above this share of the best simple score.
_SHORTLIST_SHARE = 0.5


class Branch(NamedTuple):
    """Whether `box` contains `positive`; or, if that is `NONE`, whether its `group` is open or closed."""

    score: float
    box: int
    positive: int
    group: int


@subroutine
def fix_forced_positives(
    tables: Tables, node: Node, work: Workspace, n_boxes: int, slack: float, max_missed: float
) -> bool:
    """Add each positive that must not be missed, and that only one box can contain, to that box."""
    has_fixed, n_nonempty = False, node.n_nonempty[0]
    for positive in work.members[-1, : work.n_members[-1]]:
        if tables.weights[positive] - work.duals[positive] >= slack or tables.weights[positive] > max_missed:
            n_eligible, chosen_box = 0, 0
            for box in range(n_boxes):
                if contains(work.candidates[box], as_int(positive)):
                    n_eligible, chosen_box = n_eligible + 1, box
            if n_eligible == 1 and chosen_box < n_nonempty:
                add_positive(tables, node, as_int(chosen_box), as_int(positive))
                has_fixed = True
    return has_fixed


@subroutine
def measure_distances(tables: Tables, node: Node, work: Workspace, box: int) -> None:
    """Find the distance from a box to each of its candidates.

    All positives are measured, because one long loop for each face is quicker than a short one for each
    candidate.
    """
    distances = work.distances[box]
    for positive in range(len(distances)):
        distances[positive] = _MIN_DISTANCE if work.induced_costs[box, positive] < np.inf else np.inf
    for face in range(len(tables.max_extent)):
        at_inner = tables.negative_cdf[face, node.inner[box, face]]
        cdf = tables.cdf_at_positives[face]
        for positive in range(len(distances)):
            distances[positive] += cdf[positive] - at_inner if cdf[positive] > at_inner else np.float32(0)


@subroutine
def choose_first_positive(tables: Tables, node: Node, work: Workspace) -> Branch:
    """Choose a branch while a box is still empty.

    It is on the positive farthest from the nonempty boxes. Those branch on it before the empty box does.
    """
    n_nonempty = as_int(node.n_nonempty[0])
    best = Branch(0.0, NONE, NONE, NONE)
    for positive in work.members[n_nonempty, : work.n_members[n_nonempty]]:
        nearest = len(tables.max_extent) + 1 + tables.isolation[positive]
        farthest = 0.0
        chosen_box = n_nonempty
        for box in range(n_nonempty):
            distance = work.distances[box, positive]
            if distance < np.inf:
                nearest = min(nearest, distance)
                if distance > farthest:
                    farthest, chosen_box = distance, box
        if nearest > best.score:
            best = Branch(nearest, chosen_box, as_int(positive), NONE)
    return best


@subroutine
def choose_positive(tables: Tables, node: Node, work: Workspace, box: int, best: Branch) -> Branch:
    """The better of `best` and the best branch on one of this box's candidates."""
    gains, scores, best_simple = work.gains, work.scores, 0.0
    members, distances = work.members[box, : work.n_members[box]], work.distances[box]
    for positive in members:
        gain, nearest = max(0.0, tables.weights[positive] - work.duals[positive]), distances[positive]
        for other in range(node.n_nonempty[0]):
            if other != box:
                gain = min(gain, work.induced_costs[other, positive])
                nearest = min(nearest, work.distances[other, positive])
        gains[positive], scores[positive] = gain, 0.0
        if distances[positive] < np.inf:
            bonus = tables.weights[positive] * (_MIN_GAIN + _ISOLATION_GAIN * nearest)
            scores[positive] = distances[positive] * (gain + bonus)
            best_simple = max(best_simple, scores[positive])
    dominated = work.scratch[0]
    for positive in members:
        if scores[positive] > _SHORTLIST_SHARE * best_simple:
            find_dominated(tables, node.inner[box], as_int(positive), work.candidates[box], dominated)
            gain = -gains[positive]
            for word in range(tables.positive_words):
                gain += word_weight(dominated[word], gains, word)
            score = scores[positive] + distances[positive] * gain
            if score > best.score:
                best = Branch(score, box, as_int(positive), NONE)
    return best


@subroutine
def choose_group(tables: Tables, node: Node, unit_cost: float, best: Branch) -> Branch:
    """The better of `best` and a branch on the undecided group that excludes most negatives."""
    for box in range(node.n_nonempty[0]):
        for group in range(len(tables.group_start) - 1):
            lead = tables.group_start[group]
            if node.inner[box, lead] < tables.max_extent[lead] == node.outer[box, lead]:
                excluded = _MIN_DISTANCE
                for face in range(lead, tables.group_start[group + 1]):
                    excluded += 1 - tables.negative_cdf[face, node.inner[box, face]]
                score = _GROUP_SCORE_FACTOR * unit_cost * excluded
                if score > best.score or best.box == NONE:
                    best = Branch(score, as_int(box), NONE, group)
    return best
