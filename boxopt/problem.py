"""`Problem`: the checked data, weights, costs and requirements, and the function that scores a model."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, get_args

import numpy as np

from boxopt.boxes import Boxes, all_definitions, box_membership, over_features
from boxopt.conditions import Condition, Forms, Interval
from boxopt.errors import InputError, checked_number
from boxopt.expressions import with_derived
from boxopt.features import Flags, Floats, Level, Name, position_of
from boxopt.labels import check_row_order, checked_counts, checked_weights, learn_labels, per_copy
from boxopt.requirements import (
    LinearTerms,
    Requirements,
    boxes_to_keep,
    check_false_alarms,
    feature_positions,
)
from boxopt.runtime.migrations import Migrated
from boxopt.score import Counts, Score
from boxopt.tables.encoding import derived_matrix, learn_features, usable_amounts

ConditionTypes = Literal["basic", "all"]

_AUTO_CONDITION_COST = 0.25
# Losses are taken as equal if they are closer than this share of a typical miss, and of the cheapest error.
_TOLERANCE = 1e-6
_TOLERANCE_PER_CHEAPEST = 1e-3
_FLOAT_ERROR = 1e-13
# A row of weight 0 would drop out of the search, but a positive worth nothing still uses up a budget.
_MIN_RELATIVE_AMOUNT = 1e-3


class Problem(Migrated):
    """A table with labels, and the loss and requirements by which a model of it is judged.

    With negative weight c, and counts that are sums of row weights::

        loss      = FN + c·FP + box_cost·boxes + condition_cost·conditions
        objective = P + c·N − loss

    Parameters
    ----------
    X : DataFrame or array of shape (n_rows, n_features)
        Numbers, dates, text and missing values. A float64 array is not copied, so leave it unchanged.
    y : array of shape (n_rows,)
        Two labels of any type, or more if `positive` names some of them.
    negative_weight : float or "balanced"
        c, the cost of a false alarm, where a miss costs 1. "balanced" is P / N.
    box_cost : float
        The cost of each box.
    condition_cost : float or "auto"
        The cost of each condition. "auto" is 0.25·√P, or with weights 0.25·√(Σw²) over the positives.
    sample_weight : array of shape (n_rows,), optional
        How much rows matter beside each other. Scaling all of them changes nothing that boxopt chooses
        itself, but costs and counts that you give as numbers are in their units.
    counts : array of shape (n_rows,), optional
        How many equal rows each row stands for. A count of 2 is the same as the row twice.
    positive : label or list of labels, optional
        What boxes look for. By default 1 among 0/1 or −1/1, True among booleans, else the rarer.
    min_recall, min_precision, max_false_alarms, max_conditions : optional
        Requirements on the whole model, measured on these rows.
    max_flagged : float, int or str, optional
        An alert budget: a share of the rows' weight, as 0.05 or "5%", or a whole count.
    amount : array of shape (n_rows,) or feature name, optional
        What each positive is worth, such as a loan. A miss then costs its amount over the positives' mean,
        and recall is the share of the amount caught. `max_flagged` still counts rows.
    ignore : feature names
        Features that no rule may use. They stay in `X`, for constraints and reports.
    keep : Boxes, optional
        Rules that stay as they are, matched to the columns by name. The search adds boxes after them. They
        count in the loss, in the requirements and in the number of boxes.
    only_above, only_below : feature names
        Features that rules may use only as ``x ≥ t``, or only as ``x ≤ t``.
    condition_types : "basic" or "all"
        "basic" has thresholds on numbers and dates, sets of levels, and ``is not missing``. "all" adds
        ``is missing``, ``or missing``, ``is not``, and thresholds on the levels of an ordered `Categorical`.
    derive : dict, optional
        More features, as ``{"power": "torque * speed"}``. Each is SQL arithmetic on numbers, earlier derived
        columns and differences of dates, in days. The model keeps them, so new rows need only `X`'s columns.

    Attributes
    ----------
    X : float64 array of shape (n_rows, n_features)
        Dates are microseconds since 1970, levels are positions in ``features[j].levels``, missing is NaN.
    y : bool array of shape (n_rows,)
        True for the positives.
    weights : float64 array of shape (n_rows,)
        The row weights times the `counts`, and for the positives times any relative `amounts`.
    features : tuple
        The `name`, `kind` ("number", "date" or "category") and `levels` of each column.
    total_positive, total_negative : float
        P and N, the total weights of the two classes.

    Examples
    --------
    >>> from boxopt import Interval, Problem
    >>> problem = Problem([[1], [2], [3], [4], [5], [6]], [0, 0, 0, 1, 0, 1], condition_cost=0.25)
    >>> problem.negative_weight
    0.5
    >>> score = problem.score(problem.make_boxes([[Interval(0, lower=4)]]))
    >>> score.false_negatives, score.false_positives, score.loss
    (0.0, 1.0, 0.75)
    """

    _is_plain = False
    """Set for a formulation that knows only intervals on numbers and sets of levels."""

    def __init__(
        self,
        X: Any,
        y: Any,
        negative_weight: float | Literal["balanced"] = "balanced",
        box_cost: float = 0,
        condition_cost: float | Literal["auto"] = 0,
        *,
        sample_weight: Any = None,
        counts: Any = None,
        positive: Level | Sequence[Level] | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        max_false_alarms: float | None = None,
        max_conditions: int | None = None,
        only_above: Name | Iterable[Name] = (),
        only_below: Name | Iterable[Name] = (),
        condition_types: ConditionTypes = "basic",
        max_flagged: float | str | None = None,
        ignore: Name | Iterable[Name] = (),
        amount: Any = None,
        keep: Boxes | None = None,
        derive: Mapping[str, str] | None = None,
    ) -> None:
        if not (isinstance(condition_types, str) and condition_types in get_args(ConditionTypes)):
            raise InputError(f'the condition types must be "basic" or "all", not {condition_types!r}')
        check_row_order(X, y=y, sample_weight=sample_weight, counts=counts, amount=amount)
        self.condition_types = condition_types
        derive = all_definitions(derive, keep)
        raw, matrix = learn_features(X, keep_order=condition_types == "all", labels=y)
        self.features = with_derived(raw, derive)
        matrix = derived_matrix(self.features, matrix)
        self.counts = checked_counts(counts, len(matrix))
        weights = checked_weights(sample_weight, len(matrix)) * self.counts
        self.labels, is_positive = learn_labels(y, weights, positive)
        kept = self.make_boxes() if keep is None else boxes_to_keep(keep, self.features, self.labels)
        self.features, self._kept_cautions = kept.features, () if keep is None else keep.cautions
        self.requirements = Requirements(
            min_recall,
            min_precision,
            max_false_alarms,
            max_conditions,
            feature_positions("only_above", only_above, self.features),
            feature_positions("only_below", only_below, self.features),
            max_flagged,  # type: ignore[arg-type]
            feature_positions("ignore", ignore, self.features),
            kept.boxes,
        )
        self.amounts: Floats | None = None
        if amount is not None:
            if min_precision is not None:
                raise InputError(
                    "min_precision counts cases, so it cannot go with an amount; use max_flagged"
                )
            self._set_amounts(amount, matrix, is_positive, weights)
        self._set_rows(matrix, is_positive, weights)
        self._set_costs(negative_weight, box_cost, condition_cost)
        check_false_alarms(max_false_alarms, weights[~is_positive])

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.X.shape[0]

    @property
    def n_features(self) -> int:
        """The number of features."""
        return self.X.shape[1]

    @property
    def keep(self) -> Boxes:
        """The rules that every model must begin with. By default there are none."""
        return self.make_boxes(self.requirements.keep)

    @property
    def perfect_objective(self) -> float:
        """P + c·N, the objective at a loss of 0. A model's objective and loss always sum to this."""
        return self.total_positive + self.negative_weight * self.total_negative

    @property
    def tolerance(self) -> float:
        """The tolerance of a proof: `optimal` means that no model's loss is lower by more than this."""
        usual = _TOLERANCE * float(self.weights[self.y & (self.weights > 0)].mean())
        return min(usual, max(self._negligible_loss(), _FLOAT_ERROR * self.perfect_objective))

    def score(self, boxes: Boxes) -> Score:
        """Score a model over this problem's features. Every training figure comes from here."""
        counts = Counts.tally(flagged_rows(self, boxes), self.y, self.weights)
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
        """Count each box's hits and errors as if it were the only box."""
        return [Counts.tally(inside, self.y, self.weights) for inside in self.contains(boxes)]

    def broken_requirements(self, boxes: Boxes) -> list[str]:
        """Name the requirements that a model does not meet, such as "min_recall" or "condition_types"."""
        return broken_by(self, boxes, self._limits())

    def contains(self, boxes: Boxes) -> Flags:
        """`Boxes.contains` for these rows. A model made for other features raises `InputError`."""
        return box_membership(over_features(boxes, self.features), self.n_rows, self.X.T)

    def make_boxes(self, boxes: Iterable[Iterable[Condition]] = ()) -> Boxes:
        """Make a model over this problem's features and labels, from each box's conditions."""
        return Boxes(self.features, tuple(tuple(box) for box in boxes), self.labels)

    def boxes_from_bounds(self, lower: Any, upper: Any) -> Boxes:
        """Make a model from faces as `Boxes.bounds` gives them."""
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
        """Restrict the problem to some rows, given as positions, flags or a slice, perhaps with new weights.

        "balanced" and "auto" are computed again from those rows.
        """
        counts, weights = self.counts[rows], row_weights(self)[rows]
        if sample_weight is not None:
            weights = checked_weights(sample_weight, len(counts)) * counts
        return on_rows(self, rows, weights, counts)

    def with_negative_weight(self, negative_weight: float | Literal["balanced"]) -> Problem:
        """Copy the problem with another negative weight. The data is shared."""
        return with_costs(self, negative_weight, *self._prices_as_given[1:])

    def with_condition_cost(self, condition_cost: float | Literal["auto"]) -> Problem:
        """Copy the problem with another condition cost. The data is shared."""
        return with_costs(self, *self._prices_as_given[:2], condition_cost)

    def __repr__(self) -> str:
        return (
            f"Problem({self.n_rows} rows, {self.n_features} features, {self.total_positive:g} positives, "
            f"negative_weight={self.negative_weight:g}, box_cost={self.box_cost:g}, "
            f"condition_cost={self.condition_cost:g})"
        )

    def _limits(self) -> dict[str, LinearTerms]:
        """The requirements as linear terms, which is how the scorer, the searches and the MILPs read them."""
        return self.requirements.limits(self.y, self.weights, row_weights(self))

    def _negligible_loss(self) -> float:
        """A loss far below that of any one error, box or condition."""
        errors = self.weights * np.where(self.y, 1.0, self.negative_weight)
        costs = np.append(errors, [self.box_cost, self.condition_cost])
        return _TOLERANCE_PER_CHEAPEST * float(costs[costs > 0].min())

    def _set_amounts(self, amount: Any, matrix: Floats, is_positive: Flags, weights: Floats) -> None:
        if isinstance(amount, str | int):
            at = position_of(amount, [feature.name for feature in self.features], purpose="the amount")
            if self.features[at].kind != "number":
                raise InputError(f"the amount must be a number, but {amount!r} is a {self.features[at].kind}")
            amount = matrix[:, at]
        self.amounts = usable_amounts(amount, is_positive)
        self._mean_amount = mean = float(np.average(self.amounts[is_positive], weights=weights[is_positive]))
        if not 0 < mean < np.inf:
            raise InputError(f"the positives' mean amount is {mean:g}, so they cannot be weighed by it")

    def _set_rows(self, matrix: Floats, is_positive: Flags, weights: Floats) -> None:
        if self.amounts is not None:
            self._row_weights = weights
            # The factors average 1, so the costs keep their meaning in any currency.
            factors = np.maximum(self.amounts / self._mean_amount, _MIN_RELATIVE_AMOUNT)
            weights = weights * np.where(is_positive, factors, 1.0)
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
            # The standard deviation of the positives' weight. hypot cannot overflow, as squares can.
            spread = row_weights(self)[self.y] / np.sqrt(np.where(self.counts > 0, self.counts, 1)[self.y])
            condition_cost = _AUTO_CONDITION_COST * math.hypot(*spread.tolist())
        self.negative_weight = checked_number(
            'the negative weight, if not "balanced",', negative_weight, positive=True
        )
        self.box_cost = checked_number("the box cost", box_cost)
        self.condition_cost = checked_number('the condition cost, if not "auto",', condition_cost)


