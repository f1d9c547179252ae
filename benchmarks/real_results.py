"""Screening when plates differ, results have a limit, or a related task has been run."""

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks import catalogues
from benchmarks.catalogues import beside

TITLE = "Plates, limits and related tasks"
METHOD = """
Tables are screened as above, in 10 plates of 10, over 300 seeds from 1,000. A **shift** with sd 10
is added to each plate's yields. For **limits**, yields under 5 are given as `<5`. A **related
task** is all the results of one aryl halide in buchwald_hartwig, given before another's rows are
screened; a hit is in the top tenth of those, and 200 seeds pick the two. The constants were chosen
on the same tables, with seeds from 0.
"""


def screened(table, seed, shift=0.0, named=False, limit=-np.inf):
    rng = np.random.default_rng(seed)
    bandit = ma.Bandit(table.catalogue, once=True, horizon=100, seed=seed)
    tested = rng.choice(len(table.rewards), 10, replace=False)
    for plate, offset in enumerate(rng.normal(0, shift, 9)):
        yields = [f"<{limit}" if y < limit else y for y in table.rewards[tested[-10:]] + offset]
        bandit.observe_many(tested[-10:], yields, plates=plate if named else None)
        tested = np.append(tested, bandit.choose_many(10))
    return catalogues.hits(table, tested)


def transfer(frame, seed):
    """Hits in two plates: alone, with related results, and with those shuffled."""
    rng, factors = np.random.default_rng(seed), ["base", "ligand", "additive"]
    halides = rng.choice(frame["aryl_halide"].unique().sort(), 2, replace=False)
    now, before = (frame.filter(aryl_halide=halide) for halide in halides)
    before = before.join(now.select(factors).with_row_index(), factors, maintain_order="left")
    space, yields = ma.Catalogue(now.select(factors)), now["yield"].to_numpy()
    for related in (None, before["yield"], rng.permutation(before["yield"].to_numpy())):
        bandit = ma.Bandit(space, once=True, seed=seed)
        if related is not None:
            bandit.observe_many(before["index"], related, tasks=halides[1])
        first = bandit.choose_many(10)
        bandit.observe_many(first, yields[first])
        yield (yields[first + bandit.choose_many(10)] >= np.quantile(yields, 0.9)).sum()


def measure(data, seeds=range(1000, 1300)):
    if not data:
        return
    for name in ("buchwald_hartwig", "direct_arylation"):
        table = catalogues.real(data, name)
        clean = [screened(table, seed) for seed in seeds]
        for case, options, target in (
            ("shifted plates, named", {"shift": 10, "named": True}, 0.9),
            ("shifted plates, not named", {"shift": 10}, None),
            ("no shift, plates named", {"named": True}, None),
            ("a limit of detection", {"limit": 5}, None),
        ):
            hits = [screened(table, seed, **options) for seed in seeds]
            yield beside(f"{name}, {case}: hits", hits, "plain results", clean, target)
    frame = pl.read_csv(data / "buchwald_hartwig.csv").fill_null("none")
    alone, related, shuffled = zip(*(transfer(frame, seed) for seed in seeds[:200]), strict=True)
    yield beside("another aryl halide: hits", related, "without it", alone, 1.5)
    yield beside("the same, shuffled", shuffled, "without it", alone)
