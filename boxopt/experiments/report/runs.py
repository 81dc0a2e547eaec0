"""The table of runs that the report's sections share, and the names of competitors and instances."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.frame import runs_frame
from boxopt.experiments.records import Record
from boxopt.runtime import text as numbers

OWN_METHODS = {
    "fast": "Fast Boxes",
    "polished": "Polished",
    "exact": "Exact Boxes",
    "sparse": "Sparse Boxes",
    "fit": "boxopt fit",
}
REQUIREMENTS = ("min_recall", "min_precision", "max_false_alarms", "max_conditions", "max_flagged")
PROBLEM_SETTINGS = ("negative_weight", "box_cost", "condition_cost", "condition_types", *REQUIREMENTS)
"""The settings that define the problem, apart from the number of boxes."""
SEARCH_SETTINGS = (
    "solver",
    "formulation",
    "options",
    "warm_start",
    "gap_limit",
    "threads",
    "inner_folds",
    "time_limit",
)
"""The settings that control the search."""
SPLIT_SETTINGS = ("folds", "split_seed", "fold")

_SETTINGS = (*PROBLEM_SETTINGS, *SEARCH_SETTINGS, *SPLIT_SETTINGS, "boxes", "seed")
# For these, "absent" is a value of its own. Any other setting is absent only where it does not apply.
_OPTIONAL = ("options", "threads", "condition_types", *REQUIREMENTS, *SPLIT_SETTINGS)
_PHRASES = {
    **dict.fromkeys(("solver", "formulation", "options"), "{}"),
    "warm_start": "start {}",
    "gap_limit": "gap {}",
    "time_limit": "{} s",
    "negative_weight": "weight {}",
    "boxes": "K={}",
}
_FOLDERS = re.compile(r"(?<![\w.)\]}/:])(?:~?/|[A-Za-z]:[\\/]|\\\\)(?:[^\s/\\'\"]+[\\/]+)+")
_ADDRESS = re.compile(r"\b(?:tcp|tls|ucx|inproc|wss?)://[^\s'\",)]+")


def tabulate(records: Sequence[Record]) -> pd.DataFrame:
    """`runs_frame`, with each setting as text ("" if absent) to group by, and every figure as a float."""
    runs = runs_frame(records)
    texts: dict[str, pd.Series] = {
        name: _map_distinct(runs[name], _options if name == "options" else _text) for name in _SETTINGS
    }
    # Arguments or an extension make another formulation of it.
    arguments = _map_distinct(runs["arguments"], lambda text: f" ({_options(text)})")
    extension = _map_distinct(runs["extend"], lambda text: f" + {text}")
    texts["formulation"] = (texts["formulation"] + arguments + extension).str.strip()
    figures = {str(name): column.astype(float) for name, column in runs.select_dtypes("Int64").items()}
    added = {
        "data": _names(runs, ["data", "fingerprint"], lambda row: row["data"]),
        "limit": runs["time_limit"],
        "is_failed": runs["outcome"] == "failed",
        "custom_objective": runs["custom_objective"].fillna(False).astype(bool),
        "constrained": runs["constrained"].fillna(False).astype(bool),
        "extension": extension.str.strip(),
        "has_model": runs["loss"].notna() & runs["meets_requirements"].fillna(True).astype(bool),
        "trajectory": pd.Series([_trajectory(record) for record in records], dtype=object),
    }
    return runs.assign(**(figures | texts | added))


def method_title(method: str) -> str:
    return BASELINES[method].title if method in BASELINES else OWN_METHODS.get(method, method)


def competitors(runs: pd.DataFrame, settings: Sequence[str]) -> pd.Series:
    """Each run's method, with those of the settings that vary within that method."""
    named = {method: _varying(group, settings) for method, group in runs.groupby("method")}
    has_one_kind_of_solve = len({"exact", "sparse", "fit"} & named.keys()) < 2
    shown = runs[["method", *settings]].copy()
    for name in settings:
        shown.loc[~shown["method"].isin([method for method in named if name in named[method]]), name] = ""

    def label(row: dict[str, str]) -> str:
        is_implied_by_solver = row.get("solver") and has_one_kind_of_solve
        title = [] if is_implied_by_solver else [method_title(row["method"])]
        return ", ".join([*title, *_phrases(row, settings)])

    return _names(shown, ["method", *settings], label)


