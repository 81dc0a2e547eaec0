"""The native solver beside three other searches for short models, each on one thread.

optikon      One conjunction of at most `--conditions`, with balanced weights. The problem is the same.
pycontree-D  A tree of depth 2 or 3, beside rules with three or five conditions. Both count errors without
             weights. A tree's root serves both its branches, and rules need no root: neither holds the other.
fastsrs      Errors without weights, plus 0.2% of the rows for each condition. The loss is the same, but
             FastSRS is a heuristic on each column's deciles, and boxopt stops as `fit` does.

optikon needs an older NumPy and Numba, so run this once with boxopt installed, and once with the peers. Both
runs append to the log, and print all that it holds.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import multiprocessing
import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

SETS = "haberman pima yeast1 vehicle2 page-blocks0 mammography"
PEERS = ("optikon", "pycontree-2", "pycontree-3", "fastsrs")
CONDITIONS_BESIDE = {"pycontree-2": 3, "pycontree-3": 5}
COST_SHARE = 0.002


def with_optikon(size: int, X: np.ndarray, y: np.ndarray) -> float:
    gains = np.where(y, 1.0, -y.sum() / (~y).sum())
    return y.sum() - import_module("optikon").max_weighted_support_fips(X, gains, size)[1]


def with_pycontree(depth: int, X: np.ndarray, y: np.ndarray) -> float:
    tree = import_module("pycontree").ConTree(max_depth=depth).fit(X, y.astype(int))
    return (tree.predict(X) != y).sum()


def with_fastsrs(X: np.ndarray, y: np.ndarray) -> float:
    fastsrs = import_module("fastsrs")
    binary = fastsrs.preprocess_data(pd.DataFrame(X).add_prefix("x").assign(Class=y.astype(int)))
    columns, labels, names = fastsrs.load_binary_csv(io.StringIO(binary.to_csv(index=False)))
    # The settings of its paper.
    model = fastsrs.ORS(columns, labels, names, "fpgrowth")
    model.set_parameters(c1=COST_SHARE, c2=0, c3=0)
    model.set_fixed_bounds()
    model.generate_rules(5, 2, 2000, method="fpgrowth", criteria="precision")
    rules, _ = model.train(500, 0.25, False)
    errors = (np.asarray(fastsrs.predict_MRS(rules, columns)) != y).sum()
    return errors + COST_SHARE * len(y) * fastsrs.calculate_conditions(rules)


def with_boxopt(peer: str, size: int, X: np.ndarray, y: np.ndarray) -> float:
    import boxopt

    if peer == "fastsrs":
        problem = boxopt.Problem(X, y, negative_weight=1, condition_cost=COST_SHARE * len(y))
        return boxopt.solve(problem, 10, time_limit="auto", threads=1).loss
    weight, n_boxes, size = (
        ("balanced", 1, size) if peer == "optikon" else (1, *[CONDITIONS_BESIDE[peer]] * 2)
    )
    problem = boxopt.Problem(X, y, negative_weight=weight, max_conditions=size)
    result = boxopt.solve(problem, n_boxes, time_limit="auto" if size <= 3 else None, threads=1)
    return result.loss if result.status == "optimal" else np.nan


def timed(fit: Callable[[np.ndarray, np.ndarray], float], X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        return {"loss": float(fit(X, y)), "seconds": time.perf_counter() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("side", choices=["boxopt", "peers"])
    parser.add_argument(
        "--data-dir", type=Path, required=True, help="holds NAME.csv, with the 0/1 label last"
    )
    parser.add_argument("--log", type=Path, required=True, help="JSON lines, one a run")
    parser.add_argument("--sets", nargs="+", default=SETS.split())
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--conditions", type=int, default=2, help="beside optikon")
    parser.add_argument("--time-limit", type=float, default=20)
    asked = parser.parse_args()

    warnings.simplefilter("ignore")
    trees = (partial(with_pycontree, depth) for depth in (2, 3))
    theirs = dict(zip(PEERS, (partial(with_optikon, asked.conditions), *trees, with_fastsrs), strict=True))
    for peer in asked.peers:
        fit = partial(with_boxopt, peer, asked.conditions) if asked.side == "boxopt" else theirs[peer]
        # Load and compile here, so that each forked run inherits that.
        small = np.random.default_rng(0).random((60, 2))
        timed(fit, small, small[:, 0] > 0.6)
        for name in asked.sets:
            table = pd.read_csv(asked.data_dir / f"{name}.csv").to_numpy(dtype=float)
            run = {"peer": peer, "dataset": name, "side": asked.side}
            with multiprocessing.get_context("fork").Pool(1) as pool:
                running = pool.apply_async(timed, (fit, table[:, :-1].copy(), table[:, -1] == 1))
                with contextlib.suppress(multiprocessing.TimeoutError):
                    run |= running.get(asked.time_limit)
            with asked.log.open("a") as log:
                print(json.dumps(run), file=log)
    runs = pd.read_json(asked.log, lines=True).drop_duplicates(["peer", "dataset", "side"], keep="last")
    print(runs.pivot(index=["peer", "dataset"], columns="side").round(3).to_string(na_rep="-"))


if __name__ == "__main__":
    main()
