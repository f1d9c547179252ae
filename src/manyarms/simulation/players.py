"""Setting up a policy for the compiled loop, where it has a compiled form."""

from typing import Any

import numpy as np

from manyarms import rules
from manyarms.bandit.searching import pruning_plan
from manyarms.bandit.streams import stream_keys
from manyarms.kernels.heap import EVERY_ROW
from manyarms.kernels.rules.reach import Dial
from manyarms.kernels.simd import padded
from manyarms.kernels.simulation import players as kernels
from manyarms.kernels.simulation.arms import GROUPS, BetaArms, NormalArms
from manyarms.kernels.simulation.loop import Player
from manyarms.kernels.simulation.weighers import FiniteWeigher
from manyarms.models import linear, matching
from manyarms.models.finite import Finite
from manyarms.models.finite.posterior import FinitePosterior
from manyarms.models.gaussian.arms import ArmsPosterior
from manyarms.models.gaussian.dense import DensePosterior
from manyarms.models.gaussian.design import Design
from manyarms.protocols import Floats, Observations, Posterior, Rows
from manyarms.protocols.overrides import is_plain
from manyarms.protocols.space import replaced_search
from manyarms.rules import compiled
from manyarms.rules.thompson import SCALE_A_REACH
from manyarms.rules.upper_bound import WIDEST
from manyarms.rules.weighing import ALL_CANDIDATES, WEIGHING_RULES, Weighing
from manyarms.simulation.policies import BanditPolicy, Greedy, IndependentArms, Thompson
from manyarms.simulation.problem import Problem
from manyarms.simulation.run import Run
from manyarms.simulation.truths import GAUSSIAN_MODELS
from manyarms.simulation.world import NO_TABLE, NONE, ScoreWorld, TableWorld
from manyarms.spaces.ball import Ball
from manyarms.spaces.box import Box
from manyarms.spaces.catalogue import Catalogue

_MOST_CELLS = 30_000_000
# Beyond this, a full covariance costs more a round than Python does.
_MOST_NAMES = 300
# Until the search has read this many entries, pruning cannot pay, and asking costs a call.
_CELLS_BEFORE_PRUNING = 80_000_000
_TICKETS_AN_ARM = 64
_ROWS_SAMPLED = 4096
# Each likelihood's compiled form, and a number of rows below which it never updates jointly.
_LIKELIHOODS: dict[type, tuple[Any, int]] = {
    linear.GaussianNoise: (kernels.GaussianNoise, linear.JOINT_ROWS),
    matching.Bernoulli: (kernels.MomentMatching, matching.JOINT_ROWS),
    matching.NoisyLink: (kernels.MomentMatching, matching.JOINT_ROWS),
}


class CompiledPlayer:
    """A policy in the form that the compiled loop plays, and its upkeep between calls."""

    parts: Player
    playable: Rows | None = None
    """The actions that its row numbers index, if they are not the space's rows."""
    posterior: Posterior | None = None
    """What the kernels update in place, if the policy has a posterior under the model."""
    joint_rows = np.inf
    """This many results at once go to `teach`, which updates jointly as `Bandit` does."""

    def prune(self, rounds_played: int, rounds: int) -> int:
        """Prune the search for the rounds to come, and return the round at which to do so again."""
        return rounds

    def teach(self, observations: Observations) -> None:
        raise NotImplementedError


def _player(chooser: Any, search: Any, learner: Any, dim: int) -> Player:
    return Player(chooser, search, learner, np.zeros(dim), np.zeros(dim))


def _rule(run: Run) -> rules.Rule | None:
    return run.policy.rule if isinstance(run.policy, BanditPolicy) else None


def _planned(run: Run, most: float, factor: float) -> Dial:
    return Dial(np.array([float(most)]), factor, run.rounds, run.schedule.batch)


