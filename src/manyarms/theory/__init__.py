"""Regret, information and bounds from two papers, computed exactly on finite problems.

Dong and Van Roy (2018) bound Thompson sampling by rate and distortion. Gouverneur et al. bound its
two-step form by chaining. `published` evaluates their statements as printed, each with its status;
`guarantee` offers only what is proved. Information is in nats.
"""

from manyarms.theory import published
from manyarms.theory.chain import (
    ChainLink,
    chain_links,
    chained_bound,
    chained_terms,
    published_chained_bound,
)
from manyarms.theory.compression import (
    CompressedThompson,
    best_compressed_bound,
    compressed_bound,
    compressed_ratios,
    compressed_round,
    two_point_reduction,
)
from manyarms.theory.covers import action_partition, joint_partition, logistic_partition
from manyarms.theory.formulas import GaussianSetting, bounded_linear_bound, logistic_bound
from manyarms.theory.gaussian import gaussian_setting
from manyarms.theory.guarantees import all_bounds, guarantee
from manyarms.theory.histories import Estimate
from manyarms.theory.learning import ratio_bound
from manyarms.theory.logistic import logistic_ratios
from manyarms.theory.nets import (
    covering_number,
    covering_radii,
    entropy_integral,
    greedy_net,
    nested_quantisation,
)
from manyarms.theory.partitions import (
    Partition,
    as_partition,
    blahut_arimoto,
    distortion,
    partition,
    partition_rate,
    rate_distortion_curve,
)
from manyarms.theory.refutations import Counterexample, counterexamples
from manyarms.theory.regret import (
    bayes_regret,
    entropy,
    entropy_bound,
    information_gain,
    information_ratio,
    one_round,
    round_ratios,
)
from manyarms.theory.smooth_rewards import smoothness

__all__ = [
    "ChainLink",
    "CompressedThompson",
    "Counterexample",
    "Estimate",
    "GaussianSetting",
    "Partition",
    "action_partition",
    "all_bounds",
    "as_partition",
    "bayes_regret",
    "best_compressed_bound",
    "blahut_arimoto",
    "bounded_linear_bound",
    "chain_links",
    "chained_bound",
    "chained_terms",
    "compressed_bound",
    "compressed_ratios",
    "compressed_round",
    "counterexamples",
    "covering_number",
    "covering_radii",
    "distortion",
    "entropy",
    "entropy_bound",
    "entropy_integral",
    "gaussian_setting",
    "greedy_net",
    "guarantee",
    "information_gain",
    "information_ratio",
    "joint_partition",
    "logistic_bound",
    "logistic_partition",
    "logistic_ratios",
    "nested_quantisation",
    "one_round",
    "partition",
    "partition_rate",
    "published",
    "published_chained_bound",
    "rate_distortion_curve",
    "ratio_bound",
    "round_ratios",
    "smoothness",
    "two_point_reduction",
]
