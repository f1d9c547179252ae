"""The built-in rules against their closed forms, and `Bandit.sample` against `Linear`'s."""

import numpy as np
import pytest
from scipy import stats

import manyarms as ma
from manyarms.rules import Auto, Greedy, Thompson, UpperBound
from manyarms.rules.upper_bound import farthest_point

RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((40, 3)).astype(np.float32).astype(float)
SEEN, REWARDS = FEATURES[:4] / 4, np.array([1.0, -0.5, 0.3, 0.8])
COVARIANCE = np.linalg.inv(np.eye(3) + SEEN.T @ SEEN / 0.25)
MEAN = COVARIANCE @ SEEN.T @ REWARDS / 0.25
ALPHA = 1e-3


def taught(space=None, **options):
    bandit = ma.Bandit(space or ma.Catalogue(FEATURES), ma.Linear(1.0, 0.5), seed=0, **options)
    bandit.observe_many(SEEN, REWARDS)
    return bandit


def bounds(points, width, sign):
    return sign * points @ MEAN + width * np.sqrt(np.vecdot(points @ COVARIANCE, points))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("rule", "width"), [(Greedy(), 0), (UpperBound(3), 3), (UpperBound(), 2)])
def test_a_rule_that_is_not_random_ranks_by_its_bound(rule, width, sign):
    bandit, order = taught(rule=rule, minimize=sign < 0), np.argsort(-bounds(FEATURES, width, sign))
    assert bandit.choose_many(3) == [order[0]] * 3
    assert bandit.choose_many(40, distinct=True) == order.tolist()
    assert bandit.choose(exclude=order[:2]) == order[2]
    assert bandit.rehearse(2, 3).tolist() == [order[:3].tolist()] * 2


@pytest.mark.parametrize("sign", [1, -1])
def test_no_point_of_a_ball_has_a_better_bound_than_the_chosen(sign):
    bandit = taught(ma.Ball(3, 2.0), rule=UpperBound(1.5), minimize=sign < 0)
    others = 2 * stats.uniform_direction(3).rvs(20_000, random_state=0)
    assert bounds(bandit.choose(), 1.5, sign) >= bounds(others, 1.5, sign).max()
    listed = others[:20]
    assert (bandit.choose(among=listed) == listed[bounds(listed, 1.5, sign).argmax()]).all()


@pytest.mark.parametrize("centre", [[0.0, 0.0], [0.3, -2.0], [0.0, 0.4], [5.0, 0.0]])
def test_the_farthest_point_of_an_ellipse(centre):
    root, angles = np.diag([2.0, 0.5]), np.linspace(0, 2 * np.pi, 20_001)
    edge = centre + np.column_stack([np.cos(angles), np.sin(angles)]) @ root
    found = farthest_point(np.array(centre), root @ root)
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(edge, axis=1).max())


@pytest.mark.parametrize(("horizon", "width"), [(5, 0), (6, 0.78), (10_000, 4.04), (4, 2)])
def test_the_default_width_follows_the_horizon(horizon, width):
    order = np.argsort(-bounds(FEATURES, width, 1))
    assert taught(rule=UpperBound(), horizon=horizon).choose() == order[0]
    planned = taught(rule=UpperBound(), horizon=horizon + 7 * (horizon > 4))
    assert planned.choose_many(8, distinct=True) == order[:8].tolist()


@pytest.mark.parametrize(("horizon", "scale"), [(5, 0.445), (10**6, 1), (None, 0.716)])
def test_the_automatic_scale_follows_the_horizon(horizon, scale):
    space, model = ma.Catalogue(np.eye(2)), ma.Linear(prior_mean=[1, 0])
    bandit = ma.Bandit(space, model, rule=Thompson("auto"), horizon=horizon, seed=0)
    wins = int((bandit.rehearse(4000) == 0).sum())
    right, wrong = stats.norm.cdf(1 / np.sqrt(2) / np.array([scale, 1.3 * scale]))
    assert stats.binomtest(wins, 4000, right).pvalue > ALPHA
    assert stats.binomtest(wins, 4000, wrong).pvalue < ALPHA


def test_a_last_batch_of_draws_is_varied_where_the_means_tie():
    bandit = ma.Bandit(
        ma.Catalogue(FEATURES), ma.Linear(), rule=Thompson("auto"), horizon=9, seed=0
    )
    assert len({*bandit.choose_many(9)}) > 1


def test_bounds_behind_a_steep_link_do_not_tie_at_one():
    bandit = ma.Bandit(
        ma.Catalogue([[1.0], [3.0], [2.0]]), ma.Logistic(1.0, 500), rule=UpperBound()
    )
    assert bandit.choose_many(3, distinct=True) == [1, 2, 0]


