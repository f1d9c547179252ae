"""Which rows of each file give new results of one outcome, and which are copies."""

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
    """The results of one outcome in the files so far."""

    _results: list[Result] = field(default_factory=list)
    _files: list[str] = field(default_factory=list)
    """The file that gave each of `_results`."""

    def add(self, file: ResultFile, actions: Ints, home: str) -> Ints:
        """The rows of `file.table` with new results, given the action in each of its rows."""
        results = file.results(actions.tolist())
        check_sheets(file.table, actions)
        check_extras(file.table, results, self._results, home)
        new: Bools = ~np.isnan(file.values)
        if self._results:
            pairing = Pairing(results, self._results)
            pairing.match(equal=True, certain=True)
            new[[*pairing.pairs, *self._unmarked_copies(file, pairing)]] = False
        rows = np.flatnonzero(new)
        self._results += (results[row] for row in rows.tolist())
        self._files += [file.table.name] * len(rows)
        return rows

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
