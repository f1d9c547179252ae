"""A finite set of parameters: their prior, mean rewards and laws of outcomes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from manyarms.checks import finite_array, positive
from manyarms.errors import InputError, UnsupportedError
from manyarms.models.finite import fields
from manyarms.models.links import Link, as_link
from manyarms.protocols import Floats, Model, Schema, Space
from manyarms.protocols.space import replaced_search
from manyarms.scores.weights import Weights


@dataclass(frozen=True, eq=False, repr=False)
class FiniteParameters(Model):
    """The checked fields of a `Finite`, and what follows from them before any result."""

    means: Any = None
    prior: Any = None
    _: KW_ONLY
    noise_sd: float | None = None
    probs: Any = None
    rewards: Any = None
    thetas: Any = None
    link: Any = "identity"
    slope: float = 1.0
    actions: Any = None

    @classmethod
    def from_parameters(
        cls,
        thetas: Any,
        link: str | Link | Callable[[Floats], Any] = "identity",
        prior: Any = None,
        *,
        slope: float = 1.0,
        noise_sd: float | None = None,
        rewards: Any = None,
        actions: Any = None,
    ) -> Self:
        """Mean rewards link(slope a·θ), on any space whose columns are all numbers.

        Args:
            thetas: n × d parameters. With c numeric contexts, n × d × (1 + c): the action's
                weights are then θ @ [1, context].
            link: "identity", "logistic", "exp", or an increasing function of arrays.
            actions: K × d features or a space, which `manyarms.theory` needs; see `on`.
        """
        model = cls(None, prior, noise_sd=noise_sd, rewards=rewards, thetas=thetas, link=link,
                    slope=slope)  # fmt: skip
        return model if actions is None else model.on(actions)

    def on(self, actions: Any) -> Self:
        """This model with its actions, as a problem for `manyarms.theory`.

        `actions` is K × d features or a space. Of a space that is not a list of rows, such as a
        ball, it keeps each parameter's best action: Thompson sampling plays no other.
        """
        if self.thetas is None or self.thetas.ndim != 2:
            raise UnsupportedError("on() needs a model from_parameters, with no contexts")
        if isinstance(actions, Space):
            schema = actions.schema
            self.check_schema(schema)
            actions = actions.offered().whole().dense() if schema.listed else self.best_in(actions)
        return replace(self, actions=actions)

    def best_in(self, space: Space) -> Floats:
        """The features of each parameter's best action, as the space's own search finds it."""
        found = space.top(Weights(self.thetas))
        if not found.exact or replaced_search(space):
            raise UnsupportedError("the space's search is not exact for linear scores")
        where = found.index if found.points is None else found.points
        return np.asarray(space.rows(where[:, 0]).dense(), np.float64)

    def __post_init__(self) -> None:
        settings = self._outcomes()
        settings |= self._table(settings["rewards"]) if self.thetas is None else self._parameters()
        size = len(settings["means" if self.thetas is None else "thetas"])
        uniform = np.full(size, 1 / size)
        settings["prior"] = (
            uniform if self.prior is None else fields.laws("prior", self.prior, (size,))
        )
        for name, value in settings.items():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            object.__setattr__(self, name, value)

    def _outcomes(self) -> dict[str, Any]:
        if self.noise_sd is not None:
            if self.probs is not None or self.rewards is not None:
                raise InputError("noise_sd makes rewards Gaussian; leave out probs and rewards")
            return {"noise_sd": positive("noise_sd", self.noise_sd), "rewards": None}
        given = (0, 1) if self.rewards is None else self.rewards
        rewards = finite_array("rewards", given, (None,))
        if self.probs is None and (len(rewards) != 2 or rewards[0] >= rewards[1]):
            raise InputError("rewards must be a pair (low, high); for more outcomes give probs")
        return {"rewards": rewards}

    def _table(self, rewards: Floats | None) -> dict[str, Any]:
        if self.link != "identity" or self.slope != 1 or self.actions is not None:
            raise InputError("link, slope and actions belong to Finite.from_parameters")
        if self.probs is not None:
            assert rewards is not None
            shape = fields.filled("probs", self.probs, 3).shape
            if shape[2] != len(rewards):
                raise InputError(f"probs has {shape[2]} outcomes; give as many rewards")
            probs, scale = fields.laws("probs", self.probs, shape), float(np.abs(rewards).max())
            means = fields.level_ties((probs * rewards).sum(axis=2), scale)
            given = means if self.means is None else finite_array("means", self.means, means.shape)
            if not np.allclose(given, means, rtol=0, atol=1e-9 * scale):
                raise InputError("means disagrees with probs and rewards; leave it out")
            return {"means": means, "probs": probs}
        if self.means is None:
            raise InputError("give means, or probs with rewards, or use Finite.from_parameters")
        means = fields.filled("means", self.means, 2)
        if rewards is not None:
            fields.check_between("means", means, rewards)
        return {"means": fields.level_ties(means, np.abs(means).max(axis=1, keepdims=True))}

    def _parameters(self) -> dict[str, Any]:
        if self.means is not None or self.probs is not None:
            raise InputError("thetas sets the means; leave out means and probs")
        thetas, link = fields.filled("thetas", self.thetas, 2, 3), as_link(self.link)
        settings: dict[str, Any] = {
            "thetas": thetas,
            "link": link.function if link.name == "custom" else link.name,
            "slope": positive("slope", self.slope),
        }
        if self.actions is not None:
            settings["actions"] = fields.filled("actions", self.actions, 2)
            if thetas.shape[1:] != settings["actions"].shape[1:]:
                raise InputError(
                    f"actions has shape {settings['actions'].shape}, but thetas {thetas.shape}; "
                    "give one action per row, as long as a parameter"
                )
        return settings

    def __repr__(self) -> str:
        source = f"{self.means.shape[1]} actions" if self.thetas is None else f"link={self.link!r}"
        noise = "Gaussian" if self.rewards is None else f"{len(self.rewards)} outcomes"
        return f"Finite({len(self.prior)} parameters, {source}, {noise})"

    @property
    def binary(self) -> bool:  # type: ignore[override]
        return self.rewards is not None and self.rewards.tolist() == [0, 1]

    @property
    def logistic(self) -> bool:
        """Whether rewards are 0 or 1 with a logistic link."""
        return self.binary and self.link == "logistic"

    @cached_property
    def log_prior(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.prior))

    @cached_property
    def _link(self) -> Link:
        return as_link(self.link)

    def to_means(self, scores: Floats) -> Floats:
        """Mean rewards from scores, which are a·θ, or the means themselves in a table."""
        return scores if self.thetas is None else self._link(self.slope * scores)

    def checked_means(self, scores: Floats) -> Floats:
        """`to_means` of actions × parameters, refusing any that the outcomes cannot have."""
        means = self.to_means(scores)
        name = "the mean reward at [action, parameter] "
        if self.rewards is None:
            return finite_array(name, means)
        if self.probs is None:
            fields.check_between(name, means, self.rewards)
        return means

    def pair_laws(self, scores: Floats) -> Floats:
        """The chances of the low and the high reward: actions × 2 × parameters."""
        if self.logistic:  # 1 − mean would round to 0 under a steep slope
            laws = np.multiply(scores[:, None], [[self.slope], [-self.slope]])
            with np.errstate(over="ignore"):
                np.exp(laws, out=laws)
            return np.asarray(np.reciprocal(np.add(laws, 1, out=laws), out=laws))
        low, high = self.rewards
        shares = np.clip((self.checked_means(scores) - low) / (high - low), 0, 1)
        return np.stack([1 - shares, shares], axis=1)

    def check_schema(self, schema: Schema) -> None:
        """Raise, with the reason, unless the model describes this space and its contexts."""
        if self.thetas is None:
            if schema.size != self.means.shape[1]:
                found = "has no rows" if schema.size is None else f"has {schema.size:,}"
                raise UnsupportedError(
                    f"means has {self.means.shape[1]:,} actions per parameter, but the space "
                    f"{found}; give one column per row, or use Finite.from_parameters"
                )
        elif schema.levels or schema.dim + schema.sparse_width != self.thetas.shape[1]:
            raise UnsupportedError(
                f"thetas needs a space of {self.thetas.shape[1]} numeric columns and no others, "
                f"not {schema.dim + schema.sparse_width} numeric and "
                f"{len(schema.levels)} categorical"
            )
        known = 0 if self.thetas is None else np.atleast_3d(self.thetas).shape[2] - 1
        if schema.context_levels or schema.context_numbers not in (0, known):
            raise UnsupportedError(
                f"this Finite takes {known} numeric contexts and no categories; for c numbers, "
                "give from_parameters thetas of shape (n, d, 1 + c)"
            )
