"""A repository in another process. Each front holds a copy of its state, so that routing a request asks nobody."""

import asyncio
import socket
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from jitney_runtime.core.description import Description
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import NotReadyError
from jitney_runtime.core.repository import Entry, IndexLine, Repository, Versions
from jitney_runtime.core.stats import GpuReading
from jitney_runtime.remote.backlog import Backlog
from jitney_runtime.remote.channel import Channel, LostError
from jitney_runtime.remote.engines import Borrower, Lender, RemoteEngine

RELEASE_POLL_SECONDS = 0.05
# A front that does not answer in this time is not waited for.
PATIENCE_SECONDS = 5
# A view costs every process some time for each model, so at the start the loads of many share one.
STARTING_SECONDS_A_MODEL = 0.002


class _ModelView(NamedTuple):
    """`Versions`, with engines by their numbers."""

    entries: dict[str, tuple[int | None, str | None]]  # each version's engine and failure
    stable: str
    on_trial: str | None
    canary_share: float
    shadowed: int | None


class _View(NamedTuple):
    models: dict[str, _ModelView]
    retiring: list[int]
    troubles: dict[int, tuple[str | None, bool]]  # an engine's fault, and whether it is returning
    is_starting: bool
    awaited: list[tuple[str, str]]


class Publisher:
    """Lends a repository to every front that calls at the switchboard."""

    def __init__(self, repository: Repository, switchboard: socket.socket, budget_bytes: int) -> None:
        self.repository = repository
        self.backlog = Backlog(budget_bytes)
        self.desks: set[_Desk] = set()
        self.engines: dict[int, Engine] = {}
        self._numbers: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()
        self._next_number = count()
        self._switchboard = switchboard
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None
        repository.on_change = self._on_change
        asyncio.get_running_loop().add_reader(switchboard, self._pick_up)

    async def settle(self) -> None:
        """Returns once every front knows the repository as it is now."""

        async def ping(desk: _Desk) -> None:
            with suppress(LostError, TimeoutError):
                await asyncio.wait_for(desk.channel.ask("ping"), PATIENCE_SECONDS)

        self._publish()
        await asyncio.gather(*map(ping, self.desks))

    def _pick_up(self) -> None:
        for descriptor in socket.recv_fds(self._switchboard, 1, 1)[1]:
            desk = _Desk(self)
            desk.channel = Channel(socket.socket(fileno=descriptor), desk)
            self.desks.add(desk)
        self._publish_soon()

    def _on_change(self) -> None:
        repository = self.repository
        if not repository.is_starting:
            self._publish_soon()
        elif self._timer is None:
            delay = STARTING_SECONDS_A_MODEL * len(repository.models)
            self._timer = asyncio.get_running_loop().call_later(delay, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._publish_soon()

    def _publish_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._publish)

    def _publish(self) -> None:
        repository, self._is_due, self.engines = self.repository, False, {}
        models = {name: self._view_of(versions) for name, versions in repository.models.items()}
        retiring = list(map(self._number, repository.retiring))
        snapshots = {number: engine.snapshot() for number, engine in self.engines.items()}
        troubles = {
            key: (now.fault, now.is_returning) for key, now in snapshots.items() if now.fault or now.is_returning
        }
        awaited = [(entry.name, entry.version) for entry in repository.awaited]
        for desk in self.desks:
            desk.show(_View(models, retiring, troubles, repository.is_starting, awaited))

    def _view_of(self, versions: Versions) -> _ModelView:
        entries = {
            version: (self._number(entry.engine) if entry.engine else None, entry.failure)
            for version, entry in versions.entries.items()
        }
        on_trial, shadowed = versions.on_trial, versions.shadowed
        return _ModelView(
            entries,
            versions.stable.version,
            on_trial.version if on_trial else None,
            versions.canary_share,
            self._number(shadowed) if shadowed else None,
        )

    def _number(self, engine: Engine) -> int:
        if engine not in self._numbers:
            self._numbers[engine] = next(self._next_number)
        self.engines[self._numbers[engine]] = engine
        return self._numbers[engine]


class _Desk(Lender):
    """Serves one front."""

    def __init__(self, publisher: Publisher) -> None:
        super().__init__(lambda number: publisher.engines.get(number), publisher.backlog)
        self._publisher = publisher
        self._described: set[int] = set()
        self._shown: _View | None = None

    def show(self, view: _View) -> None:
        if view == self._shown:
            return
        engines = self._publisher.engines
        new = {number: engines[number].description for number in engines.keys() - self._described}
        for number in new:
            self.hold(number, engines[number])
        before = self._shown.models if self._shown else {}
        changed = {name: model for name, model in view.models.items() if model != before.get(name)}
        self._described, self._shown = set(engines), view
        self.channel.send("view", list(view.models), view._replace(models=changed), new)

    async def on_load(self, name: str) -> None:
        try:
            await self._publisher.repository.load(name)
        finally:
            await self._publisher.settle()

    async def on_unload(self, name: str, with_steps: bool) -> None:
        await self._publisher.repository.unload(name, with_steps)
        await self._publisher.settle()

    async def on_index(self, only_ready: bool) -> list[IndexLine]:
        return await self._publisher.repository.index(only_ready)

    def on_lost(self) -> None:
        self._publisher.desks.discard(self)
        super().on_lost()


