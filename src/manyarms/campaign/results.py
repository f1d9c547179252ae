"""Taking results into the log and the posterior."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import numpy as np

from manyarms.bandit import events
from manyarms.bandit.inspecting import outcomes_in
from manyarms.bandit.marks import Labels, label_text
from manyarms.bandit.rewards import read_censoring, read_rewards
from manyarms.campaign import choosing, entries, keys, parts, reports
from manyarms.campaign.reports import STRONGEST_FIRST, Effect
from manyarms.campaign.session import Session
from manyarms.errors import InputError
from manyarms.storage import Entry, Keyed, Report, Result

Reported = Mapping[str, Sequence[Report | None]]
"""For some outcomes, a report on each decision of a batch, or None where it is missing."""


def as_id(decision: Any) -> int:
    """The id of a `Decision`, or a whole number as it is."""
    if type(decision) is int:
        return decision
    if isinstance(decision, choosing.Decision):
        return decision.id
    if isinstance(decision, bool) or not isinstance(decision, Integral):
        raise InputError(f"a decision is given by its id, a whole number, not {decision!r:.80}")
    return int(decision)


def labels(name: str, given: Any, count: int) -> list[str | None]:
    """One plate or task for all, or one for each, as `count` texts."""
    if given is None:
        return [None] * count
    known = Labels()
    codes, new = known.coded(name, given, count)
    known.add([*map(label_text, new)])
    return known.named(codes) or [None] * count


def observed(
    session: Session,
    name: str,
    rewards: Any,
    count: int,
    trials: Any = None,
    plates: Any = None,
    censored: Any = None,
) -> Reported:
    """Results in any form that `Bandit.observe_many` takes, as reports."""
    details, bandit = (count, trials, plates), session.replica.bandit
    if not count or (outcomes := outcomes_in(bandit, name, rewards, censored, count)) is None:
        return {
            session.settings.outcomes[0]: reports_of(session, name, rewards, censored, *details)
        }
    reported = {}
    for outcome, (values, signs) in outcomes.items():
        each = reports_of(session, outcome, np.nan_to_num(values), signs, *details)
        reported[outcome] = [
            None if np.isnan(v) else it for v, it in zip(values, each, strict=True)
        ]
    return reported


def reports_of(
    session: Session, name: str, values: Any, censored: Any, count: int, trials: Any, plates: Any
) -> list[Report]:
    """Values of one outcome that the model can take, as reports."""
    values, signs = read_censoring(name, values, censored, count)
    totals, counts = read_rewards(name, values, trials, count, session.settings.model.binary)
    tries = [1.0] * count if counts is None else counts.tolist()
    sides = [0] * count if signs is None else signs.tolist()
    each = zip(totals.tolist(), tries, sides, labels("plates", plates, count), strict=True)
    return [Report("observed", total, n, None, side or None, on) for total, n, side, on in each]


def learn(
    session: Session,
    ids: Sequence[int],
    reported: Reported,
    *,
    correct: bool = False,
    place: Callable[[int], str] = lambda at: "",
    part_keys: Sequence[str | None] | None = None,
) -> list[Effect]:
    """Enter the reports. The posterior takes them at once, unless they are late or must wait.

    Those with `part_keys` add up. A decision's effect is the strongest of those on its outcomes.
    """
    effects: list[Effect] = ["empty"] * len(ids)
    for name in filter(reported.__contains__, session.settings.outcomes):
        column = reported[name]
        given = {at: report for at, report in enumerate(column) if report is not None}
        keyed = {at: given.pop(at) for at in [*given] if part_keys and part_keys[at] is not None}
        own = _enter(session, name, ids, given, correct, place) if given else []
        if part_keys and keyed:
            own += _add(
                session, name, [(ids[at], it, part_keys[at]) for at, it in keyed.items()], correct
            )
        for at, effect in zip([*given, *keyed], own, strict=True):
            effects[at] = min(effects[at], effect, key=STRONGEST_FIRST.index)
    if "empty" in effects:
        for id in {*ids} - session.store.reports(ids, None).keys():
            raise reports.missing(session.store, id)
    given_values = (it and it.reward is not None for each in reported.values() for it in each)
    session.learn_corrections(check=any(given_values))
    return effects


def _add(session: Session, name: str, given: list[Any], correct: bool) -> list[Effect]:
    """Enter the totals of rewards that come with their decisions' ids and their own keys."""
    ids, reported, part_keys = zip(*given, strict=True)
    outcome, binary = session.settings.stored_name(name), session.settings.model.binary
    sums = parts.add_up(
        session.store, ids, reported, part_keys, outcome, correct=correct, binary=binary
    )
    # Only with a window do a campaign's choices depend on timing, as late rewards make them.
    timed = session.settings.window is not None or session.replica.served
    late = sums.totals.keys() - sums.corrected if timed else set()
    totals = dict(enumerate(sums.totals.values()))
    if totals:
        _enter(session, name, [*sums.totals], totals, True, lambda at: "", late)
    return sums.effects


