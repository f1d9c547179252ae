"""A library on disk, read by row or by shard."""

import copy
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from manyarms.errors import InputError
from manyarms.executors import as_executor, check_executor
from manyarms.features.shards import Shard, Shards, SparsePack
from manyarms.library import keys
from manyarms.library.cells import Cells, Part
from manyarms.library.folder import FORMAT, HEADER, Folder, digest_of, read_manifest
from manyarms.library.header import feature_columns, narrowed, read_header
from manyarms.protocols import Bools, Floats, Ints
from manyarms.tables import Features, Table
from manyarms.tables.features import as_type
from manyarms.tables.table import as_text

REPEATS = "repeats.bits"
_SAMPLED_SHARDS, _SAMPLED_ROWS = 8, 1024


class Library(Shards):
    """A folder that `manyarms index` made. Opening it reads no rows.

    Args:
        digest: refuse a library that does not have this one.
    """

    def __init__(self, path: str | os.PathLike[str], digest: str | None = None) -> None:
        self.path, self.name = Path(path).resolve(), str(path)
        manifest = read_manifest(Path(path))
        if manifest.get("format") != FORMAT:
            raise InputError(
                f"{path} has format {manifest.get('format')}, and this release reads {FORMAT}. "
                "Upgrade manyarms, or index the table again."
            )
        content = manifest.get("content", {})
        self._folder = folder = Folder(self.path, content.get("files", {}))
        self.digest: str = digest_of(content)
        """The same for the same rows and features, wherever they are kept."""
        if self.digest != manifest.get("digest"):
            raise folder.damaged("its manifest has another digest")
        if digest not in (None, self.digest):
            raise InputError(
                f"{self.path} has changed: its digest was {digest:.12}, and is now "
                f"{self.digest:.12}. Put the earlier library back."
            )
        for name in folder.files:
            folder.stamp(name)
        shards, origin = content["shards"], manifest.get("origin", {})
        if len(origin.get("sources", ())) != len(shards) or "notes" not in origin:
            raise folder.damaged("its manifest is incomplete")
        sources = zip(shards, origin["sources"], strict=True)
        parts = [Part._make([*shard[:-1], source]) for shard, source in sources]
        self._cells = Cells(str(path), parts, content["columns"], folder.checked)
        self.starts, self.columns = self._cells.starts, self._cells.columns
        self.feature_files: list[str] = [shard[-1] for shard in shards]
        self._ranges, self._mark = np.array(content["ranges"]), content["mark"]
        self._stored = replace(
            read_header(folder.read(HEADER).tobytes()), notes=tuple(origin["notes"])
        )
        self._executor: Any = None
        self._choose(None, (), True)

    def _choose(self, features: Sequence[str] | None, ignore: Sequence[str], ids: bool) -> None:
        stored = self._stored
        header = narrowed(stored, self.name, features, ignore)
        self.features: Features = header if ids else replace(header, id_name=None, ids=None)
        """Its columns, with no rows."""
        self.choice = {"features": features and [*features], "ignore": [*ignore], "ids": ids}
        """The arguments of `using` that give this from the library as it was made."""
        self.feature_columns = feature_columns(header)
        self._numbers = _places(header.number_names, stored.number_names)
        self._codes = _places(header.category_names, stored.category_names)
        self.dim = len(header.number_names)
        self.width = sum(block.width for block in header.sparse_blocks)

    def using(
        self, features: Sequence[str] | None = None, ignore: Sequence[str] = (), ids: bool = True
    ) -> Self:
        """With only the columns in `features`, and without those in `ignore`, as features.

        Without `ids`, actions are row numbers. This replaces any earlier choice.
        """
        twin = copy.copy(self)
        features = [features] if isinstance(features, str) else features
        twin._choose(features, [ignore] if isinstance(ignore, str) else ignore, ids)
        return twin

    def on(self, executor: Any) -> Self:
        """Searched by the workers of an `Executor`, a Dask client or a scheduler's address."""
        check_executor(executor)
        twin = copy.copy(self)
        twin._executor = executor
        return twin

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.path, self.digest, self.choice)

    def __repr__(self) -> str:
        return f"Library({str(self.path)!r}, {len(self):,} rows)"

    def verify(self) -> None:
        """Check every file now, and not when it is first read."""
        for name in self._folder.files:
            self._folder.checked(name)

    # Features

    def workers(self) -> AbstractContextManager[Executor | None]:
        return as_executor(self._executor)

    def shard(self, at: int) -> Shard:
        # Workers check the shards that they search, so that no one machine reads them all.
        arrays = self._folder.arrays(self.feature_files[at], check=self._executor is None)
        pack = None
        if self.width:
            pack = SparsePack._make(arrays.get(f"sparse {name}") for name in SparsePack._fields)
        numbers, codes = arrays["numbers"], arrays["codes"]
        if self._numbers is not None:
            numbers = numbers.take(self._numbers, axis=1)
        if self._codes is not None:
            codes = codes.take(self._codes, axis=1)
        return Shard(int(self.starts[at]), numbers, codes, pack, self.width)

    def ranges(self) -> Floats:
        return self._ranges if self._numbers is None else self._ranges[:, self._numbers]

    def part(self, rows: Ints) -> Features:
        """These rows as a catalogue in memory has them."""
        own, frame, id_name = self.take(rows), self.frame(rows), self.features.id_name
        ids = None if id_name is None else frame[id_name]
        columns: Any = {"numbers": own.numbers, "codes": own.codes, "sparse": own.sparse}
        return replace(self.features, **columns, ids=ids, frame=frame)

    @cached_property
    def distinct(self) -> Bools | None:
        """False where a row's features and molecules are an earlier row's. None if none is.

        A library with ids has no such rows, since each id is an action.
        """
        if REPEATS not in self._folder.files:
            return None
        return np.asarray(np.unpackbits(self._folder.arrays(REPEATS)["bits"])[: len(self)] == 0)

    # Cells

    def cells(self, rows: Ints, columns: Sequence[str] | None = None) -> Table:
        """Some rows as the file had them."""
        return replace(self._cells.take(rows, columns), usual_mark=self._mark)

    def some_cells(self) -> Table:
        """Rows from its first to its last, that show what its columns hold."""
        shards = np.linspace(0, len(self.starts) - 2, _SAMPLED_SHARDS).astype(np.int64)
        rows = np.linspace(self.starts[shards], self.starts[shards + 1] - 1, _SAMPLED_ROWS)
        return self.cells(np.unique(rows.astype(np.int64)))

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[Table]:
        """Every row as the file had it, shard by shard."""
        return (replace(table, usual_mark=self._mark) for table in self._cells.tables(columns))

    def typed(self, table: Table) -> pl.DataFrame:
        """Its cells with numbers as numbers."""
        schema = self._stored.frame.schema
        return pl.DataFrame(
            [as_type(table, it, schema[it], strict=False) for it in table.cells.columns]
        )

    def frame(self, rows: Ints, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Some rows, typed."""
        return self.typed(self.cells(rows, columns))

    # Finding rows

    def rows_with_ids(self, ids: pl.Series) -> Ints:
        """The row of each id, or -1. Ids are compared as text."""
        id_name, texts = self._stored.id_name, as_text(ids)
        assert id_name is not None
        asked, rows = keys.find(self._folder, keys.ID, len(self), keys.text_hashes(texts))
        if (shared := np.bincount(asked)[asked] > 1).any():  # two ids have one hash
            stored = as_text(self.cells(rows[shared], [id_name]).cells[id_name])
            shared[shared] = (stored != texts.gather(asked[shared])).to_numpy()
            asked, rows = asked[~shared], rows[~shared]
        found = np.full(len(ids), -1)
        found[asked] = rows
        return found

    def rows_with_molecules(self, fingerprints: Any) -> Ints:
        """The sorted rows whose first molecule has the same fingerprints as one of these."""
        hashes = np.unique(keys.molecule_hashes(fingerprints))
        return np.sort(keys.find(self._folder, keys.MOLECULE, len(self), hashes)[1])


def _places(names: Sequence[str], among: Sequence[str]) -> Ints | None:
    """None if they are all."""
    places = dict(zip(among, range(len(among)), strict=True))
    return None if len(names) == len(among) else np.array([places[it] for it in names], np.int64)


@lru_cache(maxsize=1)
def _opened(path: Path, digest: str) -> Library:
    """A worker keeps its files mapped from one search to the next."""
    return Library(path, digest)


def _reopened(path: Path, digest: str, choice: dict[str, Any]) -> Library:
    return _opened(path, digest).using(**choice)
