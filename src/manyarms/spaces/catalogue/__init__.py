"""A listed set of actions, and its exact search."""

from manyarms.spaces.catalogue.catalogue import Catalogue

__all__ = ["Catalogue"]
