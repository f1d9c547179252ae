"""Columns that can teach nothing about untested rows, such as a compound's name."""

from manyarms.protocols import Schema
from manyarms.tables.table import listing

# With this many levels for each row, hardly any row shares one with another.
_LEVELS_PER_ROW = 0.95
RANDOM = (
    "No column relates one row to another, so this plate is random, and nothing is predicted. "
    "Add columns that describe the rows."
)


def is_blind(schema: Schema) -> bool:
    """Whether the results of some rows say nothing about any other."""
    if schema.size is None or schema.dim or schema.sparse or schema.descriptions:
        return False
    return not any(1 < levels < _LEVELS_PER_ROW * schema.size for levels in schema.levels)


def describe_useless(schema: Schema, id_name: str | None = None) -> list[str]:
    """A note on the categories in which nearly every row has its own level, if there are any."""
    names = [
        name
        for at, (name, levels) in enumerate(zip(schema.category_names, schema.levels, strict=True))
        if levels >= _LEVELS_PER_ROW * (schema.size or 0) and at not in schema.descriptions
    ]
    names += [id_name] if id_name and is_blind(schema) else []
    names = [*dict.fromkeys(names)]
    note = f"{listing(names)} can teach nothing about untested rows: nearly all rows differ in it."
    return [note] if names else []
