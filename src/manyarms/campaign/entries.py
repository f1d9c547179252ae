"""Actions and contexts as the log holds them, and the log's rows as a bandit's events."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from manyarms.bandit.events import Event
from manyarms.bandit.loop import Bandit
from manyarms.campaign.ledger import Entry, Result
from manyarms.checks import finite_array
from manyarms.errors import InputError
from manyarms.protocols import Space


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
    if hasattr(given, "columns"):
        import narwhals

        given = narwhals.from_native(given, eager_only=True).rows(named=True)
    records = [given] if isinstance(given, Mapping) else given
    if isinstance(records, list | tuple) and all(isinstance(it, Mapping) for it in records):
        # JSON has no NaN, and a bandit takes it for a missing value.
        records = [
            {key: None if _is_nan(value) else value for key, value in record.items()}
            for record in records
        ]
    else:
        matrix = np.atleast_2d(finite_array("context", given))
        one_each = bandit.engine.coder.length == 1 and matrix.shape == (1, count)
        records = (matrix.T if one_each else matrix).tolist()
    if len(records) not in (1, count):
        raise InputError(f"context holds {len(records)} contexts; give one, or {count}")
    texts = [as_json("context", record) if record else None for record in records]
    return texts * count if len(texts) == 1 else texts


def _is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def parsed(texts: Sequence[str | None]) -> Any:
    """The values in these texts, or None if there are none."""
    if not texts or texts[0] is None:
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
    slots = [None] * len(index) if slots is None else slots
    return [
        Entry(row, None, context, slot)
        if row >= 0
        else Entry(None, as_json("action", _features(actions, rows.numbers, at)), context, slot)
        for at, (row, context, slot) in enumerate(zip(index, contexts, slots, strict=True))
    ]


def _features(actions: Any, numbers: Any, at: int) -> Any:
    named = isinstance(actions, list) and isinstance(actions[at], Mapping)
    return dict(actions[at]) if named else numbers[at]


def actions_of(space: Space, entries: Sequence[Entry]) -> list[Any]:
    """The actions of entries that all have a row number, or that all lack one."""
    if not entries or entries[0].row is not None:
        return space.decode(np.array([entry.row for entry in entries], np.int64))
    features: list[Any] = parsed([entry.features for entry in entries])
    return space.decode(np.array(features)) if space.schema.size is None else features


def _form(entry: Entry) -> tuple[Any, ...]:
    return (entry.features or " ")[0], (entry.context or " ")[0], entry.slot is None


def _event(kind: str, space: Space, entries: Sequence[Entry], **rewards: Any) -> Event:
    slots: Any = None if entries[0].slot is None else [entry.slot for entry in entries]
    contexts = parsed([entry.context for entry in entries])
    return Event(kind, actions_of(space, entries), contexts=contexts, slots=slots, **rewards)


def choice_events(space: Space, entries: Iterable[Entry]) -> Iterator[Event]:
    """One event for each form that the entries take."""
    groups: dict[Any, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(_form(entry), []).append(entry)
    return (_event("chose", space, group) for group in groups.values())


def result_events(space: Space, results: Iterable[Result]) -> Iterator[Event]:
    """One event for each form that the results take. This grouping is part of the file format."""
    groups: dict[Any, list[Result]] = {}
    for result in results:
        groups.setdefault((result.reward is None, _form(result.entry)), []).append(result)
    for (failed, _), group in groups.items():
        entries, rewards, trials = zip(*group, strict=True)
        if failed:
            yield Event("failed", actions_of(space, entries))
        else:
            counts = None if set(trials) == {1} else trials
            yield _event("observed", space, entries, rewards=rewards, trials=counts)


def change_of(space: Space, event: Event) -> dict[str, Any]:
    """An event that adds, edits or removes actions, as plain data."""
    return {"kind": event.kind, "index": space.encode(event.actions).index, "rows": event.rows}


def change_event(space: Space, change: dict[str, Any]) -> Event:
    """Undo `change_of`. Rows that are still to be added have no actions yet."""
    index = change["index"]
    known = index.max(initial=-1) < (space.schema.size or 0)
    return Event(change["kind"], space.decode(index) if known else None, rows=change["rows"])
