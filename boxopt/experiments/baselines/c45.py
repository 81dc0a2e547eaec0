"""C4.5, as Weka's J48."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from boxopt.errors import UnavailableError
from boxopt.experiments.baselines.contract import Prediction
from boxopt.experiments.baselines.persistent import PersistentProcess, level_counts, read_flags, table_lines
from boxopt.experiments.baselines.trees import size_of_paths
from boxopt.features import Floats
from boxopt.problem import Problem

_USUAL_JARS = (
    "usr/share/java/weka.jar",
    "usr/share/java/weka/weka.jar",
    "usr/local/share/java/weka.jar",
    "opt/weka*/weka.jar",
    "Applications/weka*.app/Contents/app/weka.jar",
    "Program Files/Weka*/weka.jar",
)
# One thread, a quick start, and no file of counters left in the temporary folder.
_JAVA_FLAGS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xms32m", "-Xss64m")
# Such as "|   x3 <= 0.5: 1 (12.0/1.0)". A tree of one leaf has only the part from the colon on.
_BRANCH = re.compile(r"(?P<indent>[| ]*)(?:(?P<face>x\d+ \S+) [^:]+)?(?:: (?P<label>[01]) \(.*)?")


def _command() -> list[str] | None:
    named = os.environ.get("WEKA_JAR")
    if named and not Path(named).is_file():
        raise UnavailableError(f"WEKA_JAR is {named!r}, which is no file; set it to the path of weka.jar")
    jar = named or next((str(jar) for usual in _USUAL_JARS for jar in sorted(Path("/").glob(usual))), None)
    java = shutil.which("java")
    if not (java and jar):
        return None
    return [java, *_JAVA_FLAGS, "-cp", jar, str(Path(__file__).with_name("C45.java"))]


WEKA = PersistentProcess(
    "Weka",
    _command,
    "run `apt install weka default-jdk-headless`, or put a JDK (11 or later) on PATH and set WEKA_JAR "
    "to the path of weka.jar",
)
load = WEKA.load


def fit(problem: Problem, rows: Floats, seed: int) -> Prediction:
    train, costs, unlabelled = table_lines(problem, rows)
    kinds = [
        "{" + ",".join(map(str, range(count))) + "}" if count else "numeric"
        for count in [*level_counts(problem), 2]
    ]
    seconds, flags, *tree = WEKA.request(
        [
            "@relation rows",
            *(f"@attribute x{position} {kind}" for position, kind in enumerate(kinds)),
            "@data",
            *(f"{line},{{{cost:.12g}}}" for line, cost in zip(train, costs, strict=True)),
            *unlabelled,
        ]
    )
    return Prediction(read_flags(flags), float(seconds), *size_of_paths(positive_paths(tree)))


def positive_paths(tree: list[str]) -> Iterator[list[str]]:
    """The faces on the way to each positive leaf of a tree as J48 prints it."""
    path: list[str] = []
    for branch in filter(None, map(_BRANCH.fullmatch, tree)):
        if branch["face"]:
            path = [*path[: branch["indent"].count("|")], branch["face"]]
        if branch["label"] == "1":
            yield path
