"""The search must equal brute force on the same draw, whatever its caches hold."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyarms as ma
from manyarms.kernels.search import packing, pruning
from manyarms.protocols import RowSet
from manyarms.scores.weights import Weights
from manyarms.spaces.catalogue import search
from manyarms.spaces.catalogue.pruner import Pruner
from tests.awkward_rows import KINDS, brute_force, catalogue, scores

problems = st.tuples(
    st.sampled_from(KINDS),
    st.sampled_from([1, 2, 63, 64, 65, 700, 4500, 9000]),
    st.sampled_from([1, 2, 3, 8, 13, 18, 32, 50]),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 2**32),
)


@settings(max_examples=300)
@given(
    problems,
    st.sampled_from([1, 2, 9]),
    st.sampled_from([1, 0.5, 0.003]),
    st.sampled_from([1, 0, 1e-310, 1e-200, 1e90]),
)
def test_cold_search_equals_brute_force(problem, k, share, size):
    rng = np.random.default_rng(problem[-1])
    numbers = catalogue(*problem[:-1], rng)
    weights = size * rng.standard_normal((4, numbers.shape[1]))
    weights[0] = size * rng.integers(-1, 2, numbers.shape[1])
    mask = rng.random(len(numbers)) < share
    space = ma.Catalogue(numbers)
    expected = [brute_force(numbers, row, k, mask) for row in weights]
    barred = RowSet(np.flatnonzero(~mask).tolist())
    for among, out in ((mask, None), (np.flatnonzero(mask)[::-1], None), (None, barred)):
        assert space.top(Weights(weights), k, among, out).index.tolist() == expected
    assert space.argmax(weights[1]) == scores(numbers, weights[1]).argmax()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "dim"), [(30_011, 21), (9000, 130)])
def test_a_search_through_the_coarse_codes_equals_brute_force(kind, count, dim):
    rng = np.random.default_rng(dim)
    numbers = catalogue(kind, count, dim, np.float32, rng)
    finder, weights = ma.Catalogue(numbers).search, rng.standard_normal((4, dim))
    weights[0] = weights[0].round()
    for mask in (np.ones(count, bool), rng.random(count) < 0.5):
        eligible = search.EVERY_ROW if mask.all() else mask
        expected = [brute_force(numbers, draw, 3, mask) for draw in weights]
        assert finder.top(weights, 3, eligible).index.tolist() == expected
        assert finder.top(weights, 1, eligible).index.tolist() == [row[:1] for row in expected]
        assert [finder.best(draw, eligible) for draw in weights] == [row[0] for row in expected]


def test_a_coarse_bound_that_is_too_tight_loses_the_best_row():
    """All of the last row's 4-bit codes but one round down by nearly half a step."""
    numbers = np.random.default_rng(0).choice([-1.0, 1.0], (20_000, 32))
    numbers[-1] = 6.45 / 7.49
    numbers[-1, 0] = 1
    numbers[0] = numbers[-1] - 1e-3
    finder, weights = ma.Catalogue(numbers).search, np.ones(32)
    assert finder.best(weights, search.EVERY_ROW) == len(numbers) - 1
    finder.cold.blocks[packing.ERROR_NORM] *= 0.8
    assert finder.best(weights, search.EVERY_ROW) == 0


def test_coarse_codes_follow_a_catalogue_that_grows_large_enough_for_them():
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((8100, 16))
    bandit = ma.Bandit(ma.Catalogue(numbers[:8000]), ma.Linear(1, 1))
    assert not len(bandit.space.search.cold.coarse)
    bandit.add(numbers[8000:])
    numbers[7000] = 3
    bandit.edit([7000], numbers[[7000]])
    assert len(bandit.space.search.cold.coarse)
    for weights in (np.ones(16), *rng.standard_normal((30, 16))):
        assert bandit.space.argmax(weights) == scores(numbers, weights).argmax()


