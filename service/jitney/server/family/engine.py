"""The engine's process: the repository, the queues, the devices and the weights."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from jitney.server.family.orders import EngineOrders
from jitney.server.family.reports import Item, Report, Reporter
from jitney.server.models import load_at_start, open_keeper
from jitney.serving.budget import budget_bytes
from jitney.telemetry.figures import Figures, version_figures
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.repository import Entry, Repository
from jitney_runtime.core.stats import RequestCounts
from jitney_runtime.core.threads import tune_interpreter
from jitney_runtime.remote.channel import Channel, portable
from jitney_runtime.remote.children import leave_at_fault
from jitney_runtime.remote.repositories import Publisher


class _Engine:
    """The parent's peer."""

    def __init__(self) -> None:
        self.repository: Repository | None = None
        self.on_stop: Callable[[], Awaitable[None] | None] = lambda: None
        self._reporter = Reporter()

    async def on_report(self, since: int) -> Report | None:
        if (repository := self.repository) is None:
            return None
        is_starting = repository.is_starting
        report = await self._reporter.report(since, lambda: map(_item, repository.entries))
        deaths = {"isolated": repository.deaths}
        return report._replace(rest=Figures([], RequestCounts(), repository.read_gpus(), deaths, is_starting))

    def on_lost(self) -> None:
        """The kernel ends a child whose parent has gone."""


def _item(entry: Entry) -> Item:
    figures = version_figures(entry)
    now = figures.snapshot
    runs = now and (now.stats.last_run, now.stats.per_request.count, now.stats.queue_seconds.count)
    as_step = now and now.stats.as_step.successes + now.stats.as_step.failures
    mark = (figures.state, now, runs, as_step, *entry.loads.values(), *entry.as_shadow.by_outcome.values())
    return figures.key, mark, figures


async def run_engine(orders: EngineOrders, end: socket.socket) -> int:
    engine, settings = _Engine(), orders.settings
    parent = Channel(end, engine)
    try:
        keeper = engine.repository = open_keeper(orders.models, settings, orders.crashed)
    except JitneyError as error:
        await parent.ask("unusable", portable(error))
        return 1
    engine.on_stop = keeper.stop
    keeper.unloaded, keeper.on_fault = set(orders.unloaded), leave_at_fault
    keeper.on_unloaded = lambda: parent.send("unloaded", frozenset(keeper.unloaded))
    publisher = Publisher(keeper, socket.socket(fileno=orders.switchboard), budget_bytes(settings))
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
