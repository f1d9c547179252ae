"""The one rule by which a command may replace a file.

A file is replaced only if it is our own untouched output of the same kind, or with `--force`.
The content decides where it can: a report ends in its checksum, and rows are compared with those
that they came from. Other files carry a checksum in the fraction of a second of their modification
time. A copy or a disk with coarse times loses that, and the file is then kept.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from manyarms.cli.console import note
from manyarms.errors import InputError, ManyarmsError
from manyarms.files import check_writable, replacing

if TYPE_CHECKING:
    import polars as pl

    from manyarms.tables import Table

# Windows keeps times in ticks of 100 ns.
_TICK, _SECOND = 100, 1_000_000_000


class Destination:
    """A file that a command is going to write. Making one refuses a bad path, before any work.

    Args:
        kind: what is written, such as "plate". None is for a record, which only `force` replaces.
        inputs: the files that the command reads, which even `force` does not replace.
    """

    def __init__(
        self, path: Path, kind: str | None, force: bool = False, inputs: Sequence[Path] = ()
    ) -> None:
        self.path, self._kind, self._force = path, kind, force
        check_writable(path)
        if any(_same_file(path, source) for source in inputs):
            raise InputError(f"this would overwrite {path}, which is an input. Give a new name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only. Give a new name.")
        self._found = self._digest_at_stake()
        if self._found and (kind is None or not self._is_untouched()):
            raise self._refusal()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a path to write to. It becomes the file if all goes well."""
        with replacing(self.path) as draft:
            yield draft
            if self._digest_at_stake() not in (None, self._found):  # saved in the meantime
                raise self._refusal()
            self._sign(draft)

    def _digest_at_stake(self) -> bytes | None:
        """The checksum of the file, or None if replacing it needs no check."""
        if self._force or not self.path.exists() or self.path.stat().st_size == 0:
            return None
        return self._digest(self.path)

    def _refusal(self) -> InputError:
        why = f", and is not an untouched {self._kind} from manyarms" if self._kind else ""
        return InputError(
            f"{self.path} exists already{why}. Give a new name, or add --force to overwrite it."
        )

    def _sign(self, draft: Path) -> None:
        now = time.time_ns()
        with suppress(OSError):  # some mounts let nobody set a time
            os.utime(draft, ns=(now, now - (now - _fraction(self._digest(draft))) % _SECOND))

    def _is_untouched(self) -> bool:
        return self.path.stat().st_mtime_ns % _SECOND == _fraction(self._found or b"")

    def _digest(self, path: Path) -> bytes:
        start = hashlib.sha256(ascii(self._kind).encode())
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).digest()


def _fraction(digest: bytes) -> int:
    """A checksum as nanoseconds. It is no whole number of microseconds, as coarse times are."""
    microseconds, ticks = divmod(int.from_bytes(digest) % 9_000_000, 9)
    return 1000 * microseconds + _TICK * (1 + ticks)


class Report(Destination):
    """An HTML file, whose last line is a comment with the checksum of the rest."""

    def __init__(self, path: Path, force: bool, inputs: Sequence[Path] = ()) -> None:
        super().__init__(path, "report", force, inputs)

    def _sign(self, draft: Path) -> None:
        draft.write_bytes(_sealed(draft.read_bytes().splitlines()))

    def _is_untouched(self) -> bool:
        lines = self.path.read_bytes().splitlines()  # a checkout may change the line ends
        return _sealed(lines[:-1]).splitlines() == lines


def _sealed(lines: list[bytes]) -> bytes:
    page = b"\n".join(lines)
    return page + f"\n<!-- manyarms {hashlib.sha256(page).hexdigest()} -->\n".encode()


class RowsKind(NamedTuple):
    """How a file of rows is known to be ours."""

    name: str
    columns: Sequence[str]
    """Columns that it always has."""
    to_fill_in: Sequence[str]
    """The columns that are empty until the user types results."""
    rewritten: Callable[["Table"], "pl.DataFrame | None"]
    """An earlier file's rows as they would be written now, or None if they cannot be ours."""


