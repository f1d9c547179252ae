"""The default model on molecules, reagents, proteins and described levels."""

import time
from collections import Counter

import numpy as np
import polars as pl
from scipy.stats import spearmanr

import manyarms as ma
from benchmarks import adaptive_grid, catalogues
from benchmarks.catalogues import geometric_mean, summary
from benchmarks.harness import Line, speed

TITLE = "Molecules, proteins and described levels"
METHOD = """
No options are given but `once`, and `minimize` for docking; the first batch is random. **Docking**
follows MolPAL: 6 batches of 1% of the table, scored by the share of the top 100 scores found (500
in the larger table), with ties alike. The rival's figures are LightGBM's on count fingerprints and
13 descriptors, by the same protocol; this suite does not rerun it. **Quinazolines** come from three
`.smi` files, in plates of 100. Their reward, a similarity, suits fingerprints. **Proteins** and
**reactions** are screened as above, with `horizon`, beside the same model on plain categories. For
*untried levels*, 60 random results use half the ligands or aryl halides; the model then ranks the
other half's rows, and has 3 batches of 10 to find their top 40. Seeds count up from 1,000. The
constants were chosen on these same tables, with seeds from 0. The docking figures had a part in
that choice, so their seeds are not wholly held out. Times are processor times.
"""
_DOCKING = {"enamine10k": (100, 40, 74.7, 83), "enamine50k": (500, 8, 83.4, 84)}
"""How many scores are top, the seeds, the rival's percentage and the target."""


def docking(space, scores, top, seed):
    size, bandit = len(scores) // 100, ma.Bandit(space, once=True, minimize=True, seed=seed)
    tested = np.random.default_rng(seed).choice(len(scores), size, replace=False)
    for _ in range(5):
        bandit.observe_many(tested[-size:], scores[tested[-size:]])
        tested = np.append(tested, bandit.choose_many(size))
    return 100 * (Counter(np.sort(scores)[:top]) & Counter(scores[tested])).total() / top


def quinazolines(data, seed):
    """The top 100 found in 500 and in 1,000 evaluations, and the seconds taken for them all."""
    made, products, start = adaptive_grid.library(data), [], time.process_time()
    grid = ma.Grid({role: data / "quinazoline" / f"{role}.smi" for role in made.reagents})
    bandit, taken = ma.Bandit(grid, once=True, seed=seed), 0.0
    for turn in range(10):
        plate = bandit.choose_many(100)
        taken += time.process_time() - start
        products += [made.product({role: f"Z{it[role]}" for role in it}) for it in plate]
        start = time.process_time()
        if turn < 9:
            bandit.observe_many(plate, [reward for _, reward in products[-100:]])
    return *(len(made.top & {text for text, _ in products[:n]}) for n in (500, 1000)), taken


def _screened(table, space, seed):
    size, batches, _ = table.plan
    policy = catalogues.Ours(table, seed)
    policy.bandit = ma.Bandit(space, once=True, horizon=size * batches, seed=seed)
    return catalogues.screen(table, policy, seed)


def _hits(table, space, seeds):
    return np.array([catalogues.hits(table, _screened(table, space, seed)) for seed in seeds])


def _plain(factors):
    text = [name for name, kind in factors.schema.items() if kind == pl.String]
    return ma.Catalogue(factors, kinds=dict.fromkeys(text, "category"))


def _proteins(data, seeds):
    pairs = []
    for name in ("gb1", "phoq"):
        table = catalogues.real(data, name)
        tested = [_screened(table, table.catalogue, seed) for seed in seeds]
        ours = np.array([catalogues.hits(table, rows) for rows in tested])
        pairs.append((ours, plain := _hits(table, _plain(table.factors), seeds)))
        yield _beside(f"{name}: hits", ours, plain, 1)
        if name == "gb1":
            best = [table.rewards[rows].max() / table.rewards.max() for rows in tested]
            text, ratio = summary(best, 3), np.mean(best)
            yield Line("gb1: best fitness found", text, "the table's best", "1", ratio, 0.964)
    ratio, text = geometric_mean(pairs)
    yield Line("proteins: geometric mean", text, "plain categories", "1", ratio, 1.1)


