"""Choosing what to branch on.

The best choice is a positive far from a box, so that taking it grows the box a lot, whose refusal also
raises the bound. Distance is the share of the negatives that each face would pass, summed over the sides.
"""

from typing import NamedTuple

import numpy as np

from boxopt.exact.native.layout import Node, Tables, Work
from boxopt.exact.native.narrowing import find_behind, take
from boxopt.exact.native.sets import has, weigh_word
from boxopt.runtime.jit import as_int, subroutine

NONE = -1
_MIN_DISTANCE = 0.005
_MIN_GAIN = 0.01
# What a unit of distance from every box is worth, next to a gain in the bound.
_REMOTENESS_GAIN = 0.15
_GATE_PREFERENCE = 0.05
# A positive is scored in full, with those behind it, only if it scores this share of the best alone.
_SHORTLIST = 0.5


class Branch(NamedTuple):
    """Either the box takes the positive or never does; or else the group is open or is closed."""

    score: float
    box: int
    positive: int
    group: int


@subroutine
def take_the_needed(
    tables: Tables, node: Node, work: Work, n_boxes: int, slack: float, most_missed: float
) -> bool:
    """Take each positive that must not be missed and that only one box can take."""
    has_taken, n_seeded = False, node.n_seeded[0]
    for positive in work.members[-1, : work.n_members[-1]]:
        if tables.weights[positive] - work.paid[positive] >= slack or tables.weights[positive] > most_missed:
            n_takers, taker = 0, 0
            for box in range(n_boxes):
                if has(work.candidates[box], as_int(positive)):
                    n_takers, taker = n_takers + 1, box
            if n_takers == 1 and taker < n_seeded:
                take(tables, node, as_int(taker), as_int(positive))
                has_taken = True
    return has_taken


@subroutine
def measure_distances(tables: Tables, node: Node, work: Work, box: int) -> None:
    """Every positive is measured, as one long loop a side is quicker than a short one for each candidate."""
    distances = work.distances[box]
    for positive in range(len(distances)):
        distances[positive] = _MIN_DISTANCE if work.drag_costs[box, positive] < np.inf else np.inf
    for side in range(len(tables.top)):
        reached, shares = tables.shares[side, node.inner[box, side]], tables.depth_shares[side]
        for positive in range(len(distances)):
            distances[positive] += shares[positive] - reached if shares[positive] > reached else np.float32(0)


@subroutine
def choose_seed(tables: Tables, node: Node, work: Work) -> Branch:
    """While a box is empty: the positive farthest from all the others, which are offered it first."""
    n_seeded = as_int(node.n_seeded[0])
    best = Branch(0.0, NONE, NONE, NONE)
    for positive in work.members[n_seeded, : work.n_members[n_seeded]]:
        nearest, farthest, taker = len(tables.top) + 1 + tables.remoteness[positive], 0.0, n_seeded
        for box in range(n_seeded):
            distance = work.distances[box, positive]
            if distance < np.inf:
                nearest = min(nearest, distance)
                if distance > farthest:
                    farthest, taker = distance, box
        if nearest > best.score:
            best = Branch(nearest, taker, as_int(positive), NONE)
    return best


@subroutine
def choose_positive(tables: Tables, node: Node, work: Work, box: int, best: Branch) -> Branch:
    """The better of `best` and the best branch on one of this box's candidates."""
    gains, scores, best_alone = work.gains, work.scores, 0.0
    members, distances = work.members[box, : work.n_members[box]], work.distances[box]
    for positive in members:
        gain, nearest = max(0.0, tables.weights[positive] - work.paid[positive]), distances[positive]
        for other in range(node.n_seeded[0]):
            if other != box:
                gain = min(gain, work.drag_costs[other, positive])
                nearest = min(nearest, work.distances[other, positive])
        gains[positive], scores[positive] = gain, 0.0
        if distances[positive] < np.inf:
            bonus = tables.weights[positive] * (_MIN_GAIN + _REMOTENESS_GAIN * nearest)
            scores[positive] = distances[positive] * (gain + bonus)
            best_alone = max(best_alone, scores[positive])
    behind = work.scratch[0]
    for positive in members:
        if scores[positive] > _SHORTLIST * best_alone:
            find_behind(tables, node.inner[box], as_int(positive), work.candidates[box], behind)
            gain = -gains[positive]
            for word in range(tables.positive_words):
                gain += weigh_word(behind[word], gains, word)
            score = scores[positive] + distances[positive] * gain
            if score > best.score:
                best = Branch(score, box, as_int(positive), NONE)
    return best


@subroutine
def choose_group(tables: Tables, node: Node, price: float, best: Branch) -> Branch:
    """The better of `best` and the undecided group that keeps out most."""
    for box in range(node.n_seeded[0]):
        for group in range(len(tables.first_side) - 1):
            gate = tables.first_side[group]
            if node.inner[box, gate] < tables.top[gate] == node.outer[box, gate]:
                kept_out = _MIN_DISTANCE
                for side in range(gate, tables.first_side[group + 1]):
                    kept_out += 1 - tables.shares[side, node.inner[box, side]]
                score = _GATE_PREFERENCE * price * kept_out
                if score > best.score or best.box == NONE:
                    best = Branch(score, as_int(box), NONE, group)
    return best
