"""Making decisions, and giving a retried request the ones that it made before."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from manyarms import limits
from manyarms.bandit.choices import known_exclusions
from manyarms.bandit.events import context_shape
from manyarms.campaign import entries, keys, offers
from manyarms.campaign.replica import Replica
from manyarms.campaign.session import Session
from manyarms.checks import whole_number
from manyarms.errors import InputError
from manyarms.spaces.catalogue.source import as_list
from manyarms.storage import Entry, Keyed


@dataclass(frozen=True, slots=True)
class Decision:
    """An action to take, and the id by which its reward is reported."""

    id: int
    action: Any
    propensity: float | None
    """Its chance. None under `once`, `same` or a rule that is not random, and for points."""
    slot: int | None = None


class Decisions(list[Decision]):
    """The decisions of one call."""

    skipped: Sequence[Any] = ()
    """The ids in `among` that `skip_unknown` passed over."""


class Choice(NamedTuple):
    """What a bandit chose, before it has ids."""

    entries: list[Entry]
    actions: list[Any]
    skipped: list[Any]


class _Part(NamedTuple):
    """The decisions that are asked for under one key, by their contexts."""

    key: str | None
    digest: bytes
    texts: list[str | None]


@dataclass(slots=True)
class Request:
    """The arguments of a choice. `key` is one for all, or one for each decision."""

    n: int
    context: Any = None
    key: Any = None
    among: Any = None
    exclude: Any = None
    distinct: bool = False
    slate: bool = False
    same: Any = None
    skip_unknown: bool = False
    allow_short: bool = False
    _parts: list[_Part] | None = None
    ahead: tuple[int, Choice] | None = None
    """A choice for all its parts that was made before the lock, and the last change it knew of."""

    def __post_init__(self) -> None:
        self.n = whole_number("n", self.n, 0, limits.BATCH)
        self.among, self.exclude = (
            [*it] if isinstance(it, Iterator) else it for it in (self.among, self.exclude)
        )

    def parts(self, replica: Replica) -> list[_Part]:
        if self._parts is None:
            texts = entries.context_texts(replica.bandit, self.context, self.n)
            if not isinstance(self.key, list | tuple) or not self.n:
                each = [(self.key, texts)] if self.n else []
            elif len(self.key) == self.n and not self.distinct and self.same is None:
                each = [(key, [text]) for key, text in zip(self.key, texts, strict=True)]
            else:
                raise InputError(
                    "key must be text, or one key for each decision of an ordinary batch"
                )
            asked = self._digest() if any(key is not None for key, _ in each) else b""
            self._parts = [
                _Part(None, b"", own) if key is None
                else _Part(keys.checked(key), keys.digest(asked, own), own)
                for key, own in each
            ]  # fmt: skip
        return self._parts

    def _digest(self) -> bytes:
        newer = [] if self.same is None else [self.same]
        if self.skip_unknown or self.allow_short:
            newer.append({"skip": self.skip_unknown, "short": self.allow_short})
        return keys.digest(self.distinct, self.slate, self.among, self.exclude, *newer)


def check_shape(session: Session, shaped: bool) -> None:
    """Refuse a first context or slate after plain decisions, which could then not be learnt."""
    bandit = session.replica.bandit
    stated = shaped and not bandit.model.flexible_contexts
    if stated and not context_shape(bandit).fixed and session.store.last("decisions"):
        raise InputError(
            "this campaign began without contexts or slates. Use them from its first decision"
        )


def excluded(replica: Replica, exclude: Any) -> Any:
    """`exclude`, with the actions that are marked unavailable."""
    listed, barred = [] if exclude is None else as_list("exclude", exclude), replica.unavailable
    if not barred:
        return listed or None
    return barred.including(replica.bandit.space.encode(listed).index) if listed else barred


def choose(
    session: Session, replica: Replica, request: Request, texts: Sequence[str | None]
) -> Choice:
    """One action for each context."""
    bandit, n, among, exclude = replica.bandit, len(texts), request.among, request.exclude
    if request.skip_unknown:
        among, exclude = known_exclusions(bandit.space, among, exclude)
    choices = bandit.decide(
        n,
        first=session.draws_for(replica, n),
        context=entries.parsed(texts[:1] if len(set(texts)) == 1 else texts),
        among=among,
        exclude=excluded(replica, exclude),
        slate=request.slate,
        distinct=request.distinct,
        same=request.same,
        draws=session.settings.propensity_draws,
        skip_unknown=request.skip_unknown,
        allow_short=request.allow_short,
    )
    offered = offers.encode(bandit.space, among, exclude, choices.candidates, choices.records)
    played, actions = entries.of_choices(bandit.space, choices)
    shares: Sequence[float | None] = choices.propensities or [None] * n
    made = [
        Entry(row, features, texts[at], at if request.slate else None, shares[at], None, offered)
        for at, (row, features) in enumerate(played)
    ]
    return Choice(made, actions, choices.skipped)


def decide(session: Session, requests: Sequence[Request]) -> list[Decisions]:
    """Answer requests in the caller's transaction, and log their new decisions as one batch."""
    replica, store = session.replica, session.store
    asked = [request.parts(replica) for request in requests]
    used: dict[Any, Any] = store.requests(
        [part.key for parts in asked for part in parts if part.key]
    )
    for key, (_, start, size, _) in used.items():
        if len(store.played(range(start, start + size))) < size:
            raise keys.spent(key)
    first = store.last("decisions") + 1
    new = Choice([], [], [])
    keyed: dict[Any, Keyed] = {}
    answers = []
    for request, parts in zip(requests, asked, strict=True):
        # A part without a key is known by its position.
        fresh: dict[Any, _Part] = {}
        for at, part in enumerate(parts):
            known = used.get(part.key) or keyed.get(part.key)
            if (known[0] if known else fresh.setdefault(part.key or at, part)[1]) != part.digest:
                raise keys.reused(part.key)
        choice = _choice(session, request, [*fresh.values()], len(parts))
        start, spans = first + len(new.entries), {}
        new.entries.extend(choice.entries)
        new.actions.extend(choice.actions)
        skipped = entries.as_json("among", choice.skipped) if choice.skipped else None
        for name, part in fresh.items():
            size = min(len(part.texts), first + len(new.entries) - start)
            spans[name] = Keyed(part.digest, start, size, skipped)
            start, skipped = start + size, None
        keyed |= {name: span for name, span in spans.items() if type(name) is str}
        answer = Decisions()
        answer.skipped = choice.skipped
        for at, part in enumerate(parts):
            made = spans.get(name := part.key or at) or used.get(name) or keyed[name]
            answer += _decisions(session, made.first, made.size, first, new)
            if made.skipped and not fresh:
                answer.skipped = json.loads(made.skipped)
        answers.append(answer)
    if new.entries:
        event = store.append("chose", first, len(new.entries))
        session.add_decisions(new.entries, suggested=True)
        replica.advance_to(event)
    store.add_requests(keyed)
    return answers


def _choice(session: Session, request: Request, fresh: list[_Part], parts: int) -> Choice:
    replica, texts = session.replica, [text for part in fresh for text in part.texts]
    if texts:
        check_shape(session, request.slate or any(texts))
        ahead = request.ahead
        if ahead and ahead[0] >= session.store.last("change") and len(fresh) == parts:
            return ahead[1]
        return choose(session, replica, request, texts)
    return Choice([], [], [])


def _decisions(session: Session, start: int, size: int, first: int, new: Choice) -> list[Decision]:
    """Those from the id `start` on. The ones from `first` on are `new`, and not stored yet."""
    if start >= first or not size:
        own = slice(start - first, start - first + size)
        played, actions = new.entries[own], new.actions[own]
    else:
        with session.store.decoding():
            played = session.store.entries(start, size)
            rows, features, *_ = zip(*played, strict=True)
            actions = entries.actions_of(session.replica.bandit.space, rows, features)
    pairs = enumerate(zip(played, actions, strict=True), start)
    return [Decision(id, action, entry.propensity, entry.slot) for id, (entry, action) in pairs]
