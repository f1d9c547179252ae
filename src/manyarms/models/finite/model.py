"""The papers' setting: the truth is one of n known parameters."""

from dataclasses import dataclass

import numpy as np

from manyarms.errors import UnsupportedError
from manyarms.models.finite.parameters import FiniteParameters
from manyarms.models.finite.posterior import FinitePosterior
from manyarms.protocols import Plan, Schema

_PROBES = 64


@dataclass(frozen=True, eq=False, repr=False)
class Finite(FiniteParameters):
    """The truth is one of n known parameters. The posterior is exact.

    Args:
        means: `means[parameter][action]`, the mean rewards. Actions are the space's rows.
        prior: each parameter's probability. The default is uniform.
        noise_sd: makes rewards Gaussian. Without it they are Bernoulli.
        probs: `probs[parameter][action][outcome]`, any finite law, in place of `means`.
        rewards: each outcome's reward. Without `probs` it is a pair (low, high), by default (0, 1).

    The other fields are set by `from_parameters`.
    """

    exact = True

    def start(self, schema: Schema, plan: Plan) -> FinitePosterior:
        self.check_schema(schema)
        if self.rewards is not None and len(np.unique(self.rewards)) < len(self.rewards):
            raise UnsupportedError("a bandit sees only rewards; merge outcomes that share one")
        if self.thetas is not None and self.thetas.ndim == 2 and not self.logistic:
            # Say now, rather than at some later reward, if the means do not suit the outcomes.
            self.checked_means(schema.source.sample(_PROBES).dense() @ self.thetas[:_PROBES].T)
        return FinitePosterior(self, schema)
