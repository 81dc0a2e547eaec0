"""Solvers for mixed-integer linear programs, and the contract for adding one.

Pass an instance of a `Solver` to `boxopt.solve`. Importing this package loads NumPy and no solver.
"""

from boxopt.solvers.cbc import Cbc
from boxopt.solvers.contract import Availability, Capabilities, Ending, LinearProgram, Monitor, Solver, Task
from boxopt.solvers.glpk import Glpk
from boxopt.solvers.gurobi import Gurobi
from boxopt.solvers.highs import Highs

__all__ = [
    "Availability",
    "Capabilities",
    "Cbc",
    "Ending",
    "Glpk",
    "Gurobi",
    "Highs",
    "LinearProgram",
    "Monitor",
    "Solver",
    "Task",
]
