"""Actions and contexts as the log holds them, and the log's rows as a bandit's events."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from manyarms.bandit.context_keys import is_list, is_missing
from manyarms.bandit.events import Event, Kind, listed_contexts
from manyarms.bandit.log import REWARD
from manyarms.bandit.loop import Bandit
from manyarms.errors import InputError
from manyarms.protocols import Rows, Space
from manyarms.spaces.catalogue import Catalogue
from manyarms.spaces.catalogue.source import is_table
from manyarms.storage import Entry, Result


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
    return json.loads(f"[{','.join(text or 'null' for text in texts)}]")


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
    return [
        Entry(row, None, context, slot)
        if row >= 0 and space.lasting_rows
        else Entry(None, as_json("action", _features(actions, rows, at)), context, slot)
        for at, (row, context, slot) in enumerate(zip(index, contexts, slots, strict=True))
    ]


def _features(actions: Any, rows: Rows, at: int) -> Any:
    named = isinstance(actions, list) and isinstance(actions[at], Mapping)
    return dict(actions[at]) if named else rows[at : at + 1].dense()[0]


def actions_of(space: Space, rows: Sequence[Any], features: Sequence[str | None]) -> list[Any]:
    """The actions of entries that all have a row number, or that all lack one."""
    if not rows or rows[0] is not None:
        return space.decode(np.array(rows, np.int64))
    given: list[Any] = parsed(features)
    return space.decode(np.array(given)) if space.schema.size is None else given


def _by_form(lines: Sequence[Entry | Result]) -> Iterator[list[Any]]:
    """Group the lines by their outcome and which fields they have. Give each group's columns.

    A bandit takes a group in one call. Changing the groups would change how old files replay.
    """
    columns = [*zip(*lines, strict=True)]
    alike = len(lines) < 2 or (
        columns[1].count(None) == len(lines)
        and all(column.count(None) in (0, len(lines)) for column in columns[2:5])
        and all(column.count(column[0]) == len(lines) for column in columns[6:])
    )
    groups: dict[Any, list[Any]] = {}
    for line in () if alike else lines:
        form = (line[1] or " ")[0], line[2] is None, line[3] is None, line[4] is None, line[6:]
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
    return (_event("chose", space, columns) for columns in _by_form(entries))


def result_events(space: Space, results: Sequence[Result]) -> Iterator[Event]:
    for columns in _by_form(results):
        rewards, trials, names = columns[4:]
        if rewards[0] is None:
            yield Event("failed", actions_of(space, *columns[:2]))
        else:
            counts = None if trials.count(1) == len(trials) else trials
            name = REWARD if names[0] is None else names[0]
            yield _event("observed", space, columns, rewards=rewards, trials=counts, outcome=name)


def change_of(space: Space, event: Event) -> dict[str, Any]:
    """An event that adds, edits or removes actions, as plain data."""
    return {"kind": event.kind, "index": space.encode(event.actions).index, "rows": event.rows}


def change_event(space: Space, change: dict[str, Any]) -> Event:
    """Undo `change_of`. Rows that are still to be added have no actions yet."""
    index = change["index"]
    known = index.max(initial=-1) < (space.schema.size or 0)
    return Event(change["kind"], space.decode(index) if known else None, rows=change["rows"])
