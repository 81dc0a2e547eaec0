"""A box as one integer for each face: its extent, or how far out the face lies.

Every example has a rank on every face, and a box contains the example if no rank exceeds the extent. So the
hull of some examples is the maximum of their ranks. At its maximum extent a face admits everything and is
open. A missing value has that rank.

Faces come in groups, which are opened or closed together. The first face of a group, its lead, says which. A
lower or upper face of a number is a group of one. A category has a lead face of kind "other", for missing
values and levels with no positive, and then one face with extent 0 or 1 for each remaining level.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxopt.geometry.grid import MISSING, Codes, Grid, GridBoxes

Examples = NDArray[np.intp]


class Face(NamedTuple):
    feature: int
    kind: Literal["lower", "upper", "other", "level"]
    cells: Codes  # a numeric face's cell at each extent below the maximum; a level's one cell
    ranks: Codes  # of the chosen examples

    @property
    def max_extent(self) -> int:
        return len(self.cells) if self.kind in ("lower", "upper") else 1


@dataclass(frozen=True)
class Faces:
    grid: Grid
    faces: tuple[Face, ...]

    @classmethod
    def of(cls, grid: Grid, positives: Examples, negatives: Examples) -> Faces:
        """The faces for these examples. Ranks are listed for `positives`, and then for `negatives`."""
        examples = np.concatenate([positives, negatives])
        faces: list[Face] = []
        for feature in range(grid.n_features):
            make = _category_faces if grid.is_category[feature] else _numeric_faces
            faces += make(grid, feature, grid.codes[feature, examples], len(positives))
        return cls(grid, tuple(faces))

    def to_cells(self, extents: Codes) -> GridBoxes:
        """The boxes with these extents, of shape (n_boxes, n_faces)."""
        cells = self.grid.unused_boxes(len(extents))
        cells.used[:] = True
        for box, position in np.ndindex(extents.shape):
            face, extent = self.faces[position], extents[box, position]
            if face.kind == "level":
                cells.allowed[box, self.grid.first_cell[face.feature] + face.cells[0]] = extent
            elif extent < face.max_extent:
                ends = cells.upper if face.kind == "upper" else cells.lower
                ends[box, face.feature] = 0 if face.kind == "other" else face.cells[extent]
        return cells


def _numeric_faces(grid: Grid, feature: int, codes: Codes, n_positives: int) -> Iterator[Face]:
    n_cells, column = int(grid.n_cells[feature]), grid.columns[feature]
    if column.may_have_lower:
        breakpoints, ranks = _breakpoints(
            np.where(codes == MISSING, n_cells, n_cells - 1 - codes), n_cells, n_positives
        )
        if len(breakpoints):
            yield Face(feature, "lower", n_cells - 1 - breakpoints, ranks)
    if column.may_have_upper:
        breakpoints, ranks = _breakpoints(np.where(codes == MISSING, n_cells, codes), n_cells, n_positives)
        if len(breakpoints):
            yield Face(feature, "upper", breakpoints, ranks)


def _breakpoints(distances: Codes, farthest: int, n_positives: int) -> tuple[Codes, Codes]:
    """The positions that a closed face may take, and the number of the first that admits each example.

    A face lies at a positive, and only if moving on to the next one, or opening, would admit a negative.
    """
    breakpoints = np.unique(np.append(distances[:n_positives], farthest))
    has_negative = np.zeros(len(breakpoints), dtype=bool)
    has_negative[np.searchsorted(breakpoints, distances[n_positives:])] = True
    breakpoints = breakpoints[:-1][has_negative[1:]]
    return breakpoints.astype(np.int32), np.searchsorted(breakpoints, distances).astype(np.int32)


def _category_faces(grid: Grid, feature: int, codes: Codes, n_positives: int) -> Iterator[Face]:
    is_missing = codes == MISSING
    cells = np.unique(codes[:n_positives][~is_missing[:n_positives]])
    if not len(cells):
        return
    yield Face(feature, "other", cells[:0], (~np.isin(codes, cells)).astype(np.int32))
    for position, cell in enumerate(cells):
        yield Face(
            feature, "level", cells[position : position + 1], ((codes == cell) | is_missing).astype(np.int32)
        )
