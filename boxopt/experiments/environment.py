"""The hardware and versions that a record's times belong to. Nothing here names the host or the user."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from boxopt import __version__
from boxopt.errors import checked_threads

_LIBRARIES = ("numpy", "numba", "pyomo", "scikit-learn")


def describe_environment(versions: Mapping[str, str]) -> dict[str, Any]:
    return {**_hardware(), "versions": {**_versions(), **versions}}


@cache
def _hardware() -> dict[str, Any]:
    processor, memory = platform.processor() or platform.machine(), None
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text(errors="replace")):
            processor = named[1].strip()
    with suppress(AttributeError, ValueError, OSError):
        memory = round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30)
    return {
        "processor": processor,
        "cores": checked_threads(None),
        "memory_gib": memory,
        "system": platform.system(),
    }


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"boxopt": __version__, "python": platform.python_version(), **libraries}
