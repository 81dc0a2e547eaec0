"""Another objective: the highest F1 = 2·TP / (P + TP + FP), written as that ratio.

boxopt solve DATA --boxes 1 --extend formulations/best_f1.py:best_f1
boxopt.solve(problem, 1, extend=best_f1)

The native search takes it, as does any MILP solver. The F1 is `result.objective`.
"""

import pyomo.environ as pyo


def best_f1(model, problem):
    flagged = model.true_positives + model.false_positives
    model.objective.expr = 2 * model.true_positives / (problem.total_positive + flagged)
    model.objective.sense = pyo.maximize
