"""One run, with all that it needs, so that it can be sent to any worker."""

from __future__ import annotations

import datetime as dt
import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from boxopt.errors import BoxoptError, UnavailableError
from boxopt.experiments import methods, records
from boxopt.experiments.datasets import Dataset
from boxopt.experiments.machine import describe_machine
from boxopt.experiments.records import Record
from boxopt.experiments.settings import Settings
from boxopt.runtime.plugins import load_plugin

# A run is stopped by force this long after its time limit. Some baselines take no limit at all.
_GRACE_SHARE, _GRACE_SECONDS = 0.25, 10.0


@dataclass(frozen=True)
class PluginFile:
    """A custom formulation or solver as the spec names it, and its file as it was when that was read."""

    spec: str
    role: str
    folder: Path
    source: bytes

    @property
    def file(self) -> str:
        return self.spec.rpartition(":")[0]

    @property
    def digest(self) -> str:
        # A checkout on Windows has other line ends, and is the same file.
        return hashlib.sha256(self.source.replace(b"\r\n", b"\n")).hexdigest()

    def load(self) -> object:
        return load_plugin(self.spec, self.role, folder=self.folder, source=self.source)


@dataclass(frozen=True)
class Job:
    data: Dataset
    settings: Settings
    plugins: tuple[PluginFile, ...] = ()

    @cached_property
    def key(self) -> str:
        identity = [self.data.fingerprint, self.settings, self._digests]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def longest_seconds(self) -> float:
        is_choosing = self.settings["method"] != "fast" and self.settings.get("boxes") == "auto"
        shares = 1 + _GRACE_SHARE + methods.CHOOSING_SHARE * is_choosing
        return self.settings["time_limit"] * shares + _GRACE_SECONDS

    def prepare(self) -> None:
        # Whatever goes wrong here goes wrong again in `perform`, which records it.
        with suppress(Exception):
            methods.load_method(self.settings, self._loaded_plugins())

    def perform(self) -> Record:
        versions: Mapping[str, str] = {}
        try:
            plugins = self._loaded_plugins()
            versions = methods.load_method(self.settings, plugins)
            figures = methods.measure(self.data.problem, self.settings, plugins)
            _check_solver(figures)
            # What cannot be saved is this run's failure, and not the whole experiment's.
            figures = json.loads(records.to_json(figures))
        except UnavailableError as error:
            figures = {"outcome": "skipped", "reason": str(error)}
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, BoxoptError) else f"{type(error).__name__}: {error}"
            figures = {"outcome": "failed", "reason": " ".join(cause.split())}
        return self._record(figures | {"environment": describe_machine(versions)})

    def lost(self, reason: str) -> Record:
        return self._record({"outcome": "failed", "reason": reason})

    @property
    def _digests(self) -> dict[str, str]:
        return {plugin.file: plugin.digest for plugin in self.plugins}

    def _loaded_plugins(self) -> dict[str, object]:
        return {plugin.spec: plugin.load() for plugin in self.plugins}

    def _record(self, figures: Mapping[str, Any]) -> Record:
        return records.new_record(
            key=self.key,
            data=self.data.to_dict(),
            settings=self.settings,
            files=self._digests,
            finished=dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            **figures,
        )


def _check_solver(figures: Mapping[str, Any]) -> None:
    """`solve` falls back on its start when a solver dies. That is no measurement of the solver."""
    if figures.get("solve") and figures["solve"]["solver_report"]["stopped_by"] == "failure":
        raise BoxoptError(" ".join(figures["notes"]))
