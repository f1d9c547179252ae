"""What a bandit would choose in a log's contexts, from its candidates."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.bandit.inspecting import rehearsed
from manyarms.bandit.loop import Bandit
from manyarms.errors import ExhaustedError, UnsupportedError
from manyarms.evaluation import aligning
from manyarms.evaluation.candidates import Offered
from manyarms.evaluation.logs import Log, groups_of
from manyarms.evaluation.regression import Target
from manyarms.protocols import Ints

# A bandit's probabilities are its shares of draws: so many for each request, and at least so many
# for each context. Their noise shows in the weights, and so in the intervals.
_DRAWS_A_REQUEST, _LEAST_DRAWS = 4, 16
# Candidates that are over this share of the actions are searched through a mask.
_MASKED = 1 / 16


class Situations:
    """A log's distinct contexts with their candidates, in the terms of a bandit or its copies."""

    def __init__(
        self, bandit: Bandit, log: Log, barred: list[Any], first_slot: int | None, *, learns: bool
    ) -> None:
        if bandit.once:
            raise UnsupportedError(
                "a policy that never repeats an action has no value per decision"
            )
        self._space, self._log, self._barred = bandit.space, log, barred
        self.slots = aligning.slots(bandit, log, first_slot, learns=learns)
        self._contexts = aligning.contexts(bandit, log, learns=learns)
        self._slates = self.slots != aligning.NO_SLOT
        own = pl.Series(" slate", self._slates), pl.Series(" set", log.candidates.of_row)
        keys = pl.DataFrame([*pl.DataFrame(self._contexts), *own])
        self._firsts, self.of_row = groups_of(keys, len(self.slots))
        self.places = self.slots.clip(0)
        """Each row's slot, or 0 for a single choice."""
        self.depths = np.zeros(len(self._firsts), np.int64)
        np.maximum.at(self.depths, self.of_row, self.places + 1)
        self._requests = np.bincount(self.of_row) / self.depths
        self._rows = aligning.played_rows(bandit.space, log)
        self._order = self._rows.argsort()
        self._sorted = self._rows[self._order]

    def __len__(self) -> int:
        return len(self._firsts)

    def draws_for(self, share: float = 1.0) -> Ints:
        """How many draws each needs, if they are to serve this share of its requests."""
        wanted = np.ceil(_DRAWS_A_REQUEST * share * self._requests)
        return wanted.clip(_LEAST_DRAWS, limits.BATCH).astype(np.int64)

    @cached_property
    def _candidate_rows(self) -> Ints:
        return aligning.rows_of(self._space, self._log.candidates.actions)

    def context(self, row: int) -> Any:
        given = self._contexts
        if given is None or isinstance(given, np.ndarray):
            return None if given is None else given[row : row + 1]
        return given.row(row, named=True)

    def _offered(self, row: int) -> Offered:
        return self._log.candidates.offered(int(self._log.candidates.of_row[row]))

    def action(self, row: int) -> Any:
        """What a row played, as the bandit takes it."""
        code = self._log.actions[row]
        record = self._offered(row).records.get(self._log.names[code])
        return record or self._space.decode(self._rows[code : code + 1])[0]

    def _eligible(self, offered: Offered) -> tuple[Any, Any]:
        """`among` and `exclude`, less the actions that the bandit lacks."""
        space, places = self._space, offered.places
        rows = self._candidate_rows[places] if len(places) else places
        rows = rows[rows >= 0]
        if offered.all_but:
            return None, [*self._barred, *self._decoded(rows)] or None
        if not offered.records and len(rows) > _MASKED * (size := space.schema.size or 0):
            mask = np.zeros(size, np.bool_)
            mask[rows] = True
            return mask, self._barred or None
        return [*self._decoded(rows), *offered.records.values()], self._barred or None

    def _decoded(self, rows: Ints) -> list[Any]:
        return self._space.decode(rows) if len(rows) else []

    def choices(self, bandit: Bandit, situation: int, draws: int, first: int) -> Ints:
        """draws × slots codes of the log's actions. A slot that it cannot fill is `unplayed`."""
        log, row, depth = self._log, int(self._firsts[situation]), int(self.depths[situation])
        offered, codes = self._offered(row), np.full((draws, depth), log.unplayed)
        among, exclude = self._eligible(offered)
        asked = first, self.context(row), bool(self._slates[row]), among, exclude
        try:
            rows, given = rehearsed(bandit, draws, depth, *asked)
        except ExhaustedError as error:
            if not error.left:
                return codes
            rows, given = rehearsed(bandit, draws, error.left, *asked)
        if given is None:
            codes[:, : rows.shape[1]] = self._codes(rows)
            return codes
        names = {id(record): name for name, record in offered.records.items()}
        own = log.codes(names.get(id(action), "") for action in given)
        if bare := [at for at, action in enumerate(given) if id(action) not in names]:
            own[bare] = self._codes(self._space.encode([given[at] for at in bare]).index)
        codes[:, : rows.shape[1]] = own[rows]
        return codes

    def _codes(self, rows: Ints) -> Ints:
        at = self._sorted.searchsorted(rows).clip(max=len(self._sorted) - 1)
        return np.where(self._sorted[at] == rows, self._order[at], self._log.unplayed)


def target_of(bandit: Bandit, log: Log, barred: list[Any], first_slot: int | None) -> Target:
    """The bandit as it is now. Each slot of each situation is a group."""
    situations, width = Situations(bandit, log, barred, first_slot, learns=False), log.unplayed + 1
    draws, depths = situations.draws_for(), situations.depths
    firsts, starts = np.cumsum(draws * depths) - draws * depths, np.cumsum(depths) - depths
    cells = np.empty((draws * depths).sum(), np.int64)
    for at, (count, first) in enumerate(zip(draws.tolist(), firsts.tolist(), strict=True)):
        codes = situations.choices(bandit, at, count, first)
        codes += (starts[at] + np.arange(depths[at])) * width
        cells[first : first + codes.size] = codes.ravel()
    cells, counts = np.unique(cells, return_counts=True)
    group, action = np.divmod(cells, width)
    group_of_row = starts[situations.of_row] + situations.places
    return Target(group, action, counts / np.repeat(draws, depths)[group], group_of_row)
