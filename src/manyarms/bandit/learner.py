"""When the posterior sees results, and how it forgets them."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from manyarms.bandit.marks import Marks
from manyarms.protocols import Contexts, Ints, Observations, Posterior, Rows, Schema, State
from manyarms.protocols.data import sparse_from, sparse_state

# Forgetting happens in this many steps a half-life, as each step costs O(d³).
_FADES_A_HALF_LIFE = 32
_FORGOTTEN = 1e-15
_COLUMNS = ("numbers", "codes", "index", "rewards", "weights", "context_numbers", "context_codes")


def _columns(batch: Observations) -> list[Any]:
    rows, contexts = batch.rows, batch.contexts
    extra = [] if contexts is None else [contexts.numbers, contexts.codes]
    return [rows.numbers, rows.codes, rows.index, batch.rewards, batch.weights, *extra]


def _from_columns(columns: list[Any], state: State) -> Observations:
    contexts = Contexts(*columns[5:]) if columns[5:] else None
    rows = Rows(columns[0], columns[1], columns[2], sparse_from(state))
    marks = (np.array(state[name]) if name in state else None for name in Marks._fields)
    return Observations(rows, columns[3], columns[4], contexts, *marks)


def _widened(batch: Observations, shape: tuple[int, int]) -> Observations:
    """With the columns that contexts have gained while it waited."""
    count = len(batch)
    own = batch.contexts or Contexts(np.empty((count, 0)), np.empty((count, 0), np.int32))
    same = (own.numbers.shape[1], own.codes.shape[1]) == shape
    return batch if same else replace(batch, contexts=own.widened(*shape))


def _joined(batches: list[Observations]) -> Observations:
    if len(batches) == 1:
        return batches[0]
    if (last := batches[-1].contexts) is not None:
        batches = [
            _widened(batch, (last.numbers.shape[1], last.codes.shape[1])) for batch in batches
        ]
    return Observations.joined(batches)


class Learner:
    """Passes results to a posterior `refresh` at a time, halving their weight each half-life."""

    def __init__(self, posterior: Posterior, refresh: int, half_life: float | None) -> None:
        self.posterior, self._refresh, self._half_life = posterior, refresh, half_life
        self._waiting: list[Observations] = []
        self._waiting_count = self._learnt = 0
        self._period = max(1, int((half_life or 0) / _FADES_A_HALF_LIFE))
        self._ahead: Posterior | None = None
        """A fork that has learnt the waiting results, so that each is rehearsed only once."""
        if half_life is not None:
            posterior.fade(1.0)  # a model that cannot forget says so now

    def observe(self, batch: Observations, ahead: Posterior | None = None) -> None:
        """Take all of a checked batch. `ahead` is what `rehearse` returned for it, if asked."""
        ready, waiting = self._split(batch)
        if ready is not None:
            self._teach(self.posterior, ready)
            self._learnt += len(ready)
            self._waiting = [] if waiting is None else [waiting]
        else:
            self._waiting.append(batch)
        self._waiting_count = (self._waiting_count + len(batch)) % self._refresh
        self._ahead = ahead

    def resize(self, schema: Schema) -> None:
        """Take up a changed space, or context keys, which another outcome may have brought."""
        self.posterior.resize(schema)
        if schema.contextual:
            shape = schema.context_numbers, len(schema.context_levels)
            self._waiting = [_widened(batch, shape) for batch in self._waiting]

    def _split(self, batch: Observations) -> tuple[Observations | None, Observations | None]:
        """The results that a batch makes due, and those of its own that are left to wait."""
        if self._refresh == 1:
            return batch, None
        count = self._waiting_count + len(batch)
        if not (due := count - count % self._refresh):
            return None, batch
        joined = _joined([*self._waiting, batch])
        return (joined, None) if due == count else (joined[:due], joined[np.arange(due, count)])

    @property
    def is_prompt(self) -> bool:
        """Whether the posterior sees each result at once, and forgets none."""
        return self._refresh == 1 and self._half_life is None

    def is_one_step(self, count: int) -> bool:
        """Whether `count` results would go to a single `update`, which is whole or not at all."""
        fades = self._half_life is not None and np.ptp(self._periods(count)) > 0
        return self._refresh == 1 and not fades

    def rehearse(self, batch: Observations, schema: Schema) -> Posterior | None:
        """Raise if the posterior, resized to `schema`, would refuse a batch now or at a refresh.

        It is tried on a fork, so a posterior that has none passes. If results are left waiting,
        the fork that has learnt them is returned.
        """
        ready, waiting = self._split(batch)
        ahead = self._ahead if ready is None else None
        if (trial := (ahead or self.posterior).fork()) is None:
            return None
        trial.resize(schema)
        if ready is not None:
            self._teach(trial, ready)
        elif self._waiting and ahead is None:
            trial.update(_joined(self._waiting))
        if waiting is None:
            return None
        trial.update(waiting)
        return trial

    def _periods(self, count: int) -> Ints:
        """The period of forgetting of the last result learnt, and of each of the next `count`."""
        return (self._learnt + np.arange(-1, count)) // self._period

    def _teach(self, posterior: Posterior, batch: Observations) -> None:
        if self._half_life is not None:
            keep, steps = 0.5 ** (self._period / self._half_life), self._periods(len(batch))
            if steps[-1] > steps[0]:
                posterior.fade(keep ** int(steps[-1] - steps[0]))
            if steps[-1] > steps[1]:
                kept = keep ** (steps[-1] - steps[1:])
                batch = replace(batch, weights=batch.weights * kept)[kept > _FORGOTTEN]
        posterior.update(batch)

    def has_results(self, waiting: bool) -> bool:
        """Whether it has learnt any; or if those that are `waiting` count, been given any."""
        return bool(self._learnt or (waiting and self._waiting))

    def informed(self, schemas: list[Schema]) -> Posterior:
        """The posterior on all results, those that wait for a refresh included."""
        if not self._waiting:
            return self.posterior
        # A posterior may hold one of `schemas`, whose sample leads to the whole catalogue.
        owners = (getattr(schema.sample, "__self__", schema) for schema in schemas)
        shared = {id(owner): owner for owner in owners}
        twin = self.posterior.fork() or copy.deepcopy(self.posterior, shared)
        self._teach(twin, _joined(self._waiting))
        return twin

    def state(self) -> State:
        waiting = {}
        if self._waiting:
            batch = _joined(self._waiting)
            waiting = dict(zip(_COLUMNS, map(np.array, _columns(batch)), strict=False))
            waiting |= sparse_state(batch.rows.sparse)
            marks = {name: getattr(batch, name) for name in Marks._fields}
            waiting |= {name: np.array(it) for name, it in marks.items() if it is not None}
        return {"learnt": np.array(self._learnt), **waiting}

    def restore(self, state: State) -> None:
        self._ahead = None
        columns = [np.array(state[name]) for name in _COLUMNS if name in state]
        self._waiting = [_from_columns(columns, state)] if columns else []
        self._waiting_count, self._learnt = sum(map(len, self._waiting)), int(state["learnt"])
