"""The table of runs that a report reads: names of competitors and instances, and what each run achieved."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from boxopt.experiments.baselines import BASELINES
from boxopt.experiments.records import Record, runs_frame
from boxopt.experiments.report import cells
from boxopt.experiments.report.cells import Measure
from boxopt.experiments.spec import REQUIREMENTS
from boxopt.experiments.statistics import distance, primal_integral
from boxopt.runtime import text as numbers
from boxopt.runtime.states import Phase

OWN_METHODS = {
    "fast": "Fast Boxes",
    "polished": "Polished",
    "exact": "Exact Boxes",
    "sparse": "Sparse Boxes",
    "fit": "boxopt fit",
}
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

TIME_SHIFT, NODE_SHIFT = 0.1, 10
PLAIN_FORMULATIONS = ("", "auto", "ladder", "tight", "paper")
_PROBLEM = [*SPLIT_SETTINGS, *PROBLEM_SETTINGS, "objective_of"]
_ROUNDING = 1e-9
MILP_SIZES = ("variables", "constraints", "nonzeros")
DISTANCE = Measure("distance from the best loss", cells.percent)
INTEGRAL = Measure("primal integral", cells.seconds)


def on_its_own_clock(record: Record) -> Record:
    """A run with no start does not pay for Fast Boxes, which `solve` runs only for comparison."""
    solve = record["solve"]
    if not (solve and solve.get("fast_boxes") and record["settings"]["warm_start"] == "none"):
        return record

    def earlier(timed: Record) -> Record:
        return timed | {"seconds": max(0.0, timed["seconds"] - solve["fast_boxes"].get("seconds", 0))}

    return earlier(record) | {
        "solve": earlier(solve) | {"trajectory": list(map(earlier, solve["trajectory"]))}
    }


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
    """The one model of a heuristic, or of a solve that had nothing to search, arrives when it ends."""
    if record["solve"] and record["solve"]["trajectory"]:
        return list(record["solve"]["trajectory"])
    is_usable = record["loss"] is not None and record.get("meets_requirements") is not False
    point = {
        "seconds": record["seconds"],
        "stage": Phase.FINISHING.value,
        "loss": record["loss"],
        "loss_bound": None,
    }
    return [point] if is_usable else []


def log_time(seconds: pd.Series) -> pd.Series:
    """Shifted log times, whose mean gives the shifted geometric mean."""
    return pd.Series(np.log(seconds + TIME_SHIFT))


def format_log_time(mean_log: float) -> str:
    return cells.seconds(np.exp(mean_log) - TIME_SHIFT)


TIME = Measure("time to proof", format_log_time)


def score_runs(tried: pd.DataFrame) -> pd.DataFrame:
    """`judged`, for the runs of boxopt's own methods, whose records show which problem each one poses."""
    runs = tried[tried["method"].isin(list(OWN_METHODS))]
    is_plain = runs["formulation"].isin(PLAIN_FORMULATIONS)
    # Another objective, or a further constraint, makes another problem.
    has_own_objective = runs["formulation"].isin(
        runs["formulation"][runs["custom_objective"] | runs["constrained"]]
    )
    bases = pd.Series(map(str.removesuffix, runs["formulation"], runs["extension"]), runs.index, dtype=object)
    own_problem = runs["extension"].where(bases.str.strip().isin(PLAIN_FORMULATIONS), runs["formulation"])
    return judged(runs, is_plain, own_problem.where(has_own_objective & ~is_plain, ""))


def judged(runs: pd.DataFrame, is_plain: pd.Series, objective_of: pd.Series) -> pd.DataFrame:
    """Add columns for what each run proved and its distance from the best loss. A failed run has no model.

    `is_plain` marks the built-in formulations. `objective_of` names any other problem that a run poses.
    """
    runs = runs.assign(is_plain=is_plain, objective_of=objective_of, is_solve=runs["solver"] != "")
    runs["loss"] = runs["loss"].where(runs["has_model"])
    runs["k"] = _number_of_boxes(runs)
    runs["problem"] = runs.groupby(["data", *_PROBLEM]).ngroup()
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
    distances = pd.Series(map(distance, runs["loss"], runs["best_loss"]), runs.index, dtype=float)
    runs["distance"] = distances.clip(0, 1).fillna(1).mask(is_best, 0).where(runs["best_loss"].notna())
    for stage in ("lp", "root"):
        bounds = runs[f"{stage}_bound"] = runs[f"{stage}_bound"].mask(runs["is_refuted"])
        shares = pd.Series(map(distance, runs["best_loss"], bounds), runs.index, dtype=float)
        runs[f"{stage}_gap"] = shares.clip(0, 1).mask(bounds >= runs["best_loss"] - slack, 0)
    gaps = runs["gap"].mask(runs["is_refuted"]).clip(0, 1).fillna(1)
    runs["gap"] = gaps.mask(runs["is_proved"], 0).where(runs["is_solve"])
    return runs