class _Rows(Destination):
    def __init__(self, path: Path, kind: RowsKind, force: bool, inputs: Sequence[Path]) -> None:
        self._rows = kind
        super().__init__(path, kind.name, force, inputs)

    def _is_untouched(self) -> bool:
        from manyarms.tables import read_table

        kind, is_signed = self._rows, super()._is_untouched()
        if is_signed and not kind.to_fill_in:
            return True
        with suppress(ManyarmsError):
            old = read_table(self.path, kind.columns)
            if any(column.count() for column in old.cells if column.name in kind.to_fill_in):
                return False
            if not is_signed and not old.notes and {*kind.columns} <= {*old.cells.columns}:
                return _is_within(old, kind.rewritten(old))
        return is_signed


def _is_within(old: "Table", ours: "pl.DataFrame | None") -> bool:
    """Whether every filled cell of a file is one that we would write there."""
    import polars as pl

    from manyarms.tables import csv_text
    from manyarms.tables.delimited import read_delimited

    if ours is None or len(ours) != len(old) or not {*old.cells.columns} <= {*ours.columns}:
        return False
    forms = [ours]
    if old.untyped:
        commas = {False, old.separator != ","}
        texts = (csv_text(ours, old.separator, decimal_comma=comma).encode() for comma in commas)
        forms = [
            read_delimited(text, old.name, ours.columns, numbers=False, encoding=None).cells
            for text in texts
        ]

    def agrees(column: pl.Series, own: pl.Series) -> bool:
        filled = column.is_not_null()
        return len(own) == len(column) and column.filter(filled).equals(own.filter(filled))

    return any(all(agrees(column, form[column.name]) for column in old.cells) for form in forms)


class RowsOutput:
    """Where `--out` sends rows: to a file, or with no path or `-` to standard output."""

    def __init__(
        self, path: Path | None, kind: RowsKind, force: bool, inputs: Sequence[Path]
    ) -> None:
        self._file = None
        if path is not None and path != Path("-"):
            _check_csv(path, or_parquet=not kind.to_fill_in)
            self._file = _Rows(path, kind, force, inputs)

    def save(self, rows: "pl.DataFrame", separator: str, decimal_comma: bool) -> bool:
        """Write the file, and say whether there is one."""
        from manyarms.tables import write_csv

        if self._file is None:
            return False
        suffix = self._file.path.suffix.lower()
        with self._file.writing() as draft:
            if suffix == ".parquet":
                rows.write_parquet(draft)
            else:
                separator = "\t" if suffix == ".tsv" else separator
                write_csv(rows, draft, separator, decimal_comma=decimal_comma)
        note(f"Wrote {len(rows):,} rows to {self._file.path}.")
        return True

    @staticmethod
    def print(rows: "pl.DataFrame", separator: str = ",") -> None:
        from manyarms.tables import csv_text

        print(csv_text(rows, separator, decimal_comma=separator == ";"), end="", flush=True)

    def remove(self) -> None:
        """Take back the file that `save` wrote."""
        if self._file is not None:
            self._file.path.unlink(missing_ok=True)


class LongTable(Destination):
    """A CSV file that is written a part at a time."""

    def __init__(self, path: Path, kind: str, force: bool, inputs: Sequence[Path]) -> None:
        _check_csv(path, or_parquet=False)
        super().__init__(path, kind, force, inputs)

    def save(self, parts: Iterable["pl.DataFrame"], separator: str, decimal_comma: bool) -> None:
        from manyarms.tables.writing import write_parts

        separator = "\t" if self.path.suffix.lower() == ".tsv" else separator
        with self.writing() as draft:
            count = write_parts(parts, draft, separator, decimal_comma=decimal_comma)
        note(f"Wrote {count:,} rows to {self.path}.")


def _check_csv(path: Path, *, or_parquet: bool) -> None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", *[".parquet"] * (not or_parquet)):
        raise InputError(
            f"{path} would be written as CSV, which spreadsheets open. Name it {path.stem}.csv."
        )


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
