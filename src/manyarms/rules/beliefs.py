"""The posteriors of several outcomes as one, whose scores say how well actions meet the goals."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyarms.errors import UnsupportedError
from manyarms.kernels.random import substream, uniforms
from manyarms.protocols import (
    Contexts,
    EffectsPosterior,
    Floats,
    Observations,
    Posterior,
    Prediction,
    Rows,
    Scores,
    Space,
    Stream,
)
from manyarms.rules.front import directions
from manyarms.rules.objective import Ground, Judged, Objective
from manyarms.rules.rule import Scorer
from manyarms.tuning import GOAL_TUNING

_SURVEYED = 256
_SURVEY_DRAWS = 8
_NODES, _VALUES_AT_ONCE, _ROWS_AT_ONCE = 512, 1 << 18, 4096
_WAYS, _FIRST_OUTCOME = 100, 101  # purposes of substreams, clear of those that models use


@dataclass(frozen=True)
class GoalScores(Scores):
    """n scores, each from one score of every outcome and one direction among the goals."""

    beliefs: "Beliefs"
    parts: Mapping[str, Scores]
    """n scores for each outcome, or one for all n."""
    ways: Floats
    """n × goals."""
    sign: float = 1.0

    def __len__(self) -> int:
        return len(self.ways)

    def __getitem__(self, which: slice) -> "GoalScores":
        parts = {name: it if len(it) == 1 else it[which] for name, it in self.parts.items()}
        return replace(self, parts=parts, ways=self.ways[which])

    def __neg__(self) -> "GoalScores":
        return replace(self, sign=-self.sign)

    def values(self, rows: Rows) -> Floats:
        return self.sign * self.beliefs.worth(self.beliefs.judge(self.parts, rows), self.ways)


@dataclass(frozen=True)
class Beliefs(Posterior):
    """What a rule is given when there are goals. It is made anew for each request.

    Each draw has a direction of its own among several goals; `expected` and `predict` share one.
    """

    objective: Objective
    posteriors: Mapping[str, Posterior]
    bounds: Mapping[str, tuple[float, float]]
    unmeasured: set[str]
    """The outcomes whose scale is still unknown."""
    space: Space
    tested: Callable[[], Rows]
    """Gives the actions that have a result for any outcome."""
    stream: Stream
    contexts: Contexts | None
    one_way: bool = False
    """Whether draws too share the direction of `expected`."""

    @property
    def draws_at_once(self) -> int:  # type: ignore[override]
        return min(posterior.draws_at_once for posterior in self.posteriors.values())

    def update(self, observations: Observations) -> None:
        raise UnsupportedError("give results to the bandit")

    def outcomes(self, parts: Mapping[str, Scores], rows: Rows) -> dict[str, Floats]:
        """The outcomes, in their own units, that go with scores."""
        return {name: self._in_units(name, part.values(rows)) for name, part in parts.items()}

    def _in_units(self, name: str, values: Floats) -> Floats:
        values = self.posteriors[name].to_reward(values)
        return values.clip(*self.bounds[name]) if name in self.bounds else values

    def judge(self, parts: Mapping[str, Scores], rows: Rows) -> Judged:
        return self.objective.judge(self.outcomes(parts, rows), rows)

    def worth(self, judged: Judged, ways: Floats) -> Floats:
        """n × rows scores, from n × goals `ways`. `judged` has n values for each row, or one."""
        if self.objective.goals == 1 and not len(judged.holds):
            merits: Floats = np.nan_to_num(judged.merits[0], nan=-1e150)
            return merits.repeat(len(ways) // len(merits) or 1, axis=0)
        if judged.merits.shape[1] == 1:
            return np.asarray(self.ground.reached(judged, ways[None])[0], np.float64)
        return self.ground.reached(judged, ways[:, None])[:, 0].astype(np.float64)

    @cached_property
    def survey(self) -> Rows:
        """A spread of the space's actions."""
        return self.space.offered().sample(_SURVEYED)

    @cached_property
    def ground(self) -> Ground:
        context = None if self.contexts is None else self.contexts[:1]
        judged = self.judge(self.worlds(Stream(0, 0), _SURVEY_DRAWS, context), self.survey)
        return Ground.of(judged, GOAL_TUNING.margin)

    def worlds(
        self,
        stream: Stream,
        n: int,
        contexts: Contexts | None,
        scorers: Mapping[str, Scorer] | None = None,
    ) -> dict[str, Scores]:
        """n draws of each outcome: honest ones, unless it has a scorer."""
        return {
            name: (scorers or {}).get(name, posterior.belief)(
                substream(stream, _FIRST_OUTCOME + at), n, contexts
            )
            for at, (name, posterior) in enumerate(self.posteriors.items())
        }

    def _ways(self, stream: Stream, n: int) -> Floats:
        goals = range(self.objective.goals)
        lots = [uniforms(substream(substream(stream, _WAYS), goal), n) for goal in goals]
        return directions(np.column_stack(lots))

    def draw(
        self,
        stream: Stream,
        n: int,
        contexts: Contexts | None,
        scorers: Mapping[str, Scorer] | None = None,
    ) -> Scores:
        ways = self._ways(self.stream, 1).repeat(n, 0) if self.one_way else self._ways(stream, n)
        return GoalScores(self, self.worlds(stream, n, contexts, scorers), ways)

    def at_means(self, contexts: Contexts | None, ways: Floats) -> Scores:
        """A score for each direction, as if each outcome had its posterior's central value."""
        means = {name: it.mean_draw(contexts) for name, it in self.posteriors.items()}
        return GoalScores(self, means, ways)

    def expected(self, contexts: Contexts | None) -> Scores:
        return self.at_means(contexts, self._ways(self.stream, 1))

    def marginals(
        self, rows: Rows, contexts: Contexts | None, count: int = _NODES, spread: float = 1.0
    ) -> Iterator[Judged]:
        """For a block of rows at a time, `count` values that each row's outcomes may have.

        The default model's come from its quantiles, so that no luck tells two rows apart, and
        stray `spread` times as far as honest ones.
        """
        from scipy.special import ndtri  # slow to import, and a plain bandit may not need it

        normal = spread * ndtri((np.arange(count) + 0.5) / count)[:, None]
        step = min(_VALUES_AT_ONCE // count, _ROWS_AT_ONCE)
        for start in range(0, len(rows) or 1, step):
            part, outcomes = rows[start : start + step], {}
            for at, (name, posterior) in enumerate(self.posteriors.items()):
                if not len(part):
                    values: Floats = np.empty((count, 0))
                elif isinstance(posterior, EffectsPosterior):
                    sd = np.sqrt(posterior.variance(part, contexts, posterior.honest))
                    deviates = np.random.default_rng(at).permutation(normal)
                    values = posterior.expected(contexts).values(part) + deviates * sd
                else:
                    values = posterior.belief(Stream(at, 0), count, contexts).values(part)
                outcomes[name] = self._in_units(name, values)
            yield self.objective.judge(outcomes, part)

    def predict(self, rows: Rows, contexts: Contexts | None, level: float) -> Prediction:
        way = self._ways(self.stream, 1)
        parts = (summarised(self.worth(it, way), level) for it in self.marginals(rows, contexts))
        return Prediction(*np.hstack([*parts]))


def summarised(values: Floats, level: float) -> Floats:
    """3 × rows: the mean and a central interval of n × rows values, of those that are not NaN."""
    counts = (~np.isnan(values)).sum(axis=0)
    places = np.rint(np.outer([(1 - level) / 2, (1 + level) / 2], counts - 1)).astype(np.int64)
    ends = np.take_along_axis(np.sort(values, axis=0), places, axis=0)
    return np.vstack([np.nansum(values, axis=0) / np.where(counts, counts, np.nan), ends])
