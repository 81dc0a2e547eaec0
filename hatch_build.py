"""Compile the search while boxopt is installed, so that no run has to."""

import re
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# What importing and compiling the kernels takes. The other dependencies would only slow the build.
NEEDED = {"numba", "numpy", "pandas", "psutil", "pyarrow"}


class CompileKernels(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [each for each in self.metadata.core.dependencies if re.split(r"\W", each)[0] in NEEDED]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if subprocess.run([sys.executable, "-B", "-m", "boxopt.search.kernels"], cwd=self.root).returncode:
            self.app.display_warning("The search was not compiled, so the first run will compile it.")
        build_data["artifacts"].append("/boxopt/compiled")