def allowed_forms(problem: Problem, position: int, condition_types: str | None = None) -> Forms:
    """The conditions that the problem allows on a feature."""
    feature, required = problem.features[position], problem.requirements
    has_all, is_category = (condition_types or problem.condition_types) == "all", feature.kind == "category"
    above, below = position not in required.only_below, position not in required.only_above
    has_order = not is_category or (feature.ordered and has_all)
    return Forms(
        lower=has_order and above,
        upper=has_order and below,
        equals=has_all and above and below,
        levels=is_category and above and below,
        exclusions=has_all and is_category and above and below,
        missing=has_all and (above or below),
        not_missing=(above or below) and not (is_category and problem._is_plain),
    )


def most_conditions(problem: Problem, n_boxes: int) -> int:
    """The cap on conditions, or else as many as so many boxes can hold."""
    per_box = sum(max(2, len(feature.levels) + 1) for feature in problem.features)
    cap = problem.requirements.max_conditions
    return n_boxes * per_box if cap is None else int(cap)


def broken_by(problem: Problem, boxes: Boxes, limits: Mapping[str, LinearTerms]) -> list[str]:
    """The names of these limits that a model breaks, and of what rules out any of its conditions."""
    required, broken = problem.requirements, []
    if limits:
        model = flagged_rows(problem, boxes), boxes.n_boxes, boxes.n_conditions
        broken += [name for name, limit in limits.items() if not limit.is_met(*model)]
    boxes = over_features(boxes, problem.features)
    if not set(required.keep) <= set(boxes):
        broken.append("keep")
    for box, condition in ((each, part) for each in boxes for part in each):
        at = condition.feature
        if at in required.ignore:
            broken.append("ignore")
        elif not allowed_forms(problem, at, "all").allow(condition):
            broken += [name for name in ("only_above", "only_below") if at in getattr(required, name)]
        elif not allowed_forms(problem, at).allow(condition) and box not in required.keep:
            broken.append("condition_types")
    return list(dict.fromkeys(broken))


