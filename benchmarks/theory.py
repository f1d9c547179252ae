"""Information ratios and nets, beside NumPy written from the formulas."""

import tracemalloc

import numpy as np

import manyarms as ma
from benchmarks.harness import Line, duration, seconds, side_by_side, speed
from manyarms import theory
from manyarms.report.reproduce.exhibit import on_sphere
from manyarms.report.reproduce.ratios import DIMS, REPEATS, SIZE, SLOPES

TITLE = "Theory"
METHOD = """Figure 1 is 1,520 logistic problems of 100 actions and 100 parameters, drawn before the
clock starts. NumPy computes each ratio from the formulas with whole-array operations and its SIMD
`exp` and `log`; its second form also drops the actions that are never best, as we do. NumPy's net
is the farthest-point loop with one BLAS `gemv` per centre. Points are uniform on the sphere. Memory
is the peak that `tracemalloc` sees, beside the size of the float64 table that is avoided."""


def numpy_ratio(actions, thetas, prior, slope, played_only=False):
    odds = slope * (thetas @ actions.T)
    best = odds.argmax(axis=1)
    law = np.bincount(best, prior, len(actions))
    top = prior @ (1 / (1 + np.exp(-odds[np.arange(len(prior)), best])))
    if played_only:
        odds, law = odds[:, law > 0], law[law > 0]
    success, failure = 1 / (1 + np.exp(-odds)), 1 / (1 + np.exp(odds))
    terms = success * np.log(success / (prior @ success))
    terms += failure * np.log(failure / (prior @ failure))
    return (top - prior @ success @ law) ** 2 / (prior @ terms @ law)


def numpy_net(points, eps):
    squares, gaps, centres = (points**2).sum(axis=1), np.full(len(points), np.inf), [0]
    while True:
        centre = points[centres[-1]]
        np.minimum(gaps, points @ (-2 * centre) + squares + centre @ centre, out=gaps)
        if gaps[farthest := gaps.argmax()] <= eps**2:
            return centres
        centres.append(farthest)


def figure_1(rng):
    sets = [
        (*on_sphere(rng, 2, REPEATS, SIZE, dim), rng.dirichlet(np.ones(SIZE), REPEATS), slope)
        for slope in SLOPES
        for dim in DIMS
    ]
    each = [(*problem, slope) for *arrays, slope in sets for problem in zip(*arrays, strict=True)]

    def ours():
        return np.concatenate([theory.logistic_ratios(*problems) for problems in sets])

    def plain(played_only=False):
        return [numpy_ratio(*problem, played_only) for problem in each]

    np.testing.assert_allclose(ours(), plain(), rtol=1e-7)
    mine, whole, pruned = side_by_side(lambda: ours, lambda: plain, lambda: lambda: plain(True))
    yield speed("Figure 1's ratios", mine, "NumPy", whole, 2)
    yield speed("Figure 1's ratios", mine, "NumPy, played actions only", pruned)


def footprint(work, call, entries):
    """Time and peak memory, measured apart since tracing slows the call."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ours, table = f"{duration(seconds(call))}, {peak / 1e6:.0f} MB", 8 * entries
    return Line(work, ours, "the whole table", f"{table / 1e6:,.0f} MB", table / peak)


def measure(data):
    rng = np.random.default_rng(0)
    yield from figure_1(rng)
    actions, thetas = on_sphere(rng, 2, 10_000, 16)
    for label, outcomes in (("logistic", {"link": "logistic"}), ("Gaussian", {"noise_sd": 1})):
        finite = ma.Finite.from_parameters(thetas, **outcomes)
        theory.information_ratio(finite.on(actions[:2]))
        work = f"Information ratio, 1e4 parameters × 1e4 actions, d = 16, {label}"
        yield footprint(work, lambda f=finite: theory.information_ratio(f.on(actions)), 1e8)
    for dim, eps in ((3, 0.05), (16, 0.95)):
        points = on_sphere(rng, 100_000, dim)
        size = len(theory.greedy_net(points, eps))
        mine, theirs = side_by_side(
            lambda p=points, eps=eps: lambda: theory.greedy_net(p, eps),
            lambda p=points, eps=eps: lambda: numpy_net(p, eps),
            repeats=3,
        )
        yield speed(f"Net of 1e5 points, d = {dim}, {size:,} centres", mine, "NumPy", theirs, 2)
        work = f"Nested quantisation of 1e5 points, d = {dim}"
        yield footprint(work, lambda p=points: theory.nested_quantisation(p), 1e10)
