"""What a model and its posterior must do."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from manyarms.errors import InputError, UnsupportedError
from manyarms.protocols.data import (
    Contexts,
    Floats,
    Observations,
    Plan,
    Rows,
    Schema,
    State,
    Stream,
)
from manyarms.protocols.overrides import outdated_claim
from manyarms.protocols.score import Scores

_PREDICTION_DRAWS = 1000


class Prediction(NamedTuple):
    """Each row's mean reward and a central credible interval for it, in the reward's units."""

    mean: Floats
    low: Floats
    high: Floats


class Posterior(ABC):
    """A belief about mean rewards. It holds all that it needs: nobody replays history to it.

    Only `update`, `fade`, `resize`, `restore` and `revise` may change what later calls return.
    Wherever `contexts` is taken it is None, one context for all, or one per draw or row.
    """

    draws_at_once = 256
    """The most draws that a rule should ask for in one call."""

    @abstractmethod
    def update(self, observations: Observations) -> None:
        """Learn from all of them, or raise and change nothing."""

    @abstractmethod
    def draw(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        """n independent draws. Each may be off by a constant, which changes no choice."""

    @abstractmethod
    def expected(self, contexts: Contexts | None) -> Scores:
        """One score that ranks actions by their expected reward."""

    def mean_draw(self, contexts: Contexts | None) -> Scores:
        """The mean of `draw`'s scores. Override it if `expected` is on another scale."""
        return self.expected(contexts)

    def belief(self, stream: Stream, n: int, contexts: Contexts | None) -> Scores:
        """`draw`, with those constants. One stream gives the same n worlds in any context."""
        return self.draw(stream, n, contexts)

    def support(self, contexts: Contexts | None) -> tuple[Scores, Floats] | None:
        """Every score that `belief` can give, and its probability, if there are only a few."""
        return None

    def to_reward(self, values: Floats) -> Floats:
        """The mean rewards that go with the values of `belief`'s scores. Must not decrease."""
        return values

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        """Summarise the mean reward of `rows`, under one context if any."""
        scores = self.belief(Stream(0, 0), _PREDICTION_DRAWS, contexts)
        rewards = self.to_reward(scores.values(rows))
        low, high = np.quantile(rewards, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return Prediction(rewards.mean(axis=0), low, high)

    def check(self, observations: Observations) -> None:  # noqa: B027
        """Raise for results that the model rules out. The loop has checked for NaN and 0 or 1."""

    def plate_shifts(self) -> Floats:
        """What each plate adds to its rewards, by code. Plates past the end add nothing."""
        return np.empty(0)

    def fork(self) -> "Posterior | None":
        """A copy to try results on, if `update` can refuse what `check` has passed.

        With one, a refusal is known before anything is faded, resized or left to wait.
        """
        return None

    def fade(self, keep: float) -> None:
        """Multiply the weight of all data so far by `keep`, moving towards the prior."""
        raise UnsupportedError(f"{type(self).__name__} cannot forget; leave half_life out")

    def resize(self, schema: Schema) -> None:  # noqa: B027
        """Make room: rows or levels were added, to the space or to the contexts, or rows edited."""

    def state(self) -> State:
        """Copies of all that `restore` needs to carry on with the very same draws."""
        raise UnsupportedError(f"{type(self).__name__} needs state() and restore() to be saved")

    def restore(self, state: State) -> None:
        """Take up a `state`, on a posterior just started with the schema of that moment."""
        raise UnsupportedError(f"{type(self).__name__} needs state() and restore() to be loaded")


class WeightPosterior(Posterior):
    """A posterior whose scores are linear in numeric columns, with a quick way through a round.

    Contexts, if any, are numbers alone. Each method here is the lean twin of one above.
    """

    seen = 0
    """How many observations it has learnt from."""

    @property
    def linear(self) -> bool:
        """False while its draws are more than weights. `draw_one` then gives None."""
        return True

    @abstractmethod
    def draw_one(self, key: int, number: int, context: Floats | None) -> Floats | None:
        """The float64 weights of one draw, in a buffer that the next call may reuse."""

    @abstractmethod
    def update_one(self, row: int, numbers: Floats, reward: float, context: Floats | None) -> None:
        """Learn from one trial of an action, whose `row` is -1 if it has no number."""

    @abstractmethod
    def ellipsoid(self) -> tuple[Floats, Floats]:
        """A centre and a covariance near which draws fall. It steers the search's cache only."""


class RevisablePosterior(Posterior):
    """A posterior that can change or withdraw results that it has learnt, with no replay."""

    @abstractmethod
    def revise(self, observations: Observations, rewards: Floats) -> bool:
        """Give observations new mean `rewards`, of which NaN withdraws one. None has been faded.

        Return False, with nothing changed, if these need a replay after all.
        """


class Model(ABC):
    """Frozen settings."""

    exact = False
    """Whether its posterior is exact under its own assumptions. Read it through `is_exact`."""
    learns_prior = False
    """Whether its prior comes from the results, and is not stated. It is then played by `Auto`."""
    flexible_contexts = False
    """Whether it takes missing numbers, columns that `resize` adds, and any int32 as a code."""
    flexible_results = False
    """Whether it takes results that are censored, or that are of a related task."""
    binary = False
    """Whether each trial's reward must be 0 or 1."""

    @abstractmethod
    def start(self, schema: Schema, plan: Plan) -> Posterior:
        """The prior. Raise `UnsupportedError` with the reason if the space does not suit."""


def is_exact(model: Model) -> bool:
    """Whether the model says that it is exact, and has overridden nothing since that was said."""
    return model.exact and not outdated_claim(model, Model, "exact")


def check_model(model: object) -> None:
    """Refuse an argument that is not a model."""
    if not isinstance(model, Model):
        raise InputError(f"model must be a model, such as Linear(1.0, 1.0), not {model!r:.60}")
