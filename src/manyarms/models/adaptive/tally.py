"""All that a posterior keeps of its observations: a bounded summary by distinct action."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from manyarms.protocols import Bools, Floats, Ints, Observations, Rows, State

_MOST_ROWS = 50_000
_MOST_CELLS = 1 << 22
_FORGOTTEN = 1e-4
_COLUMNS = ("name", "weight", "mean", "scatter", "repeats", "arrival")


def names_of(rows: Rows) -> Ints:
    """A 64-bit hash of each row's number and features. An edited row is a new action.

    The number alone sets the leading bits, so that the order does not depend on a column's units.
    """
    bits = (rows.numbers.astype(np.float64) + 0.0).view(np.uint64)
    parts = np.column_stack([rows.index[:, None], rows.codes]).view(np.uint64)
    parts = np.hstack([parts, bits ^ (bits >> np.uint64(32))])
    multipliers = _multipliers(parts.shape[1])
    whole, number = parts @ multipliers, parts[:, 0] * multipliers[0]
    return np.where(rows.index < 0, whole, number ^ (whole >> np.uint64(32))).view(np.int64)


def sums_by(group: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(group, values), np.float64)


@cache
def _multipliers(count: int) -> "np.typing.NDArray[np.uint64]":
    return np.random.PCG64(0).random_raw(count) | np.uint64(1)


@dataclass(frozen=True)
class Tally:
    """Distinct actions in the order of their names, with the statistics of their rewards."""

    rows: Rows
    name: Ints
    weight: Floats
    mean: Floats
    scatter: Floats
    """The weighted sum of squares about the mean."""
    repeats: Floats
    """Its degrees of freedom."""
    arrival: Floats
    """Larger for a row that was first tried later."""

    @classmethod
    def empty(cls, dim: int, categories: int) -> "Tally":
        nobody = np.empty(0, np.int64)
        rows = Rows(np.empty((0, dim)), np.empty((0, categories), np.int32), nobody)
        return cls(rows, nobody, *np.empty((5, 0)))

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, which: Ints | Bools) -> "Tally":
        return Tally(self.rows[which], *(getattr(self, column)[which] for column in _COLUMNS))

    def faded(self, keep: float) -> "Tally":
        if keep == 1:
            return self
        weight, scatter, repeats = self.weight * keep, self.scatter * keep, self.repeats * keep
        return replace(self, weight=weight, scatter=scatter, repeats=repeats)[weight > _FORGOTTEN]

    def plus(self, new: Observations) -> "Tally":
        """With more observations. Past the limit on rows, the least tried ones are dropped."""
        new = new[new.weights > _FORGOTTEN]
        if not len(new):
            return self
        name, first, group = np.unique(
            np.concatenate([self.name, names_of(new.rows)]), return_index=True, return_inverse=True
        )
        weights = np.concatenate([self.weight, new.weights])
        means = np.concatenate([self.mean, new.rewards])
        weight = sums_by(group, weights)
        # Summing differences keeps a constant reward exact, and a huge offset harmless.
        mean = means[first] + sums_by(group, weights * (means - means[first][group])) / weight
        scatter = sums_by(group, weights * (means - mean[group]) ** 2)
        repeats = np.bincount(group) - 1.0
        scatter[group[: len(self)]] += self.scatter
        repeats[group[: len(self)]] += self.repeats
        later = self.arrival.max(initial=0) + 1 + np.arange(len(new))
        arrival = np.concatenate([self.arrival, later])[first]
        rows = joined([self.rows, new.rows])[first]
        merged = Tally(rows, name, weight, mean, scatter, repeats, arrival)
        width = self.rows.numbers.shape[1] + self.rows.codes.shape[1] + 1
        return merged.thinned(max(min(_MOST_ROWS, _MOST_CELLS // width), 2000))

    def thinned(self, most: int) -> "Tally":
        """The most tried rows, and the very best ones. Row numbers settle ties as if by lot."""
        if len(self) <= most:
            return self
        priority = self.weight.copy()
        priority[np.argsort(-self.mean, kind="stable")[: most // 100]] = np.inf
        lot = self.rows.index * np.int64(0x2545F4914F6CDD1D)
        lot = (lot ^ (lot >> 29)) * np.int64(0x2545F4914F6CDD1D)
        return self[np.sort(np.lexsort((lot, -priority))[:most])]

    def state(self, prefix: str) -> State:
        columns = {prefix + column: getattr(self, column).copy() for column in _COLUMNS}
        return columns | rows_state(self.rows, prefix)

    @classmethod
    def restored(cls, state: State, prefix: str) -> "Tally":
        columns = (np.array(state[prefix + column]) for column in _COLUMNS)
        return cls(restored_rows(state, prefix), *columns)


def joined(parts: list[Rows]) -> Rows:
    return Rows(
        np.concatenate([part.numbers for part in parts]),
        np.concatenate([part.codes for part in parts]),
        np.concatenate([part.index for part in parts]),
    )


def rows_state(rows: Rows, prefix: str) -> State:
    return {prefix + part: getattr(rows, part).copy() for part in ("numbers", "codes", "index")}


def restored_rows(state: State, prefix: str) -> Rows:
    return Rows(*(np.array(state[prefix + part]) for part in ("numbers", "codes", "index")))
