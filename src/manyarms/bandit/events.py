"""A bandit's log in the user's own terms, playing it back, and what a store needs to do so."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from manyarms.bandit import changing, deciding, log, observing, revising
from manyarms.bandit.context_keys import SLOT
from manyarms.bandit.contexts import LISTED_LEVELS
from manyarms.bandit.loop import Bandit
from manyarms.bandit.marks import Marks
from manyarms.bandit.outcomes import with_tasks
from manyarms.errors import InputError

Kind = Literal["chose", "observed", "failed", "added", "edited", "removed"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_PER_ACTION = ("actions", "rewards", "trials", "contexts", "slots", "plates", "censored", "tasks")
_LOG = logging.getLogger("manyarms")


@dataclass(frozen=True)
class Event:
    """One call. Its fields are the call's arguments, with a context for each action."""

    kind: Kind
    actions: Any
    rewards: Any = None
    trials: Any = None
    contexts: Any = None
    slots: list[int] | None = None
    rows: Any = None
    """What was added, or edited in: a frame, an array or a list of names."""
    outcome: str = log.REWARD
    """What `rewards` measure. Each outcome of a test is an event of its own, whenever it comes."""
    plates: list[Any] | None = None
    censored: Any = None
    """-1 where a reward was at most its value, 1 where at least, and otherwise 0."""
    tasks: list[Any] | None = None


class ContextShape(NamedTuple):
    """The contexts that a bandit has had."""

    fixed: bool
    """Whether it takes no others. Unless it is `flexible`, a first context or result fixes them."""
    flexible: bool
    length: int
    """That of its contexts if they are arrays, or else 0."""
    numbers: dict[str, int]
    """For each key of numbers, the length of its list, or 0 for a lone number."""
    categories: dict[str, Collection[str]]
    """The levels of each category that it has results for, or none if they are too many to list."""
    slots: Collection[str] | None
    """The slots that it has results for, or None if it fills no slates."""

    @property
    def slates(self) -> bool:
        return self.slots is not None

    @property
    def needed(self) -> bool:
        """Whether the best action depends on a context."""
        return bool(self.length or self.numbers or self.categories)

    @property
    def blank(self) -> Any:
        """A context of this shape that is nobody's, or None."""
        numbers = {key: [0] * size or 0 for key, size in self.numbers.items()}
        return [0] * self.length or numbers | dict.fromkeys(self.categories, "") or None


def context_shape(bandit: Bandit, *, learnt: bool = False) -> ContextShape:
    """With `learnt`, only the keys that bear on its choices."""
    coder, keys = bandit.engine.coder, bandit.engine.coder.keys
    levels: dict[str, Collection[str]] = {}
    for key in keys.categories:
        if not learnt or key in coder.levels or key == SLOT:
            known = coder.levels.get(key, {})
            levels[key] = () if coder.flexible and len(known) >= LISTED_LEVELS else known.keys()
    numbers = {key: size for key, size in keys.sizes.items() if not learnt or coder.learnt(key)}
    length, slots = keys.array if coder.length or not learnt else 0, levels.pop(SLOT, None)
    return ContextShape(bandit.engine.fixed, coder.flexible, length, numbers, levels, slots)


def listed_contexts(bandit: Bandit, given: Any, count: int) -> Any:
    """One context or `count`, as dicts or a matrix. Raise for clashes that `replay` lets pass."""
    keys = bandit.engine.coder.keys
    records = keys.records("context", given, count)
    if keys.flexible:
        keys.read("context", records)
    return records


def as_observed(bandit: Bandit, actions: Any, tasks: Any) -> tuple[Any, Any]:
    """Results' actions and tasks, as `observe` takes them in."""
    return with_tasks(bandit.engine, actions, tasks)


def row_numbers(bandit: Bandit, actions: Any, purpose: str) -> list[int]:
    """The rows of actions in the bandit's space. `purpose` names the caller in errors."""
    bandit.engine.require_rows(purpose)
    index = bandit.space.encode(actions).index
    if (index < 0).any():
        raise InputError("actions must be given by id or row number, not by features")
    return [*index.tolist()]


def events(bandit: Bandit) -> Iterator[Event]:
    """Every call so far, in order."""
    engine = bandit.engine
    for call in engine.log.calls():
        actions = (
            engine.space.decode(call.index) if call.own is None else engine.described(call.own)
        )
        contexts, slots = (None, None) if call.contexts is None else call.contexts.as_given()
        yield Event(
            KINDS[call.kind],
            actions,
            call.totals,
            call.trials,
            contexts,
            slots,
            call.change,
            call.outcome,
            engine.plates.named(call.marks.plates),
            call.marks.censored,
            engine.tasks.named(call.marks.tasks),
        )


def _observe(bandit: Bandit, event: Event, **options: Any) -> None:
    given = event.actions, event.rewards, event.contexts, event.slots, event.trials
    marks = Marks(event.plates, event.censored, event.tasks)
    key = bandit.engine.outcome_keys.get(event.outcome, event.outcome)
    observing.observe(bandit.engine, "rewards", *given, key, marks, stored=True, **options)


