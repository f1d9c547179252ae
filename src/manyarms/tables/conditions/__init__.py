"""The language of conditions: a part of SQL that sees only one row's own values."""

from manyarms.tables.conditions.evaluation import columns_read, numbers_of, rows_where
from manyarms.tables.conditions.parsing import Node, conjuncts, parse

__all__ = ["Node", "columns_read", "conjuncts", "numbers_of", "parse", "rows_where"]
