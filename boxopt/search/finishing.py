"""Finishing a model: dropping needless conditions, rewording, and shortening thresholds.

Sets of rows are Python integers, one bit a row, so trying a change costs a few ANDs even on a tall table.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import accumulate
from operator import and_, or_

import numpy as np

from boxopt.boxes import Boxes
from boxopt.conditions import Box, Condition, Equals, Interval, LevelSet, Missing
from boxopt.features import Flags, Floats, Kind, Level
from boxopt.problem import Problem, allowed_forms
from boxopt.search.columns import join, split

_DAY = 86_400_000_000
_CLOCK_UNITS = (3_600_000_000, 60_000_000, 1_000_000, 1_000, 1)


def short_threshold(
    kind: Kind, excluded: float, kept: float, near: float | None = None, *, is_whole: bool = False
) -> float:
    """A short t with ``excluded < t ≤ kept``, within a quarter of that gap of `near`, or of the middle.

    With `is_whole`, the ends are whole numbers, and so is t.
    """
    low, high = _finite_gap(excluded, kept)
    radius = high / 4 - low / 4
    centre = low / 2 + high / 2 if near is None else min(max(near, low), high)
    start, end = max(low, centre - radius), min(high, centre + radius)
    centre = start / 2 + end / 2
    if kind == "date":
        # A whole day reads best, wherever in the gap it falls.
        candidates = [float(math.floor(centre / _DAY + half) * _DAY) for half in (0.5, 1, 0)]
        rounded = (float(round(centre / unit) * unit) for unit in _CLOCK_UNITS)
        candidates += [t for t in rounded if start <= t <= end]
    else:
        magnitude = math.floor(math.log10(max(abs(start), abs(end), sys.float_info.min)))
        digits = range(max(-magnitude - 1, -sys.float_info.max_10_exp + 2), -magnitude + 17)
        candidates = [t for places in digits if start <= (t := _rounded(centre, places)) <= end]
        if is_whole:
            candidates = [*(t for t in candidates if t.is_integer()), math.ceil(centre), math.ceil(high)]
    return float(next((t for t in candidates if excluded < t <= kept), high))


def _finite_gap(excluded: float, kept: float) -> tuple[float, float]:
    """Replace an infinite end with a value on the scale of the other end."""
    if math.isinf(excluded) and math.isinf(kept):
        return -1.0, 1.0
    if math.isinf(excluded):
        return max(kept - (abs(kept) or 1), -sys.float_info.max), kept
    if math.isinf(kept):
        return excluded, min(excluded + (abs(excluded) or 1), sys.float_info.max)
    return excluded, kept


def _rounded(number: float, places: int) -> float:
    try:
        return round(number, places)
    except OverflowError:
        return number


def rewordings(problem: Problem, condition: Condition) -> list[Condition]:
    """Conditions that are plainer than this one and may do as well, the plainest first."""
    if isinstance(condition, Missing):
        return []
    forms: list[Interval | LevelSet] = [condition, *_same_levels(problem, condition)]
    others: list[Condition] = [*forms, *(replace(form, or_missing=False) for form in forms)]
    if condition.or_missing:
        others.append(Missing(condition.feature))
    plainer = (other for other in dict.fromkeys(others) if _complexity(other) < _complexity(condition))
    return sorted(filter(allowed_forms(problem, condition.feature).allow, plainer), key=_complexity)


def _complexity(condition: Condition) -> tuple[int, bool, int]:
    """Fewer conditions first, then no "or missing", then "is" before a threshold before "is not"."""
    if isinstance(condition, Missing):
        return 1, False, 0
    form = 2 * condition.negated if isinstance(condition, LevelSet) else 1
    return condition.n_conditions, condition.or_missing, form


def _same_levels(problem: Problem, condition: Interval | LevelSet) -> Iterator[Interval | LevelSet]:
    """The other forms of condition that pass the same levels of a category."""
    j, or_missing = condition.feature, condition.or_missing
    feature = problem.features[j]
    if feature.kind != "category":
        return
    column = problem.X[problem.weights > 0, j]
    seen = np.unique(column[~np.isnan(column)])
    passes = condition.holds(feature, seen)
    if not passes.any():
        return
    passing, failing = (tuple(feature.levels[int(at)] for at in seen[each]) for each in (passes, ~passes))
    yield LevelSet(j, passing, or_missing=or_missing)
    if not failing:
        if not or_missing:
            yield Interval(j)
        return
    yield LevelSet(j, failing, negated=True, or_missing=or_missing)
    if feature.ordered and np.ptp(np.flatnonzero(passes)) + 1 == len(passing):
        lower = -math.inf if passes[0] else seen[passes][0]
        upper = math.inf if passes[-1] else seen[passes][-1]
        yield Interval(j, lower, upper, or_missing=or_missing)


def _as_equality(problem: Problem, condition: Condition) -> Condition:
    """Write a face between the only two values of a number as ``x is value``."""
    j = condition.feature
    is_face = isinstance(condition, Interval) and condition.has_lower != condition.has_upper
    if not is_face or problem.features[j].kind != "number" or not allowed_forms(problem, j).equals:
        return condition
    column = problem.X[problem.weights > 0, j]
    ends = np.array([np.fmin.reduce(column), np.fmax.reduce(column)])
    passing = ends[condition.holds(problem.features[j], ends)]
    if len(passing) != 1 or not np.isfinite(ends).all() or ((column > ends[0]) & (column < ends[1])).any():
        return condition
    return Equals(j, passing[0], passing[0], or_missing=condition.or_missing)


Rows = int
_LOSS_TOLERANCE = 1e-13


def finish(
    problem: Problem,
    boxes: Boxes,
    *,
    keep_shape: bool = False,
    accepts: Callable[[Boxes], bool] | None = None,
    moves_faces: bool = True,
) -> Boxes:
    """Drop redundant boxes, conditions and levels, centre each face in its gap, and shorten its threshold.

    The loss never rises, and no requirement that held is broken. With `keep_shape`, every training row keeps
    its prediction and faces stay about where they are. `accepts` can veto any step.
    """
    finished = _Finisher(problem, boxes, keep_shape, None).run(moves_faces)
    # `accepts` is slow, so it is called at every step only if it rejects the result without it.
    if accepts is None or accepts(finished):
        return finished
    return _Finisher(problem, boxes, keep_shape, accepts).run(moves_faces)


class _Finisher:
    """A model being finished. Each box is a tuple of parts, as `split` gives them."""

    def __init__(
        self, problem: Problem, boxes: Boxes, keep_shape: bool, accepts: Callable[[Boxes], bool] | None
    ) -> None:
        self.problem, self.keep_shape, self.accepts = problem, keep_shape, accepts
        self.limits = [limit for limit in problem._limits().values() if limit.per_row.any()]
        self.all_rows = _to_rows(problem.weights > 0)
        self.positives = _to_rows(problem.y) & self.all_rows
        self.is_weighted = bool(np.any((problem.weights != 1) & (problem.weights != 0)))
        self.boxes = [tuple(part for condition in box for part in split(problem, condition)) for box in boxes]
        self._passing: dict[Condition, Rows] = {}
        self.column = lru_cache(1)(lambda feature: np.ascontiguousarray(problem.X[:, feature]))
        for part in sorted({part for box in self.boxes for part in box}, key=lambda part: part.feature):
            self.passing(part)
        self.box_rows = [self.inside(box) for box in self.boxes]
        self.elsewhere: Rows = 0

    def run(self, moves_faces: bool) -> Boxes:
        while self.drop_redundant():
            pass
        while moves_faces:
            self.place_faces()
            moves_faces = self.drop_redundant()
        order = np.argsort([-self.weight(rows & self.positives) for rows in self.box_rows], kind="stable")
        model = self.model([self.boxes[box] for box in order])
        if self.accepts is not None and not self.accepts(model):
            model = self.model(self.boxes)
        reworded = model.with_boxes([_as_equality(self.problem, each) for each in box] for box in model)
        return reworded if reworded == model or self.accepts is None or self.accepts(reworded) else model

    def each_box(self, step: int = 1) -> Iterator[int]:
        """Take the boxes in turn, with `elsewhere` set to the rows of all the others."""
        for box in range(len(self.boxes))[::step]:
            self.elsewhere = reduce(or_, self.box_rows[:box] + self.box_rows[box + 1 :], 0)
            yield box

    def drop_redundant(self) -> bool:
        size = len(self.boxes) + _n_conditions(self.boxes)
        for box in self.each_box(step=-1):
            self.try_replace(box, None)
        for box in self.each_box():
            self.drop_parts(box)
            self.reword(box)
        return len(self.boxes) + _n_conditions(self.boxes) < size

    def reword(self, box: int) -> None:
        """Replace each condition by the first plainer one that is no worse."""
        for condition in join(self.problem, self.boxes[box]) or ():
            rest = tuple(part for part in self.boxes[box] if part.feature != condition.feature)
            for plainer in rewordings(self.problem, condition):
                if self.try_replace(box, (*rest, *split(self.problem, plainer))):
                    break

    def drop_parts(self, box: int) -> None:
        """Drop a box's redundant parts, in linear time, since a wide table gives thousands of them."""
        # The parts that keep out fewest rows go first, which leaves few and strong ones.
        order = sorted(self.boxes[box], key=lambda part: -self.weight(self.passing(part)))
        within_later = list(accumulate(map(self.passing, reversed(order)), and_, initial=self.all_rows))
        within_later.pop()
        kept, within_earlier = dict.fromkeys(self.boxes[box]), self.all_rows
        for part in order:
            inside = within_earlier & within_later.pop()
            rest = (other for other in kept if other != part)
            if self.allows(box, rest, inside, -part.n_conditions):
                del kept[part]
                self.box_rows[box] = inside
                continue
            if (fewer := self.fewer_levels(box, kept, part)) != part:
                del kept[part]
                kept[fewer], part = None, fewer
            within_earlier &= self.passing(part)
        self.boxes[box] = tuple(kept)

    def fewer_levels(self, box: int, parts: Iterable[Condition], part: Condition) -> Condition:
        """Drop each redundant level from the box, and return what is left of `part`."""
        if not isinstance(part, LevelSet) or part.negated:
            return part
        rest, kept = [other for other in parts if other != part], dict.fromkeys(part.levels)
        positions = {level: place for place, level in enumerate(self.problem.features[part.feature].levels)}

        def parts_without(level: Level) -> Iterator[Condition]:
            yield from rest
            yield replace(part, levels=tuple(other for other in kept if other != level))

        for level in part.levels:
            inside = self.box_rows[box] & ~_to_rows(self.column(part.feature) == positions.get(level, -1))
            if len(kept) > 1 and self.allows(box, parts_without(level), inside, -1):
                del kept[level]
                self.box_rows[box] = inside
        return replace(part, levels=tuple(kept))

    def place_faces(self) -> None:
        for box in self.each_box():
            for part in self.boxes[box]:
                if isinstance(part, Interval) and (part.has_lower or part.has_upper):
                    rest = tuple(other for other in self.boxes[box] if other != part)
                    # Under a budget or a side constraint, a box may have to keep exactly its rows.
                    for keeps_rows in dict.fromkeys((self.keep_shape, True)):
                        placed = self.placed_face(box, part, self.inside(rest), keeps_rows)
                        if self.try_replace(box, (*rest, placed)):
                            break

    def placed_face(self, box: int, face: Interval, within_rest: Rows, keeps_rows: bool) -> Interval:
        """Move a face to its final threshold. An upper face is a lower one on the negated values."""
        sign, threshold = (1.0, face.lower) if face.has_lower else (-1.0, -face.upper)
        depends_on_face = within_rest & ~self.elsewhere

        def values(rows: Rows) -> Floats:
            found = sign * self.column(face.feature)[self.flags(rows)]
            return found[~np.isnan(found)]

        held = values(self.box_rows[box] if keeps_rows else self.box_rows[box] & self.positives)
        if not len(held):
            return face
        kept = held.min()
        outside = values(depends_on_face & ~(self.box_rows[box] if keeps_rows else self.positives))
        outside = outside[outside < kept]
        if not len(outside):
            return face if face.or_missing else Interval(face.feature)
        excluded = outside.max()
        if not keeps_rows:
            reachable_positives = values(depends_on_face & self.positives)
            kept = reachable_positives[reachable_positives > excluded].min(initial=kept)
        kind, near = self.problem.features[face.feature].kind, threshold if self.keep_shape else None
        column = self.column(face.feature)
        is_whole = not ((column > np.floor(column)) & (self.problem.weights > 0)).any()
        short = sign * short_threshold(kind, float(excluded), float(kept), near, is_whole=is_whole)
        return replace(face, lower=short + 0.0) if face.has_lower else replace(face, upper=short + 0.0)

    def try_replace(self, box: int, parts: Box | None) -> bool:
        """Replace a box, or remove it if `parts` is None, unless that makes the model worse."""
        inside = 0 if parts is None else self.inside(parts)
        added_conditions = _n_conditions([parts or ()]) - _n_conditions([self.boxes[box]])
        if not self.allows(box, parts, inside, added_conditions):
            return False
        self.boxes[box : box + 1] = [] if parts is None else [parts]
        self.box_rows[box : box + 1] = [] if parts is None else [inside]
        return True

    def allows(self, box: int, parts: Iterable[Condition] | None, inside: Rows, n_added: int) -> bool:
        """Whether a box may become `parts`, which hold the rows `inside`. Only `accepts` reads `parts`."""
        before, after = self.box_rows[box] | self.elsewhere, inside | self.elsewhere
        cost_change = self.problem.condition_cost * n_added - self.problem.box_cost * (parts is None)
        if before != after and (self.keep_shape or self.is_worse(before, after, cost_change)):
            return False
        if self.accepts is None:
            return True
        changed = [] if parts is None else [tuple(parts)]
        return self.accepts(self.model([*self.boxes[:box], *changed, *self.boxes[box + 1 :]]))

    def is_worse(self, before: Rows, after: Rows, cost_change: float) -> bool:
        misses = self.weight(before & self.positives) - self.weight(after & self.positives)
        alarms = self.weight(after & ~self.positives) - self.weight(before & ~self.positives)
        rise = misses + self.problem.negative_weight * alarms + cost_change
        return rise > _LOSS_TOLERANCE * self.problem.total_positive or any(
            not limit.is_met(self.flags(after), 0, 0) and limit.is_met(self.flags(before), 0, 0)
            for limit in self.limits
        )

    def model(self, boxes: Sequence[Box]) -> Boxes:
        joined = (join(self.problem, parts) for parts in boxes)
        return self.problem.make_boxes(box for box in joined if box is not None)

    def passing(self, part: Condition) -> Rows:
        if part not in self._passing:
            feature = self.problem.features[part.feature]
            self._passing[part] = _to_rows(part.holds(feature, self.column(part.feature)))
        return self._passing[part]

    def inside(self, parts: Box) -> Rows:
        return reduce(and_, map(self.passing, parts), self.all_rows)

    def weight(self, rows: Rows) -> float:
        rows &= self.all_rows
        return float(self.problem.weights @ self.flags(rows)) if self.is_weighted else rows.bit_count()

    def flags(self, rows: Rows) -> Flags:
        packed = np.frombuffer(rows.to_bytes((self.problem.n_rows + 7) // 8, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=self.problem.n_rows, bitorder="little").view(bool)


def _to_rows(flags: Flags) -> Rows:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _n_conditions(boxes: Sequence[Box]) -> int:
    return sum(part.n_conditions for parts in boxes for part in parts)