def _enter(
    session: Session,
    name: str,
    every_id: Sequence[int],
    given: dict[int, Report],
    correct: bool,
    place: Callable[[int], str],
    late: Set[int] = frozenset(),
) -> list[Effect]:
    """Enter one outcome's reports, which are `given` by their positions in the batch."""
    replica, store, wait = session.replica, session.store, session.windows.in_order
    outcome, places, reported = session.settings.stored_name(name), [*given], [*given.values()]
    ids = [every_id[at] for at in places]
    # A later outcome is of the same test, so of the amounts that were weighed for an earlier one.
    for other in (it for it in replica.bandit.outcomes if it != name):
        held = store.reports(ids, session.settings.stored_name(other))
        reported = [
            it._replace(weighed=it.weighed or held.get(id, it).weighed)
            if it.status == "observed"
            else it
            for id, it in zip(ids, reported, strict=True)
        ]
    effects = reports.enter(
        store, ids, reported, outcome,
        name=name, correct=correct, wait=wait, late=late, place=lambda at: place(places[at]),
    )  # fmt: skip
    session.learn_ready(outcome)
    # Check now the rewards that will be learnt later, while an error can still reach the caller.
    later = {
        id: new
        for id, new, effect in zip(ids, reported, effects, strict=True)
        if new.reward is not None
        and effect != "repeat"
        and (wait or replica.served or effect == "late" or id in late)
    }
    unseen: list[Result] = [
        (*entry[:4], *later[id][1:3], outcome, entry.task, *later[id][4:])
        for id, entry in (store.played(later) if later else {}).items()
    ]
    replacing = replica.served and not {"late", "corrected"}.isdisjoint(effects)
    for event in entries.result_events(replica.bandit.space, unseen):
        events.check(replica.bandit, event, replacing=replacing)
    return effects


def decisions_for(
    session: Session, played: Sequence[Entry], given_keys: Sequence[str | None]
) -> list[int]:
    """The decision to which the result of each action belongs, made now if there is none.

    Under `once` an action's own decision takes it; an action given twice is a replicate.
    Otherwise only a key tells a repeat from a new result.
    """
    store, once = session.store, session.replica.bandit.once
    choosing.check_shape(session, any(entry.context or entry.slot is not None for entry in played))
    ids: list[int] = []
    fresh: list[Entry] = []
    seen: Counter[Entry] = Counter()
    first = store.last("decisions") + 1
    for entry, key in zip(played, given_keys, strict=True):
        asked = entry[:6] if entry.task else entry[:5]
        made = None if key is None else store.requests([keys.checked(key)]).get(key)
        if made and made.digest != keys.digest(asked):
            raise keys.reused(key)
        id = made and made.first
        if id is None and once:
            action = Entry(*entry[:2], task=entry.task)
            id = store.decision_of(action, seen[action])
            seen[action] += 1
        if id is None:
            id = first + len(fresh)
            fresh.append(entry)
        if key is not None and made is None:
            store.add_requests({key: Keyed(keys.digest(asked), id, 1)})
        ids.append(id)
    if fresh:
        session.add_decisions(fresh, suggested=False)
    return ids
