"""What a structure's substructures say of its thresholds.

Take one condition, or one box, out of a model. What is left errs at least by the bound of its own structure.
So what was taken out must make up the difference to the best known loss: a box by the positives that it
holds, and a condition by the negatives that it alone keeps out of its box. That trims each range of
thresholds before any set is read, and most structures are left with none.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.runtime.jit import Cube, Matrix, as_int, subroutine
from boxopt.search.bitsets import LOOSEST, NOT_A_LEVEL, TIGHTEST, Indices, Ints, Sets
from boxopt.search.face_table import FaceTable

_MAX_SIZE, _MAX_ENTRIES = 14, 50_000_000
# Errors are kept in units, of which so many make up all the positives. Ranges are trimmed in larger steps.
_N_UNITS, _UNITS_PER_STEP = 2**16 - 1, 2**8
_N_STEPS = _N_UNITS // _UNITS_PER_STEP + 2
CATCHES, ADMITS, KEEPS_OUT, ADMITS_AT_MOST = range(4)
_RANK_BITS = 40
_ROUNDING = 1e-9


class Substructures(NamedTuple):
    """A bound on the errors of each structure with fewer conditions than are searched for."""

    errors: NDArray[np.uint16]  # 0 until it is found
    per_weight: float  # units
    first_of_shape: Ints  # a position in `errors`, by the shape's code
    choose: Matrix[Ints]  # [k, n]: the ways to choose k of n
    cuts: Cube[Indices]
    """For each face, kind and step of weight: where the thresholds that do so much begin, or else end."""


NO_SUBSTRUCTURES = Substructures(
    np.zeros(0, np.uint16),
    0.0,
    np.zeros(0, np.int64),
    np.zeros((0, 0), np.int64),
    np.zeros((0,) * 3, np.uint32),
)


def shapes_of(size: int, max_boxes: int, shortest: int = 1) -> Iterator[tuple[int, ...]]:
    """Each way to split so many conditions into boxes, with the shorter boxes first."""
    if size >= shortest and max_boxes:
        yield (size,)
    for first in range(shortest, size // 2 + 1) if max_boxes > 1 else ():
        yield from ((first, *rest) for rest in shapes_of(size - first, max_boxes - 1, first))


def _entries(n_faces: int, size: int, max_boxes: int) -> dict[int, int]:
    """The number of entries of each smaller shape, by its code. Longer boxes get room for every order."""
    entries = {0: 1}
    for shape in (shape for shorter in range(1, size) for shape in shapes_of(shorter, max_boxes)):
        code, n_singles = sum(1 << sum(shape[box + 1 :]) for box in range(len(shape))), Counter(shape)[1]
        code |= 1 << sum(shape)
        longer = math.prod(math.comb(n_faces, length) for length in shape[n_singles:])
        entries[code] = math.comb(n_faces + n_singles - 1, n_singles) * longer
    return entries


def count_substructures(table: FaceTable, size: int, max_boxes: int) -> float:
    """Infinite where they cannot be used."""
    if not (2 < size <= _MAX_SIZE and table.n_faces and table.sets.is_monotone):
        return math.inf
    if table.grid.functions[0].per_example.min() >= 0:
        return math.inf
    count = sum(_entries(table.n_faces, size, max_boxes).values())
    return count if count <= _MAX_ENTRIES else math.inf


def make_substructures(table: FaceTable, size: int, max_boxes: int) -> Substructures:
    """Only the model without a box has its bound yet."""
    sets, entries = table.sets, _entries(table.n_faces, size, max_boxes)
    errors, first_of_shape = np.zeros(sum(entries.values()), np.uint16), np.zeros(2**size, np.int64)
    errors[0], first_of_shape[list(entries)] = _N_UNITS - 1, np.cumsum([0, *entries.values()])[:-1]
    per_example = table.grid.functions[0].per_example
    per_weight, negatives = _N_UNITS / -per_example[per_example < 0].sum(), per_example[per_example > 0].sum()
    step = _UNITS_PER_STEP / per_weight
    slack = _ROUNDING * (negatives + _N_UNITS / per_weight)
    least, most = np.arange(_N_STEPS) * step - slack, np.arange(1, _N_STEPS + 1) * step + slack
    most[-1] = math.inf
    cuts = np.empty((table.n_faces, 4, _N_STEPS), np.uint32)
    for number, (caught, alarms) in enumerate(table.admitted_weights):
        # A cut inside a bin would cost more in making its set than it saves.
        own = slice(*sets.first_threshold[number : number + 2])
        firsts, ends = np.append(sets.bin_first[own], own.stop), np.append(own.start, sets.bin_last[own] + 1)
        cuts[number, CATCHES] = firsts[caught.searchsorted(least)]
        cuts[number, ADMITS] = firsts[alarms.searchsorted(least)]
        cuts[number, KEEPS_OUT] = ends[alarms.searchsorted(negatives - least, side="right")]
        cuts[number, ADMITS_AT_MOST] = ends[alarms.searchsorted(most, side="right")]
    choose = [
        [min(math.comb(n, k), _MAX_ENTRIES) for n in range(table.n_faces + size)] for k in range(size + 1)
    ]
    return Substructures(errors, per_weight, first_of_shape, np.array(choose, dtype=np.int64), cuts)


@subroutine
def entry_without(known: Substructures, box_of: Ints, faces: Ints, boxes: Ints, first: int, end: int) -> int:
    """The entry of a structure without these of its conditions. `boxes` is scratch."""
    choose, n_boxes, length, rank = known.choose, 0, 0, 0
    for condition in range(len(box_of)):
        if not first <= condition < end:
            length += 1
            rank += choose[np.uint64(length), np.uint64(faces[condition])]
        if length and (condition + 1 == len(box_of) or box_of[condition + 1] != box_of[condition]):
            box, place = length << _RANK_BITS | rank, n_boxes
            while place and boxes[np.uint64(place - 1)] > box:
                boxes[np.uint64(place)], place = boxes[np.uint64(place - 1)], place - 1
            boxes[np.uint64(place)], n_boxes, length, rank = box, n_boxes + 1, 0, 0
    entry, code = 0, as_int(n_boxes > 0)
    for place in range(n_boxes):
        length, rank = boxes[place] >> _RANK_BITS, boxes[place] & (2**_RANK_BITS - 1)
        code = code << length | 1
        if length == 1:
            entry += choose[place + 1, np.uint64(rank + place)]
        else:
            entry = entry * choose[np.uint64(length), len(known.cuts)] + rank
    return as_int(known.first_of_shape[np.uint64(code)] + entry)


@subroutine
def _trim(known: Substructures, faces: Ints, ranges: Matrix[Indices], at: int, kind: int, units: int) -> bool:
    """Keep the thresholds of one condition that do so much of this kind. Returns whether any is left."""
    step = min(max(units, 0) // _UNITS_PER_STEP, _N_STEPS - 1)
    cut = known.cuts[np.uint64(faces[at]), kind, np.uint64(step)]
    if kind < KEEPS_OUT:
        ranges[at, TIGHTEST] = max(ranges[at, TIGHTEST], cut)
        return bool(cut <= ranges[at, LOOSEST])
    ranges[at, LOOSEST] = min(ranges[at, LOOSEST], cut - 1)
    return bool(cut > ranges[at, TIGHTEST])


@subroutine
def trim_ranges(
    sets: Sets,
    known: Substructures,
    box_of: Ints,
    faces: Ints,
    boxes: Ints,
    ranges: Matrix[Indices],
    allowed: float,
) -> bool:
    """Keep the thresholds with which a structure may err by no more than this. Returns whether it can."""
    units, end = as_int(min(max(allowed * known.per_weight, 0.0), 2.0 * _N_UNITS)) + 1, len(box_of)
    while end:
        first, has_set = end - 1, False
        while first and box_of[first - 1] == box_of[first]:
            column = sets.level_column[faces[first]]
            has_set |= column != NOT_A_LEVEL and column == sets.level_column[faces[first - 1]]
            first -= 1
        # The levels of one set are alternatives, so that no one of them need do anything.
        if not has_set:
            need = as_int(known.errors[entry_without(known, box_of, faces, boxes, first, end)]) - units
            for condition in range(first, end):
                if not _trim(known, faces, ranges, condition, as_int(CATCHES), need):
                    return False
            if first + 1 == end and not _trim(known, faces, ranges, first, as_int(ADMITS_AT_MOST), units):
                return False
            for condition in range(end - 1, first - 1 if first + 1 < end else end, -1):
                need = (
                    known.errors[entry_without(known, box_of, faces, boxes, condition, condition + 1)] - units
                )
                for other in range(first, end):
                    if not _trim(
                        known, faces, ranges, other, as_int(KEEPS_OUT if other == condition else ADMITS), need
                    ):
                        return False
        end = first
    return True
