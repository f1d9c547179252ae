"""The papers' numbered bounds, evaluated as printed. Each comes with its status.

DV is Dong and Van Roy (2018), for Thompson sampling. GROS is Gouverneur, Rodríguez-Gálvez,
Oechtering and Skoglund, for its two-step form. X1 to X7 are the `counterexamples`.

GROS's bounds are *vacuous* as printed, since their smooth rewards force zero regret. They are false
only if smoothness is read as centred.
"""

import math
from collections.abc import Sequence

from manyarms.checks import finite_array, positive, whole_number
from manyarms.errors import InputError
from manyarms.protocols import Bound

_UNIT = "|a| ≤ 1 and |θ| ≤ 1"
_LINEAR = ("means are a·θ/2", "rewards span at most 1")
SMOOTH = "rewards are smooth: as printed that forces zero regret; read as centred, X6 refutes it"
_SMOOTH = (SMOOTH, "means are a·θ", "refresh is 2")


def _dim(dim: int) -> int:
    return whole_number("dim", dim)


def _rounds(rounds: int) -> int:
    return whole_number("rounds", rounds)


def dv_proposition_3(dim: int) -> Bound:
    """The information ratio of a linear bandit is at most d/2."""
    return Bound(_dim(dim) / 2, "guarantee", "DV Proposition 3", _LINEAR)


def dv_footnote_1(dim: int) -> Bound:
    """The same under ¼-sub-Gaussian noise. See X1."""
    return Bound(_dim(dim) / 2, "false", "DV footnote 1", ("the noise is ¼-sub-Gaussian",))


def dv_proposition_4(dim: int, eps: float) -> Bound:
    """(1 + 1/ε)^d cells suffice for a linear bandit. See `dv_proposition_6`."""
    cells = dv_proposition_6(dim, eps, 0.5)
    return Bound(cells.value, cells.kind, "DV Proposition 4", (_LINEAR[0], *cells.assumptions))


def dv_proposition_6(dim: int, eps: float, lipschitz: float) -> Bound:
    """(1 + 2C/ε)^d cells suffice. Its proof takes a radius for a diameter.

    `cell_count` implies it for ε ≤ C/4. Above that it is unproved.
    """
    share = positive("lipschitz", lipschitz) / positive("eps", eps)
    needs = (_UNIT, "the link's slope is at most C", "proved only for ε ≤ C/4")
    return Bound(_power(1 + 2 * share, dim), "conditional", "DV Proposition 6", needs)


def cell_count(dim: int, eps: float, lipschitz: float) -> Bound:
    """Propositions 4 and 6 corrected: the smaller of (1 + 4C/ε)^d and (1 + 4√(C/ε))^d."""
    share = positive("lipschitz", lipschitz) / positive("eps", eps)
    cells = _power(1 + 4 * min(share, math.sqrt(share)), dim)
    needs = (_UNIT, "the link's slope is at most C")
    return Bound(cells, "guarantee", "DV Proposition 6, corrected", needs)


def _power(base: float, dim: int) -> float:
    return base**dim if _dim(dim) * math.log(base) < 700 else math.inf


def dv_theorem_2(dim: int, rounds: int) -> Bound:
    """d√(T log(3 + 3√(2T)/d)) for linear bandits. It holds, and G1 is tighter."""
    value = _dim(dim) * math.sqrt(_rounds(rounds) * math.log(3 + 3 * math.sqrt(2 * rounds) / dim))
    return Bound(value, "guarantee", "DV Theorem 2", (_UNIT, *_LINEAR, "refresh is 1"))


def dv_proposition_5(dim: int, lipschitz: float) -> Bound:
    """The information ratio is at most 2C²d for a link of slope up to C. See X2."""
    value = 2 * positive("lipschitz", lipschitz) ** 2 * _dim(dim)
    return Bound(value, "false", "DV Proposition 5", ("the noise is iid",))


def dv_theorem_3(dim: int, rounds: int, lipschitz: float) -> Bound:
    """2C times Theorem 2, for generalized linear bandits. See X2."""
    value = 2 * positive("lipschitz", lipschitz) * dv_theorem_2(dim, rounds).value
    return Bound(value, "false", "DV Theorem 3", (_UNIT, "the noise is iid", "refresh is 1"))


