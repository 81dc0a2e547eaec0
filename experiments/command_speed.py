"""The seconds that whole commands take, in turns beside those of other installations.

Each PYTHON has a boxopt installed. A first run has an empty cache folder, and the next run reuses it.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="holds real/hmeq.csv")
    parser.add_argument("--python", nargs="+", default=[sys.executable])
    parser.add_argument("--repeats", type=int, default=5, help="of the next run")
    asked = parser.parse_args()
    commands = {
        "fit": ["fit", str(asked.data_dir.resolve() / "real" / "hmeq.csv"), "--target", "BAD"],
        "solve": ["solve", "--solver", "highs"],
    }
    for name, arguments in commands.items():
        seconds: dict[str, list[float]] = defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(1 + asked.repeats):
                for number, python in enumerate(asked.python):
                    environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache{number}"}
                    command, began = [python, "-m", "boxopt", *arguments], time.monotonic()
                    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
                    seconds[python].append(time.monotonic() - began)
        for python, (first, *later) in seconds.items():
            print(f"{name:5} first {first:5.2f} s, next {statistics.median(later):5.2f} s  {python}")


if __name__ == "__main__":
    main()
