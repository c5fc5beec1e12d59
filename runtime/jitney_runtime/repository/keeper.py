"""Keeps the repository in step with the intake: it asks `next_action`, and loads in the background."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

from jitney_runtime.config.options import Options
from jitney_runtime.core.engine import Engine
from jitney_runtime.core.errors import InvalidRequestError, NotFoundError, quote, suggest
from jitney_runtime.core.repository import Entry, IndexLine, Repository
from jitney_runtime.core.stats import GpuReading, ModelStats
from jitney_runtime.core.threads import background
from jitney_runtime.core.turns import in_turns
from jitney_runtime.devices import nvml
from jitney_runtime.devices.discovery import find_device
from jitney_runtime.handlers.instances import close_all
from jitney_runtime.loading.load import Host
from jitney_runtime.remote.children import MOST_FAILED_RESTARTS, BackOff, Death
from jitney_runtime.repository.attempts import Attempt, attempt_load
from jitney_runtime.repository.catalog import Catalog, Place
from jitney_runtime.repository.intake import Intake
from jitney_runtime.repository.isolation import IsolatedEngine, Isolation, attempt_apart
from jitney_runtime.repository.lifecycle import Loaded, There, next_action
from jitney_runtime.repository.listings import Listing
from jitney_runtime.repository.memory_reports import MemoryReports
from jitney_runtime.repository.roll_out import arrange, retire
from jitney_runtime.repository.sightings import Sighting, sight, steps_first
from jitney_runtime.sources.source import Source

# After a failure that may pass, the wait is this many times what the attempt took.
RETRY_WAIT = 20

log = logging.getLogger(__name__)
_serials = count()


@dataclass(eq=False, kw_only=True)
class Kept(Entry):
    """An entry, with what only the keeper needs of it."""

    source: Source
    marks: Loaded = field(default_factory=Loaded)
    retry_at: float | None = None
    serial: int | None = None  # tells its engine from every other
    stats: ModelStats = field(default_factory=ModelStats)
    back_off: BackOff = field(default_factory=BackOff)


class Keeper(Repository):
    """The repository whose models are in this process. Its coroutines run on the loop that serves, and take turns."""

    def __init__(
        self, places: Iterable[Place], options: Options, may_be_empty: bool = False, isolation: Isolation | None = None
    ) -> None:
        """Finds the models, and loads none."""
        super().__init__()
        find_device(options.device)  # an unusable device is one error, not one for each model
        self.kept: dict[str, dict[str, Kept]] = {}
        self._catalog = Catalog(places, options.cache_folder, may_be_empty, options.set, options.allow_code)
        self._options = options
        self._reports = MemoryReports(options.report_folder, lambda: self.engines, options.model_dump())
        self.unloaded: set[str] = set()  # on request; they stay so until they are asked for
        self.on_fault: Callable[[str], None] = lambda model: None
        self.on_unloaded: Callable[[], None] = lambda: None  # that set has changed
        self._isolation = isolation
        self._revivals: set[asyncio.Task[None]] = set()
        self._intake = Intake(self._catalog)
        self._turn = asyncio.Lock()
        self._watching: asyncio.Task[None] | None = None
        for listing in self._catalog.listings.values():
            self._publish(listing, self._entries(listing))

    @property
    def skipped(self) -> list[str]:
        """Why each folder that has only code is not served."""
        return self._catalog.skipped

    def load_all(self) -> None:
        """`start`, for callers that have no loop yet."""
        background.call(lambda: asyncio.run(self.start()))

    async def start(self) -> None:
        try:
            async for _ in self._catalog.downloads.first():
                async with self._turn:
                    self._intake.accepted = await self._intake.scan()
                    await self._reconcile()
        finally:
            self.is_starting = False
            self.on_change()

    async def stop(self) -> None:
        """Before the process leaves: the models' own code has a moment to close."""
        await background.run(close_all)

    def keep_watch(self) -> None:
        if self._options.watch and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(self._watch(self._options.watch_seconds))

    async def index(self, only_ready: bool) -> list[IndexLine]:
        listings = {} if only_ready else await background.run(self._catalog.glance)
        lines = [
            IndexLine(name, version, "UNAVAILABLE", "unloaded" if name in self.unloaded else "not loaded")
            for name, listing in listings.items()
            for version in listing.present
        ]
        lines += [IndexLine(each.description.name, each.description.version, "UNLOADING", "") for each in self.retiring]
        for entry in self.entries:
            reason = entry.problem or (entry.failure and f"the last reload failed: {entry.failure}") or ""
            lines.append(IndexLine(entry.name, entry.version, entry.state.upper(), reason))
        last = {(line.name, int(line.version)): line for line in lines}
        return [last[key] for key in sorted(last) if last[key].state == "READY" or not only_ready]

    def read_gpus(self) -> list[GpuReading]:
        return nvml.read_gpus()

    async def _watch(self, seconds: float) -> None:
        has_failed = False
        while True:
            self._catalog.downloads.begin()
            await asyncio.sleep(seconds)
            try:
                async with self._turn:
                    if await self._intake.look() or has_failed or self._is_retry_due():
                        await self._reconcile(seconds)
                has_failed = False
            except Exception:
                has_failed = True
                log.exception("looking for changes failed")

    async def load(self, name: str) -> None:
        await self._catalog.fetch(name)
        async with self._turn:
            seen = await self._intake.scan()
            if name not in seen:
                raise NotFoundError(f"unknown model {quote(name)}; {suggest(name, seen)}")
            for each in self._loaded_along_with(name, seen):
                self.unloaded.discard(each)
                self._intake.accept(each, seen[each])
            self.on_unloaded()
            for entry in self.kept.get(name, {}).values():
                if entry.failure:
                    entry.marks = replace(entry.marks, tried=None)
            await self._reconcile()
            for tried in self.versions(name).entries.values():
                if tried.failure:
                    raise InvalidRequestError(f"{quote(name)}, version {tried.version}: {tried.failure}")

    def _loaded_along_with(self, name: str, seen: dict[str, Sighting]) -> list[str]:
        """The model, the steps that it lacks, and the loaded pipelines that use any of those."""
        names, loaded = [name], self.models.keys()
        for each in names:
            lacking = {step for step in seen[each].listing.steps if step in seen and step not in loaded}
            users = {user for user in seen.keys() & loaded if each in seen[user].listing.steps}
            names += sorted((lacking | users) - set(names))
        return names

    async def unload(self, name: str, with_steps: bool = False) -> None:
        async with self._turn:
            if name not in self.unloaded:
                self.versions(name)
            self.unloaded.add(name)
            if with_steps and name in self._intake.accepted:
                self.unloaded.update(self._intake.accepted[name].listing.steps)
            self.on_unloaded()
            await self._reconcile()

    def _is_retry_due(self) -> bool:
        now = time.monotonic()
        return any(entry.retry_at and entry.retry_at <= now for each in self.kept.values() for entry in each.values())

    async def _reconcile(self, settle_seconds: float = 0) -> None:
        wanted = {name: each for name, each in self._intake.accepted.items() if name not in self.unloaded}
        gone = [Sighting(Listing(name, ()), {}) for name in self.models if name not in wanted]
        async for sighting in in_turns(wanted.values()):
            self._publish(sighting.listing, self._entries(sighting.listing))
        async for sighting in in_turns([*gone, *steps_first(wanted)]):
            await self._reconcile_model(sighting, settle_seconds)

    async def _reconcile_model(self, sighting: Sighting, settle_seconds: float) -> None:
        listing, entries = sighting.listing, self._entries(sighting.listing)
        sources = {source.version: source for source in listing.wanted}
        older = {source.version: source for source in listing.older if self._options.watch}
        for version in older.keys() & entries.keys():
            if entries[version].source.problem:  # it was never tried as it is now
                entries[version] = Kept(listing.name, version, source=older[version])
        for entry in entries.values():
            if entry.retry_at is not None and entry.retry_at <= time.monotonic():
                entry.marks = replace(entry.marks, tried=None)
        while True:
            marks = {version: self._mark(sighting, source) for version, source in sources.items()}
            there = There(marks, listing.config.candidate, listing.present, list(older))
            action = next_action(there, {version: entry.marks for version, entry in entries.items()})
            if action is None:
                if self._options.watch and entries and not any(entry.engine for entry in entries.values()):
                    self._catalog.ask_for_older(listing)
                return
            if action.verb == "load" and (spare := older.get(action.version)):
                entry = entries.setdefault(spare.version, Kept(spare.name, spare.version, source=spare))
                seen = await background.run(sight, replace(listing, wanted=(spare,)), self._intake.weights)
                await self._load(entry, spare, seen, settle_seconds)
                self._publish(listing, entries)
                continue
            old = entries[action.version].engine
            if action.verb == "load":
                await self._load(entries[action.version], sources[action.version], sighting, settle_seconds)
            else:
                del entries[action.version]
                self._intake.weights.pop((listing.name, action.version), None)
                log.info("model unloaded", extra={"model": listing.name, "version": action.version})
            self._publish(listing, entries)
            if old is not None and old not in self.engines:
                retire(old, self)

    async def _load(self, entry: Kept, source: Source, sighting: Sighting, settle_seconds: float) -> None:
        # The models share the cores, so that together they never start more threads than the process may run.
        graphs = sum(not each.listing.config.pipeline for each in self._intake.accepted.values())
        isolation = self._isolation
        host = Host(self._step_engine, graphs, entry.stats, on_shortage=self._reports.write, on_fault=self.on_fault)
        host = replace(host, on_restart=partial(self._on_restart, asyncio.get_running_loop()))
        host = replace(host, isolates=isolation.is_for) if isolation else host
        stamps, started = sighting.stamps[source.version], time.monotonic()
        attempt = await background.run(attempt_load, source, stamps, self._options, host, settle_seconds)
        if attempt.holds_device:
            self.on_fault(source.name)
        if isolation and attempt.wants_isolation:
            on_death = partial(self._on_death, entry)
            attempt = await attempt_apart(isolation, source, stamps, self._options, host, settle_seconds, on_death)
        self._intake.note_weights(source, sighting, attempt.weights)
        entry.retry_at = started + RETRY_WAIT * (time.monotonic() - started) if attempt.may_pass else None
        _record(entry, source, attempt, self._mark(sighting, source))

    def _on_restart(self, loop: asyncio.AbstractEventLoop, has_died: bool) -> None:
        """Of a process that runs a model's code. It is called on a thread."""

        def note() -> None:
            self.deaths += has_died
            self.on_change()

        try:
            loop.call_soon_threadsafe(note)
        except RuntimeError:  # `load_all` had a loop of its own
            note()

    def _on_death(self, entry: Kept, engine: IsolatedEngine, death: Death) -> None:
        """The dead engine keeps its place, and refuses, so that its callers never get another version's answers."""
        self.deaths += 1
        self.on_change()
        task = asyncio.create_task(self._revive(entry, engine, death.age_seconds))
        self._revivals.add(task)
        task.add_done_callback(self._revivals.discard)

    async def _revive(self, entry: Kept, dead: IsolatedEngine, age_seconds: float) -> None:
        for failures in count():
            if failures == MOST_FAILED_RESTARTS:
                dead.give_up("its process has died, and it does not load again")
                self.on_change()
            await asyncio.sleep(entry.back_off.after(0 if failures else age_seconds))
            async with self._turn:
                if dead not in self.engines:
                    return
                entry.marks = replace(entry.marks, tried=None)
                # The files may have changed since they were loaded.
                if sighting := (await self._intake.scan()).get(entry.name):
                    await self._intake.accept_unless_open(entry.name, sighting)
                await self._reconcile()
                if dead not in self.engines:
                    return

    def _step_engine(self, name: str, version: str | None) -> Engine:
        return self.entry(name, version).ready_engine()

    def _mark(self, sighting: Sighting, source: Source) -> Hashable:
        """A pipeline is made anew whenever one of its steps is."""
        steps = []
        for step in sighting.listing.config.pipeline:
            versions = self.models.get(step.model)
            entry = versions and (versions.entries.get(str(step.version)) if step.version else versions.stable)
            steps.append(self.kept[step.model][entry.version].serial if entry and not source.problem else None)
        return source, frozenset(sighting.stamps[source.version].items()), tuple(steps)

    def _entries(self, listing: Listing) -> dict[str, Kept]:
        wanted = {source.version: Kept(source.name, source.version, source=source) for source in listing.wanted}
        return wanted | self.kept.get(listing.name, {})

    def _publish(self, listing: Listing, entries: dict[str, Kept]) -> None:
        name, before = listing.name, self.models.get(listing.name)
        self.on_change()
        awaited = self.awaited.intersection(self.kept.get(name, {}).values())
        stable = [entries[each.version] for each in listing.wanted if each.version != listing.config.candidate]
        if self._options.watch and any(
            each.engine for each in entries.values() if each.version != listing.config.candidate
        ):
            stable = [entry for entry in stable if not entry.failure]  # as on a replica that was running already
        self.awaited -= awaited
        self.awaited |= {entry for entry in stable if entry.engine is None and (self.is_starting or entry in awaited)}
        if not entries:
            del self.kept[name]
            self.models = {other: each for other, each in self.models.items() if other != name}
            return
        self.kept[name] = dict(entries)
        if (versions := arrange(listing, entries, before)) != before:
            self.models = {**self.models, name: versions}


def _record(entry: Kept, source: Source, attempt: Attempt, mark: Hashable) -> None:
    about, engine = {"model": source.name, "version": source.version}, attempt.engine
    is_repeated = attempt.may_pass and entry.marks.tried is None and entry.failure is not None
    entry.loads["success" if engine else "failure"] += 1
    entry.failure = attempt.failure
    entry.marks = Loaded(mark if engine else entry.marks.serving, mark)
    if engine is not None:
        entry.source, entry.engine, entry.serial = source, engine, next(_serials)
        log.info(
            "model ready", extra=about | {"device": engine.description.device, "batching": engine.description.verdict}
        )
        for note in engine.description.notes:
            log.warning("model note", extra=about | {"note": note})
    elif not is_repeated:
        log.error("reload failed" if entry.engine else "model unavailable", extra=about | {"error": entry.failure})
