"""The proofs are about the library's own models, searched exactly. This refuses anything else."""

from manyarms.errors import UnsupportedError
from manyarms.protocols import Model, Space
from manyarms.protocols.overrides import overridden
from manyarms.protocols.space import replaced_search


def require_model(model: Model, kind: type[Model]) -> None:
    """Raise unless the model is a `kind` that behaves as one."""
    name, proved = type(model).__name__, kind.__name__
    if not isinstance(model, kind):
        raise UnsupportedError(f"the proofs are for {proved}, not {name}")
    if names := overridden(model, kind, ("exact",)):
        raise UnsupportedError(
            f"{name} overrides {proved}.{names[0]}, and the proofs are for {proved} as it is"
        )


def require_search(space: Space) -> None:
    """Raise if a subclass has replaced the space's search with one that may not be exact."""
    if change := replaced_search(space):
        raise UnsupportedError(
            f"{change}, so its search may be local; if it is exact, and largest_norm "
            "still holds, set exact_when_linear = True in the subclass"
        )
