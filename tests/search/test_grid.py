import numpy as np
import pytest

from boxopt.search.grid import Grid
from tests.support.problems import random_boxes, random_problem


@pytest.mark.parametrize("seed", range(60))
def test_the_grid_holds_the_same_rows_as_its_boxes_and_loses_nothing(seed):
    problem = random_problem(seed, n_rows=30, n_features=3, most_positives=12)
    grid, boxes = Grid.of(problem), random_boxes(problem, seed)
    cells = grid.from_boxes(boxes, 3)
    tightened = grid.to_boxes(cells)
    assert np.array_equal(
        grid.contains(cells)[cells.used][:, grid.example_of_row], problem.contains(tightened)
    )
    assert problem.score(tightened).true_positives == problem.score(boxes).true_positives
    assert problem.score(tightened).loss <= problem.score(boxes).loss + 1e-12
