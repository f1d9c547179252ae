import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import manyarms as ma
from manyarms.bandit.events import events
from manyarms.campaign import FormatError, checkpoints
from manyarms.errors import ManyarmsError
from manyarms.packing import pack

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(12, 2))
FACTORS = {"ligand": ["a", "b", "c"], "temp": [20, 40.5, 60], "stirred": [True, False]}
TABLE = {"id": [f"00{n}" for n in range(12)], "kind": [*"abc"] * 4, "size": POINTS[:, 0]}
WHERE = (pl.col("temp").is_between(10, 50) | ~pl.col("ligand").is_in(["a"])) & (pl.col("temp") > 2)
CASES = {
    "array": lambda: (ma.Catalogue(POINTS.astype("f4")), ma.Linear(prior_cov=[[2, 1], [1, 2]])),
    "names": lambda: (ma.Catalogue(["a", 7, "7", 2.5]), ma.Adaptive(binary=True)),
    "table": lambda: (ma.Catalogue(TABLE), ma.Adaptive()),
    "grid": lambda: (ma.Grid(FACTORS, "temp < 50"), ma.Logistic(slope=2)),
    "grid with an expression": lambda: (ma.Grid(FACTORS, WHERE), ma.Linear()),
    "ball": lambda: (ma.Ball(2, 0.5), ma.Generalized("exp")),
    "box": lambda: (ma.Box([0, 1], [1, 1]), ma.Linear()),
    "polytope": lambda: (ma.Polytope([[1, 1], [-1, 0], [0, -1]], [1, 0, 0]), ma.Linear()),
    "finite": lambda: (ma.Catalogue([*"abc"]), ma.Finite([[0.1, 0.5, 0.9], [0.8, 0.5, 0.2]])),
    "parameters": lambda: (ma.Ball(2), ma.Finite.from_parameters(POINTS, "logistic")),
}


def play(bandit, rounds=6, **context):
    actions = []
    for turn in range(rounds):
        actions.append(bandit.choose(**context))
        if turn % 3:
            bandit.observe(actions[-1], turn % 2, **context)
    return actions


def execute(path, statement):
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute(statement)


@pytest.mark.parametrize("case", CASES)
def test_a_saved_bandit_carries_on_with_the_same_choices(case, path, monkeypatch):
    bandit = ma.Bandit(*CASES[case]())
    play(bandit)
    ma.save(bandit, path)
    loaded, campaign = ma.load(path), ma.Campaign.open(path)
    monkeypatch.setattr(checkpoints, "stamp", lambda: "another release")
    rebuilt = ma.load(path)
    assert repr([*events(loaded)]) == repr([*events(bandit)])
    assert campaign.export()["reward"].count() == 4
    expected = play(bandit)
    np.testing.assert_equal(play(loaded), expected)
    np.testing.assert_equal(campaign.choose().action, expected[0])
    if isinstance(expected[0], np.ndarray):
        np.testing.assert_allclose(play(rebuilt), expected)
    else:
        assert play(rebuilt) == expected


@pytest.mark.parametrize("context", [[0.5, 1.0], {"hour": 3.0}])
def test_a_log_of_every_kind_of_event_rebuilds_the_bandit(context, path, monkeypatch):
    bandit = ma.Bandit(ma.Catalogue(TABLE), ma.Linear(), once=True, half_life=20, minimize=True)
    slate = bandit.choose_slate(2, context=context)
    bandit.add({"id": "new", "kind": "d", "size": 1.0})
    bandit.observe_many(slate[::-1], [1, 2], contexts=context, slots=[1, 0], trials=[2, 3])
    bandit.edit(["003"], {"size": 5.0})
    bandit.observe({"kind": "e", "size": 2.0}, 4, context=context)
    bandit.fail(bandit.choose(context=context))
    bandit.remove(["004"])
    ma.save(bandit, path)
    ma.save(ma.load(path), path)
    monkeypatch.setattr(checkpoints, "stamp", lambda: "another release")
    rebuilt = ma.load(path)
    assert rebuilt.progress().trials == 6
    assert ma.Campaign.open(path).export()["slot"].to_list()[:2] == [0, 1]
    assert rebuilt.choose_many(8, context=context) == bandit.choose_many(8, context=context)


def slate_reported_without_slots(bandit):
    bandit.observe_many(bandit.choose_slate(2), [1, 2])
    bandit.observe("001", 5, slot=1)


