"""Thompson sampling for millions of actions, with regret that can be certified."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    "InputError": "errors",
    "Linear": "models.linear",
    "Logistic": "models.generalized",
    "Polytope": "spaces.polytope",
    "UnknownError": "errors",
    "backtest": "simulation",
    "evaluate": "campaign",
    "guarantee": "theory",
    "load": "campaign",
    "plot": "report",
    "save": "campaign",
    "simulate": "simulation",
    "sweep": "simulation",
}

if TYPE_CHECKING:
    from manyarms.errors import InputError as InputError
else:
    __all__ = [*_HOMES, "theory"]

    def __getattr__(name: str) -> Any:
        if name == "theory":
            return import_module("manyarms.theory")
        if name == "__version__":
            return import_module("importlib.metadata").version("manyarms")
        if name not in _HOMES:
            raise AttributeError(f"module 'manyarms' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"manyarms.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
