"""From the results so far to the next plate, and what to say about it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.bandit.loop import Bandit
from manyarms.bandit.progress import Progress
from manyarms.checks import positive, whole_number
from manyarms.cli.candidates import GridCandidates, ListedCandidates
from manyarms.cli.console import progress_bar
from manyarms.errors import ExhaustedError, InputError, ManyarmsError
from manyarms.files import check_writable
from manyarms.screening.screen import PREDICTIONS
from manyarms.tables import Table, read_rewards, read_table, write_csv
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
    reward: str
    best: tuple[dict[str, Any], float] | None
    """The best action tested, and its mean reward."""
    assess: Callable[[], tuple[dict[str, Any], Progress]] | None
    """Gives the recommendation and the progress. It can take longer than choosing did."""

    def sentences(self) -> list[str]:
        """The counts, the best result so far, and whether to go on."""
        lines = [f"{', '.join(f'{name}: {n:,}' for name, n in self.counts.items()).capitalize()}."]
        if self.best is None:
            return [*lines, "With no results yet, this batch is spread over the candidates."]
        lines.append(f"Best so far: {self.reward} {self.best[1]:.6g}, at {_words(self.best[0])}.")
        if self.assess is not None:
            recommendation, progress = self.assess()
            which = "that one" if recommendation == self.best[0] else _words(recommendation)
            lines += [f"Recommendation, if you stopped now: {which}.", str(progress)]
        return lines

    def summary(self) -> dict[str, Any]:
        """The same, with the rows, for JSON."""
        standing = None
        if self.assess is not None:
            recommendation, progress = self.assess()
            standing = {
                "recommendation": recommendation,
                "gap": progress.gap.value,
                "kind": progress.gap.kind,
                "confidence": progress.gap.confidence,
                "chance_untested_is_best": progress.chance_untested_is_best,
                "stop": progress.stop,
            }
        best = self.best and {"row": self.best[0], "reward": self.best[1]}
        return {"rows": self.rows.to_dicts(), **self.counts, "best": best, "progress": standing}

    def write(self, path: Path, like: Table) -> None:
        """Write the rows so that the spreadsheet which saved `like` opens them."""
        separator = "\t" if path.suffix.lower() == ".tsv" else like.separator
        comma = separator != "," and like.decimal_mark == ","
        write_csv(self.rows, path, separator, decimal_comma=comma)


def check_destination(out: Path, reward: str, inputs: list[Path]) -> None:
    """Refuse, before any work, a file that cannot be written or that holds measurements."""
    check_writable(out)
    if out.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise InputError(f"--out writes CSV, which spreadsheets open. Name it {out.stem}.csv.")
    if not out.exists():
        return
    if any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out would overwrite {out}, which is an input. Give a new name.")
    filled = False
    with suppress(ManyarmsError):
        table = read_table(out, [reward])
        filled = table.cells[table.column(reward)].count() > 0
    if filled:
        raise InputError(f"--out would overwrite the results in {out}. Give a new name.")


def gather(candidates: Candidates, files: list[Table]) -> None:
    """Add files of results to what is known of the candidates."""
    for table in files:
        if len(table) == 0:
            candidates.notes.append(f"{table.name} has no rows.")
            continue
        rewards = read_rewards(table, candidates.reward)
        candidates.notes += table.notes
        candidates.results.add(candidates.locate(table), rewards, rewards.pending, table.name)
    candidates.notes += candidates.results.notes()


def choose(
    candidates: Candidates,
    batch: int | None,
    minimize: bool,
    tolerance: float | None,
    horizon: int | None,
    seed: int,
) -> Plate:
    """Learn the results, and draw a batch from the candidates that are left."""
    if tolerance is not None:
        positive("--tolerance", tolerance, zero=True)
    if horizon is not None:
        whole_number("--horizon", horizon, 1, limits.ROUNDS)
    results, space = candidates.results, candidates.space
    failed, pending = results.without_reward()
    taken = [*set(results.actions), *failed, *pending]
    left = candidates.left(taken)
    size = _batch_size(batch, left, candidates.table.name)
    # Each plate is a new run, so without the count it would reuse the last plate's random numbers.
    seed = whole_number("--seed", seed, 0) << 32 | len(taken)
    bandit = Bandit(space, seed=seed, once=True, minimize=minimize, horizon=horizon)
    if results.actions:
        bandit.observe_many(space.decode(np.array(results.actions)), results.rewards)
    unanswered = space.decode(np.array(failed + pending, np.int64))
    for action in unanswered:
        bandit.fail(action)
    chosen: list[Any] = []
    with progress_bar("Choosing", size) as advance:
        for start in range(0, size, _STEP):
            chosen += bandit.choose_many(min(_STEP, size - start), among=candidates.among)
            advance(len(chosen) - start)

    @cache
    def assess() -> tuple[dict[str, Any], Progress]:
        lost = unanswered[: len(failed)] or None
        progress = bandit.progress(tolerance, among=candidates.among, exclude=lost)
        return candidates.label(progress.recommendation), progress

    informed = len(results.rewards) >= _RESULTS_TO_PREDICT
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
    best = _best_tested(candidates, minimize)
    return Plate(rows, counts, candidates.reward, best, assess if informed else None)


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


def _best_tested(candidates: Candidates, minimize: bool) -> tuple[dict[str, Any], float] | None:
    if not candidates.results.actions:
        return None
    tested, which = np.unique(candidates.results.actions, return_inverse=True)
    means = np.bincount(which, candidates.results.rewards) / np.bincount(which)
    at = int(means.argmin() if minimize else means.argmax())
    return candidates.label(candidates.space.decode(tested[at : at + 1])[0]), float(means[at])


def _words(cells: dict[str, Any]) -> str:
    return listing(
        (f"{name} = {'(empty)' if cell is None else cell}" for name, cell in cells.items()), 16
    )
