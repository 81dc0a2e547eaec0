"""Reading and checking an experiment's TOML file."""

from __future__ import annotations

import io
import itertools
import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxopt.data.encodings import detect_encoding
from boxopt.errors import InputError
from boxopt.experiments.datasets import DataEntry, read_entry
from boxopt.experiments.settings import CHECKS, DEFAULTS, Settings, checked_text, in_effect, unknown
from boxopt.files import PathLike
from boxopt.native import is_native, native_obstacle

MOST_RUNS = 1_000_000
Axes = dict[str, list[Any]]

_SECTIONS = ("title", "description", "runs", "small", "report")
_REPORT_KEYS = ("focus", "reference")


@dataclass(frozen=True)
class Block:
    """The values on each axis of one grid. `data` and `method` are always among the axes."""

    axes: Axes

    @property
    def data(self) -> list[DataEntry]:
        return self.axes["data"]

    def grid(self) -> Iterator[Settings]:
        """The settings of each run on one data set. Some may be equal."""
        for method in self.axes["method"]:
            axes = self._axes_of(method)
            for values in itertools.product(*axes.values()):
                settings = in_effect({"method": method, **dict(zip(axes, values, strict=True))})
                folds = [None] if settings["folds"] is None else range(settings["folds"])
                yield from (settings | {"fold": fold} for fold in folds)

    def count(self) -> int:
        folds = self.axes.get("folds", [1])
        grids = sum(math.prod(map(len, self._axes_of(method).values())) for method in self.axes["method"])
        return len(self.data) * grids // len(folds) * sum(folds)

    def _axes_of(self, method: str) -> Axes:
        return {name: self.axes.get(name, [default]) for name, default in DEFAULTS[method].items()}


@dataclass(frozen=True)
class Spec:
    path: Path
    title: str
    description: str
    blocks: tuple[Block, ...]
    focus: str | None
    reference: Path | None


def read_spec(path: PathLike, *, small: bool = False) -> Spec:
    path = Path(path)
    document = _read_toml(path)
    with _within(str(path)):
        shared = _axes(document, others=_SECTIONS)
        with _within("[small]"):
            reduced = _axes(_table(document.get("small", {})))
        if small and "small" not in document:
            raise InputError("it has no [small] table to run")
        blocks = tuple(_blocks(document.get("runs", [{}]), shared, reduced if small else {}))
        if (count := sum(block.count() for block in blocks)) > MOST_RUNS:
            raise InputError(f"its grid has {count:,} runs, and the most is {MOST_RUNS:,}")
        with _within("[report]"):
            report = _report(_table(document.get("report", {})), blocks)
        return Spec(
            path,
            checked_text("title", document.get("title", path.stem)),
            checked_text("description", document["description"]) if document.get("description") else "",
            blocks,
            report.get("focus"),
            path.parent / report["reference"] if "reference" in report else None,
        )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        text = content.decode(detect_encoding(str(path), lambda: io.BytesIO(content), []))
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise InputError(f"cannot read the spec {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"the spec {path} is not TOML: it is not text") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"the spec {path} is not TOML: {error}") from error


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"this must be a table of keys, not {value!r}")
    return value


def _axes(table: Mapping[str, Any], others: Sequence[str] = ()) -> Axes:
    axes = {}
    for name, given in table.items():
        if name in others:
            continue
        if name in _SECTIONS:
            raise InputError(f"{name} belongs at the top of the file, before any table")
        if name != "data" and name not in CHECKS:
            raise unknown("key", name, ["data", *CHECKS, *others])
        values = given if isinstance(given, list) else [given]
        if not values:
            raise InputError(f"{name} is an empty list, so nothing would run")
        axes[name] = [read_entry(each) if name == "data" else CHECKS[name](name, each) for each in values]
    return axes


def _blocks(tables: object, shared: Axes, overrides: Axes) -> Iterator[Block]:
    tables = tables if isinstance(tables, list) and tables else [tables]
    methods = []
    for number, table in enumerate(tables, start=1):
        with _within(f"[[runs]] block {number}" if table else "its grid"):
            own = _axes(_table(table))
            axes = {"method": ["exact"]} | shared | own
            _check_used(own, axes["method"])
            _check_native(axes)
            if "data" not in axes:
                raise InputError('it names no data; add, say, data = ["table.csv"]')
        methods += axes["method"]
        # The small version shrinks a grid, and gives it no folds that it lacked.
        yield Block(
            axes | {name: axis for name, axis in overrides.items() if name != "folds" or name in axes}
        )
    _check_used(shared, methods)


def _check_used(axes: Axes, methods: Sequence[str]) -> None:
    for name in axes.keys() - {"data", "method"}:
        if not any(name in DEFAULTS[method] for method in methods):
            raise InputError(f"{name} has no effect on the method {' or '.join(dict.fromkeys(methods))}")


def _check_native(axes: Axes) -> None:
    """Beside MILP solvers, native is run once as their yardstick. Alone, it must not drop what was asked."""
    if all(map(is_native, axes.get("solver", ["auto"]))):
        for pair in itertools.product(axes.get("formulation", ["ladder"]), axes.get("options", [{}])):
            if obstacle := native_obstacle(pair[0], pair[1], None):
                raise InputError(f"the native solver cannot {obstacle}; the solver highs can")


def _report(table: Mapping[str, Any], blocks: Sequence[Block]) -> dict[str, str]:
    for name in table:
        if name not in _REPORT_KEYS:
            raise unknown("key", name, _REPORT_KEYS)
    report = {name: checked_text(name, value) for name, value in table.items()}
    methods = dict.fromkeys(method for block in blocks for method in block.axes["method"])
    if "focus" in report and report["focus"] not in methods:
        raise unknown("run of the method", report["focus"], methods)
    return report
