"""Any policy as probabilities of the log's actions."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms.addresses import Address, place_of
from manyarms.bandit.loop import Bandit
from manyarms.campaign.campaign import Campaign
from manyarms.campaign.export import CONTEXT
from manyarms.checks import finite_array, whole_number
from manyarms.errors import InputError
from manyarms.evaluation import rehearsing
from manyarms.evaluation.candidates import Offered, name_of
from manyarms.evaluation.logs import Log, groups_of, rows_by_group
from manyarms.evaluation.regression import Target
from manyarms.protocols import Floats, Ints
from manyarms.spaces.catalogue.source import as_list
from manyarms.tables.table import listing

FLATTERED = "If the policy has learnt from this log's rewards, the estimate flatters it."
_SCALED = "In each row, the policy's probabilities were scaled to sum to 1 over the candidates."
# Of the actions that a group of rows did not play, so many are sampled for each of its rows.
_SAMPLED_A_ROW = 4

Chances = tuple[Ints, Floats]
"""Codes of the log's actions, and the probability of each."""


def is_named_campaign(policy: Any) -> bool:
    """Raise for text that names no policy."""
    if not isinstance(policy, str | os.PathLike | Address) or policy == "uniform":
        return False
    if isinstance(place := place_of(policy), Path) and not place.is_file():
        raise InputError(f"policy must be 'uniform' or a campaign's file, not {str(policy)!r}")
    return True


def read_policy(
    policy: Any, log: Log, actions: Any, first_slot: int | None
) -> tuple[Target, list[str]]:
    """The policy, and what its reader should know."""
    if isinstance(policy, str):
        return _uniform(log, actions)
    if isinstance(policy, Campaign):
        bandit, barred = policy.snapshot(results=False), policy.unavailable
        return rehearsing.target_of(bandit, log, barred, first_slot), [FLATTERED]
    if isinstance(policy, Bandit):
        return rehearsing.target_of(policy, log, [], first_slot), []
    if isinstance(policy, Mapping):
        return _of_tables([policy], log, np.zeros(len(log.actions), np.int64))
    if not callable(policy):
        raise InputError(
            "policy must be 'uniform', a dict of probabilities, a function, a Bandit or a Campaign"
        )
    return _of_function(policy, log)


def _uniform(log: Log, actions: Any) -> tuple[Target, list[str]]:
    sets, space = log.candidates, log.campaign.space if log.campaign else None
    notes: list[str] = []
    if actions is not None and not isinstance(actions, Real):
        names = set(map(name_of, as_list("actions", actions)))
        count = whole_number("the number of actions", len(names))
        return _of_tables([dict.fromkeys(names, 1 / count)], log, 0 * log.actions)[0], notes
    known = len(sets.actions) if sets.limited and space is None else len(log.names)
    if actions is not None:
        count = whole_number("actions, with those in the log,", actions, known)
    elif space is not None and getattr(space, "where", None) is None:
        count = space.schema.size or 0
    else:
        count = known
        notes.append(
            f"Uniform is over the {count:,} actions in the log. If there are more, give their "
            "number as `actions` (--actions)."
        )
    played, open_sets = np.arange(log.unplayed), []
    if not sets.limited:
        return Target(0 * played, played, np.full(len(played), 1 / count), 0 * log.actions), notes

    def chances(number: int) -> Chances:
        places, all_but, records = sets.offered(number)
        codes = np.append(log.candidate_codes[places], log.codes(records))
        size = len(codes)
        if all_but:
            open_sets.append(number)
            # A grid with a condition of its own counts only the actions that were played.
            gone = (codes < log.unplayed).sum() if notes and space is not None else size
            codes, size = np.delete(played, codes[codes < log.unplayed]), count - gone
        return codes, np.full(len(codes), 1 / max(size, 1))

    target = _gathered(log, sets.of_row, map(chances, range(sets.of_row.max() + 1)))
    return target, notes if open_sets else []


def _of_function(policy: Callable[..., Any], log: Log) -> tuple[Target, list[str]]:
    sets, takes = log.candidates, "candidates" in inspect.signature(policy).parameters
    keys = [*log.contexts, *[pl.Series(" set", sets.of_row)] * takes]
    firsts, groups = groups_of(pl.DataFrame(keys), len(log.actions))
    frame = log.contexts.rename(lambda name: name.removeprefix(CONTEXT))
    contexts = frame[firsts].iter_rows(named=True) if frame.width else ({} for _ in firsts)
    tables = []
    for context, number in zip(contexts, sets.of_row[firsts].tolist(), strict=True):
        offered = sets.offered(number) if takes else None
        answer = policy(context, **{"candidates": sets.listed(offered)} if offered else {})
        tables.append(_as_table(answer, offered))
    return _of_tables(tables, log, groups)


