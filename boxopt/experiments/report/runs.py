"""The table of runs that a report reads: names of competitors and instances, and what each run achieved."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.records import Record, runs_frame
from boxopt.experiments.report.cells import Measure, pair, tests_table
from boxopt.experiments.spec import REQUIREMENTS
from boxopt.experiments.statistics import distance
from boxopt.output.document import Block
from boxopt.runtime import text as numbers
from boxopt.runtime.states import Phase

_SOLVES = {"exact": "Exact Boxes", "sparse": "Sparse Boxes", "fit": "boxopt fit"}
_OWN_METHODS = {"fast": "Fast Boxes", "polished": "Polished", **_SOLVES}
_TITLES = _OWN_METHODS | {name: baseline.title for name, baseline in BASELINES.items()}

# The settings that split the rows, that pose the problem apart from its boxes, and that steer the search.
SPLIT = ("folds", "split_seed", "fold")
PROBLEM = ("negative_weight", "box_cost", "condition_cost", "condition_types", *REQUIREMENTS)
SOLVER = ("solver", "formulation", "options", "warm_start")
SEARCH = (*SOLVER, "gap_limit", "threads", "inner_folds", "time_limit")
# For these, "absent" is a value of its own. Any other setting is absent only where it does not apply.
_OPTIONAL = ("options", "threads", "condition_types", *REQUIREMENTS, *SPLIT)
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

_PLAIN_FORMULATIONS = ("", "auto", "ladder", "tight", "paper")
_ROUNDING = 1e-9
MILP_SIZES = ("variables", "constraints", "nonzeros")


def on_its_own_clock(record: Record) -> Record:
    """A run with no start does not pay for Fast Boxes, which `solve` runs only for comparison."""
    solve = record["solve"]
    if not (solve and solve.get("fast_boxes") and record["settings"]["warm_start"] == "none"):
        return record

    def earlier(timed: Record) -> Record:
        return timed | {"seconds": max(0.0, timed["seconds"] - solve["fast_boxes"].get("seconds", 0))}

    trajectory = list(map(earlier, solve["trajectory"]))
    return earlier(record) | {"solve": earlier(solve) | {"trajectory": trajectory}}


def tabulate(records: Sequence[Record]) -> pd.DataFrame:
    """`runs_frame`, with each setting as text ("" if absent) to group by, and every figure as a float."""
    records = list(map(on_its_own_clock, records))
    runs = runs_frame(records)
    runs = runs.astype(dict.fromkeys(runs.select_dtypes("Int64"), float))
    runs["limit"] = runs["time_limit"]
    for name in (*SPLIT, *PROBLEM, *SEARCH, "boxes", "seed"):
        runs[name] = _texts(runs[name])
    # Arguments or an extension make another formulation of it.
    base = runs["formulation"] + _texts(runs["arguments"], " ({})")
    extension = _texts(runs["extend"], " + {}")
    runs["formulation"] = (base + extension).str.strip()
    runs["custom_part"] = extension.str.strip().where(base.isin(_PLAIN_FORMULATIONS), runs["formulation"])
    runs["is_failed"], runs["is_solve"] = runs["outcome"] == "failed", runs["solver"] != ""
    runs["has_model"] = runs["loss"].notna() & runs["meets_requirements"].fillna(True).astype(bool)
    runs["trajectory"] = pd.Series(map(_trajectory, records, runs["has_model"]), dtype=object)
    # pandas warns of a frame that has grown by many columns, until it is copied.
    return runs.copy()


def _texts(values: pd.Series, pattern: str = "{}") -> pd.Series:
    """Values that would read the same, such as files in different folders, are numbered."""
    codes, distinct = pd.factorize(values)
    texts, seen = [], Counter[str]()
    for value in distinct:
        if values.name in ("options", "arguments"):
            value = " ".join(f"{name}={each}" for name, each in json.loads(value).items())
        text = strip_paths_and_hosts(value) if isinstance(value, str) else f"{value:.12g}"
        seen[text] += 1
        texts.append(pattern.format(text if seen[text] == 1 else f"{text} ({seen[text]})"))
    return pd.Series(np.array([*texts, ""], dtype=object)[codes], dtype=object)


def _trajectory(record: Record, has_model: bool) -> list[dict[str, Any]]:
    """The one model of a heuristic, or of a solve that had nothing to search, arrives when it ends."""
    if record["solve"] and record["solve"]["trajectory"]:
        return list(record["solve"]["trajectory"])
    end = {"seconds": record["seconds"], "stage": Phase.FINISHING.value}
    return [end | {"loss": record["loss"], "loss_bound": None}] if has_model else []


def competitors(runs: pd.DataFrame, settings: Sequence[str], but: str = "") -> pd.Series:
    """Each run's method, with those of the settings that vary within that method."""
    names = pd.Series("", runs.index, dtype=object)
    has_one_kind_of_solve = len(_SOLVES.keys() & set(runs["method"])) < 2
    for method, group in runs.groupby("method"):
        varying = [name for name in settings if name != but and _varies(group[name])]
        is_implied_by_solver = "solver" in varying and has_one_kind_of_solve
        title = "" if is_implied_by_solver else _TITLES.get(str(method), method)
        names[group.index] = (title + _phrases(group, varying)).str.removeprefix(", ")
    return names


