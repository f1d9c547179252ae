"""Combinations of categorical contexts, as categories of their own."""

from itertools import combinations

import numpy as np

from manyarms.protocols import Codes, Contexts, Schema, State

_PAIRED_UP_TO = 4
_LEVELS = 1024


class Combinations:
    """A column for all the categories together, and if they are few for each pair.

    Levels are numbered as they are met. Once there is no room, new ones stay unmet.
    """

    def __init__(self, schema: Schema) -> None:
        columns = [n for n, name in enumerate(schema.context_category_names) if name != "slot"]
        self._groups = [columns] if len(columns) > 1 else []
        if 2 < len(columns) <= _PAIRED_UP_TO:
            self._groups += map(list, combinations(columns, 2))
        self._met: list[dict[tuple[int, ...], int]] = [{} for _ in self._groups]

    @property
    def levels(self) -> tuple[int, ...]:
        return tuple(map(len, self._met))

    def _keys(self, codes: Codes) -> list[list[tuple[int, ...]]]:
        columns = codes.T.tolist()
        return [[*zip(*(columns[n] for n in group), strict=True)] for group in self._groups]

    def meet(self, contexts: Contexts, room: int) -> bool:
        """Number up to `room` new levels, and say whether there were any."""
        before = self.levels
        for met, keys in zip(self._met, self._keys(contexts.codes), strict=True):
            most = min(len(met) + room // len(before), _LEVELS)
            for key in keys:
                if key not in met and len(met) < most:
                    met[key] = len(met)
        return self.levels != before

    def added_to(self, contexts: Contexts) -> Contexts:
        if not self._groups:
            return contexts
        pairs = zip(self._met, self._keys(contexts.codes), strict=True)
        more = np.array([[met.get(key, -1) for key in keys] for met, keys in pairs], np.int32)
        return Contexts(contexts.numbers, np.concatenate([contexts.codes, more.T], axis=1))

    def state(self) -> State:
        return {f"met_{n}": np.array([*met], np.int32) for n, met in enumerate(self._met)}

    def restore(self, state: State) -> None:
        keys = (state[f"met_{n}"].tolist() for n in range(len(self._met)))
        self._met = [{tuple(key): code for code, key in enumerate(own)} for own in keys]
