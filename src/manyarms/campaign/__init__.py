"""Decisions, results and their replay."""

from manyarms.campaign.campaign import Campaign
from manyarms.campaign.choosing import Decision, Decisions
from manyarms.campaign.errors import ConflictError
from manyarms.campaign.loading import load
from manyarms.campaign.saving import save
from manyarms.storage import FormatError, StorageError, copy

__all__ = [
    "Campaign",
    "ConflictError",
    "Decision",
    "Decisions",
    "FormatError",
    "StorageError",
    "copy",
    "load",
    "save",
]
