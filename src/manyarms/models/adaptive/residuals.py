"""What a catalogue's rows do that their columns cannot explain, and how far to explore it."""

from typing import NamedTuple

import numpy as np

from manyarms.protocols import Floats, Ints
from manyarms.scores.rough import Residuals

_ROUNDS_A_ROW, _MOST_ROOM = 20, 25.0
_TEMPER, _TEMPER_GROWTH, _MOST_TEMPER = 0.5, 0.13, 0.9
_MOST_UNTRIED = 1.5
"""Over 1, since one try of a row costs little once there are many rounds for each."""


def room(rounds_a_row: float) -> float:
    """The variance to add to the rows' residuals, as a share of that of their mean rewards.

    No test can tell that a row which is never tried is good. So as rounds outnumber rows the
    residuals get room, until the rows are as good as unrelated.
    """
    return min((rounds_a_row / _ROUNDS_A_ROW) ** 2, _MOST_ROOM)


class Tried(NamedTuple):
    """The rows with results, in rising order; their mean targets, and the noise in those."""

    rows: Ints
    targets: Floats
    noises: Floats

    def residuals(self, variance: float, tried: float = 1.0, untried: float = 1.0) -> Residuals:
        """Given their prior `variance`. The others are shares of the spread to keep."""
        shares = variance / (variance + self.noises)
        return Residuals(
            np.append(self.rows, -1),
            np.append(shares, 0.0),
            np.append(self.targets, 0.0),
            np.append(tried * np.sqrt(shares * self.noises), untried * variance**0.5),
        )

    def explored(self, variance: float, spread: float, rounds_a_row: float) -> Residuals:
        """The residuals to choose by. `spread` is the variance of the catalogue's mean rewards.

        They only break ties while rows outnumber rounds.
        """
        variance += spread * room(rounds_a_row)
        temper = min(_TEMPER * max(rounds_a_row, 1) ** _TEMPER_GROWTH, _MOST_TEMPER)
        untried = min(_TEMPER * max(rounds_a_row, 1e-6) ** 0.5, _MOST_UNTRIED)
        return self.residuals(variance, temper, untried)
