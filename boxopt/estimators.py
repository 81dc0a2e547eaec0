"""The scikit-learn classifiers. Each builds a `Problem` from its parameters, and hands it to a search.

They are dataclasses, since scikit-learn reads the parameters from the signature of each class's `__init__`.
"""

from __future__ import annotations

import inspect
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from boxopt.boxes import Boxes, all_definitions, first_box
from boxopt.errors import (
    BoxoptError,
    InputError,
    InputWarning,
    checked_count,
    checked_digits,
    checked_number,
    checked_time_limit,
    is_auto,
)
from boxopt.expressions import raw_names, raw_positions
from boxopt.features import Flags, Floats, Level, Name, doubt_warnings, find_name, plain
from boxopt.labels import check_row_order, checked_counts, checked_weights, list_labels, named_labels
from boxopt.problem import ConditionTypes, Problem, row_weights, unit_weights, with_requirements
from boxopt.result import Result, Status
from boxopt.runtime import defaults
from boxopt.runtime.deadline import Deadline
from boxopt.runtime.migrations import Migrated
from boxopt.search.fast_boxes import fit_fast_boxes
from boxopt.solving.cautions import for_new_rows
from boxopt.tables.encoding import as_frame, dense, has_named_rows, unmasked
from boxopt.tables.screening import NOTES, as_levels, screen
from boxopt.tables.table import listed
from boxopt.validation.figures import Tally

if TYPE_CHECKING:
    from boxopt.formulations import Formulation
    from boxopt.solvers import Solver


