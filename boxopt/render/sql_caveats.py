"""What a table must hold for a model's SQL to be right, since SQL parses no text."""

import re
from collections.abc import Iterator

from boxopt.boxes import Boxes
from boxopt.features import Reading

# The others take a date in another form for a missing value, or for some other date.
_REFUSE_OTHER_DATES = ("duckdb", "postgres")
_PLAIN_NAME = r"[\w .-]+"


def overridden_columns(boxes: Boxes) -> Iterator[tuple[str, str]]:
    """Each column in the rules whose text an override parsed, and what it must hold in a database."""
    for feature in (boxes.features[at] for at in boxes.used_features):
        name, reading = str(feature.name), feature.reading or Reading()
        if name in reading.date_formats or (
            feature.kind == "date" and (reading.date_order or reading.latest_year or reading.missing)
        ):
            yield name, "dates, or NULL where one is missing"
        elif reading.types.get(name) == "number":
            yield name, "plain numbers"


def caveat_comments(boxes: Boxes, dialect: str | None) -> list[str]:
    """Lines to put before the SQL, which is often run by someone who never saw a warning."""
    remarks = [
        # Any other name could end the comment.
        f"{f'Column {name}' if re.fullmatch(_PLAIN_NAME, name) else 'A column'} must hold {needed}: "
        "this SQL does not convert it as boxopt did."
        for name, needed in overridden_columns(boxes)
    ]
    if dialect not in _REFUSE_OTHER_DATES and any(
        boxes.features[at].kind == "date" for at in boxes.used_features
    ):
        remarks.append("Dates must have a date type, or be text as 2025-03-31. Others select the wrong rows.")
    return [f"/* {remark} */" for remark in dict.fromkeys(remarks)]
