"""Every value in theory_cases.json, apart from the certificates."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import manyarms as ma
from manyarms import theory
from manyarms.theory import published, refutations

CASES = json.loads(Path(__file__).with_name("theory_cases.json").read_text())["cases"]
CONSTRUCTIONS = ("resample", "two_point")


def assert_matches(actual, expected, path=""):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value, f"{path}/{key}")
    elif isinstance(expected, list) and isinstance(expected[0], dict):
        for place, pair in enumerate(zip(actual, expected, strict=True)):
            assert_matches(*pair, f"{path}/{place}")
    else:
        expected = np.array(expected, float)
        assert np.shape(actual) == expected.shape, path
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-12, err_msg=path)


def first_round(finite, cells):
    targets = {"theta": "parameter", "best_action": "action", "psi": cells}
    first = theory.one_round(finite)
    return {
        "best_action": first.best_actions,
        "action_law": first.action_law,
        "one_step_regret": first.regret,
        "entropy": {name: theory.entropy(finite, of) for name, of in targets.items()},
        "gain": {name: theory.information_gain(finite, of) for name, of in targets.items()},
        "ratio": {name: theory.information_ratio(finite, of) for name, of in targets.items()},
    }


def information_ratios(prior, means, cells):
    return first_round(ma.Finite(means, prior), cells)


def edge_cases(prior, rewards, cells, T, probs, point_mass):
    finite = ma.Finite(prior=prior, probs=probs, rewards=rewards)
    certain = ma.Finite(prior=point_mass, probs=probs, rewards=rewards)
    return first_round(finite, cells) | {
        "bayes_regret": theory.bayes_regret(finite, T),
        "point_mass_ratio": theory.information_ratio(certain),
    }


def bayes_regret(prior, means, T, periods):
    finite = ma.Finite(means, prior)
    return {
        "bayes_regret": [theory.bayes_regret(finite, T, period) for period in periods],
        "round_ratios": theory.round_ratios(finite, T),
        "proposition_1_bound": theory.entropy_bound(finite, T),
    }


def rate_distortion(prior, means, eps, slopes):
    finite = ma.Finite(means, prior)
    return {
        "distortion": theory.distortion(finite),
        "first_fit_cells": [theory.partition(finite, each).cells for each in eps],
        "first_fit_entropy": [theory.partition_rate(finite, each, exact=False) for each in eps],
        "rate": [theory.partition_rate(finite, each) for each in eps],
        "blahut_arimoto": [theory.blahut_arimoto(finite, slope)._asdict() for slope in slopes],
    }


def two_point_reduction(x, y, weights):
    return {"j_k_r": list(map(theory.two_point_reduction, x, y, weights))}


def compressed_ts(prior, means, cells, T):
    finite = ma.Finite(means, prior)
    return {
        "eps": theory.as_partition(finite, cells).eps,
        "bayes_regret": theory.bayes_regret(finite, T),
    } | {
        way: vars(theory.compressed_round(finite, cells, way))
        | {
            "round_ratios": theory.compressed_ratios(finite, cells, T, construction=way),
            "theorem_1_bound": theory.compressed_bound(finite, cells, T, construction=way),
        }
        for way in CONSTRUCTIONS
    }


def nets(points, eps):
    nested = theory.nested_quantisation(points)
    return {
        "greedy_net": theory.greedy_net(points, eps).centres,
        "covering_number": theory.covering_number(points, eps),
        "k0": nested.first_level,
        "levels": nested.centres,
        "greedy_radii": theory.covering_radii(points),
        "exact_radii": theory.covering_radii(points, exact=True),
        "greedy_integral": theory.entropy_integral(points),
        "exact_integral": theory.entropy_integral(points, exact=True),
    }


def link_fields(link):
    own = {f"link_{name}": getattr(link, name) for name in ("regret", "gain", "ratio")}
    return vars(link) | own | {"law_of_f": link.law}


def chain(prior, means, points, T):
    finite, nested = ma.Finite(means, prior), theory.nested_quantisation(points)
    return {
        "k0": nested.first_level,
        "levels": nested.centres,
        "one_step_regret": theory.bayes_regret(finite, 1),
        "bayes_regret": theory.bayes_regret(finite, T, 2),
    } | {
        way: {
            "links": list(map(link_fields, theory.chain_links(finite, points, construction=way))),
            "measured_bound": theory.chained_bound(finite, points, T, construction=way),
        }
        for way in CONSTRUCTIONS
    }


def x1_gaussian_noise(sigma):
    finite = refutations.signs_problem(0.5, sigma)
    alone = theory.compressed_round(finite, "parameter")
    return vars(theory.one_round(finite)) | {
        "published": published.dv_footnote_1(1).value,
        "corrected": alone.regret**2 / alone.pinsker_gain,
    }


def x2_small_slope(C, N, T):
    finite = refutations.flat_noise_problem(C, N)
    return {
        "ratio": theory.information_ratio(finite),
        "proposition_5": published.dv_proposition_5(1, C).value,
        "bayes_regret": theory.bayes_regret(finite, T),
        "theorem_3": published.dv_theorem_3(1, T, C).value,
    }


def x3_logistic_conjecture(N, beta):
    ratio = theory.information_ratio(refutations.cone_problem(N, beta))
    return {"ratio": ratio, "conjectured": published.dv_conjecture_1(3).value}


def x4_logistic_alignment(n, w, beta):
    ratio, alignment = refutations.subsets_ratio(n, w, beta)
    claim = published.alignment_claim(n + 1, alignment).value
    return {"d": n + 1, "alpha": alignment, "sixteen_d_over_alpha_squared": claim, "ratio": ratio}


def x5_expected_distortion(prior, means, T):
    finite = ma.Finite(means, prior)
    rate, eps = theory.blahut_arimoto(finite, 5)
    assert rate < 1e-9
    return {"eps": eps, "false_bound": eps * T, "bayes_regret": theory.bayes_regret(finite, T)}


def x6_chained_bound(h, T):
    finite = refutations.signs_problem(h, 1)
    (link,) = theory.chain_links(finite, finite.actions)
    integral = theory.entropy_integral(finite.actions)
    return link_fields(link) | {
        "proposition_2": published.gros_proposition_2(1, link.level).value,
        "bayes_regret": refutations.signs_regret(h, 1, T, 2),
        "theorem_2": published.gros_theorem_2(1, T, link.level, [link.entropy]).value,
        "corollary_1": published.gros_corollary_1(1, T, integral).value,
        "scaled_regret": refutations.signs_regret(1, 1 / h, T, 2),
        "proposition_3": published.gros_proposition_3(1, T).value,
    }


def x7_coupled_pair(N):
    return link_fields(theory.chain_links(*refutations.coupled_problem(N))[-1])


def closed_forms(d, T, logistic):
    slope, spread = logistic["beta"], logistic["L"] ** 2 * logistic["trace"]
    return {
        "dv_theorem_2": published.dv_theorem_2(d, T).value,
        "g1": theory.bounded_linear_bound(d, T),
        "g3": theory.logistic_bound(
            d, T, logistic["m"], slope=slope, largest_score=logistic["M"], spread=spread
        ),
        "gros_constant": published.unit_ball_series(),
    }


def gaussian_guarantee(settings):
    def evaluate(d, K, T, m, sigma, v, spread, fixed_set):
        setting = theory.GaussianSetting(d, K, sigma, v, spread)
        bound = min(setting.bound(T, m), setting.fixed_set_bound(T, m) if fixed_set else math.inf)
        return {"bound": bound, "W": setting.total_variance(T, m), "cap": setting.cap(T, m)}

    return {"results": [evaluate(**setting) for setting in settings]}


@pytest.mark.parametrize(
    "case", [case for case in CASES if case["name"] != "certificates"], ids=lambda c: c["name"]
)
def test_reference_case(case):
    assert_matches(globals()[case["name"]](**case["inputs"]), case["expected"])