# A box's rate is shrunk halfway to the base rate where its evidence is this much for each condition.
_LUCK_PER_CONDITION = 8
_MIN_RATE = 1e-9
_MIN_LOG_ODDS = 1e-6
# Where 0 and 1 are about as common, 1 stays the positive label, as users of those two expect.
_MAX_SHARE_OF_ONES = 0.6
# On a table this small, choosing the number of boxes takes a fraction of a second.
_SMALL_TABLE_CELLS = 1000
_NOT_WITH_TIERS = (
    "negative_weight",
    "amount",
    "smoothing",
    "formulation",
    "solver",
    "start",
    "gap",
    "options",
)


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
    derive: Mapping[str, str] | None = None
    positive: Level | Sequence[Level] | None = None
    smoothing: float | Literal["auto"] = "auto"
    random_state: int | np.random.RandomState | None = 0

    _is_clone = False

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        # Only a meta-estimator recodes the labels, and it always fits a clone.
        clone._is_clone = True
        return clone

    def _problem(self, X: Any, y: Any, **settings: Any) -> Problem:
        return Problem(X, y, **settings)

    @abstractmethod
    def _find_boxes(self, problem: Problem, seed: int) -> Boxes: ...

    def fit(self, X: Any, y: Any, sample_weight: Any = None, counts: Any = None) -> Self:
        """Learn the boxes.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            Numbers, dates, text and missing values.
        y : array of shape (n_rows,)
            Two labels of any type, or more if `positive` names some of them.
        sample_weight : array of shape (n_rows,), optional
            How much rows matter beside each other.
        counts : array of shape (n_rows,), optional
            How many equal rows each row stands for.

        Warns
        -----
        InputWarning
            For each of the model's `cautions`.
        """
        X = self._checked_table(X)
        y, values, labels = self._checked_labels(y)
        accepted = inspect.signature(Problem).parameters
        parameters = self.get_params(deep=False).items()
        settings = {name: value for name, value in parameters if name in accepted and value is not None}
        smoothing = None
        if not is_auto(self.smoothing):
            smoothing = checked_number('smoothing, if not "auto",', self.smoothing, positive=True)
        if isinstance(y, np.ndarray) and labels.dtype.kind == "i" and labels.tolist() == [0, 1]:
            weights, rows = checked_weights(sample_weight, len(y)), checked_counts(counts, len(y))
            settings["positive"] = self._positive_code(y, rows * weights, rows * (weights > 0))
        problem = self._problem(X, y, sample_weight=sample_weight, counts=counts, **settings)
        self.boxes_ = self._find_boxes(problem, self._seed())
        for warning in (*self.boxes_.cautions, *doubt_warnings(problem.features, self.boxes_.used_features)):
            warnings.warn(warning, InputWarning, stacklevel=2)

        self._is_one_against_rest = len(labels) > 2
        if self._is_one_against_rest:
            labels = problem.labels.of(np.array([False, True]))
        self.classes_ = labels
        self._ranking, rates = _ranked_rates(problem, self.boxes_, smoothing)
        *within, outside = logit(rates)
        self._log_odds = np.array([outside, *np.maximum(within, outside + _MIN_LOG_ODDS)])
        self._threshold = _threshold(self._log_odds, problem.negative_weight)
        if not self._is_one_against_rest and labels[0] == values[problem.y.argmax()]:
            self._log_odds, self._threshold = -self._log_odds, -self._threshold
        self.n_features_in_ = len(raw_names(problem.features))
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def apply(self, X: Any) -> NDArray[np.intp]:
        """Give the number of the first box that holds each row, counted from 1, or 0 where none does."""
        return first_box(self._contains(X))

    def _contains(self, X: Any) -> Flags:
        check_is_fitted(self, "boxes_")
        X = self._checked_table(X)
        if not hasattr(X, "columns") and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return self.boxes_.contains(X)

    def _log_odds_of(self, X: Any) -> Floats:
        inside = self._contains(X)
        return self._log_odds[first_box(inside[self._ranking])]

    def decision_function(self, X: Any) -> Floats:
        """Compute the log-odds of ``classes_[1]``, less those at which `predict` changes to it."""
        return self._log_odds_of(X) - self._threshold

    def predict_proba(self, X: Any) -> Floats:
        """Estimate each class's probability, from the surest box that holds the row.

        The columns are in the order of `classes_`. They do not depend on the negative weight, so a row that
        `predict` flags may be below 0.5.
        """
        log_odds = self._log_odds_of(X)
        return expit(np.column_stack([-log_odds, log_odds]))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict each row's label. A frame's columns are matched by name, and an array's by position."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy. With one label against the rest, all the others count as one class."""
        check_row_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        truth = column_or_1d(np.asarray(y, dtype=object if isinstance(y, list | tuple) else None))
        if len(truth) != len(predicted):
            raise InputError(f"X has {len(predicted)} rows, but y has {len(truth)} labels")
        if self._is_one_against_rest:
            truth = pd.Series(truth).isin(named_labels(self.positive)).to_numpy()
            predicted = predicted == self.classes_[1]
        return float(np.average(truth == predicted, weights=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _checked_table(self, X: Any) -> Any:
        if has_named_rows(X):
            return as_frame(X)
        X = dense(X) if hasattr(X, "tocsr") else X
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

    def _positive_code(self, y: NDArray[Any], *totals: Floats) -> Any:
        """Meta-estimators recode any two labels as an array of 0 and 1, so 1 need not be the event.

        A label is common only if each of the `totals` says so, since a rare one is often weighted up.
        """
        label, *others = named_labels(self.positive) or [1]
        most = _MAX_SHARE_OF_ONES if self.positive is None else 0.5
        is_common = label not in (0, 1) or all(each[y == label].sum() > most * each.sum() for each in totals)
        if self.positive is None:
            return int(not is_common)
        if self._is_clone and not others and not isinstance(label, bool) and is_common:
            raise InputError(
                f"positive={label!r} cannot be traced, as a meta-estimator may have recoded the labels as 0 "
                f"and 1; give it y == {label!r}, and pass positive=True"
            )
        return self.positive

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return checked_count("random_state", self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))


def _ranked_rates(problem: Problem, boxes: Boxes, smoothing: float | None) -> tuple[list[int], Floats]:
    """The boxes, surest first; and the rate in each but outside the surer ones, then outside them all.

    The rates never rise down the list, so a row that enters one more box cannot become less likely.
    `smoothing` is a weight of rows at the base rate. Without it, the evidence decides.
    """
    if tiers := boxes.tiers:
        given = np.array(tiers.rates)[[*tiers.of_box, 0]]
        return list(range(boxes.n_boxes)), given.clip(_MIN_RATE, 1 - _MIN_RATE)
    weights, unit, inside = row_weights(problem), unit_weights(problem), problem.contains(boxes)
    total, base = weights.sum(), float(np.average(problem.y, weights=weights))
    is_left, ranking, rates, sizes = np.ones(problem.n_rows, dtype=bool), [], [], []

    def rate_and_size(at: int) -> tuple[float, float]:
        tally = Tally.of(inside[at] & is_left, problem.y, weights, unit)
        size, evidence = sum(tally.totals[:2]), tally.evidence()
        # A rate on the rows that chose the rule is too high, and the more so the more was chosen.
        luck = _LUCK_PER_CONDITION * max(1, sum(part.n_conditions for part in boxes.boxes[at]))
        trust = evidence / (evidence + luck) if smoothing is None else size / (size + smoothing)
        return base + trust * ((tally.counts.precision or 0) - base), size

    rest = list(range(boxes.n_boxes))
    while rest:
        (rate, size), surest = max((rate_and_size(at), at) for at in rest)
        rest.remove(surest)
        ranking.append(surest)
        rates.append(rate)
        sizes.append(size)
        is_left &= ~inside[surest]
    # The other rows get what the boxes leave, so that the mean is the base rate.
    n_left = weights[is_left].sum()
    rates.append((base * total - np.dot(rates, sizes)) / n_left if n_left else base)
    shares = np.maximum(np.array([*sizes, n_left]) / total, _MIN_RATE)
    falling = isotonic_regression(rates, weights=shares, increasing=False).x
    return ranking, falling.clip(_MIN_RATE, 1 - _MIN_RATE)


def _threshold(log_odds: Floats, negative_weight: float) -> float:
    """Log-odds between those outside the boxes and those in any: if possible, where flagging breaks even."""
    outside, lowest, even = log_odds[0], log_odds[1:].min(initial=np.inf), np.log(negative_weight)
    return float(even if outside < even < lowest else min(outside + 1, (outside + lowest) / 2))


@dataclass(eq=False, repr=False, kw_only=True)
class FastBoxesClassifier(BoxesClassifier):
    """Fast Boxes: cluster the positives, then place each box's faces in closed form. It proves nothing.

    Parameters
    ----------
    n_boxes : int or "auto"
        The number of clusters, and so the maximum number of boxes. "auto" cross-validates 1 to 5.
    beta : float or "auto"
        The reward for moving a face outward, in units of row weight. A negative value keeps boxes tight.
    expand : bool or "auto"
        Whether each face encloses its whole cluster and then moves out to the next negative.
    published : bool
        Whether to run the method as published: no β is negative, and no box or condition is dropped.
    negative_weight, box_cost, condition_cost, only_above, only_below, condition_types, derive : optional
        As in `Problem`. A box is dropped if it saves less than it and its conditions cost.
    smoothing : float or "auto"
        For `predict_proba`, the weight of rows at the base rate that is added to each box. "auto" shrinks
        a box's rate by how much of it chance could explain.
    positive : label or list of labels, optional
        What boxes look for. By default 1 among 0/1 or −1/1, True among booleans, else the rarer.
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
    published: bool = False

    def _find_boxes(self, problem: Problem, seed: int) -> Boxes:
        fit = fit_fast_boxes(
            problem, self.n_boxes, beta=self.beta, expand=self.expand, published=self.published, seed=seed
        )
        self.n_clusters_, self.beta_, self.expand_ = fit.n_boxes, fit.beta, fit.expand
        return for_new_rows(problem, fit.boxes)


@dataclass(eq=False, repr=False, kw_only=True)
class ExactBoxesClassifier(BoxesClassifier):
    """Exact Boxes: the boxes with the lowest training loss, and a proof or a gap in `result_`.

    Parameters
    ----------
    n_boxes : int or "auto"
        The maximum number of boxes. With "auto", Fast Boxes chooses.
    negative_weight, box_cost, condition_cost, condition_types, derive
        As in `Problem`.
    smoothing, positive, random_state : optional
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

    Attributes
    ----------
    boxes_ : Boxes
        The model.
    result_ : Result
        The status, bound, gap and notes.
    classes_, n_features_in_, feature_names_in_
        As in `FastBoxesClassifier`.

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
        # Imported here so that FastBoxesClassifier loads neither Pyomo nor the search.
        from boxopt.solving.starting import choose_n_boxes

        n_boxes = self.n_boxes
        if is_auto(n_boxes) and problem.X.size <= _SMALL_TABLE_CELLS:
            # Under a short time limit, the choice would depend on how many sizes there was time to try.
            n_boxes = choose_n_boxes(problem, seed, Deadline.after(None))
        result = self._result(problem, n_boxes, seed)
        if result.status is Status.INFEASIBLE:
            advice = "relax one, or allow more boxes"
            raise BoxoptError(f"no model with n_boxes={result.max_boxes} meets the requirements; {advice}")
        if result.boxes is None:
            advice = " ".join(["raise time_limit or relax a requirement.", *result.notes])
            raise BoxoptError(f"no model was found, though one may exist; {advice}")
        self.result_ = result
        return result.boxes

    def _result(self, problem: Problem, n_boxes: Any, seed: int) -> Result:
        from boxopt.solving.api import solve

        limits: dict[str, Any] = {"time_limit": self.time_limit, "threads": self.threads}
        return solve(problem, n_boxes, seed=seed, digits=self.digits, **limits, **self._solver_arguments())

    def _solver_arguments(self) -> dict[str, Any]:
        names = ("formulation", "solver", "gap", "options")
        return {"warm_start": self.start, **{name: getattr(self, name) for name in names}}


@dataclass(eq=False, repr=False)
class SparseBoxesClassifier(ExactBoxesClassifier):
    """A few short rules, as `boxopt fit` finds them: Exact Boxes with a cost on each condition.

    The parameters and attributes are those of `ExactBoxesClassifier`, but for the following. And here
    `min_precision`, `min_recall` and `max_flagged` are meant for new rows: folds choose how much more the
    training rows must meet, which is ``result_.stricter``.

    Parameters
    ----------
    n_boxes : int or "auto", default 5
        The maximum number of boxes. The costs decide how many of them are used.
    condition_cost : float or "auto", default "auto"
        "auto" is 0.25·√P, so a condition has to save more than chance would.
    condition_types : "basic" or "all", default "all"
        "all" adds ``is missing``, ``or missing``, ``is not`` and thresholds on ordered levels.
    time_limit : float, "auto" or None, default "auto"
        Seconds for the search, and as many again for any folds, or None for no limit. "auto" stops when
        more time would buy little.
    screen : bool, default True
        In a frame, leave out columns that number the rows or hold free text, and take an identifier that
        repeats for levels. A column that another parameter names stays as it is.
    tiers : int, optional
        Rank the rules in at most so many tiers, the surest first, with at most `n_boxes` times as many rules
        in all. `predict_proba` is then a tier's rate on held-out rows, and `held_out_` has its interval.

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
    screen: bool = True
    tiers: int | None = None

    held_out_ = property(lambda self: self._held_out, doc="The figures on held-out rows, if folds ran.")

    def _problem(self, X: Any, y: Any, **settings: Any) -> Problem:
        if not (self.screen and hasattr(X, "columns")):
            return Problem(X, y, **settings)
        # Kept rules may name an identifier's levels, which it has only once it is screened.
        keep = settings.pop("keep", None)
        settings["derive"] = all_definitions(self.derive, keep)
        problem, roles = Problem(X, y, **settings), {}
        required, kept = problem.requirements, keep if isinstance(keep, Boxes) else problem.keep
        names = [feature.name for feature in problem.features]
        tested = (kept.features[at] for at in kept.used_features)
        named = {find_name(feature.name, names) for feature in tested if feature.kind == "number"}
        named |= required.only_above | required.only_below
        n_raw = len(raw_names(problem.features))
        operands = raw_positions(problem.features, range(n_raw, problem.n_features))
        for at, feature in enumerate(problem.features[:n_raw]):
            # Only an override of `read_table` gives such a reading.
            is_stated = feature.read_as and (
                feature.read_as.has_magnitudes or not feature.read_as.merges_spellings
            )
            if not (is_stated or at in named or feature.name == self.amount):
                role = screen(feature, problem.X[:, at], is_alone=n_raw == 1)
                # An operand must stay a number.
                roles[at] = "ID" if role == "levels" and at in operands else role
        for role, note in NOTES.items():
            if found := [names[at] for at in roles if roles[at] == role]:
                advice = "To use them as they are, pass screen=False."
                warnings.warn(f"{note.format(names=listed(found))} {advice}", InputWarning, stacklevel=3)
        if "levels" in roles.values():
            X = pd.DataFrame.copy(as_frame(X), deep=False)
            for at in (at for at in roles if roles[at] == "levels"):
                X.isetitem(at, as_levels(problem.X[:, at]))
        if "levels" in roles.values() or keep is not None:
            problem = Problem(X, y, keep=keep, **settings)
        left_out = {at for at in roles if roles[at] in ("ID", "free text")} - set(problem.keep.used_features)
        return with_requirements(problem, ignore=required.ignore | left_out) if left_out else problem

    def _result(self, problem: Problem, n_boxes: Any, seed: int) -> Result:
        from boxopt.validation.fitting import fit_for_new_rows, try_requirements
        from boxopt.validation.folds import Folds
        from boxopt.validation.tiers import checked_tiers

        is_custom = not isinstance(self.formulation, str) or defaults.is_custom(self.formulation)
        usual = SparseBoxesClassifier()
        given = {name: getattr(self, name) != getattr(usual, name) for name in _NOT_WITH_TIERS}
        folds = Folds(
            problem,
            boxes=n_boxes,
            time_limit="auto" if is_auto(self.time_limit) else checked_time_limit(self.time_limit),
            threads=self.threads,
            seed=seed,
            digits=checked_digits(self.digits),
            solver_arguments=self._solver_arguments() if is_custom else None,
            n_tiers=checked_tiers(self.tiers, given),
        )
        search = partial(super()._result, n_boxes=n_boxes, seed=seed)
        result, self._held_out = fit_for_new_rows(folds, try_requirements(folds), search)
        return result
