"""How soon each exact method proves the optimum, from the same polished start.

A case is one data set with at most 1, 2 or 3 boxes and balanced weights. The methods are the native solver,
and HiGHS on `ladder` (or `tight`, as `auto` chooses) and on `paper`. Each run is appended to the log as it
ends, and runs that the log already holds are not repeated; `--methods` with no value only summarises it.
"""

from __future__ import annotations

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import boxopt

SETS = (
    "iris0 ecoli-0_vs_1 wisconsin haberman glass0 glass1 vehicle2 yeast1 ecoli3 yeast4 yeast6 abalone9-18 "
    "abalone19 winequality-red-4 page-blocks0 mammography"
)
METHODS = {
    "native": {"solver": "native"},
    "ladder": {"solver": "highs", "formulation": "auto"},
    "paper": {"solver": "highs", "formulation": "paper"},
}
CASE = ["dataset", "boxes", "condition_cost", "time_limit"]
RUN = [*CASE, "method", "threads"]
LINE = "{dataset:18} {boxes} {method:6} {threads} {status:8} {loss:9.4f} {gap:5.0%} {solver_seconds:7.3f} s"
# The reference file gives six decimals.
REFERENCE_ROUNDING = 1e-5


def run(data_dir: Path, settings: dict[str, Any]) -> dict[str, Any]:
    table = pd.read_csv(data_dir / f"{settings['dataset']}.csv")
    cost = "auto" if settings["condition_cost"] == "auto" else float(settings["condition_cost"])
    problem = boxopt.Problem(table.iloc[:, :-1], table.iloc[:, -1], condition_cost=cost)
    method: dict[str, Any] = METHODS[settings["method"]]
    result = boxopt.solve(
        problem, settings["boxes"], time_limit=settings["time_limit"], threads=settings["threads"], **method
    )
    assert result.polished is not None
    return settings | {
        "status": result.status.value,
        "loss": result.loss,
        "loss_bound": result.loss_bound,
        "gap": result.gap,
        "nodes": result.solver_report.nodes,
        "seconds": result.seconds,
        "solver_seconds": result.solver_seconds,
        "polished_loss": result.polished.loss,
        "polished_seconds": result.polished.seconds,
    }


def summarise(runs: pd.DataFrame) -> None:
    runs = runs.assign(proved=runs.status == "optimal", above_0=(runs.loss_bound > 1e-6) | (runs.loss == 0))
    groups = runs.groupby(["condition_cost", "time_limit", "method", "threads", "boxes"])
    counts = groups.agg(
        cases=("proved", "size"),
        proved=("proved", "sum"),
        bound_above_0=("above_0", "sum"),
        mean_gap=("gap", "mean"),
    )
    print(counts.round(3).to_string())
    for threads, native in runs[runs.method == "native"].groupby("threads"):
        for method, other in runs[runs.method != "native"].groupby("method"):
            compare_with_highs(
                native.merge(other, on=CASE, suffixes=("", "_highs")), f"{threads}", f"{method}"
            )
    compare_threads(runs[(runs.method == "native") & runs.proved])


def compare_with_highs(pairs: pd.DataFrame, threads: str, method: str) -> None:
    timed = pairs[pairs.proved & pairs.proved_highs & (pairs.solver_seconds_highs >= 1)]
    left_open = pairs[~pairs.proved]
    if len(timed):
        ratios = timed.solver_seconds_highs / timed.solver_seconds
        print(
            f"native on {threads} thread(s) is {np.exp(np.log(ratios).mean()):.0f} times as fast as {method} "
            f"({ratios.min():.0f} to {ratios.max():.0f}) on {len(timed)} cases proved in 1 s or more;\n"
            f"  smaller gap on {(left_open.gap < left_open.gap_highs).sum()} of {len(left_open)} open"
        )


def compare_threads(proved: pd.DataFrame) -> None:
    alone = proved[(proved.threads == 1) & (proved.solver_seconds > 5)]
    pairs = alone.merge(proved[proved.threads > 1], on=CASE, suffixes=("_alone", ""))
    if len(pairs):
        pairs["speed_up"] = pairs.solver_seconds_alone / pairs.solver_seconds
        print(pairs[[*CASE, "threads", "solver_seconds_alone", "speed_up"]].round(2).to_string(index=False))


def check(runs: pd.DataFrame, reference: pd.DataFrame) -> None:
    """Hold the runs without a condition cost against known losses."""
    known = reference.rename(columns={"loss": "known", "proved": "known_is_proved"})
    runs = runs[runs.condition_cost == "0"].merge(known, on=["dataset", "boxes"])
    is_lower = runs.loss < runs.known - REFERENCE_ROUNDING
    wrong = (runs.loss_bound > runs.known + REFERENCE_ROUNDING) | (is_lower & (runs.known_is_proved == "yes"))
    print(f"{wrong.sum()} of {len(runs)} runs contradict the reference")
    if (wrong | is_lower).any():
        print(runs[wrong | is_lower][[*RUN, "status", "loss", "loss_bound", "known"]].to_string(index=False))
    starts = runs[runs.method == "native"].drop_duplicates(["dataset", "boxes"])
    if len(starts):
        reached = (starts.polished_loss < starts.known + REFERENCE_ROUNDING).sum()
        slowest = starts.polished_seconds.max()
        print(f"polishing reaches the known loss on {reached} of {len(starts)} cases, within {slowest:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data-dir", type=Path, required=True, help="holds NAME.csv, with the 0/1 label last"
    )
    parser.add_argument("--log", type=Path, required=True, help="JSON lines, one a run")
    parser.add_argument("--sets", nargs="+", default=SETS.split())
    parser.add_argument("--boxes", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument("--condition-cost", default="0")
    parser.add_argument("--time-limit", type=float, default=60)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument(
        "--reference", type=Path, help="a CSV with the columns dataset, boxes, loss and proved"
    )
    asked = parser.parse_args()

    done = [json.loads(line) for line in asked.log.read_text().splitlines()] if asked.log.exists() else []
    sets = [name for name in asked.sets if (asked.data_dir / f"{name}.csv").exists()]
    for name in sorted(set(asked.sets) - set(sets)):
        print(f"skipped {name}: {asked.data_dir / name}.csv is absent")
    grid = itertools.product(
        sets, asked.boxes, [asked.condition_cost], [asked.time_limit], asked.methods, asked.threads
    )
    finished = {tuple(record[key] for key in RUN) for record in done}
    to_do = [dict(zip(RUN, values, strict=True)) for values in grid if values not in finished]
    for record in Parallel(asked.jobs, return_as="generator_unordered")(
        delayed(run)(asked.data_dir, each) for each in to_do
    ):
        done.append(record)
        with asked.log.open("a") as log:
            print(json.dumps(record), file=log)
        print(LINE.format(**record), flush=True)
    if done:
        summarise(pd.DataFrame(done))
    if done and asked.reference:
        check(pd.DataFrame(done), pd.read_csv(asked.reference))


if __name__ == "__main__":
    main()