def _beside(work, ours, plain, digits, target=None):
    return catalogues.beside(work, ours, "plain categories", plain, target, digits)


def _untried(space, rewards, levels, seed):
    """The rank correlation on the rows of untried levels, and the hits among them."""
    rng, names = np.random.default_rng(seed), np.unique(levels)
    new = ~np.isin(levels, rng.choice(names, len(names) // 2, replace=False))
    bandit, tested = ma.Bandit(space, once=True, horizon=90, seed=seed), []
    rows = rng.choice(np.flatnonzero(~new), 60, replace=False)
    for turn in range(3):
        bandit.observe_many(rows, rewards[rows])
        if not turn:
            ranked = spearmanr(bandit.predict(np.flatnonzero(new))["mean"], rewards[new])[0]
        tested += (rows := bandit.choose_many(10, among=new))
    return ranked, (rewards[tested] >= np.sort(rewards[new])[-40]).sum()


def _reactions(data):
    """Each table, the factor that is held back, and its described forms."""
    costs, smiles = (
        pl.read_csv(data / "arylation_yield_cost.csv"),
        catalogues.real(data, "direct_arylation"),
    )
    table = catalogues.Table(costs[:, :5], costs["yield"].to_numpy())
    levels = {"ligand": data / "arylation_ligand_dft.csv"}
    yield (
        "arylation, ligand descriptors",
        table,
        "ligand",
        ma.Catalogue(table.factors, levels=levels),
    )
    yield "arylation, SMILES", smiles, "Ligand_SMILES", smiles.catalogue
    raw = pl.read_csv(data / "buchwald_hartwig_raw.csv", infer_schema_length=None)
    raw = raw.drop_nulls(["aryl_halide", "additive"])
    factors = raw.select(f"{name}_smiles" for name in ("base", "ligand", "aryl_halide", "additive"))
    table = catalogues.Table(factors, raw["yield"].to_numpy())
    yield "buchwald_hartwig, SMILES", table, "aryl_halide_smiles", table.catalogue


def measure(data, share=1.0):
    def seeds(count):
        return range(1000, 1000 + max(2, int(share * count)))

    if not data:
        return
    for name, (top, count, rival, target) in _DOCKING.items():
        frame = pl.read_csv(data / f"{name}.csv")
        space, scores = ma.Catalogue(frame[:, :1]), frame[:, 1].to_numpy()
        found = [docking(space, scores, top, seed) for seed in seeds(count)]
        ratio = np.mean(found) / rival
        yield Line(
            f"{name}: % found",
            summary(found, 1),
            "LightGBM",
            f"{rival}",
            ratio,
            round(target / rival, 3),
        )
    early, found, taken = zip(*(quinazolines(data, seed) for seed in seeds(12)), strict=True)
    for evaluations, counts, target in ((500, early, None), (1000, found, 0.95)):
        text, work = (
            f"{summary(counts, 1)}, least {min(counts)}",
            f"quinazoline: in {evaluations:,}",
        )
        yield Line(work, text, "the top", "100", np.mean(counts) / 100, target)
    yield speed(
        "quinazoline: reading, and 1,000 choices", np.median(taken), "the time allowed", 2, 1
    )
    yield from _proteins(data, seeds(200))
    for name, table, factor, space in _reactions(data):
        spaces, levels = (space, _plain(table.factors)), table.factors[factor].to_numpy()
        yield _beside(f"{name}: hits", *(_hits(table, it, seeds(100)) for it in spaces), 1)
        runs = np.array(
            [[_untried(it, table.rewards, levels, s) for s in seeds(100)] for it in spaces]
        )
        yield _beside(f"{name}, untried levels: rank correlation", *runs[:, :, 0], 2, 1)
        yield _beside(f"{name}, untried levels: hits", *runs[:, :, 1], 1)
