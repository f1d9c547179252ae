"""Small changes to a problem that should change the default model's results only a little."""

from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

import manyarms as ma
from benchmarks.catalogues import geometric_mean, summary
from benchmarks.harness import Line, with_peak_memory

TITLE = "The default model: no cliffs"
METHOD = """
Means ± standard errors, with no options, and seeds that count up from 1,000.

- **The bowl** lies in 3 of 10 uniform columns of 3,000 rows. The score is regret as a share of
  uniform play's, over 15 batches of 20 of which the first is random, with noise of a tenth of the
  rewards' standard deviation (30 seeds). A sweep steps across the sizes at which a solver or a
  search changes, among others, and shows the largest ratio between neighbours (10 seeds). The
  largest of several noisy ratios is above 1 by chance, so read it beside its error.
- **The large bowl** lies in all of 12 normal columns. The recommended row is ranked after 2,000
  rounds in batches of 20, with noise of half the rewards' standard deviation (10 seeds).
- **Candidates** are 50 items of a catalogue, one with 30% clicks and the rest with 3%. Changing
  candidates are 50 of 100 such items, drawn afresh each round. Features and contexts are
  irrelevant. The score is expected clicks in 5,000 rounds (3 seeds, and 30 for Beta TS).
- **A wild age** is one context of 1.7e9 in round 100 of 1,000, where the right arm of two depends
  on age. Right choices are counted in the last 500 (6 seeds).
- **Failed runs** cost 1e9 in a fifth of a `Box` of 4 sides, which otherwise holds a bowl. The score
  is the recommendation's distance from the optimum after 20 batches of 5 (10 seeds).
- **Users**: a million come once each, among 20 who come 1,000 times and click 30% of one category
  of 5,000 items, against 3% otherwise. Their items are random (1 seed).
"""
_FIRST_SEED = 1000
SWEEPS = {
    "rows": ("rows", {}, [(1024, 1030, 1300, 1600, 2048, 2049), (20_000, 20_001)]),
    "rows, with a context": ("rows", {"context": "constant"}, [(10_000, 10_001)]),
    "columns": ("columns", {}, [(6, 7), (10, 11), (20, 21), (64, 65), (256, 257), (512, 513)]),
    "values of each column": ("values", {}, [(8, 9), (32, 33)]),
    "levels of 3 factors": (
        "values",
        {"columns": 3, "factors": 3},
        [(9, 10), (31, 32, 33), (101, 102), (256, 257)],
    ),
    "levels of an irrelevant context": ("context", {}, [(16, 17), (128, 129)]),
}
"""The argument of `bowl` that changes, its other arguments, and runs of neighbouring sizes."""


def _context(kind, rng):
    if isinstance(kind, int):
        return {"site": f"site {int(kind * rng.random())}"}
    return {None: None, "constant": {"hour": 1.0}, "irrelevant": {"hour": rng.random()}}[kind]


def bowl(seed, rows=3000, columns=10, context=None, values=None, factors=0):
    """Regret as a share of uniform play's. Tables of one seed share their first rows and columns.

    `context` is "constant", "irrelevant", or the number of levels of an irrelevant category. Each
    column takes only so many `values`, and the last `factors` columns are given as text.
    """
    numbers = np.array([np.random.default_rng([seed, 1, at]).random(rows) for at in range(columns)])
    if values:
        numbers = (np.floor(numbers * values) + 0.5) / values
    rng, context_rng = np.random.default_rng(seed), np.random.default_rng([seed, 2])
    means = -np.square(numbers[:3] - rng.uniform(0.2, 0.8, (3, 1))).sum(axis=0)
    frame = pl.DataFrame({f"x{at}": column for at, column in enumerate(numbers)})
    texts = frame.columns[columns - factors :]
    frame = frame.with_columns(pl.format("level {}", name).alias(name) for name in texts)
    bandit = ma.Bandit(ma.Catalogue(frame, features=frame.columns), seed=seed)
    played = []
    for batch in range(15):
        contexts = [_context(context, context_rng) for _ in range(20)] if context else None
        if batch:
            played.append(bandit.choose_many(20, context=contexts))
        else:  # from rows that every size shares, so that neighbours start alike
            played.append(rng.choice(min(rows, 1000), 20, replace=False).tolist())
        rewards = rng.normal(means[played[-1]], means.std() / 10)
        bandit.observe_many(played[-1], rewards, contexts=contexts)
    return (means.max() - means[played].mean()) / (means.max() - means.mean())


