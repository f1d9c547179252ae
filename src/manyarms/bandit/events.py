"""A bandit's log in the user's own terms, and playing it back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from manyarms.bandit import changing, deciding, log, observing
from manyarms.bandit.loop import Bandit

KINDS = ("chose", "observed", "failed", "added", "edited", "removed")


@dataclass(frozen=True)
class Event:
    """One call. Its fields are the call's arguments, with a context for each action."""

    kind: str
    """One of `KINDS`."""
    actions: Any
    rewards: Any = None
    trials: Any = None
    contexts: Any = None
    slots: list[int] | None = None
    rows: Any = None
    """What was added, or edited in: a frame, an array or a list of names."""


def events(bandit: Bandit) -> Iterator[Event]:
    """Every call so far, in order."""
    engine = bandit.engine
    for call in engine.log.calls():
        actions = (
            engine.space.decode(call.index) if call.own is None else engine.described(call.own)
        )
        contexts, slots = (
            (None, None) if call.contexts is None else engine.coder.decode(call.contexts)
        )
        yield Event(
            KINDS[call.kind], actions, call.totals, call.trials, contexts, slots, call.change
        )


def replay(bandit: Bandit, event: Event) -> None:
    """Have the effect that the call had. Choices are taken as given, with no search."""
    engine = bandit.engine
    match event.kind:
        case "chose":
            deciding.replay_choices(engine, event.actions, event.contexts, event.slots)
        case "observed":
            observing.observe(
                engine,
                "rewards",
                event.actions,
                event.rewards,
                event.contexts,
                event.slots,
                event.trials,
            )
        case "failed":
            observing.fail(engine, event.actions)
        case "added":
            changing.add(engine, event.rows)
        case "edited":
            changing.edit(engine, event.actions, event.rows)
        case "removed":
            changing.remove(engine, event.actions)


def check(bandit: Bandit, event: Event) -> None:
    """Raise if an "observed" event would be refused. Nothing changes."""
    given = event.actions, event.rewards, event.contexts, event.slots, event.trials
    observing.observe(bandit.engine, "rewards", *given, learn=False, record=False)


def recall(bandit: Bandit, history: Iterable[Event]) -> None:
    """Replace the log of a restored bandit, whose state already reflects these events."""
    engine = bandit.engine
    engine.log = log.Log()
    for event in history:
        if event.kind == "observed":
            given = event.actions, event.rewards, event.contexts, event.slots, event.trials
            observing.observe(engine, "rewards", *given, learn=False)
            continue
        rows, contexts = engine.space.encode(event.actions), None
        if event.contexts is not None or event.slots is not None:
            contexts = engine.coder.read("contexts", event.contexts, len(rows), event.slots)
        own = engine.own_features(event.actions, rows)
        engine.log.many(KINDS.index(event.kind), rows.index, own, contexts, change=event.rows)
