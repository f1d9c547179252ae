"""Stored settings, metadata and copies."""

import inspect
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path, PureWindowsPath

import pytest

import manyarms as ma
from manyarms.campaign import FormatError, copy, settings
from manyarms.packing import pack, unpack
from manyarms.storage import sqlite


def rewrite_settings(path, change):
    with closing(sqlite3.connect(path)) as sql, sql:
        stored = unpack(sql.execute("SELECT data FROM blobs WHERE name = 'settings'").fetchone()[0])
        change(stored)
        sql.execute("UPDATE blobs SET data = ? WHERE name = 'settings'", (pack(stored),))


@pytest.mark.parametrize("kind", settings._CLASSES)
def test_every_argument_of_a_space_model_or_rule_has_a_stored_key(kind):
    stored = settings._CLASSES[kind][1].values()
    assert {*inspect.signature(settings._class(kind)).parameters} == {*stored}


def test_every_option_has_a_stored_key():
    parts = {"space", "model", "rule"}
    assert {*inspect.signature(ma.Bandit).parameters} - parts == {*settings._BANDIT.values()}
    own = {field.name for field in fields(settings.Settings)} - parts - {"options"}
    assert own == {*settings._CAMPAIGN.values()}


def test_an_absent_key_takes_its_default(create, path):
    create(model=ma.Linear(2, 3), refresh=4, bounds=(0, 9), propensity_draws=7).close()

    def thin(stored):
        del stored["refresh"], stored["bounds"], stored["propensity_draws"]
        del stored["model"]["arguments"]["noise_sd"]

    rewrite_settings(path, thin)
    read = ma.Campaign.open(path).settings
    assert (read.options["refresh"], read.options["bounds"]) == (1, None)
    assert (read.propensity_draws, read.model.prior_sd, read.model.noise_sd) == (100, 2, 1)


def test_a_new_field_in_python_does_not_disturb_a_file(create, path):
    @dataclass(frozen=True)
    class Later(settings.Settings):
        goals: tuple = ("max reward",)

    campaign = create(window=5)
    read = Later.read(campaign._session.store, {})
    assert (read.window, read.goals) == (5, ("max reward",))


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored.update(novelty=1),
        lambda stored: stored["model"].update(kind="novelty"),
        lambda stored: stored["model"]["arguments"].update(novelty=["value", 1]),
        lambda stored: stored["model"]["arguments"].update(prior_sd=["novelty", 1]),
    ],
)
def test_a_setting_from_a_later_release_is_not_ignored(create, path, change):
    create().close()
    rewrite_settings(path, change)
    with pytest.raises(FormatError, match=r"'novelty'.*Upgrade"):
        ma.Campaign.open(path)


def test_bounds_are_kept_and_enforced(create, path):
    create(bounds=(0, None)).close()
    assert ma.load(path).bounds == (0, float("inf"))
    campaign = create(path.with_name("closed"), bounds=(0, 1))
    with pytest.raises(ValueError, match="outside the bounds"):
        campaign.observe(campaign.choose(), 50)
    assert campaign.status()["pending"] == 1
    with pytest.raises(ValueError, match="default_reward is 0, far outside"):
        create(path.with_name("stuck"), bounds=(10, 11), window=60)


def test_progress_knows_the_last_batch(create, space):
    campaign, bandit = create(), ma.Bandit(space, ma.Linear())
    for size in (9, 9, 12, 2):
        decisions = campaign.choose_many(size)
        for decision, action in zip(decisions, bandit.choose_many(size), strict=True):
            campaign.observe(decision, 1)
            bandit.observe(action, 1)
        assert campaign.progress(1).batch == bandit.progress(1).batch
    assert (campaign.progress(1).batch, campaign.progress(1).trials) == (11, 32)
    assert campaign.progress(1, batch=96).batch == 96


def test_metadata_is_committed_or_undone_with_its_transaction(create, path):
    campaign = create()
    assert campaign.metadata == {}
    campaign.set_metadata("scale", {"unit": "µM", "range": [0, 1.5]})
    with pytest.raises(KeyError), campaign.transaction():
        campaign.set_metadata("scale", None)
        raise KeyError
    with pytest.raises(ValueError, match="cannot be stored"):
        campaign.set_metadata("code", print)
    assert ma.Campaign.open(path).metadata == {"scale": {"unit": "µM", "range": [0, 1.5]}}


def test_copies_under_write_load_are_whole(create, path):
    campaign, done, acknowledged = create(propensity_draws=0), threading.Event(), [0]

    def write():
        while not done.wait(0.001):
            with campaign.transaction():
                campaign.observe_many(campaign.choose_many(3), [1, 2, 3])
            acknowledged[0] += 3

    writer = threading.Thread(target=write)
    writer.start()
    try:
        while (least := acknowledged[0]) < 60 and writer.is_alive():
            copy(path, backup := path.with_name("backup"))
            with ma.Campaign.open(backup) as copied:
                counts = copied.status()
            assert counts["observed"] == counts["decisions"] >= least
            backup.unlink()
    finally:
        done.set()
        writer.join()
    assert acknowledged[0] >= 60


def test_a_copy_overwrites_nothing_and_is_as_private_as_its_source(create, path):
    create(model=ma.Generalized(lambda x: x**3)).choose()
    path.chmod(0o600)
    (table := path.with_name("plate.csv")).write_text("mine")
    for taken in (table, path):
        with pytest.raises(ValueError, match="exists already"):
            copy(path, taken)
    with pytest.raises(FormatError, match="not a manyarms campaign"):
        copy(table, path.with_name("backup"))
    copy(path, backup := path.with_name("backup"))
    assert backup.stat().st_mode == path.stat().st_mode
    assert table.read_text() == "mine" and len([*path.parent.iterdir()]) == 3


def test_a_windows_share_is_no_host_to_sqlite(create, path, monkeypatch):
    assert sqlite._uri(PureWindowsPath(r"\\server\lab\a b")) == "file:////server/lab/a%20b"
    assert sqlite._uri(PureWindowsPath(r"C:\lab\a#")) == "file:///C:/lab/a%23"
    # POSIX reads //tmp/x as /tmp/x, so SQLite can be given the same form of address here.
    resolve = Path.resolve
    monkeypatch.setattr(Path, "resolve", lambda *args: Path(f"/{resolve(*args)}"))
    create().choose()
    assert ma.load(path).decisions == 1
