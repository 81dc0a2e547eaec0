import json
import math
import sys
import time
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from click.exceptions import Exit

from boxopt.cli.options import json_option, output_option
from boxopt.cli.parsing import one_or_more, option
from boxopt.cli.streams import print_err, print_note, print_out
from boxopt.runtime.text import counted, printable

if TYPE_CHECKING:
    from boxopt.experiments.runner import Experiment

_MAX_REASONS = 5
# Each update is a line of a log.
_MAX_UPDATES = 200
_runs_option = partial(option, purpose="What to run")
_workers_option = partial(option, purpose="Where to run it")


def experiment(
    spec: Annotated[str, "SPEC.toml"],
    *,
    small: bool = _runs_option("Run the spec's [small] version.", default=False),
    retry_failed: bool = _runs_option("Do the failed runs again.", default=False),
    dry_run: bool = _runs_option("Check the spec and count its runs; do none.", default=False),
    data_dir: str | None = _runs_option("Where to look for files that are not beside the spec.", "DIR"),
    jobs: int | None = _workers_option(
        "Runs at a time on this machine.  [default: cores / threads of a run]", "N", one_or_more
    ),
    scheduler: str | None = _workers_option("Run on the Dask cluster that has this scheduler.", "ADDRESS"),
    out: str | None = output_option(
        "The folder for records and reports.  [default: results/SPEC, beside it]", "DIR"
    ),
    as_json: bool = json_option(),
) -> None:
    """Run a grid of fits from one file, and report on it.

    SPEC.toml names the data, the methods and their settings. Each run is saved as it ends, so the same
    command resumes an experiment that was stopped.
    """
    from boxopt.experiments.runner import Experiment

    # A custom file may print as it is loaded, and standard output is for the result alone.
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        work = Experiment(spec, out, data_dir, jobs, scheduler, small, print_note, dry_run)
        if not dry_run:
            stack.enter_context(work.store.locked())
        work.resume(retry_failed)
        n_runs, n_to_do = len({job.key for job in work.plan.jobs}), len(work.to_do)
        headline = f"{printable(work.plan.spec.title)}: {counted(n_runs, 'run')}, {n_to_do:,} to do."
        summary: dict[str, Any] = {"runs": n_runs, "to_do": n_to_do, "skipped_data": work.plan.skipped_data}
        if dry_run:
            # How many runs a cluster takes at a time is known only once it is reached.
            n_parallel = 1 if scheduler else work.n_workers
            summary["longest_seconds"] = work.longest_seconds(n_parallel)
            lines = [headline, _forecast(work, n_parallel)] if n_to_do else [headline]
        else:
            print_err(headline)
            _run(work)
            work.report()
            outcomes = Counter(record["outcome"] for record in work.records.values())
            summary |= {name: outcomes[name] for name in ("done", "failed", "skipped")}
            summary["out"] = str(work.store.folder)
            lines = _summary_lines(work, summary)
    print_out(json.dumps(summary) if as_json else "\n".join(lines))
    if summary.get("failed") or summary.get("done") == 0:
        raise Exit(1)


def _forecast(work: "Experiment", n_parallel: int) -> str:
    longest = duration(work.longest_seconds(n_parallel))
    return f"With {n_parallel} at a time, they take at most {longest}, plus loading and any first compiling."


def _run(work: "Experiment") -> None:
    from boxopt.cli.progress import monitoring
    from boxopt.result import Progress

    began, total, outcomes = time.monotonic(), len(work.to_do), Counter[str]()
    with monitoring(f"0 of {total:,}") as monitor:

        def add(record: dict[str, Any]) -> None:
            outcomes[record["outcome"]] += 1
            n_saved, n_failed = outcomes.total(), outcomes["failed"]
            if n_saved in (1, total) or n_saved % math.ceil(total / _MAX_UPDATES) == 0:
                stage = f"{n_saved:,} of {total:,}" + (f", {n_failed:,} failed" if n_failed else "")
                monitor.update(Progress(time.monotonic() - began, stage, None, None))

        try:
            work.run(lambda n_parallel: print_err(_forecast(work, n_parallel)), add)
        except KeyboardInterrupt:
            print_err(f"Stopped with {outcomes.total():,} more runs saved. The same command resumes.")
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
