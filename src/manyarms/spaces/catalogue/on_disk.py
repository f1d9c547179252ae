"""A catalogue's rows and names, where they are those of a library on disk."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import polars as pl

from manyarms.errors import InputError, UnsupportedError
from manyarms.library import Library
from manyarms.protocols import FeatureSource, Floats, Ints, Rows
from manyarms.spaces.catalogue.names import Names
from manyarms.spaces.catalogue.store import Store
from manyarms.tables.conditions import columns_read, parse, rows_where
from manyarms.tables.table import Table, as_text


def open_library(source: Any, id: str | None, features: Any, **others: Any) -> Library:
    """A library with the options of `Catalogue`, of which only `features` can still be chosen."""
    library = source if isinstance(source, Library) else Library(source)
    header = library.features
    if id is not None and Table(header.frame, str(library.path)).column(id) != header.id_name:
        others["id"] = id
    for name in (name for name, option in others.items() if option):
        raise InputError(
            f"{library.path} was made without this {name}. Give it to `manyarms index`."
        )
    return library if features is None else library.using(features, ids=header.id_name is not None)


class _LibraryIds:
    """Ids that are read by row, and found by their hash."""

    def __init__(self, library: Library, name: str) -> None:
        self._library, self._name = library, name

    def __len__(self) -> int:
        return len(self._library)

    def __getitem__(self, row: int) -> Any:
        return self.at([row])[0]

    def row(self, id: Any) -> int:
        return self.rows([id])[0]

    def at(self, rows: list[int]) -> list[Any]:
        return self._library.frame(np.array(rows, np.int64), [self._name]).to_series().to_list()

    def rows(self, ids: list[Any]) -> list[int]:
        dtype = self._library.features.frame.schema[self._name]
        kinds = (int, float, np.number) if dtype.is_numeric() else dtype.to_python()
        fitting: list[Any] = [it if isinstance(it, kinds) else None for it in ids]
        if dtype.is_integer():
            texts = [str(int(it)) if it is not None and it % 1 == 0 else None for it in fitting]
            given = pl.Series(texts, dtype=pl.String)
        else:
            given = as_text(pl.Series(fitting, dtype=dtype, strict=False))
        rows: list[int] = self._library.rows_with_ids(given).tolist()
        return rows


class LibraryStore(Store):
    """Its arrays have no rows. Actions can be removed, but neither added nor edited."""

    shards: Library

    def __init__(self, library: Library) -> None:
        super().__init__(library.features)
        self.shards = library
        id_name = library.features.id_name
        self.names = Names(None if id_name is None else _LibraryIds(library, id_name), len(library))

    def __len__(self) -> int:
        return len(self.shards)

    def all_rows(self) -> Rows:
        return self.shards.whole()

    def blocks(self) -> Iterator[Rows]:
        return self.shards.blocks()

    def sliced(self, which: slice) -> FeatureSource:
        return self.shards.sliced(which)

    def ranges(self) -> Floats:
        return self.shards.ranges()

    def table(self, index: Ints | None = None) -> pl.DataFrame:
        if index is not None:
            return self.shards.frame(index) if len(index) else self.features.frame
        return pl.concat(self._tables(self.shards.columns), how="vertical_relaxed")

    def _tables(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return map(self.shards.typed, self.shards.tables(columns or self.shards.columns[:1]))

    def rows_with_molecules(self, fingerprints: Any) -> Ints:
        return self.shards.rows_with_molecules(fingerprints)

    def column(self, name: str) -> pl.Series:
        return pl.concat(self._tables([name]), how="vertical_relaxed").to_series()

    def meeting(self, condition: pl.Expr | str) -> pl.Series:
        header = self.features.frame
        if isinstance(condition, str):
            rows_where(condition, header)  # for its errors, which list every column
            columns = dict.fromkeys(columns_read(parse(condition), header).values())
            return pl.concat(rows_where(condition, part) for part in self._tables([*columns]))
        # An expression may look at whole columns, as a mean does. Its plan names those it reads.
        plan = header.lazy().select(condition).explain(optimized=False)
        read = self._tables([name for name in header.columns if f'col("{name}")' in plan])
        return pl.concat(read, how="vertical_relaxed").with_columns(_=condition)["_"]

    def undone_on_error(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(
            f"rows cannot be added to {self.shards.path} or edited. Index the changed table; a "
            "result for a row that is not in the library can be observed by its features"
        )
