"""The time to read a tall CSV for a fit, beside `pandas.read_csv`, and the time and memory of `predict`.

The table is that of tall_table.py, and the model has 12 conditions. `predict` also runs on a tenth of the
rows, which shows whether its memory grows with the file. Each time is the best of the repeats.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd
import psutil

from boxopt import read_table

RULES = "".join(
    " and ".join(f"0.1 <= x{at} <= 0.2" for at in (first, first + 1)) + "\n" for first in (0, 3, 6)
)


def predict(model: Path, table: Path) -> tuple[float, int]:
    """The seconds and the peak bytes of the whole command."""
    command = [sys.executable, "-m", "boxopt", "predict", model, table, "--out", model.with_name("out.csv")]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"predict failed on {table}")
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--csv", type=Path, help="a table that tall_table.py wrote, in place of a new one")
    asked = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        table, tenth, model = (
            asked.csv or Path(folder, "tall.csv"),
            Path(folder, "tenth.csv"),
            Path(folder, "m.txt"),
        )
        if not asked.csv:
            script = Path(__file__).with_name("tall_table.py")
            subprocess.run([sys.executable, script, "--rows", str(asked.rows), "--csv", table], check=True)
        n_rows = len(pd.read_csv(table, usecols=[0]))
        with table.open() as lines:
            tenth.write_text("".join(islice(lines, n_rows // 10 + 1)))
        model.write_text(RULES)

        ours, theirs = (
            min(timeit.repeat(lambda read=read: read(table), number=1, repeat=asked.repeats))
            for read in (read_table, pd.read_csv)
        )
        print(f"read_table: {ours:.2f} s, {ours / theirs:.2f} times pandas.read_csv's {theirs:.2f} s")
        for path, rows in ((table, n_rows), (tenth, n_rows // 10)):
            seconds, peak = min(predict(model, path) for _ in range(asked.repeats))
            print(f"predict on {rows:,} rows: {seconds:.2f} s and {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
