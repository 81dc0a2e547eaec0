"""What was run, on what, and what did not run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from boxopt.experiments.records import Record
from boxopt.experiments.report.runs import abbreviated_list, competitors, strip_paths_and_hosts
from boxopt.output.document import Block, Heading, Items, Text
from boxopt.runtime.text import count, counted

_MAX_LINES = 12
_MAX_REASON_LENGTH = 400


def section(runs: pd.DataFrame, records: Sequence[Record], skipped: Mapping[str, str]) -> list[Block]:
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
