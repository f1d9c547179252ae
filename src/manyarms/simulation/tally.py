"""Runs added up in the order of their numbers, in three floats of memory each."""

from array import array

import numpy as np

from manyarms.protocols import Floats


class Tally:
    """Keeps each run's totals, and the mean and scatter of the curves by Welford's method."""

    def __init__(self, marks: int) -> None:
        self._marks = marks
        self.regrets, self.optimisms, self.simple_regrets = array("d"), array("d"), array("d")
        self._mean = self._squares = np.zeros(1)
        self._early: dict[int, Floats] = {}

    def __len__(self) -> int:
        return len(self.regrets)

    def add(self, first: int, records: Floats) -> None:
        """Take the records of the runs from number `first` on. Those out of order wait."""
        self._early[first] = records
        while len(self) in self._early:
            for record in self._early.pop(len(self)):
                curves, count = record[2:], len(self) + 1
                step = curves - self._mean
                self._mean = self._mean + step / count
                self._squares = self._squares + step * (curves - self._mean)
                self.optimisms.append(record[0])
                self.simple_regrets.append(record[1])
                self.regrets.append(curves[self._marks - 1])

    def drop_early(self) -> None:
        """Forget runs that an interruption left waiting. They will come out the same again."""
        self._early.clear()

    def curves(self) -> tuple[Floats, Floats]:
        """Each curve's mean and its standard error, which is NaN after one run."""
        pairs = len(self) * (len(self) - 1) or np.nan
        errors = np.sqrt(self._squares / pairs)
        return self._mean.reshape(-1, self._marks), errors.reshape(-1, self._marks)
