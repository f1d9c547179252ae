"""The bounds on a `Finite` model in a space. Each checks its own assumptions."""

import math
from functools import cached_property

import numpy as np

from manyarms.errors import LimitError
from manyarms.models.finite import Finite
from manyarms.protocols import Bound, Floats, Space
from manyarms.scores.values import Values
from manyarms.scores.weights import Weights
from manyarms.theory import formulas, published
from manyarms.theory.bound_table import FIXED_SET, Terms, require
from manyarms.theory.cells import Cells
from manyarms.theory.chain import Chain
from manyarms.theory.compression import best_tradeoff, compressed_averages, ratios_in
from manyarms.theory.covers import link_slope
from manyarms.theory.gaussian import largest_norm
from manyarms.theory.histories import Averages, Play
from manyarms.theory.metrics import Euclidean
from manyarms.theory.nets import entropy_integral
from manyarms.theory.partitions import Partition, curve
from manyarms.theory.problem import Problem, check_steps

# An answer should take a moment. Past these sizes, a looser bound stands in.
_RECURSION_STEPS = 500_000_000
_CURVE_PARAMETERS = 2000
_RANK_ENTRIES = 1_000_000
_CHAIN_ACTIONS = 2000
_UNIT = 1 + 1e-9


class FiniteBounds:
    def __init__(self, space: Space, model: Finite, terms: Terms) -> None:
        model.check_schema(space.schema)
        self.space, self.model, self.terms = space, model, terms
        self.possible = model.prior > 0
        self.prior = model.prior[self.possible]
        if model.thetas is not None:
            self.thetas = model.thetas[self.possible].reshape(len(self.prior), -1)
            self.dim: int = self.thetas.shape[1]
            searching = self.thetas.size * (space.schema.size or 1) / 8 * space.schema.listed
            check_steps("finding each parameter's best action", searching)
        taken = 0 if model.thetas is None else np.atleast_3d(model.thetas).shape[2] - 1
        require(terms.context_dim == taken, f"context_dim must be {taken} for this model")

    @cached_property
    def problem(self) -> Problem:
        """The actions that Thompson sampling can play, as the space's own search finds them."""
        self.terms.require_fixed_set()
        if self.model.thetas is None:
            found = self.space.top(Values(self.model.means))
            require(found.exact, "the space's search is not exact")
            return Problem(self.model, found.index[:, 0])
        actions, best = np.unique(self.model.best_in(self.space), axis=0, return_inverse=True)
        return Problem(self.model.on(actions), best)

    @cached_property
    def action_norm(self) -> float:
        require(self.model.thetas is not None, "it needs a model from_parameters")
        return largest_norm(self.space) * math.hypot(1, self.terms.context_norm)

    @cached_property
    def extremes(self) -> Floats:
        """Each possible parameter's lowest and highest score."""
        if self.model.thetas is None:
            means = self.model.means[self.possible]
            return np.array([means.min(axis=1), means.max(axis=1)])
        if self.terms.context_dim:
            return np.outer([-1, 1], np.linalg.norm(self.thetas, axis=1) * self.action_norm)
        low, high = (self.space.top(Weights(sign * self.thetas)) for sign in (-1, 1))
        require(low.exact and high.exact, "the space's search is not exact")
        return np.array([-low.values[:, 0], high.values[:, 0]])

    @cached_property
    def width(self) -> float:
        """B: with θ averaged out, each reward is B/2-sub-Gaussian."""
        if self.model.noise_sd is None:
            return float(np.ptp(self.model.rewards))
        return math.hypot(2 * self.model.noise_sd, np.ptp(self.model.checked_means(self.extremes)))

    @property
    def theta_norm(self) -> float:
        return float(np.linalg.norm(self.thetas, axis=1).max())

    @property
    def linear(self) -> bool:
        return self.model.thetas is not None and self.model.link == "identity"

    def trivial(self) -> Bound:
        low, high = self.model.checked_means(self.extremes)
        return self.terms.proved("trivial", self.terms.rounds * (self.prior @ (high - low)))

    @cached_property
    def generic_ratio(self) -> float:
        """B²ρ/2, where ρ bounds the rank of the centred means."""
        problem = self.problem
        played = np.unique(problem.best[problem.support])
        rank = min(len(played), len(self.prior) - 1, self.dim if self.linear else math.inf)
        if rank and len(played) * len(self.prior) <= _RANK_ENTRIES:
            means = problem.means(played, problem.support)
            rank = min(rank, int(np.linalg.matrix_rank(means - means[:, :1])))
        return self.width**2 * rank / 2

    def _tradeoff(self, partitions: list[Partition]) -> tuple[float, str]:
        play = Play(self.problem, self.terms.rounds, self.terms.refresh)
        try:
            means = compressed_averages(play, partitions, budget=_RECURSION_STEPS).means
            ratios = np.minimum(ratios_in(means, self.problem).max(axis=0), self.generic_ratio)
        except LimitError:
            ratios = np.array(self.generic_ratio)
        value, cells, ratio = best_tradeoff(play, partitions, ratios)
        return value, f"Γ = {ratio:.4g}, H = {cells.entropy:.4g} and ε = {cells.eps:.4g}"

    def _lossless(self, cells: Cells) -> Partition:
        return Partition(cells.labels, 0.0, cells.entropy(self.problem.prior))

    def g0(self) -> Bound:
        problem = self.problem
        partitions = [self._lossless(problem.cells(target)) for target in ("action", "parameter")]
        if len(self.prior) <= _CURVE_PARAMETERS:
            partitions += curve(problem)
        value, constants = self._tradeoff(partitions)
        return self.terms.proved("G0", value, FIXED_SET, constants)

    def g1(self) -> Bound:
        self.terms.require_fixed_set()
        require(self.linear, "it needs a model from_parameters with the identity link")
        reach = self.model.slope * self.action_norm * self.theta_norm
        value = formulas.bounded_linear_bound(
            self.dim, self.terms.rounds, self.terms.refresh, width=self.width, reach=reach
        )
        return self.terms.proved("G1", value, FIXED_SET, f"B = {self.width:.4g}, CLS = {reach:.4g}")

    def g3(self) -> Bound:
        require(self.model.logistic, "it needs the logistic link and rewards of 0 or 1")
        trace = self.prior @ ((self.thetas - self.prior @ self.thetas) ** 2).sum(axis=1)
        largest, spread = float(np.abs(self.extremes).max()), self.action_norm**2 * float(trace)
        value = formulas.logistic_bound(
            self.dim,
            self.terms.rounds,
            self.terms.refresh,
            slope=self.model.slope,
            largest_score=largest,
            spread=spread,
        )
        return self.terms.proved("G3", value, f"|a·θ| ≤ {largest:.4g}")

    def dv_proposition_1(self) -> Bound:
        value, constants = self._tradeoff([self._lossless(self.problem.cells("parameter"))])
        return self.terms.proved("DV Proposition 1", value, FIXED_SET, constants)

    def _require_first_paper(self) -> None:
        self.terms.require_fixed_set()
        self.terms.require_refresh(1)
        require(max(self.action_norm, self.theta_norm) <= _UNIT, "it needs |a| ≤ 1 and |θ| ≤ 1")

    def dv_theorem_2(self) -> Bound:
        require(self.linear and self.model.slope <= 0.5, "it needs means of a·θ/2")
        self._require_first_paper()
        require(self.model.noise_sd is None and self.width <= 1, "rewards must span at most 1")
        return published.dv_theorem_2(self.dim, self.terms.rounds)

    def dv_theorem_3(self) -> Bound:
        require(self.model.noise_sd is not None, "it needs iid noise")
        self._require_first_paper()
        slope = link_slope(self.model, self.extremes.max())
        require(slope, "the link's largest slope is not known")
        return published.dv_theorem_3(self.dim, self.terms.rounds, slope or 0)

    def dv_theorem_4(self) -> Bound:
        require(self.model.logistic, "it needs the logistic link and rewards of 0 or 1")
        self._require_first_paper()
        margin = float(np.abs(self.extremes[1]).min())
        require(margin > 1e-100, "it needs every |α(θ)·θ| to be above 0")
        return published.dv_theorem_4(self.dim, self.terms.rounds, self.model.slope, margin)

    @cached_property
    def _points(self) -> Floats:
        self.terms.require_refresh(2)
        require(self.model.thetas is not None, "it needs points for the actions; see chained_bound")
        points: Floats = self.problem.model.actions
        require(len(points) <= _CHAIN_ACTIONS, "too many actions to chain here; see chained_bound")
        return points

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.problem, Euclidean(self._points))

    @cached_property
    def _chain_averages(self) -> Averages:
        require(self._chain.steps <= _RECURSION_STEPS, "too costly here; see chained_bound")
        return self._chain.averages(self.terms.rounds, None, None, _RECURSION_STEPS)

    def chained(self) -> Bound:
        value = self._chain.bound(self._chain_averages)
        return self.terms.proved("chained, as measured", value, FIXED_SET)

    def gros_theorem_1(self) -> Bound:
        return self._chain.published_bound(self._chain_averages)

    def gros_theorem_2(self) -> Bound:
        require(self.linear, "it needs linear means")
        level, entropies = self._chain.first_level + 1, self._chain.entropies
        return published.gros_theorem_2(self.dim, self.terms.rounds, level, entropies)

    def gros_corollary_1(self) -> Bound:
        require(self.linear, "it needs linear means")
        integral = entropy_integral(self._points)
        return published.gros_corollary_1(self.dim, self.terms.rounds, integral)

    def gros_proposition_3(self) -> Bound:
        self.terms.require_fixed_set()
        self.terms.require_refresh(2)
        require(self.linear and self.action_norm <= _UNIT, "it needs linear means and |a| ≤ 1")
        return published.gros_proposition_3(self.dim, self.terms.rounds)
