"""How far the approximate models' posteriors lie from exact ones."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh
from scipy.special import log_expit

import manyarms as ma
from benchmarks.baselines import unit_rows
from benchmarks.harness import Line
from benchmarks.peers import Approximator

TITLE = "Error of the approximate posteriors"
METHOD = """θ ~ N(0, I) and the rows are uniform on the unit sphere. The reference is importance
sampling from a Student t that is fitted to the exact posterior, with 100,000 draws (20,000 for
the longer logs) of which at least 1,000 are effective. Forgetting weights the rows' likelihoods.
Each cell gives two figures: the distance between the two means, in
posterior standard deviations along the worst direction, and the relative error of the standard
deviation along the worst direction. They are medians over 9 problems, with the worst in
brackets."""

_DEGREES = 6


class Problem(NamedTuple):
    model: Any
    rows: Any
    rewards: Any
    half_life: float | None = None

    @classmethod
    def drawn(cls, model, dim, count, seed, half_life=None):
        rng = np.random.default_rng(seed)
        rows = unit_rows(count, dim, rng).astype(np.float64)
        means = model.likelihood().to_reward(rows @ rng.standard_normal(dim))
        if model.binary:
            return cls(model, rows, 1.0 * (rng.random(count) < means), half_life)
        return cls(model, rows, means + model.noise_sd * rng.standard_normal(count), half_life)

    def log_likelihood(self, thetas):
        scores = thetas @ self.rows.T
        weights = 0.5 ** (np.arange(len(self.rows))[::-1] / (self.half_life or np.inf))
        if self.model.binary:
            return log_expit(self.model.slope * (2 * self.rewards - 1) * scores) @ weights
        misses = (self.model.likelihood().to_reward(scores) - self.rewards) / self.model.noise_sd
        return -(np.minimum(np.abs(misses), 1e100) ** 2) @ weights / 2

    def exact(self, draws=20_000):
        """The posterior's mean and covariance. The model's own fit only starts the proposal."""
        rng, dim = np.random.default_rng(0), self.rows.shape[1]
        mean, covariance = fitted(self, len(self.rows))
        for count in (draws // 4, draws):
            steps = rng.standard_normal((count, dim))
            steps /= np.sqrt(rng.chisquare(_DEGREES, (count, 1)) / _DEGREES)
            thetas = mean + steps @ np.linalg.cholesky(covariance).T
            levels = self.log_likelihood(thetas) - (thetas**2).sum(axis=1) / 2
            levels += (_DEGREES + dim) / 2 * np.log1p((steps**2).sum(axis=1) / _DEGREES)
            weights = np.exp(levels - levels.max())
            mean = np.average(thetas, axis=0, weights=weights)
            covariance = np.atleast_2d(np.cov(thetas.T, aweights=weights))
        if weights.sum() ** 2 < 1000 * (weights @ weights):
            raise RuntimeError("the reference has too few effective draws")
        return mean, covariance


def errors(fit, exact):
    """The largest shift of the mean in exact sds, and the largest relative error of an sd."""
    shift = fit[0] - exact[0]
    stretches = np.sqrt(eigvalsh(fit[1], exact[1]))
    return np.sqrt(shift @ np.linalg.solve(exact[1], shift)), np.abs(stretches - 1).max()


def fitted(problem, batch):
    bandit = ma.Bandit(
        ma.Catalogue(problem.rows), problem.model, seed=0, half_life=problem.half_life
    )
    for start in range(0, len(problem.rows), batch):
        actions = np.arange(start, start + batch)
        bandit.observe_many(actions, problem.rewards[actions])
    return bandit.engine.learner.posterior.ellipsoid()


def fitted_by_peer(problem):
    from bayesianbandits import RVGAApproximator

    slope = problem.model.slope
    peer = Approximator(problem.rows, RVGAApproximator(), slope)
    for action, reward in enumerate(problem.rewards):
        peer.observe(action, reward)
    upper = np.triu(peer.precision)
    return peer.mean / slope, np.linalg.inv(upper + np.triu(upper, 1).T) / slope**2


def summary(pairs):
    (shift, stretch), (worst_shift, worst_stretch) = np.median(pairs, 0), np.max(pairs, 0)
    return f"{shift:.2f} ({worst_shift:.2f}) sd, {stretch:.0%} ({worst_stretch:.0%})"


def measure(data):
    models = {f"`Logistic`, slope {slope}": ma.Logistic(1.0, slope) for slope in (3, 50, 1000)}
    for link, noise in (("logistic", 0.1), ("exp", 0.5)):
        models[f"`Generalized`, {link}, noise {noise}"] = ma.Generalized(link, 1.0, noise)
    for name, model in models.items():
        for dim in (2, 10):
            problems = [Problem.drawn(model, dim, 100, seed) for seed in range(9)]
            references = [(problem, problem.exact(100_000)) for problem in problems]
            joint, single = (
                summary([errors(fitted(problem, batch), exact) for problem, exact in references])
                for batch in (100, 1)
            )
            work = f"{name}, d = {dim}, 100 rows"
            yield Line(f"{work} as a batch", joint)
            if model.binary:
                theirs = summary([errors(fitted_by_peer(p), exact) for p, exact in references])
                yield Line(f"{work} one at a time", single, "bayesianbandits, R-VGA", theirs)
            else:
                yield Line(f"{work} one at a time", single)
    for dim in (2, 10):
        for count, half_life in ((2000, None), (500, 60)):
            model, fading = ma.Logistic(1.0, 50), f", `half_life={half_life}`" if half_life else ""
            problems = [Problem.drawn(model, dim, count, seed, half_life) for seed in range(9)]
            single = summary([errors(fitted(p, 1), p.exact()) for p in problems])
            work = f"`Logistic`, slope 50, d = {dim}, {count:,} rows one at a time{fading}"
            yield Line(work, single)
