"""What the stated models share: a Gaussian prior, and the choice of posterior."""

from abc import abstractmethod
from typing import Any, NoReturn

import numpy as np

from manyarms.checks import finite_array, positive
from manyarms.errors import InputError, UnsupportedError
from manyarms.models.gaussian.arms import ArmsPosterior
from manyarms.models.gaussian.dense import DensePosterior, DenseWeightPosterior
from manyarms.models.gaussian.design import Design
from manyarms.models.gaussian.likelihood import Likelihood
from manyarms.models.gaussian.prior import Prior
from manyarms.protocols import Floats, Model, Plan, Posterior, Schema, State


def _frozen(array: Floats) -> Any:
    """Floats in nested tuples: a model then compares, hashes and prints like any value."""
    return tuple(map(_frozen, array)) if array.ndim else float(array)


class _AwaitingContext(Posterior):
    """Stands in for a prior that is sized for contexts, until the first of them comes."""

    def __init__(self, length: int) -> None:
        self._length = length

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"the prior lists {self._length + 1} times as many parameters as there are features, "
            f"so it needs a context of length {self._length}"
        )

    update = check = draw = expected = _refuse

    def fade(self, keep: float) -> None: ...

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None: ...


class GaussianModel(Model):
    """A frozen dataclass with these three fields, which calls `freeze_prior` when made."""

    prior_sd: Any
    prior_mean: Any
    prior_cov: Any

    @abstractmethod
    def likelihood(self) -> Likelihood: ...

    def freeze_prior(self) -> None:
        """Check the prior's settings, and copy them out of the caller's reach."""
        for name in ("prior_sd", "prior_mean", "prior_cov"):
            if (given := getattr(self, name)) is None and name != "prior_sd":
                continue
            array = finite_array(name, given, (None, None) if name == "prior_cov" else None)
            if name != "prior_cov" and (array.ndim > 1 or array.size == 0):
                raise InputError(f"{name} must be one number, or one for each parameter")
            object.__setattr__(self, name, _frozen(array))
        positive("prior_sd", float(np.min(self.prior_sd)))
        if self.prior_cov is not None and self.prior_sd != 1:
            raise InputError("give prior_sd or prior_cov, not both")
        self._prior()

    def _prior(self) -> Prior:
        return Prior(self.prior_sd, self.prior_mean, self.prior_cov)

    def prior(self, n_parameters: int) -> tuple[Floats, Floats]:
        """The prior's mean, and a root of its covariance `root @ root.T`."""
        mean, root = self._prior().dense(n_parameters)
        return mean, root.T

    def start(self, schema: Schema, plan: Plan) -> Posterior:
        if categories := [name for name in schema.context_category_names if name != "slot"]:
            raise UnsupportedError(
                f"{type(self).__name__} takes contexts of numbers, but {categories[0]!r} is a "
                "category. Encode it as numbers, or use Adaptive"
            )
        design, prior = Design.of(schema), self._prior()
        if not schema.contextual and prior.size > design.size and prior.size % design.size == 0:
            return _AwaitingContext(prior.size // design.size - 1)
        if design.arms and self.prior_cov is None and not schema.context_levels:
            return ArmsPosterior(design, prior, self.likelihood())
        plain = design.dim and not design.levels and not schema.context_levels
        kind = DenseWeightPosterior if plain else DensePosterior
        return kind(design, prior, self.likelihood())
