"""Gives each loaded version of a model its part: stable, canary or shadow."""

from jitney_runtime.core.repository import Entry, Versions
from jitney_runtime.repository.listings import Listing
from jitney_runtime.repository.shadow import Shadow


def arrange(listing: Listing, entries: dict[str, Entry], before: Versions | None) -> Versions:
    config = listing.config
    entries = {version: entries[version] for version in sorted(entries, key=int)}
    wanted = [entries[each.version] for each in listing.wanted if each.version != config.candidate]
    earlier = [before.stable] if before and before.stable in entries.values() else []
    # Until a wanted version serves, the one that served before goes on.
    stable = next((entry for entry in [*wanted, *earlier] if entry.engine), [*wanted, *entries.values()][0])
    candidate = entries.get(config.candidate or "")
    if candidate is None or candidate is stable or candidate.engine is None or stable.engine is None:
        return Versions(entries, stable)
    if config.canary:
        return Versions(entries, stable, candidate, config.canary.share)
    tolerance = config.shadow.tolerance if config.shadow else None
    if before and before.shadow and before.shadow.arrangement == (stable.engine, candidate.engine, tolerance):
        return Versions(entries, stable, candidate, shadow=before.shadow)
    return Versions(
        entries, stable, candidate, shadow=Shadow(stable.engine, candidate.engine, candidate.as_shadow, tolerance)
    )
