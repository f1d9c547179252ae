"""Four problems that refute published claims, and three cautions. Each call computes them afresh.

Dong, Ma and Van Roy (2019) showed that a logistic bandit's regret needs more than its
dimension and alignment, which is the point of X3 and X4.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from manyarms.models.finite import Finite
from manyarms.protocols import Bound, Floats
from manyarms.theory import published
from manyarms.theory.cells import Cells
from manyarms.theory.chain import chain_links, published_chained_bound
from manyarms.theory.nets import entropy_integral
from manyarms.theory.problem import table_gains
from manyarms.theory.regret import bayes_regret, information_ratio

_SIGNS = np.array([[1.0], [-1.0]])
_CAUTIONS = {
    "X4": "the bound is from another paper's abstract",
    "X5": "neither paper claims this bound",
    "X7": "it breaks the proof, not the claim that such functions exist",
}


@dataclass(frozen=True)
class Counterexample:
    """A `quantity` whose `actual` value is above what `claim` allows."""

    name: str
    quantity: str
    actual: float
    claim: Bound
    caution: str | None = None
    """Why it refutes nothing in the two papers, if it does not."""

    @property
    def refutes(self) -> bool:
        return self.caution is None

    def __str__(self) -> str:
        text = f"{self.name}: {self.quantity} is {self.actual:.6g}, above {self.claim}"
        return text if self.refutes else f"{text}. Not a refutation: {self.caution}"


def signs_problem(size: float, noise_sd: float) -> Finite:
    """X1 and X6: actions ±`size`, θ = ±1, and rewards aθ plus Gaussian noise."""
    return Finite.from_parameters(_SIGNS, noise_sd=noise_sd, actions=size * _SIGNS)


def signs_regret(size: float, noise_sd: float, rounds: int, refresh: int) -> float:
    """The regret on `signs_problem`. Either action teaches the same, so log-odds are Gaussian."""
    from scipy.special import expit

    seen = np.arange(rounds) // refresh * refresh
    drift = 2 * seen[:, None] * (size / noise_sd) ** 2
    nodes = np.linspace(-9, 9, 361)
    weights = np.exp(-(nodes**2) / 2)
    wrong = expit(-drift - np.sqrt(2 * drift) * nodes) @ weights / weights.sum()
    return float(2 * size * wrong.sum())


def flat_noise_problem(slope: float = 1 / 400, points: int = 200) -> Finite:
    """X2: a, θ = ±1, and rewards ½ + `slope`·aθ plus noise that is uniform on a centred grid."""
    raised = np.append(0, np.full(points, 1 / points))
    rewards = 0.5 + slope * (2 * np.arange(points + 1) - points)
    return Finite(probs=[[raised, raised[::-1]], [raised[::-1], raised]], rewards=rewards)


def _lifted(directions: Floats, height: float) -> Floats:
    lifted: Floats = np.column_stack([directions, np.full(len(directions), height)])
    return lifted / math.hypot(1, height)


def cone_problem(corners: int = 8, slope: float = 100.0) -> Finite:
    """X3: logistic in three dimensions, where each parameter rewards one action alone."""
    angles = 2 * np.pi * np.arange(corners) / corners
    circle, tilt = np.column_stack([np.cos(angles), np.sin(angles)]), (1 + np.cos(angles[1])) / 2
    actions, thetas = _lifted(circle, 1), _lifted(circle, -tilt)
    return Finite.from_parameters(thetas, "logistic", slope=slope, actions=actions)


def subsets_ratio(coordinates: int, size: int, slope: float) -> tuple[float, float]:
    """X4: the information ratio and the alignment of X3's cone over subsets of the coordinates.

    By symmetry, all that matters is how much the played subset overlaps the true one.
    """
    overlaps, tilt = np.arange(size + 1), 1 - 1 / (2 * size)
    ways = [math.comb(size, k) * math.comb(coordinates - size, size - k) for k in range(size + 1)]
    prior = np.array(ways) / math.comb(coordinates, size)
    scores = (overlaps / size - tilt) / math.sqrt(2 * (1 + tilt**2))
    laws = Finite.from_parameters(_SIGNS, "logistic", slope=slope).pair_laws(scores[None])
    gain = table_gains(prior[None], laws, Cells(overlaps))[0, 0]
    return float((laws[0, 1, -1] - prior @ laws[0, 1]) ** 2 / gain), float(scores[-1])


def lopsided_problem() -> Finite:
    """X5: always playing action 0 loses 0.02 a round, and needs no information."""
    return Finite([[0.6, 0.4], [0.4, 0.6]], [0.9, 0.1])


def coupled_problem(cells: int = 4) -> tuple[Finite, Floats]:
    """X7, with its actions' points: two actions of one cell together reveal a hidden bit."""
    actions = list(product(range(cells), (0, 1)))
    outcomes = [
        [2 if (cell, j) == (best, bit) else masks[cell] ^ (j * bit) for cell, j in actions]
        for best, bit, *masks in product(range(cells), *[(0, 1)] * (cells + 1))
    ]
    points = np.array([cell + j / 4 for cell, j in actions])
    return Finite(probs=np.eye(3)[outcomes], rewards=[0, 0.5, 1]), points


