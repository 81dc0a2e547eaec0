"""An experiment's TOML file: the settings that it may give, their defaults, and the grids that they make."""

from __future__ import annotations

import difflib
import itertools
import json
import math
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from boxopt.errors import InputError, checked_count, checked_number
from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.records import Number
from boxopt.formulations.lookup import BUILT_IN
from boxopt.requirements import checked_budget
from boxopt.runtime import defaults
from boxopt.runtime.files import PathLike
from boxopt.runtime.plugins import is_plugin
from boxopt.search.fast_boxes import N_FOLDS
from boxopt.solvers.lookup import ADAPTERS, NATIVE, is_native
from boxopt.solvers.options import MilpRequests
from boxopt.solving.api import WARM_STARTS
from boxopt.solving.backends import native_obstacle
from boxopt.tables.opening import detect_encoding

Settings = dict[str, Any]
Check = Callable[[str, Any], Any]

HEURISTICS = ("fast", "polished")
REQUIREMENTS = ("min_recall", "min_precision", "max_false_alarms", "max_conditions", "max_flagged")
_BACKSLASH_ADVICE = "a backslash between double quotes is an escape, so write paths with /"
_MAX_SECONDS = 10**9

_COMMON: Settings = {
    "negative_weight": "balanced",
    "seed": 0,
    "time_limit": 60.0,
    "folds": None,
    "split_seed": 0,
}
_HEURISTIC: Settings = {
    **_COMMON,
    "boxes": "auto",
    "box_cost": 0.0,
    "condition_cost": 0.0,
    "condition_types": "basic",
    "inner_folds": N_FOLDS,
    **dict.fromkeys(REQUIREMENTS),
}
_EXACT: Settings = {
    **_HEURISTIC,
    "solver": "auto",
    "formulation": "auto",
    "extend": None,
    "warm_start": "polished",
    "gap": 0.0,
    "threads": 1,
    "options": {},
    "lp_bound": None,
}
_SPARSE: Settings = {
    **_EXACT,
    "boxes": defaults.MAX_BOXES,
    "condition_cost": defaults.CONDITION_COST,
    "condition_types": defaults.CONDITION_TYPES,
    "time_limit": float(defaults.TIME_LIMIT),
}
DEFAULTS: Mapping[str, Settings] = {
    **dict.fromkeys(HEURISTICS, _HEURISTIC),
    "exact": _EXACT,
    "sparse": _SPARSE,
    # It stops by itself, so its time limit says only when a run is given up.
    "fit": {**_SPARSE, "time_limit": 600.0},
    **dict.fromkeys(BASELINES, _COMMON),
}


