"""Clicks in the shop against Vowpal Wabbit's, and what revising results in place loses."""

import numpy as np

from benchmarks.harness import Line
from benchmarks.shop import OurSlates, Shop, WabbitSlates, trade

TITLE = "The default model: clicks in a shop"
METHOD = """
The shop above, over 20,000 visits, in one run with seed 1,000. Every 500 visits, 100 items are
replaced by new ones. A fifth of the clicks are first reported as none, and come 500 visits late:
manyarms revises those results, and Vowpal Wabbit learns one more. Clicks are expected ones, and are
lost if the best slate would have had them. The chance of a click depends on the dot product of the
item's and the user's numbers. In the turned shop the user's are rotated first, so that no column
pairs with another. Vowpal Wabbit shows its top five, and learns by plain gradient descent at a rate
of 0.0002, the best of ten settings on another seed, with no late clicks or new items. The gap to a
replay compares predictions for 200 items in each of 50 contexts with those of a bandit that was
told each click at once, as in a replay. It is the root mean square gap, in that bandit's posterior
standard deviations.
"""
_SEED, _LATE_SHARE = 1000, 0.2


class Compared(OurSlates):
    """It keeps each batch of results, with late clicks written in."""

    def __init__(self, shop, seed):
        super().__init__(shop, seed)
        self.history, self._results = [], {}

    def learn(self, results):
        super().learn(results)
        batch = [[*result, result[3]] for result in results]
        self._results |= {(id(result[0]), result[2]): result for result in batch}
        self.history.append(batch)

    def learn_late(self, results):
        super().learn_late(results)
        for context, _, slot, click in results:
            self._results[id(context), slot][3] = click

    def restock(self, added, retired):
        super().restock(added, retired)
        self.history.append((added, retired))

    def replayed(self, shop, seed, revised):
        """Another, told the results as they now are, or else as they first came."""
        other = OurSlates(shop, seed)
        for step in self.history:
            if isinstance(step, tuple):
                other.restock(*step)
            else:
                other.learn([(*result[:3], result[3 if revised else 4]) for result in step])
        return other


def gap_lines(shop, seed, policy):
    replayed, stale = (policy.replayed(shop, seed, revised) for revised in (True, False))
    requests = [policy.request(shop.visit()) for _ in range(50)]
    truth, *others = (
        np.vstack([it.bandit.predict(ids, context=at).drop("action") for at, ids in requests])
        for it in (replayed, policy, stale)
    )
    sd = (truth[:, 2] - truth[:, 1]).mean() / 3.29
    gaps = [np.sqrt(np.mean((it[:, 0] - truth[:, 0]) ** 2)) / sd for it in others]
    against = "ignoring late clicks", f"{gaps[1]:.2f}", gaps[0] / gaps[1], None, True
    yield Line("gap to a replay, after revising", f"{gaps[0]:.2f}", *against)


def lines(seed, slates=20_000, **sizes):
    for name, turned in (("", False), (", turned", True)):
        shops = [Shop(seed, coming=slates // 5, turned=turned, **sizes) for _ in range(2)]
        policies = (OurSlates if turned else Compared)(shops[0], seed), WabbitSlates(shops[1], seed)
        ours, theirs = (trade(*it, slates, _LATE_SHARE) for it in zip(shops, policies, strict=True))
        clicks = np.array([ours.clicks, theirs.clicks])
        for work, (mine, other), target, lower_is_better in (
            (f"clicks{name}; random slates get {ours.at_random:,.0f}", clicks, 1, False),
            (f"clicks lost{name}", ours.at_best - clicks, None if turned else 0.5, True),
        ):
            against = "Vowpal Wabbit", f"{other:,.0f}", mine / other, target, lower_is_better
            yield Line(work, f"{mine:,.0f}", *against)
        if not turned:
            yield from gap_lines(shops[0], seed, policies[0])


def measure(data):
    yield from lines(_SEED)
