"""Taking results into the log and the posterior."""

from collections import Counter
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from manyarms.bandit import events
from manyarms.bandit.rewards import read_rewards
from manyarms.campaign import choosing, entries, reports
from manyarms.campaign.reports import Effect
from manyarms.campaign.session import Session
from manyarms.errors import InputError
from manyarms.storage import Entry, Report, Result


def as_id(decision: Any) -> int:
    """The id of a `Decision`, or a whole number as it is."""
    if type(decision) is int:
        return decision
    if isinstance(decision, choosing.Decision):
        return decision.id
    if isinstance(decision, bool) or not isinstance(decision, Integral):
        raise InputError(f"a decision is given by its id, a whole number, not {decision!r:.80}")
    return int(decision)


def observed(session: Session, name: str, rewards: Any, trials: Any, count: int) -> list[Report]:
    """Rewards that the model can take, as reports."""
    totals, counts = read_rewards(name, rewards, trials, count, session.settings.model.binary)
    pairs = zip(totals.tolist(), [1.0] * count if counts is None else counts.tolist(), strict=True)
    return [Report("observed", total, tries) for total, tries in pairs]


def learn(
    session: Session,
    ids: Sequence[int],
    reported: Sequence[Report],
    *,
    correct: bool = False,
    place: Callable[[int], str] = lambda at: "",
) -> list[Effect]:
    """Enter the reports. The posterior takes them at once, unless they are late or must wait."""
    replica, store, wait = session.replica, session.store, session.in_order
    effects = reports.enter(store, ids, reported, correct=correct, wait=wait, place=place)
    session.learn_ready()
    # Check now the rewards that will be learnt later, while an error can still reach the caller.
    unseen: list[Result] = [
        (*store.entries(id, 1)[0][:4], new.reward, new.trials, None)
        for id, new, effect in zip(ids, reported, effects, strict=True)
        if new.reward is not None and (effect == "late" or (wait and effect != "repeat"))
    ]
    for event in entries.result_events(replica.bandit.space, unseen):
        events.check(replica.bandit, event)
    if "corrected" in effects:
        session.revise(whole=True)
    return effects


def decisions_for(
    session: Session, played: Sequence[Entry], keys: Sequence[str | None]
) -> list[int]:
    """The decision to which the result of each action belongs, made now if there is none.

    Under `once` an action's own decision takes it; an action given twice is a replicate.
    Otherwise only a key tells a repeat from a new result.
    """
    store, once = session.store, session.replica.bandit.once
    choosing.check_shape(session, any(entry.context or entry.slot is not None for entry in played))
    ids: list[int] = []
    fresh: list[Entry] = []
    seen: Counter[int | None] = Counter()
    first = store.last("decisions") + 1
    for entry, key in zip(played, keys, strict=True):
        made = None if key is None else choosing.recall(store, key, entry)
        id = made and made[0]
        if id is None and once and entry.row is not None:
            id = store.decision_of(entry.row, seen[entry.row])
            seen[entry.row] += 1
        if id is None:
            id = first + len(fresh)
            fresh.append(entry)
        if key is not None and made is None:
            choosing.remember(store, key, id, 1, entry)
        ids.append(id)
    if fresh:
        store.add_decisions(fresh, suggested=False)
    return ids
