"""Writing a model as text that reads back as the same rules."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from boxopt.conditions import Box, Interval, LevelSet, describe_box
from boxopt.features import Feature
from boxopt.labels import Labels
from boxopt.runtime.quoting import name_text, typed_text

REMARKS = _SOME_MISSING_PASS, _MISSING_FAILS, _UNSEEN_PASSES = (
    'A missing value fails every condition that does not say "missing".',
    "A missing value fails every condition on its column.",
    'A level unseen in training passes "is not".',
)


def write_rules(features: Sequence[Feature], boxes: Sequence[Box], labels: Labels) -> str:
    target = "the label" if labels.target is None else name_text(labels.target)
    negative, positive = typed_text(labels.negative), typed_text(labels.positive)
    if not boxes:
        return (
            f"The model is empty: predict {target} = {negative} for every row\n"
            f"The positive label is {positive}."
        )
    which = "this rule holds" if len(boxes) == 1 else "any of these rules holds"
    lines = [f"Predict {target} = {positive} when {which}"]
    for number, box in enumerate(boxes, start=1):
        lines.append(f"  Box {number}: {' and '.join(describe_box(features, box))}")
    lines.append(f"Otherwise predict {negative}.")
    conditions = [condition for box in boxes for condition in box]
    if conditions:
        lines.append(_SOME_MISSING_PASS if any(each.or_missing for each in conditions) else _MISSING_FAILS)
    if any(isinstance(condition, LevelSet) and condition.negated for condition in conditions):
        lines.append(_UNSEEN_PASSES)
    return "\n".join([*lines, *_column_lines(features, boxes)])


def _column_lines(features: Sequence[Feature], boxes: Sequence[Box]) -> Iterator[str]:
    """Say what the rules alone do not show: a column's levels, or its kind if it has no threshold."""
    has_threshold: dict[int, bool] = {}
    for part in (condition for box in boxes for condition in box):
        shows = type(part) is Interval and (part.has_lower or part.has_upper)
        has_threshold[part.feature] = shows or has_threshold.get(part.feature, False)
    for position in sorted(has_threshold):
        feature = features[position]
        start = f"Column {name_text(feature.name)} holds"
        if feature.kind == "category":
            levels = ", ".join(map(typed_text, feature.levels))
            yield f"{start} the {'ordered ' * feature.ordered}levels {{{levels}}}."
        elif not has_threshold[position]:
            yield f"{start} {feature.kind}s."
    # Such columns are matched by position, so the unused ones count too.
    if all(re.fullmatch(r"(?:x|column|)\d+", str(feature.name)) for feature in features):
        yield f"The columns are {{{', '.join(str(feature.name) for feature in features)}}}."
