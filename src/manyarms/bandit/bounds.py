"""What a reward can be, where the user knows."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from manyarms import limits
from manyarms.errors import InputError
from manyarms.protocols import Bools, Floats
from manyarms.tables.conditions.naming import meant
from manyarms.tables.table import listing


class Bounds(NamedTuple):
    """The least and the most that a mean reward can be. An open end is infinite."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def accepted(self) -> tuple[float, float]:
        """The lowest and highest result accepted: noise may pass a bound by half the range."""
        slack = (self.high - self.low) / 2
        return max(self.low - slack, -limits.MAGNITUDE), min(self.high + slack, limits.MAGNITUDE)

    def refuses(self, rewards: Floats) -> Bools:
        """Which results lie too far outside to be noise."""
        least, most = self.accepted
        return np.logical_or(rewards < least, rewards > most)

    def check(self, name: str, rewards: Floats) -> None:
        """Raise for the first result that lies too far outside the bounds."""
        if self.high - self.low < math.inf and (wrong := self.refuses(rewards)).any():
            row = int(wrong.argmax())
            raise InputError(
                f"{name}{f'[{row}]' if len(rewards) > 1 else ''} is {rewards[row]:g}, far outside "
                f"the bounds of {self.low:g} to {self.high:g}. Correct it, or widen the bounds"
            )


def bounds_by_outcome(given: Any, outcomes: Sequence[str]) -> dict[str, Bounds]:
    """From None, a pair for the only outcome, or a dict of pairs."""
    if not isinstance(given, Mapping):
        if given is not None and len(outcomes) > 1:
            raise InputError(
                f"say which outcome has the bounds, as in {{{outcomes[0]!r}: (0, 100)}}"
            )
        return {} if given is None else {outcomes[0]: read_bounds(given)}
    read = {}
    for name, pair in given.items():
        if (outcome := meant(str(name), outcomes)) is None:
            raise InputError(f"bounds has {name!r:.60}, which is not one of {listing(outcomes)}")
        read[outcome] = read_bounds(pair)
    return read


def read_bounds(given: Any) -> Bounds:
    """A pair of numbers in rising order, where None is an open end."""
    pair = [*given] if np.iterable(given) else []
    if len(pair) == 2 and all(end is None or isinstance(end, Real) for end in pair):
        low, high = (
            open_end if end is None else float(end)
            for end, open_end in zip(pair, Bounds(), strict=True)
        )
        if low < high:
            return Bounds(low, high)
    raise InputError(
        "bounds must be a low number and a higher one, such as (0, 100), with None for an open "
        f"end, not {given!r:.60}"
    )
