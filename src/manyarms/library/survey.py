"""What a library's columns are, from its cells."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.errors import InputError
from manyarms.library.cells import Cells
from manyarms.library.header import NO_ROWS, feature_columns
from manyarms.protocols import Ints
from manyarms.tables import Features, Table, read_features, read_like
from manyarms.tables.streams import row_width

SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 1 << 22


def survey(cells: Cells, index: str | None, options: dict[str, Any]) -> tuple[Features, str | None]:
    """The header, and the decimal mark. `options` are those of `read_features`.

    A sample of rows says what the columns are. Every row then gives its levels.
    """
    width = row_width(cells.take(np.arange(1)).cells)
    size = min(len(cells), SAMPLE_ROWS, _SAMPLE_CELLS // width)
    rows, doubted = np.sort(np.random.default_rng(0).choice(len(cells), size, replace=False)), -1
    while True:
        sample = replace(cells.take(rows), index=index)
        header, at = _header_of(sample, rows, options), 0
        try:
            for at in range(len(cells.parts) if header.levels and len(rows) < len(cells) else 0):
                header = _with_levels(header, cells, at, sample.decimal_mark)
        except InputError:
            # The sample may have missed a site at which a protein varies.
            if not header.kinds.proteins or at <= doubted:
                raise
            rows, doubted = np.union1d(rows, np.arange(*cells.starts[at : at + 2])), at
        else:
            return header, sample.decimal_mark


def _header_of(sample: Table, rows: Ints, options: dict[str, Any]) -> Features:
    first, notes = sample.cells.to_series(), []
    numbers = first.cast(pl.Int64, strict=False) if not first.dtype.is_nested() else None
    named = sample.columns(
        [*filter(None, [options["id"] or sample.id_column]), *(options["kinds"] or ())]
    )
    # A sample has gaps, so `read_features` cannot see that a first column counts the rows.
    is_open = len(rows) <= rows[-1] and not options["features"] and first.name not in named
    if is_open and numbers is not None and (numbers - rows).unique().to_list() in ([0], [1]):
        options = options | {"ignore": [*options["ignore"], first.name]}
        notes.append(f"Left out {first.name}: a running number.")
    read = read_features(sample, **options, replicates=True, fingerprints=False)
    return replace(read.take(NO_ROWS), notes=(*notes, *read.notes))


def _with_levels(header: Features, cells: Cells, at: int, mark: str | None) -> Features:
    """With the levels that first come in one shard."""
    others = {*header.number_names, *header.kinds.libraries}
    frame = header.frame.drop(it for it in feature_columns(header) if it in others)
    like = replace(
        header,
        number_names=(),
        numbers=np.empty((0, 0)),
        id_name=None,
        frame=frame,
        kinds=replace(header.kinds, libraries=()),
    )
    read = read_like(replace(cells.table(at, frame.columns), usual_mark=mark), like)
    for name, levels in zip(read.category_names, read.levels, strict=True):
        limits.check_limit(f"levels of {name!r}", len(levels), limits.LEVELS, "Leave it out.")
    kinds = replace(read.kinds, libraries=header.kinds.libraries)
    return replace(header, levels=read.levels, kinds=kinds)
