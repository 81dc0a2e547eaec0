"""Another objective: pay once for each sensor (feature) that the rules read, however many boxes read it.

boxopt solve --formulation formulations/sensor_price.py:SensorPrice
boxopt.solve(problem, formulation=SensorPrice(price=2, prices={"vibration": 10}))
"""

import pyomo.environ as pyo

from boxopt import Boxes, InputError, Problem
from boxopt.formulations import Ladder, Paper


class _PriceForEachSensor:
    """Minimise loss + Σ price[j]·bought[j], where has_condition[k, j] ≤ bought[j].

    Prices are in missed positives. `prices` maps feature names to their own; the others cost `price`.
    """

    def __init__(self, price: float = 1.0, prices: dict[str, float] | None = None) -> None:
        self.price, self.prices = price, dict(prices or {})

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        prices = price_list(problem, self.price, self.prices)
        model = super().build(problem, n_boxes)
        model.bought = pyo.Var(model.features, within=pyo.Binary)

        @model.Constraint(model.boxes, model.features)
        def condition_needs_sensor(m, k, j):
            return m.has_condition[k, j] <= m.bought[j]

        model.objective.expr = model.loss + sum(prices[j] * model.bought[j] for j in model.features)
        return model

    def encode(self, model: pyo.ConcreteModel, problem: Problem, boxes: Boxes) -> None:
        super().encode(model, problem, boxes)
        for j in model.features:
            model.bought[j].value = int(j in boxes.used_features)


class SensorPrice(_PriceForEachSensor, Ladder):
    """On the ladder formulation."""


class PaperSensorPrice(_PriceForEachSensor, Paper):
    """On the paper's formulation."""


def price_list(problem: Problem, price: float, prices: dict[str, float]) -> list[float]:
    names = [feature.name for feature in problem.features]
    if unknown := [name for name in prices if name not in names]:
        raise InputError(f"there is no column {unknown[0]!r} to price")
    if min([price, *prices.values()]) < 0:
        raise InputError("a sensor's price cannot be negative")
    return [prices.get(name, price) for name in names]
