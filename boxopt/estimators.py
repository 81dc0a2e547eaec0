"""The scikit-learn classifiers. Each builds a `Problem` from its parameters, and hands it to a search.

They are dataclasses, since scikit-learn reads the parameters from the signature of each class's `__init__`.
"""

from __future__ import annotations

import inspect
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from boxopt.boxes import Boxes, first_box
from boxopt.errors import BoxoptError, InputError, InputWarning, checked_count, is_auto
from boxopt.features import Floats, Level, Name, doubt_warnings, plain
from boxopt.labels import checked_weights, list_labels, row_weight
from boxopt.problem import ConditionTypes, Problem, with_training_figures
from boxopt.result import Status
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.migrations import Migrated
from boxopt.search.fast_boxes import fit_fast_boxes
from boxopt.tables.frames import as_frame, has_named_rows, unmasked

if TYPE_CHECKING:
    from boxopt.formulations import Formulation
    from boxopt.solvers import Solver


# Added to the weight of each class in a box, so that a small pure box gets no probability of 1.
_SMOOTHING = 0.5
_MIN_LOG_ODDS = 1e-6
# Where 0 and 1 are about as common, 1 stays the positive label, as users of those two expect.
_MAX_SHARE_OF_ONES = 0.6
# On a table this small, choosing the number of boxes takes a fraction of a second.
_SMALL_TABLE_CELLS = 1000


class _CellTypeError(InputError, TypeError):
    """scikit-learn's callers expect a TypeError here."""


