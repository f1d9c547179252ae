"""What the parts say to each other. Models make scores and spaces search them."""

from manyarms.protocols.bound import Bound
from manyarms.protocols.data import (
    Bools,
    Codes,
    Contexts,
    Description,
    FeatureSource,
    Floats,
    Ints,
    Observations,
    Plan,
    Rows,
    RowSet,
    Schema,
    SparseBlock,
    SparseRows,
    State,
    Stream,
)
from manyarms.protocols.effects import EffectsPosterior, Experience, Joint, Listing, Spread
from manyarms.protocols.found import Found
from manyarms.protocols.model import (
    Model,
    Posterior,
    Prediction,
    RevisablePosterior,
    WeightPosterior,
)
from manyarms.protocols.score import Scores
from manyarms.protocols.space import Space

__all__ = [
    "Bools",
    "Bound",
    "Codes",
    "Contexts",
    "Description",
    "EffectsPosterior",
    "Experience",
    "FeatureSource",
    "Floats",
    "Found",
    "Ints",
    "Joint",
    "Listing",
    "Model",
    "Observations",
    "Plan",
    "Posterior",
    "Prediction",
    "RevisablePosterior",
    "RowSet",
    "Rows",
    "Schema",
    "Scores",
    "Space",
    "SparseBlock",
    "SparseRows",
    "Spread",
    "State",
    "Stream",
    "WeightPosterior",
]
