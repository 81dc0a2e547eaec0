"""An experiment's report, in Markdown and HTML. Each section appears when the records support it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path

import pandas as pd

from boxopt.experiments.records import Record
from boxopt.experiments.report.accuracy import accuracy_sections, box_count_section
from boxopt.experiments.report.cells import to_latex
from boxopt.experiments.report.runs import competitors, listed, score_runs, strip_paths_and_hosts, tabulate
from boxopt.experiments.report.solving import contradictions, solving_sections
from boxopt.experiments.spec import Spec
from boxopt.output.document import Block, Heading, Items, Picture, Text, pictures_in, to_html, to_markdown
from boxopt.runtime.files import atomic_write
from boxopt.runtime.text import count, counted

_MAX_LINES = 12
_MAX_REASON_LENGTH = 400


def write_report(
    folder: Path,
    records: Sequence[Record],
    spec: Spec,
    skipped: Mapping[str, str],
    reference: pd.DataFrame | None,
) -> None:
    """Write report.md with its pictures, and report.html. `skipped` says why each absent data set is so."""
    blocks: list[Block] = [Text(" ".join(part.split())) for part in re.split(r"\n\s*\n", spec.description)]
    runs = tabulate(records)
    tried = runs[runs["outcome"] != "skipped"]
    searched = score_runs(tried)
    blocks += [*contradictions(searched), *_overview(runs, records, skipped)]
    blocks += [*solving_sections(searched, spec.focus), *box_count_section(searched)]
    blocks += accuracy_sections(tried, spec.focus, reference)

    files = {picture.file: picture.png for picture in blocks if isinstance(picture, Picture)}
    files["report.html"] = to_html(spec.title, blocks).encode()
    if spec.latex:
        files["tables.tex"] = to_latex(blocks).encode()
    markdown = folder / "report.md"
    files[markdown.name] = to_markdown(spec.title, blocks).encode()

    earlier = pictures_in(markdown.read_text("utf-8", errors="replace")) if markdown.is_file() else set()
    for name, content in files.items():
        with atomic_write(folder / name) as scratch:
            scratch.write_bytes(content)
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)


def _overview(runs: pd.DataFrame, records: Sequence[Record], skipped: Mapping[str, str]) -> list[Block]:
    outcomes = Counter(runs["outcome"])
    tally = ", ".join(f"{count(outcomes[outcome])} {outcome}" for outcome in ("done", "failed", "skipped"))
    sentence = f"{counted(len(runs), 'run')} on {counted(runs['data'].nunique(), 'data set')}: {tally}."
    if n_without_model := int(((runs["outcome"] == "done") & ~runs["has_model"]).sum()):
        sentence += f" Of those done, {count(n_without_model)} gave no model that meets the requirements."
    runs = runs.assign(competitor=competitors(runs, ("solver", "formulation")))
    notes = runs.assign(reason=[record["notes"] for record in records]).explode("reason")
    lists = {
        "Hardware and versions": _environments(records),
        "Absent data sets": [f"{name}: {strip_paths_and_hosts(reason)}" for name, reason in skipped.items()],
        "Failed runs": _by_reason(runs[runs["outcome"] == "failed"]),
        "Skipped runs": _by_reason(runs[runs["outcome"] == "skipped"]),
        "Notes from the runs": _by_reason(notes),
    }
    items = (Items(title, tuple(lines)) for title, lines in lists.items() if lines)
    return [Heading("Overview"), Text(sentence), *items]


def _environments(records: Sequence[Record]) -> list[str]:
    known = [record["environment"] for record in records if record["environment"]]
    machines = Counter(map(itemgetter("processor", "cores", "memory_gib", "system"), known))
    lines = [
        f"{processor}, {counted(cores, 'core')}, {f'{memory:g} GiB, ' if memory else ''}{system}: "
        f"{counted(n_runs, 'run')}."
        for (processor, cores, memory, system), n_runs in machines.items()
    ]
    if len(machines) > 1:
        lines.append("Times from different machines are compared as they are.")
    versions = {f"{name} {version}" for each in known for name, version in each["versions"].items()}
    return [*lines, ", ".join(sorted(versions, key=str.lower)) + "."] if versions else lines


def _by_reason(runs: pd.DataFrame) -> list[str]:
    """A line for each reason, commonest first. Those that differ only in their numbers share a line."""
    kinds = runs["reason"].replace(r"\d[\d,.]*", "0", regex=True).to_numpy()
    groups, lines = [group for _, group in runs.groupby(kinds, sort=False)], []
    for group in sorted(groups, key=len, reverse=True)[:_MAX_LINES]:
        text = strip_paths_and_hosts(group["reason"].iloc[0])
        text = text if len(text) <= _MAX_REASON_LENGTH else f"{text[:_MAX_REASON_LENGTH]}…"
        example = ", for example" if group["reason"].nunique() > 1 else ""
        where = f"{listed(group['competitor'], 3)}, on {listed(group['data'], 3)}"
        lines.append(f"{counted(len(group), 'run')} ({where}){example}: {text}")
    if len(groups) > _MAX_LINES:
        lines.append(f"runs.csv has {count(len(groups) - _MAX_LINES)} more kinds.")
    return lines
