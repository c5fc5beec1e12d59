"""The models that a server knows, the state of each version, and which one a request gets.

Only the event loop changes any of it, and it replaces a dict rather than change one, so that threads may read.
"""

import random
from dataclasses import dataclass, field
from typing import Literal

from jitney_runtime.batching.engine import Engine
from jitney_runtime.core.errors import NotFoundError, NotReadyError, quote, suggest
from jitney_runtime.core.stats import RequestCounts, ShadowCounts
from jitney_runtime.repository.lifecycle import Loaded
from jitney_runtime.repository.shadow import Shadow
from jitney_runtime.sources.source import Source

State = Literal["loading", "ready", "unavailable"]


@dataclass(eq=False)
class Entry:
    """One version of a model. It outlives a reload, and so do its counts."""

    source: Source
    engine: Engine | None = None
    failure: str | None = None  # of the last load; an earlier engine may still serve
    marks: Loaded = field(default_factory=Loaded)
    retry_at: float | None = None
    loads: dict[str, int] = field(default_factory=lambda: {"success": 0, "failure": 0})
    requests: RequestCounts = field(default_factory=RequestCounts)
    as_shadow: ShadowCounts = field(default_factory=ShadowCounts)

    @property
    def state(self) -> State:
        return "unavailable" if self.problem else "ready" if self.engine else "loading"

    @property
    def problem(self) -> str | None:
        """Why it does not serve."""
        if self.engine is None:
            return self.failure
        return "it has failed, and needs a restart" if self.engine.fault else None

    def ready_engine(self) -> Engine:
        if self.engine is None:
            raise NotReadyError(f"model {quote(self.source.name)} is not ready: {self.failure or 'it is loading'}")
        return self.engine


@dataclass(frozen=True)
class Versions:
    entries: dict[str, Entry]
    stable: Entry  # what a request with no version gets
    on_trial: Entry | None = None  # the canary or the shadow
    canary_share: float = 0
    shadow: Shadow | None = None

    def named(self, version: str | None) -> Entry:
        entry = self.stable if version is None else self.entries.get(version)
        if entry is None:
            name, known = quote(self.stable.source.name), ", ".join(self.entries)
            raise NotFoundError(f"model {name} has no version {quote(version or '')}; it has {known}")
        return entry

    def for_request(self, version: str | None) -> Entry:
        if version is not None:
            return self.named(version)
        canary = self.on_trial
        return canary if canary and random.random() < self.canary_share and not canary.problem else self.stable


class Repository:
    def __init__(self) -> None:
        self.models: dict[str, Versions] = {}
        self.retiring: list[Engine] = []  # replaced or unloaded, and still in use
        self.is_starting = True
        self.awaited: list[Entry] = []  # there at the start, and not yet loaded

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
        return [entry for entry in stable if entry.engine and entry.engine.fault]

    @property
    def why_not_ready(self) -> str | None:
        """A load that fails later does not count, or one bad upload would take every replica out of service."""
        if waiting := dict.fromkeys(quote(entry.source.name) for entry in [*self.awaited, *self.faulty]):
            return f"not every model is ready: {', '.join(waiting)}"
        return "models are loading" if self.is_starting else None if self.engines else "no model is loaded"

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
        return [
            engine
            for engine in (*(entry.engine for entry in entries), *self.retiring)
            if engine and engine.sequences and engine.report.name == name and version in (None, engine.report.version)
        ]
