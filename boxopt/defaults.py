"""An analyst's defaults, shared by `fit`, `tradeoff` and `SparseBoxesClassifier`. `--help` loads this."""

from typing import Final

MOST_BOXES: Final = 5
CONDITION_COST: Final = "auto"
TIME_LIMIT: Final = 10
FOLDS: Final = 5
LARGEST_SEED: Final = 2**31 - 1
