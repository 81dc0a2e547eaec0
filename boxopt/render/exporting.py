"""A model in a form that works without boxopt."""

from collections.abc import Callable

from boxopt.boxes import Boxes
from boxopt.conditions import printable
from boxopt.display.wording import rules_heading
from boxopt.errors import InputError
from boxopt.render.python import to_python
from boxopt.render.sql import to_sql


def export(boxes: Boxes, format: str = "text") -> str:
    """The model as "text", as one "sql" expression for a WHERE clause, or as a "python" module."""
    if not isinstance(boxes, Boxes):
        raise InputError(
            f"export takes Boxes, such as result.boxes or classifier.boxes_, not {type(boxes).__name__}"
        )
    if format not in _WRITERS:
        raise InputError(f"the format must be text, sql or python, not {format!r}")
    return _WRITERS[format](boxes) + "\n"


def _to_text(boxes: Boxes) -> str:
    lines = [rules_heading(boxes)]
    if boxes.n_boxes:
        lines += [f"  Box {number}: {rule}" for number, rule in enumerate(boxes.rules(), start=1)]
        lines.append(f"Otherwise predict {printable(boxes.labels.negative)}.")
    if boxes.used_features:
        lines.append("A missing value fails every condition on its column.")
    return "\n".join(lines)


_WRITERS: dict[str, Callable[[Boxes], str]] = {"text": _to_text, "sql": to_sql, "python": to_python}
