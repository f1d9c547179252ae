"""Rows that are one action, and columns that are one feature."""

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


def row_keys(numbers: NDArray[np.floating], codes: NDArray[np.int32]) -> pl.Series:
    """One value per row, equal exactly where the rows are."""
    # Adding zero turns -0.0 into 0.0, whose bytes differ.
    parts = [np.ascontiguousarray(part).view(np.uint8) for part in (numbers + 0, codes)]
    rows = np.hstack([part for part in parts if part.shape[1]])
    return pl.Series(rows).cast(pl.List(pl.UInt8)).cast(pl.Binary)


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


def without_rounding(numbers: NDArray[np.floating]) -> NDArray[np.floating]:
    """Each column in steps of its 14th digit, so that 0.1 + 0.2 and 0.3 are equal.

    A column that needs those digits, for huge numbers or for tiny ones beside large, is unchanged.
    """
    if numbers.dtype != np.float64:
        return numbers
    sizes = np.abs(numbers)
    largest = sizes.max(axis=0, initial=1e-100)
    is_wide = ((sizes > 1e-15 * largest) & (sizes < 1e-9 * largest)).any(axis=0) | (largest > 1e13)
    steps: NDArray[np.floating] = np.multiply(
        numbers, 10 ** (14 - np.ceil(np.log10(largest))), out=sizes
    )
    np.rint(steps, out=steps)
    steps[:, is_wide] = numbers[:, is_wide]
    return steps


def merge_replicates(
    table: Table, read: Features, id_name: str | None
) -> tuple[Features, NDArray[np.int64]]:
    """The distinct actions in order of appearance, and the action of each row."""
    codes = np.column_stack(
        [read.codes, *(molecule_codes(read, it) for it in read.kinds.libraries)]
    )
    by_id = id_name is not None and id_name not in read.kinds.libraries
    keys = table.cells[id_name or ""] if by_id else row_keys(without_rounding(read.numbers), codes)
    is_first = keys.is_first_distinct().to_numpy()
    firsts = np.flatnonzero(is_first)
    distinct = table if len(firsts) == len(table) else table.take(firsts)
    ids = None if id_name is None else checked_ids(distinct, id_name)
    if distinct is table:
        return replace(read, id_name=id_name, ids=ids), firsts
    rows = keys.alias("key").to_frame().with_row_index("row")
    origins = rows.select(pl.col("row").min().over("key")).to_series().to_numpy()
    again = np.flatnonzero(~is_first)
    for part in (without_rounding(read.numbers), codes):
        for row in again[(part[again] != part[origins[again]]).any(axis=1)]:
            raise InputError(
                f"{table.place(row, id_name)}: the id {keys[int(row)]!r} is also that of row "
                f"{table.line(origins[row])}, whose features differ. Give each its own id."
            )
    merged = replace(read.take(firsts), id_name=id_name, ids=ids)
    return merged, (np.cumsum(is_first) - 1)[origins]


def without_redundant_numbers(read: Features) -> tuple[Features, dict[str, str]]:
    """Drop columns that never change, or that give another in other units, as K does °C.

    This suits a model that fits its own intercept and scales. A stated model may need them.
    """
    names, numbers = read.number_names, read.numbers
    spans = np.ptp(numbers, axis=0).astype(np.float64)
    largest = np.maximum(numbers.max(axis=0), -numbers.min(axis=0))
    spans[spans <= 1e-15 * largest] = 0  # binary rounding
    reasons = {names[at]: "the same in every row" for at in np.flatnonzero(spans == 0)}
    if len(read) >= _TELLING_ROWS:
        # Columns on one line have the same size of projection, so only neighbours are compared.
        sample = numbers[:: 1 + len(read) // _SAMPLE_ROWS].astype(np.float64)
        sample = (sample - sample.mean(axis=0)) / np.where(spans > 0, spans, 1)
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
    return replace(read, number_names=number_names, numbers=numbers.take(kept, axis=1)), reasons
