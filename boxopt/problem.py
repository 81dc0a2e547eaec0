"""Checked data, weights and costs, and the one scorer."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np

from boxopt.boxes import Boxes, box_membership
from boxopt.conditions import Condition, Interval
from boxopt.errors import InputError, checked_number
from boxopt.features import Flags, Floats, Level, Name, learn_features
from boxopt.labels import learn_labels
from boxopt.requirements import Requirements, one_sided_positions
from boxopt.score import Counts, Score

_AUTO_CONDITION_COST = 0.25
# Losses closer than this share of the empty model's loss are taken as equal.
_TOLERANCE = 1e-6


class Problem:
    """A table with labels, and what makes one model of it better than another.

    With negative weight c, and counts that are sums of row weights::

        loss      = FN + c·FP + box_cost·boxes + condition_cost·conditions
        objective = P + c·N − loss

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_features)
        Numbers, dates, text and missing values. A float64 array is not copied, so leave it unchanged.
    y : array of shape (n_rows,)
    negative_weight : float or "balanced"
        c. "balanced" is P / N.
    box_cost : float
    condition_cost : float or "auto"
        "auto" is 0.25·√P.
    sample_weight : array of shape (n_rows,), optional
        A weight of 2 is the same as the row twice.
    positive : label, optional
        What boxes look for. By default 1 among 0/1 or −1/1, True among booleans, else the rarer label.
    min_recall, min_precision, max_false_alarms, max_conditions : optional
        Requirements on the whole model, measured on these rows.
    only_above, only_below : feature names
        Features that rules may use only as ``x ≥ t``, or only as ``x ≤ t``.

    Attributes
    ----------
    X : float64 array of shape (n_rows, n_features)
        Dates are microseconds since 1970, levels are positions in ``features[j].levels``, missing is NaN.
    y : bool array of shape (n_rows,)
        True for the positives.
    weights : float64 array of shape (n_rows,)
    features : tuple
        The `name`, `kind` ("number", "date" or "category") and `levels` of each column.
    total_positive, total_negative : float
        P and N.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        negative_weight: float | Literal["balanced"] = "balanced",
        box_cost: float = 0,
        condition_cost: float | Literal["auto"] = 0,
        *,
        sample_weight: Any = None,
        positive: Level | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        max_false_alarms: float | None = None,
        max_conditions: int | None = None,
        only_above: Name | Iterable[Name] = (),
        only_below: Name | Iterable[Name] = (),
    ) -> None:
        self.features, matrix = learn_features(X)
        weights = _checked_weights(sample_weight, len(matrix))
        self.labels, is_positive = learn_labels(y, weights, positive)
        self.requirements = Requirements(
            min_recall,
            min_precision,
            max_false_alarms,
            max_conditions,
            one_sided_positions("only_above", only_above, self.features),
            one_sided_positions("only_below", only_below, self.features),
        )
        self._set_rows(matrix, is_positive, weights)
        self._set_costs(negative_weight, box_cost, condition_cost)

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @property
    def perfect_objective(self) -> float:
        """P + c·N: objective and loss always sum to this."""
        return self.total_positive + self.negative_weight * self.total_negative

    @property
    def tolerance(self) -> float:
        """`optimal` means that no model has a loss lower by more than this."""
        return _TOLERANCE * min(self.total_positive, float(self.weights[self.y & (self.weights > 0)].mean()))

    def score(self, boxes: Boxes) -> Score:
        """Count and price these boxes on these rows. Every figure that boxopt reports comes from here."""
        counts = Counts.tally(np.logical_or.reduce(self.contains(boxes)), self.y, self.weights)
        loss = (
            counts.false_negatives
            + self.negative_weight * counts.false_positives
            + self.box_cost * boxes.n_boxes
            + self.condition_cost * boxes.n_conditions
        )
        return Score(
            **asdict(counts),
            n_boxes=boxes.n_boxes,
            n_conditions=boxes.n_conditions,
            loss=loss,
            objective=self.perfect_objective - loss,
        )

    def box_counts(self, boxes: Boxes) -> list[Counts]:
        """Each box's counts as if it stood alone. A row in two boxes counts for both."""
        return [Counts.tally(inside, self.y, self.weights) for inside in self.contains(boxes)]

    def broken_requirements(self, boxes: Boxes) -> list[str]:
        if self.requirements == Requirements():
            return []
        return self.requirements.broken_by(boxes, self.score(boxes))

    def contains(self, boxes: Boxes) -> Flags:
        """Whether each box holds each of these rows, with shape (n_boxes, n_rows)."""
        if boxes.features != self.features:
            raise InputError("these boxes were made for other features than this problem has")
        return box_membership(boxes, self.n_rows, self.X.T)

    def make_boxes(self, boxes: Iterable[Iterable[Condition]] = ()) -> Boxes:
        """A model over this problem's features and labels, from a list of conditions for each box."""
        return Boxes(self.features, tuple(tuple(box) for box in boxes), self.labels)

    def boxes_from_bounds(self, lower: Any, upper: Any) -> Boxes:
        """A model from two arrays of shape (n_boxes, n_features), infinite where a face is open."""
        lower, upper = (
            np.asarray(ends, dtype=np.float64).reshape(-1, self.n_features) for ends in (lower, upper)
        )
        return self.make_boxes(
            [
                Interval(feature, low, high)
                for feature, (low, high) in enumerate(zip(lows, highs, strict=True))
                if (low, high) != (-math.inf, math.inf)
            ]
            for lows, highs in zip(lower, upper, strict=True)
        )

    def subset(self, rows: Any, sample_weight: Any = None) -> Problem:
        """The problem on some rows, with new weights if given. "balanced" and "auto" are worked out anew."""
        part = copy.copy(self)
        matrix = self.X[rows]
        weights = (
            self.weights[rows] if sample_weight is None else _checked_weights(sample_weight, len(matrix))
        )
        part._set_rows(matrix, self.y[rows], weights)
        part._set_costs(*self._prices_as_given)
        return part

    def with_negative_weight(self, negative_weight: float | Literal["balanced"]) -> Problem:
        other = copy.copy(self)
        other._set_costs(negative_weight, *self._prices_as_given[1:])
        return other

    def with_condition_cost(self, condition_cost: float | Literal["auto"]) -> Problem:
        other = copy.copy(self)
        other._set_costs(*self._prices_as_given[:2], condition_cost)
        return other

    def __repr__(self) -> str:
        return (
            f"Problem({self.n_rows} rows, {self.n_features} features, {self.total_positive:g} positives, "
            f"negative_weight={self.negative_weight:g}, box_cost={self.box_cost:g}, "
            f"condition_cost={self.condition_cost:g})"
        )

    def _set_rows(self, matrix: Floats, is_positive: Flags, weights: Floats) -> None:
        self.X, self.y, self.weights = matrix.view(), is_positive.view(), weights.view()
        for view in (self.X, self.y, self.weights):
            view.flags.writeable = False
        self.total_positive = float(weights[is_positive].sum())
        self.total_negative = float(weights[~is_positive].sum())
        if not (self.total_positive > 0 and self.total_negative > 0):
            raise InputError("these rows hold only one class; rules need both positives and negatives")

    def _set_costs(self, negative_weight: Any, box_cost: Any, condition_cost: Any) -> None:
        self._prices_as_given = (negative_weight, box_cost, condition_cost)
        if isinstance(negative_weight, str) and negative_weight == "balanced":
            negative_weight = self.total_positive / self.total_negative
        if isinstance(condition_cost, str) and condition_cost == "auto":
            condition_cost = _AUTO_CONDITION_COST * math.sqrt(self.total_positive)
        self.negative_weight = checked_number(
            'the negative weight, if not "balanced",', negative_weight, positive=True
        )
        self.box_cost = checked_number("the box cost", box_cost)
        self.condition_cost = checked_number('the condition cost, if not "auto",', condition_cost)


def with_costs(
    problem: Problem, negative_weight: Any, box_cost: Any, condition_cost: Any, **requirements: Any
) -> Problem:
    """The same rows under other prices and requirements."""
    other = copy.copy(problem)
    other._set_costs(negative_weight, box_cost, condition_cost)
    other.requirements = replace(problem.requirements, **requirements)
    return other


def is_weighted(problem: Problem) -> bool:
    return bool((problem.weights != 1).any())


def has_requirements(problem: Problem) -> bool:
    return problem.requirements != Requirements()


def _checked_weights(sample_weight: Any, n_rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(n_rows)
    try:
        weights = np.array(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"row weights must be numbers: {error}") from error
    if weights.shape != (n_rows,):
        raise InputError(f"there must be one weight for each of the {n_rows} rows, not shape {weights.shape}")
    unusable = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if len(unusable):
        row = unusable[0]
        raise InputError(f"row weights must be finite and not negative, but row {row + 1} has {weights[row]}")
    if not weights.any():
        raise InputError("every row weight is zero; at least one row of each class needs a weight")
    return weights
