"""A front: HTTP and gRPC, decoding and encoding, and tasks' readers and heads."""

import asyncio
import mmap
import os
import pickle
import socket
from collections.abc import Iterator

from jitney.server import ports
from jitney.server.family.orders import FrontOrders
from jitney.server.family.reports import Item, Report, Reporter
from jitney.server.transports import Transports
from jitney.serving.budget import Budget, budget_bytes
from jitney.serving.service import Service
from jitney.telemetry.figures import UNKNOWN_MODEL, Figures
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.core.turns import in_turns
from jitney_runtime.remote.channel import Channel, portable
from jitney_runtime.remote.repositories import RemoteRepository


class _Front:
    """The parent's peer."""

    def __init__(self, orders: FrontOrders, parent: Channel) -> None:
        self.repository = RemoteRepository(socket.socket(fileno=orders.switchboard), budget_bytes(orders.settings))
        self.parent = parent
        service = self.service = Service(self.repository, orders.settings, orders.keys)
        service.budget = Budget(orders.settings, mmap.mmap(orders.budget, 0), orders.slot)
        service.started_at, service.read_figures = orders.started_at, self._read_totals
        self.transports = Transports(service)
        self.is_stopping = asyncio.Event()
        self._reporter = Reporter()

    def on_signal(self, number: int) -> None:
        self.transports.stop(number)
        self.is_stopping.set()

    async def on_report(self, since: int) -> Report:
        return await self._reporter.report(since, self._tally)

    def on_hopeless(self, why: str | None) -> None:
        self.service.why_hopeless = why

    def on_lost(self) -> None:
        """The kernel ends a child whose parent has gone."""

    def _tally(self) -> Iterator[Item]:
        entries = [entry for entry in self.repository.counted if entry.requests.by_outcome]
        used = {(entry.name, entry.version): entry.requests for entry in entries}
        for key, counts in (used | {UNKNOWN_MODEL: self.service.unknown_model_counts}).items():
            yield key, (counts, *counts.by_outcome.values()), counts

    async def _read_totals(self, model: str | None) -> Figures:
        answer: tuple[Figures, list[bytes]] = await self.parent.ask("figures", model)
        rest, versions = answer
        return rest._replace(versions=[pickle.loads(each) async for each in in_turns(versions)])


class _Unstarted:
    """The parent's peer, for a front that only says why it cannot start."""

    def on_signal(self, number: int) -> None: ...

    def on_report(self, since: int) -> None: ...

    def on_hopeless(self, why: str | None) -> None: ...

    def on_lost(self) -> None: ...


async def run_front(orders: FrontOrders, end: socket.socket) -> int:
    # The tokenizers' own pool would start a thread for each of the host's cores, whatever the quota.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    parent = Channel(end, _Unstarted())
    try:
        front = parent.peer = _Front(orders, parent)
        await _serve(front, orders)
    except JitneyError as error:
        await parent.ask("unusable", portable(error))
        return 1
    return 0


async def _serve(front: _Front, orders: FrontOrders) -> None:
    # Until the models' names are known, a request for one would get a 404.
    waits = [asyncio.create_task(front.repository.start()), asyncio.create_task(front.is_stopping.wait())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    if front.is_stopping.is_set():
        return
    if orders.listener is None:
        listener = ports.listen(*orders.address, is_shared=True)
    else:
        listener = socket.socket(fileno=orders.listener)
    await front.transports.serve_on(listener, orders.grpc_port, lambda _: front.parent.send("listening"), True)
