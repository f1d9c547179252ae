"""How often the advice on whether to go on is right, on real tables."""

from functools import partial
from itertools import pairwise, product

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks import screens
from benchmarks.harness import Line

TITLE = "Whether to go on"
METHOD = """
Ten real outcomes are each searched for their most, for their least, and with the rewards shuffled
so that no feature helps. Molecules are described by counts of 22 pieces of their SMILES. Plates
hold 8, 24 or 96 (8 or 24 for the Suzuki table), and no row is repeated. The first plate is drawn
from the whole table, its worse half or its best quarter. The rest come from the default model,
from its top predictions, or half from it and half at random. Each combination is run once.

`progress` is asked after each of nine plates, at tolerances of 2, 5, 10 and 20% of the table's
range, with the default batch. At a tolerance of 5% it is also asked about a batch of one plate,
three plates and a quarter of a plate. Each question counts as a run, which ends at its first
`stalled`. That verdict is wrong if the next `batch` tests then gain more than the tolerance.

The weights behind `chance_of_gain` were fitted to other seeds on gb1, fluorescent,
buchwald_hartwig, enamine10k and Suzuki conversion. The other five, called held out, did not set
them, but did bear on which terms the formula has.

Noisy runs have 20 batches, on the five tables of factors. *Duplicates* tests 12 new rows twice
each, with noise of a quarter of the rewards' standard deviation. *Repeated play* makes 50 free
choices with twice that noise, with and without the table's true range as `bounds`. It is also run
on ten rows as plain arms, and on those with clicks at the scaled reward's rate. `stop` is wrong if
the true gap exceeds the tolerance, and a gain is one in the best true mean of the actions tested.
"""
_FIRST_SEED = 1000
_TOLERANCES = (0.02, 0.05, 0.1, 0.2)
_BATCHES = {"one plate": 1, "three plates": 3, "a quarter of a plate": 0.25}
_BANDS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1)
_NOISY_TABLES = ("buchwald_hartwig", "direct_arylation", "fluorescent", "gb1", "phoq")
_NOISY_KINDS = (
    "duplicates",
    "repeated play",
    "the same with bounds",
    "ten arms",
    "ten with clicks",
)
_RUN = ("case", "seed", "tolerance", "asked")


def _ask(case, bandit, size):
    span = np.ptp(case.rewards)
    answers = [("default", bandit.progress(share * span)) for share in _TOLERANCES]
    for name, plates in _BATCHES.items():
        answers.append((name, bandit.progress(0.05 * span, batch=int(plates * size))))
    return answers


def _look(case, seed, asked, now, merits):
    """One answer, beside what followed it."""
    return {
        "table": case.table,
        "case": case.name,
        "seed": seed,
        "tolerance": now.tolerance,
        "asked": asked,
        "chance": now.chance_of_gain,
        "stalled": now.stalled,
        "gained": screens.gained(merits, now.trials, now.batch, now.tolerance),
    }


def _screening(case):
    for seed, (size, start, policy) in enumerate(screens.designs(case), _FIRST_SEED):
        merits, looks = screens.screen(case, size, start, policy, seed, partial(_ask, case))
        for answers in looks:
            for asked, now in answers:
                yield _look(case, seed, asked, now, merits) | {"start": start, "policy": policy}


def _noisy(case, kind, seed):
    rng, space, means = np.random.default_rng(seed), case.space, case.rewards
    if kind.startswith("ten"):
        space, means = ma.Catalogue([*range(10)]), rng.choice(means, 10)
    if clicks := kind.endswith("clicks"):
        means = (means - case.rewards.min()) / np.ptp(case.rewards)
    span, noise = 1 if clicks else np.ptp(case.rewards), case.rewards.std() / 2
    bounds = (means.min(), means.max()) if kind.endswith("bounds") else None
    once = kind == "duplicates"
    bandit = ma.Bandit(space, ma.Adaptive(binary=clicks), seed=seed, once=once, bounds=bounds)
    played, answers = [], []
    for turn in range(20):
        played += (rows := bandit.choose_many(12) * 2 if once else bandit.choose_many(50))
        # Rewards are kept where the bounds accept them.
        errors = rng.normal(0, noise / 2 if once else noise, len(rows)).clip(
            -span / 2.01, span / 2.01
        )
        bandit.observe_many(rows, rng.binomial(1, means[rows]) if clicks else means[rows] + errors)
        if turn < 15:
            answers += [bandit.progress(share * span) for share in _TOLERANCES]
    for now in answers:
        gap = means.max() - means[now.recommendation]
        yield _look(case, seed, kind, now, means[played]) | {
            "stop": now.stop,
            "far": gap > now.tolerance,
            "gap held": gap <= now.gap.value if now.gap.known else None,
        }


