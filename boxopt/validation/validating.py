"""`validate`: estimating how a result's rules will do on the rows that they will be used on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from boxopt.boxes import Boxes
from boxopt.errors import InputError, checked_count, checked_digits, checked_time_limit, is_auto
from boxopt.problem import Problem, row_weights, with_requirements
from boxopt.result import Result
from boxopt.runtime import defaults
from boxopt.solving.cautions import data_warnings
from boxopt.tables.table import FileStyle
from boxopt.validation.estimates import HeldOut
from boxopt.validation.evaluating import evaluate, evaluate_file
from boxopt.validation.figures import Evaluation, Tally
from boxopt.validation.fitting import with_cautions
from boxopt.validation.folds import Folds
from boxopt.validation.splits import checked_scheme


def validate(
    problem: Problem,
    result: Result | Sequence[Any],
    folds: int = defaults.FOLDS,
    *,
    boxes: int | Literal["auto"] | None = None,
    by: Literal["weight", "size"] | None = None,
    time: Any = None,
    group: Any = None,
    test: tuple[Any, ...] | None = None,
    time_limit: float | Literal["auto"] | None = "auto",
    threads: int | None = None,
    seed: int = 0,
    digits: int | None = None,
    **solve_arguments: Any,
) -> Any:
    """Estimate how a result's rules will do on new data, as ``boxopt fit`` does.

    Each fold is predicted by rules learnt afresh from other rows, with Fast Boxes and polishing. The folds
    are random and stratified, unless `time`, `group` or `test` is given.

    Parameters
    ----------
    result : Result or list of TradeoffPoint
        What `solve` or `sweep` gave for the problem. For a sweep, a list of `HeldOut` is returned, with one
        for each model, and otherwise one `HeldOut`.
    boxes : int or "auto", optional
        The most boxes in a fold's model. By default what `solve` was allowed, or the default of `sweep`.
    by : "weight" or "size", optional
        What a sweep varied. By default its models tell, unless there is only one.
    time : feature name, array of shape (n_rows,) or True, optional
        Test each period after learning from the earlier ones. True is the order of the rows.
    group : feature name or array of shape (n_rows,), optional
        Keep the rows of each group, such as a customer, on one side of every split.
    test : (X, y) or (X, y, dict), optional
        Score the result's own rules on these rows, in place of any folds. The dict has further arguments of
        `evaluate`, such as their `amount` and `sample_weight`.
    time_limit : float, "auto" or None
        Seconds for all folds together. With "auto", each does a fixed amount of work; through `solve`,
        it is 10.
    threads, seed, digits
        As in `solve`. A result that was rounded needs its `digits` again.
    **solve_arguments
        With any, such as a custom `formulation`, each fold goes through `solve` with them.

    Examples
    --------
    >>> from boxopt import Problem, solve, validate
    >>> X = [[row % 10] for row in range(120)]
    >>> problem = Problem(X, [x >= 8 for (x,) in X], condition_cost=0.5)
    >>> held_out = validate(problem, solve(problem, boxes=1), folds=2, time=True, time_limit=None)
    >>> [fold.name for fold in held_out.folds], held_out.estimate("lift").value
    (['rows 41 to 80', 'rows 81 to 120'], 5.0)
    """
    is_sweep = isinstance(result, Sequence) and all(hasattr(point, "negative_weight") for point in result)
    if not (isinstance(problem, Problem) and (is_sweep or isinstance(result, Result))):
        raise InputError("validate takes a Problem, and what solve or sweep gave for it")
    if by is not None and not (is_sweep and by in ("weight", "size")):
        raise InputError(f'by is for a sweep, and must be "weight" or "size", not {by!r}')
    models = [
        each.boxes for each in ([result] if isinstance(result, Result) else result) if each.boxes is not None
    ]
    if not models:
        raise InputError("the result has no model to validate")
    for model in models:
        check_same_features(problem, model)
    scheme = checked_scheme(problem, time, group)
    settings: dict[str, Any] = {
        "boxes": getattr(result, "max_boxes", defaults.MAX_BOXES) if boxes is None else boxes,
        "time_limit": "auto" if is_auto(time_limit) else checked_time_limit(time_limit),
        "threads": threads,
        "seed": checked_count("the seed", seed),
    }
    split = Folds(problem, folds, scheme, **settings)
    if test is not None:
        if scheme.kind != "random":
            raise InputError(
                "a test set takes the place of the folds, so it cannot go with a time or a group"
            )
        unused = [name for name, value in {"boxes": boxes, "digits": digits}.items() if value is not None]
        if unused := [*unused, *solve_arguments]:
            raise InputError(f"a test set scores the result's own rules, so it takes no {unused[0]}")
        estimates = [_tested(problem, model, test) for model in models]
    elif not isinstance(result, Result):
        if solve_arguments or digits is not None:
            raise InputError(
                "a sweep does not use solve, so its folds take neither digits nor solve's arguments"
            )
        weights = [point.negative_weight for point in result]
        sizes = [point.n_conditions for point in result]
        # A sweep by weight has each weight once, and one by size has only the problem's own.
        if by == "size" or (by is None and set(weights) == {problem.negative_weight} and any(sizes)):
            estimates = split.by_size(sizes)
        else:
            estimates = split.by_weight(weights)
    elif result.rounding_cost is not None and digits is None:
        raise InputError("the result was rounded with digits=, so pass that too")
    elif result.extensions and "extend" not in solve_arguments:
        raise InputError("the result was solved with extend=, so pass that too")
    elif defaults.is_custom(result.formulation) and "formulation" not in solve_arguments:
        raise InputError(f"the result has the formulation {result.formulation}; pass it as formulation= too")
    else:
        split = replace(split, digits=checked_digits(digits), solver_arguments=solve_arguments or None)
        if n_tiers := result.max_tiers:
            split = replace(split, n_tiers=n_tiers, boxes=boxes or max(1, result.max_boxes // n_tiers))
        estimates = [split.beside(split.estimate(with_requirements(problem, **result.stricter)), result)]
    estimates = [
        replace(estimate, warnings=all_warnings(problem, with_cautions(split, model, estimate), estimate))
        for model, estimate in zip(models, estimates, strict=True)
    ]
    return estimates if is_sweep else estimates[0]


def all_warnings(problem: Problem, boxes: Boxes | None, held_out: HeldOut | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*data_warnings(problem, [boxes]), *(held_out.warnings if held_out else ())]))


def check_same_features(problem: Problem, boxes: Boxes) -> None:
    if boxes.features != problem.features:
        raise InputError("the result is of another problem: its features differ from this one's")


def _tested(problem: Problem, boxes: Boxes, test: Any) -> HeldOut:
    if not (
        isinstance(test, tuple | list)
        and len(test) in (2, 3)
        and all(isinstance(each, Mapping) for each in test[2:])
    ):
        raise InputError("test must be a pair: the rows, and their labels; a dict for evaluate may follow")
    arguments = test[2] if len(test) == 3 else {}
    in_training = {
        "amount": problem.amounts is not None,
        "sample_weight": (row_weights(problem) != problem.counts).any(),
        "counts": (problem.counts != 1).any(),
    }
    caveats = tuple(
        f"The training rows had {name}=, but the test rows were given none."
        for name, was_given in in_training.items()
        if was_given and name not in arguments
    )
    return replace(_on_test_set(evaluate(boxes, test[0], test[1], **arguments)), caveats=caveats)


def on_test_file(boxes: Boxes, source: str, style: FileStyle, **columns: Any) -> HeldOut:
    """A fault in the test file must not cost the user the search, so it only takes the estimate away."""
    try:
        found, notes = evaluate_file(boxes, source, style, is_shared=True, **columns)
        return replace(_on_test_set(found), caveats=tuple(notes))
    except InputError as error:
        return HeldOut(scheme="test", missing=str(error))


def _on_test_set(found: Evaluation) -> HeldOut:
    if not found._tallies:
        raise InputError("the test rows have no labels")
    tally, *money = found._tallies
    return HeldOut(
        (tally.counts,),
        n_folds=1,
        n_asked=1,
        scheme="test",
        by_amount=tuple(each.counts for each in money),
        test=found,
        tiers=found.tiers,
        average_precision=found.average_precision,
        warnings=found.warnings,
        tally=tally,
        amount_tally=money[0] if money else Tally(),
    )
