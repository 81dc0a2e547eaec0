"""What users saved with each release opens whole, predicts the same, and can be worked on."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from sklearn.base import clone

import boxopt
from boxopt.cli import main
from boxopt.experiments import read_runs, run_experiment
from tests.releases.freeze import ESTIMATORS, SAMPLES, make_objects, read_rich, read_table

# What a user's pickle can name, though no sample does.
UNSAMPLED = {
    "boxopt.conditions": "Equals Missing",
    "boxopt.data.training": "ColumnSummary TrainingData",
    "boxopt.errors": "BoxoptError InputError",
    "boxopt.evaluation.estimates": "Estimate",
    "boxopt.evaluation.results": "ModelComparison SegmentPerformance",
    "boxopt.formulations.extended": "Extended",
    "boxopt.formulations.goh_rudin": "GohRudin",
    "boxopt.formulations.ladder": "Ladder",
    "boxopt.formulations.traits": "Traits",
    "boxopt.result": "InterruptionNote RoutineNote",
    "boxopt.solvers.cbc": "Cbc",
    "boxopt.solvers.glpk": "Glpk",
    "boxopt.solvers.gurobi": "Gurobi",
}


def samples(*patterns):
    """Parametrise a test by the files of any release that match."""
    paths = [path for pattern in patterns for path in sorted(SAMPLES.glob(f"*/{pattern}"))]
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


estimators = samples(*(f"{name}.pickle" for name in ESTIMATORS))


def expected(path, key):
    return json.loads(path.with_name("expected.json").read_text())[key.replace("-", "_")]


def unpickled(path):
    return pickle.loads(path.read_bytes())


def problem_beside(path):
    return unpickled(path.with_name("rich-problem.pickle" if "rich" in path.name else "problem.pickle"))


def assert_includes(now, then):
    """Keys may be added, but none may go or change. A model is written in the current version."""
    if isinstance(then, dict):
        if "format" in then:
            assert boxopt.Boxes.from_dict(now) == boxopt.Boxes.from_dict(then)
        for key in then.keys() - ({"version", "features"} if "format" in then else set()):
            assert_includes(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_includes(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


def attributes(value):
    """For each of boxopt's classes within a value, the attributes that all its instances hold."""
    found = {}

    class Walker(pickle.Pickler):
        def reducer_override(self, part):
            if type(part).__module__.startswith("boxopt."):
                names = set(getattr(part, "__dict__", ()))
                found[type(part)] = found.get(type(part), names) & names
            return NotImplemented

    Walker(io.BytesIO()).dump(value)
    return found


@pytest.fixture(scope="module")
def new_objects():
    return make_objects(min(SAMPLES.iterdir()))


@samples("*.pickle")
@pytest.mark.slow
def test_an_unpickled_object_has_every_attribute_of_a_new_one(path, new_objects):
    new = attributes(new_objects) | attributes(new_objects[path.stem])
    for kind, names in attributes(unpickled(path)).items():
        assert new.get(kind, set()) - names == set(), kind


@samples("sparse.pickle", "alternatives.pickle", "validation.pickle", "evaluation.pickle")
@pytest.mark.slow
def test_a_pickle_opens_before_boxopt_is_imported(path):
    code = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    done = subprocess.run([sys.executable, "-c", code], input=path.read_bytes(), capture_output=True)
    assert done.stdout.decode().strip() == type(unpickled(path)).__name__, done.stderr


@pytest.mark.parametrize("module", UNSAMPLED)
def test_the_classes_that_no_sample_holds_are_found(module):
    for name in UNSAMPLED[module].split():
        assert isinstance(getattr(import_module(module), name), type)


@samples("*model.json")
def test_a_model_file_predicts_the_same(path, capfd):
    boxes, predictions = boxopt.Boxes.load(path), expected(path, path.stem)
    X = read_rich(path.parent).X if "rich" in path.name else read_table(path.parent)[0]
    assert boxes.predict(X).tolist() == predictions
    assert_includes(boxes.to_dict(), json.loads(path.read_text(encoding="utf-8")))
    assert main(["predict", str(path), str(path.with_name("table.csv"))]) == 0
    header, *rows = (line.split(",") for line in capfd.readouterr().out.splitlines())
    assert [row[header.index("prediction")] for row in rows] == predictions


