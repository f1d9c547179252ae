"""A campaign's space, model and options as plain data, and back."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

import manyarms
from manyarms.bandit.loop import Bandit
from manyarms.campaign import conditions
from manyarms.campaign.parcels import UnpackableError, pack
from manyarms.errors import InputError
from manyarms.models.links import Link, as_link
from manyarms.protocols import Model, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.source import as_series
from manyarms.tables import Features

# A file can name no other class.
_SPACES = ("Ball", "Box", "Grid", "Polytope")
_MODELS = ("Adaptive", "Finite", "Generalized", "Linear", "Logistic")
_OPTIONS = ("seed", "refresh", "once", "minimize", "horizon", "half_life")
_FEATURES = ("number_names", "numbers", "category_names", "levels", "codes", "id_name", "frame")
_PROBES = np.linspace(-3, 3, 13)


@dataclass(frozen=True)
class Settings:
    """All that is fixed when a campaign is made."""

    space: Space
    """As it was at the start, before any action was added, edited or removed."""
    model: Model
    options: dict[str, Any]
    """The keywords of `Bandit`."""
    window: float | None = None
    default_reward: float = 0.0
    propensity_draws: int = 100

    @classmethod
    def of(cls, bandit: Bandit, **own: Any) -> "Settings":
        space = bandit.space
        start = Catalogue(space.features) if type(space) is Catalogue else space
        return cls(start, bandit.model, {name: getattr(bandit, name) for name in _OPTIONS}, **own)

    def start(self) -> Bandit:
        """A bandit with no history."""
        return Bandit(self.space, self.model, **self.options)

    def plain(self) -> dict[str, Any]:
        space, model = self.space, self.model
        parts = {
            "space": _recipe(space, _SPACES) if type(space) is not Catalogue else _columns(space),
            "model": _recipe(model, _MODELS),
        }
        return {**vars(self), **parts, "shape": _shape(space)}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], own: dict[str, Any]) -> "Settings":
        """`own` has the caller's `space`, `model` and `link`, each None if not given."""
        space, model = _made(plain["space"], _SPACES, own), _made(plain["model"], _MODELS, own)
        if plain["space"]["kind"] == "own" and _shape(space) != plain["shape"]:
            raise InputError("space has other columns or another size than this campaign's")
        rest = {name: plain[name] for name in cls.__dataclass_fields__}
        return cls(**{**rest, "space": space, "model": model})


def _shape(space: Space) -> list[Any]:
    schema = space.schema
    return [schema.size, schema.dim, list(schema.levels)]


def _columns(catalogue: Catalogue) -> dict[str, Any]:
    features, ids = catalogue.features, catalogue.features.ids
    held = ids if ids is None else ids.to_list() if ids.dtype == pl.Object else ids.to_frame()
    columns = {name: getattr(features, name) for name in _FEATURES}
    columns["frame"] = features.frame.drop(pl.selectors.object())
    return {"kind": "Catalogue", "columns": columns, "ids": held}


def _recipe(part: Space | Model, kinds: tuple[str, ...]) -> dict[str, Any]:
    """A class's name and arguments, or a mark that the user must bring this part again."""
    kind = type(part).__name__
    if kind in kinds and type(part) is getattr(manyarms, kind):
        try:
            names = inspect.signature(type(part)).parameters
            arguments = {name: _argument(name, getattr(part, name)) for name in names}
            pack(arguments)
            return {"kind": kind, "arguments": arguments}
        except UnpackableError:
            pass
    return {"kind": "own", "name": kind}


def _argument(name: str, value: Any) -> list[Any]:
    if isinstance(value, pl.Expr):
        return ["condition", conditions.to_plain(value)]
    if isinstance(value, Link) and value.name != "custom":
        return ["value", value.name]
    if name == "link" and callable(value):
        return ["link", as_link(value)(_PROBES)]
    return ["value", value]


def _made(recipe: dict[str, Any], kinds: tuple[str, ...], own: dict[str, Any]) -> Any:
    kind = recipe["kind"]
    if kind == "own":
        role = "space" if kinds is _SPACES else "model"
        if type(own[role]).__name__ != recipe["name"]:
            raise _missing(role, f"a {recipe['name']} that a file cannot hold")
        return own[role]
    if kind == "Catalogue":
        columns, ids = recipe["columns"], recipe["ids"]
        if ids is not None:
            ids = as_series(columns["id_name"], ids) if isinstance(ids, list) else ids.to_series()
        return Catalogue(Features(**columns, ids=ids))
    arguments = {}
    for name, (form, value) in recipe["arguments"].items():
        if form == "link":
            value = _same_link(own["link"] or getattr(own["model"], "link", None), value)
        arguments[name] = conditions.from_plain(value) if form == "condition" else value
    return getattr(manyarms, kinds[kinds.index(kind)])(**arguments)


def _same_link(link: Any, probed: Any) -> Any:
    if link is None:
        raise _missing("link", "a function of your own")
    if not np.allclose(as_link(link)(_PROBES), probed, rtol=1e-9, atol=1e-12):
        raise InputError("link is not the function that this campaign was made with")
    return link


def _missing(role: str, what: str) -> InputError:
    return InputError(f"this campaign's {role} is {what}. Open it from Python, with {role}=")
