"""The simulator's compiled loop, and the policies that it can play. `Bandit` calls some too."""
