"""Rules for deciding: from a posterior, a search and a request to a choice."""

from manyarms.rules.auto import Auto
from manyarms.rules.greedy import Greedy
from manyarms.rules.rule import Request, Rule, Search
from manyarms.rules.thompson import Thompson
from manyarms.rules.upper_bound import UpperBound
from manyarms.rules.weighing import InformationDirected, Satisficing, TopTwo

__all__ = [
    "Auto",
    "Greedy",
    "InformationDirected",
    "Request",
    "Rule",
    "Satisficing",
    "Search",
    "Thompson",
    "TopTwo",
    "UpperBound",
]
