import numpy as np
import pytest

import manyarms as ma


@pytest.fixture(scope="session")
def sphere():
    def draw(rng, count, dim):
        points = rng.standard_normal((count, dim))
        return points / np.linalg.norm(points, axis=1, keepdims=True)

    return draw


@pytest.fixture(scope="session")
def random_problem(sphere):
    """A small problem and its actions' points. Ties, zeros and parameters of prior 0 are common."""

    def build(seed):
        rng = np.random.default_rng(seed)
        size, count, dim = rng.integers(1, 7), rng.integers(1, 5), rng.integers(1, 4)
        prior = rng.dirichlet(np.full(size, 0.7))
        prior[1:] *= rng.random(size - 1) > 0.15
        prior /= prior.sum()
        points = sphere(rng, count, dim) * rng.uniform(0.3, 1, (count, 1))
        thetas = sphere(rng, size, dim) * rng.uniform(0.3, 1, (size, 1))
        probs = rng.dirichlet(np.full(3, 0.4), (size, count))
        kinds = [
            lambda: ma.Finite(rng.random((size, count)), prior),
            lambda: ma.Finite(rng.integers(0, 4, (size, count)) / 3, prior),
            lambda: ma.Finite(prior=prior, probs=probs, rewards=[-1, 3, 0.5]),
            lambda: ma.Finite.from_parameters(
                thetas, "logistic", prior, slope=rng.choice([0.5, 3, 200]), actions=points
            ),
            lambda: ma.Finite.from_parameters(
                thetas, prior=prior, slope=0.5, rewards=(-0.5, 0.5), actions=points
            ),
        ]
        return kinds[seed % len(kinds)](), points

    return build
