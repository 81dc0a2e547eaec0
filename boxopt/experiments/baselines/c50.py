"""Quinlan's C5.0, through the R package C50."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from boxopt.experiments.baselines.contract import Prediction
from boxopt.experiments.baselines.persistent import PersistentProcess, level_counts, read_flags, table_lines
from boxopt.experiments.baselines.trees import size_of_paths
from boxopt.features import Floats
from boxopt.problem import Problem

_Faces = frozenset[tuple[str, str]]
_LEAF, _EACH_LEVEL, _THRESHOLD = "0", "1", "2"


def _command() -> list[str] | None:
    rscript = shutil.which("Rscript")
    return [rscript, "--no-init-file", str(Path(__file__).with_name("c50.R"))] if rscript else None


R = PersistentProcess(
    "R with C50",
    _command,
    'install conda-forge\'s r-c50, or run install.packages("C50") in R, and put Rscript on PATH',
)
load = R.load


def fit(problem: Problem, rows: Floats, seed: int) -> Prediction:
    train, costs, unlabelled = table_lines(problem, rows)
    header = [",".join(map(str, numbers)) for numbers in (level_counts(problem), costs.tolist())]
    seconds, flags, *tree = R.request([*header, *train, *unlabelled])
    return Prediction(read_flags(flags), float(seconds), *size_of_paths(positive_paths(tree)))


def positive_paths(tree: list[str]) -> Iterator[_Faces]:
    """The faces on the way to each positive leaf of a tree as C5.0 saves it: a node a line, depth first."""
    # None stands for the branch "not applicable", which C5.0 gives every test and no row of ours takes.
    waiting: list[_Faces | None] = [frozenset()]
    for line in tree:
        node = dict(re.findall(r'(\w+)="([^"]*)"', line))
        if "type" not in node:
            continue
        faces = waiting.pop()
        if node["type"] != _LEAF:
            assert faces is not None
            waiting.extend(reversed(_branches(faces, node, line)))
        elif faces is not None and node["class"] == "yes":
            yield faces


def _branches(faces: _Faces, node: dict[str, str], line: str) -> list[_Faces | None]:
    feature = node["att"]
    if node["type"] == _THRESHOLD:
        return [None, faces | {(feature, "<=")}, faces | {(feature, ">")}]
    if node["type"] == _EACH_LEVEL:
        subsets = [[], *([f"v{level}"] for level in range(int(node["forks"]) - 1))]
    else:
        subsets = [re.findall(r'"(v\d+)"', subset) for subset in line.split("elts=")[1:]]
    # Each level named is a condition, and a later test of a category replaces an earlier one.
    others = frozenset(face for face in faces if face[0] != feature)
    return [others | {(feature, level) for level in levels} if levels else None for levels in subsets]
