"""An experiment's TOML file: the settings that it may give, their defaults, and the grids that they make."""

from __future__ import annotations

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
from boxopt.runtime.text import nearest
from boxopt.search.fast_boxes import N_FOLDS
from boxopt.solvers.lookup import ADAPTERS, NATIVE, is_native
from boxopt.solvers.options import MilpRequests
from boxopt.solving.api import WARM_STARTS
from boxopt.solving.backends import native_obstacle
from boxopt.tables.opening import detect_encoding

Settings = dict[str, Any]
Axes = dict[str, list[Any]]
Check = Callable[[str, Any], Any]

HEURISTICS = ("fast", "polished")
REQUIREMENTS = ("min_recall", "min_precision", "max_false_alarms", "max_conditions", "max_flagged")
_BACKSLASH_ADVICE = "a backslash between double quotes is an escape, so write paths with /"
_MAX_SECONDS = 10**9
_MAX_RUNS = 1_000_000
_SYNTAX_HINTS = (
    (r"[“”„‘’]", 'use straight quotes, as "this"'),
    (r"\xa0", "that line has a no-break space, so type its spaces again"),
    (r"\\", _BACKSLASH_ADVICE),
    (r"^[^=]*=[^\[{#]*,", "several values go in brackets, as [1, 2], and a decimal has a point"),
    (r"^[^\"'#]*=[\s\[]*[^\W\d]", 'text goes in quotes, as "this"'),
)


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


def _or_word(word: str, check: Check) -> Check:
    return lambda name, value: word if value == word else check(f'{name}, if not "{word}",', value)


def _one_of(known: Iterable[str]) -> Check:
    def check(name: str, value: Any) -> str:
        if (word := _checked_text(name, value).lower()) not in known:
            raise InputError(f"there is no {name} {value!r}{nearest(word, known)}")
        return word

    return check


def _formulation(name: str, value: Any) -> str | Settings:
    """A name, or a table of the name and the arguments of its class."""
    if not isinstance(value, dict):
        text = _checked_path(name, value)
        return text if is_plugin(text) else _one_of(BUILT_IN)(name, text)
    try:
        # Through JSON, which a record must be able to hold them in.
        arguments = json.loads(json.dumps(value, sort_keys=True, allow_nan=False))
        chosen = arguments.pop("name")
    except (KeyError, TypeError, ValueError) as error:
        example = '{ name = "paper", margin = 0.05 }'
        raise InputError(f"{name} takes its arguments as {example}, not {value!r}") from error
    chosen = _formulation(name, _checked_text(name, chosen))
    return {"name": chosen, "arguments": arguments} if arguments else chosen


def _warm_start(name: str, value: Any) -> str:
    text = _checked_path(name, value)
    return text if Path(text).suffix else _one_of(WARM_STARTS)(name, text)


def _solver(name: str, value: Any) -> str:
    text = _checked_path(name, value)
    return text.lower() if text.lower() in ("auto", NATIVE, *ADAPTERS) else text


def _label(name: str, value: Any) -> str:
    return str(value) if isinstance(value, int | float) else _checked_text(name, value)


def _one_or_more(check: Check) -> Check:
    return lambda name, given: [check(name, each) for each in (given if isinstance(given, list) else [given])]


def _as_given(name: str, value: Any) -> Any:
    return value


_switch = _conforming(bool, "true or false")
_share = partial(checked_number, maximum=1)
_from_one, _from_two = partial(checked_count, minimum=1), partial(checked_count, minimum=2)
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

# Each setting's default and its check. A check also gives one spelling to equal values, such as 1 and 1.0,
# since a run's key is made of them.
_Table = dict[str, tuple[Any, Check]]
_COMMON: _Table = {
    "negative_weight": ("balanced", _or_word("balanced", partial(checked_number, positive=True))),
    "seed": (0, _seed),
    "time_limit": (60.0, _seconds),
    "folds": (None, _from_two),
    "split_seed": (0, _seed),
}
_HEURISTIC: _Table = {
    **_COMMON,
    "boxes": ("auto", _or_word("auto", _from_one)),
    "box_cost": (0.0, checked_number),
    "condition_cost": (0.0, _or_word("auto", checked_number)),
    "condition_types": ("basic", _one_of(("basic", "all"))),
    "inner_folds": (N_FOLDS, _from_two),
    "min_recall": (None, _share),
    "min_precision": (None, _share),
    "max_false_alarms": (None, checked_number),
    "max_conditions": (None, checked_count),
    "max_flagged": (None, lambda name, value: checked_budget(value)),
}
_EXACT: _Table = {
    **_HEURISTIC,
    "solver": ("auto", _solver),
    "formulation": ("auto", _formulation),
    "extend": (None, _checked_path),
    "warm_start": ("polished", _warm_start),
    "gap": (0.0, _share),
    "threads": (1, _from_one),
    "options": ({}, lambda name, value: dict(sorted(_options(name, value).items()))),
    "lp_bound": (None, _switch),
}
_METHODS = dict.fromkeys(HEURISTICS, _HEURISTIC) | {"exact": _EXACT} | dict.fromkeys(BASELINES, _COMMON)
DEFAULTS = {method: {name: pair[0] for name, pair in table.items()} for method, table in _METHODS.items()}
DEFAULTS["sparse"] = DEFAULTS["exact"] | {
    "boxes": defaults.MAX_BOXES,
    "condition_cost": defaults.CONDITION_COST,
    "condition_types": defaults.CONDITION_TYPES,
    "time_limit": float(defaults.TIME_LIMIT),
}
# It stops by itself, so its time limit says only when a run is given up.
DEFAULTS["fit"] = DEFAULTS["sparse"] | {"time_limit": 600.0}

