"""A generated shop, in which each visit is shown a slate from candidates that it names."""

import time
from collections import deque
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

import manyarms as ma
from benchmarks.wabbit import Wabbit, features
from manyarms.bandit import events

SLATE, CANDIDATES, NUMBERS = 5, 200, 64
_CATEGORIES, _COUNTRIES, _DEVICES = 30, 12, ("phone", "desktop", "tablet")
POSITIONS = -0.6 * np.log1p(np.arange(SLATE))
_LATE = 50
"""Results arrive for this many slates at a time."""
_OVERDUE = 10
"""A late click comes this many batches of results after its own."""
_RESTOCKED, _RESTOCKED_AFTER = 100, 500
"""So many items are replaced, after each so many slates."""


class Visit(NamedTuple):
    context: dict
    candidates: list
    log_odds: np.ndarray
    """Of a click on each candidate in the first slot."""
    luck: np.ndarray
    """A uniform number for each slot, so that policies meet the same chances."""


def _falling_shares(count):
    shares = 1 / np.arange(1, count + 1)
    return shares / shares.sum()


class Shop:
    """Log odds add effects of the item, category, price, user, device, country and position.

    They also have the product of the item's numbers with the user's, each category's appeal on
    each device, and each user's favourite category. The k-th user comes 1 / k as often as the
    first. As in learnt embeddings, the first numbers vary most, and a category's items are alike.

    Args:
        coming: how many more items there are for `restock` to bring.
        turned: rotate the numbers that a context shows, so that none pairs with one of an item's.
    """

    def __init__(self, seed, items=20_000, users=100_000, coming=0, turned=False):
        self.stock, self._brought, items = np.arange(items), items, items + coming
        rng = np.random.default_rng([seed, 0])
        self.rng, spreads = np.random.default_rng([seed, 1]), np.arange(1, NUMBERS + 1) ** -0.5
        self.category = rng.choice(_CATEGORIES, items, p=_falling_shares(_CATEGORIES))
        centres = rng.normal(size=(_CATEGORIES, NUMBERS))[self.category]
        self.numbers = spreads * (0.6 * centres + 0.8 * rng.normal(size=(items, NUMBERS)))
        self.dearness = rng.normal(rng.normal(0, 0.7, _CATEGORIES)[self.category], 0.7)
        self.appeal = (
            rng.normal(0, 0.4, items)
            + rng.normal(0, 0.3, _CATEGORIES)[self.category]
            + self.numbers @ rng.normal(0, 0.15, NUMBERS)
            - 0.25 * self.dearness
        )
        self.on_device = rng.normal(0, 0.25, (3, _CATEGORIES)) + rng.normal(0, 0.2, (3, 1))
        self.tastes = rng.standard_normal((users, NUMBERS), np.float32)
        self.tastes *= spreads
        self.country = rng.choice(_COUNTRIES, users, p=_falling_shares(_COUNTRIES))
        self.keenness = rng.normal(-3.8 + rng.normal(0, 0.2, _COUNTRIES)[self.country], 0.5)
        self.favourite = rng.choice(_CATEGORIES, users, p=_falling_shares(_CATEGORIES))
        self._user_shares = _falling_shares(users).cumsum()
        self._turn = np.linalg.qr(rng.normal(size=(NUMBERS, NUMBERS)))[0] if turned else None
        self.every_item = pl.DataFrame(
            {
                "item": [f"item{item}" for item in range(items)],
                "category": [f"category{category}" for category in self.category],
                "price": (30 * np.exp(self.dearness)).round(2),
            }
            | {f"e{at}": column for at, column in enumerate(self.numbers.T)}
        )
        self.items = self.every_item[: len(self.stock)]
        """Those that it opens with."""

    def restock(self, count):
        """Put up to `count` new items in the place of others. Gives the rows of both."""
        added = np.arange(self._brought, min(self._brought + count, len(self.every_item)))
        places = self.rng.choice(len(self.stock), len(added), replace=False)
        retired, self.stock[places] = self.stock[places], added
        self._brought += len(added)
        return added.tolist(), retired.tolist()

    def visit(self):
        rng = self.rng
        user = int(self._user_shares[:-1].searchsorted(rng.random()))
        device = rng.choice(3, p=(0.6, 0.3, 0.1))
        rows = self.stock[rng.choice(len(self.stock), CANDIDATES, replace=False)]
        log_odds = (
            self.keenness[user]
            + self.appeal[rows]
            + 0.5 * self.numbers[rows] @ self.tastes[user]
            + self.on_device[device, self.category[rows]]
            + 0.7 * (self.category[rows] == self.favourite[user])
        )
        taste = self.tastes[user] if self._turn is None else self.tastes[user] @ self._turn
        context = {
            "user": f"user{user}",
            "device": _DEVICES[device],
            "country": f"country{self.country[user]}",
        } | {f"t{at}": value for at, value in enumerate(taste.tolist())}
        return Visit(context, rows.tolist(), log_odds, rng.random(SLATE))


