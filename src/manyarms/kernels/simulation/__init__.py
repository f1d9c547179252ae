"""The simulator's compiled loop, and the players that it can seat."""