def _unknown_name_error(what: str, name: object, known: Iterable[str]) -> InputError:
    known = list(known)
    nearest = difflib.get_close_matches(str(name).lower().replace("-", "_"), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return InputError(f"there is no {what} {name!r}; {hint}")


def _checked_text(name: str, value: object) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise InputError(f"{name} must be text in quotes, not {value!r}")
    return value.strip()


def _checked_path(name: str, value: object) -> str:
    text = _checked_text(name, value)
    if any(character < " " for character in text):
        raise InputError(f"{name} {text!r} holds a control character; {_BACKSLASH_ADVICE}")
    return text


def _conforming(annotation: Any, description: str) -> Check:
    """A check that converts a value to this type, or else says what the setting must be."""

    def check(name: str, value: Any) -> Any:
        try:
            return msgspec.convert(value, annotation)
        except msgspec.ValidationError as error:
            raise InputError(f"{name} must be {description}, not {value!r}") from error

    return check


def _whole_number(minimum: int) -> Check:
    return partial(checked_count, minimum=minimum)


def _or_word(word: str, check: Check) -> Check:
    return lambda name, value: word if value == word else check(f'{name}, if not "{word}",', value)


def _one_of(known: Iterable[str]) -> Check:
    def check(name: str, value: Any) -> str:
        if (word := _checked_text(name, value).lower()) not in known:
            raise _unknown_name_error(name, value, known)
        return word

    return check


def _formulation(name: str, value: Any) -> str | Settings:
    """A name, or a table of the name and the arguments of its class."""
    if isinstance(value, dict):
        arguments = {key: each for key, each in sorted(value.items()) if key != "name"}
        if "name" not in value or not _is_json(arguments):
            raise InputError(
                f'{name} takes its arguments as {{ name = "paper", margin = 0.05 }}, not {value!r}'
            )
        chosen = _formulation(name, _checked_text(name, value["name"]))
        return {"name": chosen, "arguments": arguments} if arguments else chosen
    text = _checked_path(name, value)
    return text if is_plugin(text) else _one_of(BUILT_IN)(name, text)


def _is_json(value: object) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _warm_start(name: str, value: Any) -> str:
    text = _checked_path(name, value)
    return text if Path(text).suffix else _one_of(WARM_STARTS)(name, text)


def _solver(name: str, value: Any) -> str:
    text = _checked_path(name, value)
    return text.lower() if text.lower() in ("auto", NATIVE, *ADAPTERS) else text


_switch = _conforming(bool, "true or false")
_share = partial(checked_number, maximum=1)
_seed = _conforming(
    Annotated[int, Meta(ge=0, le=defaults.LARGEST_SEED)], f"a whole number from 0 to {defaults.LARGEST_SEED}"
)
_seconds = _conforming(
    Annotated[float, Meta(gt=0, le=_MAX_SECONDS)],
    f"a finite number above 0, of at most {_MAX_SECONDS:,} seconds",
)
_options = _conforming(
    dict[str, str | bool | int | Number], 'a table of the solver\'s options, as { presolve = "off" }'
)

# Each check also gives one spelling to equal values, such as 1 and 1.0, since a run's key is made of them.
_CHECKS: Mapping[str, Check] = {
    "method": _one_of(DEFAULTS),
    "boxes": _or_word("auto", _whole_number(1)),
    "negative_weight": _or_word("balanced", partial(checked_number, positive=True)),
    "box_cost": checked_number,
    "condition_cost": _or_word("auto", checked_number),
    "condition_types": _one_of(("basic", "all")),
    "min_recall": _share,
    "min_precision": _share,
    "max_false_alarms": checked_number,
    "max_conditions": _whole_number(0),
    "max_flagged": lambda name, value: checked_budget(value),
    "solver": _solver,
    "formulation": _formulation,
    "options": lambda name, value: dict(sorted(_options(name, value).items())),
    "extend": _checked_path,
    "warm_start": _warm_start,
    "lp_bound": _switch,
    "time_limit": _seconds,
    "gap": _share,
    "threads": _whole_number(1),
    "seed": _seed,
    "folds": _whole_number(2),
    "split_seed": _seed,
    "inner_folds": _whole_number(2),
}


def _effective_settings(chosen: Settings) -> Settings:
    """Drop the settings that cannot affect this run, so that runs which differ only in them share a key."""
    settings = {name: value for name, value in chosen.items() if value is not None or name == "folds"}
    if settings["folds"] is None:
        del settings["split_seed"]
    if settings.get("condition_types") == "basic":
        # Records from before this setting keep their keys.
        del settings["condition_types"]
    # Stored records of the method "fast" have inner folds in their keys, whatever their boxes.
    if settings["method"] != "fast" and settings.get("boxes") != "auto":
        settings.pop("inner_folds", None)
    if settings.get("solver") == "auto":
        needs_milp = native_obstacle(settings["formulation"], MilpRequests(settings["options"]))
        settings["solver"] = (
            "highs" if needs_milp or "extend" in settings or settings.get("lp_bound") else NATIVE
        )
    if is_native(settings.get("solver")):
        del settings["formulation"]
        settings["options"] = {}
    if is_native(settings.get("solver")) or not settings.get("lp_bound"):
        settings.pop("lp_bound", None)
    if isinstance(formulation := settings.get("formulation"), dict):
        settings |= {"formulation": formulation["name"], "arguments": formulation["arguments"]}
    return settings


def _label(name: str, value: Any) -> str:
    return str(value) if isinstance(value, int | float) else _checked_text(name, value)


def _names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(_label(name, each) for each in (value if isinstance(value, list) else [value]))


def _by_column(name: str, value: Any) -> tuple[tuple[str, str], ...]:
    return tuple(_conforming(dict[str, str], 'a table such as { column = "text" }')(name, value).items())


COLUMN_KEYS: Mapping[str, Check] = {"target": _label, "positive": _names, "drop": _names, "weight": _label}
_STYLE_KEYS: Mapping[str, Check] = {
    **dict.fromkeys(("encoding", "decimal", "date_order"), _checked_text),
    # A space or a tab is a separator, so it is not stripped.
    "separator": lambda name, value: value if value in (" ", "\t") else _checked_text(name, value),
    "sheet": _label,
    "header": _switch,
    "category": _names,
    "missing": lambda name, value: tuple(map(str, value if isinstance(value, list) else [value])),
    **dict.fromkeys(("types", "date_formats"), _by_column),
    "header_rows": _label,
    "latest_year": _conforming(int, "a year"),
}
_DATA_KEYS: Mapping[str, Mapping[str, Check]] = {
    "keel": {},
    "synthetic": {"seed": _whole_number(0), "rows": _whole_number(2)},
    "file": {**COLUMN_KEYS, **_STYLE_KEYS},
}


@dataclass(frozen=True)
class DataEntry:
    """What a spec says of one data set. `location` is a path, or a name within the kind of source."""

    name: str
    kind: str
    location: str
    options: tuple[tuple[str, Any], ...]

    @property
    def source(self) -> str:
        return self.location if self.kind == "file" else f"{self.kind}:{self.location}"


def read_entry(given: object) -> DataEntry:
    table = dict(given) if isinstance(given, dict) else {"source": given}
    if "source" not in table:
        raise InputError(f'the data entry {given!r} needs a source, as source = "table.csv"')
    source = _checked_path("a data source", table.pop("source"))
    kind, colon, location = source.partition(":")
    if colon and kind in ("keel", "synthetic"):
        default_name = location
    elif colon and kind.isalpha() and len(kind) > 1:
        raise _unknown_name_error("kind of data", kind, ["keel", "synthetic"])
    else:
        kind, location, default_name = "file", source, Path(source).stem
    name = _checked_text("name", table.pop("name", default_name or source))
    for key in table.keys() - _DATA_KEYS[kind].keys():
        raise InputError(
            f"in the data entry {source}, {_unknown_name_error('key', key, ['name', *_DATA_KEYS[kind]])}"
        )
    return DataEntry(
        name, kind, location, tuple((key, _DATA_KEYS[kind][key](key, table[key])) for key in sorted(table))
    )


_MAX_RUNS = 1_000_000
Axes = dict[str, list[Any]]

_SECTIONS = ("title", "description", "runs", "small", "report")
_REPORT_KEYS: Mapping[str, Check] = {"focus": _checked_text, "reference": _checked_path, "latex": _switch}
_SYNTAX_HINTS = (
    (r"[“”„‘’]", 'use straight quotes, as "this"'),
    (r"\xa0", "that line has a no-break space, so type its spaces again"),
    (r"\\", _BACKSLASH_ADVICE),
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
                settings = _effective_settings({"method": method, **dict(zip(axes, values, strict=True))})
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
        if (count := sum(block.count() for block in blocks)) > _MAX_RUNS:
            raise InputError(f"its grid has {count:,} runs, and the most is {_MAX_RUNS:,}")
        with _error_context("[report]"):
            report = _report(_table(document.get("report", {})), blocks)
        return Spec(
            path,
            _checked_text("title", document.get("title", path.stem)),
            _checked_text("description", document["description"]) if document.get("description") else "",
            blocks,
            report.get("focus"),
            path.parent / report["reference"] if "reference" in report else None,
            report.get("latex", False),
        )


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        text = content.decode(detect_encoding(str(path), content))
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
        if name in _DATA_KEYS["file"]:
            raise InputError(
                f'{name} belongs in a data entry, as data = {{ source = "table.csv", {name} = ... }}'
            )
        if name != "data" and name not in _CHECKS:
            raise _unknown_name_error("key", name, ["data", *_CHECKS, *others])
        values = given if isinstance(given, list) else [given]
        if not values:
            raise InputError(f"{name} is an empty list, so nothing would run")
        axes[name] = [read_entry(each) if name == "data" else _CHECKS[name](name, each) for each in values]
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
            raise InputError('inner_folds has no effect unless boxes is "auto"')


def _check_native(axes: Axes) -> None:
    """Refuse a formulation or options that no solver of the grid would use. Native ignores them."""
    if all(map(is_native, axes.get("solver", ["auto"]))):
        for pair in itertools.product(axes.get("formulation", ["auto"]), axes.get("options", [{}])):
            if obstacle := native_obstacle(pair[0], MilpRequests(pair[1])):
                raise InputError(f"the native solver cannot {obstacle}; the solver highs can")


def _report(table: Mapping[str, Any], blocks: Sequence[Block]) -> dict[str, Any]:
    for name in table:
        if name in (*_CHECKS, "data", *_SECTIONS):
            raise InputError(f"{name} is not about the report; move it above the first table")
        if name not in _REPORT_KEYS:
            raise _unknown_name_error("key", name, _REPORT_KEYS)
    report = {name: _REPORT_KEYS[name](name, value) for name, value in table.items()}
    if "focus" in report:
        report["focus"] = report["focus"].lower()
    methods = dict.fromkeys(method for block in blocks for method in block.axes["method"])
    if "focus" in report and report["focus"] not in methods:
        raise _unknown_name_error("run of the method", report["focus"], methods)
    return report
