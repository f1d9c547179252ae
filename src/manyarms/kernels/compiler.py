"""The one way in which kernels are compiled."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's cache watches only a function's own file, so a caller would keep a stale helper from
# another file. A digest of every kernel's source in the name cures that.
_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]
# Each array argument is seven words or more, so calls between kernels are inlined.
_INTERNAL = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}


def _compile(function: Function, **options: Any) -> Function:
    function.__qualname__ += f"_{_DIGEST}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no cache folder can be written
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first call. The function may allocate arrays."""
    return _compile(function, _nrt=True)


def lean_kernel(function: Function) -> Function:
    """Compile without reference counts, which would dominate a round. It cannot allocate."""
    return _compile(function, _nrt=False)


def inner(function: Function) -> Function:
    """A lean kernel that only other kernels call. With no Python entry, it compiles sooner."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, **_INTERNAL))


def twin(function: Function) -> Function:
    """An `inner` function when a kernel calls it, and plain Python when a `py_func` does."""
    return cast(Function, register_jitable(**_INTERNAL)(function))


def method(declaration: Function) -> Function:
    """In a kernel, call the method of this name on the first argument's named tuple class.

    Numba cannot cache a kernel that takes a function or an object. It can cache one that takes a
    named tuple, and it compiles only the methods of the tuples that it meets.
    """

    @functools.wraps(declaration)
    def find(part: Any, *_: Any) -> Any:
        return getattr(part.instance_class, declaration.__name__)

    overload(declaration, jit_options=_INTERNAL, strict=False)(find)
    return declaration


class Direct(dict[Any, Callable[..., Any]]):
    """A kernel's compiled forms by key, called without the 0.2 µs that Numba takes to pick one.

    Nothing checks that a call's types are those of `examples(key)`, so pass only arrays of our own.
    """

    def __init__(self, kernel: Any, examples: Callable[[Any], tuple[Any, ...]]) -> None:
        self._kernel, self._examples = kernel, examples

    def __missing__(self, key: Any) -> Callable[..., Any]:
        self[key] = self._kernel.compile(tuple(map(numba.typeof, self._examples(key))))
        return self[key]


def plain(array: Any, dtype: Any = None) -> Any:
    """In C order and writeable, so that one compiled form serves every caller."""
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.writeable else array.copy()
