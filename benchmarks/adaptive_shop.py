"""The default model in a shop, and the time of a round with contexts, against Vowpal Wabbit."""

import time
from typing import NamedTuple

import numpy as np

from benchmarks import labelled
from benchmarks.harness import Line, side_by_side, speed, with_peak_memory
from benchmarks.shop import OurSlates, Shop, Takings, WabbitSlates, trade

TITLE = "The default model: a shop"
METHOD = """
A generated shop has 20,000 items with a category, a price and 64 numbers. A context has one of
100,000 user ids, a device, a country and 64 numbers. Each of 20,000 visits is shown 5 of 200
candidates, and results arrive 50 slates at a time. Clicks are expected ones, in one run with seed
1,000, and are lost if the best slate would have had them. Slates are then timed by turns, in
process and without propensities. Memory is the peak of a process that holds the shop and plays it.
Vowpal Wabbit is `--cb_explore_adf -q ca --squarecb`. Its items are parsed beforehand and its
contexts are ready as text. In the shop it shows its top five, and learns by plain gradient
descent at a rate of 0.0002, the best of ten settings on another seed. A round is a choice and its
result, over the first 3,000 rows of a classification table. Times are processor times.
"""
_SEED = 1000


class Run(NamedTuple):
    takings: Takings
    policy: OurSlates | WabbitSlates


def run(seed, policy=OurSlates, slates=20_000, **sizes):
    shop = Shop(seed, **sizes)
    player = policy(shop, seed)
    return Run(trade(shop, player, slates), player)


def slate_seconds(seed, *policies, **sizes):
    """Each policy's time for a slate. All get the same visits, and new ones at each turn."""

    def contender(policy):
        shop = Shop(seed, **sizes)

        def prepare():
            requests = [policy.request(shop.visit()) for _ in range(100)]
            return lambda: [policy.slate(*request) for request in requests]

        return prepare

    hundreds = side_by_side(*map(contender, policies), clock=time.process_time)
    return [taken / 100 for taken in hundreds]


def round_seconds(table, seed, rounds=labelled.ROUNDS):
    """Ours and Vowpal Wabbit's, after a short run that loads the compiled code."""
    labelled.play(table, seed, rounds=min(rounds, 600))
    policies = labelled.Ours, labelled.SquareCb
    return [labelled.play(table, seed, policy, rounds).seconds_a_round for policy in policies]


def shop_lines(seed, slates=20_000, **sizes):
    (ours, policy), peak = with_peak_memory(run, seed, OurSlates, slates, **sizes)
    theirs, wabbit = run(seed, WabbitSlates, slates, **sizes)
    rival, times = "Vowpal Wabbit", slate_seconds(seed, policy, wabbit, **sizes)
    yield speed("a slate of 5 from 200", times[0], rival, times[1], 3)
    yield speed("the same with learning", ours.seconds / slates, rival, theirs.seconds / slates)
    yield Line("peak memory", f"{peak / 1e6:,.0f} MB", "the limit", "1 GB", peak / 1e9, 1, True)
    clicks = np.array([ours.clicks, theirs.clicks])
    for work, (mine, other), target, lower_is_better in (
        (f"clicks; random slates get {ours.at_random:,.0f}", clicks, 1, False),
        ("clicks lost", ours.at_best - clicks, None, True),
    ):
        yield Line(
            work, f"{mine:,.0f}", rival, f"{other:,.0f}", mine / other, target, lower_is_better
        )


def measure(data):
    yield from shop_lines(_SEED)
    for name in labelled.FIVE if data else ("digits",):
        ours, theirs = round_seconds(labelled.table(name, data), _SEED)
        yield speed(f"a round on {name}", ours, "Vowpal Wabbit", theirs, 0.5)
