"""Random numbers keyed by a seed and a draw's number, so that no generator is carried along.

Each draw runs its own SplitMix64 sequence. Normals come from Marsaglia and Tsang's ziggurat.
"""

import math

import numpy as np

from manyarms.kernels.compiler import inner, lean_kernel
from manyarms.protocols import Floats, Stream

_STEP = np.uint64(0x9E3779B97F4A7C15)
_LAYERS = 256
_TAIL_START = 3.6541528853610088


def _ziggurat() -> tuple[Floats, Floats]:
    """The right edge of each layer of equal area, and the density there."""
    tail_height = math.exp(-(_TAIL_START**2) / 2)
    tail_area = math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    area = _TAIL_START * tail_height + tail_area
    edges = [area / tail_height, _TAIL_START]
    while len(edges) < _LAYERS:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    widths = np.array([*edges, 0.0])
    return widths, np.exp(-(widths**2) / 2)


_EDGES, _HEIGHTS = _ziggurat()


@inner
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inner
def start(key: int, number: int) -> np.uint64:
    """The state from which draw `number` of stream `key` takes its randomness."""
    return _mix(np.uint64(key) ^ _mix(np.uint64(number) * _STEP + _STEP))


@inner
def uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """The next state, and a number strictly between 0 and 1."""
    state += _STEP
    return state, (float(np.int64(_mix(state) >> np.uint64(12))) + 0.5) * 2.0**-52


@inner
def _outside_core(state: np.uint64, layer: int, value: float) -> tuple[np.uint64, float]:
    """Settle a point beyond its layer's core: the tail, a wedge, or NaN for a rejection."""
    if layer == 0:
        while True:
            state, first = uniform(state)
            state, second = uniform(state)
            excess = -math.log(first) / _TAIL_START
            if -2 * math.log(second) > excess * excess:
                return state, math.copysign(_TAIL_START + excess, value)
    state, share = uniform(state)
    height = _HEIGHTS[layer] + share * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
    return state, value if height < math.exp(-value * value / 2) else math.nan


@inner
def normal(state: np.uint64) -> tuple[np.uint64, float]:
    """The next state, and a standard normal."""
    while True:
        state += _STEP
        bits = np.int64(_mix(state))
        layer = int(bits & (_LAYERS - 1))
        value = (float(bits >> 11) + 0.5) * 2.0**-52 * _EDGES[layer]
        if abs(value) < _EDGES[layer + 1]:
            return state, value
        state, value = _outside_core(state, layer, value)
        if not math.isnan(value):
            return state, value


@inner
def fill_normals(key: int, number: int, out: Floats) -> None:
    """The standard normals of one draw."""
    state = start(key, number)
    for place in range(len(out)):
        state, out[place] = normal(state)


@lean_kernel
def _fill_draws(key: int, first: int, out: Floats) -> None:
    for draw in range(len(out)):
        fill_normals(key, first + draw, out[draw])


@lean_kernel
def _fill_uniforms(key: int, first: int, out: Floats) -> None:
    for draw in range(len(out)):
        out[draw] = uniform(start(key, first + draw))[1]


def normals(stream: Stream, n: int, size: int) -> Floats:
    """n × size standard normals. Row i depends only on the key and on `stream.first` + i."""
    out = np.empty((n, size))
    _fill_draws(stream.key, stream.first, out)
    return out


def uniforms(stream: Stream, n: int) -> Floats:
    """One uniform per draw. Use a `substream` if the same draws also take normals."""
    out = np.empty(n)
    _fill_uniforms(stream.key, stream.first, out)
    return out


def substream(stream: Stream, purpose: int) -> Stream:
    """The same draws' randomness for another purpose, independent of the first."""
    return Stream(hash((stream.key, purpose)) & (2**63 - 1), stream.first)
