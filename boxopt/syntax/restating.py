"""Restating rules that were learnt on another table, or written by hand, over a table's own features."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from boxopt.columns.cells import Markers
from boxopt.columns.levels import LevelMatcher
from boxopt.conditions import Box, Condition, Equals, Interval, LevelSet, Missing
from boxopt.errors import InputError
from boxopt.features import Feature, Level, find_name
from boxopt.runtime.quoting import nearest


def restated(
    boxes: Iterable[Box], old: Sequence[Feature], new: Sequence[Feature], role: str
) -> tuple[Box, ...]:
    """Match the features by name. `role`, such as "the warm start", is for error messages.

    A level that the table lacks is left out, and so is a box that could then hold none of its rows.
    """
    parts = ([_restate(each, old[each.feature], new, role) for each in box] for box in boxes)
    return tuple(tuple(each for part in box for each in part or ()) for box in parts if None not in box)


def with_levels_of(
    boxes: Iterable[Box], old: Sequence[Feature], new: Sequence[Feature]
) -> tuple[Feature, ...]:
    """Add the levels that the boxes name and the table lacks, so that restating changes no rule."""
    features, names = list(new), [feature.name for feature in new]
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
    matcher, found = LevelMatcher(old.levels, Markers.of(old)), dict[Level, list[Level]]()
    for level in new.levels:
        if (position := matcher.find(level)) is not None:
            found.setdefault(old.levels[position], []).append(level)
    return found


def _restate(
    condition: Condition, old: Feature, features: Sequence[Feature], role: str
) -> list[Condition] | None:
    names = [feature.name for feature in features]
    if (position := find_name(old.name, names)) is None:
        raise InputError(
            f"{role} uses the column {old.name!r}, which this table lacks{nearest(old.name, names)}"
        )
    new, condition = features[position], replace(condition, feature=position)
    if isinstance(condition, LevelSet) and new.kind == "number" and not condition.negated:
        # Text alone does not tell whether ``x is 1`` is about a number or a level.
        value, *others = condition.levels
        if not others and not isinstance(value, str):
            return [Equals(position, float(value), float(value), or_missing=condition.or_missing)]
    has_threshold = isinstance(condition, Interval) and (condition.has_lower or condition.has_upper)
    if (has_threshold or isinstance(condition, LevelSet)) and old.kind != new.kind:
        advice = "; test it with >= and <=" if old.kind == "category" else ""
        raise InputError(f"{role} takes {old.name!r} for a {old.kind}, but here it is a {new.kind}{advice}")
    if has_threshold and old.kind == "category" and (old.levels != new.levels or not new.ordered):
        raise InputError(f"{role} needs the levels of {old.name!r} in the order that it was made with")
    if not isinstance(condition, LevelSet):
        return [condition]
    spellings = _spellings(old, new)
    if levels := tuple(each for level in condition.levels for each in spellings.get(level, ())):
        return [replace(condition, levels=levels)]
    if condition.negated:
        return [] if condition.or_missing else [Interval(position)]
    return [Missing(position)] if condition.or_missing else None
