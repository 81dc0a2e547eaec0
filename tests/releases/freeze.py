"""Save what users may keep from the boxopt that is imported: ``python -m tests.releases.freeze NAME``.

Run it once for each release, at that commit. The folder that it writes is never edited afterwards.
"""

import json
import pickle
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import boxopt
from boxopt.experiments import read_runs, run_experiment
from boxopt.formulations import Paper
from boxopt.solvers import Highs
from tests.releases import interface

SAMPLES = Path(__file__).parents[1] / "samples" / "releases"
SPEC = """data = { source = "table.csv", target = "state", weight = "weight" }

[[runs]]
method = ["exact", "fast"]
boxes = 1

[[runs]]
method = "exact"
solver = "highs"
boxes = 1
folds = 2

[[runs]]
method = "cart"
folds = 2
"""


def read_table(folder):
    """The features, labels and weights of a release's table."""
    table = pd.read_csv(folder / "table.csv", parse_dates=["day"])
    return table.drop(columns=["weight", "state"]), table["state"], table["weight"]


def make_table():
    """Numbers, blanks, text, dates and weights, with two noisy rules."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "heat": rng.integers(0, 200, 80) / 10,
            "load": rng.integers(0, 8, 80).astype(float),
            "team": rng.choice(["north", "south", "west"], 80),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 30, 80), unit="D"),
            "weight": rng.integers(1, 3, 80),
        }
    )
    is_fault = (table.heat > 15) & (table.team != "west") | (table.load < 2) & (table.day > "2024-01-15")
    table["state"] = np.where(is_fault ^ (rng.random(80) < 0.05), "fault", "ok")
    table.loc[rng.random(80) < 0.1, "load"] = np.nan
    return table


def freeze(folder):
    folder.mkdir(parents=True)
    make_table().to_csv(folder / "table.csv", index=False)
    (folder / "spec.toml").write_text(SPEC)
    X, y, weights = read_table(folder)
    problem = boxopt.Problem(
        X, y, condition_cost=0.3, sample_weight=weights, min_recall=0.6, only_above="heat"
    )
    result = boxopt.solve(problem, 2, time_limit=None)
    result.boxes.save(folder / "model.json")
    estimators = {
        "fast": boxopt.FastBoxesClassifier(2),
        "exact": boxopt.ExactBoxesClassifier(2, time_limit=None),
        "exact-milp": boxopt.ExactBoxesClassifier(1, formulation=Paper(), solver=Highs(), time_limit=None),
        "sparse": boxopt.SparseBoxesClassifier(2, time_limit=None),
    }
    points = boxopt.sweep(problem, 2, negative_weights=[0.05, 0.3, 5], time_limit=None)
    saved = {name: each.fit(X, y, weights) for name, each in estimators.items()}
    for name, value in (saved | {"problem": problem, "result": result, "sweep": points}).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))

    run_experiment(folder / "spec.toml", jobs=1)
    for path in (folder / "results" / "spec").iterdir():
        if path.is_file():
            path.unlink()
    expected = {
        "predictions": {name: each.predict(X).tolist() for name, each in saved.items()},
        "probabilities": {name: each.predict_proba(X)[:, 0].tolist() for name, each in saved.items()},
        "model": result.boxes.predict(X).tolist(),
        "result": result.to_dict(),
        "result_text": str(result),
        "sweep": [point.to_dict() for point in points],
        "runs": json.loads(read_runs(folder / "results" / "spec").to_json(orient="records")),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")

    with tempfile.TemporaryDirectory() as scratch, chdir(shutil.copytree(folder, Path(scratch, "copy"))):
        described = {
            "python": interface.python_names(),
            "flags": {command: interface.flags(command) for command in interface.commands()},
            "json": {command: interface.json_keys(command) for command in interface.JSON_COMMANDS},
        }
    (folder / "interface.json").write_text(json.dumps(described) + "\n")


if __name__ == "__main__":
    freeze(SAMPLES / sys.argv[1])