def _as_table(answer: Any, offered: Offered | None) -> Mapping[Any, Any]:
    """A dict holds probabilities, unless it is one of the candidates."""
    for name, record in offered.records.items() if offered else ():
        if answer is record:
            return {name: 1.0}
    return answer if isinstance(answer, Mapping) else {answer: 1.0}


def _of_tables(tables: list[Mapping[Any, Any]], log: Log, groups: Ints) -> tuple[Target, list[str]]:
    """From each group's probability of each action."""
    chances = finite_array("policy", [chance for it in tables for chance in it.values()], (None,))
    group = np.repeat(np.arange(len(tables)), [len(it) for it in tables])
    if (chances < 0).any() or not np.allclose(np.bincount(group, chances, len(tables)), 1):
        raise InputError("a policy's probabilities must be at least 0 and sum to 1")
    names, sets = [name_of(action) for it in tables for action in it], log.candidates
    codes = log.codes(names)
    if not sets.limited:
        return Target(group, codes, chances, groups), []
    place_of = dict(zip(sets.names, range(len(sets.names)), strict=True))
    places = np.array([place_of.get(name, -1) for name in names], np.int64)
    order = np.lexsort((places, group))
    places, codes, chances = places[order], codes[order], chances[order]
    ends, scaled = np.bincount(group).cumsum(), []
    firsts, parts = groups_of(pl.DataFrame([groups, sets.of_row]), len(groups))

    def each() -> Iterator[Chances]:
        for table, number in zip(groups[firsts], sets.of_row[firsts].tolist(), strict=True):
            start, end = ends[table] - len(tables[table]), ends[table]
            offered = sets.offered(number)
            kept = start + _common(places[start:end], offered.places)
            if offered.all_but:
                kept = np.delete(np.arange(start, end), kept - start)
            if offered.records:
                own = (at for at in range(start, end) if names[order[at]] in offered.records)
                kept = np.union1d(kept, np.fromiter(own, np.int64))
            if (total := chances[kept].sum()) and not np.isclose(total, 1):
                scaled.append(number)
            yield codes[kept], chances[kept] / (total or 1)

    target, notes = _gathered(log, parts, each()), [_SCALED] * bool(scaled)
    if scaled and (never := {names[at] for at in order[(places < 0) & (codes == log.unplayed)]}):
        notes.append(f"No request named {listing(map(repr, sorted(never)), 3)}.")
    return target, notes


def _common(values: Ints, others: Ints) -> Ints:
    """The positions in sorted `values` of those in sorted `others`, in the time of the shorter."""
    if len(values) <= len(others):
        return np.flatnonzero(others.take(others.searchsorted(values), mode="clip") == values)
    found: Ints = values.searchsorted(others).clip(max=len(values) - 1)
    return found[np.flatnonzero(values[found] == others)]


def _gathered(log: Log, groups: Ints, each: Iterable[Chances]) -> Target:
    """The target with these chances in each group, in room that grows only with the rows.

    What a group played keeps its probability. The rest serves only the reward model's mean, for
    which a sample is unbiased.
    """
    rng, played = np.random.default_rng(0), np.zeros(log.unplayed + 1, np.bool_)
    parts: list[Chances] = [(np.array([log.unplayed]), np.zeros(1))]
    for rows, (codes, chances) in zip(rows_by_group(groups), each, strict=True):
        if len(codes) > len(rows) + (count := _SAMPLED_A_ROW * len(rows)):
            played[log.actions[rows]] = True
            own = played[codes]
            played[log.actions[rows]] = False
            sums = np.cumsum(chances * ~own)
            drawn = sums.searchsorted(sums[-1] * (1 - rng.random(count * bool(sums[-1]))))
            codes = np.append(codes[own], codes[drawn])
            chances = np.append(chances[own], np.full(len(drawn), sums[-1] / count))
        parts.append((codes, chances))
    codes_of, chances_of = zip(*parts, strict=True)
    group = np.repeat(np.arange(-1, len(parts) - 1).clip(0), [*map(len, codes_of)])
    return Target(group, np.concatenate(codes_of), np.concatenate(chances_of), groups)
