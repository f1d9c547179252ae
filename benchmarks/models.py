"""Logistic rounds, contexts, eligibility, warm starts and continuous sets, beside their rivals."""

import math
import warnings
from functools import partial

import numpy as np
import polars as pl
from scipy.linalg.blas import ddot, dgemv, dger, sgemv
from scipy.optimize import linprog
from scipy.special import expit

import manyarms as ma
from benchmarks.baselines import NumpyThompson, unit_rows
from benchmarks.harness import Line, duration, side_by_side, speed
from benchmarks.peers import BayesianBandits, MabWiser, VowpalWabbit

TITLE = "Models and spaces"
METHOD = """A round is `choose`, a reward and `observe`, averaged over a fresh bandit's first
rounds, on unit-sphere rows with d = 32 unless a row says otherwise. Each row names the fastest of
the peers that were run. `bayesianbandits` runs without its agent, with scikit-learn's checks off
and one Laplace iteration a round; with a context it draws the weights and NumPy scores the rows,
which spares it the K × 144 matrix. `mabwiser` is LinUCB, called below its public interface to score
all rows at once. Vowpal Wabbit is `--cb_explore_adf --regcbopt` on rows parsed beforehand, or
`--squarecb -q ca` with a context; it is left out above 10,000 rows, being the slowest there. Warm
starts are `observe_many` against each peer's `fit`, with its default iterations. NumPy is the loop
of `benchmarks/baselines.py`, with direct BLAS calls. The polytope has unit normals at random, and
`linprog` is timed with and without presolve."""


def playing(policy, reward, rounds):
    def play():
        for _ in range(rounds):
            action = policy.choose()
            policy.observe(action, reward(action))

    return play


def against_fastest(work, ours, rivals, target, count=1, repeats=3):
    mine, *times = side_by_side(ours, *rivals.values(), repeats=repeats)
    time, name = min(zip(times, rivals, strict=True))
    return speed(work, mine / count, name, time / count, target)


def logistic_rounds(size, rounds):
    from bayesianbandits import BayesianGLM, LaplaceApproximator

    rng = np.random.default_rng(0)
    rows = unit_rows(size, 32, rng)
    chances, space = expit(rows @ rng.standard_normal(32, np.float32)), ma.Catalogue(rows)
    wide = rows.astype(np.float64)

    def contender(make):
        return lambda: playing(make(), lambda a: float(rng.random() < chances[a]), rounds)

    def glm():
        return BayesianGLM(approximator=LaplaceApproximator(n_iter=1), random_state=0)

    peers = {
        "bayesianbandits": lambda: BayesianBandits(wide, glm()),
        "mabwiser": lambda: MabWiser(wide),
    }
    if size <= 10_000:
        wabbit = VowpalWabbit(rows, "--regcbopt --cb_min_cost -1 --cb_max_cost 0")
        peers["Vowpal Wabbit"] = lambda: wabbit
    ours = contender(lambda: ma.Bandit(space, ma.Logistic(1.0), seed=0))
    rivals = {name: contender(make) for name, make in peers.items()}
    return against_fastest(f"a logistic round, K = {size:,}", ours, rivals, 10, rounds)


class NumpyParameters(NumpyThompson):
    """The baseline's draw and update, on features that the caller works out."""

    def __init__(self, dim):
        super().__init__(np.zeros((1, dim)))

    def draw(self):
        normals = next(self.normals, None)
        if normals is None:
            self.normals = iter(self.rng.standard_normal((64, self.dim)))
            normals = next(self.normals)
        return dgemv(1.0, self.root, normals, 1.0, self.mean)

    def learn(self, features, reward):
        spread = dgemv(1.0, self.root, features, 0.0, None, 0, 1, 0, 1, 1)
        variance = ddot(spread, spread) + self.noise
        gain = dgemv(1.0, self.root, spread)
        self.mean += (reward - ddot(features, self.mean)) / variance * gain
        cut = -1 / (variance + math.sqrt(variance * self.noise))
        dger(cut, gain, spread, 1, 1, self.root, 1, 1, 1)


