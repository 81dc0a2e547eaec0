"""A few readable rules for rare events, with a proof of how good they are.

The names in ``__all__`` are the public interface, together with ``boxopt.formulations``,
``boxopt.solvers``, ``boxopt.experiments`` and ``boxopt.testing``. Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from boxopt.boxes import Boxes
    from boxopt.conditions import Interval, LevelSet, Missing
    from boxopt.errors import BoxoptError, InputError
    from boxopt.estimators import ExactBoxesClassifier, FastBoxesClassifier, SparseBoxesClassifier
    from boxopt.experiments.comparison import compare
    from boxopt.output.exporting import export
    from boxopt.output.plots import plot
    from boxopt.output.report import report
    from boxopt.problem import Problem
    from boxopt.result import Result, Status
    from boxopt.solving.api import solve
    from boxopt.solving.near_best import alternatives
    from boxopt.tables.training import read_table
    from boxopt.tradeoff import sweep
    from boxopt.validation.evaluating import evaluate
    from boxopt.validation.validating import validate

# Loaded on first use, so that `--help` and `predict` start quickly.
_MODULE_OF = {
    "Boxes": "boxes",
    "BoxoptError": "errors",
    "ExactBoxesClassifier": "estimators",
    "FastBoxesClassifier": "estimators",
    "InputError": "errors",
    "Interval": "conditions",
    "LevelSet": "conditions",
    "Missing": "conditions",
    "Problem": "problem",
    "Result": "result",
    "SparseBoxesClassifier": "estimators",
    "Status": "result",
    "alternatives": "solving.near_best",
    "compare": "experiments.comparison",
    "evaluate": "validation.evaluating",
    "export": "output.exporting",
    "plot": "output.plots",
    "read_table": "tables.training",
    "report": "output.report",
    "solve": "solving.api",
    "sweep": "tradeoff",
    "validate": "validation.validating",
}

__all__ = [
    "Boxes",
    "BoxoptError",
    "ExactBoxesClassifier",
    "FastBoxesClassifier",
    "InputError",
    "Interval",
    "LevelSet",
    "Missing",
    "Problem",
    "Result",
    "SparseBoxesClassifier",
    "Status",
    "alternatives",
    "compare",
    "evaluate",
    "export",
    "plot",
    "read_table",
    "report",
    "solve",
    "sweep",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'boxopt' has no attribute {name!r}")
    return getattr(import_module(f"boxopt.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
