"""The ordered record of a bandit's events, at some 10 to 20 bytes each."""

import io
import marshal
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyarms.bandit.context_keys import Keys, Reading
from manyarms.bandit.contexts import ContextCoder
from manyarms.bandit.marks import UNMARKED, USUAL, Marks
from manyarms.protocols import Bools, Floats, Ints, Observations, Rows, Space, State

CHOSE, OBSERVED, FAILED, ADDED, EDITED, REMOVED = range(6)
REWARD = "reward"
"""The name of a bandit's first outcome, which its choices and advice go by."""
_KIND = 7
# Flags beside the kind. The first three say that an entry has values in a side column.
_FEATURES, _CONTEXT, _TRIALS = 8, 16, 32
_SAME_CALL, _UNNUMBERED = 64, 128


@dataclass(frozen=True)
class Call:
    """One call's entries."""

    kind: int
    index: Ints
    own: Rows | None
    """The features that came with the actions, if the row numbers do not give them."""
    contexts: Reading | None
    totals: Floats | None
    trials: Floats | None
    change: Any
    outcome: str
    marks: Marks


def _bytes(values: Any, dtype: Any) -> bytes:
    return np.asarray(values, dtype).tobytes()


def _table(column: bytearray, dtype: Any, rows: Any) -> Any:
    values = np.frombuffer(column, dtype).copy()
    return values.reshape(rows, len(values) // max(rows, 1))


class _Contexts:
    """Entries' contexts as they were read. New keys come last, so earlier ones are only shorter."""

    def __init__(self) -> None:
        self.count, self._texts = 0, bytearray()
        self._runs: list[tuple[int, int, bytearray]] = []
        """For each stretch with as many numbers: its first entry, that width, and the numbers."""
        self._width, self._numbers = -1, bytearray()

    def add(self, numbers: Floats, texts: Any, count: int, repeats: int) -> None:
        """`count` entries, which are these contexts `repeats` times over."""
        if numbers.shape[-1] != self._width:
            self._width, self._numbers = numbers.shape[-1], bytearray()
            self._runs.append((self.count, self._width, self._numbers))
        self._numbers += numbers.tobytes() * repeats
        if texts:
            # Bytes take a fraction of the memory of Python's strings.
            self._texts += marshal.dumps((self.count, repeats, texts))
        self.count += count

    def read(self, keys: Keys) -> Reading:
        """All of them, and then one more in which everything is missing."""
        numbers = np.full((self.count + 1, keys.length), np.nan)
        for first, width, data in self._runs:
            if width:
                part = np.frombuffer(data).reshape(-1, width)
                numbers[first : first + len(part), :width] = part
        blank: list[str | None] = [None] * len(keys.categories)
        texts, stream = [blank] * len(numbers), io.BytesIO(self._texts)
        while stream.tell() < len(self._texts):
            first, repeats, rows = marshal.load(stream)
            rows = [row + blank[len(row) :] for row in rows] * repeats
            texts[first : first + len(rows)] = rows
        return Reading(keys, numbers, texts)


class Log:
    """Columns that only grow. An entry is one action of one call.

    A call's results are all of one outcome. `results` and `trials` count those of the reward,
    less any of related tasks.

    After a restore it lacks the `results` that came before, and knows only their `trials` in all.
    """

    def __init__(self, coder: ContextCoder, results: int = 0, trials: int = 0) -> None:
        self.coder = coder
        """The bandit's present one, which has every key in the log."""
        self.earlier_results, self.earlier_trials = results, trials
        self.unlisted_choices = 0
        """Those that it lacks because a store has pooled or erased them."""
        self._flags = bytearray()
        self._index = array("q")
        self._rewards, self._trials = array("d"), array("d")
        self._results = {REWARD: (self._rewards, self._trials)}
        """For each outcome: its totals, and the trials of the entries that have `_TRIALS`."""
        self._named: dict[int, tuple[str, int]] = {}
        """The outcome and size of each call that is not of the reward, by its first entry."""
        self._marks: dict[int, Marks] = {}
        """Those of each call that has any, by its first entry."""
        self._related_results = self._related_trials = 0
        self._numbers, self._codes = bytearray(), bytearray()
        self._sparse: list[Rows] = []
        """Features of their own that have sparse columns, which the two above cannot hold."""
        self._contexts = _Contexts()
        self._changes: list[Any] = []

    def __len__(self) -> int:
        return len(self._flags)

    @property
    def results(self) -> int:
        """How many observations there have been, earlier ones included."""
        return self.earlier_results + len(self._rewards) - self._related_results

    @property
    def trials(self) -> int:
        """How many trials those observations stand for."""
        singles = len(self._rewards) - len(self._trials)
        return self.earlier_trials + singles + int(sum(self._trials)) - self._related_trials

    @property
    def has_own_features(self) -> bool:
        """Whether any action came with features that its row number does not give."""
        return bool(self._numbers or self._codes)

    @property
    def last_batch(self) -> int:
        """How many tests the last batch had, whether its results came together or one by one.

        It is the last choice, unless more results have come since: then it is the last of those.
        """
        flags, own = np.array(self._flags), self._entries_of(REWARD)
        if (tasks := self._mark_columns().tasks) is not None:
            own &= tasks < 0
        flags, calls = flags[own], (flags & _SAME_CALL == 0).cumsum()[own]
        starts = np.flatnonzero(np.diff(calls, prepend=0))
        sizes, kinds = np.diff(starts, append=len(flags)), flags[starts] & _KIND
        choices = np.flatnonzero(kinds == CHOSE)
        after = choices[-1] + 1 if len(choices) else 0
        chosen, since = sizes[after - 1] if after else 0, sizes[after:][kinds[after:] == OBSERVED]
        return int(since[-1] if since.sum() > chosen else chosen)

    def _entries_of(self, outcome: str) -> Bools:
        """Which entries belong to an outcome. Those that are not results go with the reward."""
        mask = np.full(len(self), outcome == REWARD)
        for first, (name, count) in self._named.items():
            mask[first : first + count] = name == outcome
        return mask

    def state(self) -> State:
        """The arguments of a log that carries on from this one."""
        return {"results": np.array(self.results), "trials": np.array(float(self.trials))}

    def one(
        self, found: Any, context: Floats | None, reward: float | None = None, texts: Any = None
    ) -> None:
        """One choice, or one trial if it has a reward: a round's quick way.

        `found` is a row number or a float64 point. `texts` is as a `Reading` has it.
        """
        if type(found) is int:
            self._index.append(found)
            flag = 0
        else:
            self._numbers += found.tobytes()
            flag = _FEATURES + _UNNUMBERED
        if context is not None:
            self._contexts.add(context, texts, 1, 1)
            flag += _CONTEXT
        if reward is None:
            self._flags.append(flag + CHOSE)
        else:
            self._rewards.append(reward)
            self._flags.append(flag + OBSERVED)

    def many(
        self,
        kind: int,
        index: Ints,
        own: Rows | None = None,
        contexts: Reading | None = None,
        rewards: Floats | None = None,
        trials: Floats | None = None,
        change: Any = None,
        outcome: str = REWARD,
    ) -> None:
        """One call. `rewards` are totals over `trials`; `change` is what was added or edited."""
        if not (count := len(index)):
            return
        self._index.frombytes(_bytes(index, np.int64))
        if outcome != REWARD:
            self._named[len(self)] = outcome, count
            self._results.setdefault(outcome, (array("d"), array("d")))
        totals, counts = self._results[outcome]
        if rewards is not None:
            totals.frombytes(_bytes(rewards, np.float64))
        if change is not None:
            self._changes.append(change)
        if own is not None:
            kind += _FEATURES
            self._numbers += _bytes(own.numbers, np.float64)
            self._codes += _bytes(own.codes, np.int32)
            if own.sparse is not None:
                self._sparse.append(own)
        if contexts is not None:
            kind += _CONTEXT
            keys, numbers, texts = contexts
            self._contexts.add(numbers, keys.categories and texts, count, count // len(texts))
        if trials is not None:
            kind += _TRIALS
            counts.frombytes(_bytes(trials, np.float64))
        self._flags.append(kind)
        if count > 1:
            self._flags += bytes([kind + _SAME_CALL]) * (count - 1)

    def mark(self, marks: Marks, trials: Floats | None, outcome: str) -> None:
        """Keep the coded marks of the latest call."""
        if count := max(0 if each is None else len(each) for each in marks):
            self._marks[len(self) - count] = marks
        if marks.tasks is not None and outcome == REWARD:
            related = marks.tasks >= 0
            self._related_results += int(related.sum())
            self._related_trials += int((related if trials is None else trials[related]).sum())

    def _mark_columns(self) -> Marks:
        """Every entry's marks."""
        columns: list[Any] = [*UNMARKED]
        for first, marks in self._marks.items():
            for at, codes in enumerate(marks):
                if codes is not None:
                    if columns[at] is None:
                        columns[at] = np.full(len(self), USUAL[at])
                    columns[at][first : first + len(codes)] = codes
        return Marks(*columns)

    def _columns(self) -> tuple[Any, Ints, Rows, Reading]:
        flags, index = np.array(self._flags), np.full(len(self), -1)
        index[flags & _UNNUMBERED == 0] = self._index
        featured = index[flags & _FEATURES > 0]
        own = Rows(
            _table(self._numbers, np.float64, len(featured)),
            _table(self._codes, np.int32, len(featured)),
            featured,
        )
        own = Rows.joined(self._sparse) if self._sparse else own
        return flags, index, own, self._contexts.read(self.coder.keys)

    def failures(self) -> Ints:
        """The row number of each try that had no result."""
        flags, index, _, _ = self._columns()
        return np.compress(flags & _KIND == FAILED, index)

    def observations(self, space: Space, outcome: str = REWARD) -> list[Observations]:
        """An outcome's results: those of the space's rows, and those with features of their own.

        Results of related tasks are left out.
        """
        flags, index, own, contexts = self._columns()
        *marks, tasks = self._mark_columns()
        present = True if tasks is None else tasks < 0
        observed = (flags & _KIND == OBSERVED) & self._entries_of(outcome)
        rewards, counts = map(np.array, self._results.get(outcome, ((), ())))
        trials = np.ones(len(rewards))
        trials[flags[observed] & _TRIALS > 0] = counts
        contextual, groups = flags & _CONTEXT > 0, []
        places, coded = np.where(contextual, contextual.cumsum() - 1, -1), self.coder.code(contexts)
        apart = flags & _FEATURES > 0
        if own.sparse is None and len(numbered := np.flatnonzero(own.index >= 0)):
            # A call keeps the features of all its actions, if it must keep those of any.
            kept, usual = own[numbered], space.rows(own.index[numbered])
            differ = np.hstack([kept.numbers != usual.numbers, kept.codes != usual.codes])
            apart[np.flatnonzero(apart)[numbered]] = differ.any(axis=1)
        for featured in (False, True):
            if (group := observed & present & (apart == featured)).any():
                rows = own[group[flags & _FEATURES > 0]] if featured else space.rows(index[group])
                part, seen = group[observed], None if coded is None else coded[places[group]]
                means, some = (
                    rewards[part] / trials[part],
                    (it if it is None else it[group] for it in marks),
                )
                groups.append(Observations(rows, means, trials[part], seen, *some))
        return groups

    def calls(self) -> Iterator[Call]:
        """Each call in order."""
        flags, index, own, contexts = self._columns()
        results = {name: [*map(np.array, columns)] for name, columns in self._results.items()}
        changes, used = iter(self._changes), defaultdict[Any, int](int)

        def take(column: Any, key: Any, count: int) -> Any:
            used[key] += count
            return column[used[key] - count : used[key]] if count else None

        starts = np.flatnonzero(flags & _SAME_CALL == 0).tolist()
        for start, end in zip(starts, [*starts[1:], len(flags)], strict=False):
            flag, count = self._flags[start], end - start
            kind, (outcome, _) = flag & _KIND, self._named.get(start, (REWARD, count))
            rewards, trials = results[outcome]
            totals = take(rewards, (outcome, OBSERVED), count * (kind == OBSERVED))
            counts = take(trials, (outcome, _TRIALS), count * bool(flag & _TRIALS))
            at = take(range(len(contexts.texts)), _CONTEXT, count * bool(flag & _CONTEXT))
            part = at and slice(at.start, at.stop)
            yield Call(
                kind,
                index[start:end],
                take(own, _FEATURES, count * bool(flag & _FEATURES)),
                part and Reading(contexts.keys, contexts.numbers[part], contexts.texts[part]),
                totals,
                counts,
                next(changes) if kind in (ADDED, EDITED) else None,
                outcome,
                self._marks.get(start, UNMARKED),
            )