def pruned(numbers, mean, root, grouped=False):
    finder = ma.Catalogue(numbers).search
    best = partial(finder.top, k=1, eligible=search.EVERY_ROW)
    with np.errstate(all="ignore"):
        pruner = Pruner(numbers, finder.cold, mean, root @ root.T, best)
        plan = next(pruner.many_groups()) if grouped and len(numbers) > 9 else pruner.one_group()
        finder.use(pruner.pack(plan.pivots) if pruner.usable else None)
    return finder


@settings(max_examples=300)
@given(
    problems,
    st.sampled_from([1, 0.1, 1e-3, 1e-9, 1e-17]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_warm_search_equals_brute_force(problem, spread, thin, masked, grouped):
    rng = np.random.default_rng(problem[-1])
    numbers = catalogue(*problem[:-1], rng)
    dim = numbers.shape[1]
    mean, root = rng.standard_normal(dim), spread * rng.standard_normal((dim, dim)) / dim**0.5
    root[:, 1:] *= 1e-9 if thin else 1
    mask = rng.random(len(numbers)) < (0.7 if masked else 1)
    mask[-1] = True
    eligible = mask if masked else search.EVERY_ROW
    finder = pruned(numbers, mean, root, grouped)
    # From the centre to far outside, as when the cache is stale.
    draws = mean + np.linspace(0, 3, 12)[:, None] * rng.standard_normal((12, dim)) @ root.T
    expected = [brute_force(numbers, draw, 1, mask)[0] for draw in draws]
    assert [finder.best(draw, eligible) for draw in draws] == expected
    assert finder.top(draws, 1, eligible).index[:, 0].tolist() == expected


def wrong_warm_choices(grouped, tamper):
    """On draws aimed at single rows, where Cauchy–Schwarz is tight."""
    rng = np.random.default_rng(0)
    numbers, mean = rng.standard_normal((20_000, 4)), np.ones(4)
    numbers /= np.linalg.norm(numbers, axis=1, keepdims=True)
    finder = pruned(numbers, mean, 0.2 * np.eye(4), grouped)
    tamper(finder.warm)
    directions = rng.standard_normal((500, 4))
    draws = mean + 0.2 * 4.2 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    wrong = sum(finder.best(d, search.EVERY_ROW) != scores(numbers, d).argmax() for d in draws)
    facts = finder.warm.frame[pruning.FACTS]
    assert facts[pruning.MISSES] < 50
    assert facts[pruning.BLOCKS_READ] * search.BLOCK < len(draws) * len(numbers) / 3
    return wrong


@pytest.mark.parametrize("grouped", [False, True])
def test_halving_a_warm_draws_distance_is_caught(grouped):
    def halve(pack):
        pack.frame[pruning.WHITEN : pruning.WHITEN + 4] /= 2

    assert wrong_warm_choices(grouped, lambda pack: None) == 0
    assert wrong_warm_choices(grouped, halve) > 0


def test_a_pruned_pack_gives_no_answer_when_the_best_eligible_row_was_left_out():
    numbers, mean = np.random.default_rng(0).standard_normal((5000, 6)), np.ones(6)
    finder = pruned(numbers, mean, 0.2 * np.eye(6))
    eligible = np.ones(5000, bool)
    eligible[finder.warm.order] = False
    eligible[finder.warm.order[-1]] = True
    ask = partial(search.best_row, numbers, *finder.warm, eligible, mean)
    assert ask() == -1
    finder.warm.frame[pruning.FACTS, pruning.CUT] = -np.inf
    assert ask() == finder.warm.order[-1]


def test_clusters_get_pivots_of_their_own():
    rng = np.random.default_rng(0)
    numbers = catalogue("clusters", 100_000, 16, np.float32, rng)
    finder, draws = ma.Catalogue(numbers).search, rng.standard_normal((20, 16))
    finder.anticipate(lambda: (np.zeros(16), np.eye(16)), 100_000, search.EVERY_ROW)
    expected = [scores(numbers, draw).argmax() for draw in draws]
    assert [finder.best(draw, search.EVERY_ROW) for draw in draws] == expected
    read = finder.warm.frame[pruning.FACTS, pruning.BLOCKS_READ] * search.BLOCK
    assert read < len(draws) * len(numbers) / 3


@pytest.mark.parametrize("minimize", [False, True])
def test_a_long_run_chooses_the_same_with_and_without_pruning(monkeypatch, minimize):
    rng = np.random.default_rng(1)
    numbers, theta = rng.standard_normal((60_000, 8)), rng.standard_normal(8)
    noise = rng.standard_normal(3000)

    def play():
        bandit = ma.Bandit(ma.Catalogue(numbers), ma.Linear(1, 1), seed=2, minimize=minimize)
        actions = []
        for shock in noise:
            actions.append(bandit.choose())
            bandit.observe(actions[-1], numbers[actions[-1]] @ theta + shock)
        return actions + bandit.choose_many(500), bandit.space.search.warm

    with_pruning, pack = play()
    assert len(pack.order) < len(numbers) / 10
    monkeypatch.setattr(search.LinearSearch, "anticipate", lambda *_: None)
    assert play() == (with_pruning, None)


def test_threads_change_no_answer(monkeypatch):
    rng = np.random.default_rng(2)
    numbers, weights = rng.standard_normal((9000, 6)).round(), rng.standard_normal((7, 6)).round()
    monkeypatch.setattr(search, "_CELLS_A_THREAD", 100)
    monkeypatch.setenv("MANYARMS_THREADS", "3")
    space, everything = ma.Catalogue(numbers), np.ones(9000, bool)
    expected = [brute_force(numbers, row, 5, everything) for row in weights]
    assert space.top(Weights(weights), 5).index.tolist() == expected
    assert space.top(Weights(weights[:1]), 5).index.tolist() == expected[:1]
    assert space.argmax(weights[0]) == expected[0][0]


@given(
    problems, st.lists(st.tuples(st.sampled_from("aer"), st.sampled_from([1, 3, 90])), max_size=6)
)
def test_search_follows_additions_edits_and_removals(problem, changes):
    rng = np.random.default_rng(problem[-1])
    numbers = catalogue(*problem[:-1], rng).astype(float)
    dim, original = numbers.shape[1], numbers.copy()
    space = ma.Catalogue(numbers.astype(problem[3]))
    bandit, present = ma.Bandit(space, ma.Linear(1, 1)), np.ones(len(numbers), bool)
    for change, count in changes:
        rows = rng.standard_normal((count, dim)) * 10.0 ** rng.integers(-3, 9)
        some = rng.permutation(len(numbers))[:count]
        if change == "a":
            assert bandit.add(rows) == [*range(len(numbers), len(numbers) + count)]
            numbers, present = np.vstack([numbers, rows]), np.append(present, [True] * count)
        elif change == "e":
            bandit.edit(some, rows[: len(some)])
            numbers[some] = rows[: len(some)]
        else:
            bandit.remove(some)
            present[some] = False
        weights = rng.standard_normal(dim)
        for k in (1, 3):
            found = bandit.space.top(Weights(weights[None]), k).index[0].tolist()
            assert found == brute_force(numbers, weights, k, present)
        assert space.argmax(weights) == scores(original, weights).argmax()


def test_a_stale_pack_of_a_small_catalogue_is_replaced():
    rng = np.random.default_rng(3)
    numbers, mean = rng.standard_normal((1000, 16)), rng.standard_normal(16)
    finder = pruned(numbers, mean, 0.3 * np.eye(16))
    stale = finder.warm
    stale.frame[pruning.FACTS, [pruning.SEARCHES, pruning.BLOCKS_READ]] = 1, 5
    finder.anticipate(lambda: (mean, 1e-4 * np.eye(16)), 100_000, search.EVERY_ROW)
    assert len(finder.warm.order) < len(stale.order)
