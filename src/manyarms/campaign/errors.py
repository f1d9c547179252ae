"""What a campaign raises, beyond bad arguments."""

from manyarms.errors import InputError, ManyarmsError


class ConflictError(InputError):
    """A result or a request key that contradicts one on file."""


class FormatError(InputError):
    """A file that is foreign, damaged or from a newer release. It was left untouched."""


class StorageError(ManyarmsError, OSError):
    """A file that is full, read-only or kept locked. The call left no trace, and may be retried."""
