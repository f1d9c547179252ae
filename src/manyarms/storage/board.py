"""Notes that a campaign's servers leave for each other. They are no part of the campaign."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from manyarms.storage import errors


class Board(Protocol):
    """A note appears whole or not at all, may be lost in a crash, and holds up no transaction.

    Use it outside transactions.
    """

    def post(self, name: str, data: bytes | memoryview) -> None: ...

    def read(self, name: str) -> bytes | None: ...

    def clear(self, prefix: str = "") -> None:
        """Remove the notes whose names start so."""

    def names(self) -> list[str]: ...


class Folder:
    """Files beside a campaign's, and no more public than it is."""

    def __init__(self, campaign: Path) -> None:
        self._campaign = campaign.resolve()
        self._folder = Path(f"{self._campaign}-served")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise errors.unusable(self._folder, error.strerror) from error

    def post(self, name: str, data: bytes | memoryview) -> None:
        draft = self._folder / f"{name}.{secrets.token_hex(4)}"
        with self._explained():
            mode = self._campaign.stat().st_mode & 0o666
            self._folder.mkdir(mode | (mode & 0o444) >> 2, exist_ok=True)
            try:
                with open(draft, "wb", opener=lambda it, how: os.open(it, how, mode)) as file:
                    file.write(data)
                draft.replace(self._folder / name)
            finally:
                draft.unlink(missing_ok=True)

    def read(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return (self._folder / name).read_bytes()
        return None

    def names(self) -> list[str]:
        with self._explained(), suppress(FileNotFoundError):
            return [path.name for path in self._folder.iterdir()]
        return []

    def clear(self, prefix: str = "") -> None:
        with self._explained():
            for name in self.names():
                if name.startswith(prefix):
                    (self._folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # unless it is empty
            self._folder.rmdir()
