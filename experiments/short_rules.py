"""How soon a solver proves the best model with at most so many conditions.

A case is one data set with a cap on conditions, any number of boxes unless `--boxes` is given, balanced
weights and no costs. A real table is cut to its numeric columns that have no blanks. With `--tall`, the data
is a table from tall_table.py, of each given number of rows.
"""

from __future__ import annotations

import argparse
import resource
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from tall_table import make_table

import boxopt

SETS = (
    "haberman pima yeast4 abalone19 winequality-red-4 vehicle2 breast-wdbc yeast1 page-blocks0 mammography "
    "ai4i2020 shuttle credit bank htru2 shoppers taiwan"
)
REAL = {
    each["name"]: each for each in tomllib.loads(Path(__file__).with_name("real.toml").read_text())["data"]
}
LINE = (
    "{dataset:18} {max_conditions} {threads} {status:8} {loss:12.6f} gap {gap:6.1%} "
    "{seconds:6.2f} s, search {search:7.3f} s"
)


def load(data_dir: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    if name not in REAL:
        table = pd.read_csv(data_dir / f"{name}.csv")
        return table.iloc[:, :-1], table.iloc[:, -1]
    real = REAL[name]
    table = boxopt.read_table(data_dir / real["source"], target=real["target"], drop=real.get("drop", ()))
    return table.X.select_dtypes("number").dropna(axis=1), table.y


def tables(asked: argparse.Namespace) -> Iterator[tuple[str, Any, Any]]:
    for n_rows in asked.tall:
        yield f"tall {n_rows}", *make_table(n_rows, asked.positive_share, seed=0)
    for name in [] if asked.tall else asked.sets:
        yield name, *load(asked.data_dir, name)


def run(asked: argparse.Namespace, name: str, X: Any, y: Any, size: int, threads: int) -> dict[str, Any]:
    boxopt.solve(boxopt.Problem([[0], [1]], [0, 1]), 2)
    began = time.monotonic()
    problem = boxopt.Problem(X, y, max_conditions=size, max_flagged=asked.max_flagged)
    result = boxopt.solve(
        problem,
        asked.boxes or size,
        formulation=asked.formulation,
        solver=asked.solver,
        time_limit=asked.time_limit,
        threads=threads,
    )
    return {
        "dataset": name,
        "max_conditions": size,
        "threads": threads,
        "loss": result.loss,
        "status": result.status.value,
        "proved_conditions": result.proved_conditions,
        "seconds": time.monotonic() - began,
        "search": result.solver_seconds,
        "gap": result.gap,
        "nodes": result.solver_report.nodes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=Path(), help="holds NAME.csv, and the real tables")
    parser.add_argument("--sets", nargs="+", default=SETS.split())
    parser.add_argument("--conditions", nargs="+", type=int, default=[1, 2, 3, 4])
    parser.add_argument("--boxes", type=int)
    parser.add_argument("--solver", default="auto")
    parser.add_argument("--formulation", default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--threads", nargs="+", type=int, default=[2])
    parser.add_argument("--time-limit", type=float, default=60)
    parser.add_argument("--max-flagged", help="such as 5%%")
    parser.add_argument("--tall", nargs="+", type=int, default=[], metavar="ROWS")
    parser.add_argument("--positive-share", type=float, default=0.02, help="of a tall table")
    parser.add_argument("--out", type=Path, help="a CSV for the runs")
    asked = parser.parse_args()

    cases = (
        delayed(run)(asked, *table, size, threads)
        for table in tables(asked)
        for size in asked.conditions
        for threads in asked.threads
    )
    runs = []
    for record in Parallel(asked.jobs, return_as="generator")(cases):
        runs.append(record)
        print(LINE.format(**record), flush=True)
    print(f"mean gap {pd.DataFrame(runs).gap.mean():.1%}")
    if asked.jobs == 1:
        print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    if asked.out:
        pd.DataFrame(runs).to_csv(asked.out, index=False)


if __name__ == "__main__":
    main()
