"""Jobs on a real Dask cluster, whose workers and scheduler come and go."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import boxopt
from boxopt.errors import BoxoptError, UnavailableError
from boxopt.experiments.workers import _wait_for_threads, run_locally, run_on_cluster
from tests.support.cluster import Cluster, need_dask
from tests.support.doubles import PYTHONPATH, TIMEOUT, FakeJob, Leftovers, Table, is_running, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


def start(jobs, address, on_start=lambda _: None):
    return run_on_cluster(jobs, address, on_start)


CLIENT = """
import sys
from pathlib import Path
from boxopt import BoxoptError
from boxopt.experiments.workers import run_on_cluster
from fake_jobs import FakeJob

jobs = [FakeJob("slow", "hang", Path(sys.argv[2]), longest_seconds=1e6)]
try:
    print(next(run_on_cluster(jobs, sys.argv[1], int)))
except BoxoptError as error:
    print(error)
"""


@contextmanager
def client_of_a_hanging_run(cluster, folder):
    with subprocess.Popen(
        [sys.executable, "-c", CLIENT, cluster.address, folder],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": PYTHONPATH},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as client:
        try:
            yield client, Leftovers.of(FakeJob("slow", folder=folder))
        finally:
            client.kill()


def worker_of(job):
    return psutil.Process(Leftovers.of(job).supervisor).parent()


def test_an_empty_cluster_is_reported_and_workers_may_join_late(cluster, background, caplog, tmp_path):
    cluster.scale(0)
    told = []
    jobs = [FakeJob(key, "await_go", tmp_path) for key in "ab"]
    records = background(list, start(jobs, cluster.address, told.append))
    until(lambda: "has no workers" in caplog.text)
    for n_workers in (1, 2):
        cluster.add_worker()
        # Dask may start the jobs in either order.
        until(lambda n_workers=n_workers: sum((tmp_path / job.key).exists() for job in jobs) == n_workers)
    (tmp_path / "go").touch()
    assert [record["reason"] for record in records.result(TIMEOUT)] == [None, None]
    assert told == [1]


def test_many_jobs_share_a_few_processes_and_their_data(cluster):
    cluster.scale(2)
    told = []
    tables = [Table(name, cells=bytes(1_000_000)) for name in "abc"] * 30
    jobs = [FakeJob(f"{table.name}{key}", data=table) for key, table in enumerate(tables)]
    records = list(start(jobs, cluster.address, told.append))
    assert told == [2]
    assert sorted(record["key"] for record in records) == sorted(job.key for job in jobs)
    assert all(record["key"][0] == record["data"] for record in records)
    assert all(len(record["found"]) == len(set(record["found"])) for record in records)
    assert len({record["pid"] for record in records}) < 10


def test_crashes_and_overruns_give_the_same_records_as_locally(cluster, tmp_path):
    cluster.scale(2)
    workers = cluster.workers
    jobs = [FakeJob("crash", "exit"), FakeJob("slow", "hang", tmp_path, longest_seconds=1), FakeJob("good")]
    places = start(jobs, cluster.address), run_locally(jobs, 1, int)
    remote, local = ({each["key"]: each["reason"] for each in records} for records in places)
    assert remote == local
    assert [key for key, reason in remote.items() if reason is None] == ["good"]
    assert cluster.workers == workers


def test_closing_stops_the_runs_and_frees_the_workers(cluster, tmp_path):
    cluster.scale(2)
    job = FakeJob("slow", "hang", tmp_path)
    records = start([job, FakeJob("quick")], cluster.address)
    idle = next(records)["pid"]
    leftovers = Leftovers.of(job)
    records.close()
    until(lambda: leftovers.is_gone() and not is_running(idle))


def test_killing_the_client_stops_its_runs(cluster, tmp_path):
    cluster.scale(2)
    with client_of_a_hanging_run(cluster, tmp_path) as (client, leftovers):
        client.kill()
    until(leftovers.is_gone)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_run_is_done_again_when_the_worker_with_its_data_is_ended(cluster, background, tmp_path, name):
    cluster.scale(2)
    victim = FakeJob("victim", "hang_once", tmp_path)
    jobs = [victim, *(FakeJob(str(key)) for key in range(10))]
    records = background(list, start(jobs, cluster.address))
    worker = worker_of(victim)
    worker.send_signal(getattr(signal, name))
    reasons = [(record["key"], record["reason"]) for record in records.result(TIMEOUT)]
    assert sorted(reasons) == sorted((job.key, None) for job in jobs)
    until(lambda: Leftovers.of(victim).is_gone() and not is_running(worker.pid))


def test_a_run_that_keeps_losing_workers_fails_and_its_neighbour_does_not(background, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "1")
    killer, neighbour = FakeJob("killer", "hang", tmp_path), FakeJob("neighbour", "await_go", tmp_path)
    with Cluster(tmp_path) as cluster:
        records = background(list, start([killer, neighbour], cluster.address))
        # Two workers are lost with both runs, and two more when the killer is tried alone.
        for is_shared in (True, True, False, False):
            if not is_shared:
                (tmp_path / "go").touch()
            worker = cluster.add_worker(threads=2)
            leftovers = Leftovers.of(killer)
            (tmp_path / killer.key).unlink()
            if is_shared:
                until((tmp_path / neighbour.key).exists)
                (tmp_path / neighbour.key).unlink()
            worker.kill()
            until(leftovers.is_gone)
        cluster.add_worker()
        assert {record["key"]: record["reason"] for record in records.result(TIMEOUT)} == {
            "killer": "2 Dask workers in turn were lost while doing it",
            "neighbour": None,
        }


def test_a_worker_under_a_nanny_can_do_runs(cluster):
    """This is how ``dask worker`` starts by default. The worker is then a daemon process."""
    cluster.scale(0)
    nanny = cluster.add_worker(nanny=True)
    assert [record["reason"] for record in start([FakeJob("job")], cluster.address)] == [None]
    nanny.terminate()
    nanny.wait()


def test_a_worker_with_other_code_under_the_same_version_is_refused(cluster, tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(boxopt.__file__).parent, tmp_path / "boxopt", ignore=ignored)
    with (copy / "score.py").open("a") as file:
        file.write("CHANGED = True\n")
    cluster.scale(0)
    worker = cluster.add_worker("--preload", f"import sys; sys.path.insert(0, {str(tmp_path)!r})")
    with pytest.raises(BoxoptError, match="has other code for boxopt; install boxopt"):
        next(start([FakeJob("job")], cluster.address))
    worker.kill()
    worker.wait()


def test_a_worker_without_boxopt_is_refused(cluster):
    cluster.scale(0)
    worker = cluster.add_worker("--preload", "import sys; sys.modules['boxopt'] = None")
    with pytest.raises(BoxoptError, match=r"the Dask worker at tcp://127\S+ has no boxopt; install boxopt"):
        next(start([FakeJob("job")], cluster.address))
    worker.kill()
    worker.wait()


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_lost_scheduler_is_one_line_and_no_failed_run(tmp_path, name):
    with Cluster(tmp_path) as cluster:
        cluster.scale(1)
        with client_of_a_hanging_run(cluster, tmp_path) as (client, leftovers):
            cluster.scheduler.send_signal(getattr(signal, name))
            [line] = client.communicate(timeout=TIMEOUT)[0].splitlines()
        assert line.startswith(f"lost the Dask scheduler at {cluster.address};")
        until(leftovers.is_gone)


def test_an_unreachable_scheduler_is_one_line(monkeypatch):
    need_dask()
    monkeypatch.setattr("boxopt.experiments.workers._CONNECT_SECONDS", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(BoxoptError, match=f"scheduler at {address}: nothing answers there"):
            next(start([FakeJob("job")], address))


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1:1", "127.0.0.1:port"])
def test_a_malformed_address_is_one_line(address):
    need_dask()
    with pytest.raises(BoxoptError, match=r"^[^\n]*scheduler[^\n]*$"):
        next(start([FakeJob("job")], address))


def test_without_dask_the_remedy_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UnavailableError, match=r'pip install "dask\[distributed\]"'):
        next(start([FakeJob("job")], "nonsense://unused"))


def test_a_paused_worker_is_not_counted():
    need_dask()
    from distributed import Client
    from distributed.core import Status

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp://", memory_limit=0, **settings
    ) as client:
        assert _wait_for_threads(client, "") == 2
        worker = client.cluster.workers[0]
        worker.loop.add_callback(setattr, worker, "status", Status.paused)
        until(lambda: len(client.cluster.scheduler.running) == 1)
        assert _wait_for_threads(client, "") == 1
