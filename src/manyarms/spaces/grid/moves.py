"""Steps from a combination to others that meet the same conditions.

A step changes some factors, and then mends each condition that it broke by changing another.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from manyarms.protocols import Bools, Codes, Ints
from manyarms.spaces.grid.condition import Clause
from manyarms.spaces.grid.lattice import steps_within
from manyarms.spaces.grid.layout import Layout

_LEVELS_PER_STEP = 256
_SIZES_OF_STEP = 7  # for a range, each way
_TIED_MOVES = 384
_MENDING_ROUNDS = 4
_SMALLEST_SHAKE, _LARGEST_SHAKE = 0.003, 0.5  # shares of a range


class Group(NamedTuple):
    """Factors that conditions tie together, and the settings of them that are allowed."""

    factors: list[int]
    settings: Codes
    offsets: Ints
    """What each setting adds to a row number, in order."""


class Moves:
    """Rows of digits in, rows of digits out. A step that cannot be mended stays put."""

    def __init__(self, layout: Layout, clauses: Sequence[Clause], groups: list[Group]) -> None:
        self.layout, self._clauses = layout, clauses
        self._groups = [group for group in groups if len(group.factors) > 1]
        tied = {f for clause in clauses if len(clause.factors) > 1 for f in clause.factors}
        self.tied = np.array(sorted(tied), np.int64)
        turns = [_turns(layout, factor) for factor in range(len(layout.counts))]
        # A move is mended through a factor picked at random, so it is worth making several times.
        copies = _TIED_MOVES // max(sum(len(turns[factor]) for factor in tied), 1)
        for factor in tied:
            turns[factor] = np.tile(turns[factor], np.clip(copies, 1, len(tied) - 1))
        self._turns = np.concatenate(turns)
        self.factors = np.repeat(np.arange(len(turns)), [*map(len, turns)])
        """The factor that each of the first `neighbours` changes."""
        self._shakes = 32 * bool(tied or layout.fine.any())

    @property
    def count(self) -> int:
        """Of each row's `neighbours`."""
        return len(self._turns) + self._shakes

    @property
    def is_random(self) -> bool:
        """Whether a row has other `neighbours` each time."""
        return self._shakes > 0

    def neighbours(self, digits: Codes, rng: Generator) -> Codes:
        """rows × `count` × factors: steps along each factor in turn, and then random ones."""
        counts, fine = self.layout.counts[self.factors], self.layout.fine[self.factors]
        now, turns = digits[:, self.factors], self._turns
        levels = (now + turns) % counts
        if fine.any():
            sizes = np.where(np.abs(turns) > 1, rng.uniform(0.5, 1.5, now.shape), 1) * turns
            levels = np.where(fine, (now + sizes.round()).clip(0, counts - 1), levels)
        near = digits[:, None].repeat(self.count, axis=1)
        held = np.empty(near.shape[:2], np.int64)
        near[:, np.arange(len(turns)), self.factors], held[:, : len(turns)] = levels, self.factors
        shaken, moved = self._shake(digits.repeat(self._shakes, axis=0), rng)
        near[:, len(turns) :] = shaken.reshape(len(digits), self._shakes, digits.shape[1])
        held[:, len(turns) :] = moved.reshape(len(digits), self._shakes)
        return self.settled(digits, near, held, rng)

    def shaken(self, digits: Codes, rng: Generator) -> Codes:
        """One random step from each row, of any size."""
        near, held = self._shake(digits, rng)
        return self.settled(digits, near[:, None], held[:, None], rng)[:, 0]

    def settled(self, digits: Codes, near: Codes, held: Ints, rng: Generator) -> Codes:
        """rows × steps × factors, mended, or failing that put back to their row of `digits`."""
        flat = near.reshape(-1, digits.shape[1])
        failed = np.flatnonzero(~self.mend(flat, held.ravel(), rng))
        flat[failed] = digits[failed // near.shape[1]]
        return flat.reshape(near.shape)

    def mend(
        self, digits: Codes, held: Ints, rng: Generator, rounds: int = _MENDING_ROUNDS
    ) -> Bools:
        """Change rows in place, but not in their `held` factor. Says which meet all clauses."""
        waiting = np.arange(len(digits))
        for rounds_left in range(rounds * bool(len(self.tied)), -1, -1):
            broken = np.zeros(len(waiting), np.bool_)
            for clause in self._clauses if len(waiting) else ():
                broken |= (failing := ~clause.holds(digits[waiting]))
                if rounds_left and len(rows := waiting[failing]):
                    self._mend_clause(clause, digits, rows, held, rng)
            waiting = waiting[broken]
        met = np.ones(len(digits), np.bool_)
        met[waiting] = False
        return met

    def _mend_clause(
        self, clause: Clause, digits: Codes, rows: Ints, held: Ints, rng: Generator
    ) -> None:
        """By one of its sums. Unless it is just a sum, a factor may be drawn afresh instead."""
        sums = clause.sums
        ways = rng.integers(len(sums) + (len(sums) != 1 or not sums[0].required), size=len(rows))
        for way in np.unique(ways):
            part = digits[some := rows[ways == way]]
            if way < len(sums):
                sums[way].mend(part, held[some], rng)
            else:
                factors = rng.choice(clause.factors, len(some))
                free = np.flatnonzero(factors != held[some])
                part[free, factors[free]] = rng.integers(self.layout.counts[factors[free]])
            digits[some] = part

    def _shake(self, digits: Codes, rng: Generator) -> tuple[Codes, Ints]:
        """The changed rows, and for each a factor that surely changed."""
        counts, fine, (count, width) = self.layout.counts, self.layout.fine, digits.shape
        each, held = (
            np.arange(count),
            rng.choice(np.flatnonzero(counts >= min(counts.max(), 2)), count),
        )
        sizes = np.exp(rng.uniform(np.log(_SMALLEST_SHAKE), np.log(_LARGEST_SHAKE), (count, 1)))
        chances = rng.uniform(-0.5, 1, (count, 1)) * np.where(fine, 1, sizes)
        moving = rng.random((count, width)) < chances
        moving[each, held] = True
        shifts = sizes * counts * rng.standard_normal((count, width))
        shifts = np.where(fine, np.sign(shifts) * np.ceil(np.abs(shifts)), 0)
        turned = (digits + rng.integers(1, np.maximum(counts, 2), (count, width))) % counts
        near = np.where(moving, np.where(fine, digits + shifts, turned), digits)
        if len(basis := self._basis):
            rows = each[rng.random(count) < 0.5]
            one, other = basis[rng.integers(len(basis), size=(2, len(rows)))]
            steps = one + other * rng.integers(-1, 2, (len(rows), 1))
            most = (counts / np.maximum(np.abs(steps), 1e-9)).min(axis=1, keepdims=True)
            times = np.ceil(sizes[rows] * most) * rng.choice([-1, 1], (len(rows), 1))
            near[rows] = digits[rows] + times * steps
        near = near.clip(0, counts - 1).astype(np.int32)
        for group in self._groups:
            rows = each[rng.random(count) < 0.1 / len(self._groups)]
            near[np.ix_(rows, group.factors)] = rng.choice(group.settings, len(rows))
        return near, held

    @cached_property
    def _basis(self) -> Ints:
        """Mending one equality may break another, which these steps never do."""
        sums = [each for clause in self._clauses for each in clause.required]
        return steps_within(sums, len(self.layout.counts))


def _turns(layout: Layout, factor: int) -> Ints:
    """The changes of level to try: all, or geometrically spaced ones if there are many."""
    count = int(layout.counts[factor])
    if layout.fine[factor]:
        ahead = np.geomspace(1, count, _SIZES_OF_STEP).astype(np.int64)
        return np.union1d(ahead, -ahead)
    if count <= _LEVELS_PER_STEP:
        return np.arange(1, count)
    ahead = np.geomspace(1, count // 2, _LEVELS_PER_STEP // 2).astype(np.int64)
    return np.union1d(ahead, count - ahead)
