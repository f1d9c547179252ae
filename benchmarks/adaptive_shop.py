"""The default model's times in a shop, and in a round with contexts, against Vowpal Wabbit."""

import time
from functools import partial
from typing import NamedTuple

import manyarms as ma
from benchmarks import labelled
from benchmarks.harness import Line, duration, side_by_side, speed, with_peak_memory
from benchmarks.shop import SLATE, OurSlates, Shop, Takings, WabbitSlates, trade
from manyarms.packing import pack, unpack

TITLE = "The default model: a shop"
METHOD = """
A generated shop has 20,000 items with a category, a price and 64 numbers. A context has one of
100,000 user ids, a device, a country and 64 numbers. Each of 10,000 visits is shown 5 of 200
candidates, and results arrive 50 slates at a time, with seed 1,000. Slates are then timed by turns,
in process, from ids to ids, with propensities from 100 draws. Memory is the peak of a process that
holds the shop and plays it. Loading is from bytes to a first slate.
Vowpal Wabbit is `--cb_explore_adf -q ca --squarecb`. Its items are parsed beforehand and its
contexts are ready as text. A round is a choice and its
result, over the first 3,000 rows of a classification table. Times are processor times.
"""
_SEED = 1000


class Run(NamedTuple):
    takings: Takings
    policy: OurSlates | WabbitSlates


def run(seed, policy=OurSlates, slates=10_000, **sizes):
    shop = Shop(seed, **sizes)
    player = policy(shop, seed)
    return Run(trade(shop, player, slates), player)


def slate_seconds(seed, *contenders, **sizes):
    """The time for a slate of each (policy, function). All get the same new visits at each turn."""

    def contender(policy, slate):
        shop = Shop(seed, **sizes)

        def prepare():
            requests = [policy.request(shop.visit()) for _ in range(100)]
            return lambda: [slate(*request) for request in requests]

        return prepare

    hundreds = side_by_side(*(contender(*it) for it in contenders), clock=time.process_time)
    return [taken / 100 for taken in hundreds]


def logged_slate(bandit, context, candidates, whole=False):
    return bandit.decide(SLATE, slate=True, context=context, among=None if whole else candidates)


def learner_lines(policy, shop):
    bandit, space = policy.bandit, ma.Catalogue(shop.items, id="item")
    requests = [policy.request(shop.visit()) for _ in range(100)]
    results = [(context, ids[at], at, 0.0) for context, ids in requests for at in range(SLATE)]
    data = bytes(pack(bandit.state()))

    def loaded():
        fresh = ma.Bandit(space, bandit.model, seed=bandit.seed)
        fresh.restore(unpack(data))
        return logged_slate(fresh, *requests[0])

    yield Line("its state", f"{len(data) / 1e6:.1f} MB")
    for work, job in (
        ("saving it", lambda: pack(bandit.state())),
        ("loading it", loaded),
        ("learning 500 results", lambda: policy.learn(results)),
    ):
        yield Line(work, duration(*side_by_side(lambda job=job: job, clock=time.process_time)))


def round_seconds(table, seed, rounds=labelled.ROUNDS):
    """Ours and Vowpal Wabbit's, after a short run that loads the compiled code."""
    labelled.play(table, seed, rounds=min(rounds, 600))
    policies = labelled.Ours, labelled.SquareCb
    return [labelled.play(table, seed, policy, rounds).seconds_a_round for policy in policies]


def shop_lines(seed, slates=10_000, **sizes):
    (ours, policy), peak = with_peak_memory(run, seed, OurSlates, slates, **sizes)
    theirs, wabbit = run(seed, WabbitSlates, slates, **sizes)
    some, whole = (partial(logged_slate, policy.bandit, whole=it) for it in (False, True))
    contenders = (policy, some), (wabbit, wabbit.slate), (policy, whole)
    rival, (listed, other, full) = "Vowpal Wabbit", slate_seconds(seed, *contenders, **sizes)
    yield speed("a slate of 5 from 200, with propensities", listed, rival, other, 2)
    against = "from 200", duration(listed), full / listed, 5, True
    yield Line("the same from all the items", duration(full), *against)
    yield speed("choosing and learning", ours.seconds / slates, rival, theirs.seconds / slates)
    yield Line("peak memory", f"{peak / 1e6:,.0f} MB", "the limit", "1 GB", peak / 1e9, 1, True)
    yield from learner_lines(policy, Shop(seed, **sizes))


def measure(data):
    yield from shop_lines(_SEED)
    for name in labelled.FIVE if data else ("digits",):
        ours, theirs = round_seconds(labelled.table(name, data), _SEED)
        yield speed(f"a round on {name}", ours, "Vowpal Wabbit", theirs, 0.5)