def dv_conjecture_1(dim: int) -> Bound:
    """The information ratio of a logistic bandit is at most d/2. See X3."""
    return Bound(_dim(dim) / 2, "false", "DV Conjecture 1", ("the link is logistic",))


def dv_theorem_4(dim: int, rounds: int, slope: float, margin: float) -> Bound:
    """The logistic bound, where `margin` is δ, the least |α(θ)·θ|."""
    steepness = max(2, min(1 / positive("margin", margin), positive("slope", slope)))
    inside = 3 + 1.5 * math.sqrt(2 * _rounds(rounds)) * steepness / _dim(dim)
    needs = ("Conjecture 1, which is false", "an unstated large T", _UNIT, "refresh is 1")
    return Bound(
        2 * dim * math.sqrt(rounds * math.log(inside)), "conditional", "DV Theorem 4", needs
    )


def alignment_claim(dim: int, alignment: float) -> Bound:
    """A logistic information ratio of at most 16d/λ², with λ = min_θ max_a a·θ.

    It is from an abstract, whose full assumptions were not checked. X4 shows that it needs more
    than those listed here, and refutes no published theorem.
    """
    value = 16 * _dim(dim) / positive("alignment", alignment) ** 2
    return Bound(value, "unproved", "16d/λ²", (_UNIT, "the link is logistic"))


def gros_lemma_2(dim: int, eps: float) -> tuple[float, float]:
    """The least and the most that the unit ball's covering number can be. It holds."""
    if positive("eps", eps) >= 1:
        return 1.0, 1.0
    return _power(1 / eps, dim), _power(1 + 2 / eps, dim)


def gros_proposition_2(dim: int, level: int) -> Bound:
    """The chain-link ratio at level k is at most 72·4⁻ᵏd."""
    value = 72 * 4.0 ** -whole_number("level", level, least=-400) * _dim(dim)
    needs = ("smoothness under every posterior", "noise that a round's actions share")
    return Bound(value, "conditional", "GROS Proposition 2", needs)


def gros_theorem_2(dim: int, rounds: int, first_level: int, entropies: Sequence[float]) -> Bound:
    """12 Σ 2⁻ᵏ√(dT H_k), from k = `first_level`. The last entropy repeats for ever. See X6."""
    first = whole_number("first_level", first_level, least=-400)
    listed = finite_array("entropies", entropies, (None,)).tolist()
    if min(listed, default=0) < 0:
        raise InputError("entropies cannot be negative")
    terms = [2.0**-level * math.sqrt(entropy) for level, entropy in enumerate(listed, first)]
    value = 12 * math.sqrt(_dim(dim) * _rounds(rounds)) * sum(terms + terms[-1:])
    return Bound(value, "vacuous", "GROS Theorem 2", _SMOOTH)


def gros_corollary_1(dim: int, rounds: int, integral: float) -> Bound:
    """24√(dT) times the `entropy_integral`. See X6."""
    value = 24 * math.sqrt(_dim(dim) * _rounds(rounds)) * positive("integral", integral, zero=True)
    return Bound(value, "vacuous", "GROS Corollary 1", _SMOOTH)


def gros_proposition_3(dim: int, rounds: int) -> Bound:
    """7d√T. See X6. With |θ| ≤ 1 and rewards in [−1, 1], G1 gives it while T/d² ≤ 1e16."""
    value = 7 * _dim(dim) * math.sqrt(_rounds(rounds))
    return Bound(value, "vacuous", "GROS Proposition 3", (*_SMOOTH, "|a| ≤ 1"))


def unit_ball_series(ratio: float = 20.0) -> float:
    """The constant that Proposition 3 rounds up to 7, for nets that shrink by `ratio`."""
    if positive("ratio", ratio) < 1.001:
        raise InputError(f"ratio must be at least 1.001, not {ratio!r}")
    total = math.sqrt(2 * math.log(2 * ratio + 1))
    for level in range(2, 3 + int(50 / math.log(ratio))):
        size = ratio**-level
        total += 2 * size * (1 + ratio) * math.sqrt(2 * math.log1p(2 / size))
    return 2 * total
