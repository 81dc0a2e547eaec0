"""What a solve asks of a MILP solver, beyond an answer."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boxopt.errors import InputError
from boxopt.runtime.files import check_writable

NO_SOLVER = "none"
"""The name of a solver that does nothing, for writing a model without solving it."""


@dataclass(frozen=True)
class MilpRequests:
    options: Mapping[str, Any] = field(default_factory=dict)
    model_file: Path | None = None
    start_file: Path | None = None
    log_file: Path | None = None
    lp_bound: bool = False

    @classmethod
    def checked(
        cls, options: object, model_file: object, start_file: object, log_file: object, lp_bound: object
    ) -> MilpRequests:
        options = {} if options is None else options
        if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
            raise InputError(f"options must map the solver's option names to values, not {options!r}")
        if start_file is not None and model_file is None:
            raise InputError("a start is written in the names of a written model, so write the model too")
        files = checked_model_file(model_file), _checked_file(start_file), _checked_file(log_file)
        if len({each.resolve() for each in files if each}) < len(list(filter(None, files))):
            raise InputError("the model, its start and the log need a file each")
        return cls(dict(options), *files, bool(lp_bound))


def checked_model_file(path: object) -> Path | None:
    if path is not None and (
        not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".lp", ".mps")
    ):
        raise InputError(f"the file to write the model to must end in .lp or .mps, not {str(path)!r}")
    return _checked_file(path)


def _checked_file(path: object) -> Path | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a file to write is given by its path, not {path!r}")
    check_writable(path)
    return Path(path)
