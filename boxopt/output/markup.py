"""Rules, tables and sentences as HTML, for the report and for notebooks. All text is escaped here."""

from collections.abc import Iterable
from html import escape

from boxopt.conditions import describe_box, printable
from boxopt.output import tables, wording
from boxopt.output.document import Table
from boxopt.output.views import BoxesView, ResultView

# Every selector is scoped, and colours are inherited or translucent, so that any notebook theme suits.
STYLE = """
.boxopt{line-height:1.5;overflow-wrap:anywhere}
.boxopt p{margin:.6em 0}
.boxopt .boxopt-rules{list-style:none;margin:.6em 0 1em;padding:0}
.boxopt .boxopt-rules li{display:flex;gap:.8em;align-items:baseline;margin:.4em 0}
.boxopt .boxopt-rules b{flex:none}
.boxopt .boxopt-condition{display:inline-block;margin:.1em 0;padding:.05em .45em;border-radius:.3em;
background:rgba(60,145,215,.17);white-space:pre-wrap;unicode-bidi:isolate}
.boxopt .boxopt-scroll{overflow-x:auto}
.boxopt table{border-collapse:collapse;margin:.4em 0;font-size:inherit;font-variant-numeric:tabular-nums;
table-layout:auto;overflow-wrap:normal}
.boxopt th,.boxopt td{padding:.3em 0 .3em 1.2em;text-align:right;border-bottom:1px solid rgba(128,128,128,.3)}
.boxopt td{white-space:nowrap}
.boxopt th{font-weight:600;vertical-align:bottom}
.boxopt tr>:first-child{padding-left:0;text-align:left}
.boxopt tbody th{font-weight:400}
.boxopt .boxopt-small{font-size:.875em;opacity:.8}
.boxopt .boxopt-verdict{padding:.4em .8em;border-left:4px solid #d9951a;background:rgba(128,128,128,.09)}
.boxopt .boxopt-optimal{border-color:#1a9970}
"""


def element(tag: str, text: object, css_class: str = "") -> str:
    # MathJax would typeset whatever stands between two dollar signs, unless they are in different elements.
    safe = escape(printable(text)).replace("$", "<span>$</span>")
    opening = f'{tag} class="{css_class}"' if css_class else tag
    return f"<{opening}>{safe}</{tag}>"


def rules_html(boxes: BoxesView) -> str:
    items = []
    for number, box in enumerate(boxes, start=1):
        conditions = describe_box(boxes.features, box)
        rule = " and ".join(element("span", condition, "boxopt-condition") for condition in conditions)
        items.append(f"<li><b>Box {number}</b> <span>{rule}</span></li>")
    return f'<ul class="boxopt-rules">{"".join(items)}</ul>' if items else ""


def table_html(table: Table) -> str:
    """Render a table without its title, for which the caller chooses a heading level."""
    head = "".join(element("th", cell) if cell else "<td></td>" for cell in table.header)
    body = "".join(
        f"<tr>{element('th', name)}{''.join(element('td', cell) for cell in cells)}</tr>"
        for name, *cells in table.rows
    )
    grid = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="boxopt-scroll">{grid}</div>{_footnotes_html(table.footnotes)}'


def verdict_html(result: ResultView, sentence: str | None = None) -> str:
    return element("p", sentence or wording.proof_sentence(result), f"boxopt-verdict boxopt-{result.status}")


def result_html(result: ResultView) -> str:
    parts = []
    if result.boxes is not None:
        parts += [_heading(wording.rules_heading(result.boxes)), rules_html(result.boxes)]
    if training := tables.training_table(result):
        parts += [_heading(training.title), table_html(training)]
    methods = tables.methods_table(result)
    details = f"<details>{element('summary', methods.title)}{table_html(methods)}</details>"
    return _for_notebook([*parts, verdict_html(result), _footnotes_html(result.notes), details])


def _heading(text: str) -> str:
    return f"<p>{element('strong', text)}</p>"


def _footnotes_html(sentences: Iterable[str]) -> str:
    return "".join(element("p", sentence, "boxopt-small") for sentence in sentences)


def _for_notebook(parts: Iterable[str]) -> str:
    return f'<div class="boxopt tex2jax_ignore mathjax_ignore"><style>{STYLE}</style>{"".join(parts)}</div>'
