"""Which columns are factors, and how alike the levels of a numeric factor are."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from manyarms.models.adaptive.warp import Warp
from manyarms.protocols import Floats, Rows, Schema

Answer = TypeVar("Answer")

_FEW_VALUES = 32
_MOST_NUMERIC_FACTORS = 64
_MOST_CURVES = 6
_MOST_BENT = 64
_HEAVY_TAIL = 6.0
_KNOTS = 33
_SAMPLE = 20_000
# Shares of variance by length scale, on a range of 1: a trend, a bend and a bump.
_SCALES = ((0.5, 0.7), (0.35, 0.25), (0.15, 0.08))


def is_factorial(schema: Schema) -> bool:
    """Whether the space has categories, or no columns but numeric ones with few values."""
    if schema.levels:
        return True
    if schema.size is None or schema.dim > _MOST_NUMERIC_FACTORS:
        return False
    numbers = _typical_numbers(schema)
    return all(_has_levels(np.unique(column), len(numbers)) for column in numbers.T)


class Latest(Generic[Answer]):
    """Keeps an answer for a whole catalogue of `size` rows, which every search brings again."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: tuple[Rows, Answer] | None = None

    def answer(self, rows: Rows, compute: Callable[[Rows], Answer]) -> Answer:
        if len(rows) != self._size:
            return compute(rows)
        if self._kept is None or self._kept[0] is not rows:
            self._kept = rows, compute(rows)
        return self._kept[1]


class Columns:
    """Recodes rows as factors and standardised linear columns.

    A numeric column with few values is a factor whose near levels are alike. So are up to six
    continuous ones, by their nearest knot. All others are linear, with their squares unless they
    are very many. Constant ones are dropped.
    """

    def __init__(self, schema: Schema) -> None:
        numbers = _typical_numbers(schema)
        varying = np.flatnonzero((numbers != numbers[:1]).any(axis=0)).tolist()
        values = {column: np.unique(numbers[:, column]) for column in varying}
        stepped = [column for column in varying if _has_levels(values[column], len(numbers))]
        curved = sorted(set(varying) - set(stepped))
        chosen = (stepped if len(stepped) <= _MOST_NUMERIC_FACTORS else []) + (
            curved if len(curved) <= _MOST_CURVES else []
        )
        self.knots = {column: _knots(values[column]) for column in chosen}
        self.linear = sorted(set(varying) - set(chosen))
        self.bent = len(self.linear) if len(self.linear) <= _MOST_BENT else 0
        """How many linear columns enter again, squared: all or none."""
        typical = numbers[:, self.linear]
        self._tamers = {
            place: Warp.normal_scores(column)
            for place, column in enumerate(typical.T[: self.bent])
            if np.abs(column - column.mean()).max() > _HEAVY_TAIL * column.std()
        }
        typical, count = self._tamed(typical), max(len(typical), 1)
        self._centre = typical.sum(axis=0) / count
        self._spread = np.sqrt(((typical - self._centre) ** 2).sum(axis=0) / count)
        self.levels = (*schema.levels, *map(len, self.knots.values()))
        self.likeness = {
            len(schema.levels) + place: _likeness(knots)
            for place, knots in enumerate(self.knots.values())
            if len(knots) > 2
        }
        """By factor, where its levels are more alike than equal or not."""
        self.size = schema.size or 0
        self._recoded: Latest[Rows] = Latest(self.size)

    def recode(self, rows: Rows) -> Rows:
        if not rows.numbers.shape[1]:
            return rows
        binned = [
            np.searchsorted((knots[1:] + knots[:-1]) / 2, rows.numbers[:, column])
            for column, knots in self.knots.items()
        ]
        codes = np.column_stack([rows.codes, *binned]).astype(np.int32, order="C")
        linear = self._tamed(rows.numbers[:, self.linear].astype(np.float64))
        linear = (linear - self._centre) / self._spread
        squares = (linear[:, : self.bent] ** 2 - 1) / 2**0.5
        return Rows(np.ascontiguousarray(np.hstack([linear, squares])), codes, rows.index)

    def _tamed(self, linear: Floats) -> Floats:
        """Replace heavy-tailed columns by their normal scores, in place."""
        for place, warp in self._tamers.items():
            linear[:, place] = warp.forward(linear[:, place])
        return linear

    def recode_searched(self, rows: Rows) -> Rows:
        return self._recoded.answer(rows, self.recode)


def _typical_numbers(schema: Schema) -> Floats:
    if not schema.dim:
        return np.empty((0, 0))
    numbers = schema.sample().numbers
    if len(numbers) > _SAMPLE:
        numbers = numbers[np.random.default_rng(0).integers(len(numbers), size=_SAMPLE)]
    return numbers.astype(np.float64)


def _has_levels(values: Floats, rows: int) -> bool:
    return len(values) <= max(2, min(_FEW_VALUES, rows // 3))


def _knots(values: Floats) -> Floats:
    """Knots spread evenly in `_places`."""
    if len(values) <= _KNOTS:
        return values
    return np.interp(np.linspace(0, 1, _KNOTS), _places(values), values)


def _places(values: Floats) -> Floats:
    """Halfway between rank and value, from 0 to 1, which suits even and logarithmic steps alike."""
    places: Floats = (values - values[0]) / (values[-1] - values[0])
    return (places + np.linspace(0, 1, len(values))) / 2


def _likeness(knots: Floats) -> Floats:
    places = _places(knots)
    gaps = places[:, None] - places
    likeness: Floats = np.sum(
        [share * np.exp(-((gaps / length) ** 2) / 2) for share, length in _SCALES], axis=0
    )
    return likeness
