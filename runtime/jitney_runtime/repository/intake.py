"""Decides which changes to the models' files count, and holds each model as it was last accepted."""

from jitney_runtime.core.threads import background
from jitney_runtime.core.turns import in_turns
from jitney_runtime.repository.catalog import Catalog
from jitney_runtime.repository.lookout import Lookout, Seen
from jitney_runtime.repository.sightings import Sighting, sight
from jitney_runtime.sources.source import Source
from jitney_runtime.sources.stamps import Stamps


class Intake:
    """Its coroutines must take turns."""

    def __init__(self, catalog: Catalog) -> None:
        self.accepted: Seen = {}
        self.weights: dict[tuple[str, str], Stamps] = {}  # by model and version; only a load finds them
        self._catalog = catalog
        self._lookout = Lookout(self._sight_all, catalog.local_paths)
        self._last_look: Seen | None = None
        self._is_waiting = False  # for a file to be closed

    async def scan(self) -> Seen:
        """What is there now. It accepts nothing."""
        self._lookout.forget()
        return await background.run(self._sight_all)

    async def look(self) -> bool:
        """Accepts what two looks in a row agree on, so that a copy under way is left to finish. False if no news."""
        earlier, seen = self._last_look, await background.run(self._lookout.look)
        if seen is earlier and not self._is_waiting:
            return False
        self._last_look, self._is_waiting = seen, False
        async for name in in_turns({*seen, *self.accepted}):
            if earlier is not None and earlier.get(name) == seen.get(name) != self.accepted.get(name):
                await self.accept_unless_open(name, seen.get(name))
        return True

    async def accept_unless_open(self, name: str, sighting: Sighting | None) -> None:
        if sighting is None:
            del self.accepted[name]
        elif await background.run(lambda: sighting.is_being_written):
            self._is_waiting = True
        else:
            self.accept(name, sighting)

    def accept(self, name: str, sighting: Sighting) -> None:
        self.accepted[name] = sighting.after(self.accepted.get(name))

    def note_weights(self, source: Source, sighting: Sighting, weights: Stamps) -> None:
        """Later scans will stamp this graph's weights, so the sighting must have them too, and not the last graph's."""
        dropped = self.weights.get((source.name, source.version), {}).keys() - weights.keys()
        self.weights[source.name, source.version] = weights
        stamps = weights | sighting.stamps[source.version]
        sighting.stamps[source.version] = {path: stamp for path, stamp in stamps.items() if path not in dropped}
        self._lookout.forget()

    def _sight_all(self) -> Seen:
        return {name: sight(listing, self.weights) for name, listing in self._catalog.scan().items()}
