"""A box as one number for each side: how far it reaches.

Every example has a depth on every side, and a box holds it if no depth exceeds the reach. So the hull of
some examples is the maximum of their depths. A side's greatest reach, its top, admits everything and means
that the side is open; a missing value lies that deep.

Sides come in groups, which are opened or closed together and whose first side is the gate. A numeric face
is a group of one. A category is a gate, for missing values and levels with no positive, and then one side
of height 1 for each other level.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.geometry.grid import MISSING, Codes, Grid, GridBoxes

Examples = NDArray[np.intp]


class Side(NamedTuple):
    feature: int
    kind: Literal["lower", "upper", "gate", "level"]
    cells: Codes  # a face's cell at each reach below the top; a level's one cell
    depths: Codes  # of the chosen examples

    @property
    def top(self) -> int:
        return len(self.cells) if self.kind in ("lower", "upper") else 1


@dataclass(frozen=True)
class Sides:
    grid: Grid
    sides: tuple[Side, ...]

    @classmethod
    def of(cls, grid: Grid, positives: Examples, negatives: Examples) -> Sides:
        """Depths are listed for `positives`, and then for `negatives`."""
        examples = np.concatenate([positives, negatives])
        sides: list[Side] = []
        for feature in range(grid.n_features):
            make = _level_sides if grid.is_category[feature] else _face_sides
            sides += make(grid, feature, grid.codes[feature, examples], len(positives))
        return cls(grid, tuple(sides))

    def to_cells(self, reaches: Codes) -> GridBoxes:
        """The boxes with these reaches, of shape (n_boxes, n_sides)."""
        cells = self.grid.unused_boxes(len(reaches))
        cells.used[:] = True
        for box, position in np.ndindex(reaches.shape):
            side, reach = self.sides[position], reaches[box, position]
            if side.kind == "level":
                cells.allowed[box, self.grid.first_cell[side.feature] + side.cells[0]] = reach
            elif reach < side.top:
                faces = cells.upper if side.kind == "upper" else cells.lower
                faces[box, side.feature] = 0 if side.kind == "gate" else side.cells[reach]
        return cells


def _face_sides(grid: Grid, feature: int, codes: Codes, n_positives: int) -> Iterator[Side]:
    n_cells, requirements = int(grid.n_cells[feature]), grid.problem.requirements
    if feature not in requirements.only_below:
        stops, depths = _stops(np.where(codes == MISSING, n_cells, n_cells - 1 - codes), n_cells, n_positives)
        if len(stops):
            yield Side(feature, "lower", n_cells - 1 - stops, depths)
    if feature not in requirements.only_above:
        stops, depths = _stops(np.where(codes == MISSING, n_cells, codes), n_cells, n_positives)
        if len(stops):
            yield Side(feature, "upper", stops, depths)


def _stops(distances: Codes, farthest: int, n_positives: int) -> tuple[Codes, Codes]:
    """Where a face may stop, short of the top, and the number of the first stop that admits each example.

    A face stops at a positive, and only if going on to the next one, or to the top, would admit a negative.
    """
    stops = np.unique(np.append(distances[:n_positives], farthest))
    has_negative = np.zeros(len(stops), dtype=bool)
    has_negative[np.searchsorted(stops, distances[n_positives:])] = True
    stops = stops[:-1][has_negative[1:]]
    return stops.astype(np.int32), np.searchsorted(stops, distances).astype(np.int32)


def _level_sides(grid: Grid, feature: int, codes: Codes, n_positives: int) -> Iterator[Side]:
    is_missing = codes == MISSING
    cells = np.unique(codes[:n_positives][~is_missing[:n_positives]])
    if not len(cells):
        return
    yield Side(feature, "gate", cells[:0], (~np.isin(codes, cells)).astype(np.int32))
    for position, cell in enumerate(cells):
        yield Side(
            feature, "level", cells[position : position + 1], ((codes == cell) | is_missing).astype(np.int32)
        )