def instances(runs: pd.DataFrame, *more: str) -> pd.Series:
    """Each run's data set, with those of the problem's settings that vary."""
    runs = runs.assign(boxes=runs["k"])
    varying = [name for name in ("boxes", *SPLIT, *PROBLEM, *more) if runs[name].nunique() > 1]
    return runs["data"] + _phrases(runs, varying)


def fixed_settings(runs: pd.DataFrame) -> str:
    """Sentences that give the settings that do not vary, which the competitors' names omit."""
    titles = defaultdict(list)
    for method, group in runs.groupby("method", sort=False):
        fixed = {name: group[name].max() for name in ("boxes", *PROBLEM, *SEARCH) if not _varies(group[name])}
        phrases = (_phrase(name).format(value) for name, value in fixed.items() if value not in ("", "0"))
        titles[", ".join(phrases)].append(_TITLES.get(str(method), str(method)))
    return " ".join(f"{'; '.join(names)}: {phrases}." for phrases, names in titles.items() if phrases)


def _varies(setting: pd.Series) -> bool:
    return len(set(setting.unique()) - (set() if setting.name in _OPTIONAL else {""})) > 1


def _phrase(setting: str) -> str:
    return _PHRASES.get(setting, setting.replace("_", " ") + " {}")


def _phrases(runs: pd.DataFrame, settings: Sequence[str]) -> pd.Series:
    """The settings that each run has, each after a comma."""
    phrases = pd.Series("", runs.index, dtype=object)
    for name in settings:
        phrases += runs[name].map(f", {_phrase(name)}".format).where(runs[name] != "", "")
    return phrases


def by_competitor(runs: pd.DataFrame, values: pd.Series, *keys: str) -> pd.DataFrame:
    """Means over replicates: a row for each value of the keys, and a column for each competitor."""
    means = values.astype(float).groupby([runs[key] for key in (*keys, "competitor")], sort=False).mean()
    rows = runs.drop_duplicates(list(keys)).set_index(list(keys)).index
    return means.unstack("competitor").reindex(index=rows, columns=runs["competitor"].unique())


def focus_competitor(runs: pd.DataFrame, focus: str | None) -> str:
    """The first competitor with that method, or else the first of all."""
    return str(runs["competitor"].iloc[(runs["method"] == focus).to_numpy().argmax()])


def against_focus(runs: pd.DataFrame, focus: str | None, measure: Measure, *keys: str) -> list[Block]:
    """Paired tests on the instances, which the keys tell apart within a data set."""
    values, one = by_competitor(runs, runs[measure.column], "data", *keys), focus_competitor(runs, focus)
    pairs = {other: pair(values[one], values[other]) for other in values if other != one}
    return tests_table(f"Paired tests of {measure.name}: {one}", pairs, measure, "Against", "Focus", "Other")


