"""The default model's state as named arrays, and back. Only its own classes can be rebuilt."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from manyarms.features.columns import Columns
from manyarms.features.scale import Scale
from manyarms.models.adaptive.basis import Basis
from manyarms.models.adaptive.calibration import Calibration
from manyarms.models.adaptive.context_features import ContextFeatures
from manyarms.models.adaptive.contextual import Contextual
from manyarms.models.adaptive.factors import Factors
from manyarms.models.adaptive.interactions import Interactions
from manyarms.models.adaptive.learning import Learning, Rewards
from manyarms.models.adaptive.likelihood import Likelihood, Noise
from manyarms.models.adaptive.line import Line
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.prior import Prior, Terms
from manyarms.models.adaptive.shared import SharedEffects
from manyarms.models.adaptive.solvers import Dense, Dual, Problem, Sparse
from manyarms.protocols import Contexts, Experience, Observations, Rows, State

_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(
            Learning,
            Rewards,
            SharedEffects,
            Pool,
            Prior,
            Terms,
            Factors,
            Columns,
            Scale,
            Likelihood,
        ),
        *(Noise, Dual, Dense, Sparse, Basis, Problem, Contextual, ContextFeatures, Interactions),
        *(Observations, Rows, Contexts, Experience, Line, Calibration),
    )
} | {"list": lambda *items: [*items], "tuple": lambda *items: items}


def to_state(root: list[Any]) -> State:
    """An array for each array in `root`, and a JSON list of the objects that hold them."""
    state: State = {}
    objects: list[Any] = []
    places: dict[int, int] = {}

    def describe(value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray):
            state[name := str(len(state))] = value.copy("A")
            return name
        if id(value) not in places:
            parts = (
                [getattr(value, f.name) for f in fields(value)] if is_dataclass(value) else value
            )
            objects.append([type(value).__name__, *map(describe, parts)])
            places[id(value)] = len(objects) - 1
        return [places[id(value)]]

    describe(root)
    return state | {"objects": np.frombuffer(json.dumps(objects).encode(), np.uint8)}


def from_state(state: State) -> list[Any]:
    objects: list[Any] = []

    def build(part: Any) -> Any:
        if isinstance(part, str):
            return state[part].copy("A")
        return objects[part[0]] if isinstance(part, list) else part

    for kind, *parts in json.loads(state["objects"].tobytes()):
        objects.append(_CLASSES[kind](*map(build, parts)))
    return [*objects[-1]]
