"""`Boxes`, the model: predicting with it, printing it, saving it and loading it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxopt import model_file
from boxopt.conditions import (
    Box,
    Condition,
    Equals,
    Interval,
    LevelSet,
    Missing,
    describe_box,
    has_threshold,
    unit_of,
)
from boxopt.errors import InputError
from boxopt.expressions import checked_definitions, definitions_of, raw_names, raw_positions
from boxopt.features import UNSEEN, Feature, Flags, Floats, Level, find_name, position_of
from boxopt.labels import Labels
from boxopt.rule_text import RuleText, bare_rules, check_meaning
from boxopt.runtime.files import PathLike, write_text
from boxopt.runtime.migrations import Migrated
from boxopt.runtime.text import nearest
from boxopt.tables.encoding import learn_features, read_frame
from boxopt.tiers import Tiers


@dataclass(frozen=True, repr=False, eq=False)
class Boxes(Migrated):
    """A union of closed, axis-parallel boxes: a row is positive if it lies in any of them.

    `solve` and the classifiers return one. To make your own, use `Problem.make_boxes` or
    `Boxes.parse`; to read one, use `Boxes.load`. Iterating gives the boxes. Two models are equal if they
    have the same columns, labels and rules.

    Attributes
    ----------
    features : tuple
        The `name`, `kind` ("number", "date" or "category") and `levels` of each training column, and then
        of each derived one, which has a `definition`. A model that was loaded has only the levels that its
        rules need.
    boxes : tuple of tuple
        The conditions of each box: `Interval`, `LevelSet` and `Missing`, at most one for each feature.
    labels : object
        The `negative` and `positive` labels, and the name of the `target` column, if it had one.
    cautions : tuple of str
        Why these rules may not hold on new rows. They are saved and exported with the rules.
    tiers : object or None
        For rules in tiers, the tier `of_box` and the `rates`, of which the first is for the rows in no tier.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Boxes, Interval, Problem
    >>> X = pd.DataFrame({"heat": [60, 70, 75, 95]})
    >>> boxes = Problem(X, [0, 0, 0, 1]).make_boxes([[Interval(0, lower=80)]])
    >>> print(boxes)
    Box 1: heat ≥ 80
    >>> boxes.predict(pd.DataFrame({"heat": [85, 50, None]})).tolist()
    [1, 0, 0]
    >>> boxes.save("model.json")
    >>> Boxes.load("model.json") == boxes
    True
    """

    features: tuple[Feature, ...]
    boxes: tuple[Box, ...]
    labels: Labels = field(default_factory=Labels)
    # What the rules did on their training rows, for warnings of drift.
    _training: model_file.TrainingFigures | None = field(default=None, compare=False)
    # For rules read from text: the line that first names each feature, for messages.
    _mentions: tuple[tuple[int, str], ...] = field(default=(), compare=False)
    cautions: tuple[str, ...] = field(default=(), compare=False)
    tiers: Tiers | None = None

    def __post_init__(self) -> None:
        if self.tiers is not None and len(self.tiers.of_box) != len(self.boxes):
            raise InputError("each box needs a tier")
        object.__setattr__(self, "boxes", tuple(_checked_box(self.features, box) for box in self.boxes))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Boxes):
            return NotImplemented
        return (
            (self.boxes, self.labels, self.tiers) == (other.boxes, other.labels, other.tiers)
            and (self.features == other.features or trimmed(self).features == trimmed(other).features)
            and self.rules() == other.rules()
        )

    def __hash__(self) -> int:
        return hash((self.boxes, self.labels))

    def __iter__(self) -> Iterator[Box]:
        return iter(self.boxes)

    @property
    def n_boxes(self) -> int:
        """The number of boxes."""
        return len(self.boxes)

    @property
    def n_conditions(self) -> int:
        """The size of the model: one for each finite face, and one for each level named."""
        return sum(condition.n_conditions for box in self for condition in box)

    @property
    def used_features(self) -> tuple[int, ...]:
        """The positions in `features` of the features that the rules use."""
        return tuple(sorted({condition.feature for box in self for condition in box}))

    def bounds(self) -> tuple[Floats, Floats]:
        """Return the lower and the upper faces, as two arrays of shape (n_boxes, n_features).

        An open face is infinite. Sets of levels, and what is said of missing values, are left out.
        """
        lower = np.full((self.n_boxes, len(self.features)), -np.inf)
        upper = -lower
        for position, box in enumerate(self):
            for condition in box:
                if isinstance(condition, Interval):
                    lower[position, condition.feature] = condition.lower
                    upper[position, condition.feature] = condition.upper
        return lower, upper

    def predict(self, X: Any) -> NDArray[Any]:
        """Give the positive label to each row that a box holds, and the negative label to the others.

        A DataFrame's columns are matched by name, and an array's by position. `InputError` is raised if a
        column that the rules use is absent, or holds a value of the wrong kind.
        """
        return self.labels.of(self.apply(X) > 0)

    def apply(self, X: Any) -> NDArray[np.intp]:
        """Find the first box that holds each row, counted from 1, or 0. `X` is as for `predict`."""
        return first_box(self.contains(X))

    def tier(self, X: Any) -> NDArray[np.intp]:
        """Find each row's tier: that of its first box, or 0. A model without tiers raises `InputError`."""
        return tiers_of(self).of_rows(self.apply(X))

    def rate(self, X: Any) -> Floats:
        """Give each row the share of positives to expect in its `tier`."""
        return np.array(tiers_of(self).rates)[self.tier(X)]

    def contains(self, X: Any) -> Flags:
        """Test each row against each box, for an array of shape (n_boxes, n_rows)."""
        return box_membership(self, *encoded_for(self, X))

    def rules(self) -> list[str]:
        """Describe each box in a line. The printed thresholds are exactly those used to predict."""
        return [" and ".join(describe_box(self.features, box)) for box in self]

    def with_boxes(self, boxes: Iterable[Iterable[Condition]]) -> Boxes:
        """Make another model over the same features and labels, from each box's conditions."""
        return Boxes(self.features, tuple(tuple(box) for box in boxes), self.labels)

    def to_dict(self) -> dict[str, Any]:
        """Convert the model to the JSON document that `save` writes."""
        return model_file.to_document(
            trimmed(self).features, self.boxes, self.labels, self._training, self.cautions, self.tiers
        )

    @classmethod
    def from_dict(cls, document: Any) -> Boxes:
        """Rebuild a model from the output of `to_dict`. A damaged or newer one raises `InputError`."""
        return model_file.from_document(document, cls)

    def save(self, path: PathLike) -> None:
        """Write the model to a versioned JSON file. A failure leaves an existing file as it was.

        Of the training cells, the file holds only the levels that the rules name or order.
        """
        write_text(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False, allow_nan=False) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> Boxes:
        """Read a model file that this or any earlier release saved, or rules as text, as `parse` does."""
        content = model_file.read(path)
        if isinstance(content, str):
            return cls.parse(content, source=str(path))
        return model_file.from_document(content, cls, str(path))

    @classmethod
    def parse(cls, text: str, like: Any = None, *, source: str | None = None) -> Boxes:
        """Read rules from text: one on each line, as `export` writes them. The text is never run.

        ``>=`` and ``<=`` may stand for ``≥`` and ``≤``. Without a heading, the labels are 0 and 1. A mistake
        raises `InputError`, with its line and the name `source`. With `like`, a `Problem`, `Boxes` or
        DataFrame, the model has its features, and its labels if it has any, so that a `Problem` can score it.

        Examples
        --------
        >>> import pandas as pd
        >>> from boxopt import Boxes
        >>> boxes = Boxes.parse("heat >= 80 and shift is not day")
        >>> boxes.predict(pd.DataFrame({"heat": [85, 85], "shift": ["night", "day"]})).tolist()
        [1, 0]
        """
        if not isinstance(text, str):
            raise InputError(f"Boxes.parse takes text, not {type(text).__name__}; for a file, use Boxes.load")
        labels = getattr(like, "labels", None)
        if not isinstance(labels, Labels):
            labels, known = None, None if like is None else learn_features(like, keep_order=True)[0]
        else:
            known = like.features
        rules = RuleText(text, source)
        features = rules.features(known)
        boxes, mentions = rules.boxes(features, are_known=known is not None)
        return cls(features, boxes, labels or rules.labels(), None, mentions, rules.cautions, rules.tiers())

    def __str__(self) -> str:
        return bare_rules(self.features, self.boxes, self.tiers)

    def __repr__(self) -> str:
        return f"Boxes({self.rules()!r})"

    def _repr_html_(self) -> str:
        from boxopt.output.document import Rules, cautions_of, to_notebook

        return to_notebook([*cautions_of(self), Rules(self)])


