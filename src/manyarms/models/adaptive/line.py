"""A round in a few microseconds, for as long as the evidence asks for a line and nothing more."""

from dataclasses import dataclass

import numpy as np

from manyarms.kernels.adaptive.pool import JITTER, draw_line, learn_line
from manyarms.models.adaptive.knowledge import Knowledge
from manyarms.models.adaptive.solvers import Dense
from manyarms.protocols import Floats, Observations, Rows, Schema

_QUEUE = 1024
_FARTHEST_TARGET = 30.0  # in standard units; a reward beyond may be wild, which needs a refit


@dataclass
class Line:
    """Results go straight into the dense solution, and wait in a queue to be pooled."""

    solution: Dense
    centre: float
    unit: float
    """Of the rewards."""
    queue: Floats
    """The numbers of waiting results; see `learn_line`."""
    rows: list[int]
    rewards: list[float]
    room: int
    """How many can wait before a refit is due."""

    @classmethod
    def of(cls, known: Knowledge, schema: Schema, last: "Line | None") -> "Line | None":
        """None unless `known` is a line in every raw column, with noise of one variance."""
        shared, likelihood = known.shared, known.shared.likelihood
        terms, columns, solution = shared.prior.terms, shared.columns, shared.solution
        if (
            terms.own
            or terms.bent
            or terms.related
            or likelihood.ranked
            or schema.contextual
            or schema.sparse
        ):
            return None
        if known.corrections.needed:
            return None
        if not isinstance(solution, Dense) or columns.levels or not columns.affine or schema.levels:
            return None
        if np.isfinite([likelihood.noise.wild_low, likelihood.noise.wild_high]).any():
            return None
        queue = np.empty((_QUEUE + 1, schema.dim + 2)) if last is None else last.queue
        queue[-1, -1] = likelihood.trial_variance + JITTER
        room = int(min(known.schedule.refit_due - known.schedule.count - 1, _QUEUE))
        centre = float(likelihood.reward(np.zeros(1))[0])
        return cls(solution, centre, likelihood.unit, queue, [], [], room)

    def __post_init__(self) -> None:
        self._belief, columns = self.solution.belief, self.solution.basis.prior.columns
        self._units, self._columns = columns.continuous_scale.units, columns.continuous
        self._weights = np.zeros(len(columns.scale))

    def draw(self, scale: float, key: int, number: int) -> Floats:
        """Weights on the raw columns, in a buffer that the next call reuses."""
        draw_line(self._belief, self._units, self._columns, key, number, scale, self._weights)
        return self._weights

    def learn(self, row: int, numbers: Floats, reward: float) -> bool:
        """False if the result must take the long way."""
        place, target = len(self.rows), (reward - self.centre) / self.unit
        if place >= self.room or not -_FARTHEST_TARGET < target < _FARTHEST_TARGET:
            return False
        learn_line(self._belief, self._units, self._columns, self.queue, place, numbers, target)
        self.rows.append(row)
        self.rewards.append(reward)
        return True

    def queued(self) -> Observations:
        count = len(self.rows)
        numbers, codes = self.queue[:count, :-2], np.empty((count, 0), np.int32)
        rows = Rows(numbers, codes, np.array(self.rows, np.int64))
        return Observations(rows, np.array(self.rewards), np.ones(count))

    def ellipsoid(self) -> tuple[Floats, Floats]:
        """The mean and covariance of the weights on the raw columns."""
        mean, root = self.solution.moments
        raw = np.zeros((1 + len(root), len(self._weights)))
        raw[:, self._columns] = np.vstack([mean, root])[:, 1:] * self._units[1]
        return raw[0], raw[1:].T @ raw[1:]
