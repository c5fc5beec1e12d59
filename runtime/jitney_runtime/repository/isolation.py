"""Loads a model in a process of its own, so that its crash costs only its own callers."""

import asyncio
import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from msgspec import structs

from jitney_runtime.config.options import Options
from jitney_runtime.config.spec import Spec
from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Engine, Snapshot
from jitney_runtime.core.stats import ModelStats
from jitney_runtime.core.threads import background, tune_interpreter
from jitney_runtime.loading.load import Host
from jitney_runtime.remote.backlog import Backlog
from jitney_runtime.remote.channel import Channel, LostError
from jitney_runtime.remote.children import Child, Death, Main, leave_at_fault
from jitney_runtime.remote.engines import Borrower, Lender, RemoteEngine
from jitney_runtime.repository.attempts import Attempt, attempt_load
from jitney_runtime.repository.memory_reports import MemoryReports
from jitney_runtime.sources.source import Source
from jitney_runtime.sources.stamps import Stamps

SNAPSHOT_SECONDS = 0.1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Isolation:
    """Given to a keeper that may start processes."""

    prepare_child: Callable[[], None]
    budget_bytes: int  # for tensors on their way to a child, or back
    crashed: frozenset[str] = field(default_factory=frozenset)  # the models that have ended an earlier process

    def is_for(self, spec: Spec) -> bool:
        return spec.isolate or spec.source.name in self.crashed


class IsolatedEngine(RemoteEngine):
    """It owns the child."""

    def __init__(self, owner: "_Owner", description: Description) -> None:
        super().__init__(owner, 0, description)
        self._owner = owner

    def close(self) -> None:
        self._owner.is_wanted = False
        self._owner.child.kill()

    def give_up(self, fault: str) -> None:
        self.last = structs.replace(self.last, fault=fault, is_returning=False)


async def attempt_apart(
    isolation: Isolation,
    source: Source,
    stamps: Stamps,
    options: Options,
    host: Host,
    settle_seconds: float,
    on_death: Callable[[IsolatedEngine, Death], None],
) -> Attempt:
    """As `attempt_load`. `on_death` is called if the process ends after the load, without being closed."""
    main = partial(_serve, source, stamps, options, host.models, settle_seconds, isolation.budget_bytes)
    owner = _Owner(isolation, host.stats, main)
    try:
        attempt, description = await owner.channel.ask("load")
    except LostError:
        death = await owner.child.death
        _log_death(source, owner.child, death)
        return Attempt(failure=f"its process died while loading it, of {death.cause}")
    if description is None:
        owner.child.kill()
        failed: Attempt = attempt
        return failed
    engine = owner.engines[0] = IsolatedEngine(owner, description)
    engine.last = Snapshot(host.stats)

    def note_death(ended: "asyncio.Future[Death]") -> None:
        owner.let_go()
        if owner.is_wanted and not ended.cancelled():
            _log_death(source, owner.child, ended.result())
            on_death(engine, ended.result())

    owner.child.death.add_done_callback(note_death)
    loaded: Attempt = replace(attempt, engine=engine)
    return loaded


def _log_death(source: Source, child: Child, death: Death) -> None:
    about = {"role": "isolated", "pid": child.pid, "cause": death.cause, "models": [source.name]}
    log.error("process died", extra=about)


class _Owner(Borrower):
    def __init__(self, isolation: Isolation, stats: ModelStats, main: Main) -> None:
        super().__init__(Backlog(isolation.budget_bytes))
        self.is_wanted = True
        self.child = Child("isolated", isolation.prepare_child, main, self)
        self.channel = self.child.channel
        self._stats = stats

    def on_snapshot(self, now: Snapshot) -> None:
        """Its counts are those since the last. A fault is left out, since the child is about to be replaced."""
        self._stats.add(now.stats)
        for engine in self.engines.values():
            engine.last = structs.replace(now, stats=self._stats, fault=None, is_returning=now.fault is not None)

    def on_lost(self) -> None:
        self.child.kill()
        self.let_go()
        super().on_lost()

    def let_go(self) -> None:
        """The end of the socket and that of the process are noticed in either order."""
        for engine in self.engines.values():
            engine.last, engine.why_full = Snapshot(self._stats, is_returning=True), None
        self.engines.clear()


class _Tenant(Lender):
    """The child's side."""

    def __init__(self, load: Callable[[], Attempt], budget_bytes: int) -> None:
        super().__init__(lambda number: self.engine, Backlog(budget_bytes))
        self.engine: Engine | None = None
        self.has_ended = asyncio.Event()
        self._load = load
        self._is_snapshot_due = False
        self._timer: asyncio.TimerHandle | None = None

    async def on_load(self) -> tuple[Attempt, Description | None]:
        attempt = await background.run(self._load)
        self.engine = attempt.engine
        return replace(attempt, engine=None), self.engine.description if self.engine else None

    def note_work(self) -> None:
        # Ahead of the channel's own callback, so that it travels with the results that it counts.
        if not self._is_snapshot_due:
            self._is_snapshot_due = True
            asyncio.get_running_loop().call_soon(self._send_snapshot)

    def on_lost(self) -> None:
        self.has_ended.set()

    def _send_snapshot(self) -> None:
        assert self.engine is not None
        self._is_snapshot_due, now = False, self.engine.snapshot()
        self.channel.send("snapshot", structs.replace(now, stats=now.stats.take()))
        if now.running_batches or now.queued_requests or now.open_sequences:
            self._look_again()

    def _look_again(self) -> None:
        """A batch starts, or a sequence expires, with nothing to tell."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(SNAPSHOT_SECONDS, self.note_work)


async def _serve(
    source: Source,
    stamps: Stamps,
    options: Options,
    models: int,
    settle_seconds: float,
    budget_bytes: int,
    end: socket.socket,
) -> None:
    reports = MemoryReports(options.report_folder, lambda: filter(None, [tenant.engine]), options.model_dump())
    host = Host(models=models, on_shortage=reports.write, on_fault=leave_at_fault, isolates=lambda spec: False)
    tenant: _Tenant = _Tenant(partial(attempt_load, source, stamps, options, host, settle_seconds), budget_bytes)
    tenant.channel = Channel(end, tenant)
    tune_interpreter()
    await tenant.has_ended.wait()
