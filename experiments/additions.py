"""How soon the native solver proves the best short model under a user's additions.

The tables are cut as in short_rules.py. The additions are three examples in formulations/, and a subclass
that adds one linear constraint. Each line gives a figure for the result and for the plain optimum, to show
that the addition matters.
"""

from __future__ import annotations

import argparse
import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyomo.environ as pyo
from short_rules import load

import boxopt
from boxopt.formulations import Ladder

EXAMPLES = Path(__file__).parents[1] / "formulations"
Case = tuple[dict[str, Any], str, Callable[[boxopt.Boxes], float]]
"""Arguments of `solve`, the name of a figure that they should change, and what measures it."""


def example(name: str, **settings: Any) -> dict[str, Any]:
    return {"extend": partial(runpy.run_path(str(EXAMPLES / f"{name}.py"))[name], **settings)}


def sensor_price(problem: boxopt.Problem, plain: boxopt.Boxes) -> Case:
    """A feature costs up to 2% of the plain optimum's loss, and 4% more if that model reads it."""
    shares = np.random.default_rng(0).uniform(0, 0.02, problem.n_features)
    shares[list(plain.used_features)] += 0.04
    prices = shares * problem.score(plain).loss
    by_name = {feature.name: price for feature, price in zip(problem.features, prices.tolist(), strict=True)}

    def loss(boxes: boxopt.Boxes) -> float:
        return problem.score(boxes).loss + prices[list(boxes.used_features)].sum()

    return example("sensor_price", prices=by_name), "loss with prices", loss


def rule_precision(problem: boxopt.Problem, plain: boxopt.Boxes) -> Case:
    """The floor is a quarter of the way from the plain optimum's least precise rule to a perfect one."""

    def least(boxes: boxopt.Boxes) -> float:
        return min((problem.y[inside].mean() for inside in problem.contains(boxes)), default=1.0)

    floor = round(0.75 * least(plain) + 0.25, 2)
    return example("rule_precision", floor=floor), f"floor {floor}, least precision", least


def best_f1(problem: boxopt.Problem, plain: boxopt.Boxes) -> Case:
    def f1(boxes: boxopt.Boxes) -> float:
        score = problem.score(boxes)
        return 2 / (1 / score.precision + 1 / score.recall)

    return example("best_f1"), "F1", f1


def subclass(problem: boxopt.Problem, plain: boxopt.Boxes) -> Case:
    """It allows half of the plain optimum's false alarms."""

    def false_alarms(boxes: boxopt.Boxes) -> float:
        return problem.score(boxes).false_positives

    class FewAlarms(Ladder):
        def build(self, problem: boxopt.Problem, n_boxes: int) -> pyo.ConcreteModel:
            m = super().build(problem, n_boxes)
            m.few_alarms = pyo.Constraint(expr=m.false_positives <= false_alarms(plain) / 2)
            return m

    return {"formulation": FewAlarms()}, "false alarms", false_alarms


CASES = {case.__name__: case for case in (sensor_price, rule_precision, best_f1, subclass)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, default=Path(), help="holds NAME.csv, and the real tables")
    parser.add_argument("--sets", nargs="+", default=["htru2", "bank", "taiwan"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--conditions", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--time-limit", type=float, default=60)
    asked = parser.parse_args()

    boxopt.solve(boxopt.Problem([[0], [1]], [0, 1]), 2)
    for name in asked.sets:
        problem = boxopt.Problem(*load(asked.data_dir, name), max_conditions=asked.conditions)
        solve = partial(
            boxopt.solve, problem, asked.conditions, time_limit=asked.time_limit, threads=asked.threads
        )
        plain = solve().boxes
        for case in asked.cases:
            arguments, figure, measure = CASES[case](problem, plain)
            began, cpu_began = time.monotonic(), time.process_time()
            result = solve(**arguments)
            seconds, cpu_seconds = time.monotonic() - began, time.process_time() - cpu_began
            print(
                f"{name:7} {case:14} {result.status.value} by {result.solver} in {seconds:4.1f} s, "
                f"CPU {cpu_seconds:4.1f} s; {figure} {measure(result.boxes):.6g}, plain {measure(plain):.6g}",
                flush=True,
            )


if __name__ == "__main__":
    main()
