"""What a scan saw of each model: its listing, and the stamps of its files."""

import graphlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from jitney_runtime.repository.listings import Listing
from jitney_runtime.sources.stamps import Stamps, is_being_written, stamps_of

# By model and version.
KnownWeights = Mapping[tuple[str, str], Stamps]


@dataclass
class Sighting:
    listing: Listing
    stamps: dict[str, Stamps]  # by version

    @property
    def is_being_written(self) -> bool:
        return any(is_being_written(path) for stamps in self.stamps.values() for path in stamps)

    def after(self, earlier: "Sighting | None") -> "Sighting":
        """Settings that cannot be read choose nothing anew, so that a typing mistake never promotes a canary."""
        if earlier is None or self.listing.problem is None or not earlier.listing.config.model_fields_set:
            return self
        return replace(earlier, listing=earlier.listing.with_problem(self.listing.problem))


def sight(listing: Listing, weights: KnownWeights) -> Sighting:
    stamps: dict[str, Stamps] = {}
    for source in listing.wanted:
        files: list[Path] = [*listing.label_files, *weights.get((listing.name, source.version), ())]
        with suppress(OSError):  # the load will report it
            files += source.files()
        stamps[source.version] = stamps_of(files)
    return Sighting(listing, stamps)


def steps_first(sightings: Mapping[str, Sighting]) -> list[Sighting]:
    """Each pipeline after the models that it is made of."""
    found = dict(sightings)
    steps = {name: each.listing.steps for name, each in found.items()}
    while True:
        try:
            return [found[name] for name in graphlib.TopologicalSorter(steps).static_order() if name in found]
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            for name in cycle:
                listing = found[name].listing.with_problem(f"pipelines form a cycle: {' -> '.join(cycle)}")
                found[name], steps[name] = replace(found[name], listing=listing), []
