"""A model in a form that works without boxopt."""

import re
import warnings

from boxopt.boxes import Boxes, trimmed
from boxopt.errors import InputError, InputWarning
from boxopt.expressions import raw_positions
from boxopt.output.python import to_python
from boxopt.rule_text import CAUTION, write_rules
from boxopt.runtime.text import printable


def export(
    boxes: Boxes,
    format: str = "text",
    *,
    dialect: str | None = None,
    which_rule: bool = False,
    select: str | None = None,
) -> str:
    """Write a model in a form that works without boxopt. Any cautions come first, as comments.

    Parameters
    ----------
    format : {"text", "sql", "python"}, default "text"
        The rules in words, one SQL expression for a WHERE clause, or the source of a Python module that
        needs only the standard library. `Boxes.parse` reads the text back.
    dialect : str, optional
        The database that the SQL is for, which SQL needs: "sqlite", "duckdb", "postgres", "mysql" or "spark",
        or another of sqlglot's dialects, which is untested. If it cannot express something that the rules
        use, `InputError` is raised.
    select : {"box", "tier", "rate"}, optional
        The column of ``boxopt predict`` that the SQL gives in place of true or false. `which_rule` is the
        same as "box": the number of the first rule that holds, or 0.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Interval, Problem, export
    >>> problem = Problem(pd.DataFrame({"torque": [40, 50, 70]}), ["ok", "ok", "fault"])
    >>> boxes = problem.make_boxes([[Interval(0, lower=65)]])
    >>> print(export(boxes, "sql", dialect="postgres"), end="")
    CASE
      WHEN NULLIF("torque"::TEXT::FLOAT8, 'NaN') >= 65 THEN TRUE
      ELSE FALSE
    END
    """
    if not isinstance(boxes, Boxes):
        raise InputError(
            f"export takes Boxes, such as result.boxes or classifier.boxes_, not {type(boxes).__name__}"
        )
    if format not in ("text", "sql", "python"):
        raise InputError(f"the format must be text, sql or python, not {format!r}")
    if format != "sql" and (dialect is not None or which_rule or select is not None):
        raise InputError(f"a dialect, which_rule and select are for the format sql, not {format}")
    if select not in ((None, "box") if which_rule else (None, "box", "tier", "rate")):
        raise InputError(
            f"select must be box, tier or rate, and only box goes with which_rule, not {select!r}"
        )
    boxes = trimmed(boxes)
    used = [boxes.features[at] for at in raw_positions(boxes.features, boxes.used_features)]
    if format == "text":
        if any(each.reading and (each.read_as is None or each.reading.header_rows) for each in used):
            advice = "Rules as text do not keep the model's overrides; pass those again to predict."
            warnings.warn(advice, InputWarning, stacklevel=2)
        text = write_rules(boxes.features, boxes.boxes, boxes.labels, boxes.tiers)
        return _comments(boxes, "# {}") + text + "\n"
    if format == "python":
        return _comments(boxes, "# {}") + to_python(boxes) + "\n"

    # Only SQL needs sqlglot, which is slow to load.
    from boxopt.output.dialects import find_dialect
    from boxopt.output.sql import to_sql

    found = find_dialect(dialect)
    if found.name == "duckdb" and any(re.fullmatch(r"column\d+", str(each.name)) for each in used):
        advice = (
            "The rules count unnamed columns from column1, but DuckDB's read_csv counts from column0. "
            "Give the table's columns the names that the rules use."
        )
        warnings.warn(advice, InputWarning, stacklevel=2)
    # Several drivers take a percent sign for a parameter, even in a comment.
    comments = re.sub(r"(?<=\d)%", " percent", _comments(boxes, "/* {} */"))
    return comments + to_sql(boxes, found, "box" if which_rule else select) + "\n"


def _comments(boxes: Boxes, comment: str) -> str:
    """The cautions. A space breaks up whatever would end a comment, nest one, or name a module's encoding."""
    texts = (
        re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=coding)(?=[:=])", " ", printable(each))
        for each in boxes.cautions
    )
    return "".join(f"{comment.format(CAUTION + text)}\n" for text in texts)
