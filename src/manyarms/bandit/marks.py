"""What a result may say beside its value: its plate, its task, and that it lies at a limit."""

import json
from collections.abc import Sized
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from manyarms import limits
from manyarms.bandit.context_keys import is_missing
from manyarms.errors import InputError
from manyarms.protocols import Floats, Ints, Observations


class Marks(NamedTuple):
    """As the user gives them, or coded as `Observations` has them. None where no result has one."""

    plates: Any = None
    censored: Any = None
    tasks: Any = None


UNMARKED = Marks()
USUAL = Marks(-1, 0, -1)
"""The codes of a result that has no mark."""


def label_text(label: Any) -> str:
    """3, 3.0 and "3" are one label, since a file gives as text what a program gives as a number."""
    if is_missing(label):
        return ""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()


class Labels:
    """Codes from 0 for the names of plates, or of tasks, in the order of their first results."""

    def __init__(self, labels: Any = ()) -> None:
        self.labels: list[Any] = [*labels]
        self._codes = {label_text(label): code for code, label in enumerate(self.labels)}

    def coded(self, name: str, given: Any, count: int) -> tuple[Ints | None, list[Any]]:
        """The codes of one label for all or of `count`, and the new labels, which `add` takes."""
        if given is None:
            return None, []
        several = np.iterable(given) and not isinstance(given, str | bytes)
        if several and not isinstance(given, Sized):
            given = [*given]
        if several and len(given) != count:
            raise InputError(f"{name} has {len(given)} entries, but there are {count} actions")
        fresh: dict[str, tuple[int, Any]] = {}
        codes = []
        for label in given if several else [given]:
            label = label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label
            text = label_text(label)
            code = self._codes.get(text) if text else -1
            if code is None:
                code = fresh.setdefault(text, (len(self.labels) + len(fresh), label))[0]
            codes.append(code)
        limits.check_limit(f"different {name}", len(self.labels) + len(fresh), limits.LEVELS)
        if max(codes, default=-1) < 0:
            return None, []
        return np.resize(np.array(codes, np.int64), count), [label for _, label in fresh.values()]

    def add(self, labels: list[Any]) -> None:
        for label in labels:
            self._codes[label_text(label)] = len(self.labels)
            self.labels.append(label)

    def named(self, codes: Ints | None) -> list[Any] | None:
        if codes is None:
            return None
        return [None if code < 0 else self.labels[code] for code in codes.tolist()]

    def dumps(self) -> str:
        """A label that is neither text nor a number, such as a date, is kept as its text."""
        return json.dumps(
            [it if isinstance(it, int | float) else label_text(it) for it in self.labels]
        )


def unshifted(results: Observations, shifts: Floats) -> Observations:
    """The results less what their plates added to them."""
    if results.plates is None or not len(shifts):
        return results
    codes = np.minimum(results.plates, len(shifts))
    return replace(results, rewards=results.rewards - np.append(shifts, 0.0)[codes])
