"""When the posterior sees results, and how it forgets them."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from manyarms.protocols import Contexts, Observations, Posterior, Rows, Schema, State

# Forgetting happens in this many steps a half-life, as each step costs O(d³).
_FADES_A_HALF_LIFE = 32
_FORGOTTEN = 1e-15
_COLUMNS = ("numbers", "codes", "index", "rewards", "weights", "context_numbers", "context_codes")


def _columns(batch: Observations) -> list[Any]:
    rows, contexts = batch.rows, batch.contexts
    extra = [] if contexts is None else [contexts.numbers, contexts.codes]
    return [rows.numbers, rows.codes, rows.index, batch.rewards, batch.weights, *extra]


def _from_columns(columns: list[Any]) -> Observations:
    contexts = Contexts(*columns[5:]) if columns[5:] else None
    return Observations(Rows(*columns[:3]), columns[3], columns[4], contexts)


def _joined(batches: list[Observations]) -> Observations:
    if len(batches) == 1:
        return batches[0]
    return _from_columns([*map(np.concatenate, zip(*map(_columns, batches), strict=True))])


class Learner:
    """Passes results to a posterior `refresh` at a time, halving their weight each half-life."""

    def __init__(self, posterior: Posterior, refresh: int, half_life: float | None) -> None:
        self.posterior, self._refresh, self._half_life = posterior, refresh, half_life
        self._waiting: list[Observations] = []
        self._waiting_count = self._learnt = 0
        if half_life is not None:
            posterior.fade(1.0)  # a model that cannot forget says so now

    def observe(self, batch: Observations) -> None:
        """Take all of a checked batch, or raise and take none."""
        count = self._waiting_count + len(batch)
        if ready := count - count % self._refresh:
            joined = _joined([*self._waiting, batch])
            self._teach(self.posterior, joined if ready == count else joined[:ready])
            self._waiting = [] if ready == count else [joined[np.arange(ready, count)]]
            self._learnt += ready
        else:
            self._waiting.append(batch)
        self._waiting_count = count - ready

    def _teach(self, posterior: Posterior, batch: Observations) -> None:
        if self._half_life is not None:
            period = max(1, int(self._half_life / _FADES_A_HALF_LIFE))
            keep = 0.5 ** (period / self._half_life)
            steps = (self._learnt + np.arange(-1, len(batch))) // period
            if steps[-1] > steps[0]:
                posterior.fade(keep ** int(steps[-1] - steps[0]))
            if steps[-1] > steps[1]:
                kept = keep ** (steps[-1] - steps[1:])
                batch = replace(batch, weights=batch.weights * kept)[kept > _FORGOTTEN]
        posterior.update(batch)

    def informed(self, schemas: list[Schema]) -> Posterior:
        """The posterior on all results, those that wait for a refresh included."""
        if not self._waiting:
            return self.posterior
        # A posterior may hold one of `schemas`, whose sample leads to the whole catalogue.
        owners = (getattr(schema.sample, "__self__", schema) for schema in schemas)
        twin = copy.deepcopy(self.posterior, {id(owner): owner for owner in owners})
        self._teach(twin, _joined(self._waiting))
        return twin

    def state(self) -> State:
        columns = _columns(_joined(self._waiting)) if self._waiting else []
        waiting = dict(zip(_COLUMNS, map(np.array, columns), strict=False))
        return {"learnt": np.array(self._learnt), **waiting}

    def restore(self, state: State) -> None:
        columns = [np.array(state[name]) for name in _COLUMNS if name in state]
        self._waiting = [_from_columns(columns)] if columns else []
        self._waiting_count, self._learnt = sum(map(len, self._waiting)), int(state["learnt"])
