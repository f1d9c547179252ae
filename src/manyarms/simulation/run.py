"""One run's true rewards, random numbers and running totals.

All of its randomness is keyed by the seed, the run's number and the round, so every policy meets
the same worlds, contexts and noise.
"""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from manyarms.errors import InputError
from manyarms.kernels.random import normals, substream, uniforms
from manyarms.protocols import Floats, Ints, Posterior, Space, Stream
from manyarms.simulation.goal_worlds import GoalWorld
from manyarms.simulation.policies import Greedy, Uniform
from manyarms.simulation.problem import Entry, Problem
from manyarms.simulation.recommending import Recommender
from manyarms.simulation.truths import Noise
from manyarms.simulation.world import TableWorld, as_contexts

_ROUNDING = 1e-9
_ROWS_COMPARED = 256
_CONTEXTS_RECOMMENDED_FOR = 8


class Run:
    """Its record is the total optimism, the simple regret or NaN, the regret at each mark, then
    the hits at each mark."""

    def __init__(self, problem: Problem, entry: Entry, number: int) -> None:
        self.policy, self.rounds = entry.policy, entry.rounds
        self.schedule = problem.schedule_of(entry.policy)
        words = np.random.SeedSequence(problem.seed, spawn_key=(number,)).generate_state(8, "u8")
        self.seed, world, self._noise, self._shared, self._context, *more = (words >> 1).tolist()
        self._coin, self._pick, actions = more
        self.problem = problem = problem.of_run(actions)
        self.world = problem.truth.world(problem.schema, world)
        self._marks = entry.marks()
        self._curves = np.zeros((1 if problem.top is None else 2, len(self._marks)))
        self._regret = self._optimism = 0.0
        self._simple_regret = np.nan
        self._volumes: Floats = np.zeros(1)
        self._found: set[int] = set()

    def noise(self, first: int, end: int, own: Noise | None = None, place: int = 0) -> Floats:
        """What is added to each round's mean; for discrete rewards, a uniform.

        Each of several outcomes gives its `own` noise, and its place among them.
        """
        noise, share = own or self.problem.truth.noise, self.problem.shared_noise
        key, shared_key = self._noise, self._shared
        if place:
            key, shared_key = (substream(Stream(it, 0), place).key for it in (key, shared_key))
        if len(noise.outcomes) and not share:
            return uniforms(Stream(key, first), end - first)
        scatter = normals(Stream(key, first), end - first, 1)[:, 0]
        if share:
            batches = np.arange(first, end) // self.schedule.batch
            lowest = int(batches[0])
            common = normals(Stream(shared_key, lowest), batches[-1] - lowest + 1, 1)[:, 0]
            scatter = np.sqrt(1 - share) * scatter + np.sqrt(share) * common[batches - lowest]
        return np.asarray(ndtr(scatter) if len(noise.outcomes) else noise.sd * scatter)

    def _context_rows(self, pool: Floats, first: int, end: int) -> Ints:
        return (uniforms(Stream(self._context, first), end - first) * len(pool)).astype(np.int64)

    def contexts(self, first: int, end: int) -> Floats:
        """Each round's context, with no columns if there are none."""
        pool = self.problem.contexts
        if pool is None:
            return np.empty((end - first, 0))
        return pool[self._context_rows(pool, first, end)]

    def explore(self, first: int, end: int) -> Ints:
        """For each round, a row of the space's sample to play at random, or -1."""
        policy = self.policy
        if not isinstance(policy, Greedy | Uniform):
            return np.full(end - first, -1)
        playable = self.problem.playable
        lots = uniforms(Stream(self._pick, first), end - first) * len(playable)
        picks: Ints = playable[lots.astype(np.int64)]
        if isinstance(policy, Uniform):
            return picks
        explores = uniforms(Stream(self._coin, first), end - first) < policy.epsilon
        if first < self.schedule.span and self._prior_is_flat:
            explores |= self.schedule.visible(first, end) == 0
        return np.where(explores, picks, -1)

    @cached_property
    def _prior_is_flat(self) -> bool:
        """Whether greedy play has nothing to go on at first, and should not just take row 0."""
        prior: Posterior = self.problem.prior(self.rounds)
        context = as_contexts(self.contexts(0, 1))
        rows = self.problem.rows.sliced(slice(_ROWS_COMPARED)).whole()
        return not np.ptp(prior.expected(context).values(rows))

    def _best(self, first: int, end: int) -> Floats:
        """The best mean reward of each round, from which regret is measured."""
        problem, pool = self.problem, self.problem.contexts
        if problem.once:
            return problem.ranked_means[first:end]
        if pool is None:
            return self._best_alone
        rows, places = np.unique(self._context_rows(pool, first, end), return_inverse=True)
        return self.world.extreme(self._space, pool[rows], problem.sign)[places]

    @cached_property
    def _space(self) -> Space:
        """A search may keep state, which threads must not share. A table needs no search."""
        space = self.problem.space
        return space if isinstance(self.world, TableWorld) else space.private()

    @cached_property
    def _best_alone(self) -> Floats:
        return self.world.extreme(self._space, np.empty((1, 0)), self.problem.sign)

    def account(self, first: int, rows: Ints, means: Floats, optimism: float = 0.0) -> None:
        """Add up the rounds from `first` on, given the rows chosen and their mean rewards."""
        end, problem = first + len(means), self.problem
        marked = slice(*self._marks.searchsorted((first + 1, end + 1)))
        steps = self._marks[marked] - first - 1
        if problem.several_goals:
            self._curves[0, marked] = self._missed(rows, steps)
        else:
            self._curves[0, marked] = self._regrets(first, means, steps)
        self._optimism += optimism
        if problem.top is not None:
            hits = np.flatnonzero(problem.top[rows])
            distinct, places = np.unique(rows[hits], return_index=True)
            new = np.sort(hits[places][~np.isin(distinct, list(self._found))])
            self._curves[1, marked] = len(self._found) + new.searchsorted(steps, "right")
            self._found.update(distinct.tolist())

    def _regrets(self, first: int, means: Floats, steps: Ints) -> Floats:
        """The total after each of some steps."""
        problem, best = self.problem, self._best(first, first + len(means))
        gaps = means - best if problem.minimize else best - means
        self._check(means, best, gaps)
        # Under `once` the best rows may come in any order, so a single gap can be negative.
        regret = np.cumsum(gaps if problem.once else np.maximum(gaps, 0, out=gaps))
        totals: Floats = np.maximum(self._regret + regret[steps], 0)
        self._regret += regret[-1]
        return totals

    def _missed(self, rows: Ints, steps: Ints) -> list[float]:
        """The share of the hypervolume that is missed after each of some steps."""
        assert isinstance(self.world, GoalWorld)
        shares = []
        for part in np.split(rows, steps + 1):
            self._volumes = np.maximum(self._volumes, self.world.volumes(part))
            shares.append(self.world.missed(self._volumes))
        return shares[:-1]

    def _check(self, means: Floats, best: Floats, gaps: Floats) -> None:
        truth, widest = self.problem.truth, gaps.max()
        if not np.isfinite(widest):
            raise InputError("the truth's mean rewards overflowed; rescale the features or θ")
        if truth.max_gap is not None and widest > truth.max_gap * (1 + _ROUNDING):
            raise InputError(f"max_gap is {truth.max_gap:g}, but a round lost {widest:g}")
        if len(outcomes := truth.noise.outcomes) and not self.problem.weighs_goals:
            low, high = min(means.min(), best.min()), max(means.max(), best.max())
            if (
                max(outcomes.min() - low, high - outcomes.max())
                > _ROUNDING * np.abs(outcomes).max()
            ):
                raise InputError(
                    f"the truth's means run from {low:g} to {high:g}, "
                    f"which {truth.noise} cannot have"
                )

    def recommend(self, recommender: Recommender) -> None:
        """Measure the simple regret: in the contexts of the next few rounds, if there are any."""
        first = self.rounds
        end = first + (1 if self.problem.contexts is None else _CONTEXTS_RECOMMENDED_FOR)
        means = [self.world.means(recommender(it), it[None])[0] for it in self.contexts(first, end)]
        self._simple_regret = float(np.maximum(self._best(first, end) - means, 0).mean())

    def record(self) -> Floats:
        return np.concatenate([[self._optimism, self._simple_regret], self._curves.ravel()])
