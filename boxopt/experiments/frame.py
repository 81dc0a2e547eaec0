"""Records as a table with one flat row a run."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

import pandas as pd
from msgspec import Struct, structs

from boxopt.experiments import schema
from boxopt.experiments.metrics import time_to_best, time_to_first

_DTYPES = {schema.Whole | None: "Int64", schema.Number | None: "float64", bool | None: "boolean"}
_OMITTED = ("files", "model", "message", "trajectory", "notes", "environment", "finished")
_PREFIXED = ("training", "test", "fast_boxes", "polished")
_RENAMED = {
    ("data", "name"): "data",
    ("settings", "gap"): "gap_limit",
    ("solve", "solver"): "solver_used",
    ("solve", "formulation"): "formulation_used",
    ("solve", "seconds"): "solve_seconds",
    ("solver_report", "version"): "solver_version",
}


def runs_frame(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The columns and their types are the same whatever the records hold; what a run lacks is missing."""
    records = list(records)
    solves = [record.get("solve") for record in records]
    first = [solve and time_to_first(solve["trajectory"]) for solve in solves]
    best = [solve and time_to_best(solve["trajectory"], solve["tolerance"]) for solve in solves]
    columns = [
        *_columns(schema.Run, "", records),
        ("time_to_first", "float64", first),
        ("time_to_best", "float64", best),
        ("notes", "object", [" ".join(record.get("notes") or ()) or None for record in records]),
        ("finished", "object", [record.get("finished") for record in records]),
    ]
    return pd.DataFrame({name: pd.Series(values, dtype=dtype) for name, dtype, values in columns})


def _columns(struct: type[Struct], parent: str, parts: list[Any]) -> Iterator[tuple[str, str, list[Any]]]:
    """The name, dtype and values of each field of `struct`, which describes each of `parts`."""
    for field in structs.fields(struct):
        if field.name in _OMITTED:
            continue
        values = [(part or {}).get(field.name) for part in parts]
        optional = field.type | None
        if isinstance(inner := get_args(optional)[0], type(Struct)):
            yield from _columns(inner, field.name, values)
            continue
        if field.name in ("options", "arguments"):
            values = [json.dumps(each, sort_keys=True) if each else None for each in values]
        name = f"{parent}_{field.name}" if parent in _PREFIXED else field.name
        yield _RENAMED.get((parent, field.name), name), _DTYPES.get(optional, "object"), values
