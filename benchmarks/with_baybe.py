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
import polars as pl
from baybe import Campaign
from baybe.objectives import ParetoObjective
from baybe.parameters import CategoricalParameter, NumericalDiscreteParameter
from baybe.searchspace import SearchSpace
from baybe.targets import NumericalTarget

from benchmarks import catalogues, goals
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


class Pareto:
    """Its default for several targets, all of which it learns."""

    def __init__(self, frame, signs):
        self.frame = pd.DataFrame(frame.to_dict(as_series=False))
        factors = self.frame.drop(columns=[*signs])
        parameters = [
            NumericalDiscreteParameter(name, sorted(set(column)))
            if frame[name].dtype.is_numeric()
            else CategoricalParameter(name, sorted(set(column)), encoding="OHE")
            for name, column in factors.items()
        ]
        targets = [NumericalTarget(name, minimize=sign < 0) for name, sign in signs.items()]
        space = SearchSpace.from_dataframe(factors, parameters)
        self.campaign = Campaign(
            space, ParetoObjective(targets), allow_recommending_already_measured=False
        )

    def observe(self, rows):
        self.campaign.add_measurements(self.frame.iloc[rows])

    def choose(self, n):
        return self.frame.reset_index().merge(self.campaign.recommend(n))["index"].tolist()


def _two_goals(data, seeds):
    for work, (name, signs, known, *_) in goals.TASKS.items():
        frame = pl.read_csv(data / f"{name}.csv")
        for policy in (goals.Ours(frame, signs, known, 0), Pareto(frame, signs)):
            goals.run(frame, signs, policy, 0)  # loads the code
        for seed in seeds:
            ours = goals.run(frame, signs, goals.Ours(frame, signs, known, seed), seed)
            theirs = goals.run(frame, signs, Pareto(frame, signs), seed)
            _report(work, seed, "missed", ours, theirs)


def _report(work, seed, score, ours, theirs):
    print(
        f"{work}, seed {seed}: manyarms {ours[0]:.3g} {score}, {duration(ours[1])} a batch; "
        f"BayBE {theirs[0]:.3g} {score}, {duration(theirs[1])}; {theirs[1] / ours[1]:,.0f}×",
        flush=True,
    )


def _run(table, policy, seed):
    """Hits, and processor seconds a batch."""
    start = time.process_time()
    tested = catalogues.screen(table, policy, seed)
    return catalogues.hits(table, tested), (time.process_time() - start) / (table.plan[1] - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--tables", nargs="*", default=catalogues.REAL[2:])
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    _two_goals(given.data, range(1000, 1000 + given.seeds))
    for name in given.tables:
        table = catalogues.real(given.data, name)
        horizon = table.plan[0] * table.plan[1]
        _run(table, catalogues.Ours(table, 0, once=True), 0)  # compiles
        for seed in range(1000, 1000 + given.seeds):
            ours = _run(table, catalogues.Ours(table, seed, once=True, horizon=horizon), seed)
            theirs = _run(table, BayBE(table), seed)
            _report(name, seed, "hits", ours, theirs)


if __name__ == "__main__":
    main()
