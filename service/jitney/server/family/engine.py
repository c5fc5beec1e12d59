"""The engine's process: the repository, the queues, the devices and the weights."""

import asyncio
import socket

from jitney.server.family.orders import EngineOrders
from jitney.server.models import load_at_start, open_keeper
from jitney.telemetry.figures import Figures, figures_of
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.repository import Repository
from jitney_runtime.core.threads import tune_interpreter
from jitney_runtime.remote.channel import Channel, portable
from jitney_runtime.remote.children import leave_at_fault
from jitney_runtime.remote.repositories import Publisher


class _Engine:
    """The parent's peer."""

    repository: Repository | None = None

    def on_report(self) -> Figures | None:
        return figures_of(self.repository) if self.repository else None

    def on_lost(self) -> None:
        """The kernel ends a child whose parent has gone."""


async def run_engine(orders: EngineOrders, end: socket.socket) -> int:
    engine, settings = _Engine(), orders.settings
    parent = Channel(end, engine)
    try:
        keeper = engine.repository = open_keeper(orders.models, settings, orders.crashed)
    except JitneyError as error:
        await parent.ask("unusable", portable(error))
        return 1
    keeper.unloaded, keeper.on_fault = set(orders.unloaded), leave_at_fault
    keeper.on_unloaded = lambda: parent.send("unloaded", frozenset(keeper.unloaded))
    publisher = Publisher(keeper, socket.socket(fileno=orders.switchboard))
    parent.send("found", list(keeper.models))
    tune_interpreter()

    async def announce() -> None:
        if orders.announce is not None:
            url = await parent.ask("url")
            await publisher.settle()
            orders.announce(keeper, settings, url)

    is_of_use = await load_at_start(keeper, settings, announce)
    await parent.ask("loaded", is_of_use)
    if is_of_use:
        await asyncio.Event().wait()
    return 1
