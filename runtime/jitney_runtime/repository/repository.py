"""The models that a server knows, and the state of each."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from jitney_runtime.assembly import LoadOptions
from jitney_runtime.engine import Engine
from jitney_runtime.errors import JitneyError, LoadError, NotFoundError, NotReadyError, quote, suggest
from jitney_runtime.loading import load
from jitney_runtime.repository.sources import Source

State = Literal["loading", "ready", "unavailable"]

log = logging.getLogger(__name__)


@dataclass
class Entry:
    source: Source
    engine: Engine | None = None
    failure: str | None = None

    @property
    def state(self) -> State:
        return "unavailable" if self.problem else "ready" if self.engine else "loading"

    @property
    def problem(self) -> str | None:
        return self.failure or ("it has failed, and needs a restart" if self.engine and self.engine.fault else None)

    def ready_engine(self) -> Engine:
        if self.engine is None:
            raise NotReadyError(f"model {quote(self.source.name)} is not ready: {self.failure or 'it is loading'}")
        return self.engine


class Repository:
    def __init__(self, sources: Sequence[Source], options: LoadOptions) -> None:
        self.entries = {source.name: Entry(source) for source in sources}
        # The models share the cores, so that together they never start more threads than the process may run.
        graphs = sum(not source.path.is_dir() for source in sources)
        self._options = replace(options, threads=max(1, options.threads // max(1, graphs)))

    @property
    def is_ready(self) -> bool:
        return bool(self.entries) and all(entry.state == "ready" for entry in self.entries.values())

    @property
    def engines(self) -> list[Engine]:
        return [entry.engine for entry in self.entries.values() if entry.engine]

    def load_all(self) -> None:
        """Blocks, so never call it on the event loop. One model's failure leaves the others alone."""
        for entry in self.entries.values():
            self._load(entry, ())

    def _load(self, entry: Entry, needed_by: tuple[str, ...]) -> None:
        chain = (*needed_by, entry.source.name)

        def find_model(name: str, version: str | None) -> Engine:
            if name in chain:
                raise LoadError(f"pipelines form a cycle: {' -> '.join([*chain, name])}")
            self._load(step := self.entry(name, version), chain)
            return step.ready_engine()

        if entry.state != "loading":
            return
        try:
            entry.engine = load(entry.source, self._options, find_model)
        except JitneyError as error:
            entry.failure = str(error)
        except Exception as error:
            log.exception("loading failed unexpectedly", extra={"model": entry.source.name})
            entry.failure = f"{type(error).__name__}: {error}"

    def entry(self, name: str, version: str | None = None) -> Entry:
        entry = self.entries.get(name)
        if entry is None:
            raise NotFoundError(f"unknown model {quote(name)}; {suggest(name, self.entries)}")
        if version is not None and version != entry.source.version:
            raise NotFoundError(f"model {quote(name)} has no version {quote(version)}; it has {entry.source.version}")
        return entry

    def close(self) -> None:
        for entry in self.entries.values():
            if entry.engine:
                entry.engine.close()
