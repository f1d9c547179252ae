"""Rows that are one action, and columns that are one feature."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from manyarms.errors import InputError
from manyarms.features import molecules
from manyarms.protocols import Codes
from manyarms.tables.features import Features, checked_ids
from manyarms.tables.molecules import read_fingerprints
from manyarms.tables.table import Table, as_text

_SAMPLE_ROWS = 2000
_TELLING_ROWS = 8
_CELLS_AT_ONCE = 1 << 18
_WHOLE_BYTES = 64

Numbers = NDArray[np.floating]


def _blocks(numbers: Numbers) -> list[slice]:
    """Runs of rows that are small enough to copy. There is always one."""
    step = 1 + _CELLS_AT_ONCE // (1 + numbers.shape[1])
    return [slice(start, start + step) for start in range(0, len(numbers) or 1, step)]


def row_keys(
    numbers: Numbers, codes: Codes, prepare: Callable[[Numbers], Numbers] = np.asarray
) -> pl.Series:
    """One value per row, equal where the `prepare`d rows are: its bytes, or 128 bits of hash."""

    def binary(*parts: NDArray[np.generic]) -> pl.Series:
        rows = np.hstack([np.ascontiguousarray(it).view(np.uint8) for it in parts if it.shape[1]])
        return pl.Series(rows).cast(pl.List(pl.UInt8)).cast(pl.Binary)

    def keys(rows: slice) -> pl.Series:
        # Adding zero turns -0.0 into 0.0, whose bytes differ.
        whole = binary(prepare(numbers[rows]) + 0, codes[rows])
        if numbers.shape[1] * numbers.itemsize <= _WHOLE_BYTES:
            return whole
        return binary(np.column_stack([whole.hash(seed) for seed in (1, 2)]))

    return pl.concat(map(keys, _blocks(numbers)))


def molecule_codes(read: Features, name: str, more: Table | None = None) -> Codes:
    """A code for each molecule in a library's column, and then for each in that of `more`.

    All spellings of a molecule share one. Only rows with equal fingerprints need RDKit for that.
    """
    assert read.sparse is not None
    weights = np.random.default_rng(0).standard_normal((molecules.WIDTH, 2), np.float32)
    chosen = np.vstack([weights * (each == name) for each in read.kinds.libraries])
    texts, sums = [as_text(read.frame[name])], [read.sparse @ chosen]
    if more is not None:
        texts.append(as_text(more.cells[more.column(name)]))
        sums.append(read_fingerprints(more, more.column(name)) @ weights)
    text = pl.concat(texts).fill_null("").alias("text")
    rows = pl.DataFrame({"text": text, "sums": np.vstack(sums).view(np.int64)[:, 0]})
    alike = rows.filter(pl.col("text").n_unique().over("sums") > 1)["text"].unique().to_list()
    names = text.replace(alike, molecules.canonical(alike)) if alike else text
    if more is not None:
        own = names.head(len(read))
        names = names.replace(molecules.spellings(own.filter(text.head(len(read)).is_in(alike))))
    return names.fill_null("").rank("dense").to_numpy().astype(np.int32)


def unrounder(numbers: Numbers) -> Callable[[Numbers], Numbers]:
    """Gives rows of `numbers` in steps of each column's 14th digit, so 0.1 + 0.2 and 0.3 are equal.

    A column that needs those digits, for huge numbers or for tiny ones beside large, is unchanged.
    """
    if numbers.dtype != np.float64:
        return np.asarray
    largest = np.maximum(numbers.max(axis=0, initial=1e-100), -numbers.min(axis=0, initial=0))
    is_wide = largest > 1e13
    for sizes in (np.abs(numbers[rows]) for rows in _blocks(numbers)):
        is_wide |= ((sizes > 1e-15 * largest) & (sizes < 1e-9 * largest)).any(axis=0)
    factors = 10 ** (14 - np.ceil(np.log10(largest)))
    return lambda rows: np.where(is_wide, rows, np.rint(rows * factors))


def merge_replicates(
    table: Table, read: Features, id_name: str | None
) -> tuple[Features, NDArray[np.int64]]:
    """The distinct actions in order of appearance, and the action of each row."""
    codes = np.column_stack(
        [read.codes, *(molecule_codes(read, it) for it in read.kinds.libraries)]
    )
    by_id = id_name is not None and id_name not in read.kinds.libraries
    numbers = read.numbers
    keys = table.cells[id_name or ""] if by_id else row_keys(numbers, codes, unrounder(numbers))
    is_first = keys.is_first_distinct().to_numpy()
    firsts = np.flatnonzero(is_first)
    distinct = table if len(firsts) == len(table) else table.take(firsts)
    ids = None if id_name is None else checked_ids(distinct, id_name)
    if distinct is table:
        return replace(read, id_name=id_name, ids=ids), firsts
    rows = keys.alias("key").to_frame().with_row_index("row")
    origins = rows.select(pl.col("row").min().over("key")).to_series().to_numpy()
    again = np.flatnonzero(~is_first)
    if by_id and numbers.shape[1] + codes.shape[1]:
        steps = unrounder(numbers)
        one, other = (row_keys(numbers[it], codes[it], steps) for it in (again, origins[again]))
        for row in again[(one != other).to_numpy()]:
            raise InputError(
                f"{table.place(row, id_name)}: the id {keys[int(row)]!r} is also that of row "
                f"{table.line(origins[row])}, whose features differ. Give each its own id."
            )
    merged = replace(read.take(firsts), id_name=id_name, ids=ids)
    return merged, (np.cumsum(is_first) - 1)[origins]


def without_redundant_numbers(read: Features) -> tuple[Features, dict[str, str]]:
    """Drop columns that never change, or that give another in other units, as K does °C.

    This suits a model that fits its own intercept and scales. A stated model may need them.
    It overwrites `read.numbers`.
    """
    names, numbers = read.number_names, read.numbers
    lows, highs = numbers.min(axis=0), numbers.max(axis=0)
    spans = (highs - lows).astype(np.float64)
    spans[spans <= 1e-15 * np.maximum(highs, -lows)] = 0  # binary rounding
    reasons = {names[at]: "the same in every row" for at in np.flatnonzero(spans == 0)}
    if len(read) >= _TELLING_ROWS:
        # Columns on one line have the same size of projection, so only neighbours are compared.
        sample = numbers[:: 1 + len(read) // _SAMPLE_ROWS].astype(np.float64)
        sample -= sample.mean(axis=0)
        sample /= np.where(spans > 0, spans, 1)
        sizes = np.abs(np.random.default_rng(0).standard_normal(len(sample)) @ sample)
        order = np.argsort(sizes)
        order = order[(sizes[order] > 0) & (spans[order] > 0)]
        for group in np.split(order, 1 + np.flatnonzero(np.diff(sizes[order]) > 1e-9)):
            for at in np.sort(group)[1:]:
                one, other = ((numbers[:, c] - numbers[0, c]) / spans[c] for c in (group.min(), at))
                if min(np.abs(one - other).max(), np.abs(one + other).max()) < 1e-9:
                    reasons[names[at]] = f"the same as {names[group.min()]}"
    if not reasons:
        return read, reasons
    kept = [at for at, name in enumerate(names) if name not in reasons]
    number_names = tuple(names[at] for at in kept)
    # The rows move up within their own array, which may take most of the memory.
    fewer = numbers.reshape(-1)[: len(numbers) * len(kept)].reshape(len(numbers), len(kept))
    for rows in _blocks(numbers):
        fewer[rows] = numbers[rows].take(kept, axis=1)
    return replace(read, number_names=number_names, numbers=fewer), reasons
