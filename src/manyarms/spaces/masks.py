"""Masks and columns, whose pandas index may not be in the order of the rows."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.protocols import Bools


def pandas_index(data: Any) -> Any:
    """The index of a pandas frame or series, or None."""
    index = getattr(data, "index", None)
    return index if hasattr(index, "get_indexer") else None


def check_aligned(**columns: Any) -> None:
    """Refuse pandas columns that pair up one way by position and another way by index."""
    indexes = {name: pandas_index(column) for name, column in columns.items()}
    indexed = [(name, index) for name, index in indexes.items() if index is not None]
    for (first, labels), (second, index) in combinations(indexed, 2):
        if len(index) == len(labels) and not index.equals(labels) and index.isin(labels).all():
            raise InputError(
                f"{first} and {second} have the same pandas index in different orders. Pair them "
                f"by index with {second}.loc[{first}.index], or by position with .to_numpy()"
            )


def as_mask(
    among: Any, size: int, labels: Callable[[Any], Any] = lambda index: None
) -> Bools | None:
    """`among` in the order of the rows, or None if it is not a mask. Missing counts as false.

    Given the mask's index, `labels` gives the one that the rows have, if that is known.
    """
    index = pandas_index(among)
    if isinstance(among, pl.Series) and among.dtype == pl.Boolean:
        among = among.fill_null(False)
    elif index is not None and getattr(getattr(among, "dtype", None), "kind", "") == "b":
        among = among.to_numpy(bool, na_value=False)
    if isinstance(among, list | tuple):
        is_mask = len(among) > 0 and isinstance(among[0], bool | np.bool_)
    else:
        is_mask = hasattr(among, "__array__") and np.asarray(among).dtype == np.bool_
    if not is_mask:
        return None
    mask: Bools = np.require(among, requirements=["C", "W"])
    if mask.shape != (size,) or mask.dtype != np.bool_:
        raise InputError(
            f"among as a mask needs True or False for each of the {size:,} rows, removed ones "
            f"included, not {mask.dtype} of shape {mask.shape}"
        )
    return mask if index is None else mask[_order(index, labels(index))]


def _order(index: Any, labels: Any) -> Any:
    """Where each row is in a mask with this index."""
    if labels is not None and len(labels) != len(index):
        labels = None
    if labels is not None and index.equals(labels):
        return slice(None)
    places = index.get_indexer(labels) if labels is not None and index.is_unique else None
    aligns = places is not None and np.array_equal(np.sort(places), np.arange(len(index)))
    # An index of 0, 1, 2… may only mean that the mask was made from an array.
    counts = index.name is None and np.array_equal(index, np.arange(len(index)))
    if aligns and not counts:
        return places
    in_order = labels is None and index.dtype.kind in "iu" and index.is_monotonic_increasing
    if not aligns and (counts or in_order):
        return slice(None)
    raise InputError(
        "among is a pandas mask whose index is not in the order of the rows, so it has two "
        "readings. Put it in their order and give mask.to_numpy(), or list the actions"
    )
