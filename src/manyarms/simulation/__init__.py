"""Simulated runs, baselines and certificates."""

from manyarms.simulation.fresh import OnSphere
from manyarms.simulation.policies import Custom, Greedy, IndependentArms, LinUCB, Thompson, Uniform
from manyarms.simulation.result import Result
from manyarms.simulation.starting import backtest, simulate
from manyarms.simulation.sweeps import Sweep, sweep

__all__ = [
    "Custom",
    "Greedy",
    "IndependentArms",
    "LinUCB",
    "OnSphere",
    "Result",
    "Sweep",
    "Thompson",
    "Uniform",
    "backtest",
    "simulate",
    "sweep",
]
