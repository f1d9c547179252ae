"""A campaign's space, model, rule and options as plain data, and back.

The tables below fix the keys of the file, each with its name in Python. A key that a file lacks
takes its default, so a new option needs one new key here and nothing else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.events import context_shape
from manyarms.bandit.loop import Bandit
from manyarms.campaign import conditions
from manyarms.errors import InputError
from manyarms.models.links import Link, as_link
from manyarms.packing import UnpackableError, pack
from manyarms.protocols import Model, Space, SparseBlock
from manyarms.protocols.format1 import Format1Condition
from manyarms.rules import Rule
from manyarms.rules.identity import rule_for
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.source import as_series
from manyarms.spaces.grid import factors
from manyarms.storage import FormatError, Store
from manyarms.tables import Features

Keys = dict[str, str]


def _keys(stored: str, **renamed: str) -> Keys:
    """Python's name for each stored key. It is the same, unless given as `key="new_name"`."""
    return {key: key for key in stored.split()} | renamed


_BANDIT = _keys("seed refresh once minimize horizon half_life bounds")
_CAMPAIGN = _keys("window default_reward propensity_draws slates")
_FEATURES = _keys("number_names numbers category_names levels codes id_name frame")
_SPARSE = _keys("sparse sparse_blocks")
# A file can name no other class. Each is imported from its module only when a file needs it.
_CLASSES = {
    "Ball": ("spaces.ball", _keys("dim radius")),
    "Box": ("spaces.box", _keys("low high")),
    "Grid": ("spaces.grid", _keys("where", factors="sources")),
    "Variants": ("spaces.variants", _keys("parent sites most")),
    "Polytope": ("spaces.polytope", _keys("A b")),
    "Adaptive": ("models.adaptive", _keys("binary")),
    "Linear": ("models.linear", _keys("prior_sd noise_sd prior_mean prior_cov")),
    "Logistic": ("models.generalized", _keys("prior_sd slope prior_mean prior_cov")),
    "Generalized": ("models.generalized", _keys("link prior_sd noise_sd prior_mean prior_cov")),
    "Finite": (
        "models.finite",
        _keys("means prior noise_sd probs rewards thetas link slope actions"),
    ),
    "Auto": ("rules", _keys("")),
    "Greedy": ("rules", _keys("")),
    "Thompson": ("rules", _keys("scale")),
    "UpperBound": ("rules", _keys("width")),
}
# A link of the user's own is recognised by its values at these points.
_PROBES = np.linspace(-3, 3, 13)


@dataclass(frozen=True)
class Settings:
    """All that is fixed when a campaign is made."""

    space: Space
    """As it was at the start, before any action was added, edited or removed."""
    model: Model
    rule: Rule
    options: dict[str, Any]
    """The other keywords of `Bandit`."""
    window: float | None = None
    default_reward: float = 0.0
    propensity_draws: int = 100
    slates: bool = False
    """Whether a saved bandit filled slates. Results that came without slots do not show it."""

    @classmethod
    def of(cls, bandit: Bandit, **own: Any) -> "Settings":
        space = bandit.space
        start = Catalogue(space.features) if type(space) is Catalogue else space
        options = {name: getattr(bandit, name) for name in _BANDIT.values()}
        return cls(
            start, bandit.model, bandit.rule, options, slates=context_shape(bandit).slates, **own
        )

    def start(self) -> Bandit:
        """A bandit with no history."""
        return Bandit(self.space, self.model, rule=self.rule, **self.options)

    def plain(self) -> dict[str, Any]:
        space = self.space
        return {
            "space": _columns(space) if type(space) is Catalogue else _recipe(space),
            "model": _recipe(self.model),
            "rule": _recipe(self.rule),
            "shape": _shape(space),
            **{key: self.options[name] for key, name in _BANDIT.items()},
            **{key: getattr(self, name) for key, name in _CAMPAIGN.items()},
        }

    @classmethod
    def read(cls, store: Store, own: dict[str, Any]) -> "Settings":
        """A file's settings. `own` has any `space`, `model`, `rule` or `link` of the caller's."""
        with store.transaction(write=False), store.decoding():
            try:
                return cls._from_plain(store.settings(), own)
            except _NewerError as error:
                raise FormatError(
                    f"{store.path} uses {error}, which this release lacks. Upgrade manyarms"
                ) from None

    @classmethod
    def _from_plain(cls, plain: dict[str, Any], own: dict[str, Any]) -> "Settings":
        given = _keywords(plain, _keys("space model rule shape") | _BANDIT | _CAMPAIGN)
        space, model = _made("space", plain["space"], own), _made("model", plain["model"], own)
        if plain["space"]["kind"] == "own" and _shape(space) != plain["shape"]:
            raise InputError("space has other columns or another size than this campaign's")
        rule = rule_for(model, _made("rule", plain["rule"], own) if "rule" in plain else None)
        if own.get("rule") not in (None, rule):
            raise InputError(f"this campaign's rule is {rule!r}, which is fixed. Leave rule= out")
        defaults = Bandit.__init__.__kwdefaults__ or {}
        options = {name: given.get(name, defaults[name]) for name in _BANDIT.values()}
        rest = {name: given[name] for name in _CAMPAIGN.values() if name in given}
        return cls(space, model, rule, options, **rest)


