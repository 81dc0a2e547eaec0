"""The depth-first search, on an explicit stack whose nodes any thread can take over."""

import numpy as np

from boxopt.exact.native import branching, gates, narrowing, packing
from boxopt.exact.native.blocks import bit
from boxopt.exact.native.branching import NONE, Branch
from boxopt.exact.native.layout import IDLE, STOP, Findings, Node, Rules, Tables, Work
from boxopt.runtime.jit import as_int, inlined, kernel, subroutine
from boxopt.runtime.references import refer_to

# A node's verdicts, in place of a box to branch on.
_PRUNED, _NARROWED = NONE, -2
# Sharing costs a return to Python, so do this much first.
_NODES_BEFORE_SHARING = 32


@subroutine
def _spare_alarms(rules: Rules, missed: float, alarms: float) -> float:
    """How many more false alarms the requirements allow; negative if they cannot be met."""
    if missed > rules.max_missed:
        return -1.0
    if rules.alarms_per_hit == np.inf:
        return rules.max_alarms - alarms
    return min(rules.max_alarms, rules.alarms_per_hit * max(0.0, rules.total_positive - missed)) - alarms


@subroutine
def _offer(rules: Rules, node: Node, findings: Findings, loss: float) -> None:
    """Keep the inner boxes, which meet the requirements, if they are the best so far."""
    if loss < findings.loss[0] - rules.tolerance:
        findings.loss[0], findings.n_boxes[0] = loss, node.n_seeded[0]
        for box in range(node.n_seeded[0]):
            for side in range(node.inner.shape[1]):
                findings.reaches[box, side] = node.inner[box, side]
        # Two threads may race here. The loser's cutoff is only a little looser than it could be.
        findings.cutoff[0] = min(findings.cutoff[0], loss * (1 - rules.gap) - rules.tolerance)


@inlined
def _bound_conditions(tables: Tables, rules: Rules, node: Node, work: Work, price: float) -> float:
    """What undecided groups must add to the loss, or −1 if that decided some of them."""
    total = 0.0
    for box in range(as_int(node.n_seeded[0])):
        n_undecided = gates.find_undecided(tables, node, work, box, price)
        if gates.open_the_useless(tables, rules, node, work, box, n_undecided):
            return -1.0
        gates.rank_exposed(work, n_undecided)
        if gates.close_the_needed(tables, node, work, box, n_undecided):
            return -1.0
        total += gates.charge_exposed(tables, work, box, n_undecided)
    return total


@inlined
def _examine(tables: Tables, rules: Rules, node: Node, work: Work, findings: Findings) -> Branch:
    """Bound a node and narrow it. The result's `box` is a verdict, or else the box to branch on."""
    pruned, narrowed = Branch(0.0, _PRUNED, NONE, NONE), Branch(0.0, _NARROWED, NONE, NONE)
    n_seeded = as_int(node.n_seeded[0])
    n_certain, n_standing = gates.count_conditions(tables, node) if rules.counts_conditions else (0, 0)
    spare_conditions = rules.max_conditions - n_certain
    alarms = narrowing.cover(tables, node, work)
    settled = alarms + rules.box_cost * n_seeded + rules.condition_cost * n_certain
    if n_certain < 0 or spare_conditions < 0 or settled >= findings.cutoff[0]:
        return pruned

    n_boxes = min(n_seeded + 1, len(node.inner))
    for box in range(n_boxes):
        narrowing.find_candidates(tables, node, work, box)
    lost, at_stake = narrowing.weigh_uncovered(tables, work, n_boxes)
    if n_standing <= rules.max_conditions and _spare_alarms(rules, lost + at_stake, alarms) >= 0:
        _offer(
            rules, node, findings, settled + lost + at_stake + rules.condition_cost * (n_standing - n_certain)
        )
    slack, spare_alarms = findings.cutoff[0] - settled - lost, _spare_alarms(rules, lost, alarms)
    if slack <= 0 or spare_alarms < 0:
        return pruned

    most_drag = min(slack, spare_alarms)
    for box in range(n_seeded):
        narrowing.draw_in(tables, rules, node, work, box)
        packing.find_drags(tables, node, work, box)
    packing.queue_by_cost(node, work, n_boxes)
    slack -= packing.pack(tables, node, work, slack)
    if slack <= 0:
        return pruned
    has_barred = packing.bar_the_dear(tables, node, work, slack, most_drag)

    # Where the cap binds before the cost does, a Lagrange multiplier raises the price of a condition.
    price = rules.condition_cost
    if rules.counts_conditions:
        if price * (spare_conditions + 1) < slack and spare_conditions < n_standing - n_certain:
            price = slack
        charged = _bound_conditions(tables, rules, node, work, price)
        if charged < 0:
            return narrowed
        left = slack - charged + (price - rules.condition_cost) * spare_conditions
        if left <= 0:
            return pruned
        if gates.open_the_dear(tables, node, work, left, spare_conditions):
            return narrowed
        slack = min(slack, left)
    if branching.take_the_needed(tables, node, work, n_boxes, slack, rules.max_missed - lost):
        return narrowed

    for box in range(n_seeded):
        branching.measure_distances(tables, node, work, box)
    if n_seeded < n_boxes and work.n_members[n_seeded]:
        return branching.choose_seed(tables, node, work)
    best = pruned
    for box in range(n_seeded):
        best = branching.choose_positive(tables, node, work, box, best)
    if rules.counts_conditions:
        best = branching.choose_group(tables, node, price, best)
    return narrowed if best.box == NONE and has_barred else best


