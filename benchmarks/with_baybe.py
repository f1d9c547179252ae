"""Screening by BayBE's default recommender beside the default model, on the small real tables.

It is slow and needs PyTorch, so it runs on request, in an environment of its own:

    python -m venv .venv-baybe && .venv-baybe/bin/pip install baybe .
    OMP_NUM_THREADS=1 .venv-baybe/bin/python -m benchmarks.with_baybe DATA
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from baybe import Campaign
from baybe.parameters import CategoricalParameter
from baybe.searchspace import SearchSpace
from baybe.targets import NumericalTarget

from benchmarks import catalogues
from benchmarks.harness import duration


class BayBE:
    """One-hot categories, and no repeats."""

    def __init__(self, table):
        self.frame = pd.DataFrame(table.codes.astype(str), columns=table.factors.columns)
        parameters = [
            CategoricalParameter(name, sorted(set(column)), encoding="OHE")
            for name, column in self.frame.items()
        ]
        self.rows = {tuple(row): place for place, row in enumerate(self.frame.to_numpy())}
        self.campaign = Campaign(
            SearchSpace.from_dataframe(self.frame, parameters),
            NumericalTarget("reward").to_objective(),
            allow_recommending_already_measured=False,
        )

    def observe(self, rows, rewards):
        self.campaign.add_measurements(self.frame.iloc[rows].assign(reward=rewards))

    def choose(self, n):
        batch = self.campaign.recommend(n)[self.frame.columns].to_numpy()
        return np.array([self.rows[tuple(row)] for row in batch])


def _run(table, policy, seed):
    """Hits, and processor seconds a batch."""
    start = time.process_time()
    tested = catalogues.screen(table, policy, seed)
    return catalogues.hits(table, tested), (time.process_time() - start) / (table.plan[1] - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--tables", nargs="+", default=catalogues.REAL[2:])
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    for name in given.tables:
        table = catalogues.real(given.data, name)
        horizon = table.plan[0] * table.plan[1]
        _run(table, catalogues.Ours(table, 0, once=True), 0)  # compiles
        for seed in range(1000, 1000 + given.seeds):
            ours = _run(table, catalogues.Ours(table, seed, once=True, horizon=horizon), seed)
            theirs = _run(table, BayBE(table), seed)
            print(
                f"{name}, seed {seed}: manyarms {ours[0]} hits, {duration(ours[1])} a batch; "
                f"BayBE {theirs[0]} hits, {duration(theirs[1])}; {theirs[1] / ours[1]:,.0f}×",
                flush=True,
            )


if __name__ == "__main__":
    main()
