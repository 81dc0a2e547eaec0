"""Random numbers from a state of our own, so that searches on different threads stay repeatable."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from boxopt.runtime.jit.blocks import private_zeros
from boxopt.runtime.jit.compiling import subroutine

Random = NDArray[np.uint64]


def random_state(seed: int | Sequence[int]) -> Random:
    state: Random = private_zeros(np.uint64, 1)
    state[:] = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return state


@subroutine
def uniform(random: Random) -> float:
    """SplitMix64."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@subroutine
def random_index(random: Random, limit: int) -> int:
    return int(uniform(random) * limit)
