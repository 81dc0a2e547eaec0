"""What a checked formulation is meant to minimise."""

from collections.abc import Callable
from typing import Literal

from boxopt.boxes import Boxes
from boxopt.problem import Problem

Loss = Literal["problem", "encode"] | Callable[[Problem, Boxes], float | None]
