"""The ordered record of a bandit's events, at some 10 to 20 bytes each."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.protocols import Contexts, Floats, Ints, Observations, Rows, Space

CHOSE, OBSERVED, FAILED, ADDED, EDITED, REMOVED = range(6)
_KIND = 7
# Flags beside the kind. Each but the first says that an entry has values in a side column.
_SAME_CALL, _FEATURES, _CONTEXT, _TRIALS = 8, 16, 32, 64


@dataclass(frozen=True)
class Call:
    """One call's entries."""

    kind: int
    index: Ints
    own: Rows | None
    """The features that came with the actions, if the row numbers do not give them."""
    contexts: Contexts | None
    totals: Floats | None
    trials: Floats | None
    change: Any


def _extend(column: "array[Any]", values: Any) -> None:
    column.frombytes(np.ascontiguousarray(values, column.typecode).view(np.uint8).data)


def _table(column: "array[Any]", rows: Any) -> Any:
    return np.array(column).reshape(rows, len(column) // max(rows, 1))


class Log:
    """Columns that only grow. An entry is one action of one call."""

    def __init__(self) -> None:
        self._flags = bytearray()
        self._index = array("q")
        self._rewards, self._trials = array("d"), array("d")
        self._numbers, self._codes = array("d"), array("i")
        self._context_numbers, self._context_codes = array("d"), array("i")
        self._changes: list[Any] = []

    def __len__(self) -> int:
        return len(self._flags)

    def one(self, kind: int, found: int | Floats, context: Floats | None, reward: float) -> None:
        """One choice or one trial, by row number or float64 point: a round's quick way."""
        if isinstance(found, int):
            self._index.append(found)
        else:
            self._index.append(-1)
            self._numbers.frombytes(found.tobytes())
            kind += _FEATURES
        if context is not None:
            self._context_numbers.frombytes(context.tobytes())
            kind += _CONTEXT
        if kind & OBSERVED:
            self._rewards.append(reward)
        self._flags.append(kind)

    def many(
        self,
        kind: int,
        index: Ints,
        own: Rows | None = None,
        contexts: Contexts | None = None,
        rewards: Floats | None = None,
        trials: Floats | None = None,
        change: Any = None,
    ) -> None:
        """One call. `rewards` are means over `trials`; `change` is what was added or edited."""
        if not (count := len(index)):
            return
        _extend(self._index, index)
        if rewards is not None:
            _extend(self._rewards, rewards)
        if change is not None:
            self._changes.append(change)
        if own is not None:
            kind += _FEATURES
            _extend(self._numbers, own.numbers.ravel())
            _extend(self._codes, own.codes.ravel())
        if contexts is not None:
            kind += _CONTEXT
            repeats = count // len(contexts)
            self._context_numbers.frombytes(contexts.numbers.tobytes() * repeats)
            self._context_codes.frombytes(contexts.codes.tobytes() * repeats)
        if trials is not None:
            kind += _TRIALS
            _extend(self._trials, trials)
        self._flags += bytes([kind]) + bytes([kind + _SAME_CALL]) * (count - 1)

    def _columns(self) -> tuple[Any, Ints, Rows, Contexts]:
        flags, index = np.array(self._flags), np.array(self._index)
        featured, contextual = flags & _FEATURES > 0, np.count_nonzero(flags & _CONTEXT)
        count = np.count_nonzero(featured)
        own = Rows(_table(self._numbers, count), _table(self._codes, count), index[featured])
        sides = (_table(side, contextual) for side in (self._context_numbers, self._context_codes))
        return flags, index, own, Contexts(*sides)

    def observations(self, space: Space) -> list[Observations]:
        """Every observation: those of the space's rows, and those with features of their own."""
        flags, index, own, contexts = self._columns()
        observed = flags & _KIND == OBSERVED
        trials, rewards = np.ones(len(self._rewards)), np.array(self._rewards)
        trials[flags[observed] & _TRIALS > 0] = self._trials
        groups = []
        for featured in (0, _FEATURES):
            if (group := observed & (flags & _FEATURES == featured)).any():
                rows = own[group[flags & _FEATURES > 0]] if featured else space.rows(index[group])
                seen = contexts[group[flags & _CONTEXT > 0]]
                part = group[observed]
                groups.append(
                    Observations(rows, rewards[part], trials[part], seen if len(seen) else None)
                )
        return groups

    def calls(self) -> Iterator[Call]:
        """Each call in order."""
        flags, index, own, contexts = self._columns()
        rewards, trials, changes = (
            np.array(self._rewards),
            np.array(self._trials),
            iter(self._changes),
        )
        used = dict.fromkeys((OBSERVED, _FEATURES, _CONTEXT, _TRIALS), 0)

        def take(column: Any, flag: int, count: int) -> Any:
            used[flag] += count
            return column[used[flag] - count : used[flag]] if count else None

        starts = np.flatnonzero(flags & _SAME_CALL == 0).tolist()
        for start, end in zip(starts, [*starts[1:], len(flags)], strict=False):
            flag, count = self._flags[start], end - start
            kind = flag & _KIND
            totals = take(rewards, OBSERVED, count * (kind == OBSERVED))
            counts = take(trials, _TRIALS, count * bool(flag & _TRIALS))
            yield Call(
                kind,
                index[start:end],
                take(own, _FEATURES, count * bool(flag & _FEATURES)),
                take(contexts, _CONTEXT, count * bool(flag & _CONTEXT)),
                totals,
                counts,
                next(changes) if kind in (ADDED, EDITED) else None,
            )
