"""Erasing users: from the log, then from every checkpoint and posterior, then from the bytes."""

import json
import re
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from manyarms.bandit.context_keys import is_missing
from manyarms.bandit.events import ContextShape
from manyarms.campaign import checkpoints, upkeep
from manyarms.campaign.replica import Replica, retrying
from manyarms.campaign.session import Session
from manyarms.campaign.settings import Settings
from manyarms.campaign.windows import Windows
from manyarms.errors import InputError
from manyarms.storage import Store
from manyarms.storage.erasing import Eraser
from manyarms.storage.scrubbing import scrub
from manyarms.storage.steps import drop_unused, give_space_back, step
from manyarms.tables.table import listing


def erase(session: Session, key: Any, given: Any, dry_run: bool) -> dict[Any, int]:
    """As `Campaign.erase`."""
    if not isinstance(key, str):
        raise InputError(
            f"key must be the name of a context's key, such as 'user', not {key!r:.80}"
        )
    names = {user: _checked_name(user) for user in _listed(given)}
    wanted = {*names.values()}

    def user_of(text: str) -> str | None:
        context = json.loads(text)
        name = _name(context.get(key)) if isinstance(context, dict) else None
        return name if name in wanted else None

    settings = session.settings
    with upkeep.own_store(session, "erase") as store:
        eraser = Eraser(store, user_of, [*settings.defaults], settings.options["once"])
        with store.decoding():
            eraser.find_decisions()
        with store.reading():
            any_decisions = store.last("decisions") > 0
        # Asked after the search, so that it covers the contexts that were found.
        shape = upkeep.present_shape(session)
        if not eraser.counts:
            _check_key(key, shape, any_decisions)
        elif not dry_run:
            with step(store):
                upkeep.keep_shape(store, shape)
            eraser.erase_decisions()
        eraser.search_pools(erase=not dry_run)
        if not dry_run:
            with session.transaction(write=False):
                served = session.replica.served
            _finish(store, settings, served)
    return {user: eraser.counts[name] for user, name in names.items()}


def _listed(given: Any) -> list[Any]:
    if isinstance(given, str | bytes | dict) or not isinstance(given, Iterable):
        given = [given]
    return [user.item() if isinstance(user, np.generic) else user for user in given]


def _name(value: Any) -> str | None:
    """One text for a number, its text and its text in an export: 42, "42", 42.0 and "42.0"."""
    if isinstance(value, str):
        whole = re.fullmatch(r"(-?[1-9][0-9]*|0)\.0", value)
        return whole[1] if whole else value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, Real) else None


def _checked_name(user: Any) -> str:
    if is_missing(user) or not (name := _name(user)):
        raise InputError(f"a user is named by a number or by text, not by {user!r:.80}")
    return name


def _check_key(key: str, shape: ContextShape, any_decisions: bool) -> None:
    """A mistyped key must not pass for a user who left no trace."""
    keys = [*shape.categories, *shape.numbers]
    if shape.length or (keys and key not in keys):
        have = f"the keys {listing(keys)}" if keys else "no keys, since they are arrays"
        raise InputError(f"no context has the key {key!r}; they have {have}. Nothing was erased")
    if any_decisions and not keys:
        raise InputError(
            f"no context has the key {key!r}, since no decision has a context. Nothing was erased. "
            "To unlearn a result, retract it"
        )
    if shape.numbers.get(key):
        raise InputError(f"{key!r} holds lists, and a user is named by one value. Give another key")


def _finish(store: Store, settings: Settings, served: bool) -> None:
    """Do what the erasures so far leave to do, whether they were this one or were cut short."""
    with store.reading():
        erasure = store.erasure()
    if erasure is None:
        return
    with step(store):  # a reward may have waited for a decision that is no longer pending
        for outcome in settings.defaults:
            Windows(store, settings).log_ready(outcome)
    drop_unused(store)
    retrying(store, lambda: _unlearn(store, settings, erasure["first"], served))
    store.database.board.clear()
    scrub(store)
    give_space_back(store)
    with step(store):
        store.end_erasure(erasure)


def _unlearn(store: Store, settings: Settings, first: int, served: bool) -> None:
    """Replay from before the event `first`, and only then make every process start again.

    They start from this replay's last checkpoint, and so have little to do.
    """
    replica = Replica.before(store, settings, first, served=served)
    replica.follow()
    replica.checkpoint()
    checkpoints.drop_in_steps(store, lambda _, saved: saved.event >= first)
    with step(store):
        replica.check_current()
        store.rewritten(first)
        rewrite = store.last("rewrite")
        clean = replica.unsaved and checkpoints.make_room(store, replica.unsaved, replica.base)
        checkpoints.insert(store, clean[-1:])
    for earlier in clean[:-1]:
        with step(store):
            if store.last("rewrite") == rewrite:
                checkpoints.insert(store, [earlier])
