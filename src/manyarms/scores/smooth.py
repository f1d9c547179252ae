"""Scores that bend: sums of waves and bumps, which can peak inside a space."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyarms.protocols import Floats, Rows, Scores
from manyarms.threads import one_blas_thread

_POINTS_AT_ONCE = 128


def matern(points: Floats, knots: Floats) -> tuple[Floats, Floats]:
    """The Matérn 5/2 correlation of each point with each knot, and its decay.

    The correlation's gradient at a point is the decay times (knot − point).
    """
    reach = points @ (-10 * knots.T)
    reach += 5 * np.square(points).sum(axis=1, keepdims=True)
    reach += 5 * np.square(knots).sum(axis=1)
    np.abs(reach, out=reach)
    correlation = reach / 3
    np.sqrt(reach, out=reach)
    fall = np.exp(-reach)
    reach += 1
    reach *= fall
    correlation *= fall
    correlation += reach
    reach *= 5 / 3
    return correlation, reach


@dataclass(frozen=True)
class Frame:
    """Maps each column to a range of about 1, whatever its units."""

    centre: Floats
    scale: Floats
    """1 ÷ the range, or 0 for a constant column."""
    quantiles: Floats
    """Steps × columns. With no steps, distances are not bent."""
    dim: int
    """How many columns are the action's. The context's follow."""

    @property
    def runs(self) -> list[int]:
        """How many lines, parabolas and products `trends` gives."""
        width = len(self.centre)
        return [width, width, self.dim * (width - self.dim)]

    def straight(self, points: Floats) -> Floats:
        """Cut off a few ranges out, where a stray row would swamp all others."""
        return np.clip((points - self.centre) * self.scale, -3, 3)

    def trends(self, points: Floats) -> Floats:
        """Lines, parabolas, then each action column times each context column, of like spread."""
        straight = self.straight(points)
        products = 3 * straight[:, : self.dim, None] * straight[:, None, self.dim :]
        parabolas = 4 * straight**2 - (self.scale > 0) / 3
        return np.hstack([straight, parabolas, products.reshape(len(points), self.runs[2])])

    def bent(self, points: Floats) -> Floats:
        """Half way to each value's rank, so that outliers do not crowd the rest together."""
        places = self.straight(points)
        if len(self.quantiles):
            ranks = np.linspace(-0.5, 0.5, len(self.quantiles))
            for column in np.flatnonzero(self.scale):
                places[:, column] += np.interp(points[:, column], self.quantiles[:, column], ranks)
            places /= 2
        return places


@dataclass(frozen=True)
class Basis:
    """A constant, the frame's trends, a bump per knot, then a cosine and a sine per frequency."""

    frame: Frame
    lengths: Floats
    knots: Floats
    """Knots × columns, in the space's own units."""
    frequencies: Floats
    """Columns × waves, per length."""

    @cached_property
    def centres(self) -> Floats:
        return self.places(self.knots)

    def places(self, points: Floats) -> Floats:
        """Coordinates in which correlation falls alike in every direction."""
        return self.frame.bent(points) / self.lengths

    def waves(self, places: Floats) -> Floats:
        # Single precision is ten times quicker here, and its error is far below any noise.
        phases = (places @ self.frequencies).astype(np.float32)
        return np.concatenate([np.cos(phases), np.sin(phases)], axis=1, dtype=np.float64)

    def split(self, weights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The columns that multiply the constant, the trends, the bumps and the waves."""
        bumps = 1 + sum(self.frame.runs)
        waves = bumps + len(self.knots)
        return weights[:, :1], weights[:, 1:bumps], weights[:, bumps:waves], weights[:, waves:]


@dataclass(frozen=True, slots=True)
class Smooth(Scores):
    """`weights[i]` times a basis, for each of n draws."""

    basis: Basis
    weights: Floats
    setting: Floats
    """The basis's last columns, which the context fixes: one row for all draws, or one each."""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, which: slice) -> "Smooth":
        setting = self.setting if len(self.setting) == 1 else self.setting[which]
        return Smooth(self.basis, self.weights[which], setting)

    def __neg__(self) -> "Smooth":
        return replace(self, weights=-self.weights)

    @property
    def tried(self) -> Floats:
        """Points where data lie, or means of them: good places to start a search."""
        return self.basis.knots[:, : self.basis.frame.dim]

    def _complete(self, points: Floats) -> Floats:
        """n × points × dim with the setting appended, as one list of points."""
        if self.setting.size:
            shape = (*points.shape[:2], self.setting.shape[1])
            points = np.concatenate([points, np.broadcast_to(self.setting[:, None], shape)], axis=2)
        return points.reshape(-1, points.shape[2])

    def values(self, rows: Rows) -> Floats:
        if len(self.setting) > 1:
            return np.vstack([self[draw : draw + 1].values(rows) for draw in range(len(self))])
        basis, values = self.basis, np.empty((len(self), len(rows)))
        constant, trends, bumps, waves = basis.split(self.weights)
        points = self._complete(rows.numbers[None])
        places = basis.places(points)
        with one_blas_thread():
            np.matmul(trends, basis.frame.trends(points).T, out=values)
            for start in range(0, len(rows), _POINTS_AT_ONCE):
                part = slice(start, start + _POINTS_AT_ONCE)
                values[:, part] += bumps @ matern(places[part], basis.centres)[0].T
                values[:, part] += waves @ basis.waves(places[part]).T
        return values + constant

    def slopes(self, points: Floats) -> tuple[Floats, Floats]:
        """Each draw's values and gradients at its own points, n × points × dim.

        The frame must not be bent.
        """
        basis, (n, count, dim) = self.basis, points.shape
        constant, trends, bumps, waves = (part[:, None] for part in basis.split(self.weights))
        points = self._complete(points)
        straight = basis.frame.straight(points)
        places: Floats = straight / basis.lengths
        half = basis.frequencies.shape[1]
        correlation, decay, heights, straight, places = (
            part.reshape(n, count, -1)
            for part in (*matern(places, basis.centres), basis.waves(places), straight, places)
        )
        values = np.vecdot(basis.frame.trends(points).reshape(n, count, -1), trends)
        values += np.vecdot(correlation, bumps)
        values += np.vecdot(heights, waves) + constant[:, 0]
        turn = heights[..., :half] * waves[..., half:] - heights[..., half:] * waves[..., :half]
        decay *= bumps
        gradients = turn @ basis.frequencies.T + decay @ basis.centres
        gradients -= decay.sum(axis=2, keepdims=True) * places
        width = len(basis.lengths)
        lines, parabolas, products = np.split(trends, [width, 2 * width], axis=2)
        gradients = (gradients / basis.lengths + lines + 8 * straight * parabolas)[..., :dim]
        gradients += 3 * straight[..., dim:] @ products.reshape(n, dim, width - dim).mT
        return values, gradients * basis.frame.scale[:dim]