def shared_by_all(runs: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """The runs on those values of the keys that every competitor has."""
    return runs[runs.groupby(list(keys))["competitor"].transform("nunique") == runs["competitor"].nunique()]


def distances(losses: pd.Series, optima: pd.Series) -> pd.Series:
    return pd.Series(map(distance, losses, optima), losses.index, dtype=float).clip(0, 1)


def strip_paths_and_hosts(text: str) -> str:
    """Reports are shared, so they should not reveal the author's folders and hosts."""
    return _FOLDERS.sub("", _ADDRESS.sub("ADDRESS", text))


def listed(names: Iterable[str], most: int = 6) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {numbers.count(len(distinct) - most)} more" if len(distinct) > most else ""
    return "; ".join(distinct[:most]) + more


def score_runs(tried: pd.DataFrame) -> pd.DataFrame:
    """`judged`, for the runs of boxopt's own methods, whose records show which problem each one poses."""
    runs = tried[tried["method"].isin(_OWN_METHODS)]
    # Another objective, or a further constraint, makes another problem.
    posing = runs["formulation"][runs["custom_objective"] | runs["constrained"]]
    objective_of = runs["custom_part"].where(runs["formulation"].isin(posing), "")
    return judged(runs, runs["custom_part"] == "", objective_of)


def judged(runs: pd.DataFrame, is_plain: pd.Series, objective_of: pd.Series) -> pd.DataFrame:
    """Add columns for what each run proved, and how it stands to the best loss. A failed run has no model.

    `is_plain` marks the built-in formulations. `objective_of` names any other problem that a run poses.
    """
    runs = runs.assign(is_plain=is_plain, objective_of=objective_of, k=_number_of_boxes(runs))
    runs["loss"] = runs["loss"].where(runs["has_model"])
    runs["problem"] = runs.groupby(["data", *SPLIT, *PROBLEM, "objective_of"]).ngroup()
    by_instance = [runs["problem"], runs["k"]]
    runs["best_loss"] = runs["loss"].groupby(by_instance).transform("min")
    tolerance = runs["tolerance"].fillna(0).groupby(by_instance).transform("max")
    slack = tolerance + _ROUNDING * runs["best_loss"].abs().fillna(0)

    claimed = runs["loss_bound"].mask(runs["status"] == "infeasible", np.inf)
    runs["covered_loss"] = _best_covered_loss(runs)
    runs["is_refuted"] = claimed > runs["covered_loss"] + slack
    runs["is_proved"] = runs["status"].isin(["optimal", "infeasible"]) & ~runs["is_refuted"]
    # A custom formulation may rule out models, so its bound says nothing of the plain problem.
    is_valid_bound = (is_plain | (objective_of != "")) & ~runs["is_refuted"]
    runs["best_bound"] = claimed.where(is_valid_bound).groupby(by_instance).transform("max")
    is_settled = (runs["is_proved"] & is_valid_bound).groupby(by_instance).transform("any")
    runs["has_optimum"] = is_settled & runs["best_loss"].notna()

    is_best = runs["loss"] <= runs["best_loss"] + slack
    runs["is_optimum"] = runs["has_optimum"] & is_best
    runs["distance"] = distances(runs["loss"], runs["best_loss"]).fillna(1).mask(is_best, 0)
    runs["distance"] = runs["distance"].where(runs["best_loss"].notna())
    for stage in ("lp", "root"):
        bounds = runs[f"{stage}_bound"] = runs[f"{stage}_bound"].mask(runs["is_refuted"])
        runs[f"{stage}_gap"] = distances(runs["best_loss"], bounds).mask(
            bounds >= runs["best_loss"] - slack, 0
        )
    return runs


def _number_of_boxes(runs: pd.DataFrame) -> pd.Series:
    """Each run's K. One that failed before "auto" chose takes the K of other runs on its problem."""
    chosen = runs["max_boxes"].where(runs["boxes"] == "auto")
    for keys in (["data", *SPLIT, *PROBLEM, "seed"], ["data", *SPLIT, *PROBLEM]):
        chosen = chosen.fillna(chosen.groupby([runs[key] for key in keys]).transform("first"))
    return runs["boxes"].mask((runs["boxes"] == "auto") & chosen.notna(), chosen.map("{:.0f}".format))


def _best_covered_loss(runs: pd.DataFrame) -> pd.Series:
    """The least loss of the models that each run's bound covers.

    For the plain problem those are all with as many boxes or fewer; else, its own formulation's.
    """
    size = pd.to_numeric(runs["k"], errors="coerce")
    ordered = runs.loc[size.sort_values(kind="stable").index]
    plain = ordered["best_loss"].fillna(np.inf).groupby(ordered["problem"]).cummin()
    own = runs.groupby(["problem", "k", "formulation"])["loss"].transform("min")
    return plain.reindex(runs.index).where(runs["is_plain"], own)
