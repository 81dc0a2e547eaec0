"""Which problems a formulation is checked on, and against what."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Literal

from boxopt.errors import BoxoptError, InputError, checked_count
from boxopt.problem import Problem
from boxopt.testing.cases import TRAITS, Case, cases_with, describe, supported_cases
from boxopt.testing.loss import Loss

if TYPE_CHECKING:
    from boxopt.formulations import Formulation


def check_formulation(
    formulation: str | Formulation | type[Formulation],
    problems: Problem | Iterable[Problem] | None = None,
    *,
    boxes: int = 2,
    loss: Loss | Literal["auto"] = "auto",
    unsupported: Collection[str] = (),
    seed: int = 0,
) -> None:
    """Raise `AssertionError`, with the cause and the problem that shows it, if the formulation is wrong.

    It checks the contract, that no state is kept, that boxes survive `encode` and `decode`, and that the
    solver's optimum decodes to boxes of that value, which no enumerated model beats.

    Parameters
    ----------
    formulation : Formulation, its class, or "FILE.py:Name"
    problems : Problem or several, optional
        Your own, small enough to enumerate: about 20 rows and 2 or 3 features. By default, seeded ones with
        the features x0 and x1, ties, duplicates, and each trait that is not `unsupported`.
    boxes : int
        Models are built for 1 up to this many boxes.
    loss : "auto", "problem", "encode" or callable
        What the model is meant to minimise. "problem" is the problem's own loss. A function
        ``loss(problem, boxes)`` gives yours, or None for boxes that your constraints forbid. "encode" takes
        the model's word for both, and so cannot tell a constraint that is too tight from one that is meant.
        "auto" is "encode" for what extends `Ladder` or `Paper`, and otherwise "problem".
    unsupported : names from "weights", "costs", "categories", "missing" and "requirements"
        What `build` refuses with `InputError`. To ignore one silently is a failure.
    seed : int
    """
    # Imported here, so that `brute_force` can be used without loading Pyomo.
    from boxopt.formulations.lookup import find_formulation
    from boxopt.formulations.traits import traits_of
    from boxopt.testing.trial import Trial

    sizes = range(1, checked_count("the number of boxes", boxes, minimum=1) + 1)
    seed = checked_count("the seed", seed)
    unsupported = [unsupported] if isinstance(unsupported, str) else list(unsupported)
    if unknown := [trait for trait in unsupported if trait not in TRAITS]:
        raise InputError(f"unsupported takes {', '.join(TRAITS)}, not {unknown[0]!r}")
    if not (callable(loss) or loss in ("auto", "problem", "encode")):
        raise InputError(f'loss must be "auto", "problem", "encode" or a function, not {loss!r}')
    if problems is None:
        cases = [case for size in sizes for case in supported_cases(unsupported, size, seed)]
        refused = [case for trait in unsupported for case in cases_with((trait,), 1, seed)]
    else:
        cases, refused = _own_cases(problems, sizes), []
    try:
        chosen = find_formulation(formulation)
    except InputError as error:
        raise AssertionError(str(error)) from error
    if loss == "auto":
        traits = traits_of(chosen)
        loss = "encode" if traits.has_frame and not traits.is_standard else "problem"

    name = type(chosen).__name__
    is_solved = False
    # Something else is built in the middle of each trial, to upset whatever the formulation remembers.
    for case, other in zip(cases, [*cases[1:], cases[0]], strict=True):
        is_solved |= Trial(chosen, case, loss, seed).run(other)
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
