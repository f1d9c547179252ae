"""Methods on named tuples, for kernels.

Numba cannot cache a kernel that takes a function or an object. It can cache one that takes a
named tuple, and it compiles only the methods of the tuples that it meets.
"""

import functools
from typing import Any

from numba.extending import overload

from manyarms.kernels.compiler import Function

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}


def method(declaration: Function) -> Function:
    """In a kernel, call the method of this name on the first argument's class."""

    @functools.wraps(declaration)
    def find(part: Any, *_: Any) -> Any:
        return getattr(part.instance_class, declaration.__name__)

    overload(declaration, jit_options=_OPTIONS, strict=False)(find)
    return declaration