@dataclass(eq=False, repr=False)
class BoxesClassifier(ClassifierMixin, BaseEstimator, Migrated, metaclass=ABCMeta):
    """The parameters, input checks and predictions that the classifiers share."""

    n_boxes: int | Literal["auto"] = "auto"
    _: KW_ONLY
    negative_weight: float | Literal["balanced"] = "balanced"
    box_cost: float = 0
    condition_cost: float | Literal["auto"] = 0
    only_above: Name | Iterable[Name] | None = None
    only_below: Name | Iterable[Name] | None = None
    condition_types: ConditionTypes = "basic"
    positive: Level | None = None
    random_state: int | np.random.RandomState | None = 0

    @abstractmethod
    def _find_boxes(self, problem: Problem, seed: int) -> Boxes: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the boxes.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            Numbers, dates, text and missing values.
        y : array of shape (n_rows,)
            Two labels of any type, or more if `positive` names one of them.
        sample_weight : array of shape (n_rows,), optional
            A weight of 2 is the same as the row twice.

        Returns
        -------
        self

        Raises
        ------
        InputError
            The data or a parameter is not usable.
        """
        X = self._checked_table(X)
        y, values, labels = self._checked_labels(y)
        accepted = inspect.signature(Problem).parameters
        parameters = self.get_params(deep=False).items()
        settings = {name: value for name, value in parameters if name in accepted and value is not None}
        may_be_codes = isinstance(y, np.ndarray) and labels.dtype.kind == "i" and labels.tolist() == [0, 1]
        if may_be_codes and self.positive not in (0, 1):
            settings["positive"] = self._rarer_code(values, sample_weight)
        problem = Problem(X, y, sample_weight=sample_weight, **settings)
        self.boxes_ = self._find_boxes(problem, self._seed())
        for warning in doubt_warnings(problem.features, self.boxes_.used_features):
            warnings.warn(warning, InputWarning, stacklevel=2)

        self._is_one_against_rest = len(labels) > 2
        if self._is_one_against_rest:
            labels = problem.labels.of(np.array([False, True]))
        self.classes_ = labels
        self._log_odds = _log_odds(problem, self.boxes_)
        if not self._is_one_against_rest and labels[0] == values[problem.y.argmax()]:
            self._log_odds *= -1
        self.n_features_in_ = problem.n_features
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def apply(self, X: Any) -> NDArray[np.intp]:
        """Find the first box that holds each row.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            A DataFrame's columns are matched by name, and an array's by position.

        Returns
        -------
        int array of shape (n_rows,)
            The number of the box, counted from 1, or 0 where no box holds the row.
        """
        check_is_fitted(self, "boxes_")
        X = self._checked_table(X)
        if not hasattr(X, "columns") and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return self.boxes_.apply(X)

    def decision_function(self, X: Any) -> Floats:
        """Compute the log-odds of ``classes_[1]``.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            A DataFrame's columns are matched by name, and an array's by position.

        Returns
        -------
        array of shape (n_rows,)
            Above 0 exactly where ``classes_[1]`` is predicted.
        """
        box = self.apply(X)
        return self._log_odds[box]

    def predict_proba(self, X: Any) -> Floats:
        """Estimate each class's share among the training rows that `apply` sends to the same box.

        Negatives count with the negative weight, so this is a probability only when that is 1. Shares are
        smoothed, and kept on the side of 0.5 that agrees with `predict`.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            A DataFrame's columns are matched by name, and an array's by position.

        Returns
        -------
        array of shape (n_rows, 2)
            The columns are in the order of `classes_`.
        """
        log_odds = self.decision_function(X)
        return expit(np.column_stack([-log_odds, log_odds]))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the label of each row.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            A DataFrame's columns are matched by name, and an array's by position.

        Returns
        -------
        array of shape (n_rows,)
            Labels from `classes_`.
        """
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy. With one label against the rest, all the others count as one class.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            A DataFrame's columns are matched by name, and an array's by position.
        y : array of shape (n_rows,)
            The true labels.
        sample_weight : array of shape (n_rows,), optional
            Row weights.

        Returns
        -------
        float
            The weighted share of rows that are predicted correctly.
        """
        predicted = self.predict(X)
        truth = column_or_1d(np.asarray(y, dtype=object if isinstance(y, list | tuple) else None))
        if len(truth) != len(predicted):
            raise InputError(f"X has {len(predicted)} rows, but y has {len(truth)} labels")
        if self._is_one_against_rest:
            truth, predicted = truth == self.positive, predicted == self.classes_[1]
        return float(np.average(truth == predicted, weights=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags

    def _checked_table(self, X: Any) -> Any:
        if has_named_rows(X):
            return as_frame(X)
        if hasattr(X, "columns"):
            # The columns of an Arrow table are its data, not their names.
            return as_frame(X) if hasattr(type(X), "column_names") else X
        table = check_array(unmasked(X), dtype=None, ensure_all_finite=False, estimator=self, input_name="X")
        if table.dtype.kind == "U":
            # NumPy turns a list that mixes text and numbers into text, NaN included.
            return np.asarray(X, dtype=object)
        if table.dtype.kind == "O":
            for kind in {dict, list, set} & set(map(type, table.flat)):
                raise _CellTypeError(
                    f"each cell of the X argument must be a string, a number or a date, not a {kind.__name__}"
                )
        return table

    def _checked_labels(self, y: Any) -> tuple[Any, NDArray[Any], NDArray[Any]]:
        """Return `y` with one dimension, the same as an array, and its sorted distinct labels."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
            y = y.iloc[:, 0]
        values = np.asarray(y)
        if values.ndim != 1:
            y = values = column_or_1d(values, warn=True)
        if values.dtype.kind == "U" and not all(isinstance(label, str) for label in y):
            values = np.asarray(y, dtype=object)
        labels = pd.unique(values[~pd.isna(values)]).astype(values.dtype)
        if len(labels) > 2 and self.positive is None:
            if labels.dtype.kind == "f" and np.any(labels != labels.round()):
                raise InputError("Unknown label type: y is continuous, but a classifier needs two labels")
            raise InputError(
                f"Only binary classification is supported. y has {len(labels)} labels "
                f"({list_labels([plain(label) for label in labels])}); name one as `positive`, against "
                "the rest, or use OneVsRestClassifier"
            )
        try:
            return y, values, np.sort(labels)
        except TypeError:
            return y, values, labels[np.argsort(labels.astype(str))]

    def _rarer_code(self, codes: NDArray[Any], sample_weight: Any) -> int:
        """Meta-estimators recode any two labels as an array of 0 and 1, so 1 need not be the event."""
        weights = checked_weights(sample_weight, len(codes))
        max_share = _MAX_SHARE_OF_ONES if self.positive is None else 0.5
        code = int(weights[codes == 1].sum() <= max_share * weights.sum())
        if self.positive is not None:
            warnings.warn(
                f"positive={self.positive!r} is not among the labels, which are 0 and 1, as a meta-estimator "
                f"recodes them; the boxes look for the rarer, {code}",
                InputWarning,
                stacklevel=3,
            )
        return code

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return checked_count("random_state", self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))


