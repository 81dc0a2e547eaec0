"""An experiment's report, in Markdown and HTML. Each section appears when the records support it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from boxopt.experiments.records import Record
from boxopt.experiments.report import accuracy, box_count, overview, searches, solving, starts, sweeps
from boxopt.experiments.report.latex import to_latex
from boxopt.experiments.report.runs import tabulate
from boxopt.output.document import Block, Picture, Text, pictures_in, to_html, to_markdown
from boxopt.runtime.files import atomic_write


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
    runs = tabulate(records)
    tried = runs[runs["outcome"] != "skipped"]
    searched = searches.score_runs(tried)
    blocks = [*solving.contradictions(searched), *overview.section(runs, records, skipped)]
    compared = searches.solver_comparison_runs(searched)
    blocks += [*solving.section(compared, focus), *starts.section(compared), *box_count.section(searched)]
    for folds, split in tried.groupby("folds", sort=False):
        detail = f"{folds} folds" if tried["folds"][tried["folds"] != ""].nunique() > 1 else ""
        if folds == "":
            blocks += accuracy.training_section(split, focus)
            continue
        is_swept = sweeps.is_swept(split)
        blocks += accuracy.held_out_section(split[~is_swept], focus, detail)
        blocks += sweeps.section(split[is_swept], focus, reference, detail)
    return blocks
