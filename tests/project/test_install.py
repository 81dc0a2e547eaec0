"""The package as pip installs it, run away from the checkout."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from boxopt.search import kernels
from tests.support.manual import MAIN_JOB
from tests.support.optional import need_module

CHECKOUT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir"]

need_module("hatchling")  # To build without a network.
need_module("pip")


def run(*command, **settings):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        if (CHECKOUT / name).exists():
            shutil.copy(CHECKOUT / name, copy)
    for name in ("boxopt", "formulations", "solvers", "experiments"):
        if (CHECKOUT / name).exists():
            shutil.copytree(
                CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", "compiled")
            )
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, source)
    return next(folder.glob("boxopt-*.whl"))


@pytest.fixture
def project(tmp_path):
    """A user's folder, with modules named like ours."""
    folder = tmp_path / "project"
    folder.mkdir()
    for name in ("solvers", "formulations", "experiments"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('imported {name}.py of the user')")
    return folder


def install(what, site, project):
    """Install into `site`, and return an environment in which that copy is the one that runs."""
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, what)
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    found = run(sys.executable, "-c", "import boxopt; print(boxopt.__file__)", env=environment, cwd=project)
    assert Path(found.strip()).is_relative_to(site)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"boxopt", "bin"}
    return environment


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_a_wheel_runs_the_main_job_without_compiling_or_a_cache(wheel, project, tmp_path):
    site = tmp_path / "site"
    environment = install(wheel, site, project)
    # Root ignores permissions, but nobody can make a folder where a file stands.
    for module in list(site.rglob("*.py")):
        (module.parent / "__pycache__").touch()
    blocked = site / "boxopt" / "__pycache__" / "home"
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    before = files_under(site)

    printed = run(
        sys.executable, "-m", "boxopt", *MAIN_JOB, "--out", "model.json", env=environment, cwd=project
    )

    answer = json.loads(printed)
    assert answer["status"] == "optimal"
    assert answer["polished"] is not None
    assert not any("ompil" in note for note in answer["notes"])
    assert json.loads((project / "model.json").read_text(encoding="utf-8")) == answer["model"]
    assert files_under(site) == before


@pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
def test_a_git_url_installs_the_whole_package_and_its_script(source, project, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository")
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    outside_any_repository = {
        name: value for name, value in os.environ.items() if not name.startswith("GIT_")
    }
    for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *step, cwd=repository, env=outside_any_repository)
    site = tmp_path / "site"
    environment = install(f"git+{repository.as_uri()}", site, project)
    assert {path for path in files_under(site / "boxopt") if path.suffix != ".bin"} == {
        path for path in files_under(source / "boxopt") if path.suffix != ".bin"
    }
    assert len(files_under(site / "boxopt" / "compiled")) == len(kernels.ALL)

    printed = run(site / "bin" / "boxopt", *MAIN_JOB, env=environment, cwd=project)

    assert json.loads(printed)["status"] == "optimal"


@pytest.mark.parametrize(
    ("name", "version"), [("highspy", "1.14.0"), ("python-calamine", "0.10.0"), ("numba", "0.63.0")]
)
def test_releases_known_to_fail_are_excluded(name, version):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    intel_mac = {"sys_platform": "darwin", "platform_machine": "x86_64"}
    bounds = [each for each in map(Requirement, project["dependencies"]) if each.name == name]
    assert any(
        version not in each.specifier for each in bounds if not each.marker or each.marker.evaluate(intel_mac)
    )


def test_the_build_asks_for_all_that_importing_the_kernels_needs():
    needed = runpy.run_path(str(CHECKOUT / "hatch_build.py"))["NEEDED"]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    others = {Requirement(each).name for each in project["dependencies"]} - needed - {"llvmlite"}
    modules = [
        module for module, owners in packages_distributions().items() if others & {*map(str.lower, owners)}
    ]
    assert {"pyomo", "sklearn", "msgspec"} <= set(modules)
    blocking = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    run(sys.executable, "-c", f"{blocking}; import boxopt.search.kernels, boxopt.runtime.compiler")
