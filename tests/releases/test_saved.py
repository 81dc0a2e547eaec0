"""What users saved with each release opens whole, predicts the same, and can be worked on."""

import json
import pickle
import shutil

import pytest
from sklearn.base import clone

import boxopt
from boxopt.cli import main
from boxopt.experiments import read_runs, run_experiment
from tests.releases.freeze import SAMPLES, read_table

ESTIMATORS = ["fast", "exact", "exact-milp", "sparse"]


@pytest.fixture(params=sorted(SAMPLES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def assert_includes(now, then):
    """Keys may be added, but none may go or change."""
    if isinstance(then, dict):
        for key in then:
            assert_includes(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_includes(*pair)
    else:
        assert now == then


def test_the_model_file_predicts_the_same(release, expected, capfd):
    boxes = boxopt.Boxes.load(release / "model.json")
    assert boxes.predict(read_table(release)[0]).tolist() == expected["model"]
    assert boxes.rules() == expected["result"]["rules"]
    assert boxes.to_dict() == json.loads((release / "model.json").read_text(encoding="utf-8"))
    assert main(["predict", str(release / "model.json"), str(release / "table.csv")]) == 0
    header, *rows = (line.split(",") for line in capfd.readouterr().out.splitlines())
    assert [row[header.index("prediction")] for row in rows] == expected["model"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_predicts_the_same(release, expected, name):
    estimator, X = unpickled(release, name), read_table(release)[0]
    assert estimator.predict(X).tolist() == expected["predictions"][name]
    assert estimator.predict_proba(X)[:, 0].tolist() == pytest.approx(expected["probabilities"][name])
    assert type(estimator).__name__ in repr(estimator)


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("copy", [lambda estimator: estimator, clone], ids=["itself", "clone"])
@pytest.mark.slow
def test_a_pickled_estimator_can_be_fitted_again(release, name, copy):
    before, after = unpickled(release, name), copy(unpickled(release, name)).fit(*read_table(release))
    if name == "fast":
        assert after.boxes_ == before.boxes_
    else:
        assert after.result_.status == "optimal"
        assert after.result_.loss == pytest.approx(before.result_.loss)


@pytest.mark.parametrize("solver", ["native", "highs"])
def test_a_pickled_problem_can_be_solved_again(release, expected, solver):
    problem = unpickled(release, "problem")
    result = boxopt.solve(problem, 2, solver=solver, time_limit=None)
    assert result.status == "optimal"
    assert result.loss == pytest.approx(expected["result"]["loss"])
    assert problem.subset(slice(0, 40)).with_negative_weight(2).n_rows == 40


def test_a_pickled_result_is_whole(release, expected):
    result = unpickled(release, "result")
    assert_includes(result.to_dict(), expected["result"])
    assert result.status is boxopt.Status.OPTIMAL
    assert str(result) == expected["result_text"]
    assert "Proved optimal" in result._repr_html_()
    assert unpickled(release, "problem").score(result.boxes) == result.score


def test_pickled_sweep_points_are_whole(release, expected):
    points, problem = unpickled(release, "sweep"), unpickled(release, "problem")
    assert len(points) > 1
    assert_includes([point.to_dict() for point in points], expected["sweep"])
    for point in points:
        assert problem.with_negative_weight(point.negative_weight).score(point.boxes) == point.score


@pytest.mark.slow
def test_an_experiment_is_read_and_resumed_with_nothing_to_do(release, expected, tmp_path):
    copy = shutil.copytree(release, tmp_path / "copy")
    folder = copy / "results" / "spec"
    assert_includes(json.loads(read_runs(folder).to_json(orient="records")), expected["runs"])
    before = {path: path.read_bytes() for path in (folder / "runs").glob("*.json")}
    assert len(run_experiment(copy / "spec.toml")) == len(expected["runs"])
    assert {path: path.read_bytes() for path in (folder / "runs").glob("*.json")} == before
    assert (folder / "report.md").is_file()
