"""A model in a form that works without boxopt."""

import re
import warnings
from collections.abc import Callable

from boxopt.boxes import Boxes
from boxopt.errors import InputError, InputWarning
from boxopt.output.python import to_python
from boxopt.output.sql import caveat_comments, overridden_columns, to_sql
from boxopt.rule_text import write_rules


def export(
    boxes: Boxes, format: str = "text", *, dialect: str | None = None, which_rule: bool = False
) -> str:
    """Write a model in a form that works without boxopt.

    Parameters
    ----------
    boxes : Boxes
        The model, such as ``result.boxes`` or an estimator's ``boxes_``.
    format : {"text", "sql", "python"}, default "text"
        The rules in words, one SQL expression for a WHERE clause, or the source of a Python module that
        needs only the standard library. `Boxes.parse` reads the text back.
    dialect : str, optional
        The database that the SQL is for: "sqlite", "duckdb", "postgres", "mysql" or "spark", or another of
        sqlglot's dialects, which is untested. Without it, one expression suits both SQLite and DuckDB.
    which_rule : bool, default False
        Whether the SQL gives the number of the first rule that holds, or 0, in place of true or false.

    Returns
    -------
    str
        The exported model, ending in a line break.

    Raises
    ------
    InputError
        If the format or the dialect is unknown, or SQL cannot express a name or a level that the rules use.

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
    >>> print(export(boxes, "sql", dialect="mysql", which_rule=True), end="")
    CASE
      WHEN `torque` >= 65 THEN 1
      ELSE 0
    END
    """
    if not isinstance(boxes, Boxes):
        raise InputError(
            f"export takes Boxes, such as result.boxes or classifier.boxes_, not {type(boxes).__name__}"
        )
    if format not in _WRITERS:
        raise InputError(f"the format must be text, sql or python, not {format!r}")
    if format != "sql" and (dialect is not None or which_rule):
        raise InputError(f"a dialect and which_rule are for the format sql, not {format}")
    if format == "sql":
        for name, needed in overridden_columns(boxes):
            advice = (
                f"Column {name!r} was read with an override, which SQL does not apply; "
                f"in the database it must hold {needed}."
            )
            warnings.warn(advice, InputWarning, stacklevel=2)
        names = (str(boxes.features[at].name) for at in boxes.used_features)
        is_for_duckdb = str(dialect or "duckdb").strip().lower() == "duckdb"
        if is_for_duckdb and any(re.fullmatch(r"column\d+", name) for name in names):
            advice = (
                "The rules count unnamed columns from column1, but DuckDB's read_csv counts from column0. "
                "Give the table's columns the names that the rules use."
            )
            warnings.warn(advice, InputWarning, stacklevel=2)
        return commented_sql(boxes, dialect, which_rule) + "\n"
    if format == "text" and any(feature.reading for feature in boxes.features):
        advice = "Rules as text do not keep the model's overrides; to predict with them, pass those again."
        warnings.warn(advice, InputWarning, stacklevel=2)
    return _WRITERS[format](boxes) + "\n"


def commented_sql(boxes: Boxes, dialect: str | None = None, which_rule: bool = False) -> str:
    if dialect is None:
        return "\n".join([*caveat_comments(boxes, None), to_sql(boxes, which_rule)])
    from boxopt.output.dialects import checked_dialect, to_dialect

    return to_dialect(boxes, checked_dialect(dialect), which_rule)


def _to_text(boxes: Boxes) -> str:
    return write_rules(boxes.features, boxes.boxes, boxes.labels)


_WRITERS: dict[str, Callable[[Boxes], str]] = {"text": _to_text, "sql": commented_sql, "python": to_python}
