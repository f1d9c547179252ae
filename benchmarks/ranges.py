"""The default model on ranges, categories and mixtures, beside Optuna's TPE and GP samplers."""

import json
import os
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np

import manyarms as ma
from benchmarks import ranges_with_goals as aimed
from benchmarks import surfaces_with_ranges as surfaces
from benchmarks.catalogues import summary
from benchmarks.harness import Line

TITLE = "Ranges and mixtures"
METHOD = """
Each seed generates another experiment, which gets 6 batches of 8. Results have noise of 1% of the
gap between the best mean and a random action's. Regret is the best mean less that of the best
action tested, as a percentage of that gap. manyarms has `once=True` and no other option, and its
suggestions are rounded. Optuna's samplers have their defaults, and are asked for a whole batch
before they are told its results; TPE has `constant_liar`, as its manual advises for that. They get
a mixture as that manual does, as −log of uniform numbers, scaled to 100. The ratio is to the
better sampler. Seeds count up from 1,000, and constants were chosen on the same families with seeds
below 100. Optuna's GP sampler takes nearly all the time, so each family gets 4 seeds; or 20, if
`MANYARMS_BENCH_CACHE` names a folder in which to keep Optuna's results.

A target lies above 80 to 99% of random actions; Optuna minimises the distance to it. A limit is on
a second generated outcome, which 30 to 80% of random actions meet, and goes to Optuna through
`constraints_func`. A test that truly breaks it is worth 0.
"""
BATCHES, SIZE = 6, 8
FAMILIES = {
    "ranges and categories": (surfaces.kinetics, surfaces.shifting_peak),
    "a mixture": (surfaces.blend, surfaces.formulation),
}


@cache
def experiment(family, seed):
    return family(np.random.default_rng([seed, 1]))


def regret(made, tested):
    return 100 * max(made.best - made.means(tested).max(), 0) / made.spread


def ours(family, seed, **options):
    made, rng, tested = experiment(family, seed), np.random.default_rng([seed, 2]), []
    bandit = ma.Bandit(made.grid, seed=seed, **{"once": True} | options)
    for _ in range(BATCHES):
        tested += (plate := bandit.choose_many(SIZE))
        bandit.observe_many(plate, made.measured(plate, rng))
    return regret(made, tested)


def optuna_study(sampler, seed, **options):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    warnings.filterwarnings("ignore", "`constraints_func`", FutureWarning)
    options |= {"constant_liar": True} if sampler == "TPE" else {}
    made = getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed, **options)
    return optuna.create_study(sampler=made, direction="maximize")


def suggested(trial, made):
    """An action from one of Optuna's trials."""
    action = {}
    for name, given in made.factors.items():
        if name in made.categories:
            action[name] = trial.suggest_categorical(name, given)
        elif name in made.parts:
            action[name] = -np.log(trial.suggest_float(name, 1e-9, 1 - 1e-9))
        else:
            action[name] = trial.suggest_float(name, given.low, given.high)
    total = sum(action[name] for name in made.parts)
    return action | {name: 100 * action[name] / total for name in made.parts}


def theirs(family, seed, sampler):
    made, rng, tested = experiment(family, seed), np.random.default_rng([seed, 2]), []
    study = optuna_study(sampler, seed)
    for _ in range(BATCHES):
        trials = []
        for _ in range(SIZE):
            trials.append(study.ask())
            tested.append(suggested(trials[-1], made))
        for trial, reward in zip(trials, made.measured(tested[-SIZE:], rng), strict=True):
            study.tell(trial, reward)
    return regret(made, tested)


def kept(play, family, seed, sampler):
    """A rival's result, from the cache if there is one."""
    if not (folder := os.environ.get("MANYARMS_BENCH_CACHE")):
        return play(family, seed, sampler)
    path = Path(folder, f"{family.__name__}-{BATCHES}x{SIZE}-{seed}-{sampler}.json")
    if not path.exists():
        path.write_text(json.dumps(play(family, seed, sampler)))
    return json.loads(path.read_text())


def compared(work, families, seeds, our_play=ours, their_play=theirs):
    runs = [(family, seed) for family in families for seed in seeds]
    own = [our_play(*run) for run in runs]
    rivals = {name: [kept(their_play, *run, name) for run in runs] for name in ("TPE", "GP")}
    text = "; ".join(summary(regrets, 2) for regrets in rivals.values())
    ratio = np.mean(own) / min(map(np.mean, rivals.values()))
    title = f"{work}: regret in {len(runs)} runs"
    return Line(title, summary(own, 2), "Optuna TPE; GP", text, ratio, 0.7, True)


def measure(data, seeds=range(1000, 1020)):
    seeds = seeds if os.environ.get("MANYARMS_BENCH_CACHE") else seeds[:4]
    for work, families in FAMILIES.items():
        yield compared(work, families, seeds)
    plan = {"plan": [SIZE] * BATCHES}
    rival = partial(aimed.theirs, **plan, optuna_study=optuna_study, suggested=suggested)
    for work, families in aimed.FAMILIES.items():
        yield compared(work, families, seeds, partial(aimed.ours, **plan), rival)