_DATA_KEYS: Mapping[str, dict[str, Check]] = {
    "keel": {},
    "synthetic": {"seed": checked_count, "rows": _from_two},
    "file": {
        **dict.fromkeys(("target", "weight", "sheet"), _label),
        **dict.fromkeys(("positive", "drop", "category"), _one_or_more(_label)),
        **dict.fromkeys(("encoding", "decimal", "date_order"), _checked_text),
        # The reader checks these.
        **dict.fromkeys(("types", "date_formats", "missing", "header_rows", "latest_year"), _as_given),
        # A space or a tab is a separator, so it is not stripped.
        "separator": lambda name, value: value if value in (" ", "\t") else _checked_text(name, value),
        "header": _switch,
    },
}


@dataclass(frozen=True)
class DataEntry:
    """What a spec says of one data set. `location` is a path, or a name within the kind of source."""

    name: str
    source: str
    kind: str
    location: str
    options: dict[str, Any]


def read_entry(given: object) -> DataEntry:
    table = dict(given) if isinstance(given, dict) else {"source": given}
    if "source" not in table:
        raise InputError(f'the data entry {given!r} needs a source, as source = "table.csv"')
    source = _checked_path("a data source", table.pop("source"))
    # One letter before a colon is a drive.
    if prefixed := re.fullmatch("([A-Za-z]{2,}):(.*)", source):
        kind, location = _one_of(("keel", "synthetic"))("kind of data", prefixed[1]), prefixed[2]
    else:
        kind, location = "file", source
    with _error_context(f"the data entry {source}"):
        options = _checked_table(table, {"name": _checked_text} | _DATA_KEYS[kind])
    name = options.pop("name", location if prefixed else Path(source).stem)
    return DataEntry(name or source, source, kind, location, options)


_AXES: dict[str, Check] = {
    "data": _one_or_more(lambda name, value: read_entry(value)),
    "method": _one_or_more(_one_of(DEFAULTS)),
    **{name: _one_or_more(check) for name, (_, check) in _EXACT.items()},
}
_SECTIONS: dict[str, Check] = {
    "title": _checked_text,
    "description": _conforming(str, "text in quotes"),
    **dict.fromkeys(("runs", "small", "report"), _as_given),
}
_REPORT: dict[str, Check] = {"focus": _one_of(DEFAULTS), "reference": _checked_path, "latex": _switch}
_PLACES = {
    **dict.fromkeys(_DATA_KEYS["file"], 'in the entry of a data file: { source = "t.csv", KEY = ... }'),
    **dict.fromkeys(_SECTIONS, "at the top of the file, before any table"),
    **dict.fromkeys(_AXES, "at the top of the file, before any table, or in a [[runs]] block"),
}


def _checked_table(table: object, checks: Mapping[str, Check]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"this must be a table of keys, not {table!r}")
    for name, value in table.items():
        if name not in checks and name in _PLACES:
            raise InputError(f"{name} belongs {_PLACES[name]}")
        if name not in checks:
            raise InputError(f"there is no key {name!r}{nearest(name, checks)}")
        if name in _AXES and value == []:
            raise InputError(f"{name} is an empty list, so nothing would run")
    return {name: checks[name](name, value) for name, value in table.items()}


@dataclass(frozen=True)
class Block:
    """The values on each axis of one grid. `data` and `method` are always among the axes."""

    axes: Axes

    def grid(self) -> Iterator[Settings]:
        """The settings of each run on one data set. Some may be equal."""
        for axes in map(self.axes_of, self.axes["method"]):
            for values in itertools.product(*axes.values()):
                settings = _effective_settings(dict(zip(axes, values, strict=True)))
                folds = [None] if settings["folds"] is None else range(settings["folds"])
                yield from (settings | {"fold": fold} for fold in folds)

    def count(self) -> int:
        folds = self.axes.get("folds", [1])
        grids = sum(math.prod(map(len, self.axes_of(method).values())) for method in self.axes["method"])
        return len(self.axes["data"]) * grids // len(folds) * sum(folds)

    def axes_of(self, method: str) -> Axes:
        settings = {name: self.axes.get(name, [default]) for name, default in DEFAULTS[method].items()}
        return {"method": [method]} | settings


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
        settings["solver"] = "highs" if needs_milp or chosen["extend"] or chosen["lp_bound"] else NATIVE
    if is_native(settings.get("solver")):
        del settings["formulation"]
        settings["options"] = {}
    if is_native(settings.get("solver")) or not settings.get("lp_bound"):
        settings.pop("lp_bound", None)
    if isinstance(formulation := settings.get("formulation"), dict):
        settings |= {"formulation": formulation["name"], "arguments": formulation["arguments"]}
    return settings


