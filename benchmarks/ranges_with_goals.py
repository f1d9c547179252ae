"""A target value and a limit on an outcome, for the generated experiments of `ranges`."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

import manyarms as ma
from benchmarks import surfaces_with_ranges as surfaces


@dataclass
class Aimed:
    """Reach a value of `first`; or, given a `second`, its most while `second` stays low."""

    first: surfaces.Experiment
    second: surfaces.Experiment | None
    share: float
    """Of random actions: those below the target, or those that meet the limit."""

    def outcomes(self, columns):
        """True means. The limited one rises with the sought one, so the limit usually binds."""
        means = {"made": self.first.surface(**columns)}
        if self.second:
            own = self.second.surface(**columns) / self.second.spread
            means["waste"] = own + means["made"] / self.first.spread / 2
        return means

    @cached_property
    def level(self):
        return np.quantile([*self.outcomes(self.first.sample).values()][-1], self.share)

    def merits(self, columns):
        means = self.outcomes(columns)
        if self.second:
            return np.where(means["waste"] <= self.level, means["made"], 0)
        return -np.abs(means["made"] - self.level)

    @cached_property
    def best(self):
        """Under a limit, it is found by random steps from the best of a large sample."""
        if not self.second:
            return 0.0
        rng, first = np.random.default_rng(0), self.first
        leaders = np.argsort(-self.merits(first.sample))[:200].repeat(5)
        columns = {name: column[leaders] for name, column in first.sample.items()}
        for step in np.geomspace(0.1, 0.0005, 300):
            moved = dict(columns)
            for name in (name for name in columns if name not in first.categories):
                low, high = first.factors[name].low, first.factors[name].high
                moved[name] = rng.normal(columns[name], step * (high - low)).clip(low, high)
            better = self.merits(moved) > self.merits(columns)
            columns = {name: np.where(better, moved[name], it) for name, it in columns.items()}
        return self.merits(columns).max()

    def measured(self, actions, rng):
        scales = {"made": self.first.spread, "waste": 1}
        means = self.outcomes(self.first.columns(actions))
        return {name: rng.normal(it, self.first.noise * scales[name]) for name, it in means.items()}

    def regret(self, tested):
        lost = max(self.best - self.merits(self.first.columns(tested)).max(), 0)
        return 100 * lost / (self.best - self.merits(self.first.sample).mean())


def _aimed(family, limited):
    @cache
    def make(seed):
        rng = np.random.default_rng([seed, 3])
        if limited:
            return Aimed(family(rng), family(rng), rng.uniform(0.3, 0.8))
        return Aimed(family(rng), None, rng.uniform(0.8, 0.99))

    make.__name__ = f"{family.__name__}_{'limit' if limited else 'target'}"
    return make


FAMILIES = {
    work: [_aimed(family, limited) for family in (surfaces.kinetics, surfaces.shifting_peak)]
    for work, limited in (("a target value", False), ("a limit on an outcome", True))
}


def ours(family, seed, plan, **options):
    made, rng, tested = family(seed), np.random.default_rng([seed, 2]), []
    aims = {"goals": f"target made {made.level}"}
    if made.second:
        aims = {"goals": "max made", "limits": f"waste <= {made.level}"}
    bandit = ma.Bandit(made.first.grid, seed=seed, **aims, **{"once": True} | options)
    for size in plan:
        tested += (plate := bandit.choose_many(size))
        bandit.observe_many(plate, made.measured(plate, rng))
    return made.regret(tested)


def theirs(family, seed, sampler, plan, optuna_study, suggested):
    made, rng, tested = family(seed), np.random.default_rng([seed, 2]), []
    limit = {"constraints_func": lambda trial: [trial.user_attrs["excess"]]} if made.second else {}
    study = optuna_study(sampler, seed, **limit)
    for size in plan:
        trials = []
        for _ in range(size):
            trials.append(study.ask())
            tested.append(suggested(trials[-1], made.first))
        results = made.measured(tested[-size:], rng)
        for at, trial in enumerate(trials):
            if made.second:
                trial.set_user_attr("excess", float(results["waste"][at] - made.level))
            found = results["made"][at]
            study.tell(trial, found if made.second else -abs(found - made.level))
    return made.regret(tested)
