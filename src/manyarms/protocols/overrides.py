"""What a subclass has replaced, since a proof or a compiled copy covers only the original."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def overridden(part: object, original: type, harmless: Collection[str] = ()) -> list[str]:
    """The methods, properties and constants of `original` that are different on `part`.

    Special methods such as `__init__` and `__repr__` and the defaults of a dataclass's fields are
    left out: they change the settings or how they look, and not what is done with them.
    """
    own = getattr(part, "__dict__", {})
    if type(part) is original and not any(map(callable, own.values())):
        return []
    ignored = {"_abc_impl", *harmless, *getattr(original, "__dataclass_fields__", ())}

    def differs(name: str) -> bool:
        before = inspect.getattr_static(original, name)
        if name in own and inspect.isfunction(before):
            return True
        return inspect.getattr_static(type(part), name) is not before

    names = (name for name in dir(original) if not name.startswith("__") and name not in ignored)
    return [*filter(differs, names)]


def is_plain(part: object, *originals: type) -> bool:
    """Whether `part` is one of these classes, or of a subclass that overrides nothing."""
    return any(isinstance(part, kind) and not overridden(part, kind) for kind in originals)


def outdated_claim(
    part: object, contract: type, claim: str, harmless: Collection[str] = ()
) -> str | None:
    """Why the attribute `claim` may not be true of `part`, which merely inherits it; or None.

    A claim is about the first complete implementation of `contract` from the class that states it
    downwards. A subclass of that which overrides anything must state the claim again.
    """
    lineage = type(part).__mro__
    stater = next((kind for kind in lineage if vars(kind).get(claim)), contract)
    subject: Any = next(
        kind
        for kind in reversed(lineage)
        if stater in kind.__mro__ and issubclass(kind, contract) and not inspect.isabstract(kind)
    )
    if names := overridden(part, subject, harmless):
        return f"{type(part).__name__} overrides {subject.__name__}.{names[0]}"
    return None


def trusted(function: Function) -> Function:
    """Mark a function whose arrays kernels may take unchecked. An override loses the mark."""
    function.trusted = True  # type: ignore[attr-defined]
    return function


def is_trusted(function: Callable[..., Any]) -> bool:
    return getattr(function.func if isinstance(function, partial) else function, "trusted", False)
