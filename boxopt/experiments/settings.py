"""The settings of one run: which exist, which each method uses, and their defaults."""

from __future__ import annotations

import difflib
import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from boxopt.errors import InputError, checked_count, checked_number
from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.schema import Number
from boxopt.formulations.lookup import BUILT_IN
from boxopt.requirements import checked_budget
from boxopt.runtime import defaults
from boxopt.runtime.plugins import is_plugin
from boxopt.search.fast_boxes import N_FOLDS
from boxopt.solvers.lookup import ADAPTERS
from boxopt.solving.api import WARM_STARTS
from boxopt.solving.native import NATIVE, is_native
from boxopt.solving.selection import native_obstacle

Settings = dict[str, Any]
Check = Callable[[str, Any], Any]

REQUIREMENTS = ("min_recall", "min_precision", "max_false_alarms", "max_conditions", "max_flagged")
BACKSLASH_ADVICE = "a backslash between double quotes is an escape, so write paths with /"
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
    "formulation": "ladder",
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
    "fast": _HEURISTIC,
    "polished": _HEURISTIC,
    "exact": _EXACT,
    "sparse": _SPARSE,
    # It stops by itself, so its time limit says only when a run is given up.
    "fit": {**_SPARSE, "time_limit": 600.0},
    **dict.fromkeys(BASELINES, _COMMON),
}


def unknown_name_error(what: str, name: object, known: Iterable[str]) -> InputError:
    known = list(known)
    nearest = difflib.get_close_matches(str(name).lower().replace("-", "_"), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return InputError(f"there is no {what} {name!r}; {hint}")


def checked_text(name: str, value: object) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise InputError(f"{name} must be text in quotes, not {value!r}")
    return value.strip()


def checked_path(name: str, value: object) -> str:
    text = checked_text(name, value)
    if any(character < " " for character in text):
        raise InputError(f"{name} {text!r} holds a control character; {BACKSLASH_ADVICE}")
    return text


def conforming(annotation: Any, description: str) -> Check:
    """A check that converts a value to this type, or else says what the setting must be."""

    def check(name: str, value: Any) -> Any:
        try:
            return msgspec.convert(value, annotation)
        except msgspec.ValidationError as error:
            raise InputError(f"{name} must be {description}, not {value!r}") from error

    return check


def whole_number(minimum: int) -> Check:
    return partial(checked_count, minimum=minimum)


def _or_word(word: str, check: Check) -> Check:
    return lambda name, value: word if value == word else check(f'{name}, if not "{word}",', value)


def _one_of(known: Iterable[str]) -> Check:
    def check(name: str, value: Any) -> str:
        if (word := checked_text(name, value).lower()) not in known:
            raise unknown_name_error(name, value, known)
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
        chosen = _formulation(name, checked_text(name, value["name"]))
        return {"name": chosen, "arguments": arguments} if arguments else chosen
    text = checked_path(name, value)
    return text if is_plugin(text) else _one_of(BUILT_IN)(name, text)


def _is_json(value: object) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True


def _warm_start(name: str, value: Any) -> str:
    text = checked_path(name, value)
    return text if Path(text).suffix else _one_of(WARM_STARTS)(name, text)


def _solver(name: str, value: Any) -> str:
    text = checked_path(name, value)
    return text.lower() if text.lower() in ("auto", NATIVE, *ADAPTERS) else text


_share = partial(checked_number, maximum=1)
_seed = conforming(
    Annotated[int, Meta(ge=0, le=defaults.LARGEST_SEED)], f"a whole number from 0 to {defaults.LARGEST_SEED}"
)
_seconds = conforming(
    Annotated[float, Meta(gt=0, le=_MAX_SECONDS)],
    f"a finite number above 0, of at most {_MAX_SECONDS:,} seconds",
)
_options = conforming(
    dict[str, str | bool | int | Number], 'a table of the solver\'s options, as { presolve = "off" }'
)

# Each check also gives one spelling to equal values, such as 1 and 1.0, since a run's key is made of them.
CHECKS: Mapping[str, Check] = {
    "method": _one_of(DEFAULTS),
    "boxes": _or_word("auto", whole_number(1)),
    "negative_weight": _or_word("balanced", partial(checked_number, positive=True)),
    "box_cost": checked_number,
    "condition_cost": _or_word("auto", checked_number),
    "condition_types": _one_of(("basic", "all")),
    "min_recall": _share,
    "min_precision": _share,
    "max_false_alarms": checked_number,
    "max_conditions": whole_number(0),
    "max_flagged": lambda name, value: checked_budget(value),
    "solver": _solver,
    "formulation": _formulation,
    "options": lambda name, value: dict(sorted(_options(name, value).items())),
    "extend": checked_path,
    "warm_start": _warm_start,
    "lp_bound": conforming(bool, "true or false"),
    "time_limit": _seconds,
    "gap": _share,
    "threads": whole_number(1),
    "seed": _seed,
    "folds": whole_number(2),
    "split_seed": _seed,
    "inner_folds": whole_number(2),
}


def effective_settings(chosen: Settings) -> Settings:
    """Drop the settings that cannot affect this run, so that runs which differ only in them share a key."""
    settings = {name: value for name, value in chosen.items() if value is not None or name == "folds"}
    if settings["folds"] is None:
        del settings["split_seed"]
    if settings.get("condition_types") == "basic":
        # Records from before this setting keep their keys.
        del settings["condition_types"]
    if settings["method"] != "fast" and settings.get("boxes") != "auto":
        settings.pop("inner_folds", None)
    if settings.get("solver") == "auto":
        needs_milp = native_obstacle(settings["formulation"], settings["options"], None)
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