def check_call(function: str, problem: object, **callbacks: object) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"{function} takes a boxopt.Problem(X, y) first, not {type(problem).__name__}")
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise InputError(f"{name} must be a function, not {callback!r}")


def flagged_rows(problem: Problem, boxes: Boxes) -> Flags:
    return np.logical_or.reduce(problem.contains(boxes))


def with_costs(
    problem: Problem, negative_weight: Any, box_cost: Any, condition_cost: Any, **requirements: Any
) -> Problem:
    """Copy the problem with other costs and requirements. The data is shared."""
    other = copy.copy(problem)
    other._set_costs(negative_weight, box_cost, condition_cost)
    other.requirements = replace(problem.requirements, **requirements)
    return other


def with_requirements(problem: Problem, **requirements: Any) -> Problem:
    """Copy the problem with other requirements. The data is shared."""
    return with_costs(problem, *problem._prices_as_given, **requirements)


def on_rows(problem: Problem, rows: Any, weights: Floats, counts: Floats) -> Problem:
    """The problem on some rows, whose new weights include their new counts."""
    part = copy.copy(problem)
    part.counts, part.amounts = counts, None if problem.amounts is None else problem.amounts[rows]
    part._set_rows(np.asfortranarray(problem.X[rows]), problem.y[rows], weights)
    part._set_costs(*problem._prices_as_given)
    return part


def with_basic_conditions(problem: Problem) -> Problem:
    """Copy the problem for a method that knows no other kinds of condition. The data is shared."""
    other = copy.copy(problem)
    other.condition_types, other._is_plain = "basic", True
    return other


def row_weights(problem: Problem, weights: Floats | None = None) -> Floats:
    """The problem's weights, or a share of each, without the amounts: what each row counts as in a budget."""
    if problem.amounts is None:
        return problem.weights if weights is None else weights
    if weights is None:
        return problem._row_weights
    return problem._row_weights * (weights / np.where(problem.weights > 0, problem.weights, 1))


def unit_weights(problem: Problem) -> Floats:
    """Each row's weight without its count or its amount."""
    return per_copy(row_weights(problem), problem.counts)


def row_counts(problem: Problem, boxes: Boxes) -> Counts:
    """The counts without any amounts."""
    return Counts.tally(flagged_rows(problem, boxes), problem.y, row_weights(problem))


def is_weighted(problem: Problem) -> bool:
    return bool((problem.weights != problem.counts).any())


def has_requirements(problem: Problem) -> bool:
    return problem.requirements != Requirements()
