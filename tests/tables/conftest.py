import csv

import pytest


@pytest.fixture
def as_csv(tmp_path):
    """Save rows as a CSV file, and give its path."""

    def save(rows, name="t.csv", separator=","):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        return tmp_path / name

    return save
