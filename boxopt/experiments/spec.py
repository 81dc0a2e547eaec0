"""Reading and checking an experiment's TOML file."""

from __future__ import annotations

import io
import itertools
import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boxopt.errors import InputError
from boxopt.experiments.datasets import FILE_KEYS, DataEntry, read_entry
from boxopt.experiments.settings import (
    BACKSLASH_ADVICE,
    CHECKS,
    DEFAULTS,
    Settings,
    checked_path,
    checked_text,
    conforming,
    effective_settings,
    unknown_name_error,
)
from boxopt.runtime.files import PathLike
from boxopt.solving.native import is_native
from boxopt.solving.selection import native_obstacle
from boxopt.tables.delimited import detect_encoding

MAX_RUNS = 1_000_000
Axes = dict[str, list[Any]]

_SECTIONS = ("title", "description", "runs", "small", "report")
_REPORT_KEYS = ("focus", "reference", "latex")
_SYNTAX_HINTS = (
    (r"[“”„‘’]", 'use straight quotes, as "this"'),
    (r"\xa0", "that line has a no-break space, so type its spaces again"),
    (r"\\", BACKSLASH_ADVICE),
    (r"^[^=]*=[^\[{#]*,", "several values go in brackets, as [1, 2], and a decimal has a point"),
    (r"^[^\"'#]*=[\s\[]*[^\W\d]", 'text goes in quotes, as "this"'),
)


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
                settings = effective_settings({"method": method, **dict(zip(axes, values, strict=True))})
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
    latex: bool = False


def read_spec(path: PathLike, *, small: bool = False) -> Spec:
    path = Path(path)
    document = _read_toml(path)
    with _error_context(str(path)):
        shared = _axes(document, others=_SECTIONS)
        with _error_context("[small]"):
            small_axes = _axes(_table(document.get("small", {})))
        if small and "small" not in document:
            raise InputError("it has no [small] table to run")
        blocks = tuple(_blocks(document.get("runs", [{}]), shared))
        with _error_context("[small]"):
            small_blocks = _small_version(blocks, small_axes)
        blocks = small_blocks if small else blocks
        if (count := sum(block.count() for block in blocks)) > MAX_RUNS:
            raise InputError(f"its grid has {count:,} runs, and the most is {MAX_RUNS:,}")
        with _error_context("[report]"):
            report = _report(_table(document.get("report", {})), blocks)
        return Spec(
            path,
            checked_text("title", document.get("title", path.stem)),
            checked_text("description", document["description"]) if document.get("description") else "",
            blocks,
            report.get("focus"),
            path.parent / report["reference"] if "reference" in report else None,
            report.get("latex", False),
        )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        text = content.decode(detect_encoding(str(path), lambda: io.BytesIO(content), []))
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"the spec {path} is not TOML: {error}{_syntax_hint(text, str(error))}") from error
    except OSError as error:
        raise InputError(f"cannot read the spec {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"the spec {path} is not TOML: it is not text") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"the spec {path} is not TOML: {error}") from error


def _syntax_hint(text: str, message: str) -> str:
    """What to change, which the parser's message seldom says."""
    at = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
    if "overwrite" in message or "twice" in message:
        return "; a key or table is given twice"
    for pattern, advice in _SYNTAX_HINTS:
        if re.search(pattern, line):
            return f"; {advice}"
    return ""


@contextmanager
def _error_context(place: str) -> Iterator[None]:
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
        if name in FILE_KEYS:
            raise InputError(
                f'{name} belongs in a data entry, as data = {{ source = "table.csv", {name} = ... }}'
            )
        if name != "data" and name not in CHECKS:
            raise unknown_name_error("key", name, ["data", *CHECKS, *others])
        values = given if isinstance(given, list) else [given]
        if not values:
            raise InputError(f"{name} is an empty list, so nothing would run")
        axes[name] = [read_entry(each) if name == "data" else CHECKS[name](name, each) for each in values]
    return axes


def _blocks(tables: object, shared: Axes) -> list[Block]:
    tables = tables if isinstance(tables, list) and tables else [tables]
    blocks = []
    for number, table in enumerate(tables, start=1):
        with _error_context(f"[[runs]] block {number}" if table else "its grid"):
            own = _axes(_table(table))
            block = Block({"method": ["exact"]} | shared | own)
            _check_used(own, [block])
            _check_native(block.axes)
            if "data" not in block.axes:
                raise InputError('it names no data; add, say, data = ["table.csv"]')
        blocks.append(block)
    _check_used(shared, blocks)
    return blocks


def _small_version(blocks: Sequence[Block], overrides: Axes) -> tuple[Block, ...]:
    """The blocks with the settings of [small], whose folds apply only to blocks that have folds."""
    small_blocks = tuple(
        Block(
            block.axes
            | {name: axis for name, axis in overrides.items() if name != "folds" or name in block.axes}
        )
        for block in blocks
    )
    _check_used(overrides, small_blocks)
    for block in small_blocks:
        _check_native(block.axes)
    return small_blocks


def _check_used(axes: Axes, blocks: Sequence[Block]) -> None:
    runs = [(method, block.axes) for block in blocks for method in block.axes["method"]]
    for name in axes:
        users = [(method, given) for method, given in runs if name in DEFAULTS[method]]
        if not users and name not in ("data", "method"):
            methods = dict.fromkeys(method for method, _ in runs)
            raise InputError(f"{name} has no effect on the method {' or '.join(methods)}")
        if name in ("folds", "split_seed") and not any("folds" in given for _, given in users):
            raise InputError(f"{name} has no effect on a grid without folds")
        if name == "inner_folds" and not any(
            method == "fast" or "auto" in given.get("boxes", [DEFAULTS[method]["boxes"]])
            for method, given in users
        ):
            raise InputError('inner_folds has no effect unless boxes is "auto" or the method is fast')


def _check_native(axes: Axes) -> None:
    """Refuse a formulation or options that no solver of the grid would use. Native ignores them."""
    if all(map(is_native, axes.get("solver", ["auto"]))):
        for pair in itertools.product(axes.get("formulation", ["ladder"]), axes.get("options", [{}])):
            if obstacle := native_obstacle(pair[0], pair[1], None):
                raise InputError(f"the native solver cannot {obstacle}; the solver highs can")


def _report(table: Mapping[str, Any], blocks: Sequence[Block]) -> dict[str, Any]:
    for name in table:
        if name in (*CHECKS, "data", *_SECTIONS):
            raise InputError(f"{name} is not about the report; move it above the first table")
        if name not in _REPORT_KEYS:
            raise unknown_name_error("key", name, _REPORT_KEYS)
    is_on = conforming(bool, "true or false")
    report = {
        name: (is_on if name == "latex" else checked_path)(name, value) for name, value in table.items()
    }
    if "focus" in report:
        report["focus"] = report["focus"].lower()
    methods = dict.fromkeys(method for block in blocks for method in block.axes["method"])
    if "focus" in report and report["focus"] not in methods:
        raise unknown_name_error("run of the method", report["focus"], methods)
    return report
