"""Fake jobs under a module name of their own.

Other processes must import them, and there `tests` may mean another package: wittgenstein installs one.
"""

import sys
from pathlib import Path

FOLDER = Path(__file__).parent
sys.path.append(str(FOLDER))

from fake_jobs import PATIENCE, FakeJob, Litter, Table, is_running, until  # noqa: E402

__all__ = ["FOLDER", "PATIENCE", "FakeJob", "Litter", "Table", "is_running", "until"]
