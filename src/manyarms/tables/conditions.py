"""A SQL condition on a table's columns."""

import polars as pl

from manyarms.errors import InputError, UnknownError
from manyarms.tables.table import Table, listing

_EXAMPLE = "Write a SQL condition such as \"temp <= 80 AND ligand <> 'XPhos'\""


def rows_where(condition: str, frame: pl.DataFrame) -> pl.Series:
    """Whether each row meets the condition. Columns may be named in any letter case."""
    try:
        expression = pl.sql_expr(condition)
        names = {name: Table(frame).find(name) for name in expression.meta.root_names()}
        for name in (name for name, found in names.items() if found is None):
            raise UnknownError(
                f"the condition names {name!r}, which is not one of the columns "
                f"{listing(frame.columns, 30)}. Text goes in 'single quotes'."
            )
        columns = frame.with_columns(
            **{name: pl.col(found or name) for name, found in names.items()}
        )
        # An empty category is a category, so `additive <> 'X'` must keep the rows with none.
        if "null" not in condition.lower():
            columns = columns.with_columns(pl.col(pl.String).fill_null(""))
        verdicts = columns.with_columns(expression.alias(frame.columns[0])).to_series()
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"cannot use {condition!r}: {reason}. {_EXAMPLE}.") from None
    if verdicts.dtype != pl.Boolean:
        raise InputError(f"{condition!r} is not true or false for each row. {_EXAMPLE}.")
    return verdicts.fill_null(False)
