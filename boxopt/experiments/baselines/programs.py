"""C4.5 through Weka's J48, and Quinlan's C5.0 through the R package C50.

Each program first answers with its versions. A request is the number of lines that follow, then those.
An answer is the lines between BEGIN and END. The program ends when its input does, and so with its parent.
"""

from __future__ import annotations

import atexit
import io
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from boxopt.errors import BoxoptError, UnavailableError
from boxopt.experiments.baselines.contract import Model, Task, scaled_columns, size_of_paths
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
_Faces = frozenset[tuple[str, str]]
_LEAF, _EACH_LEVEL, _THRESHOLD = "0", "1", "2"


class PersistentProcess:
    """A program that starts on first use. `find_command` gives its command line, or None if it is absent."""

    def __init__(self, name: str, find_command: Callable[[], list[str] | None], remedy: str) -> None:
        self._name, self._find_command, self._remedy = name, find_command, remedy
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self.close)

    def load(self) -> dict[str, str]:
        """Start the program unless it is running, and give its versions."""
        if self._process is not None and self._process.poll() is None:
            return self._versions
        self.close()
        if (command := self._find_command()) is None:
            raise UnavailableError(f"{self._name} is not installed: {self._remedy}")
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            )
            self._versions: dict[str, str] = dict(line.split(" ", 1) for line in self._exchange(""))
        except (OSError, BoxoptError) as error:
            raise UnavailableError(f"{error}; {self._remedy}") from error
        return self._versions

    def request(self, lines: Sequence[str]) -> list[str]:
        self.load()
        return self._exchange("\n".join([str(len(lines)), *lines, ""]))

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            # Leaving the block closes the pipes and reaps the process.
            with suppress(OSError), process:
                pass

    def _exchange(self, text: str) -> list[str]:
        assert self._process and self._process.stdin and self._process.stdout
        lines: list[str] = []
        try:
            with suppress(OSError):
                self._process.stdin.write(text)
                self._process.stdin.flush()
            for line in self._process.stdout:
                if line == "END\n":
                    return lines[lines.index("BEGIN") + 1 :]
                lines.append(line.rstrip("\n"))
            raise BoxoptError(f"{self._name} stopped: {_error_message(lines)}")
        except BaseException:
            # After Ctrl-C as well: the next request must not get this one's answer.
            self.close()
            raise


def _error_message(lines: list[str]) -> str:
    first = next((at for at, line in enumerate(lines) if "error" in line.lower() or "Exception" in line), 0)
    return " ".join(" ".join(lines[first : first + 2]).split())[:200] or "it gave no reason"


def _level_counts(problem: Problem) -> list[int]:
    """The levels of each feature: 0 for a number, and at least 2 for a category, as C5.0 requires."""
    return [max(2, len(feature.levels)) if feature.kind == "category" else 0 for feature in problem.features]


def as_lines(problem: Problem, rows: Floats) -> list[str]:
    """A row is a line of numbers with commas between and ? for a missing one.

    The last column is the class. Levels are positions, so none of the user's text reaches the program.
    """
    text = io.StringIO()
    classes = np.concatenate([problem.y, np.full(len(rows), np.nan)])
    np.savetxt(text, np.column_stack([scaled_columns(problem, rows), classes]), "%.12g", ",")
    return text.getvalue().replace("nan", "?").splitlines()


def _model(answer: list[str], paths: Callable[[list[str]], Iterable[Iterable[Hashable]]]) -> Model:
    """An answer is the seconds of the fit, a digit for each of the task's rows, and the tree."""
    seconds, digits, *tree = answer
    flagged = [digit == "1" for digit in digits]
    return Model(lambda _: flagged, size_of_paths(paths(tree)), seconds=float(seconds))


def _weka_command() -> list[str] | None:
    named = os.environ.get("WEKA_JAR")
    if named and not Path(named).is_file():
        raise UnavailableError(f"WEKA_JAR is {named!r}, which is no file; set it to the path of weka.jar")
    jar = named or next((str(jar) for usual in _USUAL_JARS for jar in sorted(Path("/").glob(usual))), None)
    java, source = shutil.which("java"), Path(__file__).with_name("C45.java")
    return [java, *_JAVA_FLAGS, "-cp", jar, str(source)] if java and jar else None


WEKA = PersistentProcess(
    "Weka",
    _weka_command,
    "run `apt install weka default-jdk-headless`, or put a JDK (11 or later) on PATH and set WEKA_JAR "
    "to the path of weka.jar",
)


def c45(task: Task) -> Model:
    header = ["@relation rows"]
    for position, count in enumerate([*_level_counts(task.problem), 2]):
        levels = ",".join(map(str, range(count)))
        header.append(f"@attribute x{position} {f'{{{levels}}}' if count else 'numeric'}")
    weighted = [f"{line},{{{cost:.12g}}}" for line, cost in zip(task.X, task.costs, strict=True)]
    return _model(WEKA.request([*header, "@data", *weighted, *task.rows]), _c45_paths)


def _c45_paths(tree: list[str]) -> Iterator[list[str]]:
    """The faces on the way to each positive leaf of a tree as J48 prints it."""
    path: list[str] = []
    for branch in filter(None, map(_BRANCH.fullmatch, tree)):
        if branch["face"]:
            path = [*path[: branch["indent"].count("|")], branch["face"]]
        if branch["label"] == "1":
            yield path


def _r_command() -> list[str] | None:
    rscript = shutil.which("Rscript")
    return [rscript, "--no-init-file", str(Path(__file__).with_name("c50.R"))] if rscript else None


R = PersistentProcess(
    "R with C50",
    _r_command,
    'install conda-forge\'s r-c50, or run install.packages("C50") in R, and put Rscript on PATH',
)


def c50(task: Task) -> Model:
    header = [",".join(map(str, numbers)) for numbers in (_level_counts(task.problem), task.costs.tolist())]
    return _model(R.request([*header, *task.X, *task.rows]), _c50_paths)


def _c50_paths(tree: list[str]) -> Iterator[_Faces]:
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
