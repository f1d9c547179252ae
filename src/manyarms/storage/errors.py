"""What a store raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from manyarms.errors import InputError, ManyarmsError


class FormatError(InputError):
    """A file that is foreign, damaged or from a newer release. It was left untouched."""


class StorageError(ManyarmsError, OSError):
    """A store that is full, read-only, kept locked or out of reach. The call may be retried.

    It left no trace, unless the message says that a connection was lost during its commit.
    """


def damaged(path: object, cause: object) -> FormatError:
    return FormatError(f"{path} is damaged ({cause}). Restore it from a copy")


def unusable(path: object, cause: object) -> StorageError:
    return StorageError(f"cannot use {path}: {cause}. Nothing was recorded")


def undone(path: object) -> StorageError:
    return unusable(path, "an earlier error undid this transaction")


def used_twice(path: object) -> StorageError:
    return unusable(path, "it gives each action only once, and this one has been given")


def exists(path: object) -> InputError:
    return InputError(f"{path} exists already, and is never overwritten. Choose another name")


@contextmanager
def decoding(path: object, *passed: type[Exception]) -> Iterator[None]:
    """Take any unexpected error but those `passed` as damage."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (ManyarmsError, MemoryError, *passed)):
            raise
        raise damaged(path, f"{type(error).__name__}: {error}") from error
