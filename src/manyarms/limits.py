"""The stated limits. Input past one is refused before any work is done."""

from manyarms.errors import LimitError

ROWS = 100_000_000
COLUMNS = 20_000
CELLS = 2_000_000_000
LIBRARY_ROWS = 2_000_000_000
SPARSE_COLUMNS = 1 << 20
FACTORS = 100
LEVELS = 1_000_000
MOLECULES = 5_000_000
SMILES_LENGTH = 2_000
PARAMETERS = 10_000
TASKS = 100
GOALS = 12
BATCH = 1_000_000
PROPENSITY_DRAWS = 100_000
DRAWN_VALUES = 200_000_000
ROUNDS = 1_000_000_000
RUNS = 10_000_000
# Products of two such numbers, summed over any row, stay finite in float64.
MAGNITUDE = 1e100


def check_limit(what: str, size: float, limit: float, remedy: str = "") -> None:
    """Refuse `size` of `what` if it is past `limit`."""
    if size > limit:
        raise LimitError(f"{what}: {size:,} is past the limit of {limit:,}. {remedy}".strip())
