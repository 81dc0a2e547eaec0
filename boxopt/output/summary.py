"""A result as plain text, for `print`."""

from boxopt.conditions import printable
from boxopt.output import tables, wording
from boxopt.output.views import ResultView


def result_text(result: ResultView) -> str:
    paragraphs = []
    if result.boxes is not None:
        rules = [f"  Box {number}: {rule}" for number, rule in enumerate(result.boxes.rules(), start=1)]
        paragraphs.append([wording.rules_heading(result.boxes), *rules])
    if training := tables.training_table(result):
        paragraphs.append([training.title, *(f"  {line}" for line in _table_lines(training))])
    paragraphs.append(
        [wording.proof_sentence(result), *(f"Note: {printable(note)}" for note in result.notes)]
    )
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _table_lines(table: tables.Table) -> list[str]:
    rows = [table.header, *table.rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]
    return [*lines, *table.footnotes]
