"""Adds up what the family's processes have counted. It keeps what the dead had reported, so that no counter falls."""

from collections import Counter
from collections.abc import Hashable
from copy import deepcopy

from jitney.telemetry.figures import UNKNOWN_MODEL, Figures, Key, Tally, VersionFigures
from jitney_runtime.core.engine import Snapshot
from jitney_runtime.core.stats import RequestCounts, add_counts


class Totals:
    def __init__(self) -> None:
        self._tallies: dict[Hashable, Tally] = {}  # each living front's last
        self._of_dead_fronts: Tally = {}
        self._engine: Figures | None = None  # the living engine's last
        self._of_dead_engines: dict[Key, VersionFigures] = {}
        self._deaths = Counter[str]()  # by role; without those that the living engine counts

    def note_death(self, role: str) -> None:
        self._deaths[role] += 1

    def note_front(self, front: Hashable, tally: Tally) -> None:
        self._tallies[front] = tally

    def bury_front(self, front: Hashable) -> None:
        for key, counts in self._tallies.pop(front, {}).items():
            self._of_dead_fronts.setdefault(key, RequestCounts()).add(counts)

    def note_engine(self, figures: Figures) -> None:
        self._engine = figures
        if not figures.is_starting and (self._of_dead_engines or self._of_dead_fronts):
            # As in one process, a version that is unloaded takes its counts with it.
            keys = {UNKNOWN_MODEL, *(version.key for version in figures.versions)}
            self._of_dead_engines = {key: each for key, each in self._of_dead_engines.items() if key in keys}
            self._of_dead_fronts = {key: each for key, each in self._of_dead_fronts.items() if key in keys}

    def bury_engine(self) -> None:
        self._of_dead_engines = {
            each.key: each._replace(state="loading", snapshot=each.snapshot and Snapshot(each.snapshot.stats))
            for each in self._engines_versions()
        }
        self._deaths, self._engine = self._all_deaths(), None

    def read(self, model: str | None = None) -> Figures:
        wanted = [each for each in self._engines_versions() if model in (None, each.key[0])]
        versions = [each._replace(requests=self._requests(each.key)) for each in wanted]
        gpus = self._engine.gpus if self._engine else []
        return Figures(versions, self._requests(UNKNOWN_MODEL), gpus, self._all_deaths())

    def _all_deaths(self) -> Counter[str]:
        return self._deaths + Counter(self._engine.deaths if self._engine else {})

    def _requests(self, key: Key) -> RequestCounts:
        total = RequestCounts()
        for tally in (self._of_dead_fronts, *self._tallies.values()):
            if key in tally:
                total.add(tally[key])
        return total

    def _engines_versions(self) -> list[VersionFigures]:
        versions = dict(self._of_dead_engines)
        for now in self._engine.versions if self._engine else ():
            versions[now.key] = _continued(versions[now.key], now) if now.key in versions else now
        return list(versions.values())


def _continued(before: VersionFigures, now: VersionFigures) -> VersionFigures:
    now = deepcopy(now)
    add_counts(now.loads, before.loads)
    now.as_shadow.add(before.as_shadow)
    if now.snapshot and before.snapshot:
        now.snapshot.stats.add(before.snapshot.stats)
    return now._replace(snapshot=now.snapshot or before.snapshot)
