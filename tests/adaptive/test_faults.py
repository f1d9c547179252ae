"""What Adaptive must get right on every kind of numeric or contextual problem."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import manyarms as ma

KINDS = ["few", "wide", "box", "items", "features", "box in context"]
LISTED = ["few", "wide", "items", "features"]
WIDTHS = {"few": 2, "wide": 12, "items": 2, "features": 12}


@dataclass
class Problem:
    """The reward rises with the first column, from 0 to 1. Columns may be put in other units."""

    kind: str
    stretch: float = 1.0
    shift: float = 0.0

    def __post_init__(self):
        self.listed = self.kind in LISTED
        self.points = np.random.default_rng(0).random((80, WIDTHS.get(self.kind, 2)))
        self.actions = list(range(80)) if self.listed else list(self.points)

    def bandit(self, model=None, **options):
        numbers = self.points.copy()
        numbers[:, 0] = self.shift + self.stretch * numbers[:, 0]
        if not self.listed:
            return ma.Bandit(ma.Box([0, 0], [1, 1]), model, seed=3, **options)
        source = self.actions if self.kind == "items" else numbers
        return ma.Bandit(ma.Catalogue(source), model, seed=3, **options)

    def context(self, turn):
        if self.kind in ("few", "wide", "box"):
            return None
        return {"hour": self.shift + self.stretch * (turn % 5), "place": "abc"[turn % 3]}

    def mean(self, action):
        return (self.points[action] if self.listed else action)[0]

    def play(self, bandit, turns, reward=lambda value: value):
        chosen = []
        for turn in turns:
            chosen.append(action := bandit.choose(context=self.context(turn)))
            value = self.mean(action) + 0.1 * np.random.default_rng(turn).normal()
            bandit.observe(action, reward(value), context=self.context(turn))
        return np.array(chosen)

    def teach(self, bandit, reward, repeats=1, **options):
        """Observe each of the 80 actions, `repeats` times."""
        actions = self.actions * repeats
        contexts = self.context(0) and [*map(self.context, range(len(actions)))]
        rewards = [reward(self.mean(action)) for action in actions]
        bandit.observe_many(actions, rewards, contexts=contexts, **options)

    def quality(self, bandit):
        return np.mean([*map(self.mean, bandit.choose_many(30, context=self.context(0)))])

    def predict(self, bandit):
        return bandit.predict(self.actions, context=self.context(0))[:, 1:].to_numpy()


@pytest.fixture(params=KINDS)
def problem(request):
    return Problem(request.param)


def test_a_restored_or_pickled_bandit_carries_on_alike(problem):
    first, second = problem.bandit(half_life=200), problem.bandit(half_life=200)
    problem.teach(first, np.sin, 4)
    problem.play(first, range(7))
    second.restore(first.state())
    third = pickle.loads(pickle.dumps(first))
    first.best(context=problem.context(0))
    problem.predict(first)
    expected = problem.play(first, range(7, 20))
    for twin in (second, third):
        np.testing.assert_array_equal(problem.play(twin, range(7, 20)), expected)


@pytest.mark.parametrize("kind", LISTED)
def test_units_of_rewards_and_columns_change_nothing(kind):
    plain, other = Problem(kind), Problem(kind, stretch=1e6, shift=-3e7)
    expected = plain.play(plain.bandit(), range(15))
    np.testing.assert_array_equal(other.play(other.bandit(), range(15)), expected)
    for unit, level in ((1e-40, 0), (1e90, 0), (1, -1e6)):
        chosen = plain.play(plain.bandit(), range(15), lambda y, u=unit, a=level: a + u * y)
        np.testing.assert_array_equal(chosen, expected)


def test_choices_spread_before_any_data(problem):
    chosen = problem.bandit().choose_many(60, context=problem.context(0))
    assert len(np.unique(chosen, axis=0)) > 12


@pytest.mark.parametrize(("level", "binary"), [(0.0, False), (-0.1, False), (0.0, True)])
def test_it_keeps_exploring_while_rewards_are_constant_and_then_learns(problem, level, binary):
    bandit = problem.bandit(ma.Adaptive(binary=binary))
    problem.teach(bandit, lambda mean: level, 125)
    assert len(np.unique(bandit.choose_many(60, context=problem.context(0)), axis=0)) > 8
    assert np.isfinite(problem.predict(bandit)).all()
    problem.teach(bandit, lambda mean: level + (mean > 0.7), 10)
    assert problem.quality(bandit) > 0.7


def test_minimize_finds_the_lowest(problem):
    bandit = problem.bandit(minimize=True)
    problem.teach(bandit, lambda mean: mean, 3)
    assert problem.quality(bandit) < 0.15


def test_forgetting_recovers_after_the_best_action_changes(problem):
    bandit = problem.bandit(half_life=80)
    problem.teach(bandit, lambda mean: mean, 20)
    assert problem.quality(bandit) > 0.8
    for _ in range(3):
        problem.teach(bandit, lambda mean: 1 - mean, 2)
    assert problem.quality(bandit) < 0.25


def test_predictions_stay_near_the_rewards_after_they_change(problem):
    bandit = problem.bandit()
    problem.teach(bandit, lambda mean: mean, 20)
    for _ in range(10):
        problem.teach(bandit, lambda mean: 1 - mean, 4)
        assert np.abs(problem.predict(bandit)[:, 0] - 0.5).max() < 1.5


def test_counts_of_clicks_give_rates_and_more_trials_narrow_them(problem):
    widths, rates = [], np.array([0.01 + 0.04 * problem.mean(a) for a in problem.actions])
    for trials in (100, 100_000):
        bandit, rng = problem.bandit(ma.Adaptive(binary=True)), np.random.default_rng(1)
        clicks = lambda mean, n=trials, rng=rng: rng.binomial(n, 0.01 + 0.04 * mean)  # noqa: E731
        problem.teach(bandit, clicks, 3, trials=np.full(240, trials))
        mean, low, high = problem.predict(bandit).T
        assert low.min() >= 0
        widths.append(np.mean(high - low))
    assert widths[1] < widths[0] / 2
    assert np.abs(mean - rates).mean() < rates.std() / 5
    assert np.mean((low <= rates) & (rates <= high)) > 0.7


@pytest.mark.parametrize("repeats", [0, 10])
def test_samples_agree_with_predictions(problem, repeats):
    bandit, draws, context = problem.bandit(), 2000, problem.context(1)
    problem.play(bandit, range(25))
    problem.teach(bandit, np.random.default_rng(0).normal, repeats)
    actions = problem.actions[:20]
    _, low, high = bandit.predict(actions, context=context, level=0.8)[:, 1:].to_numpy().T
    rewards = bandit.sample(actions, draws, context=context)

    def error(rewards):
        return abs(((low <= rewards) & (rewards <= high)).mean() - 0.8)

    # A curve's prior draw has finitely many waves, so it is allowed a little more than chance.
    tolerance, middle = 4 * np.sqrt(0.16 / draws) + 0.02, np.median(rewards, axis=0)
    assert error(rewards) < tolerance
    assert error(middle + 0.7 * (rewards - middle)) > tolerance  # planted bug


@pytest.mark.parametrize("kind", ["few", "wide", "features"])
def test_constant_and_duplicate_columns_do_no_harm(kind):
    problem = Problem(kind)
    problem.points = np.column_stack([problem.points, problem.points[:, 0], np.full(80, 1e7)])
    bandit = problem.bandit()
    problem.teach(bandit, lambda mean: mean, 2)
    assert problem.quality(bandit) > 0.85


@pytest.mark.parametrize("kind", ["few", "wide", "features"])
def test_added_rows_and_loose_candidates_are_judged_by_their_columns(kind):
    problem = Problem(kind)
    bandit, context = problem.bandit(), problem.context(0)
    problem.teach(bandit, lambda mean: mean, 2)
    rows = np.full((30, problem.points.shape[1]), 0.5)
    rows[:, 0] = np.linspace(0, 1.3, 30)
    assert bandit.choose(candidates=rows[::10], context=context) == 2
    bandit.observe(rows[3], rows[3, 0], context=context)
    added = bandit.add(rows)
    assert bandit.best(context=context)["action"][0] in added[-3:]
    twin = problem.bandit()
    twin.restore(bandit.state())
    assert twin.choose_many(9, context=context) == bandit.choose_many(9, context=context)


@pytest.mark.parametrize("kind", ["wide", "box", "items"])
def test_the_state_levels_off(kind):
    problem, rng, sizes = Problem(kind), np.random.default_rng(0), []
    bandit = problem.bandit()
    for count in (1 << 17, 1 << 17, 1 << 17):
        actions = rng.integers(80, size=count) if problem.listed else rng.random((count, 2))
        bandit.observe_many(actions, rng.normal(size=count), contexts=problem.context(0))
        sizes.append(sum(array.nbytes for array in bandit.state().values()))
    # A full pool grows and is cut back in turn, by up to a quarter of its capacity.
    assert max(sizes) <= 1.3 * sizes[0] < (1e7 if problem.listed else 3e7)


@pytest.mark.filterwarnings("error")
def test_results_in_two_tight_clusters_are_learnt():
    doses = [10.0, 10.1, 10.2, 10.3, 50.0, 50.1, 50.2, 50.3]
    bandit = ma.Bandit(ma.Grid({"dose": ma.Range(0, 60)}))
    bandit.observe_many([{"dose": dose} for dose in doses], doses)
    means = bandit.predict([{"dose": 10.1}, {"dose": 50.2}])["mean"].to_list()
    assert means == pytest.approx([10, 50], abs=5)