def _checked_box(features: Sequence[Feature], box: Iterable[Condition]) -> Box:
    conditions = sorted((_checked_condition(features, each) for each in box), key=lambda each: each.feature)
    if len({condition.feature for condition in conditions}) < len(conditions):
        raise InputError("a box has two conditions on one feature; join them into one")
    return tuple(conditions)


def _checked_condition(features: Sequence[Feature], condition: Condition) -> Condition:
    if isinstance(name := condition.feature, str):
        condition = replace(condition, feature=position_of(name, [each.name for each in features]))
    if not 0 <= condition.feature < len(features):
        raise InputError(f"a box names feature {condition.feature}, but there are {len(features)}")
    feature = features[condition.feature]
    if isinstance(condition, LevelSet):
        if feature.kind != "category":
            raise InputError(f"{feature.name!r} is a {feature.kind}: it takes no LevelSet")
        if not set(condition.levels) <= set(feature.levels):
            raise InputError(f"a box names a level that {feature.name!r} does not have")
    elif has_threshold(condition):
        if feature.kind == "category" and not feature.ordered:
            raise InputError(f"{feature.name!r} is a category: it takes no Interval")
        ends = [end for end in (condition.lower, condition.upper) if np.isfinite(end)]
        if feature.ordered and not all(end in range(len(feature.levels)) for end in ends):
            raise InputError(f"a threshold on {feature.name!r} must be the position of one of its levels")
        if feature.kind == "date":
            # Dates are whole microseconds, so rounding inwards moves no row to the other side.
            return replace(condition, lower=np.ceil(condition.lower), upper=np.floor(condition.upper))
    return condition


