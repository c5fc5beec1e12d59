"""The parent: it holds the ports, starts and restarts the fronts and the engine, and relays signals."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

from jitney.server import ports
from jitney.server.family.posts import EnginePost, FrontPost
from jitney.server.family.totals import Totals
from jitney.server.models import Announce
from jitney.serving.budget import SLOT_BYTES, Budget
from jitney.serving.keys import Keys
from jitney.settings import Settings
from jitney.telemetry.figures import Figures
from jitney.telemetry.processes import ProcessMeter
from jitney_runtime.core.errors import JitneyError
from jitney_runtime.remote.children import shared_memory

# A front that dies takes with it only what it has counted since the last of these.
POLL_SECONDS = 1
# Past the drain's own limits, for a front to flush its spans and leave.
GRACE_SECONDS = 5


async def serve(models: Sequence[str], settings: Settings, announce: Announce, fronts: int) -> bool:
    """Serve until a signal. False if none of the models loaded."""
    return await Parent(models, settings, announce, fronts).run()


class Parent:
    def __init__(self, models: Sequence[str], settings: Settings, announce: Announce, fronts: int) -> None:
        self.models, self.settings, self.keys = models, settings, Keys(settings)
        ports.check_transports(settings)
        # With one front, connections wait in this socket while it restarts. With more, they go to the others.
        self.port = (ports.listen if fronts == 1 else ports.reserve)(settings.host, settings.port)
        self.grpc_port: int | None = None
        if settings.grpc_port is not None:
            self._grpc_holder = _reserve_for_grpc(self.port, settings.grpc_port)
            self.grpc_port = self._grpc_holder.getsockname()[1]
        # A front calls the engine by sending a socket through this pair.
        self.fronts_end, self.engines_end = socket.socketpair(type=socket.SOCK_DGRAM)
        self.budget_file, self.budget = shared_memory(fronts * SLOT_BYTES)
        self.url = ports.url_of(self.port, settings)
        self.started_at = int(time.time())
        self.totals, self._meter = Totals(), ProcessMeter()
        self.fronts = [FrontPost(self, slot) for slot in range(fronts)]
        self.engine = EnginePost(self, announce)
        self.is_listening = asyncio.Event()
        self.is_stopping = False
        self.outcome: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def run(self) -> bool:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self.stop, number)
        tasks = [asyncio.create_task(each.supervise()) for each in (self.engine, *self.fronts)]
        tasks.append(asyncio.create_task(self._poll()))
        for task in tasks:
            task.add_done_callback(self._on_task_done)
        try:
            return await self.outcome
        finally:
            for task in tasks:
                task.cancel()
            if self.is_stopping and self.settings.allow_code and (engine := self.engine.child):
                with suppress(JitneyError, TimeoutError):
                    await asyncio.wait_for(engine.channel.ask("stop"), GRACE_SECONDS)
            children = [each.child for each in (self.engine, *self.fronts) if each.child]
            for child in children:
                child.kill()
            await asyncio.gather(*(child.death for child in children))

    def stop(self, number: int) -> None:
        """The engine goes on until the fronts have drained."""
        if not self.is_stopping:
            seconds = self.settings.drain_seconds + self.settings.shutdown_seconds + GRACE_SECONDS
            asyncio.get_running_loop().call_later(seconds, self.end, True)
            self.port.close()
        self.is_stopping = True
        self.tell_fronts("signal", number)
        self.end_if_drained()

    def end_if_drained(self) -> None:
        if self.is_stopping and not any(front.child for front in self.fronts):
            self.end(True)

    def end(self, outcome: bool | BaseException) -> None:
        if self.outcome.done():
            return
        if isinstance(outcome, BaseException):
            self.outcome.set_exception(outcome)
        else:
            self.outcome.set_result(outcome)

    def tell_fronts(self, *message: Any) -> None:
        for front in self.fronts:
            if front.child:
                front.child.channel.send(*message)

    def note_listening(self) -> None:
        if not (self.is_listening.is_set() or self.is_stopping) and all(each.has_listened for each in self.fronts):
            ports.log_listening(self.port, self.grpc_port, self.engine.found or (), self.settings, self.keys)
            self.is_listening.set()

    async def read_figures(self, model: str | None) -> Figures:
        await self._gather_reports()
        budget = Budget(self.settings, self.budget)
        return self.totals.read(model)._replace(
            body_bytes=budget.body_bytes(), held_bytes=budget.held_bytes(), process=self._meter.read()
        )

    async def _gather_reports(self) -> None:
        await asyncio.gather(*(each.report() for each in (self.engine, *self.fronts)))

    async def _poll(self) -> None:
        while True:
            await asyncio.gather(asyncio.sleep(POLL_SECONDS), self._gather_reports())
            for each in (self.engine, *self.fronts):
                each.end_if_stuck(POLL_SECONDS)
            if os.getpid() == 1:
                self._reap_orphans()

    def _reap_orphans(self) -> None:
        """In a container with no init, a dead engine's isolated models are handed to this process."""
        own = {each.child.pid for each in (self.engine, *self.fronts) if each.child}
        for orphan in {each.pid for each in psutil.Process().children()} - own:
            with suppress(ChildProcessError):
                os.waitpid(orphan, os.WNOHANG)

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self.end(error)


def _reserve_for_grpc(http: socket.socket, port: int) -> socket.socket:
    host = http.getsockname()[0]
    try:
        return ports.reserve(host, port)
    except JitneyError as error:
        raise ports.grpc_error(ports.in_brackets(host), port) from error
