"""A campaign's space, model, rule and options as plain data, and back.

The tables below fix the keys of the file, each with its name in Python. A key that a file lacks
takes its default, so a new option needs one new key here and nothing else.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from manyarms.addresses import Place
from manyarms.bandit.events import context_shape
from manyarms.bandit.log import REWARD
from manyarms.bandit.loop import Bandit
from manyarms.campaign import catalogues, conditions
from manyarms.errors import InputError
from manyarms.models.links import Link, as_link
from manyarms.packing import UnpackableError, pack
from manyarms.protocols import Model, Space
from manyarms.protocols.format1 import Format1Condition
from manyarms.rules import Rule
from manyarms.rules.identity import rule_for
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import factors
from manyarms.storage import FormatError, Store

Keys = dict[str, str]


def _keys(stored: str, **renamed: str) -> Keys:
    """Python's name for each stored key. It is the same, unless given as `key="new_name"`."""
    return {key: key for key in stored.split()} | renamed


_BANDIT = _keys("seed refresh once minimize horizon half_life bounds goals limits outcomes")
_CAMPAIGN = _keys("window default_reward propensity_draws slates")
_COLUMNS = _keys(" ".join(catalogues.KEYS))
# A file can name no other class. Each is imported from its module only when a file needs it.
_CLASSES = {
    "Ball": ("spaces.ball", _keys("dim radius")),
    "Box": ("spaces.box", _keys("low high")),
    "Grid": ("spaces.grid", _keys("factors where")),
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
    "InformationDirected": ("rules", _keys("draws")),
    "Satisficing": ("rules", _keys("tolerance draws")),
    "TopTwo": ("rules", _keys("draws")),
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
    default_reward: float | dict[str, float | None] = 0.0
    """With several outcomes it is by outcome, and None leaves one missing."""
    propensity_draws: int = 100
    slates: bool = False
    """Whether a saved bandit filled slates. Results that came without slots do not show it."""

    @classmethod
    def of(cls, bandit: Bandit, **own: Any) -> "Settings":
        space = bandit.space
        start = space.unaltered() if type(space) is Catalogue else space
        options = {name: getattr(bandit, name) for name in _BANDIT.values()}
        options["minimize"] &= not bandit.goals  # a goal says it
        return cls(
            start, bandit.model, bandit.rule, options, slates=context_shape(bandit).slates, **own
        )

    @cached_property
    def outcomes(self) -> tuple[str, ...]:
        return tuple(self.options["outcomes"] or (REWARD,))

    def stored_name(self, outcome: str) -> str | None:
        """The store calls the first outcome None."""
        return None if outcome == self.outcomes[0] else outcome

    @cached_property
    def defaults(self) -> dict[str | None, float | None]:
        """What each outcome gets when a window closes, by its stored name."""
        given = self.default_reward
        each = given if isinstance(given, dict) else dict.fromkeys(self.outcomes, given)
        return {self.stored_name(name): each[name] for name in self.outcomes}

    @property
    def ordered(self) -> bool:
        """Whether pooled history must keep the order of its results and their batches."""
        return bool(self.options["once"] or self.options["half_life"])

    @cached_property
    def has_code(self) -> bool:
        """Whether a space, model, rule or link of the user's own is needed to open it."""
        parts: list[Any] = [
            self.model,
            self.rule,
            *[self.space] * (type(self.space) is not Catalogue),
        ]
        return any(
            "arguments" not in recipe or any(it[0] == "link" for it in recipe["arguments"].values())
            for recipe in map(_recipe, parts)
        )

    def start(self) -> Bandit:
        """A bandit with no history."""
        return Bandit(self.space, self.model, rule=self.rule, **self.options)

    def plain(self, path: Place) -> dict[str, Any]:
        """For a file at this path."""
        space = self.space
        return {
            "space": catalogues.to_plain(space, path)
            if type(space) is Catalogue
            else _recipe(space),
            "model": _recipe(self.model),
            "rule": _recipe(self.rule),
            "shape": _shape(space),
            **{key: self.options[name] for key, name in _BANDIT.items()},
            **{key: getattr(self, name) for key, name in _CAMPAIGN.items()},
        }

    @classmethod
    def read(cls, store: Store, own: dict[str, Any]) -> "Settings":
        """A file's settings. `own` has any `space`, `model`, `rule` or `link` of the caller's."""
        with store.reading(), store.decoding():
            plain = store.settings()
        with store.decoding():  # making a catalogue is slow, and writers need not wait for it
            try:
                return cls._from_plain(store, plain, own)
            except _NewerError as error:
                raise FormatError(
                    f"{store.path} uses {error}, which this release lacks. Upgrade manyarms"
                ) from None

    @classmethod
    def _from_plain(cls, store: Store, plain: dict[str, Any], own: dict[str, Any]) -> "Settings":
        own = dict.fromkeys(("space", "model", "rule", "link")) | own
        given = _keywords(plain, _keys("space model rule shape") | _BANDIT | _CAMPAIGN)
        recipe = plain["space"]
        space: Space
        if recipe["kind"] == "Catalogue":
            space = catalogues.listed(_keywords(recipe["columns"], _COLUMNS), recipe["ids"])
        elif recipe["kind"] == "Library":
            space = catalogues.on_disk(recipe, store, own.get("space"))
        else:
            space = _made("space", recipe, own)
        model = _made("model", plain["model"], own)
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


def _recipe(part: Space | Model | Rule) -> dict[str, Any]:
    """A class's name and arguments, or a mark that the user must pass this part again."""
    kind = type(part).__name__
    if kind in _CLASSES and type(part) is _class(kind):
        try:
            keys = _CLASSES[kind][1]
            arguments = {key: _argument(key, _held(part, name)) for key, name in keys.items()}
            pack(arguments)
            return {"kind": kind, "arguments": arguments}
        except UnpackableError:
            pass
    return {"kind": "own", "name": kind}


def _held(part: Any, argument: str) -> Any:
    """A grid's `factors` are only its levels' names. Its `sources` are what it was given."""
    return getattr(part, "sources" if argument == "factors" else argument)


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
    if kind not in _CLASSES:
        raise _NewerError(f"the {role} {kind!r}")
    arguments = _keywords(recipe["arguments"], _CLASSES[kind][1])
    values = {name: _value(stored, own) for name, stored in arguments.items()}
    if kind == "Grid":
        values["factors"] = factors.from_plain(values["factors"])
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
