"""Defaults and names that the command line shares with the library. `--help` loads this, so it is light."""

from typing import Final

BUILT_IN_FORMULATIONS: Final = ("auto", "ladder", "tight", "paper", "goh_rudin")

# An analyst's defaults, for `fit`, `tradeoff` and `SparseBoxesClassifier`.
MAX_BOXES: Final = 5
CONDITION_COST: Final = "auto"
CONDITION_TYPES: Final = "all"
TIME_LIMIT: Final = 10
FOLDS: Final = 5
LARGEST_SEED: Final = 2**31 - 1
MAX_ALTERNATIVES: Final = 20


def is_custom(formulation: str | None) -> bool:
    return formulation is not None and formulation.strip().casefold() not in BUILT_IN_FORMULATIONS
