"""Generated experiments on ranges, categories and mixtures. Each seed gives another one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

import manyarms as ma


@dataclass
class Experiment:
    """`surface` takes a column for each factor, with categories as codes, and gives true means."""

    factors: dict
    surface: Callable
    parts: tuple = ()
    """The ranges that add up to 100."""
    noise: float = 0.01
    """A share of `spread`."""

    @cached_property
    def grid(self):
        return ma.Grid(self.factors, " + ".join(self.parts) + " = 100" if self.parts else None)

    @cached_property
    def categories(self):
        return {name: levels for name, levels in self.factors.items() if isinstance(levels, list)}

    def columns(self, actions):
        columns = {name: np.array([action[name] for action in actions]) for name in self.factors}
        for name, levels in self.categories.items():
            columns[name] = np.array([*map(levels.index, columns[name])])
        return columns

    def means(self, actions):
        return self.surface(**self.columns(actions))

    def measured(self, actions, rng):
        return self.means(actions) + rng.normal(0, self.noise * self.spread, len(actions))

    @cached_property
    def sample(self):
        """Columns of 20,000 actions at random."""
        rng, columns = np.random.default_rng(0), {}
        for name, given in self.factors.items():
            if name in self.categories:
                columns[name] = rng.integers(len(given), size=20_000)
            else:
                columns[name] = rng.uniform(given.low, given.high, 20_000)
        shares = rng.dirichlet(np.ones(len(self.parts)), 20_000).T if self.parts else ()
        return columns | {name: 100 * share for name, share in zip(self.parts, shares, strict=True)}

    @cached_property
    def best(self):
        """The highest mean, unrounded: of local searches from the best of `sample`."""
        values = self.surface(**self.sample)
        names = [name for name in self.factors if name not in self.categories]
        low, high = np.array([(self.factors[n].low, self.factors[n].high) for n in names]).T
        total = {"type": "eq", "fun": lambda x: x @ np.isin(names, self.parts) - 1}
        best, starts = values.max(), [*np.argsort(-values)[:5]]
        for codes in product(*map(range, map(len, self.categories.values()))):
            same = [
                self.sample[name] == code for name, code in zip(self.categories, codes, strict=True)
            ]
            starts.append(np.where(np.all(same, axis=0), values, -np.inf).argmax())
        for row in starts:
            fixed = {name: self.sample[name][row : row + 1] for name in self.categories}

            def loss(x, fixed=fixed):
                point = zip(names, (low + x * (high - low))[:, None], strict=True)
                return -self.surface(**fixed, **dict(point))[0] / values.std()

            start = (np.array([self.sample[name][row] for name in names]) - low) / (high - low)
            limits = {"bounds": [(0, 1)] * len(names), "constraints": [total] * bool(self.parts)}
            if (found := minimize(loss, start, method="SLSQP", **limits)).success:
                best = max(best, -found.fun * values.std())
        return best

    @cached_property
    def spread(self):
        """The best mean less that of a random action."""
        return self.best - self.surface(**self.sample).mean()


def _named(name, count):
    return [f"{name} {letter}" for letter in "ABCDEFGH"[:count]]


def kinetics(rng):
    """A product that forms and decays at rates set by catalyst, base, heat and loading."""
    forming, decaying = rng.normal(0, 0.9, (2, 6, 1)) + rng.normal(0, 0.5, (2, 1, 4))
    forming = forming + rng.normal(0, 0.3, (6, 4))
    heats, quench = rng.uniform([1, 2], [2.5, 4]), rng.uniform(0.1, 0.4)

    def surface(catalyst, base, temp, hours, loading):
        warmth = (temp - 70) / 50
        first = np.exp(forming[catalyst, base] + heats[0] * warmth) * loading / 20
        second = np.exp(decaying[catalyst, base] + heats[1] * warmth) / 15
        made = first * (np.exp(-first * hours) - np.exp(-second * hours)) / (second - first + 1e-12)
        return 100 * made * (1 - quench * (loading / 10) ** 2)

    ranges = {"temp": ma.Range(20, 120), "hours": ma.Range(1, 24), "loading": ma.Range(0.5, 10)}
    return Experiment({"catalyst": _named("Pd", 6), "base": _named("base", 4), **ranges}, surface)


def shifting_peak(rng):
    """A tilted peak on four ranges, whose height and place depend on two categories."""
    heights = rng.uniform(0.4, 1, (5, 1)) * rng.uniform(0.6, 1, (1, 3))
    centres = rng.uniform(0.15, 0.85, 4) + rng.normal(0, 0.1, (5, 1, 4))
    centres = centres + rng.normal(0, 0.05, (1, 3, 4))
    axes = np.linalg.qr(rng.normal(size=(4, 4)))[0] / rng.uniform(0.3, 0.9, 4)

    def surface(ligand, solvent, **ranges):
        away = (np.column_stack([*ranges.values()]) - centres[ligand, solvent]) @ axes
        return 100 * heights[ligand, solvent] * np.exp(-np.square(away).sum(axis=1))

    factors = {"ligand": _named("ligand", 5), "solvent": _named("solvent", 3)}
    return Experiment(factors | dict.fromkeys(["w", "x", "y", "z"], ma.Range(0, 1)), surface)


def blend(rng):
    """Scheffé's special cubic in five parts."""
    pure, pairs = rng.normal(0, 1, 5), np.triu(rng.normal(2, 4, (5, 5)), 1)
    triples = [(rng.choice(5, 3, replace=False), rng.normal(0, 20)) for _ in range(3)]

    def surface(**parts):
        x = np.column_stack([*parts.values()]) / 100
        cubic = sum(weight * x[:, which].prod(axis=1) for which, weight in triples)
        return x @ pure + np.vecdot(x @ pairs, x) + cubic

    return Experiment(dict.fromkeys("abcde", ma.Range(0, 100)), surface, tuple("abcde"))


def formulation(rng):
    """Six parts and a grade set three properties, each of which should be near its ideal."""
    loads, ideal = rng.normal(0, 1, (6, 3)), softmax(rng.normal(0, 1, 6))
    shifts, tops = rng.normal(0, 0.1, (3, 3)), rng.uniform(0.75, 1, 3)
    bonus = rng.normal(0, 0.15, 6)

    def surface(grade, **parts):
        x = np.column_stack([*parts.values()]) / 100
        away = (np.sqrt(x + 0.05) - np.sqrt(ideal + 0.05)) @ loads + shifts[grade]
        return 100 * tops[grade] * (1 + x @ bonus) / (1 + 3 * np.square(away).sum(axis=1))

    factors = {"grade": _named("grade", 3), **dict.fromkeys("abcdef", ma.Range(0, 100))}
    return Experiment(factors, surface, tuple("abcdef"))
