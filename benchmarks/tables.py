"""Reading tables, and `manyarms suggest` from start to finish."""

import itertools
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Line, seconds, side_by_side, speed, with_peak_memory
from benchmarks.released import NAME, release
from manyarms.tables import read_features

TITLE = "Tables and the suggest command"
METHOD = (
    "Reading is `read_features` on a generated CSV file, beside Polars's `read_csv` told the "
    "separator and decimal mark and followed by the same conversion to a matrix and category "
    "codes. Polars does not look for the header, trim cells or choose columns. `suggest` is timed "
    "as a whole process, imports included, with 96 results and a batch of 96, by turns with "
    "release 0.1.0. A first run starts with no compiled kernels; pip leaves "
    "bytecode, and uv does not. Of the wide tables' bits 3% are set, and their floats have three "
    "decimals. Memory is the process's peak."
)
PLATE = 96
CACHES = ["NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX"]
LONG, WIDE = 1_000_000, (100_000, 2048)


def mixed_table(rng, rows, numeric, categorical):
    columns = {f"x{at}": rng.standard_normal(rows).round(4) for at in range(numeric)}
    levels = pl.Series([f"level {at}" for at in range(20)])
    columns |= {f"c{at}": levels.gather(rng.integers(20, size=rows)) for at in range(categorical)}
    return pl.DataFrame(columns)


def factorial_table(*counts):
    levels = ([f"L{level}" for level in range(count)] for count in counts)
    names = [f"factor{at}" for at in range(len(counts))]
    return pl.DataFrame(list(itertools.product(*levels)), names, orient="row")


def with_one_plate(rng, table):
    """Add a reward that each column has an effect on, known for one plate of rows."""
    reward = rng.standard_normal(len(table))
    for column in table:
        codes = column.rank("dense").to_numpy() - 1
        numeric = column.dtype.is_numeric()
        reward += column.to_numpy() if numeric else rng.standard_normal(codes.max() + 1)[codes]
    known = rng.permutation(len(table)) < PLATE
    return table.with_columns(reward=pl.Series(np.where(known, reward, np.nan)).fill_nan(None))


def wide_table(rng, kind):
    """Fingerprint bits or floats, with ids. The first plate has results."""
    values = rng.random(WIDE[::-1], np.float32)
    values = (values < 0.03).astype(np.int8) if kind == "bits" else values.round(3)
    rewards = rng.standard_normal(len(values)) @ values[:, :PLATE]
    return pl.DataFrame({f"x{at}": column for at, column in enumerate(values)}).with_columns(
        id=pl.format("m{}", pl.row_index()),
        reward=pl.Series(rewards).extend_constant(None, WIDE[0] - PLATE),
    )


def read_with_polars(path, dialect):
    frame = pl.read_csv(path, **dialect)
    codes = frame.select(pl.col(pl.String).cast(pl.Categorical).to_physical())
    return frame.select(pl.col(pl.Float64)).to_numpy(order="c"), codes.to_numpy(order="c")


def reading(work, table, path, **dialect):
    table.write_csv(path, **dialect)
    ours, theirs = side_by_side(
        lambda: lambda: read_features(path),
        lambda: lambda: read_with_polars(path, dialect),
        repeats=3,
    )
    return speed(f"read {work}", ours, "Polars", theirs, target=0.7)


def suggest(path, env):
    """The seconds and peak bytes of one process."""
    options = ["--reward", "reward", "--batch", str(PLATE)]
    command = [sys.executable, "-m", "manyarms", "suggest", str(path), *options]
    run = partial(subprocess.run, command, env=env, check=True, capture_output=True)
    return with_peak_memory(seconds, run)


def suggesting(work, path, released, targets=(None, None), empty=(), repeats=1):
    """`empty` names the variables that point to a cache folder with nothing in it."""

    def once(env):
        with tempfile.TemporaryDirectory() as fresh:
            kept = dict.fromkeys(CACHES, str(path.with_name("cache")))
            caches = kept | dict.fromkeys(empty, fresh) | {"PYTHONDONTWRITEBYTECODE": ""}
            return suggest(path, env | caches)

    turns = [[once(env) for env in (dict(os.environ), released)] for _ in range(repeats + 1)]
    (ours, our_peak), (theirs, their_peak) = np.median(turns[1:], axis=0)
    yield speed(f"`suggest`, {work}", ours, NAME, theirs, targets[0])
    if targets[1]:
        sizes = f"{our_peak / 1e9:.2f} GB", NAME, f"{their_peak / 1e9:.2f} GB"
        yield Line("the same: memory", *sizes, our_peak / their_peak, targets[1], True)


def measure(data):
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, release() as released:
        path = Path(folder, "table.csv")
        long, wide = mixed_table(rng, LONG, 8, 4), mixed_table(rng, 1000, 2000, 0)
        yield reading("1e6 rows, 8 numeric and 4 categorical columns", long, path)
        yield reading("the same with decimal commas", long, path, separator=";", decimal_comma=True)
        yield reading("1,000 rows, 2,000 numeric columns", wide, path)

        timed = partial(suggesting, path=path, released=released)
        with_one_plate(rng, factorial_table(12, 4, 4, 9)).write_csv(path)
        yield from timed("1,728 rows", repeats=5)
        yield from timed("the same, first run", targets=(2, None), empty=CACHES[:1], repeats=3)
        yield from timed("the same, with no bytecode", empty=CACHES)
        with_one_plate(rng, factorial_table(20, 20, 20, 20)).write_csv(path)
        yield from timed("160,000 rows of 4 factors")
        with_one_plate(rng, factorial_table(*[10] * 6)).write_csv(path)
        yield from timed("1e6 rows of 6 factors")

        for kind, form in itertools.product(["bits", "floats"], ["CSV", "Parquet"]):
            getattr(wide_table(rng, kind), f"write_{form.lower()}")(path)
            yield from timed(f"100,000 × 2,048 {kind}, {form}", targets=(4, 0.333))
