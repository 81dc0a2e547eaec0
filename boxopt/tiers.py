"""`Tiers`: how a model ranks the rows that it flags."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from boxopt.errors import InputError


@dataclass(frozen=True)
class Tiers:
    """A model's boxes in groups, the surest first. A row's tier is that of the first box that holds it.

    Attributes
    ----------
    of_box : tuple of int
        Each box's tier, counted from 1.
    rates : tuple of float
        The share of positives to expect in each tier. ``rates[0]`` is for the rows that no box holds.
    """

    of_box: tuple[int, ...]
    rates: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "of_box", tuple(map(int, self.of_box)))
        object.__setattr__(self, "rates", tuple(map(float, self.rates)))
        if not self.rates or not all(0 <= rate <= 1 for rate in self.rates):
            raise InputError("each tier needs a rate from 0 to 100%, and so do the other rows")
        if [tier for tier, _ in groupby(self.of_box)] != list(range(1, len(self.rates))):
            raise InputError("the tiers must be numbered 1, 2, 3 and so on, each with a rate and a rule")
        if any(rate < later for rate, later in pairwise((*self.rates[1:], self.rates[0]))):
            raise InputError("the rates must not rise down the list of tiers")

    @property
    def n_tiers(self) -> int:
        return len(self.rates) - 1

    def of_rows(self, first_box: NDArray[np.intp]) -> NDArray[np.intp]:
        """The tiers of the rows that `Boxes.apply` gave these numbers, with 0 for a row in none."""
        return np.array([0, *self.of_box], dtype=np.intp)[first_box]