@pytest.mark.parametrize("factors", [3, 12])
@pytest.mark.parametrize("listed", [False, True])
def test_a_first_greedy_plate_is_not_the_top_of_the_table(factors, listed):
    levels = {f"f{at}": [*"abcdef"] for at in range(factors)}
    rows = {name: sorted(it * 36) for name, it in levels.items()} | {"dose": [1, 2, 3] * 72}
    bandit = ma.Bandit(
        ma.Catalogue(rows) if listed else ma.Grid(levels), rule=Greedy(), once=True, seed=0
    )
    plate = bandit.choose_many(12)
    for name in levels:
        assert len({rows[name][it] if listed else it[name] for it in plate}) > 2


def test_greedy_play_leaves_the_centre_of_a_ball():
    bandit = ma.Bandit(ma.Ball(3), ma.Linear(), rule=Greedy(), seed=0)
    assert np.linalg.norm(bandit.choose()) == pytest.approx(1)


@pytest.mark.parametrize("space", [ma.Catalogue(np.eye(2)), ma.Catalogue(["a", "b"])])
@pytest.mark.parametrize("scale", [0.5, 1, 2])
def test_scale_multiplies_the_spread_of_a_draw(space, scale):
    bandit = ma.Bandit(space, ma.Linear(prior_mean=[1, 0]), rule=Thompson(scale), seed=0)
    wins = int((bandit.rehearse(4000) == 0).sum())
    right, wrong = stats.norm.cdf(1 / np.sqrt(2) / np.array([scale, 1.5 * scale]))
    assert stats.binomtest(wins, 4000, right).pvalue > ALPHA
    assert stats.binomtest(wins, 4000, wrong).pvalue < ALPHA


def test_behind_a_link_a_draw_is_scaled_about_the_mean_parameter():
    # Halfway from the mean, 1, to either parameter is positive. A quarter further is not.
    model = ma.Finite.from_parameters([[2.5], [-0.5]], "logistic", slope=0.1)
    space = ma.Catalogue([[1.0], [-1.0]])
    assert {*ma.Bandit(space, model, rule=Thompson(0.5), seed=0).choose_many(50)} == {0}
    assert {*ma.Bandit(space, model, rule=Thompson(0.75), seed=0).choose_many(50)} == {0, 1}


@pytest.mark.parametrize("rule", [Thompson(0.5), UpperBound(), Greedy()], ids=repr)
def test_a_grid_too_large_to_list_is_searched(rule):
    grid = ma.Grid({name: [-1.0, 0.0, 0.5, 1.0] for name in "abcdefghijklmnop"})
    bandit = ma.Bandit(grid, ma.Linear(0.01, prior_mean=1), rule=rule, seed=0, once=True)
    totals = [sum(action.values()) for action in bandit.choose_many(3)]
    assert totals == [16, 15.5, 15.5]


@pytest.mark.parametrize("rule", [None, Thompson(), Auto()], ids=repr)
def test_a_stated_model_makes_the_choices_of_the_first_release(rule):
    space = ma.Catalogue([[x, y, x * y % 3] for x in range(-3, 4) for y in range(-3, 4)])
    bandit = ma.Bandit(space, ma.Linear(), rule=rule, seed=7)
    chosen = [bandit.choose(), *bandit.choose_many(3), *bandit.choose_many(4, distinct=True)]
    bandit.observe(chosen[0], 1.0)
    chosen += [bandit.choose(among=[*range(10, 20)]), *bandit.rehearse(2, 2).ravel().tolist()]
    assert chosen == [48, 48, 12, 36, 6, 13, 42, 5, 14, 42, 39, 42, 12]


@pytest.mark.parametrize("rule", [None, Greedy(), Thompson(0.1)], ids=repr)
def test_samples_are_joint_draws_from_the_posterior_whatever_the_rule(rule):
    bandit, rows = taught(rule=rule), FEATURES[5:8]
    draws = bandit.sample([5, 6, 7], 3000)
    root = np.linalg.cholesky(rows @ COVARIANCE @ rows.T)

    def pvalue(values):
        white = np.linalg.solve(root, (values - rows @ MEAN).T)
        return stats.kstest((white**2).sum(axis=0), "chi2", [3]).pvalue

    assert pvalue(draws) > ALPHA
    assert pvalue(np.random.default_rng(0).permuted(draws, axis=0)) < ALPHA
    assert pvalue(rows @ MEAN + 0.9 * (draws - rows @ MEAN)) < ALPHA
    assert (bandit.sample([6], 3000)[:, 0] == pytest.approx(draws[:, 1])) and not bandit.decisions
    assert bandit.choose_many(5) == taught(rule=rule).choose_many(5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Thompson(0),
        lambda: Thompson("wide"),
        lambda: UpperBound(9),
        lambda: UpperBound("2"),
        lambda: taught(rule="greedy"),
        lambda: taught(rule=Greedy),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ma.InputError, match="must be"):
        make()


def test_an_upper_bound_counts_the_doubt_about_an_actions_own_effect():
    bandit = ma.Bandit(ma.Catalogue([*"abcd"]), rule=UpperBound(4), seed=0)
    bandit.observe_many([*"abc"] * 20, np.tile([1.0, 0.0, -1.0], 20) + np.sin(np.arange(60)) / 10)
    assert bandit.choose() == "d"