@subroutine
def _node_at(stack: Node, height: int) -> Node:
    return Node(
        stack.n_seeded[height],
        stack.inner[height],
        stack.outer[height],
        stack.barred[height],
        stack.refused[height],
    )


@subroutine
def _split(tables: Tables, node: Node, child: Node, branch: Branch) -> None:
    """Make `child` the side that takes or opens, and turn `node` into the other side."""
    child.n_seeded[0] = node.n_seeded[0]
    for box in range(len(node.inner)):
        for side in range(node.inner.shape[1]):
            child.inner[box, side], child.outer[box, side] = node.inner[box, side], node.outer[box, side]
        for word in range(node.barred.shape[1]):
            child.barred[box, word], child.refused[box, word] = (
                node.barred[box, word],
                node.refused[box, word],
            )
    if branch.positive == NONE:
        gates.open_group(tables, child, branch.box, branch.group)
        node.outer[branch.box, tables.first_side[branch.group]] -= 1
        return
    narrowing.take(tables, child, branch.box, branch.positive)
    # The empty boxes are alike, so one refuses for all of them.
    for box in range(branch.box, branch.box + 1 if branch.box < node.n_seeded[0] else len(node.inner)):
        node.barred[box, branch.positive >> 6] |= bit(branch.positive)
        node.refused[box, branch.positive >> 6] |= bit(branch.positive)


@kernel
def explore(
    tables: Tables, rules: Rules, stack: Node, height: int, work: Work, findings: Findings, most_nodes: int
) -> tuple[int, int]:
    """Work off the first `height` nodes of the stack. Returns its height then, and the nodes examined.

    It also returns when the stack is full, when told to stop, and when it has work for an idle thread.
    """
    tables_at, rules_at, work_at, findings_at = (
        refer_to(tables),
        refer_to(rules),
        refer_to(work),
        refer_to(findings),
    )
    n_nodes = 0
    while 0 < height < len(stack.inner) and n_nodes < most_nodes and not findings.signals[STOP]:
        if findings.signals[IDLE] and height > 1 and n_nodes >= _NODES_BEFORE_SHARING:
            break
        node = refer_to(_node_at(stack, height - 1))
        branch = _examine(tables_at, rules_at, node, work_at, findings_at)
        n_nodes += 1
        if branch.box == _PRUNED:
            height -= 1
        elif branch.box != _NARROWED:
            _split(tables_at, node, refer_to(_node_at(stack, height)), branch)
            height += 1
    return height, n_nodes
