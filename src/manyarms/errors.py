"""What bad input raises. Each message names the argument, the row and the remedy."""


class ManyarmsError(Exception):
    """A fault in what the caller gave. Nothing was changed."""


class InputError(ManyarmsError, ValueError):
    """A value that cannot be used."""


class UnknownError(ManyarmsError, LookupError):
    """An action, column or decision that does not exist."""


class ExhaustedError(InputError):
    """Fewer actions are eligible than were asked for."""

    left: int | None = None
    """How many are, if that is known."""

    @classmethod
    def of(cls, wanted: int, left: int) -> "ExhaustedError":
        asked = "1 action was" if wanted == 1 else f"{wanted:,} actions were"
        error = cls(f"{asked} asked for, but {left:,} {'is' if left == 1 else 'are'} eligible")
        error.left = left
        return error


class LimitError(InputError):
    """Input past one of the stated limits."""


class UnsupportedError(InputError):
    """A model, space and option that do not go together."""
