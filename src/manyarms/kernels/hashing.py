"""A 64-bit hash that is the same in every release and on every machine. Libraries store it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms.kernels.compiler import lean_kernel
from manyarms.protocols import Ints

Hashes = NDArray[np.uint64]


@lean_kernel
def _hash_spans(words: NDArray[Any], starts: Ints, hashes: Hashes) -> None:
    for span in range(len(hashes)):
        total, own = np.uint64(0), words[starts[span] : starts[span + 1]]
        # Each word is mixed with its place, and the sum runs at the speed of memory.
        for place in range(len(own)):
            mixed = np.uint64(own[place]) + np.uint64(place + 1) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            total += mixed ^ (mixed >> np.uint64(31))
        hashes[span] = total


def hash_spans(words: NDArray[np.unsignedinteger[Any]], starts: NDArray[Any]) -> Hashes:
    """A hash of the words between each of `starts` and the next. It detects accidents only."""
    words, hashes = words.view(), np.empty(len(starts) - 1, np.uint64)
    words.flags.writeable = False
    _hash_spans(words, starts.astype(np.int64), hashes)
    return hashes
