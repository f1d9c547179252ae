"""Which of a catalogue's rows a search may return."""

from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError, LimitError, ManyarmsError
from manyarms.protocols import Bools, Ints, RowSet
from manyarms.spaces.catalogue.records import has_records
from manyarms.spaces.catalogue.source import is_matrix
from manyarms.spaces.catalogue.spellings import rows_named
from manyarms.spaces.catalogue.store import Store
from manyarms.spaces.masks import as_mask

# Fewer than this share of the rows are quicker to search as a list than through a mask.
_SPARSE = 1 / 128
_MASKS_KEPT = 8


def _condition(store: Store, among: pl.Expr | str) -> pl.Series:
    try:
        mask = store.meeting(among)
    except (pl.exceptions.PolarsError, ManyarmsError) as error:
        kind = LimitError if isinstance(error, LimitError) else InputError
        raise kind(f"among: {str(error).splitlines()[0]}") from None
    if mask.dtype != pl.Boolean:
        raise InputError(f"among must be a true-or-false condition, not {mask.dtype}")
    return mask


def _labels(store: Store, index: Any) -> Any:
    """What a pandas mask's index stands for: the ids, or the index of the catalogue's frame."""
    names, id_name = store.names, store.features.id_name
    by_id = index.dtype.kind not in "iu" or (id_name is not None and index.name == id_name)
    if by_id and not names.numbered and names.find(index[0]) >= 0:
        return names.actions(np.arange(len(store)))
    return store.labels


def sql_mask(store: Store, among: str) -> Bools:
    """The mask of a condition. It is cached, as a service repeats the same few."""
    if (mask := store.masks.get(among)) is None:
        mask = _condition(store, among).to_numpy(writable=True)
        store.masks = {**dict([*store.masks.items()][1 - _MASKS_KEPT :]), among: mask}
    return mask


def _read(store: Store, among: Any) -> Any:
    """A mask, or row numbers."""
    size = len(store)
    if isinstance(among, str):
        return sql_mask(store, among)
    if isinstance(among, pl.Expr):
        among = _condition(store, among)
    if (mask := as_mask(among, size, lambda index: _labels(store, index))) is not None:
        return mask
    if is_matrix(among):
        raise InputError("among must be a list of actions. Give rows of features as candidates=")
    if has_records(among):
        raise InputError("among must name listed actions here. Only a choice takes their features")
    rows = rows_named(store, "among", among)
    if len(rows) == size > 2 and {*store.names.actions(np.unique(rows)[:3])} <= {0, 1}:
        raise InputError("among has a 0 or 1 for each row; if it is a mask, make it boolean")
    return rows


def eligible(store: Store, among: Any, barred: RowSet | None) -> tuple[Ints | None, Bools | None]:
    """The eligible rows: as a sorted list if they are few, or as a mask, or neither for all."""
    size = len(store)
    masks = [rows.others(size) for rows in (store.removed, barred) if rows]
    if among is not None and (wanted := _read(store, among)).dtype == np.bool_:
        masks.append(wanted)
    elif among is not None:
        for allowed in masks:
            wanted = wanted[allowed[wanted]]
        if len(wanted) <= max(1024, size * _SPARSE):
            wanted.sort()
            repeats = np.count_nonzero(wanted[1:] == wanted[:-1])
            return np.unique(wanted) if repeats else wanted, None
        masks = [np.zeros(size, np.bool_)]
        masks[0][wanted] = True
    if not masks:
        return None, None
    mask = masks[0] if len(masks) == 1 else np.logical_and.reduce(masks)
    glimpse = mask[:: size // 256 | 1]
    if np.count_nonzero(glimpse) < len(glimpse) * _SPARSE:
        return np.flatnonzero(mask), None
    return None, mask