def _rate(flags):
    return f"{flags.mean():.1%} of {len(flags):,}" if len(flags) else "none"


def _at_most(work, flags, allowed):
    ratio = (flags.mean() or 0) / allowed
    return Line(work, _rate(flags), "allowed", f"{allowed:.0%}", ratio, 1, lower_is_better=True)


def _ended_wrong(looks, verdict="stalled", wrong="gained"):
    """For each run, whether its first verdict was wrong."""
    first = pl.col(wrong).filter(pl.col(verdict)).first().fill_null(False)
    return looks.group_by(_RUN).agg(first)[wrong]


def _calibration(work, looks):
    known = looks.drop_nulls("chance")
    if known.is_empty():
        return Line(work, "never given")
    said = f"{known['chance'].mean():.1%}"
    return Line(work, f"gained in {_rate(known['gained'])}", "the mean chance given", said)


def _stalls_soon(case):
    def stalled(bandit, size):
        return bandit.progress(10).stalled

    runs = (
        screens.screen(case, 24, "random", "default", seed, stalled)[1]
        for seed in range(_FIRST_SEED, _FIRST_SEED + 50)
    )
    soon = pl.Series([any(looks[:6]) for looks in runs])
    work = f"{case.table}: runs that stall within 6 plates of 24, at a tolerance of 10"
    return Line(work, _rate(soon), "wanted", "80%", soon.mean() / 0.8, 1)


def _screening_lines(looks):
    verdicts = looks.filter("stalled")
    yield _at_most("`stalled` verdicts that are wrong", verdicts["gained"], 0.05)
    firsts = verdicts.unique(_RUN, keep="first", maintain_order=True)
    yield _at_most("the same, of each run's first", firsts["gained"], 0.05)
    for column, noun in (("table", ""), ("asked", "batch "), ("start", "first plate ")):
        for (name,), part in looks.group_by(column, maintain_order=True):
            yield _at_most(f"runs that end wrong: {noun}{name}", _ended_wrong(part), 0.1)
    parts = looks.partition_by("case")
    worst = max(parts, key=lambda part: _ended_wrong(part).mean())
    yield _at_most(f"the worst of 30 searches: {worst['case'][0]}", _ended_wrong(worst), 0.1)
    yield Line("answers with no chance given", _rate(looks["chance"].is_null()))
    held_out = looks.filter(pl.col("table").is_in(screens.HELD_OUT))
    for low, high in pairwise(_BANDS):
        band = held_out.filter(pl.col("chance").is_between(low, high, closed="left"))
        yield _calibration(f"held-out tables, chances of {low:.0%} to {high:.0%}", band)
    for column, noun in (("policy", "policy"), ("start", "first plate")):
        for (name,), part in looks.group_by(column, maintain_order=True):
            yield _calibration(f"all chances, {name} {noun}", part)
    for name in ("gb1, most", "phoq, most"):
        yield _calibration(f"all chances, {name}", looks.filter(pl.col("case") == name))


def _noisy_lines(looks):
    for (kind,), part in looks.group_by("asked", maintain_order=True):
        yield _calibration(f"noisy, {kind}: all chances", part)
        yield _at_most(f"noisy, {kind}: wrong `stalled`", part.filter("stalled")["gained"], 0.05)
        if len(held := part["gap held"].drop_nulls()):
            yield _at_most(f"noisy, {kind}: true gap above the 95% gap", ~held, 0.05)
            first = part.filter("stop").unique(_RUN, keep="first", maintain_order=True)
            yield _at_most(f"noisy, {kind}: wrong first `stop`", first["far"], 0.05)


def measure(data):
    if not data:
        return
    cases = [*screens.cases(data, screens.FITTED + screens.HELD_OUT)]
    looks = [look for case in cases for look in _screening(case)]
    yield from _screening_lines(pl.DataFrame(looks, infer_schema_length=None))
    usual = {case.table: case for case in cases if case.usual}
    yield from (_stalls_soon(usual[name]) for name in ("buchwald_hartwig", "direct_arylation"))
    runs = product(_NOISY_KINDS, _NOISY_TABLES, range(_FIRST_SEED, _FIRST_SEED + 6))
    looks = [look for kind, name, seed in runs for look in _noisy(usual[name], kind, seed)]
    yield from _noisy_lines(pl.DataFrame(looks, infer_schema_length=None))
