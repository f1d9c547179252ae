"""What is particular to PostgreSQL: addresses, lost connections, and moving in and out."""

import logging
import shutil
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

import manyarms as ma
from manyarms.campaign import FormatError, StorageError, copy
from manyarms.cli import run
from manyarms.storage import sqlite
from tests.stores import Relay


@pytest.fixture
def path(server):
    return server.address()


@pytest.fixture
def relay(server):
    with closing(Relay(server)) as running:
        yield running


@pytest.fixture
def sql(server):
    with pytest.importorskip("psycopg").connect(server.url(), autocommit=True) as connection:
        yield connection


def test_a_crash_of_the_server_loses_nothing(create, server, tmp_path):
    campaign, idle, twin = create(), create(server.address()), create(tmp_path / "twin")
    for each in (campaign, twin):
        each.observe(first := each.choose(key="first"), 1)
    server.crash()
    with pytest.raises(StorageError, match="Nothing was recorded"):
        campaign.choose()
    server.start()
    assert idle.choose().id == 1
    assert campaign.choose(key="first") == first
    assert campaign.observe(first, 1) == "repeat"
    assert campaign.choose() == twin.choose()


@pytest.mark.parametrize(("lost", "kept"), [("request", 0), ("reply", 1)])
def test_a_commit_that_is_cut_off_can_be_repeated(
    create, path, relay, tmp_path, lost, kept, monkeypatch
):
    # The relay knows a commit by its text, which a prepared statement does not send.
    connect = pytest.importorskip("psycopg").connect
    monkeypatch.setattr("psycopg.connect", partial(connect, prepare_threshold=None))
    direct, twin = create(once=True), create(tmp_path / "twin", once=True)
    with ma.Campaign.open(relay.to(path)) as campaign:
        relay.cut = lost
        with pytest.raises(StorageError, match="may have been recorded"):
            campaign.choose(key="visit")
        assert direct.status()["decisions"] == kept
        assert campaign.choose(key="visit") == twin.choose()
        relay.cut = lost
        with pytest.raises(StorageError, match="may have been recorded"):
            campaign.observe(1, 2.0)
        assert campaign.observe(1, 2.0) == ("repeat" if kept else twin.observe(1, 2.0))
        twin.observe(1, 2.0)
        assert campaign.predict(range(9)).equals(twin.predict(range(9)))


def test_a_transaction_does_not_carry_on_over_a_new_connection(create, sql):
    campaign = create()
    with pytest.raises(StorageError, match="earlier error"), campaign.transaction():
        campaign.choose()
        sql.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks "
            "WHERE mode = 'ExclusiveLock' AND locktype = 'relation'"
        )
        with pytest.raises(StorageError):
            campaign.choose(key="cut")
    assert campaign.choose().id == 1


def test_a_decision_takes_few_round_trips(create, path, relay):
    create().close()
    with ma.Campaign.open(relay.to(path)) as campaign:
        for _ in range(8):  # statements are prepared meanwhile
            campaign.observe(campaign.choose(), 1)
        start = relay.round_trips
        decisions = campaign.choose_many(50)
        assert relay.round_trips - start == 2
        campaign.observe_many(decisions, [1] * 50)
        assert relay.round_trips - start == 2 + 5


def test_racing_connections_share_out_the_actions_and_agree_on_a_key(create, path):
    create(once=True).close()

    def work(worker):
        with ma.Campaign.open(path) as campaign:
            return [(campaign.choose(key=f"{n}"), campaign.choose()) for n in range(10)]

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(work, range(2))
    assert [keyed for keyed, _ in one] == [keyed for keyed, _ in other]
    assert len({decision.action for pair in one + other for decision in pair}) == 30


def test_names_stay_text_and_campaigns_stay_apart(create, server):
    names = ["shop", "Shop", 'x"; DROP SCHEMA public; --\0', "a@b/#?%s", "n" * 70, "n" * 71]
    for size, name in enumerate(names):
        create(server.address(name)).choose_many(size)
    sizes = [ma.Campaign.open(server.address(name)).status()["decisions"] for name in names]
    assert sizes == [*range(len(names))]
    with pytest.raises(ValueError, match=r"no campaign at .*#absent"):
        ma.Campaign.open(server.address("absent"))


def test_a_newer_format_is_refused_even_by_an_open_campaign(create, server, sql):
    campaign = create(server.address("newer"))
    sql.execute("UPDATE manyarms_newer.campaign SET format = 99")
    with pytest.raises(StorageError, match="open it again"):
        campaign.choose()
    with pytest.raises(FormatError, match=r"version 99.*Upgrade"):
        ma.Campaign.open(campaign.path)


