import multiprocessing
import sqlite3
from contextlib import closing

import pytest

import manyarms as ma
from benchmarks import durability


def one_round(path):
    with ma.Campaign.open(path) as campaign:
        campaign.observe(campaign.choose(), 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_open_a_table_s_campaign(create, path):
    create(space=ma.Catalogue({"id": ["a", "b"], "kind": ["x", None], "size": [1, 2]})).export()
    one_round(path)
    worker = multiprocessing.get_context("fork").Process(target=one_round, args=(path,))
    worker.start()
    worker.join(120)
    worker.kill()
    assert ma.Campaign.open(path).status()["observed"] == 2


def test_a_full_disk_loses_nothing_and_can_be_recovered_from(path):
    assert durability.full_disk(path)[1] == 0


def test_the_trials_notice_a_lost_or_doubled_result(path):
    durability.create(path)
    with ma.Campaign.open(path) as campaign:
        decision = campaign.choose()
        campaign.observe(decision, 2)
    assert durability.faults(path, [[1, decision.action, 2]]) == 0
    assert durability.faults(path, [[2, decision.action, 2]]) == 1
    with closing(sqlite3.connect(path)) as sql, sql:
        sql.execute("INSERT INTO events VALUES (3, 'observed', 1, 1)")
    assert durability.faults(path, [[1, decision.action, 2]]) == 1
