"""Moving a file of format 1 to the newest, which its first write does."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import manyarms as ma
from manyarms.campaign import StorageError, copy
from manyarms.storage import open_store
from manyarms.storage.tables import TABLES, VERSION
from tests.stores import query

FIXTURES = sorted(Path(__file__).with_name("version1").iterdir())
each_fixture = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda it: it.stem)


def contents(path):
    """The format, and each table as the store reads it."""
    with closing(open_store(path)) as store, store.transaction(write=False):
        execute = store.database.execute
        tables = {
            name: sorted(execute(f"SELECT * FROM {name}"), key=repr)
            for name in re.findall(r"CREATE TABLE (\w+)", TABLES)
        }
        tables["blobs"] = [row for row in tables["blobs"] if row[0] != "settings"]
        assert execute("PRAGMA integrity_check") == [("ok",)]
        return execute("PRAGMA user_version")[0][0], tables, repr(sorted(store.settings().items()))


@each_fixture
def test_it_keeps_every_row_and_gives_the_tables_of_a_new_file(fixture, path, create, tmp_path):
    _, *before = contents(shutil.copy(fixture, path))
    schema = "SELECT name, sql FROM sqlite_schema ORDER BY 1"
    create(new := tmp_path / "new", once=ma.load(path).once).close()
    assert query(path, schema) == query(new, schema)
    assert contents(path) == (VERSION, *before)
    assert query(path, "PRAGMA auto_vacuum") == [(2,)]
    assert query(path, "PRAGMA freelist_count") == [(0,)]


@each_fixture
def test_reading_leaves_it_untouched(fixture, path, tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 0.0)  # no window has closed, which would be a write
    shutil.copy(fixture, path)
    ma.save(ma.load(path), tmp_path / "saved")
    copy(path, tmp_path / "copy")
    with ma.Campaign.open(path) as campaign:
        assert campaign.status()["decisions"] == len(campaign.export()) > 0
        assert campaign.progress().trials and campaign.metadata == {}
        assert campaign.compact(86_400) == 0
    assert path.read_bytes() == fixture.read_bytes()


def test_a_crash_at_any_point_leaves_it_whole_in_one_format(path, tmp_path):
    """A killed process leaves the file and its journal as they are at that moment."""
    _, *expected = contents(shutil.copy(FIXTURES[0], path))
    journal, states = Path(f"{path}-journal"), {}

    def note(*_):
        states[path.read_bytes(), journal.read_bytes() if journal.exists() else b""] = None

    with closing(open_store(path)) as store:
        sql = store.database.sql
        sql.execute("PRAGMA cache_size = 1")  # so that pages reach the file before the commit
        sql.set_trace_callback(note)
        sql.set_progress_handler(note, 50)
        with store.transaction(write=True):
            pass
    formats = set()
    for at, (main, undo) in enumerate(states):
        (crashed := tmp_path / f"crashed{at}").write_bytes(main)
        Path(f"{crashed}-journal").write_bytes(undo)
        version, *found = contents(crashed)
        assert found == expected
        formats.add(version)
        assert query(crashed, "PRAGMA user_version") == [(VERSION,)]
        assert contents(crashed) == (VERSION, *expected)
    assert formats == {1, VERSION} and len({main for main, _ in states}) > 10


def test_a_full_disk_leaves_it_as_it_was(path):
    campaign = ma.Campaign.open(shutil.copy(FIXTURES[0], path))
    sql = campaign.session.store.database.sql
    sql.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StorageError, match="full"):
        campaign.set_metadata("unit", "nM")
    assert path.read_bytes() == FIXTURES[0].read_bytes() and campaign.metadata == {}
    sql.execute("PRAGMA max_page_count = 10000")
    campaign.set_metadata("unit", "nM")
    assert ma.Campaign.open(path).metadata == {"unit": "nM"}


def test_those_who_have_it_open_follow_or_stop(path):
    reader, writer = (ma.Campaign.open(it) for it in [shutil.copy(FIXTURES[3], path)] * 2)
    with closing(sqlite3.connect(path)) as old_release:
        first_query = "SELECT max(rowid) FROM events"  # of each call that release 0.1 makes
        old_release.execute(first_query).fetchall()
        made = writer.choose()
        with pytest.raises(sqlite3.OperationalError):
            old_release.execute(first_query)
    assert reader.metadata == {} and reader.observe(made, 1) == "recorded"
    assert reader.export().equals(writer.export())


def test_a_user_is_erased_from_the_pages_that_release_0_1_had_freed(path):
    with closing(sqlite3.connect(shutil.copy(FIXTURES[0], path))) as sql, sql:
        sql.execute("PRAGMA secure_delete = OFF")  # as most builds of SQLite have it
        sql.execute("INSERT INTO parcels VALUES ('checkpoint 0', 0, ?)", [b"phone" * 99_999])
        sql.execute("DELETE FROM parcels WHERE name = 'checkpoint 0'")
    assert ma.Campaign.open(path).erase("device", "phone") == {"phone": 7}
    assert b"phone" not in path.read_bytes()


def test_a_bandit_under_once_that_was_offered_the_same_features_twice(path, space):
    """Release 0.1 saved it, so the index that forbids a second use must let it in."""
    bandit, offer = ma.Bandit(space, ma.Linear(), once=True), [[1.0, 2.0, 3.0]]
    for _ in range(2):
        bandit.choose(candidates=offer)
    ma.save(bandit, path)
    assert ma.Campaign.open(path).choose().id == 3
