"""Real servers and their learners: how they end, and two releases side by side."""

import os
import signal
import subprocess
from contextlib import closing

import numpy as np
import pytest

import manyarms as ma
from manyarms.addresses import place_of
from manyarms.campaign import checkpoints
from manyarms.campaign.replica import Replica
from manyarms.storage import open_store
from tests.service.clients import in_process, until

OTHER_RELEASE = """
from manyarms import cli
from manyarms.campaign import checkpoints
checkpoints.stamp = lambda: "old"
cli.main()
"""


def make(path):
    ma.Campaign.create(path, ma.Catalogue(np.eye(3)), ma.Linear(), seed=0).close()
    return path


def children(server):
    found = subprocess.run(["pgrep", "-P", str(server.pid)], capture_output=True)
    return [*map(int, found.stdout.split())]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda it: it.name)
def test_a_clean_stop_of_two_campaigns_leaves_nothing(tmp_path, stop):
    paths = [make(tmp_path / name) for name in ("a.campaign", "b.campaign")]
    with in_process(*paths) as (server, client):
        client.post("/b/record", action=2, reward=4)
        assert client.post("/b/best")["best"][0]["action"] == 2
        assert client.http.get("/a/status").json()["decisions"] == 0
        assert len(children(server)) == 1 and (tmp_path / "b.campaign-served").is_dir()
        os.killpg(server.pid, stop)
        assert "Traceback" not in server.stderr.read()  # it ends once the learner has gone too
    assert sorted(tmp_path.iterdir()) == paths


def test_a_killed_learner_starts_again_and_ends_with_its_server(tmp_path):
    with in_process(make(tmp_path / "shop")) as (server, client):
        (learner,) = until(lambda: children(server))
        os.kill(learner, signal.SIGKILL)
        client.observe(client.choose(1), 4)
        assert client.means() == [0, 2, 0]
        assert children(server) not in ([], [learner])
        server.kill()
        assert server.stderr.read() == ""  # the learner holds this pipe for as long as it lives


def test_a_new_release_warms_up_beside_the_old(create, serve, place, monkeypatch):
    def releases():
        with closing(open_store(place_of(place))) as store, store.reading():
            return {stamp: store.checkpoints(stamp) for stamp in store.releases()}

    create()
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "stamp", lambda: "old")
        with ma.Campaign.open(place) as campaign:
            campaign.observe_many(campaign.choose_many(1999, among=[0]), [2.0] * 1999)
    kept, answered, apply = releases()["old"], [], Replica._apply
    with in_process(place, program=("-c", OTHER_RELEASE)) as (_, old):

        def while_the_old_one_writes(replica, event, check):
            if event.number == 2 and not answered:
                answered.append(old.observe(old.choose(1), 4))
            apply(replica, event, check)

        monkeypatch.setattr(Replica, "_apply", while_the_old_one_writes)
        new = serve()
        assert answered == ["recorded"]
        old.observe(new.choose(2), 6)
        assert old.means() == new.means() == [1.999, 2, 3]
        assert [it.metric("learner_elected") for it in (old, new)] == [1, 1]
        assert kept[-1] in releases()["old"] and checkpoints.stamp() in releases()
