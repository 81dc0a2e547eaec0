"""Opening what earlier releases saved: model files and pickles. Samples are in tests/samples/releases.

`import boxopt` loads this module, so it imports only from the standard library.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

State = dict[str, Any]

# For each earlier version of the model file, the function that turns its document into one of the next.
_MODEL_UPGRADES: dict[int, Callable[[State], State]] = {
    # Version 2 only adds keys.
    1: lambda document: document,
    # So does version 3. A feature with no `read_as` is read as the new table suggests.
    2: lambda document: document,
}

# Each class that a pickle may name by a module that is gone, and where it is defined.
_MOVED = {
    "boxopt.data.training.ColumnSummary": "boxopt.tables.training.ColumnSummary",
    "boxopt.data.training.TrainingData": "boxopt.tables.training.TrainingData",
    "boxopt.evaluation.estimates.Estimate": "boxopt.validation.estimates.Estimate",
    "boxopt.evaluation.estimates.Fold": "boxopt.validation.estimates.Fold",
    "boxopt.evaluation.estimates.HeldOut": "boxopt.validation.estimates.HeldOut",
    "boxopt.evaluation.intervals.Figure": "boxopt.validation.figures.Figure",
    "boxopt.evaluation.results.Evaluation": "boxopt.validation.figures.Evaluation",
    "boxopt.evaluation.results.ModelComparison": "boxopt.validation.figures.ModelComparison",
    "boxopt.evaluation.results.Performance": "boxopt.validation.figures.Performance",
    "boxopt.evaluation.results.RulePerformance": "boxopt.validation.figures.RulePerformance",
    "boxopt.evaluation.results.SegmentPerformance": "boxopt.validation.figures.SegmentPerformance",
    "boxopt.evaluation.stability.Recurrence": "boxopt.validation.estimates.Recurrence",
    "boxopt.evaluation.stability.Stability": "boxopt.validation.estimates.Stability",
    "boxopt.exact.short_models.near_best.Alternative": "boxopt.solving.near_best.Alternative",
    "boxopt.exact.short_models.near_best.Alternatives": "boxopt.solving.near_best.Alternatives",
    "boxopt.formulations.extended.Extended": "boxopt.formulations.contract.Extended",
    "boxopt.formulations.traits.Traits": "boxopt.formulations.contract.Traits",
}

# For each class, the attributes that a pickle may lack, and their values. A function is called with the
# attributes that the pickle has, so a renamed one reads ``"new": lambda state: state.pop("old")``.
_ATTRIBUTES: dict[str, State] = {
    "Boxes": {"_training": None, "_mentions": (), "cautions": (), "tiers": None},
    "BoxesClassifier": {
        "condition_types": "basic",
        "smoothing": "auto",
        "derive": None,
        "_ranking": slice(None),
        "_threshold": 0.0,
    },
    "Evaluation": {"tiers": (), "average_precision": None},
    "ExactBoxesClassifier": dict.fromkeys(["digits", "max_flagged", "keep", "ignore", "amount"]),
    "FastBoxesClassifier": {"published": False},
    "Feature": {
        "ordered": False,
        "reading": None,
        "doubt": "",
        "read_as": None,
        "has_other_levels": False,
        "definition": None,
    },
    # With no tally, an estimate has no intervals.
    "HeldOut": {
        "tally": lambda _: import_module("boxopt.validation.figures").Tally(),
        "amount_tally": lambda state: state["tally"],
        "rules": (),
        "tiers": (),
        "average_precision": None,
    },
    "Interval": {"or_missing": False},
    "Labels": {"together": ()},
    "LevelSet": {"negated": False, "or_missing": False},
    "Performance": {"_tallies": ()},
    "Problem": {
        "condition_types": "basic",
        "amounts": None,
        "counts": lambda state: state["weights"] ** 0,
        "_kept_cautions": (),
    },
    "Progress": {"maximised_from": None},
    "Requirements": {"max_flagged": None, "ignore": frozenset(), "keep": ()},
    "Result": {
        "was_interrupted": lambda state: state["solver_report"].stopped_by == "interrupt",
        "rounding_cost": None,
        "maximised": False,
        "extensions": (),
        "proved_conditions": None,
        "next_proof_seconds": None,
        "constrained": False,
        "stricter": lambda _: {},
        "proved_by_tier": (),
        "max_tiers": None,
    },
    "SolverReport": {"message": None, "lp_bound": None, "root_bound": None},
    "SparseBoxesClassifier": {"screen": True, "tiers": None, "_held_out": None},
    "TradeoffPoint": {"proved": False},
    "TrainingData": {"counts": None, "ignore": ()},
}


def upgraded_model(document: State) -> State:
    """The document of a model file, in the current version."""
    while (version := document["version"]) in _MODEL_UPGRADES:
        document = _MODEL_UPGRADES[version](document) | {"version": version + 1}
    return document


class Migrated:
    """A base for each class that has a row in `_ATTRIBUTES`."""

    def __setstate__(self, state: State) -> None:
        """Give the object the attributes that its pickle lacked."""
        own = vars(self)
        own.update(state)
        # A user's subclass may have the name of one of ours.
        for kind in (each for each in type(self).__mro__ if each.__module__.startswith("boxopt.")):
            for name, value in _ATTRIBUTES.get(kind.__name__, {}).items():
                if name not in own:
                    own[name] = value(own) if callable(value) else value


def _moved_class(module: str, name: str) -> type:
    if f"{module}.{name}" not in _MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, name = _MOVED[f"{module}.{name}"].rpartition(".")
    return getattr(import_module(home), name)


class MovedModules:
    """An import hook that stands in for the modules in `_MOVED`, since `pickle` imports a class's module."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not any(old.startswith(f"{name}.") for old in _MOVED):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_class, module.__name__)
