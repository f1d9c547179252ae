"""What a bandit and the simulator's compiled loop must agree on: streams, and when to review."""

import numpy as np


def stream_keys(seed: int) -> list[int]:
    """The keys of the streams for decisions, rehearsals and looks at the posterior."""
    keys: list[int] = (np.random.SeedSequence(seed).generate_state(3, np.uint64) >> 1).tolist()
    return keys


def review_plan(decisions: int, n: int = 1) -> tuple[int, int]:
    """Before n more decisions: how many searches to prepare for, and when to think again."""
    return n + decisions // 2, n + decisions + max(32, decisions // 4)