@pytest.mark.parametrize("name", ["adaptive", "linear"])
def test_a_file_of_format_1_moves_in_and_out_whole(name, path, tmp_path):
    file = shutil.copy(Path(__file__).with_name("version1") / f"{name}.campaign", tmp_path)
    copy(file, path)
    copy(path, back := tmp_path / "back")
    context = {"hour": 9.0, "device": "phone"} if name == "adaptive" else None
    old, *copies = map(ma.Campaign.open, (file, path, back))
    log, chosen = old.export(), old.choose_many(3, context=context)
    for campaign in copies:
        assert campaign.export().equals(log)
        assert campaign.choose_many(3, context=context) == chosen
        retry = campaign.choose_slate if context else campaign.choose_many
        assert retry(2, context=context, key="first")[0].id == 1


def test_a_copy_that_fails_leaves_nothing(create, path, server, sql, tmp_path, monkeypatch):
    def fail_at_decisions(load):
        return lambda it, name, rows: (
            next(rows)[99] if name == "decisions" else load(it, name, rows)
        )

    create().choose_many(3)
    before = sql.execute(schemas := "SELECT count(*) FROM pg_namespace").fetchone()
    for kind in (sqlite.SQLite, sys.modules["manyarms.storage.postgres"].PostgreSQL):
        monkeypatch.setattr(kind, "load", fail_at_decisions(kind.load))
    for destination in (server.address(), tmp_path / "copy"):
        with pytest.raises(IndexError):
            copy(path, destination)
    assert sql.execute(schemas).fetchone() == before and not [*tmp_path.iterdir()]


def test_the_commands_take_an_address(path, server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_text("id,size,reward\na,1,5\nb,2,\nc,3,\nd,4,\n")
    Path("results.csv").write_text("decision,id,reward\n2,,7\n")
    for command in (
        ["init", path, "items.csv", "--once"],
        ["choose", path, "--out", "plate.csv"],
        ["observe", path, "results.csv"],
        ["observe", path, "results.csv"],
        ["status", path],
        ["copy", path, "backup"],
        ["copy", "backup", second := server.address()],
    ):
        assert run(["campaign", *command]) == 0, capsys.readouterr().err
    assert ma.Campaign.open(second).export()["reward"].to_list() == [5, 7]
    for command in (["copy", path, "backup"], ["copy", "backup", path, "--force"]):
        assert run(["campaign", *command]) == 2
    assert "w0rd" not in "".join(capsys.readouterr()) + repr(ma.Campaign.open(path))
    assert b"w0rd" not in Path("backup").read_bytes()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://lab:hunter@{}/postgres#a",
        "POSTGRES://lab:hunter@{}/postgres",
        "postgresql://lab:hunter%zz@{}/postgres#a",
        "postgresql://lab:hunter#hunter@{}/postgres#a",
        "postgresql://lab:hunter@hunter@{}/postgres#a",
        "postgresql://lab:hunter/hunter@{}/postgres#a",
        "postgresql://lab@corp:hunter@{}/postgres#a",
        "postgresql://{}?password=hunter@hunter#a",
        "postgresql+psycopg://lab:hunter@{}/postgres#a",
        "postgresql://lab@{}/postgres?password=hunter&sslpassword=hunter#a",
        "postgresql://lab@{}/postgres?pass%77ord=hunter#a",
        "postgresql://lab@{}/postgres?password=hunter#hunter#a",
        "postgresql://lab@{}/postgres#a?password=hunter",
        "postgresql://lab@{}/postgres;password=hunter#a",
        "host={} user=lab password=hunter dbname=postgres",
        "password = 'a hunter' host={}",
    ],
)
def test_no_password_is_shown(form, server, caplog, capsys, monkeypatch):
    monkeypatch.setenv("PGHOST", str(server.folder))
    address = form.format(server.url().partition("@")[2].partition("/")[0])
    caplog.set_level(logging.DEBUG, "psycopg")
    for given in (address, Path(address)):
        with pytest.raises((ValueError, StorageError)) as caught:
            ma.Campaign.open(given)
        assert "hunter" not in "".join(traceback.format_exception(caught.value))
    for words in (["status", address], ["status", "a", address], ["observe", "a", address]):
        assert run(["campaign", *words]) == 2
    assert "hunter" not in "".join(capsys.readouterr()) + caplog.text


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "manyarms.storage.postgres", raising=False)
    with pytest.raises(ValueError, match=r"pip install '\.\[postgres\]'"):
        ma.Campaign.open(f"postgresql:///lab?host={tmp_path}#a")
