"""Which levels of a category a condition lets through."""

import numpy as np

from boxopt.conditions import Condition
from boxopt.features import Feature, Level


def passing_levels(feature: Feature, condition: Condition) -> list[Level]:
    """The levels seen in training that pass, in the feature's order."""
    passes = condition.holds(feature, np.arange(len(feature.levels), dtype=np.float64))
    return [feature.levels[position] for position in np.flatnonzero(passes)]
