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
    from boxopt.data.api import read_table
    from boxopt.errors import BoxoptError, InputError
    from boxopt.estimators import ExactBoxesClassifier, FastBoxesClassifier, SparseBoxesClassifier
    from boxopt.evaluation.api import evaluate
    from boxopt.evaluation.validation import validate
    from boxopt.exact import solve
    from boxopt.exact.short_models.near_best import alternatives
    from boxopt.experiments.comparison import compare
    from boxopt.problem import Problem
    from boxopt.render.exporting import export
    from boxopt.render.page import report
    from boxopt.render.plots import plot
    from boxopt.result import Result, Status
    from boxopt.tradeoff import sweep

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
    "alternatives": "exact.short_models.near_best",
    "compare": "experiments.comparison",
    "evaluate": "evaluation.api",
    "export": "render.exporting",
    "plot": "render.plots",
    "read_table": "data.api",
    "report": "render.page",
    "solve": "exact",
    "sweep": "tradeoff",
    "validate": "evaluation.validation",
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
