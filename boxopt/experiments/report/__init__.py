"""An experiment's report, in Markdown and HTML. Each section appears when the records support it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from boxopt.experiments.records import Record
from boxopt.experiments.report.accuracy import (
    box_count_section,
    held_out_section,
    is_swept,
    sweeps_section,
    training_section,
)
from boxopt.experiments.report.cells import to_latex
from boxopt.experiments.report.runs import (
    abbreviated_list,
    competitors,
    on_its_own_clock,
    score_runs,
    solver_comparison_runs,
    strip_paths_and_hosts,
    tabulate,
)
from boxopt.experiments.report.solving import contradictions, solving_section, starts_section
from boxopt.output.document import Block, Heading, Items, Picture, Text, pictures_in, to_html, to_markdown
from boxopt.runtime.files import atomic_write
from boxopt.runtime.text import count, counted

_MAX_LINES = 12
_MAX_REASON_LENGTH = 400


def write_report(
    folder: Path,
    records: Sequence[Record],
    *,
    title: str,
    description: str,
    skipped: Mapping[str, str],
    focus: str | None,
    reference: pd.DataFrame | None,
    latex: bool = False,
) -> None:
    """Write report.md with its pictures, and report.html. `skipped` says why each absent data set is so."""
    blocks: list[Block] = [Text(" ".join(part.split())) for part in re.split(r"\n\s*\n", description)]
    blocks += _sections(records, skipped, focus, reference)
    files = {picture.file: picture.png for picture in blocks if isinstance(picture, Picture)}
    files["report.html"] = to_html(title, blocks).encode()
    if latex:
        files["tables.tex"] = to_latex(blocks).encode()
    markdown = folder / "report.md"
    files[markdown.name] = to_markdown(title, blocks).encode()

    earlier = pictures_in(markdown.read_text("utf-8", errors="replace")) if markdown.is_file() else set()
    for name, content in files.items():
        with atomic_write(folder / name) as scratch:
            scratch.write_bytes(content)
    for name in earlier - files.keys():
        (folder / name).unlink(missing_ok=True)


def _sections(
    records: Sequence[Record], skipped: Mapping[str, str], focus: str | None, reference: pd.DataFrame | None
) -> list[Block]:
    runs = tabulate(list(map(on_its_own_clock, records)))
    tried = runs[runs["outcome"] != "skipped"]
    searched = score_runs(tried)
    blocks = [*contradictions(searched), *_overview(runs, records, skipped)]
    compared = solver_comparison_runs(searched)
    blocks += [*solving_section(compared, focus), *starts_section(compared), *box_count_section(searched)]
    for folds, split in tried.groupby("folds", sort=False):
        detail = f"{folds} folds" if tried["folds"][tried["folds"] != ""].nunique() > 1 else ""
        if folds == "":
            blocks += training_section(split, focus)
            continue
        swept = is_swept(split)
        blocks += held_out_section(split[~swept], focus, detail)
        blocks += sweeps_section(split[swept], focus, reference, detail)
    return blocks


def _overview(runs: pd.DataFrame, records: Sequence[Record], skipped: Mapping[str, str]) -> list[Block]:
    outcomes = Counter(runs["outcome"])
    tally = ", ".join(f"{count(outcomes[outcome])} {outcome}" for outcome in ("done", "failed", "skipped"))
    sentence = f"{counted(len(runs), 'run')} on {counted(runs['data'].nunique(), 'data set')}: {tally}."
    if n_without_model := int(((runs["outcome"] == "done") & ~runs["has_model"]).sum()):
        sentence += f" Of those done, {count(n_without_model)} gave no model that meets the requirements."
    blocks: list[Block] = [Heading("Overview"), Text(sentence)]

    who = list(zip(competitors(runs, ("solver", "formulation")), runs["data"], records, strict=True))
    lists = {
        "Hardware and versions": _environments(records),
        "Absent data sets": [f"{name}: {strip_paths_and_hosts(reason)}" for name, reason in skipped.items()],
        **{
            f"{outcome.capitalize()} runs": _grouped(
                (record["reason"] or "", name, data)
                for name, data, record in who
                if record["outcome"] == outcome
            )
            for outcome in ("failed", "skipped")
        },
        "Notes from the runs": _grouped(
            (note, name, data) for name, data, record in who for note in record["notes"] or ()
        ),
    }
    return blocks + [Items(title, tuple(lines)) for title, lines in lists.items() if lines]


def _environments(records: Sequence[Record]) -> list[str]:
    known = [record["environment"] for record in records if record["environment"]]
    machines = Counter(
        (each["processor"], each["cores"], each["memory_gib"], each["system"]) for each in known
    )
    lines = [
        f"{processor}, {counted(cores, 'core')}, {f'{memory:g} GiB, ' if memory else ''}{system}: "
        f"{counted(n_runs, 'run')}."
        for (processor, cores, memory, system), n_runs in machines.items()
    ]
    if len(machines) > 1:
        lines.append("Times from different machines are compared as they are.")
    versions = sorted(
        {pair for each in known for pair in each["versions"].items()}, key=lambda pair: str(pair).lower()
    )
    return [*lines, ", ".join(f"{name} {version}" for name, version in versions) + "."] if versions else lines


def _grouped(remarks: Iterable[tuple[str, str, str]]) -> list[str]:
    """A line for each remark, commonest first. Remarks that differ only in their numbers share a line."""
    groups: dict[str, list[tuple[str, str, str]]] = {}
    for remark in remarks:
        groups.setdefault(re.sub(r"\d[\d,.]*", "0", remark[0]), []).append(remark)
    lines = []
    for group in sorted(groups.values(), key=len, reverse=True)[:_MAX_LINES]:
        texts, names, data = zip(*group, strict=True)
        text = strip_paths_and_hosts(texts[0])
        text = text if len(text) <= _MAX_REASON_LENGTH else f"{text[:_MAX_REASON_LENGTH]}…"
        example = ", for example" if len(set(texts)) > 1 else ""
        where = f"{abbreviated_list(names, 3)}, on {abbreviated_list(data, 3)}"
        lines.append(f"{counted(len(group), 'run')} ({where}){example}: {text}")
    if len(groups) > _MAX_LINES:
        lines.append(f"runs.csv has {count(len(groups) - _MAX_LINES)} more kinds.")
    return lines
