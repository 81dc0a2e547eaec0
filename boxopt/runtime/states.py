"""The states of a solve. Each equals its text, which is what results, records and JSON hold."""

from enum import StrEnum


class Status(StrEnum):
    """What is known of a solve's answer. Each member equals its name in lower case.

    Examples
    --------
    >>> from boxopt import Status
    >>> Status.OPTIMAL == "optimal"
    True
    """

    OPTIMAL = "optimal"
    """Proved: no model within `max_boxes` has a loss lower by more than `tolerance`."""
    FEASIBLE = "feasible"
    """A model that meets every requirement, without that proof."""
    INFEASIBLE = "infeasible"
    """Proved: no model meets the requirements."""
    NO_SOLUTION = "no_solution"
    """No model was found, and none is ruled out."""


class StopReason(StrEnum):
    """Why a search ended."""

    PROOF = "proof"
    GAP = "gap"
    TIME_LIMIT = "time_limit"
    WORK_LIMIT = "work_limit"
    """Under a time limit of "auto", more work would have bought little."""
    INTERRUPT = "interrupt"
    SOLVER_LIMIT = "solver_limit"
    FAILURE = "failure"
    FINISHED = "finished"
    """A heuristic alone ran to its end."""


class Phase(StrEnum):
    """What a solve is doing, as `Progress.stage` gives it."""

    FAST_BOXES = "Fast Boxes"
    BUILDING = "building the model"
    WRITING = "writing the model"
    POLISHING = "polishing"
    SEEKING_START = "looking for a start"
    SOLVING = "solving"
    FINISHING = "finishing"


class WarmStart(StrEnum):
    """The heuristic whose model the search starts from."""

    POLISHED = "polished"
    FAST = "fast"
    NONE = "none"
    GIVEN = "given"
    """The user's own model."""
