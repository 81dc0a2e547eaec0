"""The arrays that the kernels of this search work on."""

from typing import NamedTuple

from boxopt.bitsets.arrays import Indices, Ints
from boxopt.features import Floats

MAX_SIZE = 32
N_PARTS = 4
"""A bound splits each range of thresholds into this many parts."""
TIGHTEST, LOOSEST = range(2)

# A thread's scratch sets.
INNER_SETS = 0
OUTER_SETS = MAX_SIZE
BOX_OUTER = 2 * MAX_SIZE  # for each box, the examples that it may hold
BOX_NEAR = 3 * MAX_SIZE  # of those, the negatives that only one condition may keep out
SURELY_FLAGGED = 4 * MAX_SIZE
CHARGED = SURELY_FLAGGED + 1  # the examples that no further condition may be charged for

# Positions in `Worker.counts`.
N_SLOTS, N_BOXES, NODES, WORK, MAX_WORK, UNFINISHED_UNIT, DEPTH, N_FOUND, SHAPE = range(9)
NO_UNIT = -1


class Size(NamedTuple):
    """The search of all models with one number of conditions, which the threads share.

    A shape splits that number into boxes, and a structure adds a face for each condition. A unit of work is
    a shape with its first `n_fixed` faces.
    """

    box_of: Ints  # (n_shapes, size): each condition's box. No box has more conditions than a later one
    n_fixed: int
    n_units: int
    stride: int  # units are taken in this step, so that those done are a fair sample
    next_unit: Ints
    best_loss: Floats
    gap: float
    collects: bool
    """Keep each structure's best model below `best_loss`, and never lower that."""
    stop: Ints


class Worker(NamedTuple):
    """One thread's state. A slot is a condition, or several levels that form one set."""

    scratch: int
    counts: Ints
    faces: Ints  # (size,)
    ranges: Indices  # (size + 1, size, 2): each condition's thresholds, as narrowed by each prefix of faces
    # For each slot.
    condition_of: Indices
    box_end: Indices  # for each box, the slot after its last
    inner: Ints  # the set at the tightest threshold
    outer: Ints
    held: Ints  # (size, 2): the thresholds whose sets are in the slot's scratch sets
    stack: Indices  # (height, size, 2): open nodes, as a range of thresholds for each slot
    # The last bound's findings, for each slot and part.
    undecided: Floats
    own_undecided: Floats  # by the last function alone
    part_first: Indices  # (size, N_PARTS + 1)
    costs: Floats  # infinite where a part is ruled out
    least_costs: Floats
    open_parts: Ints  # one bit for each part that is not ruled out
    # The models found.
    found: Indices  # (capacity, size + 1): the thresholds, then the shape
    found_loss: Floats
