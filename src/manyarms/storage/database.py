"""The contract between a `Store` and the database that holds its tables."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol


class Database(Protocol):
    """One connection. The caller keeps threads apart."""

    path: Path
    depth: int
    """How many transactions are open, one inside another."""

    @property
    def rows_written(self) -> int:
        """A count that grows with every write, even one that is undone."""

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """Commit the block durably, or undo it. Inside another, it is undone alone.

        It sees one state of the database, and writers take turns. The database's own errors
        leave it as `StorageError` or `FormatError`.
        """

    def decoding(self) -> AbstractContextManager[None]:
        """Turn an unexpected error in code that reads stored values into a `FormatError`."""

    def execute(self, statement: str, *values: object) -> list[Any]:
        """Run SQL with a `?` for each value, and return its rows."""

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None: ...

    def close(self) -> None: ...
