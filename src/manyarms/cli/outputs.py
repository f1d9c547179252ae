"""The one rule by which a command may replace a file.

A file is replaced only if it is our own untouched output of the same kind, or with `--force`.
A CSV file has no room for a checksum, so every output carries one in the microseconds of its
modification time. Any edit breaks the match. So does a copy or a disk that drops the time, and
the file is then kept.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from manyarms.cli.console import note
from manyarms.errors import InputError
from manyarms.files import check_writable, replacing

if TYPE_CHECKING:
    import polars as pl

_MICROSECONDS = 1_000_000


@dataclass(frozen=True)
class Destination:
    """A file that a command is going to write. Making one refuses a bad path, before any work."""

    path: Path
    kind: str | None
    """What is written, such as "plate". None is for a record, which only `force` replaces."""
    force: bool = False
    inputs: Sequence[Path] = ()
    """The files that the command reads, which even `force` does not replace."""

    def __post_init__(self) -> None:
        self._check()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a path to write to. It becomes the file if all goes well."""
        with replacing(self.path) as draft:
            yield draft
            self._check()  # the user may have saved the file in the meantime
            now = time.time_ns() // 1000
            signed = now - (now - self._checksum(draft)) % _MICROSECONDS
            with suppress(OSError):  # some mounts let nobody set a time
                os.utime(draft, ns=(now * 1000, signed * 1000))

    def _check(self) -> None:
        path = self.path
        check_writable(path)
        if any(_same_file(path, source) for source in self.inputs):
            raise InputError(f"this would overwrite {path}, which is an input. Give a new name.")
        if not path.exists():
            return
        if not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only. Give a new name.")
        signature = path.stat().st_mtime_ns // 1000 % _MICROSECONDS
        if not self.force and (self.kind is None or signature != self._checksum(path)):
            why = f", and is not an untouched {self.kind} from manyarms" if self.kind else ""
            raise InputError(
                f"{path} exists already{why}. Give a new name, or add --force to overwrite it."
            )

    def _checksum(self, path: Path) -> int:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(ascii(self.kind).encode()))
        # Never 0, which is what every file has on a disk that keeps whole seconds.
        return 1 + int.from_bytes(digest.digest()) % (_MICROSECONDS - 1)


class RowsOutput:
    """Where `--out` sends rows: to a file, or with no path or `-` to standard output."""

    def __init__(
        self,
        path: Path | None,
        kind: str,
        force: bool,
        inputs: Sequence[Path],
        *,
        parquet: bool = False,
    ) -> None:
        self._file = None
        if path is not None and path != Path("-"):
            if path.suffix.lower() in (".xlsx", ".xls", ".ods", *[".parquet"] * (not parquet)):
                raise InputError(
                    f"--out writes CSV, which spreadsheets open. Name it {path.stem}.csv."
                )
            self._file = Destination(path, kind, force, inputs)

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


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
