"""Scoring each run of boxopt's own methods against the best loss and bound known for its instance."""

from __future__ import annotations

import numpy as np
import pandas as pd

from boxopt.experiments.metrics import distance, primal_integral
from boxopt.experiments.report import cells
from boxopt.experiments.report.paired import Measure
from boxopt.experiments.report.runs import (
    OWN_METHODS,
    PROBLEM_SETTINGS,
    SEARCH_SETTINGS,
    SPLIT_SETTINGS,
    competitors,
    instances,
)

TIME_SHIFT, NODE_SHIFT = 0.1, 10
PLAIN_FORMULATIONS = ("", "auto", "ladder", "tight", "paper")

_PROBLEM = [*SPLIT_SETTINGS, *PROBLEM_SETTINGS, "objective_of"]
_ROUNDING = 1e-9


def log_time(seconds: pd.Series) -> pd.Series:
    """Shifted log times, whose mean gives the shifted geometric mean."""
    return pd.Series(np.log(seconds + TIME_SHIFT))


def format_log_time(mean_log: float) -> str:
    return cells.seconds(np.exp(mean_log) - TIME_SHIFT)


TIME = Measure("time to proof", format_log_time)
DISTANCE = Measure("distance from the best loss", cells.percent)
INTEGRAL = Measure("primal integral", cells.seconds)


def score_runs(tried: pd.DataFrame) -> pd.DataFrame:
    """Add columns for what each run proved and its distance from the best loss. A failed run has no model."""
    runs = tried[tried["method"].isin(list(OWN_METHODS))].copy()
    runs["loss"] = runs["loss"].where(runs["has_model"])
    runs["is_solve"] = runs["solver"] != ""
    runs["is_plain"] = runs["formulation"].isin(PLAIN_FORMULATIONS)
    # Another objective, or a further constraint, makes another problem.
    has_own_objective = runs["formulation"].isin(
        runs["formulation"][runs["custom_objective"] | runs["constrained"]]
    )
    has_own_objective &= ~runs["is_plain"]
    bases = pd.Series(map(str.removesuffix, runs["formulation"], runs["extension"]), runs.index, dtype=object)
    own_problem = runs["extension"].where(bases.str.strip().isin(PLAIN_FORMULATIONS), runs["formulation"])
    runs["objective_of"] = own_problem.where(has_own_objective, "")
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
    is_valid_bound = (runs["is_plain"] | has_own_objective) & ~runs["is_refuted"]
    runs["best_bound"] = claimed.where(is_valid_bound).groupby(by_instance).transform("max")
    is_settled = (runs["is_proved"] & is_valid_bound).groupby(by_instance).transform("any")
    runs["has_optimum"] = is_settled & runs["best_loss"].notna()

    is_best = runs["loss"] <= runs["best_loss"] + slack
    runs["is_optimum"] = runs["has_optimum"] & is_best
    distances = pd.Series(map(distance, runs["loss"], runs["best_loss"]), runs.index, dtype=float)
    runs["distance"] = distances.clip(0, 1).fillna(1).mask(is_best, 0).where(runs["best_loss"].notna())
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