def slot_as_a_context_of_ones_own(bandit):
    for reward, slot in enumerate(["left", "07", "7", "left"]):
        bandit.observe(bandit.choose(context={"slot": slot}), reward, context={"slot": slot})


def an_id_with_other_features(bandit):
    bandit.observe_many(pl.DataFrame({"id": "003", "kind": "b", "size": 9.0}), [4])
    bandit.edit("003", {"size": -1.0})


@pytest.mark.parametrize(
    "history",
    [slate_reported_without_slots, slot_as_a_context_of_ones_own, an_id_with_other_features],
)
def test_a_saved_log_holds_all_that_its_checkpoint_does(history, path, monkeypatch):
    history(bandit := ma.Bandit(ma.Catalogue(TABLE), ma.Linear(), once=True))
    ma.save(bandit, path)
    monkeypatch.setattr(checkpoints, "stamp", lambda: "another release")
    rebuilt = ma.load(path)
    for name, array in bandit.state().items():
        np.testing.assert_array_equal(rebuilt.state()[name], array, name)
    assert len(ma.Campaign.open(path).export()) >= bandit.log.results


def test_a_bandit_whose_log_is_not_whole_is_not_saved(create, path):
    campaign = create(space=ma.Catalogue(TABLE))
    campaign.record("001", 3)
    with pytest.raises(ValueError, match="without its log"):
        ma.save(campaign.snapshot(results=False), path.with_name("other"))
    campaign.remove(["002"])
    (snapshot := campaign.snapshot()).remove(["003"])
    with pytest.raises(ValueError, match="changed by another bandit"):
        ma.save(snapshot, path.with_name("other"))


def test_a_checkpoint_with_other_arrays_is_rebuilt_from_the_log(path, space):
    play(bandit := ma.Bandit(space, ma.Linear()))
    ma.save(bandit, path)
    state = {
        name.replace("posterior.", "posterior.old_"): it for name, it in bandit.state().items()
    }
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("UPDATE blobs SET data = ? WHERE name LIKE 'checkpoint%'", (pack(state),))
    assert play(ma.load(path)) == play(bandit)


def test_a_commit_stands_if_the_folder_cannot_be_synced(create, path):
    class Mount:
        """SQLite on a mount that cannot sync a folder: it commits, and then reports an error."""

        def __getattr__(self, name):
            return getattr(sql, name)

        def execute(self, statement, *values):
            cursor = sql.execute(statement, *values)
            if statement != "COMMIT":
                return cursor
            error = sqlite3.OperationalError("disk I/O error")
            error.sqlite_errorcode = sqlite3.SQLITE_IOERR_DIR_FSYNC
            raise error

    database = (campaign := create())._session.store.database
    sql, database.sql = database.sql, Mount()
    assert campaign.observe(campaign.choose(), 1) == "recorded"
    assert ma.Campaign.open(path).status()["observed"] == 1


def test_load_reads_a_campaign_with_its_late_rewards(create, path, wait):
    campaign = create(window=1)
    decision = campaign.choose()
    wait(2)
    campaign.settle()
    campaign.observe(decision, 5)
    before = path.read_bytes()
    loaded = ma.load(path)
    assert path.read_bytes() == before
    assert loaded.predict([0, 1]).equals(campaign.predict([0, 1]))


class Disc(ma.Ball):
    pass


def test_a_link_or_space_of_ones_own_is_passed_again(create, path):
    create(space=Disc(2), model=ma.Generalized(np.tanh)).choose()
    for own, words in [
        ({}, "space="),
        ({"space": Disc(2)}, "link="),
        ({"space": Disc(3), "link": np.tanh}, "other columns"),
        ({"space": Disc(2), "link": np.arctan}, "not the function"),
    ]:
        with pytest.raises(ValueError, match=words):
            ma.Campaign.open(path, **own)
    assert ma.Campaign.open(path, space=Disc(2), link=np.tanh).choose().id == 2


