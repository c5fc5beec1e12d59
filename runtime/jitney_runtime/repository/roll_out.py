"""Gives each loaded version of a model its part, stable, canary or shadow, and frees those that have been replaced."""

import asyncio
import gc
from collections.abc import Mapping

from jitney_runtime.core.engine import Engine
from jitney_runtime.core.repository import Entry, Repository, Versions
from jitney_runtime.core.threads import background
from jitney_runtime.devices.memory import trim_heap
from jitney_runtime.repository.listings import Listing
from jitney_runtime.repository.shadow import Shadowed

CHECK_SECONDS = 0.05


def arrange(listing: Listing, given: Mapping[str, Entry], before: Versions | None) -> Versions:
    config = listing.config
    entries = {version: given[version] for version in sorted(given, key=int)}
    wanted = [entries[each.version] for each in listing.wanted if each.version != config.candidate]
    earlier = [before.stable] if before and before.stable in entries.values() else []
    others = [entry for entry in reversed(entries.values()) if entry.version != config.candidate]
    # Until a wanted version serves, the one that served before goes on, or else the newest that loads.
    stable = next((entry for entry in [*wanted, *earlier, *others] if entry.engine), [*wanted, *entries.values()][0])
    candidate = entries.get(config.candidate or "")
    if candidate is None or candidate is stable or candidate.engine is None or stable.engine is None:
        return Versions(entries, stable)
    if config.canary:
        return Versions(entries, stable, candidate, config.canary.share)
    tolerance = config.shadow.tolerance if config.shadow else None
    shadowed = before and before.shadowed
    if not isinstance(shadowed, Shadowed) or shadowed.arrangement != (stable.engine, candidate.engine, tolerance):
        shadowed = Shadowed(stable.engine, candidate.engine, candidate.as_shadow, tolerance)
    return Versions(entries, stable, candidate, shadowed=shadowed)


def retire(engine: Engine, repository: Repository) -> None:
    """No new request can reach it. It is closed once its work is done."""
    if not repository.retiring:
        asyncio.get_running_loop().call_later(CHECK_SECONDS, _close_idle, repository)
    repository.retiring = [*repository.retiring, engine]


def _close_idle(repository: Repository) -> None:
    loop = asyncio.get_running_loop()
    idle = [engine for engine in repository.retiring if engine.snapshot().is_idle]
    repository.retiring = [engine for engine in repository.retiring if engine not in idle]
    if repository.retiring:
        loop.call_later(CHECK_SECONDS, _close_idle, repository)
    for engine in idle:
        engine.close()
    if idle:
        repository.on_change()
        loop.call_later(CHECK_SECONDS, background.start, _give_back_memory)


def _give_back_memory() -> None:
    gc.collect()  # an engine's parts refer to each other
    trim_heap()
