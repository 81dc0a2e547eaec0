"""The arrays that the search's kernels read and write. `faces` defines extents, ranks and groups.

A bitset of examples is a row of words: the positives' blocks first, and then the negatives'.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.features import Floats
from boxopt.geometry.grid import Codes
from boxopt.runtime.jit import Bits

Integers = NDArray[np.int64]
Fractions = NDArray[np.float32]


class Tables(NamedTuple):
    """The problem's data, which no kernel changes."""

    admitted: Bits  # flat: the bitset that a face admits at each extent, from `first_word[face]`
    first_word: Integers  # (n_faces,)
    max_extent: Codes  # (n_faces,)
    group_start: Codes  # (n_groups + 1,): each group's lead face
    ranks: Codes  # (n_positives, n_faces)
    negative_cdf: Fractions  # (n_faces, n_extents): the share of the negatives admitted at each extent
    cdf_at_positives: Fractions  # (n_faces, n_positives): the same at each positive's rank
    isolation: Floats  # (n_positives,): from 0 to 1, how far each lies from the other positives
    all_examples: Bits  # (n_words,)
    weights: Floats  # (n_words · 64,): the cost of missing each positive, or of flagging each negative
    min_weights: Floats  # (n_words,): the minimum weight in each word of negatives
    max_weights: Floats  # (n_words,): the maximum
    positive_words: int  # a whole number of blocks


class Parameters(NamedTuple):
    """Costs and requirements. False alarms are measured as their cost, c·FP."""

    box_cost: float
    condition_cost: float
    max_conditions: int
    counts_conditions: bool
    max_missed: float
    max_alarms: float
    max_alarms_per_positive: float  # the precision floor, as false alarms for each unit of positives caught
    total_positive: float
    limits_alarms: bool
    gap: float
    tolerance: float


class Node(NamedTuple):
    """All models whose box k lies between `inner[k]` and `outer[k]` and contains none of `forbidden[k]`.

    The boxes from `n_nonempty[0]` on are empty and interchangeable. A stack of nodes has one more axis.
    """

    n_nonempty: Codes  # (1,)
    inner: Codes  # (n_boxes, n_faces)
    outer: Codes
    forbidden: Bits  # (n_boxes, positive_words)
    branched_out: Bits  # those that were forbidden by branching, not by reduced cost


class InducedSets(NamedTuple):
    """The negatives that each candidate would add to a box, cached for the last few inner boxes."""

    inner: Codes  # (n_entries, n_faces)
    candidates: Bits  # (n_entries, n_words): the box's candidates when the entry was made
    blocks: Integers  # (n_entries, n_words / 8): as in `Workspace`
    n_blocks: Codes  # (n_entries,)
    negatives: Bits  # (n_entries, n_positives, n_words): packed in the order of `blocks`
    costs: Floats  # (n_entries, n_positives)
    last_use: Integers  # (n_entries,)
    entry_of: Integers  # (n_boxes,): each box's entry at the current node


class Workspace(NamedTuple):
    """What one thread computes about its current node."""

    covered: Bits  # (n_words,): by the inner boxes
    uncharged: Bits  # (n_words,): negatives that the bound has not yet counted
    scratch: Bits  # (4, n_words)
    candidates: Bits  # (n_boxes, n_words): the uncovered examples that each box may still add
    members: Codes  # (n_boxes + 1, n_positives): the positive candidates, listed; the last row is their union
    n_members: Codes  # (n_boxes + 1,)
    blocks: Integers  # (n_boxes, n_words / 8): the first word of each block with a negative candidate
    n_blocks: Codes  # (n_boxes,)
    induced: InducedSets
    induced_costs: Floats  # (n_boxes, n_positives): infinite for a positive that is not a candidate
    distances: Fractions  # (n_boxes, n_positives)
    duals: Floats  # (n_positives,): what each positive contributes to the bound
    gains: Floats  # (n_positives,): by how much forbidding each would raise the bound
    scores: Floats  # (n_positives,)
    queue: Codes  # (n_buckets + n_positives,): a bucket queue of linked lists, heads first
    offsets: Integers  # (n_faces,)
    passing: Bits  # (n_groups, n_words): the examples that pass each undecided group at its inner extent
    undecided: Codes  # (n_groups,)
    reduced_costs: Floats  # (n_boxes, n_groups): the cost of closing a group, less what the bound has counted


class SearchState(NamedTuple):
    """One thread's incumbent, and what all threads share."""

    cutoff: Floats  # (1,), shared: only losses below it are sought
    signals: Integers  # (2,), shared: the flags `STOP` and `IDLE` (some thread has no work)
    loss: Floats  # (1,): the best that this thread knows
    extents: Codes  # (n_boxes, n_faces): the model with that loss, if this thread found it
    n_boxes: Codes  # (1,): −1 if it did not


STOP, IDLE = 0, 1
N_BUCKETS = 64
