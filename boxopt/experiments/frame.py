"""Records as a table with one flat row a run. docs/reports.md describes the columns."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from boxopt.experiments.metrics import time_to_best, time_to_first

_TEXT, _WHOLE, _REAL, _FLAG = "object", "Int64", "float64", "boolean"
_NUMBER_OR_WORD = "object"
_COUNTS = (
    "true_positives",
    "false_positives",
    "false_negatives",
    "true_negatives",
    "recall",
    "precision",
    "balanced_accuracy",
)

# Each entry: where in a record the values are, a prefix for their columns, and the type of each key.
_LAYOUT: tuple[tuple[tuple[str, ...], str, Mapping[str, str]], ...] = (
    ((), "", {"key": _TEXT}),
    (("data",), "", {"name": _TEXT, "source": _TEXT, "fingerprint": _TEXT}),
    (("data",), "", dict.fromkeys(("rows", "features", "positives"), _WHOLE)),
    (
        ("settings",),
        "",
        {
            "method": _TEXT,
            **dict.fromkeys(("boxes", "negative_weight"), _NUMBER_OR_WORD),
            "box_cost": _REAL,
            "condition_cost": _NUMBER_OR_WORD,
            **dict.fromkeys(("min_recall", "min_precision", "max_false_alarms"), _REAL),
            "max_conditions": _WHOLE,
            **dict.fromkeys(("solver", "formulation", "warm_start", "options"), _TEXT),
            **dict.fromkeys(("gap", "time_limit"), _REAL),
            **dict.fromkeys(("threads", "seed", "inner_folds", "folds", "fold", "split_seed"), _WHOLE),
        },
    ),
    ((), "", {"outcome": _TEXT, "reason": _TEXT, "seconds": _REAL, "loss": _REAL, "objective": _REAL}),
    ((), "", dict.fromkeys(("max_boxes", "n_boxes", "n_conditions"), _WHOLE)),
    ((), "", {"meets_requirements": _FLAG}),
    (("training",), "training_", dict.fromkeys(_COUNTS, _REAL)),
    (("test",), "test_", dict.fromkeys(_COUNTS, _REAL)),
    (
        ("solve",),
        "",
        {
            "status": _TEXT,
            **dict.fromkeys(("loss_bound", "bound", "gap", "tolerance"), _REAL),
            "custom_objective": _FLAG,
            "solver": _TEXT,
            **dict.fromkeys(("seconds", "solver_seconds"), _REAL),
        },
    ),
    (("solve", "solver_report"), "", dict.fromkeys(("version", "stopped_by", "start"), _TEXT)),
    (
        ("solve", "solver_report"),
        "",
        dict.fromkeys(("nodes", "variables", "constraints", "nonzeros"), _WHOLE),
    ),
    (("solve", "fast_boxes"), "fast_boxes_", {"loss": _REAL}),
    (("solve", "polished"), "polished_", {"loss": _REAL}),
)
_RENAMED = {
    ("data", "name"): "data",
    ("settings", "gap"): "gap_limit",
    ("solve", "solver"): "solver_used",
    ("solve", "seconds"): "solve_seconds",
    ("solve", "solver_report", "version"): "solver_version",
}


def runs_frame(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The columns and their types are the same whatever the records hold; what a run lacks is missing."""
    columns = _columns(list(records))
    return pd.DataFrame({name: pd.Series(values, dtype=kind) for name, kind, values in columns})


def _columns(records: list[Mapping[str, Any]]) -> Iterator[tuple[str, str, list[Any]]]:
    for path, prefix, kinds in _LAYOUT:
        parts = records
        for step in path:
            parts = [part.get(step) or {} for part in parts]
        for key, kind in kinds.items():
            values = [part.get(key) for part in parts]
            if key == "options":
                values = [json.dumps(each, sort_keys=True) if each else None for each in values]
            yield _RENAMED.get((*path, key), prefix + key), kind, values
    solves = [record.get("solve") for record in records]
    yield "time_to_first", _REAL, [solve and time_to_first(solve["trajectory"]) for solve in solves]
    yield (
        "time_to_best",
        _REAL,
        [solve and time_to_best(solve["trajectory"], solve["tolerance"]) for solve in solves],
    )
    yield "notes", _TEXT, [" ".join(record.get("notes") or ()) or None for record in records]
    yield "finished", _TEXT, [record.get("finished") for record in records]
