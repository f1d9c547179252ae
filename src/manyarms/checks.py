"""Arguments to checked values, or an error that names the argument."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyarms import limits
from manyarms.errors import InputError

# Up to this many numbers are checked sooner in Python than by two NumPy reductions.
_FEW = 64


def whole_number(name: str, value: Any, least: int = 1, limit: float = math.inf) -> int:
    """An integer of at least `least`. A float such as 1e6 counts."""
    whole = isinstance(value, int | Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    number = int(value)
    limits.check_limit(name, number, limit)
    return number


def positive(name: str, value: object, *, zero: bool = False) -> float:
    """A finite number above 0, or 0 itself if `zero`."""
    if isinstance(value, Real):
        number = float(value)
        if 1 / limits.MAGNITUDE <= number <= limits.MAGNITUDE or (zero and number == 0):
            return number
    wanted = "0 or a number" if zero else "a positive number"
    raise InputError(f"{name} must be {wanted} from 1e-100 to 1e100, not {value!r}")


def probability(name: str, value: object) -> float:
    """A number strictly between 0 and 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.95, not {value!r}")


def finite_array(
    name: str, value: Any, shape: tuple[int | None, ...] | None = None, *, missing: bool = False
) -> NDArray[np.float64]:
    """A fresh float64 array of finite numbers, and of NaN if `missing`.

    `None` in `shape` allows any length.
    """
    try:
        if type(value) is not float and np.iscomplexobj(value):
            raise TypeError("they are complex")
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be real numbers: {error}") from None
    if shape is not None and (
        array.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise InputError(f"{name} must have shape ({wanted}), not {array.shape}")
    check_finite(name, np.where(np.isnan(array), 0.0, array) if missing else array)
    return array


def check_finite(name: str, array: NDArray[Any]) -> None:
    """Name the first entry that is NaN, infinite or too large to compute with."""
    limit = limits.MAGNITUDE
    if array.size <= _FEW and math.hypot(*array.ravel().tolist()) <= limit:
        return
    if -limit <= float(array.min()) and float(array.max()) <= limit:
        return
    where = np.unravel_index(np.argmin(np.abs(array) <= np.float64(limit)), array.shape)
    place = f"[{', '.join(map(str, where))}]" if where else ""
    raise InputError(f"{name}{place} is {array[where]}; give a finite number within ±1e100")
