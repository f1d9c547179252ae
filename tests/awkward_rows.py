"""Rows that strain the exact search, and the scores that it must agree with."""

import numpy as np

KINDS = [
    "normal",
    "ties",
    "duplicates",
    "last bits",
    "outliers",
    "scales",
    "sparse",
    "offset",
    "heavy tails",
    "constant columns",
    "huge",
    "tiny",
    "clusters",
    "sorted",
    "bits",
]


def scores(numbers, weights):
    """The defining sum, spelt out: eight running lanes, then halves."""
    products = np.pad(numbers.astype(float) * weights, [(0, 0), (0, -len(weights) % 8)])
    lanes = np.zeros((len(numbers), 8))
    for start in range(0, products.shape[1], 8):
        lanes += products[:, start : start + 8]
    for half in (4, 2, 1):
        lanes = lanes[:, :half] + lanes[:, half:]
    return lanes[:, 0]


def brute_force(numbers, weights, k, mask):
    allowed = np.flatnonzero(mask)
    order = allowed[np.argsort(-scores(numbers, weights)[allowed], kind="stable")][:k]
    return [*order, *[-1] * (k - len(order))]


def catalogue(kind, count, dim, dtype, rng):
    numbers = rng.standard_normal((count, dim))
    if kind == "ties":
        numbers = numbers.round()
    elif kind == "duplicates":
        numbers = numbers[rng.integers(min(count, 7), size=count)]
    elif kind == "last bits":
        numbers = numbers[rng.integers(min(count, 3), size=count)]
        numbers *= 1 + np.finfo(dtype).eps * rng.integers(-3, 4, numbers.shape)
    elif kind == "outliers":
        numbers[rng.integers(count, size=3)] *= 1e9
    elif kind == "scales":
        numbers *= 10.0 ** rng.integers(-30, 30, dim)
    elif kind == "sparse":
        numbers *= rng.random(numbers.shape) < 0.02
    elif kind == "offset":
        numbers += 1e6 if dtype == np.float32 else 1e14
    elif kind == "heavy tails":
        numbers = rng.standard_cauchy((count, dim))
    elif kind == "constant columns":
        numbers[:, ::2] = numbers[0, ::2]
    elif kind in ("huge", "tiny"):
        numbers *= (1e36 if dtype == np.float32 else 1e98) ** (1 if kind == "huge" else -1.2)
    elif kind == "clusters":
        numbers = numbers[rng.integers(min(count, 40), size=count)] + 0.05 * numbers
    elif kind == "sorted":
        numbers = np.sort(numbers, axis=0)
    elif kind == "bits":
        numbers = numbers > rng.uniform(0, 3, dim)
    return numbers.astype(dtype)