def large_bowl(seed, rows=20_001, rounds=2000, batch=20):
    """The share of rows that are better than the one recommended."""
    rng = np.random.default_rng(seed)
    centre, numbers = rng.normal(0, 0.3, 12), rng.normal(size=(rows, 12))
    means = -np.square(numbers - centre).sum(axis=1)
    bandit, noise = ma.Bandit(ma.Catalogue(numbers), seed=seed), means.std() / 2
    for _ in range(rounds // batch):
        chosen = bandit.choose_many(batch)
        bandit.observe_many(chosen, rng.normal(means[chosen], noise))
    return np.mean(means > means[bandit.best()["action"][0]])


@cache
def _items(count, features):
    frame = pl.select(item=pl.format("item {}", pl.int_range(count)))
    if not features:
        return ma.Catalogue(frame["item"].to_list())
    rng = np.random.default_rng(0)
    frame = frame.with_columns(
        category=pl.format("category {}", pl.Series(np.arange(count) % 10)),
        **{f"x{at}": rng.normal(size=count) for at in range(4)},
    )
    return ma.Catalogue(frame, id="item", features=frame.columns[1:])


class BetaThompson:
    def __init__(self, names, seed):
        self.rng, self.places = (
            np.random.default_rng([seed, 1]),
            {n: at for at, n in enumerate(names)},
        )
        self.counts = np.ones((2, len(names)))

    def choose(self, context, among):
        misses, clicks = self.counts[:, [self.places[name] for name in among]]
        return among[self.rng.beta(clicks, misses).argmax()]

    def observe(self, action, reward, context):
        self.counts[int(reward), self.places[action]] += 1


def candidates(
    seed,
    items=20_000,
    features=False,
    context=None,
    changing=False,
    binary=False,
    beta=False,
    rounds=5000,
):
    """Expected clicks of the default model, or with `beta` of Beta Thompson sampling."""
    rng = np.random.default_rng(seed)
    names = [f"item {at}" for at in rng.choice(items, 100 if changing else 50, replace=False)]
    good, clicks = {*rng.choice(names, len(names) // 50, replace=False)}, 0.0
    if beta:
        policy = BetaThompson(names, seed)
    else:
        policy = ma.Bandit(_items(items, features), ma.Adaptive(binary), seed=seed)
    for _ in range(rounds):
        among = [names[at] for at in rng.permutation(100)[:50]] if changing else names
        given = _context(context, rng)
        chosen = policy.choose(context=given, among=among)
        rate = 0.3 if chosen in good else 0.03
        policy.observe(chosen, float(rng.random() < rate), context=given)
        clicks += rate
    return clicks


def ages(seed, wild=1.7e9, at=100, rounds=1000):
    """The share of right choices in the second half. Round `at` reports `wild` for the age."""
    rng, right = np.random.default_rng(seed), []
    bandit = ma.Bandit(ma.Catalogue(["young", "old"]), seed=seed)
    for number, age in enumerate(rng.uniform(18, 80, rounds)):
        context = {"age": wild if wild and number == at else age}
        chosen = bandit.choose(context=context)
        right.append((chosen == "old") == (age > 49))
        bandit.observe(chosen, rng.normal(right[-1], 0.3), context=context)
    return np.mean(right[rounds // 2 :])


def failed_runs(seed, penalty=1e9, batches=20):
    """The recommendation's distance from the optimum. With no `penalty`, no run fails."""
    rng = np.random.default_rng(seed)
    centre, points = rng.uniform(0.2, 0.6, 4), rng.random((5, 4))
    points[0, 0] = 0.9  # so that some run fails
    bandit = ma.Bandit(ma.Box(np.zeros(4), np.ones(4)), seed=seed, minimize=True)
    for batch in range(batches):
        points = np.array(bandit.choose_many(5)) if batch else points
        costs = rng.normal(np.square(points - centre).sum(axis=1), 0.01)
        bandit.observe_many(points, np.where(points[:, 0] > 0.8, penalty or costs, costs))
    return np.linalg.norm(np.array(bandit.best()["action"][0]) - centre)


class Crowd(NamedTuple):
    right: float
    """The share of frequent users' choices that are in their own category. Chance is a tenth."""
    state_bytes: list
    """Half way, and at the end."""


def users(seed, count=1_000_000, batches=100):
    rng, size, sizes = np.random.default_rng(seed), count // batches, []
    bandit, favourites = ma.Bandit(_items(5000, True), seed=seed), rng.integers(10, size=20)
    for batch in range(batches):
        visitors = np.append(np.arange(20_000 // batches) % 20, 20 + batch * size + np.arange(size))
        visitors, items = rng.permutation(visitors), rng.integers(5000, size=len(visitors))
        liked = (visitors < 20) & (items % 10 == favourites[visitors % 20])
        clicks = rng.binomial(1, np.where(liked, 0.3, 0.03))
        contexts = [{"user": f"user {visitor}"} for visitor in visitors.tolist()]
        bandit.observe_many([f"item {item}" for item in items.tolist()], clicks, contexts=contexts)
        bandit.choose(context={"user": f"stranger {batch}"})
        if (batch + 1) % (batches // 2) == 0:
            sizes.append(sum(array.nbytes for array in bandit.state().values()))
    chosen = [bandit.choose_many(10, context={"user": f"user {user}"}) for user in range(20)]
    categories = np.array([[int(name.split()[1]) % 10 for name in names] for names in chosen])
    return Crowd(np.mean(categories == favourites[:, None]), sizes)


def _runs(case, count, first_seed, **options):
    return np.array([case(seed, **options) for seed in range(first_seed, first_seed + count)])


def _line(work, ours, against, theirs, digits, target, lower_is_better=False):
    figures = summary(ours, digits), against, summary(theirs, digits)
    return Line(work, *figures, ours.mean() / theirs.mean(), target, lower_is_better)


def bowl_lines(first_seed=_FIRST_SEED, count=30):
    runs = partial(_runs, bowl, count, first_seed)
    plain = runs()
    for work, options in {
        "an irrelevant column": {"columns": 11},
        "a constant context": {"context": "constant"},
        "an irrelevant context": {"context": "irrelevant"},
    }.items():
        yield _line(f"the bowl with {work}", runs(**options), "without", plain, 3, 1.3, True)


def sweep_line(name, first_seed=_FIRST_SEED, count=10):
    argument, others, groups = SWEEPS[name]
    regrets = {
        size: _runs(bowl, count, first_seed, **others, **{argument: size})
        for group in groups
        for size in group
    }
    steps = [step for group in groups for a, b in pairwise(group) for step in ((a, b), (b, a))]
    (ratio, text), worse, better = max(
        (geometric_mean([(regrets[a], regrets[b])]), a, b) for a, b in steps
    )
    ours, theirs = summary(regrets[worse], 3), summary(regrets[better], 3)
    work = f"{name}: the largest jump is {text}, at {worse:,}"
    return Line(work, ours, f"at {better:,}", theirs, ratio, 1.3, True)


def large_bowl_line(rows, first_seed=_FIRST_SEED, count=10):
    better = _runs(large_bowl, count, first_seed, rows=rows)
    found = int((better < 0.01).sum())
    text = f"{found}; the worst is ranked {1 + round(rows * better.max()):,}"
    work = f"the large bowl, {rows:,} rows: runs that end in the top 1%"
    return Line(work, text, "all runs", f"{count}", found / count, 0.9)


def candidate_lines(first_seed=_FIRST_SEED, count=3):
    rival = partial(_runs, candidates, 10 * count, first_seed, beta=True)
    fixed, changing = rival(), rival(changing=True)
    for work, options, theirs in (
        ("named items", {}, fixed),
        ("items with features", {"features": True}, fixed),
        ("named items, with a context", {"context": "irrelevant"}, fixed),
        ("named items, changing", {"changing": True}, changing),
    ):
        for items in (20_000, 1_000_000):
            ours = _runs(candidates, count, first_seed, items=items, **options)
            yield _line(f"50 candidates of {items:,} {work}", ours, "Beta TS", theirs, 0, 1)


def wild_lines(first_seed=_FIRST_SEED):
    wild, tame = (_runs(ages, 6, first_seed, wild=wild) for wild in (1.7e9, None))
    yield _line("a wild age: right choices", wild, "without", tame, 3, 0.98)
    wild, tame = (_runs(failed_runs, 10, first_seed, penalty=cost) for cost in (1e9, None))
    yield _line("failed runs: distance", wild, "no failures", tame, 3, 2, True)


def user_lines(seed=_FIRST_SEED, count=1_000_000):
    (right, (half, whole)), peak = with_peak_memory(users, seed, count)
    work = f"{count:,} users"
    yield Line(f"{work}: frequent ones' choices", f"{right:.0%} right", "all", "100%", right, 0.8)
    states = f"{whole / 1e6:.3g} MB", "half as many", f"{half / 1e6:.3g} MB"
    yield Line(f"{work}: state", *states, whole / half, 1.25, True)
    memory = f"{peak / 1e6:,.0f} MB", "the limit", "1 GB"
    yield Line(f"{work}: peak memory", *memory, peak / 1e9, 1, True)


def measure(data):
    yield from bowl_lines()
    yield from map(sweep_line, SWEEPS)
    yield from map(large_bowl_line, (20_001, 1_000_000))
    yield from candidate_lines()
    yield from wild_lines()
    yield from user_lines()
