"""Evaluation from logs: how often the printed intervals hold the truth."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import manyarms as ma
from benchmarks.harness import Line
from benchmarks.shop import CANDIDATES, POSITIONS, SLATE, OurSlates, Shop, trade

TITLE = "Evaluation from logs"
LOGS, ITEMS, SLATES, FEW, PLAYS = 10, 1_000, 1_000, 10, 5
METHOD = (
    f"Each line counts the 95% intervals that hold the truth, in {LOGS} logs with seeds from "
    "1000; the ratio is the estimates' mean over the truth's. A shop's log has "
    f"{SLATES:,} slates of {SLATE} from {ITEMS:,} items. In the first lines a campaign writes it, "
    "with results every 50 slates. The truth is the expected clicks "
    "of the policy on the same visits, and the trained policy has learnt from as many other "
    f"slates. For replays, slates are drawn at random from {FEW} candidates, and the truth is the "
    f"mean of {PLAYS} real plays to the same horizon. The fashion logs (Saito et al., Open Bandit "
    "Dataset) have 10,000 rows each. Their true rates are unknown, so most lines keep the real "
    "items, positions and propensities, and draw clicks from made-up rates for each item."
)


def _line(work, pairs):
    """From each log's estimate, or None if it was refused, and its truth."""
    given = [(estimate, truth) for estimate, truth in pairs if estimate is not None]
    refused = f", {len(pairs) - len(given)} refused" * (len(given) < len(pairs))
    if not given:
        return Line(work, refused[2:])
    held = sum(it.low <= truth <= it.high for it, truth in given)
    value, low, high = np.mean([(it.value, it.low, it.high) for it, _ in given], axis=0)
    truth = np.mean([truth for _, truth in given])
    ours = f"{held} of {len(given)} hold{refused}; mean {value:.3g} ({low:.3g} to {high:.3g})"
    return Line(work, ours, "the truth", f"{truth:.3g}", value / truth)


class _Shop(Shop):
    """Its visits name only so many candidates."""

    def __init__(self, seed, candidates):
        super().__init__(seed, ITEMS, 10_000)
        self._count = candidates

    def visit(self):
        visit, count = super().visit(), self._count
        return visit._replace(candidates=visit.candidates[:count], log_odds=visit.log_odds[:count])


class _Logging(OurSlates):
    """A campaign that notes each visit, and what it would earn from other policies."""

    def __init__(self, shop, seed, path):
        super().__init__(shop, seed)
        model, self.visits, self._made = ma.Adaptive(True), [], []
        self.campaign = ma.Campaign.create(path, self.bandit.space, model, seed=seed, window=None)

    def request(self, visit):
        self.visits.append(visit)
        return super().request(visit)

    def slate(self, context, candidates):
        made = self.campaign.choose_slate(SLATE, context=context, among=candidates)
        self._made += made
        return [decision.action for decision in made]

    def learn(self, results):
        self.campaign.observe_many(self._made, [click for *_, click in results])
        self._made = []


def logged(shop, seed, path, slates):
    logger = _Logging(shop, seed, path)
    with logger.campaign.transaction():
        trade(shop, logger, slates)
    return logger


def _rates(visit, places):
    return expit(visit.log_odds[places] + POSITIONS)


def _expected(policy, visit):
    context, candidates = policy.request(visit)
    rows = policy.bandit.rehearse(4, SLATE, slate=True, context=context, among=candidates)
    order = np.argsort(visit.candidates)
    return _rates(visit, order[np.searchsorted(visit.candidates, rows, sorter=order)]).mean()


def campaigns(folder, count):
    found = {"uniform": [], "a trained policy": []}
    for seed in range(1000, 1000 + LOGS):
        shop = _Shop(seed, count)
        trade(shop, trained := OurSlates(shop, seed), SLATES)
        logger = logged(shop, seed + LOGS, folder / f"{seed}-{count}.campaign", SLATES)
        uniform = np.mean([_rates(it, np.arange(count)[:, None]).mean() for it in logger.visits])
        learnt = np.mean([_expected(trained, visit) for visit in logger.visits])
        with logger.campaign as log:
            found["uniform"].append((ma.evaluate(log).doubly_robust, uniform))
            found["a trained policy"].append(
                (ma.evaluate(log, trained.bandit).doubly_robust, learnt)
            )
    for policy, pairs in found.items():
        yield _line(f"shop, a campaign's log, {count} candidates: {policy}", pairs)


