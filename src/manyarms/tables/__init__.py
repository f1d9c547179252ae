"""Files and frames to typed columns."""

from manyarms.tables.features import Features, read_features, read_like
from manyarms.tables.numbers import read_chances, read_numbers
from manyarms.tables.rewards import Rewards, read_rewards, read_rewards_together
from manyarms.tables.scales import Scale, scale_of
from manyarms.tables.sources import read_table
from manyarms.tables.table import Table
from manyarms.tables.writing import csv_text, write_csv

__all__ = [
    "Features",
    "Rewards",
    "Scale",
    "Table",
    "csv_text",
    "read_chances",
    "read_features",
    "read_like",
    "read_numbers",
    "read_rewards",
    "read_rewards_together",
    "read_table",
    "scale_of",
    "write_csv",
]
