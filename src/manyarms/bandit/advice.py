"""Whether to go on, from the logged results and the user's bounds, whatever the model."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from manyarms.bandit import gain
from manyarms.bandit.certificates import certify
from manyarms.bandit.coverage import too_narrow
from manyarms.bandit.log import Log
from manyarms.bandit.marks import unshifted
from manyarms.bandit.progress import GAP, Progress, regret_name
from manyarms.bandit.summary import Outlook
from manyarms.bandit.tested import Tested
from manyarms.protocols import Bound, Contexts, Ints, Observations, Rows, RowSet, Space

# Counting the untested actions takes a search for that many.
_MOST_COUNTED = 100
_SAMPLE = 2048


class Setting(NamedTuple):
    """The bandit's options that bear on advice."""

    exact: bool
    """Whether the posterior is."""
    binary: bool
    once: bool
    repeating: bool
    """Whether it has made choices that it may make again."""
    half_life: float | None


def with_weighings(groups: list[Observations], space: Space) -> list[Observations]:
    """With each result that is a weighing of an action counted, in the first group, as its own."""
    own, others = list[Observations](), list[Observations]()
    for group in groups:
        index = space.nominal(group.rows)
        if (index == group.rows.index).all():
            (others if own or index.min() < 0 else own).append(group)
            continue
        own.append(replace(group[index >= 0], rows=space.rows(index[index >= 0])))
        others += [group[index < 0]] * bool(index.min() < 0)
    return [Observations.joined(own), *others] if len(own) > 1 else [*own, *others]


def _comparable(
    groups: list[Observations], context: Contexts | None, counted: bool
) -> Observations | None:
    """The results for the space's own actions in `context`, or else in the only context seen."""
    for group in groups:
        if counted:
            group = group[group.rows.index >= 0]
        if len(group) and (seen := group.contexts) is not None:
            wanted = seen[:1] if context is None else context
            numbers = np.isclose(seen.numbers, wanted.numbers, 0, 0, equal_nan=True)
            equal = np.hstack([numbers, seen.codes == wanted.codes])
            same = np.asarray(equal.all(axis=1))
            if context is None and not same.all():
                return None
            group = group[same]
        if len(group):
            return group
    return None


@dataclass(frozen=True)
class Evidence:
    """The eligible actions that have results, and how many have none."""

    outlook: Outlook
    tested: Tested
    untested: float
    """Infinite, unless they are few enough to count."""
    offered: Rows
    """A sample of the eligible actions, tested or not."""

    @classmethod
    def of(cls, outlook: Outlook, tested: Tested, lost: Ints, context: Contexts | None) -> Self:
        """Gather it from `tested`. `lost` are row numbers that failed and cannot be tried again."""
        offered = outlook.space.offered().sample(_SAMPLE)
        if outlook.space.schema.size is None:
            return cls(outlook, tested, math.inf, offered)
        tried, untested = np.append(tested.rows.index, lost), math.inf
        offered = offered[outlook.allows(offered.index)]
        if np.isin(offered.index, tried, invert=True).sum() < _MOST_COUNTED:
            rest = replace(outlook, barred=(outlook.barred or RowSet()).including(tried))
            found = rest.top(outlook.posterior.expected(context), _MOST_COUNTED)
            if found.exact and found.index.min() < 0:
                untested = int((found.index >= 0).sum())
        return cls(outlook, tested.only(outlook.allows(tested.rows.index)), untested, offered)

    def gap(self, confidence: float) -> tuple[Any, Bound] | None:
        """The best tested action and its gap, if a ceiling or the lack of rivals limits that."""
        tested, (floor, ceiling) = self.tested, self.outlook.bounds
        if self.outlook.minimize:
            floor, ceiling = -ceiling, -floor
        if not len(tested.means) or (self.untested and math.isinf(ceiling)):
            return None
        low, high = tested.intervals(1 - confidence)
        low = np.maximum(low, floor)
        leader = int(np.lexsort((tested.means, low))[-1])
        # A result past the ceiling shows that it, or the ceiling, is wrong by at least that much.
        value, grounds = abs(ceiling - low[leader]), "no mean reward lies outside the bounds"
        if not self.untested:
            rival = np.delete(high, leader).max(initial=-math.inf)
            behind = rival - low[leader] if rival > low[leader] else 0
            if behind < value:
                value, grounds = behind, "every eligible action has been tried"
        if math.isinf(value) or (value >= ceiling - floor and not tested.exact):
            return None
        noise = "results are exact" if tested.exact else "repeated results show the noise"
        rows = tested.rows[leader : leader + 1]
        action = self.outlook.space.decode(rows.index if rows.index[0] >= 0 else rows.numbers)[0]
        level = None if tested.exact else confidence
        return action, Bound(float(value), "estimate", GAP, (grounds, noise), level)

    def chance_of_gain(
        self, tolerance: float, batch: int, last_batch: int, repeating: bool
    ) -> float | None:
        """The chance that `batch` more tests raise the best mean by more than `tolerance`."""
        tested = self.tested
        if not len(tested.means):
            return None
        # The best found is not known if a result is only a limit that hides it.
        if tested.may_be_higher.any() or tested.may_be_lower[tested.means.argmax()]:
            return None
        if not self.untested:
            return 0.0 if tested.exact else None
        # Discounting each mean by its error, if measured, keeps one lucky result from leading.
        errors = np.nan_to_num(tested.errors, posinf=0)
        cautious = tested.means - errors
        if 2 * errors[cautious.argmax()] > tolerance:
            return None
        if len(self.offered) and too_narrow(tested.rows, self.offered):
            return None
        # Gains come from new actions, so repeats do not count towards the batch.
        trials = int(tested.trials.sum())
        new = batch * len(cautious) / trials
        if repeating:
            # Good and Turing's share of new actions, squared because play keeps narrowing.
            new = max(batch * (np.count_nonzero(tested.trials == 1) / trials) ** 2, min(new, 1))
        if tested.exact:
            batch = int(min(batch, self.untested))
            new, last_batch = min(new, batch), int(min(last_batch, self.untested))
        if (measured := gain.measures(cautious, tolerance, new)) is None:
            return None
        return float(gain.chance_from(measured, gain.poor_start(trials, batch, last_batch)))


