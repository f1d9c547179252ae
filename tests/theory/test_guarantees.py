import math
import re
from pathlib import Path

import numpy as np
import pytest

import manyarms as ma
from manyarms import theory
from manyarms.errors import UnsupportedError
from manyarms.theory import published, refutations
from manyarms.theory.bound_table import RESULTS

UNIT = ma.Linear(1, 1)


def test_g2_reads_its_constants_from_the_space(sphere):
    catalogue = ma.Catalogue(sphere(np.random.default_rng(0), 100_000, 16))
    assert ma.guarantee(catalogue, UNIT, 100_000).value == pytest.approx(7901.984655)
    assert ma.guarantee(catalogue, UNIT, 100_000, 100).value == pytest.approx(50959.21272)
    varying = ma.guarantee(catalogue, UNIT, 100_000, fixed_set=False)
    assert varying.value == ma.guarantee(ma.Ball(16), UNIT, 100_000).value
    assert str(varying) == "15,792 (guarantee: G2)"


@pytest.mark.parametrize(
    ("space", "model", "contexts", "expected"),
    [
        (lambda: ma.Ball(2, 3), ma.Linear([1, 2], 1), {}, (2, math.inf, 36, 45)),
        (lambda: ma.Box([0, -2], [1, 1]), ma.Linear(2, 1), {}, (2, math.inf, 20, 40)),
        (lambda: ma.Catalogue(list("abc")), ma.Linear([1, 3, 2], 1), {}, (3, 3, 9, 14)),
        (lambda: ma.Catalogue(list("ab")), ma.Linear(prior_cov=[[2, 1], [1, 3]]), {}, (2, 2, 3, 5)),
        (
            lambda: ma.Catalogue(np.array([[1.0, -1], [1, 1]])),
            ma.Linear(prior_cov=[[2, 1], [1, 3]]),
            {},
            (2, 2, 7, 10),
        ),
        (lambda: ma.Grid({"x": list("ab"), "y": list("cde")}), UNIT, {}, (5, 6, 2, 10)),
        (lambda: ma.Ball(2), UNIT, {"context_dim": 2, "context_norm": 3}, (6, math.inf, 10, 60)),
    ],
)
def test_gaussian_settings(space, model, contexts, expected):
    setting = theory.gaussian_setting(space(), model, **contexts)
    found = (setting.dim, setting.actions, setting.variance, setting.spread)
    assert found == pytest.approx(expected, rel=1e-6)


def test_the_trivial_bound_wins_where_it_is_smaller():
    space, finite = ma.Catalogue(["a", "b"]), ma.Finite([[0.51, 0.5], [0.5, 0.52]], noise_sd=1)
    bound = ma.guarantee(space, finite, 1000, 50)
    assert (bound.name, bound.value) == ("trivial", pytest.approx(15))
    assert ma.guarantee(ma.Catalogue(["a"]), UNIT, 1000).value == 0
    steep = ma.Finite.from_parameters([[1], [-1]], "logistic", slope=1e4)
    assert str(ma.guarantee(ma.Ball(1), steep, 9, fixed_set=False)) == "9 (guarantee: trivial)"


def test_a_removed_action_is_left_out_of_the_guarantee():
    means = np.array([[1, 0.9, 0.1], [1, 0.1, 0.9]])
    bandit = ma.Bandit(ma.Catalogue(list("abc")), finite := ma.Finite(means))
    assert ma.guarantee(bandit.space, finite, 10).value == 0
    bandit.remove(["a"])
    regret = theory.bayes_regret(ma.Finite(means[:, 1:]), 10)
    assert ma.guarantee(bandit.space, finite, 10).value >= regret > 0


def test_g1_and_g3_read_their_constants_from_the_problem(sphere):
    thetas = sphere(np.random.default_rng(0), 3000, 16)
    thetas = np.concatenate([thetas, -thetas])
    linear = ma.Finite.from_parameters(thetas, slope=0.5, rewards=(-0.5, 0.5))
    values = {bound.name: bound.value for bound in theory.all_bounds(ma.Ball(16), linear, 100_000)}
    assert values["G1"] == pytest.approx(7392.045636)
    assert values["DV Theorem 2"] == pytest.approx(10690.36123)
    logistic = ma.Finite.from_parameters(thetas, "logistic", slope=2)
    bound = ma.guarantee(ma.Ball(16), logistic, 100_000, fixed_set=False)
    assert (bound.name, bound.value) == ("G3", pytest.approx(15903.51461))


def test_g1_gives_seven_d_root_t_for_two_step_sampling_up_to_1e16():
    def constant(rounds):
        return theory.bounded_linear_bound(1, rounds, 2, width=2, reach=1) / math.sqrt(rounds)

    assert max(constant(10**power) for power in range(17)) <= 7 < constant(10**20)


class Unbounded(ma.Ball):
    def largest_norm(self, root=None):
        return math.inf


@pytest.mark.parametrize(
    ("space", "model", "options", "message"),
    [
        (ma.Ball(2), ma.Logistic(1), {}, "Logistic do not come from an exact posterior"),
        (ma.Ball(2), ma.Adaptive(), {}, "Adaptive do not come from an exact posterior"),
        (ma.Ball(2), None, {}, "default model"),
        (Unbounded(2), UNIT, {}, "not known to be bounded"),
        (ma.Catalogue(["a", "b"]), ma.Finite(np.eye(2)), {"fixed_set": False}, "G0: .*fixed set"),
        (ma.Catalogue(["a", "b"]), ma.Finite(np.eye(3)), {}, "3 actions"),
    ],
)
def test_a_refusal_names_the_assumption(space, model, options, message):
    with pytest.raises(UnsupportedError, match=message):
        ma.guarantee(space, model, 100, **options)


