"""A set of actions that can be far larger than any table."""

import math
from typing import Any

import numpy as np

from manyarms.protocols import Floats
from manyarms.spaces.points import PointSpace


class Polygon(PointSpace):
    """`corners` evenly spaced points of the unit circle. The best is found by rounding an angle."""

    def __init__(self, corners: int) -> None:
        super().__init__(2)
        self._step = 2 * math.pi / corners

    def argmax(self, weights: Any) -> Floats:
        angle = self._step * round(math.atan2(weights[1], weights[0]) / self._step)
        return np.array([math.cos(angle), math.sin(angle)])