def tiers_of(boxes: Boxes) -> Tiers:
    if boxes.tiers is None:
        raise InputError("this model has no tiers; fit it with --tiers, or tiers= in Python")
    return boxes.tiers


def trimmed(boxes: Boxes) -> Boxes:
    """The same model with no more of the users' data than it needs. Whatever is written out starts here."""
    features = [
        replace(
            each, levels=(), ordered=False, doubt="", read_as=None, has_other_levels=each.kind == "category"
        )
        for each in boxes.features
    ]
    for at in raw_positions(boxes.features, boxes.used_features):
        conditions = [each for box in boxes for each in box if each.feature == at]
        features[at] = _with_needed_levels(boxes.features[at], conditions)
    return replace(boxes, features=tuple(features))


def _with_needed_levels(feature: Feature, conditions: Sequence[Condition]) -> Feature:
    if feature.kind != "category" or any(map(has_threshold, conditions)):
        return feature
    named = {level for each in conditions if isinstance(each, LevelSet) for level in each.levels}
    bare = replace(feature, levels=tuple(filter(named.__contains__, feature.levels)), ordered=False)
    # A level also stays if it would otherwise be taken for a named one, or for a missing value.
    # Spellings are merged for this, since a typed number matches all of its spellings under any reading.
    merging = feature.read_as and replace(feature.read_as, merges_spellings=True)
    codes = _codes(replace(bare, read_as=merging), list(map(str, feature.levels)))
    levels = tuple(
        level for level, code in zip(feature.levels, codes, strict=True) if level in named or code != UNSEEN
    )
    has_others = feature.has_other_levels or len(levels) < len(feature.levels)
    return replace(bare, levels=levels, has_other_levels=has_others)


def _codes(feature: Feature, cells: Sequence[Level]) -> Floats:
    """What `predict` takes each cell for."""
    if not cells:
        return np.empty(0)
    return read_frame([feature], pd.Series(cells, dtype=object).to_frame(feature.name), [0])[2][0]


def all_definitions(derive: object, *models: object) -> dict[str, str]:
    """The derived columns that any of the models' rules use, and then those that the user gave."""
    found: dict[str, str] = {}
    for model in models:
        if isinstance(model, Boxes):
            found |= definitions_of(model.features, model.used_features)
    given = checked_definitions(derive)
    # The user's own order counts, where it holds all that the models need.
    return given if found.keys() <= given.keys() else found | given


def public_words(boxes: Boxes) -> list[object]:
    """What a note that is passed on with this model may quote."""
    names = [feature.name for feature in boxes.features]
    return [*names, *filter(None, map(unit_of, boxes.features)), *boxes.labels.known]


def has_no_heading(boxes: Boxes) -> bool:
    """Whether these are typed rules that do not say which label they look for."""
    return bool(boxes._mentions) and boxes.labels == Labels()


def over_features(boxes: Boxes, features: tuple[Feature, ...]) -> Boxes:
    """The same rules over a problem's features, of which a model that was saved knows fewer levels."""
    if boxes.features is features:
        return boxes
    mine, theirs = (
        [(each.name, each.kind, not each.definition) for each in side] for side in (boxes.features, features)
    )
    if mine != theirs:
        raise InputError("these boxes were made for other features than this problem has")
    # As in `predict`, plain numbers are taken to be in the model's unit.
    plain = {at for at in raw_positions(features, boxes.used_features) if unit_of(features[at]) == ""}
    features = tuple(replace(each, read_as=None) if at in plain else each for at, each in enumerate(features))
    if boxes.features == features:
        for at in boxes.used_features:
            check_meaning(boxes.features, at, features, at, "the model")
        return boxes
    return restated(boxes, with_levels_of(boxes, features), "the model")


def restated(boxes: Boxes, features: tuple[Feature, ...], role: str) -> Boxes:
    """Match the features by name. `role`, such as "the warm start", is for error messages.

    A level that the table lacks is left out, and so is a box that could then hold none of its rows.
    """
    parts = ([_restate(each, boxes.features, features, role) for each in box] for box in boxes)
    kept = tuple(tuple(each for part in box for each in part or ()) for box in parts if None not in box)
    return Boxes(features, kept, boxes.labels)


