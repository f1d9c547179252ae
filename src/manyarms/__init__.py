"""Thompson sampling for millions of actions, with regret that can be certified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from manyarms import forks  # noqa: F401 (it must hear of every fork)

__version__ = "0.2.0"

# Names load on first use, so that importing the package starts neither Numba nor Polars.
_HOMES = {
    "Adaptive": "models.adaptive",
    "Ball": "spaces.ball",
    "Bandit": "bandit.loop",
    "Bound": "protocols",
    "Box": "spaces.box",
    "Campaign": "campaign",
    "Catalogue": "spaces.catalogue",
    "Finite": "models.finite",
    "Generalized": "models.generalized",
    "Grid": "spaces.grid",
    "Variants": "spaces.variants",
    "InputError": "errors",
    "Linear": "models.linear",
    "Logistic": "models.generalized",
    "Polytope": "spaces.polytope",
    "Range": "spaces.grid",
    "UnknownError": "errors",
    "backtest": "simulation",
    "evaluate": "evaluation",
    "guarantee": "theory",
    "load": "campaign",
    "plot": "report",
    "save": "campaign",
    "simulate": "simulation",
    "sweep": "simulation",
}

if TYPE_CHECKING:
    from manyarms import rules as rules
    from manyarms import theory as theory
    from manyarms.bandit.loop import Bandit as Bandit
    from manyarms.campaign import Campaign as Campaign
    from manyarms.campaign import load as load
    from manyarms.campaign import save as save
    from manyarms.errors import InputError as InputError
    from manyarms.errors import UnknownError as UnknownError
    from manyarms.evaluation import evaluate as evaluate
    from manyarms.models.adaptive import Adaptive as Adaptive
    from manyarms.models.finite import Finite as Finite
    from manyarms.models.generalized import Generalized as Generalized
    from manyarms.models.generalized import Logistic as Logistic
    from manyarms.models.linear import Linear as Linear
    from manyarms.protocols import Bound as Bound
    from manyarms.report import plot as plot
    from manyarms.simulation import backtest as backtest
    from manyarms.simulation import simulate as simulate
    from manyarms.simulation import sweep as sweep
    from manyarms.spaces.ball import Ball as Ball
    from manyarms.spaces.box import Box as Box
    from manyarms.spaces.catalogue import Catalogue as Catalogue
    from manyarms.spaces.grid import Grid as Grid
    from manyarms.spaces.grid import Range as Range
    from manyarms.spaces.polytope import Polytope as Polytope
    from manyarms.spaces.variants import Variants as Variants
    from manyarms.theory import guarantee as guarantee
else:
    __all__ = [*_HOMES, "rules", "theory"]

    def __getattr__(name: str) -> Any:
        if name in ("rules", "theory"):
            return import_module(f"manyarms.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'manyarms' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"manyarms.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
