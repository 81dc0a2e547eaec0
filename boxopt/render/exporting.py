"""A model in a form that works without boxopt."""

from collections.abc import Callable

from boxopt.boxes import Boxes
from boxopt.errors import InputError
from boxopt.render.python import to_python
from boxopt.render.sql import to_sql
from boxopt.syntax.writing import write_rules


def export(boxes: Boxes, format: str = "text") -> str:
    """Write a model in a form that works without boxopt.

    Parameters
    ----------
    boxes : Boxes
        The model, such as ``result.boxes`` or an estimator's ``boxes_``.
    format : {"text", "sql", "python"}, default "text"
        The rules in words, one SQL expression for a WHERE clause, or the source of a Python module that
        needs only the standard library.

    Returns
    -------
    str
        The exported model, ending in a line break.

    Raises
    ------
    InputError
        If the format is unknown, or SQL cannot express a name or a level that the rules use.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Interval, Problem, export
    >>> problem = Problem(pd.DataFrame({"torque": [40, 50, 70]}), ["ok", "ok", "fault"])
    >>> boxes = problem.make_boxes([[Interval(0, lower=65)]])
    >>> print(export(boxes, "sql"), end="")
    COALESCE(
      ("torque" BETWEEN CAST(65 AS DOUBLE) AND CAST(9e999 AS DOUBLE)),
      1 = 0)
    """
    if not isinstance(boxes, Boxes):
        raise InputError(
            f"export takes Boxes, such as result.boxes or classifier.boxes_, not {type(boxes).__name__}"
        )
    if format not in _WRITERS:
        raise InputError(f"the format must be text, sql or python, not {format!r}")
    return _WRITERS[format](boxes) + "\n"


def _to_text(boxes: Boxes) -> str:
    return write_rules(boxes.features, boxes.boxes, boxes.labels)


_WRITERS: dict[str, Callable[[Boxes], str]] = {"text": _to_text, "sql": to_sql, "python": to_python}
