"""The contract between a `Store` and the database that holds its tables."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

from manyarms.addresses import Place
from manyarms.storage.board import Board


class Database(Protocol):
    """One connection. The caller keeps threads apart.

    Statements are in the SQL that SQLite and PostgreSQL share, with a `?` for each value. A value
    is None, text, bytes, a 64-bit integer or a float. A NaN is stored as None.
    """

    AMONG: ClassVar[str]
    """The SQL after a column that asks whether it is in a list. It takes one `listed` value."""
    INDEXABLE: ClassVar[str]
    """A format for the SQL that stands for a column of long text in a unique index."""
    depth: int
    """How many transactions are open, one inside another."""
    connections: int
    """How often it has connected. Between two connections the database may have been restored."""
    known: dict[str, int]
    """The caller's notes on this transaction's state. They go when it ends or a part is undone."""

    @property
    def path(self) -> Place: ...

    @property
    def place(self) -> Place:
        """Where to open it again, even from another working directory."""

    @property
    def board(self) -> Board: ...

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
        """Run SQL, and return the rows of a SELECT. A write may fail as late as the commit."""

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None: ...

    def insert(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Add whole rows to a table, as cheaply for a few as for many."""

    def listed(self, values: Iterable[Any]) -> object:
        """Text, or integers of any size, as the value for `AMONG`."""

    def stream(self, query: str) -> Generator[Any, None, None]:
        """The rows of a SELECT, without holding them all. Nothing else may run until it ends."""

    def load(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        """Add many whole rows to a table."""

    def shrink(self) -> bool:
        """In a transaction, give a little free space back. Return whether there is more to give."""

    def close(self) -> None: ...
