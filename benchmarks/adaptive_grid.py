"""The default model on grids too large to list, and its intervals on the rows that it chose."""

import time
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks import adaptive_columns
from benchmarks.catalogues import summary
from benchmarks.harness import Line, duration, speed

TITLE = "The default model: large grids, and intervals"
METHOD = """
The quinazoline library has 376 × 500 × 500 reagents, which the model knows by name alone. A reward
is the product's Tanimoto similarity to a query, and the score is how many of the true top 100 are
found in 20 plates of 100. Generated grids have main effects and interactions, and get 10 plates.
Tables are screened as above. Rewards are exact, no row is repeated, the first plate is random, and
there is no `horizon`. Coverage is the share of chosen rows whose reward is inside the 90% interval
given just before their plate is measured. Its ratio is its distance from 90%, over 5 points.
Seeds count up from 1,000: 5 on the library, 3 on generated grids and 10 on tables. Times are
processor times.
"""
_REACTION = "N[c:4][c:3]C(O)=O.[#6:1][NH2].[#6:2]C(=O)[OH]>>[C:2]c1n[c:4][c:3]c(=O)n1[C:1]"
_QUERY = "CCc1cccc2c(=O)n(C3CNC3)c([C@@H](C)N)nc12"
GRIDS = {
    "300 × 400 × 500, weak pairs": ((300, 400, 500), 0.3, False),
    "6 factors of 20, strong pairs": ((20,) * 6, 1.0, False),
    "4 factors of 100, multiplicative": ((100,) * 4, 0.4, True),
}
"""The levels, the spread of pairs over that of main effects, and whether effects multiply."""


class Library:
    """The quinazolines. A product is made when it is first asked for."""

    def __init__(self, data):
        from rdkit import Chem
        from rdkit.Chem import rdChemReactions, rdFingerprintGenerator

        folder, self._made = data / "quinazoline", {}
        self.reagents = {}
        for role in ("cores", "amines", "acids"):
            lines = map(str.split, (folder / f"{role}.smi").read_text().splitlines())
            self.reagents[role] = {f"Z{name}": Chem.MolFromSmiles(text) for text, name in lines}
        self.top = {*map(Chem.CanonSmiles, pl.read_csv(folder / "top100.csv")["SMILES"])}
        self._reaction = rdChemReactions.ReactionFromSmarts(_REACTION)
        self._bits = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048).GetFingerprint
        self._query = self._bits(Chem.MolFromSmiles(_QUERY))

    def product(self, action):
        """Its canonical SMILES and its reward."""
        from rdkit import Chem, DataStructs

        names = tuple(action[role] for role in self.reagents)
        if names not in self._made:
            reagents = [known[action[role]] for role, known in self.reagents.items()]
            molecule = self._reaction.RunReactants(reagents)[0][0]
            Chem.SanitizeMol(molecule)
            similarity = DataStructs.TanimotoSimilarity(self._query, self._bits(molecule))
            self._made[names] = Chem.MolToSmiles(molecule), similarity
        return self._made[names]


library = cache(Library)


class Screen(NamedTuple):
    tested: list
    coverage: np.ndarray
    """Of each plate but the first."""
    seconds: float
    """Spent learning and choosing."""


def _screen(space, rewards_of, first, plates, seed, **options):
    bandit = ma.Bandit(space, seed=seed, once=True, **options)
    plate, rewards, tested, coverage, taken = first, rewards_of(first), [*first], [], 0.0
    for _ in range(plates - 1):
        start = time.process_time()
        bandit.observe_many(plate, rewards)
        plate = bandit.choose_many(len(first))
        taken += time.process_time() - start
        low, high = bandit.predict(plate).select("low", "high").to_numpy().T
        rewards = rewards_of(plate)
        coverage.append(np.mean((low <= rewards) & (rewards <= high)))
        tested += plate
    return Screen(tested, np.array(coverage), taken)


def _screen_grid(factors, reward_of, plates, seed, **options):
    def rewards_of(plate):
        return np.array([*map(reward_of, plate)])

    factors, rng = (
        {name: [*levels] for name, levels in factors.items()},
        np.random.default_rng(seed),
    )
    first = pl.DataFrame({name: rng.choice(levels, 100) for name, levels in factors.items()})
    return _screen(ma.Grid(factors), rewards_of, first.to_dicts(), plates, seed, **options)


