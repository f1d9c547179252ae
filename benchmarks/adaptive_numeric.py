"""The default model on numeric spaces and with contexts: its regret."""

from functools import partial

import numpy as np

import manyarms as ma
from benchmarks.baselines import unit_rows
from benchmarks.harness import Line
from benchmarks.surfaces import SURFACES

TITLE = "The default model: test functions and clicks"
METHOD = """Regrets are cumulative: means ± standard errors over the seeds in brackets. Test
functions run for 200 rounds on a `Box`, with no `horizon` and with Gaussian noise of a tenth of the
function's standard deviation. Optuna uses its default sampler, TPE, as it comes. The model's
constants were chosen on these functions, with other seeds. The linear problem has 10,000
unit-sphere rows, d = 16, θ ~ N(0, I), noise of 1 and 2,000 rounds. Clicks come at about 0.5%, with
log-normal effects of the item (0.5), of one of four segments (0.3) and of the pair (0.6), in
batches of 500. `Adaptive` also gets an irrelevant category; the Beta baseline is told to ignore it
and has the well-matched prior Beta(1, 200)."""

ROUNDS = 200


def compared(work, ours, against, theirs, seeds, target=None):
    results = [
        np.array([play(seed) for seed in range(1000, 1000 + seeds)]) for play in (ours, theirs)
    ]
    shown = [f"{r.mean():,.5g} ± {float(f'{r.std(ddof=1) / seeds**0.5:.2g}'):,g}" for r in results]
    ratio = results[0].mean() / results[1].mean()
    return Line(f"{work} ({seeds})", shown[0], against, shown[1], ratio, target, True)


def our_search(dim, seed):
    bandit = ma.Bandit(ma.Box(np.zeros(dim), 1), seed=seed, minimize=True)
    while True:
        point = bandit.choose()
        bandit.observe(point, (yield point))


def optuna_search(dim, seed):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    while True:
        trial = study.ask()
        point = np.array([trial.suggest_float(f"x{column}", 0, 1) for column in range(dim)])
        study.tell(trial, (yield point))


def surface_regret(name, search, seed):
    function, dim, least = SURFACES[name]
    noise = 0.1 * np.std([*map(function, np.random.default_rng(0).random((2000, dim)))])
    searcher, result, regret = search(dim, seed), None, 0.0
    for error in np.random.default_rng(seed).normal(0, noise, ROUNDS):
        value = function(searcher.send(result))
        result, regret = value + error, regret + value - least
    return regret


def linear_problem(model, seed):
    """A function that plays more rounds and gives their regret."""
    rng = np.random.default_rng(seed)
    rows = unit_rows(10_000, 16, rng)
    means, bandit = rows @ rng.normal(size=16), ma.Bandit(ma.Catalogue(rows), model, seed=seed)
    gaps, means = (means.max() - means).tolist(), means.tolist()

    def play(rounds):
        regret = 0.0
        for noise in rng.normal(size=rounds).tolist():
            action = bandit.choose()
            bandit.observe(action, means[action] + noise)
            regret += gaps[action]
        return regret

    return play


def our_clicks(items, seed, rng):
    bandit = ma.Bandit(ma.Catalogue(list(range(items))), ma.Adaptive(binary=True), seed=seed)

    def serve(segments, rates):
        pairs = zip(segments.tolist(), rng.integers(5, size=len(segments)).tolist(), strict=True)
        contexts = [{"segment": "abcd"[segment], "other": "vwxyz"[n]} for segment, n in pairs]
        shown = np.array(bandit.choose_many(len(segments), context=contexts))
        clicks = rng.random(len(shown)) < rates[segments, shown]
        bandit.observe_many(shown, clicks, contexts=contexts)
        return shown

    return serve


def beta_clicks(items, seed, rng):
    counts = np.array([np.full((4, items), 200.0), np.ones((4, items))])

    def serve(segments, rates):
        shown = rng.beta(counts[1, segments], counts[0, segments]).argmax(axis=1)
        clicks = rng.random(len(shown)) < rates[segments, shown]
        np.add.at(counts, (clicks.astype(int), segments, shown), 1)
        return shown

    return serve


def clicks_lost(policy, items, rounds, seed):
    rng = np.random.default_rng(seed)
    effects = (
        rng.normal(0, 0.5, items) + rng.normal(0, 0.3, (4, 1)) + rng.normal(0, 0.6, (4, items))
    )
    rates, serve, lost = 0.0035 * np.exp(effects), policy(items, seed, rng), 0.0
    for segments in rng.integers(4, size=(rounds // 500, 500)):
        lost += (rates.max(axis=1)[segments] - rates[segments, serve(segments, rates)]).sum()
    return lost


def measure(data):
    for name in SURFACES:
        ours, theirs = (partial(surface_regret, name, s) for s in (our_search, optuna_search))
        seeds, target = (16, 0.7) if name in ("Branin", "Hartmann-6") else (6, None)
        yield compared(f"regret, {name}", ours, "Optuna", theirs, seeds, target)
    yield compared(
        "regret, linear",
        lambda seed: linear_problem(ma.Adaptive(), seed)(2000),
        "`Linear`, true prior",
        lambda seed: linear_problem(ma.Linear(1, 1), seed)(2000),
        100,
        1.15,
    )
    for items, rounds in ((30, 150_000), (300, 50_000)):
        ours, theirs = (partial(clicks_lost, p, items, rounds) for p in (our_clicks, beta_clicks))
        work = f"clicks lost, {items} items, {rounds:,} rounds"
        yield compared(work, ours, "Beta per segment", theirs, 12)
