"""The posterior of the shared effects, by whichever of three solvers suits the problem's size."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from manyarms.features.matern import spread_knots, waves
from manyarms.kernels.adaptive.pool import JITTER, absorb_changes
from manyarms.kernels.gaussian import mean_and_root, new_belief
from manyarms.kernels.random import normals, substream
from manyarms.models.adaptive.basis import Basis, Design
from manyarms.models.adaptive.factors import MOST_DENSE
from manyarms.models.adaptive.linalg import cholesky, cholesky_solve, whitener
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.prior import Encoded, Prior
from manyarms.protocols import Floats, Ints, Joint, Rows, SparseRows, Stream
from manyarms.scores.effects import Curve, Effects

MOST_DUAL = 1000  # rows; the cost of an exact solve grows with their cube
MOST_KNOTS = 256  # every row that is scored needs its correlation with each
_MOST_ITERATIONS, _TOLERANCE = 40, 1e-3  # the error left is then small beside the posterior's sd
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Problem:
    """A target is a row's score, less its prior mean, plus an error of variance `errors`."""

    rows: Rows
    targets: Floats
    errors: Floats
    plates: SparseRows | None = None
    """As `Pool.plate_errors` gives them. Only `Dual` heeds them: more rows pin shifts down."""

    @classmethod
    def of(cls, pool: Pool, prior: Prior) -> "Problem":
        """A row for each entry."""
        rows, errors = pool.rows(), pool.errors(prior.residual)
        return cls(rows, pool.targets - prior.mean(rows), errors, pool.plate_errors())

    def __len__(self) -> int:
        return len(self.targets)

    def has_covariance_of(self, other: "Problem") -> bool:
        """Whether both have the same rows and errors, apart from sparse columns and plates."""
        parts = ((it.errors, it.rows.index, it.rows.numbers, it.rows.codes) for it in (self, other))
        return all(map(np.array_equal, *parts))

    def __getitem__(self, which: slice | Ints) -> "Problem":
        plates = None if self.plates is None else self.plates[which]
        return Problem(self.rows[which], self.targets[which], self.errors[which], plates)


class Solution(ABC):
    """A Gaussian on the weights of a `Basis`."""

    basis: Basis

    @abstractmethod
    def draw(
        self, stream: Stream, n: int, near: float, between: float, dome: float = 0.0
    ) -> Effects:
        """n draws. Their spread is times `near`, but for the curve between knots `between`.

        `dome` is that of a `Spread`, and only `Dual` heeds it.
        """

    @abstractmethod
    def _variance(self, rows: Encoded) -> Floats: ...

    def mean(self) -> Effects:
        return self.draw(Stream(0, 0), 1, 0.0, 0.0)

    def variance(self, rows: Rows) -> Floats:
        """Of each row's score, without its own effect."""
        encode, starts = self.basis.prior.encode, range(0, len(rows), _ROWS_AT_ONCE)
        variances = [self._variance(encode(rows[at : at + _ROWS_AT_ONCE])) for at in starts]
        return np.concatenate([np.empty(0), *variances]).clip(min=0)


