"""Solvers for mixed-integer linear programs, and the contract for adding one.

Pass an instance of a `Solver` to `boxopt.solve`. Importing this package loads NumPy and no solver.
"""

from boxopt.solvers.contract import Availability, Capabilities, Ending, Monitor, Solver, Task
from boxopt.solvers.highs import Highs
from boxopt.solvers.program import LinearProgram

__all__ = ["Availability", "Capabilities", "Ending", "Highs", "LinearProgram", "Monitor", "Solver", "Task"]
