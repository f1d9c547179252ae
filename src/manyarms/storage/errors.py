"""What a store raises."""

from manyarms.errors import InputError, ManyarmsError


class FormatError(InputError):
    """A file that is foreign, damaged or from a newer release. It was left untouched."""


class StorageError(ManyarmsError, OSError):
    """A file that is full, read-only or kept locked. The call left no trace, and may be retried."""


def damaged(path: object, cause: object) -> FormatError:
    return FormatError(f"{path} is damaged ({cause}). Restore it from a copy")
