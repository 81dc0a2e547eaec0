"""The depth-first search, on an explicit stack whose nodes any thread can take.

The best choice is a positive far from a box: adding it grows the box a lot, and forbidding it should raise
the bound. Distance is the share of the negatives that each face would move past, summed over the faces.
"""

from typing import NamedTuple

import numpy as np

from boxopt.features import Floats
from boxopt.runtime.jit import Bits, Cube, Matrix, as_int, bit_mask, by_reference, copy, kernel, subroutine
from boxopt.search.bitsets import Ints, has_bit
from boxopt.search.by_positives import nodes
from boxopt.search.by_positives.nodes import Node, Tables, Workspace
from boxopt.search.grid import Codes

STOP, IDLE = 0, 1
NONE = -1
_MIN_DISTANCE = 0.005
_MIN_GAIN = 0.01
# The weight of a positive's distance from the nearest box, relative to a gain in the bound.
_ISOLATION_GAIN = 0.15
_GROUP_SCORE_FACTOR = 0.05
# The full score adds the dominated positives. It is computed only above this share of the best simple score.
_SHORTLIST_SHARE = 0.5


class Stack(NamedTuple):
    """Nodes, along one more axis."""

    n_nonempty: Matrix[Codes]
    inner: Cube[Codes]
    outer: Cube[Codes]
    forbidden: Cube[Bits]


class SearchState(NamedTuple):
    """One thread's incumbent, and what all threads share."""

    cutoff: Floats  # (1,), shared: only losses below it are sought
    signals: Ints  # (2,), shared: the flags `STOP` and `IDLE` (some thread has no work)
    loss: Floats  # (1,): the best that this thread knows
    extents: Matrix[Codes]  # (n_boxes, n_faces): the model with that loss, if this thread found it
    n_boxes: Codes  # (1,): −1 if it did not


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
                if has_bit(work.candidates[box], 0, as_int(positive)):
                    n_eligible, chosen_box = n_eligible + 1, box
            if n_eligible == 1 and chosen_box < n_nonempty:
                nodes.add_positive(tables, node, as_int(chosen_box), as_int(positive))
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
            nodes.find_dominated(tables, node.inner[box], as_int(positive), work.candidates[box], dominated)
            gain = -gains[positive]
            for word in range(tables.positive_words):
                gain += nodes.word_weight(dominated[word], gains, word)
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


# What processing a node can give in place of a box to branch on. A tightened node is processed again.
_PRUNED, _TIGHTENED = NONE, -2
# Donating a node costs a return to Python, so process this many first.
_NODES_BEFORE_SHARING = 32


@subroutine
def _spare_alarms(tables: Tables, missed: float, alarms: float) -> float:
    """The cost of the further false alarms that the requirements allow; negative if they cannot be met."""
    most = np.inf
    for limit in tables.limits:
        room = limit[2] - limit[0] * missed
        if room < 0:
            return -1.0
        most = min(most, room / limit[1]) if limit[1] else most
    return most - alarms


@subroutine
def _update_incumbent(tables: Tables, node: Node, state: SearchState, loss: float) -> None:
    """Keep the inner boxes, which must meet the requirements, if they are the best model so far."""
    if loss < state.loss[0] - tables.tolerance:
        state.loss[0], state.n_boxes[0] = loss, node.n_nonempty[0]
        for box in range(node.n_nonempty[0]):
            copy(node.inner[box], state.extents[box])
        # Two threads may race here. The loser's cutoff is only a little looser than it could be.
        state.cutoff[0] = min(state.cutoff[0], loss * (1 - tables.gap) - tables.tolerance)


