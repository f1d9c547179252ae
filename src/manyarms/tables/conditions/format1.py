"""A grid's condition from a campaign file of format 1, whose language was Polars' SQL."""

import re

import polars as pl

from manyarms.errors import InputError

# Polars opens a query's files while it parses. Every query has one of these words.
_QUERY = re.compile(
    r"\b(select|union|except|intersect|minus|update|insert|delete|merge|with(?!\s+time\s+zone))\b"
    r"|(\(|\*/|--[^\n]*\n)\s*from\b",
    re.IGNORECASE,
)


def format1_expression(text: str) -> pl.Expr:
    """The condition as it was meant then. It can hold no query, so it reads no file."""
    # A semicolon is harmless inside quotes, and anywhere else it stops the parser.
    disarmed = _QUERY.sub(lambda found: found[0][:-1] + ";", text)
    try:
        pl.sql_expr(disarmed)
    except pl.exceptions.PolarsError:
        raise InputError(f"{text!r:.200} is not a condition on a row's own values") from None
    return pl.sql_expr(text)
