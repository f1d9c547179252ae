"""Making decisions, and giving a retried request the ones that it made before."""

import hashlib
import json
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.bandit.events import context_shape
from manyarms.bandit.loop import Bandit
from manyarms.campaign import entries
from manyarms.campaign.errors import ConflictError
from manyarms.campaign.session import Session
from manyarms.errors import InputError
from manyarms.limits import check_limit
from manyarms.spaces.catalogue.source import as_list
from manyarms.storage import Entry, Store

KEY_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Decision:
    """An action to take, and the id by which its reward is reported."""

    id: int
    action: Any
    propensity: float | None
    """Its chance. None under `once`, `same` or a rule that is not random, and for points."""
    slot: int | None = None


@dataclass(frozen=True, slots=True)
class Request:
    """The arguments of a choice, but for its size and contexts."""

    distinct: bool = False
    slate: bool = False
    among: Any = None
    exclude: Any = None
    same: Any = None


def decide(session: Session, n: int, context: Any, request: Request, key: Any) -> list[Decision]:
    """n decisions under no key, under one, or each under its own."""
    bandit, store = session.replica.bandit, session.store
    texts = entries.context_texts(bandit, context, n)
    if key is None or not n:
        return _choose(session, texts, request)
    if not isinstance(key, list | tuple):
        requests = [(key, texts)]
    elif len(key) == n and not request.distinct and request.same is None:
        requests = [(each, [text]) for each, text in zip(key, texts, strict=True)]
    else:
        raise InputError("key must be text, or one key for each decision of an ordinary batch")
    # A request without a key is identified by its position.
    names = [at if each is None else each for at, (each, _) in enumerate(requests)]
    same = () if request.same is None else (request.same,)
    asked = _digest(request.distinct, request.slate, request.among, request.exclude, *same)
    answers: dict[Any, list[Decision]] = {}
    fresh: dict[Any, list[str | None]] = {}
    for name, (each, part) in zip(names, requests, strict=True):
        if each is not None and (made := recall(store, each, asked, part)):
            with session.store.decoding():
                answers[name] = _decisions(bandit, made[0], store.entries(*made))
        elif fresh.setdefault(name, part) != part:
            raise _reused(each)
    chosen = iter(_choose(session, [text for part in fresh.values() for text in part], request))
    for name, part in fresh.items():
        answers[name] = [next(chosen) for _ in part]
        if isinstance(name, str):
            remember(store, name, answers[name][0].id, len(part), asked, part)
    return [decision for name in names for decision in answers[name]]


def recall(store: Store, key: object, *request: Any) -> tuple[int, int] | None:
    """The first and the count of the decisions made under this key, if it has been used."""
    if not isinstance(key, str) or not key or not key.isprintable():
        raise InputError(f"key must be printable text, such as a UUID, not {key!r:.80}")
    check_limit("characters in key", len(key), KEY_LENGTH)
    found = store.request(key)
    if found is not None and found[0] != _digest(*request):
        raise _reused(key)
    return found and found[1:]


def remember(store: Store, key: str, first: int, size: int, *request: Any) -> None:
    store.add_request(key, _digest(*request), first, size)


def _reused(key: str) -> ConflictError:
    return ConflictError(f"key {key!r} was used for another request. Give each request its own")


def _digest(*request: Any) -> bytes:
    def plain(value: Any) -> Any:
        if isinstance(value, Set):
            return sorted(map(repr, value))
        return np.asarray(value).tolist() if hasattr(value, "__len__") else str(value)

    text = json.dumps([it.hex() if isinstance(it, bytes) else it for it in request], default=plain)
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def check_shape(session: Session, shaped: bool) -> None:
    """Refuse a first context or slate after plain decisions, which could then not be learnt."""
    bandit = session.replica.bandit
    stated = shaped and not bandit.model.flexible_contexts
    if stated and not context_shape(bandit).fixed and session.store.last("decisions"):
        raise InputError(
            "this campaign began without contexts or slates. Use them from its first decision"
        )


def excluded(session: Session, exclude: Any) -> list[Any] | None:
    """`exclude`, with the actions that are marked unavailable."""
    replica = session.replica
    if replica.unavailable is None:
        rows = np.array(session.store.unavailable(), np.int64)
        replica.unavailable = replica.bandit.space.decode(rows) if len(rows) else []
    return [*replica.unavailable, *(() if exclude is None else as_list("exclude", exclude))] or None


def _choose(session: Session, texts: Sequence[str | None], request: Request) -> list[Decision]:
    if not (n := len(texts)):
        return []
    replica, store = session.replica, session.store
    bandit, draws = replica.bandit, session.settings.propensity_draws
    check_shape(session, request.slate or any(texts))
    context = entries.parsed(texts[:1] if len(set(texts)) == 1 else texts)
    choices = bandit.decide(
        n, slate=request.slate, distinct=request.distinct, context=context, among=request.among,
        exclude=excluded(session, request.exclude), same=request.same, draws=draws,
    )  # fmt: skip
    actions = choices.actions
    event = store.append("chose", store.last("decisions") + 1, n)
    chosen = entries.make_entries(bandit.space, actions, texts, range(n) if request.slate else None)
    if choices.propensities is not None:
        shares = zip(chosen, choices.propensities, strict=True)
        chosen = [Entry(*entry[:4], share) for entry, share in shares]
    session.add_decisions(chosen, suggested=True)
    replica.advance_to(event)
    return _decisions(bandit, event.first, chosen, actions)


def _decisions(
    bandit: Bandit, first: int, chosen: list[Entry], actions: list[Any] | None = None
) -> list[Decision]:
    if actions is None:
        rows, features, *_ = zip(*chosen, strict=True)
        actions = entries.actions_of(bandit.space, rows, features)
    pairs = zip(chosen, actions, strict=True)
    return [
        Decision(id, action, entry.propensity, entry.slot)
        for id, (entry, action) in enumerate(pairs, first)
    ]
