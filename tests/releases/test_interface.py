"""A program written against a release keeps working: its names, arguments, flags and JSON keys stay."""

import json
import shutil

import pytest

from tests.releases import interface
from tests.releases.freeze import SAMPLES

RELEASES = {folder: json.loads((folder / "interface.json").read_text()) for folder in SAMPLES.iterdir()}


def each(part):
    return [
        pytest.param(folder, name, released, id=f"{folder.name}-{name}")
        for folder, described in sorted(RELEASES.items())
        for name, released in described[part].items()
    ]


@pytest.fixture(scope="module")
def python_names():
    return interface.python_names()


@pytest.mark.parametrize(("folder", "name", "released"), each("python"))
def test_a_released_call_still_binds(folder, name, released, python_names):
    assert name in python_names
    if released is None:
        return
    now = python_names[name]
    if name != "boxopt.compare":
        # The choice between two models that "ladder" once made is now called "auto".
        released = [
            each | {"default": "'auto'"} if each["default"] == "'ladder'" else each for each in released
        ]
    if name == "boxopt.SparseBoxesClassifier":
        # It now stops by itself. A time limit of 10 that is given is still used in full.
        released = [
            each | {"default": "'auto'"} if each["name"] == "time_limit" else each for each in released
        ]
    positional = [parameter for parameter in released if parameter["kind"] != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    assert all(parameter in now for parameter in released)
    assert all(parameter["default"] is not None for parameter in now if parameter not in released)


@pytest.mark.parametrize(("folder", "command", "released"), each("flags"))
def test_released_flags_stay(folder, command, released):
    assert set(released) <= set(interface.flags(command))


@pytest.mark.parametrize(("folder", "command", "released"), each("json"))
@pytest.mark.slow
def test_released_json_keys_stay(folder, command, released, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    assert set(released) <= set(interface.json_keys(command))
