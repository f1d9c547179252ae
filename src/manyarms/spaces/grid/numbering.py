"""Row numbers for a grid's combinations, each of which is a row of digits: a level per factor."""

import hashlib
import math
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np

from manyarms.errors import UnknownError
from manyarms.protocols import Bools, Codes, Ints

ROW_NUMBERS = 2**62
_RECENT_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class Listing:
    """Distinct combinations in the order of their row numbers."""

    index: Ints
    digits: Codes


class Numbering:
    """Rows are numbered as `itertools.product` would list them: the last factor turns fastest."""

    lasting = True
    """Whether a row number alone gives its combination."""

    def __init__(self, counts: Ints) -> None:
        self.counts, self.size = counts, min(math.prod(counts.tolist()), ROW_NUMBERS)
        self.strides = self._strides()

    def _strides(self) -> Ints:
        return self.size // np.cumprod(self.counts)

    def index(self, digits: Codes, factors: Any = slice(None)) -> Ints:
        """The row numbers; or, given the digits of some `factors`, what those add to them."""
        return self.of_sums(digits @ self.strides[factors])

    def of_sums(self, sums: Ints) -> Ints:
        """The row numbers, from the sums of what every factor adds to them."""
        return np.asarray(sums & ROW_NUMBERS - 1)

    def digits(self, index: Ints) -> Codes:
        """rows × factors."""
        digits = np.empty((len(self.counts), len(index)), np.int32)
        for factor in reversed(range(len(digits))):
            turns = index // self.counts[factor]
            digits[factor] = index - turns * self.counts[factor]  # NumPy vectorises // but not %
            index = turns
        return digits.T

    def knows(self, index: Ints) -> Bools:
        """Which of these numbers `digits` can take."""
        return (index >= 0) & (index < self.size)

    def listing(self, digits: Codes) -> Listing:
        """Its row numbers are known for as long as it is held."""
        index, first = np.unique(self.index(digits), return_index=True)
        return Listing(index, digits[first])

    def found(self, digits: Codes) -> Ints:
        """The row numbers of what a search found, which are known at least until a `keep`."""
        return self.index(digits)

    def keep(self, digits: Codes) -> Ints:
        """Row numbers that are known from now on."""
        return self.index(digits)


class HashedNumbering(Numbering):
    """For more combinations than there are row numbers: a hash, undone by looking it up.

    Two of a million actions share a number with a chance of about 1e-7.
    """

    lasting = False

    def __init__(self, counts: Ints) -> None:
        super().__init__(counts)
        self._lock = threading.Lock()
        self._kept: dict[int, bytes] = {}
        self._held: WeakSet[Listing] = WeakSet()
        self._recent: deque[Listing] = deque()
        self._recent_rows = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return HashedNumbering, (self.counts,)

    def _strides(self) -> Ints:
        noise = hashlib.shake_128(b"manyarms grid").digest(8 * len(self.counts))
        return np.asarray(np.frombuffer(noise, "<i8") | 1)

    def _look_up(self, index: Ints) -> Codes:
        """Digits of -1 for a number that is not known."""
        blank = b"\xff" * 4 * len(self.counts)
        kept = bytearray().join([self._kept.get(row, blank) for row in index.tolist()])
        digits = np.frombuffer(kept, np.int32).reshape(len(index), len(self.counts))
        missing = np.flatnonzero(digits[:, 0] < 0)
        with self._lock:
            for listings in (self._held, self._recent):
                for listing in listings:
                    if not len(missing):
                        return digits
                    if len(listing.index):
                        at = listing.index.searchsorted(index[missing]) % len(listing.index)
                        hit = listing.index[at] == index[missing]
                        digits[missing[hit]], missing = listing.digits[at[hit]], missing[~hit]
        return digits

    def digits(self, index: Ints) -> Codes:
        digits = self._look_up(index)
        for row in index[digits[:, 0] < 0][:1]:
            raise UnknownError(
                f"this grid has too many combinations to number, and has not met row {row}; "
                "give the action as a dict"
            )
        return digits

    def knows(self, index: Ints) -> Bools:
        return self._look_up(index)[:, 0] >= 0

    def listing(self, digits: Codes) -> Listing:
        listing = super().listing(digits)
        with self._lock:
            self._held.add(listing)
        return listing

    def found(self, digits: Codes) -> Ints:
        listing = super().listing(digits)
        with self._lock:
            self._recent.appendleft(listing)
            self._recent_rows += len(listing.index)
        return self.index(digits)

    def keep(self, digits: Codes) -> Ints:
        index = self.index(digits)
        self._kept.update(zip(index.tolist(), map(bytes, digits.astype(np.int32)), strict=True))
        # Actions are kept when a choice is over, so no batch loses rows while it is being made.
        with self._lock:
            while self._recent_rows > _RECENT_ROWS:
                self._recent_rows -= len(self._recent.pop().index)
        return index


def numbering(counts: Ints) -> Numbering:
    """For factors with so many levels."""
    fits = math.prod(counts.tolist()) <= ROW_NUMBERS
    return Numbering(counts) if fits else HashedNumbering(counts)
