"""A hash map that numbers 64-bit keys 0, 1, 2... in the order in which they are inserted.

It is one array of 3 × (a power of two + 1) integers. Its rows hold each bucket's first slot, each
slot's next in the same bucket, and each slot's key. The last column holds the number of keys.
"""

import numpy as np

from manyarms.kernels.compiler import inner, kernel, lean_kernel
from manyarms.protocols import Ints

_FIRST, _NEXT, KEYS = 0, 1, 2


def new_index(keys: Ints, room: int) -> Ints:
    """An index of distinct `keys`, with space for `room` in all."""
    index = np.full((3, (1 << max(int(room) - 1, 1).bit_length()) + 1), -1)
    index[0, -1] = 0
    insert_all(index, np.array(keys, np.int64))
    return index


def key_count(index: Ints) -> int:
    return int(index[0, -1])


@inner
def _bucket(index: Ints, key: int) -> int:
    # Neighbouring keys share a cache line, which makes a scan of row numbers quick.
    mixed = np.uint64(key) + (np.uint64(key >> 10) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))
    return int(mixed & np.uint64(index.shape[1] - 2))


@inner
def find(index: Ints, key: int) -> int:
    """A key's slot, or -1."""
    slot = index[_FIRST, _bucket(index, key)]
    while slot >= 0 and index[KEYS, slot] != key:
        slot = index[_NEXT, slot]
    return int(slot)


@inner
def insert(index: Ints, key: int) -> int:
    """Give a new key the next slot. There must be space."""
    slot, bucket = index[0, -1], _bucket(index, key)
    index[_NEXT, slot], index[KEYS, slot] = index[_FIRST, bucket], key
    index[_FIRST, bucket], index[0, -1] = slot, slot + 1
    return int(slot)


@inner
def combine(key: int, other: int) -> int:
    """A negative key for an ordered pair of keys."""
    bits = (np.uint64(key) ^ (np.uint64(key) >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits + np.uint64(other)) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) | np.uint64(1 << 63)))


@lean_kernel
def insert_all(index: Ints, keys: Ints) -> None:
    for key in keys:
        insert(index, key)


@kernel
def slots_of(index: Ints, keys: Ints) -> Ints:
    """`find` on each key."""
    slots = np.empty(len(keys), np.int64)
    for place, key in enumerate(keys):
        slots[place] = find(index, key)
    return slots
