"""The action that a run recommends once all its results are in, for its simple regret."""

from collections.abc import Callable

import numpy as np

from manyarms.models.finite.posterior import FinitePosterior
from manyarms.protocols import Contexts, Floats, Posterior, Rows, Space
from manyarms.simulation.world import as_contexts

Recommender = Callable[[Floats], Rows]
"""From a context, which is empty if there are none, to one action."""


def best_mean(posterior: Posterior, contexts: Contexts | None, space: Space) -> Rows:
    """The action of best posterior mean."""
    if isinstance(posterior, FinitePosterior) and posterior.model.link != "identity":
        # That mean costs parameters × actions, far more than the run. Go by the likeliest.
        scores = posterior.worlds(np.array([posterior.masses.argmax()]), contexts)
    else:
        scores = posterior.expected(contexts)
    return space.rows(space.top(scores).winners)


def by_posterior(posterior: Posterior, space: Space) -> Recommender:
    own = space.private()
    return lambda context: best_mean(posterior, as_contexts(context[None]), own)
