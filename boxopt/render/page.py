"""The report: one self-contained HTML file with no script."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from html import escape
from pathlib import PurePath

from boxopt import __version__
from boxopt.boxes import Boxes
from boxopt.conditions import printable
from boxopt.display import markup, tables, wording
from boxopt.display.markup import element, table_html
from boxopt.evaluation.holdout import HeldOut
from boxopt.problem import Problem
from boxopt.render import plots
from boxopt.render.charts import MARKERS
from boxopt.render.exporting import export
from boxopt.render.facts import problem_facts
from boxopt.render.figure import picture_bytes
from boxopt.render.holdout import held_out_sentence, held_out_table
from boxopt.render.scene import Scene
from boxopt.result import Result

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_GLYPHS = {"o": "●", "X": "✖\ufe0e", "^": "▲"}
_STYLE = """
:root{color-scheme:only light}
body{margin:0;background:#fff;color:#1f2933;font-family:system-ui,sans-serif;-webkit-text-size-adjust:100%}
main{max-width:68rem;margin:0 auto;padding:1.5rem 1rem}
h1{font-size:1.6rem;line-height:1.25;margin:0 0 .8rem}
h2{font-size:1.15rem;line-height:1.3;margin:2rem 0 .5rem;padding-top:.8rem;border-top:1px solid #d9dee3}
h3{font-size:1rem;margin:1.2rem 0 .2rem}
dl{display:grid;grid-template-columns:auto 1fr;gap:.15rem 1rem;margin:0}
dt{color:#5b6673;white-space:nowrap}
dd{margin:0}
pre{margin:0;padding:.8rem;background:#f3f5f7;border-radius:.3rem;white-space:pre-wrap}
.notes{padding-left:1.2rem}
.legend{display:flex;flex-wrap:wrap;gap:.1rem 1.4rem;list-style:none;margin:.5rem 0;padding:0}
.panels{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(19rem,100%),1fr));gap:1rem .5rem}
.panels img{width:100%;max-width:30rem;align-self:start}
.panels img:only-child{grid-column:1/-1}
footer{margin-top:2rem}
@media(max-width:30rem){
main{font-size:.875rem}h1{font-size:1.2rem}h2{font-size:1rem}
.boxopt table{font-size:.75rem}.boxopt th,.boxopt td{padding-left:.6em;font-weight:400}}
@media print{
main{padding:0;font-size:10pt;print-color-adjust:exact}
h2,h3,.legend{break-after:avoid}img,table,li,pre{break-inside:avoid}
.panels{grid-template-columns:1fr 1fr}.boxopt .boxopt-scroll{overflow:visible}}
"""


def report_page(
    problem: Problem,
    result: Result,
    *,
    source: str,
    notes: Sequence[str],
    held_out: HeldOut | None = None,
    verdict: str | None = None,
) -> str:
    """`held_out` is None if no estimate was made. The result's own notes are included.

    `verdict` replaces the proof sentence.
    """
    labels = problem.labels
    target = "the label" if labels.target is None else labels.target
    title = f"Rules for {target} = {labels.positive}"
    # The page is shared, so it should not reveal the author's folders.
    file_name = PurePath(source).name
    notes = [note.replace(source, file_name) for note in [*notes, *result.notes]]
    facts = problem_facts(problem, file_name)
    if result.custom_objective:
        facts["Loss"] = f"the objective of the formulation {result.formulation}"
    parts = [
        element("h1", title),
        f"<dl>{''.join(element('dt', name) + element('dd', fact) for name, fact in facts.items())}</dl>",
    ]
    if result.boxes is not None:
        parts += [element("h2", wording.rules_heading(result.boxes)), markup.rules_html(result.boxes)]
    if warnings := dict.fromkeys(notes):
        items = "".join(element("li", note) for note in warnings)
        parts += [element("h2", "Warnings and notes"), f'<ul class="notes">{items}</ul>']
    if held_out is not None:
        parts += _held_out(held_out)
    if training := tables.training_table(result):
        parts += [element("h2", training.title), table_html(training)]
    if result.boxes is not None:
        parts += _pictures(Scene.from_problem(problem, result.boxes))
    methods = tables.methods_table(result)
    parts += [
        element("h2", "Proof"),
        markup.verdict_html(result, verdict),
        element("h3", methods.title),
        table_html(methods.transposed()),
    ]
    if result.boxes is not None:
        parts += _sql(result.boxes)
    parts.append(element("footer", f"Made by boxopt {__version__}", "boxopt-small"))
    return html_document(title, "\n".join(parts))


def _held_out(held_out: HeldOut) -> list[str]:
    table = held_out_table(held_out)
    figures = "" if held_out.missing else table_html(table)
    return [element("h2", table.title), figures, element("p", held_out_sentence(held_out))]


def _pictures(scene: Scene) -> list[str]:
    """A picture for each panel, so that they stack on a narrow screen."""
    panels = plots.plan_panels(scene)
    legend = "".join(
        f'<li><span aria-hidden="true" style="color:{MARKERS[outcome].colour}">'
        f"{'•' if MARKERS[outcome].is_dot else _GLYPHS[MARKERS[outcome].symbol]}</span> {escape(text)}</li>"
        for outcome, text in plots.legend_entries(scene).items()
    )
    return [
        element("h2", "The boxes over the training rows"),
        f'<ul class="legend">{legend}</ul>',
        f'<div class="panels">{"".join(_image(scene, panel) for panel in panels)}</div>',
        *(element("p", note, "boxopt-small") for note in plots.scene_notes(scene, panels)),
    ]


def _image(scene: Scene, panel: plots.Panel) -> str:
    rules = scene.boxes.rules()
    described = [f"Box {at + 1}, {rules[at]}: {plots.box_summary(scene, at)}." for at in panel.boxes]
    alt = " ".join(["A plot of the training rows.", *(described or ["There is no box."])])
    data = b64encode(picture_bytes(plots.panel_figure(scene, panel), "png")).decode()
    return f'<img alt="{escape(alt)}" src="data:image/png;base64,{data}">'


def _sql(boxes: Boxes) -> list[str]:
    return [
        element("h2", "SQL"),
        element("p", "This expression, in a WHERE clause, selects the rows that the rules flag."),
        f"<pre><code>{escape(export(boxes, 'sql').strip())}</code></pre>",
    ]


def html_document(title: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{escape(printable(title))}</title>
<style>{markup.STYLE}{_STYLE}</style>
</head>
<body>
<main class="boxopt">
{body}
</main>
</body>
</html>
"""
