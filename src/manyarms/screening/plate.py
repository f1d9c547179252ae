"""From the results so far to the next plate, and what to say about it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.bandit.bounds import Bounds
from manyarms.bandit.gain import LARGEST_PLATE, default_batch
from manyarms.bandit.loop import Bandit
from manyarms.bandit.progress import Progress
from manyarms.checks import positive, whole_number
from manyarms.errors import ExhaustedError
from manyarms.rules import Rule
from manyarms.screening.candidates import Candidates
from manyarms.screening.gathering import Results, values_of
from manyarms.screening.learnable import RANDOM, is_blind
from manyarms.screening.predictions import Predictor
from manyarms.screening.screen import CHANCE, prediction_names
from manyarms.screening.standing import Leader, Standing, words
from manyarms.tables import Table, read_numbers
from manyarms.tables.table import listing
from manyarms.wording import share

DEFAULT_BATCH = 10
_STEP = 3072  # places between two moves of the progress bar; each step searches once
_FRONT_SHOWN = 12


@dataclass(frozen=True)
class Plate:
    """The rows to test next, and where the screen stands."""

    candidates: Candidates
    results: Results
    bandit: Bandit
    """It has learnt the results, and chosen the plate."""
    chosen: list[Any]
    left: tuple[int, bool]
    """At most how many candidates there were to choose from, and whether exactly."""
    bounds: Mapping[str, Bounds]
    tolerance: float | None
    batch: int | None
    """The size that was asked for."""

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.candidates, self.results, self.bandit)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The user's own columns, with the outcomes empty, and then the predictions."""
        empty = (pl.lit(None, pl.String).alias(name) for name in self.candidates.sought.outcomes)
        sheet = self.candidates.sheet(self.chosen)
        return sheet.with_columns(*empty, *self.predictor.columns(self.chosen))

    @cached_property
    def standing(self) -> Standing:
        outcomes = self.candidates.sought.outcomes if self.results.has_plates else ()
        shifts = {outcome: self.bandit.plate_shifts(outcome) for outcome in outcomes}
        return Standing.of(self.candidates, self.results, shifts, self.bounds)

    @cached_property
    def leaders(self) -> list[Leader]:
        """The best action tested, or with several goals the front of those tested."""
        return self.standing.leaders(self.candidates) if self.results.tests else []

    @cached_property
    def progress(self) -> Progress | None:
        """Whether to go on. It can take longer than choosing did."""
        if not (count := len(self.results.tests)) or self._has_front:
            return None
        # It looks ahead by no less than the plate asked for. Few results may be one plate.
        last = max(self.results.last_batch, self.batch or 0) or count * (count <= LARGEST_PLATE)
        lost = self.candidates.used_up([*self.results.failed])
        return self.bandit.progress(
            self.tolerance,
            batch=default_batch(last, count),
            among=self.candidates.among,
            exclude=self.bandit.space.decode(np.array(lost, np.int64)) or None,
        )

    @property
    def _has_front(self) -> bool:
        return len(self.candidates.sought.aims.goals) > 1

    def _recommendation(self, progress: Progress) -> dict[str, Any] | None:
        if not self.predictor.is_informed:
            return self.leaders[0].row if self.leaders else None
        action = progress.recommendation
        return None if action is None else self.candidates.label(action)

    def _risk(self, progress: Progress) -> str:
        if not (self.candidates.sought.limits_outcomes and self.predictor.is_informed):
            return ""
        chance = self.bandit.predict([progress.recommendation])[CHANCE].item()
        return f" Its chance of meeting the limits is {share(chance)} (estimate)."

    def _counts(self) -> dict[str, int]:
        results = self.results
        counts = {"results": results.tests, "failed": results.failed, "pending": results.pending}
        return {name: len(each) for name, each in counts.items()} | {"candidates": self.left[0]}

    def opening(self) -> list[str]:
        """The counts, and how the plate was chosen if results could not guide it."""
        counts = {name: f"{count:,}" for name, count in self._counts().items()}
        counts["candidates"] = "at most " * (not self.left[1]) + counts["candidates"]
        lines = [f"{', '.join(map(': '.join, counts.items())).capitalize()}."]
        if is_blind(self.bandit.space.schema):
            lines.append(RANDOM)
        elif self.results.related and not self.results.tests:
            lines.append("With no results of its own yet, this batch follows the related ones.")
        elif not self.results.tests:
            lines.append("With no results yet, this batch is spread over the candidates.")
        return lines

    def sentences(self) -> list[str]:
        """The counts, the best results so far, and whether to go on."""
        lines = self.opening()
        if self.results.tests:
            lines += self._so_far()
        if (progress := self.progress) is not None:
            if row := self._recommendation(progress):
                which = "that one" if self.leaders and row == self.leaders[0].row else words(row)
                lines.append(f"Recommendation, if you stopped now: {which}.{self._risk(progress)}")
            lines.append(str(progress))
        elif self._has_front and self.tolerance is not None:
            lines.append("With several goals there is no advice on whether to go on.")
        return lines

    def _so_far(self) -> list[str]:
        leaders, has_limits = self.leaders, bool(self.candidates.sought.aims.limits)
        if not leaders:
            given = {name for test in self.results.tests for name in test.values}
            if lacking := [it for it in self.candidates.sought.outcomes if it not in given]:
                return [f"No test yet has a result for {listing(lacking)}."]
            return [f"No test yet has every outcome{' and meets the limits' * has_limits}."]
        how = " within the limits" * has_limits + ", without plate shifts" * self.results.has_plates
        if not self._has_front:
            return [f"Best so far{how}: {leaders[0]}."]
        shown = np.unique(np.linspace(0, len(leaders) - 1, _FRONT_SHOWN).round().astype(int))
        rest = [f"  and {len(leaders) - len(shown):,} between these; see --json"]
        lines = [f"  {leaders[at]}" for at in shown] + rest * (len(shown) < len(leaders))
        return [f"The front so far{how}, which no test beats on every goal:", *lines]

    def summary(self) -> dict[str, Any]:
        """The same, with the rows, for JSON."""
        advice = best = front = None
        if (progress := self.progress) is not None:
            fields = asdict(progress)
            gap = {name: fields["gap"][name] for name in ("kind", "confidence")}
            del fields["regret"]
            advice = fields | gap | {"gap": fields["gap"]["value"]}
            advice |= {"recommendation": self._recommendation(progress), "advice": str(progress)}
        if self._has_front:
            front = [leader._asdict() for leader in self.leaders]
        elif self.leaders:
            best = self.leaders[0]._asdict()
            best["reward"] = next(iter(best["values"].values()))
        facts = {"candidates_exact": self.left[1], "random": is_blind(self.bandit.space.schema)}
        facts |= {"without_plate_shifts": self.results.has_plates}
        found = {"best": best, "front": front, "progress": advice}
        related = {"related": sum(map(len, self.results.related.values()))}
        return {"rows": self.rows.to_dicts(), **self._counts(), **related, **facts, **found}