def _has_few_rows(problem: Problem) -> bool:
    """Whether a weighing rule takes all of a catalogue's rows as its candidates."""
    listed = is_plain(problem.space, Catalogue) and not problem.space.altered
    return listed and len(problem.rows) <= ALL_CANDIDATES


def _numeric_catalogue(problem: Problem) -> Catalogue | None:
    """The catalogue as a K × parameters design matrix, or None if that is too large."""
    space, schema = problem.space, problem.schema
    if not isinstance(space, Catalogue) or not is_plain(space, Catalogue):
        return None
    if schema.dim and not schema.levels and not space.in_shards:
        return space
    design = Design.of(schema)
    large = len(space) * design.width > _MOST_CELLS or design.arms > _MOST_NAMES
    if large or problem.contexts is not None:
        return None
    return problem.prepare("catalogue", lambda: Catalogue(design.matrix(problem.sample, None)))


class _Gaussian(CompiledPlayer):
    """Thompson sampling at any scale, or greedy play, under a Gaussian belief."""

    searches = 1
    """For each choice."""

    def __init__(self, run: Run, space: Any, posterior: DensePosterior) -> None:
        self._problem, self._posterior = run.problem, posterior
        self._space, self.posterior = space.private(), posterior
        form, self.joint_rows = _LIKELIHOODS[type(posterior.likelihood)]
        self._eligible = np.ones(len(space), np.bool_) if run.problem.once else EVERY_ROW
        learner = form(posterior.array, posterior.bound)
        self.parts = _player(self._chooser(run), self._search(), learner, posterior.design.width)

    def _chooser(self, run: Run) -> Any:
        rule = _rule(run)
        scale = rule.scale if isinstance(rule, rules.Thompson) else 0.0
        dial = _planned(run, 1.0, SCALE_A_REACH) if scale == "auto" else Dial(np.array([scale]))
        key = stream_keys(run.seed)[0]
        return kernels.GaussianChooser(self._posterior.array, key, dial, run.problem.sign)

    def _search(self) -> Any:
        space = self._space
        if isinstance(space, Ball):
            return kernels.BallSearch(self._problem.sample.numbers, space.radius)
        if isinstance(space, Box):
            return kernels.BoxSearch(self._problem.sample.numbers, space.low, space.high)
        return compiled.row_search(space.search, self._eligible, self._problem.once)

    def _ellipsoid(self) -> tuple[Floats, Floats]:
        mean, root = self._posterior.moments()
        return self._problem.sign * mean, root.T @ root

    def prune(self, rounds_played: int, rounds: int) -> int:
        space, contextual = self._space, self._problem.contexts is not None
        if not isinstance(space, Catalogue) or contextual:
            return rounds
        cells = self.searches * self.parts.search.numbers.size
        if rounds_played < (soonest := _CELLS_BEFORE_PRUNING // cells):
            return int(soonest)
        searches, next_pruning = pruning_plan(rounds_played)
        searches = self.searches * min(searches, rounds - rounds_played)
        space.search.anticipate(self._ellipsoid, searches, self._eligible)
        self.parts = self.parts._replace(search=self._search())
        return next_pruning

    def teach(self, observations: Observations) -> None:
        belief = self._posterior.array
        self._posterior.update(observations)
        belief[:] = self._posterior.array
        self._posterior.array = belief


class _LinUCB(_Gaussian):
    """LinUCB on a catalogue."""

    def _chooser(self, run: Run) -> Any:
        rule = _rule(run)
        assert isinstance(rule, rules.UpperBound)
        width = Dial(np.array([float(rule.width)])) if rule.width else _planned(run, WIDEST, 1.0)
        numbers, sign = self._search().numbers, run.problem.sign
        sizes = run.problem.prepare("lengths", lambda: compiled.scales_and_lengths(numbers))
        return compiled.upper_bounds(self._posterior, numbers, sizes, EVERY_ROW, sign, width)

    def _search(self) -> Any:
        return kernels.NoSearch(self._space.schema.sample().numbers)

    def prune(self, rounds_played: int, rounds: int) -> int:
        return rounds


class _Weighing(_Gaussian):
    """A rule that weighs many draws."""

    def _chooser(self, run: Run) -> Any:
        rule, key = _rule(run), stream_keys(run.seed)[0]
        assert isinstance(rule, Weighing)
        self.searches = rule.searches
        return compiled.weigher(rule, self._posterior, self._search(), key, run.problem.sign)

    def prune(self, rounds_played: int, rounds: int) -> int:
        next_pruning, (chooser, search, *_) = super().prune(rounds_played, rounds), self.parts
        self.parts = self.parts._replace(chooser=chooser._replace(search=search))
        return next_pruning


class _Finite(CompiledPlayer):
    """Finitely many parameters. Thompson sampling plays only their best actions."""

    def __init__(self, run: Run, prior: FinitePosterior) -> None:
        model, self.posterior = prior.model, prior
        weighs = isinstance(rule := _rule(run), Weighing)
        self.playable, best, tables = run.problem.prepare(
            "finite, all" if weighs else "finite", lambda: _playable(run.problem, prior, weighs)
        )
        rewards = NONE if model.rewards is None else np.array(model.rewards)
        belief = kernels.FinitePlayer(
            stream_keys(run.seed)[0], best, tables, rewards, float(model.noise_sd or 0),
            model.log_prior, prior.evidence, prior.cumulative, np.ones(1, np.bool_),
        )  # fmt: skip
        chooser: Any = belief
        if isinstance(rule, Weighing):
            scores = prior.worlds(np.arange(len(best)), None).values(self.playable)
            means = np.zeros((len(best), padded(len(self.playable))))
            means[:, : len(self.playable)] = run.problem.sign * prior.to_reward(scores)
            scratch = np.empty(len(best)), np.zeros((1 + len(best), means.shape[1]))
            chooser = FiniteWeigher(belief, rule.method, rule.setting, means, *scratch)
        self.parts = _player(chooser, kernels.NoSearch(NO_TABLE), belief, 0)


def _playable(problem: Problem, prior: FinitePosterior, every: bool) -> tuple[Rows, Any, Floats]:
    """`every` row, or the best actions; each parameter's best among them; and their tables."""
    worlds = prior.worlds(np.arange(len(prior.evidence)), None)
    found = problem.space.private().top(-worlds if problem.minimize else worlds)
    chosen: Any = found.winners
    distinct, best = np.unique(chosen, axis=0, return_inverse=True)
    if every:
        distinct, best = problem.row_numbers, problem.row_numbers.searchsorted(chosen)
    playable = problem.space.rows(distinct)
    tests = Observations(playable, np.zeros(len(playable)), np.ones(len(playable)))
    if prior.model.rewards is None:
        return playable, best, np.array(prior.model.checked_means(prior.scores(tests))[:, None])
    return playable, best, prior.log_laws(tests)


class _Arms(CompiledPlayer):
    """Independent-arm TS."""

    def __init__(self, run: Run) -> None:
        problem, key = run.problem, stream_keys(run.seed)[0]
        tabled = isinstance(run.world, TableWorld)
        numbers = np.empty((len(problem.rows), 0)) if tabled else problem.sample.dense()
        two_outcomes = len(run.problem.truth.noise.outcomes) == 2
        arms = _beta_arms(run, key) if two_outcomes else _normal_arms(run, key)
        self.parts = _player(arms, kernels.NoSearch(numbers), arms, numbers.shape[1])


def _beta_arms(run: Run, key: int) -> BetaArms:
    problem, count = run.problem, len(run.problem.rows)
    tickets = np.empty(count + min(run.rounds, _TICKETS_AN_ARM * count), np.int64)
    tickets[:count] = np.arange(count)
    wins, losses, turned = np.zeros((3, count), np.int64)
    win = float(problem.sign * (problem.sign * problem.truth.noise.outcomes).max())
    return BetaArms(key, win, wins, losses, tickets, np.array([count]), turned, np.zeros(1))


def _normal_arms(run: Run, key: int) -> NormalArms:
    """The arms' prior is told the noise, and the centre and spread of the true means."""
    problem, count = run.problem, len(run.problem.rows)
    if isinstance(run.world, TableWorld):
        means = run.world.table
    else:
        rows = problem.rows.take(np.arange(_ROWS_SAMPLED) * count // _ROWS_SAMPLED)
        means = run.world.means(rows, run.contexts(0, _ROWS_SAMPLED))
    centre, spread = float(means.mean()), float(means.std()) or 1.0
    sd, outcomes = problem.truth.noise
    noise = max(float(np.ptp(outcomes)) / 2 if len(outcomes) else sd, 1e-9 * spread)
    counts, groups = np.zeros((2, count), np.int64)
    order, places = np.arange(count), np.arange(count)
    starts, highest = np.append(0, np.full(GROUPS, count)), np.zeros(GROUPS)
    return NormalArms(
        key, centre, problem.sign * spread, (noise / spread) ** 2, np.zeros(count), counts, groups,
        order, places, starts, highest,
    )  # fmt: skip


def _dense_prior(run: Run) -> DensePosterior | None:
    """The model's prior as one array that the kernels can update, if it has that form."""
    prior = run.problem.prior(run.rounds)
    if not isinstance(prior, DensePosterior | ArmsPosterior):
        return None
    if type(prior.likelihood) not in _LIKELIHOODS:
        return None
    if isinstance(prior, DensePosterior):
        return prior
    # A diagonal root makes the same draws as separate arms, until a joint update rotates it.
    if run.schedule.span >= _LIKELIHOODS[type(prior.likelihood)][1]:
        return None
    return DensePosterior(Design.of(run.problem.schema), prior.prior, prior.likelihood)


def compiled_player(run: Run) -> CompiledPlayer | None:
    """The run's player, if its model, space, policy and world all have a compiled form.

    Kernels call no method of a model or a space, so a subclass that overrides one has none.
    """
    problem, policy, world = run.problem, run.policy, run.world
    by_bandit = isinstance(policy, BanditPolicy)
    if problem.weighs_goals or (by_bandit and (problem.same or problem.earlier)):
        return None
    rule = _rule(run)
    bounds, weighs = is_plain(rule, rules.UpperBound), is_plain(rule, *WEIGHING_RULES)
    if isinstance(model := problem.model, Finite) and (isinstance(policy, Thompson) or weighs):
        size = len(model.prior)
        cells = size * min(size, problem.schema.size or size) * len(np.atleast_1d(model.rewards))
        if not is_plain(model, Finite) or replaced_search(problem.space):
            return None
        if problem.once or problem.contexts is not None or cells > _MOST_CELLS:
            return None
        prior = FinitePosterior(model, problem.schema)
        if weighs and not (_has_few_rows(problem) and prior.support(None)):
            return None
        return _Finite(run, prior)
    if isinstance(world, ScoreWorld) and not world.compiles:
        return None
    if isinstance(policy, IndependentArms):
        return _Arms(run)
    # Among points, the greedy rule alone breaks its first tie by a draw.
    greedy = isinstance(policy, Greedy) or (is_plain(rule, rules.Greedy) and problem.schema.listed)
    known = is_plain(rule, rules.Thompson) or ((bounds or greedy or weighs) and not problem.once)
    if not known or not is_plain(model, *GAUSSIAN_MODELS):
        return None
    space = problem.space if is_plain(problem.space, Ball, Box) else _numeric_catalogue(problem)
    if space is None or (posterior := _dense_prior(run)) is None:
        return None
    if not bounds:
        return (_Weighing if weighs else _Gaussian)(run, space, posterior)
    fixed_features = isinstance(space, Catalogue) and problem.contexts is None
    return _LinUCB(run, space, posterior) if fixed_features else None
