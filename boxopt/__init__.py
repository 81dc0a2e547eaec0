"""A few readable rules for rare events, with a proof of how good they are.

The names in ``__all__`` are the public interface, together with ``boxopt.formulations``,
``boxopt.solvers``, ``boxopt.experiments`` and ``boxopt.testing``. Every other module is internal.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from boxopt.runtime.migrations import MovedModules as _MovedModules

__version__ = "0.2.0"

# It comes last, so it is asked only for modules that do not exist.
sys.meta_path.append(_MovedModules())

if TYPE_CHECKING:
    from boxopt.boxes import Boxes as Boxes
    from boxopt.conditions import Interval as Interval
    from boxopt.conditions import LevelSet as LevelSet
    from boxopt.conditions import Missing as Missing
    from boxopt.errors import BoxoptError as BoxoptError
    from boxopt.errors import InputError as InputError
    from boxopt.estimators import ExactBoxesClassifier as ExactBoxesClassifier
    from boxopt.estimators import FastBoxesClassifier as FastBoxesClassifier
    from boxopt.estimators import SparseBoxesClassifier as SparseBoxesClassifier
    from boxopt.experiments.comparison import compare as compare
    from boxopt.output.exporting import export as export
    from boxopt.output.plots import plot as plot
    from boxopt.output.report import report as report
    from boxopt.problem import Problem as Problem
    from boxopt.result import Result as Result
    from boxopt.result import Status as Status
    from boxopt.solving.api import solve as solve
    from boxopt.solving.near_best import alternatives as alternatives
    from boxopt.tables.training import read_table as read_table
    from boxopt.tradeoff import sweep as sweep
    from boxopt.validation.evaluating import evaluate as evaluate
    from boxopt.validation.validating import validate as validate
else:
    # Each is loaded on first use, so that `--help` and `predict` start quickly.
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
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'boxopt' has no attribute {name!r}")
        return getattr(import_module(f"boxopt.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
