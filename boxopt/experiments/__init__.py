"""Grids of runs from a TOML file, with their records and reports. The names in ``__all__`` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boxopt.experiments.runner import read_runs, run_experiment
    from boxopt.experiments.statistics import auh

# Loaded on first use, so that neither a worker nor `compare` loads the reports.
_MODULES = {"auh": "statistics", "read_runs": "runner", "run_experiment": "runner"}

__all__ = ["auh", "read_runs", "run_experiment"]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'boxopt.experiments' has no attribute {name!r}")
    return getattr(import_module(f"boxopt.experiments.{_MODULES[name]}"), name)