class PeerParameters:
    """The same from `bayesianbandits`."""

    def __init__(self, dim):
        from bayesianbandits import NormalRegressor

        self.model, self.identity = NormalRegressor(1.0, 1.0, random_state=0), np.eye(dim)

    def draw(self):
        return self.model.sample(self.identity)[0]

    def learn(self, features, reward):
        self.model.partial_fit(features[None], np.array([reward]))


class Contextual:
    """One block of weights per entry of [1, context], as in `Linear`."""

    def __init__(self, rows, context_length, kind):
        self.rows, self.columns = rows.astype(np.float64), np.asfortranarray(rows)
        self.terms, self.scores = np.ones(1 + context_length), np.empty(len(rows), np.float32)
        self.parameters = kind(rows.shape[1] * len(self.terms))

    def choose(self, context):
        self.terms[1:] = context
        weights = self.terms.dot(self.parameters.draw().reshape(len(self.terms), -1))
        return sgemv(1.0, self.columns, weights, 0.0, self.scores, 0, 1, 0, 1, 0, 1).argmax()

    def observe(self, action, reward, context):
        self.terms[1:] = context
        self.parameters.learn((self.terms[:, None] * self.rows[action]).ravel(), reward)


def contextual_rounds(size, numpy_target, rounds=100):
    rng = np.random.default_rng(1)
    rows = unit_rows(size, 16, rng)
    space, contexts = ma.Catalogue(rows), list(rng.standard_normal((rounds, 8)))
    rewards = rng.standard_normal(rounds).tolist()

    def contender(make):
        def play(policy):
            for context, reward in zip(contexts, rewards, strict=True):
                policy.observe(policy.choose(context=context), reward, context=context)

        def prepare():
            policy = make()
            policy.choose(context=contexts[0])  # the first context sets the posterior's shape
            return lambda: play(policy)

        return prepare

    ours = contender(lambda: ma.Bandit(space, ma.Linear(1.0, 1.0), seed=0))
    peers = {"bayesianbandits": contender(lambda: Contextual(rows, 8, PeerParameters))}
    if size <= 10_000:
        peers["Vowpal Wabbit"] = contender(lambda: VowpalWabbit(rows, "--squarecb -q ca"))
    numpy = {"NumPy": contender(lambda: Contextual(rows, 8, NumpyParameters))}
    work = f"a contextual round, 16 × 8 features, K = {size:,}"
    yield against_fastest(work, ours, peers, 2, rounds)
    yield against_fastest(work, ours, numpy, numpy_target, rounds, repeats=9)


def eligibility(rounds=20):
    rng = np.random.default_rng(2)
    spaces = {size: ma.Catalogue(unit_rows(size, 32, rng)) for size in (10_000, 1_000_000)}

    def contender(size, among):
        def play(bandit):
            for _ in range(rounds):
                bandit.observe(bandit.choose(among=among), 0.0)

        return lambda: partial(play, ma.Bandit(spaces[size], ma.Linear(1.0, 1.0), seed=0))

    half = rng.random(1_000_000) < 0.5
    lists = {size: rng.choice(size, 100, replace=False).tolist() for size in spaces}
    cold, masked, listed, small = (
        time / rounds
        for time in side_by_side(
            contender(1_000_000, None),
            contender(1_000_000, half),
            contender(1_000_000, lists[1_000_000]),
            contender(10_000, lists[10_000]),
            repeats=7,
        )
    )
    yield speed("`among` a mask that keeps half, K = 1,000,000", masked, "a cold round", cold, 1)
    work = "`among` a list of 100, K = 1,000,000"
    yield speed(work, listed, "a cold round", cold, 1)
    yield Line(work, duration(listed), "the same at K = 10,000", duration(small), small / listed)


