"""The models that a server knows, the state of each version, and which one a request gets.

Only the event loop changes any of it, and it replaces a dict rather than change one, so that threads may read.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import NotFoundError, NotReadyError, quote, suggest
from jitney_runtime.core.stats import GpuReading, RequestCounts, ShadowCounts

State = Literal["loading", "ready", "unavailable"]


@dataclass(eq=False)
class Entry:
    """One version of a model. It outlives a reload, and so do its counts."""

    name: str
    version: str
    engine: Engine | None = None
    failure: str | None = None  # of the last load; an earlier engine may still serve
    loads: dict[str, int] = field(default_factory=lambda: {"success": 0, "failure": 0})
    requests: RequestCounts = field(default_factory=RequestCounts)  # the server keeps these
    as_shadow: ShadowCounts = field(default_factory=ShadowCounts)

    @property
    def state(self) -> State:
        if self.problem:
            return "unavailable"
        return "ready" if self.engine else "loading"

    @property
    def is_faulty(self) -> bool:
        return self.engine is not None and self.engine.snapshot().fault is not None

    @property
    def problem(self) -> str | None:
        """Why it does not serve."""
        if self.engine is None:
            return self.failure
        now = self.engine.snapshot()
        if now.fault:
            return "it has failed, and needs a restart"
        return "its process has died, and is being restarted" if now.is_returning else None

    def ready_engine(self) -> Engine:
        if self.engine is None:
            raise NotReadyError(f"model {quote(self.name)} is not ready: {self.failure or 'it is loading'}")
        return self.engine


@dataclass(frozen=True)
class Versions:
    entries: dict[str, Entry]
    stable: Entry  # what a request with no version gets
    on_trial: Entry | None = None  # the canary or the shadow
    canary_share: float = 0
    shadowed: Engine | None = None  # the stable engine, which also repeats requests on the shadow

    def named(self, version: str | None) -> Entry:
        entry = self.stable if version is None else self.entries.get(version)
        if entry is None:
            name, known = quote(self.stable.name), ", ".join(self.entries)
            raise NotFoundError(f"model {name} has no version {quote(version or '')}; it has {known}")
        return entry

    def for_request(self, version: str | None) -> tuple[Entry, Engine | None]:
        if version is not None:
            entry = self.named(version)
            return entry, entry.engine
        canary = self.on_trial
        if canary and random.random() < self.canary_share and not canary.problem:
            return canary, canary.engine
        return self.stable, self.shadowed or self.stable.engine


class IndexLine(NamedTuple):
    name: str
    version: str
    state: str  # in Triton's words
    reason: str


class Repository(ABC):
    def __init__(self) -> None:
        self.models: Mapping[str, Versions] = {}
        self.retiring: list[Engine] = []  # replaced or unloaded, and still in use
        self.is_starting = True
        self.awaited: set[Entry] = set()  # there at the start, and not yet loaded
        # Of any of these, or of an entry. It looks once the loop turns.
        self.on_change: Callable[[], None] = lambda: None
        self.deaths = 0  # of isolated models' processes, while they served

    @abstractmethod
    async def start(self) -> None:
        """Returns once every model has been tried."""

    @abstractmethod
    def keep_watch(self) -> None:
        """From now on pick up changes, if the settings ask for that."""

    @abstractmethod
    async def load(self, name: str) -> None:
        """Load or reload one model as it is now, with any steps that it lacks. Raises if that fails."""

    @abstractmethod
    async def unload(self, name: str, with_steps: bool = False) -> None: ...

    @abstractmethod
    async def index(self, only_ready: bool) -> list[IndexLine]:
        """Every version that exists, loaded or not."""

    @abstractmethod
    def read_gpus(self) -> list[GpuReading]: ...

    @property
    def entries(self) -> list[Entry]:
        return [entry for versions in self.models.values() for entry in versions.entries.values()]

    @property
    def engines(self) -> list[Engine]:
        return [entry.engine for entry in self.entries if entry.engine]

    @property
    def faulty(self) -> list[Entry]:
        """Not a canary or a shadow, whose fault ends only its own trial."""
        models = self.models.values()
        stable = [entry for each in models for entry in each.entries.values() if entry is not each.on_trial]
        return [entry for entry in stable if entry.is_faulty]

    @property
    def why_not_ready(self) -> str | None:
        """A load that fails later does not count, or one bad upload would take every replica out of service."""
        if waiting := sorted({entry.name for entry in [*self.awaited, *self.faulty]}):
            return f"not every model is ready: {', '.join(map(quote, waiting))}"
        if self.is_starting:
            return "models are loading"
        return None if self.engines else "no model is loaded"

    def versions(self, name: str) -> Versions:
        versions = self.models.get(name)
        if versions is None:
            raise NotFoundError(f"unknown model {quote(name)}; {suggest(name, self.models)}")
        return versions

    def entry(self, name: str, version: str | None = None) -> Entry:
        return self.versions(name).named(version)

    def with_sequences(self, name: str, version: str | None) -> list[Engine]:
        """The engines that a sequence of this model may have started on."""
        entries = self.models[name].entries.values() if name in self.models else ()
        engines = [engine for engine in (*(entry.engine for entry in entries), *self.retiring) if engine]
        described = [(engine, engine.description) for engine in engines]
        return [
            engine
            for engine, each in described
            if each.sequence and each.name == name and version in (None, each.version)
        ]
