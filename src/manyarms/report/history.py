"""One outcome's results plate by plate, and forecasts of them by a model that had not seen them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from manyarms.bandit.bounds import Bounds
from manyarms.bandit.inspecting import bounds_of, observations_of
from manyarms.bandit.loop import Bandit
from manyarms.bandit.marks import Labels, unshifted
from manyarms.features.actions import keys_of
from manyarms.protocols import Bools, Floats, Ints, Observations, Plan, Posterior, Rows
from manyarms.screening.gathering import Test, values_of
from manyarms.screening.plate import Plate
from manyarms.threads import one_blas_thread

_FEWEST, _MOST_FORECAST = 8, 2000
_FOLDS, _REFITS = 5, 10
_MOST_UNNAMED = 20
_VISIBLE = 0.02


class Forecast(NamedTuple):
    """Results without their plates' shifts, beside what was expected of them."""

    by_plate: bool
    """Whether each came from the earlier plates, or else by cross-validation."""
    expected: Floats
    measured: Floats
    censored: Ints
    miss: float
    """The mean distance between the two, over the results that are not at a limit."""
    blind_miss: float
    """The same, for guessing the mean of the results that the model had seen."""


@dataclass(frozen=True)
class History:
    """An outcome's results, and the batch of each."""

    bandit: Bandit
    outcome: str
    results: Observations
    batches: Ints
    """Places among `names`, which are in the order of time."""
    names: list[str]
    shifts: dict[Any, float]
    """By the label of each plate, in the order of `results.plates`."""
    named: bool = True
    """False if the batches are only stretches of the results."""

    @classmethod
    def of_log(cls, bandit: Bandit, outcome: str) -> Self | None:
        """None if there are no results, or if contexts keep them from being compared."""
        groups, plates = observations_of(bandit, outcome)
        if not groups or groups[0].contexts is not None:
            return None
        results, shifts = Observations.joined(groups), bandit.plate_shifts(outcome)
        if results.plates is not None and np.ptp(results.plates):
            codes, batches = np.unique(results.plates, return_inverse=True)
            labels = plates.named(codes) or []
            return cls(bandit, outcome, results, batches, [*map(_name, labels)], shifts)
        count = len(results)
        # Results from outside the space are kept apart, so their order is not known.
        size = max(bandit.log.last_batch, -(-count // _MOST_UNNAMED)) if len(groups) == 1 else count
        ends = pairwise([*range(0, count, size), count])
        names = [f"{start + 1:,}–{end:,}" if size > 1 else str(end) for start, end in ends]
        return cls(bandit, outcome, results, np.arange(count) // size, names, {}, named=False)

    @classmethod
    def of_plate(cls, plate: Plate, outcome: str) -> Self | None:
        """Batches are the files, or the rounds, plates or days that the files name."""
        bandit, names = plate.bandit, _in_order(plate.results.tests)
        tests = [test for test in plate.results.tests if outcome in test.values]
        tests.sort(key=lambda test: test.action < 0)
        if not tests:
            return None
        parts = (
            plate.candidates.actions(np.array([test.action for test in part]))
            for _, part in groupby(tests, lambda test: test.action < 0)
        )
        rows = Rows.joined([*map(bandit.space.encode, parts)])
        shifts, (values, sides) = bandit.plate_shifts(outcome), values_of(tests, outcome)
        labels = [test.plate for test in tests] if shifts else None
        plates = Labels(shifts).coded("plates", labels, len(tests))[0]
        results = Observations(
            rows, values, np.ones(len(tests)), None, plates, sides if sides.any() else None
        )
        places = {name: place for place, name in enumerate(names)}
        used, batches = np.unique([places[test.batch] for test in tests], return_inverse=True)
        return cls(bandit, outcome, results, batches, [_name(names[it]) for it in used], shifts)

    @property
    def values(self) -> Floats:
        """The results without their plates' shifts."""
        values = unshifted(self.results, np.array([*self.shifts.values()])).rewards
        return values.clip(*self._bounds) if self.shifts else values

    @property
    def is_shifted(self) -> bool:
        """Whether any plate's shift is large enough to see beside the results."""
        largest = max(map(abs, self.shifts.values()), default=0)
        return bool(largest > _VISIBLE * self.results.rewards.std())

    @property
    def censored(self) -> Ints:
        sides = self.results.censored
        return np.zeros(len(self.results), np.int64) if sides is None else sides

    @property
    def _bounds(self) -> Bounds:
        return bounds_of(self.bandit, self.outcome)

    @property
    def is_graded(self) -> bool:
        """Whether single results are worth drawing, as clicks are not."""
        return not np.isin(self.results.rewards, (0, 1)).all()

    def forecast(self) -> Forecast | None:
        """From a fixed random part of the results, if they are many. None if they are too few."""
        order = np.random.default_rng(0).permutation(len(self.results))
        kept = np.sort(order[:_MOST_FORECAST])
        results, batches = self.results[kept], self.batches[kept]
        if len(kept) < _FEWEST or not np.ptp(results.rewards):
            return None
        # Past a number of plates, neighbours share a refit. The first needs a few results.
        stages = batches * _REFITS // max(len(self.names), _REFITS)
        stages = np.maximum(stages, np.sort(stages)[_FEWEST // 2])
        by_plate = self.named and bool((stages > stages.min()).sum() >= _FEWEST // 2)
        turns = self._in_turn(results, stages) if by_plate else self._in_folds(results)
        measured, sides = self.values[kept], self.censored[kept]
        expected, blind = np.full((2, len(kept)), np.nan)
        with one_blas_thread():
            for posterior, seen, unseen in turns:
                expected[unseen] = posterior.predict(results.rows[unseen], None, 0.5).mean
                blind[unseen] = measured[seen].mean()
        made, expected = ~np.isnan(blind), expected.clip(*self._bounds)
        if not (exact := made & (sides == 0)).any():
            return None
        misses = (float(abs(guess - measured)[exact].mean()) for guess in (expected, blind))
        return Forecast(by_plate, expected[made], measured[made], sides[made], *misses)

    def _prior(self) -> Posterior:
        bandit = self.bandit
        plan = Plan(bandit.horizon, bandit.once, bandit.minimize)
        return bandit.model.start(bandit.space.schema, plan)

    def _in_turn(
        self, results: Observations, stages: Ints
    ) -> Iterator[tuple[Posterior, Bools, Bools]]:
        """A posterior, the results that it has seen, and those that it is to forecast."""
        posterior = self._prior()
        for last, stage in pairwise(np.unique(stages)):
            posterior.update(results[stages == last])
            yield posterior, stages <= last, stages == stage

    def _in_folds(self, results: Observations) -> Iterator[tuple[Posterior, Bools, Bools]]:
        """An action's replicates are held out together, or they would forecast each other."""
        keys, action = np.unique(keys_of(results.rows), return_inverse=True)
        folds = np.random.default_rng(0).permutation(len(keys))[action] % _FOLDS
        for fold in range(_FOLDS if len(keys) >= _FEWEST else 0):
            posterior = self._prior()
            posterior.update(results[folds != fold])
            yield posterior, folds != fold, folds == fold


def _name(label: Any) -> str:
    return "others" if label is None else re.sub(r"(?i)\.(csv|tsv|txt|xlsx)$", "", str(label))


def _in_order(tests: Sequence[Test]) -> list[str | None]:
    """The batches: file by file, and by name in a file that has them mixed up."""
    names: list[str | None] = []
    for _, part in groupby(tests, lambda test: test.file):
        runs = [name for name, _ in groupby(test.batch for test in part)]
        names += runs if len(runs) == len({*runs}) else sorted({*runs}, key=_naturally)
    return [*dict.fromkeys(names)]


def _naturally(name: str | None) -> list[Any]:
    parts = re.split(r"(\d+)", name or "")
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]
