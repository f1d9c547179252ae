"""From the results so far to the next plate, and what to say about it."""

from contextlib import suppress
from dataclasses import dataclass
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
from manyarms.tables import Table, read_rewards, read_table, write_csv
from manyarms.tables.screen import PREDICTIONS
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
    progress: Progress | None
    recommendation: dict[str, Any] | None

    def sentences(self) -> list[str]:
        """The counts, the best result so far, and whether to go on."""
        lines = [f"{', '.join(f'{name}: {n:,}' for name, n in self.counts.items()).capitalize()}."]
        if self.best is None:
            return [*lines, "With no results yet, this batch is spread over the candidates."]
        lines.append(f"Best so far: {self.reward} {self.best[1]:.6g}, at {_words(self.best[0])}.")
        if self.progress is not None and self.recommendation is not None:
            same = self.recommendation == self.best[0]
            which = "that one" if same else _words(self.recommendation)
            lines += [f"Recommendation, if you stopped now: {which}.", str(self.progress)]
        return lines

    def summary(self) -> dict[str, Any]:
        """The same, with the rows, for JSON."""
        progress = self.progress and {
            "recommendation": self.recommendation,
            "gap": self.progress.gap.value,
            "kind": self.progress.gap.kind,
            "confidence": self.progress.gap.confidence,
            "chance_untested_is_best": self.progress.chance_untested_is_best,
            "stop": self.progress.stop,
        }
        best = self.best and {"row": self.best[0], "reward": self.best[1]}
        return {"rows": self.rows.to_dicts(), **self.counts, "best": best, "progress": progress}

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
        rewards = read_rewards(table, candidates.reward)
        candidates.notes += table.notes
        candidates.results.add(candidates.locate(table), rewards, rewards.pending, table.name)
    candidates.notes += candidates.results.notes()


def choose(
    candidates: Candidates, batch: int | None, minimize: bool, tolerance: float | None, seed: int
) -> Plate:
    """Learn the results, and draw a batch from the candidates that are left."""
    if tolerance is not None:
        positive("--tolerance", tolerance, zero=True)
    results, space = candidates.results, candidates.space
    failed, pending = results.without_reward()
    taken = [*set(results.actions), *failed, *pending]
    left = candidates.left(taken)
    size = (
        min(DEFAULT_BATCH, left)
        if batch is None
        else whole_number("--batch", batch, 1, limits.BATCH)
    )
    if left == 0:
        raise ExhaustedError(
            "no candidate is left: every eligible row has a result, has failed or is pending. "
            f"Candidates are the rows of {candidates.table.name} whose reward is empty."
        )
    if size > left:
        raise ExhaustedError(f"only {left:,} candidates are left. Ask for --batch {left}.")

    # Each plate is a new run, so without the count it would reuse the last plate's random numbers.
    bandit = Bandit(
        space, seed=whole_number("--seed", seed, 0) << 32 | len(taken), once=True, minimize=minimize
    )
    if results.actions:
        bandit.observe_many(space.decode(np.array(results.actions)), results.rewards)
    for action in space.decode(np.array(failed + pending, np.int64)):
        bandit.fail(action)
    chosen: list[Any] = []
    with progress_bar("Choosing", size) as advance:
        for start in range(0, size, _STEP):
            chosen += bandit.choose_many(min(_STEP, size - start), among=candidates.among)
            advance(len(chosen) - start)

    informed = len(results.rewards) >= _RESULTS_TO_PREDICT
    predictions = [pl.lit(None, pl.Float64)] * len(PREDICTIONS)
    if informed:
        predicted = bandit.predict(chosen)
        predictions = [
            pl.lit(predicted[name]).round_sig_figs(4) for name in ("mean", "low", "high")
        ]
    rows = candidates.sheet(chosen).with_columns(
        pl.lit(None, pl.String).alias(candidates.reward),
        **dict(zip(PREDICTIONS, predictions, strict=True)),
    )
    counts = {"results": len(results.rewards), "failed": len(failed), "pending": len(pending)}
    progress = None
    if informed:
        lost = space.decode(np.array(failed, np.int64))
        progress = bandit.progress(tolerance, among=candidates.among, exclude=lost or None)
    return Plate(
        rows,
        counts | {"candidates": left},
        candidates.reward,
        _best_tested(candidates, minimize),
        progress,
        None if progress is None else candidates.label(progress.recommendation),
    )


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