class OurSlates:
    """`request` turns a visit into what the library takes, and is never timed."""

    def __init__(self, shop, seed, binary=True):
        catalogue = ma.Catalogue(shop.items, id="item")
        self.bandit = ma.Bandit(catalogue, ma.Adaptive(binary), seed=seed)
        self.items, self.names = shop.every_item, shop.every_item["item"].to_list()

    def request(self, visit):
        return visit.context, [self.names[row] for row in visit.candidates]

    def slate(self, context, candidates):
        return self.bandit.choose_slate(SLATE, context=context, among=candidates)

    def learn(self, results):
        contexts, items, slots, clicks = map(list, zip(*results, strict=True))
        self.bandit.observe_many(items, clicks, contexts=contexts, slots=slots)

    def learn_late(self, results):
        """Clicks that were learnt as none."""
        contexts, items, slots, clicks = map(list, zip(*results, strict=True))
        event = events.Event("observed", items, [0] * len(items), contexts=contexts, slots=slots)
        assert events.revise(self.bandit, event, clicks)

    def restock(self, added, retired):
        self.bandit.add(self.items[added])
        self.bandit.remove([self.names[row] for row in retired])


class WabbitSlates:
    """Its five likeliest candidates. Ids and the slot have main effects only, which is quicker."""

    def __init__(self, shop, seed, options="-b 22 --sgd --power_t 0 -l 0.0002"):
        items = shop.every_item.with_columns(price=shop.dearness).iter_rows(named=True)
        lines = [f"|i {item.pop('item')} |a {features(item)}" for item in items]
        self.wabbit = Wabbit(lines, seed, options)

    def request(self, visit):
        context = dict(visit.context)
        return f"|u {context.pop('user')} |c {features(context)}", visit.candidates

    def slate(self, context, candidates):
        chances = self.wabbit.chances(context, candidates)
        return [candidates[at] for at in np.argsort(-chances)[:SLATE]]

    def learn(self, results):
        for context, item, slot, click in results:
            self.wabbit.learn(f"{context} |s {slot}", item, click, chance=1)

    learn_late = learn
    """It cannot take a result back, so a late click is one more."""

    def restock(self, added, retired):
        """It has parsed every item that there will be."""


class Takings(NamedTuple):
    """Expected clicks of the slates shown, of random ones and of the best; the policy's seconds."""

    clicks: float
    at_random: float
    at_best: float
    seconds: float


def trade(shop, policy, slates, late_share=0.0):
    """That share of the clicks is first reported as none. Any items to come do so as it runs."""
    totals, results, late, overdue = np.zeros(4), [], [], deque([[]] * _OVERDUE)
    for number in range(1, slates + 1):
        visit = shop.visit()
        context, candidates = policy.request(visit)
        start = time.process_time()
        shown = policy.slate(context, candidates)
        taken = time.process_time() - start
        rates = expit(visit.log_odds[[*map(candidates.index, shown)]] + POSITIONS)
        clicks = (visit.luck < rates).astype(float).tolist()
        for slot in np.flatnonzero(visit.luck < late_share * rates).tolist():
            late.append((context, shown[slot], slot, clicks[slot]))
            clicks[slot] = 0.0
        results += zip([context] * SLATE, shown, range(SLATE), clicks, strict=True)
        if number % _LATE == 0 or number == slates:
            start = time.process_time()
            policy.learn(results)
            overdue.append(late)
            if due := overdue.popleft():
                policy.learn_late(due)
            taken, results, late = taken + time.process_time() - start, [], []
        if number % _RESTOCKED_AFTER == 0 and len(shop.every_item) > len(shop.items):
            policy.restock(*shop.restock(_RESTOCKED))
        at_random = expit(visit.log_odds[:, None] + POSITIONS).mean(axis=0).sum()
        at_best = expit(-np.sort(-visit.log_odds)[:SLATE] + POSITIONS).sum()
        totals += rates.sum(), at_random, at_best, taken
    return Takings(*totals.tolist())
