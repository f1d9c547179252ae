"""A catalogue on a library chooses as one in memory does, whoever searches it."""

import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.bandit.events import events
from manyarms.library import Library, index
from manyarms.processes import Processes
from manyarms.scores.weights import Weights
from manyarms.spaces import searches, sharded


@pytest.fixture(autouse=True)
def searched_as_if_large(monkeypatch):
    monkeypatch.setattr(searches, "needs_shortlist", lambda scores, count, k: count > 100)


@pytest.fixture
def frame(molecules):
    return molecules(1500)


@pytest.fixture
def path(frame, tmp_path):
    frame.write_csv(tmp_path / "a.csv")
    return index(tmp_path / "a.csv", tmp_path / "a.arms").path


def plates(space, frame, model=None):
    bandit, scores = ma.Bandit(space, model, seed=0, once=True), dict(frame["id", "score"].rows())
    chosen = bandit.choose_many(30)
    bandit.observe_many(chosen, [scores[id] for id in chosen])
    bandit.remove(["Z00001"])
    bandit.observe({"smiles": "NCCN", "price": 3, "vendor": "west"}, 2.0)
    chosen += bandit.choose_many(20, among="price < 20 AND vendor <> 'north'")
    chosen += [bandit.choose(among=pl.col("^pri.*$") > pl.col("score").mean() + 8)]
    return [*chosen, bandit.choose(among=["Z00700", "Z00009"]), *bandit.best(3)["action"]]


@pytest.mark.parametrize(
    ("features", "model"),
    [
        (["smiles"], None),
        (["smiles", "price", "vendor"], None),
        (["price", "vendor"], None),
        (["price"], ma.Linear()),
        (["price", "vendor"], ma.Linear()),
    ],
)
def test_it_chooses_as_the_table_in_memory_does(features, model, path, frame, monkeypatch):
    monkeypatch.setattr(Library, "whole", None)
    on_disk, in_memory = (ma.Catalogue(it, features=features) for it in (path, frame))
    assert plates(on_disk, frame, model) == plates(in_memory, frame, model)


def test_it_gives_its_table_and_refuses_what_it_cannot_do(path, frame):
    space = ma.Catalogue(str(path), id="ID")
    assert (space.path, space.digest, len(space)) == (path, Library(path).digest, 1500)
    assert space.table(["Z01400", "Z00002"]).equals(frame[[1400, 2]])
    assert space.table().equals(frame)
    assert len(pickled := pickle.dumps(space)) < 20_000
    assert pickle.loads(pickled).table(["Z00007"]).equals(frame[7])
    with pytest.raises(ma.UnknownError, match="'Z2' is not in the catalogue"):
        space.encode(["Z00001", "Z2"])
    with pytest.raises(ma.InputError, match="cannot be added"):
        ma.Bandit(space).add(frame[0].with_columns(id=pl.lit("new")))
    with pytest.raises(ma.InputError, match=r"among: .*'cost' is not one of the columns"):
        ma.Bandit(space).choose(among="cost < 3")
    for options in ({"id": "smiles"}, {"features": ["id"]}, {"executor": 3}):
        with pytest.raises(ma.InputError):
            ma.Catalogue(path, **options)
    with pytest.raises(ma.InputError, match="executor is for a library"):
        ma.Catalogue(frame, executor="tcp://127.0.0.1:1")


def test_a_backtest_does_not_load_it(path, frame, monkeypatch):
    monkeypatch.setattr(Library, "whole", None)
    settings = {"rounds": 60, "batch": 20, "runs": 2, "once": True, "seed": 0}
    ours, theirs = (
        ma.backtest(
            ma.Catalogue(it, features=["smiles"]), frame["score"], baselines="uniform", **settings
        ).summary()["regret"]
        for it in (path, frame)
    )
    assert ours.equals(theirs)
    assert ours[0] < 0.8 * ours[1]


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, Processes])
def test_any_executor_gives_the_same_plates(pool, path, frame):
    alone = plates(ma.Catalogue(path, features=["smiles", "vendor"]), frame)
    with pool(1) as executor:
        space = ma.Catalogue(path, features=["smiles", "vendor"], executor=executor)
        assert plates(space, frame) == alone


def test_a_cluster_gives_the_same_library_and_rows_though_workers_are_killed(path, frame, tmp_path):
    distributed = pytest.importorskip("distributed")

    class Killer(distributed.WorkerPlugin):
        """Kills the worker that has just finished a job, once for each time that it is armed."""

        def transition(self, key, start, finish, **_):
            if start == "executing":
                try:
                    (tmp_path / "armed").unlink()
                except FileNotFoundError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.register_plugin(Killer())
        (tmp_path / "armed").touch()
        made = index(tmp_path / "a.csv", tmp_path / "b.arms", executor=cluster.scheduler_address)
        assert not (tmp_path / "armed").exists()
        assert made.digest == Library(path).digest
        (tmp_path / "armed").touch()
        remote, alone = (
            ma.Catalogue(path, features=["smiles"], executor=it) for it in (client, None)
        )
        assert plates(remote, frame) == plates(alone, frame)
        assert not (tmp_path / "armed").exists()


def test_threads_do_not_change_what_is_found(path, monkeypatch):
    space = ma.Catalogue(path, features=["smiles", "price"])
    weights = Weights(np.random.default_rng(0).normal(size=(300, 4097)))
    one = space.top(weights, 5)
    monkeypatch.setenv("MANYARMS_THREADS", "3")
    monkeypatch.setattr(sharded, "_ROWS_A_THREAD", 100)
    values = weights.values(space.rows(np.arange(1500)))
    assert np.array_equal(space.top(weights, 5).index, one.index)
    assert np.array_equal(one.values, -np.sort(-values)[:, :5])


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_molecule_from_outside_keeps_its_name(on_disk, path, frame):
    bandit = ma.Bandit(ma.Catalogue(path if on_disk else frame, features=["smiles"]), seed=0)
    outside = [{"smiles": "NCCN"}, {"smiles": "C[C@H](N)O"}]
    bandit.observe_many(outside, [1.0, 2.0])
    bandit.observe("Z00004", 0.0)
    bandit.observe({"id": "Z00005", "smiles": "CCCl"}, 3.0)
    given = [event.actions for event in events(bandit)]
    assert given == [outside, ["Z00004"], [{"id": "Z00005", "smiles": "CCCl"}]]
    assert bandit.predict(outside)["action"].to_list() == outside


def test_a_backtest_hides_a_goals_column(path, frame):
    settings = {"goals": ["max score"], "rounds": 40, "batch": 20, "runs": 2, "seed": 0}
    ours, theirs = (ma.backtest(ma.Catalogue(it), **settings).summary() for it in (path, frame))
    assert ours["regret"].equals(theirs["regret"])
