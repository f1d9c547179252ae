"""The mark on a condition that was stored in a campaign file of format 1."""


class Format1Condition(str):
    """SQL text that keeps the meaning it had in release 0.1, which was that of Polars' SQL."""

    __slots__ = ()
