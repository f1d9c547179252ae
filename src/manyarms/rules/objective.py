"""From values of the outcomes to one number for each action, by the goals and the limits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from manyarms import limits
from manyarms.protocols import Bools, Floats, Rows
from manyarms.rules.front import reach
from manyarms.tables.conditions.aims import Aims, Values
from manyarms.tables.conditions.naming import names_in
from manyarms.tables.conditions.values import Numbers

_NO_ERROR = np.zeros(1)
_LARGEST_VOLUME = 1e24  # so that sums of volumes stay within float32
_WILD = 3.0  # times the range of the better nine tenths; one wild cost must not set the scale


class Judged(NamedTuple):
    """What some values of the outcomes are worth. Each array ends in n × rows."""

    values: Floats
    """Of each goal's expression."""
    merits: Floats
    """The same, turned so that higher is better. NaN where an expression has no value."""
    holds: Bools
    """For each limit."""
    gaps: Floats
    """How far apart each limit's two sides are."""

    @property
    def met(self) -> Bools:
        return np.asarray(self.holds.all(axis=0))

    @staticmethod
    def joined(parts: Sequence["Judged"], axis: int) -> "Judged":
        """More values, along axis 1, or more rows, along axis 2."""
        return Judged._make(np.concatenate(each, axis) for each in zip(*parts, strict=True))

    def first(self, rows: int) -> "Judged":
        return Judged._make(part[..., :rows] for part in self)


@dataclass(frozen=True)
class Objective:
    """Goals, and the limits that depend on outcomes."""

    aims: Aims
    known: Callable[[Rows], Values]
    """Gives the columns that are not learnt."""
    signs: Mapping[str, float]
    """For each outcome: 1 if more is always better, -1 if less is, and otherwise 0."""

    @property
    def goals(self) -> int:
        return len(self.aims.goals)

    def without_limits_on(self, outcomes: set[str]) -> Self:
        if not outcomes:
            return self
        kept = (limit for limit in self.aims.limits if outcomes.isdisjoint(names_in(limit.tree)))
        return replace(self, aims=Aims(self.aims.goals, tuple(kept)))

    def judge(self, outcomes: Mapping[str, Floats], rows: Rows) -> Judged:
        """From n × rows values of each outcome."""
        shape = next(iter(outcomes.values())).shape
        columns = dict(self.known(rows))
        columns |= {name: Numbers(values, _NO_ERROR) for name, values in outcomes.items()}
        values, merits = np.empty((2, self.goals, *shape))
        for at, goal in enumerate(self.aims.goals):
            values[at] = (value := goal.value(columns).clip(-limits.MAGNITUDE, limits.MAGNITUDE))
            merits[at] = goal.merit(value)
        holds = np.empty((len(self.aims.limits), *shape), np.bool_)
        gaps = np.empty(holds.shape)
        for at, limit in enumerate(self.aims.limits):
            holds[at], gaps[at] = limit.judged(columns)
        return Judged(values, merits, holds, gaps)


class Ground(NamedTuple):
    """The units in which goals and limits are weighed against each other."""

    worst: Floats
    span: Floats
    """For each goal: the merit that counts as 0, and the rise from there that counts as 1."""
    units: Floats
    """For each limit: the gap that counts as 1."""

    @classmethod
    def of(cls, judged: Judged, margin: float) -> Self:
        """From draws for a spread of actions."""
        ends = np.array([_ends(merits) for merits in judged.merits])
        span = ends[:, 1] - ends[:, 0]
        units = np.nan_to_num(judged.gaps).mean(axis=(1, 2))
        return cls(ends[:, 0] - margin * span, (1 + margin) * span, np.where(units > 0, units, 1))

    def reached(self, judged: Judged, ways: Floats) -> Floats:
        """n × directions × rows, from n × directions × goals `ways`. Higher is better.

        It is the `reach` where that is positive, and above -1 wherever the limits hold. Elsewhere
        it is -1 less how far they are missed.
        """
        heights = (judged.merits - self.worst[:, None, None]) / self.span[:, None, None]
        reached = reach(
            heights.clip(0, _LARGEST_VOLUME ** (1 / len(heights))).astype(np.float32), ways
        )
        lowest = heights.min(axis=0)
        reached += (lowest.clip(None, 0) / (1 + np.abs(lowest)))[:, None].astype(np.float32)
        undefined = np.isnan(lowest)
        if (broken := undefined | ~judged.met).any():
            gaps = np.nan_to_num(judged.gaps / self.units[:, None, None], nan=1).clip(0, 1e6)
            missed = undefined + (gaps * ~judged.holds).sum(axis=0)
            np.copyto(reached, (-1 - missed)[:, None], "same_kind", broken[:, None])
        return reached


def _ends(merits: Floats) -> tuple[float, float]:
    """The worst and the best of the rows' means, from n × rows draws. They always differ."""
    valid = ~np.isnan(merits)
    counts = valid.sum(axis=0)
    if not counts.any():
        return 0.0, 1.0
    filled = np.where(valid, merits, 0)
    means = filled.sum(axis=0) / np.maximum(counts, 1)
    doubt = float(np.abs((filled - means) * valid).sum() / counts.sum())
    means = np.sort(means[counts > 0])
    worst, poor, best = means[[0, len(means) // 10, -1]].tolist()
    if poor < best:
        worst = max(worst, best - _WILD * (best - poor))
    # Before there are results, every row has about the same mean.
    room = max(doubt - (best - worst) / 2, 0) if doubt or worst < best else abs(best) or 1.0
    return worst - room, best + room