@pytest.mark.parametrize("refresh", [1, 2])
@pytest.mark.parametrize(
    "model",
    [
        UNIT,
        ma.Logistic(1),
        ma.Finite.from_parameters([[1, 0], [0, 1], [-0.6, 0.8]], noise_sd=1),
        ma.Finite.from_parameters([[1, 0], [0, 1], [-0.6, 0.8]], "logistic"),
    ],
)
def test_every_result_is_listed_with_its_status(model, refresh):
    table = theory.all_bounds(ma.Ball(2), model, 4, refresh)
    entries = [*table, *table.unmet]
    assert sorted((entry.name, entry.kind) for entry in entries) == sorted(RESULTS.items())
    for name, kind in RESULTS.items():
        assert f"({kind}: {name})" in str(table)
    for bound in table:
        assert all(bound.kind in text for text in (str(bound), repr(bound), f"{bound}"))


def test_each_counterexample_exceeds_its_claim_and_no_guarantee():
    found = theory.counterexamples()
    assert {case.name for case in found} == {f"X{number}" for number in range(1, 8)}
    assert all(case.actual > case.claim.value for case in found)
    assert {case.name for case in found if case.refutes} == {"X1", "X2", "X3", "X6"}
    assert all((case.claim.kind == "false") == case.refutes for case in found)
    assert all("centred" in case.claim.name for case in found if case.name == "X6")
    for finite, rounds, refresh, regret in [
        (refutations.flat_noise_problem(), 200, 1, 0.3165210891),
        (refutations.signs_problem(2.0**-8, 1), 4000, 2, 15.16647079),
        (refutations.signs_problem(1, 256), 4000, 2, 3882.616522),
    ]:
        space = ma.Catalogue(["a", "b"] if finite.actions is None else finite.actions)
        assert ma.guarantee(space, finite, rounds, refresh).value >= regret


def test_the_chained_theorem_fails_on_x6_only_with_shared_noise():
    size, problem = 2.0**-8, refutations.signs_problem(2.0**-8, 1)
    independent, shared = (
        theory.published_chained_bound(problem, problem.actions, 2, noise=noise)
        for noise in ("independent", "shared")
    )
    assert shared.kind == "vacuous"
    assert independent.value * math.sqrt(2000) == pytest.approx(74.5, abs=0.05)
    # Two different actions then reveal θ, and half of the pairs differ.
    assert shared.value == pytest.approx(math.sqrt(8) * size, rel=1e-4)


def test_shared_outcomes_teach_what_their_joint_law_does():
    # One uniform makes both rewards: under either parameter they differ a fifth of the time.
    finite = ma.Finite([[0.6, 0.4], [0.4, 0.6]])
    alone = math.log(2) + 0.6 * math.log(0.6) + 0.4 * math.log(0.4)
    ratio = 0.1**2 / ((0.2 * math.log(2) + alone) / 2)
    bound = theory.published_chained_bound(finite, [0, 1], 2, noise="shared")
    assert bound.value == pytest.approx(math.sqrt(4 * ratio * math.log(2)))


def test_x4s_shortcut_agrees_with_the_whole_problem():
    members = np.array([[mask >> bit & 1 for bit in range(7)] for mask in range(128)])
    subsets, ones, tilt = members[members.sum(axis=1) == 2] / math.sqrt(2), np.ones((21, 1)), 0.75
    thetas = np.hstack([subsets, -tilt * ones]) / math.hypot(1, tilt)
    finite = ma.Finite.from_parameters(thetas, "logistic", slope=20)
    whole = theory.information_ratio(finite.on(np.hstack([subsets, ones]) / math.sqrt(2)))
    assert refutations.subsets_ratio(7, 2, 20)[0] == pytest.approx(whole)


def test_published_formulas():
    assert published.dv_theorem_4(2, 8, 10, 0.25).value == pytest.approx(
        4 * math.sqrt(8 * math.log(15))
    )
    assert published.dv_proposition_4(3, 0.5).value == 27
    assert published.cell_count(2, 1 / 16, 1).value == 17**2
    assert published.cell_count(2, 2, 1).value == 9


def test_the_manual_names_only_functions_that_exist_and_all_that_are_published():
    page = (Path(__file__).parents[2] / "docs" / "mathematics" / "theory.md").read_text()
    rows = [line for line in page.splitlines() if re.match(r"\| (DV|GROS) ", line)]
    named = {name for row in rows for name in re.findall(r"`([a-z_.0-9]+)`", row)}
    formulas = {f"published.{name}" for name in vars(published) if re.match("dv_|gros_", name)}
    assert formulas <= named
    for name in named:
        assert hasattr(published if "." in name else theory, name.split(".")[-1]), name


def test_a_problem_holds_only_the_actions_on_offer():
    model = ma.Finite.from_parameters([[1.0], [-1.0]], noise_sd=1)
    bandit = ma.Bandit(ma.Catalogue([[0.0], [1.0], [9.0]]), model)
    bandit.remove(2)
    for space in (bandit.space, ma.Grid({"a": [0, 1, 9]}, where="a < 5")):
        assert model.on(space).actions.tolist() == [[0], [1]]


def test_a_search_that_may_be_local_has_no_guarantee():
    factors = {f"x{i}": range(10) for i in range(8)}
    assert ma.guarantee(ma.Grid(factors, "x0 + x1 < 9"), ma.Linear(1, 1), 100).name[:2] == "G2"
    with pytest.raises(ValueError, match="may be local"):
        ma.guarantee(ma.Grid(factors, f"{' + '.join(factors)} < 30"), ma.Linear(1, 1), 100)
