"""Campaigns: durable rounds, the service, opening, late rewards, export and evaluation."""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np

import manyarms as ma
from benchmarks import durability, traffic
from benchmarks.harness import Line, duration, seconds, side_by_side, speed

TITLE = "Campaigns and the service"
METHOD = """
`Linear` on 1,000 actions of 8 features, with propensities from 100 draws, on the disk that holds
the temporary folder. A round is two commits with `synchronous=EXTRA`. Optuna uses its SQLite
storage as it comes, with `RandomSampler` and one integer parameter of 1,000 values. The service is
`manyarms serve` in its own process; one other process plays the clients, each of which chooses and
observes by turns on a kept-alive connection. A shared commit saves the wait for the disk, so the
service's ratio is smaller on a faster disk; the time of a bare commit is given. Both logs that are
opened end in 1,000 single rounds, and opening includes the first choice.
"""
ROUNDS = 100


def _create(path, **options):
    space = ma.Catalogue(np.random.default_rng(0).normal(size=(1000, 8)))
    return ma.Campaign.create(path, space, ma.Linear(), seed=0, **options)


def _play(campaign, rounds):
    for turn in range(rounds):
        campaign.observe(campaign.choose(), turn % 2)


def rounds(folder):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    paths = (folder / f"round-{number}" for number in itertools.count())

    def ours():
        campaign = _create(next(paths))
        return lambda: _play(campaign, ROUNDS)

    def theirs():
        sampler = optuna.samplers.RandomSampler(0)
        study = optuna.create_study(storage=f"sqlite:///{next(paths)}", sampler=sampler)
        choices = {"action": optuna.distributions.IntDistribution(0, 999)}
        return lambda: [study.tell(study.ask(choices), turn % 2) for turn in range(ROUNDS)]

    own, other = (total / ROUNDS for total in side_by_side(ours, theirs, repeats=3))
    yield speed("durable choose + observe", own, "Optuna ask + tell", other, 2)
    campaign = _create(next(paths))
    commits = seconds(lambda: [campaign.set_available([0]) for _ in range(ROUNDS)])
    yield Line("a bare commit", duration(commits / ROUNDS))


def service(folder):
    kinds = {
        "no context": lambda number: {},
        "a context and a key each": lambda number: {
            "context": [number % 977 / 977, number % 2],
            "key": str(time.perf_counter_ns()),
        },
    }
    for place, (name, choice) in enumerate(kinds.items()):
        _create(folder / f"service-{place}").close()
        with traffic.serving(folder / f"service-{place}") as (_, port):
            traffic.rate(port, 1, 0.2, choice=choice)
            traffic.rate(port, 64, 0.2, choice=choice)
            turns = [[traffic.rate(port, n, 0.7, choice=choice) for n in (1, 64)] for _ in range(3)]
        one, many = np.median(turns, axis=0)
        work = f"the service, 64 clients, {name}"
        yield Line(work, f"{many:,.0f}/s", "one client", f"{one:,.0f}/s", many / one, 10)


def _long(path, count):
    campaign, rng = _create(path), np.random.default_rng(1)
    with campaign.transaction():
        for _ in range(count // 1000 - 1):
            campaign.observe_many(campaign.choose_many(1000), rng.normal(size=1000))
        _play(campaign, 1000)
    return campaign


def long_logs(folder):
    short, long = _long(folder / "short", 1000), _long(folder / "long", 1_000_000)

    def opening(campaign):
        return lambda: lambda: ma.Campaign.open(campaign.path).choose()

    def correcting(campaign):
        values = itertools.count(2)
        return lambda: lambda: campaign.observe(ids[campaign], next(values), correct=True)

    ids = {short: 500, long: 999_500}
    for work, contender, target in (
        ("opening 1e6 decisions", opening, 2),
        ("correcting a result 500 rounds old, of 1e6", correcting, None),
    ):
        slow, quick = side_by_side(contender(long), contender(short), repeats=9)
        yield Line(work, duration(slow), "of 1e3", duration(quick), slow / quick, target, True)
    yield Line("export of 1e6 decisions", duration(seconds(long.export)))
    yield Line("progress after 1e6 results", duration(seconds(long.progress)))


def evaluation(folder):
    rng, rows = np.random.default_rng(2), 1_000_000
    log = {
        "action": rng.integers(1000, size=rows),
        "reward": rng.random(rows) < 0.05,
        "propensity": np.full(rows, 0.001),
        "context_hour": rng.random(rows),
        "context_device": rng.integers(3, size=rows),
    }
    work = "evaluate, 1e6 rows, 1,000 actions, 2 context columns"
    yield Line(work, duration(seconds(lambda: ma.evaluate(log))))


def faults(folder):
    for work, (writes, count) in {
        "`kill -9` at 200 random moments": durability.kills(folder / "kills", 200),
        "a disk that fills 3 times": durability.full_disk(folder / "full"),
        "4 processes × 1,000 writes": durability.shared(folder / "shared", 4, 1000),
    }.items():
        yield Line(work, f"{count} lost or doubled", "acknowledged", f"{writes:,}", count, 0, True)


def measure(data):
    for part in (rounds, service, long_logs, evaluation, faults):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder))