def instances(runs: pd.DataFrame, settings: Sequence[str]) -> pd.Series:
    """Each run's data set, with those of the settings that vary."""
    named = [name for name in settings if runs[name].nunique() > 1]
    return _names(runs, ["data", *named], lambda row: ", ".join([row["data"], *_phrases(row, named)]))


def fixed_settings(runs: pd.DataFrame) -> str:
    """Sentences that give the settings that do not vary, which the competitors' names omit."""
    settings = ("boxes", *PROBLEM_SETTINGS, *SEARCH_SETTINGS)
    sentences = []
    for method, group in runs.groupby("method", sort=False):
        values = {name: set(group[name]) - {""} for name in settings}
        fixed = {name: values[name].pop() for name in settings if len(values[name]) == 1}
        omitted = [name for name in fixed if name not in _varying(group, list(fixed)) and fixed[name] != "0"]
        sentences.append((method_title(str(method)), ", ".join(_phrases(fixed, omitted))))
    titles: dict[str, list[str]] = {}
    for title, phrases in sentences:
        titles.setdefault(phrases, []).append(title)
    return " ".join(f"{'; '.join(names)}: {phrases}." for phrases, names in titles.items() if phrases)


def focus_competitor(runs: pd.DataFrame, focus: str | None) -> str:
    """The first competitor with that method, or else the first of all."""
    return str([*runs["competitor"][runs["method"] == focus].head(1), runs["competitor"].iloc[0]][0])


def by_competitor(runs: pd.DataFrame, values: pd.Series, keys: Sequence[str]) -> pd.DataFrame:
    """Means over replicates: a row for each value of the keys, and a column for each competitor."""
    means = values.groupby([runs[key] for key in (*keys, "competitor")], sort=False).mean()
    rows = runs.drop_duplicates(list(keys)).set_index(list(keys)).index
    return means.unstack("competitor").reindex(index=rows, columns=runs["competitor"].unique())


def strip_paths_and_hosts(text: str) -> str:
    """Reports are shared, so they should not reveal the author's folders and hosts."""
    return _FOLDERS.sub("", _ADDRESS.sub("ADDRESS", text))


def abbreviated_list(names: Iterable[str], most: int = 6) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {numbers.count(len(distinct) - most)} more" if len(distinct) > most else ""
    return "; ".join(distinct[:most]) + more


def _varying(runs: pd.DataFrame, settings: Sequence[str]) -> list[str]:
    return [
        name
        for name in settings
        if len(set(runs[name].unique()) - (set() if name in _OPTIONAL else {""})) > 1
    ]


def _phrases(row: dict[str, str], settings: Sequence[str]) -> list[str]:
    return [
        strip_paths_and_hosts(_PHRASES.get(name, name.replace("_", " ") + " {}").format(row[name]))
        for name in settings
        if row[name]
    ]


def _names(runs: pd.DataFrame, columns: list[str], label: Callable[[dict[str, str]], str]) -> pd.Series:
    """A name for each distinct row of the columns. Those that would read the same are numbered."""
    keys = list(zip(*(runs[name].tolist() for name in columns), strict=True))
    names, seen = {}, Counter[str]()
    for key in dict.fromkeys(keys):
        name = label(dict(zip(columns, key, strict=True)))
        seen[name] += 1
        names[key] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return pd.Series([names[key] for key in keys], index=runs.index, dtype=object)


def _map_distinct(values: pd.Series, convert: Callable[[Any], str]) -> pd.Series:
    codes, distinct = pd.factorize(values)
    return pd.Series(np.array([*map(convert, distinct), ""], dtype=object)[codes], dtype=object)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def _options(text: str) -> str:
    return " ".join(f"{name}={value}" for name, value in json.loads(text).items())


def _trajectory(record: Record) -> list[dict[str, Any]]:
    """A heuristic's one model arrives when it ends."""
    if record["solve"]:
        return list(record["solve"]["trajectory"])
    is_usable = record["loss"] is not None and record.get("meets_requirements") is not False
    return [{"seconds": record["seconds"], "loss": record["loss"]}] if is_usable else []
