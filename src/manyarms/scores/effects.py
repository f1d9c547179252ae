"""The effects that actions share through their columns, as a sum of terms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyarms.features.actions import keys_of
from manyarms.features.columns import Columns
from manyarms.features.matern import WAVES, frequencies, matern, waves
from manyarms.kernels.adaptive.index import slots_of
from manyarms.protocols import Bools, Floats, Found, Ints, Rows, Scores
from manyarms.scores.lookups import Packed, Terms
from manyarms.scores.merged import merged_for

_POINTS_AT_ONCE = 128
_WEIGHTS_A_CORRELATION = 4


@dataclass(frozen=True)
class Curve:
    """n sums of Matérn bumps at knots, and of waves."""

    stretch: Floats
    """1 ÷ the length scale of each coordinate."""
    knots: Floats
    """In length scales."""
    bumps: Floats
    """n × knots."""
    waves: Floats
    """n × `WAVES`, or n × 0."""

    def values(self, positions: Floats) -> Floats:
        places, values = positions * self.stretch, np.empty((len(self.bumps), len(positions)))
        for start in range(0, len(places), _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            values[:, part] = self.bumps @ matern(places[part], self.knots).T
            if self.waves.size:
                values[:, part] += self.waves @ waves(places[part]).T
        return values

    def slopes(self, positions: Floats) -> tuple[Floats, Floats]:
        """Each sum's values and gradients at its own positions, n × points × dim."""
        places = positions * self.stretch
        flat = places.reshape(-1, len(self.stretch))
        decay = np.empty((*places.shape[:2], len(self.knots)))
        correlation = matern(flat, self.knots, decay.reshape(len(flat), len(self.knots)))
        values = np.vecdot(correlation.reshape(decay.shape), self.bumps[:, None])
        decay *= self.bumps[:, None]
        gradients = decay @ self.knots - decay.sum(axis=2, keepdims=True) * places
        if self.waves.size:
            heights, weights = waves(flat).reshape(*places.shape[:2], -1), self.waves[:, None]
            half = WAVES // 2
            turn = heights[..., :half] * weights[..., half:]
            turn -= heights[..., half:] * weights[..., :half]
            values += np.vecdot(heights, weights)
            gradients += turn @ frequencies(len(self.stretch)).T
        return values, gradients * self.stretch


