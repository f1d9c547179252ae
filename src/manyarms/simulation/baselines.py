"""Greedy play and LinUCB on any model and space, for the plain loop."""

from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.optimize import brentq

from manyarms.protocols import Floats, Ints, Observations, RowSet, Scores, WeightPosterior
from manyarms.scores.values import Values
from manyarms.simulation.policies import LinUCB
from manyarms.simulation.run import Run
from manyarms.simulation.world import as_contexts
from manyarms.spaces.ball import Ball
from manyarms.threads import one_blas_thread


def farthest_point(centre: Floats, shape: Floats) -> Floats:
    """The point farthest from the origin of the ellipsoid centre + shape^½ u, |u| ≤ 1."""
    with one_blas_thread():
        squares, axes = np.linalg.eigh(shape)
    if (longest := squares[-1]) <= 0:
        return centre
    squares, along = np.maximum(squares / longest, 0), axes.T @ centre / np.sqrt(longest)
    # A nudge along the longest axis picks one of two equally far points.
    along[-1] = along[-1] if abs(along[-1]) > 1e-12 else 1e-12

    def excess(log_shift: float) -> float:
        return float(np.log(squares @ (along / (np.exp(log_shift) + (1 - squares))) ** 2))

    limits = np.log([abs(along[-1]) / 2, 2 * np.linalg.norm(along)])
    shift = np.exp(brentq(excess, *limits))
    return np.asarray(axes @ (along * (1 + shift) / (shift + (1 - squares))) * np.sqrt(longest))


class Baseline:
    """Plays the best action under the posterior's mean, or under its upper bounds."""

    def __init__(self, run: Run) -> None:
        self._run, self._problem = run, run.problem
        self._space, self._posterior = run.problem.space.private(), run.problem.prior(run.rounds)
        self._tried, self._decisions = RowSet(), 0

    def choose_many(self, n: int, context: Floats | None = None) -> list[Any]:
        explore = self._run.explore(self._decisions, self._decisions + n)
        if context is None:
            found = self._choose(explore, np.empty((1, 0)))
        else:
            found = [self._choose(explore[i : i + 1], context[i : i + 1])[0] for i in range(n)]
        return self._space.decode(np.array(found))

    def _choose(self, explore: Ints, context: Floats) -> list[Any]:
        problem, sample = self._problem, self._problem.sample
        self._decisions += len(explore)
        wanted = int((explore < 0).sum())
        leaders = iter(self._leaders(wanted, context) if wanted else [])
        if problem.once and wanted < len(explore):
            untried = np.flatnonzero(self._tried.others(len(sample)))
            rng = np.random.default_rng([self._run.seed, self._decisions])
            explore[explore >= 0] = rng.choice(untried, len(explore) - wanted, replace=False)
            self._tried.add(explore)
        spread = sample.numbers if problem.schema.size is None else sample.index
        return [next(leaders) if row < 0 else spread[row] for row in explore]

    def _leaders(self, n: int, context: Floats) -> list[Any]:
        """The best action n times, or under `once` the best n."""
        problem, policy, contexts = self._problem, self._run.policy, as_contexts(context)
        scores: Scores
        if not isinstance(policy, LinUCB):
            scores = self._posterior.expected(contexts)
        elif isinstance(self._space, Ball):
            assert isinstance(self._posterior, WeightPosterior)
            mean, covariance = self._posterior.ellipsoid()
            terms = np.kron(np.append(1.0, context), np.eye(self._space.dim))
            shape = policy.width**2 * terms @ covariance @ terms.T
            return [self._space.argmax(farthest_point(terms @ mean, shape))] * n
        else:
            level = 2 * NormalDist().cdf(policy.width) - 1
            bounds = self._posterior.predict(problem.sample, contexts, level)
            scores = Values((bounds.low if problem.minimize else bounds.high)[None])
        scores = -scores if problem.minimize else scores
        if problem.once:
            rows = self._space.top(scores, n, None, self._tried).index[0]
            self._tried.add(rows)
            return [*rows]
        return [self._space.top(scores).winners[0]] * n

    def observe_many(self, actions: Any, rewards: Any, contexts: Floats | None = None) -> None:
        seen = None if contexts is None else as_contexts(contexts)
        rows = self._space.encode(actions)
        self._posterior.update(Observations(rows, np.array(rewards), np.ones(len(rows)), seen))
