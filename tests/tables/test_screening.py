"""One screening of columns, for files, `read_table` and the analyst's estimator."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from boxopt import Problem, SparseBoxesClassifier, read_table
from boxopt.errors import InputWarning

CASES = Path(__file__).parents[1] / "samples" / "cases"
pytestmark = pytest.mark.filterwarnings("ignore::boxopt.errors.InputWarning")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_rows", [200, 5000])
def test_columns_that_number_the_rows_go_and_sorted_measurements_stay(seed, n_rows):
    rng = np.random.default_rng(seed)
    numbering = {
        "a": np.arange(n_rows) + 7,
        "b": np.sort(rng.choice(10**8, n_rows, replace=False)),
        "c": np.cumsum(rng.integers(1, 50, n_rows))[::-1],
        "d": rng.permutation(3 * n_rows)[:n_rows],
    }
    measured = {
        "loan": np.sort(rng.lognormal(9, 0.5, n_rows).round(-2)),
        "income": np.sort(rng.lognormal(15, 0.5, n_rows).round()),
        "height": np.sort(rng.normal(1e8, 1e7, n_rows).round()),
        "depth": np.sort(rng.random(n_rows)),
        "visits": rng.integers(0, 3 * n_rows, n_rows),
        "price": rng.integers(0, 10**9, n_rows),
        "weight": [f"{each} kg" for each in range(n_rows)],
    }
    table = pd.DataFrame(numbering | measured).assign(y=rng.random(n_rows) < 0.2)
    assert list(read_table(table).X) == list(measured)
    assert "b" in read_table(table, types={"b": "number"}).X


@pytest.mark.parametrize(
    ("case", "column", "screened"),
    [("sorted_accounts", "account", "load ≥"), ("repeated_ids", "terminal_id", "terminal_id is one of")],
)
def test_every_route_screens_alike_and_an_override_keeps_the_column(case, column, screened):
    table = pd.read_csv(CASES / f"{case}.csv")
    X, y, data = table.drop(columns="label"), table["label"], read_table(CASES / f"{case}.csv")
    with pytest.warns(InputWarning, match=column):
        model = SparseBoxesClassifier().fit(X, y)
    from_file = SparseBoxesClassifier().fit(data.X, data.y)
    assert model.boxes_.rules() == from_file.boxes_.rules() and screened in model.boxes_.rules()[0]
    np.testing.assert_array_equal(model.predict(X), from_file.predict(X))
    assert SparseBoxesClassifier(keep=from_file.boxes_).fit(X, y).boxes_.rules() == model.boxes_.rules()
    assert X[column].dtype.kind == "i" and Problem(X, y).features[0].kind == "number"
    kept = read_table(table, types={column: "number"})
    for model in (SparseBoxesClassifier().fit(kept.X, y), SparseBoxesClassifier(screen=False).fit(X, y)):
        assert model.boxes_.features[0].kind == "number" and 0 in model.boxes_.used_features
    assert SparseBoxesClassifier(keep=model.boxes_).fit(X, y).boxes_.rules() == model.boxes_.rules()
