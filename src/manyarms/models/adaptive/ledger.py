"""When observations reach the fits, so that the cost of a round levels off."""

import numpy as np

from manyarms.models.adaptive.tally import Tally, joined, restored_rows, rows_state
from manyarms.protocols import Observations, Schema, State

_SETTLE_SHARE = 1 / 50
_MOST_WAITING = 4096
_SAMPLE_SHARE = 1 / 5
_SAMPLE_ROWS = 512
_COUNTERS = (
    "keep",
    "count",
    "settled_count",
    "sampled_count",
    "seen",
    "settled_seen",
    "settled_memory",
)


class Ledger:
    """Observations, as a `settled` tally that choices use and a `sample` that variances use.

    The first is renewed once a fiftieth of the data is new to it, and the second at a fifth.
    """

    def __init__(self, schema: Schema) -> None:
        self.settled = self.sample = Tally.empty(schema.dim, len(schema.levels))
        self._nothing = Observations(self.settled.rows, np.empty(0), np.empty(0))
        self._waiting: list[Observations] = []
        self._waiting_rows = 0
        self._latest: Tally | None = self.settled
        self.keep = 1.0
        """Fading not yet applied. Waiting weights are stored divided by it."""
        self.count = self.settled_count = self.sampled_count = 0.0
        """Faded numbers of observations."""
        self.seen = self.settled_seen = 0.0
        """The same, unfaded."""
        self.settled_memory = 0.0
        """`count` as it was when the tally was settled."""

    def add(self, new: Observations) -> None:
        rows = new.rows[np.arange(len(new))]
        self._waiting.append(Observations(rows, new.rewards.copy(), new.weights / self.keep))
        self._waiting_rows += len(new)
        self.count += len(new)
        self.seen += len(new)
        self._changed()

    def fade(self, keep: float) -> None:
        self.keep *= keep
        self.count *= keep
        self.settled_count *= keep
        self.sampled_count *= keep
        self._changed()

    def latest(self) -> Tally:
        """Every observation so far."""
        if self._latest is None:
            waiting = self._joined()
            faded = Observations(waiting.rows, waiting.rewards, waiting.weights * self.keep)
            self._latest = self.settled.faded(self.keep).plus(faded)
        return self._latest

    def _changed(self) -> None:
        self._latest = None
        new = self.count - self.settled_count
        quiet = self.keep > 1 - _SETTLE_SHARE and self._waiting_rows < _MOST_WAITING
        if quiet and new <= _SETTLE_SHARE * self.count:
            return
        self.settled = self.latest()
        self._waiting, self._waiting_rows, self.keep = [], 0, 1.0
        self.settled_count = self.settled_memory = self.count
        self.settled_seen = self.seen
        if self.count - self.sampled_count >= _SAMPLE_SHARE * self.count:
            self.sample, self.sampled_count = self.settled.thinned(_SAMPLE_ROWS), self.count

    def _joined(self) -> Observations:
        parts = [self._nothing, *self._waiting]
        return Observations(
            joined([part.rows for part in parts]),
            np.concatenate([part.rewards for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def state(self) -> State:
        waiting = self._joined()
        return {
            **self.settled.state("settled_"),
            **self.sample.state("sample_"),
            **rows_state(waiting.rows, "waiting_"),
            "waiting_results": np.array([waiting.rewards, waiting.weights]),
            "counters": np.array([getattr(self, name) for name in _COUNTERS]),
        }

    def restore(self, state: State) -> None:
        self.settled = Tally.restored(state, "settled_")
        self.sample = Tally.restored(state, "sample_")
        rows = restored_rows(state, "waiting_")
        self._waiting = [Observations(rows, *np.array(state["waiting_results"]))]
        self._waiting_rows, self._latest = len(rows), None
        for name, value in zip(_COUNTERS, state["counters"].tolist(), strict=True):
            setattr(self, name, value)