def quinazoline(seed, data, plates=20, **options):
    """How many of the top 100 were found, and the screen. Options go to `Bandit`."""
    made = library(data)
    run = _screen_grid(made.reagents, lambda one: made.product(one)[1], plates, seed, **options)
    return len(made.top & {made.product(action)[0] for action in run.tested}), run


def generated(seed, kind, plates=10, **options):
    shape, pairs_spread, multiplies = GRIDS[kind]
    rng = np.random.default_rng([seed, 1])
    mains = [rng.normal(0, len(shape) ** -0.5, size) for size in shape]
    pairs = [*combinations(range(len(shape)), 2)]
    tables = [rng.normal(0, pairs_spread / len(pairs) ** 0.5, np.take(shape, p)) for p in pairs]
    factors = {f"f{at}": {f"L{n}": n for n in range(size)} for at, size in enumerate(shape)}

    def reward_of(action):
        codes = [levels[action[name]] for name, levels in factors.items()]
        total = sum(effects[code] for effects, code in zip(mains, codes, strict=True))
        total += sum(t[codes[a], codes[b]] for t, (a, b) in zip(tables, pairs, strict=True))
        return np.exp(total) if multiplies else total

    return _screen_grid(factors, reward_of, plates, seed, **options)


def _described(smiles):
    from rdkit import Chem
    from rdkit.Chem import Descriptors

    names = "MolWt MolLogP TPSA RingCount NumAromaticRings NumRotatableBonds NumHDonors"
    names += " NumHAcceptors FractionCSP3 HeavyAtomCount"
    molecules = [*map(Chem.MolFromSmiles, smiles)]
    return pl.DataFrame({n: [*map(getattr(Descriptors, n), molecules)] for n in names.split()})


def tables(data):
    """Real tables, other than the five whose coverage is reported with screening."""
    for name, numbers, rewards in [*adaptive_columns.tables()][:3]:
        yield name, adaptive_columns.Numbers(pl.DataFrame(numbers), rewards)
    if data:
        suzuki = pl.read_csv(data / "suzuki_two_outcomes.csv")
        for outcome in ("conversion", "selectivity"):
            rewards = suzuki[outcome].to_numpy()
            yield f"suzuki, {outcome}", adaptive_columns.Numbers(suzuki[:, :4], rewards)
        costs = pl.read_csv(data / "arylation_yield_cost.csv")
        yield "arylation, cost", adaptive_columns.Numbers(costs[:, :5], -costs["cost"].to_numpy())
        smiles, scores = pl.read_csv(data / "enamine10k.csv")
        descriptors = _described(smiles)
        yield (
            "enamine10k, 10 descriptors",
            adaptive_columns.Numbers(descriptors, -scores.to_numpy()),
        )


def screen_table(seed, table, **options):
    size, plates, _ = table.plan
    first = np.random.default_rng(seed).choice(len(table.rewards), size, replace=False).tolist()
    return _screen(table.catalogue, table.rewards.__getitem__, first, plates, seed, **options)


def coverage_line(name, runs):
    percent = 100 * np.array([run.coverage for run in runs])
    plates = " ".join(f"{plate:.0f}" for plate in percent.mean(axis=0))
    text = f"{summary(percent.mean(axis=1), 1)}%; by plate {plates}; least {percent.min():.0f}"
    distance = abs(percent.mean() - 90) / 5
    return Line(f"{name}: coverage", text, "the aim", "85 to 95%", distance, 1, True)


def measure(data, seeds=range(1000, 1005), table_seeds=range(1000, 1010)):
    if data:
        quinazoline(0, data, plates=3)  # loads the compiled code
        found, runs = zip(*(quinazoline(seed, data) for seed in seeds), strict=True)
        text = f"{summary(found, 1)}, from {min(found)} to {max(found)}"
        yield Line("quinazoline: found", text, "the top", "100", np.mean(found) / 100, 0.95)
        taken = np.mean([1000 * run.seconds / (100 * len(run.coverage)) for run in runs])
        yield speed("quinazoline: 1,000 choices", taken, "the time allowed", 2, 1)
        yield coverage_line("quinazoline", runs)
    for kind in GRIDS:
        runs = [generated(seed, kind) for seed in seeds[:3]]
        yield coverage_line(kind, runs)
        yield Line(f"{kind}: 900 choices", duration(np.mean([run.seconds for run in runs])))
    for name, table in tables(data):
        yield coverage_line(name, [screen_table(seed, table) for seed in table_seeds])
