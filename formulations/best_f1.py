"""Another objective: the highest F1 = 2·TP / (P + TP + FP).

boxopt solve DATA --boxes 1 --extend formulations/best_f1.py:best_f1
boxopt.solve(problem, 1, extend=best_f1)

It has variables of its own, so a MILP solver runs. The F1 is `result.objective`.
"""

import pyomo.environ as pyo


def best_f1(model, problem):
    """Maximise f where f·P + Σ weight·f·covered ≤ 2·TP. `product` is at least f·covered."""
    model.f1 = pyo.Var(within=pyo.UnitInterval)
    model.product = pyo.Var(model.examples, within=pyo.UnitInterval)

    @model.Constraint(model.examples)
    def product_if_covered(m, i):
        return m.product[i] >= m.f1 + m.covered[i] - 1

    flagged = sum(model.weight[i] * model.product[i] for i in model.examples)
    model.f1_is_reached = pyo.Constraint(
        expr=model.f1 * problem.total_positive + flagged <= 2 * model.true_positives
    )
    model.objective.expr, model.objective.sense = model.f1, pyo.maximize
