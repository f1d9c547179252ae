"""Keys for actions, and for the features of an action that a context can interact with."""

import numpy as np

from manyarms.features.columns import Columns
from manyarms.kernels.adaptive.contexts import CONSTANT, ITEM, KIND_SHIFT, LEVEL, NUMBER
from manyarms.kernels.adaptive.pool import hash_rows
from manyarms.protocols import Floats, Ints, Rows


def keys_of(rows: Rows) -> Ints:
    """Each row's number, or a negative hash of its features if it has none."""
    keys = np.array(rows.index, np.int64)
    if len(keys) and keys[keys.argmin()] < 0:
        numbers = rows.numbers
        if rows.sparse is not None:  # one projection tells such rows apart
            numbers = np.c_[
                numbers, rows.sparse @ np.sin(np.arange(1.0, 1 + rows.sparse.shape[1]) ** 2)
            ]
        bits = np.ascontiguousarray(numbers + 0.0, np.float64).view(np.int64)
        hash_rows(bits, np.array(rows.codes, np.int32, order="C"), keys)
    return keys


def item_keys(rows: Rows) -> Ints:
    """The key of the feature that each row has alone; negative if the row has no number."""
    # A large grid's row numbers reach into the bits that hold the kind.
    return np.where(rows.index < 0, -1, rows.index % (1 << KIND_SHIFT)) | ITEM << KIND_SHIFT


def action_features(columns: Columns, rows: Rows) -> tuple[Ints, Floats]:
    """Keys and values, rows × features: a constant, the row's numbers, its levels and itself."""
    dim, codes = len(columns.scale), rows.codes
    keys = np.empty((len(rows), 2 + dim + codes.shape[1]), np.int64)
    values = np.ones(keys.shape)
    keys[:, 0], keys[:, -1] = CONSTANT, item_keys(rows)
    if dim:
        keys[:, 1 : 1 + dim] = (NUMBER << KIND_SHIFT) + np.arange(dim)
        values[:, : 1 + dim] = columns.scale.polynomial(rows.numbers)
    if codes.size:
        keys[:, 1 + dim : -1] = codes | (LEVEL << KIND_SHIFT) + (np.arange(codes.shape[1]) << 32)
    return keys, values


def shared_keys(columns: Columns) -> Ints:
    """Those of every feature but the actions themselves, in the order of `Shared.shift`."""
    levels = [
        (LEVEL << KIND_SHIFT) + (n << 32) + np.arange(count)
        for n, count in enumerate(columns.category_levels)
    ]
    numbers = (NUMBER << KIND_SHIFT) + np.arange(len(columns.scale))
    return np.concatenate([[CONSTANT], numbers, *levels])