class _NewerError(Exception):
    """A key or class from a later release. Ignoring it would change the campaign."""


def _keywords(stored: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    for key in stored.keys() - keys.keys():
        raise _NewerError(f"the setting {key!r}")
    return {keys[key]: value for key, value in stored.items()}


def _class(kind: str) -> Any:
    return getattr(import_module(f"manyarms.{_CLASSES[kind][0]}"), kind)


def _shape(space: Space) -> list[Any]:
    schema = space.schema
    return [schema.size, schema.dim, list(schema.levels)]


def _columns(catalogue: Catalogue) -> dict[str, Any]:
    features, ids = catalogue.features, catalogue.features.ids
    held = ids if ids is None else ids.to_list() if ids.dtype == pl.Object else ids.to_frame()
    columns = {key: getattr(features, name) for key, name in _FEATURES.items()}
    if features.sparse is not None:
        columns |= {key: getattr(features, name) for key, name in _SPARSE.items()}
    columns["frame"] = features.frame.drop(pl.selectors.object())
    return {"kind": "Catalogue", "columns": columns, "ids": held}


def _recipe(part: Space | Model | Rule) -> dict[str, Any]:
    """A class's name and arguments, or a mark that the user must pass this part again."""
    kind = type(part).__name__
    if kind in _CLASSES and type(part) is _class(kind):
        try:
            keys = _CLASSES[kind][1]
            arguments = {key: _argument(key, getattr(part, name)) for key, name in keys.items()}
            pack(arguments)
            return {"kind": kind, "arguments": arguments}
        except UnpackableError:
            pass
    return {"kind": "own", "name": kind}


def _argument(key: str, value: Any) -> list[Any]:
    """The form in which a value is stored, and its plain data."""
    if key == "factors":
        return ["value", factors.to_plain(value)]
    if isinstance(value, pl.Expr):
        return ["condition", conditions.to_plain(value)]
    if isinstance(value, Format1Condition):
        return ["format 1 condition", value]
    if isinstance(value, Link) and value.name != "custom":
        return ["value", value.name]
    if key == "link" and callable(value):
        return ["link", as_link(value)(_PROBES)]
    return ["value", value]


def _made(role: str, recipe: dict[str, Any], own: dict[str, Any]) -> Any:
    """The space, model or rule that a recipe describes."""
    kind = recipe["kind"]
    if kind == "own":
        if type(own[role]).__name__ != recipe["name"]:
            raise _missing(role, f"a {recipe['name']} that a file cannot hold")
        return own[role]
    if kind == "Catalogue":
        columns, ids = _keywords(recipe["columns"], _FEATURES | _SPARSE), recipe["ids"]
        columns["sparse_blocks"] = tuple(map(SparseBlock._make, columns.get("sparse_blocks", ())))
        if ids is not None:
            ids = as_series(columns["id_name"], ids) if isinstance(ids, list) else ids.to_series()
        return Catalogue(Features(**columns, ids=ids))
    if kind not in _CLASSES:
        raise _NewerError(f"the {role} {kind!r}")
    arguments = _keywords(recipe["arguments"], _CLASSES[kind][1])
    values = {name: _value(stored, own) for name, stored in arguments.items()}
    if kind == "Grid":
        values["factors"] = factors.from_plain(values.pop("sources"))
    return _class(kind)(**values)


def _value(stored: list[Any], own: dict[str, Any]) -> Any:
    """Undo `_argument`."""
    form, plain = stored
    match form:
        case "value":
            return plain
        case "condition":
            return conditions.from_plain(plain)
        case "format 1 condition":
            return Format1Condition(plain)
        case "link":
            return _same_link(own["link"] or getattr(own["model"], "link", None), plain)
    raise _NewerError(f"a setting of the form {form!r}")


def _same_link(link: Any, probed: Any) -> Any:
    if link is None:
        raise _missing("link", "a function of your own")
    if not np.allclose(as_link(link)(_PROBES), probed, rtol=1e-9, atol=1e-12):
        raise InputError("link is not the function that this campaign was made with")
    return link


def _missing(role: str, what: str) -> InputError:
    return InputError(f"this campaign's {role} is {what}. Open it from Python, with {role}=")
