"""Files to shards of cells. Where they are cut depends on the rows alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from manyarms import limits
from manyarms.errors import InputError
from manyarms.library import folder
from manyarms.library.cells import Cells, Part, to_arrow
from manyarms.tables import Table
from manyarms.tables.streams import read_pieces, row_width
from manyarms.tables.table import UNNAMED, folded, listing

FEWEST_ROWS, MOST_ROWS, _MOST_CELLS = 1024, 1 << 16, 1 << 21
# A shard has this share of the rows before it, so that the last one keeps no core waiting long.
_SHARE = 32
# A SMILES file's names are read under the first title, or the second if they repeat, or not at all.
_NAMES = ("id", "name")


@dataclass
class Cut:
    """The shards so far."""

    name: str
    parts: list[Part] = field(default_factory=list)
    files: dict[str, folder.Seal] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    index: str | None = None
    """The column that may serve as the ids, as in `Table`."""
    rows: int = 0

    def cells(self, site: Path) -> Cells:
        return Cells(self.name, self.parts, self.columns, site.joinpath)

    def aligned(self, piece: Table) -> Table:
        """With its columns named as in the earlier pieces."""
        self.notes |= dict.fromkeys(piece.notes)
        if not self.columns:
            self.columns, self.index = piece.cells.columns, piece.index
        known = {folded(name): name for name in self.columns}
        cells = piece.cells.rename(
            {it: known.get(folded(it), it) for it in piece.cells.columns if it not in self.columns}
        )
        for ours, theirs in (_NAMES, _NAMES[::-1]):
            if (
                self.columns[1:2] == [ours]
                and cells.columns[1:2] == [theirs]
                and theirs not in known
            ):
                cells = cells.rename({theirs: ours}, strict=ours not in cells)
        odd = {*cells.columns} ^ {*self.columns}
        if odd := {name for name in odd if name not in _NAMES and not name.startswith(UNNAMED)}:
            raise InputError(
                f"{piece.name} and {self.parts[0].source if self.parts else self.name} do not both "
                f"have {listing(sorted(odd))}. Give all files the same columns."
            )
        self.columns += [name for name in cells.columns if name not in self.columns]
        return replace(piece, cells=cells)

    def shards(self, pieces: Iterable[Table]) -> Iterator[Table]:
        """One file's rows, in shards."""
        held: Table | None = None
        for piece in map(self.aligned, pieces):
            if piece.lines is None:
                piece = replace(piece, lines=np.arange(len(piece)))
            if held is not None:
                cells = pl.concat([held.cells, piece.cells], how="diagonal_relaxed")
                piece = replace(piece, cells=cells, lines=np.append(held.lines, piece.lines))  # type: ignore[arg-type]
            held, most = piece, min(MOST_ROWS, _MOST_CELLS // row_width(piece.cells))
            while len(held) >= (size := min(max(self.rows // _SHARE, FEWEST_ROWS), most)):
                yield _sliced(held, slice(size))
                held = _sliced(held, slice(size, None))
        if held is not None and len(held):
            yield held


def _sliced(table: Table, rows: slice) -> Table:
    assert table.lines is not None
    return replace(table, cells=table.cells[rows], lines=table.lines[rows], sheets=None)


def cut(
    paths: Sequence[Path],
    site: Path,
    expect: Sequence[str],
    sheet: str | None,
    encoding: str | None,
    advance: Callable[[float], object],
) -> Cut:
    """Write the cells of these files to shards in `site`."""
    done = Cut(listing(paths, 3))
    for path in paths:
        pieces = read_pieces(path, expect, sheet=sheet, encoding=encoding, advance=advance)
        for shard in done.shards(pieces):
            name = f"{len(done.parts):06}.arrow"
            done.files[name] = folder.write(site / name, to_arrow(shard))
            done.parts.append(Part(name, len(shard), shard.untyped, shard.separator, str(path)))
            done.rows += len(shard)
            limits.check_limit("rows of a library", done.rows, limits.LIBRARY_ROWS)
    if not done.rows:
        raise InputError(f"{done.name} has no rows")
    limits.check_limit(f"columns in {done.name}", len(done.columns), limits.COLUMNS)
    return done
