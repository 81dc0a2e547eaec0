"""Seeded small problems with ties, duplicates, weights, costs, categories and missing values."""

from itertools import combinations

import numpy as np
import pandas as pd

from boxopt import Interval, LevelSet, Problem


def random_table(seed, *, n_rows=14, n_features=2, messy=True, most_positives=6):
    """A table, 0/1 labels with both classes, and row weights or None."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({f"x{j}": rng.integers(0, rng.integers(2, 8), n_rows) * 1.0 for j in range(n_features)})
    if messy and rng.random() < 0.4:
        X[f"x{n_features - 1}"] = pd.Categorical(rng.choice(list("abcd"), n_rows))
    if messy and rng.random() < 0.4:
        X = X.mask(rng.random(X.shape) < 0.12)
    y = np.zeros(n_rows, dtype=int)
    y[rng.choice(n_rows, rng.integers(2, most_positives + 1), replace=False)] = 1
    weights = [None, rng.integers(1, 4, n_rows), rng.uniform(0.2, 3, n_rows)][rng.integers(3)]
    return X, y, weights


def random_prices(seed):
    rng = np.random.default_rng([seed, 1])
    return {
        "negative_weight": ["balanced", 1.0, 0.3, 2.5][rng.integers(4)],
        "box_cost": [0, 0, 0.4, 1.1][rng.integers(4)],
        "condition_cost": [0, 0, 0.15, 0.6][rng.integers(4)],
    }


def random_requirements(seed):
    """Each requirement, about one time in three. Feature x0 is always numeric."""
    rng = np.random.default_rng([seed, 2])
    choices = {
        "min_recall": float(rng.choice([0.5, 0.75, 1.0])),
        "min_precision": float(rng.choice([0.5, 0.7, 1.0])),
        "max_false_alarms": int(rng.integers(0, 4)),
        "max_conditions": int(rng.integers(0, 5)),
        str(rng.choice(["only_above", "only_below"])): ["x0"],
    }
    return {name: value for name, value in choices.items() if rng.random() < 0.33}


def random_problem(seed, *, n_rows=14, n_features=2, messy=True, most_positives=6, **settings):
    X, y, weights = random_table(
        seed, n_rows=n_rows, n_features=n_features, messy=messy, most_positives=most_positives
    )
    return Problem(X, y, sample_weight=weights, **(random_prices(seed) | settings))


def rich_table(seed, *, n_rows=14, most_positives=6):
    """Like `random_table`, with a number or ordered levels, a second column of any kind, and more blanks."""
    rng = np.random.default_rng([seed, 4])
    _, y, weights = random_table(seed, n_rows=n_rows, most_positives=most_positives)

    def column(kind):
        codes = rng.integers(0, rng.integers(2, 6), n_rows)
        if kind == "number":
            return codes * [1.0, 0.7][rng.integers(2)]
        return pd.Categorical.from_codes(codes, list("ecdab"), ordered=kind == "ordered")

    kinds = rng.choice(["number", "number", "ordered"]), rng.choice(["number", "text", "text", "ordered"])
    X = pd.DataFrame({f"x{j}": column(kind) for j, kind in enumerate(kinds)})
    return X.mask(rng.random(X.shape) < rng.choice([0, 0.2, 0.35], 2)), y, weights


def rich_problem(seed, *, n_rows=14, most_positives=6, **settings):
    """A problem with every kind of condition. Feature x0 can be one-sided."""
    X, y, weights = rich_table(seed, n_rows=n_rows, most_positives=most_positives)
    return Problem(X, y, sample_weight=weights, condition_types="all", **(random_prices(seed) | settings))


def rare_level_table(seed, n_levels=70):
    """The best rule is `load ≥ 1 and shop is not outlet`, and no shop has fewer rows than the outlet."""
    rng = np.random.default_rng([seed, 5])
    rows = [(f"s{shop:02}", load) for shop in range(n_levels - 1) for load in (0, 0, rng.integers(1, 3))]
    X = pd.DataFrame([*rows, ("outlet", 1), ("outlet", 2)], columns=["shop", "load"])
    is_outlet = X["shop"] == "outlet"
    y = (X["load"] >= 1) & ~is_outlet
    if seed % 2:
        X.loc[[0, 2], "shop"] = None
    return X, y, np.where(is_outlet, 1.0, rng.choice([1.0, 1.5], len(X)))


def middle_level_table(seed):
    """The positives are at both ends of an order, so the best short rule is `size is not M`."""
    rng = np.random.default_rng([seed, 6])
    codes = np.array([0, 0, 1, 1, 3, 3, 4, 4, *[2] * 10, *[-1] * (seed % 2) * 2])
    sizes = pd.Categorical.from_codes(codes, ["XS", "S", "M", "L", "XL"], ordered=True)
    X = pd.DataFrame({"size": sizes, "noise": rng.integers(3, size=len(codes))})
    y = codes != 2
    y[rng.integers(8, 18)] = True
    return X, y, rng.integers(1, 3, len(codes))


def blank_text_table(seed):
    """The positives are the rows that have a code, or by turns those that have none or one other."""
    rng = np.random.default_rng([seed, 7])
    X = pd.DataFrame({"code": [*"aabbccde", *[None] * 8], "noise": rng.integers(3, size=16)})
    y = X["code"].isna() | (X["code"] == "a") if seed % 2 else X["code"].notna()
    return X, y ^ (np.arange(16) == rng.integers(8, 16)), rng.integers(1, 3, 16)


def random_boxes(problem, seed, n_boxes=3):
    """Boxes with faces on and between the values of `random_table`."""
    rng = np.random.default_rng([seed, 3])

    def condition(position, feature):
        if feature.kind == "category":
            return LevelSet(position, tuple(rng.choice(feature.levels, 2)))
        lower, upper = np.sort(rng.integers(-2, 14, 2)) / 2
        return Interval(position, *np.where(rng.random(2) < 0.4, [-np.inf, np.inf], [lower, upper]))

    return problem.make_boxes(
        [condition(*entry) for entry in enumerate(problem.features) if rng.random() < 0.6]
        for _ in range(n_boxes)
    )


def noise_table(n_rows=60, n_positives=15, seed=0):
    """Three random features, and labels that have nothing to do with them."""
    return np.random.default_rng(seed).random((n_rows, 3)), np.arange(n_rows) < n_positives


def noisy_problem(n_rows=60, n_features=2, seed=0, **settings):
    """The label is a noisy threshold on the first feature."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_features))
    return Problem(X, (X[:, 0] + rng.normal(0, 0.3, n_rows) > 0.8).astype(int), **settings)


