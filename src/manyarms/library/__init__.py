"""Tables on disk, in shards that are searched without being loaded."""

from manyarms.library.building import index
from manyarms.library.folder import is_library
from manyarms.library.library import Library

__all__ = ["Library", "index", "is_library"]
