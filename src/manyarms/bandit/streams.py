"""The random streams of a seed, which a bandit and the simulator's compiled loop share."""

import numpy as np


def stream_keys(seed: int) -> list[int]:
    """The keys of the streams for decisions, rehearsals and looks at the posterior."""
    keys: list[int] = (np.random.SeedSequence(seed).generate_state(3, np.uint64) >> 1).tolist()
    return keys