@estimators
def test_an_estimator_predicts_the_same(path):
    estimator, X = unpickled(path), read_table(path.parent)[0]
    assert estimator.predict(X).tolist() == expected(path, "predictions")[path.stem]
    assert_includes(estimator.predict_proba(X)[:, 0].tolist(), expected(path, "probabilities")[path.stem])
    assert type(estimator).__name__ in repr(estimator)


@estimators
@pytest.mark.parametrize("copy", [lambda estimator: estimator, clone], ids=["itself", "clone"])
@pytest.mark.slow
def test_an_estimator_can_be_fitted_again(path, copy):
    X, y, repeats = read_table(path.parent)
    # The upgrade step: a weight that stands for repeated rows is a count.
    before, after = unpickled(path), copy(unpickled(path)).fit(X, y, counts=repeats)
    if path.stem == "fast":
        # A heuristic's faces may differ between releases, but not from those of a new estimator.
        assert after.boxes_ == type(before)(**before.get_params()).fit(X, y, counts=repeats).boxes_
        assert after.boxes_.used_features == before.boxes_.used_features
    else:
        assert after.result_.status == "optimal"
        assert after.result_.loss == pytest.approx(before.result_.loss)


@samples("*problem.pickle")
@pytest.mark.parametrize("solver", ["native", "highs"])
def test_a_problem_can_be_solved_again(path, solver):
    problem = unpickled(path)
    result = boxopt.solve(problem, 2, solver=solver, time_limit=None)
    assert result.status == "optimal"
    assert result.loss == pytest.approx(expected(path, path.stem.replace("problem", "result"))["loss"])
    assert problem.subset(slice(0, 40)).with_negative_weight(2).n_rows == 40


@samples("*result.pickle", "alternatives.pickle", "validation.pickle", "evaluation.pickle")
def test_an_answer_holds_the_same_data(path):
    assert_includes(unpickled(path).to_dict(), expected(path, path.stem))


@samples("*result.pickle")
def test_a_result_can_be_shown_and_scored(path):
    result = unpickled(path)
    assert result.status is boxopt.Status.OPTIMAL
    assert all(rule in str(result) for rule in expected(path, path.stem)["rules"])
    assert "heat" in result._repr_html_()
    assert problem_beside(path).score(result.boxes) == result.score


@samples("sweep.pickle")
def test_sweep_points_are_whole(path):
    points, problem = unpickled(path), problem_beside(path)
    assert_includes([point.to_dict() for point in points], expected(path, "sweep"))
    for point in points:
        assert problem.with_negative_weight(point.negative_weight).score(point.boxes) == point.score


@samples("comparison.pickle")
def test_the_models_of_a_comparison_have_their_losses(path):
    runs, problem = unpickled(path), problem_beside(path)
    assert [problem.score(model).loss for model in runs["model"]] == pytest.approx(runs["loss"].tolist())


def test_a_run_from_an_earlier_model_file_keeps_its_key(tmp_path):
    copy = shutil.copytree(SAMPLES / "535385f", tmp_path / "copy")
    data = 'data = { source = "table.csv", target = "state", weight = "weight" }'
    (copy / "s.toml").write_text(f'{data}\nboxes = 2\nwarm_start = "model.json"')
    # The key that 535385f gives this run.
    assert run_experiment(copy / "s.toml", jobs=1)["key"].tolist() == ["885a3d9bccb601f9f38d745fade761eb"]


@samples("spec.toml")
@pytest.mark.slow
def test_an_experiment_is_read_and_resumed_with_nothing_to_do(path, tmp_path):
    copy, runs = shutil.copytree(path.parent, tmp_path / "copy"), expected(path, "runs")
    folder = copy / "results" / "spec"
    assert_includes(json.loads(read_runs(folder).to_json(orient="records")), runs)
    before = {record: record.read_bytes() for record in (folder / "runs").glob("*.json")}
    assert len(run_experiment(copy / "spec.toml")) == len(runs)
    assert {record: record.read_bytes() for record in (folder / "runs").glob("*.json")} == before
    assert (folder / "report.md").is_file()