def _chained(size: float = 2.0**-8, rounds: int = 4000) -> list[Counterexample]:
    problem, regret = signs_problem(size, 1), signs_regret(size, 1, rounds, 2)
    (link,) = chain_links(problem, problem.actions)
    # The ratio is largest at the prior, which every history starts from, so two give it exactly.
    theorem_1 = published_chained_bound(
        problem, problem.actions, rounds, noise="shared", runs=2, seed=0
    )
    scaled, unit = signs_regret(1, 1 / size, rounds, 2), published.gros_proposition_3(1, rounds)
    integral = entropy_integral(problem.actions, exact=True)
    rows = [
        ("regret", regret, theorem_1),
        ("regret", regret, published.gros_theorem_2(1, rounds, link.level, [link.entropy])),
        ("regret", regret, published.gros_corollary_1(1, rounds, integral)),
        ("regret, rescaled to unit actions", scaled, unit),
    ]
    return [Counterexample("X6", name, value, _centred(claim)) for name, value, claim in rows]


def _centred(claim: Bound) -> Bound:
    needs = ("rewards are smooth, once centred", *claim.assumptions[1:])
    return Bound(float(claim.value), "false", f"{claim.name}, read as centred", needs)


def counterexamples() -> list[Counterexample]:
    """X1 to X7, with a row for each claim that one exceeds.

    docs/mathematics/theory.md describes them.
    Only the rows of X1, X2, X3 and X6 count against the papers: their `refutes` is true.
    """
    ratio, regret, slope = "information ratio", "regret", 1 / 400
    gaussian, flat = signs_problem(0.5, 0.5), flat_noise_problem(slope)
    subsets, alignment = subsets_ratio(128, 4, 1000)
    lopsided, last = lopsided_problem(), chain_links(*coupled_problem())[-1]
    blind = bayes_regret(lopsided, 10, policy=lambda posterior: 0)
    averaged = Bound(blind, "unproved", "εT at a Blahut–Arimoto rate of 0")
    batch = Bound(last.batch_gain, "unproved", "GROS Proposition 1 (iii)")
    row = Counterexample
    return [
        row("X1", ratio, information_ratio(gaussian), published.dv_footnote_1(1)),
        row("X2", ratio, information_ratio(flat), published.dv_proposition_5(1, slope)),
        row("X2", regret, bayes_regret(flat, 200), published.dv_theorem_3(1, 200, slope)),
        row("X3", ratio, information_ratio(cone_problem()), published.dv_conjecture_1(3)),
        row("X4", ratio, subsets, published.alignment_claim(129, alignment), _CAUTIONS["X4"]),
        row("X5", regret, bayes_regret(lopsided, 10), averaged, _CAUTIONS["X5"]),
        *_chained(),
        row("X7", "link gain", last.gain, batch, _CAUTIONS["X7"]),
    ]
