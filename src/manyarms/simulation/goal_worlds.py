"""True values of several outcomes, and what each row is worth under goals and limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from manyarms.bandit.goals import Goals
from manyarms.errors import InputError
from manyarms.protocols import Bools, Floats, Ints, Schema
from manyarms.rules import front
from manyarms.simulation.truths import TableTruth, Truth
from manyarms.simulation.world import TableWorld, World

_DIRECTIONS, _ROWS_AT_ONCE = 4096, 256


@dataclass(frozen=True, kw_only=True)
class GoalWorld(TableWorld):
    """With one goal, `table` is its merit, or the worst one where a limit is broken.

    With several, it is 1 on the front and 0 elsewhere.
    """

    outcomes: Mapping[str, TableWorld]
    allowed: Bools
    """The rows that meet every limit."""
    heights: Floats = field(repr=False)
    """rows × goals: from 0 at each goal's worst to 1 at its best, and 0 where not `allowed`."""

    @classmethod
    def of(cls, goals: Goals, outcomes: Mapping[str, TableWorld]) -> "GoalWorld":
        frame = pl.DataFrame({name: world.table for name, world in outcomes.items()})
        frame = frame.with_columns(goals.known.whole(goals.columns))
        merits = goals.aims.merits(frame)
        defined = np.asarray(np.isfinite(merits).all(axis=1))
        allowed = goals.aims.met(frame) & defined
        if not defined.any():
            raise InputError("the goals have no value in any row")
        worst, best = (end(merits[defined], axis=0) for end in (np.min, np.max))
        merits = np.where(allowed[:, None], merits, worst)
        # A goal that is the same in every row must not leave the front without volume.
        heights = np.where(best > worst, merits - worst, allowed[:, None])
        heights /= np.where(best > worst, best - worst, 1)
        table = merits[:, 0]
        if merits.shape[1] > 1:
            table = front.on_front(np.where(allowed[:, None], merits, np.nan)).astype(np.float64)
        return cls(table, outcomes=outcomes, allowed=allowed, heights=heights)

    def volumes(self, rows: Ints) -> Floats:
        """In each of a fixed spread of directions, what these rows dominate."""
        ways, rows = front.even_directions(_DIRECTIONS, self.heights.shape[1]), np.unique(rows)
        rows, held = rows[front.on_front(self.heights[rows])], np.zeros(_DIRECTIONS)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = front.volumes(self.heights[rows[start : start + _ROWS_AT_ONCE]], ways)
            held = np.maximum(held, part.max(axis=1))
        return held

    def missed(self, volumes: Floats) -> float:
        """The share of the front's hypervolume that `volumes` lack."""
        return max(1 - float(volumes.sum()) / self._whole, 0) if self._whole else 0.0

    @cached_property
    def _whole(self) -> float:
        return float(self.volumes(np.flatnonzero(self.table)).sum())


@dataclass(frozen=True, eq=False)
class GoalTruth(Truth):
    """Each outcome has a truth of its own, and so a world of its own in each run."""

    goals: Goals
    sources: Mapping[str, Truth]

    def world(self, schema: Schema, key: int) -> GoalWorld:
        keys = np.random.SeedSequence(key).generate_state(len(self.sources), np.uint64) >> 1
        worlds = {}
        for (name, source), own in zip(self.sources.items(), keys.tolist(), strict=True):
            world = source.world(schema, own)
            assert isinstance(world, TableWorld)
            worlds[name] = world
        return GoalWorld.of(self.goals, worlds)

    def __str__(self) -> str:
        return "; ".join(f"for {name}, {source}" for name, source in self.sources.items())


@dataclass(frozen=True, eq=False)
class GoalTable(TableTruth):
    """Known outcomes, the same in every run."""

    fixed: GoalWorld
    sources: Mapping[str, Truth]

    def world(self, schema: Schema, key: int) -> World:
        return self.fixed

    def __str__(self) -> str:
        return "the table's own outcomes"
