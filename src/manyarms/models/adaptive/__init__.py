"""The default model. It learns the scale, the noise and the shape of the rewards."""

from dataclasses import dataclass

from manyarms.errors import InputError
from manyarms.protocols import Model, Plan, Posterior, Schema


@dataclass(frozen=True)
class Adaptive(Model):
    """A model that needs no settings. It is tuned for real data, and what it reports are estimates.

    It fits main effects, interactions and a residual per action to a table of factors, smooth
    functions to a few numeric columns, and a linear function to many. With `binary`, each trial's
    reward must be 0 or 1.
    """

    binary: bool = False

    def __post_init__(self) -> None:
        if self.binary not in (True, False):
            raise InputError(f"binary must be True or False, not {self.binary!r}")

    def start(self, schema: Schema, plan: Plan) -> Posterior:
        from manyarms.models.adaptive.arms import ArmsPosterior
        from manyarms.models.adaptive.columns import is_factorial
        from manyarms.models.adaptive.contextual import start_contextual
        from manyarms.models.adaptive.factors import FactorPosterior
        from manyarms.models.adaptive.numeric import start_numeric

        if schema.contextual:
            return start_contextual(schema, plan, self.binary)
        if not schema.dim and not schema.levels:
            return ArmsPosterior(schema, plan, self.binary)
        if not is_factorial(schema):
            return start_numeric(schema, plan, self.binary)
        return FactorPosterior(schema, plan, self.binary)