def solve(prior: Prior, problem: Problem) -> Solution:
    """The cheaper of the exact solvers that can hold the problem, or else the sparse one."""
    size = Basis(prior).size + prior.terms.curved * min(len(problem), MOST_KNOTS)
    if 0 < len(problem) <= min(size, MOST_DUAL) and size > 2:
        return Dual(Basis(prior), problem)
    knots = np.empty((0, len(prior.stretch)))
    if prior.terms.curved and len(problem):
        some = problem[:: -(-len(problem) // (2 * MOST_KNOTS))]
        places = prior.encode(some.rows).positions * prior.stretch
        knots = places[spread_knots(places, 1 / some.errors, MOST_KNOTS)]
    return (Dense.of if size <= MOST_DENSE else Sparse)(Basis(prior, knots), problem)


@dataclass(frozen=True)
class Dual(Solution):
    """Exact, in the space of the rows. Draws follow Matheron's rule (Wilson et al., 2020)."""

    basis: Basis
    """With no knots: the rows serve as those."""
    problem: Problem

    @property
    def prior(self) -> Prior:
        return self.basis.prior

    @cached_property
    def _rows(self) -> Encoded:
        return self.prior.encode(self.problem.rows)

    @cached_property
    def _root(self) -> Floats:
        covariance = self.prior.covariance(self._rows, self._rows)
        covariance.flat[:: len(covariance) + 1] += self.problem.errors
        if (plates := self.problem.plates) is not None:
            covariance += (plates @ plates.T).toarray()
        return cholesky(covariance)

    @cached_property
    def _whitener(self) -> Floats:
        return np.asfortranarray(whitener(self._root))

    def _weights(self, design: Design, solved: Floats) -> Floats:
        return self.basis.root(self.basis.root(design.totals(solved), transposed=True))

    @cached_property
    def _mean(self) -> tuple[Floats, Floats]:
        """The weights, and the coefficients of the rows."""
        solved = cholesky_solve(self._root, self.problem.targets[:, None])
        return self._weights(self.basis.design(self._rows)[0], solved), solved

    @cached_property
    def _prior_at_rows(self) -> tuple[Design, Floats, Floats]:
        """To simulate targets from the prior: the rows' design, their waves, their errors' sds."""
        prior, rows = self.prior, self._rows
        heights = waves(rows.positions * prior.stretch) if prior.terms.curved else rows.positions
        sds = np.sqrt(self.problem.errors + prior.fine_variance)[:, None]
        return Design(rows.polynomial, prior.factors.drawn, rows), heights, sds

    @property
    def fitted(self) -> Floats:
        misses = self.problem.errors * self._mean[1][:, 0]
        if (plates := self.problem.plates) is not None:
            misses += plates @ (plates.T @ self._mean[1][:, 0])
        return np.asarray(self.problem.targets - misses + self.prior.terms.mean(self._rows))

    def draw(
        self, stream: Stream, n: int, near: float, between: float, dome: float = 0.0
    ) -> Effects:
        basis, prior, (mean, solved) = self.basis, self.prior, self._mean
        weights = mean[: basis.drawn_size]
        heights: Floats = np.empty((0, n))
        if near or between:
            design, at_rows, sds = self._prior_at_rows
            noise = normals(stream, n, len(weights) + basis.waves + len(sds)).T
            white = np.multiply(near, noise[: len(weights)], order="C")
            heights, errors = np.split(noise[len(weights) :], [basis.waves])
            white[basis.squares] -= dome
            drawn = basis.root(white)
            heights = between * prior.signal**0.5 * heights
            simulated = design.scores(drawn) + at_rows @ heights + near * sds * errors
            if (plates := self.problem.plates) is not None:
                simulated += near * (plates @ normals(substream(stream, 3), n, plates.shape[1]).T)
            correction = cholesky_solve(self._root, simulated)
            weights = weights + drawn - self._weights(design, correction)
            solved = solved - correction
        elif n > 1:
            weights, solved = weights.repeat(n, axis=1), solved.repeat(n, axis=1)
        curve = None
        if prior.terms.curved:
            knots = self._rows.positions * prior.stretch
            curve = Curve(prior.stretch, knots, prior.signal * solved.T, heights.T)
        return basis.effects(weights, mean, curve)

    def _explained(self, rows: Encoded) -> Floats:
        """E, a row for each row, such that the posterior covariance is the prior's less E Eᵀ."""
        cross = self.prior.covariance(rows, self._rows).T
        if not cross.size:
            return cross.T
        explained: Floats = blas.dtrmm(1.0, self._whitener, cross, lower=True, overwrite_b=True).T
        return explained

    def _unexplained(self, rows: Encoded, explained: Floats) -> Floats:
        variance: Floats = self.prior.variance(rows) - np.einsum("ij,ij->i", explained, explained)
        return variance

    def _variance(self, rows: Encoded) -> Floats:
        return self._unexplained(rows, self._explained(rows))

    def joint(self, rows: Rows) -> Joint:
        explained = self._explained(encoded := self.prior.encode(rows))

        def covariance(which: Ints) -> Floats:
            some, part = encoded[which], explained[which]
            return self.prior.covariance(some, some) - part @ part.T

        return Joint(np.maximum(self._unexplained(encoded, explained), 0), covariance)


@dataclass(frozen=True)
class Extended(Dual):
    """The same, where `first` has solved the first rows already and no rows share an error."""

    first: Dual

    @cached_property
    def _whitener(self) -> Floats:
        done, upper = len(self.first.problem), self.first._whitener
        later = self._rows[done:]
        explained = self.first._explained(later)
        left = self.prior.covariance(later, later) - explained @ explained.T
        lower = whitener(cholesky(left + np.diag(self.problem.errors[done:])))
        whole = np.zeros((len(self.problem),) * 2, order="F")
        whole[:done, :done], whole[done:, done:] = upper, lower
        whole[done:, :done] = -(lower @ explained @ upper)
        return whole


class Primal(Solution):
    """In the space of the weights. Beyond its knots the curve counts as error, as in FITC."""

    @abstractmethod
    def _weights(self, noise: Floats) -> tuple[Floats, Floats]:
        """The mean, weights × 1, and the deviations that go with drawn weights × n normals."""

    @cached_property
    def _waves_at_knots(self) -> Floats:
        at_knots: Floats = self.basis.whitening @ waves(self.basis.knots)
        return at_knots

    def draw(
        self, stream: Stream, n: int, near: float, between: float, dome: float = 0.0
    ) -> Effects:
        basis, prior, size = self.basis, self.basis.prior, self.basis.drawn_size
        noise = normals(stream, n, size + (basis.waves if between else 0)).T
        mean, deviations = self._weights(noise[:size])
        weights, curve = mean[:size] + near * deviations, None
        if prior.terms.curved:
            bumps, heights = weights[basis.bumps], between * prior.signal**0.5 * noise[size:]
            if between:
                bumps = bumps - self._waves_at_knots @ heights
            curve = Curve(prior.stretch, basis.knots, bumps.T @ basis.whitening, heights.T)
        return basis.effects(weights, mean, curve)


@dataclass(frozen=True)
class Dense(Primal):
    """Exact, and the only solver that takes results one at a time."""

    basis: Basis
    belief: Floats
    """See `manyarms.kernels.gaussian`."""

    @classmethod
    def of(cls, basis: Basis, problem: Problem) -> "Dense":
        size = cls._size(basis)
        gram, pull = np.zeros((size, size)), np.zeros(size)
        for start in range(0, len(problem), _ROWS_AT_ONCE):
            part = problem[start : start + _ROWS_AT_ONCE]
            features, missed = cls._features(basis, basis.prior.encode(part.rows))
            sds = np.sqrt(part.errors + missed)
            features = features / sds[:, None]
            gram += features.T @ features
            pull += part.targets / sds @ features
        precision = basis.root(basis.root(gram, transposed=True).T.copy(), transposed=True)
        root = basis.root(whitener(cholesky(precision + np.eye(size))).T.copy()).T
        return cls(basis, new_belief(root @ pull @ root, root))

    @staticmethod
    def _size(basis: Basis) -> int:
        return basis.size if basis.prior.columns.levels else int(basis.sparse.stop)

    @staticmethod
    def _features(basis: Basis, rows: Encoded) -> tuple[Floats, Floats]:
        dense, missed = basis.dense(rows)
        if rows.sparse:
            dense = np.hstack([dense, rows.sparse.dense()])
        if terms := basis.prior.factors.terms:
            cells = np.zeros((len(dense), terms.size))
            np.put_along_axis(cells, terms.cells(rows.codes), 1.0, axis=1)
            dense = np.hstack([dense, cells])
        return dense, missed

    def absorb(self, rows: Rows, changes: Floats) -> None:
        """Take up the changes that `manyarms.kernels.adaptive.pool.record` reported."""
        features, missed = self._features(self.basis, self.basis.prior.encode(rows))
        changes[:, ::2] -= np.reshape(self.basis.prior.mean(rows), (-1, 1))
        absorb_changes(self.belief, features, missed, changes)

    @property
    def moments(self) -> tuple[Floats, Floats]:
        """Views of the mean, and of a root R of the covariance RᵀR."""
        return mean_and_root(self.belief, self._size(self.basis))

    def whitened(self) -> tuple[Floats, Floats]:
        """The mean and covariance in units in which the weights' prior is standard normal."""
        mean, root = self.moments
        undo = np.linalg.pinv(self.basis.root(np.eye(len(mean))), 1e-12)
        return undo @ mean, undo @ root.T @ root @ undo.T + np.diag(~undo.any(axis=1))

    def _weights(self, noise: Floats) -> tuple[Floats, Floats]:
        mean, root = self.moments
        return mean[:, None], root.T @ noise[: len(root)]

    def _variance(self, rows: Encoded) -> Floats:
        features, missed = self._features(self.basis, rows)
        variance: Floats = np.square(features @ self.moments[1].T).sum(axis=1) + missed
        return variance


@dataclass(frozen=True)
class Sparse(Primal):
    """The exact mean by conjugate gradients. Each weight is drawn alone, given the others."""

    basis: Basis
    problem: Problem

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """The mean of the weights, and the variance of each before the prior's root."""
        basis, problem = self.basis, self.problem
        design, missed = basis.design(basis.prior.encode(problem.rows))
        precision = 1 / (problem.errors + missed + JITTER)[:, None]

        def pulled(values: Floats) -> Floats:
            return basis.root(design.totals(precision * values), transposed=True)

        variances = 1 / (1 + basis.root(design.totals(precision, 2), transposed=True, power=2))
        remainder = pulled(problem.targets[:, None])
        white, direction = np.zeros_like(remainder), variances * remainder
        size = np.vdot(remainder, direction)
        for _ in range(_MOST_ITERATIONS):
            if size <= _TOLERANCE * len(problem):
                break
            image = direction + pulled(design.scores(basis.root(direction)))
            step = size / np.vdot(direction, image)
            white += step * direction
            remainder -= step * image
            before, size = size, np.vdot(remainder, variances * remainder)
            direction = variances * remainder + size / before * direction
        return basis.root(white), variances

    @cached_property
    def _sds(self) -> Floats:
        return np.sqrt(self._moments[1][: self.basis.drawn_size])

    def _weights(self, noise: Floats) -> tuple[Floats, Floats]:
        return self._moments[0], self.basis.root(np.multiply(self._sds, noise, order="C"))

    def _variance(self, rows: Encoded) -> Floats:
        design, missed = self.basis.design(rows)
        return design.scores(self.basis.root(self._moments[1], power=2), 2)[:, 0] + missed
