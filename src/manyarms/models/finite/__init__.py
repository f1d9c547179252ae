"""A finite set of parameters, and its exact posterior."""

from manyarms.models.finite.model import Finite
from manyarms.models.finite.posterior import FinitePosterior

__all__ = ["Finite", "FinitePosterior"]
