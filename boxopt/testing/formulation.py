"""`check_formulation`, which chooses the cases and runs the checks on each."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Literal

from boxopt.errors import BoxoptError, InputError, checked_count
from boxopt.problem import Problem, with_basic_conditions
from boxopt.testing.cases import (
    ASPECTS,
    Case,
    Loss,
    cases_with,
    cases_with_all_conditions,
    describe,
    supported_cases,
)

if TYPE_CHECKING:
    from boxopt.formulations import Formulation
    from boxopt.formulations.contract import Extension


def check_formulation(
    formulation: str | Formulation | type[Formulation],
    problems: Problem | Iterable[Problem] | None = None,
    *,
    boxes: int = 2,
    loss: Loss | Literal["auto"] = "auto",
    unsupported: Collection[str] = (),
    seed: int = 0,
    extend: Extension | str | Iterable[Extension | str] = (),
) -> None:
    """Test a formulation against enumeration on small problems.

    It checks the contract, that no state is kept, that boxes survive `encode` and `decode`, and that the
    solver's optimum decodes to boxes of that value, which no enumerated model beats.

    Parameters
    ----------
    formulation : Formulation, type or str
        An instance, a class, the name of a built-in formulation, or ``"FILE.py:Name"``.
    problems : Problem or iterable of Problem, optional
        Your own, small enough to enumerate: about 20 rows and 2 or 3 features. By default, seeded ones with
        the features x0 and x1, ties, duplicates, and whatever is not `unsupported`.
    boxes : int, default 2
        Models are built for 1 up to this many boxes.
    loss : {"auto", "problem", "encode"} or callable, default "auto"
        What the model is meant to minimise. "problem" is the problem's own loss. A function
        ``loss(problem, boxes)`` gives yours, or None for boxes that your constraints forbid. "encode" trusts
        the model for both, and so cannot tell a constraint that is too tight from one that is intended.
        "auto" is "encode" for what extends `Ladder` or `Paper`, and otherwise "problem".
    unsupported : collection of str, optional
        What `build` refuses with `InputError`: any of "weights", "costs", "categories", "missing" and
        "requirements". To ignore one silently is a failure.
    seed : int, default 0
        Seeds the problems and the models that are tried on them.
    extend : function, "FILE.py:name" or a list of them, optional
        What ``solve(extend=...)`` would add to the formulation's model.

    Raises
    ------
    AssertionError
        If the formulation is wrong. The message gives the cause, and the problem that shows it.
    InputError
        If an argument is not valid, or a problem is too large to enumerate.

    Examples
    --------
    >>> from boxopt import Problem
    >>> from boxopt.formulations import Ladder
    >>> from boxopt.testing import check_formulation
    >>> problem = Problem([[1], [2], [3], [4], [5]], [0, 1, 1, 0, 0])
    >>> check_formulation(Ladder(), problem, boxes=1)

    A formulation that decodes to the wrong boxes fails:

    >>> class DecodesNothing(Ladder):
    ...     def decode(self, model, problem):
    ...         return problem.make_boxes([])
    >>> check_formulation(DecodesNothing(), problem, boxes=1)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: DecodesNothing fails a round trip: ...
    """
    # Imported here, so that `brute_force` can be used without loading Pyomo.
    from boxopt.formulations.contract import Extended, find_extensions, traits_of
    from boxopt.formulations.lookup import find_formulation
    from boxopt.testing.checks import CaseChecker, label

    sizes = range(1, checked_count("the number of boxes", boxes, minimum=1) + 1)
    seed = checked_count("the seed", seed)
    unsupported = [unsupported] if isinstance(unsupported, str) else list(unsupported)
    if unknown := [aspect for aspect in unsupported if aspect not in ASPECTS]:
        raise InputError(f"unsupported takes {', '.join(ASPECTS)}, not {unknown[0]!r}")
    if not (callable(loss) or loss in ("auto", "problem", "encode")):
        raise InputError(f'loss must be "auto", "problem", "encode" or a function, not {loss!r}')
    if problems is None:
        cases = [case for size in sizes for case in supported_cases(unsupported, size, seed)]
        refused = [case for aspect in unsupported for case in cases_with((aspect,), 1, seed)]
    else:
        cases, refused = _own_cases(problems, sizes), []
    try:
        chosen = find_formulation(formulation)
    except InputError as error:
        raise AssertionError(str(error)) from error
    if functions := find_extensions(extend):
        chosen = Extended(chosen, functions)
    traits = traits_of(chosen)
    if problems is None and traits.has_all_conditions:
        cases += cases_with_all_conditions(unsupported)
    if not traits.has_all_conditions:
        cases = [case._replace(problem=with_basic_conditions(case.problem)) for case in cases]
    if loss == "auto":
        is_extended = functions or (traits.has_guaranteed_names and not traits.is_standard)
        loss = "encode" if is_extended or traits.counts_errors_its_own_way else "problem"

    name = label(chosen)
    is_solved = False
    # Another case is built in the middle of each check, to expose any state that the formulation keeps.
    for case, other in zip(cases, [*cases[1:], cases[0]], strict=True):
        is_solved |= CaseChecker(chosen, case, loss, seed).run(other)
    if not is_solved:
        raise AssertionError(f"{name} is infeasible on every problem, so nothing was checked")
    for case in refused:
        try:
            chosen.build(case.problem, case.n_boxes)
        except BoxoptError:
            continue
        except Exception as error:
            outcome = f"it raised {type(error).__name__}: {error}"
        else:
            outcome = "it built a model, whose optimum would be reported as proved"
        raise AssertionError(
            f"{name}.build must raise InputError for what is unsupported, but {outcome}.\n\n{describe(case)}"
        )


def _own_cases(problems: Problem | Iterable[Problem], sizes: range) -> list[Case]:
    listed = list(problems) if isinstance(problems, Iterable) else [problems]
    if not listed or not all(isinstance(problem, Problem) for problem in listed):
        raise InputError("problems must be a boxopt.Problem, or a list of at least one")
    return [
        Case(f"your problem {number}", problem, size)
        for size in sizes
        for number, problem in enumerate(listed, start=1)
    ]
