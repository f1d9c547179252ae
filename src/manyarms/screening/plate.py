"""From the results so far to the next plate, and what to say about it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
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
from manyarms.screening.candidates import GridCandidates, ListedCandidates
from manyarms.screening.history import History
from manyarms.screening.learnable import RANDOM, is_blind
from manyarms.screening.results import check_bounds, read_results
from manyarms.screening.screen import PREDICTIONS
from manyarms.tables import Table, read_numbers
from manyarms.tables.table import listing

Candidates = ListedCandidates | GridCandidates
DEFAULT_BATCH = 10
_STEP = 384
# With fewer results than this, the scale of the rewards is a guess, and so is any interval.
_RESULTS_TO_PREDICT = 3


@dataclass(frozen=True)
class Plate:
    """The rows to test next, and where the screen stands."""

    rows: pl.DataFrame
    counts: dict[str, int]
    exact: bool
    """Whether the candidates were counted. Otherwise there are at most so many."""
    reward: str
    random: bool
    """Whether the rows were picked by chance, since no column could guide the choice."""
    best: tuple[dict[str, Any], float] | None
    """The best action tested, and its mean reward."""
    assess: Callable[[], tuple[dict[str, Any], Progress]] | None
    """Gives the recommendation and the progress. It can take longer than choosing did."""

    def sentences(self) -> list[str]:
        """The counts, the best result so far, and whether to go on."""
        counts = {name: f"{count:,}" for name, count in self.counts.items()}
        counts["candidates"] = "at most " * (not self.exact) + counts["candidates"]
        lines = [f"{', '.join(map(': '.join, counts.items())).capitalize()}."]
        if self.random:
            lines.append(RANDOM)
        elif self.best is None:
            lines.append("With no results yet, this batch is spread over the candidates.")
        if self.best is None:
            return lines
        lines.append(f"Best so far: {self.reward} {self.best[1]:.6g}, at {_words(self.best[0])}.")
        if self.assess is not None:
            recommendation, progress = self.assess()
            which = "that one" if recommendation == self.best[0] else _words(recommendation)
            lines += [f"Recommendation, if you stopped now: {which}.", str(progress)]
        return lines

    def summary(self) -> dict[str, Any]:
        """The same, with the rows, for JSON."""
        advice = None
        if self.assess is not None:
            recommendation, progress = self.assess()
            fields = asdict(progress)
            gap = {name: fields["gap"][name] for name in ("kind", "confidence")}
            del fields["regret"]
            advice = fields | gap | {"gap": fields["gap"]["value"]}
            advice |= {"recommendation": recommendation, "advice": str(progress)}
        best = self.best and {"row": self.best[0], "reward": self.best[1]}
        facts = {"candidates_exact": self.exact, "random": self.random, "best": best}
        return {"rows": self.rows.to_dicts(), **self.counts, **facts, "progress": advice}


def gather(
    candidates: Candidates,
    tables: Sequence[Table],
    reward: str,
    ignore: Sequence[str] = (),
    bounds: Bounds | None = None,
) -> History:
    """The results in the candidates' own table and in these. Notes go to the candidates'."""
    candidates.notes += (f"{table.name} has no rows." for table in tables if not len(table))
    candidates.notes += (note for table in tables for note in table.notes)
    home, history = replace(candidates.home, ignore=ignore), History()
    for file in read_results([*candidates.own_results, *filter(len, tables)], reward, home)[0]:
        check_bounds(file.table, reward, file.values, bounds)
        is_plate = file.whole is not candidates.table
        history.add(file, candidates.locate(file.whole), home.name, is_plate=is_plate)
    if history.copies:
        note = f"Counted once: {history.copies:,} results that are in more than one file."
        candidates.notes.append(note)
    return history


def choose(
    candidates: Candidates,
    results: History,
    *,
    batch: int | None,
    minimize: bool,
    bounds: Bounds | None,
    tolerance: float | None,
    horizon: int | None,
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
    space = candidates.space
    failed, pending = results.without_reward()
    taken = [*set(results.actions), *failed, *pending]
    left, exact = candidates.left(taken)
    size = _batch_size(batch, left, candidates.table.name)
    # Each plate is a new run, so without the count it would reuse the last plate's random numbers.
    seed = whole_number("--seed", seed, 0) << 32 | len(taken)
    bandit = Bandit(space, seed=seed, once=True, minimize=minimize, horizon=horizon, bounds=bounds)
    if results.actions:
        bandit.observe_many(space.decode(np.array(results.actions)), results.rewards)
    unanswered = space.decode(np.array(failed + pending, np.int64))
    for action in unanswered:
        bandit.fail(action)
    chosen: list[Any] = []
    for start in range(0, size, _STEP):
        chosen += bandit.choose_many(min(_STEP, size - start), among=candidates.among)
        advance((len(chosen) - start) / size)

    random, best = is_blind(space.schema), _best_tested(candidates, results, minimize)
    informed = len(results.rewards) >= _RESULTS_TO_PREDICT and not random

    @cache
    def assess() -> tuple[dict[str, Any], Progress]:
        # It looks ahead by no less than the plate asked for. Few results may be one plate.
        count = len(results.rewards)
        last = max(results.last_batch, batch or 0) or (count if count <= LARGEST_PLATE else 0)
        ahead = default_batch(last, count)
        lost = unanswered[: len(failed)] or None
        progress = bandit.progress(tolerance, batch=ahead, among=candidates.among, exclude=lost)
        guessed = candidates.label(progress.recommendation)
        return best[0] if best and not informed else guessed, progress

    predictions = [pl.lit(None, pl.Float64)] * len(PREDICTIONS)
    if informed:
        predicted = bandit.predict(chosen)["mean", "low", "high"]
        # Four digits of the rewards' range: rewards near 1,000,000 may differ only in the units.
        spread = np.ptp(results.rewards) or abs(results.rewards[0]) or 1
        decimals = max(0, 3 - math.floor(math.log10(spread)))
        predictions = [pl.lit(column.round(decimals)) for column in predicted]
    rows = candidates.sheet(chosen).with_columns(
        pl.lit(None, pl.String).alias(candidates.reward),
        **dict(zip(PREDICTIONS, predictions, strict=True)),
    )
    counts = {"results": len(results.rewards), "failed": len(failed), "pending": len(pending)}
    counts["candidates"] = left
    return Plate(rows, counts, exact, candidates.reward, random, best, assess if best else None)


def rewritten(candidates: Candidates, plate: Table) -> pl.DataFrame | None:
    """An earlier plate's rows as the candidates spell them. None if its predictions are edited."""
    mean, low, high = (read_numbers(plate, name, blanks=True) for name in PREDICTIONS)
    if not (np.isnan([mean, low, high]).all() or ((low <= mean) & (mean <= high)).all()):
        return None
    rows = candidates.sheet(candidates.space.decode(candidates.locate(plate)))
    return rows.with_columns(plate.cells.select(candidates.reward, *PREDICTIONS))


def _batch_size(batch: int | None, left: int, table: str) -> int:
    size = min(DEFAULT_BATCH, left)
    if batch is not None:
        size = whole_number("--batch", batch, 1, limits.BATCH)
    if left == 0:
        raise ExhaustedError(
            "no candidate is left: every eligible row has a result, has failed or is pending. "
            f"Candidates are the rows of {table} whose reward is empty."
        )
    if size > left:
        raise ExhaustedError(f"only {left:,} candidates are left. Ask for --batch {left}.")
    return size


def _best_tested(
    candidates: Candidates, results: History, minimize: bool
) -> tuple[dict[str, Any], float] | None:
    if not results.actions:
        return None
    tested, which = np.unique(results.actions, return_inverse=True)
    means = np.bincount(which, results.rewards) / np.bincount(which)
    at = int(means.argmin() if minimize else means.argmax())
    return candidates.label(candidates.space.decode(tested[at : at + 1])[0]), float(means[at])


def _words(cells: dict[str, Any]) -> str:
    return listing(
        (f"{name} = {'(empty)' if cell is None else cell}" for name, cell in cells.items()), 16
    )