def awkward_problem(seed, **settings):
    """Infinities, rows of weight 0, and a feature that no positive has."""
    rng = np.random.default_rng([seed, 3])
    X, y, _ = random_table(seed, n_rows=12)
    X["x0"] = X["x0"].replace({0.0: -np.inf, X["x0"].max(): np.inf})
    X["rare"] = np.where((y == 0) & (rng.random(12) < seed % 2 / 2), 1.0, np.nan)
    weights = rng.integers(0, 3, 12)
    weights[[y.argmax(), y.argmin()]] = 1
    return Problem(X, y, sample_weight=weights, **random_prices(seed), **settings)


def cloud(**prices):
    """Positives around one centre in three dimensions, with noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3)).round(1)
    return Problem(X, np.abs(X - 0.3).sum(axis=1) + rng.normal(size=80) < 1.5, **prices)


def every_condition(problem, feature):
    levels = problem.features[feature].levels
    if problem.features[feature].kind == "category":
        sizes = range(1, len(levels) + 1)
        return [LevelSet(feature, named) for size in sizes for named in combinations(levels, size)]
    values = set(problem.X[:, feature][~np.isnan(problem.X[:, feature])])
    return [Interval(feature, low, high) for low in {-np.inf, *values} for high in {np.inf, *values}]
