"""The exact search alone: beside FAISS, and on two threads."""

import os
from unittest.mock import patch

import numpy as np

import manyarms as ma
from benchmarks.baselines import unit_rows
from benchmarks.harness import Line, duration, side_by_side, speed
from manyarms.threads import in_parallel

TITLE = "The search against FAISS"
METHOD = """
`Catalogue.argmax` on float32 unit-sphere rows, for one normal vector at a time, with no posterior
to prune by. FAISS is its 4-bit fast scan by inner product, which rescores its best 16 rows exactly
(`RFlat`, `k_factor` 16). `PQ32x4fs` has four bits a column at d = 32 and one at d = 128, where
`PQ128x4fs` has four. "Right" is how often the answer is the float64 argmax, of 500 searches.
Building includes FAISS's training on 50,000 rows. The memory's limit is NumPy's `max` over the
bytes that the search reads, on two threads."""


def faiss_index(rows, name):
    import faiss

    faiss.omp_set_num_threads(1)
    index = faiss.index_factory(rows.shape[1], f"{name},RFlat", faiss.METRIC_INNER_PRODUCT)
    index.train(rows[:50_000])
    index.add(rows)
    index.k_factor = 16
    return index


def searching(search, draws):
    return lambda: lambda: [search(draw) for draw in draws]


def true_best(rows, draws):
    rows = rows.astype(np.float64)
    return np.concatenate([(part @ rows.T).argmax(axis=1) for part in np.array_split(draws, 10)])


def against_faiss(label, rows, targets, searches=500):
    """`targets` maps each index's name to the ratio to reach."""
    draws = np.random.default_rng(1000).standard_normal((searches, rows.shape[1]), np.float32)
    best, space = true_best(rows, draws), ma.Catalogue(rows)
    for name, target in targets.items():
        index = faiss_index(rows, name)
        finders = space.argmax, lambda draw, index=index: index.search(draw[None], 1)[1][0, 0]
        mine, theirs = side_by_side(*(searching(find, draws) for find in finders))
        right = [np.mean(searching(find, draws)()() == best) for find in finders]
        ours, others = (
            f"{duration(time / searches)}, {share:.0%} right"
            for time, share in zip((mine, theirs), right, strict=True)
        )
        yield Line(
            f"a cold search, {label}", ours, f"FAISS `{name}`", others, theirs / mine, target
        )


def building(label, rows, name):
    mine, theirs = side_by_side(
        lambda: lambda: ma.Catalogue(rows).search,
        lambda: lambda: faiss_index(rows, name),
        repeats=1,
    )
    return speed(f"building the index, {label}", mine, f"FAISS `{name}`", theirs)


def two_threads(label, rows, searches=50):
    space = ma.Catalogue(rows)
    draws = np.random.default_rng(1000).standard_normal((searches, rows.shape[1]))
    halves = np.array_split(space.search.cold.coarse.view(np.int64), 2)

    def on(threads):
        def work():
            with patch.dict(os.environ, MANYARMS_THREADS=str(threads)):
                searching(space.argmax, draws)()()

        return lambda: work

    reading = searching(lambda _: in_parallel(np.max, halves), draws)
    two, one, limit = (time / searches for time in side_by_side(on(2), on(1), reading))
    work = f"a cold search on two threads, {label}"
    yield speed(work, two, "one thread", one, 1.6)
    yield speed(work, two, "the memory's limit", limit)


def measure(data):
    rng = np.random.default_rng(0)
    rows = unit_rows(10**6, 32, rng)
    yield from against_faiss("1e6 × 32", rows, {"PQ32x4fs": 1})
    yield building("1e6 × 32", rows, "PQ32x4fs")
    wide = {"PQ128x4fs": 0.7, "PQ32x4fs": None}
    yield from against_faiss("3e5 × 128", unit_rows(300_000, 128, rng), wide)
    yield from two_threads("1e7 × 32", unit_rows(10**7, 32, rng))
