"""Actions and contexts as the log holds them, and the log's rows as a bandit's events."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from manyarms.bandit import events
from manyarms.bandit.choices import Choices
from manyarms.bandit.context_keys import is_list, is_missing
from manyarms.bandit.events import Event, Kind, listed_contexts
from manyarms.bandit.log import REWARD
from manyarms.bandit.loop import Bandit
from manyarms.errors import InputError
from manyarms.protocols import Rows, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.source import is_table
from manyarms.spaces.grid import Grid
from manyarms.storage import Entry, Result, Revised
from manyarms.tables import read_table


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"{value!r} is neither a number nor text")


_dumps = partial(json.dumps, separators=(",", ":"), sort_keys=True, default=_listed)


def as_json(name: str, value: Any) -> str:
    try:
        return _dumps(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be stored: {error}") from None


def context_texts(bandit: Bandit, given: Any, count: int) -> list[str | None]:
    """One context for all, or one for each, as `count` texts. Equal contexts get equal text."""
    if given is None:
        return [None] * count
    records = listed_contexts(bandit, given, count)
    texts = [context_text(record) if len(record) else None for record in records]
    return texts * count if len(texts) == 1 else texts


def context_text(context: Any) -> str:
    """One context as JSON, in which a missing value is null."""

    def plain(value: Any) -> Any:
        if type(value) in (str, int, float):
            return value if value == value else None
        if is_list(value) and len(value):
            return [it if it == it else None for it in np.asarray(value).tolist()]
        return None if is_missing(value) else value

    named = isinstance(context, Mapping)
    return as_json(
        "context", {key: plain(context[key]) for key in context} if named else plain(context)
    )


def parsed(texts: Sequence[str | None]) -> Any:
    """The values in these texts, or None if there are none."""
    if not any(texts):
        return None
    distinct = dict.fromkeys(texts)  # the decisions of a slate share one
    values = json.loads(f"[{','.join(text or 'null' for text in distinct)}]")
    if len(values) == len(texts):
        return values
    return [*map(dict(zip(distinct, values, strict=True)).get, texts)]


def make_entries(
    space: Space,
    actions: Any,
    contexts: Iterable[str | None],
    slots: Iterable[int | None] | None = None,
) -> list[Entry]:
    """Entries for actions as the user gives them. Raise for one that the space does not know."""
    rows = space.encode(actions)
    index = rows.index.tolist()
    # Only a table can give an id and features together.
    if (
        isinstance(space, Catalogue)
        and is_table(actions)
        and not space.holds(rows[rows.index >= 0])
    ):
        raise InputError(
            "an action has a known id but other features than the campaign holds for it; "
            "give the id alone, or edit the action first"
        )
    slots = [None] * len(index) if slots is None else slots
    own = (
        []
        if space.lasting_rows and min(index, default=0) >= 0
        else plain_actions(space, actions, rows)
    )
    return [
        Entry(row, None, context, slot)
        if row >= 0 and space.lasting_rows
        else Entry(None, as_json("action", own[at]), context, slot)
        for at, (row, context, slot) in enumerate(zip(index, contexts, slots, strict=True))
    ]


def of_choices(space: Space, choices: Choices) -> tuple[list[Any], list[Any]]:
    """The row and features that the log holds for each choice, and the actions that they give."""
    if not space.lasting_rows or space.schema.size is None:
        made = make_entries(space, choices.actions, [None] * len(choices.actions))
        return [entry[:2] for entry in made], choices.actions
    played, actions = [], []
    for row, own, action in zip(choices.rows, choices.features, choices.actions, strict=True):
        played.append((row, None) if own is None else (None, as_json("action", own)))
        named = space.decode(np.array([row]))[0] if own is None and choices.records else action
        actions.append(named if own is None else own)
    return played, actions


def plain_actions(space: Space, actions: Any, rows: Rows) -> list[Any]:
    """Each action in a form that is plain data, and that `encode` takes."""
    records = isinstance(actions, list) and all(isinstance(it, Mapping) for it in actions)
    if isinstance(space, Grid):
        # Equal actions get equal text. Only the user's own cell has a level that is new.
        given = actions if records or rows.codes.min(initial=0) >= 0 else _records(actions)
        return [
            {name: given[at][name] if level is None else level for name, level in action.items()}
            for at, action in enumerate(space.describe(rows))
        ]
    if records:
        return [*map(dict, actions)]
    if isinstance(space, Catalogue) and is_table(actions) and not _is_numeric(space):
        return _records(actions)
    return [*rows.numbers] if rows.sparse is None else space.describe(rows)


def _is_numeric(space: Space) -> bool:
    return not (space.schema.levels or space.schema.sparse)


def _records(table: Any) -> list[dict[str, Any]]:
    return read_table(table).cells.select(~pl.selectors.temporal()).to_dicts()


def actions_of(space: Space, rows: Sequence[Any], features: Sequence[str | None]) -> list[Any]:
    """The actions of entries, each of which has a row number or else features."""
    if None not in rows:
        return space.decode(np.array(rows, np.int64))
    given: list[Any] = parsed(features)
    if space.schema.size is None:
        return space.decode(np.array(given))
    known = iter(space.decode(np.array([row for row in rows if row is not None], np.int64)))
    return [own if row is None else next(known) for row, own in zip(rows, given, strict=True)]


def _by_form(space: Space, lines: Sequence[Entry | Result]) -> Iterator[list[Any]]:
    """Group the lines by their outcome and which fields they have. Give each group's columns.

    A bandit takes a group in one call. Changing the groups would change how old files replay.
    """
    columns, is_grid = [*zip(*lines, strict=True)], isinstance(space, Grid)
    alike = len(lines) < 2 or (
        columns[1].count(None) == len(lines)
        and all(column.count(None) in (0, len(lines)) for column in columns[2:5])
        and all(column.count(column[0]) == len(lines) for column in columns[6:7])
    )
    groups: dict[Any, list[Any]] = {}
    for line in () if alike else lines:
        action = is_grid or (line[1] or " ")[0]
        form = action, line[2] is None, line[3] is None, line[4] is None, line[6:7]
        groups.setdefault(form, []).append(line)
    if alike and lines:
        yield columns
    for group in groups.values():
        yield [*zip(*group, strict=True)]


def _event(kind: Kind, space: Space, columns: list[Any], **rewards: Any) -> Event:
    rows, features, contexts, slots = columns[:4]
    placed = None if slots[0] is None else [*slots]
    actions = actions_of(space, rows, features)
    return Event(kind, actions, contexts=parsed(contexts), slots=placed, **rewards)


def choice_events(space: Space, entries: Sequence[Entry]) -> Iterator[Event]:
    known = [it for it in entries if it.row is not None or it.features is not None]  # not erased
    return (_event("chose", space, columns) for columns in _by_form(space, known))


def result_events(space: Space, results: Sequence[Result]) -> Iterator[Event]:
    as_tested = [it if it[10] is None else (None, it[10], *it[2:]) for it in results]
    for columns in _by_form(space, as_tested):
        rewards, trials, names, tasks, censored, plates, _ = columns[4:]
        if rewards[0] is not None:
            yield _event(
                "observed",
                space,
                columns,
                rewards=rewards,
                trials=None if trials.count(1) == len(trials) else trials,
                outcome=REWARD if names[0] is None else names[0],
                plates=[*plates] if any(plates) else None,
                censored=[side or 0 for side in censored] if any(censored) else None,
                tasks=[*tasks] if any(tasks) else None,
            )
        # A test fails once, with its first outcome, and only in the campaign's own task.
        elif names[0] is None and (own := [at for at, task in enumerate(tasks) if task is None]):
            rows, features = ([column[at] for at in own] for column in columns[:2])
            yield Event("failed", actions_of(space, rows, features))
    # A grid knows which of its actions was weighed. A catalogue's must be used up by name.
    meant = [it[0] for it in results if it[10] is not None and it[6] is it[7] is None]
    if meant and not isinstance(space, Grid):
        yield Event("failed", space.decode(np.array(meant, np.int64)))


def revise(bandit: Bandit, revised: Sequence[Revised]) -> bool:
    """Change results that the bandit has learnt, in place. Return whether it could for all."""
    pairs: list[tuple[Result, Result]] = []
    fresh: list[Result] = []
    for _, old, new, _ in revised:
        value = None if new is None else new[4]
        if old is None or old[4] is None:
            fresh += [] if new is None or value is None else [new]
        elif new is not None and value is not None and old[5:] != new[5:]:
            return False
        elif value != old[4]:
            pairs.append((old, (*old[:4], math.nan if value is None else value, *old[5:])))
    both = (result_events(bandit.space, [pair[side] for pair in pairs]) for side in (0, 1))
    for before, after in zip(*both, strict=True):
        if before.kind == "observed" and not events.revise(bandit, before, after.rewards):
            return False
    for event in result_events(bandit.space, fresh):
        events.replay(bandit, event, accepted=True)
    return True


def change_of(space: Space, event: Event) -> dict[str, Any]:
    """An event that adds, edits or removes actions, as plain data."""
    return {"kind": event.kind, "index": space.encode(event.actions).index, "rows": event.rows}


def change_event(space: Space, change: dict[str, Any]) -> Event:
    """Undo `change_of`. Rows that are still to be added have no actions yet."""
    index = change["index"]
    known = index.max(initial=-1) < (space.schema.size or 0)
    return Event(change["kind"], space.decode(index) if known else None, rows=change["rows"])
