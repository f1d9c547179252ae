"""Standard test functions on the unit cube, each to be minimised, with its least value."""

import numpy as np

_HEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
_WIDTHS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(u):
    x, y = 15 * u[0] - 5, 15 * u[1]
    valley = y - 5.1 * x**2 / (4 * np.pi**2) + 5 * x / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x) + 10


def hartmann(u):
    return -_HEIGHTS @ np.exp(-(_WIDTHS * (u - _CENTRES) ** 2).sum(axis=1))


def ackley(u):
    x = 15 * u - 5
    cone, ripples = np.sqrt(np.mean(x**2)), np.mean(np.cos(2 * np.pi * x))
    return 20 + np.e - 20 * np.exp(-0.2 * cone) - np.exp(ripples)


def rosenbrock(u):
    x = 4 * u - 2
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def styblinski(u):
    x = 10 * u - 5
    return np.mean(x**4 - 16 * x**2 + 5 * x) / 2


def bowl(u):
    """Each column matters half as much as the last."""
    return 0.5 ** np.arange(len(u)) @ (u - np.linspace(0.2, 0.8, len(u))) ** 2


def plane(u):
    """Best in a corner."""
    return np.linspace(0.2, 1, len(u)) @ np.abs(u - np.arange(len(u)) % 2)


def decoy(u):
    """A narrow pit near a corner, and a broad one of 0.6 its depth near the middle."""
    narrow, broad = np.sum((u - 0.9) ** 2) / 0.08, np.sum((u - 0.4) ** 2) / 0.15
    return -max(np.exp(-narrow), 0.6 * np.exp(-broad))


SURFACES = {
    "Branin": (branin, 2, 0.397887),
    "Hartmann-6": (hartmann, 6, -3.32237),
    "Ackley-4": (ackley, 4, 0.0),
    "Rosenbrock-4": (rosenbrock, 4, 0.0),
    "Styblinski-Tang-3": (styblinski, 3, -39.16617),
    "bowl-8": (bowl, 8, 0.0),
    "plane-5": (plane, 5, 0.0),
    "decoy-3": (decoy, 3, -1.0),
}
