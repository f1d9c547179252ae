"""The loop in Python, for any model, space and policy."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms import rules
from manyarms.bandit import inspecting
from manyarms.bandit.loop import Bandit
from manyarms.errors import InputError
from manyarms.kernels.simulation.loop import respond
from manyarms.protocols import Floats, Posterior, Rows
from manyarms.simulation.goal_worlds import GoalTable, GoalTruth, GoalWorld
from manyarms.simulation.policies import BanditPolicy, Custom, Greedy
from manyarms.simulation.recommending import best_mean
from manyarms.simulation.run import Run
from manyarms.simulation.world import as_contexts

_STRETCH = 1024


@dataclass(frozen=True)
class _Exploring(rules.Rule):
    """The greedy rule, but for the rounds that a run plays at random, as its compiled loop does."""

    run: Run

    def choose(
        self, posterior: Posterior, search: rules.Search, request: rules.Request
    ) -> NDArray[Any]:
        problem, end = self.run.problem, request.stream.first + request.n
        picks = self.run.explore(request.stream.first, end)
        index = problem.row_numbers
        found = (problem.sample.numbers if search.space.schema.size is None else index)[picks]
        if (greedy := picks < 0).any():
            contexts = request.contexts
            contexts = contexts[greedy] if contexts is not None and len(contexts) > 1 else contexts
            rest = replace(request, n=int(greedy.sum()), contexts=contexts)
            found[greedy] = rules.Greedy().choose(posterior, search, rest)
        if request.once and not greedy.all():
            untried = np.setdiff1d(index[search.allows(index)], found[greedy])
            rng = np.random.default_rng([self.run.seed, end])
            found[~greedy] = rng.choice(untried, (~greedy).sum(), replace=False)
        return found


def _own(rule: rules.Rule) -> rules.Rule:
    """A copy for one run. Were state to pass from run to run, no certificate would hold."""
    try:
        return deepcopy(rule)
    except TypeError as error:
        raise InputError(
            f"each run needs its own copy of the rule {type(rule).__name__}, but: {error}"
        ) from None


def _start(run: Run) -> Any:
    problem = run.problem
    if isinstance(run.policy, BanditPolicy):
        goals = problem.goals
        bandit = Bandit(
            problem.space,
            problem.model,
            rule=_Exploring(run) if isinstance(run.policy, Greedy) else _own(run.policy.rule),
            seed=run.seed,
            once=problem.once,
            minimize=problem.minimize and goals is None,
            horizon=run.rounds,
            bounds=problem.bounds,
            goals=goals.aims.goal_texts if goals else None,
            limits=goals.aims.limit_texts if goals else None,
            outcomes=goals.outcomes if goals else None,
        )
        for arguments in problem.earlier:
            bandit.observe_many(**arguments)
        return bandit
    assert isinstance(run.policy, Custom)
    agent = run.policy.start(problem.space, run.seed)
    for name in ("choose", "observe"):
        if not (hasattr(agent, name) or hasattr(agent, f"{name}_many")):
            raise InputError(f"policy {run.policy} returned {agent!r}, which has no {name}()")
    return agent


class PlainLoop:
    """Plays an agent, and gives it each result when the schedule says that it is known."""

    def __init__(self, run: Run) -> None:
        self.run, self.agent = run, _start(run)
        self._contextual = run.problem.contexts is not None
        self._pending: deque[tuple[Any, Any, Floats]] = deque()
        self._known = 0
        self._played: set[int] = set()

    def play(
        self, tick: Callable[[int], None], watch: Callable[[int, Floats], None] | None = None
    ) -> None:
        """`watch` hears the rounds played and the next contexts, before each batch is chosen."""
        run, batch = self.run, self.run.schedule.batch
        length = max(1, _STRETCH // batch) * batch
        for first in range(0, run.rounds, length):
            end = min(first + length, run.rounds)
            contexts, result_of = run.contexts(first, end), self._results(first, end)
            visible = run.schedule.visible(first, end).tolist()
            chosen, means, optimism = np.empty(end - first, np.int64), np.empty(end - first), 0.0
            for start in range(0, end - first, batch):
                part = slice(start, start + batch)
                self.show(visible[start])
                if watch:
                    watch(first + start, contexts[part])
                actions = self._choose(contexts[part])
                rows = self._rows_of(actions, len(contexts[part]))
                chosen[part], means[part] = rows.index, run.world.means(rows, contexts[part])
                if run.problem.scores_optimism(run.policy):
                    optimism += inspecting.optimism(
                        self.agent, first + start, rows, as_contexts(contexts[part])
                    )
                for step, action in enumerate(actions, start):
                    reward = result_of(step, chosen[step], means[step])
                    self._pending.append((action, reward, contexts[step]))
                tick(len(actions))
            run.account(first, chosen, means, optimism)

    def recommend(self) -> None:
        """After the last round, have the run measure what the agent recommends, if anything."""
        run, agent = self.run, self.agent
        by_bandit = isinstance(run.policy, BanditPolicy)
        if not run.problem.recommends or not (by_bandit or hasattr(agent, "recommend")):
            return

        def recommended(context: Floats) -> Rows:
            given = self._given("context", context)
            if by_bandit:
                return best_mean(*inspecting.belief_of(agent, given.get("context")))
            return self._rows_of([agent.recommend(**given)], 1)

        try:
            self.show(run.rounds)
        except InputError:  # a model that rules out the last results recommends nothing
            return
        run.recommend(recommended)

    def _results(self, first: int, end: int) -> Callable[[int, int, float], Any]:
        """From a step after `first`, its row and its mean, to a reward or a dict of outcomes."""
        run, truth = self.run, self.run.problem.truth
        if not isinstance(truth, GoalTruth | GoalTable):
            values, laws, noise = truth.noise.outcomes, run.world.laws, run.noise(first, end)
            return lambda step, row, mean: respond(values, laws, row, mean, noise[step])
        assert isinstance(run.world, GoalWorld)
        parts = {
            name: (it.noise.outcomes, run.world.outcomes[name], run.noise(first, end, it.noise, at))
            for at, (name, it) in enumerate(truth.sources.items())
        }
        return lambda step, row, _: {
            name: respond(values, world.laws, row, world.table[row], noise[step])
            for name, (values, world, noise) in parts.items()
        }

    def _choose(self, contexts: Floats) -> list[Any]:
        agent, count = self.agent, len(contexts)
        if same := self.run.problem.same:
            return list(agent.choose_many(count, same=same))
        if hasattr(agent, "choose") and (count == 1 or not hasattr(agent, "choose_many")):
            return [agent.choose(**self._given("context", context)) for context in contexts]
        return list(agent.choose_many(count, **self._given("context", contexts)))

    def _given(self, name: str, contexts: Floats) -> dict[str, Floats]:
        return {name: contexts} if self._contextual else {}

    def _rows_of(self, actions: list[Any], count: int) -> Rows:
        problem, policy = self.run.problem, self.run.policy
        rows = problem.space.encode(actions)
        if len(rows) != count or (problem.schema.size is not None and rows.index.min() < 0):
            raise InputError(f"policy {policy} must choose {count} of the space's own actions")
        if problem.once:
            expected = len(self._played) + count
            self._played.update(rows.index.tolist())
            if len(self._played) < expected:
                raise InputError(f"policy {policy} repeated an action, but once=True")
        return rows

    def show(self, visible: int) -> None:
        """Let the agent learn the results up to number `visible`."""
        agent, count = self.agent, visible - self._known
        results = [self._pending.popleft() for _ in range(count)]
        self._known = visible
        if hasattr(agent, "observe") and (count == 1 or not hasattr(agent, "observe_many")):
            for action, reward, context in results:
                agent.observe(action, reward, **self._given("context", context))
        elif count:
            actions, rewards, contexts = map(list, zip(*results, strict=True))
            agent.observe_many(actions, rewards, **self._given("contexts", np.array(contexts)))
