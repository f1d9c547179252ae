"""Where each run's world comes from, and how its rewards scatter."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from manyarms.checks import finite_array, positive
from manyarms.errors import InputError, UnsupportedError
from manyarms.models.adaptive import Adaptive
from manyarms.models.finite import Finite
from manyarms.models.gaussian.design import Design
from manyarms.models.generalized import Generalized, Logistic
from manyarms.models.linear import Linear
from manyarms.models.links import Link, as_link
from manyarms.protocols import Floats, Model, Plan, Schema, Stream
from manyarms.protocols.overrides import is_plain
from manyarms.simulation.world import NO_TABLE, NONE, PLAIN, Response, TableWorld, World, world_of

GAUSSIAN_MODELS = (Linear, Logistic, Generalized)


class Noise(NamedTuple):
    """Gaussian with this `sd`, unless rewards take one of a few `outcomes`."""

    sd: float
    outcomes: Floats = NONE

    def __str__(self) -> str:
        if len(self.outcomes):
            return "rewards of " + " or ".join(f"{value:g}" for value in self.outcomes[:8])
        return f"Gaussian noise of standard deviation {self.sd:.4g}" if self.sd else "no noise"


@dataclass(frozen=True, eq=False, kw_only=True)
class Truth(ABC):
    """A source of worlds: a world is one run's true mean rewards."""

    noise: Noise
    max_gap: float | None = None
    """The user's promise that no action's mean is further than this from the best."""

    @abstractmethod
    def world(self, schema: Schema, key: int) -> World:
        """The world of the run with this key."""

    def all_worlds(self, schema: Schema) -> Iterable[World]:
        """Every world that can come up, or none if they cannot be listed."""
        return ()

    def count_worlds(self) -> int:
        """At most how many `all_worlds` gives."""
        return 1

    def unbounded(self) -> bool:
        """Whether gaps have no limit, but the tail that a Gaussian prior gives them."""
        return False

    def mean_range(self) -> float:
        """The width of a range that holds every mean reward."""
        return float(np.ptp(self.noise.outcomes)) if len(self.noise.outcomes) else np.inf


@dataclass(frozen=True, eq=False)
class PriorTruth(Truth):
    """Each run draws its world from a model's prior."""

    model: Model

    def world(self, schema: Schema, key: int) -> World:
        prior = self.model.start(schema, Plan())
        response = self.stated_response or Response(Link("custom", prior.to_reward))
        return world_of(lambda seen: prior.belief(Stream(key, 0), 1, seen), response, schema)

    def mean_range(self) -> float:
        return 1.0 if self._gaussian_link == "logistic" else super().mean_range()

    def unbounded(self) -> bool:
        return self._gaussian_link in ("identity", "exp")

    @property
    def stated_response(self) -> Response | None:
        """The link of a Gaussian model, unless a subclass may have changed it."""
        return _response(self.model) if is_plain(self.model, *GAUSSIAN_MODELS) else None

    @property
    def _gaussian_link(self) -> str | None:
        return None if self.stated_response is None else self.stated_response.link.name

    def __str__(self) -> str:
        return f"a new draw from the prior of {self.model!r} in each run"


@dataclass(frozen=True, eq=False)
class FiniteTruth(PriorTruth):
    """Each run draws one of a `Finite` model's parameters, so the worlds can be listed."""

    model: Finite

    def world(self, schema: Schema, key: int) -> World:
        prior = self.model.prior
        return self._world(schema, np.random.default_rng(key).choice(len(prior), p=prior))

    def all_worlds(self, schema: Schema) -> Iterable[World]:
        return (self._world(schema, int(index)) for index in np.flatnonzero(self.model.prior))

    def count_worlds(self) -> int:
        return len(self.model.prior)

    def _world(self, schema: Schema, index: int) -> World:
        model, prior = self.model, Finite.start(self.model, schema, Plan())
        laws = NO_TABLE if model.probs is None else np.cumsum(model.probs[index], axis=1)
        chosen = np.array([index])
        return world_of(lambda seen: prior.worlds(chosen, seen), _response(model), schema, laws)


