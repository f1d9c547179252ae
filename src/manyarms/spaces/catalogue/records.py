"""Lists in which each action is an id, a record of features, or an id with changed columns."""

from collections import defaultdict
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from manyarms import limits
from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Ints, Rows
from manyarms.spaces.catalogue.source import is_matrix, is_table
from manyarms.spaces.catalogue.spellings import rows_named
from manyarms.spaces.catalogue.store import Store
from manyarms.tables.table import listing


def has_records(actions: Any) -> bool:
    """Whether it is a list with any dict in it."""
    return isinstance(actions, list | tuple) and dict in {*map(type, actions)}


def has_features(actions: Any) -> bool:
    """Whether any action comes with features, and not by its name alone."""
    return is_table(actions) or is_matrix(actions) or has_records(actions)


def _listed_rows(store: Store, name: str, actions: list[Any]) -> Ints:
    """The row of each id, which must exist, and that of each record or -1."""
    id_name = store.features.id_name
    bare = [at for at, action in enumerate(actions) if type(action) is not dict or not action]
    ids = [action.get(id_name) if type(action) is dict else None for action in actions]
    index = np.array(store.names.find_all(ids), np.int64)
    if bare:
        index[bare] = rows_named(store, name, [actions[at] for at in bare])
    return index


def _feature_columns(store: Store) -> set[str]:
    """The table's own columns that the features come from."""
    features = store.features
    lists = (column.rpartition("[")[0] for column in features.number_names)
    names = *features.number_names, *features.category_names, *features.kinds.libraries, *lists
    return {*names} & {*features.frame.columns}


def without_unknown(store: Store, actions: list[Any]) -> tuple[list[Any], list[Any]]:
    """As `Catalogue.without_unknown`."""
    ids, id_name, removed = actions, store.features.id_name, store.removed.rows
    if records := has_records(actions):
        ids = [it.get(id_name) if type(it) is dict else it for it in actions]
    rows = store.names.find_all(ids)
    if -1 not in rows and removed.isdisjoint(rows):
        return actions, []
    kept, skipped, used = [], [], _feature_columns(store) if records else set()
    for action, id, row in zip(actions, ids, rows, strict=True):
        if row < 0 and type(action) is not dict:
            with suppress(UnknownError):  # a molecule or variant in another spelling
                row = int(rows_named(store, "among", [id])[0])
        describes = type(action) is dict and (id is None or used <= action.keys())
        if row not in removed and (row >= 0 or describes):
            kept.append(action)
        else:
            skipped.append(id)
    return kept, skipped


def completed(store: Store, name: str, actions: list[Any]) -> list[dict[str, Any]]:
    """As `Catalogue.whole_records`."""
    features, records = store.features, [it if type(it) is dict else {} for it in actions]
    used, index = _feature_columns(store), _listed_rows(store, name, actions)
    expanded = {*features.number_names, *features.category_names}
    partial = [
        at
        for at in np.flatnonzero(index >= 0)
        if not records[at] or not (used <= records[at].keys() or expanded <= records[at].keys())
    ]
    for at in np.flatnonzero(index < 0) if partial else ():
        if (lacking := used - records[at].keys()) and not expanded <= records[at].keys():
            raise InputError(
                f"{name}[{at}] is not in the catalogue, so it needs {listing(sorted(lacking))} too"
            )
    listed = store.table(index[partial]).to_dicts() if partial else []
    for at, row in zip(partial, listed, strict=True):
        # A misspelt column would otherwise be passed over, and the old value used.
        if unknown := [key for key in records[at] if key not in row]:
            raise InputError(f"{name}[{at}] has {unknown[0]!r}, which is not one of {listing(row)}")
        records[at] = row | records[at]
    return records


def as_table(store: Store, name: str, actions: list[Any]) -> tuple[list[Any], Ints]:
    """`completed`, with no ids if any repeats or is absent, as no table's may; and their rows."""
    records, id_name = completed(store, name, actions), store.features.id_name
    ids = [str(record[id_name]) for record in records if id_name in record]
    if len({*ids}) < len(records) and id_name not in _feature_columns(store):
        records = [{key: it[key] for key in it if key != id_name} for it in records]
    return records, _listed_rows(store, name, actions)


def plain_rows(store: Store, name: str, actions: list[Any]) -> Rows | None:
    """The features, if every value is a sound number or a known level under its column's name.

    Reading them as a table gives the same, and takes milliseconds.
    """
    features = store.features
    numbers = {column: at for at, column in enumerate(features.number_names)}
    categories = {column: at for at, column in enumerate(features.category_names)}
    used, columns = numbers.keys() | categories.keys(), {*features.frame.columns}
    if store.shards is not None or not used <= columns or features.kinds.proteins:
        return None
    index, alike = _listed_rows(store, name, actions), defaultdict[Any, list[int]](list)
    for at, action in enumerate(actions):
        if type(action) is dict:
            alike[tuple(action)].append(at)
    rows = Rows(store.numbers[index], store.codes[index], index)
    for keys, places in alike.items():
        group, unlisted = [actions[at] for at in places], index[places] < 0
        if not columns.issuperset(keys) or (unlisted.any() and not used.issubset(keys)):
            return None
        # An id of another type, such as "7" for 7, may yet be a listed one.
        ids = [action.get(features.id_name, "") for action in group]
        if unlisted.any() and features.id_name in keys:  # noqa: SIM102
            if {*map(type, ids)} != {type(store.names.action(0))}:
                return None
        if given := [key for key in keys if key in numbers]:
            if (values := _sound_numbers([*map(itemgetter(*given), group)], len(given))) is None:
                return None
            rows.numbers[np.ix_(places, [numbers[key] for key in given])] = values
        for key in categories.keys() & keys:
            levels = features.levels[categories[key]]
            try:
                rows.codes[places, categories[key]] = [levels.index(it[key]) for it in group]
            except ValueError:
                return None
    return rows


def _sound_numbers(cells: list[Any], width: int) -> Any:
    with suppress(ValueError):
        values = np.array(cells).reshape(len(cells), width)
        if values.dtype.kind in "fiu" and np.abs(values).max() <= limits.MAGNITUDE:
            return values
    return None
