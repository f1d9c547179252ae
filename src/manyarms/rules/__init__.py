"""Rules for deciding: from a posterior, a search and a request to a choice."""

from manyarms.rules.auto import Auto
from manyarms.rules.greedy import Greedy
from manyarms.rules.rule import Request, Rule, Search
from manyarms.rules.thompson import Thompson
from manyarms.rules.upper_bound import UpperBound

__all__ = ["Auto", "Greedy", "Request", "Rule", "Search", "Thompson", "UpperBound"]
