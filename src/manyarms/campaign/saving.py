"""Writing a new file: an empty campaign, or a bandit with its whole log."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from datetime import timedelta
from types import EllipsisType
from typing import Any

from manyarms.addresses import Named, Place, place_of
from manyarms.bandit import events
from manyarms.bandit.context_keys import SLOT
from manyarms.bandit.inspecting import bounds_of, outcome_meant
from manyarms.bandit.log import REWARD
from manyarms.bandit.loop import Bandit
from manyarms.bandit.rewards import read_rewards
from manyarms.campaign import checkpoints, entries, upkeep
from manyarms.campaign.checkpoints import Checkpoint
from manyarms.campaign.reports import FAILED
from manyarms.campaign.results import labels
from manyarms.campaign.settings import Settings
from manyarms.checks import positive, whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.limits import PROPENSITY_DRAWS
from manyarms.packing import pack
from manyarms.protocols import Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.grid import Grid
from manyarms.storage import (
    Entry,
    Pool,
    Report,
    Saved,
    Store,
    creating,
    is_campaign,
    is_taken,
    open_store,
)

_PENDING = Report("pending")


def create(
    path: Place,
    bandit: Bandit,
    window: float | timedelta | EllipsisType | None,
    default_reward: Any,
    propensity_draws: int,
) -> None:
    """Write the settings of a bandit that has no history."""
    binary = bandit.model.binary
    if window is ... and binary:
        raise InputError(
            "a campaign of 0-or-1 rewards must say what silence means: window=SECONDS counts a "
            "decision that is unanswered for so long as a 0, and window=None waits for every 0"
        )
    if isinstance(window, timedelta):
        window = window.total_seconds()
    seconds = None if window is None or window is ... else positive("window", window)
    if seconds is None and default_reward != 0:
        raise InputError("default_reward is given when a window closes, so it needs window=")
    default = 0.0 if seconds is None else _defaults(bandit, default_reward)
    if (draws := whole_number("propensity_draws", propensity_draws, 0, PROPENSITY_DRAWS)) == 1:
        raise InputError("propensity_draws must be at least 2, or 0 to log no propensities")
    if bandit.space.altered:
        raise _altered()
    settings = Settings.of(bandit, window=seconds, default_reward=default, propensity_draws=draws)
    with creating(path, settings.plain(path), replace=False) as store:
        store.mark_in_use()


def _defaults(bandit: Bandit, given: Any) -> float | dict[str, float | None]:
    """What a closed window gives: one number, or with goals a number or None for each outcome."""
    names, binary = bandit.outcomes, bandit.model.binary
    by_outcome = isinstance(given, Mapping)
    if len(names) > 1 and not by_outcome and not binary:
        raise InputError(
            "with several outcomes, say what silence means for each: default_reward="
            f"{{{names[0]!r}: 0}}. One that is left out stays missing"
        )
    named = given if by_outcome else dict.fromkeys(names, given)
    values = {}
    for name, value in named.items():
        key = outcome_meant(bandit, name)
        if value is not None or not by_outcome:
            number = read_rewards("default_reward", value, None, 1, binary)[0]
            bounds_of(bandit, key).check("default_reward", number)
            values[key] = float(number[0])
    if not by_outcome:
        return values[names[0]]
    return {name: values.get(name) for name in names}


def save(bandit: Bandit, path: Named) -> None:
    """Write a bandit and its log, for `load` or `Campaign.open`.

    An earlier save is replaced atomically, unless a `Campaign` has changed it since. Any other
    file is refused.
    """
    if not isinstance(bandit, Bandit):
        raise InputError(
            f"save takes a Bandit and then a path, not a {type(bandit).__name__}. "
            "A Campaign is always on disk"
        )
    _check_replaceable(path := place_of(path))
    with bandit.lock, creating(path, Settings.of(bandit).plain(path), replace=True) as store:
        _Transcript(bandit, store).write()
        with suppress(UnsupportedError):  # a user's model with no state: `load` replays the log
            saved = Saved(store.last("events"), len(bandit.log), 0, False)
            checkpoints.write(store, [Checkpoint(saved, pack(bandit.state()))])
        _check_replaceable(path)  # a campaign may have written to it meanwhile


def _check_replaceable(path: Place) -> None:
    if not is_taken(path):
        return
    if not is_campaign(path):
        raise InputError(f"{path} is not a saved bandit. Save under another name, or delete it")
    with closing(open_store(path)) as store, store.transaction(write=False):
        in_use = store.in_use()
    if in_use:
        raise InputError(f"{path} is a running campaign. Save under another name, or delete it")


def _altered_rows(space: Space) -> list[int]:
    state = space.state()
    return [row for part in ("index", "removed") for row in state[part].tolist()]


def _altered() -> UnsupportedError:
    return UnsupportedError(
        "this space was changed by another bandit, and a file cannot hold how. "
        "Start from a new Catalogue of its rows"
    )


def _take_slot(context: dict[str, Any]) -> int | None:
    """Take the slot out of a logged context. Other text under that key is the user's, and stays."""
    text = context.get(SLOT, "")
    slot = int(text) if text.isdecimal() and str(int(text)) == text else None
    if slot is not None:
        del context[SLOT]
    return slot