def warm_starts(size=1_000_000):
    from bayesianbandits import BayesianGLM, NormalRegressor
    from mabwiser.mab import MAB, LearningPolicy

    rng = np.random.default_rng(3)
    rows = unit_rows(size, 32, rng).astype(np.float64)
    space, actions = ma.Catalogue(rows), np.arange(size)
    scores, arms = rows @ rng.standard_normal(32), np.zeros(size, int)
    noisy, clicks = scores + rng.standard_normal(size), 1.0 * (rng.random(size) < expit(scores))

    def ours(model, rewards):
        return lambda: partial(ma.Bandit(space, model, seed=0).observe_many, actions, rewards)

    linear = {
        "bayesianbandits": lambda: lambda: NormalRegressor(1.0, 1.0).fit(rows, noisy),
        "mabwiser": lambda: lambda: MAB([0], LearningPolicy.LinTS()).fit(arms, noisy, rows),
    }
    logistic = {"bayesianbandits": lambda: lambda: BayesianGLM().fit(rows, clicks)}
    work = f"a warm start from {size:,} logged rows"
    yield against_fastest(f"{work}, `Linear`", ours(ma.Linear(1.0, 1.0), noisy), linear, 2)
    yield against_fastest(f"{work}, `Logistic`", ours(ma.Logistic(1.0), clicks), logistic, 2)


class NumpyBall(NumpyParameters):
    observe = NumpyParameters.learn

    def choose(self):
        theta = self.draw()
        theta /= math.sqrt(ddot(theta, theta))
        return theta


def continuous_sets():
    rng = np.random.default_rng(4)
    theta, normals = rng.standard_normal(32), unit_rows(200, 32, rng).astype(np.float64)

    def contender(make, rounds):
        def prepare():
            noise = iter(rng.standard_normal(rounds).tolist())
            return playing(make(), lambda action: ddot(action, theta) + next(noise), rounds)

        return prepare

    def ours(space):
        return lambda: ma.Bandit(space, ma.Linear(1.0, 1.0), seed=0)

    numpy = {"NumPy": contender(lambda: NumpyBall(32), 2000)}
    ball = contender(ours(ma.Ball(32)), 2000)
    yield against_fastest("a round on `Ball(32)`", ball, numpy, 1.25, 2000, repeats=15)

    def fresh_calls(presolve):
        options = {"bounds": (None, None), "options": {"presolve": presolve}}
        draws = rng.standard_normal((30, 32))
        return lambda: lambda: [linprog(w, normals, np.ones(200), **options) for w in draws]

    yield against_fastest(
        "a round on a `Polytope`, 32 variables × 200 constraints",
        contender(ours(ma.Polytope(normals, np.ones(200))), 30),
        {"`linprog`": fresh_calls(True), "`linprog` without presolve": fresh_calls(False)},
        3,
        30,
    )


def grids(rounds=100):
    factors = {f"f{factor}": list("abcde") for factor in range(4)}
    huge = ma.Grid({f"f{factor}": list("abcdefghij") for factor in range(12)})
    small = ma.Grid(factors)
    listed = ma.Catalogue(pl.DataFrame(small.decode(np.arange(625))))
    rng = np.random.default_rng(5)

    def contender(space):
        bandit = partial(ma.Bandit, space, ma.Linear(1.0, 1.0), seed=0, once=True)
        return lambda: playing(bandit(), lambda _: rng.standard_normal(), rounds)

    on_small, on_list, on_huge = side_by_side(*map(contender, (small, listed, huge)))
    work = "a round under `once` on a `Grid` of {} combinations"
    yield speed(work.format(625), on_small / rounds, "their `Catalogue`", on_list / rounds)
    yield Line(work.format("1e12"), duration(on_huge / rounds))


def measure(data):
    import sklearn

    with (
        warnings.catch_warnings(action="ignore"),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        for size, rounds in ((100, 300), (1000, 100), (10_000, 30), (100_000, 10), (1_000_000, 4)):
            yield logistic_rounds(size, rounds)
        yield from contextual_rounds(100, 1.25)
        yield from contextual_rounds(100_000, 2)
        yield from eligibility()
        yield from warm_starts()
        yield from continuous_sets()
        yield from grids()