@dataclass(frozen=True)
class Effects(Scores):
    """n scores: the sum of a polynomial, tables by factor, a curve, and lines in other things."""

    columns: Columns
    polynomial: Floats
    """n × the weights of `Columns.polynomial`."""
    tables: Packed | None = None
    fine: Packed | None = None
    """One more set of tables, the same in all n."""
    curve: Curve | None = None
    sparse: Floats | None = None
    """n × the raw sparse columns."""
    borrowed: "tuple[tuple[Floats, Effects], ...]" = ()
    """For each related task: n slopes, and its one score."""
    own: tuple[Ints, Floats] | None = None
    """In such a score: an index of the actions tried there, and their own effects, then 0."""

    @staticmethod
    def tables_of(terms: Terms, table: Floats) -> Packed | None:
        """From cells × n."""
        return Packed(terms, table, np.empty((table.shape[1], 0))) if len(terms) else None

    def __len__(self) -> int:
        return len(self.polynomial)

    def __getitem__(self, which: slice) -> "Effects":
        curve, tables = self.curve, None if self.tables is None else self.tables[which]
        if curve is not None:
            curve = replace(curve, bumps=curve.bumps[which], waves=curve.waves[which])
        sparse = None if self.sparse is None else self.sparse[which]
        borrowed = tuple((slopes[which], task) for slopes, task in self.borrowed)
        return Effects(
            self.columns, self.polynomial[which], tables, self.fine, curve, sparse, borrowed
        )

    def __neg__(self) -> "Effects":
        tables, fine = (None if part is None else -part for part in (self.tables, self.fine))
        curve = self.curve and replace(self.curve, bumps=-self.curve.bumps, waves=-self.curve.waves)
        sparse = None if self.sparse is None else -self.sparse
        borrowed = tuple((-slopes, task) for slopes, task in self.borrowed)
        return Effects(self.columns, -self.polynomial, tables, fine, curve, sparse, borrowed)

    def outline(self) -> "Effects":
        """Without what is dear to work out: curves, fine tables and own effects."""
        borrowed = tuple((slopes, task.outline()) for slopes, task in self.borrowed)
        fine = self.fine if self.tables is None else None
        own = None if self.columns.relate_actions else self.own
        return replace(self, curve=None, fine=fine, borrowed=borrowed, own=own)

    @cached_property
    def squares(self) -> bool:
        return bool(self.polynomial.shape[1] > 1 + len(self.columns.continuous))

    @property
    def additive(self) -> bool:
        terms = [term for part in self._lookups for term in part.terms.terms]
        borrowed = all(task.additive for _, task in self.borrowed)
        return (
            borrowed
            and self.curve is None
            and self.own is None
            and all(len(term) == 1 for term in terms)
        )

    @property
    def _lookups(self) -> list[Packed]:
        return [part for part in (self.tables, self.fine) if part is not None]

    @property
    def cost(self) -> int:
        """About how many weights it takes to score a row."""
        bumps = 0 if self.curve is None else self.curve.bumps.shape[1] + self.curve.waves.shape[1]
        terms = sum(len(part.terms) for part in self._lookups)
        terms += self.columns.sparse.entries if self.columns.sparse else 0
        terms += sum(task.cost for _, task in self.borrowed)
        return int(self.polynomial.shape[1] + terms + _WEIGHTS_A_CORRELATION * bumps)

    def _factors(self, rows: Rows) -> Rows:
        return Rows(rows.numbers, self.columns.codes(rows), rows.index)

    def values(self, rows: Rows) -> Floats:
        values: Floats
        if self.polynomial.shape[1] > 1:
            values = self.polynomial @ self.columns.polynomial(rows, squares=self.squares).T
        else:
            values = self.polynomial.repeat(len(rows), axis=1)
        if lookups := self._lookups:
            factors = self._factors(rows)
            for part in lookups:
                values += part.values(factors)
        if self.sparse is not None and rows.sparse is not None:
            values += (rows.sparse @ self.sparse.T).T
        if self.curve is not None:
            values += self.curve.values(self.columns.positions(rows))
        if self.own is not None:
            values += self.own[1][slots_of(self.own[0], keys_of(rows))]
        for slopes, task in self.borrowed:
            values += slopes[:, None] * task.values(rows)
        return values

    def column_terms(self, rows: Rows) -> Floats | None:
        if self.curve is not None:
            return None
        columns, terms = self.columns, np.zeros((len(self), *rows.numbers.shape))
        shape = 1 + self.squares, len(columns.continuous)
        features = columns.polynomial(rows, squares=self.squares)[:, 1:].reshape(len(rows), *shape)
        weights = self.polynomial[:, 1:].reshape(len(self), *shape)
        terms[..., columns.continuous] = np.einsum("npc,rpc->nrc", weights, features)
        terms[..., columns.stepped] = np.nan
        for slopes, task in self.borrowed:
            if (own := task.column_terms(rows)) is None:
                return None
            terms += slopes[:, None, None] * own
        return terms

    @property
    def only_tables(self) -> bool:
        others = self.fine is not None or self.curve is not None or self.polynomial.shape[1] > 1
        return self.tables is not None and self.sparse is None and not (others or self.borrowed)

    def top_of_block(self, rows: Rows, k: int, eligible: Bools | None) -> Found:
        """`Packed.top_of_block`, for effects that are `only_tables`."""
        assert self.tables is not None
        tables, columns = self.tables, self.columns
        merged = len(self) == 1 and merged_for(tables.terms, rows, columns.coding, columns.codes)
        if merged and len(some := merged.contenders(tables.table[:, 0], k, eligible)):
            found = tables.top_of_block(self._factors(rows.take(some)), k, None).numbered(some)
        else:
            found = tables.top_of_block(self._factors(rows), k, eligible)
        return replace(found, values=found.values + self.polynomial)

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        """Each score's values and gradients at its own points, n × points × dim."""
        columns, rows = self.columns, Rows.of_points(points.reshape(-1, points.shape[2]))
        features = columns.polynomial(rows, squares=self.squares).reshape(*points.shape[:2], -1)
        weights, end = self.polynomial[:, None], 1 + len(columns.continuous)
        values, gradients = np.vecdot(features, weights), np.zeros(points.shape)
        bend = 2**0.5 * weights[..., end:] * features[..., 1:end] if self.squares else 0
        gradients[..., columns.continuous] = weights[..., 1:end] + bend
        if self.curve is not None:
            heights, rises = self.curve.slopes(columns.positions(rows).reshape(points.shape))
            values, gradients = values + heights, gradients + rises
        gradients *= columns.scale.factor
        for slopes, task in self.borrowed:
            heights, rises = task.slopes(points.reshape(1, -1, points.shape[2]))
            values += slopes[:, None] * heights.reshape(values.shape)
            gradients += slopes[:, None, None] * rises.reshape(points.shape)
        return values, gradients
