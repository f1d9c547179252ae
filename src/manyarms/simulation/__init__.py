"""Environments, runs, baselines and certificates."""
