"""Stability: how often each column and condition came back when the rules were learnt from other rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, Equals, Interval, LevelSet, Missing, threshold_text
from boxopt.features import Level, Name


@dataclass(frozen=True)
class Recurrence:
    """A column or a condition, and the number of folds that used it. A threshold has its range there."""

    column: Name
    text: str
    is_in_model: bool
    n_folds: int
    lowest: str | None = None
    highest: str | None = None


@dataclass(frozen=True)
class Stability:
    """`n_folds` counts the folds that gave a model. `conditions` are those of the final model."""

    n_folds: int
    columns: tuple[Recurrence, ...]
    conditions: tuple[Recurrence, ...]

    def to_dict(self) -> dict[str, Any]:
        lists = {name: [asdict(each) for each in getattr(self, name)] for name in ("columns", "conditions")}
        return {"n_folds": self.n_folds, **lists}


class _Test(NamedTuple):
    """One end of an interval, or one level. Tests of one `kind` differ at most in their threshold."""

    kind: object
    threshold: float | None
    condition: Condition
    levels_named: tuple[Level, ...] = ()


def stability_of(final: Boxes, models: Sequence[Boxes]) -> Stability:
    counts = {at: sum(at in model.used_features for model in models) for at in range(len(final.features))}
    columns = tuple(
        Recurrence(final.features[at].name, str(final.features[at].name), at in final.used_features, count)
        for at, count in sorted(
            counts.items(), key=lambda item: (item[0] not in final.used_features, -item[1])
        )
        if count or at in final.used_features
    )
    conditions = []
    for test in dict.fromkeys(_tests(final)):
        feature = final.features[test.condition.feature]
        matches = [[other for other in _tests(model) if _agrees(test, other)] for model in models]
        ends = sorted(_nearest(test, found) for found in matches if found and test.threshold is not None)
        span = [threshold_text(feature, end) for end in (ends[:1] + ends[-1:])]
        text = test.condition.describe(feature)
        conditions.append(Recurrence(feature.name, text, True, sum(map(bool, matches)), *span))
    return Stability(len(models), columns, tuple(conditions))


def _agrees(test: _Test, other: _Test) -> bool:
    """A fold's "is a" also says "is not b", and its "is not b" lets a through."""
    mine, theirs = test.condition, other.condition
    if isinstance(mine, LevelSet) and isinstance(theirs, LevelSet) and mine.negated != theirs.negated:
        return mine.feature == theirs.feature and mine.levels[0] not in other.levels_named
    return test.kind == other.kind


def _nearest(test: _Test, others: list[_Test]) -> float:
    """A fold may have several thresholds on one side of a column."""
    return min(
        (other.threshold or 0.0 for other in others), key=lambda end: abs(end - (test.threshold or 0.0))
    )


def _tests(boxes: Boxes) -> Iterator[_Test]:
    for part in (condition for box in boxes for condition in box):
        at = part.feature
        if part.or_missing:
            yield _Test((at, "missing"), None, Missing(at))
        if isinstance(part, LevelSet):
            for level in part.levels:
                yield _Test(
                    (at, part.negated, level), None, LevelSet(at, (level,), negated=part.negated), part.levels
                )
        elif isinstance(part, Equals):
            yield _Test((at, "is", part.lower), None, Equals(at, part.lower, part.upper))
        elif isinstance(part, Interval):
            if part.has_lower:
                yield _Test((at, "lower"), part.lower, Interval(at, lower=part.lower))
            if part.has_upper:
                yield _Test((at, "upper"), part.upper, Interval(at, upper=part.upper))
            if not (part.has_lower or part.has_upper):
                yield _Test((at, "present"), None, part)
