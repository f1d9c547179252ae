"""Recorded runs on the real tables, against which advice is fitted and checked."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

import manyarms as ma

# The weights of the chance of gain are fitted to the first five alone.
FITTED = ("gb1", "fluorescent", "buchwald_hartwig", "enamine10k", "suzuki conversion")
HELD_OUT = ("phoq", "direct_arylation", "enamine50k", "suzuki selectivity", "arylation cost")
STARTS = ("random", "poor", "good")
POLICIES = ("default", "greedy", "exploring")
PLATES, LOOKS = 12, 9
_OUTCOMES = {
    "suzuki conversion": ("suzuki_two_outcomes", 4, "conversion"),
    "suzuki selectivity": ("suzuki_two_outcomes", 4, "selectivity"),
    "arylation cost": ("arylation_yield_cost", 5, "cost"),
}
_FRAGMENTS = [*"CcNnOoSsF(=#@123", "Cl", "Br", "C(=O)N", "C(=O)O", "c1ccccc1", "[nH]"]


@dataclass(frozen=True)
class Case:
    """A table, the direction in which it is searched, and whether its features can teach."""

    table: str
    space: ma.Catalogue
    rewards: np.ndarray
    minimize: bool
    informative: bool
    usual: bool
    """Whether it is the search for which the table was measured."""

    @property
    def name(self):
        features = "" if self.informative else ", no useful features"
        return f"{self.table}, {'least' if self.minimize else 'most'}{features}"

    @property
    def merits(self):
        """The rewards, signed so that higher is better."""
        return -self.rewards if self.minimize else self.rewards

    @property
    def sizes(self):
        """The sizes of plate that suit it."""
        return [size for size in (8, 24, 96) if PLATES * size <= 0.85 * len(self.rewards)]

    def bandit(self, seed, **options):
        return ma.Bandit(self.space, seed=seed, minimize=self.minimize, **options)


def cases(data, tables):
    """Each table in both directions, and in its usual one with the rewards shuffled."""
    for table in tables:
        file, width, outcome = _OUTCOMES.get(table, (table, -1, None))
        frame = pl.read_csv(data / f"{file}.csv")
        factors, rewards = frame[:, :width], frame[outcome or frame.columns[-1]].to_numpy()
        if docking := "smiles" in factors.columns:
            count = pl.col("smiles").str.count_matches
            counts = (count(part, literal=True).alias(f"n {part}") for part in _FRAGMENTS)
            factors = factors.select(counts)
        space = ma.Catalogue(factors, features=factors.columns)
        lower = docking or outcome == "cost"
        yield Case(table, space, rewards, lower, True, True)
        yield Case(table, space, rewards, not lower, True, False)
        shuffled = np.random.default_rng(0).permutation(rewards)
        yield Case(table, space, shuffled, lower, False, False)


def first_plate(case, size, start, rng):
    """At random from the whole table, from its worse half, or from its best quarter."""
    order = np.argsort(case.merits, kind="stable")
    pools = {"random": order, "poor": order[: len(order) // 2], "good": order[-len(order) // 4 :]}
    return rng.choice(pools[start], size, replace=False)


def screen(case, size, start, policy, seed, look):
    """The merits of the rows tested, each once, and what `look(bandit, size)` gave at each look.

    The exploring policy fills half of each plate at random.
    """
    rng, bandit = np.random.default_rng([seed, size]), case.bandit(seed, once=True)
    tested, seen = first_plate(case, size, start, rng), []
    for _ in range(PLATES - 1):
        bandit.observe_many(tested[-size:], case.rewards[tested[-size:]])
        if len(seen) < LOOKS:
            seen.append(look(bandit, size))
        if policy == "greedy":
            plate = bandit.best(size, exclude=tested)["action"].to_numpy()
        else:
            plate = bandit.choose_many(size if policy == "default" else size // 2)
        tested = np.append(tested, plate)
        if spare := -len(tested) % size:
            untested = np.delete(np.arange(len(case.rewards)), tested)
            tested = np.append(tested, rng.choice(untested, spare, replace=False))
    return case.merits[tested], seen


def designs(case):
    """Each size of plate, start and policy."""
    return [*product(case.sizes, STARTS, POLICIES)]


def gained(merits, results, batch, tolerance):
    """Whether the `batch` tests after the first `results` beat those by more than `tolerance`."""
    return bool(merits[results : results + batch].max() - merits[:results].max() > tolerance)
