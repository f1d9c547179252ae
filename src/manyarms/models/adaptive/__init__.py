"""The default model. It learns the scale, the noise and the shape of the rewards."""

from dataclasses import dataclass

from manyarms.errors import InputError
from manyarms.protocols import Model, Plan, Posterior, Schema


@dataclass(frozen=True)
class Adaptive(Model):
    """A model that needs no settings. It is tuned for real data, and what it reports are estimates.

    The mean reward is a sum of terms, each with a learnt variance: lines and curves in the numeric
    columns, effects of factors and their interactions, changes with the context, and an effect of
    each action's own. With `binary`, each trial's reward must be 0 or 1.
    """

    binary: bool = False

    learns_prior = flexible_contexts = flexible_results = True

    def __post_init__(self) -> None:
        if self.binary not in (True, False):
            raise InputError(f"binary must be True or False, not {self.binary!r}")

    def start(self, schema: Schema, plan: Plan) -> Posterior:
        from manyarms.models.adaptive.posterior import AdaptivePosterior

        return AdaptivePosterior(schema, self.binary)