@subroutine
def _process_node(tables: Tables, node: Node, work: Workspace, state: SearchState) -> Branch:
    """Bound and tighten a node. The result's `box` is `_PRUNED`, `_TIGHTENED`, or the box to branch on."""
    pruned, tightened = Branch(0.0, _PRUNED, NONE, NONE), Branch(0.0, _TIGHTENED, NONE, NONE)
    n_nonempty = as_int(node.n_nonempty[0])
    has_rivals = nodes.open_rivals(tables, node)
    n_fixed, n_current = nodes.count_conditions(tables, node) if tables.counts_conditions else (0, 0)
    spare_conditions = tables.max_conditions - n_fixed
    alarms = nodes.find_covered(tables, node, work)
    fixed_loss = alarms + tables.box_cost * n_nonempty + tables.condition_cost * n_fixed
    if n_fixed < 0 or spare_conditions < 0 or fixed_loss >= state.cutoff[0]:
        return pruned

    n_boxes = min(n_nonempty + 1, len(node.inner))
    for box in range(n_boxes):
        nodes.find_candidates(tables, node, work, box)
    missed, undecided_weight = nodes.uncovered_weight(tables, work, n_boxes)
    is_allowed = n_current <= tables.max_conditions and not has_rivals
    if is_allowed and _spare_alarms(tables, missed + undecided_weight, alarms) >= 0:
        loss = fixed_loss + missed + undecided_weight + tables.condition_cost * (n_current - n_fixed)
        _update_incumbent(tables, node, state, loss)
    slack, spare_alarms = state.cutoff[0] - fixed_loss - missed, _spare_alarms(tables, missed, alarms)
    if slack <= 0 or spare_alarms < 0:
        return pruned

    max_induced_cost = min(slack, spare_alarms)
    for box in range(n_nonempty):
        nodes.tighten_outer_box(tables, node, work, box)
        nodes.find_induced_negatives(tables, node, work, box)
    nodes.bucket_sort_by_cost(node, work, n_boxes)
    slack -= nodes.greedy_packing(tables, node, work, slack)
    if slack <= 0:
        return pruned
    has_forbidden = nodes.fix_by_reduced_cost(tables, node, work, slack, max_induced_cost)

    # Where the cap binds before the cost does, a Lagrange multiplier raises the cost of a condition.
    unit_cost = tables.condition_cost
    if tables.counts_conditions:
        if unit_cost * (spare_conditions + 1) < slack and spare_conditions < n_current - n_fixed:
            unit_cost = slack
        charged = 0.0
        for box in range(n_nonempty):
            charged += nodes.dual_ascent(tables, node, work, box, unit_cost)
        remaining = slack - charged + (unit_cost - tables.condition_cost) * spare_conditions
        if remaining <= 0:
            return pruned
        if nodes.fix_faces_by_reduced_cost(tables, node, work, remaining, spare_conditions):
            return tightened
        slack = min(slack, remaining)
    if fix_forced_positives(tables, node, work, n_boxes, slack, tables.max_missed - missed):
        return tightened

    for box in range(n_nonempty):
        measure_distances(tables, node, work, box)
    if n_nonempty < n_boxes and work.n_members[n_nonempty]:
        return choose_first_positive(tables, node, work)
    best = pruned
    for box in range(n_nonempty):
        best = choose_positive(tables, node, work, box, best)
    if tables.counts_conditions:
        best = choose_group(tables, node, unit_cost, best)
    return tightened if best.box == NONE and has_forbidden else best


@subroutine
def _node_at(stack: Stack, height: int) -> Node:
    return Node(stack.n_nonempty[height], stack.inner[height], stack.outer[height], stack.forbidden[height])


@subroutine
def _branch(tables: Tables, node: Node, child: Node, branch: Branch) -> None:
    """Make `child` the branch that adds the positive or opens the group, and `node` the other branch."""
    child.n_nonempty[0] = node.n_nonempty[0]
    for box in range(len(node.inner)):
        copy(node.inner[box], child.inner[box])
        copy(node.outer[box], child.outer[box])
        copy(node.forbidden[box], child.forbidden[box])
    if branch.positive == NONE:
        nodes.open_group(tables, child, branch.box, branch.group)
        node.outer[branch.box, tables.group_start[branch.group]] -= 1
        return
    nodes.add_positive(tables, child, branch.box, branch.positive)
    # Symmetry breaking: the empty boxes are interchangeable, so the positive is forbidden in all of them.
    for box in range(branch.box, branch.box + 1 if branch.box < node.n_nonempty[0] else len(node.inner)):
        node.forbidden[box, branch.positive >> 6] |= bit_mask(branch.positive)


@kernel
def depth_first_search(
    tables: Tables, stack: Stack, height: int, work: Workspace, state: SearchState, max_nodes: int
) -> tuple[int, int]:
    """Process the first `height` nodes of the stack. Returns its new height, and the nodes processed.

    It returns early after `max_nodes`, when the stack is full, when told to stop, and when it has work for an
    idle thread.
    """
    n_nodes = 0
    while 0 < height < len(stack.inner) and n_nodes < max_nodes and not state.signals[STOP]:
        if state.signals[IDLE] and height > 1 and n_nodes >= _NODES_BEFORE_SHARING:
            break
        node = by_reference(_node_at(stack, height - 1))
        branch = _process_node(tables, node, work, state)
        n_nodes += 1
        if branch.box == _PRUNED:
            height -= 1
        elif branch.box != _TIGHTENED:
            _branch(tables, node, by_reference(_node_at(stack, height)), branch)
            height += 1
    return height, n_nodes