class _Transcript:
    """A bandit's log as a file's rows.

    A result goes to the oldest decision with the same action and context that has only other
    outcomes, or else to the oldest pending choice of its action, or else to a new decision.
    """

    def __init__(self, bandit: Bandit, store: Store) -> None:
        self._bandit, self._store = bandit, store
        self._decisions: list[tuple[Entry, bool, Report]] = []
        self._others: dict[tuple[int, str], Report] = {}
        self._results: list[tuple[int, int, str | None, Report]] = []
        self._pending: defaultdict[Any, deque[int]] = defaultdict(deque)
        self._measured: defaultdict[Entry, list[int]] = defaultdict(list)
        """The decisions that have any outcome, by what was played."""
        self._filled: Counter[tuple[Entry, str]] = Counter()
        """How many of those have each outcome."""

    def write(self) -> None:
        space, changed = self._bandit.space, set()
        if unlisted := self._bandit.log.unlisted_choices:
            self._store.put_pool(1, (1, 0, 0, 0), unlisted, Pool([], [], []).to_bytes())
            upkeep.keep_shape(self._store, events.context_shape(self._bandit))
        for event in events.events(self._bandit):
            if event.kind == "chose":
                self._choices(event)
            elif event.kind in ("observed", "failed"):
                self._outcomes(event)
            else:
                self._store.append_change(change := entries.change_of(space, event))
                changed.update(change["index"].tolist())
        # A grid is altered only by the levels that results bring, and replaying brings them again.
        altered = space.altered and not isinstance(space, Grid)
        if altered and not changed.issuperset(_altered_rows(space)):
            raise _altered()
        logged = unlisted + sum(suggested for _, suggested, _ in self._decisions)
        if logged != self._bandit.decisions or self._bandit.log.earlier_results:
            raise UnsupportedError("this bandit was restored without its log, which a file needs")
        ids, names = range(1, len(self._decisions) + 1), self._bandit.outcomes[1:]
        others = {(id, name): _PENDING for id in ids for name in names} | self._others
        rows = ((*key, report) for key, report in others.items())
        self._store.add_history(self._decisions, rows, self._results)

    def _entries(self, event: events.Event) -> list[Entry]:
        count = len(event.actions)
        contexts = event.contexts or [None] * count
        slots: Sequence[int | None] | None = event.slots
        if isinstance(contexts[0], dict):
            slots = [*map(_take_slot, contexts)]
        # Beside others an empty context is text too, so that the call is replayed in one piece.
        given = any(it is not None and len(it) for it in contexts)
        texts = [entries.context_text(it) if given else None for it in contexts]
        space = self._bandit.space
        if isinstance(space, Catalogue) and isinstance(event.actions[0], dict):
            # These came with features of their own, which an id beside them does not give.
            rows = zip(event.actions, texts, slots or [None] * count, strict=True)
            return [Entry(None, entries.as_json("action", it), text, at) for it, text, at in rows]
        return entries.make_entries(space, event.actions, texts, slots)

    def _choices(self, event: events.Event) -> None:
        self._store.append("chose", len(self._decisions) + 1, len(event.actions))
        for entry in self._entries(event):
            self._pending[entry[:2]].append(len(self._decisions))
            self._decisions.append((entry, True, _PENDING))

    def _outcomes(self, event: events.Event) -> None:
        number = self._store.append("observed", len(self._results) + 1, len(event.actions)).number
        name = None if event.outcome == REWARD else event.outcome
        count = len(event.actions)
        plates, tasks = labels("plates", event.plates, count), labels("tasks", event.tasks, count)
        for at, entry in enumerate(self._entries(event)):
            entry = entry._replace(task=tasks[at])
            report = FAILED._replace(result=len(self._results) + 1)
            if event.kind == "observed":
                trials = 1.0 if event.trials is None else float(event.trials[at])
                side = None if event.censored is None else int(event.censored[at]) or None
                value = float(event.rewards[at])
                report = Report("observed", value, trials, report.result, side, plates[at])
                place = self._lacking(entry, event.outcome)
            else:
                place = self._unanswered(entry)
                self._others |= {(place + 1, it): FAILED for it in self._bandit.outcomes[1:]}
            chosen, suggested, held = self._decisions[place]
            played = entry if event.kind == "observed" else chosen
            self._decisions[place] = played, suggested, report if name is None else held
            if name is not None:
                self._others[place + 1, name] = report
            self._results.append((number, place + 1, name, report))

    def _lacking(self, entry: Entry, outcome: str) -> int:
        """The place of the decision that takes this outcome."""
        measured, filled = self._measured[entry], self._filled[entry, outcome]
        if filled == len(measured):
            measured.append(self._unanswered(entry))
        self._filled[entry, outcome] += 1
        return measured[filled]

    def _unanswered(self, entry: Entry) -> int:
        """The place of a decision for this action that has no result."""
        if entry.task is None and (waiting := self._pending.get(entry[:2])):
            return waiting.popleft()
        self._decisions.append((entry, False, _PENDING))
        return len(self._decisions) - 1
