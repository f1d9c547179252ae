"""What erasing and compacting share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from manyarms.bandit.events import ContextShape, context_shape
from manyarms.campaign.session import Session
from manyarms.errors import InputError
from manyarms.storage import Store, open_store


@contextmanager
def own_store(session: Session, work: str) -> Iterator[Store]:
    """A second connection, so that other threads may go on using the session."""
    with session.lock:
        if session.store.database.depth:
            raise InputError(f"{work} commits as it goes, so it cannot be inside a transaction")
        with session.transaction(write=False):
            place = session.store.database.place
    with closing(open_store(place)) as store:
        yield store


def present_shape(session: Session) -> ContextShape:
    with session.transaction(write=False):
        return context_shape(session.replica.bandit)


def keep_shape(store: Store, shape: ContextShape) -> None:
    """Note the contexts' keys and kinds, since the contexts that first showed them are to go."""
    if shape.needed or shape.slates:
        store.set_blank_context(shape.blank, shape.slates)
