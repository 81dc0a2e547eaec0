"""The settings of one run: which exist, which each method uses, and their defaults."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from boxopt.errors import InputError, checked_count, checked_number
from boxopt.exact.api import WARM_STARTS
from boxopt.exact.native.backend import NATIVE, is_native
from boxopt.exact.selection import native_obstacle
from boxopt.experiments.baselines import BASELINES
from boxopt.formulations.lookup import BUILT_IN
from boxopt.heuristics.fast_boxes.tuning import N_FOLDS
from boxopt.runtime import defaults
from boxopt.runtime.plugins import is_plugin
from boxopt.solvers.lookup import ADAPTERS

Settings = dict[str, Any]
Check = Callable[[str, Any], Any]

REQUIREMENTS = ("min_recall", "min_precision", "max_false_alarms", "max_conditions")
BACKSLASH_ADVICE = "a backslash between double quotes is an escape, so write paths with /"
_MAX_SECONDS = 10**9

_ANY: Settings = {
    "negative_weight": "balanced",
    "seed": 0,
    "time_limit": 60.0,
    "folds": None,
    "split_seed": 0,
}
_HEURISTIC: Settings = {
    **_ANY,
    "boxes": "auto",
    "box_cost": 0.0,
    "condition_cost": 0.0,
    "inner_folds": N_FOLDS,
    **dict.fromkeys(REQUIREMENTS),
}
_EXACT: Settings = {
    **_HEURISTIC,
    "solver": "auto",
    "formulation": "ladder",
    "warm_start": "polished",
    "gap": 0.0,
    "threads": 1,
    "options": {},
}
_SPARSE: Settings = {
    **_EXACT,
    "boxes": defaults.MAX_BOXES,
    "condition_cost": defaults.CONDITION_COST,
    "time_limit": float(defaults.TIME_LIMIT),
}
DEFAULTS: Mapping[str, Settings] = {
    "fast": _HEURISTIC,
    "polished": _HEURISTIC,
    "exact": _EXACT,
    "sparse": _SPARSE,
    **dict.fromkeys(BASELINES, _ANY),
}


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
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


def _number(**limits: Any) -> Check:
    return lambda name, value: checked_number(name, value, **limits)


def _count(least: int) -> Check:
    return lambda name, value: checked_count(name, value, minimum=least)


def _or_word(word: str, check: Check) -> Check:
    return lambda name, value: word if value == word else check(f'{name}, if not "{word}",', value)


def _one_of(known: Iterable[str]) -> Check:
    def check(name: str, value: Any) -> str:
        if (word := checked_text(name, value).lower()) not in known:
            raise unknown(name, value, known)
        return word

    return check


def _seed(name: str, value: Any) -> int:
    if checked_count(name, value) > defaults.LARGEST_SEED:
        raise InputError(f"{name} must be at most {defaults.LARGEST_SEED}, not {value}")
    return int(value)


def _seconds(name: str, value: Any) -> float:
    if (seconds := checked_number(name, value, positive=True)) > _MAX_SECONDS:
        raise InputError(f"{name} must be at most {_MAX_SECONDS:,} seconds, not {value}")
    return seconds


def _formulation(name: str, value: Any) -> str:
    text = checked_path(name, value)
    return text if is_plugin(text) else _one_of(BUILT_IN)(name, text)


def _solver(name: str, value: Any) -> str:
    text = checked_path(name, value)
    return text.lower() if text.lower() in ("auto", NATIVE, *ADAPTERS) else text


def _options(name: str, value: Any) -> Settings:
    def is_plain(option: object) -> bool:
        return isinstance(option, str | int) or (isinstance(option, float) and math.isfinite(option))

    if not (isinstance(value, dict) and all(map(is_plain, value.values()))):
        raise InputError(f'{name} must be a table of the solver\'s options, as {{ presolve = "off" }}')
    return dict(sorted(value.items()))


# Each check also gives one spelling to equal values, such as 1 and 1.0, since a run's key is made of them.
CHECKS: Mapping[str, Check] = {
    "method": _one_of(DEFAULTS),
    "boxes": _or_word("auto", _count(1)),
    "negative_weight": _or_word("balanced", _number(positive=True)),
    "box_cost": _number(),
    "condition_cost": _or_word("auto", _number()),
    "min_recall": _number(maximum=1),
    "min_precision": _number(maximum=1),
    "max_false_alarms": _number(),
    "max_conditions": _count(0),
    "solver": _solver,
    "formulation": _formulation,
    "options": _options,
    "warm_start": _one_of(WARM_STARTS),
    "time_limit": _seconds,
    "gap": _number(maximum=1),
    "threads": _count(1),
    "seed": _seed,
    "folds": _count(2),
    "split_seed": _seed,
    "inner_folds": _count(2),
}


def in_effect(chosen: Settings) -> Settings:
    """Without what cannot change this run, so that runs which differ only in that are done once."""
    settings = {name: value for name, value in chosen.items() if value is not None or name == "folds"}
    if settings["folds"] is None:
        del settings["split_seed"]
    if settings["method"] != "fast" and settings.get("boxes") != "auto":
        settings.pop("inner_folds", None)
    if settings.get("solver") == "auto":
        needs_milp = native_obstacle(settings["formulation"], settings["options"], None)
        settings["solver"] = "highs" if needs_milp else NATIVE
    if is_native(settings.get("solver")):
        del settings["formulation"]
        settings["options"] = {}
    return settings
