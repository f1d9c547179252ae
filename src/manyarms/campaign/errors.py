"""What a campaign raises, beyond bad arguments and the store's errors."""

from manyarms.errors import InputError


class ConflictError(InputError):
    """A result or a request key that contradicts one on file."""
