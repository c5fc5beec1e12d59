"""Keeps the repository in step with the catalog: it scans, asks `next_action`, and loads in the background."""

import asyncio
import logging
import time
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from jitney_runtime.batching.engine import Engine
from jitney_runtime.config.options import LoadOptions
from jitney_runtime.core.errors import InvalidRequestError, NotFoundError, quote, suggest
from jitney_runtime.core.repository import Entry, Repository
from jitney_runtime.repository.attempts import Attempt, attempt_load
from jitney_runtime.repository.background import in_background
from jitney_runtime.repository.catalog import Catalog
from jitney_runtime.repository.lifecycle import Loaded, There, next_action
from jitney_runtime.repository.listings import Listing
from jitney_runtime.repository.retirement import retire
from jitney_runtime.repository.roll_out import arrange
from jitney_runtime.repository.sightings import Sighting, sight, steps_first
from jitney_runtime.sources.source import Source
from jitney_runtime.sources.stamps import Stamps

# After a failure that may pass, the wait is this many times what the attempt took.
RETRY_WAIT = 20

log = logging.getLogger(__name__)


class Keeper:
    """Its coroutines run on the loop that serves, and take turns."""

    def __init__(self, catalog: Catalog, options: LoadOptions) -> None:
        self.catalog = catalog
        self.repository = Repository()
        self.unloaded: set[str] = set()  # on request; they stay so until they are asked for
        self._options = options
        self._accepted: dict[str, Sighting] = {}
        self._weights: dict[tuple[str, str], Stamps] = {}
        self._turn = asyncio.Lock()
        for listing in catalog.listings.values():
            self._publish(listing, self._entries(listing))

    def load_all(self) -> None:
        """`start`, for callers that have no loop yet."""
        in_background(lambda: asyncio.run(self.start())).result()

    async def start(self) -> None:
        async with self._turn:
            try:
                self._accepted = await self._scan()
                await self._reconcile()
            finally:
                self.repository.is_starting = False

    async def watch(self, seconds: float) -> None:
        """A change counts once two scans in a row agree on it, so that a copy under way is left to finish."""
        earlier: dict[str, Sighting] | None = None
        while True:
            await asyncio.sleep(seconds)
            try:
                async with self._turn:
                    seen = await self._scan()
                    for name in {*seen, *self._accepted}:
                        sighting = seen.get(name)
                        if earlier is not None and earlier.get(name) == sighting != self._accepted.get(name):
                            await self._accept_unless_open(name, sighting)
                    earlier = seen
                    await self._reconcile(seconds)
            except Exception:
                log.exception("looking for changes failed")

    async def load(self, name: str) -> None:
        """Load or reload one model as it is now, with any steps that it lacks. Raises if that fails."""
        async with self._turn:
            seen = await self._scan()
            if name not in seen:
                raise NotFoundError(f"unknown model {quote(name)}; {suggest(name, seen)}")
            for each in self._loaded_along_with(name, seen):
                self.unloaded.discard(each)
                self._accept(each, seen[each])
            for entry in self.repository.entries:
                if entry.source.name == name and entry.failure:
                    entry.marks = replace(entry.marks, tried=None)
            await self._reconcile()
            for entry in self.repository.versions(name).entries.values():
                if entry.failure:
                    raise InvalidRequestError(f"{quote(name)}, version {entry.source.version}: {entry.failure}")

    def _loaded_along_with(self, name: str, seen: dict[str, Sighting]) -> list[str]:
        """The model, the steps that it lacks, and the loaded pipelines that use any of those."""
        names, loaded = [name], self.repository.models.keys()
        for each in names:
            lacking = {step for step in seen[each].listing.steps if step in seen and step not in loaded}
            users = {user for user in seen.keys() & loaded if each in seen[user].listing.steps}
            names += sorted((lacking | users) - set(names))
        return names

    async def unload(self, name: str, with_steps: bool = False) -> None:
        async with self._turn:
            if name not in self.unloaded:
                self.repository.versions(name)
            self.unloaded.add(name)
            if with_steps and name in self._accepted:
                self.unloaded.update(self._accepted[name].listing.steps)
            await self._reconcile()

    async def _scan(self) -> dict[str, Sighting]:
        def scan() -> dict[str, Sighting]:
            return {name: sight(listing, self._weights) for name, listing in self.catalog.scan().items()}

        return await asyncio.wrap_future(in_background(scan))

    async def _accept_unless_open(self, name: str, sighting: Sighting | None) -> None:
        if sighting is None or not await asyncio.wrap_future(in_background(lambda: sighting.is_being_written)):
            self._accept(name, sighting)

    def _accept(self, name: str, sighting: Sighting | None) -> None:
        if sighting is None:
            del self._accepted[name]
        else:
            self._accepted[name] = sighting.after(self._accepted.get(name))

    async def _reconcile(self, settle_seconds: float = 0) -> None:
        wanted = {name: each for name, each in self._accepted.items() if name not in self.unloaded}
        gone = [Sighting(Listing(name, ()), {}) for name in self.repository.models if name not in wanted]
        for sighting in wanted.values():
            self._publish(sighting.listing, self._entries(sighting.listing))
        for sighting in [*gone, *steps_first(wanted)]:
            await self._reconcile_model(sighting, settle_seconds)

    async def _reconcile_model(self, sighting: Sighting, settle_seconds: float) -> None:
        listing, entries = sighting.listing, self._entries(sighting.listing)
        sources = {source.version: source for source in listing.wanted}
        for entry in entries.values():
            if entry.retry_at is not None and entry.retry_at <= time.monotonic():
                entry.marks = replace(entry.marks, tried=None)
        while True:
            marks = {version: self._mark(sighting, source) for version, source in sources.items()}
            there = There(marks, listing.config.candidate, listing.present)
            action = next_action(there, {version: entry.marks for version, entry in entries.items()})
            if action is None:
                return
            old = entries[action.version].engine
            if action.verb == "load":
                await self._load(entries[action.version], sources[action.version], sighting, settle_seconds)
            else:
                del entries[action.version]
                self._weights.pop((listing.name, action.version), None)
                log.info("model unloaded", extra={"model": listing.name, "version": action.version})
            self._publish(listing, entries)
            if old is not None and old not in self.repository.engines:
                retire(old, self.repository)

    async def _load(self, entry: Entry, source: Source, sighting: Sighting, settle_seconds: float) -> None:
        # The models share the cores, so that together they never start more threads than the process may run.
        graphs = sum(not each.listing.config.pipeline for each in self._accepted.values())
        options = replace(self._options, threads=max(1, self._options.threads // max(1, graphs)))
        stamps, started = sighting.stamps[source.version], time.monotonic()
        work = partial(attempt_load, source, stamps, options, self._step_engine, settle_seconds)
        attempt = await asyncio.wrap_future(in_background(work))
        # Later scans will stamp this graph's weights, so its mark must have them too, and not the last graph's.
        dropped = self._weights.get((source.name, source.version), {}).keys() - attempt.weights.keys()
        self._weights[source.name, source.version] = attempt.weights
        all_stamps = attempt.weights | stamps
        sighting.stamps[source.version] = {path: stamp for path, stamp in all_stamps.items() if path not in dropped}
        entry.retry_at = started + RETRY_WAIT * (time.monotonic() - started) if attempt.may_pass else None
        _record(entry, source, attempt, self._mark(sighting, source))

    def _step_engine(self, name: str, version: str | None) -> Engine:
        return self.repository.entry(name, version).ready_engine()

    def _mark(self, sighting: Sighting, source: Source) -> Hashable:
        """A pipeline is made anew whenever one of its steps is."""
        steps = []
        for step in sighting.listing.config.pipeline:
            versions = self.repository.models.get(step.model)
            entry = versions and (versions.entries.get(str(step.version)) if step.version else versions.stable)
            steps.append(entry.engine.serial if entry and entry.engine and not source.problem else None)
        return source, frozenset(sighting.stamps[source.version].items()), tuple(steps)

    def _entries(self, listing: Listing) -> dict[str, Entry]:
        known = self.repository.models.get(listing.name)
        return {source.version: Entry(source) for source in listing.wanted} | (known.entries if known else {})

    def _publish(self, listing: Listing, entries: dict[str, Entry]) -> None:
        repository, name = self.repository, listing.name
        if entries:
            repository.models = repository.models | {name: arrange(listing, entries, repository.models.get(name))}
        else:
            repository.models = {other: each for other, each in repository.models.items() if other != name}
        stable = [entries[each.version] for each in listing.wanted if each.version != listing.config.candidate]
        awaited = [entry for entry in repository.awaited if entry.source.name != name]
        awaited += [entry for entry in stable if repository.is_starting or entry in repository.awaited]
        repository.awaited = [entry for entry in awaited if entry.engine is None]


def _record(entry: Entry, source: Source, attempt: Attempt, mark: Hashable) -> None:
    about, engine = {"model": source.name, "version": source.version}, attempt.engine
    is_repeated = attempt.may_pass and entry.marks.tried is None and entry.failure is not None
    entry.loads["success" if engine else "failure"] += 1
    entry.failure = attempt.failure
    entry.marks = Loaded(mark if engine else entry.marks.serving, mark)
    if engine is not None:
        engine.take_over_from(entry.engine)
        entry.source, entry.engine = source, engine
        log.info("model ready", extra=about | {"device": engine.report.device, "batching": engine.report.verdict})
        for note in engine.report.notes:
            log.warning("model note", extra=about | {"note": note})
    elif not is_repeated:
        log.error("reload failed" if entry.engine else "model unavailable", extra=about | {"error": entry.failure})
