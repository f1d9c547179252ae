"""Which of a backtest's columns are hidden from the policy, to be measured."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit.known import Known
from manyarms.bandit.outcomes import columns_of, is_named
from manyarms.checks import finite_array
from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Floats, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.tables.conditions.aims import Aims, texts_of
from manyarms.tables.conditions.naming import meant
from manyarms.tables.table import listing


def named_columns(known: Any, columns: list[str]) -> list[str]:
    """The argument `known`, spelt as the columns are."""
    found = [meant(name, columns) for name in texts_of("known", known)]
    if None in found:
        name = texts_of("known", known)[found.index(None)]
        raise UnknownError(f"known: {name!r} is not one of the columns {listing(columns, 30)}")
    return [name for name in found if name]


def hide(
    space: Space, rewards: Any, goals: Any, limits: Any, known: Any, outcomes: Any
) -> tuple[Space, dict[str, Floats]]:
    """The space as the policy sees it, and each outcome's value in every row.

    The outcomes are those listed, or else every name in the goals and limits that is not `known`.
    """
    own, size = Known(space), space.schema.size
    given = {str(name): it for name, it in columns_of(rewards).items()} if is_named(rewards) else {}
    columns = [*given, *(name for name in own.names if not meant(name, [*given]))]
    names = Aims.read(goals, limits, columns).names
    shown = named_columns(known, columns)
    hidden = [meant(name, columns) or name for name in texts_of("outcomes", outcomes)]
    hidden = hidden or [name for name in names if name not in shown]
    if not hidden:
        raise InputError(f"known has all of {listing(names)}, so there is nothing to learn")
    if rewards is not None and not is_named(rewards):
        if len(absent := [name for name in hidden if name not in columns] or hidden) > 1:
            raise InputError(f"rewards must be by outcome, as a frame of {listing(absent)}")
        given = {absent[0]: rewards}
    tables: dict[str, Floats] = {}
    for name in hidden:
        if name not in given and name not in own.names:
            raise UnknownError(f"{name!r} is not one of the columns {listing(columns, 30)}")
        if name not in given and not _is_measurable(own, name):
            raise InputError(f"{name!r} cannot be hidden and measured; name it in known")
        column = given[name] if name in given else own.whole([name]).to_series().to_numpy()
        tables[name] = finite_array(name, column, (size,))
    features = [
        it for it in (meant(name, own.names) for name in hidden) if it and own.is_feature(it)
    ]
    added = [name for name in names if name not in hidden and not meant(name, own.names)]
    added = [name for name in added if name in given]
    if features or added:
        space = _rebuilt(space, features, [pl.Series(name, given[name]) for name in added])
    return space, tables


def _is_measurable(own: Known, name: str) -> bool:
    numeric = name in own.space.schema.number_names or not own.is_feature(name)
    return isinstance(own.space, Catalogue) and numeric and own.whole([name]).dtypes != [pl.String]


def _rebuilt(space: Space, dropped: list[str], added: list[pl.Series]) -> Catalogue:
    if (
        not isinstance(space, Catalogue)
        or space.altered
        or not {*dropped} <= {*space.schema.number_names}
    ):
        changed = listing([*dropped, *(column.name for column in added)])
        raise InputError(
            f"make a Catalogue whose columns have {changed}, but whose features do not"
        )
    if (library := space.library) is not None:
        if added:
            raise InputError(f"{library.name} has no column {added[0].name!r}; index it with one")
        choice: Any = library.choice
        return Catalogue(library.using(**choice | {"ignore": [*choice["ignore"], *dropped]}))
    for column in added:
        if len(column) != len(space):
            raise InputError(f"{column.name} has {len(column):,} values, for {len(space):,} rows")
    features = space.features
    kept = [at for at, name in enumerate(features.number_names) if name not in dropped]
    return Catalogue(
        replace(
            features,
            number_names=tuple(features.number_names[at] for at in kept),
            numbers=np.ascontiguousarray(features.numbers[:, kept]),
            frame=space.table().drop(dropped).with_columns(added),
        )
    )
