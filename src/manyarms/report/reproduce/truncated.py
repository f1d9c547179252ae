"""A linear model whose θ lies in a ball, as both papers assume, with exact posterior draws."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from manyarms.kernels.random import substream
from manyarms.models.linear import Linear
from manyarms.protocols import (
    Contexts,
    Floats,
    Model,
    Observations,
    Plan,
    Schema,
    Scores,
    Stream,
    WeightPosterior,
)
from manyarms.scores.weights import Weights

RADIUS = 0.5


@dataclass(frozen=True)
class BallPrior(Model):
    """Means a·θ/2, where θ is N(0, I/(d + 2)) cut to the unit ball.

    Cutting a Gaussian to a convex set leaves it sub-Gaussian, with variance under 1/16 here. So
    with the noise, every reward is ½-sub-Gaussian under every posterior. That is the one use that
    Dong and Van Roy's proof makes of rewards that span 1.
    """

    noise_sd: float = 0.4
    exact = True

    def start(self, schema: Schema, plan: Plan) -> WeightPosterior:
        whole = Linear(RADIUS / (schema.dim + 2) ** 0.5, self.noise_sd).start(schema, plan)
        assert isinstance(whole, WeightPosterior)
        return _Truncated(whole)


class _Truncated(WeightPosterior):
    """The Gaussian posterior, less its draws outside the ball."""

    def __init__(self, whole: WeightPosterior) -> None:
        self.whole = whole

    def draw_one(self, key: int, number: int, context: Floats | None) -> Floats:
        for attempt in count():
            weights = self.whole.draw_one(key, number, context)
            assert weights is not None
            if weights @ weights <= RADIUS**2:
                break
            key = substream(Stream(key, number), attempt).key
        return np.asarray(weights)

    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        numbers = range(stream.first, stream.first + n)
        return Weights(np.array([self.draw_one(stream.key, i, None).copy() for i in numbers]))

    def expected(self, contexts: Contexts | None) -> Scores:
        return self.whole.expected(contexts)

    def update(self, observations: Observations) -> None:
        self.whole.update(observations)
        self.seen = self.whole.seen

    def update_one(self, row: int, numbers: Floats, reward: float, context: Floats | None) -> None:
        self.whole.update_one(row, numbers, reward, context)
        self.seen = self.whole.seen

    def ellipsoid(self) -> tuple[Floats, Floats]:
        return self.whole.ellipsoid()
