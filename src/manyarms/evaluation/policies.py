"""Any policy as probabilities of the log's actions."""

import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.addresses import Address, place_of
from manyarms.bandit.loop import Bandit
from manyarms.campaign.campaign import Campaign
from manyarms.campaign.export import CONTEXT
from manyarms.campaign.sheets import action_name, action_names
from manyarms.checks import finite_array, whole_number
from manyarms.errors import InputError, UnsupportedError
from manyarms.evaluation import aligning
from manyarms.evaluation.logs import Log
from manyarms.evaluation.regression import Target
from manyarms.protocols import Ints
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.source import as_list

# A bandit's probabilities are its shares of draws: so many for each row, and at least so many for
# each context. Their noise is then small beside the log's own.
_DRAWS_A_ROW, _DRAWS_A_CONTEXT = 4, 16


def read_policy(
    policy: Any, log: Log, actions: Any, first_slot: int | None
) -> tuple[Target, list[str]]:
    """The policy, and what its reader should know."""
    if isinstance(policy, str) and policy == "uniform":
        return _uniform(log, actions)
    if actions is not None:
        raise InputError("actions says what the uniform policy chooses from; leave it out")
    if isinstance(policy, str | os.PathLike | Address):
        if isinstance(place := place_of(policy), Path) and not place.is_file():
            raise InputError(f"policy must be 'uniform' or a campaign's file, not {str(policy)!r}")
        with Campaign.open(policy) as campaign:
            return read_policy(campaign, log, None, first_slot)
    if isinstance(policy, Campaign):
        note = "If the policy has learnt from this log's rewards, the estimate flatters it."
        bandit, barred = policy.snapshot(results=False), policy.unavailable or None
        return _of_bandit(bandit, log, barred, first_slot), [note]
    if isinstance(policy, Bandit):
        return _of_bandit(policy, log, None, first_slot), []
    if isinstance(policy, Mapping):
        return _of_tables([policy], log, np.zeros(len(log.actions), np.int64)), []
    if not callable(policy):
        raise InputError(
            "policy must be 'uniform', a dict of probabilities, a function, a Bandit or a Campaign"
        )
    firsts, groups = _groups(log.contexts, len(log.actions))
    contexts = log.contexts[firsts].rename(lambda name: name.removeprefix(CONTEXT))
    answers = [policy(context) for context in contexts.rows(named=True) or [{}]]
    tables = [it if isinstance(it, Mapping) else {it: 1.0} for it in answers]
    return _of_tables(tables, log, groups), []


def _uniform(log: Log, actions: Any) -> tuple[Target, list[str]]:
    notes, codes = [], np.arange(len(log.names))
    if actions is None and isinstance(log.space, Catalogue):
        count = len(log.space)
        if count < (log.space.schema.size or 0):
            rows = np.arange(log.space.schema.size or 0)
            actions = log.space.decode(np.delete(rows, log.space.state()["removed"]))
    elif actions is None and log.space is not None and getattr(log.space, "where", None) is None:
        count = log.space.schema.size or 0
    elif actions is None:
        count = len(codes)
        notes.append(f"Uniform is over the {count:,} actions in the log. Say if there are more.")
    if isinstance(actions, Real):
        count = whole_number("actions, with those in the log,", actions, len(codes))
    elif actions is not None:
        names = set(map(action_name, as_list("actions", actions)))
        count = whole_number("the number of actions", len(names))
        return _of_tables([dict.fromkeys(names, 1 / count)], log, 0 * log.actions), notes
    return Target(0 * codes, codes, np.full(len(codes), 1 / count), 0 * log.actions), notes


def _groups(contexts: pl.DataFrame, count: int) -> tuple[Ints, Ints]:
    """The first row of each distinct context, and each row's position among them."""
    keys = contexts.hash_rows().to_numpy() if contexts.width else np.zeros(count)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, groups


def _of_tables(tables: list[Mapping[Any, Any]], log: Log, groups: Ints) -> Target:
    """From each group's probability of each action."""
    chances = finite_array("policy", [chance for it in tables for chance in it.values()], (None,))
    group = np.repeat(np.arange(len(tables)), [len(it) for it in tables])
    if (chances < 0).any() or not np.allclose(np.bincount(group, chances, len(tables)), 1):
        raise InputError("a policy's probabilities must be at least 0 and sum to 1")
    codes = _codes(log.names, [action_name(action) for it in tables for action in it])
    return Target(group, codes, chances, groups)


def _codes(known: list[Any], names: list[Any]) -> Ints:
    """Each name's position in `known`. Those that the log never played share the next one."""
    places = dict(zip(known, range(len(known)), strict=True))
    return np.array([places.get(name, len(known)) for name in names], np.int64)


def _of_bandit(bandit: Bandit, log: Log, exclude: Any, first_slot: int | None) -> Target:
    if bandit.once:
        raise UnsupportedError("a policy that never repeats an action has no value per decision")
    count, space = len(log.actions), bandit.space
    given, slots = aligning.contexts(bandit, log), aligning.slots(bandit, log, first_slot)
    logged = aligning.actions(space, log)
    keys = pl.DataFrame([*pl.DataFrame(given), pl.Series("slate slot", slots)])
    firsts, groups = _groups(keys, count)
    sizes = np.maximum(_DRAWS_A_ROW * np.bincount(groups), _DRAWS_A_CONTEXT).clip(max=limits.BATCH)
    starts = np.cumsum(sizes) - sizes
    rows = np.empty(sizes.sum(), np.int64)
    for row, start, size in zip(firsts.tolist(), starts.tolist(), sizes.tolist(), strict=True):
        context = given if given is None else given[row : row + 1]
        slate, depth = bool(slots[row] != aligning.NO_SLOT), max(int(slots[row]) + 1, 1)
        rows[start : start + size] = bandit.rehearse(
            size, depth, slate=slate, context=context, exclude=exclude, first=start << 8
        )[:, -1]
    distinct, which = np.unique(rows, return_inverse=True)
    codes = _codes(logged, action_names(space, distinct))[which]
    width = len(log.names) + 1
    cells = np.repeat(np.arange(len(sizes)), sizes) * width + codes
    cells, counts = np.unique(cells, return_counts=True)
    return Target(cells // width, cells % width, counts / sizes[cells // width], groups)
