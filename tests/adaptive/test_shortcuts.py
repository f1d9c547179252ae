"""What is kept from one round to the next saves time, and changes no answer."""

import tracemalloc
import weakref
from itertools import combinations

import numpy as np
import polars as pl
import pytest

import manyarms as ma
from manyarms.models.adaptive.solvers import Dual, Extended
from manyarms.protocols import Rows, RowSet
from manyarms.scores import merged
from manyarms.scores.lookups import Packed, Terms


@pytest.mark.parametrize("seed", range(12))
def test_merged_tables_keep_every_one_of_the_best_rows(seed):
    rng = np.random.default_rng(seed)
    levels, count = rng.choice([1, 2, 3, 5, 40, 300], 7), int(rng.integers(500, 9000))
    every = [term for size in (1, 2, 3) for term in combinations(range(7), size)]
    chosen = tuple(t for t in every if levels[[*t]].prod() < 4000 and rng.random() < 0.6)
    terms = Terms(chosen, tuple(tuple(levels[[*term]].tolist()) for term in chosen))
    codes = rng.integers(levels, size=(count, 7), dtype=np.int32)
    codes[rng.integers(count, size=20), rng.integers(7, size=20)] = rng.choice([-1, 300], 20)
    # Tenths tie often, and their sums are rounded differently in different orders.
    table = np.append(0, rng.integers(-2, 3, terms.size - 1) / 10)
    scores = Packed(terms, table[:, None], np.empty((1, 0)))
    rows = Rows(np.empty((count, 0)), codes, np.arange(count))
    tables = merged.Merged(terms, count, codes.__getitem__)
    for k, eligible in [(1, None), (30, rng.random(count) < 0.7), (30, rng.random(count) < 0.002)]:
        best = scores.top_of_block(rows, k, eligible).index[0]
        some = tables.contenders(table, k, eligible)
        assert np.isin(best[best >= 0], some).all()
        assert len(some) < count / 2
        assert eligible is None or eligible[some].all()


def test_choices_are_those_made_without_merged_tables_even_after_an_edit(monkeypatch):
    codes = np.random.default_rng(0).integers(4, size=(12_000, 12))
    frame = pl.DataFrame(codes).with_columns(pl.format("l{}", pl.nth(range(8))).name.keep())
    rewards, used = np.sin(codes + np.arange(12)).sum(axis=1), []

    def play():
        bandit = ma.Bandit(ma.Catalogue(frame, features=frame.columns), seed=0)
        bandit.observe_many(range(200), rewards[:200])
        chosen = [bandit.choose() for _ in range(5)]
        bandit.edit([9000], frame[int(bandit.best()["action"][0])])
        return [*chosen, *bandit.best(5)["action"], *(bandit.choose() for _ in range(5))]

    contenders = merged.Merged.contenders
    monkeypatch.setattr(merged.Merged, "contenders", lambda *a: used.append(1) or contenders(*a))
    with_tables = play()
    assert len(used) >= 8
    assert 9000 in with_tables
    monkeypatch.setattr(merged, "_FEWEST_LOOKUPS", np.inf)
    assert with_tables == play()


def test_merged_tables_last_only_as_long_as_the_rows_that_they_were_made_for():
    terms, index = Terms(tuple(combinations(range(9), 2)), ((2, 2),) * 36), np.arange(8000)

    def asked(rows):
        return merged.merged_for(terms, rows, b"", lambda some: some.codes)

    rows = Rows(np.empty((8000, 0)), np.zeros((8000, 9), np.int32), index)
    assert asked(rows) is None
    assert asked(rows) is asked(rows) is not None
    tables = weakref.ref(asked(rows))
    rows = Rows(rows.numbers, rows.codes + 1, index)
    assert asked(rows) is None
    assert tables() is None


def test_a_plan_reuses_the_solved_entries_until_one_of_them_changes():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(3000, 3))
    bandit = ma.Bandit(ma.Catalogue(numbers), seed=0)
    bandit.observe_many(range(1100), np.sin(2 * numbers[:1100, 0]) + rng.normal(0, 0.1, 1100))
    shared, rows = bandit.engine.learner.posterior._known.shared, bandit.space.rows(np.arange(50))
    firsts = []
    for action in (1100, 1101, 1000):
        bandit.observe(action, 0.0)
        local = shared._local()
        assert isinstance(local, Extended)
        firsts.append(local.first)
        ours, afresh = local.joint(rows), Dual(local.basis, local.problem).joint(rows)
        np.testing.assert_allclose(ours.variance, afresh.variance, atol=1e-9)
        which = np.arange(0, 50, 7)
        np.testing.assert_allclose(ours.covariance(which), afresh.covariance(which), atol=1e-9)
    assert firsts[0] is firsts[1] is not firsts[2]


def test_a_row_set_agrees_with_a_plain_set():
    rng, rows, plain = np.random.default_rng(0), RowSet(), set()
    for step in rng.integers(6, size=600):
        index = rng.integers(-1, rng.choice([50, 5000]), rng.choice([0, 1, 5, 1500]))
        if step < 2:
            rows.add(index)
            plain |= {*index.tolist()} - {-1}
        elif step == 2:
            rows.discard(index[index >= 0])
            plain -= {*index.tolist()}
        elif step == 3:
            assert np.flatnonzero(~rows.others(5000)).tolist() == sorted(plain)
        elif step == 4:
            assert rows.including(index).array().tolist() == sorted({*plain, *index} - {-1})
        else:
            assert rows.array().tolist() == sorted(plain)
        assert rows.holds(index).tolist() == [row in plain for row in index.tolist()]


def test_memory_grows_in_step_with_the_number_of_columns():
    def peak(width):
        numbers = np.random.default_rng(0).normal(size=(60, width))
        tracemalloc.start()
        try:
            bandit = ma.Bandit(ma.Catalogue(numbers), seed=0, once=True)
            bandit.observe_many(range(30), numbers[:30, 0])
            bandit.choose_many(10), bandit.best(), bandit.progress(tolerance=1.0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(600)  # compiles
    assert peak(8000) < 4.5 * peak(2000)
