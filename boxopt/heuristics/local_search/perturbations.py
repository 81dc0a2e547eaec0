"""Random perturbations, which move a model out of a local optimum."""

from boxopt.geometry.grid import MISSING, OPEN_LOWER
from boxopt.heuristics.local_search.moves import (
    Examples,
    Scratch,
    State,
    mark_covered,
    set_interval,
    set_levels,
)
from boxopt.runtime.jit import Random, as_int, inlined, random_index, subroutine, uniform

NO_FEATURE = -1


@subroutine
def _missed_positive(examples: Examples, state: State, scratch: Scratch, random: Random) -> int:
    """A positive outside every box, or any positive if there is none."""
    covered = scratch.marks[: examples.n_positives]
    for row in range(len(covered)):
        covered[row] = 0
    mark_covered(state, -1, covered, 1)
    count = 0
    for row in range(len(covered)):
        scratch.rows[count] = row
        count += covered[row] == 0
    return scratch.rows[random_index(random, count)] if count else random_index(random, len(covered))


@subroutine
def _covered_positive(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    count = 0
    for row in range(examples.n_positives):
        scratch.rows[count] = row
        count += state.failures[box, row] == 0
    return scratch.rows[random_index(random, count)] if count else random_index(random, examples.n_positives)


@subroutine
def _set_condition(
    examples: Examples, state: State, scratch: Scratch, box: int, feature: int, lower: int, upper: int
) -> None:
    """Set a feature's faces, except any that the requirements ban. A category gets the ends as its levels."""
    n_cells = examples.n_cells[feature]
    if examples.is_category[feature]:
        for cell in range(n_cells):
            scratch.levels[examples.first_cell[feature] + cell] = (cell == lower) | (cell == upper)
        set_levels(examples, state, box, feature, scratch.levels, lower == OPEN_LOWER)
    else:
        lower = lower if examples.may_have_lower[feature] else OPEN_LOWER
        upper = upper if examples.may_have_upper[feature] else n_cells
        set_interval(examples, state, box, feature, lower, upper)


@inlined
def _restart(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> None:
    """Start afresh from some of the faces of the hull of one or two missed positives."""
    state.used[box] = 0
    first = _missed_positive(examples, state, scratch, random)
    second = _missed_positive(examples, state, scratch, random) if uniform(random) < 0.7 else first
    n_features = len(examples.n_cells)
    closed_share = min(1.0, (1 + 12 * uniform(random) ** 2) / n_features)
    for feature in range(n_features):
        one, other = examples.codes[feature, first], examples.codes[feature, second]
        lower, upper = as_int(min(one, other)), as_int(max(one, other))
        if lower == MISSING or uniform(random) > closed_share:
            lower, upper = OPEN_LOWER, examples.n_cells[feature]
        _set_condition(examples, state, scratch, box, feature, lower, upper)
    state.used[box] = 1


@inlined
def _grow(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    """Grow the box until it holds another positive. Returns one of the features that moved."""
    row, moved, n_moved = _missed_positive(examples, state, scratch, random), NO_FEATURE, 0
    if uniform(random) < 0.5:
        for _ in range(8):
            other = random_index(random, examples.n_positives)
            row = other if state.failures[box, other] else row
    for feature in range(len(examples.n_cells)):
        code = as_int(examples.codes[feature, row])
        lower, upper = as_int(state.lower[box, feature]), as_int(state.upper[box, feature])
        if code == MISSING:
            _set_condition(examples, state, scratch, box, feature, code, as_int(examples.n_cells[feature]))
        elif examples.is_category[feature]:
            for cell in range(examples.first_cell[feature], examples.first_cell[feature + 1]):
                scratch.levels[cell] = state.allowed[box, cell] | (
                    cell == examples.first_cell[feature] + code
                )
            set_levels(examples, state, box, feature, scratch.levels, lower == OPEN_LOWER)
        elif not lower <= code <= upper:
            set_interval(examples, state, box, feature, min(lower, code), max(upper, code))
            n_moved += 1
            moved = feature if random_index(random, n_moved) == 0 else moved
    return moved


@inlined
def _drop_condition(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    """Remove one of the box's conditions."""
    chosen, seen = NO_FEATURE, 0
    for feature in range(len(examples.n_cells)):
        if state.conditions[box, feature]:
            seen += 1
            chosen = feature if random_index(random, seen) == 0 else chosen
    if chosen != NO_FEATURE:
        lower, upper = as_int(OPEN_LOWER), as_int(examples.n_cells[chosen])
        if state.conditions[box, chosen] == 2 and not examples.is_category[chosen]:
            if uniform(random) < 0.5:
                lower = state.lower[box, chosen]
            else:
                upper = state.upper[box, chosen]
        _set_condition(examples, state, scratch, box, chosen, lower, upper)
    return chosen


@inlined
def _split(
    examples: Examples, state: State, scratch: Scratch, box: int, other_box: int, random: Random
) -> int:
    """Cut the box at one of its positives. If `other_box` is another box, it becomes the other part."""
    feature = random_index(random, len(examples.n_cells))
    code = as_int(examples.codes[feature, _covered_positive(examples, state, scratch, box, random)])
    if code == MISSING:
        return NO_FEATURE
    lower, upper = as_int(state.lower[box, feature]), as_int(state.upper[box, feature])
    keeps_upper_part = uniform(random) < 0.5
    if other_box != box:
        for field in (state.lower, state.upper, state.allowed, state.conditions, state.failures):
            for position in range(field.shape[1]):
                field[other_box, position] = field[box, position]
        state.used[other_box] = 1
        if keeps_upper_part:
            _set_condition(examples, state, scratch, other_box, feature, lower, code)
        else:
            _set_condition(examples, state, scratch, other_box, feature, code, upper)
    if keeps_upper_part or examples.is_category[feature]:
        _set_condition(examples, state, scratch, box, feature, code, upper)
    else:
        _set_condition(examples, state, scratch, box, feature, lower, code)
    return feature


@inlined
def perturb(examples: Examples, state: State, scratch: Scratch, box: int, random: Random) -> int:
    """Perturb a box. Returns a tabu feature, which the next moves must leave alone or they would undo it."""
    choice = uniform(random)
    if choice < 0.25 or not state.used[box]:
        _restart(examples, state, scratch, box, random)
        return NO_FEATURE
    if choice < 0.5:
        return _grow(examples, state, scratch, box, random)
    if choice < 0.7:
        return _drop_condition(examples, state, scratch, box, random)
    other_box = random_index(random, len(state.used)) if choice < 0.8 else box
    return _split(examples, state, scratch, box, other_box, random)