def test_nothing_overwrites_a_campaign(create, path, space):
    create().choose()
    before = path.read_bytes()
    with pytest.raises(ValueError, match="exists already"):
        create()
    with pytest.raises(ValueError, match="running campaign"):
        ma.save(ma.Bandit(space, ma.Linear()), path)
    assert path.read_bytes() == before


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(path, space, monkeypatch):
    bandit = ma.Bandit(space, ma.Linear())
    ma.save(bandit, path)
    before = path.read_bytes()
    play(bandit)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ma.save(bandit, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def foreign(path):
    path.unlink()
    execute(path, "PRAGMA journal_mode = WAL")
    execute(path, "CREATE TABLE decisions (id)")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:8192]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:150]), "damaged"),
        (lambda path: path.write_bytes(b""), "not a manyarms campaign"),
        (lambda path: path.write_text("action,reward\n" * 99), "not a manyarms campaign"),
        (foreign, "not a manyarms campaign"),
        (lambda path: execute(path, "PRAGMA user_version = 3"), "version 3.*Upgrade"),
        (lambda path: execute(path, "DELETE FROM events WHERE number = 1"), "damaged"),
        (lambda path: execute(path, "DELETE FROM results"), "damaged"),
        (lambda path: execute(path, "UPDATE blobs SET data = x'00'"), "damaged"),
    ],
)
@pytest.mark.parametrize("opener", [ma.Campaign.open, ma.load], ids=["open", "load"])
def test_a_bad_file_is_named_and_left_untouched(create, path, spoil, words, opener, monkeypatch):
    with create() as campaign:
        campaign.observe(campaign.choose(), 1)
    monkeypatch.setattr(checkpoints, "stamp", lambda: "another release")
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(FormatError, match=words):
        opener(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_catalogues_columns_come_back_as_they_were(create, path):
    table = pl.DataFrame(
        {
            "id": [10, 7],
            "vector": [[1.0, 2.0], [3.0, 4.0]],
            "listed": [date(2020, 1, 1), None],
            "stock": [None, 3],
            "new": [True, False],
            "weight": pl.Series([0.1, 0.2], dtype=pl.Float32),
        }
    )
    space = ma.Catalogue(table, features=["vector", "weight"])
    assert_frame_equal(create(space=space).space.table(), space.table())


def test_a_wrong_index_of_pending_decisions_does_not_hang(create, path, wait):
    create(window=1).choose()
    data = path.read_bytes()
    assert data.count(b"pending") > 2
    # The row's own status comes first after the schema. The index is left as it was.
    at = data.index(b"pending", int.from_bytes(data[16:18]))  # the size of a page
    path.write_bytes(data[:at] + b"spoiled" + data[at + 7 :])
    wait(2)
    with pytest.raises(FormatError):
        ma.Campaign.open(path).choose()


def test_a_correction_of_a_lost_result_names_the_damage(create, path):
    campaign = create()
    campaign.observe(campaign.choose(), 1)
    execute(path, "DELETE FROM results")
    with pytest.raises(FormatError, match="damaged"):
        campaign.observe(1, 2, correct=True)


def test_a_missing_file_is_not_created(path):
    with pytest.raises(ValueError, match="no campaign file"):
        ma.Campaign.open(path)
    assert not path.exists()


def test_a_damaged_checkpoint_is_rebuilt_from_the_log(path, space):
    bandit = ma.Bandit(space, ma.Linear())
    play(bandit)
    ma.save(bandit, path)
    execute(path, "UPDATE blobs SET data = x'00' WHERE name LIKE 'checkpoint%'")
    assert play(ma.load(path)) == play(bandit)


@pytest.mark.parametrize("name", ["a b?c#d%20.db", "試験"])
def test_any_file_name_works(create, tmp_path, name):
    create(tmp_path / name).choose()
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_flipped_bytes_give_a_clear_error_or_none(create, path, trials=150):
    with create(space=ma.Catalogue(TABLE)) as campaign:
        campaign.observe_many(campaign.choose_many(5, context={"x": 1}, key="k"), range(5))
        campaign.add({"id": "new", "kind": "d", "size": 1.0})
        campaign.observe(2, 9, correct=True)
        campaign.set_available(["001"], False)
    sound, rng, refused = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(1), 0
    for _ in range(trials):
        spoilt = sound.copy()
        spoilt[rng.choice(np.flatnonzero(sound), 2)] = rng.integers(256, size=2)
        path.write_bytes(spoilt.tobytes())
        try:
            with ma.Campaign.open(path) as campaign:
                campaign.observe(campaign.choose(context={"x": 2}), 1)
                campaign.export()
        except ManyarmsError:
            refused += 1
    assert 0 < refused < trials


def test_a_damaged_list_of_unavailable_actions_is_a_clear_error(create, path):
    with create(space=ma.Catalogue(TABLE)) as campaign:
        campaign.set_available(["001"], False)
    with closing(sqlite3.connect(path)) as sql:
        sql.executescript("DROP TABLE unavailable; CREATE TABLE unavailable AS SELECT NULL AS row")
    with pytest.raises(ManyarmsError, match="damaged"), ma.Campaign.open(path) as campaign:
        campaign.choose()
