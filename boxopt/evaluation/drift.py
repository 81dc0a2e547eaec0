"""Warnings that new rows are unlike those that a model was learnt from. They need no labels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import LevelSet
from boxopt.display.numbers import percent
from boxopt.features import UNSEEN, Flags, Floats

_MIN_ROWS = 20
_FIRST_ROWS = 1000
# A change is reported if it is both large and clear: chance gives it less than once in a thousand times.
_MIN_ODDS_RATIO = 1.5
_MIN_RISE_IN_MISSING = 0.1
_MAX_P_VALUE = 1e-3
_MIN_G_STATISTIC = 10.83


class DriftCheck:
    """Takes rows in batches, in constant memory."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._n_rows = self._n_flagged = 0
        self._n_missing = dict.fromkeys(boxes.used_features, 0)
        self._ranges = dict.fromkeys(boxes.used_features, (math.inf, -math.inf))
        # In rules that were typed, a level that no row has is likely to be misspelt.
        self._unmet_levels = {
            (part.feature, boxes.features[part.feature].levels.index(level))
            for box in (boxes if boxes._mentions else ())
            for part in box
            if isinstance(part, LevelSet)
            for level in part.levels
        }

    def add(self, columns: Mapping[int, Floats], flagged: Flags) -> None:
        self._n_rows += len(flagged)
        self._n_flagged += int(np.count_nonzero(flagged))
        for at, (low, high) in self._ranges.items():
            column = columns[at]
            self._n_missing[at] += int(np.count_nonzero(np.isnan(column)))
            # The range only tells whether the column varies, and its first rows mostly settle that.
            for part in (column[:_FIRST_ROWS], column):
                if not low < high:
                    low, high = np.fmin.reduce(part, initial=low), np.fmax.reduce(part, initial=high)
            self._ranges[at] = low, high
        self._unmet_levels = {(at, code) for at, code in self._unmet_levels if code not in columns[at]}

    def warnings(self) -> list[str]:
        if self._n_rows < _MIN_ROWS:
            return []
        return [*self._share_flagged(), *self._columns(), *self._levels()]

    def _share_flagged(self) -> Iterator[str]:
        training, now = self._boxes._training, self._n_flagged / self._n_rows
        if training is None:
            return
        before = training.flagged / training.rows
        # Weighted training rows may be a sample like this table, or stand for one.
        if all(
            _is_large(now, share) and _is_clear(now, self._n_rows, share, training.rows)
            for share in (before, training.weighted_share)
        ):
            yield (
                f"The share flagged has moved: {percent(now)} of these rows, against {percent(before)} in "
                "training. The data has changed, so the rules may no longer do what they did."
            )

    def _columns(self) -> Iterator[str]:
        training = self._boxes._training
        figures = {column.name: column for column in training.columns} if training else {}
        for at, (low, high) in self._ranges.items():
            feature, n_known = self._boxes.features[at], self._n_rows - self._n_missing[at]
            name, missing = repr(feature.name), self._n_missing[at] / self._n_rows
            before = figures.get(feature.name)
            if training is None or before is None:
                if not n_known:
                    yield f"Column {name} is blank in every row."
            elif (not n_known or missing - before.missing >= _MIN_RISE_IN_MISSING) and _is_clear(
                missing, self._n_rows, before.missing, training.rows
            ):
                yield (
                    f"Column {name} has gone blank: it is missing in {percent(missing)} of these rows, "
                    f"against {percent(before.missing)} in training."
                )
            elif low == high and min(1, before.commonest + before.missing) ** n_known < _MAX_P_VALUE:
                is_unseen = feature.kind == "category" and low == UNSEEN
                what = "has only levels that are new" if is_unseen else "has gone constant: it has one value"
                yield f"Column {name} {what} in these rows, where it varied in training."

    def _levels(self) -> Iterator[str]:
        places = dict(self._boxes._mentions)
        for at, code in sorted(self._unmet_levels):
            feature = self._boxes.features[at]
            yield (
                f"No row has the level {feature.levels[code]!r} in column {feature.name!r}, which the rules "
                f"use from {places[at]}. Check its spelling."
            )


def _is_large(now: float, before: float) -> bool:
    odds = now * (1 - before), before * (1 - now)
    return max(odds) > _MIN_ODDS_RATIO * min(odds)


def _is_clear(now: float, n_now: int, before: float, n_before: int) -> bool:
    """The G-test of two shares."""
    pooled = (now * n_now + before * n_before) / (n_now + n_before)
    statistic = sum(
        2 * n_rows * seen * math.log(seen / expected)
        for share, n_rows in ((now, n_now), (before, n_before))
        for seen, expected in ((share, pooled), (1 - share, 1 - pooled))
        if seen > 0 and expected > 0
    )
    return statistic > _MIN_G_STATISTIC