def _evidence(
    outlook: Outlook,
    log: Log,
    groups: list[Observations],
    context: Contexts | None,
    setting: Setting,
) -> Evidence | None:
    if setting.half_life is not None:
        # Rewards drift, so older results say little of today's.
        groups = [group[-math.ceil(setting.half_life) :] for group in groups]
    groups = with_weighings(groups, outlook.space)
    results = _comparable(groups, context, outlook.space.schema.size is not None)
    if results is None:
        return None
    results = unshifted(results, outlook.posterior.plate_shifts())
    tested = Tested.of(results, outlook.minimize, setting.binary, setting.repeating)
    lost = log.failures() if setting.once else np.empty(0, np.int64)
    return Evidence.of(
        outlook, tested, lost, None if results.contexts is None else results.contexts[:1]
    )


def advise(
    outlook: Outlook,
    log: Log,
    context: Contexts | None,
    setting: Setting,
    tolerance: float | None,
    confidence: float,
    batch: int | None,
) -> Progress:
    """The `Progress` of a bandit: certified if its model is exact, or else from its results."""
    groups, last_batch = log.observations(outlook.space), log.last_batch
    batch = batch or gain.default_batch(last_batch, log.trials)
    # A restored bandit's log may lack the best results.
    needed = not log.earlier_results and (tolerance is not None or not setting.exact)
    evidence = _evidence(outlook, log, groups, context, setting) if needed else None
    if setting.exact:
        progress = certify(outlook, log, groups, context, tolerance, confidence)
    else:
        action, gap = (evidence and evidence.gap(confidence)) or (None, Bound.unknown(GAP))
        if not gap.known and (context is not None or all(g.contexts is None for g in groups)):
            action = outlook.space.decode(outlook.leaders(1, context)[0])[0]
        stop = None if tolerance is None else gap.value <= tolerance
        regret = Bound.unknown(regret_name(log))
        progress = Progress(log.trials, action, gap, regret, None, tolerance, stop)
    return with_chance(progress, evidence, batch, last_batch, setting)


def with_chance(
    progress: Progress, evidence: Evidence | None, batch: int, last_batch: int, setting: Setting
) -> Progress:
    """With the chance that `batch` more tests gain more than its tolerance, if it has one."""
    if (tolerance := progress.tolerance) is None:
        return replace(progress, batch=batch)
    chance = None
    if progress.stop and not setting.exact:
        chance = 0.0
    elif evidence is not None:
        chance = evidence.chance_of_gain(tolerance, batch, last_batch, setting.repeating)
    stalled = chance is not None and chance < gain.STALLED_BELOW
    return replace(progress, batch=batch, chance_of_gain=chance, stalled=stalled)
