"""Lets a reader that is about to take much memory ask for it first, from whoever is counting."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_granted: ContextVar[float] = ContextVar("granted", default=math.inf)


class RoomWantedError(Exception):
    """The work is to be started again, once there is room for so many bytes."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


def require_room(nbytes: int) -> None:
    if nbytes > _granted.get():
        raise RoomWantedError(nbytes)


@contextmanager
def room_for(nbytes: int) -> Iterator[None]:
    token = _granted.set(nbytes)
    try:
        yield
    finally:
        _granted.reset(token)
