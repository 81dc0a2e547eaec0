"""Fast Boxes, Exact Boxes and sparse rules as scikit-learn classifiers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from boxopt.boxes import Boxes
from boxopt.errors import BoxoptError, is_auto
from boxopt.features import Level, Name
from boxopt.heuristics.fast_boxes import fit_fast_boxes
from boxopt.problem import ConditionTypes, Problem
from boxopt.result import Result, Status
from boxopt.runtime import defaults
from boxopt.sampling.figures import with_training_figures
from boxopt.scikit.classifier import BoxesClassifier

if TYPE_CHECKING:
    from boxopt.formulations import Formulation

# On a table this small, choosing the number of boxes takes a fraction of a second.
_SMALL_TABLE_CELLS = 1000


class FastBoxesClassifier(BoxesClassifier):
    """Fast Boxes: cluster the positives, then place each box's faces in closed form. It proves nothing.

    Parameters
    ----------
    n_boxes : int or "auto"
        The number of clusters, and so the maximum number of boxes. "auto" cross-validates 1 to 5.
    negative_weight : float or "balanced"
        The cost of a false alarm, where a miss costs 1. "balanced" is P / N.
    beta : float or "auto"
        The reward for moving a face outward, in units of row weight. A negative value keeps boxes tight.
    expand : bool or "auto"
        Whether each face encloses its whole cluster and then moves out to the next negative.
    box_cost : float
        The cost of each box. A box is dropped if it saves less than this and the cost of its conditions.
    condition_cost : float or "auto"
        The cost of each condition. "auto" is 0.25·√P.
    only_above, only_below : feature names, optional
        Features that rules may use only as ``x ≥ t``, or only as ``x ≤ t``.
    condition_types : "basic" or "all"
        As in `Problem`.
    positive : label, optional
        The label that boxes look for. By default 1 among 0/1 or −1/1, True among booleans, else the rarer.
        Meta-estimators recode labels as a NumPy array of 0 and 1, so there it is 0 if over 60% are 1.
    random_state : int, RandomState or None
        Seeds every random choice.

    Attributes
    ----------
    boxes_ : Boxes
        The model.
    n_clusters_, beta_, expand_ : int, float, bool
        The values used for `n_boxes`, `beta` and `expand`.
    classes_ : array of shape (2,)
        The two labels.
    n_features_in_ : int
        The number of training columns.
    feature_names_in_ : array of shape (n_features,)
        Their names. Set only after fitting on a DataFrame whose column names are all text.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import FastBoxesClassifier
    >>> X = pd.DataFrame({"heat": [60, 65, 70, 75, 90, 95], "shift": ["day", "night"] * 3})
    >>> model = FastBoxesClassifier(n_boxes=1).fit(X, [0, 0, 0, 0, 1, 1])
    >>> print(model.boxes_)
    Box 1: heat ≥ 77
    >>> model.predict(X).tolist()
    [0, 0, 0, 0, 1, 1]
    """

    def __init__(
        self,
        n_boxes: int | Literal["auto"] = "auto",
        *,
        negative_weight: float | Literal["balanced"] = "balanced",
        beta: float | Literal["auto"] = "auto",
        expand: bool | Literal["auto"] = "auto",
        box_cost: float = 0,
        condition_cost: float | Literal["auto"] = 0,
        only_above: Name | Iterable[Name] | None = None,
        only_below: Name | Iterable[Name] | None = None,
        condition_types: ConditionTypes = "basic",
        positive: Level | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_boxes = n_boxes
        self.negative_weight = negative_weight
        self.beta = beta
        self.expand = expand
        self.box_cost = box_cost
        self.condition_cost = condition_cost
        self.only_above = only_above
        self.only_below = only_below
        self.condition_types = condition_types
        self.positive = positive
        self.random_state = random_state

    def _find_boxes(self, problem: Problem, seed: int) -> Boxes:
        fit = fit_fast_boxes(problem, self.n_boxes, beta=self.beta, expand=self.expand, seed=seed)
        self.n_clusters_, self.beta_, self.expand_ = fit.n_boxes, fit.beta, fit.expand
        return with_training_figures(problem, fit.boxes)


class ExactBoxesClassifier(BoxesClassifier):
    """Exact Boxes: the boxes with the lowest training loss, and a proof or a gap in `result_`.

    Parameters
    ----------
    n_boxes : int or "auto"
        The maximum number of boxes. With "auto", Fast Boxes chooses.
    negative_weight, box_cost, condition_cost, condition_types
        As in `Problem`.
    positive : label, optional
        As in `FastBoxesClassifier`.
    min_recall, min_precision, max_false_alarms, max_conditions, only_above, only_below : optional
        Requirements, as in `Problem`. `fit` raises `BoxoptError` if it finds no model that meets them.
    max_flagged, keep, ignore : optional
        An alert budget, rules to keep as they are, and features that no rule may use, as in `Problem`.
    amount : feature name, optional
        The column of `X` that says what each positive is worth.
    formulation, solver, time_limit, gap, threads, options, digits
        As in `solve`. At the time limit the best model so far is kept.
    start : "polished", "fast" or "none"
        The `warm_start` of `solve`. In scikit-learn that name means continuing from an earlier fit.
    random_state : int, RandomState or None
        Seeds every random choice.

    Attributes
    ----------
    boxes_ : Boxes
        The model.
    result_ : Result
        The status, bound, gap and notes.
    classes_ : array of shape (2,)
        The two labels.
    n_features_in_ : int
        The number of training columns.
    feature_names_in_ : array of shape (n_features,)
        Their names. Set only after fitting on a DataFrame whose column names are all text.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import ExactBoxesClassifier
    >>> X = pd.DataFrame({"heat": [60, 65, 70, 75, 90, 95], "shift": ["day", "night"] * 3})
    >>> model = ExactBoxesClassifier(n_boxes=1).fit(X, [0, 0, 0, 0, 1, 1])
    >>> print(model.boxes_)
    Box 1: heat ≥ 80
    >>> print(model.result_.status)
    optimal
    """

    # The defaults for pickles from before these parameters.
    digits: int | None = None
    max_flagged: float | str | None = None
    keep: Boxes | None = None
    ignore: Name | Iterable[Name] | None = None
    amount: Name | None = None

    def __init__(
        self,
        n_boxes: int | Literal["auto"] = "auto",
        *,
        negative_weight: float | Literal["balanced"] = "balanced",
        box_cost: float = 0,
        condition_cost: float | Literal["auto"] = 0,
        min_recall: float | None = None,
        min_precision: float | None = None,
        max_false_alarms: float | None = None,
        max_conditions: int | None = None,
        max_flagged: float | str | None = None,
        keep: Boxes | None = None,
        ignore: Name | Iterable[Name] | None = None,
        amount: Name | None = None,
        only_above: Name | Iterable[Name] | None = None,
        only_below: Name | Iterable[Name] | None = None,
        condition_types: ConditionTypes = "basic",
        positive: Level | None = None,
        formulation: str | Formulation = "auto",
        solver: str = "auto",
        start: Literal["polished", "fast", "none"] = "polished",
        time_limit: float | Literal["auto"] | None = 60,
        gap: float = 0,
        threads: int | None = None,
        options: Mapping[str, Any] | None = None,
        digits: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_boxes = n_boxes
        self.negative_weight = negative_weight
        self.box_cost = box_cost
        self.condition_cost = condition_cost
        self.min_recall = min_recall
        self.min_precision = min_precision
        self.max_false_alarms = max_false_alarms
        self.max_conditions = max_conditions
        self.max_flagged = max_flagged
        self.keep = keep
        self.ignore = ignore
        self.amount = amount
        self.only_above = only_above
        self.only_below = only_below
        self.condition_types = condition_types
        self.positive = positive
        self.formulation = formulation
        self.solver = solver
        self.start = start
        self.time_limit = time_limit
        self.gap = gap
        self.threads = threads
        self.options = options
        self.digits = digits
        self.random_state = random_state

    def _find_boxes(self, problem: Problem, seed: int) -> Boxes:
        # Imported here so that FastBoxesClassifier loads neither Pyomo nor Numba.
        from boxopt.exact import solve

        n_boxes = self.n_boxes
        if is_auto(n_boxes) and problem.X.size <= _SMALL_TABLE_CELLS:
            # Under a short time limit, the choice would depend on how many sizes there was time to try.
            n_boxes = fit_fast_boxes(problem, seed=seed).n_boxes
        result = solve(
            problem,
            n_boxes,
            self.formulation,
            self.solver,
            self.time_limit,
            warm_start=self.start,
            gap=self.gap,
            threads=self.threads,
            seed=seed,
            options=self.options,
            digits=self.digits,
        )
        boxes = _boxes_or_raise(result)
        self.result_ = result
        return boxes


class SparseBoxesClassifier(ExactBoxesClassifier):
    """A few short rules, as `boxopt fit` finds them: Exact Boxes with a cost on each condition.

    The parameters and attributes are those of `ExactBoxesClassifier`. Four defaults differ.

    Parameters
    ----------
    n_boxes : int or "auto", default 5
        The maximum number of boxes. The costs decide how many of them are used.
    condition_cost : float or "auto", default "auto"
        "auto" is 0.25·√P, so a condition has to save more than chance would.
    condition_types : "basic" or "all", default "all"
        "all" adds ``is missing``, ``or missing``, ``is not`` and thresholds on ordered levels.
    time_limit : float, "auto" or None, default "auto"
        Seconds for the whole fit, or None for no limit. "auto" stops when more time would buy little.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import SparseBoxesClassifier
    >>> X = pd.DataFrame({"heat": [60, 65, 70, 75, 90, 95], "shift": ["day", "night"] * 3})
    >>> model = SparseBoxesClassifier().fit(X, [0, 0, 0, 0, 1, 1])
    >>> model.boxes_.rules()
    ['heat ≥ 80']
    """

    def __init__(
        self,
        n_boxes: int | Literal["auto"] = defaults.MAX_BOXES,
        *,
        negative_weight: float | Literal["balanced"] = "balanced",
        box_cost: float = 0,
        condition_cost: float | Literal["auto"] = defaults.CONDITION_COST,
        min_recall: float | None = None,
        min_precision: float | None = None,
        max_false_alarms: float | None = None,
        max_conditions: int | None = None,
        max_flagged: float | str | None = None,
        keep: Boxes | None = None,
        ignore: Name | Iterable[Name] | None = None,
        amount: Name | None = None,
        only_above: Name | Iterable[Name] | None = None,
        only_below: Name | Iterable[Name] | None = None,
        condition_types: ConditionTypes = defaults.CONDITION_TYPES,
        positive: Level | None = None,
        formulation: str | Formulation = "auto",
        solver: str = "auto",
        start: Literal["polished", "fast", "none"] = "polished",
        time_limit: float | Literal["auto"] | None = "auto",
        gap: float = 0,
        threads: int | None = None,
        options: Mapping[str, Any] | None = None,
        digits: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        super().__init__(
            n_boxes=n_boxes,
            negative_weight=negative_weight,
            box_cost=box_cost,
            condition_cost=condition_cost,
            min_recall=min_recall,
            min_precision=min_precision,
            max_false_alarms=max_false_alarms,
            max_conditions=max_conditions,
            max_flagged=max_flagged,
            keep=keep,
            ignore=ignore,
            amount=amount,
            only_above=only_above,
            only_below=only_below,
            condition_types=condition_types,
            positive=positive,
            formulation=formulation,
            solver=solver,
            start=start,
            time_limit=time_limit,
            gap=gap,
            threads=threads,
            options=options,
            digits=digits,
            random_state=random_state,
        )


def _boxes_or_raise(result: Result) -> Boxes:
    if result.boxes is not None:
        return result.boxes
    if result.status is Status.INFEASIBLE:
        raise BoxoptError(
            f"no model with n_boxes={result.max_boxes} meets the requirements; relax one, or allow more boxes"
        )
    raise BoxoptError(
        " ".join(
            [
                "no model was found, though one may exist; raise time_limit or relax a requirement.",
                *result.notes,
            ]
        )
    )
