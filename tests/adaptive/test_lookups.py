"""The compiled look-up search against brute force."""

from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from manyarms.protocols import Rows
from manyarms.scores import lookups
from manyarms.scores.lookups import Lookups, Terms

problems = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 2**32),
        "size": st.sampled_from([1, 2, 7, 255, 257, 900]),
        "n": st.sampled_from([1, 2, 8, 9, 19]),
        "levels": st.lists(st.integers(1, 5), min_size=1, max_size=4),
        "dim": st.sampled_from([0, 0, 1, 11]),
        "whole": st.booleans(),
    }
)


def make(seed, size, n, levels, dim, whole):
    """Whole numbers give many exact ties. Some codes are unmet, below or above the range."""
    rng = np.random.default_rng(seed)

    def numbers(*shape):
        return rng.integers(-2, 3, shape) * 1.0 if whole else rng.normal(size=shape)

    terms = [t for order in range(4) for t in combinations(range(len(levels)), order)]
    terms = tuple(term[::-1] for term in terms if rng.random() < 0.7)
    tables = tuple(numbers(*(levels[column] for column in term), n) for term in terms)
    codes = rng.integers(-1, np.add(levels, 1), (size, len(levels))).astype(np.int32)
    return Lookups(numbers(n, dim), terms, tables), Rows(numbers(size, dim), codes, np.arange(size))


def by_hand(scores, rows):
    values = scores.weights @ rows.numbers.T
    for term, table in zip(scores.terms, scores.tables, strict=True):
        codes = rows.codes[:, list(term)]
        met = ((codes >= 0) & (codes < table.shape[:-1])).all(axis=1)
        values[:, met] += np.atleast_2d(table[tuple(codes[met].T)]).T
    return values


def check_top(scores, rows, k, eligible):
    found, allowed = scores.top(rows, k, eligible), np.flatnonzero(eligible)
    for draw, values in enumerate(scores.values(rows)):
        best = allowed[np.argsort(-values[allowed], kind="stable")[:k]]
        assert found.index[draw].tolist() == [*best, *[-1] * (k - len(best))]
        assert found.values[draw, : len(best)].tolist() == values[best].tolist()


@given(problems)
def test_values_are_the_sum_of_the_tables(problem):
    scores, rows = make(**problem)
    np.testing.assert_allclose(scores.values(rows), by_hand(scores, rows), atol=1e-12)


@given(problems, st.sampled_from([1, 2, 30]), st.sampled_from([0.0, 0.1, 1.0]))
def test_search_equals_brute_force(problem, k, share):
    scores, rows = make(**problem)
    eligible = np.random.default_rng(0).random(len(rows)) < share
    check_top(scores, rows, k, eligible)
    check_top(-scores, rows, k, eligible)


@settings(max_examples=20)
@given(problems)
def test_a_score_depends_on_no_other_draw_or_row(problem):
    scores, rows = make(**problem)
    values, last = scores.values(rows), scores[len(scores) - 1 :]
    np.testing.assert_array_equal(last.values(rows[::2]), values[-1:, ::2])
    np.testing.assert_array_equal((-scores).values(rows), -values)


def test_threads_give_the_same_answer(monkeypatch):
    scores, rows = make(1, 5000, 9, [3, 4, 5], 0, True)
    monkeypatch.setattr(lookups, "_LOOKUPS_PER_THREAD", 100)
    monkeypatch.setenv("MANYARMS_THREADS", "3")
    check_top(scores, rows, 700, np.arange(5000) % 3 > 0)


def test_cells_lead_to_the_same_entries():
    terms = Terms(((), (1,), (2, 0), (0, 1, 2)), ((), (3,), (4, 2), (2, 3, 4)))
    rng = np.random.default_rng(0)
    codes, table = rng.integers(-1, (2, 3, 4), (200, 3)), np.append(0, rng.random(terms.size - 1))
    rows = Rows(np.empty((200, 0)), codes.astype(np.int32), np.arange(200))
    sums = lookups.Packed(terms, table[:, None], np.empty((1, 0))).values(rows)[0]
    np.testing.assert_allclose(table[terms.cells(codes)].sum(axis=1), sums)
