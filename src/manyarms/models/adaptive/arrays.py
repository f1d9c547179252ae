"""The default model's state as named arrays, and back. Only its own classes can be rebuilt."""

import json
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any, get_args, get_type_hints

import numpy as np
from scipy.sparse import csr_array

from manyarms.models.adaptive import slimming
from manyarms.models.adaptive.calibration import Calibration
from manyarms.models.adaptive.interactions import Interactions
from manyarms.models.adaptive.knowledge import Knowledge
from manyarms.models.adaptive.line import Line
from manyarms.models.adaptive.marginals import Tabulated
from manyarms.models.adaptive.pool import Pool
from manyarms.models.adaptive.solvers import Dense, Dual, Sparse
from manyarms.protocols import Schema, State


def _records(*hints: Any) -> dict[str, Any]:
    """By name, the dataclasses and named tuples in these type hints and in their fields'."""
    found: dict[str, Any] = {}
    for hint in hints:
        if isinstance(hint, type) and (is_dataclass(hint) or hasattr(hint, "_fields")):
            found |= {hint.__name__: hint} | _records(*get_type_hints(hint).values())
        found |= _records(*get_args(hint))
    return found


_CLASSES = _records(Knowledge, Line, Calibration, Tabulated, Dense, Dual, Sparse)
_CLASSES |= {"list": lambda *items: [*items], "tuple": lambda *items: items}
_CLASSES["csr_array"] = lambda data, indices, starts, shape: csr_array(
    (data, indices, starts), (*shape,)
)


def _parts(value: Any, schema: Schema) -> Any:
    if isinstance(value, Pool):
        return slimming.pool_parts(schema, value)
    if isinstance(value, Interactions):
        return slimming.table_parts(value)
    if isinstance(value, csr_array):
        return value.data, value.indices, value.indptr, [*value.shape]
    return [getattr(value, f.name) for f in fields(value)] if is_dataclass(value) else value


def to_state(root: list[Any], schema: Schema) -> State:
    """An array for each array in `root`, and a JSON list of the objects that hold them."""
    state: State = {}
    objects: list[Any] = []
    places: dict[int, tuple[int, Any]] = {}  # with the object, so that its id is not reused

    def describe(value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if isinstance(value, np.ndarray):
            state[name := str(len(state))] = value.copy("A")
            return name
        if id(value) not in places:
            objects.append([type(value).__name__, *map(describe, _parts(value, schema))])
            places[id(value)] = len(objects) - 1, value
        return [places[id(value)][0]]

    describe(root)
    return state | {"objects": np.frombuffer(json.dumps(objects).encode(), np.uint8)}


def from_state(state: State, schema: Schema) -> list[Any]:
    objects: list[Any] = []
    makers: dict[str, Any] = _CLASSES | {
        "Pool": partial(slimming.pool_from, schema),
        "Interactions": slimming.table_from,
    }

    def build(part: Any) -> Any:
        if isinstance(part, str):
            return state[part].copy("A")
        return objects[part[0]] if isinstance(part, list) else part

    for kind, *parts in json.loads(state["objects"].tobytes()):
        objects.append(makers[kind](*map(build, parts)))
    return [*objects[-1]]