@dataclass(frozen=True)
class Spec:
    path: Path
    title: str
    description: str
    blocks: list[Block]
    focus: str | None = None
    reference: str | None = None
    latex: bool = False


def read_spec(path: PathLike, *, small: bool = False) -> Spec:
    path = Path(path)
    document = _read_toml(path)
    with _error_context(str(path)):
        top = _checked_table(document, _AXES | _SECTIONS)
        if small and "small" not in top:
            raise InputError("it has no [small] table to run")
        whole = _blocks(top.get("runs", {}), {name: top[name] for name in top if name in _AXES})
        with _error_context("[small]"):
            small_blocks = _small_version(whole, _checked_table(top.get("small", {}), _AXES))
        blocks = small_blocks if small else whole
        if (count := sum(block.count() for block in blocks)) > _MAX_RUNS:
            raise InputError(f"its grid has {count:,} runs, and the most is {_MAX_RUNS:,}")
        with _error_context("[report]"):
            report = _checked_table(top.get("report", {}), _REPORT)
            methods = [method for block in blocks for method in block.axes["method"]]
            if "focus" in report and report["focus"] not in methods:
                raise InputError(f"there is no run of the method {report['focus']!r}")
    return Spec(path, top.get("title", path.stem), top.get("description", "").strip(), blocks, **report)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        text = re.sub("\r\n?", "\n", content.decode(detect_encoding(str(path), content)))
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"the spec {path} is not TOML: {error}{_syntax_hint(text, str(error))}") from error
    except OSError as error:
        raise InputError(f"cannot read the spec {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        cause = "it is not text" if isinstance(error, InputError) else error
        raise InputError(f"the spec {path} is not TOML: {cause}") from error


def _syntax_hint(text: str, message: str) -> str:
    """What to change, which the parser's message seldom says."""
    if "overwrite" in message or "twice" in message:
        return "; a key or table is given twice"
    at = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
    return next((f"; {advice}" for pattern, advice in _SYNTAX_HINTS if re.search(pattern, line)), "")


@contextmanager
def _error_context(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _blocks(tables: object, shared: Axes) -> list[Block]:
    blocks = []
    for number, table in enumerate(tables if isinstance(tables, list) and tables else [tables], start=1):
        with _error_context(f"[[runs]] block {number}" if table else "its grid"):
            own = _checked_table(table, _AXES)
            blocks.append(Block({"method": ["exact"]} | shared | own))
            _check_used(own, blocks[-1:])
            if "data" not in shared | own:
                raise InputError('it names no data; add, say, data = ["table.csv"]')
    _check_used(shared, blocks)
    return blocks


def _small_version(blocks: Sequence[Block], overrides: Axes) -> list[Block]:
    """The blocks with the settings of [small], whose folds apply only to blocks that have folds."""
    unfolded = {name: axis for name, axis in overrides.items() if name != "folds"}
    small = [Block(block.axes | (overrides if "folds" in block.axes else unfolded)) for block in blocks]
    _check_used(overrides, small)
    return small


def _check_used(given: Axes, blocks: Sequence[Block]) -> None:
    """Refuse a setting that no run of these blocks would use."""
    grids = [block.axes_of(method) for block in blocks for method in block.axes["method"]]
    for name in given:
        users = [axes for axes in grids if name in axes]
        if not users and name != "data":
            methods = dict.fromkeys(axes["method"][0] for axes in grids)
            raise InputError(f"{name} has no effect on the method {' or '.join(methods)}")
        if name in ("folds", "split_seed") and all(axes["folds"] == [None] for axes in users):
            raise InputError(f"{name} has no effect on a grid without folds")
        choosing = ("auto" in axes["boxes"] or "fast" in axes["method"] for axes in users)
        if name == "inner_folds" and not any(choosing):
            raise InputError('inner_folds has no effect unless boxes is "auto"')
    for axes in grids:
        if all(map(is_native, axes.get("solver", ["auto"]))):
            for formulation, options in itertools.product(axes["formulation"], axes["options"]):
                if obstacle := native_obstacle(formulation, MilpRequests(options)):
                    raise InputError(f"the native solver cannot {obstacle}; the solver highs can")
