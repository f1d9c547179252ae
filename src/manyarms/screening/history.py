"""What a table of candidates and its files of results add up to, for `suggest`."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from manyarms.errors import InputError
from manyarms.protocols import Bools, Ints
from manyarms.screening.copies import Pairing, Result
from manyarms.screening.extras import check_extras, check_sheets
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
    _files: list[str] = field(default_factory=list)
    """The file that gave each of `_results`."""

    def add(self, file: ResultFile, actions: Ints, home: str, *, is_plate: bool) -> None:
        """Add a file, given the action in each of its rows. A copied result is no replicate.

        An empty reward is a test under way on a plate, but a candidate in their own table.
        """
        results = file.results(actions[file.filled].tolist())
        check_sheets(file.table, actions[file.filled])
        check_extras(file.table, results, self._results, home)
        new: Bools = ~np.isnan(file.values)
        if self._results:
            pairing = Pairing(results, self._results)
            pairing.match(equal=True, certain=True)
            copies = [*pairing.pairs, *self._unmarked_copies(file, pairing)]
            self.copies += int(new[copies].sum())
            new[copies] = False
        rows = np.flatnonzero(new).tolist()
        if rows and (plates := _plates(file, rows, is_plate)):
            self.last_batch = plates.count(plates[-1])
        self._results += (results[row] for row in rows)
        self._files += [file.table.name] * len(rows)
        self.actions += actions[file.filled[new]].tolist()
        self.rewards += file.values[new].tolist()
        self._failed.update(actions[file.rewards.failed].tolist())
        started = file.rewards.pending if is_plate else file.rewards.started
        self._started.update(actions[started].tolist())

    def _unmarked_copies(self, file: ResultFile, pairing: Pairing) -> list[int]:
        """The rows that equal an earlier result, with no mark to say whether they are copies.

        The other actions that both files have show it: a second run changes most of them.
        """
        alike = pairing.match(equal=True, certain=False)
        same = Counter(self._files[old] for old in pairing.pairs.values())
        unlike = pairing.match(equal=False, certain=False).items()
        changed = {at: self._files[old] for at, old in unlike if not np.isnan(file.values[at])}
        counts = Counter(changed.values())
        for at, name in changed.items():
            if same[name] > 2 * counts[name]:
                raise InputError(
                    f"{file.table.place(at)} has another result in {name}, although most of their "
                    "results are the same. If one file corrects the other, leave the older out. If "
                    "they are replicates, add a column `plate` that tells them apart."
                )
        reruns = {name for name, count in counts.items() if count >= 2 * same[name]}
        return [at for at, old in alike.items() if self._files[old] not in reruns]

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
