"""What a formulation declares about its model, so that nothing else needs to ask for its class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from boxopt.formulations.contract import Formulation
from boxopt.problem import Problem


@dataclass(frozen=True)
class Traits:
    """The properties of a formulation's model. The defaults assume nothing, as for a user's own model."""

    name: str
    is_standard: bool = False
    """The model has the problem's own loss and requirements, and nothing more."""
    has_guaranteed_names: bool = False
    """The model has the guaranteed names, and any variable that `encode` leaves alone is a user's."""
    has_all_conditions: bool = False
    """The model has the kinds of condition that ``condition_types="all"`` adds."""
    smaller_formulation: str | None = None
    """A built-in formulation to suggest if this one is too large."""
    count_constraints: Callable[[Problem], int] | None = None
    """A lower bound on the model's constraints that needs no building."""
    compact_form: Callable[[Problem, int], Formulation | None] = lambda problem, n_boxes: None
    """A smaller model with the same optimum for this problem and number of boxes, if there is one."""
    counts_errors_its_own_way: bool = False
    """A row near a face is an error, so the model's loss is not the problem's."""
    has_own_decode: bool = False
    """A subclass reads the boxes in its own way, so only the MILP gives its answer."""
    is_extensible: bool = True
    """Constraints may be added to the model."""
    extensions: tuple[str, ...] = ()
    """The names of the functions that add to the model."""

    def inherited_by(self, name: str) -> Traits:
        """The traits that still hold for a subclass, which may change the objective and the constraints."""
        return Traits(
            name,
            has_guaranteed_names=self.has_guaranteed_names,
            has_all_conditions=self.has_all_conditions,
            smaller_formulation=self.smaller_formulation,
            counts_errors_its_own_way=self.counts_errors_its_own_way,
            has_own_decode=self.has_own_decode,
            is_extensible=self.is_extensible,
        )


def traits_of(formulation: Formulation) -> Traits:
    """What the formulation's ``__boxopt_traits__`` method declares or inherits, or else the defaults."""
    kind = type(formulation)
    declare = getattr(formulation, "__boxopt_traits__", None)
    if declare is None:
        has_all = getattr(formulation, "condition_types", "basic") == "all"
        return Traits(kind.__name__, has_all_conditions=has_all)
    traits: Traits = declare()
    declaring = next(each for each in kind.__mro__ if "__boxopt_traits__" in vars(each))
    if declaring is kind:
        return traits
    return replace(
        traits.inherited_by(kind.__name__), has_own_decode=kind.decode is not vars(declaring).get("decode")
    )