def _random_log(shop, names):
    rows = []
    for visit in (shop.visit() for _ in range(SLATES)):
        offered = [names[row] for row in visit.candidates]
        context = {f"context_{key}": value for key, value in visit.context.items()}
        clicks = visit.luck < _rates(visit, np.arange(SLATE))  # candidates come in a random order
        shown = ({"slot": at, "item": offered[at], "click": clicks[at]} for at in range(SLATE))
        rows += (it | {"propensity": 1 / FEW, "candidates": offered} | context for it in shown)
    return pl.DataFrame(rows)


def _played(shop, seed, decisions):
    policy, rates = OurSlates(shop, seed), []
    while len(rates) < decisions:
        context, candidates = policy.request(visit := shop.visit())
        shown = policy.slate(context, candidates)
        rates += [*_rates(visit, [*map(candidates.index, shown)])]
        clicks = (visit.luck < rates[-SLATE:]).astype(float)
        policy.learn([*zip([context] * SLATE, shown, range(SLATE), clicks, strict=True)])
    return np.mean(rates)


def replays():
    pairs = []
    for seed in range(1000, 1000 + LOGS):
        shop = _Shop(seed, FEW)
        fresh = OurSlates(shop, seed)
        replay = ma.evaluate(_random_log(shop, fresh.names), fresh.bandit, replay=True).replay
        plays = [_played(shop, seed + LOGS * at, replay.horizon) for at in range(PLAYS)]
        pairs.append((replay.estimate, np.mean(plays)))
    yield _line(f"shop, a random log: the default model's first {replay.horizon} decisions", pairs)


def _arms(seed):
    return ma.Bandit(ma.Catalogue([*map(str, range(34))]), ma.Adaptive(True), seed=seed)


def _played_arms(rates, seed, decisions, rng):
    """Like the logs, it learns from one slot of a slate at a time."""
    bandit, earned = _arms(seed), []
    for slot in rng.integers(3, size=decisions).tolist():
        item = bandit.choose_slate(3)[slot]
        earned.append(rates[int(item)])
        bandit.observe(item, float(rng.random() < earned[-1]), slot=slot)
    return np.mean(earned)


def fashion(data):
    logs = {name: pl.read_csv(data / f"fashion_{name}.csv") for name in ("random", "bts")}
    real = ma.evaluate(logs["bts"]).doubly_robust, logs["random"]["click"].mean()
    yield _line("fashion, real clicks: uniform from the Thompson log, against its own log", [real])
    for name, log in logs.items():
        found = {"uniform": [], "replay": []}
        for seed in range(1000, 1000 + LOGS):
            rng = np.random.default_rng(seed)
            rates = rng.beta(0.5, 2, 34)
            drawn = log.with_columns(click=rng.random(len(log)) < rates[log["item_id"]])
            found["uniform"].append((ma.evaluate(drawn).doubly_robust, rates.mean()))
            replay = ma.evaluate(drawn, _arms(seed), replay=True).replay
            seeds = range(seed, seed + LOGS * PLAYS * bool(replay.estimate), LOGS)
            plays = [_played_arms(rates, it, replay.horizon, rng) for it in seeds]
            found["replay"].append((replay.estimate, np.mean(plays or 0)))
        yield _line(f"fashion_{name}: uniform", found["uniform"])
        work = f"fashion_{name}: the default model's first {replay.horizon} decisions"
        yield _line(work, found["replay"])


def measure(data):
    with tempfile.TemporaryDirectory() as folder:
        for count in (CANDIDATES, FEW):
            yield from campaigns(Path(folder), count)
    yield from replays()
    if data is not None:
        yield from fashion(data)
