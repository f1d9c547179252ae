"""Vowpal Wabbit on contexts and named candidates, with each action parsed only once."""

import numpy as np


def features(values):
    """A dict of numbers and categories as text. Zeros are left out, since they add nothing."""
    return " ".join(
        f"{key}={value}".replace(" ", "_") if isinstance(value, str) else f"{key}:{value:.6g}"
        for key, value in values.items()
        if value != 0
    )


class Wabbit:
    """`--cb_explore_adf -q ca --squarecb`. Actions and contexts are lines of its text format."""

    def __init__(self, actions, seed, options=""):
        import vowpalwabbit

        self.workspace = vowpalwabbit.Workspace(
            f"--cb_explore_adf -q ca --squarecb --quiet --random_seed {seed} {options}"
        )
        self.actions, self.parsed = actions, self.workspace.parse(actions)

    def chances(self, context, candidates):
        shared = self.workspace.parse([f"shared {context}"])
        examples = [*shared, *(self.parsed[action] for action in candidates)]
        chances = self.workspace.predict(examples)
        self.workspace.finish_example(shared)
        return np.array(chances)

    def learn(self, context, action, reward, chance, others=()):
        taken = f"0:{-reward}:{chance} {self.actions[action]}"
        rest = (self.actions[other] for other in others if other != action)
        self.workspace.learn([f"shared {context}", taken, *rest])
