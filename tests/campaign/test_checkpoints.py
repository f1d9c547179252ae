"""How many checkpoints are kept, and whose."""

from contextlib import closing

import numpy as np
import pytest

import manyarms as ma
from manyarms.addresses import place_of
from manyarms.campaign import checkpoints, replica
from manyarms.storage import base, open_store
from tests.stores import query

DAY = 86_400


@pytest.fixture
def path(place):
    return place


@pytest.fixture(autouse=True)
def many_checkpoints(monkeypatch):
    monkeypatch.setattr(replica, "_SPACING", 16)
    monkeypatch.setattr(base, "_PART_BYTES", 2000)


@pytest.mark.parametrize("count", [3, 5, 8])
def test_a_few_still_reach_back(count):
    """A correction replays from the checkpoint before it. Keeping the newest few would not do."""
    ladder, gaps = [], []
    for work in range(1024, 1024 * 3000, 1024):
        ladder.append(work)
        ladder = [ladder[at] for at in checkpoints.thinned(ladder, checkpoints.MOST_BYTES // count)]
        assert len(ladder) <= count and ladder[-1] == work
        gaps.append(work - max((it for it in ladder if it <= work - 1024 * 10), default=0))
    assert np.mean(gaps) < 1024 * 3000 / 2 / (4 * count)


def test_their_bytes_are_bounded_and_corrections_are_still_exact(create, path, space, monkeypatch):
    monkeypatch.setattr(checkpoints, "MOST_BYTES", 40_000)
    campaign, bandit = create(propensity_draws=0), ma.Bandit(space, ma.Linear())
    with campaign.transaction():
        for at in range(150):
            campaign.observe(made := campaign.choose(), at)
            bandit.observe(made.action, -1 if at == 20 else at)
        assert sum(len(it.data) for it in campaign.session.replica.unsaved) <= 40_000
    campaign.observe(21, -1, correct=True)
    sizes = query(path, "SELECT length(data) FROM blobs WHERE name LIKE 'checkpoint %'")
    assert 20_000 < np.sum(sizes) <= 40_000
    np.testing.assert_allclose(campaign.predict([0])["mean"], bandit.predict([0])["mean"])


def test_another_release_keeps_its_own_while_it_may_be_in_use(create, path, monkeypatch, wait):
    create(propensity_draws=0).close()

    def use(release):
        monkeypatch.setattr(checkpoints, "stamp", lambda: release)
        wait(1)
        with ma.Campaign.open(path) as campaign:
            campaign.observe_many(campaign.choose_many(40), range(40))
        held = query(path, "SELECT name FROM blobs WHERE name LIKE 'checkpoint %'")
        return "".join(sorted({name.split()[1] for (name,) in held}))

    with closing(open_store(place_of(path))) as store:
        store.database.board.post("a-lease", b"")
        assert [*map(use, "abcd")] == ["a", "ab", "abc", "acd"]
        wait(8 * DAY)
        assert use("d") == "ad"
        store.database.board.clear()
        assert use("d") == "d"
