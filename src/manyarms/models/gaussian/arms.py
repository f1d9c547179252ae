"""A Gaussian posterior on named arms that share nothing, in O(arms) memory."""

import copy

import numpy as np

from manyarms.errors import UnsupportedError
from manyarms.kernels.gaussian import mean_and_root, new_belief
from manyarms.kernels.random import normals
from manyarms.models.gaussian import algebra, sites
from manyarms.models.gaussian.design import Design, Matrix, context_terms
from manyarms.models.gaussian.likelihood import Likelihood
from manyarms.models.gaussian.prior import Prior
from manyarms.protocols import (
    Contexts,
    Floats,
    Ints,
    Observations,
    Prediction,
    RevisablePosterior,
    Rows,
    Schema,
    Scores,
    State,
    Stream,
)
from manyarms.scores.values import Values

_NORMALS_AT_ONCE = 1 << 22


def _by_arm(observations: Observations) -> tuple[Ints, list[Ints]]:
    """The arms that were observed, and the places of each one's results."""
    order = np.argsort(observations.rows.index, kind="stable")
    arms, starts = np.unique(observations.rows.index[order], return_index=True)
    return arms, np.split(order, starts[1:])


class ArmsPosterior(RevisablePosterior):
    """Each arm has a small Gaussian of its own, over one weight per entry of [1, context]."""

    def __init__(self, design: Design, prior: Prior, likelihood: Likelihood) -> None:
        self.prior, self.likelihood = prior, likelihood
        self._one_arm = Design(dim=1, context=design.context)
        self._hold(*self._prior_moments(design.arms))
        size = self._one_arm.size
        # With no context, all of an arm's results share one row.
        capacity = likelihood.capacity(size) if size > 1 else min(likelihood.capacity(size), 1)
        self._scratch = sites.new_sites(size, capacity, independent=size == 1)
        self._no_sites = sites.dump(self._scratch)
        self._sites: dict[int, Floats] = {}
        """Each tried arm's table of sites, dumped."""
        self._unfaded = np.ones(design.arms)
        """The weight that forgetting has left each arm's data since its table was dumped."""

    def _hold(self, means: Floats, roots: Floats) -> None:
        self.means, self.roots = means, roots
        self.draws_at_once = int(np.clip(_NORMALS_AT_ONCE // means.size, 1, 256))

    def _prior_moments(self, arms: int) -> tuple[Floats, Floats]:
        terms = self._one_arm.size
        mean, sd = (part.reshape(terms, arms).T for part in self.prior.independent(terms * arms))
        return mean.copy(), sd[:, :, None] * np.eye(terms)

    def check(self, observations: Observations) -> None:
        if observations.rows.index.min(initial=0) < 0:
            raise UnsupportedError("this model knows only the named arms; add() a new one first")
        self.likelihood.check(observations)

    def update(self, observations: Observations) -> None:
        arms, groups = _by_arm(observations)
        means, roots = self.means[arms], self.roots[arms]
        scratch, dumped = self._scratch, {}
        for place, group in enumerate(groups):
            own, belief = observations[group], new_belief(means[place], roots[place])
            matrix = self._matrix(own)
            if (arm := int(arms[place])) in self._sites:
                sites.load(scratch, self._sites[arm])
                sites.fade(scratch, self._unfaded[arm])
            else:
                scratch.counters[:] = self._no_sites
            self.likelihood.update_many(belief, scratch, matrix, own.rewards, own.weights)
            if sites.count_of(scratch):
                dumped[arm] = sites.dump(scratch)
            means[place], roots[place] = mean_and_root(belief, self._one_arm.size)
        self.means[arms], self.roots[arms], self._unfaded[arms] = means, roots, 1
        self._sites |= dumped

    def _matrix(self, own: Observations) -> Matrix:
        return Matrix(self._one_arm, Rows.of_points(np.ones((len(own), 1))), own.contexts)

    def revise(self, observations: Observations, rewards: Floats) -> bool:
        arms, groups = _by_arm(observations)
        means, roots = self.means[arms], self.roots[arms]
        for place, group in enumerate(groups):
            own, belief = observations[group], new_belief(means[place], roots[place])
            told = rewards[group] - own.rewards, own.rewards, own.weights
            if not self.likelihood.revise(belief, self._matrix(own), *told):
                return False
            means[place], roots[place] = mean_and_root(belief, self._one_arm.size)
        self.means[arms], self.roots[arms] = means, roots
        return True

    def fork(self) -> "ArmsPosterior":
        twin = copy.copy(self)
        twin._hold(self.means.copy(), self.roots.copy())
        twin._sites, twin._unfaded = self._sites.copy(), self._unfaded.copy()
        return twin

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        noise = normals(stream, n, self.means.size)
        if contexts is None:
            noise *= self.roots[:, 0, 0]
            noise += self.means[:, 0]
            return Values(noise)
        weights = self.means + np.einsum(
            "nak,akj->naj", noise.reshape(n, len(self.means), -1), self.roots
        )
        return Values(np.einsum("naj,nj->na", weights, context_terms(contexts)))

    def expected(self, contexts: Contexts | None) -> Scores:
        return Values(context_terms(contexts) @ self.means.T)

    def to_reward(self, values: Floats) -> Floats:
        return self.likelihood.to_reward(values)

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        return self.likelihood.summarise(*self.score_moments(rows, contexts), level)

    def score_moments(self, rows: Rows, contexts: Contexts | None) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each row's score, before any link."""
        terms = context_terms(contexts)
        centre = (self.means[rows.index] * terms).sum(axis=1)
        sd = np.linalg.norm((self.roots[rows.index] * terms[:, None]).sum(axis=2), axis=1)
        return centre, sd

    def fade(self, keep: float) -> None:
        means, roots = self._prior_moments(len(self.means))
        self._hold(*algebra.fade(self.means, self.roots, means, np.linalg.inv(roots), keep))
        self._unfaded *= keep

    def resize(self, schema: Schema) -> None:
        if added := (schema.size or 0) - len(self.means):
            self.prior.check_can_grow()
            means, roots = self._prior_moments(added)
            self._hold(np.concatenate([self.means, means]), np.concatenate([self.roots, roots]))
            self._unfaded = np.append(self._unfaded, np.ones(added))

    def state(self) -> State:
        arms = np.array([*self._sites], np.int64)
        return {
            "means": self.means.copy(),
            "roots": self.roots.copy(),
            "unfaded": self._unfaded[arms],
            "site_arms": arms,
            "site_ends": np.cumsum([*map(len, self._sites.values())], dtype=np.int64),
            "sites": np.concatenate([np.empty(0), *self._sites.values()]),
        }

    def restore(self, state: State) -> None:
        self._hold(state["means"].copy(), state["roots"].copy())
        self._unfaded = np.ones(len(self.means))
        self._unfaded[state["site_arms"]] = state["unfaded"]
        tables = np.split(state["sites"].copy(), state["site_ends"])[:-1]
        self._sites = dict(zip(state["site_arms"].tolist(), tables, strict=True))
