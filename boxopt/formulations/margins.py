"""A margin around the faces: one for all features, or one for each that is named."""

from __future__ import annotations

from collections.abc import Mapping

from boxopt.errors import checked_number
from boxopt.features import Name
from boxopt.problem import Problem
from boxopt.requirements import feature_positions

Margin = float | Mapping[Name, float]


def checked_margin(margin: Margin) -> Margin:
    if isinstance(margin, Mapping):
        return {name: checked_number(f"the margin of {name!r}", each) for name, each in margin.items()}
    return checked_number("the margin", margin)


def margins_of(problem: Problem, margin: Margin) -> list[float]:
    if not isinstance(margin, Mapping):
        return [margin] * problem.n_features
    named = {j: margin[name] for name in margin for j in feature_positions("margin", name, problem.features)}
    return [named.get(j, 0.0) for j in range(problem.n_features)]