@dataclass(frozen=True, eq=False)
class ParameterTruth(Truth):
    """A fixed θ, or a function of a generator that gives θ or a function of the features."""

    source: Any
    response: Response

    def world(self, schema: Schema, key: int) -> World:
        drawn = self.source(np.random.default_rng(key)) if callable(self.source) else self.source
        if callable(drawn):
            if not schema.listed or schema.context_numbers:
                raise UnsupportedError(
                    "truth gave a function, whose best action can be found only in a catalogue "
                    "without contexts; give θ instead"
                )
            means = drawn(schema.sample().dense().astype(np.float64))
            return TableWorld(finite_array("the truth's mean rewards", means, (schema.size,)))
        design = Design.of(schema)
        theta = finite_array("truth's θ", drawn, (design.size,))[None]
        return world_of(lambda seen: design.scores(theta, seen), self.response, schema)

    def all_worlds(self, schema: Schema) -> Iterable[World]:
        return () if callable(self.source) else [self.world(schema, 0)]

    def __str__(self) -> str:
        return "drawn by your function in each run" if callable(self.source) else "one fixed θ"


@dataclass(frozen=True, eq=False)
class TableTruth(Truth):
    """Known mean rewards, the same in every run."""

    table: Floats

    def world(self, schema: Schema, key: int) -> World:
        return TableWorld(self.table)

    def all_worlds(self, schema: Schema) -> Iterable[World]:
        return [TableWorld(self.table)]

    def __str__(self) -> str:
        return "the table's own rewards"


def _response(model: Model) -> Response:
    if isinstance(model, Finite) and not is_plain(model, Finite):
        return Response(Link("custom", model.to_means))
    if isinstance(model, GAUSSIAN_MODELS) and not is_plain(model, *GAUSSIAN_MODELS):
        return Response(Link("custom", model.likelihood().to_reward))
    if isinstance(model, Linear):
        return PLAIN
    link = getattr(model, "link", "logistic" if model.binary else "identity")
    return Response(as_link(link), float(getattr(model, "slope", 1.0)))


def outcomes_of(model: Model) -> Floats:
    """The values that the model's rewards can take, or none if they are continuous."""
    if isinstance(model, Finite) and model.rewards is not None:
        return np.array(model.rewards)
    return np.array([0.0, 1.0]) if model.binary else NONE


def stated_noise(model: Model) -> float | None:
    """The deviation of the model's Gaussian noise. A model of your own may state one too."""
    return getattr(model, "noise_sd", None)


def noise_of(model: Model, sd: float | None) -> Noise:
    """The model's own noise, unless `sd` replaces it."""
    if len(outcomes := outcomes_of(model)):
        noise = Noise(0.0, outcomes)
        if sd:
            raise InputError(f"noise is for Gaussian rewards, but the truth has {noise}")
        return noise
    if sd is None and (sd := stated_noise(model)) is None:
        raise InputError(f"{type(model).__name__} states no noise; give noise=, its deviation")
    return Noise(positive("noise", sd, zero=True))


def as_truth(truth: Any, model: Model, noise: float | None, max_gap: float | None) -> Truth:
    """`simulate`'s `truth`: None for the model's prior, another model, θ, or a function."""
    source = model if truth is None else truth
    if isinstance(source, Adaptive):
        raise UnsupportedError(
            "Adaptive has no prior to draw a world from; give truth=, such as "
            "truth=Linear(1, 1), or use backtest on a table"
        )
    scatter = noise_of(source if isinstance(source, Model) else model, noise)
    allowed = outcomes_of(model)
    if len(allowed) and not (len(scatter.outcomes) and np.isin(scatter.outcomes, allowed).all()):
        raise UnsupportedError(f"the model takes {Noise(0, allowed)}, but the truth has {scatter}")
    max_gap = None if max_gap is None else positive("max_gap", max_gap)
    if isinstance(source, Finite):
        return FiniteTruth(source, noise=scatter, max_gap=max_gap)
    if isinstance(source, Model):
        prior = PriorTruth(source, noise=scatter, max_gap=max_gap)
        if max_gap and prior.unbounded():
            raise InputError("max_gap cannot hold: under a Gaussian prior, gaps have no limit")
        return prior
    if len(scatter.outcomes) and getattr(model, "probs", None) is not None:
        raise UnsupportedError("θ does not settle the outcomes' chances; give a Finite as truth")
    source = source if callable(source) else finite_array("truth", source, (None,))
    return ParameterTruth(source, _response(model), noise=scatter, max_gap=max_gap)
