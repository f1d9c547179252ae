"""Reading the arrays that `Bandit.state` gave in release 0.1.0."""

import json

import numpy as np

from manyarms.bandit import log
from manyarms.bandit.context_keys import Keys
from manyarms.errors import InputError
from manyarms.protocols import State


def upgraded(state: State, flexible: bool) -> State:
    """The state in today's form. Arrays that a posterior has gained since are left to start new."""
    if flexible:
        raise InputError(
            "this state is from the default model of release 0.1.0, which kept other sums. "
            "Give its results to observe_many, or write it with ma.save under 0.1.0"
        )
    length, names, levels = json.loads(str(state["contexts"]))
    keys = Keys(False, 0 if names else length, dict.fromkeys(names, 0), levels)
    return {
        **state,
        "contexts": np.array(json.dumps([keys.arguments(), [*range(length)], levels])),
        "outcomes": np.array(json.dumps([log.REWARD])),
        "pending": np.empty(0, np.int64),
    }
