"""The arrays that the search's kernels read and write.

A set of examples is a row of words: the positives' blocks first, and then the negatives'.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.exact.native.blocks import Bits
from boxopt.features import Floats
from boxopt.geometry.grid import Codes

Integers = NDArray[np.int64]
Shares = NDArray[np.float32]


class Tables(NamedTuple):
    admitted: Bits  # flat: the set that a side admits at each reach, from `first_word[side]`
    first_word: Integers  # (n_sides,)
    top: Codes  # (n_sides,)
    first_side: Codes  # (n_groups + 1,)
    depths: Codes  # (n_positives, n_sides)
    shares: Shares  # (n_sides, greatest top + 1): the share of the negatives admitted at each reach
    depth_shares: Shares  # (n_sides, n_positives): the same at each positive's depth
    remoteness: Floats  # (n_positives,): from 0 to 1, how far each lies from the other positives
    everyone: Bits  # (n_words,)
    weights: Floats  # (n_words · 64,): what missing each positive, or flagging each negative, costs
    word_weights: Floats  # (n_words,): the least weight in each word of negatives
    greatest_weights: Floats  # (n_words,): the greatest
    positive_words: int  # a whole number of blocks


class Rules(NamedTuple):
    """Costs and requirements. False alarms are measured as their cost, c·FP."""

    box_cost: float
    condition_cost: float
    max_conditions: int
    counts_conditions: bool
    max_missed: float
    max_alarms: float
    alarms_per_hit: float  # the precision floor, as the most false alarms for each unit of positives caught
    total_positive: float
    limits_alarms: bool
    gap: float
    tolerance: float


class Node(NamedTuple):
    """All models whose box k reaches between `inner[k]` and `outer[k]` and holds no positive in `barred[k]`.

    The boxes from `n_seeded[0]` on hold nothing yet, and are all alike. A stack has one more axis.
    """

    n_seeded: Codes  # (1,)
    inner: Codes  # (n_boxes, n_sides)
    outer: Codes
    barred: Bits  # (n_boxes, positive_words)
    refused: Bits  # those of `barred` that a branching barred


class Work(NamedTuple):
    """One thread's notes on the node in hand."""

    covered: Bits  # (n_words,): by the inner boxes
    unspent: Bits  # (n_words,): negatives that the bound has not charged for
    scratch: Bits  # (4, n_words)
    candidates: (
        Bits  # (n_boxes, n_words): positives that a box may yet take, and negatives that it may yet flag
    )
    members: Codes  # (n_boxes + 1, n_positives): those positives, listed; the last row is for any box
    n_members: Codes  # (n_boxes + 1,)
    blocks: Integers  # (n_boxes, n_words / 8): where the blocks of those negatives begin
    n_blocks: Codes  # (n_boxes,)
    drags: Bits  # (n_boxes, n_positives, n_words): the negatives that taking a positive adds, by `blocks`
    drag_costs: Floats  # (n_boxes, n_positives): infinite for a positive that is no candidate
    distances: Shares  # (n_boxes, n_positives)
    paid: Floats  # (n_positives,): each positive's part in the bound
    gains: Floats  # (n_positives,): by how much refusing each would raise the bound
    scores: Floats  # (n_positives,)
    queue: Codes  # (n_buckets + n_positives,): linked lists, heads first
    offsets: Integers  # (n_sides,)
    passing: Bits  # (n_groups, n_words): who passes each undecided group at the inner reach
    undecided: Codes  # (n_groups,)
    credit: Floats  # (n_boxes, n_groups): the part of closing a group that the bound has not charged for


class Findings(NamedTuple):
    cutoff: Floats  # (1,), shared by the threads: only losses below it are sought
    signals: Integers  # (2,), shared: stop; a thread is idle
    loss: Floats  # (1,): the best that this thread knows
    reaches: Codes  # (n_boxes, n_sides): its model, if this thread found it
    n_boxes: Codes  # (1,): −1 if it did not


STOP, IDLE = 0, 1
N_BUCKETS = 64
