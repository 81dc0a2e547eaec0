"""Save what users may keep from the boxopt that is imported: ``python -m tests.releases.freeze NAME``.

Run it once for each release, at that commit. The folder that it writes is never edited afterwards.
"""

import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import boxopt
from boxopt.experiments import read_runs, run_experiment
from boxopt.formulations import Paper
from boxopt.solvers import Highs

SAMPLES = Path(__file__).parents[1] / "samples" / "releases"
ESTIMATORS = ["fast", "exact", "exact-milp", "sparse"]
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


def read_rich(folder):
    return boxopt.read_table(folder / "table.csv", target="state", drop="weight", missing=["", "south"])


def make_rich(folder):
    """A problem with overrides, every kind of condition, an amount, a budget and a rule to keep."""
    table = read_rich(folder)
    problem = boxopt.Problem(
        table.X,
        table.y,
        condition_cost=0.1,
        condition_types="all",
        amount="heat",
        max_flagged="40%",
        keep=boxopt.Boxes.parse("heat >= 18 and (team is not west or missing)"),
    )
    return problem, boxopt.solve(problem, 2, time_limit=None)


def manual_examples():
    """The code blocks of each page of the manual, as pairs of a language and its text."""
    root = Path(boxopt.__file__).parents[1]
    pages = [root / "README.md", *sorted((root / "docs").glob("*.md"))]
    fence = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```", flags=re.MULTILINE | re.DOTALL)
    return {page.name: [[kind, code] for kind, _, code in fence.findall(page.read_text())] for page in pages}


def make_objects(folder):
    """What is pickled, by the name of its file."""
    X, y, weights = read_table(folder)
    problem = boxopt.Problem(
        X, y, condition_cost=0.3, sample_weight=weights, min_recall=0.6, only_above="heat"
    )
    result = boxopt.solve(problem, 2, time_limit=None)
    rich_problem, rich_result = make_rich(folder)
    estimators = {
        "fast": boxopt.FastBoxesClassifier(2),
        "exact": boxopt.ExactBoxesClassifier(2, time_limit=None),
        "exact-milp": boxopt.ExactBoxesClassifier(1, formulation=Paper(), solver=Highs(), time_limit=None),
        "sparse": boxopt.SparseBoxesClassifier(2, time_limit=None),
    }
    return {
        **{name: each.fit(X, y, weights) for name, each in estimators.items()},
        "problem": problem,
        "result": result,
        "sweep": boxopt.sweep(problem, 2, negative_weights=[0.05, 0.3, 5], time_limit=None),
        "rich-problem": rich_problem,
        "rich-result": rich_result,
        "alternatives": boxopt.alternatives(problem, 0.5, boxes=2, time_limit=None),
        "validation": boxopt.validate(problem, result, folds=2),
        "evaluation": boxopt.evaluate(result.boxes, X, y),
        "comparison": boxopt.compare(problem, 1),
        "table": read_rich(folder),
    }


def freeze(folder):
    folder.mkdir(parents=True)
    make_table().to_csv(folder / "table.csv", index=False)
    (folder / "spec.toml").write_text(SPEC)
    X, saved = read_table(folder)[0], make_objects(folder)
    for name, value in saved.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    result, rich_result = saved["result"], saved["rich-result"]
    result.boxes.save(folder / "model.json")
    rich_result.boxes.save(folder / "rich-model.json")

    run_experiment(folder / "spec.toml", jobs=1)
    for path in (folder / "results" / "spec").iterdir():
        if path.is_file():
            path.unlink()
    expected = {
        "predictions": {name: saved[name].predict(X).tolist() for name in ESTIMATORS},
        "probabilities": {name: saved[name].predict_proba(X)[:, 0].tolist() for name in ESTIMATORS},
        "model": result.boxes.predict(X).tolist(),
        "result": result.to_dict(),
        "rich_model": rich_result.boxes.predict(read_rich(folder).X).tolist(),
        "rich_result": rich_result.to_dict(),
        **{name: saved[name].to_dict() for name in ("alternatives", "validation", "evaluation")},
        "sweep": [point.to_dict() for point in saved["sweep"]],
        "runs": json.loads(read_runs(folder / "results" / "spec").to_json(orient="records")),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "examples.json").write_text(json.dumps(manual_examples(), indent=1) + "\n")


if __name__ == "__main__":
    freeze(SAMPLES / sys.argv[1])