def choose(
    candidates: Candidates,
    results: Results,
    *,
    batch: int | None,
    same: Sequence[str],
    bounds: Mapping[str, Bounds],
    tolerance: float | None,
    horizon: int | None,
    rule: Rule | None = None,
    seed: int,
    advance: Callable[[float], None],
) -> Plate:
    """Learn the results, and choose a batch from the candidates that are left.

    `advance` is told of each further share of the batch that has been chosen.
    """
    if tolerance is not None:
        positive("--tolerance", tolerance, zero=True)
    if horizon is not None:
        whole_number("--horizon", horizon, 1, limits.ROUNDS)
    actions = results.actions.tolist()
    taken = candidates.used_up([*actions, *results.failed, *results.pending])
    # Each plate is a new run, so without the count it would reuse the last plate's random numbers.
    seed = whole_number("--seed", seed, 0) << 32 | len({*taken, *actions})
    bandit = Bandit(
        candidates.space, rule=rule, seed=seed, once=True, horizon=horizon, bounds=bounds or None,
        **candidates.sought.arguments(),
    )  # fmt: skip
    candidates.keep_to_limits()
    left = candidates.left(taken)
    size = _batch_size(batch, left[0], candidates.table.name)
    for arguments in observations(candidates, results):
        bandit.observe_many(**arguments)
    for action in candidates.actions(np.setdiff1d(taken, actions).astype(np.int64)):
        bandit.fail(action)
    chosen: list[Any] = []
    step = size if same else _STEP
    for start in range(0, size, step):
        count = min(step, size - start)
        chosen += bandit.choose_many(count, among=candidates.among, same=same or None)
        advance(count / size)
    return Plate(candidates, results, bandit, chosen, left, bounds, tolerance, batch)


def observations(candidates: Candidates, results: Results) -> list[dict[str, Any]]:
    """The arguments of the calls to `observe_many` that learn these results."""
    related = [(test, task) for task, tests in results.related.items() for test in tests]
    everything, calls = [*related, *((test, None) for test in results.tests)], []
    for is_stray in (True, False):
        if not (part := [it for it in everything if (it[0].action < 0) == is_stray]):
            continue
        tests, tasks = zip(*part, strict=True)
        read = {outcome: values_of(tests, outcome) for outcome in candidates.sought.outcomes}
        censored = {outcome: sides for outcome, (_, sides) in read.items() if sides.any()}
        plates = [test.plate if task is None else None for test, task in part]
        calls.append(
            {
                "actions": candidates.actions(np.array([test.action for test in tests])),
                "rewards": {outcome: values for outcome, (values, _) in read.items()},
                "censored": censored or None,
                "plates": plates if results.has_plates else None,
                "tasks": [*tasks] if any(tasks) else None,
            }
        )
    return calls


def rewritten(candidates: Candidates, plate: Table) -> pl.DataFrame | None:
    """An earlier plate's rows as the candidates spell them. None if it has been edited."""
    outcomes = candidates.sought.outcomes
    added = [*filter(plate.find, [CHANCE])]
    for names in prediction_names(outcomes).values():
        mean, low, high = (read_numbers(plate, name, blanks=True) for name in names)
        if not (np.isnan([mean, low, high]).all() or ((low <= mean) & (mean <= high)).all()):
            return None
        added += names
    rows, strays = candidates.match(plate)
    if strays:
        return None
    sheet = candidates.sheet(candidates.actions(rows))
    return sheet.with_columns(plate.cells.select(*outcomes, *added))


def _batch_size(batch: int | None, left: int, table: str) -> int:
    size = min(DEFAULT_BATCH, left)
    if batch is not None:
        size = whole_number("--batch", batch, 1, limits.BATCH)
    if left == 0:
        raise ExhaustedError(
            "no candidate is left: every eligible row has a result, has failed or is pending. "
            f"Candidates are the rows of {table} whose reward is empty. Add such rows, or name a "
            "column that is still to be measured. To replay a finished screen, use backtest."
        )
    if size > left:
        raise ExhaustedError(f"only {left:,} candidates are left. Ask for --batch {left}.")
    return size
