"""The report: one self-contained HTML file with no script."""

from __future__ import annotations

import math
from base64 import b64encode
from collections.abc import Sequence
from html import escape
from pathlib import PurePath

from boxopt.boxes import Boxes
from boxopt.conditions import printable
from boxopt.errors import InputError
from boxopt.output import markup, plots, review, tables, wording
from boxopt.output.charts import MARKERS, Scene
from boxopt.output.evaluation import training_figures
from boxopt.output.exporting import commented_sql
from boxopt.output.facts import problem_facts
from boxopt.output.figure import picture_bytes
from boxopt.output.holdout import held_out_sentence, held_out_table, periods_table, stability_table
from boxopt.output.markup import element, table_html
from boxopt.problem import Problem
from boxopt.result import Result
from boxopt.runtime.files import PathLike
from boxopt.validation.estimates import HeldOut
from boxopt.validation.validating import check_same_features, data_warnings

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
.summary{max-width:48rem;font-size:1.08em}
.warnings{max-width:48rem;padding:.4em .8em .4em 1.8em;border-left:4px solid #d9951a;background:#fdf6e9}
.warnings li+li{margin-top:.4em}
.columns{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(26rem,100%),1fr));gap:1rem 3rem}
.boxopt .rates{width:100%;align-self:start}
.boxopt .rates thead th:first-child{font-weight:600}
.boxopt .rates th:first-child{width:38%;overflow-wrap:anywhere}
.boxopt .rates .bar{width:28%;padding:.6em 0 .6em 1em;background:
linear-gradient(90deg,#0000 var(--overall),#1f2933 0 calc(var(--overall) + 1px),#0000 0),
linear-gradient(90deg,#4a9bd1 var(--rate),#edf0f3 0);
background-origin:content-box;background-clip:content-box}
@media(max-width:30rem){
main{font-size:.875rem}h1{font-size:1.2rem}h2{font-size:1rem}
.boxopt table{font-size:.75rem}.boxopt th,.boxopt td{padding-left:.6em;font-weight:400}}
@media print{
main{padding:0;font-size:10pt;print-color-adjust:exact}
h2,h3,.legend{break-after:avoid}img,table,li,pre{break-inside:avoid}
.panels{grid-template-columns:1fr 1fr}.boxopt .boxopt-scroll{overflow:visible}}
"""


def report(
    problem: Problem,
    result: Result,
    held_out: HeldOut | None = None,
    *,
    source: PathLike = "a table in memory",
) -> str:
    """Make the HTML report that ``--report`` writes: one page, with no script and no outside file.

    Parameters
    ----------
    problem : Problem
    result : Result
        What `solve` gave for it.
    held_out : HeldOut, optional
        What `validate` gave for them.
    source : str or path, optional
        The table's name. If it is a file, the page gives that file's hash.

    Returns
    -------
    str
        The page. Save it as UTF-8.

    Raises
    ------
    InputError
        An argument is not of its type, or the result is of another problem.

    Examples
    --------
    >>> from pathlib import Path
    >>> from boxopt import Problem, report, solve
    >>> problem = Problem([[1], [2], [3], [4]], [0, 0, 0, 1])
    >>> page = report(problem, solve(problem, boxes=1))
    >>> _ = Path("rules.html").write_text(page, encoding="utf-8")
    """
    if not (
        isinstance(problem, Problem) and isinstance(result, Result) and isinstance(held_out, HeldOut | None)
    ):
        raise InputError("report takes a Problem, the Result of solve, and perhaps what validate returned")
    if result.boxes is not None and result.score is not None:
        check_same_features(problem, result.boxes)
        if not math.isclose(problem.score(result.boxes).true_negatives, result.score.true_negatives):
            raise InputError("the result is of another problem: its rows differ from this one's")
    warnings = data_warnings(problem, result.boxes) if held_out is None else held_out.warnings
    return report_page(problem, result, source=str(source), notes=(), warnings=warnings, held_out=held_out)


def report_page(
    problem: Problem,
    result: Result,
    *,
    source: str,
    notes: Sequence[str],
    held_out: HeldOut | None = None,
    verdict: str | None = None,
    warnings: Sequence[str] = (),
    options: str | None = None,
) -> str:
    """`held_out` is None if no estimate was made. The result's own notes are included.

    `verdict` replaces the proof sentence, and `options` are those of the command.
    """
    labels = problem.labels
    target = "the label" if labels.target is None else labels.target
    title = f"Rules for {target} = {labels.positive}"
    # The page is shared, so it should not reveal the author's folders.
    file_name = PurePath(source).name
    notes = [note.replace(source, file_name) for note in [*notes, *result.notes] if note not in warnings]
    facts = problem_facts(problem, file_name)
    if result.custom_objective:
        facts["Loss"] = f"the objective of the formulation {result.formulation}"
    parts = [element("h1", title)]
    if result.boxes is not None:
        parts.append(review.summary_html(problem, result.boxes, held_out, len(warnings)))
        parts += [element("h2", wording.rules_heading(result.boxes)), markup.rules_html(result.boxes)]
    parts += _list("Warnings", warnings)
    if result.boxes is not None and result.boxes.used_features:
        parts += [element("h2", "What each column shows"), review.rates_html(problem, result.boxes)]
    if held_out is not None:
        parts += _held_out(held_out)
    if table := training_figures(problem, result):
        parts += [element("h2", table.title), table_html(table)]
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
    facts |= review.provenance_facts(problem, result, source, options)
    parts += [*_list("Notes", notes), element("h2", "Provenance"), review.facts_html(facts)]
    return html_document(title, "\n".join(parts))


def _held_out(held_out: HeldOut) -> list[str]:
    table = held_out_table(held_out)
    figures = "" if held_out.missing else table_html(table)
    parts = [element("h2", table.title), figures, element("p", held_out_sentence(held_out))]
    if periods := periods_table(held_out):
        parts += [element("h3", periods.title), table_html(periods)]
    if held_out.stability and held_out.stability.conditions:
        stability = stability_table(held_out.stability)
        parts += [element("h2", stability.title), table_html(stability)]
    return parts


def _list(heading: str, sentences: Sequence[str]) -> list[str]:
    items = "".join(element("li", sentence) for sentence in dict.fromkeys(sentences))
    return [element("h2", heading), f'<ul class="{heading.lower()}">{items}</ul>'] if items else []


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
    try:
        sql = commented_sql(boxes)
    except InputError as error:
        return [element("h2", "SQL"), element("p", f"There is none: {error}.")]
    return [
        element("h2", "SQL"),
        element("p", "For your own database, use boxopt export with --dialect."),
        f"<details>{element('summary', 'A WHERE clause for SQLite or DuckDB only')}",
        f"<pre><code>{escape(sql)}</code></pre></details>",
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
