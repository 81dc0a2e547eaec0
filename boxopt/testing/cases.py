"""Seeded small problems, and the models to try on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from boxopt.boxes import Boxes
from boxopt.conditions import Box
from boxopt.errors import InputError
from boxopt.problem import Problem
from boxopt.testing.oracle import conditions_on

# What a problem may have beyond plain numbers, and a formulation may declare unsupported.
ASPECTS = ("weights", "costs", "categories", "missing", "requirements")
MAX_MODELS = 3000
_MAX_PAIRS = 500_000
_REQUIREMENTS: tuple[dict[str, Any], ...] = (
    {"min_recall": 1.0, "negative_weight": 3.0},
    {"min_precision": 0.9, "negative_weight": 0.1},
    {"max_false_alarms": 1, "negative_weight": 0.1},
    {"max_conditions": 1},
    {"only_above": ["x0"]},
    {"only_below": ["x0"]},
    {"max_flagged": 3},
)

Loss = Literal["problem", "encode"] | Callable[[Problem, Boxes], float | None]


class Case(NamedTuple):
    name: str
    problem: Problem
    n_boxes: int


def supported_cases(unsupported: Collection[str], n_boxes: int, seed: int) -> Iterator[Case]:
    """Plain problems, each aspect alone so that a failure names its cause, and then all of them together."""
    aspects = tuple(aspect for aspect in ASPECTS if aspect not in unsupported)
    for mix in [(), *((aspect,) for aspect in aspects), aspects]:
        yield from cases_with(mix, n_boxes, seed)


def cases_with(aspects: tuple[str, ...], n_boxes: int, seed: int) -> Iterator[Case]:
    count = len(_REQUIREMENTS) if aspects == ("requirements",) else 2
    for number in range(count):
        rng = np.random.default_rng([seed, n_boxes, number, *map(ASPECTS.index, aspects), len(aspects)])
        requirements = _REQUIREMENTS[number if count > 2 else rng.integers(len(_REQUIREMENTS))]
        settings = requirements if "requirements" in aspects else {}
        name = f"a problem with {', '.join(aspects)}" if aspects else "a plain problem"
        yield Case(name, _problem(rng, aspects, n_boxes, settings), n_boxes)


def cases_with_all_conditions(unsupported: Collection[str]) -> Iterator[Case]:
    """Problems whose best rule is one condition that only ``condition_types="all"`` has."""
    shops = [f"s{number // 2}" for number in range(140)]
    sizes = pd.Categorical(list("SSMMMMLL"), list("SML"), ordered=True)
    # The column, the positives, and the aspects that a formulation must support.
    planted: dict[str, tuple[Any, Any, set[str]]] = {
        "the rarest of 71 levels to exclude": ([*shops, "outlet"], [1] * 140 + [0], set()),
        "a middle level to exclude": (sizes, sizes != "M", set()),
        "text with blanks": ([*"abcd", *[None] * 4], [1] * 4 + [0] * 4, {"missing"}),
    }
    for name, (column, y, aspects) in planted.items():
        if {"categories", "requirements", *aspects}.isdisjoint(unsupported):
            X = pd.DataFrame({"x0": np.arange(len(y)) % 2, "x1": column})
            problem = Problem(X, y, negative_weight=1, max_conditions=1, condition_types="all")
            yield Case(f"a problem with {name}", problem, 1)


def _problem(
    rng: np.random.Generator, aspects: Collection[str], n_boxes: int, requirements: dict[str, Any]
) -> Problem:
    """A problem with many ties. Its last two rows repeat others, one of them with the opposite label."""
    n_rows, n_values = (14, 5) if n_boxes == 1 else (11, 3)
    X = pd.DataFrame(
        {"x0": rng.integers(n_values, size=n_rows) - 1.5, "x1": rng.integers(n_values, size=n_rows) * 100.0}
    )
    if "categories" in aspects:
        X["x1"] = pd.Categorical(rng.choice(list("abc"), n_rows))
    if "missing" in aspects:
        X.iloc[[2, 6], 0] = X.iloc[[3, 7], 1] = np.nan
    X = X.iloc[[*range(n_rows - 2), 0, 1]].reset_index(drop=True)
    y = np.isin(np.arange(n_rows), [0, 1, 2, 3, n_rows - 2]).astype(int)
    settings: dict[str, Any] = {"negative_weight": ["balanced", 0.4, 1.0][rng.integers(3)]}
    if "weights" in aspects:
        settings["sample_weight"] = rng.uniform(0.3, 3, n_rows).round(1)
        settings["sample_weight"][rng.integers(n_rows)] = 0
    if "costs" in aspects:
        settings |= {"box_cost": rng.choice([0.3, 0.7]), "condition_cost": rng.choice([0.15, 0.35])}
    return Problem(X, y, positive=1, **settings | requirements)


def candidate_models(problem: Problem, n_boxes: int, rng: np.random.Generator) -> list[Boxes]:
    """Every union of distinct boxes; where one size has more than `MAX_MODELS` of them, a sample."""
    boxes = _distinct_boxes(problem)
    unions: list[tuple[Box, ...]] = [(), *((box,) for box in boxes)]
    for size in range(2, n_boxes + 1):
        if math.comb(len(boxes), size) <= MAX_MODELS:
            unions += combinations(boxes, size)
        else:
            draws = (rng.choice(len(boxes), size, replace=False) for _ in range(MAX_MODELS))
            unions += (tuple(boxes[position] for position in draw) for draw in draws)
    return [problem.make_boxes(union) for union in unions]


def _distinct_boxes(problem: Problem) -> list[Box]:
    """For each set of rows and set of features, a box with the fewest conditions."""
    boxes: list[tuple[Box, Any]] = [((), np.ones(problem.n_rows, dtype=bool))]
    most = problem.requirements.max_conditions or math.inf
    for j, feature in enumerate(problem.features):
        conditions = [
            (part, part.holds(feature, problem.X[:, j])) for part in conditions_on(problem, j, most)
        ]
        if len(boxes) * len(conditions) > _MAX_PAIRS:
            raise InputError(f"{problem} is too large to enumerate; use about 20 rows and 2 or 3 features")
        longer = [((*box, part), rows & holds) for box, rows in boxes for part, holds in conditions]
        shortest: dict[Any, tuple[Box, Any]] = {}
        for box, rows in sorted(longer, key=lambda each: sum(part.n_conditions for part in each[0])):
            shortest.setdefault((rows.tobytes(), *(part.feature for part in box)), (box, rows))
        boxes += [(box, rows) for box, rows in shortest.values() if rows.any()]
    return [box for box, _ in boxes]


def describe(case: Case) -> str:
    """The case's settings and table, from which a user can reproduce it."""
    problem = case.problem
    table = pd.DataFrame(problem.X, columns=[feature.name for feature in problem.features])
    for feature in problem.features:
        if feature.kind == "category":
            table[feature.name] = table[feature.name].map(dict(enumerate(feature.levels)))
    table = pd.concat([table, pd.DataFrame({"y": problem.y * 1, "weight": problem.weights})], axis=1)
    requirements = [
        f"{name}={sorted(value) if isinstance(value, frozenset) else value}"
        for name, value in vars(problem.requirements).items()
        if value not in (None, frozenset(), ())
    ]
    settings = ", ".join([f"n_boxes={case.n_boxes}", *requirements])
    return f"Found on {case.name}: {problem}, {settings}\n{table.to_string(max_rows=30)}"