def _observe_accepted(bandit: Bandit, event: Event) -> None:
    """Learn all that can be learnt.

    A result that waits in a log was checked without those just before it, and may contradict them.
    Nobody is there to be refused by then, and the results after it must still be learnt.
    """
    try:
        _observe(bandit, event, accepted=True)
        return
    except observing.ClashError as error:
        if (count := len(event.actions)) == 1:
            said = "the %s %s of action %.80r is on file, but is not learnt: %s"
            _LOG.warning(said, event.outcome, event.rewards[0], event.actions[0], str(error))
            note_unlearnt(bandit, event)
            return
    columns = {name: it for name in _PER_ACTION if (it := getattr(event, name)) is not None}
    for half in (slice(count // 2), slice(count // 2, None)):
        _observe_accepted(bandit, replace(event, **{key: columns[key][half] for key in columns}))


def replay(bandit: Bandit, event: Event, *, accepted: bool = False) -> None:
    """Have the effect that the call had. Choices are taken as given, with no search."""
    engine = bandit.engine
    match event.kind:
        case "chose":
            deciding.replay_choices(engine, event.actions, event.contexts, event.slots)
        case "observed":
            (_observe_accepted if accepted else _observe)(bandit, event)
        case "failed":
            observing.fail(engine, event.actions)
        case "added":
            changing.add(engine, event.rows)
        case "edited":
            changing.edit(engine, event.actions, event.rows)
        case "removed":
            changing.remove(engine, event.actions)


def revise(bandit: Bandit, event: Event, rewards: Any) -> bool:
    """Give the results of an "observed" event new `rewards`, of which None withdraws one.

    The event holds them as the bandit has them now. False means that nothing changed, and that only
    a replay will do. Otherwise the bandit's own log is dropped, as by `clear`. This is no erasure:
    the default model keeps some recent contexts, and revises the rest only approximately.
    """
    if any(marks is not None for marks in (event.plates, event.censored, event.tasks)):
        return False
    key = bandit.engine.outcome_keys.get(event.outcome, event.outcome)
    results = event.actions, event.rewards, rewards, event.contexts, event.slots, event.trials
    with bandit.lock:
        return revising.revise(bandit.engine, key, *results)


def expect_slates(bandit: Bandit, event: Event) -> None:
    """If this event is the first to set the contexts' shape, set it now, with a slot column."""
    engine = bandit.engine
    if not engine.settled and (event.kind == "observed" or event.contexts is not None):
        engine.settle(*engine.shaped("contexts", event.contexts, [0]))


def expect_contexts(bandit: Bandit, context: Any, slates: bool) -> None:
    """Take up the keys and kinds of a context, as a first choice in it would."""
    engine, slots = bandit.engine, [0] if slates else None
    coder, learner = engine.shaped("context", context, slots)
    engine.settle(coder.having_read(coder.read("context", context, 1, slots)), learner)


def count_choices(bandit: Bandit, total: int) -> None:
    """Bring its count of choices to this, where a store no longer knows what some of them were."""
    bandit.engine.decisions = total


def skip_choices(bandit: Bandit, count: int, plain: Callable[[], bool]) -> bool:
    """Count choices without reading them, if that is their only effect. Return whether it is.

    `plain` tells whether they have neither contexts nor slots, which could bring new keys.
    """
    if skipped := not bandit.once and (bandit.engine.fixed or plain()):
        bandit.engine.decisions += count
    return skipped


def clear(bandit: Bandit) -> None:
    """Drop the events so far, which are stored elsewhere. Only the count of results is kept."""
    bandit.engine.log = log.Log(bandit.log.coder, bandit.log.results, bandit.log.trials)


def check(bandit: Bandit, event: Event, *, replacing: bool = False) -> None:
    """Raise if an "observed" event would be refused. Nothing changes.

    Results that are `replacing` others may contradict the posterior, which still has those.
    """
    try:
        _observe(bandit, event, learn=False, record=False)
    except InputError:
        if not replacing:
            raise
        _observe(bandit, event, learn=False, record=False, alone=True)


def note_keys(bandit: Bandit, given: Any, count: int) -> None:
    """Take up the new keys of accepted contexts, so that later ones must agree with them."""
    engine, coder = bandit.engine, bandit.engine.coder
    known = given is None or (type(given) is dict and given.keys() <= coder.keys.blank.keys())
    if coder.flexible and not known:
        reading = coder.read("context", given, count, None, stored=True)
        engine.settle(coder.having_read(reading), engine.learner)


def note_unlearnt(bandit: Bandit, event: Event) -> None:
    """Have an "observed" event's effects on what may be asked next, but learn nothing."""
    engine = bandit.engine
    if not engine.settled:
        engine.settle(*engine.shaped("contexts", event.contexts, event.slots))
    own = [at for at in range(len(event.actions)) if not event.tasks or event.tasks[at] is None]
    if bandit.once and own:
        engine.end(engine.space.encode([event.actions[at] for at in own]))


def recall(bandit: Bandit, history: Iterable[Event], *, whole: bool = False) -> None:
    """Replace the log of a restored bandit, whose state already reflects these events.

    `whole` says that they are all that is known of its history.
    """
    engine = bandit.engine
    engine.log = log.Log(engine.coder)
    engine.log.unlisted_choices = engine.decisions * whole
    for event in history:
        if whole and event.kind == "chose":
            engine.log.unlisted_choices -= len(event.actions)
        if event.kind == "observed":
            _observe(bandit, event, learn=False, accepted=True)
            continue
        rows, contexts = engine.space.encode(event.actions), None
        if event.contexts is not None or event.slots is not None:
            contexts = engine.coder.read("contexts", event.contexts, len(rows), event.slots, True)
            engine.settle(engine.coder.having_read(contexts), engine.learner)
        own = engine.own_features(event.actions, rows)
        engine.log.many(KINDS.index(event.kind), rows.index, own, contexts, change=event.rows)
