import json
import math
import sys
import time
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

import typer

from boxopt.cli.options import Json, output_option
from boxopt.cli.parsing import number, option
from boxopt.cli.streams import is_terminal, print_err, print_note, print_out
from boxopt.runtime.text import printable

if TYPE_CHECKING:
    from boxopt.experiments.runner import Experiment

_SOME_FAILED = 1
_MAX_REASONS = 5
_SECONDS_BETWEEN_LINES = 10
_runs_option = partial(option, purpose="What to run")
_workers_option = partial(option, purpose="Where to run it")


def experiment(
    spec: Annotated[str, typer.Argument(metavar="SPEC.toml", hidden=True)],
    *,
    small: Annotated[bool, _runs_option("--small", None, "Run the spec's [small] version.")] = False,
    retry_failed: Annotated[bool, _runs_option("--retry-failed", None, "Do the failed runs again.")] = False,
    dry_run: Annotated[
        bool, _runs_option("--dry-run", None, "Check the spec and count its runs; do none.")
    ] = False,
    data_dir: Annotated[
        str | None, _runs_option("--data-dir", "DIR", "Where to look for files that are not beside the spec.")
    ] = None,
    jobs: Annotated[
        int | None,
        _workers_option(
            "--jobs",
            "N",
            "Runs at a time on this machine.  [default: cores / threads of a run]",
            number(whole=True, above_zero=True),
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        _workers_option("--scheduler", "ADDRESS", "Run on the Dask cluster that has this scheduler."),
    ] = None,
    out: Annotated[
        str | None,
        output_option(
            "--out", "DIR", "The folder for records and reports.  [default: results/SPEC, beside it]"
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a grid of fits from one file, and report on it.

    SPEC.toml names the data, the methods and their settings. Each run is saved as it ends, so the same
    command resumes an experiment that was stopped.
    """
    from boxopt.experiments.runner import count_workers, longest_seconds, open_experiment

    n_workers = count_workers(jobs, scheduler)
    # A custom file may print as it is loaded, and standard output is for the result alone.
    with (
        redirect_stdout(sys.stderr),
        open_experiment(spec, out, data_dir, small, retry_failed, print_note, read_only=dry_run) as work,
    ):
        n_runs, n_to_do = len({job.key for job in work.plan.jobs}), len(work.to_do)
        headline = (
            f"{printable(work.plan.spec.title)}: {n_runs:,} run{'s' * (n_runs != 1)}, {n_to_do:,} to do."
        )
        summary: dict[str, Any] = {"runs": n_runs, "to_do": n_to_do, "skipped_data": work.plan.skipped_data}
        if dry_run:
            # How many runs a cluster takes at a time is known only once it is reached.
            n_parallel = 1 if scheduler else work.local_workers(n_workers)
            summary["longest_seconds"] = longest_seconds(work.to_do, n_parallel)
            lines = [headline, _forecast(work, n_parallel)] if n_to_do else [headline]
        else:
            print_err(headline)
            _run(work, n_workers, scheduler)
            work.report()
            outcomes = Counter(record["outcome"] for record in work.records.values())
            summary |= {name: outcomes[name] for name in ("done", "failed", "skipped")}
            summary["out"] = str(work.store.folder)
            lines = _summary_lines(work, summary)
    print_out(json.dumps(summary) if as_json else "\n".join(lines))
    if summary.get("failed") or summary.get("done") == 0:
        raise typer.Exit(_SOME_FAILED)


def _forecast(work: "Experiment", n_parallel: int) -> str:
    from boxopt.experiments.runner import longest_seconds

    longest = duration(longest_seconds(work.to_do, n_parallel))
    return f"With {n_parallel} at a time, they take at most {longest}, plus loading and any first compiling."


def _run(work: "Experiment", n_workers: int | None, scheduler: str | None) -> None:
    with _RunProgress(len(work.to_do)) as progress:

        def begin(n_parallel: int) -> None:
            print_err(_forecast(work, n_parallel))
            progress.start()

        try:
            work.run(
                n_workers, scheduler, begin, lambda new: progress.add(has_failed=new["outcome"] == "failed")
            )
        except KeyboardInterrupt:
            progress.stop()
            print_err(f"Stopped with {progress.count:,} more runs saved. The same command resumes.")
            raise


def _summary_lines(work: "Experiment", summary: dict[str, Any]) -> list[str]:
    lines = ["{done:,} done, {failed:,} failed, {skipped:,} skipped.".format(**summary)]
    for outcome in ("failed", "skipped"):
        reasons = Counter(each["reason"] for each in work.records.values() if each["outcome"] == outcome)
        lines += [f"  {n:,} {outcome}: {printable(why)}" for why, n in reasons.most_common(_MAX_REASONS)]
    if summary["failed"]:
        lines.append("Pass --retry-failed to do the failed runs again.")
    if skipped_data := work.plan.skipped_data:
        lines.append(f"Left out for want of data: {printable(', '.join(skipped_data))}.")
    return [*lines, f"Wrote report.md, report.html and the tables in {printable(work.store.folder)}"]


def duration(seconds: float) -> str:
    """The time in words. It is rounded up, because it is shown as an upper limit."""
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min"


class _RunProgress:
    """Shows a progress bar on a terminal, and elsewhere prints a line every few seconds."""

    def __init__(self, total: int) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        self.count = self._failed = 0
        self._total = total
        self._started_at = self._printed_at = time.monotonic()
        console = Console(stderr=True)
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        self._is_live = is_terminal(sys.stderr) and console.is_interactive
        self._bar = Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._is_live:
            self._bar.start()
            # Were the process killed, a hidden cursor would stay hidden.
            self._bar.console.show_cursor()

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def add(self, *, has_failed: bool) -> None:
        self.count += 1
        self._failed += has_failed
        failures = f"{self._failed:,} failed" if self._failed else ""
        self._bar.update(self._task, completed=self.count, description=failures)
        now = time.monotonic()
        is_due = now - self._printed_at >= _SECONDS_BETWEEN_LINES or self.count in (1, self._total)
        if is_due and not self._is_live:
            self._printed_at = now
            print_err(
                f"{now - self._started_at:7.0f} s  {self.count:,} of {self._total:,}  {failures}".rstrip()
            )