def _log_odds(problem: Problem, boxes: Boxes) -> Floats:
    """The positive label's log-odds outside every box, then in each box but outside the earlier ones."""
    region = first_box(problem.contains(boxes))
    negatives, positives = np.bincount(
        region + problem.y * (boxes.n_boxes + 1), problem.weights, minlength=2 * (boxes.n_boxes + 1)
    ).reshape(2, -1)
    smoothing = _SMOOTHING * row_weight(problem.weights)
    log_odds = np.log(positives + smoothing) - np.log(problem.negative_weight * negatives + smoothing)
    return np.concatenate([log_odds[:1].clip(max=-_MIN_LOG_ODDS), log_odds[1:].clip(min=_MIN_LOG_ODDS)])


@dataclass(eq=False, repr=False, kw_only=True)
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

    beta: float | Literal["auto"] = "auto"
    expand: bool | Literal["auto"] = "auto"

    def _find_boxes(self, problem: Problem, seed: int) -> Boxes:
        fit = fit_fast_boxes(problem, self.n_boxes, beta=self.beta, expand=self.expand, seed=seed)
        self.n_clusters_, self.beta_, self.expand_ = fit.n_boxes, fit.beta, fit.expand
        return with_training_figures(problem, fit.boxes)


@dataclass(eq=False, repr=False, kw_only=True)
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

    min_recall: float | None = None
    min_precision: float | None = None
    max_false_alarms: float | None = None
    max_conditions: int | None = None
    max_flagged: float | str | None = None
    keep: Boxes | None = None
    ignore: Name | Iterable[Name] | None = None
    amount: Name | None = None
    formulation: str | Formulation = "auto"
    solver: str | Solver = "auto"
    start: Literal["polished", "fast", "none"] = "polished"
    time_limit: float | Literal["auto"] | None = 60
    gap: float = 0
    threads: int | None = None
    options: Mapping[str, Any] | None = None
    digits: int | None = None

    def _find_boxes(self, problem: Problem, seed: int) -> Boxes:
        # Imported here so that FastBoxesClassifier loads neither Pyomo nor Numba.
        from boxopt.solving.api import solve
        from boxopt.solving.starting import choose_n_boxes

        n_boxes = self.n_boxes
        if is_auto(n_boxes) and problem.X.size <= _SMALL_TABLE_CELLS:
            # Under a short time limit, the choice would depend on how many sizes there was time to try.
            n_boxes = choose_n_boxes(problem, seed, Deadline.after(None))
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
        if result.status is Status.INFEASIBLE:
            advice = "relax one, or allow more boxes"
            raise BoxoptError(f"no model with n_boxes={result.max_boxes} meets the requirements; {advice}")
        if result.boxes is None:
            advice = " ".join(["raise time_limit or relax a requirement.", *result.notes])
            raise BoxoptError(f"no model was found, though one may exist; {advice}")
        self.result_ = result
        return result.boxes


@dataclass(eq=False, repr=False)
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

    n_boxes: int | Literal["auto"] = defaults.MAX_BOXES
    _: KW_ONLY
    condition_cost: float | Literal["auto"] = defaults.CONDITION_COST
    condition_types: ConditionTypes = defaults.CONDITION_TYPES
    time_limit: float | Literal["auto"] | None = "auto"
