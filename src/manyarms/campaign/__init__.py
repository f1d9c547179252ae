"""The durable log, its file format, and evaluation from logs."""

from manyarms.campaign.campaign import Campaign
from manyarms.campaign.choosing import Decision
from manyarms.campaign.errors import ConflictError, FormatError, StorageError
from manyarms.campaign.evaluation import Estimate, Evaluation, evaluate
from manyarms.campaign.history import load
from manyarms.campaign.saving import save

__all__ = [
    "Campaign",
    "ConflictError",
    "Decision",
    "Estimate",
    "Evaluation",
    "FormatError",
    "StorageError",
    "evaluate",
    "load",
    "save",
]
