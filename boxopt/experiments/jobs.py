"""One run, with all that it needs, so that it can be sent to any worker."""

from __future__ import annotations

import datetime as dt
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from boxopt.boxes import Boxes
from boxopt.experiments.datasets import Dataset
from boxopt.experiments.environment import describe_environment
from boxopt.experiments.methods import CHOOSING_SHARE, Outcome, RunResult, load_method, run_method
from boxopt.experiments.records import Record, new_record, to_json
from boxopt.experiments.scoring import score_run, split
from boxopt.experiments.settings import Settings
from boxopt.formulations.lookup import with_arguments
from boxopt.runtime.plugins import load_plugin

# A run is stopped by force this long after its time limit. Some baselines take no limit at all.
_GRACE_SHARE, _GRACE_SECONDS = 0.25, 10.0


@dataclass(frozen=True)
class PluginFile:
    """A user's file as the spec names it, with its content when the spec was read. `role` is its setting."""

    spec: str
    role: str
    folder: Path
    source: bytes

    @property
    def file(self) -> str:
        return self.spec if self.role == "warm_start" else self.spec.rpartition(":")[0]

    @property
    def digest(self) -> str:
        # A checkout on Windows has other line ends, and is the same file.
        return hashlib.sha256(self.source.replace(b"\r\n", b"\n")).hexdigest()

    def load(self, arguments: Settings | None = None) -> object:
        if self.role == "warm_start":
            return Boxes.from_dict(json.loads(self.source))
        return load_plugin(self.spec, self.role, folder=self.folder, source=self.source, arguments=arguments)


def loaded_settings(settings: Settings, files: Sequence[PluginFile]) -> Settings:
    """The settings, with an object in place of each file's name, and of a formulation with arguments."""
    arguments = settings.get("arguments")
    loaded = {each.role: each.load(arguments if each.role == "formulation" else None) for each in files}
    if arguments and "formulation" not in loaded:
        loaded["formulation"] = with_arguments(settings["formulation"], arguments)
    return settings | loaded


@dataclass(frozen=True)
class Job:
    """One run of an experiment, as `workers.protocol.Job` describes it."""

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
        shares = 1 + _GRACE_SHARE + CHOOSING_SHARE * is_choosing
        return self.settings["time_limit"] * shares + _GRACE_SECONDS

    def prepare(self) -> None:
        # Whatever goes wrong here goes wrong again in `run`, which records it.
        with suppress(Exception):
            load_method(self.settings["method"], self._loaded_settings().get("solver"))

    def run(self) -> Record:
        run, figures = RunResult(), {}
        try:
            problem, is_test = split(self.data.problem, self.settings)
            run = run_method(problem, self._loaded_settings(), self.data.problem.X)
            if run.outcome == Outcome.DONE:
                # Figures that cannot be saved fail this run, and not the whole experiment.
                figures = json.loads(to_json(score_run(run, problem, self.data.problem, is_test)))
        except Exception as error:
            run = replace(RunResult.from_error(error), versions=run.versions)
        return self._record(run, environment=describe_environment(run.versions), **figures)

    def failure_record(self, reason: str) -> Record:
        return self._record(RunResult(Outcome.FAILED, reason))

    @property
    def _digests(self) -> dict[str, str]:
        return {plugin.file: plugin.digest for plugin in self.plugins}

    def _loaded_settings(self) -> Settings:
        return loaded_settings(self.settings, self.plugins)

    def _record(self, run: RunResult, **figures: Any) -> Record:
        return new_record(
            key=self.key,
            data=self.data.to_dict(),
            settings=self.settings,
            files=self._digests,
            outcome=run.outcome.value,
            reason=run.reason,
            finished=dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            **figures,
        )
