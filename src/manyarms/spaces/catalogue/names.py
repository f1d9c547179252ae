"""Actions as the user names them, to and from row numbers."""

import copy
from functools import cached_property
from itertools import repeat
from typing import Any, Protocol

import numpy as np

from manyarms.errors import InputError, UnknownError
from manyarms.protocols import Ints
from manyarms.spaces.catalogue.source import as_list


class FirstIds(Protocol):
    """The ids that a catalogue was made with, which its copies share."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int) -> Any: ...

    def at(self, rows: list[int]) -> list[Any]: ...

    def row(self, id: Any) -> int:
        """-1 if it is not among them."""

    def rows(self, ids: list[Any]) -> list[int]: ...


class ListedIds(list[Any]):
    """`FirstIds` in memory."""

    @cached_property
    def _rows(self) -> dict[Any, int]:
        return dict(zip(self, range(len(self)), strict=True))

    def at(self, rows: list[int]) -> list[Any]:
        return [self[row] for row in rows]

    def row(self, id: Any) -> int:
        try:
            return self._rows.get(id, -1)
        except TypeError:  # not hashable
            return -1

    def rows(self, ids: list[Any]) -> list[int]:
        try:
            return [*map(self._rows.get, ids, repeat(-1))]
        except TypeError:
            return [*map(self.row, ids)]


class Names:
    """Ids, or the row numbers themselves where there are none."""

    def __init__(self, ids: FirstIds | None, count: int) -> None:
        self.count, self.numbered = count, ids is None
        self._first = ids
        self.added: list[Any] = []
        self._added_rows: dict[Any, int] = {}

    def copy(self) -> "Names":
        twin = copy.copy(self)
        twin.added, twin._added_rows = [*self.added], {**self._added_rows}
        return twin

    def append(self, ids: list[Any] | None, count: int) -> None:
        """Name `count` more rows."""
        if ids is not None:
            self.added += ids
            self._added_rows.update(zip(ids, range(self.count, self.count + count), strict=True))
        self.count += count

    def truncate(self, count: int) -> None:
        """Forget the rows appended since there were `count`."""
        for _ in range(0 if self.numbered else self.count - count):
            del self._added_rows[self.added.pop()]
        self.count = count

    def action(self, row: int) -> Any:
        if self._first is None:
            return row
        ids = self._first
        return ids[row] if row < len(ids) else self.added[row - len(ids)]

    def actions(self, rows: Ints) -> list[Any]:
        listed: list[int] = rows.tolist()
        if self._first is None:
            return listed
        return [*map(self.action, listed)] if self.added else self._first.at(listed)

    def find(self, action: Any) -> int:
        """The row of an action, or -1."""
        if self._first is None:
            whole = isinstance(action, int | np.integer) or (
                isinstance(action, float | np.floating) and float(action).is_integer()
            )
            known = whole and not isinstance(action, bool) and 0 <= action < self.count
            return int(action) if known else -1
        try:
            row = self._first.row(action)
            return row if row >= 0 else self._added_rows.get(action, -1)
        except TypeError:  # not hashable
            return -1

    def find_all(self, actions: list[Any]) -> list[int]:
        """`find`, for many."""
        if self._first is None:
            return [*map(self.find, actions)]
        rows = self._first.rows(actions)
        if self.added and -1 in rows:
            return [
                self.find(it) if row < 0 else row for row, it in zip(rows, actions, strict=True)
            ]
        return rows

    def row(self, action: Any) -> int:
        """The row of an action that must exist."""
        if (row := self.find(action)) >= 0:
            return row
        if self._first is None:
            hint = f"actions are row numbers from 0 to {self.count - 1:,}"
        elif self.find(text := str(action).strip()) >= 0:
            hint = f"ids stay as typed, and there is a {text!r}"
        else:
            hint = f"ids look like {self.action(0)!r}"
        raise UnknownError(f"action {action!r} is not in the catalogue: {hint}")

    def rows(self, name: str, actions: Any) -> Ints:
        """The rows of a sequence of actions that must all exist."""
        if self._first is None and hasattr(actions, "__array__"):
            numbers = np.asarray(actions)
            if numbers.ndim != 1:
                raise InputError(f"{name} must be a list of actions, not of shape {numbers.shape}")
            if numbers.dtype.kind in "iu" and numbers.min(initial=0) >= 0:  # noqa: SIM102
                if numbers.max(initial=0) < self.count:
                    return numbers.astype(np.int64)
        listed = actions if type(actions) is list else as_list(name, actions)
        if self._first is None and {*map(type, listed)} == {int}:  # noqa: SIM102
            if min(listed) >= 0 and max(listed) < self.count:
                return np.array(listed, np.int64)
        rows = self.find_all(listed)
        if -1 in rows:
            self.row(listed[rows.index(-1)])
        return np.array(rows, np.int64)
