"""A Gaussian posterior with a full covariance."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from manyarms import limits
from manyarms.kernels.compiler import Direct
from manyarms.kernels.gaussian import draw_many, draw_one, mean_and_root, new_belief
from manyarms.models.gaussian import algebra, sites
from manyarms.models.gaussian.design import Design, Matrix, context_terms
from manyarms.models.gaussian.likelihood import Likelihood, overflow
from manyarms.models.gaussian.prior import Prior
from manyarms.protocols import (
    Contexts,
    Floats,
    Observations,
    Prediction,
    RevisablePosterior,
    Rows,
    Schema,
    Scores,
    State,
    Stream,
    WeightPosterior,
)
from manyarms.protocols.overrides import trusted
from manyarms.scores.shifted import Shifted
from manyarms.threads import one_blas_thread

_DRAW_ONE = Direct(
    draw_one, lambda plain: (np.ones((1, 1)), 0, 0, None if plain else np.ones(1), np.ones(1))
)
_STEPS: dict[tuple[Callable[..., bool], bool], Direct] = {}


def _direct_steps(likelihood: Likelihood, plain: bool) -> dict[int, Callable[..., bool]]:
    """The likelihood's step, by the size in bytes of an action's numbers."""
    if type(likelihood.setting) is not float:
        return dict.fromkeys((4, 8), likelihood.step)
    if (key := (likelihood.step, plain)) not in _STEPS:
        belief, context = np.ones((1, 1)), None if plain else np.ones(1)
        bound = likelihood.bound(sites.new_sites(1, 1))
        _STEPS[key] = Direct(
            likelihood.step, lambda size: (belief, np.ones(1, f"f{size}"), context, 0.0, 0.0, bound)
        )
    return _STEPS[key]


def _check_size(design: Design) -> None:
    remedy = "Use fewer columns or categories, or Adaptive."
    limits.check_limit("parameters of a stated model", design.size, limits.PARAMETERS, remedy)


class DensePosterior(RevisablePosterior):
    """O(parameters²) a draw or update."""

    seen = 0

    def __init__(self, design: Design, prior: Prior, likelihood: Likelihood) -> None:
        _check_size(design)
        self.design, self.prior, self.likelihood = design, prior, likelihood
        self.array = new_belief(*prior.dense(design.size))
        self._start_sites()

    def _start_sites(self) -> None:
        design = self.design
        independent = design.size == design.arms and self.prior.diagonal
        capacity = self.likelihood.capacity(design.size)
        self.sites = sites.new_sites(design.size, capacity, independent=independent)
        self.bound = self.likelihood.bound(self.sites)

    def moments(self) -> tuple[Floats, Floats]:
        """The mean, and R with RᵀR = the covariance."""
        return mean_and_root(self.array, self.design.size)

    def check(self, observations: Observations) -> None:
        self.likelihood.check(observations)

    def update(self, observations: Observations) -> None:
        matrix = Matrix(self.design, observations.rows, observations.contexts)
        # One row is learnt whole or not at all, and a copy of the sites would cost more than it.
        several = len(observations) > 1
        with sites.undone_on_error(self.array, self.sites) if several else nullcontext():
            self.likelihood.update_many(
                self.array, self.sites, matrix, observations.rewards, observations.weights
            )
        self.seen += len(observations)

    def revise(self, observations: Observations, rewards: Floats) -> bool:
        matrix, old = (
            Matrix(self.design, observations.rows, observations.contexts),
            observations.rewards,
        )
        belief = new_belief(*self.moments())
        if done := self.likelihood.revise(belief, matrix, rewards - old, old, observations.weights):
            self.array[:] = belief
        return done

    def fork(self) -> "DensePosterior":
        twin = copy.copy(self)
        twin.array = new_belief(*self.moments())
        twin._start_sites()
        sites.load(twin.sites, sites.dump(self.sites))
        return twin

    def _parameters(self, stream: Stream, n: int) -> Floats:
        parameters = np.empty((n, self.design.size))
        draw_many(self.array, stream.key, stream.first, parameters)
        return parameters

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        return self.design.scores(self._parameters(stream, n), contexts)

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        parameters = self._parameters(stream, n)
        scores = self.design.scores(parameters, contexts)
        if contexts is None or not self.design.slots:
            return scores
        slot = contexts.codes[:, 0]
        effects = parameters[np.arange(n), slot - self.design.slots * (slot >= 0)] * (slot >= 0)
        return Shifted(scores, effects)

    def expected(self, contexts: Contexts | None) -> Scores:
        return self.design.scores(self.moments()[0][None], contexts)

    def to_reward(self, values: Floats) -> Floats:
        return self.likelihood.to_reward(values)

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        return self.likelihood.summarise(*self.score_moments(rows, contexts), level)

    def score_moments(self, rows: Rows, contexts: Contexts | None) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each row's score, before any link."""
        mean, root = self.moments()
        centre, sd = np.empty((2, len(rows)))
        for part, matrix in Matrix(self.design, rows, contexts).parts():
            centre[part], sd[part] = matrix @ mean, np.linalg.norm(matrix @ root.T, axis=1)
        if (unmet := (rows.codes < 0).sum(axis=1)).any():
            # A level that the space has not met has effects of its own, still at their prior.
            self.prior.check_can_grow()
            (prior_mean,), (prior_sd,) = self.prior.independent(1)
            terms = context_terms(contexts)
            centre += unmet * prior_mean * terms.sum(axis=1)
            sd = np.hypot(sd, np.sqrt(unmet) * prior_sd * np.linalg.norm(terms, axis=1))
        return centre, sd

    def fade(self, keep: float) -> None:
        size = self.design.size
        prior_mean, whiten = self.prior.independent(size)[0], self.prior.whitening(size)
        with one_blas_thread():
            self.array = new_belief(*algebra.fade(*self.moments(), prior_mean, whiten, keep))
        sites.fade(self.sites, keep)

    def resize(self, schema: Schema) -> None:
        design = Design.of(schema)
        if design == self.design:
            return
        self.prior.check_can_grow()
        _check_size(design)
        starts = np.cumsum([0, *design.parts[:-1]])
        runs = zip(starts, self.design.parts, strict=True)
        old = np.concatenate([start + np.arange(length) for start, length in runs])
        mean, root = self.prior.dense(design.size)
        mean[old], root[np.ix_(old, old)] = self.moments()
        self.design, self.array = design, new_belief(mean, root)
        earlier = self.sites
        self._start_sites()
        sites.copy_into(self.sites, earlier, old)

    def state(self) -> State:
        mean, root = self.moments()
        seen, kept = np.array(self.seen), sites.dump(self.sites)
        return {"mean": mean.copy(), "root": root.copy(), "seen": seen, "sites": kept}

    def restore(self, state: State) -> None:
        self.array, self.seen = new_belief(state["mean"], state["root"]), int(state["seen"])
        sites.load(self.sites, state["sites"])


class DenseWeightPosterior(DensePosterior, WeightPosterior):
    """The same on numeric columns alone, where a draw and an update are one compiled call each."""

    def __init__(self, design: Design, prior: Prior, likelihood: Likelihood) -> None:
        super().__init__(design, prior, likelihood)
        self._weights = np.empty(design.dim)
        self._steps = _direct_steps(likelihood, design.context == 0)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_steps": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        steps = _direct_steps(state["likelihood"], state["design"].context == 0)
        self.__dict__.update(state, _steps=steps)

    @trusted
    def draw_one(self, key: int, number: int, context: Floats | None) -> Floats:
        _DRAW_ONE[context is None](self.array, key, number, context, self._weights)
        return self._weights

    def update_one(self, row: int, numbers: Floats, reward: float, context: Floats | None) -> None:
        if not self._steps[numbers.itemsize](self.array, numbers, context, reward, 1.0, self.bound):
            raise overflow()
        self.seen += 1

    def ellipsoid(self) -> tuple[Floats, Floats]:
        mean, root = self.moments()
        return mean.copy(), root.T @ root
