"""The fastest Thompson sampling that we can write in NumPy, and the peer's."""

import math

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dgemv, dger, sgemv

_BLOCK = 64


def unit_rows(count, dim, rng):
    """float32 rows, uniform on the sphere."""
    rows = rng.standard_normal((count, dim), np.float32)
    rows /= np.sqrt(np.vecdot(rows, rows))[:, None]
    return rows


class NumpyThompson:
    """Prior N(0, prior_sd² I): float32 column-major gemv, normals in blocks, direct BLAS calls."""

    def __init__(self, rows, prior_sd=1.0, noise_sd=1.0, seed=0):
        self.rows, self.columns = rows.astype(np.float64), np.asfortranarray(rows, np.float32)
        self.dim, self.noise = rows.shape[1], noise_sd**2
        self.mean, self.root = np.zeros(self.dim), np.asfortranarray(prior_sd * np.eye(self.dim))
        self.scores = np.empty(len(rows), np.float32)
        self.rng, self.normals = np.random.default_rng(seed), iter(())

    def choose(self):
        normals = next(self.normals, None)
        if normals is None:
            self.normals = iter(self.rng.standard_normal((_BLOCK, self.dim)))
            normals = next(self.normals)
        theta = dgemv(1.0, self.root, normals, 1.0, self.mean)
        # Positional arguments: keywords cost as much as a small product.
        return sgemv(1.0, self.columns, theta, 0.0, self.scores, 0, 1, 0, 1, 0, 1).argmax()

    def observe(self, action, reward):
        features = self.rows[action]
        spread = dgemv(1.0, self.root, features, 0.0, None, 0, 1, 0, 1, 1)
        variance = ddot(spread, spread) + self.noise
        gain = dgemv(1.0, self.root, spread)
        daxpy(gain, self.mean, self.dim, (reward - ddot(features, self.mean)) / variance)
        cut = -1 / (variance + math.sqrt(variance * self.noise))
        dger(cut, gain, spread, 1, 1, self.root, 1, 1, 1)

    def choose_many(self, n, draws_at_once=128, rows_at_once=8192):
        """Blocked gemm, with each block of scores reduced while it is in the cache."""
        normals = self.rng.standard_normal((n, self.dim))
        thetas = (self.mean + normals @ self.root.T).astype(np.float32)
        best, values = np.zeros(n, np.int64), np.full(n, -np.inf, np.float32)
        for first in range(0, n, draws_at_once):
            part = slice(first, first + draws_at_once)
            each = np.arange(len(thetas[part]))
            for start in range(0, len(self.rows), rows_at_once):
                scores = thetas[part] @ self.columns[start : start + rows_at_once].T
                places = scores.argmax(axis=1)
                tops = scores[each, places]
                better = tops > values[part]
                best[part][better], values[part][better] = places[better] + start, tops[better]
        return best


class PeerThompson:
    """`bayesianbandits`' NormalRegressor, without its agent."""

    def __init__(self, rows, seed=0):
        from bayesianbandits import NormalRegressor

        self.rows = rows.astype(np.float64)
        self.model = NormalRegressor(alpha=1.0, beta=1.0, random_state=seed)

    def choose(self):
        return self.model.sample(self.rows).argmax()

    def observe(self, action, reward):
        self.model.partial_fit(self.rows[action : action + 1], np.array([reward]))
