"""What a table of candidates and its files of results add up to, for `suggest`."""

from dataclasses import dataclass, field

import numpy as np

from manyarms.protocols import Bools, Ints
from manyarms.screening.copies import Pairing, Result
from manyarms.screening.extras import check_extras
from manyarms.screening.results import ResultFile


@dataclass
class History:
    """Rewards, failures and tests under way, by the row number of their action."""

    actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    copies: int = 0
    """How many rewards were skipped because an earlier file had given them."""
    last_batch: int = 0
    """How many rewards the last plate gave, or 0 if nothing tells plates apart."""
    _failed: set[int] = field(default_factory=set)
    _started: set[int] = field(default_factory=set)
    _results: list[Result] = field(default_factory=list)

    def add(self, file: ResultFile, actions: Ints, home: str, *, is_plate: bool) -> None:
        """Add a file, given the action in each of its rows. A copied result is no replicate.

        An empty reward is a test under way on a plate, but a candidate in their own table.
        """
        results = file.results(actions[file.filled].tolist())
        check_extras(file.table, results, self._results, home)
        new: Bools = ~np.isnan(file.values)
        if self._results:
            pairing = Pairing(results, self._results)
            pairing.match(equal=True, certain=True)
            pairing.match(equal=True, certain=False)
            self.copies += int(new[[*pairing.pairs]].sum())
            new[[*pairing.pairs]] = False
        rows = np.flatnonzero(new).tolist()
        if rows and (plates := _plates(file, rows, is_plate)):
            self.last_batch = plates.count(plates[-1])
        self._results += (results[row] for row in rows)
        self.actions += actions[file.filled[new]].tolist()
        self.rewards += file.values[new].tolist()
        self._failed.update(actions[file.rewards.failed].tolist())
        started = file.rewards.pending if is_plate else file.rewards.started
        self._started.update(actions[started].tolist())

    def without_reward(self) -> tuple[list[int], list[int]]:
        """The actions that only failed, and those that are only pending."""
        failed = self._failed.difference(self.actions)
        return sorted(failed), sorted(self._started.difference(self.actions, failed))


def _plates(file: ResultFile, rows: list[int], is_plate: bool) -> list[object]:
    """The plate of each of these rows, or nothing if that is not known."""
    for mark in ("round", "batch", "plate", "date"):
        if mark in file.marks[rows[-1]]:
            return [file.marks[row].get(mark) for row in rows]
    if file.table.sheets is not None:
        return file.table.sheets.gather(rows).to_list()
    return [file.table.name] * len(rows) if is_plate else []
