"""Updates each store's mirror on a thread of its own, so that an outage delays nothing else."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from functools import partial

from jitney_runtime.core.errors import LoadError, LoadLaterError
from jitney_runtime.core.threads import background
from jitney_runtime.sources.stores import Mirror

# At the start, a failure that may pass is tried again for this long.
PATIENCE_SECONDS = 30
PAUSE_SECONDS = 0.5
# At the start, the other models wait for a store only until it has been silent for this long.
SILENCE_SECONDS = 2
CHECK_SECONDS = 0.02

log = logging.getLogger(__name__)


class Downloads:
    def __init__(self, mirrors: Mapping[str, Mirror]) -> None:
        # Each is by place.
        self.awaited = set(mirrors)  # those that are on their first attempts
        self.listed: set[str] = set()  # those whose mirror has been brought up to date at least once
        self.outages: dict[str, str] = {}
        self._mirrors = mirrors
        self._busy: set[str] = set()
        self._failing: dict[str, int] = {}

    async def first(self) -> AsyncIterator[None]:
        """Yields whenever there is more to load, and last once every store has been read or given up on."""
        # Models share the cores by their number, so it is worth waiting to know them all.
        for place in list(self.awaited):
            self._mirrors[place].bucket.last_heard = time.monotonic()
            background.start(partial(self._update_patiently, place))
        started, seen = time.monotonic(), None
        while seen is None or seen[0]:
            now = (
                set(self.awaited),
                set(self.listed),
                {place: len(each.copied) for place, each in self._mirrors.items()},
            )
            heard = [started if place in self._failing else self._mirrors[place].bucket.last_heard for place in now[0]]
            if now != seen and all(time.monotonic() - last > SILENCE_SECONDS for last in heard):
                seen = now
                yield
            else:
                await asyncio.sleep(CHECK_SECONDS)

    def update_all(self) -> None:
        """As `first`, but it blocks."""
        for place in self._mirrors:
            self._update_patiently(place)

    def begin(self) -> None:
        """Starts an update of each mirror that has none under way."""
        for place in self._mirrors.keys() - self._busy - self.awaited:
            self._busy.add(place)
            background.start(partial(self._update_once, place))

    def update(self, place: str) -> bool:
        """Blocks. True if something failed that may pass."""
        try:
            failures = self._mirrors[place].update()
            self.listed.add(place)
            self.outages.pop(place, None)
        except LoadError as error:
            failures, self.outages[place] = [error], str(error)
        except Exception as error:
            log.exception("downloading failed unexpectedly", extra={"place": place})
            failures, self.outages[place] = [], f"cannot download {place}: {error}"
        # A lasting failure is logged once. Its words change, so it is known by there being no more than before.
        if len(failures) > self._failing.pop(place, 0):
            for failure in failures:
                log.warning("cannot look for changes", extra={"place": place, "error": str(failure)})
        if failures:
            self._failing[place] = len(failures)
        return any(isinstance(failure, LoadLaterError) for failure in failures)

    def _update_once(self, place: str) -> None:
        self.update(place)
        self._busy.discard(place)

    def _update_patiently(self, place: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.update(place) and time.monotonic() < deadline:
            time.sleep(PAUSE_SECONDS)
        self.awaited.discard(place)
