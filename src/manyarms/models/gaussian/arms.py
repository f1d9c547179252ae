"""A Gaussian posterior on named arms that share nothing, in O(arms) memory."""

import numpy as np

from manyarms.errors import UnsupportedError
from manyarms.kernels.gaussian import mean_and_root, new_belief
from manyarms.kernels.random import normals
from manyarms.models.gaussian import algebra
from manyarms.models.gaussian.design import Design, Matrix, context_terms
from manyarms.models.gaussian.likelihood import Likelihood
from manyarms.models.gaussian.prior import Prior
from manyarms.protocols import (
    Contexts,
    Floats,
    Observations,
    Posterior,
    Prediction,
    Rows,
    Schema,
    Scores,
    State,
    Stream,
)
from manyarms.scores.values import Values

_NORMALS_AT_ONCE = 1 << 22


class ArmsPosterior(Posterior):
    """Each arm has a small Gaussian of its own, over one weight per entry of [1, context]."""

    def __init__(self, design: Design, prior: Prior, likelihood: Likelihood) -> None:
        self.prior, self.likelihood = prior, likelihood
        self._one_arm = Design(dim=1, context=design.context)
        self._hold(*self._prior_moments(design.arms))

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
        order = np.argsort(observations.rows.index, kind="stable")
        arms, starts = np.unique(observations.rows.index[order], return_index=True)
        means, roots = self.means[arms], self.roots[arms]
        for place, group in enumerate(np.split(order, starts[1:])):
            own, belief = observations[group], new_belief(means[place], roots[place])
            matrix = Matrix(self._one_arm, Rows.of_points(np.ones((len(own), 1))), own.contexts)
            self.likelihood.update_many(belief, matrix, own.rewards, own.weights)
            means[place], roots[place] = mean_and_root(belief, self._one_arm.size)
        self.means[arms], self.roots[arms] = means, roots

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
        terms = context_terms(contexts)
        centre = (self.means[rows.index] * terms).sum(axis=1)
        sd = np.linalg.norm((self.roots[rows.index] * terms[:, None]).sum(axis=2), axis=1)
        return self.likelihood.summarise(centre, sd, level)

    def fade(self, keep: float) -> None:
        means, roots = self._prior_moments(len(self.means))
        self._hold(*algebra.fade(self.means, self.roots, means, np.linalg.inv(roots), keep))

    def resize(self, schema: Schema) -> None:
        if added := (schema.size or 0) - len(self.means):
            self.prior.check_can_grow()
            means, roots = self._prior_moments(added)
            self._hold(np.concatenate([self.means, means]), np.concatenate([self.roots, roots]))

    def state(self) -> State:
        return {"means": self.means.copy(), "roots": self.roots.copy()}

    def restore(self, state: State) -> None:
        self._hold(state["means"].copy(), state["roots"].copy())
