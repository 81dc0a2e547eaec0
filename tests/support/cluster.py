"""A real Dask scheduler and its workers on loopback, each a process in a folder of its own."""

import json
import os
import subprocess
import sys
from contextlib import suppress

from tests.support.doubles import PYTHONPATH, until
from tests.support.optional import need_module

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def need_dask():
    need_module("distributed")


class Cluster:
    def __init__(self, folder):
        need_dask()
        self._folder = folder
        self._processes = []

    def __enter__(self):
        file = self._folder / "scheduler.json"
        self.scheduler = self._start("scheduler", ["--port", "0", "--scheduler-file", str(file)])

        def address():
            with suppress(OSError, ValueError):
                return json.loads(file.read_text())["address"]

        self.address = until(address)
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    @property
    def workers(self):
        return [process for process in self._processes[1:] if process.poll() is None]

    def add_worker(self, *options, threads=1, nanny=False):
        supervision = "--nanny" if nanny else "--no-nanny"
        return self._start("worker", [self.address, supervision, "--nthreads", str(threads), *options])

    def scale(self, count):
        """Have exactly `count` workers, all known to the scheduler."""
        from distributed import Client

        for worker in self.workers[count:]:
            worker.kill()
            worker.wait()
        for _ in range(count - len(self.workers)):
            self.add_worker()
        with Client(self.address, set_as_default=False) as client:
            until(lambda: len(client.nthreads()) == count)

    def _start(self, role, options):
        home = self._folder / f"{role}-{len(self._processes)}"
        home.mkdir()
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", role, *LOOPBACK, *options],
                cwd=home,
                env={**os.environ, "PYTHONPATH": PYTHONPATH, "TMPDIR": str(home)},
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process
