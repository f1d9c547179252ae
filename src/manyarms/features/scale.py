"""Numeric columns in standard units and by rank, so that units and wild values do no harm."""

from dataclasses import dataclass

import numpy as np

from manyarms.kernels.adaptive import numbers as kernels
from manyarms.kernels.adaptive.numbers import CENTRE, FACTOR, HIGH, LOW, SOFTNESS
from manyarms.kernels.compiler import plain
from manyarms.protocols import Bools, Floats, Ints
from manyarms.tuning import TUNING

_RANK_STEPS = 33
_FEWEST_TAME = 4
_CELLS_AT_ONCE, _FEWEST_COLUMNS = 1 << 16, 16


def tame_range(ordered: Floats, share: float) -> Floats:
    """2 × columns: the least and greatest value that is not wild, in sorted columns.

    Up to `share` of the rows at either end can be wild.
    """
    count = len(ordered)
    inner = max(count - 1 - int(share * count), min(_FEWEST_TAME, count) - 1)
    ends = []
    for values in (-ordered[::-1], ordered):
        outer = values[inner:]
        body = outer - values[min(count // 4, max(inner + 1 - _FEWEST_TAME, 0))]
        gaps = np.diff(outer, axis=0, append=np.full_like(outer[:1], np.inf))
        wild = (gaps > TUNING.wild * body) & (body > 0)
        wild[-1] = True
        ends.append(np.take_along_axis(outer, wild.argmax(axis=0)[None], 0)[0])
    low, high = -ends[0], ends[1]
    # Of two tight clusters each is wild beside the other, so neither is.
    return np.where(low <= high, [low, high], ordered[[0, -1]]).astype(np.float64)


@dataclass(frozen=True)
class Scale:
    """How some columns are measured. A missing number counts as a typical one."""

    units: Floats
    """6 × columns; see `manyarms.kernels.adaptive.numbers`."""
    ranks: Floats
    """columns × 2 × steps: standard values, and their ranks with a variance of 1."""
    variances: Floats
    """Of each column's standard values: 1, but 0 if it is constant and less for a rare flag."""
    flags: Bools
    """Which columns have at most two values."""

    @classmethod
    def of(cls, sample: Floats, *, ranked: bool = True) -> "Scale":
        """From rows × columns of typical values. Unless `ranked`, a value is its own rank."""
        if (missing := np.isnan(sample)).any():
            sample = np.where(missing.all(axis=0), 0.0, sample)
            sample = np.where(missing, np.nanmedian(sample, axis=0), sample)
        return cls.of_sorted(np.sort(sample, axis=0), ranked=ranked)

    @classmethod
    def of_sorted(cls, ordered: Floats, *, ranked: bool) -> "Scale":
        """The same, from sorted columns with no missing value."""
        # A few columns at a time stay in the cache, and need no large scratch arrays.
        step = max(_CELLS_AT_ONCE // len(ordered), _FEWEST_COLUMNS)
        if ordered.shape[1] > step:
            blocks = np.split(ordered, range(step, ordered.shape[1], step), axis=1)
            parts = [cls.of_sorted(np.ascontiguousarray(it), ranked=ranked) for it in blocks]
            rest = zip(*((it.ranks, it.variances, it.flags) for it in parts), strict=True)
            return cls(np.hstack([it.units for it in parts]), *map(np.concatenate, rest))
        low, high = tame_range(ordered, 0.1)
        span = high - low
        # A wild value is brought near the others. Beyond the rest there is room for new rows.
        fences = (
            low - span * np.where(low > ordered[0], 0.5, 3),
            high + span * np.where(high < ordered[-1], 0.5, 3),
        )
        offsets = np.clip(ordered, *fences) - low
        flags = ((offsets == 0) | (offsets == span)).all(axis=0)
        centre, softness, offset = offsets.mean(axis=0), *np.zeros((2, len(span)))
        offsets -= centre
        squares = np.square(offsets / np.where(span > 0, span, 1))
        long = np.square(squares).mean(axis=0) > TUNING.long_tail * squares.mean(axis=0) ** 2
        for column in np.flatnonzero(long & ~flags & ranked):
            values = offsets[:, column] - (middle := offsets[len(offsets) // 2, column])
            softness[column] = 1 / np.median(np.abs(values[values != 0]))
            values = np.arcsinh(softness[column] * values)
            centre[column], offset[column] = centre[column] + middle, values.mean()
            offsets[:, column] = values - offset[column]
        sd = offsets.std(axis=0)
        # Measured by its deviation, a rare flag would count for far more than a common one.
        spread = np.where(flags, span / 2, sd)
        factor = np.divide(1, spread, np.zeros(len(sd)), where=spread > 0)
        shares = np.linspace(0, 1, _RANK_STEPS)
        ranks = np.tile((shares - 0.5) * 12**0.5, (len(sd), 2, 1))
        if ranked:
            steps = (offsets[(shares * (len(offsets) - 1)).round().astype(int)] * factor).T
            rises = np.diff(steps, prepend=-np.inf, append=np.inf) > 0
            first = np.maximum.accumulate(np.where(rises[:, :-1], shares, 0), axis=1)
            last = np.minimum.accumulate(np.where(rises[:, 1:], shares, 1)[:, ::-1], axis=1)
            # Equal steps are spread a little about their value, which then gets the middle rank.
            ranks[:, 0] = steps + 1e-9 * (shares - (first + last[:, ::-1]) / 2)
            ranks[spread == 0, 1] = 0
        return cls(
            np.array([low + centre, factor, *fences, softness, offset]),
            ranks,
            (sd * factor) ** 2,
            flags,
        )

    def __len__(self) -> int:
        return len(self.variances)

    def __getitem__(self, columns: Ints) -> "Scale":
        units = np.ascontiguousarray(self.units[:, columns])
        return Scale(units, self.ranks[columns], self.variances[columns], self.flags[columns])

    @property
    def centre(self) -> Floats:
        centre: Floats = self.units[CENTRE]
        return centre

    @property
    def factor(self) -> Floats:
        factor: Floats = self.units[FACTOR]
        return factor

    @property
    def slope(self) -> Floats:
        """Of each column's standard values, near its centre."""
        return self.factor * np.where(self.units[SOFTNESS] > 0, self.units[SOFTNESS], 1)

    def cuts(self, numbers: Floats) -> Floats:
        """For each column, the share of these values that lie beyond its fences."""
        beyond: Floats = ((numbers < self.units[LOW]) | (numbers > self.units[HIGH])).mean(axis=0)
        return beyond

    def is_affine_on(self, numbers: Floats) -> bool:
        """Whether the standard values of these rows are linear in their raw ones."""
        return not (self.cuts(numbers) * self.factor).any() and not self.units[SOFTNESS].any()

    def polynomial(self, numbers: Floats, *, squares: bool = False) -> Floats:
        """For each row: 1, its standard values, and perhaps their centred squares."""
        out = np.empty((len(numbers), 1 + len(self) * (1 + squares)))
        if not len(self):  # a table of categories need not wait for the kernel to compile
            return np.ones_like(out)
        kernels.polynomial(plain(numbers), self.units, out)
        return out

    def positions(self, numbers: Floats) -> Floats:
        """Half way from each standard value to its rank, so that a long tail crowds nothing."""
        out = np.empty(numbers.shape)
        kernels.positions(plain(numbers, np.float64), self.units, self.ranks, out)
        return out