def _restate(
    condition: Condition, theirs: Sequence[Feature], features: Sequence[Feature], role: str
) -> list[Condition] | None:
    old, names = theirs[condition.feature], [feature.name for feature in features]
    if (position := find_name(old.name, names)) is None:
        hint = "; give the problem its definition in derive" if old.definition else nearest(old.name, names)
        raise InputError(f"{role} uses the column {old.name!r}, which this table lacks{hint}")
    if has_threshold(condition) or old.definition:
        check_meaning(theirs, condition.feature, features, position, role)
    new, condition = features[position], replace(condition, feature=position)
    if isinstance(condition, LevelSet) and new.kind == "number" and not condition.negated:
        # Text alone does not tell whether ``x is 1`` is about a number or a level.
        value, *others = condition.levels
        if not others and not isinstance(value, str):
            return [Equals(position, float(value), float(value), or_missing=condition.or_missing)]
    if (has_threshold(condition) or isinstance(condition, LevelSet)) and old.kind != new.kind:
        advice = "; test it with >= and <=" if old.kind == "category" else ""
        raise InputError(f"{role} takes {old.name!r} for a {old.kind}, but here it is a {new.kind}{advice}")
    if has_threshold(condition) and old.ordered and (old.levels != new.levels or not new.ordered):
        raise InputError(f"{role} needs the levels of {old.name!r} in the order that it was made with")
    if not isinstance(condition, LevelSet):
        return [condition]
    spellings = _spellings(old, new)
    if levels := tuple(each for level in condition.levels for each in spellings.get(level, ())):
        return [replace(condition, levels=levels)]
    if condition.negated:
        return [] if condition.or_missing else [Interval(position)]
    return [Missing(position)] if condition.or_missing else None


def with_levels_of(boxes: Boxes, new: Sequence[Feature]) -> tuple[Feature, ...]:
    """Add the levels that the boxes name and the table lacks, so that restating changes no rule."""
    old, features, names = boxes.features, list(new), [feature.name for feature in new]
    for condition in (each for box in boxes for each in box if isinstance(each, LevelSet)):
        position = find_name(old[condition.feature].name, names)
        if position is not None and (feature := features[position]).kind == "category":
            spellings = _spellings(old[condition.feature], feature)
            absent = [level for level in condition.levels if level not in spellings]
            if absent and feature.ordered:
                raise InputError(f"{feature.name!r} has no level {absent[0]!r} in its order")
            features[position] = replace(feature, levels=(*feature.levels, *absent))
    return tuple(features)


def _spellings(old: Feature, new: Feature) -> dict[Level, list[Level]]:
    """For each old level that the table has, the table's levels that `predict` would take for it."""
    found: dict[Level, list[Level]] = {}
    for level, code in zip(new.levels, _codes(old, new.levels), strict=True):
        if code >= 0:
            found.setdefault(old.levels[int(code)], []).append(level)
    return found


def first_box(inside: Flags) -> NDArray[np.intp]:
    first = np.zeros(inside.shape[1], dtype=np.intp)
    for position in reversed(range(len(inside))):
        first[inside[position]] = position + 1
    return first


def encoded_for(boxes: Boxes, X: Any) -> tuple[int, dict[int, Floats]]:
    """A table's number of rows, and the columns that the rules use."""
    if not boxes.features:
        # Rules from text that have no condition.
        return len(X), {}
    check_mentions(boxes, getattr(X, "column_names" if hasattr(type(X), "column_names") else "columns", None))
    return read_frame(boxes.features, X, boxes.used_features)[1:]


def check_mentions(boxes: Boxes, names: Sequence[Any] | None) -> None:
    """Refuse rules from text that name a column which a table lacks, with the line and the nearest name."""
    if names is None or all(re.fullmatch(r"x?\d+", str(name)) for name in raw_names(boxes.features)):
        # A model of an array is matched by position.
        return
    for feature, place in boxes._mentions:
        name = boxes.features[feature].name
        if not boxes.features[feature].definition and find_name(name, list(names)) is None:
            raise InputError(f"{place}: the table has no column {name!r}{nearest(name, names)}")


def box_membership(boxes: Boxes, n_rows: int, columns: Mapping[int, Floats] | Floats) -> Flags:
    """`Boxes.contains` for encoded columns, indexed by feature."""
    inside = np.ones((boxes.n_boxes, n_rows), dtype=bool)
    for feature in boxes.used_features:
        column = np.ascontiguousarray(columns[feature])
        for position, box in enumerate(boxes):
            for condition in box:
                if condition.feature == feature:
                    inside[position] &= condition.holds(boxes.features[feature], column)
    return inside
