import itertools
import pickle

import numpy as np
import pytest
from scipy.optimize import linprog

from manyarms import Ball, Box, Polytope
from manyarms.errors import InputError, LimitError, UnsupportedError
from manyarms.scores.weights import Weights


def random_polytope(dim=6, count=40):
    rng = np.random.default_rng(0)
    return Polytope(rng.normal(size=(count, dim)), rng.uniform(0.5, 2, count))


def simplex(dim):
    """Degenerate at every vertex, as the equality takes two rows."""
    return Polytope(np.vstack([-np.eye(dim), np.ones(dim), -np.ones(dim)]), [0] * dim + [1, -1])


SPACES = [
    Ball(6, 2.5),
    Box([-1, 0, 2, -3, 5, 0], [1, 4, 2, -1, 6, 1]),
    random_polytope(),
    simplex(6),
]


@pytest.mark.parametrize("space", SPACES, ids=repr)
class TestEverySpace:
    def test_nothing_in_the_sample_beats_the_best_point(self, space):
        weights = np.random.default_rng(1).normal(size=(20, 6))
        found, sample = space.top(Weights(weights)), space.schema.sample()
        assert space.contains(sample.numbers).all()
        assert space.contains(found.points[:, 0]).all()
        assert (found.values + 1e-12 >= Weights(weights).values(sample)).all()
        assert np.array_equal(found.points[:, 0], [space.argmax(row) for row in weights])

    @pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e99])
    def test_the_scale_of_the_weights_does_not_matter(self, space, scale):
        weights = np.array([1, -2, 3, 0.5, -1, 2])
        assert space.argmax(weights * scale) == pytest.approx(space.argmax(weights))

    def test_zero_weights_give_an_action(self, space):
        assert space.contains(space.argmax(np.zeros(6))[None]).all()

    def test_rounded_actions_pass_and_others_are_refused(self, space):
        action = space.argmax(np.arange(1.0, 7))
        assert space.locate(action.astype(np.float32))[1] == pytest.approx(action, abs=1e-6)
        for bad in (action + 0.01, action * np.nan, action[:5], "a"):
            with pytest.raises(InputError, match="action"):
                space.locate(bad)

    def test_among_ranks_listed_points(self, space):
        points, score = space.schema.sample().numbers[:9], Weights(np.ones((1, 6)) + np.eye(6)[0])
        best = points[np.argsort(-points @ score.matrix[0])[:3]]
        assert np.array_equal(space.top(score, 3, among=points).points[0], best)
        for options in ({"k": 2}, {"among": [True] * 6}, {"among": "x0 > 1"}):
            with pytest.raises(UnsupportedError):
                space.top(score, **options)

    def test_largest_norm_is_never_too_small(self, space):
        rng = np.random.default_rng(2)
        root, points = rng.normal(size=(6, 4)), space.argmax_many(rng.normal(size=(300, 6)))
        for matrix, bound in ((root, space.largest_norm(root)), (np.eye(6), space.largest_norm())):
            longest = np.linalg.norm(points @ matrix, axis=1).max()
            assert longest - 1e-12 <= bound < 2.5 * longest


def test_closed_forms():
    assert Ball(2, 10).argmax([3, -4]) == pytest.approx([6, -8])
    assert Ball(2).project(np.array([[3.0, 4], [0.1, 0]])).tolist() == [
        pytest.approx([0.6, 0.8]),
        [0.1, 0],
    ]
    assert Box([0, 2, -1], [1, 2, 1]).argmax([5, -1, -1]).tolist() == [1, 2, -1]
    assert Box(0, 1).encode([0.2, 0.3]).numbers.shape == (2, 1)


def test_the_bound_for_a_large_box_lies_above_every_corner():
    rng = np.random.default_rng(3)
    box, root = Box(-rng.random(13), rng.random(13)), rng.normal(size=(13, 13))
    corners = np.array(list(itertools.product(*zip(box.low, box.high, strict=True))))
    assert box.largest_norm(root) >= np.linalg.norm(corners @ root, axis=1).max()
    assert box.largest_norm(3 * np.eye(13)) == pytest.approx(3 * box.largest_norm())


def test_a_polytope_agrees_with_linprog_in_any_units():
    space, rng = random_polytope(), np.random.default_rng(4)
    units, row_scales = 10.0 ** np.linspace(-8, 8, 6), 10.0 ** rng.uniform(-8, 8, 40)
    stretched = Polytope(space.A / units * row_scales[:, None], space.b * row_scales)
    for weights in rng.normal(size=(10, 6)):
        wanted = linprog(-weights, space.A, space.b, bounds=(None, None)).x
        assert space.argmax(weights) == pytest.approx(wanted)
        assert stretched.argmax(weights / units) / units == pytest.approx(wanted)


def test_huge_idle_bounds_do_not_blur_a_polytope():
    space = Polytope([[-1, 0], [0, -1], [1, 1], [1, 0], [0, 1]], [0, 0, 1e-3, 1e15, 1e15])
    assert space.argmax([1, 2]).tolist() == [0, 1e-3]
    assert not space.contains(np.array([[1e-3, 1e-5]]))[0]


@pytest.mark.parametrize(
    "space",
    [random_polytope(), simplex(6), Polytope(np.vstack([np.eye(6), -np.eye(6)]), np.full(12, 0.3))],
)
def test_the_warm_basis_never_changes_a_bit_of_the_answer(space):
    rng = np.random.default_rng(5)
    weights = np.vstack([rng.normal(size=(30, 6)), rng.integers(-1, 2, (30, 6)), space.A[:5]])
    warm = space.private()
    for row in rng.permutation(weights):
        assert np.array_equal(warm.argmax(row), pickle.loads(pickle.dumps(warm)).argmax(row))


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: Ball(0), InputError, "dim"),
        (lambda: Ball(10**9), LimitError, "dim"),
        (lambda: Ball(2, -1), InputError, "radius"),
        (lambda: Box([0, 2], [1, 1]), InputError, r"empty: low\[1\]"),
        (lambda: Box([0, 0], [1, np.inf]), InputError, r"high\[1\]"),
        (lambda: Box([0, 0], [1, 1, 1]), InputError, "one length"),
        (lambda: Polytope([[1], [-1]], [0, -1]), InputError, "empty"),
        (lambda: Polytope([[1], [-1], [0]], [1, 1, -1]), InputError, "empty"),
        (
            lambda: Polytope([[1, 0], [-1, 0], [0, 1]], [1, 1, 1]),
            InputError,
            r"x\[1\] has no lower",
        ),
        (lambda: Polytope([[1, 1]], [1]), InputError, "bound the set"),
        (lambda: Polytope(np.empty((0, 2)), []), InputError, "bound the set"),
        (lambda: Polytope([[1], [-1]], [1]), InputError, "shape"),
        (lambda: Polytope(np.ones((400, 300)), np.ones(400)), LimitError, "variables"),
    ],
)
def test_bad_sets_are_refused(make, error, words):
    with pytest.raises(error, match=words):
        make()
