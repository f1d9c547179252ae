"""How alike the levels of a factor are: the correlation of their effects."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from manyarms.features.scale import Scale
from manyarms.features.sparse import Centred, SparseScale
from manyarms.protocols import Description, Floats, Ints, SparseRows
from manyarms.tuning import EXPERIMENT_TUNING

_MOST_EXACT = 512  # levels; the cost of an exact root grows with their cube
_RANK = 256  # directions that are kept of more levels; the rest counts as each level's own
# Shares of variance by length scale, on a range of 1: a trend, a bend and a bump.
_STEP_SCALES = ((0.5, 0.7), (0.35, 0.25), (0.15, 0.08))


@dataclass(frozen=True)
class Likeness:
    """Two levels have the dot product of their loadings as correlation; a level with itself, 1."""

    loadings: Floats
    """levels × rank. No row is longer than 1."""
    assumed: bool = False
    """Whether it is taken as it is. If not, the share of an effect that is alike is learnt."""

    @classmethod
    @lru_cache(maxsize=64)  # columns often share their steps, and keep them from survey to survey
    def of_steps(cls, *values: float) -> "Likeness":
        """Steps are placed half way between rank and value, which suits even and log steps."""
        steps = np.array(values)
        places = ((steps - steps[0]) / (steps[-1] - steps[0]) + np.linspace(0, 1, len(steps))) / 2
        gaps = places[:, None] - places
        parts = [share * np.exp(-((gaps / reach) ** 2) / 2) for share, reach in _STEP_SCALES]
        return cls(_root(np.sum(parts, axis=0)), assumed=True)

    @classmethod
    def of(cls, description: Description) -> "Likeness":
        """The mean of what each part of a description says."""
        numbers, fingerprints, known = description[:3]
        parts = [] if known is None else [_unit_rows(_root(known))]
        if fingerprints is not None:
            parts.append(_of_fingerprints(fingerprints))
        if numbers is not None and numbers.size:
            parts.append(_of_descriptors(numbers))
        return cls(
            np.hstack(parts) / len(parts) ** 0.5 if parts else np.empty((0, 0)), known is not None
        )

    def __len__(self) -> int:
        return len(self.loadings)

    def padded(self, levels: int) -> "Likeness":
        """With more levels, which are like no other."""
        more = levels - len(self)
        return (
            replace(self, loadings=np.pad(self.loadings, ((0, more), (0, 0)))) if more > 0 else self
        )

    @cached_property
    def _matrix(self) -> Floats:
        matrix: Floats = self.loadings @ self.loadings.T
        np.fill_diagonal(matrix, 1)
        return matrix

    def among(self, levels: Ints) -> Floats:
        """The correlations of some different levels."""
        return (
            Likeness(self.loadings[levels])._matrix
            if len(self) > _MOST_EXACT
            else self._matrix[np.ix_(levels, levels)]
        )

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self._matrix)

    def root(self, share: float) -> "Root":
        """Of the correlations of all levels, if only a `share` of each effect is alike."""
        if len(self) <= _MOST_EXACT:
            strengths, directions = self._spectrum
            return Root(directions * np.sqrt(np.maximum(share * strengths + 1 - share, 0)))
        alike = share * np.vecdot(self.loadings, self.loadings)
        own = np.sqrt(np.maximum(1 - alike, 1e-6))[:, None]
        scaled = share**0.5 * self.loadings / own
        strengths, directions = np.linalg.eigh(scaled.T @ scaled)
        return Root(scaled @ (directions / np.sqrt(1 + np.sqrt(1 + np.abs(strengths)))), own)


@dataclass(frozen=True)
class Root:
    """A square matrix: `columns`; or for many levels diag(`own`) (I + `columns` `columns`ᵀ)."""

    columns: Floats
    own: Floats | None = None

    def times(self, blocks: Floats, *, transposed: bool, power: int) -> Floats:
        """With each entry to the `power` 1 or 2, times each of `blocks`, which are levels × n."""
        own, thin = self.own, self.columns
        if own is None:
            return (thin.T if transposed else thin) ** power @ blocks
        blocks = own**power * blocks if transposed else blocks
        if power == 1:
            mixed = blocks + thin @ (thin.T @ blocks)
        else:
            squares = [np.vecdot(thin @ (thin.T * x @ thin), thin) for x in np.hstack([*blocks]).T]
            mixed = np.reshape(squares, (len(blocks), -1, len(thin))).mT
            mixed = mixed + (1 + 2 * np.vecdot(thin, thin))[:, None] * blocks
        return np.asarray(mixed if transposed else own**power * mixed)


def _root(covariance: Floats) -> Floats:
    strengths, directions = np.linalg.eigh(covariance)
    return np.asarray(directions * np.sqrt(np.maximum(strengths, 0)))


def _unit_rows(loadings: Floats) -> Floats:
    return np.asarray(loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1e-9))


def _of_fingerprints(fingerprints: SparseRows) -> Floats:
    """Loadings for the cosine of centred fingerprints, shrunk if the molecules are few."""
    count, width = fingerprints.shape
    known = np.flatnonzero(np.diff(fingerprints.indptr))
    if len(known) < 2:
        return np.empty((count, 0))
    rows = SparseScale.of(fingerprints[known], [width]).standard(fingerprints[known])
    loadings = _root(rows.grams[0]) if len(known) <= _MOST_EXACT else _leading(rows)
    lengths = np.sqrt(np.maximum(rows.squared.times(np.ones((width, 1))), 1e-9))
    every = np.zeros((count, loadings.shape[1]))
    every[known] = (
        loadings / lengths * (len(known) / (len(known) + EXPERIMENT_TUNING.few_molecules)) ** 0.5
    )
    return every


def _leading(rows: Centred) -> Floats:
    """The rows along their leading directions, by Halko, Martinsson and Tropp (2011)."""
    probes = np.random.default_rng(0).standard_normal((rows.matrix.shape[0], _RANK))
    return rows.times(np.linalg.qr(rows.totals(rows.times(rows.totals(probes))))[0])


def _of_descriptors(numbers: Floats) -> Floats:
    """Loadings for a Gaussian in the distance between levels, by Nyström's method."""
    known = np.flatnonzero(~np.isnan(numbers).all(axis=1))
    if len(known) < 2:
        return np.empty((len(numbers), 0))
    places = Scale.of(numbers[known]).positions(numbers[known])
    places /= np.sqrt(2 * places.var(axis=0).sum()) or 1.0
    knots = places[:: 1 if len(known) <= _MOST_EXACT else -(-len(known) // _RANK)]

    def near_knots(points: Floats) -> Floats:
        gaps = np.vecdot(points, points)[:, None] + np.vecdot(knots, knots) - 2 * points @ knots.T
        return np.asarray(np.exp(-gaps))

    strengths, directions = np.linalg.eigh(near_knots(knots))
    every = np.zeros((len(numbers), len(knots)))
    every[known] = near_knots(places) @ (directions / np.sqrt(np.abs(strengths) + 1e-8))
    return every
