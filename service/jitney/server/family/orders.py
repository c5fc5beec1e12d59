"""What the parent tells each child as it starts. Only the child imports the code that it runs."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass

from jitney.server.models import Announce
from jitney.serving.keys import Keys
from jitney.settings import Settings


@dataclass(frozen=True)
class FrontOrders:
    settings: Settings
    keys: Keys  # read once, so that a restarted front takes the same as the others
    slot: int
    address: tuple[str, int]
    grpc_port: int | None
    started_at: int
    # These are descriptors.
    listener: int | None  # the parent's, if this is the only front
    switchboard: int
    budget: int

    async def run(self, end: socket.socket) -> int:
        from jitney.server.family.front import run_front

        return await run_front(self, end)


@dataclass(frozen=True)
class EngineOrders:
    models: Sequence[str]
    settings: Settings
    announce: Announce | None  # None once an earlier engine has
    switchboard: int  # a descriptor
    # What earlier engines learnt.
    unloaded: frozenset[str]
    crashed: frozenset[str]

    async def run(self, end: socket.socket) -> int:
        from jitney.server.family.engine import run_engine

        return await run_engine(self, end)