def solver_comparison_runs(scored: pd.DataFrame) -> pd.DataFrame:
    """The runs that compare ways of solving, with columns for their competitors, instances and times."""
    with_folds = scored[scored["folds"] != ""]
    ways = with_folds[with_folds["is_solve"]][["solver", "formulation", "options", "warm_start"]]
    runs = scored if len(ways.drop_duplicates()) > 1 else scored[scored["folds"] == ""]
    # Beside fixed numbers of boxes, "auto" would only count one of those instances twice.
    is_fixed = runs["boxes"] != "auto"
    runs = runs[is_fixed | ~is_fixed.groupby([runs["problem"], runs["method"]]).transform("any")].copy()

    runs["competitor"] = competitors(runs, SEARCH_SETTINGS)
    runs["instance"] = instances(runs.assign(boxes=runs["k"]), ["boxes", *_PROBLEM])
    runs["seconds"] = runs["solve_seconds"].fillna(runs["seconds"])
    runs["nodes"] = runs["nodes"].mask(runs["nodes"].isna() & (runs["solver_seconds"] == 0), 0)
    is_finished = runs["is_proved"] | (~runs["is_solve"] & ~runs["is_failed"])
    runs["time"] = runs["seconds"].where(is_finished, runs["limit"])
    to_best = runs["time_to_best"].fillna(runs["seconds"])
    runs["time_to_best"] = to_best.where(runs["has_model"], runs["limit"])
    runs["solver_time"] = runs["solver_seconds"].where(is_finished, runs["limit"])

    # Runs are compared up to the shortest time limit, so that a longer limit is no advantage.
    shortest = runs["limit"].where(runs["is_solve"]).groupby(runs["instance"]).transform("min")
    runs["horizon"] = shortest.fillna(runs["limit"].groupby(runs["instance"]).transform("min"))
    has_longer = runs["limit"] > runs["horizon"]
    runs["is_proved_in_horizon"] = runs["is_proved"] & ~(has_longer & (runs["time"] > runs["horizon"]))
    runs["integral"] = [
        np.nan if np.isnan(best) else primal_integral(trajectory, best, horizon)
        for trajectory, best, horizon in zip(
            runs["trajectory"], runs["best_loss"], runs["horizon"], strict=True
        )
    ]
    return runs


def _number_of_boxes(runs: pd.DataFrame) -> pd.Series:
    """Each run's K. One that failed before "auto" chose takes the K of other runs on its problem."""
    chosen = runs["max_boxes"].where(runs["boxes"] == "auto")
    for keys in (
        ["data", *SPLIT_SETTINGS, *PROBLEM_SETTINGS, "seed"],
        ["data", *SPLIT_SETTINGS, *PROBLEM_SETTINGS],
    ):
        chosen = chosen.fillna(chosen.groupby([runs[key] for key in keys]).transform("first"))
    numbers = pd.Series(["auto" if np.isnan(k) else f"{k:.0f}" for k in chosen], runs.index, dtype=object)
    return runs["boxes"].where(runs["boxes"] != "auto", numbers)


def _best_covered_loss(runs: pd.DataFrame) -> pd.Series:
    """The least loss of the models that each run's bound covers.

    For the plain problem those are all with as many boxes or fewer; else, its own formulation's.
    """
    size = pd.to_numeric(runs["k"], errors="coerce")
    ordered = runs.loc[size.sort_values(kind="stable").index]
    plain = ordered["best_loss"].fillna(np.inf).groupby(ordered["problem"]).cummin()
    own = runs.groupby(["problem", "k", "formulation"])["loss"].transform("min")
    return plain.reindex(runs.index).where(runs["is_plain"], own)
