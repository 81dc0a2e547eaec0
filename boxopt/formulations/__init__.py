"""Exact Boxes as Pyomo models to read, extend and solve."""

from boxopt.formulations.contract import Formulation
from boxopt.formulations.goh_rudin import GohRudin
from boxopt.formulations.ladder import Ladder
from boxopt.formulations.paper import Paper

__all__ = ["Formulation", "GohRudin", "Ladder", "Paper"]
