"""Fake jobs under a module name of their own.

Other processes must import them, and there `tests` may mean another package: wittgenstein installs one.
"""

import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
sys.path.append(str(FOLDER))
# For a process that must import the fake jobs, and the copy of boxopt that is under test.
PYTHONPATH = os.pathsep.join(map(str, (FOLDER, FOLDER.parents[2])))

from fake_jobs import TIMEOUT, FakeJob, Leftovers, Table, is_running, until  # noqa: E402

__all__ = ["PYTHONPATH", "TIMEOUT", "FakeJob", "Leftovers", "Table", "is_running", "until"]
