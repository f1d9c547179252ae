"""The search must equal brute force on the same draw, whatever its caches hold."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manyarms as ma
from manyarms.kernels.search import pruning
from manyarms.protocols import RowSet
from manyarms.scores.weights import Weights
from manyarms.spaces.catalogue import search
from manyarms.spaces.catalogue.pruner import Pruner

KINDS = ["normal", "ties", "duplicates", "last bits", "outliers", "scales", "sparse", "offset"]


def scores(numbers, weights):
    """The defining sum, spelt out: eight running lanes, then halves."""
    products = np.pad(numbers.astype(float) * weights, [(0, 0), (0, -len(weights) % 8)])
    lanes = np.zeros((len(numbers), 8))
    for start in range(0, products.shape[1], 8):
        lanes += products[:, start : start + 8]
    for half in (4, 2, 1):
        lanes = lanes[:, :half] + lanes[:, half:]
    return lanes[:, 0]


def brute_force(numbers, weights, k, mask):
    allowed = np.flatnonzero(mask)
    order = allowed[np.argsort(-scores(numbers, weights)[allowed], kind="stable")][:k]
    return [*order, *[-1] * (k - len(order))]


def catalogue(kind, count, dim, dtype, rng):
    numbers = rng.standard_normal((count, dim))
    if kind == "ties":
        numbers = numbers.round()
    elif kind == "duplicates":
        numbers = numbers[rng.integers(min(count, 7), size=count)]
    elif kind == "last bits":
        numbers = numbers[rng.integers(min(count, 3), size=count)]
        numbers *= 1 + np.finfo(dtype).eps * rng.integers(-3, 4, numbers.shape)
    elif kind == "outliers":
        numbers[rng.integers(count, size=3)] *= 1e9
    elif kind == "scales":
        numbers *= 10.0 ** rng.integers(-30, 30, dim)
    elif kind == "sparse":
        numbers *= rng.random(numbers.shape) < 0.02
    elif kind == "offset":
        numbers += 1e6 if dtype == np.float32 else 1e14
    return numbers.astype(dtype)


problems = st.tuples(
    st.sampled_from(KINDS),
    st.sampled_from([1, 2, 63, 64, 65, 700, 4500]),
    st.sampled_from([1, 2, 3, 8, 13, 32, 50]),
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


def pruned(numbers, mean, root, eligible=search.EVERY_ROW):
    finder = ma.Catalogue(numbers).search
    anchor = finder.best(mean, eligible)
    finder.use(Pruner(numbers, finder.cold, anchor, mean, root @ root.T).pack())
    return finder


@settings(max_examples=300)
@given(problems, st.sampled_from([1, 0.1, 1e-3, 1e-9, 1e-17]), st.booleans(), st.booleans())
def test_warm_search_equals_brute_force(problem, spread, thin, masked):
    rng = np.random.default_rng(problem[-1])
    numbers = catalogue(*problem[:-1], rng)
    dim = numbers.shape[1]
    mean, root = rng.standard_normal(dim), spread * rng.standard_normal((dim, dim)) / dim**0.5
    root[:, 1:] *= 1e-9 if thin else 1
    mask = rng.random(len(numbers)) < (0.7 if masked else 1)
    mask[-1] = True
    eligible = mask if masked else search.EVERY_ROW
    finder = pruned(numbers, mean, root)
    # From the centre to far outside, as when the cache is stale.
    draws = mean + np.linspace(0, 3, 12)[:, None] * rng.standard_normal((12, dim)) @ root.T
    expected = [brute_force(numbers, draw, 1, mask)[0] for draw in draws]
    assert [finder.best(draw, eligible) for draw in draws] == expected
    assert finder.top(draws, 1, eligible).index[:, 0].tolist() == expected


def wrong_warm_choices(tamper):
    """On draws aimed at single rows, where Cauchy–Schwarz is tight."""
    rng = np.random.default_rng(0)
    numbers, mean = rng.standard_normal((4000, 4)), np.ones(4)
    numbers /= np.linalg.norm(numbers, axis=1, keepdims=True)
    finder = pruned(numbers, mean, 0.2 * np.eye(4))
    facts = finder.warm.frame[pruning.FACTS]
    assert len(finder.warm.order) < len(numbers) / 2
    tamper(finder.warm)
    offsets = numbers[finder.warm.order[1:]] - numbers[int(facts[pruning.ANCHOR])]
    draws = mean + 0.2 * 4.2 * offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    wrong = sum(finder.best(d, search.EVERY_ROW) != scores(numbers, d).argmax() for d in draws)
    assert facts[pruning.MISSES] == 0
    return wrong


def test_halving_the_warm_radius_is_caught():
    def halve(pack):
        pack.frame[pruning.WHITEN :] /= 2

    assert wrong_warm_choices(lambda pack: None) == 0
    assert wrong_warm_choices(halve) > 0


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
