"""Linear Thompson sampling through `Bandit`, beside NumPy and the peer."""

import subprocess
import sys
import tracemalloc

import numpy as np

import manyarms as ma
from benchmarks.baselines import NumpyThompson, PeerThompson, unit_rows
from benchmarks.harness import Line, seconds, side_by_side, speed

TITLE = "The engine"
METHOD = """
`Linear(1, 1)` through `Bandit`, on float32 unit-sphere rows with d = 32 and θ ~ N(0, I), unless a
row says otherwise. NumPy is the loop in `benchmarks/baselines.py`: float32 column-major `gemv`,
normals drawn in blocks and an O(d²) update by direct BLAS calls. The peer is `bayesianbandits`'
`NormalRegressor` without its agent. A round is `choose`, a look-up of the reward, and `observe`.
Whole runs include making the catalogue and every rebuild, and are the mean of three θ; NumPy's
rounds all cost the same, so its run is 20,000 times its mean over 200 rounds. With a tenth of the
signal, θ shrinks and the prior does not. `choose_many` is the first such call, so it pays for any
rebuild."""


def ours(rows):
    return ma.Bandit(ma.Catalogue(rows), ma.Linear(1.0, 1.0), seed=0)


def playing(policy, means, rounds):
    noise = np.random.default_rng(1).standard_normal(rounds).tolist()
    choose, observe, mean = policy.choose, policy.observe, means.item

    def play():
        for shock in noise:
            action = choose()
            observe(action, mean(action) + shock)

    return play


def first_rounds(label, rows, targets, rounds=50):
    """`targets` maps each rival to the ratio to reach."""
    means = rows @ np.random.default_rng(2).standard_normal(rows.shape[1]).astype(np.float32)
    means, space = means / means.std(), ma.Catalogue(rows)
    makers = {
        "ours": lambda: ma.Bandit(space, ma.Linear(1.0, 1.0), seed=0),
        "NumPy": lambda: NumpyThompson(rows),
        "bayesianbandits": lambda: PeerThompson(rows),
    }
    contenders = [
        lambda make=makers[name]: playing(make(), means, rounds) for name in ("ours", *targets)
    ]
    mine, *theirs = side_by_side(*contenders, repeats=25 if rows.size < 1e6 else 3)
    for (name, target), time in zip(targets.items(), theirs, strict=True):
        yield speed(f"a round, first {rounds}, {label}", mine / rounds, name, time / rounds, target)


def whole_run(label, rows, target, signal=1.0, rounds=20_000):
    thetas = signal * np.random.default_rng(3).standard_normal((3, rows.shape[1]), np.float32)
    playing(ours(rows[:200_000]), rows @ thetas[0], 3000)()  # loads the compiled code
    mine = np.mean(
        [seconds(lambda m=rows @ theta: playing(ours(rows), m, rounds)()) for theta in thetas]
    )
    theirs = seconds(playing(NumpyThompson(rows), rows @ thetas[0], 200)) * rounds / 200
    return speed(f"a run of {rounds:,} rounds, K = 1e6, {label}", mine, "NumPy", theirs, target)


def batches(rows):
    """Whether a rebuild falls in the batch depends on θ, so this is the mean of eight."""
    thetas = np.random.default_rng(4).standard_normal((8, rows.shape[1]))

    def after(make, rounds):
        policies = [make(rows) for _ in thetas]
        for policy, theta in zip(policies, thetas, strict=True):
            playing(policy, rows @ theta, rounds)()
        return lambda: [policy.choose_many(1000) for policy in policies]

    for label, rounds, target in (("cold", 0, 4), ("after 5,000 observations", 5000, 15)):
        mine, theirs = side_by_side(
            lambda rounds=rounds: after(ours, rounds), lambda: after(NumpyThompson, 0), repeats=3
        )
        work = f"`choose_many(1000)`, K = 1e5, {label}"
        yield speed(work, mine / len(thetas), "blocked gemm", theirs / len(thetas), target)


def clustered(count, dim, rng):
    rows = unit_rows(100, dim, rng)[rng.integers(100, size=count)]
    rows += 0.1 * unit_rows(count, dim, rng)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def awkward_catalogues(count, rng):
    for dim in (4, 128, 768):
        yield f"d = {dim}", unit_rows(count, dim, rng)
    rows = unit_rows(count, 32, rng)
    yield "heavy tails", rng.standard_t(2, rows.shape).astype(np.float32)
    yield "95% zeros", rows * (rng.random(rows.shape) < 0.05)
    yield "20 distinct rows", rows[rng.integers(20, size=count)]
    yield "20 distinct rows, d = 4", rows[rng.integers(20, size=count), :4].copy()
    yield "20 tight clusters", rows[rng.integers(20, size=count)] + np.float32(1e-4) * rows
    yield "column scales 1e-3 to 1e3", rows * np.logspace(-3, 3, 32, dtype=np.float32)


def memory(rng):
    rows = unit_rows(10_000_000, 32, rng)
    means = rows @ rng.standard_normal(32, np.float32)
    tracemalloc.start()
    playing(ours(rows), means, 3000)()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sizes = f"{peak / 1e6:,.0f} MB", "the input", f"{rows.nbytes / 1e6:,.0f} MB"
    return Line("peak memory added, K = 1e7, 3,000 rounds", *sizes, peak / rows.nbytes, 2, True)


def starts():
    def python(*arguments):
        command = [sys.executable, *arguments]
        return lambda: lambda: subprocess.run(command, check=True, capture_output=True)

    commands = ("-c", "import manyarms"), ("-m", "manyarms", "--help"), ("-c", "import scipy.stats")
    library, helping, scipy = side_by_side(*(python(*command) for command in commands), repeats=3)
    yield speed("`import manyarms`", library, "`import scipy.stats`", scipy, 1)
    yield speed("`manyarms --help`", helping, "`import scipy.stats`", scipy, 1)


def rounds_by_size(rng):
    for power, against_numpy in ((2, 1.25), (4, 2), (5, 2), (6, 8)):
        targets = {"NumPy": against_numpy} | ({"bayesianbandits": 20} if power < 6 else {})
        yield from first_rounds(f"K = 1e{power}", unit_rows(10**power, 32, rng), targets)


def whole_runs(rng):
    rows = unit_rows(10**6, 32, rng)
    yield whole_run("d = 32", rows, 150)
    yield whole_run("a tenth of the signal", rows, 15, signal=0.1)
    yield whole_run("100 clusters", clustered(10**6, 32, rng), 15)
    yield whole_run("d = 128", unit_rows(10**6, 128, rng), 15)


def awkward_rounds(rng):
    for power in (4, 5):
        for label, rows in awkward_catalogues(10**power, rng):
            yield from first_rounds(f"K = 1e{power}, {label}", rows, {"NumPy": 1})


def measure(data):
    rng = np.random.default_rng(0)
    yield from rounds_by_size(rng)
    yield from whole_runs(rng)
    yield from batches(unit_rows(10**5, 32, rng))
    yield from awkward_rounds(rng)
    yield memory(rng)
    yield from starts()
