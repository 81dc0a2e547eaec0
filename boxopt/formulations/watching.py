"""Watching what a user's code reads from an outline, so that it cannot pass for the whole model."""

from __future__ import annotations

import logging
import math
import sys
from functools import cache
from typing import Any

import pyomo.environ as pyo

from boxopt.formulations.base import build_unreduced_base_model
from boxopt.formulations.contract import Formulation
from boxopt.formulations.reductions import (
    NO_REDUCTIONS,
    NoOutlineError,
    Reductions,
    building,
    is_outlining,
)
from boxopt.problem import Problem

# Solvers, writers and transformations all go through a model by one of these methods.
_TRAVERSALS = frozenset(
    {"block_data_objects", "collect_ctypes", "component_data_objects", "component_map", "component_objects"}
)
_EXAMPLE_NAMES = frozenset({"covered", "example_of_row", "examples", "negatives", "positives", "weight"})


class Watch:
    """Raises `NoOutlineError` at a read that the whole model would answer differently."""

    def __init__(self, formulation: type[Formulation]) -> None:
        self._absent_names = _names_beyond_outline(formulation)
        self.has_read_examples = False

    def see(self, name: str) -> None:
        if name in self._absent_names or (name in _TRAVERSALS and is_outlining()):
            raise NoOutlineError
        if name in _EXAMPLE_NAMES and is_outlining():
            self.has_read_examples = True


class Outline(pyo.ConcreteModel):
    """A model that shows each name that is looked up to its `Watch`."""

    _watch: Watch

    @classmethod
    def of(cls, base_model: pyo.ConcreteModel, formulation: type[Formulation]) -> Outline:
        """Turn a finished base model into the outline of this built-in formulation."""
        base_model._watch = Watch(formulation)
        base_model.__class__ = cls
        return base_model

    @property
    def has_read_examples(self) -> bool:
        """Whether what was added may depend on which rows share an example."""
        return self._watch.has_read_examples

    def __getattribute__(self, name: str) -> Any:
        # A copy has no attributes until its state is set.
        if watch := object.__getattribute__(self, "__dict__").get("_watch"):
            watch.see(name)
        return super().__getattribute__(name)

    def component(self, name_or_object: Any) -> Any:
        if isinstance(name_or_object, str):
            self._watch.see(name_or_object)
        return super().component(name_or_object)


@cache
def _names_beyond_outline(formulation: type[Formulation]) -> frozenset[str]:
    """Found from a tiny problem with a missing value, which between these builds has every component."""
    problem = Problem([[0], [1], [2], [math.nan]], [0, 1, 0, 1], condition_types="all")

    def names(n_boxes: int, reductions: Reductions) -> frozenset[str]:
        with building(problem, reductions):
            return frozenset(vars(formulation().build(problem, n_boxes)))

    shared = {*vars(build_unreduced_base_model("outline", problem, 1)), "as_built"}
    return (names(1, NO_REDUCTIONS) | names(2, Reductions.of(problem))) - shared


def _is_not_about_outline(_: logging.LogRecord) -> bool:
    """Pyomo logs an error for the component that it was building, though the user did nothing wrong."""
    return not isinstance(sys.exc_info()[1], NoOutlineError)


logging.getLogger("pyomo.core").addFilter(_is_not_about_outline)
