"""Results do not depend on who plays the runs, and a sweep survives interruption."""

import multiprocessing
import os
import pickle
import signal
import sqlite3
import tracemalloc
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import manyarms as ma

FEATURES = np.random.default_rng(0).standard_normal((200, 4), np.float32)
ROWS, LINEAR = ma.Catalogue(FEATURES), ma.Linear(1.0, 1.0)
PROBLEMS = {"few": (ma.Catalogue(FEATURES[:20]), LINEAR), "many": (ROWS, LINEAR)}


def simulate(executor):
    options = {"rounds": 300, "runs": 40, "baselines": "uniform", "seed": 7}
    return ma.simulate(ROWS, LINEAR, executor=executor, **options)


def sweep(problems=PROBLEMS, **options):
    settings = {"rounds": [50, 400], "runs": 20, "policies": ["ts", "two-step"], "seed": 1}
    return ma.sweep(problems, **settings | options)


def assert_identical(first, second):
    assert first.summary().equals(second.summary())
    assert first.curve.equals(second.curve)
    assert first.certificate() == second.certificate()


def test_any_executor_gives_the_same_bits():
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(5) as five:
        assert_identical(simulate(one), simulate(five))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        assert_identical(simulate(None), simulate(processes))
        with pytest.raises(ma.InputError, match="cannot be sent"):
            ma.simulate(ROWS, LINEAR, rounds=5, runs=1, truth=lambda rng: 1, executor=processes)


class Remote(Executor):
    """One worker that cannot see this machine's files. It counts the bytes sent to it."""

    sent = 0

    def submit(self, work, path, *arguments):
        self.sent += len(pickle.dumps(arguments))
        future = Future()
        future.set_result(work(path.with_suffix(".elsewhere"), *arguments))
        return future


def test_a_remote_worker_is_sent_the_catalogue_once():
    space, remote = ma.Catalogue(np.tile(FEATURES, (100, 1))), Remote()
    ma.simulate(space, LINEAR, rounds=5, runs=100, policy="uniform", executor=remote)
    assert 1 < remote.sent / (100 * FEATURES.nbytes) < 1.5


def test_memory_does_not_grow_with_rounds_or_runs():
    def peak(rounds, runs):
        with ThreadPoolExecutor(1) as pool:
            tracemalloc.start()
            ma.simulate(ROWS, LINEAR, rounds=rounds, runs=runs, executor=pool)
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most

    peak(5, 1)
    assert peak(400_000, 4) < 1.1 * peak(70_000, 1)


def test_an_interruption_stops_a_long_run():
    heard = []

    def interrupt(done, total):
        heard.append(done)
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ma.simulate(ROWS, LINEAR, rounds=10**9, runs=4, progress=interrupt)
    assert 0 < heard[-1] < 10**8


def test_a_sweep_resumes_after_an_interruption(tmp_path):
    def interrupt(done, total):
        if done > total / 3:
            raise KeyboardInterrupt

    path = tmp_path / "sweep.db"
    with pytest.raises(KeyboardInterrupt):
        sweep(path=path, progress=interrupt)
    with sqlite3.connect(path) as database:
        database.execute("DELETE FROM runs WHERE run = 3")
    resumed, unbroken = sweep(path=path, seed=None), sweep()
    assert 0 < resumed.resumed < 160
    assert all(resumed[cell].curve.equals(unbroken[cell].curve) for cell in unbroken)
    assert resumed.summary().equals(unbroken.summary())
    assert sweep(path=path, runs=25, rounds=[50, 60]).resumed == 80
    alone = ma.simulate(ROWS, LINEAR, rounds=400, runs=20, baselines="two-step", seed=1)
    assert_identical(resumed["many", 400], alone)


def test_runs_of_another_problem_are_never_reused(tmp_path):
    def kept(space=ROWS, model=LINEAR, scale=1, **options):
        problem = {"space": space, "model": model, "truth": lambda rng: scale * rng.random(4)}
        return sweep({"same": problem}, rounds=5, runs=1, path=tmp_path / "s", **options).resumed

    assert [kept(), kept()] == [0, 2]
    edited = ma.Catalogue(np.vstack([FEATURES[:-1], FEATURES[:1]]))
    changes = [{"space": edited}, {"model": ma.Linear(2.0)}, {"scale": 2}, {"seed": 2}]
    assert [kept(**change) for change in [*changes, {"delay": 1}, {"noise": 3}]] == [0] * 6


def test_another_file_is_left_alone(tmp_path):
    (text := tmp_path / "notes.txt").write_text("not a database, but long enough to be read")
    with sqlite3.connect(other := tmp_path / "other.db") as database:
        database.execute("CREATE TABLE things (name)")
    for path in (text, other):
        before = path.read_bytes()
        with pytest.raises(ma.InputError, match=path.name):
            sweep(path=path)
        assert path.read_bytes() == before


def test_a_dask_sweep_outlives_a_killed_worker(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("manyarms.simulation.jobs._RUNS_PER_JOB", 2)
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with (
        distributed.LocalCluster(
            2, 1, **loopback, local_directory=tmp_path, scheduler_kwargs={"dashboard": False}
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victims = [next(iter(cluster.workers.values())).pid]

        def kill_one(done, total):
            if victims and done > total / 5:
                os.kill(victims.pop(), signal.SIGKILL)

        done = sweep(path=tmp_path / "s", executor=cluster.scheduler_address, progress=kill_one)
        assert not victims
        assert done.summary().equals(sweep().summary())
        assert_identical(simulate(client), simulate(None))
        held = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.worker_plugins])
        assert not [name for name in held if name.startswith("manyarms")]
    assert sweep(path=tmp_path / "s").resumed == 160