class RemoteRepository(Repository):
    """It outlives the engine's process: while that restarts, every model is loading."""

    def __init__(self, switchboard: socket.socket, budget_bytes: int) -> None:
        super().__init__()
        self.backlog = Backlog(budget_bytes)
        self.is_known = asyncio.Event()
        self._switchboard = switchboard
        self._link = _Link(self, switchboard)
        # Kept while the engine restarts, for their counts.
        self._entries: dict[tuple[str, str], Entry] = {}

    @property
    def counted(self) -> Iterable[Entry]:
        return self._entries.values()

    async def start(self) -> None:
        """Returns once the models' names are known. Their own process loads them."""
        await self.is_known.wait()

    def keep_watch(self) -> None:
        """The engine's process does."""

    async def load(self, name: str) -> None:
        await self._link.ask("load", name)

    async def unload(self, name: str, with_steps: bool = False) -> None:
        await self._link.ask("unload", name, with_steps)

    async def index(self, only_ready: bool) -> list[IndexLine]:
        lines: list[IndexLine] = await self._link.ask("index", only_ready)
        return lines

    def read_gpus(self) -> list[GpuReading]:
        """Only the engine's process opens them."""
        return []

    def follow(self, names: Iterable[str], view: _View, engines: dict[int, RemoteEngine]) -> None:
        """`view` has only the models that have changed."""
        models = {name: self._versions(name, model, engines) for name, model in view.models.items()}
        self.models = {name: models.get(name) or self.models[name] for name in names}
        self.retiring = [engines[number] for number in view.retiring]
        self.is_starting = view.is_starting
        self.awaited = {self._entries[key] for key in view.awaited if key in self._entries}
        if not view.is_starting:
            self._entries = {(entry.name, entry.version): entry for entry in self.entries}
        self.is_known.set()

    def reconnect(self) -> None:
        for entry in self._entries.values():
            entry.engine = entry.failure = None
        self.models = {name: Versions(each.entries, each.stable) for name, each in self.models.items()}
        self.retiring, self.is_starting = [], True
        self._link = _Link(self, self._switchboard)

    def _versions(self, name: str, model: _ModelView, engines: dict[int, RemoteEngine]) -> Versions:
        entries = {}
        for version, (number, failure) in model.entries.items():
            entry = entries[version] = self._entries.setdefault((name, version), Entry(name, version))
            entry.engine, entry.failure = None if number is None else engines[number], failure
        shadowed = None if model.shadowed is None else engines[model.shadowed]
        return Versions(entries, entries[model.stable], entries.get(model.on_trial or ""), model.canary_share, shadowed)


class _Link(Borrower):
    """To one life of the engine's process. The switchboard holds the call until there is one to take it."""

    def __init__(self, repository: RemoteRepository, switchboard: socket.socket) -> None:
        super().__init__(repository.backlog)
        self._repository = repository
        self._serving: set[Engine] = set()
        self._is_answered = False
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(switchboard, [b"\0"], [theirs.fileno()])
        self.channel = Channel(ours, self)

    async def ask(self, *message: Any) -> Any:
        if not self._is_answered:  # and it may never be
            raise NotReadyError("the engine's process has died, and is being restarted")
        return await self.channel.ask(*message)

    def on_view(self, names: list[str], view: _View, new: dict[int, Description]) -> None:
        repository, self._is_answered = self._repository, True
        added = {number: RemoteEngine(self, number, description) for number, description in new.items()}
        engines = self.engines | added
        repository.follow(names, view, engines)
        serving = {*repository.engines, *(each.shadowed for each in repository.models.values() if each.shadowed)}
        for engine in {*self._serving, *added.values()} - serving:
            self._release_when_unused(engine)
        self._serving = serving
        self.engines = {number: each for number, each in engines.items() if each in serving or number in view.retiring}
        for number, engine in self.engines.items():
            fault, is_returning = view.troubles.get(number, (None, False))
            engine.last = replace(engine.last, fault=fault, is_returning=is_returning)

    def on_ping(self) -> None:
        """Its answer says that every earlier message has been read."""

    def on_lost(self) -> None:
        self._repository.reconnect()
        super().on_lost()

    def _release_when_unused(self, engine: Engine) -> None:
        if engine.snapshot().leases:
            asyncio.get_running_loop().call_later(RELEASE_POLL_SECONDS, self._release_when_unused, engine)
        else:
            engine.close()
