"""Another objective: pay once for each sensor (feature) that the rules read, however many boxes read it.

boxopt solve DATA --extend formulations/sensor_price.py:sensor_price
boxopt.solve(problem, extend=partial(sensor_price, price=2, prices={"vibration": 10}))

It depends only on the rules' structure, so polishing and the native search honour it. The classes below add
the same as subclasses.
"""

import pyomo.environ as pyo

from boxopt import InputError, Problem
from boxopt.formulations import Ladder, Paper


def sensor_price(model, problem, price=1.0, prices=None):
    """Prices are in missed positives. `prices` maps feature names to their own; the others cost `price`."""
    names, prices = [feature.name for feature in problem.features], prices or {}
    if unknown := [name for name in prices if name not in names]:
        raise InputError(f"there is no column {unknown[0]!r} to price")
    if min([price, *prices.values()]) < 0:
        raise InputError("a sensor's price cannot be negative")
    model.bought = pyo.Var(model.features, within=pyo.Binary)

    @model.Constraint(model.boxes, model.features)
    def condition_needs_sensor(m, k, j):
        return m.has_condition[k, j] <= m.bought[j]

    model.objective.expr = model.loss + sum(
        prices.get(names[j], price) * model.bought[j] for j in model.features
    )


class _PriceForEachSensor:
    def __init__(self, price: float = 1.0, prices: dict[str, float] | None = None) -> None:
        self.price, self.prices = price, dict(prices or {})

    def build(self, problem: Problem, n_boxes: int) -> pyo.ConcreteModel:
        model = super().build(problem, n_boxes)
        sensor_price(model, problem, self.price, self.prices)
        return model


class SensorPrice(_PriceForEachSensor, Ladder):
    """On the ladder formulation."""


class PaperSensorPrice(_PriceForEachSensor, Paper):
    """On the paper's formulation."""
